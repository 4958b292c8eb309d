"""A camera of a Micro-Manager configuration."""

import re
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import NDArray

from instrument.devices.drivers import Driver
from instrument.devices.interfaces import CameraInfo, CameraSettings
from instrument.devices.micro_manager.core import Core, CoreDevice, diagnose_core, open_core
from instrument.devices.micro_manager.settings import MicroManagerCameraSettings
from instrument.errors import DeviceError

_DEFAULT_EXPOSURE_RANGE_MS = (0.01, 10_000.0)
"""For an adapter that states no limits. The lower one also replaces a stated limit of 0."""
_DEFAULT_GAIN_RANGE_DB = (0.0, 24.0)
_MAX_PADDING_BITS = 6


class MicroManagerCamera(CoreDevice):
    """A monochrome camera, read by software-triggered snaps. Failures raise `DeviceError`."""

    def __init__(
        self,
        settings: MicroManagerCameraSettings,
        core_context: AbstractContextManager[Core] | None = None,
    ) -> None:
        self._settings = settings
        super().__init__(core_context or open_core(settings))

    def configure(self, exposure_us: float, gain_db: float) -> CameraSettings:
        """Apply the nearest exposure and gain that the camera allows, and read them back."""
        core, label, gain_property = self._core, self._label, self._settings.gain_property
        with self._guard_call(f"set {label} to {exposure_us:g} us and {gain_db:g} dB"):
            core.setExposure(float(np.clip(exposure_us, *self.info.exposure_range_us)) / 1000)
            if gain_property:
                gain_db = float(np.clip(gain_db, *self.info.gain_range_db))
                core.setProperty(label, gain_property, gain_db)
            core.waitForDevice(label)
            applied_db = float(core.getProperty(label, gain_property)) if gain_property else 0.0
            return CameraSettings(1000 * float(core.getExposure()), applied_db)

    def grab(self) -> NDArray[np.uint16]:
        """Expose and return one frame of `info.shape`, in counts of `info.bit_depth` bits."""
        with self._guard_call(f"snap an image with {self._label}"):
            self._core.snapImage()
            frame = np.array(self._core.getImage(), np.uint16)
        full_scale, peak = 2**self.info.bit_depth - 1, int(frame.max())
        if frame.shape != self.info.shape or peak > full_scale:
            raise DeviceError(
                f"{self._label} gave a frame of shape {frame.shape} with values up to {peak}, but "
                f"{self.info.shape} and at most {full_scale} are expected. Correct bit_depth in "
                "the rig file, and reconnect."
            )
        if 0 < full_scale - peak < 2**_MAX_PADDING_BITS:
            # Left-aligned data, such as 12 bits in 16, clips below full scale.
            used_bits = int(np.bitwise_or.reduce(frame, axis=None))
            if full_scale - peak < (used_bits & -used_bits):
                frame[frame == peak] = full_scale
        return frame

    def _initialize(self) -> None:
        core, settings = self._core, self._settings
        self._label = label = self._select_label(settings.device, core.getCameraDevice(), "Camera")
        core.setCameraDevice(label)
        channel_count = core.getNumberOfComponents() * core.getNumberOfCameraChannels()
        if channel_count != 1 or core.getBytesPerPixel() > 2:
            raise DeviceError(
                f"{label} gives {channel_count} channels in {core.getBytesPerPixel()} bytes per "
                "pixel, but a monochrome camera with 8 or 16 bits is needed. Set its pixel type "
                "in the configuration's System/Startup preset."
            )
        self._set_region()
        offset_x, offset_y, *_ = core.getROI()
        model = f"{core.getDeviceName(label)} {self._read_property(label, 'CameraName') or ''}"
        gain_range_db = (0.0, 0.0)
        if settings.gain_property:
            core.getProperty(label, settings.gain_property)  # raises if there is none
            gain_range_db = self._read_limits(settings.gain_property) or _DEFAULT_GAIN_RANGE_DB
        elif gain := self._read_property(label, "Gain"):
            # Frames are not divided by this gain, so a calibration holds for its value only.
            model = f"{model.strip()} at gain {gain}"
        min_ms, max_ms = self._read_limits("Exposure") or _DEFAULT_EXPOSURE_RANGE_MS
        binning = re.search(r"\d+", self._read_property(label, "Binning") or "")
        black_level = re.fullmatch(r"-?\d+(\.\d*)?", self._read_property(label, "Offset") or "")
        self.info = CameraInfo(
            model=model.strip(),
            serial=self._read_serial(label),
            shape=(core.getImageHeight(), core.getImageWidth()),
            offset=(offset_y, offset_x),
            binning=int(binning[0]) if binning else 1,
            bit_depth=settings.bit_depth or min(core.getImageBitDepth(), 16),
            exposure_range_us=(1000 * (min_ms or _DEFAULT_EXPOSURE_RANGE_MS[0]), 1000 * max_ms),
            gain_range_db=gain_range_db,
            black_level=float(black_level[0]) if black_level else None,
        )

    def _set_region(self) -> None:
        core, settings = self._core, self._settings
        left, top = settings.offset_x, settings.offset_y
        core.clearROI()
        if left or top or settings.width or settings.height:
            rows, columns = core.getImageHeight(), core.getImageWidth()
            height, width = settings.height or rows - top, settings.width or columns - left
            if not (0 < height <= rows - top and 0 < width <= columns - left):
                raise DeviceError(
                    f"The camera region does not fit the sensor's {rows} rows and {columns} "
                    "columns. Change height, width or the offsets in the rig file."
                )
            core.setROI(left, top, width, height)

    def _read_limits(self, name: str) -> tuple[float, float] | None:
        core, label = self._core, self._label
        if not (core.hasProperty(label, name) and core.hasPropertyLimits(label, name)):
            return None
        return core.getPropertyLowerLimit(label, name), core.getPropertyUpperLimit(label, name)


DRIVER = Driver(
    "a camera of a Micro-Manager configuration",
    MicroManagerCameraSettings,
    MicroManagerCamera,
    diagnose=diagnose_core,
)
