"""Live view: the devices' thread acquires, and the cubes' thread takes only the newest window."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from PyQt6.QtCore import QObject, pyqtBoundSignal, pyqtSignal

from calibration import Calibration
from gui.controllers.capture import JOB_TITLE, format_series_summary
from gui.controllers.choices import is_direct_design
from gui.controllers.results import CubeResult, ShotRenderer, ShotView
from gui.controllers.session import Session
from instrument.api import (
    CaptureOptions,
    Instrument,
    Observer,
    References,
    SeriesPlan,
    SeriesResult,
    ShotIndex,
    SlidingWindow,
)
from instrument.core.measurement import AcquisitionMetadata, Measurement, Shot
from instrument.core.region import Region
from instrument.errors import CancelledError, DeviceError
from instrument.system import release_free_memory
from instrument.workflows.capture import choose_recording_directory
from instrument.workflows.live import RateMeter, export_live_cube, is_backlogged
from recon.sampling.designs import RANDOM_DESIGN, is_adaptive_design

UNCALIBRATED = "This rig has no calibration, so it gives frames but no cube. Go to Calibrate."

_MIN_FRAME_VIEW_INTERVAL_S = 0.1
"""Raw frames are drawn less often than cubes, since drawing competes with reconstruction."""
_MAX_SMALL_VOXEL_COUNT = 1024 * 1024 * 32
_MAX_FRAME_WAIT_S = 0.25
"""How long acquisition waits for a slow backend before it takes another frame anyway."""


@dataclass(frozen=True)
class LiveMetrics:
    """`latency_s` runs from the start of the newest frame until the window has its cube."""

    cubes_per_s: float | None
    latency_s: float
    energies_mj: list[float]
    agreement: float | None


@dataclass(frozen=True)
class LiveSettings:
    """How live measurements are reconstructed. The first of `backends` is the one exported."""

    backends: tuple[str, ...] = ()
    reflectance: bool = False
    fluorescent: bool = False
    with_std: bool = False
    white_region: Region | None = None
    white_region_reflectance: float = 1.0


class LiveController(QObject):
    """Streams measurements, or records them, and reconstructs the newest."""

    frame_ready = pyqtSignal(object)
    cube_ready = pyqtSignal(object)
    metrics_updated = pyqtSignal(object)
    reconstruction_failed = pyqtSignal(str)
    """Why the newest measurement gave no cube."""
    stream_stopped = pyqtSignal(str)
    """Why no more measurements are acquired."""
    white_acquired = pyqtSignal()
    frames_saved = pyqtSignal(int)
    """The number of frames in the synced measurements of the current recording."""
    recording_finished = pyqtSignal(object)
    """The recording's directory, or None if it has no complete measurement."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._rig = session, session.rig
        self._settings, self._meter = LiveSettings(), RateMeter()
        self._displayed: tuple[Measurement, References] | None = None
        self.is_recording = False
        self.is_displaying = True
        """False while a recording continues behind a paused or hidden view."""

    @property
    def has_large_cubes(self) -> bool:
        """Whether memory limits a running view to one cube at a time, without its uncertainty."""
        calibration = self._rig.references.calibration
        return bool(calibration and math.prod(calibration.cube_shape) > _MAX_SMALL_VOXEL_COUNT)

    def apply_settings(self, settings: LiveSettings) -> bool:
        """Use `settings` from the next cube on, and return whether they differ from before."""
        if has_changed := settings != self._settings:
            self._settings, self._meter = settings, RateMeter()
        return has_changed

    def start_stream(self, shot_count: int, design: str | None) -> None:
        """Stream windows of `shot_count` shots as the rig's preview, if the rig is idle."""
        self._meter = RateMeter()
        options = {"shots": shot_count, "masks": design} | self._rig.camera_options
        self._rig.start_preview(partial(self._stream_measurements, options))

    def start_recording(self, shot_count: int, design: str | None, parent_directory: Path) -> None:
        """Save every frame until the rig's job is cancelled, while the live view continues."""
        settings, is_programmable = self._settings, self._rig.is_programmable
        options = CaptureOptions(
            shots=shot_count,
            masks=design or (RANDOM_DESIGN if is_programmable else None),
            backend=settings.backends[0],
            no_white=not settings.reflectance,
            require_white=settings.reflectance,
            fluorescent=settings.fluorescent,
            **self._rig.camera_options,
        )

        def record_frames(instrument: Instrument, cancel: Event) -> SeriesResult:
            directory = choose_recording_directory(parent_directory, "live")
            observer = self._create_observer(instrument, cancel)
            return instrument.record_frames(directory, options, SeriesPlan(None), observer, cancel)

        self.is_recording = True
        self._rig.run_job(
            JOB_TITLE, record_frames, self._finish_recording, lambda _: self._finish_recording(None)
        )

    def reconstruct_again(self) -> None:
        """Reconstruct the displayed measurement with the current settings."""
        if self._displayed:
            measurement, references = self._displayed
            current = self._rig.references
            calibrations = current.calibration, references.calibration
            if len({calibration and calibration.id for calibration in calibrations}) == 1:
                references = current
            # Not through the lanes, where a late frame of the stopped stream would replace it.
            reconstruct = partial(self._reconstruct_measurement, measurement, references, None, 0)
            self._session.cubes.submit_task(reconstruct, lambda show: show(), key=self)

    def acquire_white(self, shot_count: int, design: str | None) -> None:
        """Acquire a white through the masks in use, with its own automatic exposure."""
        if self._rig.references.calibration is None:
            self._session.show_message(UNCALIBRATED, is_error=True)
            return
        options: dict[str, Any] = {"shots": shot_count, "masks": design}
        options |= {"gain_db": self._rig.gain_db, "backend": self._settings.backends[0]}

        def measure_tile(instrument: Instrument, cancel: Event) -> tuple[str, ...]:
            return instrument.acquire_white(cancel=cancel, **options).warnings

        def report_white(warnings: tuple[str, ...]) -> None:
            message = " ".join(("The white reference is saved.", *warnings))
            self._session.show_message(message, is_error=bool(warnings))
            self.white_acquired.emit()

        self._rig.run_job("acquiring a white reference", measure_tile, report_white)

    def _stream_measurements(
        self, options: dict[str, Any], instrument: Instrument, cancel: Event
    ) -> None:
        display_measurement = self._create_display(instrument, cancel)
        try:
            with closing(instrument.stream_measurements(cancel=cancel, **options)) as measurements:
                for measurement in measurements:
                    display_measurement(measurement)
                    if instrument.calibration and not instrument.is_triggered:
                        # One frame ahead is enough. More would be checked and then discarded.
                        self._session.live_lanes.task_started.wait(_MAX_FRAME_WAIT_S)
        except (CancelledError, DeviceError):
            raise
        except Exception as error:
            report_error = partial(self._emit_error, self.stream_stopped, cancel, error)
            self._session.dispatcher.post_call(report_error)

    def _create_display(
        self, instrument: Instrument, cancel: Event
    ) -> Callable[[Measurement], None]:
        """Return a function that queues a measurement's frame and cube, from any thread."""
        references = instrument.references
        render_shot = ShotRenderer(instrument.rig.camera.info.bit_depth, references.calibration)
        last_view_time = -math.inf

        def show_frame(view: ShotView) -> None:
            if not cancel.is_set():
                self.frame_ready.emit(view)
                if references.calibration is None:
                    self.reconstruction_failed.emit(references.error_message or UNCALIBRATED)

        def display_measurement(measurement: Measurement) -> None:
            nonlocal last_view_time
            if time.monotonic() - last_view_time >= _MIN_FRAME_VIEW_INTERVAL_S:
                last_view_time = time.monotonic()
                render = partial(render_shot, measurement.shots[-1])
                self._session.views.submit_task(render, show_frame, key=self)
            if references.calibration:
                use_all_lanes = (
                    not self.has_large_cubes
                    and not is_adaptive_design(measurement.setup.design)
                    and not self.is_recording
                )
                task = partial(self._reconstruct_measurement, measurement, references, cancel)
                self._session.live_lanes.submit_task(task, use_all_lanes)

        return display_measurement

    def _create_observer(self, instrument: Instrument, cancel: Event) -> Observer:
        display_measurement = self._create_display(instrument, cancel)
        dispatcher, setups = self._session.dispatcher, list[AcquisitionMetadata]()
        window: SlidingWindow | None = None
        frame_count = 0

        def on_shot(index: ShotIndex, shot: Shot) -> None:
            nonlocal window
            window = window or SlidingWindow(setups[0], index.shot_count)
            if self._rig.error_message:
                self._rig.post_retry("")
            # Saving comes first: nothing is reconstructed while frames queue in the camera.
            measurement = window.add_shot(shot)
            if (
                measurement
                and self.is_displaying
                and not (instrument.is_triggered and is_backlogged(shot))
            ):
                display_measurement(measurement)

        def on_saved(number: int, measurement: Measurement) -> None:
            nonlocal frame_count
            frame_count += len(measurement.shots)
            dispatcher.post_call(partial(self.frames_saved.emit, frame_count), (self, "saved"))

        return Observer(on_shot, on_saved, self._rig.post_retry, on_start=setups.append)

    def _finish_recording(self, result: SeriesResult | None) -> None:
        self.is_recording = False
        if result and result.error and not isinstance(result.error, CancelledError):
            self._rig.report_error(result.error)
        elif result:
            self._session.show_message(format_series_summary(replace(result, error=None), None))
        self.recording_finished.emit(result.folder if result and result.saved_count else None)

    def _reconstruct_measurement(
        self,
        measurement: Measurement,
        references: References,
        cancel: Event | None,
        lane_index: int,
    ) -> Callable[[], None]:
        """Reconstruct `measurement`, and return the function that shows the cubes or the error.

        `cancel` is the event of the measurement's stream, or None for the paused measurement.
        """
        settings = self._settings
        if self.has_large_cubes:
            release_free_memory()
        try:
            if cancel and cancel.is_set():
                raise CancelledError
            white = references.get_white(measurement.setup.design) if settings.reflectance else None
            setup = measurement.setup.model_copy(update={"fluorescent": settings.fluorescent})
            referenced = replace(measurement, setup=setup, white=white)
            assert references.calibration
            result, energies_mj = self._reconstruct_cubes(
                referenced, references.calibration, settings, lane_index
            )
        except Exception as error:
            return partial(self._emit_error, self.reconstruction_failed, cancel or Event(), error)

        def show_cubes() -> None:
            is_outdated = cancel is not None and (cancel.is_set() or not self.is_displaying)
            if is_outdated or settings != self._settings:
                return
            self._displayed = measurement, references
            self._meter.record_event()
            self.cube_ready.emit(result)
            latency_s = (datetime.now(UTC) - measurement.shots[-1].time_utc).total_seconds()
            agreements = result.cubes[0].provenance.details.get("mask_agreement", ())
            agreement = min(agreements, default=None)
            metrics = LiveMetrics(self._meter.rate_hz, latency_s, energies_mj, agreement)
            self.metrics_updated.emit(metrics)

        return show_cubes

    def _reconstruct_cubes(
        self,
        measurement: Measurement,
        calibration: Calibration,
        settings: LiveSettings,
        lane_index: int,
    ) -> tuple[CubeResult, list[float]]:
        options = {
            "with_std": settings.with_std,
            "white_region": settings.white_region,
            "white_region_reflectance": settings.white_region_reflectance,
        }
        methods = [
            self._session.create_method(backend, lane_index, **options)
            for backend in settings.backends
        ]
        if is_direct_design(measurement.setup.design):
            cubes, energies_mj = [methods[0].cube(measurement, calibration)], []
        else:
            cubes = [method.cube(measurement, calibration) for method in methods]
            energies_mj = [method.get_reconstructor(calibration).energy_mj for method in methods]

        def export_cube(path: Path, overwrite: bool) -> str:
            cube = cubes[0]
            if cube.std is None:
                cube = replace(methods[0], with_std=True).cube(measurement, calibration)
            directory = export_live_cube(cube, measurement, calibration, path, overwrite)
            return f"Saved {path}, and its frames in {directory.name}."

        return CubeResult.from_cubes(cubes, export_cube), energies_mj

    def _emit_error(self, signal: pyqtBoundSignal, cancel: Event, error: Exception) -> None:
        if not cancel.is_set() and not isinstance(error, CancelledError):
            signal.emit(self._session.format_error(error))
