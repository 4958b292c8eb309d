"""Measurements that test whether a calibration is still valid."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from calibration import Calibration
from calibration.fits.line import match_line
from instrument.core.measurement import Shot
from instrument.pipeline.protocols import CubeReconstructor
from recon.physics.agreement import agreement
from recon.physics.forward import measure

_MIN_ESTIMATE_COUNT = 3
_MAX_MASK_RMS = 0.12
"""Broadband light smears the mask, so its RMS difference from the prediction exceeds this."""


@dataclass(frozen=True)
class Drift:
    """A drift in sensor pixels. `margin_px` is half the 95 % confidence interval of `mean_px`.

    `worst_px` is the 90th percentile over the field: a rotated or refocused bench has a mean of 0.
    """

    mean_px: float
    margin_px: float
    worst_px: float

    @classmethod
    def from_estimates(cls, estimates_px: NDArray) -> Self | None:
        """Combine estimates (shots, regions), NaN allowed. Returns None for under 3 regions."""
        means_px = np.nanmean(estimates_px[:, np.isfinite(estimates_px).any(axis=0)], axis=0)
        count = len(means_px)
        if count < _MIN_ESTIMATE_COUNT:
            return None
        margin_px = stdtrit(count - 1, 0.975) * means_px.std(ddof=1) / np.sqrt(count)
        worst_px = np.quantile(np.abs(means_px), 0.9)
        return cls(float(means_px.mean()), float(margin_px), float(worst_px))


def measure_scene_drift(frames: NDArray, masks: NDArray, calibration: Calibration) -> Drift | None:
    """Measure the drift across the dispersion, positive down the cube's rows, in 3 x 3 regions.

    Returns None if too few regions show their mask.
    """
    height, width = masks.shape[1:]
    dispersion_px = frames.shape[2] - width
    estimates_px = np.full((len(frames), 3, 3), np.nan)
    for shot_index, row_index, column_index in product(*map(range, estimates_px.shape)):
        rows = slice(row_index * height // 3, (row_index + 1) * height // 3)
        left, right = column_index * width // 3, (column_index + 1) * width // 3
        result = agreement(
            frames[shot_index, rows, left : right + dispersion_px],
            masks[shot_index, rows, left:right],
            calibration.step,
        )
        if result.verdict == "agrees":
            offset_px = result.row_offset * calibration.grid.pixel_px
            estimates_px[shot_index, row_index, column_index] = offset_px
    return Drift.from_estimates(estimates_px.reshape(len(frames), -1))


def measure_line_drift(
    shot: Shot, calibration: Calibration, line_nm: float
) -> list[Drift | None] | None:
    """Measure the drift across the dispersion and towards red.

    Returns None unless `shot` shows a tile that is lit by the one line `line_nm`.
    """
    count_rate = calibration.dark.compute_count_rate(shot.frame, shot.exposure_us, shot.gain_db)
    match = match_line(calibration, count_rate, shot.pattern, line_nm)
    if match is None or match.mask_rms > _MAX_MASK_RMS:
        return None
    return [Drift.from_estimates(residuals[None]) for residuals in match.residuals_px.T]


def compute_held_out_error(
    frames: NDArray, masks: NDArray, reconstructor: CubeReconstructor
) -> float:
    """Return the relative RMS error with which the other shots' cube predicts the last frame."""
    cube = reconstructor(frames[:-1], masks[:-1])
    predicted = measure(cube, masks[-1:], reconstructor.step)[0]
    return float(np.sqrt(np.nanmean((predicted - frames[-1]) ** 2) / np.nanmean(frames[-1] ** 2)))
