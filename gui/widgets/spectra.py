"""The spectra of the regions and of the pixel under the mouse, beside their table."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyqtgraph as pg
from PyQt6.QtWidgets import QInputDialog, QWidget

from gui import dialogs, theme
from gui.controllers.inspector import (
    POINT_SIDE_PX,
    SHADING_LABELS,
    Ellipse,
    Inspector,
    InspectorView,
    Rectangle,
    format_value_label,
)
from gui.widgets.curve_table import LINE_STYLES, CurveTable
from gui.widgets.factories import (
    STRETCH,
    ElidedLabel,
    create_button,
    create_card,
    create_label,
    create_labelled_box,
    create_menu_button,
    create_row,
    create_splitter,
)
from gui.widgets.plot import CurvePlot, PlotCurve
from gui.widgets.region_dialog import RegionDialog

_HINT = "Hover, click or drag on an image"
_REGION_FILTER = "Region files (*.json);;All files (*)"


class SpectraPanel(QWidget):
    """`get_backend` returns the backend with which an overlaid recording is reconstructed."""

    def __init__(self, name: str, inspector: Inspector, get_backend: Callable[[], str]) -> None:
        super().__init__()
        self._inspector, self._get_backend = inspector, get_backend
        self._hovered_pixel, workspace = (-1, -1), inspector.workspace
        self._region_curves: list[PlotCurve] = []
        self.plot, self.table = CurvePlot("Wavelength (nm)", "Signal"), CurveTable(inspector)
        self.plot.view_box.setXRange(450, 650)
        self._band_line = pg.InfiniteLine(movable=True, pen=pg.mkPen("#808a99", dash=(3, 3)))
        self._band_line.sigDragged.connect(
            lambda line: workspace.update_map_settings(band_nm=float(line.value()))
        )
        self._band_line.hide()
        self.plot.view_box.addItem(self._band_line, ignoreBounds=True)
        self.hint_label = ElidedLabel(_HINT, "muted")
        self.invalid_label = create_label("✕ saturated or missing")
        self.invalid_label.setStyleSheet(f"color: {theme.INVALID_COLOUR}")
        self.invalid_label.hide()
        tooltip = "The shading around each ROI's curve. Only the interval is the error of the mean."
        self.shading_box = create_labelled_box(tooltip, dict(SHADING_LABELS.items()))
        self.shading_box.activated.connect(
            lambda: workspace.update_figure_options(shading=self.shading_box.currentData())
        )

        self.region_button = create_menu_button(
            "ROI",
            "Add, edit, save or load regions of interest.",
            {
                "Add point": partial(inspector.add_default_region, Rectangle, POINT_SIDE_PX),
                "Add rectangle": partial(inspector.add_default_region, Rectangle),
                "Add ellipse": partial(inspector.add_default_region, Ellipse),
                "Add by coordinates…": lambda: RegionDialog(self, inspector, None).open(),
                "Edit coordinates…": self.table.edit_coordinates,
                "Load…": self._load_regions,
                "Save…": self._save_regions,
                "Remove all": self._remove_regions,
            },
        )
        self.overlay_button = create_menu_button(
            "Overlay",
            "Compare with a spectrometer's file or an earlier capture.",
            {
                "Spectrometer file…": self._overlay_file,
                "Earlier recording…": partial(self._overlay_capture, is_recording=True),
                "Earlier cube file…": partial(self._overlay_capture, is_recording=False),
            },
        )
        self.remove_button = create_button(
            "Remove", "Remove the selected curve (Del).", self.table.remove_current
        )
        header_items = create_label("Spectra", "title"), self.hint_label, self.invalid_label
        header = create_row(*header_items, self.shading_box, expanding=self.hint_label)
        buttons = create_row(self.region_button, self.overlay_button, STRETCH, self.remove_button)
        plot_card = create_card(header, self.plot, expanding=self.plot, margin=6)
        table_card = create_card(self.table, buttons, margin=6)
        self.splitter = create_splitter(f"{name}-spectra", {plot_card: 63, table_card: 37})
        self.setLayout(create_row(self.splitter))
        self.setEnabled(False)
        inspector.column_requested.connect(self._choose_column)

    def show_view(self, view: InspectorView) -> None:
        """Draw the traces of `view`, and list them in the table."""
        self.setEnabled(True)
        self.table.show_view(view)
        shading = view.request.options.shading
        self.shading_box.setCurrentIndex(self.shading_box.findData(shading))
        self.plot.set_axis_labels("Wavelength (nm)", format_value_label(view.cube.unit))
        if not self._band_line.moving:
            self._band_line.setValue(view.band_nm)
            self._band_line.show()
        self._region_curves = []
        for trace in view.traces:
            curve = trace.crop_curve(view.cube.wavelengths_nm)
            half_width = trace.get_half_width(shading) if trace.kind == "region" else None
            invalid = curve.invalid_bands if curve.invalid_bands.any() else None
            style = LINE_STYLES[trace.kind]
            self._region_curves.append(
                PlotCurve(
                    curve.wavelengths_nm, curve.mean, trace.colour, style, half_width, invalid
                )
            )
        self._draw_curves()

    def set_hovered_pixel(self, row: int, column: int) -> None:
        """Draw the spectrum of that pixel too, if it lies in the image."""
        if self._hovered_pixel != (row, column):
            self._hovered_pixel = row, column
            self._draw_curves()

    def _draw_curves(self) -> None:
        if (view := self._inspector.view) is None:
            return
        curves, hint = list(self._region_curves), _HINT
        if view.cube.std is None and view.request.options.shading == "interval" and curves:
            hint = "No interval: this cube states no uncertainty"
        if pixel := self._inspector.get_pixel_spectrum(*self._hovered_pixel):
            invalid = pixel.invalid_bands if pixel.invalid_bands.any() else None
            curves.append(PlotCurve(pixel.wavelengths_nm, pixel.mean, invalid=invalid))
            hint = f"Thin line: {pixel.name}"
        self.hint_label.setText(hint)
        self.invalid_label.setVisible(any(curve.invalid is not None for curve in curves))
        wavelengths_nm = view.cube.wavelengths_nm
        self.plot.set_curves(curves, (wavelengths_nm[0] - 2, wavelengths_nm[-1] + 2))

    def _load_regions(self) -> None:
        if path := dialogs.select_file(self, "Load regions", _REGION_FILTER):
            self._inspector.load_regions(path)

    def _save_regions(self) -> None:
        formats = {"Region file": ".json"}
        if target := dialogs.select_export_path(self, "Save the regions", Path("regions"), formats):
            self._inspector.save_regions(*target)

    def _remove_regions(self) -> None:
        names = [region.name for region in self._inspector.regions]
        if names and dialogs.confirm_action(self, f"Remove all {len(names)} ROIs?", "Remove"):
            self._inspector.remove_items(names)

    def _overlay_file(self) -> None:
        if path := dialogs.select_file(
            self, "Overlay a spectrometer file", dialogs.SPECTRUM_FILTER
        ):
            self._inspector.overlay_file(path)

    def _choose_column(self, path: Path, columns: dict[int, str]) -> None:
        items = {f"{number} {name}".strip(): number for number, name in columns.items()}
        text, is_accepted = QInputDialog.getItem(
            self, "Overlay a spectrometer file", "This file has several spectra:", items, 0, False
        )
        if is_accepted:
            self._inspector.overlay_file(path, str(items[text]))

    def _overlay_capture(self, is_recording: bool) -> None:
        if is_recording:
            path = dialogs.select_directory(self, "Overlay an earlier recording")
        else:
            path = dialogs.select_file(self, "Overlay an earlier cube", dialogs.CUBE_FILTER)
        if path:
            self._inspector.overlay_capture(path, self._get_backend())
