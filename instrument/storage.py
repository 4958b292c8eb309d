"""Atomic, durable writes: temporary file, fsync, rename.

A file is therefore either complete or absent, whenever the process or the power stops.
"""

import errno
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from instrument.errors import InstrumentError
from instrument.system import sync_directory

logger = logging.getLogger(__name__)

TEMPORARY_PREFIX = ".partial-"
RENAME_RETRY_DELAYS_S = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 1.0, 2.0, 5.0)
"""A virus scanner or an indexer on Windows holds a new file open, which blocks its rename."""

_DISK_FULL_CODES = (errno.ENOSPC, errno.EDQUOT)
_PERMANENT_CODES = (*_DISK_FULL_CODES, errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EROFS)


class StorageError(InstrumentError):
    """A file could not be written. Any previous file at that path is unchanged."""


class DiskFullError(StorageError):
    """The disk has too little free space."""


def require_absent(path: Path) -> None:
    """Raise `StorageError` if `path` exists. Call it before slow work whose result goes there."""
    if path.exists():
        raise StorageError(f"{path} already exists. Choose another name, or set `overwrite=True`.")


def make_directory(directory: Path) -> None:
    """Create `directory` and its missing parents durably, or raise `StorageError`."""
    if not directory.is_dir():
        make_directory(directory.absolute().parent)
        with translate_os_errors(directory):
            directory.mkdir(exist_ok=True)
            sync_directory(directory.absolute().parent)


def create_temporary_path(path: Path) -> Path:
    """Return an unused temporary path in the directory of `path`, with the same suffix."""
    return path.with_name(f"{TEMPORARY_PREFIX}{os.urandom(6).hex()}{path.suffix}")


def rename_with_retries(source: Path, target: Path) -> None:
    """Rename `source` to `target`, retrying transient failures for 10 s. Raises `OSError`."""
    for delay_s in RENAME_RETRY_DELAYS_S:
        try:
            source.replace(target)
        except OSError as error:
            if error.errno in _PERMANENT_CODES:
                raise
            logger.warning("Renaming to %s failed (%s); retrying in %g s.", target, error, delay_s)
            time.sleep(delay_s)
        else:
            return
    source.replace(target)


@contextmanager
def write_atomically(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, and rename it to `path` on success.

    The block must close the file that it writes. Missing directories are created. Raises
    `StorageError` if the write fails, or if `path` exists and `overwrite` is False.
    """
    if not overwrite:
        require_absent(path)
    make_directory(path.parent)
    temporary_path = create_temporary_path(path)
    try:
        with translate_os_errors(path):
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            if not overwrite:
                require_absent(path)
            rename_with_retries(temporary_path, path)
            sync_directory(path.parent)
    except BaseException:
        with suppress(OSError):
            temporary_path.unlink()
        raise


def write_file(path: Path, content: bytes | str, *, overwrite: bool = False) -> None:
    """Write `content` to `path` atomically. Text is UTF-8, with its line endings unchanged."""
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(content.encode("utf-8") if isinstance(content, str) else content)


@contextmanager
def translate_os_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `StorageError` that names `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in _DISK_FULL_CODES:
            raise DiskFullError(
                f"The disk is full, so {path} was not written. Free some space or use another disk."
            ) from error
        raise StorageError(
            f"Cannot write {path}: {error.strerror or error}. Choose a writable directory."
        ) from error
