"""The page of one calibration step: its instruction, camera image, plot and verdict."""

import html

import numpy as np
from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QLabel, QProgressBar, QWidget

from gui.controllers.choices import spell_labels
from gui.controllers.wizard import VERDICT_LABELS, CalibrationStep, StepReport, WizardController
from gui.theme import CURVE_COLOURS
from gui.widgets.factories import (
    STATUS_SYMBOLS,
    create_button,
    create_card,
    create_column,
    create_frame,
    create_label,
    create_row,
    set_style,
)
from gui.widgets.image_panel import ImagePanel, get_lookup_table
from gui.widgets.plot import CurvePlot, PlotCurve

VERDICT_LEVELS = {"pass": "ok", "warn": "warning", "fail": "problem"}


def format_verdict(report: StepReport) -> str:
    """Return the verdict with the step's quantity, value, unit and limits."""
    symbol = STATUS_SYMBOLS[VERDICT_LEVELS[report.verdict]]
    return f"{symbol} {VERDICT_LABELS[report.verdict]}. {report.format_result()}"


class StepPage(QWidget):
    """Shows a step's live frames and prompts while it runs, and its report afterwards."""

    def __init__(self, wizard: WizardController) -> None:
        super().__init__()
        self._wizard = wizard
        self.heading, self.instruction = create_label(style="heading"), create_label(wrap=True)
        self.question = create_label(style="title", wrap=True)
        self.yes_button = create_button(
            "Continue", "Done (Enter).", lambda: self._send_answer(True), primary=True
        )
        self.no_button = create_button("No", "", lambda: self._send_answer(False))
        prompt_row = create_row(
            self.question, self.no_button, self.yes_button, expanding=self.question, margin=10
        )
        self.prompt = create_frame(prompt_row, "prompt")
        self.image_view = ImagePanel("Camera", "Run the step to see its frames.")
        self.plot, self.legend = CurvePlot(from_zero=False), QLabel()
        self.legend.setWordWrap(True)
        self.plot_card = create_card(self.legend, self.plot, expanding=self.plot, margin=6)
        self.verdict, self.message = create_label(wrap=True), create_label(wrap=True)
        self.progress = QProgressBar()
        self.progress.setTextVisible(False)
        results_row = create_row(self.image_view, self.plot_card)
        results_row.setStretch(0, 4)
        results_row.setStretch(1, 5)
        top, bottom = (
            create_card(self.heading, self.instruction),
            create_card(self.verdict, self.message),
        )
        self.setLayout(
            create_column(
                top, self.prompt, results_row, self.progress, bottom, expanding=results_row
            )
        )
        wizard.frame_ready.connect(self.image_view.show_image)
        wizard.progress_changed.connect(self._show_progress)
        wizard.prompt_requested.connect(self._show_prompt)

    def show_step(self, step: CalibrationStep, report: StepReport | None, placeholder: str) -> None:
        """Show `step` and its `report`, or `placeholder` as the verdict if there is none."""
        self.heading.setText(step.title)
        self.instruction.setText(step.prompt)
        self.prompt.hide()
        self.progress.reset()
        self.progress.setVisible(self._wizard.is_running)
        self.image_view.show_image(
            report.picture if report else None, get_lookup_table("grey", None)
        )
        self.verdict.setText(format_verdict(report) if report else placeholder)
        set_style(self.verdict, VERDICT_LEVELS[report.verdict] if report else "muted")
        self.message.setText(spell_labels(report.message) if report else "")
        self.message.setVisible(report is not None)
        plot = report and report.plot
        self.plot_card.setVisible(bool(plot))
        if plot:
            curves, names = [], []
            for series, colour in zip(plot.series, CURVE_COLOURS * 9, strict=False):
                is_scatter = series.style == "points"
                style = Qt.PenStyle.NoPen if is_scatter else Qt.PenStyle.SolidLine
                curves.append(PlotCurve(np.array(series.x), np.array(series.y), colour, style))
                key = f'<font color="{colour}">{"●" if is_scatter else "━"}</font>'
                names.append(f"{key}&nbsp;{html.escape(series.label)}")
            self.legend.setText(" &nbsp; ".join(names))
            self.plot.set_axis_labels(plot.x_label, plot.y_label)
            self.plot.set_curves(curves)
            self.plot.reset_zoom()

    def _show_progress(self, captured_count: int, total_count: int) -> None:
        self.progress.setMaximum(total_count)
        self.progress.setValue(captured_count)
        self.verdict.setText(
            f"Frame {captured_count} of {total_count}…"
            if captured_count < total_count
            else "Fitting…"
        )

    def _show_prompt(self, text: str, is_question: bool) -> None:
        self.question.setText(text)
        self.yes_button.setText("Yes" if is_question else "Continue")
        self.no_button.setVisible(is_question)
        self.verdict.setText("Waiting for you.")
        self.prompt.show()
        self.yes_button.setAutoDefault(True)
        self.yes_button.setFocus()

    def _send_answer(self, answer: bool) -> None:
        self.prompt.hide()
        self.verdict.setText("Measuring…")
        self._wizard.answer_prompt(answer)
