"""The direct least-squares solution of a scan, with no prior."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_RIDGE = 1e-4
_MIN_VALID_FRACTION = 0.25
"""A voxel is NaN if its valid readings carry less than this fraction of its masks' energy."""


def solve_scan(
    frames: NDArray[np.floating], masks: NDArray[np.floating], step: int
) -> NDArray[np.float32]:
    """Return the cube (H, W, bands) of `frames` (shots, H, W + step * (bands - 1)).

    `masks` has shape (shots, H, W). The last shot must be all off; subtracting it removes leakage
    and stray light. Sensor pixel (r, c) sees only the voxels (r, c - step * b, b), so each pixel is
    an independent least-squares problem with one equation per shot. A voxel without valid readings
    is interpolated from the adjacent rows if those are valid, and is NaN otherwise.
    """
    readings = (frames[:-1] - frames[-1]).astype(np.float32)
    transmissions = (masks[:-1] - masks[-1]).astype(np.float32)
    height, width = transmissions.shape[1:]
    dispersion_px = readings.shape[2] - width
    bands = np.arange(dispersion_px // step + 1)
    sensor_columns = np.arange(width)[:, None] + step * bands
    cube = np.empty((height, width, len(bands)), np.float32)
    for row in range(height):
        padded = np.pad(transmissions[:, row].T, ((dispersion_px, dispersion_px), (0, 0)))
        is_valid = np.isfinite(readings[:, row].T)
        windows = sliding_window_view(padded, dispersion_px + 1, axis=0)[..., ::-step]
        system = windows * is_valid[..., None]
        transposed = system.transpose(0, 2, 1)
        normal_matrix = transposed @ system
        valid_energy = normal_matrix[sensor_columns, bands, bands]
        total_energy = np.square(transmissions[:, row]).sum(axis=0)
        normal_matrix[:, bands, bands] += _RIDGE * total_energy.mean() + np.finfo(np.float32).eps
        rhs = transposed @ np.where(is_valid, readings[:, row].T, 0)[..., None]
        solution = np.linalg.solve(normal_matrix, rhs)[sensor_columns, bands, 0]
        is_determined = valid_energy > _MIN_VALID_FRACTION * total_energy[:, None]
        cube[row] = np.where(is_determined, solution, np.nan)
    is_missing = np.isnan(cube[1:-1])
    cube[1:-1][is_missing] = (cube[:-2][is_missing] + cube[2:][is_missing]) / 2
    return cube
