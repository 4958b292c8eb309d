"""JSON serialization of calibration records (docs/calibration.md, "File format")."""

import base64
import hashlib
import json
import math
import zlib
from collections.abc import Hashable
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from calibration.errors import CalibrationError

FORMAT_VERSION = 1
MAX_ARRAY_VALUES = 2**27
MAX_FILE_BYTES = 2**30

T = TypeVar("T")


class _PackedArray(BaseModel):
    dtype: Literal["|b1", "|u1", "<i2", "<i4", "<f2", "<f4", "<f8"]
    shape: tuple[NonNegativeInt, ...]
    data: str


def _pack_array(array: NDArray) -> dict[str, Any]:
    compression_level = 6 if array.nbytes < 2**20 else 1
    data = base64.b64encode(zlib.compress(array.tobytes(), compression_level)).decode("ascii")
    return {"dtype": array.dtype.str, "shape": array.shape, "data": data}


def _unpack_array(value: object) -> NDArray:
    packed = _PackedArray.model_validate(value)
    value_count = math.prod(packed.shape)
    if value_count > MAX_ARRAY_VALUES:
        raise ValueError(
            f"an array declares {value_count} values, over the limit of {MAX_ARRAY_VALUES}"
        )
    byte_count = value_count * np.dtype(packed.dtype).itemsize
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed.data), byte_count + 1)
    except zlib.error as error:
        raise ValueError(f"an array cannot be decompressed: {error}") from error
    return np.frombuffer(data, packed.dtype).reshape(packed.shape)


Array = Annotated[NDArray, PlainValidator(_unpack_array), PlainSerializer(_pack_array)]
"""A field that holds a NumPy array."""


def encode_record(kind: str, record: Any) -> bytes:
    """Serialize the dataclass `record` as a UTF-8 JSON file whose id is the body's checksum."""
    body = _get_adapter(record.__class__).dump_python((record,), mode="json")[0]
    header = {"format": f"cassi-{kind}", "version": FORMAT_VERSION, "id": _compute_checksum(body)}
    return json.dumps({**header, "body": body}, indent=1).encode("utf-8") + b"\n"


def decode_record(kind: str, record_type: type[T], data: bytes, source: str) -> tuple[T, str]:
    """Parse `data` and return the record and its id.

    `source` names the file in messages. Raises `CalibrationError` if the file is truncated, of
    another kind or version, fails its checksum or holds an invalid value.
    """
    remedy = "Restore it from a copy, or run `instrument calibrate` again."
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise CalibrationError(
            f"{source} is truncated or is not a {kind} file. {remedy}"
        ) from error
    if not isinstance(document, dict) or document.get("format") != f"cassi-{kind}":
        raise CalibrationError(f"{source} is not a {kind} file. {remedy}")
    if document.get("version") != FORMAT_VERSION:
        raise CalibrationError(
            f"{source} is in format {document.get('version')!r}, and this release reads format "
            f"{FORMAT_VERSION}. Upgrade cassi-instrument."
        )
    if document.get("id") != _compute_checksum(document.get("body")):
        raise CalibrationError(
            f"{source} was edited or damaged: its checksum does not match. {remedy}"
        )
    try:
        adapter = _get_adapter(cast(Hashable, record_type))
        return adapter.validate_python([document["body"]])[0], document["id"]
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"][1:])) or "body"
        raise CalibrationError(
            f"{source} is invalid at {location}: {first_error['msg']}. {remedy}"
        ) from error


def _compute_checksum(body: object) -> str:
    canonical = json.dumps(body, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode("ascii")).hexdigest()[:12]


@cache
def _get_adapter(record_type: Any) -> TypeAdapter:
    """Return an adapter for a 1-tuple of records: plain dataclasses accept no config directly."""
    return TypeAdapter(tuple[record_type], config=ConfigDict(allow_inf_nan=False))
