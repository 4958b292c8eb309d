"""Exposure limits of rectified frames, shared by acquisition and the pipeline."""

import numpy as np
from numpy.typing import NDArray

from calibration import Calibration
from calibration.resampling import compute_block_mean

BLOCK_SIZE = 8
MAX_INVALID_FRACTION = 0.25

_MIN_CONTRAST = 0.003
"""The range of the block means, as a fraction of full scale at a gain of 0 dB."""


def compute_min_contrast(exposure_us: float, calibration: Calibration) -> float:
    """Return the contrast in counts/ms below which a frame of `exposure_us` is dark."""
    return _MIN_CONTRAST * calibration.camera.saturation * 1000 / exposure_us


def compute_contrast(frame: NDArray[np.float32]) -> float:
    """Return the range of the block means of `frame`, or infinity if no block is valid."""
    block_means = compute_block_mean(frame, BLOCK_SIZE)
    valid_means = block_means[np.isfinite(block_means)]
    return float(np.ptp(valid_means)) if valid_means.size else np.inf


def is_dark(frame: NDArray[np.float32], exposure_us: float, calibration: Calibration) -> bool:
    """Return whether `frame` (counts/ms) is too dark to confirm a mask or to reconstruct.

    The test is on contrast and not on level, because the dark level can drift.
    """
    return compute_contrast(frame) < compute_min_contrast(exposure_us, calibration)


def is_saturated(frame: NDArray[np.float32]) -> bool:
    """Return whether more than `MAX_INVALID_FRACTION` of the readings in `frame` are NaN."""
    return bool(np.count_nonzero(np.isnan(frame)) > MAX_INVALID_FRACTION * frame.size)
