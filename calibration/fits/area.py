"""The illuminated area of the sensor, and the largest rectangle inside a region."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from calibration.encoding import Array
from calibration.fits.images import compute_bright_level
from calibration.polynomial import make_lattice
from calibration.resampling import compute_block_mean

MIN_LIT_FRACTION = 0.25
"""Below this fraction of the bright level, a pixel counts as outside the aperture's image."""


@dataclass(frozen=True, eq=False)
class LitArea:
    """Which `block` x `block` squares of the sensor are lit at the reference wavelength."""

    blocks: Array
    block: int

    @classmethod
    def from_image(cls, image: NDArray) -> Self:
        """Segment the image of an open aperture or a fixed mask, closing dark cells and dust."""
        block = math.ceil(max(image.shape) / 512)
        downsampled = compute_block_mean(image, block)
        kernel_size = max(9, min(downsampled.shape) // 20) | 1
        bright = np.pad(
            downsampled > MIN_LIT_FRACTION * compute_bright_level(downsampled), kernel_size
        )
        closed = ndimage.minimum_filter(ndimage.maximum_filter(bright, kernel_size), kernel_size)
        return cls(
            ndimage.binary_fill_holes(closed)[kernel_size:-kernel_size, kernel_size:-kernel_size],
            block,
        )

    @property
    def bounding_box(self) -> tuple[NDArray, NDArray]:
        """The first and the last lit (row, column)."""
        lit = np.argwhere(self.blocks)
        return lit.min(axis=0) * self.block, (lit.max(axis=0) + 1) * self.block - 1

    def contains_points(self, points: NDArray) -> NDArray[np.bool_]:
        """Return whether each sensor point (..., 2) is illuminated."""
        index = np.clip(np.floor((points + 0.5) / self.block), -1, self.blocks.shape).astype(int)
        return np.pad(self.blocks, 1)[index[..., 0] + 1, index[..., 1] + 1]

    def select_tiles(self, side: int, count: int) -> NDArray[np.intp]:
        """Return the top left pixels of up to count x count evenly spaced, fully lit squares."""
        low, high = self.bounding_box
        margin = (high - low) / 64
        corners = np.round(make_lattice(low + margin, high - margin - side + 1, count)).astype(
            np.intp
        )
        probes = make_lattice((-1, -1), (side, side), 5)
        return corners[self.contains_points(corners[:, None] + probes).all(axis=1)]


def find_largest_rectangle(allowed: NDArray[np.bool_]) -> tuple[int, int, int, int]:
    """Return top, left, rows and columns of the largest rectangle of True; zeros if there is none.

    Only the longest run of each row is considered, which is exact for convex regions.
    """
    column_indices = np.arange(allowed.shape[1])
    runs = column_indices - np.maximum.accumulate(np.where(allowed, -1, column_indices), axis=1)
    stops = runs.argmax(axis=1) + 1
    starts = stops - runs.max(axis=1)
    largest = (0, 0, 0, 0)
    for top in range(len(allowed)):
        lefts = np.maximum.accumulate(starts[top:])
        widths = np.minimum.accumulate(stops[top:]) - lefts
        last = int(np.argmax(widths * np.arange(1, len(widths) + 1)))
        if widths[last] * (last + 1) > largest[2] * largest[3]:
            largest = (top, int(lefts[last]), last + 1, int(widths[last]))
    return largest
