"""Lists and searches the recordings in a directory, without reading any frame."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from instrument.core.cube import Cube, Provenance
from instrument.core.error_formatting import EXPECTED_ERRORS, format_error
from instrument.pipeline.reflectance import REFLECTANCE_UNIT
from instrument.recording import Recording, is_recording
from instrument.recording.layout import CALIBRATION, WHITE
from instrument.reports.images import render_frame
from instrument.reports.summary import read_summary_labels, read_summary_thumbnail, resize_image

_MAX_DEPTH = 2


@dataclass(frozen=True)
class RecordingEntry:
    """What a listing shows of a recording. `provenance` is that of its saved cube, if any."""

    path: Path
    time_utc: datetime
    provenance: Provenance = field(default_factory=Provenance)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    measurement_count: int = 0
    shot_count: int = 0
    unit: str = ""
    warnings: tuple[str, ...] = ()
    summary_path: Path | None = None

    @property
    def sample(self) -> str:
        """The sample's name, as the operator typed it."""
        return self.provenance.sample

    @cached_property
    def local_time_text(self) -> str:
        """The start of the recording in the local time zone, to the second."""
        return self.time_utc.astimezone().strftime("%Y-%m-%d %H:%M:%S")

    @cached_property
    def _search_text(self) -> str:
        texts = (self.sample, self.path.name, self.provenance.notes, self.local_time_text)
        pairs = (f"{key}={value}" for key, value in self.metadata.items())
        simulated = "simulated" * self.provenance.simulated
        return "\n".join((*texts, self.unit, simulated, *pairs, *self.warnings)).casefold()

    def matches_query(self, query: str) -> bool:
        """Return whether every word of `query` is in a name, note, time, unit or warning."""
        return all(word in self._search_text for word in query.casefold().split())

    def load_thumbnail(self, side_px: int) -> np.ndarray | None:
        """Return (H, W, 3) bytes that fit a square: the saved cube, else a raw frame, else None."""
        with suppress(*EXPECTED_ERRORS, ValueError, SyntaxError):
            if self.summary_path:
                return read_summary_thumbnail(self.summary_path, side_px)
            recording = Recording(self.path)
            for indices in recording.shot_indices.values():
                frame = recording.read_shot(indices[0]).frame
                image = render_frame(frame, recording.manifest.setup.camera.bit_depth)
                return np.asarray(resize_image(image, side_px).convert("RGB"))
        return None

    def describe_fields(self) -> dict[str, str]:
        """Return the labelled values for a metadata panel. Warnings are not among them."""
        fields = {
            "Directory": str(self.path),
            "Started": self.local_time_text,
            "Measurements": str(self.measurement_count),
            "Unit": self.unit,
        }
        return _describe_provenance(self.provenance, self.metadata, fields)


def describe_cube(cube: Cube) -> dict[str, str]:
    """Return the labelled values of `cube` for a metadata panel. Warnings are not among them."""
    height, width, band_count = cube.values.shape
    low_nm, high_nm = cube.wavelengths_nm[[0, -1]]
    fields = {
        "Size": f"{height} rows, {width} columns",
        "Bands": f"{band_count}, from {low_nm:.1f} to {high_nm:.1f} nm",
        "Unit": cube.unit or "not stated",
        "Uncertainty": "none stated" if cube.std is None else "per voxel",
    }
    return _describe_provenance(cube.provenance, cube.metadata, fields)


def find_recording_directories(directory: Path, depth: int = _MAX_DEPTH) -> Iterator[Path]:
    """Yield `directory` if it is a recording, else the recordings up to `depth` levels below it."""
    if is_recording(directory):
        yield directory
    elif depth:
        with os.scandir(directory) as entries:
            children = [Path(e.path) for e in entries if e.is_dir() and not e.name.startswith(".")]
        for child in children:
            with suppress(OSError):  # such as another user's directory
                yield from find_recording_directories(child, depth - 1)


def list_recordings(directory: str | Path, query: str = "") -> list[RecordingEntry]:
    """Return the recordings in `directory` and its subdirectories that match `query`, newest first.

    A damaged recording is listed with a warning. Raises `OSError` if `directory` is unreadable.
    """
    entries = map(_read_entry, find_recording_directories(Path(directory).absolute()))
    matches = (entry for entry in entries if entry.matches_query(query))
    return sorted(matches, key=lambda entry: entry.time_utc, reverse=True)


def _read_entry(path: Path) -> RecordingEntry:
    try:
        recording = Recording(path)
        numbers, manifest = recording.numbers, recording.manifest
    except EXPECTED_ERRORS as error:
        modified_utc = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        return RecordingEntry(path, modified_utc, warnings=(format_error(error),))
    setup, is_calibrated = manifest.setup, CALIBRATION in manifest.attachments
    provenance = Provenance(simulated=setup.simulated, sample=setup.sample, notes=setup.notes)
    unit = (
        (REFLECTANCE_UNIT if WHITE in manifest.attachments else "counts/ms")
        if is_calibrated
        else "raw"
    )
    names = [name for name in os.listdir(path) if name.startswith("cube") and name.endswith(".png")]  # noqa: PTH208
    summary_path, warnings = path / max(names) if names else None, []
    if summary_path:
        try:
            unit, provenance = read_summary_labels(summary_path)
        except (OSError, ValueError, SyntaxError):
            warnings.append(f"{summary_path.name} is damaged. Replay the recording for its cube.")
            summary_path = None
    if not is_calibrated:
        warnings.append("It was recorded without a calibration, so it has frames but no cube.")
    if not numbers:
        warnings.append("It has no complete measurement.")
    elif incomplete_count := len(recording.shot_indices) - len(numbers):
        warnings.append(f"{incomplete_count} of its measurements are incomplete.")
    return RecordingEntry(
        path,
        manifest.created_utc,
        provenance,
        setup.metadata,
        len(numbers),
        len(recording.shot_indices[numbers[-1]]) if numbers else 0,
        unit,
        (*provenance.warnings, *warnings),
        summary_path,
    )


def _describe_provenance(
    provenance: Provenance, metadata: Mapping[str, Any], fields: Mapping[str, str]
) -> dict[str, str]:
    rows: dict[str, Any] = {"Sample": provenance.sample, "Notes": provenance.notes}
    rows |= {f"{key} (user)": value for key, value in metadata.items()}
    rows |= {
        **fields,
        "Captured (UTC)": provenance.captured_utc.replace("T", " ").removesuffix("+00:00"),
        "Simulated": "yes" * provenance.simulated,
        "Source": provenance.source,
        "Reconstruction": provenance.backend,
        "Weights": provenance.weights,
        "Calibration": provenance.calibration,
        "Camera": f"{provenance.camera_model} {provenance.camera_serial}".strip(),
        "Aperture": f"{provenance.aperture_model} {provenance.aperture_serial}".strip(),
        **provenance.details,
        "Assumptions": "\n".join(provenance.assumptions),
        "Software": provenance.software,
    }
    return {
        label: value if isinstance(value, str) else json.dumps(value, default=str)
        for label, value in rows.items()
        if value is not None and value != ""
    }
