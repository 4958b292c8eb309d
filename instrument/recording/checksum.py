"""Every file of a recording holds a CRC-32 of all its other bytes, as eight hex digits."""

import zlib
from functools import reduce
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from instrument.recording.errors import DamagedFileError
from instrument.recording.layout import MAX_JSON_BYTES

CHECKSUM_LENGTH = 8
CHECKSUM_MISMATCH = "its checksum does not match, so it is truncated or altered"
_JSON_TRAILER = b'"\n}\n'

Record = TypeVar("Record", bound=BaseModel)


def compute_checksum(*chunks: bytes | memoryview) -> bytes:
    """Return the CRC-32 of the concatenated `chunks` as lower-case hex digits."""
    return b"%08x" % reduce(lambda value, chunk: zlib.crc32(chunk, value), chunks, 0)


def read_member(path: Path, directory: Path, max_bytes: int) -> bytes:
    """Read the file `path`, which must be inside the resolved `directory`.

    Raises `DamagedFileError` if it is outside, missing, unreadable or larger than `max_bytes`.
    """
    try:
        if not path.resolve().is_relative_to(directory):
            raise DamagedFileError(path, "it is a link to outside the recording")
        if not path.is_file():
            raise DamagedFileError(path, "it is missing")
        if path.stat().st_size > max_bytes:
            raise DamagedFileError(path, f"it is larger than the limit of {max_bytes:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise DamagedFileError(path, f"it cannot be read ({error.strerror})") from error


def verify_checksum(path: Path, content: bytes, trailer: bytes = b"") -> None:
    """Raise `DamagedFileError` unless `content` ends with its checksum and then `trailer`."""
    body = memoryview(content)[: -CHECKSUM_LENGTH - len(trailer)]
    if content[len(body) :] != compute_checksum(body) + trailer:
        raise DamagedFileError(path, CHECKSUM_MISMATCH)


def encode_record(record: BaseModel) -> bytes:
    """Return `record` as JSON whose last key, "crc32", holds the checksum."""
    body = record.model_dump_json(indent=2).removesuffix("\n}").encode() + b',\n  "crc32": "'
    return body + compute_checksum(body) + _JSON_TRAILER


def read_verified_json(path: Path, directory: Path) -> bytes:
    """Return the content of a file from `encode_record`, or raise `DamagedFileError`."""
    content = read_member(path, directory, MAX_JSON_BYTES)
    verify_checksum(path, content, _JSON_TRAILER)
    return content


def parse_record(path: Path, content: bytes, model: type[Record]) -> Record:
    """Parse the JSON `content` of `path` as a `model`, or raise `DamagedFileError`."""
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"])) or "its JSON"
        raise DamagedFileError(path, f"{key} is invalid ({first_error['msg']})") from error
