"""Recordings: directories of immutable, checksummed files. docs/recordings.md has the format."""

from instrument.core.measurement import AcquisitionMetadata, Measurement, Shot, WhiteReference
from instrument.recording.errors import DamagedFileError, RecordingError
from instrument.recording.reader import Recording, is_recording
from instrument.recording.writer import RecordingWriter

__all__ = [
    "AcquisitionMetadata",
    "DamagedFileError",
    "Measurement",
    "Recording",
    "RecordingError",
    "RecordingWriter",
    "Shot",
    "WhiteReference",
    "is_recording",
]
