"""A bench as a camera and an aperture with no drivers in between, for tests and benchmarks."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from instrument.devices.interfaces import (
    ApertureInfo,
    CameraInfo,
    CameraSettings,
    Pattern,
    SequenceTiming,
    TimedFrame,
    TriggerLimits,
)
from instrument.errors import DeviceError
from instrument.simulator.bench import Bench
from instrument.simulator.sensor import BIT_DEPTH
from instrument.simulator.trigger_input import ROW_READOUT_US, TriggerInput
from instrument.simulator.trigger_wire import SequenceEntry

_EXPOSURE_RANGE_US = (42.0, 1e7)
_GAIN_RANGE_DB = (0.0, 24.0)


def get_aperture_info(bench: Bench) -> ApertureInfo:
    """Describe the bench's aperture. Its serial number ties a calibration to this bench."""
    is_programmable = bench.fixed_mask is None
    shape = bench.optics.mirror_shape
    return ApertureInfo("Simulated aperture", bench.name, shape, is_programmable)


class DirectCamera:
    """A `TriggeredCamera` on the whole sensor of `bench`."""

    def __init__(self, bench: Bench, trigger_line: str | None = None) -> None:
        self.trigger_line = trigger_line
        self._bench = bench
        self._settings = CameraSettings(5000.0, 0.0)
        self._readout_us = ROW_READOUT_US * bench.sensor.shape[0]
        self._trigger_input: TriggerInput | None = None
        self._next_block_id = 0
        self.info = CameraInfo(
            model="Simulated camera",
            serial=bench.name,
            shape=bench.sensor.shape,
            offset=(0, 0),
            binning=1,
            bit_depth=BIT_DEPTH,
            exposure_range_us=_EXPOSURE_RANGE_US,
            gain_range_db=_GAIN_RANGE_DB,
        )

    def configure(self, exposure_us: float, gain_db: float) -> CameraSettings:
        """Clamp the settings to the camera's ranges, and return them."""
        self._settings = CameraSettings(
            float(np.clip(round(exposure_us), *_EXPOSURE_RANGE_US)),
            float(np.clip(gain_db, *_GAIN_RANGE_DB)),
        )
        return self._settings

    def grab(self) -> NDArray[np.uint16]:
        """Render the frame whose exposure starts now."""
        return self._bench.expose_frame(self._settings.exposure_us, self._settings.gain_db)

    def get_trigger_limits(self) -> TriggerLimits:
        """Return the timing of a global shutter whose readout follows the exposure."""
        exposure_us = self._settings.exposure_us
        return TriggerLimits(exposure_us, exposure_us + self._readout_us)

    def arm_trigger(self, delay_us: float, buffer_count: int) -> None:
        """Expose `delay_us` after each edge on the bench's wire, with `buffer_count` buffers."""
        line, self._next_block_id = str(self.trigger_line), 0
        self._trigger_input = TriggerInput(
            self._bench, line, self._settings, delay_us, self._readout_us, buffer_count
        )

    def retrieve_frame(self, timeout_s: float) -> TimedFrame | None:
        """Return the oldest queued frame, or None if none arrives within `timeout_s`."""
        exposure = self._trigger_input and self._trigger_input.retrieve_exposure(timeout_s)
        if not exposure:
            return None
        lost_count = exposure.block_id - self._next_block_id
        self._next_block_id = exposure.block_id + 1
        return TimedFrame(exposure.pixels, exposure.timestamp_s, lost_count)

    def disarm_trigger(self) -> None:
        """Discard the queued frames."""
        self._trigger_input = None

    def close(self) -> None:
        """Do nothing: the camera holds no resources."""


class DirectAperture:
    """A `SequenceAperture` on the mirrors of `bench`."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._entries: list[SequenceEntry] = []
        self.info = get_aperture_info(bench)
        self.max_sequence_length = 400 if self.info.programmable else 0

    def preload(self, patterns: Sequence[Pattern]) -> None:
        """Do nothing: there is no link, so storing patterns saves no time."""

    def show(self, pattern: Pattern) -> None:
        """Stop any sequence, and start to switch to `pattern`."""
        self._bench.show(pattern)

    def load_sequence(self, patterns: Sequence[Pattern], timing: SequenceTiming) -> None:
        """Stop any running sequence and store this one."""
        self.stop_sequence()
        self._entries = [
            SequenceEntry(pattern.copy(), timing.display_us / 1e6, timing.get_dark_us(index) / 1e6)
            for index, pattern in enumerate(patterns)
        ]

    def start_sequence(self, round_count: int | None) -> None:
        """Play the loaded sequence `round_count` times, or endlessly if it is None."""
        if not self._entries:
            raise DeviceError("The aperture has no sequence loaded. Call load_sequence first.")
        self._bench.start_playback(self._entries, round_count and round_count * len(self._entries))

    def stop_sequence(self) -> None:
        """Stop playing. The sequence stays loaded."""
        self._bench.stop_playback()

    def close(self) -> None:
        """Do nothing: the aperture holds no resources."""
