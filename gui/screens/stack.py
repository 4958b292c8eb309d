"""The stack of screens, of which one is active."""

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtGui import QAction, QActionGroup
from PyQt6.QtWidgets import QStackedWidget

from gui.screens.screen import Screen


class ScreenStack(QStackedWidget):
    """`screens` holds each screen by title, and `action_group` an action that shows it."""

    screen_changed = pyqtSignal()

    def __init__(self, *screens: Screen) -> None:
        super().__init__()
        self.screens = {screen.title: screen for screen in screens}
        self.current_screen, self.action_group = screens[0], QActionGroup(self)
        for number, screen in enumerate(screens, start=1):
            self.addWidget(screen)
            action = QAction(screen.title, self.action_group)
            action.setCheckable(True)
            action.setShortcut(f"Ctrl+{number}")
            action.setToolTip(f"{screen.tooltip} (Ctrl+{number})")
        self.action_group.triggered.connect(lambda action: self.show_screen(action.text()))

    def show_screen(self, title: str) -> None:
        """Suspend the active screen, and activate the one with `title`."""
        if self.current_screen.is_active and self.current_screen.title == title:
            return
        self.current_screen.suspend_preview()
        self.current_screen = self.screens[title]
        self.current_screen.is_active = True
        self.setCurrentWidget(self.current_screen)
        self.action_group.actions()[self.currentIndex()].setChecked(True)
        self.current_screen.resume_preview()
        self.screen_changed.emit()
