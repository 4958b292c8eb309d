"""A white reference as one file: a ZIP archive of `white.json` and the files of its shots."""

import io
import zipfile
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from instrument.core.measurement import (
    AcquisitionMetadata,
    Measurement,
    RecordModel,
    WhiteReference,
)
from instrument.recording.checksum import parse_record, read_member
from instrument.recording.errors import DamagedFileError, RecordingError
from instrument.recording.layout import MAX_FILE_BYTES, MAX_JSON_BYTES, MAX_SHOTS, ShotIndex
from instrument.recording.shot_file import ARCHIVE_ERRORS, decode_shot, encode_shot

_FORMAT_VERSION = 1
_HEADER = "white.json"
_RECORDING_ID = "white"


class _WhiteSignature(RecordModel):
    format: Literal["cassi-white"] = "cassi-white"
    version: int = _FORMAT_VERSION


class _WhiteHeader(_WhiteSignature):
    setup: AcquisitionMetadata
    shots: int = Field(ge=1, le=MAX_SHOTS)
    calibration: str
    tile: tuple[Annotated[float, Field(gt=0)], ...] | None


def encode_white(white: WhiteReference) -> bytes:
    """Return the content of the file of `white`."""
    shots = white.measurement.shots
    header = _WhiteHeader(
        setup=white.measurement.setup,
        shots=len(shots),
        calibration=white.calibration,
        tile=white.tile,
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(_HEADER, header.model_dump_json(indent=2))
        for number, shot in enumerate(shots, start=1):
            index = ShotIndex(1, number, len(shots))
            archive.writestr(f"{number}.npz", b"".join(encode_shot(shot, index, _RECORDING_ID)))
    return buffer.getvalue()


def read_white(path: Path) -> WhiteReference:
    """Read the white reference at `path`. Raises `RecordingError` if it is absent or damaged."""
    if not (path.is_file() and path.suffix.lower() == ".zip"):
        raise RecordingError(
            f"{path} is not a white reference. Name a file that `instrument white` wrote."
        )
    return decode_white(read_member(path, path.resolve().parent, MAX_FILE_BYTES), path)


def decode_white(content: bytes, path: Path) -> WhiteReference:
    """Verify and decode the `content` of `path`, or raise `DamagedFileError`."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it has been recompressed")
            header = _read_header(archive, path)
            shots = tuple(
                decode_shot(
                    archive.read(f"{number}.npz"),
                    path,
                    ShotIndex(1, number, header.shots),
                    _RECORDING_ID,
                    header.setup,
                )
                for number in range(1, header.shots + 1)
            )
    except ARCHIVE_ERRORS as error:
        raise DamagedFileError(path, str(error).strip("\"'")) from error
    measurement = Measurement(header.setup, shots, str(path))
    return WhiteReference(measurement, header.calibration, header.tile)


def _read_header(archive: zipfile.ZipFile, path: Path) -> _WhiteHeader:
    with archive.open(_HEADER) as member:
        content = member.read(MAX_JSON_BYTES)
    if (version := parse_record(path, content, _WhiteSignature).version) > _FORMAT_VERSION:
        raise RecordingError(
            f"{path} is in white format {version}, and this release reads up to "
            f"{_FORMAT_VERSION}. Upgrade cassi-instrument."
        )
    return parse_record(path, content, _WhiteHeader)
