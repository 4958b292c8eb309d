"""Finds the measurements in the paths that the user named."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from instrument.core.error_formatting import EXPECTED_ERRORS, format_error
from instrument.errors import InstrumentError
from instrument.formats.arrays import ARRAY_SUFFIXES
from instrument.formats.cubes.companions import is_companion_file
from instrument.formats.cubes.envi import find_header_path
from instrument.formats.external.frames import ExternalFrameReader
from instrument.formats.external.options import ExternalFrameOptions
from instrument.formats.raw import RAW_SUFFIX
from instrument.recording import is_recording
from instrument.recording.layout import MANIFEST
from instrument.replay.context import ReplayContext
from instrument.replay.external_source import list_external_sources
from instrument.replay.recording_source import list_recording_sources
from instrument.replay.sources import Source, select_sources


@dataclass(frozen=True)
class SourceSearchResult:
    """The sources that were found, and error messages by input path."""

    sources: list[Source] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)
    """Inputs that gave no source."""
    damage: dict[Path, str] = field(default_factory=dict)
    """Recordings that gave sources, but from which files have been deleted."""


def find_sources(
    paths: Sequence[Path],
    options: ExternalFrameOptions | None = None,
    calibration: Path | None = None,
    measurement: int | None = None,
    white: Path | bool = True,
) -> SourceSearchResult:
    """Find the measurements in recordings, or with `options` in frame files, or in directories.

    Raises `InstrumentError` only for a fault that all inputs share, such as an unreadable mask.
    """
    context, result = ReplayContext(), SourceSearchResult()
    if options:
        options = options.resolve_paths()
        context.call_cached(ExternalFrameReader, options).require_wavelengths()
    expanded = (file for path in paths for file in _expand_path(path, options))
    pending = list({path.resolve(): path for path in expanded}.values())
    while pending:
        path, consumed_count = pending[0], 1
        try:
            _require_input_kind(path, is_frame_file=options is not None)
            if options:
                external_sources = list_external_sources(pending, options, context)
                consumed_count += len(external_sources[0].other_shot_paths)
                result.sources.extend(select_sources(external_sources, measurement))
            else:
                sources, damage = list_recording_sources(path, calibration, white, context)
                result.sources.extend(select_sources(sources, measurement))
                if damage and measurement is None:
                    result.damage[path] = damage
        except EXPECTED_ERRORS as error:
            result.failures[path] = format_error(error)
        del pending[:consumed_count]
    return result


def _expand_path(path: Path, options: ExternalFrameOptions | None) -> list[Path]:
    """Replace a directory with the inputs in it, in natural order: shot2 before shot10."""
    if not path.is_dir() or is_recording(path):
        return [path.parent if path.name == MANIFEST and not options else path]
    if options:
        excluded = {file.resolve() for file in options.get_input_files()}
        entries = [f for f in path.iterdir() if _is_frame_file(f) and f.resolve() not in excluded]
    else:
        entries = [directory for directory in path.iterdir() if is_recording(directory)]
    entries.sort(key=lambda entry: re.sub(r"\d+", lambda digits: digits[0].zfill(20), entry.name))
    return entries or [path]


def _is_frame_file(path: Path) -> bool:
    if path.name.startswith(".") or is_companion_file(path):
        return False
    suffix = path.suffix.lower()
    return suffix in ARRAY_SUFFIXES or (suffix == RAW_SUFFIX and not find_header_path(path))


def _require_input_kind(path: Path, is_frame_file: bool) -> None:
    if is_frame_file and is_recording(path):
        raise InstrumentError(f"{path} is a recording, which has its own masks. Omit `masks`.")
    if not is_frame_file and path.is_file():
        raise InstrumentError(
            f"{path} is a file, not a recording. For frames, add `masks`, `step` and `wavelengths`."
        )
