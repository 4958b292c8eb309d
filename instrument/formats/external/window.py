"""Maps sensor pixels to the grid of the reconstruction, whose step is a whole number of pixels.

Positions are columns in canonical orientation, where redder light lands to the right.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from calibration.resampling import CubicInterpolator
from instrument.formats.external.mask_layout import Direction
from instrument.formats.limits import FormatError

_LIT_FRACTION = 0.1


@dataclass(frozen=True)
class SensorWindow:
    """The part of the frames that the field illuminates.

    A fractional `step` is stretched to the next whole number: frames, masks and side image are
    interpolated along the dispersion, and the cube is interpolated back.
    """

    direction: Direction
    step: float
    band_count: int
    field_width: int
    rows: slice = field(default_factory=lambda: slice(None))
    frame_start: int = 0
    """The column on which the field's first column lands in the bluest band."""
    is_cut: tuple[bool, bool] = (False, False)
    """Whether light also arrives from before the field's first column, and from after its last."""

    @property
    def grid_step(self) -> int:
        """The step on the reconstruction grid."""
        return math.ceil(self.step)

    @property
    def scale(self) -> float:
        """Grid columns per sensor column."""
        return self.grid_step / self.step

    @property
    def grid_width(self) -> int:
        """The width of the field on the reconstruction grid."""
        return math.ceil(round((self.field_width - 1) * self.scale, 6)) + 1

    def resample_field(self, images: np.ndarray, start: float = 0) -> np.ndarray:
        """Return the field from `start` of (..., rows, columns) images, in file orientation."""
        oriented = self.direction.to_canonical_orientation(images)[..., self.rows, :]
        positions = start + np.arange(self.grid_width) / self.scale
        return self.direction.to_file_orientation(self._sample_grid(oriented, positions))

    def resample_frames(self, frames: np.ndarray) -> np.ndarray:
        """Return float (shots, rows, columns) `frames` on the grid, in file orientation.

        Readings beyond the sensor, and those with light from outside the field, are NaN.
        """
        oriented = self.direction.to_canonical_orientation(frames)[..., self.rows, :]
        dispersion_px = self.grid_step * (self.band_count - 1)
        positions = self.frame_start + np.arange(self.grid_width + dispersion_px) / self.scale
        is_invalid = (positions < -0.5) | (positions > oriented.shape[-1] - 1 + (self.scale != 1))
        is_invalid[: dispersion_px * self.is_cut[0]] = True
        is_invalid[self.grid_width :] |= self.is_cut[1]
        resampled = np.where(is_invalid, np.float32("nan"), self._sample_grid(oriented, positions))
        return self.direction.to_file_orientation(resampled)

    def restore_cube(self, array: np.ndarray) -> np.ndarray:
        """Return an (H, W, bands) array on sensor pixels, without the edges that `is_cut` costs."""
        first, last = (math.ceil(self.step * (self.band_count - 1)) * cut for cut in self.is_cut)
        positions = np.arange(first, self.field_width - last) * self.scale
        bands = self.direction.to_canonical_orientation(np.moveaxis(array, 2, 0))
        restored = _sample_columns(bands, np.round(positions) if array.dtype == bool else positions)
        return np.ascontiguousarray(np.moveaxis(self.direction.to_file_orientation(restored), 0, 2))

    def _sample_grid(self, images: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return (_sample_columns if self.scale == 1 else _stretch_columns)(images, positions)


def find_lit_bounds(masks: np.ndarray, description: str) -> list[tuple[int, int]]:
    """Return the (start, stop) rows and columns that whole-sensor (..., rows, columns) masks light.

    A bound is one pixel beyond the image where the lit area reaches the edge.
    Raises `FormatError` if the images have no contrast.
    """
    image = masks.reshape(-1, *masks.shape[-2:]).max(axis=0).astype(np.float32)
    closed_value, open_value = np.percentile(image, [5, 99.9])
    noise = np.median(image[image <= np.percentile(image, 25)]) - closed_value
    is_open = image > closed_value + max(_LIT_FRACTION * (open_value - closed_value), 12 * noise)
    if not is_open.any():
        is_open = image > (closed_value + open_value) / 2
    if not is_open.any():
        raise FormatError(f"{description} is uniform, so it is not an image of a mask.")
    bounds = []
    for counts in (is_open.sum(axis=1), is_open.sum(axis=0)):
        first, last = np.flatnonzero(counts > _LIT_FRACTION * counts.max())[[0, -1]].tolist()
        bounds.append((first - (first == 0), last + 1 + (last + 1 == len(counts))))
    return bounds


def _stretch_columns(images: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Evaluate a quadratic B-spline over the columns at `positions`, skipping NaN of low weight.

    Each band meets the pixels at another phase. This kernel's blur hardly depends on the phase,
    so one mask fits all bands, and it is non-negative, so a mask stays within 0..1.
    """
    nearest = np.round(positions).astype(np.intp)
    t = (positions - nearest).astype(np.float32)
    total, total_weight = np.zeros((2, *images.shape[:-1], len(positions)), np.float32)
    for offset, weight in ((-1, (0.5 - t) ** 2 / 2), (0, 0.75 - t**2), (1, (0.5 + t) ** 2 / 2)):
        taps = images.take(nearest + offset, axis=-1, mode="clip").astype(np.float32)
        total += weight * np.nan_to_num(taps)
        total_weight += weight * ~np.isnan(taps)
    return total / np.where(total_weight > 0.9, total_weight, np.float32("nan"))


def _sample_columns(images: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolate (..., rows, columns) at column `positions`, repeating the edge columns."""
    positions = np.clip(np.round(positions, 6), 0, images.shape[-1] - 1)
    if (positions % 1 == 0).all():
        return images[..., positions.astype(np.intp)]
    row_count, column_count = images.shape[-2:]
    coordinates = np.stack(np.meshgrid(np.arange(row_count), positions, indexing="ij")) + 2
    interpolate = CubicInterpolator(coordinates, (row_count + 4, column_count + 4))
    planes = images.reshape(-1, row_count, column_count).astype(np.float32, copy=False)
    sampled = np.stack([interpolate(np.pad(plane, 2, "edge")) for plane in planes])
    return sampled.reshape(*images.shape[:-1], len(positions))
