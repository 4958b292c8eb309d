"""The preview of a test pattern's raw frames, with their quality metrics."""

from dataclasses import dataclass
from functools import partial
from threading import Event

import numpy as np
from PyQt6.QtCore import QObject, pyqtSignal

from gui.controllers.session import Session
from instrument import Instrument
from instrument.analysis.frame_quality import (
    FrameQuality,
    compute_frame_quality,
    sample_line_profile,
)
from instrument.core.measurement import Shot
from instrument.reports.images import render_frame
from instrument.workflows.align import TEST_PATTERNS, stream_preview_shots

__all__ = ["TEST_PATTERNS", "AlignController", "AlignView"]


@dataclass(frozen=True, eq=False)
class AlignView:
    """One preview frame, its 8-bit `image` and its quality metrics."""

    shot: Shot
    full_scale: int
    image: np.ndarray
    quality: FrameQuality

    def sample_profile(self, start: tuple[float, float], end: tuple[float, float]) -> np.ndarray:
        """Return the counts along the line between two (row, column) points."""
        return sample_line_profile(self.shot.frame, start, end)


class AlignController(QObject):
    """Streams preview frames, and emits an `AlignView` for the latest."""

    frame_ready = pyqtSignal(object)

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._pattern_name = next(iter(TEST_PATTERNS))

    def start_preview(self) -> None:
        """Start, or restart, the preview with the current settings."""
        rig = self._session.rig
        rig.start_preview(
            partial(self._stream_frames, self._pattern_name, rig.exposure_us, rig.gain_db)
        )

    def apply_settings(self, pattern_name: str, exposure_ms: float | None, gain_db: float) -> None:
        """Set the pattern, and the exposure (None: automatic) and gain of all screens."""
        rig, self._pattern_name = self._session.rig, pattern_name
        rig.exposure_us, rig.gain_db = exposure_ms and 1000 * exposure_ms, gain_db
        self.start_preview()

    def _stream_frames(
        self,
        pattern_name: str,
        exposure_us: float | None,
        gain_db: float,
        instrument: Instrument,
        cancel: Event,
    ) -> None:
        bit_depth = instrument.rig.camera.info.bit_depth
        shots = stream_preview_shots(instrument.rig, pattern_name, exposure_us, gain_db, cancel)

        def emit_view(view: AlignView) -> None:
            if not cancel.is_set():
                self.frame_ready.emit(view)

        for shot in shots:
            self._session.views.submit_task(
                partial(_create_view, shot, bit_depth), emit_view, key=self
            )


def _create_view(shot: Shot, bit_depth: int) -> AlignView:
    image, quality = (
        render_frame(shot.frame, bit_depth),
        compute_frame_quality(shot.frame, bit_depth),
    )
    return AlignView(shot, 2**bit_depth - 1, image, quality)
