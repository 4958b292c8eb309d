"""A flat table whose rows are updated in place, and the formatting of its numbers."""

from collections.abc import Sequence
from functools import lru_cache
from math import floor, isfinite, log10

from PyQt6.QtCore import Qt
from PyQt6.QtGui import QColor, QIcon, QPainter, QPen, QPixmap, QResizeEvent
from PyQt6.QtWidgets import QTreeWidget, QTreeWidgetItem
from typing_extensions import override

from gui.widgets.factories import block_signals, format_tooltip

TableRow = tuple[QIcon | None, Sequence[str]]
_MAX_NAME_WIDTH_PX = 280


class TextTable(QTreeWidget):
    """The first column stretches, up to a limit. The others only ever widen."""

    def __init__(self) -> None:
        super().__init__()
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setEditTriggers(self.EditTrigger.NoEditTriggers)
        self.setMinimumHeight(50)
        self._headings: Sequence[str] = ()
        self._icons: list[QIcon | None] = []
        self._name_width = 0

    def set_rows(self, headings: Sequence[str], rows: Sequence[TableRow]) -> None:
        """Show `rows`, each an icon and its cells. Items are reused, so the selection stays."""
        header, metrics = self.header(), self.fontMetrics()
        assert header
        with block_signals(self):
            is_new_layout = len(headings) != len(self._headings) or headings[0] != self._headings[0]
            if headings != self._headings:
                self._headings = headings
                self.setColumnCount(len(headings))
                self.setHeaderLabels(headings)
                header.setStretchLastSection(False)
                header.setMinimumSectionSize(24)
            while self.topLevelItemCount() > len(rows):
                self.takeTopLevelItem(len(rows))
            self._icons = (self._icons + [None] * len(rows))[: len(rows)]
            for index, (icon, cells) in enumerate(rows):
                item = self.topLevelItem(index) or QTreeWidgetItem(self)
                if icon is not self._icons[index]:
                    self._icons[index] = icon
                    item.setIcon(0, icon or QIcon())
                if item.text(0) != cells[0]:
                    item.setToolTip(0, format_tooltip(cells[0].strip()))
                for column, text in enumerate(cells):
                    item.setText(column, text)
            for column in range(1, len(headings)):
                texts = (headings[column], *(cells[column] for _, cells in rows))
                width = metrics.horizontalAdvance(max(texts, key=len)) + 14
                if is_new_layout or width > header.sectionSize(column):
                    header.resizeSection(column, width)
        names = (headings[0], *(cells[0] for _, cells in rows))
        self._name_width = min(150, metrics.horizontalAdvance(max(names, key=len)) + 34)
        self._stretch_first_column()

    @override
    def resizeEvent(self, event: QResizeEvent | None) -> None:
        super().resizeEvent(event)
        self._stretch_first_column()

    def _stretch_first_column(self) -> None:
        if viewport := self.viewport():
            other_width = sum(map(self.columnWidth, range(1, self.columnCount())))
            self.setColumnWidth(
                0, max(self._name_width, min(viewport.width() - other_width, _MAX_NAME_WIDTH_PX))
            )

    def read_rows(self) -> list[list[str]]:
        """Return the displayed text of every cell."""
        items = filter(None, map(self.topLevelItem, range(self.topLevelItemCount())))
        return [[item.text(i).strip() for i in range(self.columnCount())] for item in items]


def format_measurement(value: float, half_width: float = float("nan"), scale: float = 0) -> str:
    """Format `value ± half_width` to about three digits of the largest of them and `scale`."""
    if not isfinite(value):
        return "no data"
    numbers = [value, half_width] if isfinite(half_width) else [value]
    magnitude = max(scale, *map(abs, numbers)) or 1
    decimal_count = 2 - floor(log10(magnitude) - 1e-3)
    if half_width > 0:  # two digits of the error, and never none
        error_decimal_count = -floor(log10(half_width))
        decimal_count = min(
            max(decimal_count, error_decimal_count), error_decimal_count + 1, decimal_count + 1
        )
    specification = f"z.{max(0, decimal_count)}f" if 1e-4 <= magnitude < 1e6 else ".1e"
    return " ± ".join(format(number, specification) for number in numbers)


@lru_cache(maxsize=512)
def create_swatch(colour: str, style: Qt.PenStyle = Qt.PenStyle.SolidLine) -> QIcon:
    """Create a legend icon: a bar of `colour`, or a line in `style`."""
    pixmap = QPixmap(48, 48)
    pixmap.fill(Qt.GlobalColor.transparent)
    painter = QPainter(pixmap)
    width = 20 if style == Qt.PenStyle.SolidLine else 6
    painter.setPen(QPen(QColor(colour), width, style, Qt.PenCapStyle.FlatCap))
    painter.drawLine(0, 24, 48, 24)
    painter.end()
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)
    return icon
