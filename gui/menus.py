"""The menu bar, which also defines the keyboard shortcuts."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from PyQt6.QtCore import QUrl, pyqtSignal
from PyQt6.QtGui import QAction, QDesktopServices
from PyQt6.QtWidgets import QMenu, QMenuBar, QPushButton

from gui import dialogs, theme
from gui.controllers.exports import EXPORT_KINDS, ExportKind, ExportSnapshot, submit_export
from gui.controllers.session import Session
from gui.controllers.workspace import get_workspace
from gui.screens.capture import CaptureScreen
from gui.screens.live import LiveScreen
from gui.screens.replay import ReplayScreen
from gui.screens.stack import ScreenStack
from gui.widgets.factories import format_tooltip
from gui.widgets.figure_dialog import FigureOptionsDialog
from gui.widgets.image_panel import ImagePanel
from gui.widgets.notices import Toast
from gui.widgets.plot import CurvePlot

_MOVIE_FORMATS = {"MP4": ".mp4", "GIF": ".gif"}


class MenuBar(QMenuBar):
    """`actions_by_text` holds each action by its text without the ampersand."""

    theme_selected = pyqtSignal(str)
    quit_requested = pyqtSignal()

    def __init__(
        self,
        session: Session,
        stack: ScreenStack,
        live: LiveScreen,
        capture: CaptureScreen,
        replay: ReplayScreen,
        toast: Toast,
    ) -> None:
        super().__init__()
        self._session, self._stack, self._toast = session, stack, toast
        self._live, self._capture, self._replay = live, capture, replay
        self.actions_by_text: dict[str, QAction] = {}
        self._conditions: dict[QAction, Callable[[], object]] = {}
        for title, build_menu in (
            ("&File", self._build_file_menu),
            ("&Rig", self._build_rig_menu),
            ("&View", self._build_view_menu),
            ("&Help", self._build_help_menu),
        ):
            build_menu(menu := QMenu(title, self))
            self.addMenu(menu)
        for screen in (live, replay):
            export_button = QPushButton("Export")
            export_button.setToolTip(format_tooltip("Save the cube, curves, map or a figure."))
            export_button.setMenu(self._export_menu)
            screen.controls.addWidget(export_button)
            screen.viewer.inspector.view_ready.connect(self.update_actions)
        replay.time_series.changed.connect(self.update_actions)
        stack.screen_changed.connect(self.update_actions)

    @property
    def browses_on_start(self) -> bool:
        """Whether the window starts on Browse if there are recordings."""
        return self._session.preferences.get_text("browse/on_start", "yes") == "yes"

    def update_actions(self) -> None:
        """Enable each action whose condition holds, and disable the others."""
        for action, condition in self._conditions.items():
            action.setEnabled(bool(condition()))

    def _add_action(
        self,
        menu: QMenu,
        text: str,
        shortcut: str,
        callback: Callable[[], Any],
        condition: Callable[[], object] | None = None,
    ) -> QAction:
        action = self.actions_by_text[text.replace("&", "")] = QAction(text, menu)
        action.setShortcut(shortcut)
        action.triggered.connect(lambda: callback())
        menu.addAction(action)
        if condition:
            self._conditions[action] = condition
        return action

    def _build_file_menu(self, menu: QMenu) -> None:
        add_action, replay = partial(self._add_action, menu), self._replay
        add_action("Open a &recording…", "Ctrl+O", replay.open_recording)
        add_action("Open a &cube…", "Ctrl+Shift+O", replay.open_cube)
        add_action("&Import raw frames…", "", replay.import_dialog.open_with_paths)
        self.recent_menu, self._export_menu = QMenu("Open r&ecent", menu), QMenu("E&xport", menu)
        self.recent_menu.aboutToShow.connect(self._list_recent_paths)
        menu.addMenu(self.recent_menu)
        menu.addSeparator()
        menu.addMenu(self._export_menu)
        add_export = partial(self._add_action, self._export_menu)
        for kind in EXPORT_KINDS:
            callback, condition = partial(self._export_view, kind), partial(self._can_export, kind)
            add_export(kind.text, kind.shortcut, callback, condition)
        add_export("Figure &options…", "", self._edit_figure_options)
        add_export("Mov&ie…", "", self._export_movie, self._has_series)
        menu.addSeparator()
        add_action("&Quit", "Ctrl+Q", self.quit_requested.emit)

    def _build_rig_menu(self, menu: QMenu) -> None:
        add_action, rig, live = partial(self._add_action, menu), self._session.rig, self._live
        add_action("&Pause or resume", "F5", live.toggle_pause, lambda: live.is_active)
        add_action("&Capture", "F9", self._start_capture, lambda: rig.is_idle)
        add_action("&Stop", "Esc", self._handle_escape)
        menu.addSeparator()
        add_action("&Reconnect", "Ctrl+R", rig.reconnect, lambda: rig.error_message)
        menu.addSeparator()
        for device in ("camera", "aperture"):
            add_action(
                f"Unplug the simulated {device}",
                "",
                partial(rig.unplug_device, device),
                lambda: rig.rig and rig.rig.simulated and not rig.error_message,
            )

    def _build_view_menu(self, menu: QMenu) -> None:
        add_action, stack, replay = partial(self._add_action, menu), self._stack, self._replay
        menu.addActions(stack.action_group.actions())
        menu.addSeparator()
        add_action("Reset &zoom", "Ctrl+0", self._reset_zoom)
        for text, shortcut, offset in (("Previous band", "[", -1), ("Next band", "]", 1)):
            step_band = partial(self._step_band, offset)
            add_action(text, shortcut, step_band, lambda: stack.current_screen.viewer)
        for text, shortcut, offset in (("Previous", "PgUp", -1), ("Next", "PgDown", 1)):
            step_measurement = partial(replay.step_measurement, offset)
            add_action(f"{text} measurement", shortcut, step_measurement, lambda: replay.is_active)
        add_action("&Play or pause the series", "F6", replay.toggle_playback, self._has_series)
        menu.addSeparator()
        browse_action = add_action("Open &Browse on start", "", self._toggle_browse_on_start)
        browse_action.setCheckable(True)
        browse_action.setChecked(self.browses_on_start)
        light_action = add_action("&Light theme", "Ctrl+T", self._toggle_theme)
        light_action.setCheckable(True)
        light_action.setChecked(theme.get_theme_name() == "light")

    def _build_help_menu(self, menu: QMenu) -> None:
        log_url = QUrl.fromLocalFile(str(self._session.log_path))
        self._add_action(menu, "Open the &log", "", lambda: QDesktopServices.openUrl(log_url))
        self._add_action(menu, "&About", "", self._show_version)

    def _show_version(self) -> None:
        self._session.show_message(
            f"CASSI instrument {version('cassi-instrument')}. Its log is {self._session.log_path}."
        )

    def _list_recent_paths(self) -> None:
        menu = self.recent_menu
        menu.clear()
        for path in self._session.preferences.get_recent_paths("recent"):
            open_path = partial(self._replay.controller.open_paths, [path])
            menu.addAction(str(path).replace("&", "&&"), open_path)
        if menu.isEmpty() and (placeholder := menu.addAction("No recent files")):
            placeholder.setEnabled(False)

    def _has_series(self) -> bool:
        return self._replay.is_active and len(self._replay.controller.sources) > 1

    def _create_snapshot(self) -> ExportSnapshot | None:
        viewer, replay = self._stack.current_screen.viewer, self._replay
        if not viewer or not viewer.inspector.view:
            return None
        series = replay.time_series.plot if replay.is_active else None
        return ExportSnapshot(
            viewer.inspector.view, series, viewer.inspector.workspace.figure_options
        )

    def _can_export(self, kind: ExportKind) -> object:
        return (snapshot := self._create_snapshot()) and kind.is_available(snapshot)

    def _select_export_path(
        self, stem: str, formats: Mapping[str, str]
    ) -> tuple[Path, bool] | None:
        preferences = self._session.preferences
        default_path = Path(preferences.get_text("exports"), stem)
        if target := dialogs.select_export_path(
            self._stack, f"Export the {stem}", default_path, formats
        ):
            preferences.setValue("exports", str(target[0].parent))
        return target

    def _export_view(self, kind: ExportKind) -> None:
        snapshot = self._create_snapshot()
        if snapshot and (target := self._select_export_path(kind.file_stem, kind.formats)):
            submit_export(self._session, kind, snapshot, *target)

    def _export_movie(self) -> None:
        if target := self._select_export_path("movie", _MOVIE_FORMATS):
            self._replay.export_movie(*target)

    def _edit_figure_options(self) -> None:
        FigureOptionsDialog(self._stack, get_workspace(self._session)).open()

    def _start_capture(self) -> None:
        self._stack.show_screen("Capture")
        self._capture.start_capture()

    def _handle_escape(self) -> None:
        """Close the toast if it is visible. Else cancel the job, a capture only from its screen."""
        if self._toast.isVisible():
            self._toast.hide()
        elif self._capture.is_active or not self._capture.controller.is_running:
            self._session.rig.cancel_job()

    def _reset_zoom(self) -> None:
        screen = self._stack.current_screen
        for panel in screen.findChildren(ImagePanel):
            panel.reset_zoom()
        for plot in screen.findChildren(CurvePlot):
            plot.reset_zoom()

    def _step_band(self, offset: int) -> None:
        if viewer := self._stack.current_screen.viewer:
            viewer.controls.slider.setValue(viewer.controls.slider.value() + offset)

    def _toggle_browse_on_start(self) -> None:
        self._session.preferences.setValue(
            "browse/on_start", "no" if self.browses_on_start else "yes"
        )

    def _toggle_theme(self) -> None:
        self.theme_selected.emit("dark" if theme.get_theme_name() == "light" else "light")
