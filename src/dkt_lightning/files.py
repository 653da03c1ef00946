"""Writing files whole or not at all."""

import errno
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dkt_lightning.errors import DiskFullError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` if the block runs out of room. The system's own error names no file."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise DiskFullError(f"Cannot write {path}: {error.strerror}. Free some space, and try again.") from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds, and is removed if it fails.

    It lies beside `path`, because a rename is atomic only within one file system, and keeps its suffix. Its bytes
    reach the disk before its name does, so that a power cut leaves the old file or the new.
    """
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(f"{_scratch_prefix(path)}{uuid.uuid4().hex[:12]}{path.suffix}")
        try:
            yield scratch
            _sync(scratch, os.O_RDWR)
            scratch.replace(path)
            with suppress(OSError):  # not every system can sync a folder
                _sync(path.parent, os.O_RDONLY)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def remove_scratch(path: Path) -> None:
    """Remove what killed writers left of the file `path`, or in the folder `path`. The caller must hold its lock."""
    for scratch in path.glob(".partial-*") if path.is_dir() else path.parent.glob(f"{_scratch_prefix(path)}*"):
        scratch.unlink(missing_ok=True)


def _scratch_prefix(path: Path) -> str:
    return f".partial-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:8]}-"


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
