"""Separates the errors that an operator can correct from bugs in the program."""

from collections.abc import Iterator
from contextlib import contextmanager

from calibration import CalibrationError
from instrument.errors import InstrumentError
from recon import ReconError

EXPECTED_ERRORS = (InstrumentError, CalibrationError, ReconError, OSError, MemoryError)
"""Errors that are shown as one message, without a traceback."""


def format_error(error: BaseException) -> str:
    """Return the cause and the remedy of one of `EXPECTED_ERRORS`."""
    if isinstance(error, MemoryError):
        return "Out of memory. Close other programs, or use a smaller field or fewer shots."
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    return str(error)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise any of `EXPECTED_ERRORS` from the block as an `InstrumentError`."""
    try:
        yield
    except InstrumentError:
        raise
    except EXPECTED_ERRORS as error:
        raise InstrumentError(format_error(error)) from error
