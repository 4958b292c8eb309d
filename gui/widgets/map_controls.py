"""The controls on the map panel: the map type, the band slider and the colour bar."""

from functools import lru_cache

import numpy as np
from PyQt6.QtCore import QRect, Qt
from PyQt6.QtGui import QColor, QImage, QPainter, QPaintEvent
from PyQt6.QtWidgets import QSlider, QWidget
from typing_extensions import override

from gui import theme
from gui.controllers.inspector import BACKEND_ANGLE_MAP, Inspector, InspectorView, get_map_tools
from gui.widgets.factories import block_signals, create_labelled_box, format_tooltip, set_box_items
from gui.widgets.image_panel import get_lookup_table

_PYQTGRAPH_NAMES = {"viridis_r": "-viridis", "coolwarm": "CET-D1", "gray": "linear grey"}
_UNDEFINED_COLOUR = "#808080"


def get_map_lookup_table(view: InspectorView) -> np.ndarray | None:
    """Return the (256, 3) colours of the displayed layer. Undefined pixels are grey or magenta."""
    if (layer := view.layer) is None:
        return None
    if layer.classes:
        return _create_class_table(tuple(entry.colour for entry in layer.classes))
    name = view.request.options.colour_map or layer.colour_map
    is_magenta = view.map_type == "band" or name in ("gray", "cividis")
    invalid_colour = theme.INVALID_COLOUR if is_magenta else _UNDEFINED_COLOUR
    return get_lookup_table(_PYQTGRAPH_NAMES.get(name, name), invalid_colour)


class ColourBar(QWidget):
    """A gradient between the values at its ends, which `limit_texts` holds."""

    def __init__(self) -> None:
        super().__init__()
        self._table: np.ndarray | None = None
        self.limit_texts = "", ""
        self.setFixedSize(self.fontMetrics().horizontalAdvance("-0.00 0.000") + 52, 20)

    def show_view(self, view: InspectorView) -> None:
        """Show the scale of the displayed layer. A categorical layer has none."""
        layer = view.layer
        self._table = get_map_lookup_table(view) if layer and not layer.classes else None
        low, high = (f"{float(f'{limit:.2g}'):g}" for limit in view.value_range)
        if low == high:
            low, high = (f"{limit:.4g}" for limit in view.value_range)
        self.limit_texts = low, high
        self.setToolTip(format_tooltip(layer.label if layer else ""))
        self.update()

    @override
    def paintEvent(self, event: QPaintEvent | None) -> None:
        if self._table is None:
            return
        painter, (low, high) = QPainter(self), self.limit_texts
        left, right = (self.fontMetrics().horizontalAdvance(text) + 4 for text in (low, high))
        pixels, bar = self._table.tobytes(), QRect(left, 6, self.width() - left - right, 8)
        painter.drawImage(bar, QImage(pixels, len(self._table) - 1, 1, QImage.Format.Format_RGB888))
        painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, low)
        painter.drawText(
            self.rect(), Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignRight, high
        )
        painter.end()


class MapControls:
    """`tool_box` lists the registered map tools, and `slider` selects the band."""

    def __init__(self, inspector: Inspector) -> None:
        self._inspector, workspace = inspector, inspector.workspace
        self._labels = {name: tool.label for name, tool in get_map_tools().items()}
        tooltip = "The map to show. Its settings and results are in the Analysis tab."
        self.tool_box, self.colour_bar = create_labelled_box(tooltip, self._labels, 11), ColourBar()
        self.tool_box.setMaxVisibleItems(20)
        self.tool_box.activated.connect(
            lambda: workspace.update_map_settings(tool=self.tool_box.currentData())
        )
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setToolTip(format_tooltip("The band ([ and ] step it)."))
        self.slider.setPageStep(3)
        self.slider.valueChanged.connect(self._select_band)

    def show_view(self, view: InspectorView) -> None:
        """Update the controls. They follow the settings, which may be newer than `view`."""
        settings, labels = self._inspector.workspace.map_settings, dict(self._labels)
        if len(view.result.cubes) > 1:
            labels[BACKEND_ANGLE_MAP] = "Angle between backends"
        set_box_items(self.tool_box, labels, settings.tool)
        self.colour_bar.show_view(view)
        with block_signals(self.slider):
            self.slider.setRange(0, len(view.cube.wavelengths_nm) - 1)
            self.slider.setValue(int(np.abs(view.cube.wavelengths_nm - settings.band_nm).argmin()))

    def _select_band(self, index: int) -> None:
        if view := self._inspector.view:
            band_nm = float(view.cube.wavelengths_nm[index])
            self._inspector.workspace.update_map_settings(band_nm=band_nm)


@lru_cache(maxsize=8)
def _create_class_table(colours: tuple[str, ...]) -> np.ndarray:
    table = np.zeros((256, 3), np.uint8)
    table[: len(colours)] = [QColor(colour).getRgb()[:3] for colour in colours]
    return table
