"""Replay: the open sources, the displayed one, and their movie."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
from PyQt6.QtCore import QObject, pyqtSignal

from gui.controllers.results import CubeResult, ShotRenderer, ShotView
from gui.controllers.session import Session
from instrument.analysis.sources import NotACubeError, open_sources
from instrument.core.cube import Cube
from instrument.core.region import Region
from instrument.reports.colour import estimate_white_level
from instrument.reports.export import export_cube
from instrument.reports.images import quantize_image, render_mask
from instrument.workflows.review import (
    CubeSequence,
    CubeSource,
    ExternalFrameOptions,
    RecordingSource,
    Source,
    load_last_frame,
    read_stored_measurement,
)


class ReplayController(QObject):
    """`sequence` gives the cubes of `sources` with the current backend and white."""

    sources_opened = pyqtSignal()
    open_failed = pyqtSignal(str)
    mask_requested = pyqtSignal(list, str)
    """Files that contain no cube, and the reader's message."""
    frame_ready = pyqtSignal(object)
    cube_ready = pyqtSignal(object)
    reconstruction_failed = pyqtSignal(str)
    movie_progressed = pyqtSignal(int, int)
    movie_finished = pyqtSignal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.sources: Sequence[Source] = ()
        self.sequence: CubeSequence | None = None
        self._movie_cancel = Event()

    @property
    def has_frames(self) -> bool:
        """False for finished cubes, which no backend changes."""
        return bool(self.sources) and not isinstance(self.sources[0], CubeSource)

    @property
    def has_recordings(self) -> bool:
        """Whether the sources are recordings, whose white can be replaced."""
        return bool(self.sources) and isinstance(self.sources[0], RecordingSource)

    def open_paths(self, paths: Sequence[Path], options: dict[str, Any] | None = None) -> None:
        """Open `paths`. For frame files, `options` holds the fields of `ExternalFrameOptions`."""
        session = self._session

        def accept_sources(opened: tuple[list[Source], list[str]]) -> None:
            (self.sources, messages), self.sequence = opened, None
            if not options and len(paths) == 1:
                session.preferences.add_recent_path("recent", paths[0])
            self.sources_opened.emit()
            if messages:
                session.show_message(" ".join(messages[:3]), is_error=True)

        def handle_error(error: Exception) -> None:
            if isinstance(error, NotACubeError):
                self.mask_requested.emit(list(paths), session.format_error(error))
            else:
                self.open_failed.emit(session.format_error(error))

        session.files.submit_task(
            lambda: open_sources(paths, ExternalFrameOptions(**options) if options else None),
            accept_sources,
            handle_error,
        )

    def configure_sequence(
        self,
        backend: str,
        white: Path | bool,
        patch: Region | None,
        patch_reflectance: float,
        is_fluorescent: bool,
    ) -> bool:
        """Set how cubes are made, and return whether that changed `sequence`.

        `white` is a file, True for the recorded white, or False for none.
        """
        method = self._session.create_method(
            backend,
            fluorescent=is_fluorescent,
            white_region=patch and Region("white patch", patch.geometry, "", patch.image_shape),
            white_region_reflectance=patch_reflectance if patch else 1.0,
        )
        if self.sequence and (self.sequence.method, self.sequence.white) == (method, white):
            return False
        self.sequence = CubeSequence(self.sources, method, white)
        return True

    def show_source(self, index: int, compared_backend: str | None) -> None:
        """Reconstruct source `index`, and emit its last frame and its cubes."""
        session, sequence = self._session, self.sequence
        assert sequence

        def create_result() -> CubeResult:
            cubes = [sequence.load_cube(index)]
            if compared_backend and not isinstance(sequence.sources[index], CubeSource):
                method = replace(sequence.method, backend=compared_backend)
                cubes.append(sequence.sources[index].reconstruct_cube(method))
            return CubeResult.from_cubes(
                cubes, partial(_export_cube, cubes[0]), sequence.input_files
            )

        def emit_result(result: CubeResult) -> None:
            if sequence is self.sequence:
                self.cube_ready.emit(result)

        def emit_error(error: Exception) -> None:
            if sequence is self.sequence:
                self.reconstruction_failed.emit(session.format_error(error))

        session.views.submit_task(
            partial(_render_last_shot, sequence.sources[index]),
            self.frame_ready.emit,
            lambda error: self.frame_ready.emit(None),  # the cube fails too, and reports why
            key=self,
        )
        session.cubes.submit_task(create_result, emit_result, emit_error, key=self)

    def export_movie(self, path: Path, overwrite: bool) -> None:
        """Write the series as a movie on the series thread. `movie_finished` always follows."""
        session, sequence = self._session, self.sequence
        assert sequence
        self._movie_cancel = Event()

        def post_progress(done_count: int, total_count: int) -> None:
            emit_progress = partial(self.movie_progressed.emit, done_count, total_count)
            session.dispatcher.post_call(emit_progress, (self, "movie"))

        def report_success(failures: list[str]) -> None:
            self.movie_finished.emit()
            omission = (
                f" {len(failures)} measurements gave no cube: {failures[0]}" if failures else ""
            )
            session.show_message(f"Saved {path}.{omission}", is_error=bool(failures))

        def report_error(error: Exception) -> None:
            self.movie_finished.emit()
            session.report_error(error)

        task = partial(sequence.export_movie, path, overwrite, self._movie_cancel, post_progress)
        session.series.submit_task(task, report_success, report_error)

    def cancel_movie(self) -> None:
        """Stop the movie export. No file is left."""
        self._movie_cancel.set()


def _export_cube(cube: Cube, path: Path, overwrite: bool) -> str:
    export_cube(cube, path, overwrite=overwrite)
    return f"Saved {path}."


def _render_last_shot(source: Source) -> ShotView | None:
    if isinstance(source, RecordingSource):
        measurement, calibration = read_stored_measurement(source)
        render_shot = ShotRenderer(measurement.setup.camera.bit_depth, calibration)
        return render_shot(measurement.shots[-1], len(measurement.shots), len(measurement.shots))
    if images := load_last_frame(source):
        frame, mask = images
        high = estimate_white_level(np.nan_to_num(frame, posinf=0))
        return ShotView(quantize_image(frame, high), render_mask(mask))
    return None
