"""The protocols that camera and aperture drivers implement, and their optional capabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Pattern = NDArray[np.bool_]
"""One value per mirror, of shape `ApertureInfo.shape`. True commands a mirror on."""


@dataclass(frozen=True)
class CameraInfo:
    """A camera and the sensor region that it reads. Pairs are (rows, columns)."""

    model: str
    serial: str
    shape: tuple[int, int]
    offset: tuple[int, int]
    binning: int
    bit_depth: int
    exposure_range_us: tuple[float, float]
    gain_range_db: tuple[float, float]
    black_level: float | None = None
    """As read back, in the camera's own unit. None if the camera has no such setting."""


@dataclass(frozen=True)
class CameraSettings:
    """Settings as read back from the camera, which may differ from the requested values."""

    exposure_us: float
    gain_db: float


@dataclass(frozen=True)
class ApertureInfo:
    """A coded aperture. A fixed mask is not `programmable`."""

    model: str
    serial: str
    shape: tuple[int, int]
    programmable: bool = True


class Camera(Protocol):
    """An open camera. Every method raises `DeviceError` on failure."""

    @property
    def info(self) -> CameraInfo:
        """The camera's identity, region and ranges."""

    def configure(self, exposure_us: float, gain_db: float) -> CameraSettings:
        """Apply the nearest settings that the camera allows, and return them as read back."""

    def grab(self) -> NDArray[np.uint16]:
        """Return a frame of `info.shape`, in counts, whose exposure began after this call."""

    def close(self) -> None:
        """Release the camera. Closing twice is safe."""


class Aperture(Protocol):
    """An open coded aperture. Every method raises `DeviceError` on failure."""

    @property
    def info(self) -> ApertureInfo:
        """The aperture's identity and shape."""

    def preload(self, patterns: Sequence[Pattern]) -> None:
        """Store as many of `patterns` as the device holds, so that `show` needs no upload."""

    def show(self, pattern: Pattern) -> None:
        """Display `pattern`, and return once the device has acknowledged it."""

    def close(self) -> None:
        """Leave the mirrors in a safe state and release the device. Closing twice is safe."""


@runtime_checkable
class Parkable(Protocol):
    """An aperture whose mirrors have a safer state than all off."""

    def park(self) -> None:
        """Enter that state until the next pattern."""


@runtime_checkable
class VideoAperture(Protocol):
    """An aperture that time-slices each video frame, so exposures must be whole frames."""

    @property
    def frame_period_us(self) -> float:
        """The duration of one video frame."""


@dataclass(frozen=True)
class SequenceTiming:
    """The schedule of a stored sequence.

    Each pattern is displayed for `display_us`, with a rising trigger edge at its start, and is
    followed by `dark_us` with all mirrors off. The first pattern of each round is followed by
    `marker_us` more, so that the intervals between frames identify their patterns.
    """

    display_us: int
    dark_us: int
    marker_us: int

    @property
    def period_us(self) -> int:
        """The interval between two trigger edges, without the marker."""
        return self.display_us + self.dark_us

    def get_dark_us(self, pattern_index: int) -> int:
        """Return the dark time that follows the pattern at `pattern_index`."""
        return self.dark_us + (self.marker_us if pattern_index == 0 else 0)


@runtime_checkable
class SequenceAperture(Aperture, Protocol):
    """An aperture that plays stored patterns on its own clock and triggers the camera."""

    @property
    def max_sequence_length(self) -> int:
        """The maximum number of patterns in a sequence; 0 if this unit plays none."""

    def load_sequence(self, patterns: Sequence[Pattern], timing: SequenceTiming) -> None:
        """Stop any running sequence and store this one. `patterns` may contain repeats."""

    def start_sequence(self, round_count: int | None) -> None:
        """Play the loaded sequence from its first pattern, `round_count` times or endlessly."""

    def stop_sequence(self) -> None:
        """Stop playing. The sequence stays loaded until the next `show` or `preload`."""


@dataclass(frozen=True)
class TriggerLimits:
    """The timing of a camera under its current settings."""

    exposure_span_us: float
    """From the delayed trigger until the last row has finished exposing."""
    min_period_us: float
    """The shortest trigger interval at which no trigger is ignored."""


@dataclass(frozen=True, eq=False)
class TimedFrame:
    """A hardware-triggered frame, with the evidence that pairs it with a pattern."""

    pixels: NDArray[np.uint16]
    timestamp_s: float
    """On the camera's own clock, at a constant offset from the trigger edge."""
    lost_count: int
    """The number of frames exposed but not delivered since the previous delivered frame."""


@runtime_checkable
class TriggeredCamera(Camera, Protocol):
    """A camera that can expose on the rising edges of an input line."""

    @property
    def trigger_line(self) -> str | None:
        """The input that is wired to the aperture, or None if there is no wire."""

    def get_trigger_limits(self) -> TriggerLimits:
        """Return the timing under the settings last applied by `configure`."""

    def arm_trigger(self, delay_us: float, buffer_count: int) -> None:
        """Expose `delay_us` after each edge from now on, queueing up to `buffer_count` frames."""

    def retrieve_frame(self, timeout_s: float) -> TimedFrame | None:
        """Return the oldest queued frame, or None if none arrives within `timeout_s`."""

    def disarm_trigger(self) -> None:
        """Discard the queued frames and return to software triggers."""
