"""The live view: cubes as they are acquired, and recording of every frame."""

from pathlib import Path

from PyQt6.QtCore import QTimer, pyqtSignal
from PyQt6.QtGui import QAction
from PyQt6.QtWidgets import QCheckBox
from typing_extensions import override

from gui import dialogs
from gui.controllers import white_reference
from gui.controllers.choices import LIVE_BACKEND
from gui.controllers.live import LiveController, LiveMetrics, LiveSettings
from gui.controllers.session import Session
from gui.screens.screen import Screen
from gui.widgets.factories import (
    STRETCH,
    create_button,
    create_column,
    create_menu_button,
    create_row,
    format_tooltip,
)
from gui.widgets.mask_choice import MaskChoice
from gui.widgets.viewer import CubeViewer

_MIN_BOX_WIDTH = 80
"""Lets the row of controls fit a display that is 1366 pixels wide."""
_STALE_TIMEOUT_S = 2.0
"""An image is stale once the next is this much later than three times the latency."""


class LiveScreen(Screen):
    """Shows the cube of the latest shots after every frame."""

    title, tooltip = "Live", "Watch cubes and spectra"
    viewer: CubeViewer
    metrics_updated = pyqtSignal(object)
    """The `LiveMetrics` of the newest cube, or None when no cubes arrive."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.controller = controller = LiveController(session)
        self.viewer = viewer = CubeViewer("live", session)
        self.masks = masks = MaskChoice(self.rig, 1, "Automatic is random.")
        viewer.backend_box.setCurrentIndex(viewer.backend_box.findData(LIVE_BACKEND))
        self.is_paused = False
        self.recording: Path | None = None
        """The last recording made with the Record button."""
        self._create_controls()
        self._stale_timer = QTimer(self)
        self._stale_timer.setSingleShot(True)
        self._stale_timer.timeout.connect(lambda: self._mark_cube_stale("Waiting for a cube…"))

        for box in (viewer.backend_box, viewer.compare_box, masks.design, viewer.white_patch_box):
            box.setMinimumWidth(_MIN_BOX_WIDTH)
        self.controls = create_row(
            *(self.pause_button, self.record_button),
            *("Reconstruction", viewer.backend_box, "Compare", viewer.compare_box),
            *("Shots", masks.shots, "Masks", masks.design),
            *(self.white_button, self.reflectance, viewer.white_patch_box, self.options_button),
            STRETCH,
        )
        self.setLayout(create_column(self.controls, viewer, expanding=viewer))

        controller.frame_ready.connect(viewer.show_shot)
        controller.cube_ready.connect(viewer.show_result)
        controller.metrics_updated.connect(self._forward_metrics)
        controller.reconstruction_failed.connect(self._mark_cube_stale)
        controller.stream_stopped.connect(self._mark_stale)
        controller.white_acquired.connect(self._apply_white)
        controller.frames_saved.connect(self._update_badge)
        controller.recording_finished.connect(self._finish_recording)
        masks.changed.connect(self._restart_stream)
        viewer.backend_box.currentIndexChanged.connect(self._apply_settings)
        viewer.compare_box.currentIndexChanged.connect(self._apply_settings)
        for toggle in (self.reflectance, self.fluorescent):
            toggle.toggled.connect(self._apply_settings)
        viewer.inspector.needs_std_changed.connect(self._apply_settings)
        viewer.white_patch_box.region_changed.connect(self._apply_settings)
        self.rig.changed.connect(self._update_controls)
        self.rig.changed.connect(self._apply_settings)
        self._apply_settings()
        self._update_controls()

    @override
    def resume_preview(self) -> None:
        self.controller.is_displaying = not self.is_paused
        self._update_badge()
        if self.is_paused:
            super().resume_preview()
            self._stop_metrics()
        elif not self.controller.is_recording:
            self._mark_stale(self.rig.unavailable_reason or "Starting…")
            self._restart_stream()

    @override
    def suspend_preview(self) -> None:
        super().suspend_preview()
        self.controller.is_displaying = False
        self._stop_metrics()

    def toggle_pause(self) -> None:
        """Hold the current cube, or continue."""
        self.is_paused = not self.is_paused
        self.pause_button.setText("Resume" if self.is_paused else "Pause")
        self.resume_preview()
        self._apply_settings()

    def toggle_recording(self) -> None:
        """Start saving every frame, or stop."""
        if self.controller.is_recording:
            self.rig.cancel_job()
        elif self.rig.is_idle:
            self.recording = None
            self.controller.start_recording(
                *self.masks.selection, self.session.recordings_directory
            )
            self._update_badge(0)

    def _create_controls(self) -> None:
        self.pause_button = create_button(
            "Pause", "Hold the image, or continue (F5).", self.toggle_pause, primary=True
        )
        self.record_button = create_button(
            "Record", "Save every frame, whether or not it is reconstructed.", self.toggle_recording
        )
        for button in (self.pause_button, self.record_button):
            button.setFixedWidth(self.fontMetrics().horizontalAdvance("Resume") + 30)
        self.white_button = create_button(
            "Acquire white", "Acquire a white reference, for reflectance.", self._acquire_white
        )
        self.reflectance = QCheckBox("Reflectance")
        self.reflectance.setToolTip(format_tooltip("Divide by the white reference."))
        self.options_button = create_menu_button(
            "Options",
            "The tile's certificate, and fluorescence.",
            {
                "Load tile certificate…": self._load_certificate,
                "Remove tile certificate": lambda: white_reference.remove_certificate(self.session),
            },
        )
        self.fluorescent = QAction("Fluorescent sample", self)
        self.fluorescent.setCheckable(True)
        self.options_button.menu().addAction(self.fluorescent)  # type: ignore[union-attr]

    def _restart_stream(self) -> None:
        if self.is_active and not self.is_paused:
            self.controller.start_stream(*self.masks.selection)

    def _apply_settings(self) -> None:
        settings = LiveSettings(
            tuple(self.viewer.selected_backends),
            self.reflectance.isChecked(),
            self.fluorescent.isChecked(),
            self.viewer.inspector.needs_std
            and (self.is_paused or not self.controller.has_large_cubes),
            self.viewer.white_patch_box.region,
            self.viewer.white_patch_box.reflectance,
        )
        if self.controller.apply_settings(settings) and self.is_paused:
            self.controller.reconstruct_again()

    def _update_controls(self) -> None:
        rig, is_recording = self.rig, self.controller.is_recording
        reason = rig.error_message if is_recording else rig.unavailable_reason
        if reason and not self.is_paused:
            self._mark_stale(reason)
        self.record_button.setEnabled(rig.is_idle or is_recording)
        self.record_button.setText("Stop" if is_recording else "Record")
        self.masks.set_locked(is_recording)
        self.white_button.setEnabled(rig.is_idle and rig.references.calibration is not None)
        self.options_button.setEnabled(rig.references.calibration is not None)
        has_white = rig.references.coded_white is not None
        self.reflectance.setEnabled(has_white and not is_recording)
        if not has_white:
            self.reflectance.setChecked(False)

    def _update_badge(self, saved_count: int | None = None) -> None:
        is_recording = self.controller.is_recording
        if not is_recording:
            self.viewer.badge.setText("PAUSED")
        elif saved_count is not None:
            self.viewer.badge.setText(f"RECORDING: {saved_count:,} frames saved")
        self.viewer.badge.setVisible(self.is_paused or is_recording)

    def _finish_recording(self, directory: Path | None) -> None:
        self.recording = directory
        self._update_badge()
        if directory:
            self.session.preferences.add_recent_path("recent", directory)

    def _forward_metrics(self, metrics: LiveMetrics) -> None:
        if not self.is_paused:
            self.metrics_updated.emit(metrics)
            self._stale_timer.start(round(1000 * (_STALE_TIMEOUT_S + 3 * metrics.latency_s)))

    def _stop_metrics(self) -> None:
        self._stale_timer.stop()
        self.metrics_updated.emit(None)

    def _mark_stale(self, reason: str, include_frames: bool = True) -> None:
        self.viewer.mark_stale(reason, include_frames)
        self._stop_metrics()

    def _mark_cube_stale(self, reason: str) -> None:
        self._mark_stale(reason, include_frames=False)

    def _acquire_white(self) -> None:
        is_simulated = bool(self.rig.rig and self.rig.rig.simulated)
        prompt = "Fill the view with the white tile, lit as the sample will be."
        if is_simulated or dialogs.confirm_action(self, prompt, "Acquire white reference"):
            self.controller.acquire_white(*self.masks.selection)

    def _apply_white(self) -> None:
        if not self.reflectance.isChecked():
            self.reflectance.setChecked(True)
        elif self.is_paused:
            self.controller.reconstruct_again()

    def _load_certificate(self) -> None:
        if path := dialogs.select_file(self, "The tile's certificate", dialogs.SPECTRUM_FILTER):
            white_reference.load_certificate(self.session, path)
