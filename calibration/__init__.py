"""The calibration file, its application to frames and masks, and the steps that measure it."""

from calibration.errors import CalibrationError
from calibration.model import Calibration

__all__ = ["Calibration", "CalibrationError"]
