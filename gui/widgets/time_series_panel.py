"""The plot over time, with the name of each sample."""

from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QCheckBox, QFrame

from gui.controllers.choices import spell_labels
from gui.controllers.time_series import TimeSeriesController
from gui.widgets.factories import (
    ElidedLabel,
    create_button,
    create_column,
    create_label,
    create_row,
    format_tooltip,
    set_style,
)
from gui.widgets.plot import CurvePlot, PlotCurve

_MAX_LABEL_LENGTH = 24


class TimeSeriesPanel(QFrame):
    """Shows the controller's plot with its 95 % intervals. A measurement with no cube is a gap."""

    def __init__(self, controller: TimeSeriesController) -> None:
        super().__init__()
        self.setObjectName("card")
        self._controller, self.source_count = controller, 0
        self.sample_ticks: list[tuple[float, str]] = []
        self.plot, self.status_label = CurvePlot(from_zero=False), ElidedLabel(style="muted")
        self.track_box = QCheckBox("Track")
        tooltip = "Move each ROI with the object that lies under it in the first measurement."
        self.track_box.setToolTip(format_tooltip(tooltip))
        self.track_box.toggled.connect(controller.set_tracking)
        close_button = create_button("✕", "Close this plot.", lambda: controller.set_enabled(False))
        items = create_label("Over time", "title"), self.status_label, self.track_box, close_button
        header = create_row(*items, expanding=self.status_label)
        self.setLayout(create_column(header, self.plot, expanding=self.plot, margin=6))
        controller.changed.connect(self._draw_plot)

    def _draw_plot(self) -> None:
        plot, points = self._controller.plot, self._controller.points
        gaps = [spell_labels(point.error_message) for point in points if point.error_message]
        status = f"{len(points)} of {self.source_count}"
        self.status_label.setText(f"{status}, {len(gaps)} left out: {gaps[0]}" if gaps else status)
        set_style(self.status_label, "warning" if gaps else "muted")
        curves, self.sample_ticks = [], plot.series.list_sample_ticks() if plot else []
        if plot:
            x_label, x = plot.series.compute_time_axis()
            for curve in plot.curves:
                half_width = curve.interval_half_width
                curves.append(PlotCurve(x, curve.values, curve.colour, half_width=half_width))
                curves.append(PlotCurve(x, curve.values, curve.colour, Qt.PenStyle.NoPen))
            self.plot.set_axis_labels(
                x_label,
                plot.label if len(plot.label) <= _MAX_LABEL_LENGTH else plot.unit or "Map value",
            )
        self.plot.set_curves(curves)
        self.plot.set_markers(self.sample_ticks)
