"""Renders a series as a true-colour movie, one frame per measurement."""

import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event

import numpy as np

from instrument.core.cube import Cube
from instrument.core.error_formatting import EXPECTED_ERRORS, format_error
from instrument.errors import CancelledError, InstrumentError
from instrument.pipeline.protocols import CubeMethod
from instrument.replay.jobs import ReplayResult
from instrument.replay.outputs import require_outputs_not_inputs
from instrument.replay.sources import Source
from instrument.reports.colour import estimate_white_level, is_true_colour, render_rgb
from instrument.storage import StorageError, write_atomically

DEFAULT_FPS = 10.0
_ENCODER_ARGUMENTS = {
    ".mp4": ("-c:v", "libx264", "-crf", "16", "-pix_fmt", "yuv420p", "-movflags", "+faststart"),
    ".gif": ("-vf", "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"),
}
MOVIE_SUFFIXES = tuple(_ENCODER_ARGUMENTS)
_MIN_WIDTH_PX, _CAPTION_HEIGHT_PX = 480, 24


def write_movie(
    sources: Sequence[Source],
    method: CubeMethod,
    path: Path,
    fps: float | None = None,
    overwrite: bool = False,
    cancel: Event | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> list[str]:
    """Write the movie of `render_movie`, and return a message for each skipped measurement.

    `on_progress` receives the finished and the total count. Raises `InstrumentError` if no
    measurement gives a cube.
    """
    failures = []
    results = render_movie(sources, method, path, fps, overwrite, cancel)
    for count, result in enumerate(results, start=1):
        if result.error:
            failures.append(
                f"{result.input.name}, measurement {result.measurement}: {result.error}"
            )
        if on_progress:
            on_progress(count, len(sources))
    if len(failures) == len(sources):
        raise InstrumentError(f"No measurement gave a cube, so there is no movie. {failures[0]}")
    return failures


def render_movie(
    sources: Sequence[Source],
    method: CubeMethod,
    path: Path,
    fps: float | None = None,
    overwrite: bool = False,
    cancel: Event | None = None,
) -> Iterator[ReplayResult]:
    """Reconstruct `sources` into a .mp4 or .gif file, and yield a result for each.

    All frames share one brightness scale. A measurement that fails, or has another size or unit,
    is skipped. Raises `InstrumentError` if `path` cannot be written, or `CancelledError`.
    """
    fps = DEFAULT_FPS if fps is None else fps
    if path.suffix.lower() not in MOVIE_SUFFIXES or not 0.1 <= fps <= 240:
        raise InstrumentError(
            f"A movie needs a .mp4 or .gif file and `fps` from 0.1 to 240, got {path} and {fps:g}."
        )
    require_outputs_not_inputs(chain(*(source.get_input_files() for source in sources)), [path])
    with suppress(_EmptyMovieError), write_atomically(path, overwrite=overwrite) as temporary:
        renderer = _FrameRenderer.from_sources(sources, method)
        if renderer is None:
            yield from (_reconstruct_source(source, method)[0] for source in sources)
            raise _EmptyMovieError
        with _open_encoder(temporary, renderer.size, fps) as write_frame:
            for source in sources:
                if cancel and cancel.is_set():
                    raise CancelledError
                result, cube = _reconstruct_source(source, method)
                if cube and (mismatch := renderer.get_mismatch(cube)):
                    result.status, result.error = "failed", mismatch
                elif cube:
                    write_frame(renderer.render_frame(cube, source))
                yield result


class _EmptyMovieError(Exception):
    """Discards the temporary file when no measurement gives a cube."""


class _FrameRenderer:
    """Renders cubes at the size, unit and brightness of a few that sample the series."""

    def __init__(self, samples: list[Cube]) -> None:
        first = samples[0]
        self._shape, self._unit, self._start_utc = first.values.shape, first.unit, _get_time(first)
        self._white_level = max(
            estimate_white_level(np.nan_to_num(cube.values, posinf=0, neginf=0))
            for cube in samples
            if not self.get_mismatch(cube)
        )
        height, width = self._shape[:2]
        self._zoom = -(-_MIN_WIDTH_PX // max(height, width))
        size = (max(width * self._zoom, _MIN_WIDTH_PX), height * self._zoom + _CAPTION_HEIGHT_PX)
        self.size = (size[0] + size[0] % 2, size[1] + size[1] % 2)  # H.264 needs even sides

    @classmethod
    def from_sources(cls, sources: Sequence[Source], method: CubeMethod) -> "_FrameRenderer | None":
        """Sample the first usable, the middle and the last source. Return None if all fail."""
        cubes = (_reconstruct_source(source, method)[1] for source in sources)
        if (first := next(filter(None, cubes), None)) is None:
            return None
        indices = sorted({len(sources) // 2, len(sources) - 1} - {0})
        others = (_reconstruct_source(sources[index], method)[1] for index in indices)
        return cls([first, *filter(None, others)])

    def get_mismatch(self, cube: Cube) -> str | None:
        """Return why `cube` cannot share a movie with the first cube, if it cannot."""
        if (cube.values.shape, cube.unit) == (self._shape, self._unit):
            return None
        return (
            f"Its cube is {cube.values.shape} in {cube.unit}, and the movie's first is "
            f"{self._shape} in {self._unit}. Make a movie of each."
        )

    def render_frame(self, cube: Cube, source: Source) -> bytes:
        """Return the RGB bytes of one frame, with a caption."""
        from PIL import Image, ImageDraw

        is_summed = cube.unit.startswith("counts")
        rgb = render_rgb(cube.values, cube.wavelengths_nm, self._white_level, is_summed)
        rgb = rgb.repeat(self._zoom, axis=0).repeat(self._zoom, axis=1)
        frame = Image.new("RGB", self.size)
        frame.paste(Image.fromarray(rgb), ((self.size[0] - rgb.shape[1]) // 2, 0))
        time_utc = _get_time(cube)
        parts = [
            source.path.stem if source.is_standalone else f"{source.number}",
            time_utc
            and self._start_utc
            and f"{(time_utc - self._start_utc).total_seconds():.2f} s",
            cube.unit,
            not is_true_colour(cube.wavelengths_nm) and "false colour",
            cube.provenance.simulated and "SIMULATED",
        ]
        caption = "   ".join(part for part in parts if isinstance(part, str) and part)
        ImageDraw.Draw(frame).text((6, len(rgb) + 4), caption, "white", font_size=14)
        return frame.tobytes()


def _reconstruct_source(source: Source, method: CubeMethod) -> tuple[ReplayResult, Cube | None]:
    try:
        cube = source.reconstruct_cube(method)
    except CancelledError:
        raise
    except EXPECTED_ERRORS as error:
        return ReplayResult(source.path, source.number, "failed", error=format_error(error)), None
    return ReplayResult(source.path, source.number, "made", [], cube.unit, cube.provenance), cube


def _get_time(cube: Cube) -> datetime | None:
    try:
        return datetime.fromisoformat(cube.provenance.captured_utc).astimezone()
    except ValueError:
        return None


@contextmanager
def _open_encoder(
    path: Path, size: tuple[int, int], fps: float
) -> Iterator[Callable[[bytes], int]]:
    """Yield a function that sends one (width, height) RGB frame to FFmpeg."""
    from imageio_ffmpeg import get_ffmpeg_exe

    command = [get_ffmpeg_exe(), "-v", "error", "-y", "-f", "rawvideo", "-pix_fmt", "rgb24"]
    command += ["-s", "{}x{}".format(*size), "-r", f"{fps:g}", "-i", "pipe:"]
    command += [*_ENCODER_ARGUMENTS[path.suffix.lower()], f"file:{path}"]
    with TemporaryFile() as log:
        with (
            suppress(BrokenPipeError),
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as process,
        ):
            assert process.stdin is not None
            yield process.stdin.write
        if process.wait():
            log.seek(0)
            raise StorageError(f"FFmpeg failed: {log.read(500).decode(errors='replace').strip()}")
