"""Size limits for input files, and the reporting of files that cannot be read."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from instrument.errors import InstrumentError

MAX_IMAGE_SIDE = 8192  # of a square image; any other shape of that area is accepted too
MAX_VALUE_COUNT = 2**30  # per array: 4 GiB as float32
MAX_TEXT_BYTES = 16 * 2**20


class FormatError(InstrumentError):
    """A file is missing, damaged, too large, or does not contain the requested data."""


class SizeLimitError(FormatError):
    """The array that `description` names exceeds the size limit."""

    def __init__(self, description: str) -> None:
        super().__init__(description)

    def __str__(self) -> str:
        return (
            f"{self.args[0]} exceeds the size limit of {MAX_IMAGE_SIDE} x {MAX_IMAGE_SIDE} pixels "
            f"per image and {MAX_VALUE_COUNT:,} values per array. Crop or split it."
        )


def format_shape(shape: Sequence[int]) -> str:
    """Format `shape` as "256 x 310"."""
    return " x ".join(map(str, shape))


def require_size_within_limit(shape: Sequence[int], description: str) -> None:
    """Raise `SizeLimitError` for an oversized `shape`. Call it before allocating the array."""
    if math.prod(shape) > MAX_VALUE_COUNT or math.prod(sorted(shape)[-2:]) > MAX_IMAGE_SIDE**2:
        raise SizeLimitError(f"{description} ({format_shape(shape)})")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Require that `path` is a file, and raise any parser exception as `FormatError`.

    Parsers of binary formats raise exceptions of every type on a damaged file.
    """
    if not path.is_file():
        state = "is a directory" if path.is_dir() else "does not exist"
        raise FormatError(f"{path} {state}. Give the path of a file.")
    try:
        yield
    except (InstrumentError, MemoryError):
        raise
    except PermissionError as error:
        raise FormatError(f"Permission to read {path} is denied. Check its permissions.") from error
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise FormatError(
            f"{path} cannot be read as a {path.suffix} file ({cause or type(error).__name__}). "
            "It is damaged or has the wrong suffix: copy or export it again."
        ) from error


def read_text(path: Path) -> str:
    """Read a UTF-8, UTF-16 (with a byte order mark) or Windows-1252 file, with LF line ends.

    Raises `FormatError` if it is unreadable or larger than `MAX_TEXT_BYTES`.
    """
    from bs4.dammit import UnicodeDammit

    with translate_read_errors(path):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise FormatError(
                f"{path} exceeds the size limit of {MAX_TEXT_BYTES // 2**20} MB for a text file. "
                "Export one spectrum per file."
            )
        content = path.read_bytes() or b"\n"  # the decoder logs a warning for empty input
        decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"])
        return (decoded.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n")
