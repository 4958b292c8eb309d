"""Adds trigger inputs to pylon's camera emulator, which has the nodes but cannot be pulsed."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from instrument.devices.interfaces import CameraSettings
from instrument.simulator.bench import Bench
from instrument.simulator.trigger_input import ROW_READOUT_US, TriggerInput

# The names below are those of pypylon's API.
# ruff: noqa: N802


@dataclass(frozen=True)
class _GrabResult:
    Array: NDArray[np.uint16] | None = None
    TimeStamp: int = 0
    BlockID: int = 0
    ErrorDescription: str = ""

    def IsValid(self) -> bool:
        return self.Array is not None

    def GrabSucceeded(self) -> bool:
        return not self.ErrorDescription

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


@dataclass
class _TriggerDelayNode:
    """A delay of up to 1 s. The emulator's own ends at 10 ms, before an LCD has settled."""

    Value: float = 0.0
    Min: float = 0.0
    Max: float = 1e6

    def IsReadable(self) -> bool:
        return True

    def TrySetToMinimum(self) -> bool:
        self.Value = self.Min
        return True


class WiredInstantCamera:
    """A proxy for the emulator's `pylon.InstantCamera`.

    While the emulator's nodes select a line as the trigger source, frames come
    from the wire of `bench`, through `format_frame`, with the time stamps and block IDs of a USB
    camera.
    """

    def __init__(
        self,
        camera: Any,
        bench: Bench,
        format_frame: Callable[[NDArray[np.uint16]], NDArray[np.uint16]],
    ) -> None:
        self._camera, self._bench, self._format_frame = camera, bench, format_frame
        self._trigger_input: TriggerInput | None = None
        self._failed_frame_count = 0
        self.TriggerDelay = _TriggerDelayNode()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._camera, name)

    @property
    def SensorReadoutTime(self) -> Any:
        """The readout time of the selected rows, in microseconds."""
        row_count = self._camera.Height.Value * self._camera.BinningVertical.Value
        return _create_constant_node(ROW_READOUT_US * row_count)

    @property
    def ResultingFrameRate(self) -> Any:
        """The maximum frame rate, per second, with no overlap of exposure and readout."""
        period_us = self._camera.ExposureTime.Value + self.SensorReadoutTime.Value
        return _create_constant_node(1e6 / period_us)

    @property
    def ForceFailedBuffer(self) -> Any:
        """The emulator's command node, extended to the frames of the wire."""

        def force_failures() -> None:
            if self._trigger_input is None:
                self._camera.ForceFailedBuffer.Execute()
            else:
                self._failed_frame_count = self._camera.ForceFailedBufferCount.Value

        return SimpleNamespace(Execute=force_failures)

    def StartGrabbing(self, strategy: int) -> None:
        """Start the emulator's stream, or arm the selected input line."""
        camera = self._camera
        if camera.TriggerSource.Value == "Software":
            camera.StartGrabbing(strategy)
            return
        self._trigger_input = TriggerInput(
            self._bench,
            camera.TriggerSource.Value,
            CameraSettings(camera.ExposureTime.Value, camera.Gain.Value),
            self.TriggerDelay.Value,
            self.SensorReadoutTime.Value,
            camera.MaxNumBuffer.Value,
        )

    def StopGrabbing(self) -> None:
        """Stop the stream and discard its queue."""
        self._trigger_input = None
        self._camera.StopGrabbing()

    def RetrieveResult(self, timeout_ms: int, timeout_handling: int) -> Any:
        """Return the next grab result, which is invalid after `timeout_ms`."""
        if self._trigger_input is None:
            return self._camera.RetrieveResult(timeout_ms, timeout_handling)
        exposure = self._trigger_input.retrieve_exposure(timeout_ms / 1000)
        if exposure is None:
            return _GrabResult()
        error = "The buffer was incompletely grabbed." if self._failed_frame_count else ""
        self._failed_frame_count = max(0, self._failed_frame_count - 1)
        pixels = self._format_frame(exposure.pixels)
        return _GrabResult(pixels, round(exposure.timestamp_s * 1e9), exposure.block_id, error)


def _create_constant_node(value: float) -> SimpleNamespace:
    return SimpleNamespace(Value=value, IsReadable=lambda: True)
