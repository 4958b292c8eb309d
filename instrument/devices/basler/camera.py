"""A Basler camera that exposes only on a trigger.

A camera queues frames internally, so a free-running frame can predate the mask. `grab` gives
every frame its own software trigger, and restarts the stream after any failure, so that a late
frame is not mistaken for the next. Between `arm_trigger` and `disarm_trigger`, an input line
triggers the camera instead.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instrument.devices.basler import nodes
from instrument.devices.basler.binding import genicam, pylon
from instrument.devices.basler.failures import (
    UNPLUGGED_MESSAGE,
    create_camera_error,
    translate_pylon_errors,
)
from instrument.devices.basler.settings import BaslerSettings
from instrument.devices.cancellation import raise_if_cancelled
from instrument.devices.interfaces import CameraInfo, CameraSettings, TimedFrame, TriggerLimits
from instrument.errors import DeviceError

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 4
MAX_CONSECUTIVE_FAILED_FRAMES = 16
READOUT_TIMEOUT_S = 3.0
_POLL_MS = 100  # short waits, so that cancellation and an unplugged cable are detected
_USB_TICKS_PER_S = 1e9
_GIGE_BLOCK_ID_PERIOD = 65535  # GigE block IDs run from 1 to 65535; USB ones from 0, unbounded


class _GrabFailedError(Exception):
    """One frame was lost. The next attempt may succeed."""


class BaslerCamera:
    """A `TriggeredCamera` that takes ownership of an unopened `pylon.InstantCamera`."""

    def __init__(self, camera: Any, settings: BaslerSettings) -> None:
        self.trigger_line: str | None = settings.trigger
        self._camera = camera
        self._transport = settings.transport
        self._is_closed = self._is_armed = False
        self._reports_trigger_ready = True
        self._previous_block_id = self._failed_frame_count = 0
        try:
            with translate_pylon_errors(self._transport):
                camera.Open()
                self._format = nodes.configure_nodes(camera, settings)
                self._full_shape = (camera.Height.Value, camera.Width.Value)
                self._exposure = nodes.find_node(camera, "ExposureTime", "ExposureTimeAbs")
                self._gain = camera.Gain if camera.Gain.IsWritable() else None
                tick_rate = nodes.find_node(camera, "GevTimestampTickFrequency")
                self._ticks_per_s = _USB_TICKS_PER_S if tick_rate is None else tick_rate.Value
                self.info = self._read_info(settings)
                self.configure(self._exposure.Value, 0.0)
        except BaseException:
            self.close()
            raise
        logger.info("Opened %s", self.info)

    def configure(self, exposure_us: float, gain_db: float) -> CameraSettings:
        """Apply the nearest settings that the camera allows, and return them as read back."""
        self._require_connected()
        with translate_pylon_errors(self._transport):
            self._settings = CameraSettings(
                nodes.set_nearest_float(self._exposure, exposure_us),
                0.0 if self._gain is None else nodes.set_nearest_float(self._gain, gain_db),
            )
        logger.debug("Requested %g us and %g dB, applied %s", exposure_us, gain_db, self._settings)
        return self._settings

    def grab(self) -> NDArray[np.uint16]:
        """Trigger by software and return the frame, of `info.shape`, in counts.

        Raises `DeviceError` if `MAX_ATTEMPTS` consecutive frames are lost.
        """
        self._require_open()
        self.disarm_trigger()
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                with translate_pylon_errors(self._transport):
                    return self._acquire_frame()
            except _GrabFailedError as failure:
                cause = str(failure)
                logger.warning("Frame lost in attempt %d of %d: %s", attempt, MAX_ATTEMPTS, cause)
                self._stop_grabbing()
                self._require_connected()
            except BaseException:
                self._stop_grabbing()
                raise
        raise self._create_loss_error(MAX_ATTEMPTS, cause)

    def get_trigger_limits(self) -> TriggerLimits:
        """Return the timing under the settings last applied by `configure`."""
        self._require_connected()
        with translate_pylon_errors(self._transport):
            return nodes.read_trigger_limits(self._camera, self._settings.exposure_us)

    def arm_trigger(self, delay_us: float, buffer_count: int) -> None:
        """Expose `delay_us` after each edge on `trigger_line`, with `buffer_count` buffers."""
        self._require_connected()
        if self.trigger_line is None:
            raise DeviceError("The rig file's [camera] table has no key trigger.")
        logger.debug(
            "Arming %s: delay %g us, %d buffers", self.trigger_line, delay_us, buffer_count
        )
        self._stop_grabbing()
        self._is_armed = True
        self._previous_block_id = 0 if self._transport == "gige" else -1
        with translate_pylon_errors(self._transport):
            nodes.select_line_trigger(self._camera, self.trigger_line, delay_us, buffer_count)
            self._camera.StartGrabbing(pylon.GrabStrategy_OneByOne)

    def retrieve_frame(self, timeout_s: float) -> TimedFrame | None:
        """Return the oldest complete frame, or None if none arrives within `timeout_s`.

        Raises `DeviceError` after `MAX_CONSECUTIVE_FAILED_FRAMES` incomplete frames.
        """
        self._require_open()
        with translate_pylon_errors(self._transport):
            timeout_ms = round(timeout_s * 1000)
            while (
                result := self._poll_result(timeout_ms, pylon.TimeoutHandling_Return)
            ) is not False:
                try:
                    with result:
                        pixels = self._read_pixels(result)
                        timestamp, block_id = result.TimeStamp, result.BlockID
                except _GrabFailedError as failure:
                    self._count_failed_frame(str(failure))
                    continue
                step = block_id - self._previous_block_id
                self._previous_block_id, self._failed_frame_count = block_id, 0
                lost_count = step - 1 if step > 0 else (step - 1) % _GIGE_BLOCK_ID_PERIOD
                return TimedFrame(pixels, timestamp / self._ticks_per_s, lost_count)
        self._require_connected()
        return None

    def disarm_trigger(self) -> None:
        """Discard the queued frames and return to software triggers."""
        if self._is_armed and not self._is_closed:
            logger.debug("Disarming %s", self.trigger_line)
            self._stop_grabbing()
            with translate_pylon_errors(self._transport):
                nodes.select_software_trigger(self._camera)
            self._is_armed = False

    def close(self) -> None:
        """Release the camera. Closing twice is safe."""
        if not self._is_closed:
            self._is_closed = True
            logger.debug("Closing the camera")
            with suppress(genicam.GenericException):
                self._camera.DestroyDevice()

    def _execute_trigger(self) -> None:
        camera = self._camera
        if not camera.IsGrabbing():
            camera.StartGrabbing(pylon.GrabStrategy_OneByOne)
        if (
            self._reports_trigger_ready
            and camera.CanWaitForFrameTriggerReady()
            and self._wait_for(camera.WaitForFrameTriggerReady) is False
        ):
            # Some GigE models never report it and accept triggers all the same. A trigger that
            # does come too early gives no frame, and is retried.
            logger.warning("The camera does not report trigger-ready; no longer waiting for it")
            self._reports_trigger_ready = False
        logger.debug("Software trigger")
        camera.ExecuteSoftwareTrigger()

    def _acquire_frame(self) -> NDArray[np.uint16]:
        self._execute_trigger()
        if (result := self._wait_for(self._poll_result)) is False:
            raise _GrabFailedError("no frame arrived before the timeout")
        with result:
            return self._read_pixels(result)

    def _read_pixels(self, result: Any) -> NDArray[np.uint16]:
        if not result.GrabSucceeded():
            raise _GrabFailedError(result.ErrorDescription)
        frame = result.Array
        self._require_connected()  # queued frames still arrive after a removal
        if frame.shape != self._full_shape:
            raise _GrabFailedError(f"the frame's shape is {frame.shape}, not {self._full_shape}")
        return np.ascontiguousarray(frame[self._format.crop], np.uint16)

    def _poll_result(self, timeout_ms: int, timeout_handling: int) -> Any:
        result = self._camera.RetrieveResult(timeout_ms, timeout_handling)
        return result if result.IsValid() else False

    def _wait_for(self, poll: Callable[[int, int], Any]) -> Any:
        """Return the first result of `poll` that is not False, or False after the timeout."""
        deadline = time.monotonic() + self._settings.exposure_us * 1e-6 + READOUT_TIMEOUT_S
        while (result := poll(_POLL_MS, pylon.TimeoutHandling_Return)) is False:
            self._require_connected()
            raise_if_cancelled()
            if time.monotonic() > deadline:
                break
        return result

    def _count_failed_frame(self, cause: str) -> None:
        logger.warning("Triggered frame lost: %s", cause)
        self._require_connected()
        self._failed_frame_count += 1
        if self._failed_frame_count >= MAX_CONSECUTIVE_FAILED_FRAMES:
            self._failed_frame_count = 0
            raise self._create_loss_error(MAX_CONSECUTIVE_FAILED_FRAMES, cause)

    def _create_loss_error(self, frame_count: int, cause: str) -> DeviceError:
        message = f"{frame_count} frames in a row were lost ({cause.rstrip('. ')})"
        return create_camera_error(message, self._transport)

    def _stop_grabbing(self) -> None:
        with suppress(genicam.GenericException):
            self._camera.StopGrabbing()

    def _require_open(self) -> None:
        if self._is_closed:
            raise DeviceError("The camera is closed. Reconnect it.")

    def _require_connected(self) -> None:
        """Raise if the camera was removed. The query is slow, so a frame makes only one."""
        self._require_open()
        if self._camera.IsCameraDeviceRemoved():
            raise DeviceError(UNPLUGGED_MESSAGE)

    def _read_info(self, settings: BaslerSettings) -> CameraInfo:
        rows, columns = self._format.crop
        return CameraInfo(
            model=self._camera.DeviceInfo.ModelName,
            serial=self._camera.DeviceInfo.SerialNumber,
            shape=(rows.stop - rows.start, columns.stop - columns.start),
            offset=(settings.offset_y, settings.offset_x),
            binning=settings.binning,
            bit_depth=self._format.bit_depth,
            black_level=self._format.black_level,
            exposure_range_us=(self._exposure.Min, self._exposure.Max),
            gain_range_db=(0.0, 0.0) if self._gain is None else (self._gain.Min, self._gain.Max),
        )
