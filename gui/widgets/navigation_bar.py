"""The column of buttons that switch between screens."""

from collections.abc import Sequence

from PyQt6.QtCore import QSize, Qt
from PyQt6.QtGui import QAction, QIcon, QPainter, QPixmap
from PyQt6.QtSvg import QSvgRenderer
from PyQt6.QtWidgets import QFrame, QToolButton

from gui.widgets.factories import STRETCH, create_column

_ICON_PATHS = {
    "Connect": "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v4",
    "Align": "M12 2v6M12 16v6M2 12h6M16 12h6M5 12a7 7 0 1 0 14 0a7 7 0 1 0-14 0",
    "Calibrate": "M3 8h18v9H3zM7 8v4M12 8v5M17 8v4",
    "Live": "M3 4v16h18M6 16c3 0 3-10 6-10s2 7 4 7s2-3 5-3",
    "Capture": "M3 7h4l2-3h6l2 3h4v13H3zM8 13a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "Browse": "M3 5h6l2 3h10v12H3zM10 14a2.5 2.5 0 1 0 5 0a2.5 2.5 0 1 0-5 0M14.4 15.9l2.3 2.1",
    "Replay": "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M10 8l6 4l-6 4z",
}


def create_screen_icon(title: str) -> QIcon:
    """Create the icon of the screen with `title`: grey, and white when checked."""
    icon = QIcon()
    for state, colour in ((QIcon.State.Off, "#7f8a9a"), (QIcon.State.On, "white")):
        pen = f'stroke="{colour}" stroke-width="1.7" stroke-linejoin="round" stroke-linecap="round"'
        svg = f'<svg viewBox="0 0 24 24"><path fill="none" {pen} d="{_ICON_PATHS[title]}"/></svg>'
        pixmap = QPixmap(72, 72)
        pixmap.fill(Qt.GlobalColor.transparent)
        painter = QPainter(pixmap)
        QSvgRenderer(svg.encode()).render(painter)
        painter.end()
        icon.addPixmap(pixmap, QIcon.Mode.Normal, state)
    return icon


class NavigationBar(QFrame):
    """Shows a button for button action. `buttons` holds them by text."""

    def __init__(self, actions: Sequence[QAction]) -> None:
        super().__init__()
        self.setObjectName("navigation")
        self.buttons = {action.text(): QToolButton() for action in actions}
        width = max(map(self.fontMetrics().horizontalAdvance, self.buttons)) + 14
        for action in actions:
            action.setIcon(create_screen_icon(action.text()))
            action.setIconVisibleInMenu(False)
            button = self.buttons[action.text()]
            button.setDefaultAction(action)
            button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)
            button.setIconSize(QSize(24, 24))
            button.setFixedWidth(width)
        self.setLayout(create_column(*self.buttons.values(), STRETCH, margin=5))
