"""The calibration run behind the wizard, and the operator that prompts through the window."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event

import numpy as np
from PyQt6.QtCore import QObject, pyqtSignal

from calibration.options import CalibrationOptions, Illumination
from calibration.report import VERDICT_LABELS, StepReport
from calibration.state import CalibrationState
from calibration.steps import STEPS, get_step
from calibration.steps.base import CalibrationStep, CapturedFrame
from gui.controllers.session import Session
from instrument import Instrument
from instrument.errors import CancelledError
from instrument.reports.images import render_frame
from instrument.rig import Rig
from instrument.workflows.align import stream_preview_shots
from instrument.workflows.calibrate import CalibrationRun, load_progress, write_report
from instrument.workflows.operators import (
    CalibrationOperator,
    get_default_options,
    open_operator,
)

__all__ = [
    "STEPS",
    "VERDICT_LABELS",
    "CalibrationOptions",
    "CalibrationStep",
    "StepReport",
    "WizardController",
]

JOB_TITLE = "calibrating"
_CAP_PREVIEW_EXPOSURE_US = 20_000.0


class WizardController(QObject):
    """Runs calibration steps on the device thread.

    `previous_state` is the last run saved in the rig's directory, and `report_path` is the HTML
    report of this run once it is written.
    """

    changed = pyqtSignal()
    options_loaded = pyqtSignal(object)
    """The `CalibrationOptions` to offer, or None."""
    step_started = pyqtSignal(str)
    frame_ready = pyqtSignal(object)
    progress_changed = pyqtSignal(int, int)
    prompt_requested = pyqtSignal(str, bool)
    """An instruction or a question, and whether it is a question."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._rig = session, session.rig
        self._current_rig: Rig | None = None
        self._on_answer: Callable[[bool], None] = lambda answer: None
        self.run: CalibrationRun | None = None
        self.previous_state: CalibrationState | None = None
        self.failed_report: StepReport | None = None
        self.report_path: Path | None = None
        self._rig.changed.connect(self._handle_rig_change)

    @property
    def is_running(self) -> bool:
        """Whether a step is running."""
        return self._rig.job == JOB_TITLE

    @property
    def reports(self) -> dict[str, StepReport]:
        """The reports of the completed steps and of the step that has just failed, by name."""
        completed = self.run.reports if self.run else {}
        return completed | (
            {self.failed_report.name: self.failed_report} if self.failed_report else {}
        )

    def begin_run(self, values: dict[str, object], resume: bool) -> bool:
        """Create a run from the option `values`. Return False if they are invalid."""
        previous_state = self.run.state if self.run else self.previous_state
        try:
            options = CalibrationOptions(**values)  # type: ignore[arg-type]
        except Exception as error:
            self._session.report_error(error)
            return False
        self._create_run(options, previous_state if resume else None)
        self.changed.emit()
        return True

    def run_step(self, name: str | None) -> None:
        """Run or redo the step `name`. None runs all pending steps, unattended if possible."""
        assert self.run
        # A new run prompts for the illumination again, and uses the reconnected devices if any.
        run = self._create_run(self.run.state.procedure, self.run.state)

        def emit_started(step: CalibrationStep) -> None:
            self._session.dispatcher.post_call(partial(self.step_started.emit, step.name))

        def run_steps(instrument: Instrument, cancel: Event) -> StepReport | None:
            rig = instrument.rig
            with open_operator(rig, _GuiOperator(self, rig, cancel, None)) as operator:
                on_frame = partial(self._handle_frame, rig)
                if name is None:
                    reports = list(run.run_pending(operator, cancel, emit_started, on_frame))
                else:
                    emit_started(get_step(name))
                    # A single step on a simulated bench shows the prompts of a real one.
                    step_operator = (
                        _GuiOperator(self, rig, cancel, operator) if rig.bench else operator
                    )
                    reports = [run.run_step(name, step_operator, cancel, on_frame)]
            return next((report for report in reports if report.verdict == "fail"), None)

        self._rig.run_job(
            JOB_TITLE, run_steps, self._set_failed_report, lambda _: self._set_failed_report(None)
        )

    def answer_prompt(self, answer: bool) -> None:
        """Pass the operator's answer to the waiting step."""
        self._on_answer(answer)

    def apply_calibration(self) -> None:
        """Save the calibration as the rig's active one, and write its report."""
        run = self.run
        assert run

        def save_calibration(instrument: Instrument, cancel: Event) -> Path:
            path = run.save_calibration()
            instrument.reload_references()
            return path

        def write_calibration_report(path: Path) -> None:
            simulated = bool(self._rig.config and self._rig.config.simulated)
            self._session.show_message(f"The calibration {path} is now active.")
            self._session.files.submit_task(
                partial(write_report, path, simulated), self._set_report_path
            )

        self._rig.run_job(JOB_TITLE, save_calibration, write_calibration_report)

    def request_prompt(
        self, text: str, is_question: bool, on_answer: Callable[[bool], None]
    ) -> None:
        """Show an instruction or a question. Called on the device thread."""
        self._on_answer = on_answer
        self._session.dispatcher.post_call(partial(self.prompt_requested.emit, text, is_question))

    def show_frame(self, rig: Rig, counts: np.ndarray) -> None:
        """Render `counts` and emit `frame_ready`. Called on the device thread."""
        image = render_frame(counts, rig.camera.info.bit_depth)
        self._session.dispatcher.post_call(partial(self.frame_ready.emit, image), (self, "frame"))

    def _create_run(
        self, options: CalibrationOptions, previous_state: CalibrationState | None
    ) -> CalibrationRun:
        rig = self._rig.rig
        assert rig
        directory = rig.config.calibration_directory
        self.run = CalibrationRun(rig.camera, rig.aperture, directory, options, previous_state)
        self.failed_report = self.report_path = None
        return self.run

    def _handle_frame(
        self, rig: Rig, frame: CapturedFrame, captured_count: int, total_count: int
    ) -> None:
        self.show_frame(rig, frame.counts)
        self._session.dispatcher.post_call(
            partial(self.progress_changed.emit, captured_count, total_count)
        )

    def _set_failed_report(self, failed_report: StepReport | None) -> None:
        self.failed_report = failed_report

    def _set_report_path(self, report_path: Path) -> None:
        self.report_path = report_path
        self.changed.emit()

    def _handle_rig_change(self) -> None:
        if (rig := self._rig.rig) is not self._current_rig:
            self._current_rig = rig
            self.run = self.previous_state = self.failed_report = self.report_path = None
            if rig:
                load_state = partial(load_progress, rig.config.calibration_directory)
                self._session.files.submit_task(load_state, partial(self._set_previous_state, rig))
        self.changed.emit()

    def _set_previous_state(self, rig: Rig, previous_state: CalibrationState | None) -> None:
        if rig is self._current_rig:
            self.previous_state = previous_state
            default_options = get_default_options(rig.config)
            self.options_loaded.emit(
                previous_state.procedure if previous_state else default_options
            )
            self.changed.emit()


class _AnswerEvent(Event):
    """An event that is set when the operator answers or the job is cancelled."""

    def __init__(self, cancel: Event) -> None:
        super().__init__()
        self._cancel, self.answer = cancel, False

    def set_answer(self, answer: bool) -> None:
        self.answer = answer
        self.set()

    def is_set(self) -> bool:
        return super().is_set() or self._cancel.is_set()


class _GuiOperator:
    """Prompts in the window and previews frames while it waits.

    On a simulated bench, `simulated_operator` changes the scene.
    """

    def __init__(
        self,
        wizard: WizardController,
        rig: Rig,
        cancel: Event,
        simulated_operator: CalibrationOperator | None,
    ) -> None:
        self._wizard, self._rig, self._cancel = wizard, rig, cancel
        self._simulated_operator = simulated_operator

    def set_illumination(self, illumination: Illumination) -> None:
        if self._simulated_operator:
            self._simulated_operator.set_illumination(illumination)
        self._wait_for_answer(
            illumination.prompt,
            False,
            _CAP_PREVIEW_EXPOSURE_US if illumination.kind == "cap" else None,
        )

    def confirm_question(self, question: str) -> bool:
        return self._wait_for_answer(question, True, None)

    def _wait_for_answer(self, text: str, is_question: bool, exposure_us: float | None) -> bool:
        rig, answered = self._rig, _AnswerEvent(self._cancel)
        self._wizard.request_prompt(text, is_question, answered.set_answer)
        with suppress(CancelledError):
            for shot in stream_preview_shots(rig, "Checkerboard", exposure_us, 0, answered):
                self._wizard.show_frame(rig, shot.frame)
        if self._cancel.is_set():
            raise CancelledError
        return answered.answer
