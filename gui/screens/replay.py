"""Recordings, imported frames and finished cubes."""

from pathlib import Path

from PyQt6.QtCore import QElapsedTimer, Qt, QTimer, pyqtSignal
from PyQt6.QtWidgets import QCheckBox, QProgressDialog, QSlider, QStackedLayout, QWidget

from gui import dialogs
from gui.controllers.replay import ReplayController
from gui.controllers.results import CubeResult
from gui.controllers.session import Session
from gui.controllers.time_series import TimeSeriesController
from gui.screens.import_frames import ImportFramesDialog
from gui.screens.screen import Screen
from gui.widgets.factories import (
    STRETCH,
    ElidedLabel,
    block_signals,
    create_button,
    create_card,
    create_column,
    create_frame,
    create_label,
    create_labelled_box,
    create_menu_button,
    create_row,
    create_spin_box,
    format_tooltip,
    set_box_items,
)
from gui.widgets.time_series_panel import TimeSeriesPanel
from gui.widgets.viewer import CubeViewer

_PLOT_TEXT = "Plot over time"
_FRAME_INTERVAL_MS = 100
_WHITE_CHOICES = {"recorded": "Recorded", "none": "None", "choose": "Another white…"}


class ReplayScreen(Screen):
    """Shows one measurement of the open sources, plays them, and plots them over time."""

    title, tooltip = "Replay", "Open recordings and cubes"
    viewer: CubeViewer
    browse_requested = pyqtSignal()

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.controller = controller = ReplayController(session)
        self.viewer = viewer = CubeViewer("replay", session)
        viewer.badge.setText("SIMULATED DATA")
        self.time_series = TimeSeriesController(session, viewer.inspector)
        self.series_panel = TimeSeriesPanel(self.time_series)
        viewer.spectra.splitter.insertWidget(1, self.series_panel)
        self.series_panel.hide()
        self.import_dialog = ImportFramesDialog(self)
        self._white: Path | bool = True
        self.is_playing, self._play_timer = False, QTimer(self)
        self._frame_clock = QElapsedTimer()
        self._play_timer.setSingleShot(True)
        self._play_timer.timeout.connect(self._play_next)

        open_actions = {
            "Browse…": self.browse_requested.emit,
            "Recording…": self.open_recording,
            "Cube file…": self.open_cube,
            "Import raw frames…": self.import_dialog.open_with_paths,
        }
        self.name_label = ElidedLabel(style="title")
        self.white_box = create_labelled_box("The white reference.", _WHITE_CHOICES, 8)
        self.fluorescent_box = QCheckBox("Fluorescent")
        tooltip = "The sample emits light, so accept a reflectance above 1."
        self.fluorescent_box.setToolTip(format_tooltip(tooltip))
        self.controls = create_row(
            create_menu_button("Open", "Open recordings, cubes or raw frames.", open_actions),
            self.name_label,
            *("Reconstruction", viewer.backend_box, "Compare", viewer.compare_box),
            *("White", self.white_box, viewer.white_patch_box, self.fluorescent_box),
            expanding=self.name_label,
        )
        self._series_row = self._create_series_row()
        buttons = [create_button(text, "", callback) for text, callback in open_actions.items()]
        self._pages = QStackedLayout(self)
        self._pages.addWidget(_create_placeholder(*buttons))
        content = create_column(self.controls, self._series_row, viewer, expanding=viewer)
        self._pages.addWidget(create_frame(content))

        controller.sources_opened.connect(self._reset_controls)
        controller.open_failed.connect(self._report_open_error)
        controller.mask_requested.connect(self.import_dialog.open_with_paths)
        controller.frame_ready.connect(viewer.show_shot)
        controller.cube_ready.connect(self._show_result)
        controller.reconstruction_failed.connect(self._show_error)
        self.time_series.changed.connect(self._update_series_controls)
        self.import_dialog.import_requested.connect(controller.open_paths)
        self.fluorescent_box.toggled.connect(self._show_source)
        self.white_box.activated.connect(self._select_white)
        viewer.white_patch_box.region_changed.connect(self._show_source)
        viewer.backend_box.currentIndexChanged.connect(self._show_source)
        viewer.compare_box.currentIndexChanged.connect(self._show_source)

    def open_recording(self) -> None:
        """Ask for a recording or a directory of recordings, and open it."""
        if directory := dialogs.select_directory(self, "Open a recording, or a directory of them"):
            self.controller.open_paths([directory])

    def open_cube(self) -> None:
        """Ask for cube files, and open them."""
        if paths := dialogs.select_files(self, "Open a cube", dialogs.CUBE_FILTER):
            self.controller.open_paths(paths)

    def step_measurement(self, offset: int) -> None:
        """Move by `offset` measurements."""
        self.scrubber.setValue(self.scrubber.value() + offset)

    def toggle_playback(self) -> None:
        """Play the series at up to ten cubes a second, or pause it."""
        self._set_playing(not self.is_playing)
        if self.is_playing and self.scrubber.value() == self.scrubber.maximum():
            self.scrubber.setValue(1)
        else:
            self._play_next()

    def export_movie(self, path: Path, overwrite: bool) -> None:
        """Write the series as a movie, behind a progress dialog that can cancel it."""
        dialog = QProgressDialog(
            "Writing the movie…", "Cancel", 0, len(self.controller.sources), self
        )
        dialog.setWindowModality(Qt.WindowModality.NonModal)
        dialog.setAutoReset(False)
        dialog.canceled.connect(self.controller.cancel_movie)
        self.controller.movie_progressed.connect(dialog.setValue)
        self.controller.movie_finished.connect(dialog.deleteLater)
        dialog.show()
        self.controller.export_movie(path, overwrite)

    def stop_background_work(self) -> None:
        """Stop playback, the plot over time and any movie export."""
        self._set_playing(False)
        self.time_series.stop_loading()
        self.controller.cancel_movie()

    def suspend_preview(self) -> None:
        """Pause playback too."""
        super().suspend_preview()
        self._set_playing(False)

    def _create_series_row(self) -> QWidget:
        self.play_button = create_button(
            "Play", "Play the series, or pause it (F6).", self.toggle_playback
        )
        self.play_button.setFixedWidth(self.fontMetrics().horizontalAdvance("Pause") + 30)
        self.scrubber = QSlider(Qt.Orientation.Horizontal)
        self.scrubber.setToolTip(
            format_tooltip("Scrub through the series (Page Up and Page Down).")
        )
        self.number_box = create_spin_box("The displayed measurement.", 1, 1, 1)
        self.total_label = create_label(style="muted")
        tooltip = "Reconstruct the whole series, and plot each ROI's value in the displayed map."
        self.plot_button = create_button(_PLOT_TEXT, tooltip, self._toggle_time_series)
        self.scrubber.valueChanged.connect(self.number_box.setValue)
        self.number_box.valueChanged.connect(self.scrubber.setValue)
        self.number_box.valueChanged.connect(self._show_source)
        items = self.play_button, self.scrubber, self.number_box, self.total_label, self.plot_button
        return create_frame(create_row(*items, expanding=self.scrubber))

    def _reset_controls(self) -> None:
        self.import_dialog.hide()
        self._pages.setCurrentIndex(1)
        self._set_playing(False)
        self.time_series.set_enabled(False)
        source_count = self.series_panel.source_count = len(self.controller.sources)
        with block_signals(self.scrubber, self.number_box, self.viewer.white_patch_box):
            for widget in (self.scrubber, self.number_box):
                widget.setRange(1, source_count)
                widget.setValue(1)
            self.viewer.white_patch_box.clear_region()
        self.total_label.setText(f"of {source_count}")
        self._series_row.setVisible(source_count > 1)
        for box in (self.viewer.backend_box, self.viewer.compare_box, self.fluorescent_box):
            box.setEnabled(self.controller.has_frames)
        self.white_box.setEnabled(self.controller.has_recordings)
        self.viewer.mark_stale("Opening…")
        self._set_white(True)

    def _report_open_error(self, message: str) -> None:
        if self.import_dialog.isVisible():
            self.import_dialog.error_label.setText(message)
        else:
            self.session.show_message(message, is_error=True)

    def _select_white(self) -> None:
        choice = self.white_box.currentData()
        if choice == "choose":
            path = dialogs.select_file(self, "Choose a white reference", "Whites (*.zip)")
            self._set_white(path.absolute() if path else self._white)
        elif choice != "file":
            self._set_white(choice == "recorded")

    def _set_white(self, white: Path | bool) -> None:
        self._white = white
        if isinstance(white, Path):
            set_box_items(self.white_box, {"file": white.name} | _WHITE_CHOICES, "file")
        else:
            set_box_items(self.white_box, _WHITE_CHOICES, "recorded" if white else "none")
        self._show_source()

    def _show_source(self) -> None:
        if not (sources := self.controller.sources):
            return
        viewer, index = self.viewer, self.number_box.value() - 1
        backend, patch = viewer.backend_box.currentData(), viewer.white_patch_box
        if self.controller.configure_sequence(
            backend, self._white, patch.region, patch.reflectance, self.fluorescent_box.isChecked()
        ):
            self.time_series.set_sequence(self.controller.sequence)
        self.name_label.setText(sources[index].path.name)
        if not self.is_playing:
            viewer.summary_label.setText("Reconstructing…")
        self.controller.show_source(index, viewer.compare_box.currentData())
        self._frame_clock.start()

    def _show_result(self, result: CubeResult) -> None:
        self.viewer.badge.setVisible(result.cubes[0].provenance.simulated)
        self.viewer.show_result(result)
        self._schedule_next_frame()

    def _show_error(self, message: str) -> None:
        self.viewer.mark_stale(message, include_frames=False)
        self.viewer.summary_label.setText("")
        self._schedule_next_frame()

    def _set_playing(self, is_playing: bool) -> None:
        self.is_playing = is_playing
        self.play_button.setText("Pause" if is_playing else "Play")

    def _schedule_next_frame(self) -> None:
        if self.is_playing:
            self._play_timer.start(max(0, _FRAME_INTERVAL_MS - self._frame_clock.elapsed()))

    def _play_next(self) -> None:
        if self.scrubber.value() == self.scrubber.maximum():
            self._set_playing(False)
        elif self.is_playing:
            self.step_measurement(1)

    def _toggle_time_series(self) -> None:
        if self.time_series.is_running:
            self.time_series.stop_loading()
        elif self.viewer.inspector.regions:
            self.time_series.set_enabled(True)
        else:
            self.session.show_message("Add an ROI first, to follow it through the series.")

    def _update_series_controls(self) -> None:
        is_enabled = self.time_series.is_enabled
        self.plot_button.setText("Stop" if self.time_series.is_running else _PLOT_TEXT)
        if self.series_panel.isHidden() == is_enabled:
            self.series_panel.setVisible(is_enabled)
            sizes = [3300, 3300, 3400] if is_enabled else [6300, 0, 3700]
            self.viewer.spectra.splitter.setSizes(sizes)


def _create_placeholder(*buttons: QWidget) -> QWidget:
    heading = create_label("Drop a recording, a cube or raw frames here", "heading")
    note = create_label("Recordings can be reconstructed again with any backend.", "muted")
    rows = (create_row(STRETCH, *items, STRETCH) for items in ([heading], [note], [" "], buttons))
    return create_card(STRETCH, *rows, STRETCH)
