"""Opens recordings, frame files and cube files as one sequence of sources."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from instrument.core.cube import Cube
from instrument.core.region import Region
from instrument.errors import InstrumentError
from instrument.formats.arrays import ARRAY_SUFFIXES
from instrument.formats.cubes.companions import is_companion_file
from instrument.formats.cubes.readers import read_cube
from instrument.formats.external.options import ExternalFrameOptions
from instrument.pipeline.protocols import CubeMethod
from instrument.pipeline.white_patch import apply_white_patch
from instrument.recording.layout import MANIFEST
from instrument.replay.cube_source import CubeSource
from instrument.replay.recording_source import RecordingSource
from instrument.replay.search import find_sources
from instrument.replay.sources import Source


class NotACubeError(InstrumentError):
    """An array file contains no cube. It may contain coded frames, which need a mask."""


def open_sources(
    paths: Sequence[Path],
    options: ExternalFrameOptions | None = None,
    *,
    measurement: int | None = None,
    white: Path | bool = True,
    wavelengths: str | None = None,
) -> tuple[list[Source], list[str]]:
    """Open cube files, recordings or directories of recordings; or with `options`, frame files.

    Return the sources, in order of time if all state it, and a message for each input that is
    damaged or was skipped. `white` is a file, True for each recording's own, or False for none.
    `wavelengths` is for cube files that state none. Raises `InstrumentError` if nothing opens.
    """
    cube_paths = [] if options else [p for p in paths if p.is_file() and p.name != MANIFEST]
    other_paths = [path for path in paths if path not in cube_paths]
    cube_paths = [path for path in cube_paths if not is_companion_file(path)] or cube_paths
    result = find_sources(other_paths, options, measurement=measurement, white=white)
    sources: list[Source] = [_open_cube(p, n, wavelengths) for n, p in enumerate(cube_paths, 1)]
    sources = [*result.sources, *sources]
    if not sources:
        raise InstrumentError(next(iter(result.failures.values()), "No input was named."))
    times = {path: _get_time(source) for path, source in {s.path: s for s in sources}.items()}
    if all(times.values()):
        sources.sort(key=lambda source: times[source.path])
    return sources, [*result.failures.values(), *result.damage.values()]


def _get_time(source: Source) -> float:
    """Return the POSIX time at which the recording or cube of `source` began, or 0 if unknown."""
    if isinstance(source, RecordingSource):
        return source.open_recording().manifest.created_utc.timestamp()
    if isinstance(source, CubeSource):
        with suppress(ValueError, OverflowError, OSError):
            return datetime.fromisoformat(source.cube.provenance.captured_utc).timestamp()
    return 0


def _open_cube(path: Path, number: int, wavelengths: str | None) -> CubeSource:
    try:
        return CubeSource(path.absolute(), read_cube(path, wavelengths), number)
    except InstrumentError as error:
        if path.suffix.lower() in (*ARRAY_SUFFIXES, ".raw") and path.suffix.lower() != ".hdr":
            raise NotACubeError(str(error)) from error
        raise


def load_cube(
    source: Source,
    method: CubeMethod,
    white_region: Region | None = None,
    white_region_reflectance: float = 1.0,
) -> Cube:
    """Return the cube of `source`. Raises `InstrumentError` if the measurement is unusable.

    `method` must carry the same white patch: the arguments serve finished cubes, which ignore it.
    """
    cube = source.reconstruct_cube(method)
    if white_region and isinstance(source, CubeSource):
        return apply_white_patch(cube, white_region, white_region_reflectance)
    return cube
