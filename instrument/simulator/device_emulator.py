"""A bench behind the real drivers: frames through pylon's emulator, patterns through a socket."""

import time
from functools import partial

import numpy as np
from numpy.typing import NDArray

from instrument.devices.basler.emulator import EmulatedCamera
from instrument.devices.basler.settings import BaslerSettings
from instrument.devices.interfaces import CameraSettings
from instrument.devices.serial.listener import SocketListener
from instrument.devices.serial.server import ApertureServer
from instrument.errors import DeviceError
from instrument.simulator.bench import Bench
from instrument.simulator.direct import DirectAperture
from instrument.simulator.sensor import BIT_DEPTH
from instrument.simulator.wired_camera import WiredInstantCamera

BAUD_RATE = 921_600

_BITS_PER_BYTE = 10


class DeviceEmulator:
    """The devices of `bench`. Like hardware, they outlive the drivers that connect to them."""

    def __init__(self, bench: Bench, baud_rate: int = BAUD_RATE) -> None:
        self.bench = bench
        self.aperture = DirectAperture(bench)
        self.garbled_requests = 0
        """This many of the next transfers to the aperture have one bit flipped."""
        self.garbled_replies = 0
        """This many of the next transfers from the aperture have one bit flipped."""
        self.silent = False
        """A silent aperture neither receives nor replies."""
        self._byte_duration_s = _BITS_PER_BYTE / baud_rate
        self._server = ApertureServer(self.aperture)
        self._listener = SocketListener(self._handle_bytes)
        self.port = self._listener.url
        """The URL that the serial driver opens."""

    def open_camera(self, settings: BaslerSettings) -> EmulatedCamera:
        """Open the camera on the region of `settings`, by default the whole sensor.

        Raises `DeviceError` if the region exceeds the sensor.
        """
        rows, columns = (size // settings.binning for size in self.bench.sensor.shape)
        max_height, max_width = rows - settings.offset_y, columns - settings.offset_x
        height, width = settings.height or max_height, settings.width or max_width
        if not (0 < height <= max_height and 0 < width <= max_width):
            raise DeviceError(
                f"The camera region does not fit the simulated sensor's {rows} rows and {columns} "
                "columns. Change height, width or the offsets in the rig file."
            )
        region = settings.model_copy(update={"height": height, "width": width})
        format_frame = partial(_format_frame, region)

        def render_frame(applied: CameraSettings) -> NDArray[np.uint16]:
            return format_frame(self.bench.expose_frame(applied.exposure_us, applied.gain_db))

        wrap_camera = partial(WiredInstantCamera, bench=self.bench, format_frame=format_frame)
        return EmulatedCamera(region, render_frame, wrap_camera)

    def drop_link(self) -> None:
        """Close the aperture's connection. A driver may connect again."""
        self._listener.drop_connection()

    def close(self) -> None:
        """Stop the aperture's server."""
        self._listener.close()

    def _handle_bytes(self, request: bytes) -> bytes:
        time.sleep(len(request) * self._byte_duration_s)
        if self.silent:
            return b""
        if self.garbled_requests > 0:
            self.garbled_requests -= 1
            request = _flip_bit(request)
        reply = self._server.handle_bytes(request)
        if reply and self.garbled_replies > 0:
            self.garbled_replies -= 1
            reply = _flip_bit(reply)
        time.sleep(len(reply) * self._byte_duration_s)
        return reply


def _format_frame(region: BaslerSettings, frame: NDArray[np.uint16]) -> NDArray[np.uint16]:
    """Apply binning, region and bit depth, which pylon's emulator does not to injected pixels."""
    if (binning := region.binning) > 1:
        rows, columns = (size // binning for size in frame.shape)
        blocks = frame[: rows * binning, : columns * binning].reshape(rows, binning, columns, -1)
        frame = blocks.sum(axis=(1, 3)).clip(0, 2**BIT_DEPTH - 1).astype(np.uint16)
    frame = frame[region.offset_y :, region.offset_x :][: region.height, : region.width]
    shift = BIT_DEPTH - region.bit_depth
    return frame >> np.uint16(shift) if shift else frame


def _flip_bit(data: bytes) -> bytes:
    damaged = bytearray(data)
    damaged[len(data) // 2] ^= 0x10
    return bytes(damaged)
