"""Images decoded once, into a cached array of bytes."""

import hashlib
import os
import shutil
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import torch
from filelock import FileLock
from jaxtyping import Float, Int, UInt8
from torch import Tensor
from tqdm import tqdm

from dkt_lightning.data.augment import Augment
from dkt_lightning.data.draws import Draws
from dkt_lightning.data.image_format import ImageFormat
from dkt_lightning.data.source import Pool
from dkt_lightning.errors import UserError
from dkt_lightning.files import atomic, remove_scratch

Pixels = UInt8[Tensor, "N H W channels"]
DECODER_VERSION = 2  # raise it when the same file would decode differently


def cache_dir() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dkt_lightning"
    return Path(os.environ.get("DKT_CACHE_DIR") or default)


def files_digest(paths: Sequence[Path], salt: str) -> str:
    """A key that changes when a file is added, removed, renamed, replaced or edited."""
    digest = hashlib.sha256(salt.encode())
    for path in paths:
        try:
            stat = path.stat()
        except FileNotFoundError as error:
            raise UserError(f"The image {path} is missing. Restore it, or correct the path.") from error
        digest.update(repr((str(path.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return digest.hexdigest()[:32]


def decode_images(paths: Sequence[Path], image_format: ImageFormat) -> Pixels:
    """The images, memory-mapped from the cache. Parallel jobs wait for whichever decodes first."""
    side, channels = image_format.stored_size, image_format.channels
    shape = (len(paths), side, side, channels)
    file = cache_dir() / f"{files_digest(paths, f'{DECODER_VERSION} {shape} {image_format.bicubic}')}.bytes"
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):
        if not file.exists() or file.stat().st_size != np.prod(shape):
            remove_scratch(file)
            if np.prod(shape) > shutil.disk_usage(file.parent).free:
                raise UserError(
                    f"The decoded images need {np.prod(shape) / 1e9:.1f} GB in {file.parent}. Free some space, "
                    "set DKT_CACHE_DIR to a larger disk, or lower dataset.image_size."
                )
            _decode_into(file, paths, image_format)
    if file.stat().st_size < psutil.virtual_memory().total:
        return torch.from_numpy(np.memmap(file, np.uint8, "c", shape=shape))
    with warnings.catch_warnings():  # Linux refuses a copy-on-write map that is larger than its memory
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(np.memmap(file, np.uint8, "r", shape=shape))


def _decode_into(file: Path, paths: Sequence[Path], image_format: ImageFormat) -> None:
    def decode(start: int) -> list[bytes]:
        return [image_format.decode(path).tobytes() for path in paths[start : start + 64]]

    progress = tqdm(total=len(paths), desc="Decoding images", unit=" images", delay=1, leave=False, disable=None)
    threads = ThreadPoolExecutor(torch.get_num_threads())
    with atomic(file) as scratch, scratch.open("wb") as output, progress, threads:
        for images in threads.map(decode, range(0, len(paths), 64)):
            output.writelines(images)
            progress.update(len(images))


class ImagePool(Pool):
    """Stored images, turned into network inputs a batch at a time."""

    def __init__(self, pixels: Pixels, image_format: ImageFormat, augment: Augment | None = None) -> None:
        self.pixels, self.format = pixels, image_format
        self.augment = None if augment == Augment() else augment
        self.statistics = image_format.statistics()
        self.streamed: bool | None = None  # left in the file; None: if over half of the device's free memory
        self.staged: Pixels | None = None  # the rows of the current step, if they were read ahead

    def __len__(self) -> int:
        return len(self.pixels)

    def to(self, device: torch.device) -> "ImagePool":
        if self.streamed is None:
            self.streamed = self.pixels.nbytes > _room(device) / 2
        if not self.streamed:
            self.pixels = self.pixels.to(device)
        self.statistics = self.statistics.to(device)
        return self

    def fetch(self, rows: Int[Tensor, "B N"], draws: Draws | None = None) -> Float[Tensor, "B N channels H W"]:
        stored = self.pixels[rows.flatten().to(self.pixels.device)] if self.staged is None else self.staged
        stored = stored.to(rows.device).permute(0, 3, 1, 2)
        if self.augment is None or draws is None:
            images = self.format.crop(stored) / 255
        else:
            images = self.augment(stored / 255, draws, self.format)
        mean, deviation = self.statistics
        return ((images - mean) / deviation).unflatten(0, rows.shape)


def _room(device: torch.device) -> int:
    """The bytes of memory that are free on a device."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
