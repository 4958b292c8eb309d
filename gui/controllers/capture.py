"""Captures: the same recording, cube and image that `instrument capture` saves."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
from PyQt6.QtCore import QObject, pyqtSignal

from gui.controllers.choices import is_direct_design, spell_labels
from gui.controllers.results import ShotRenderer
from gui.controllers.session import Session, logger
from gui.controllers.workspace import get_workspace
from instrument.api import (
    CaptureOptions,
    Cube,
    Instrument,
    Observer,
    SeriesPlan,
    SeriesResult,
    ShotIndex,
)
from instrument.core.measurement import AcquisitionMetadata, Measurement, Shot
from instrument.core.region import Region
from instrument.core.spectrum import Spectrum
from instrument.core.target_error import TargetStatus
from instrument.errors import CancelledError
from instrument.reports.colour import get_palette_colour, render_cube_rgb
from instrument.workflows.capture import choose_recording_directory
from instrument.workflows.capture_options import parse_metadata
from instrument.workflows.verify import ScanVerification

JOB_TITLE = "capturing"

_MIN_SHOT_VIEW_INTERVAL_S = 0.1
_MIN_PREVIEW_INTERVAL_S = 1.0
"""A fast series is previewed at this interval, which leaves the processor to the recording."""


@dataclass(frozen=True)
class CaptureRequest:
    """`options` are fields of `CaptureOptions`. A progressive capture previews each shot."""

    parent_directory: Path
    options: dict[str, Any]
    metadata_text: str = ""
    """KEY=VALUE, one a line."""
    is_progressive: bool = False
    count: int = 1
    interval_s: float = 0.0
    regions: list[Region] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class CubePreview:
    """A cube's colour image and its regions' spectra. `references` are a scan's spectra."""

    image: np.ndarray
    caption: str
    warnings: str
    spectra: list[Spectrum]
    colours: list[str]
    references: list[Spectrum] = field(default_factory=list)


class CaptureController(QObject):
    """Runs a capture as a job of the rig, and reports its progress on the GUI thread."""

    shot_acquired = pyqtSignal(object, object)
    """Its `ShotIndex` and its `ShotView`."""
    measurement_saved = pyqtSignal(int)
    """The number of measurements saved so far."""
    preview_ready = pyqtSignal(object)
    """A `CubePreview`."""
    report_ready = pyqtSignal(str)
    """The progress towards a target error, or the table of a verification."""
    reconstruction_failed = pyqtSignal(str)
    finished = pyqtSignal(object, str, bool)
    """The recording if it has a measurement, a summary, and whether the capture completed."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._rig = session, session.rig

    @property
    def is_running(self) -> bool:
        """Whether a capture or a live recording is the rig's job."""
        return self._rig.job == JOB_TITLE

    def list_regions(self) -> list[Region]:
        """Return the ROIs that Live and Replay show on cubes of this rig."""
        calibration = self._rig.references.calibration
        return (
            get_workspace(self._session).get_regions(calibration.cube_shape) if calibration else []
        )

    def start_capture(self, request: CaptureRequest) -> None:
        """Start recording `request`. Raises `InstrumentError` if the rig is not idle."""
        camera_options = self._rig.camera_options

        def record_frames(instrument: Instrument, cancel: Event) -> Callable[[], None]:
            options = CaptureOptions(**_collect_options(request), **camera_options)
            series = SeriesPlan(request.count, request.interval_s)
            directory = choose_recording_directory(request.parent_directory, options.sample)
            observer = _PreviewObserver(self, self._session, instrument, request).to_observer()
            result = instrument.record_frames(directory, options, series, observer, cancel)
            return partial(self._finish_capture, request, instrument, options, result)

        self._run_job(record_frames, "Nothing was recorded.")

    def start_verification(self, request: CaptureRequest) -> None:
        """Acquire a cube as `request` asks and then a scan, and compare them in its regions."""
        camera_options = self._rig.camera_options

        def verify_cube(instrument: Instrument, cancel: Event) -> Callable[[], None]:
            options = _collect_options(request) | camera_options | {"regions": request.regions}
            verification = instrument.verify_with_scan(cancel=cancel, **options)
            preview = CubePreview(
                render_cube_rgb(verification.fast_cube),
                "verified against a scan (dashed)",
                _format_warnings(verification.fast_cube),
                [region.fast for region in verification.regions],
                _list_colours(request.regions, len(verification.regions)),
                [region.scan for region in verification.regions],
            )
            return partial(self._finish_verification, verification, preview)

        self._run_job(verify_cube, "The verification did not finish.")

    def submit_preview(
        self,
        reconstruct_cube: Callable[[], Cube],
        caption: str,
        regions: list[Region],
        is_skippable: bool = True,
    ) -> None:
        """Queue a cube for `preview_ready`. A skippable one replaces a pending skippable one."""

        def render_preview() -> CubePreview:
            cube = reconstruct_cube()
            spectra = list(map(cube.compute_spectrum, regions)) or [cube.compute_spectrum(None)]
            return CubePreview(
                render_cube_rgb(cube),
                caption,
                _format_warnings(cube),
                spectra,
                _list_colours(regions, len(spectra)),
            )

        self._session.cubes.submit_task(
            render_preview,
            self.preview_ready.emit,
            lambda error: self.reconstruction_failed.emit(self._session.format_error(error)),
            self if is_skippable else None,
        )

    def _run_job(
        self, task: Callable[[Instrument, Event], Callable[[], None]], failure_text: str
    ) -> None:
        """Run `task`, which returns the function that reports its result on the GUI thread."""
        self._rig.run_job(
            JOB_TITLE,
            task,
            lambda report_result: report_result(),
            lambda _: self.finished.emit(None, failure_text, False),
        )

    def _finish_capture(
        self,
        request: CaptureRequest,
        instrument: Instrument,
        options: CaptureOptions,
        result: SeriesResult,
    ) -> None:
        if result.error:
            self._rig.report_error(result.error)
        if instrument.calibration is None:
            self.reconstruction_failed.emit("This rig has no calibration, so there is no cube.")
        elif result.newest:
            self.submit_preview(
                lambda: instrument.save_cube(result, options).cube,
                f"measurement {result.newest}",
                request.regions,
                is_skippable=False,
            )
        summary_text = format_series_summary(result, request.count)
        logger.info(summary_text)
        directory = result.folder if result.saved_count else None
        self.finished.emit(directory, summary_text, not result.error)

    def _finish_verification(self, verification: ScanVerification, preview: CubePreview) -> None:
        self.preview_ready.emit(preview)
        self.report_ready.emit(verification.format_table())
        consistent_count = sum(region.is_consistent for region in verification.regions)
        summary_text = (
            f"{consistent_count} of {len(verification.regions)} regions agree with the scan within "
            "their stated error. Nothing was recorded."
        )
        self.finished.emit(None, summary_text, True)


class _PreviewObserver:
    """Turns the callbacks of one capture into the signals of its `controller`."""

    def __init__(
        self,
        controller: CaptureController,
        session: Session,
        instrument: Instrument,
        request: CaptureRequest,
    ) -> None:
        self._controller, self._session, self._request = controller, session, request
        self._is_calibrated = instrument.calibration is not None
        self._reconstruct_cube = partial(instrument.reconstruct_cube, **request.options)
        bit_depth = instrument.rig.camera.info.bit_depth
        self._render_shot = ShotRenderer(bit_depth, instrument.calibration)
        self._shots: list[Shot] = []
        self._saved_count = 0
        self._view_time = self._preview_time = -math.inf
        self._is_viewed = True

    def to_observer(self) -> Observer:
        return Observer(
            self._on_shot,
            self._on_saved,
            self._session.rig.post_retry,
            self._on_start,
            self._on_estimate,
        )

    def _on_start(self, setup: AcquisitionMetadata) -> None:
        self._setup = setup

    def _on_shot(self, index: ShotIndex, shot: Shot) -> None:
        if self._session.rig.error_message:
            self._session.rig.post_retry("")
        if index.shot == 1:
            self._is_viewed = time.monotonic() - self._view_time >= _MIN_SHOT_VIEW_INTERVAL_S
        if self._is_viewed:
            self._view_time = time.monotonic()
            render = partial(self._render_shot, shot, index.shot, index.shot_count)
            show_shot = partial(self._controller.shot_acquired.emit, index)
            self._session.views.submit_task(render, show_shot, key=(self, index.shot))
        has_preview = self._is_calibrated and not is_direct_design(self._setup.design)
        if self._request.is_progressive and has_preview and index.shot < index.shot_count:
            self._shots[index.shot - 1 :] = [shot]
            measurement = Measurement(self._setup, tuple(self._shots))
            caption = f"preview from {index.shot} of {index.shot_count} shots"
            self._submit_preview(partial(self._reconstruct_cube, measurement), caption)

    def _on_saved(self, number: int, measurement: Measurement) -> None:
        self._saved_count += 1  # an interrupted measurement has a number too
        report_saved = partial(self._controller.measurement_saved.emit, self._saved_count)
        self._session.dispatcher.post_call(report_saved, (self, "saved"))
        is_due = time.monotonic() - self._preview_time >= _MIN_PREVIEW_INTERVAL_S
        if self._is_calibrated and is_due and self._saved_count < self._request.count:
            self._preview_time = time.monotonic()
            caption = f"measurement {number}"
            self._submit_preview(partial(self._reconstruct_cube, measurement), caption)

    def _on_estimate(self, cube: Cube, status: TargetStatus) -> None:
        self._submit_preview(lambda: cube, f"preview from {status.shot_count} shots")
        report_status = partial(self._controller.report_ready.emit, status.format_message())
        self._session.dispatcher.post_call(report_status)

    def _submit_preview(self, reconstruct_cube: Callable[[], Cube], caption: str) -> None:
        self._controller.submit_preview(reconstruct_cube, caption, self._request.regions)


def format_series_summary(result: SeriesResult, planned_count: int | None) -> str:
    """Return a few sentences on what a series saved and how it ended."""
    prefix = "Cancelled. " if isinstance(result.error, CancelledError) else "Stopped by a failure. "
    counts = f"{result.saved_count}" + f" of {planned_count}" * bool(planned_count)
    noun = "measurement" + "s" * ((planned_count or result.saved_count) != 1)
    sentences = [f"{prefix * bool(result.error)}Saved {counts} {noun} in {result.folder}."]
    if gap_count := result.gap_count:
        sentences.append(f"The recording has {gap_count} gap{'s' * (gap_count > 1)}.")
    if result.lost_frame_count:
        sentences.append(f"{result.lost_frame_count} triggered frames are missing.")
    if result.skipped_count:
        sentences.append(f"{result.skipped_count} scheduled times were missed.")
    if result.unconfirmed_count:
        sentences.append(
            f"{result.unconfirmed_count} did not show their masks, and are kept unconfirmed."
        )
    return " ".join(sentences)


def _collect_options(request: CaptureRequest) -> dict[str, Any]:
    assignments = [line for line in request.metadata_text.splitlines() if line.strip()]
    return request.options | {"metadata": parse_metadata(assignments)}


def _format_warnings(cube: Cube) -> str:
    return spell_labels(" ".join(cube.provenance.warnings))


def _list_colours(regions: list[Region], curve_count: int) -> list[str]:
    return [region.colour for region in regions] or list(
        map(get_palette_colour, range(curve_count))
    )
