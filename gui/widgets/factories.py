"""Factories for small widgets and layouts. No label interprets its text as markup."""

import html
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from PyQt6.QtCore import QObject, QSize, Qt
from PyQt6.QtGui import QPainter, QPaintEvent
from PyQt6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QFrame,
    QLabel,
    QLayout,
    QMenu,
    QPushButton,
    QSpinBox,
    QSplitter,
    QWidget,
)
from typing_extensions import override

from gui.controllers.backends import DEFAULT_BACKEND, list_backend_items

STRETCH = None
LayoutItem = QWidget | QLayout | str | None
"""In a row or a column, a string is a caption and `STRETCH` takes the remaining space."""
STATUS_SYMBOLS = {"ok": "✓", "warning": "▲", "problem": "✕", "idle": "○"}
"""Shown beside a status, so that colour is never its only indication."""


def create_label(text: str = "", style: str = "", wrap: bool = False) -> QLabel:
    """Create a plain-text label. `style` is an object name in the theme's style sheet."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setText(text)
    label.setObjectName(style)
    label.setWordWrap(wrap)
    return label


def set_style(widget: QWidget, style: str) -> None:
    """Give `widget` the object name `style`, and make Qt apply the style sheet again."""
    if widget.objectName() != style:
        widget.setObjectName(style)
        widget.setStyleSheet("/**/" if not widget.styleSheet() else "")


def format_tooltip(text: str) -> str:
    """Return `text` as an escaped, word-wrapped tooltip."""
    return text and f"<p>{html.escape(text).replace(chr(10), '<br>')}</p>"


@contextmanager
def block_signals(*senders: QObject) -> Iterator[None]:
    """Suppress the signals of `senders` inside the block."""
    previous_states = [sender.blockSignals(True) for sender in senders]
    try:
        yield
    finally:
        for sender, was_blocked in zip(senders, previous_states, strict=True):
            sender.blockSignals(was_blocked)


class ElidedLabel(QLabel):
    """A single-line label whose text never changes the layout. The tooltip has the full text.

    Its size hint is the width of `width_text`. With a `width_text`, the tooltip is the caller's.
    """

    def __init__(self, text: str = "", style: str = "", width_text: str = "") -> None:
        super().__init__()
        self.setObjectName(style)
        self._width_text, self._text = width_text, ""
        self.setText(text)

    @override
    def text(self) -> str:
        return self._text

    @override
    def setText(self, text: str | None) -> None:
        if (text := text or "") != self._text:
            self._text = text
            self.setAccessibleName(text)
            if not self._width_text:
                self.setToolTip(format_tooltip(text))
            self.update()

    @override
    def sizeHint(self) -> QSize:
        metrics = self.fontMetrics()
        return QSize(metrics.horizontalAdvance(self._width_text) + 2, metrics.height())

    minimumSizeHint = sizeHint

    @override
    def paintEvent(self, event: QPaintEvent | None) -> None:
        line = " ".join(self._text.splitlines())
        elided = self.fontMetrics().elidedText(line, Qt.TextElideMode.ElideRight, self.width())
        painter = QPainter(self)
        painter.drawText(self.rect(), self.alignment(), elided)
        painter.end()


def create_button(
    text: str, tooltip: str, on_click: Callable[[], Any], primary: bool = False
) -> QPushButton:
    """Create a push button that calls `on_click` with no arguments."""
    button = QPushButton(text)
    button.setToolTip(format_tooltip(tooltip))
    button.setObjectName("primary" if primary else "")
    button.clicked.connect(lambda: on_click())
    return button


def create_menu_button(
    text: str, tooltip: str, actions: Mapping[str, Callable[[], Any]]
) -> QPushButton:
    """Create a button with a menu of `actions`, keyed by their text."""
    button = QPushButton(text)
    button.setToolTip(format_tooltip(tooltip))
    button.setMenu(menu := QMenu(button))
    for action_text, callback in actions.items():
        menu.addAction(action_text, lambda callback=callback: callback())
    return button


def create_combo_box(
    tooltip: str, summaries: Mapping[str, str], none_text: str | None = None
) -> QComboBox:
    """Create a combo box whose items' text and data are the keys of `summaries`.

    The values are the items' tooltips. An item `none_text`, if given, comes first and holds None.
    """
    box = QComboBox()
    box.setToolTip(format_tooltip(tooltip))
    if none_text:
        box.addItem(none_text, None)
    for name, summary in summaries.items():
        box.addItem(name, name)
        box.setItemData(box.count() - 1, format_tooltip(summary), Qt.ItemDataRole.ToolTipRole)
    return box


def create_labelled_box(tooltip: str, labels: Mapping[Any, str], width: int = 0) -> QComboBox:
    """Create a combo box whose data are the keys of `labels`, and `width` characters wide."""
    box = QComboBox()
    box.setToolTip(format_tooltip(tooltip))
    if width:
        box.setMinimumContentsLength(width)
        box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    set_box_items(box, labels, next(iter(labels), None))
    return box


def set_box_items(box: QComboBox, labels: Mapping[Any, str], current: Any) -> None:
    """Give `box` these items and select the data `current`, else the first. No signal is sent."""
    with block_signals(box):
        items = [(box.itemData(index), box.itemText(index)) for index in range(box.count())]
        if items != list(labels.items()):
            box.clear()
            for data, text in labels.items():
                box.addItem(text, data)
            if popup := box.view():
                popup.setMinimumWidth(min(400, popup.sizeHintForColumn(0) + 24))
        index = list(labels).index(current) if current in labels else 0
        if index != box.currentIndex():
            box.setCurrentIndex(index)


def create_backend_box(tooltip: str, none_text: str | None = None) -> QComboBox:
    """Create a combo box of the registered backends: labels as text, and names as data."""
    items = list_backend_items()
    box = create_combo_box(tooltip, {name: summary for name, _, summary in items}, none_text)
    for name, label, _ in items:
        box.setItemText(box.findData(name), label)
    box.setMinimumContentsLength(6)  # so that a narrow window can shrink it
    if not none_text:
        box.setCurrentIndex(box.findData(DEFAULT_BACKEND))
    return box


def create_spin_box(
    tooltip: str, low: int, high: int, value: int, minimum_text: str = ""
) -> QSpinBox:
    """Create an integer spin box. The value `low` displays as `minimum_text`, if given."""
    box = QSpinBox()
    box.setRange(low, high)
    box.setValue(value)
    box.setSpecialValueText(minimum_text)
    box.setKeyboardTracking(False)
    box.setToolTip(format_tooltip(tooltip))
    return box


def create_double_spin_box(
    tooltip: str, high: float, value: float, unit: str, decimals: int = 1
) -> QDoubleSpinBox:
    """Create a spin box for a real value from 0 to `high`, with `unit` as its suffix."""
    box = QDoubleSpinBox()
    box.setDecimals(decimals)
    box.setRange(0, high)
    box.setValue(value)
    box.setSuffix(unit and f" {unit}")
    box.setKeyboardTracking(False)
    box.setToolTip(format_tooltip(tooltip))
    return box


def create_row(*items: LayoutItem, expanding: LayoutItem = None, margin: int = 0) -> QBoxLayout:
    """Lay out `items` from left to right. The item `expanding` takes the remaining space."""
    layout = QBoxLayout(QBoxLayout.Direction.LeftToRight)
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(6)
    for item in items:
        if item is STRETCH:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item, item is expanding)
        else:
            widget = create_label(item, "muted") if isinstance(item, str) else item
            layout.addWidget(widget, item is expanding)
    return layout


def create_column(*items: LayoutItem, expanding: LayoutItem = None, margin: int = 0) -> QBoxLayout:
    """Lay out `items` from top to bottom. The item `expanding` takes the remaining space."""
    layout = create_row(*items, expanding=expanding, margin=margin)
    layout.setDirection(QBoxLayout.Direction.TopToBottom)
    return layout


def create_form(fields: Mapping[str, Any]) -> QFormLayout:
    """Create a form with a row for each caption and its widget or layout."""
    layout = QFormLayout()
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for caption, field in fields.items():
        layout.addRow(create_label(caption.strip(), "muted"), field)
    return layout


def create_frame(layout: QLayout, style: str = "") -> QFrame:
    """Wrap `layout` in a widget with the object name `style`."""
    frame = QFrame()
    frame.setObjectName(style)
    frame.setLayout(layout)
    return frame


def create_card(*items: LayoutItem, expanding: LayoutItem = None, margin: int = 10) -> QFrame:
    """Create a bordered column of `items`."""
    return create_frame(create_column(*items, expanding=expanding, margin=margin), "card")


def create_splitter(
    name: str, proportions: Mapping[QWidget, int], vertical: bool = False
) -> QSplitter:
    """Create a splitter of widgets in `proportions`. The window saves its state under `name`."""
    splitter = QSplitter(Qt.Orientation.Vertical if vertical else Qt.Orientation.Horizontal)
    splitter.setObjectName(name)
    splitter.setHandleWidth(6)
    splitter.setChildrenCollapsible(False)
    for widget in proportions:
        splitter.addWidget(widget)
    splitter.setSizes([100 * proportion for proportion in proportions.values()])
    return splitter
