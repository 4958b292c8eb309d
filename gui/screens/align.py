"""The Align screen: a test pattern's raw frame, with metrics large enough to read at the bench."""

import numpy as np
import pyqtgraph as pg
from PyQt6.QtWidgets import QCheckBox
from typing_extensions import override

from gui import theme
from gui.controllers.align import TEST_PATTERNS, AlignController, AlignView
from gui.controllers.session import Session
from gui.screens.screen import Screen
from gui.widgets.factories import (
    STRETCH,
    ElidedLabel,
    create_button,
    create_card,
    create_column,
    create_combo_box,
    create_double_spin_box,
    create_frame,
    create_label,
    create_row,
    create_splitter,
    format_tooltip,
    set_style,
)
from gui.widgets.image_panel import ImagePanel, get_lookup_table
from gui.widgets.plot import CurvePlot, PlotCurve

_PROFILE_COLOUR = "#56b4e9"


class AlignScreen(Screen):
    """Shows the raw frame, a focus metric, the saturated fraction, a histogram and a profile."""

    title, tooltip = "Align", "Focus, and set the exposure"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._controller = AlignController(session)
        self._view: AlignView | None = None
        self._best_focus = 0.0
        self.pattern = create_combo_box(
            "What the aperture shows.", dict.fromkeys(TEST_PATTERNS, "")
        )
        self.automatic, self.mark_saturation = QCheckBox("Automatic"), QCheckBox("Mark saturation")
        self.automatic.setToolTip(format_tooltip("Keep the brightest spot short of saturation."))
        self.mark_saturation.setToolTip(format_tooltip("Paint saturated pixels magenta."))
        self.mark_saturation.setChecked(True)
        self.exposure = create_double_spin_box(
            "Live view and captures use it too.", 1e6, 5, "ms", decimals=3
        )
        self.exposure.setStepType(self.exposure.StepType.AdaptiveDecimalStepType)
        self.gain = create_double_spin_box("Live view and captures use it too.", 100, 0, "dB")
        self.image_view = ImagePanel("Raw frame")
        self.line: pg.LineSegmentROI | None = None
        self.focus_label, self.saturated_label = (
            ElidedLabel("-", "large", "00.00"),
            ElidedLabel("-", "large", "00.00 %"),
        )
        self.focus_label.setToolTip(
            format_tooltip("Edge contrast in the frame's middle. Larger is sharper.")
        )
        self.best_focus_label, self.saturation_hint = (
            ElidedLabel(style="muted"),
            ElidedLabel(style="muted"),
        )
        self.histogram = CurvePlot("Counts", "Pixels (log10)")
        self.profile_plot = CurvePlot("Along the line (px)", "Counts")

        exposure_controls = ("Exposure", self.automatic, self.exposure, "Gain", self.gain)
        fit_button = create_button(
            "Fit", "Undo the zoom (Ctrl+0). The wheel zooms.", self.image_view.reset_zoom
        )
        controls = create_row(
            "Pattern",
            self.pattern,
            " ",
            *exposure_controls,
            " ",
            self.mark_saturation,
            STRETCH,
            fit_button,
        )
        metrics = create_row(
            create_card(create_label("Focus", "title"), self.focus_label, self.best_focus_label),
            create_card(
                create_label("Saturated", "title"), self.saturated_label, self.saturation_hint
            ),
        )
        side = create_column(metrics)
        for title, plot in (("Histogram", self.histogram), ("Line profile", self.profile_plot)):
            side.addWidget(
                create_card(create_label(title, "title"), plot, expanding=plot, margin=6), 1
            )
        panes = create_splitter("align", {self.image_view: 62, create_frame(side): 38})
        self.setLayout(create_column(controls, panes, expanding=panes))

        self.pattern.activated.connect(self._apply_settings)
        self.automatic.clicked.connect(self._apply_settings)
        self.exposure.valueChanged.connect(self._apply_settings)
        self.gain.valueChanged.connect(self._apply_settings)
        self.image_view.pixel_hovered.connect(self._show_pixel_value)
        self._controller.frame_ready.connect(self._show_view)
        self.rig.changed.connect(self._update_widgets)
        self._update_widgets()

    @override
    def resume_preview(self) -> None:
        self.image_view.mark_stale(self.rig.unavailable_reason or "Waiting for a frame…")
        self._controller.start_preview()

    def _update_widgets(self) -> None:
        rig = self.rig
        if rig.unavailable_reason:
            self.image_view.mark_stale(rig.unavailable_reason)
        self.automatic.setChecked(rig.exposure_us is None)
        self.automatic.setEnabled(rig.is_idle)
        self.exposure.setEnabled(rig.is_idle and rig.exposure_us is not None)
        self.gain.setEnabled(rig.is_idle)
        self.pattern.setEnabled(
            rig.is_idle and bool(rig.rig and rig.rig.aperture.info.programmable)
        )
        if rig.rig:
            info = rig.rig.camera.info
            shortest_us, longest_us = info.exposure_range_us
            for spin_box in (self.exposure, self.gain):
                spin_box.blockSignals(True)
            self.exposure.setRange(np.ceil(shortest_us) / 1000, np.floor(longest_us) / 1000)
            low_db, high_db = np.multiply(info.gain_range_db, 10)
            self.gain.setRange(np.ceil(low_db) / 10, np.floor(high_db) / 10)
            self.gain.setValue(rig.gain_db)
            for spin_box in (self.exposure, self.gain):
                spin_box.blockSignals(False)

    def _apply_settings(self) -> None:
        exposure_ms = None if self.automatic.isChecked() else self.exposure.value()
        self._best_focus = 0.0
        self._controller.apply_settings(self.pattern.currentText(), exposure_ms, self.gain.value())
        self._update_widgets()

    def _show_view(self, view: AlignView) -> None:
        is_resized = self._view is None or self._view.image.shape != view.image.shape
        self._view, quality = view, view.quality
        saturation_colour = theme.INVALID_COLOUR if self.mark_saturation.isChecked() else None
        self.image_view.show_image(view.image, get_lookup_table("grey", saturation_colour))
        if self.automatic.isChecked():
            self.exposure.blockSignals(True)
            self.exposure.setValue(view.shot.exposure_us / 1000)
            self.exposure.blockSignals(False)
        is_saturated = quality.saturated_fraction > 0.001
        if not is_saturated:  # clipping passes for sharpness
            self._best_focus = max(self._best_focus, quality.focus)
        self.focus_label.setText(f"{quality.focus:.1f}")
        self.best_focus_label.setText(f"best so far {self._best_focus:.1f}")
        self.saturated_label.setText(f"{100 * quality.saturated_fraction:.2f} %")
        self.saturation_hint.setText("▲ shorten the exposure" if is_saturated else "of the pixels")
        set_style(self.saturation_hint, "warning" if is_saturated else "muted")
        edges = np.linspace(0, view.full_scale, len(quality.histogram) + 1).repeat(2)[1:-1]
        pixels = np.log10(1 + quality.histogram).repeat(2)
        self.histogram.set_curves(
            [PlotCurve(edges, pixels, "#808a99", filled=True)], (0, view.full_scale)
        )
        if is_resized:
            self._create_profile_line(*view.image.shape)
        self._draw_profile()

    def _create_profile_line(self, rows: int, columns: int) -> None:
        if self.line:
            self.image_view.view_box.removeItem(self.line)
        ends = [(0.25 * columns, rows / 2), (0.75 * columns, rows / 2)]
        self.line = pg.LineSegmentROI(
            ends, pen=pg.mkPen(_PROFILE_COLOUR, width=2), handlePen="#e69f00"
        )
        self.line.sigRegionChanged.connect(self._draw_profile)
        self.image_view.view_box.addItem(self.line, ignoreBounds=True)

    def _draw_profile(self) -> None:
        if self._view and self.line:
            start, end = (self.line.mapToParent(point) for point in self.line.listPoints())
            counts = self._view.sample_profile((start.y(), start.x()), (end.y(), end.x()))
            distances = np.arange(len(counts))
            self.profile_plot.set_curves(
                [PlotCurve(distances, counts, _PROFILE_COLOUR)], (0, len(counts))
            )

    def _show_pixel_value(self, row_index: int, column_index: int) -> None:
        frame = self._view.shot.frame if self._view else np.empty((0, 0))
        is_inside = 0 <= row_index < frame.shape[0] and 0 <= column_index < frame.shape[1]
        position = f"row {row_index}, column {column_index}"
        self.image_view.caption.setText(
            f"{position}: {frame[row_index, column_index]:.0f} counts" if is_inside else ""
        )
