"""Fit of the flat plane, in which each wavelength is a uniform shift along the rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from calibration.fits.images import compute_robust_std
from calibration.polynomial import Polynomial2D, compute_monomials, make_lattice

Track = tuple[NDArray, NDArray]
"""Sensor points (N, 2) at the reference wavelength, and their shifts (N, 2) at another."""


@dataclass(frozen=True, eq=False)
class FlatPlaneFit:
    """The fitted map, the shift of each track, and the residual."""

    flat_to_sensor: Polynomial2D
    shifts_px: NDArray
    """The shift of each track along the flat plane's rows."""
    rms_px: float
    """The RMS residual of the inliers."""


def fit_flat_plane(
    tracks: Sequence[Track], axis: NDArray, box: tuple[NDArray, NDArray]
) -> FlatPlaneFit:
    """Fit the flat plane over a `box` on the sensor. `axis` is a unit vector, roughly towards red.

    With u along `axis` and v across it, flat = (v + u Q, u + u P) for quadratics P and Q. Both are
    linear in the constraint that each track be one shift along u. P(0, 0) = 0 fixes the unit.
    """
    starts = np.concatenate([points for points, _ in tracks])
    ends = starts + np.concatenate([shifts for _, shifts in tracks])
    track_indicator = np.repeat(np.eye(len(tracks)), [len(points) for points, _ in tracks], axis=0)
    centre, scale = (box[0] + box[1]) / 2, float(np.max(box[1] - box[0]) / 2)
    rotation = np.array([[axis[1], -axis[0]], axis])

    def rotate_points(points: NDArray) -> tuple[NDArray, NDArray]:
        vu = (points - centre) @ rotation.T
        return vu, vu[:, 1:] * compute_monomials(vu / scale, 2)

    (start, start_terms), (end, end_terms) = rotate_points(starts), rotate_points(ends)
    displacements, terms = end - start, end_terms - start_terms
    along_terms = np.hstack([terms[:, 1:], -track_indicator])
    inliers = np.ones(len(displacements), bool)
    for _ in range(3):
        across = np.linalg.lstsq(terms[inliers], -displacements[inliers, 0])[0]
        along = np.linalg.lstsq(along_terms[inliers], -displacements[inliers, 1])[0]
        residuals = displacements + np.stack([terms @ across, along_terms @ along], axis=-1)
        inliers = np.hypot(*residuals.T) <= max(6 * compute_robust_std(residuals[inliers]), 0.05)
    stretch, shifts = np.split(along, [terms.shape[1] - 1])
    pixels = make_lattice(*box, 15)
    flat, terms = rotate_points(pixels)
    flat += np.stack([terms @ across, terms[:, 1:] @ stretch], axis=-1)
    rms_px = float(np.sqrt(np.mean(np.sum(residuals[inliers] ** 2, axis=1))))
    return FlatPlaneFit(Polynomial2D.fit(flat, pixels, degree=5), shifts, rms_px)
