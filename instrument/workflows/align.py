"""A rate-limited preview of raw frames of a test pattern, for focusing and alignment."""

from collections.abc import Iterator
from threading import Event

from instrument.acquisition.alignment import TEST_PATTERNS, stream_alignment_shots
from instrument.core.measurement import Shot
from instrument.rig import Rig
from instrument.workflows.live import limit_rate

__all__ = ["TEST_PATTERNS", "stream_preview_shots"]


def stream_preview_shots(
    rig: Rig, pattern_name: str, exposure_us: float | None, gain_db: float, cancel: Event
) -> Iterator[Shot]:
    """Yield shots of the test pattern `pattern_name`, with automatic exposure if it is None.

    Raises `CancelledError` once `cancel` is set.
    """
    shots = stream_alignment_shots(
        rig.camera, rig.aperture, pattern_name, exposure_us, gain_db, cancel
    )
    return limit_rate(shots, cancel)
