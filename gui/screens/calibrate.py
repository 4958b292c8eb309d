"""The Calibrate screen: a wizard with an options page, one page per step, and a summary."""

from PyQt6.QtCore import Qt, QUrl
from PyQt6.QtGui import QDesktopServices
from PyQt6.QtWidgets import QListWidget, QStackedWidget

from gui.controllers.session import Session
from gui.controllers.wizard import STEPS, WizardController
from gui.screens.options_page import OptionsPage
from gui.screens.screen import Screen
from gui.screens.step_page import VERDICT_LEVELS, StepPage, format_verdict
from gui.widgets.factories import (
    STATUS_SYMBOLS,
    STRETCH,
    create_button,
    create_card,
    create_column,
    create_form,
    create_label,
    create_row,
    set_style,
)

_STEP_NAMES = [step.name for step in STEPS]
_FINISH_ROW = len(STEPS) + 1


class CalibrateScreen(Screen):
    """The wizard. Row 0 of `steps` is the options page, and the last row is the summary."""

    title, tooltip = "Calibrate", "Measure the bench, step by step"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.wizard = wizard = WizardController(session)
        self.steps = QListWidget()
        self.steps.setStyleSheet("QListWidget::item { padding: 7px 4px; }")
        self.steps.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.steps.addItems([""] * (_FINISH_ROW + 1))
        self.steps.setCurrentRow(0)
        self.options_page, self.step_page = OptionsPage(), StepPage(wizard)
        self.summary_label = create_label(wrap=True)
        self._verdicts = {step.title: create_label(wrap=True) for step in STEPS}
        summary = (
            create_label("Finish", "heading"),
            self.summary_label,
            " ",
            create_form(self._verdicts),
            STRETCH,
        )
        self._pages = QStackedWidget()
        for page in (self.options_page, self.step_page, create_card(*summary, margin=14)):
            self._pages.addWidget(page)

        self.back_button = create_button(
            "Back", "Go to the previous step.", lambda: self._move_selection(-1)
        )
        self.start_button = create_button(
            "Start", "Begin a new calibration.", lambda: self._begin_run(False), True
        )
        self.resume_button = create_button(
            "Resume", "Keep the steps done.", lambda: self._begin_run(True), True
        )
        self.run_button = create_button(
            "Run step",
            "Redoing a step invalidates those that depend on it.",
            self._run_selected_step,
            True,
        )
        self.run_all_button = create_button(
            "Run remaining steps", "Stops at a failure.", self._run_pending_steps
        )
        self.stop_button = create_button(
            "Stop", "The steps that are done are kept (Esc).", self.rig.cancel_job
        )
        self.next_button = create_button(
            "Next", "Go to the next step.", lambda: self._move_selection(1)
        )
        self.apply_button = create_button(
            "Apply calibration", "Earlier ones are kept.", wizard.apply_calibration, True
        )
        self.report_button = create_button(
            "Open the report", "An HTML page to keep.", self._open_report, True
        )
        action_buttons = (
            self.stop_button,
            self.run_all_button,
            self.run_button,
            self.next_button,
            self.start_button,
            self.resume_button,
        )
        buttons = create_row(
            self.back_button, STRETCH, *action_buttons, self.apply_button, self.report_button
        )
        step_card = create_card(create_label("Calibration", "heading"), self.steps)
        step_card.setFixedWidth(250)
        page_column = create_column(self._pages, buttons, expanding=self._pages)
        self.setLayout(create_row(step_card, page_column, expanding=page_column))

        self._displayed_state: object = None
        self.steps.currentRowChanged.connect(self._update_widgets)
        wizard.changed.connect(self._update_widgets)
        wizard.options_loaded.connect(self.options_page.set_options)
        wizard.step_started.connect(self._select_step)
        self._update_widgets()

    def _update_widgets(self) -> None:
        wizard, row_index = self.wizard, self.steps.currentRow()
        if wizard.run is None and row_index:
            self.steps.setCurrentRow(0)
            return
        self._list_steps()
        self._pages.setCurrentIndex(0 if row_index == 0 else 2 if row_index == _FINISH_ROW else 1)
        pending = [step.name for step in wizard.run.pending_steps] if wizard.run else _STEP_NAMES
        name = _STEP_NAMES[row_index - 1] if 0 < row_index < _FINISH_ROW else None
        is_runnable = name is not None and (name not in pending or name == pending[0])
        if name:
            self._show_step(name, is_runnable)
        state = wizard.run.state if wizard.run else wizard.previous_state
        completed_count, finished = len(state.reports) if state else 0, state and state.finished
        self.options_page.previous_run_label.setText(
            "The last run is finished. Reopen it to look at its steps, or to redo one."
            if finished
            else f"The last run has {completed_count} of its {len(STEPS)} steps done."
            * bool(completed_count)
        )
        self.summary_label.setText(
            f"{len(pending)} of the {len(STEPS)} steps are still to run."
            if pending
            else "This calibration is active."
            if finished
            else "Every step is done. The rig uses this calibration once you apply it."
        )
        self.resume_button.setText("Reopen" if finished else "Resume")
        self.start_button.setText("Restart" if completed_count else "Start")
        self.run_button.setText("Run step" if name in pending else "Redo step")
        set_style(self.start_button, "" if completed_count and not finished else "primary")
        set_style(self.resume_button, "" if finished else "primary")
        set_style(self.run_button, "primary" if name in pending else "")
        set_style(self.next_button, "" if name in pending else "primary")
        is_idle, is_running = self.rig.is_idle, wizard.is_running
        for widget, visible, enabled in (
            (self.back_button, row_index > 0, not is_running),
            (self.start_button, row_index == 0, is_idle),
            (self.resume_button, row_index == 0 and completed_count, is_idle),
            (self.run_button, name, is_idle and is_runnable),
            (self.run_all_button, row_index > 0 and pending, is_idle),
            (self.stop_button, is_running, True),
            (self.next_button, name, not is_running and name not in pending),
            (self.apply_button, row_index == _FINISH_ROW and not finished, is_idle and not pending),
            (self.report_button, row_index == _FINISH_ROW and finished, wizard.report_path),
            (self.steps, True, wizard.run and not is_running),
        ):
            widget.setVisible(bool(visible))
            widget.setEnabled(bool(enabled))

    def _list_steps(self) -> None:
        reports, texts = self.wizard.reports, ["Set up"]
        for step in STEPS:
            report = reports.get(step.name)
            level = VERDICT_LEVELS[report.verdict] if report else "idle"
            texts.append(f"{STATUS_SYMBOLS[level]}  {step.title}")
            self._verdicts[step.title].setText(format_verdict(report) if report else "Not run")
            set_style(self._verdicts[step.title], level)
        for index, text in enumerate([*texts, "Finish"]):
            if item := self.steps.item(index):
                item.setText(text)

    def _show_step(self, name: str, is_runnable: bool) -> None:
        is_running = self.wizard.is_running
        report = None if is_running else self.wizard.reports.get(name)
        if self.rig.state == "lost" and not report and not is_running:
            self.step_page.prompt.hide()
            self.step_page.image_view.mark_stale(self.rig.unavailable_reason)
            self.step_page.verdict.setText("Reconnect, then run this step again.")
            self._displayed_state = None
        elif (state := (name, report, is_running, is_runnable)) != self._displayed_state:
            self._displayed_state = state
            placeholder = "Not run yet." if is_runnable else "Run the steps before it first."
            self.step_page.show_step(
                STEPS[_STEP_NAMES.index(name)], report, "Measuring…" if is_running else placeholder
            )

    def _begin_run(self, resume: bool) -> None:
        if self.wizard.begin_run(self.options_page.values, resume) and self.wizard.run:
            pending = self.wizard.run.pending_steps
            self._select_step(pending[0].name if pending else _STEP_NAMES[0])

    def _select_step(self, name: str) -> None:
        self.steps.setCurrentRow(_STEP_NAMES.index(name) + 1)

    def _move_selection(self, offset: int) -> None:
        self.steps.setCurrentRow(self.steps.currentRow() + offset)

    def _run_selected_step(self) -> None:
        self.wizard.run_step(_STEP_NAMES[self.steps.currentRow() - 1])

    def _run_pending_steps(self) -> None:
        self.wizard.run_step(None)

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self.wizard.report_path)))
