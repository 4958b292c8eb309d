"""Inter-process locks that name their owner. The lock of a killed process is released."""

import getpass
import os
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from instrument.errors import InstrumentError
from instrument.system import make_shared_directory


class InUseError(InstrumentError):
    """Another process holds the requested lock."""


@contextmanager
def acquire_lock(path: Path, description: str, mode: int = 0o644) -> Iterator[None]:
    """Hold the lock file `path`, which is created with the permissions `mode`.

    Raises `InUseError` naming the owner and the `description`, such as "The rig bench1".
    """
    lock, owner_path = FileLock(path, mode=mode, thread_local=False), _get_owner_path(path)
    try:
        lock.acquire(timeout=0.2)  # longer than another process's probe in `get_lock_owner`
    except Timeout:
        raise InUseError(
            f"{description} is in use by {_read_owner(path)}. Stop that process, or wait for it."
        ) from None
    try:
        with suppress(OSError):  # the name is informative, and a stale one may be another user's
            owner_path.unlink(missing_ok=True)
            with owner_path.open("x", encoding="utf-8") as file:
                file.write(_describe_process())
        yield
    finally:
        with suppress(OSError):
            owner_path.unlink()
        lock.release()


def acquire_machine_lock(name: str, description: str) -> AbstractContextManager[None]:
    """Hold the lock `name` against every process of every user of this computer."""
    directory = make_shared_directory("cassi-instrument-locks")
    return acquire_lock(directory / f"{name}.lock", description, mode=0o666)


def get_lock_owner(path: Path) -> str | None:
    """Return a description of the process that holds the lock file `path`, or None."""
    if not _get_owner_path(path).exists():
        return None
    try:
        with FileLock(path, blocking=False):
            return None
    except Timeout:
        return _read_owner(path)
    except OSError:  # a read-only copy
        return None


def _get_owner_path(path: Path) -> Path:
    # Windows denies other processes read access to a locked file, so the name has its own file.
    return path.with_name(f"{path.name}.holder")


def _read_owner(path: Path) -> str:
    with suppress(OSError):
        return _get_owner_path(path).read_text(encoding="utf-8", errors="replace")
    return "another process"


def _describe_process() -> str:
    user = "an unnamed user"
    with suppress(OSError, KeyError):
        user = getpass.getuser()
    start_time = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
    return f"process {os.getpid()} of {user} on {socket.gethostname()}, since {start_time}"
