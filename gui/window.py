"""The main window: the screens, and the navigation, banner and status bar around them."""

from collections.abc import Sequence
from pathlib import Path

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtGui import (
    QCloseEvent,
    QDragEnterEvent,
    QDropEvent,
    QResizeEvent,
)
from PyQt6.QtWidgets import QApplication, QMainWindow, QSplitter
from typing_extensions import override

from gui import dialogs, theme
from gui.controllers.session import Session
from gui.controllers.workspace import get_workspace
from gui.menus import MenuBar
from gui.screens.align import AlignScreen
from gui.screens.browse import BrowseScreen
from gui.screens.calibrate import CalibrateScreen
from gui.screens.capture import CaptureScreen
from gui.screens.connect import ConnectScreen
from gui.screens.live import LiveScreen
from gui.screens.replay import ReplayScreen
from gui.screens.screen import Screen
from gui.screens.stack import ScreenStack
from gui.widgets.factories import create_column, create_frame, create_row
from gui.widgets.navigation_bar import NavigationBar, create_screen_icon
from gui.widgets.notices import RigBanner, Toast
from gui.widgets.status import StatusBar

_DEFAULT_SIZE = (1360, 800)
_CLOSE_QUESTION = "A capture is running. Closing stops it, and keeps what has been saved."


class MainWindow(QMainWindow):
    """Emits `closed` after the session has released its devices and threads."""

    closed = pyqtSignal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, self._rig = session, session.rig
        QApplication.setStyle("Fusion")
        theme_name = session.preferences.get_text("theme", "dark")
        self.set_theme(theme_name if theme_name in theme.THEMES else "dark")
        self.connect_screen, self.align_screen = ConnectScreen(session), AlignScreen(session)
        self.calibrate_screen, self.live_screen = CalibrateScreen(session), LiveScreen(session)
        self.capture_screen, self.replay_screen = CaptureScreen(session), ReplayScreen(session)
        self.browse_screen = BrowseScreen(session)
        self._stack = ScreenStack(
            self.connect_screen,
            self.align_screen,
            self.calibrate_screen,
            self.live_screen,
            self.capture_screen,
            self.replay_screen,
            self.browse_screen,
        )
        self.screens = self._stack.screens

        self.navigation_bar = NavigationBar(self._stack.action_group.actions())
        self.banner = RigBanner(self._rig)
        content = create_column(self.banner, self._stack, expanding=self._stack, margin=6)
        layout = create_row(self.navigation_bar, content, expanding=content)
        layout.setSpacing(0)
        self.setCentralWidget(central_widget := create_frame(layout))
        self.toast, self.status_bar = Toast(central_widget), StatusBar(session)
        self.setStatusBar(self.status_bar)
        self.menus = MenuBar(
            session,
            self._stack,
            self.live_screen,
            self.capture_screen,
            self.replay_screen,
            self.toast,
        )
        self.setMenuBar(self.menus)
        self.setAcceptDrops(True)
        self.setWindowIcon(create_screen_icon("Live"))

        session.message_posted.connect(self.toast.show_message)
        self.menus.theme_selected.connect(self.set_theme)
        self.menus.quit_requested.connect(self.close)
        self.live_screen.metrics_updated.connect(self.status_bar.show_metrics)
        self.connect_screen.screen_requested.connect(self.show_screen)
        self.capture_screen.replay_requested.connect(self.open_paths)
        self.browse_screen.replay_requested.connect(self.open_paths)
        self.replay_screen.browse_requested.connect(lambda: self.show_screen("Browse"))
        self.replay_screen.controller.sources_opened.connect(lambda: self.show_screen("Replay"))
        self._rig.became_idle.connect(lambda: self.current_screen.resume_preview())
        self._rig.changed.connect(self._update_rig_state)
        self._restore_layout()

    @property
    def current_screen(self) -> Screen:
        """The visible screen."""
        return self._stack.current_screen

    def start(self, rig: str | Path | None = None, paths: Sequence[Path] = ()) -> None:
        """Show the window and connect. With `paths` to replay and no `rig`, no device is opened.

        It starts on Browse if the operator has recordings, and else on Live.
        """
        if rig or not paths:
            self._rig.open(rig)
        is_browsing = (
            self.menus.browses_on_start and self.browse_screen.model.has_previous_recordings()
        )
        self.show_screen("Replay" if paths else "Browse" if is_browsing else "Live")
        self._update_rig_state()
        self.show()
        if paths:
            self.open_paths(paths)

    def show_screen(self, title: str) -> None:
        """Switch to the screen with `title`."""
        self._stack.show_screen(title)

    def open_paths(self, paths: Sequence[Path]) -> None:
        """Open recordings, directories of them or cube files in Replay."""
        self.replay_screen.controller.open_paths(paths)

    def set_theme(self, name: str) -> None:
        """Apply the theme "dark" or "light", and save the choice."""
        self.session.preferences.setValue("theme", name)
        theme.apply_theme(name, self)

    @override
    def dragEnterEvent(self, event: QDragEnterEvent | None) -> None:
        if event and _get_dropped_paths(event):
            event.acceptProposedAction()

    @override
    def dropEvent(self, event: QDropEvent | None) -> None:
        if event and (paths := _get_dropped_paths(event)):
            self.open_paths(paths)

    @override
    def resizeEvent(self, event: QResizeEvent | None) -> None:
        self.toast.update_position()

    @override
    def closeEvent(self, event: QCloseEvent | None) -> None:
        assert event
        if self.session.closing.is_set():
            return
        if self.capture_screen.controller.is_running and not dialogs.confirm_action(
            self, _CLOSE_QUESTION, "Stop and close", "Continue capture"
        ):
            event.ignore()
            return
        self.replay_screen.stop_background_work()
        get_workspace(self.session).flush_changes()
        self._save_layout()
        self.hide()
        self.session.close()
        self.closed.emit()

    def _save_layout(self) -> None:
        preferences = self.session.preferences
        preferences.setValue("layout/window", self.saveGeometry())
        for splitter in self.findChildren(QSplitter):
            if splitter.isVisibleTo(splitter.parentWidget()) and any(splitter.sizes()):
                preferences.setValue(f"layout/{splitter.objectName()}", splitter.saveState())

    def _restore_layout(self) -> None:
        preferences, display = self.session.preferences, self.screen()
        if not self.restoreGeometry(preferences.get_state("layout/window")) and display:
            available, (width, height) = display.availableSize(), _DEFAULT_SIZE
            self.resize(min(width, available.width()), min(height, available.height() - 30))
        for splitter in self.findChildren(QSplitter):
            splitter.restoreState(preferences.get_state(f"layout/{splitter.objectName()}"))

    def _update_rig_state(self) -> None:
        rig = self._rig.rig
        suffix = " (simulated)" if rig and rig.simulated and rig.config.path else ""
        rig_name = rig.config.name + suffix if rig else ""
        self.setWindowTitle(" - ".join(filter(None, (rig_name, "CASSI instrument"))))
        failed_to_open = self._rig.state == "closed" and self._rig.error_message
        if failed_to_open and self.current_screen is self.live_screen:
            self.show_screen("Connect")
        self.menus.update_actions()


def _get_dropped_paths(event: QDropEvent) -> list[Path]:
    data = event.mimeData()
    return [Path(url.toLocalFile()) for url in (data.urls() if data else ()) if url.isLocalFile()]
