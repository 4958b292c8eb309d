"""The runner of the calibration steps. The terminal and the wizard only display its results."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from threading import Event
from typing import Any

from calibration import Calibration, CalibrationError, store
from calibration.devices import ApertureRecord, CameraRecord
from calibration.options import CalibrationOptions, Illumination
from calibration.report import StepReport
from calibration.state import CalibrationState
from calibration.steps import STEPS, add_dependents, get_step
from calibration.steps.base import CalibrationStep, CapturedFrame, reject_result
from instrument.acquisition.calibration_frames import capture_frames
from instrument.devices.interfaces import Aperture, Camera
from instrument.rig import RigConfig
from instrument.storage import write_file
from instrument.workflows.operators import CalibrationOperator, get_default_options

logger = logging.getLogger(__name__)

PROGRESS_FILE_NAME = "progress.json"

FrameCallback = Callable[[CapturedFrame, int, int], None]
"""Called with each frame, the number captured so far, and the number that the step requests."""


def load_progress(directory: Path) -> CalibrationState | None:
    """Return the state of the last run in a rig's calibration `directory`, or None.

    Raises `CalibrationError` if the progress file is damaged.
    """
    path = directory / PROGRESS_FILE_NAME
    if not path.exists():
        return None
    try:
        state = CalibrationState.from_bytes(store.read_file(path), str(path))
    except CalibrationError as error:
        raise CalibrationError(
            f"The progress file of the last calibration run, {path}, cannot be read. Start again "
            "with `restart=True`; finished calibrations are not affected."
        ) from error
    if all(report.measured_utc for report in state.reports):
        return state
    fallback_utc = _estimate_run_time(path, state)
    reports = (replace(r, measured_utc=r.measured_utc or fallback_utc) for r in state.reports)
    return replace(state, reports=tuple(reports))


def _estimate_run_time(progress_path: Path, state: CalibrationState) -> str:
    """Return the time of a run whose steps have none: its calibration's, or else its file's."""
    latest_path = store.find_latest_path(progress_path.parent)
    if state.finished and latest_path is not None:
        return Calibration.load(latest_path).measured_utc
    return _format_utc(datetime.fromtimestamp(progress_path.stat().st_mtime, UTC))


def _format_utc(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


def plan_run(
    config: RigConfig, overrides: Mapping[str, Any], redo: Sequence[str] = (), restart: bool = False
) -> tuple[CalibrationOptions, CalibrationState | None]:
    """Return the options of the next run, and the state to resume from, if any.

    `overrides` are fields of `CalibrationOptions`; those that are None keep the value of the
    resumed run. Raises `CalibrationError` for invalid options or an unknown step in `redo`.
    """
    for name in redo:
        get_step(name)
    previous_state = None if restart else load_progress(config.calibration_directory)
    if redo and previous_state is None:
        raise CalibrationError(
            "There is no previous run in which to redo a step. Run all steps, without `redo`."
        )
    if previous_state and previous_state.finished and not redo:
        previous_state = None
    changes = {name: value for name, value in overrides.items() if value is not None}
    defaults = previous_state.procedure if previous_state else get_default_options(config)
    if defaults is None:
        if "lines_nm" not in changes:
            raise CalibrationError(
                "Calibration needs the wavelengths of your lasers or filters in `lines_nm`, such "
                "as 450,532,635."
            )
        return CalibrationOptions(**changes), None
    if defaults.check_line_nm in changes.get("lines_nm", ()):
        changes.setdefault("check_line_nm", None)
    return replace(defaults, **changes), previous_state


class CalibrationRun:
    """One pass through the steps. The state is saved in `directory` after each step.

    Results in `previous_state` are kept if they are valid for these devices and `options`. The
    rig's active calibration changes only in `save_calibration`.
    """

    def __init__(
        self,
        camera: Camera,
        aperture: Aperture,
        directory: Path,
        options: CalibrationOptions,
        previous_state: CalibrationState | None = None,
    ) -> None:
        self.camera, self.aperture, self.directory = camera, aperture, directory
        devices = CameraRecord.from_info(camera.info), ApertureRecord.from_info(aperture.info)
        if previous_state is None or (previous_state.camera, previous_state.aperture) != devices:
            previous_state = CalibrationState(options, *devices)
        self.state = replace(previous_state, procedure=options, finished=False)
        self.invalidate_steps(
            step.name
            for step in STEPS
            if step.select_options(options) != step.select_options(previous_state.procedure)
        )
        self._illumination: Illumination | None = None

    @property
    def reports(self) -> dict[str, StepReport]:
        """The reports of the completed steps, by name."""
        return {report.name: report for report in self.state.reports}

    @property
    def pending_steps(self) -> list[CalibrationStep]:
        """The steps that have no valid result, in order."""
        return [step for step in STEPS if step.name not in self.reports]

    def invalidate_steps(self, names: Iterable[str]) -> None:
        """Make these steps, and all that depend on them, pending again."""
        invalid_names = add_dependents(get_step(name).name for name in names)
        reports = tuple(report for report in self.state.reports if report.name not in invalid_names)
        self.state = replace(self.state, reports=reports)

    def run_step(
        self,
        name: str,
        operator: CalibrationOperator,
        cancel: Event | None = None,
        on_frame: FrameCallback | None = None,
    ) -> StepReport:
        """Run the first pending step, or redo one before it. A step that fails stays pending.

        Raises `CalibrationError` if a step before `name` is pending.
        """
        step, pending_steps = get_step(name), self.pending_steps
        if pending_steps and STEPS.index(pending_steps[0]) < STEPS.index(step):
            raise CalibrationError(
                f"The step {name!r} cannot run yet. Run {pending_steps[0].name!r} first."
            )
        # Cleared until the step passes, so that the operator is prompted again after a failure.
        illumination, self._illumination = self._illumination, None

        def set_illumination(requested: Illumination) -> None:
            nonlocal illumination
            if requested != illumination:
                operator.set_illumination(requested)
                illumination = requested

        requests, frames = step.request_frames(self.state), []
        for frame in capture_frames(
            self.camera, self.aperture, requests, self.state.settle_s, set_illumination, cancel
        ):
            frames.append(frame)
            if on_frame:
                on_frame(frame, len(frames), len(requests))
        result = step.run_fit(self.state, frames)
        if result.confirmation and not operator.confirm_question(result.confirmation.question):
            result = reject_result(result)
        report = step.create_report(result, _format_utc(datetime.now(UTC)))
        logger.info("Step %s: %s. %s", name, report.verdict, report.message)
        self.invalidate_steps([name])
        if report.verdict != "fail":
            completed = {**self.reports, name: report}
            reports = tuple(completed[step.name] for step in STEPS if step.name in completed)
            self.state = replace(self.state, reports=reports, **result.state_updates)
            self._illumination = illumination
        self._save_progress()
        return report

    def run_pending(
        self,
        operator: CalibrationOperator,
        cancel: Event | None = None,
        on_step_started: Callable[[CalibrationStep], None] | None = None,
        on_frame: FrameCallback | None = None,
    ) -> Iterator[StepReport]:
        """Run each pending step and yield its report, up to and including the first failure."""
        for step in self.pending_steps:
            if on_step_started:
                on_step_started(step)
            report = self.run_step(step.name, operator, cancel, on_frame)
            yield report
            if report.verdict == "fail":
                return

    def save_calibration(self) -> Path:
        """Write the calibration as the rig's active one, and return its path. None is replaced.

        Raises `CalibrationError` if a step is pending.
        """
        if self.pending_steps:
            raise CalibrationError(
                f"The calibration is not finished. Run the step {self.pending_steps[0].name!r}."
            )
        calibration = self.state.to_calibration(_format_utc(datetime.now(UTC)))
        path = store.get_next_path(self.directory)
        write_file(path, calibration.to_bytes())
        self.state = replace(self.state, finished=True)
        self._save_progress()
        return path

    def _save_progress(self) -> None:
        write_file(self.directory / PROGRESS_FILE_NAME, self.state.to_bytes(), overwrite=True)


def write_report(calibration_path: Path, simulated: bool) -> Path:
    """Write the HTML report beside the calibration file, and return the report's path."""
    from instrument.reports.calibration_report import render_calibration_report

    report_path = calibration_path.with_suffix(".html")
    html = render_calibration_report(Calibration.load(calibration_path), simulated=simulated)
    write_file(report_path, html, overwrite=True)
    return report_path
