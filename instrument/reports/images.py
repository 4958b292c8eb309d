"""Frames, masks and maps as 8-bit display images."""

import numpy as np

from instrument.core.measurement import Frame

INVALID_LEVEL = 255
"""The display level of a saturated or missing reading. Valid values use the levels below it."""


def quantize_image(image: np.ndarray, high: float, low: float = 0.0) -> np.ndarray:
    """Map `image` from `low`..`high` to uint8 levels below `INVALID_LEVEL`, and NaN to it."""
    shifted = np.subtract(image, low, dtype=np.float32) if low else image
    scaled = np.multiply(shifted, (INVALID_LEVEL - 1) / (high - low), dtype=np.float32)
    scaled = np.clip(scaled, 0, INVALID_LEVEL - 1, out=scaled)
    return np.nan_to_num(scaled, copy=False, nan=INVALID_LEVEL).astype(np.uint8, order="C")


def render_frame(frame: Frame, bit_depth: int) -> np.ndarray:
    """Render a raw frame on the camera's full scale, with saturated pixels at `INVALID_LEVEL`."""
    full_scale = 2**bit_depth - 1
    lookup_table = quantize_image(np.arange(full_scale + 1), full_scale)
    lookup_table[full_scale] = INVALID_LEVEL
    return lookup_table.take(frame.astype(np.uint16, copy=False), mode="clip")


def render_mask(mask: np.ndarray) -> np.ndarray:
    """Render a 0..1 mask with open cells at mid-grey, which suits a dark laboratory."""
    return quantize_image(mask, 2)
