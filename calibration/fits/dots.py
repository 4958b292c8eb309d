"""A lattice of binary-coded dots on the aperture, and their detection on the sensor."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, spatial

from calibration.fits.images import compute_bright_level, compute_robust_std, extract_windows
from calibration.polynomial import Polynomial2D


class DotLattice:
    """A lattice of about twenty dots across the smaller of the aperture and the sensor."""

    def __init__(self, mirror_shape: tuple[int, int], sensor_shape: tuple[int, int]) -> None:
        side = min(mirror_shape)
        min_pitch = 12 if side >= 96 else 3
        self.pitch = max(min_pitch, round(math.sqrt(side * min(side, *sensor_shape)) / 20))
        self._size, self._mirror_shape = self.pitch // 3, mirror_shape
        self._counts = [length // self.pitch for length in mirror_shape]
        self._starts = [
            (length - (count - 1) * self.pitch - self._size) // 2 + self.pitch * np.arange(count)
            for length, count in zip(mirror_shape, self._counts, strict=True)
        ]
        corners = np.stack(np.meshgrid(*self._starts, indexing="ij"), axis=-1).reshape(-1, 2)
        self.centres = corners + (self._size - 1) / 2

    def create_patterns(self) -> list[NDArray[np.bool_]]:
        """Return the pattern of all dots, then for each index bit the dots that have it set."""
        indices = np.arange(len(self.centres)).reshape(self._counts)
        bits = [indices >> bit & 1 == 1 for bit in range((indices.size - 1).bit_length())]
        return [self._draw_dots(is_displayed) for is_displayed in (indices >= 0, *bits)]

    def _draw_dots(self, is_displayed: NDArray) -> NDArray[np.bool_]:
        pattern = np.zeros(self._mirror_shape, bool)
        mirrors = [(starts[:, None] + np.arange(self._size)).ravel() for starts in self._starts]
        pattern[np.ix_(*mirrors)] = is_displayed.repeat(self._size, 0).repeat(self._size, 1)
        return pattern


def find_dots(image: NDArray) -> NDArray[np.float64]:
    """Return the centroids (N, 2) of whole dots in an image that is 0 between them, NaN unlit."""
    labels, count = ndimage.label(image > compute_bright_level(image) / 2)
    if count < 4:
        return np.zeros((0, 2))
    pixels = np.nonzero(labels)
    dot_indices = labels[pixels] - 1
    areas = np.bincount(dot_indices)
    centres = np.stack([np.bincount(dot_indices, axis) / areas for axis in pixels], axis=-1)
    median_area = np.median(areas[dot_indices])
    centres = centres[(areas > median_area / 2) & (areas < median_area * 2)]
    if len(centres) < 4:
        return np.zeros((0, 2))
    radius = float(np.median(spatial.KDTree(centres).query(centres, 2)[0][:, 1])) / 2
    side = 2 * math.ceil(radius) + 1
    corners = np.round(centres).astype(int) - side // 2
    inside = np.all((corners >= 0) & (corners + side <= image.shape), axis=1)
    if not inside.any():
        return np.zeros((0, 2))
    corners, local_centres = corners[inside], (centres - corners)[inside]
    windows, axis = extract_windows(image, corners, side), np.arange(side, dtype=np.float32)
    for _ in range(2):
        distance = np.hypot(
            axis[:, None] - local_centres[:, :1, None], axis - local_centres[:, None, 1:]
        )
        weighted = np.where(distance < radius, windows, 0) * np.clip(radius - distance, 0, 1)
        local_centres = np.stack([weighted.sum(2) @ axis, weighted.sum(1) @ axis], axis=-1)
        local_centres /= weighted.sum((1, 2))[:, None]
    return (corners + local_centres)[~np.isnan(local_centres[:, 0])]


def decode_indices(centres: NDArray, dots: NDArray, bits: Sequence[NDArray]) -> NDArray[np.intp]:
    """Return each dot's index from the images of its `bits`, or -1 if a bit is ambiguous."""
    corners = np.round(centres).astype(int) - 1
    on_level, *levels = (
        np.nansum(extract_windows(image, corners, 3), axis=(1, 2)) for image in (dots, *bits)
    )
    fractions = np.array(levels) / on_level
    indices = 2 ** np.arange(len(bits)) @ (fractions > 0.5)
    return np.where(np.all(np.abs(fractions - 0.5) > 0.2, axis=0), indices, -1)


def fit_map(pixels: NDArray, mirrors: NDArray) -> tuple[Polynomial2D, NDArray, NDArray[np.bool_]]:
    """Fit the map from sensor `pixels` (N, 2) to `mirrors` (N, 2), rejecting outliers.

    Returns the map, the residuals (N, 2) in pixels and the inlier mask (N,). The degree rises with
    each rejection round, to one that covers keystone, smile and lens distortion.
    """
    inliers = np.ones(len(pixels), bool)
    max_degree = 4 if len(pixels) >= 100 else 3
    for degree in (1, 1, 2, max_degree, max_degree):
        mapping = Polynomial2D.fit(pixels[inliers], mirrors[inliers], degree)
        to_pixels = np.linalg.pinv(mapping.compute_jacobian(mapping.centre))
        residuals = (mirrors - mapping(pixels)) @ to_pixels.T
        distances = np.hypot(*(residuals - np.median(residuals, axis=0)).T)
        inliers = distances <= max(6 * compute_robust_std(residuals[inliers]), 0.05)
    return mapping, residuals, inliers
