"""Intermediate results of a calibration run, saved after each step so that it can resume."""

from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from calibration import encoding
from calibration.dark import DarkModel
from calibration.devices import ApertureRecord, CameraRecord
from calibration.encoding import Array
from calibration.errors import CalibrationError
from calibration.fits.area import LitArea
from calibration.geometry import CubeGrid, Geometry
from calibration.mask import MaskModel
from calibration.model import Calibration
from calibration.options import CalibrationOptions
from calibration.polynomial import Polynomial2D
from calibration.report import StepReport

T = TypeVar("T")

_KIND = "calibration-progress"


@dataclass(frozen=True, eq=False)
class CalibrationState:
    """Results so far. Each field after `reports` is set by the step named beside it.

    The field names are the keys of `progress.json`.
    """

    procedure: CalibrationOptions
    camera: CameraRecord
    aperture: ApertureRecord
    finished: bool = False
    reports: tuple[StepReport, ...] = ()
    dark: DarkModel | None = None  # dark
    settle_s: float = 0.0  # settle
    inverted: bool = False  # settle
    sensor_to_mirror: Polynomial2D | None = None  # map, at the reference wavelength
    lit: LitArea | None = None  # map
    mask: MaskModel | None = None  # mask
    feature_px: float = 0.0  # mask: the smallest feature that the aperture can switch
    geometry: Geometry | None = None  # dispersion
    extra_blur: tuple[tuple[float, float], ...] = ()  # dispersion
    dead: Array | None = None  # stray
    grid: CubeGrid | None = None  # field

    @classmethod
    def from_bytes(cls, data: bytes, source: str) -> Self:
        """Parse a progress file. Raises `CalibrationError`, naming `source`, if it is invalid."""
        return encoding.decode_record(_KIND, cls, data, source)[0]

    def to_bytes(self) -> bytes:
        """Serialize the state as a progress file."""
        return encoding.encode_record(_KIND, self)

    @property
    def mask_model(self) -> MaskModel:
        """The mask model, including the wavelength-dependent blur."""
        return replace(require_result(self.mask), extra_blur=self.extra_blur)

    def to_calibration(self, created_utc: str) -> Calibration:
        """Assemble the calibration. Raises `CalibrationError` if a step's result is missing."""
        dark = require_result(self.dark)
        return Calibration(
            created_utc=created_utc,
            camera=self.camera,
            aperture=self.aperture,
            dark=replace(dark, defects=np.union1d(dark.defects, require_result(self.dead))),
            settle_s=self.settle_s,
            geometry=require_result(self.geometry),
            grid=require_result(self.grid),
            mask=self.mask_model,
            steps=self.reports,
        )


def require_result(value: T | None) -> T:
    """Return `value`, the result of a previous step. Raises `CalibrationError` if it is None."""
    if value is None:
        raise CalibrationError("A previous step has no result. Run the calibration steps in order.")
    return value
