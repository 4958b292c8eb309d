"""The exception type of this package."""


class CalibrationError(Exception):
    """A calibration cannot be read, applied or measured. The message names cause and remedy."""
