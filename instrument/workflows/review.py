"""Review of stored measurements: their cubes in any order, their last shot, and their exports."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Event, Lock

import numpy as np

from calibration import Calibration
from instrument.analysis.map_files import list_map_files
from instrument.analysis.sources import load_cube
from instrument.core.cube import Cube
from instrument.core.measurement import Measurement
from instrument.errors import InstrumentError
from instrument.formats.external.options import ExternalFrameOptions
from instrument.replay.cube_source import CubeSource
from instrument.replay.external_source import ExternalSource
from instrument.replay.outputs import require_outputs_not_inputs
from instrument.replay.recording_source import RecordingSource
from instrument.replay.sources import Source
from instrument.workflows.cubes import Method

__all__ = [
    "CubeSequence",
    "CubeSource",
    "ExternalFrameOptions",
    "RecordingSource",
    "Source",
    "load_last_frame",
    "protect_inputs",
    "read_stored_measurement",
]

MAX_CACHE_BYTES = 600 * 2**20


class CubeSequence:
    """The cubes of `sources` by one `method` and `white`. Any thread may load them.

    `white` is a file, True for each recording's own, or False for none. Cubes are cached until
    `MAX_CACHE_BYTES` is reached and are never evicted, since every pass over a longer series would
    evict each cube before its reuse.
    """

    def __init__(
        self, sources: Sequence[Source], method: Method, white: Path | bool = True
    ) -> None:
        self.sources = [
            replace(source, white=white) if isinstance(source, RecordingSource) else source
            for source in sources
        ]
        self.method, self.white = method, white
        self._cache: dict[int, Cube] = {}
        self._cached_bytes, self._lock = 0, Lock()

    def load_cube(self, index: int) -> Cube:
        """Return the cube of source `index`. Raises `InstrumentError` if it is unusable."""
        if (cube := self._cache.get(index)) is not None:
            return cube
        patch, reflectance = self.method.white_region, self.method.white_region_reflectance
        cube = load_cube(self.sources[index], self.method, patch, reflectance)
        byte_count = cube.values.nbytes * (1 if cube.std is None else 2)
        with self._lock:
            if index not in self._cache and self._cached_bytes + byte_count <= MAX_CACHE_BYTES:
                self._cache[index] = cube
                self._cached_bytes += byte_count
        return cube

    @cached_property
    def input_files(self) -> list[Path]:
        """Every path that the sources read."""
        return list({file for source in self.sources for file in source.get_input_files()})

    def export_movie(
        self, path: Path, overwrite: bool, cancel: Event, on_progress: Callable[[int, int], None]
    ) -> list[str]:
        """Write the colour images as .mp4 or .gif, and return a message for each failed source."""
        from instrument.replay.movie import write_movie

        sources = [  # `write_movie` applies a white patch only where it reconstructs
            replace(source, cube=self.load_cube(index))
            if isinstance(source, CubeSource)
            else source
            for index, source in enumerate(self.sources)
        ]
        return write_movie(
            sources,
            self.method,
            path,
            overwrite=overwrite,
            cancel=cancel,
            on_progress=on_progress,
        )


def protect_inputs(input_files: Iterable[Path], output_path: Path) -> None:
    """Raise `InstrumentError` if an export to `output_path` could replace one of `input_files`."""
    require_outputs_not_inputs(input_files, list_map_files(output_path))


def read_stored_measurement(source: RecordingSource) -> tuple[Measurement, Calibration | None]:
    """Return the measurement of `source`, and its calibration if it has a usable one."""
    measurement = source.open_recording().read_measurement(source.number)
    try:
        return measurement, source.load_calibration()
    except InstrumentError:
        return measurement, None


def load_last_frame(source: Source) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the last frame and its mask for imported frames, and None for other sources."""
    if not isinstance(source, ExternalSource):
        return None
    external = source.load_frames()
    return external.frames[-1], external.layout.masks[-1]
