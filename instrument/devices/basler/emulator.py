"""The Basler driver on pylon's camera emulator, with injected frames."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from typing_extensions import override

from instrument.devices.basler.binding import pylon
from instrument.devices.basler.camera import BaslerCamera
from instrument.devices.basler.failures import translate_pylon_errors
from instrument.devices.basler.settings import BaslerSettings
from instrument.devices.interfaces import CameraSettings
from instrument.errors import DeviceError

FrameRenderer = Callable[[CameraSettings], NDArray[np.uint16]]
"""Called before each software trigger. Returns a frame of `info.shape`, in counts."""

_FILE_NAMES = ("a.tiff", "b.tiff")  # the emulator caches a single file, but rereads a directory


class EmulatedCamera(BaslerCamera):
    """A camera whose software-triggered frames pass through pylon and the real driver.

    `wrap_camera` may replace the `pylon.InstantCamera` with a proxy that adds trigger inputs.
    """

    def __init__(
        self,
        settings: BaslerSettings,
        render_frame: FrameRenderer,
        wrap_camera: Callable[[Any], Any] = lambda camera: camera,
    ) -> None:
        self._render_frame = render_frame
        self._directory = tempfile.TemporaryDirectory(prefix="cassi-camera-")
        os.environ["PYLON_CAMEMU"] = "1"
        with translate_pylon_errors(settings.transport):
            layer = pylon.TlFactory.GetInstance().CreateTl("BaslerCamEmu")
            camera = pylon.InstantCamera(layer.CreateDevice(layer.EnumerateDevices()[0]))
            # The emulator has no GigE nodes, and its block IDs are those of a USB camera.
            super().__init__(wrap_camera(camera), settings.model_copy(update={"transport": "usb"}))
            self._pixel_offset = self._create_files()
            camera.ImageFileMode.Value = "On"
            camera.ImageFilename.Value = self._directory.name

    def fail_grabs(self, count: int) -> None:
        """Make the next `count` frames arrive incomplete."""
        self._camera.ForceFailedBufferCount.Value = count
        self._camera.ForceFailedBuffer.Execute()

    def unplug(self) -> None:
        """Simulate the removal of the camera's cable."""
        self._camera.FirePnPCallback.Execute()

    @override
    def close(self) -> None:
        super().close()
        self._directory.cleanup()

    def _create_files(self) -> int:
        """Write blank TIFF files and return the offset of their pixels, which frames overwrite."""
        for name in _FILE_NAMES:
            path = Path(self._directory.name, name)
            extent = tifffile.imwrite(
                path, shape=self._full_shape, dtype=np.uint16, returnoffset=True
            )
        assert extent is not None
        return extent[0]

    @override
    def _execute_trigger(self) -> None:
        frame = self._render_frame(self._settings)
        top_aligned = np.left_shift(frame, 16 - self.info.bit_depth, dtype=np.uint16, order="C")
        try:
            for name in _FILE_NAMES:
                with Path(self._directory.name, name).open("r+b") as file:
                    file.seek(self._pixel_offset)
                    file.write(top_aligned.data)
        except OSError as error:
            raise DeviceError(
                f"The simulated camera cannot write to {self._directory.name}: {error.strerror}. "
                "Free some space there."
            ) from error
        super()._execute_trigger()
