"""The legend of the spectra: a row for each curve. Regions and overlays are edited here."""

from collections.abc import Sequence
from math import isfinite, nan

import numpy as np
from PyQt6.QtCore import Qt
from PyQt6.QtGui import QColor, QKeyEvent
from PyQt6.QtWidgets import QColorDialog, QMenu, QTreeWidgetItem
from typing_extensions import override

from gui.controllers.inspector import (
    MIN_EXACT_P_VALUE,
    SIGNIFICANCE_LEVEL,
    Inspector,
    InspectorView,
    Trace,
)
from gui.widgets.factories import block_signals, format_tooltip
from gui.widgets.region_dialog import RegionDialog
from gui.widgets.tables import TextTable, create_swatch, format_measurement

LINE_STYLES = {
    "region": Qt.PenStyle.SolidLine,
    "backend": Qt.PenStyle.DashLine,
    "capture": Qt.PenStyle.DashDotLine,
    "file": Qt.PenStyle.DashLine,
}
_TOOLTIPS = (
    "Double-click a name to change it, and right-click for more.",
    "The mean in the slider's band, ± the half-width of the shading.",
    "Spectral angle. An indented curve is compared with its ROI, the others with the selected ROI.",
    "Correlation, with the same curve as the angle.",
    "Whether the mean spectrum differs from that curve's beyond their errors, at the 5 % level.",
)


class CurveTable(TextTable):
    """Selecting a region's row makes it the one that the others are compared with."""

    def __init__(self, inspector: Inspector) -> None:
        super().__init__()
        self._inspector = inspector
        self._traces: Sequence[Trace] = ()
        self.set_rows(("Curve", "Mean", "SAM (°)", "r", "Differs"), ())
        for column, tooltip in enumerate(_TOOLTIPS):
            (self.headerItem() or QTreeWidgetItem()).setToolTip(column, format_tooltip(tooltip))
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.customContextMenuRequested.connect(self._show_context_menu)
        self.itemDoubleClicked.connect(self.start_rename)
        self.itemChanged.connect(self._apply_name)
        self.itemSelectionChanged.connect(self._select_region)

    def show_view(self, view: InspectorView) -> None:
        """Show the traces of `view`. Nothing changes while a name is being edited."""
        if self.state() == self.State.EditingState:
            return
        self._traces = view.traces
        rows = [
            (create_swatch(trace.colour, LINE_STYLES[trace.kind]), _format_cells(trace, view))
            for trace in view.traces
        ]
        self.set_rows(("Curve", f"At {view.band_nm:.0f} nm", "SAM (°)", "r", "Differs"), rows)
        with block_signals(self):
            for index, trace in enumerate(view.traces):
                if item := self.topLevelItem(index):
                    item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
                    p_text = f", p = {trace.p_value:.2g}" * isfinite(trace.p_value)
                    if trace.p_value < MIN_EXACT_P_VALUE:
                        p_text = f", p < {MIN_EXACT_P_VALUE:g}"
                    tooltip = format_tooltip(trace.baseline and f"Against {trace.baseline}{p_text}")
                    for column in (2, 3, 4):
                        item.setToolTip(column, tooltip)

    def start_rename(self) -> None:
        """Open the editor on the current row's name."""
        if (trace := self._get_current_trace()) and trace.kind in ("region", "file"):
            self.editItem(self.currentItem(), 0)

    def choose_colour(self) -> None:
        """Ask for the colour of the current curve."""
        if trace := self._get_current_trace():
            colour = QColorDialog.getColor(QColor(trace.colour), self, "Curve colour")
            if colour.isValid():
                self._inspector.edit_item(trace.owner, colour=colour.name())

    def edit_coordinates(self) -> None:
        """Open the coordinates of the current region, by default the first."""
        trace, regions = self._get_current_trace(), self._inspector.regions
        current = [region for region in regions if trace and region.name == trace.owner]
        RegionDialog(self, self._inspector, next(iter(current or regions), None)).open()

    def remove_current(self) -> None:
        """Remove the region or overlay of the current row."""
        if (trace := self._get_current_trace()) and trace.kind != "backend":
            self._inspector.remove_items([trace.overlay or trace.owner])

    @override
    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        if event and event.key() == Qt.Key.Key_Delete:
            self.remove_current()
        elif event and event.key() == Qt.Key.Key_F2:
            self.start_rename()
        else:
            super().keyPressEvent(event)

    def _get_current_trace(self) -> Trace | None:
        index = self.currentIndex().row()
        return self._traces[index] if 0 <= index < len(self._traces) else None

    def _apply_name(self, item: QTreeWidgetItem) -> None:
        owner = self._traces[self.indexOfTopLevelItem(item)].owner
        self._inspector.edit_item(owner, name=item.text(0).strip() or owner)

    def _select_region(self) -> None:
        if (trace := self._get_current_trace()) and trace.kind != "file":
            self._inspector.select_region(trace.owner)

    def _show_context_menu(self) -> None:
        if trace := self._get_current_trace():
            menu = QMenu(self)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            menu.addAction("Rename", self.start_rename)
            menu.addAction("Colour…", self.choose_colour)
            if trace.kind != "file":
                menu.addAction("Coordinates…", self.edit_coordinates)
            menu.addAction("Map the angle", lambda: self._inspector.show_angle_map(trace.owner))
            menu.addAction("Remove", self.remove_current)
            menu.popup(self.cursor().pos())


def _format_cells(trace: Trace, view: InspectorView) -> list[str]:
    curve, similarity = trace.curve, trace.similarity
    mean, half_width = (
        nan
        if values is None
        else float(np.interp(view.band_nm, curve.wavelengths_nm, values, nan, nan))
        for values in (curve.mean, trace.get_half_width(view.request.options.shading))
    )
    name = curve.name if trace.kind in ("region", "file") else f"   {curve.name}"
    cells = [name, format_measurement(mean, half_width)]
    if similarity is None:
        return [*cells, "-" if trace.baseline else "ref.", "", ""]
    correlation = f"{similarity.correlation:.3f}" * isfinite(similarity.correlation)
    verdict = ("yes" if trace.p_value < SIGNIFICANCE_LEVEL else "no") * isfinite(trace.p_value)
    return [*cells, f"{similarity.angle_deg:.1f}", correlation, verdict]
