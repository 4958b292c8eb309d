"""Single, progressive, target-error and timed captures, and verification against a scan."""

from pathlib import Path
from typing import Any

from PyQt6.QtCore import Qt, pyqtSignal
from PyQt6.QtGui import QFontDatabase
from PyQt6.QtWidgets import QCheckBox, QLineEdit, QPlainTextEdit, QProgressBar, QWidget
from typing_extensions import override

from gui import dialogs
from gui.controllers import choices
from gui.controllers.capture import CaptureController, CaptureRequest, CubePreview
from gui.controllers.results import ShotView
from gui.controllers.session import Session
from gui.screens.screen import Screen
from gui.widgets.factories import (
    STRETCH,
    create_backend_box,
    create_button,
    create_card,
    create_column,
    create_combo_box,
    create_double_spin_box,
    create_form,
    create_frame,
    create_label,
    create_row,
    create_spin_box,
    format_tooltip,
)
from gui.widgets.filmstrip import Filmstrip
from gui.widgets.image_panel import ImagePanel
from gui.widgets.mask_choice import MaskChoice
from gui.widgets.plot import CurvePlot, PlotCurve
from gui.widgets.viewer import ShotPanels

SINGLE, PROGRESSIVE, TARGET, SERIES = "Single", "Progressive", "Target error", "Timed series"
_MODE_SUMMARIES = {
    SINGLE: "One measurement.",
    PROGRESSIVE: "One measurement, with a preview of the cube after each shot.",
    TARGET: "One measurement that adds shots until the error of every ROI is small enough.",
    SERIES: "Measurements at an interval, in one recording.",
}
_DEFAULT_RIG_PROMPT = "No rig is set up, so this series would record the simulated bench."
_SETTINGS_WIDTH = 350


class CaptureScreen(Screen):
    """The settings of a capture beside its shots, its cube and its spectra."""

    title, tooltip = "Capture", "Record measurements"
    replay_requested = pyqtSignal(list)

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.controller = controller = CaptureController(session)
        self.recording: Path | None = None
        self._planned_count, self._had_white = 1, False
        settings_card, results_column = self._create_settings_card(), self._create_results_column()
        self.setLayout(create_row(settings_card, results_column, expanding=results_column))

        controller.shot_acquired.connect(self._show_shot)
        controller.measurement_saved.connect(self._show_saved_count)
        controller.preview_ready.connect(self._show_preview)
        controller.report_ready.connect(self._show_report)
        controller.reconstruction_failed.connect(self.result.mark_stale)
        controller.finished.connect(self._show_summary)
        self.mode.currentIndexChanged.connect(self._update_controls)
        self.masks.changed.connect(self._update_controls)
        self.directory.textChanged.connect(
            lambda text: session.preferences.setValue("folder", text)
        )
        self.rig.changed.connect(self._update_controls)
        self._update_controls()

    def start_capture(self) -> None:
        """Record with the current settings, if the rig is idle."""
        if not self.rig.is_idle or not (rig := self.rig.rig):
            return
        needs_confirmation = self.mode.currentText() == SERIES and rig.config.is_default
        if not needs_confirmation or dialogs.confirm_action(self, _DEFAULT_RIG_PROMPT, "Record it"):
            self.controller.start_capture(self._prepare_request(self.mode.currentText()))

    def start_verification(self) -> None:
        """Compare a cube acquired with the current settings against a scan, if the rig is idle."""
        if self.rig.is_idle:
            self.controller.start_verification(self._prepare_request(SINGLE))

    @override
    def resume_preview(self) -> None:
        super().resume_preview()
        self._update_controls()

    def _create_settings_card(self) -> QWidget:
        self.start_button = create_button(
            "Capture", "Start recording (F9).", self.start_capture, primary=True
        )
        self.verify_button = create_button(
            "Verify with scan",
            "Acquire a cube and a scan, and report each ROI's error against the scan.",
            self.start_verification,
        )
        self.cancel_button = create_button(
            "Cancel", "Stop, and keep what is saved (Esc).", self.rig.cancel_job
        )
        self._form = create_form(self._create_sample_fields() | self._create_acquisition_fields())
        self._form.setContentsMargins(0, 0, 0, 0)
        self._form.setVerticalSpacing(4)
        self.settings = create_frame(self._form)
        buttons = create_row(self.start_button, self.verify_button, self.cancel_button)
        card = create_card(create_label("Capture", "heading"), self.settings, STRETCH, buttons)
        card.setFixedWidth(_SETTINGS_WIDTH)
        return card

    def _create_sample_fields(self) -> dict[str, Any]:
        self.sample, self.notes, self.metadata = QLineEdit(), QPlainTextEdit(), QPlainTextEdit()
        for editor in (self.notes, self.metadata):
            editor.setTabChangesFocus(True)
            editor.setMinimumHeight(40)
            editor.setMaximumHeight(60)
        self.metadata.setPlaceholderText("temperature_c=21.5")
        self.metadata.setToolTip(format_tooltip("KEY=VALUE, one a line. Stored in every cube."))
        self.directory = QLineEdit(str(self.session.recordings_directory))
        self.directory.setToolTip(format_tooltip("Each capture creates a recording in it."))
        browse_button = create_button("…", "Select the directory.", self._select_directory)
        return {
            "Sample": self.sample,
            "Notes": self.notes,
            "Metadata": self.metadata,
            "Directory": create_row(self.directory, browse_button),
        }

    def _create_acquisition_fields(self) -> dict[str, Any]:
        self.mode = create_combo_box("What to record.", _MODE_SUMMARIES)
        self.count = create_spin_box(
            "Measurements to record.", 1, choices.MAX_MEASUREMENT_COUNT, 10
        )
        self.interval = create_double_spin_box(
            "Between the starts of measurements. 0 is as fast as possible.", 86_400 * 366, 5, "s", 2
        )
        self.target_error = create_double_spin_box(
            "The half-width of the 95 % interval: in reflectance, or as a fraction of the peak.",
            *(0.5, 0.02, "", 3),
        )
        self.target_error.setMinimum(0.001)
        self.target_error.setSingleStep(0.005)
        max_count = choices.MAX_SHOT_COUNT
        self.max_shots = create_spin_box(
            "Stop here even if the target is not met.", 1, max_count, max_count
        )
        self.regions = create_label()
        self.regions.setToolTip(format_tooltip("Draw ROIs in Live or Replay."))
        self.masks = MaskChoice(self.rig, 2, "Automatic is adaptive for 2 to 4 shots, else random.")
        self.average = create_spin_box(
            "Frames averaged into each shot.", 1, choices.MAX_AVERAGE_COUNT, 1
        )
        self.backend = create_backend_box("For the cube that is saved with the frames.")
        self.exposure = create_label()
        self.exposure.setToolTip(format_tooltip("Set it in Align."))
        self.reflectance, self.fluorescent = QCheckBox("Reflectance"), QCheckBox("Fluorescent")
        self.reflectance.setToolTip(format_tooltip("Needs a white reference: acquire one in Live."))
        self.fluorescent.setToolTip(
            format_tooltip("The sample emits light: accept values above 1.")
        )
        return {
            "Mode": self.mode,
            "Count": self.count,
            "Interval": self.interval,
            "Target error": self.target_error,
            "Maximum shots": self.max_shots,
            "Shots": self.masks.shots,
            "Masks": self.masks.design,
            "Average": self.average,
            "Reconstruction": self.backend,
            "Exposure": self.exposure,
            "ROIs": self.regions,
            " ": create_row(self.reflectance, self.fluorescent),
        }

    def _create_results_column(self) -> Any:
        self.shot, self.result = ShotPanels(), ImagePanel("Cube", "The cube will show here.")
        self.plot = CurvePlot("Wavelength (nm)")
        self.filmstrip, self.progress = Filmstrip(), QProgressBar()
        self.progress.setTextVisible(False)
        self.status = create_label("Name the sample, then press Capture.", wrap=True)
        self.warning, self.report = create_label(style="warning", wrap=True), QPlainTextEdit()
        self.report.setReadOnly(True)
        self.report.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.report.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.report.setMaximumHeight(100)
        self.report.hide()
        self.replay_button = create_button(
            "Open in Replay",
            "Analyse it and export it.",
            lambda: self.replay_requested.emit([self.recording]),
        )
        panels = create_row(self.shot.mask, self.shot.frame, self.result)
        for index in range(3):
            panels.setStretch(index, 1)
        spectra_title = create_label("Spectra, with their 95 % intervals", "title")
        spectra = create_card(spectra_title, self.plot, expanding=self.plot, margin=6)
        strip = create_card(
            create_label("Masks and frames", "title"), self.filmstrip, STRETCH, margin=6
        )
        details = create_row(strip, spectra)
        status_row = create_row(self.status, self.replay_button, expanding=self.status)
        column = create_column(
            panels, details, create_card(self.progress, status_row, self.report, self.warning)
        )
        for layout in (details, column):
            layout.setStretch(0, 1)
            layout.setStretch(1, 1)
        return column

    def _prepare_request(self, mode: str) -> CaptureRequest:
        """Clear the previous results, and return the request of the current settings."""
        self.recording, self._planned_count = None, self.count.value() if mode == SERIES else 1
        for panel in (self.shot.frame, self.shot.mask, self.result):
            panel.show_image(None)
            panel.caption.setText("")
        for widget in (self.filmstrip, self.warning, self.report):
            widget.clear()
        self.report.hide()
        self.plot.set_curves([])
        self.progress.reset()
        self.status.setText("Starting…")

        (shot_count, design), regions = self.masks.selection, self.controller.list_regions()
        options: dict[str, Any] = {
            "backend": self.backend.currentData(),
            "masks": design,
            "average": self.average.value(),
            "sample": self.sample.text(),
            "notes": self.notes.toPlainText(),
            "no_white": not self.reflectance.isChecked(),
            "require_white": self.reflectance.isChecked(),
            "fluorescent": self.fluorescent.isChecked(),
        }
        if mode == TARGET:
            options["target_error"] = self.target_error.value()
            options |= {"max_shots": self.max_shots.value(), "regions": regions or None}
        else:
            options["shots"] = shot_count
        return CaptureRequest(
            self.session.recordings_directory,
            options,
            self.metadata.toPlainText(),
            is_progressive=mode == PROGRESSIVE,
            count=self._planned_count,
            interval_s=self.interval.value() if mode == SERIES else 0,
            regions=regions,
        )

    def _update_controls(self) -> None:
        rig, is_running, mode = self.rig, self.controller.is_running, self.mode.currentText()
        for field in (self.count, self.interval):
            self._form.setRowVisible(field, mode == SERIES)
        for field in (self.target_error, self.max_shots):
            self._form.setRowVisible(field, mode == TARGET)
        self._form.setRowVisible(self.masks.shots, mode != TARGET)
        self.start_button.setEnabled(rig.is_idle)
        can_scan = rig.is_programmable and rig.references.calibration is not None
        self.verify_button.setEnabled(rig.is_idle and can_scan)
        self.cancel_button.setEnabled(is_running)
        self.settings.setEnabled(not is_running)
        self.replay_button.setEnabled(self.recording is not None)
        if (has_white := rig.references.coded_white is not None) != self._had_white:
            self.reflectance.setChecked(has_white)
            self._had_white = has_white
        exposure = f"{rig.exposure_us / 1000:g} ms" if rig.exposure_us else "automatic"
        self.exposure.setText(f"{exposure}, gain {rig.gain_db:g} dB")
        region_count = len(self.controller.list_regions())
        self.regions.setText(f"{region_count}" if region_count else "none: the whole image")
        if rig.error_message:
            self.shot.mark_stale(" ")

    def _show_shot(self, index: tuple[int, int, int], view: ShotView) -> None:
        _, shot_number, shot_count = index
        self.shot.show_shot(view)
        self.shot.mark_stale(self.rig.error_message and " ")
        self.filmstrip.set_shot(shot_number, view)
        if self.controller.is_running and self._planned_count == 1:
            self._show_progress(shot_number, shot_count, f"Shot {shot_number} of {shot_count}.")

    def _show_saved_count(self, saved_count: int) -> None:
        if (total_count := self._planned_count) > 1:
            text = f"Saved {saved_count} of {total_count} measurements."
            self._show_progress(saved_count, total_count, text)

    def _show_progress(self, done_count: int, total_count: int, text: str) -> None:
        self.progress.setMaximum(total_count)
        self.progress.setValue(done_count)
        self.status.setText(text)

    def _show_preview(self, preview: CubePreview) -> None:
        self.result.show_image(preview.image)
        self.result.caption.setText(preview.caption)
        self.warning.setText(preview.warnings)
        curves = []
        for index, spectrum in enumerate(preview.spectra):
            colour, half_width = preview.colours[index], spectrum.interval[1] - spectrum.mean
            wavelengths_nm = spectrum.wavelengths_nm
            curves.append(PlotCurve(wavelengths_nm, spectrum.mean, colour, half_width=half_width))
            for reference in preview.references[index : index + 1]:
                curves.append(
                    PlotCurve(wavelengths_nm, reference.mean, colour, Qt.PenStyle.DashLine)
                )
        self.plot.set_axis_labels(
            "Wavelength (nm)", preview.spectra[0].unit.replace("reflectance", "Reflectance")
        )
        self.plot.set_curves(curves)

    def _show_report(self, text: str) -> None:
        self.report.appendPlainText(text)
        self.report.show()

    def _show_summary(self, recording: Path | None, summary_text: str, is_complete: bool) -> None:
        self.recording = recording
        self.status.setText(summary_text)
        if is_complete:
            self.progress.setValue(self.progress.maximum())
        if not self.is_active:
            self.session.show_message(summary_text)
        if recording:
            self.session.preferences.add_recent_path("recent", recording)

    def _select_directory(self) -> None:
        if directory := dialogs.select_directory(self, "The directory for recordings"):
            self.directory.setText(str(directory))
