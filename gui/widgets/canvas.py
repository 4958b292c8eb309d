"""A pyqtgraph view that follows the theme and can show a message over its content."""

import pyqtgraph as pg
from PyQt6.QtCore import QEvent, Qt
from typing_extensions import override

from gui import theme
from gui.widgets.factories import STRETCH, create_column, create_label, create_row


class Canvas(pg.GraphicsView):
    """Shows `central_item`, with `overlay_label` centred above it."""

    def __init__(self, central_item: pg.GraphicsWidget) -> None:
        super().__init__()
        self.central_item = central_item
        self.setCentralItem(central_item)
        self.setMinimumSize(100, 70)
        self.setAcceptDrops(False)  # the main window handles dropped files
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.overlay_label = create_label(style="stale", wrap=True)
        self.overlay_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.overlay_label.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.overlay_label.hide()
        centred_row = create_row(STRETCH, self.overlay_label, STRETCH)
        self.setLayout(create_column(STRETCH, centred_row, STRETCH, margin=8))

    def set_overlay_text(self, text: str) -> None:
        """Show `text` over the view. An empty string hides the overlay."""
        if text != self.overlay_label.text():
            self.overlay_label.setText(text)
            self.overlay_label.setVisible(bool(text))

    def apply_colours(self, colours: theme.ThemeColours) -> None:
        """Repaint in the theme's `colours`."""
        self.setBackground(colours.card)

    @override
    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange and hasattr(self, "overlay_label"):
            self.apply_colours(theme.get_colours())
        super().changeEvent(event)
