"""The orientation of another bench's images, and the axes and scale of its mask arrays."""

import math
from enum import StrEnum

import numpy as np

from instrument.formats.limits import FormatError

ImageShape = tuple[int, ...]  # rows and columns


class Direction(StrEnum):
    """Where redder light lands on the frame."""

    RIGHT = "right"
    LEFT = "left"
    DOWN = "down"
    UP = "up"

    @property
    def axis(self) -> int:
        """The image axis of the dispersion: 0 for rows, 1 for columns."""
        return 0 if self in (Direction.DOWN, Direction.UP) else 1

    @property
    def is_reversed(self) -> bool:
        """Whether redder light lands at lower indices."""
        return self in (Direction.LEFT, Direction.UP)

    def to_canonical_orientation(self, images: np.ndarray) -> np.ndarray:
        """Return a view of (..., rows, columns) in which redder light lands to the right."""
        oriented = images if self.axis else images.swapaxes(-1, -2)
        return oriented[..., ::-1] if self.is_reversed else oriented

    def to_file_orientation(self, images: np.ndarray) -> np.ndarray:
        """Invert `to_canonical_orientation` for (..., rows, columns) images."""
        oriented = images[..., ::-1] if self.is_reversed else images
        return oriented if self.axis else oriented.swapaxes(-1, -2)

    def to_source_orientation(self, cube: np.ndarray) -> np.ndarray:
        """Return a view of a canonical (rows, columns, bands) cube, oriented as the frames."""
        return np.moveaxis(self.to_file_orientation(np.moveaxis(cube, 2, 0)), 0, 2)


def find_dispersion_axis(mask_shape: ImageShape, frame_shape: ImageShape) -> int | None:
    """Return the axis along which the frame is longer, if it equals the mask along the other."""
    for axis in (1, 0):
        if frame_shape[axis] > mask_shape[axis] and frame_shape[1 - axis] == mask_shape[1 - axis]:
            return axis
    return None


def normalize_masks(masks: np.ndarray, description: str) -> tuple[np.ndarray, float]:
    """Return `masks` as float32 in 0..1, and the stored value that became 1.

    Raises `FormatError` if the values are not transmissions.
    """
    masks = np.array(masks, np.float32, order="C")
    minimum, maximum = float(masks.min()), float(masks.max())
    if not (math.isfinite(maximum) and maximum > 0 and minimum >= -maximum / 4):
        raise FormatError(
            f"{description} ranges from {minimum:g} to {maximum:g}, so it is not a mask. Give each "
            "pixel's transmission: 0 for closed, and 1, 255 or counts for open."
        )
    if maximum > 1:
        robust_maximum = float(np.percentile(masks, 99.9))
        has_hot_pixels = maximum > 1.5 * robust_maximum > 0
        maximum = robust_maximum if has_hot_pixels else maximum
    scale = max(maximum, 1.0)
    masks /= np.float32(scale)
    return np.clip(masks, 0, 1, out=masks), scale


def subtract_mask_dark(images: np.ndarray, dark: np.ndarray) -> tuple[np.ndarray, float | None]:
    """Subtract a (rows, columns) `dark` from mask photographs that still contain its level.

    Returns the images and the dark's median, or the unchanged images and None. A dark of another
    size contributes only its median.
    """
    level = float(np.nanmedian(dark))
    closed_value, open_value = np.percentile(images[..., ::3], [10, 99])
    if not (level > 0 and closed_value >= 0.7 * level and open_value > max(1, 1.5 * level)):
        return images, None
    return images.astype(np.float32) - (dark if dark.shape == images.shape[-2:] else level), level
