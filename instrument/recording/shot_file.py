"""One shot as one self-contained .npz file, so that damage to a file affects only that shot."""

import io
import math
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from instrument.core.measurement import AcquisitionMetadata, Shot
from instrument.recording.checksum import (
    CHECKSUM_LENGTH,
    compute_checksum,
    parse_record,
    read_member,
    verify_checksum,
)
from instrument.recording.errors import DamagedFileError
from instrument.recording.layout import MAX_FILE_BYTES, MAX_JSON_BYTES, MAX_SIDE, ShotIndex
from instrument.recording.records import Manifest, ShotHeader

ARCHIVE_ERRORS = (ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
"""What `zipfile` and NumPy raise for a malformed archive."""

_FRAME, _PATTERN, _HEADER = "frame.npy", "pattern.npy", "shot.json"
_SHOT_FIELDS = ("time_utc", "exposure_us", "gain_db", "averaged", "mask_check")


class _ChunkList(io.RawIOBase):
    """A file that keeps references to what is written, so that a frame is never copied.

    `zipfile` seeks back only to rewrite a whole header, which replaces that chunk.
    """

    def __init__(self) -> None:
        self.chunks_by_offset: dict[int, bytes | memoryview] = {}
        self._offset = 0

    @override
    def write(self, chunk: Any) -> int:
        self.chunks_by_offset[self._offset] = chunk
        self._offset += len(chunk)
        return len(chunk)

    @override
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (self._offset if whence == io.SEEK_CUR else 0)
        return self._offset


def estimate_shot_bytes(setup: AcquisitionMetadata, average_count: int) -> int:
    """Return an upper bound on the size of one shot's file, in bytes."""
    (height, width), (row_count, column_count) = setup.camera.shape, setup.aperture.shape
    frame_bytes = height * width * (2 if average_count == 1 else 4)
    return frame_bytes + row_count * (column_count // 8 + 1) + 8192


def encode_shot(shot: Shot, index: ShotIndex, recording_id: str) -> list[bytes | memoryview]:
    """Return the shot's file as consecutive chunks. The archive's comment is its checksum."""
    header = ShotHeader(
        recording=recording_id,
        measurement=index.measurement,
        shot=index.shot,
        shots=index.shot_count,
        **{name: getattr(shot, name) for name in _SHOT_FIELDS},
    )
    buffer = _ChunkList()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(_HEADER, header.model_dump_json())
        if shot.pattern is not None:
            _write_array(archive, _PATTERN, np.packbits(shot.pattern, axis=1))
        _write_array(archive, _FRAME, shot.frame)
        archive.comment = bytes(CHECKSUM_LENGTH)
    *chunks, trailer = buffer.chunks_by_offset.values()
    chunks.append(trailer[:-CHECKSUM_LENGTH])
    return [*chunks, compute_checksum(*chunks)]


def read_shot(recording_directory: Path, index: ShotIndex, manifest: Manifest) -> Shot:
    """Read and verify the shot at `index`, or raise `DamagedFileError`."""
    path = index.get_path(recording_directory)
    max_bytes = estimate_shot_bytes(manifest.setup, average_count=2) + MAX_JSON_BYTES
    content = read_member(path, recording_directory, min(max_bytes, MAX_FILE_BYTES))
    return decode_shot(content, path, index, manifest.id, manifest.setup)


def decode_shot(
    content: bytes, path: Path, index: ShotIndex, recording_id: str, setup: AcquisitionMetadata
) -> Shot:
    """Verify and decode the `content` of `path`, or raise `DamagedFileError`."""
    verify_checksum(path, content)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            with archive.open(_HEADER) as member:
                header = parse_record(path, member.read(MAX_JSON_BYTES), ShotHeader)
            if header.recording != recording_id:
                raise ValueError("it belongs to another recording")
            if (header.measurement, header.shot, header.shots) != index:
                raise ValueError(f"it holds shot {header.shot} of measurement {header.measurement}")
            frame = _read_array(archive, _FRAME, setup.camera.shape, ("<u2", "<f4"))
            shot = Shot(frame, None, **{name: getattr(header, name) for name in _SHOT_FIELDS})
            if not setup.aperture.programmable:
                return shot
            height, width = setup.aperture.shape
            packed = _read_array(archive, _PATTERN, (height, math.ceil(width / 8)), ("|u1",))
            return replace(shot, pattern=np.unpackbits(packed, axis=1, count=width).view(bool))
    except ARCHIVE_ERRORS as error:
        raise DamagedFileError(path, str(error).strip("\"'")) from error


def _write_array(archive: zipfile.ZipFile, name: str, array: NDArray[Any]) -> None:
    array = np.ascontiguousarray(array)
    with archive.open(name, "w") as member:
        np.lib.format.write_array_header_1_0(
            member, np.lib.format.header_data_from_array_1_0(array)
        )
        member.write(array.data.cast("B"))


def _read_array(
    archive: zipfile.ZipFile, name: str, shape: tuple[int, int], dtypes: tuple[str, ...]
) -> NDArray[Any]:
    """Read the member `name`, checking its declared shape and dtype before allocating."""
    if max(shape) > MAX_SIDE:
        raise ValueError(f"{name} exceeds the limit of {MAX_SIDE} pixels a side")
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        declared_shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
        if declared_shape != shape or is_fortran_order or dtype.str not in dtypes:
            raise ValueError(
                f"{name} declares {declared_shape} {dtype}, but the manifest says {shape}"
            )
        return np.frombuffer(member.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
