"""Downloading and unpacking a collection. It appears in the data directory whole, or not at all."""

import gzip
import hashlib
import http.client
import lzma
import shutil
import tarfile
import tempfile
import urllib.request
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from dkt_lightning.data.catalogue import Collection, Download, has
from dkt_lightning.errors import UserError


def prepare(name: str, collection: Collection, data_dir: Path, archives: Sequence[Download] = ()) -> Path:
    """Install from `archives`, each a file or an address, or else from the collection's own downloads."""
    if not (archives := archives or collection.downloads):
        raise UserError(f"{name} needs --archive FILE. {collection.note}")
    data_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".preparing-", dir=data_dir) as scratch:
        unpacked = Path(scratch) / "unpacked"
        for archive in archives:
            remote = archive.url.startswith(("http://", "https://"))
            file = _download(name, archive.url, Path(scratch) / "download") if remote else Path(archive.url)
            _verify(file, archive)
            _unpack(file, archive.url, unpacked)

        candidates = [unpacked, *sorted(unpacked.glob("*/")), *sorted(unpacked.glob("*/*/"))]
        for folder, entries in collection.layouts:
            if found := next((candidate for candidate in candidates if has(candidate, entries)), None):
                destination = data_dir / folder
                if destination.exists() and any(destination.iterdir()):
                    raise UserError(f"{destination} exists but is incomplete. Move it away, and try again.")
                destination.parent.mkdir(exist_ok=True)
                return found.replace(destination)
    expected = ", ".join(collection.layouts[0][1][:4])
    raise UserError(f"No folder in the archive has {expected}, so it is not all of {name}. Give each of its archives.")


def _download(name: str, url: str, file: Path) -> Path:
    try:
        with urllib.request.urlopen(url, timeout=60) as response, file.open("wb") as output:
            size = response.length
            with tqdm.wrapattr(output, "write", total=size, desc=url.rsplit("/", 1)[-1]) as counted:
                shutil.copyfileobj(response, counted)
        if size is not None and file.stat().st_size < size:
            raise OSError(f"the connection closed after {file.stat().st_size} of {size} bytes")
    except (OSError, http.client.HTTPException) as error:
        raise UserError(
            f"Cannot download {url} ({error}). Try again, or get the file another way and run "
            f"`dkt data prepare {name} --archive FILE`."
        ) from error
    return file


def _verify(file: Path, archive: Download) -> None:
    if not file.is_file():
        raise UserError(f"There is no file {file}. Give --archive a zip or tar file, or its address.")
    if archive.md5:
        with file.open("rb") as content:
            md5 = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        if md5 != archive.md5.lower():
            raise UserError(
                f"{archive.url} has the checksum {md5}, not {archive.md5}: it is damaged, or another file. "
                "Get it again, or give a copy that you trust with --archive FILE."
            )


def _unpack(file: Path, origin: str, destination: Path) -> None:
    try:
        if zipfile.is_zipfile(file):
            shutil.unpack_archive(file, destination, "zip")
        elif origin.endswith("-ubyte.gz"):  # MNIST's files are compressed one by one
            destination.mkdir(exist_ok=True)
            (destination / Path(origin).stem).write_bytes(gzip.decompress(file.read_bytes()))
        else:
            shutil.unpack_archive(file, destination, "tar", filter="data")
    except (
        shutil.ReadError,
        tarfile.TarError,
        zipfile.BadZipFile,
        gzip.BadGzipFile,
        EOFError,
        lzma.LZMAError,
        zlib.error,
    ) as error:
        raise UserError(
            f"{origin} is not a whole zip or tar archive: perhaps it is an error page, or was cut short. "
            "Get the file again, and give it with --archive FILE."
        ) from error
