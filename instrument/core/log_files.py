"""Log handlers for the front ends. The library itself only emits records."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

_PACKAGES = ("calibration", "gui", "instrument", "recon")
_FORMAT = "%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s"
_MAX_FILE_BYTES = 5_000_000
_BACKUP_COUNT = 2


class _LogFileHandler(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """Drop the record, so that a full disk does not print a traceback for every frame."""


@contextmanager
def attach_handler(handler: logging.Handler) -> Iterator[None]:
    """Send every record of the project's packages to `handler`, and close it afterwards."""
    handler.setFormatter(logging.Formatter(_FORMAT))
    with ExitStack() as stack:
        stack.callback(handler.close)
        for logger in map(logging.getLogger, _PACKAGES):
            stack.callback(logger.setLevel, logger.level)
            stack.callback(logger.removeHandler, handler)
            logger.setLevel(logging.DEBUG)
            logger.addHandler(handler)
        yield


@contextmanager
def log_to_file(path: Path, level: int = logging.DEBUG) -> Iterator[None]:
    """Append records of at least `level` to the rotating log file `path`, if it is writable."""
    handler: logging.Handler = logging.NullHandler()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        handler = _LogFileHandler(
            path, "a", _MAX_FILE_BYTES, _BACKUP_COUNT, "utf-8", errors="backslashreplace"
        )
    handler.setLevel(level)
    with attach_handler(handler):
        yield
