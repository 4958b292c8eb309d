"""The forward model and its adjoint in NumPy: the reference for all other forms.

    frames[i, r, c] = sum over b of (masks[i, ..., b] * cube[..., b])[r, c - step * b]

Shapes: cube (H, W, bands); frames (shots, H, W + step * (bands - 1)); masks (shots, H, W) if all
bands share them, else (shots, H, W, bands).
"""

import numpy as np


def compute_frame_width(width: int, band_count: int, step: int) -> int:
    """Return the column count of a frame whose mask is `width` columns wide."""
    return width + step * (band_count - 1)


def compute_band_delays(band_count: int, step: int, fft_size: int) -> np.ndarray:
    """Return the factors (band_count, fft_size / 2 + 1) that disperse the `rfft` of a row."""
    return np.exp(-2j * np.pi * step * np.arange(band_count)[:, None] * np.fft.rfftfreq(fft_size))


def measure(cube: np.ndarray, masks: np.ndarray, step: int) -> np.ndarray:
    """Return the noiseless frames (shots, H, W + step * (bands - 1)) of `cube` (H, W, bands)."""
    height, width, band_count = cube.shape
    shape = (len(masks), height, compute_frame_width(width, band_count, step))
    frames = np.zeros(shape, np.result_type(cube, masks, np.float32))
    for band, image in enumerate(np.ascontiguousarray(cube.transpose(2, 0, 1))):
        band_masks = masks if masks.ndim == 3 else masks[..., band]
        frames[..., step * band : step * band + width] += band_masks * image
    return frames


def back_project(frames: np.ndarray, masks: np.ndarray, step: int) -> np.ndarray:
    """Apply the adjoint of `measure` and return a cube (H, W, bands). NaN readings count as 0."""
    windows = np.lib.stride_tricks.sliding_window_view(np.nan_to_num(frames), masks.shape[2], 2)
    subscripts = "ihbw,ihw->hwb" if masks.ndim == 3 else "ihbw,ihwb->hwb"
    return np.einsum(subscripts, windows[:, :, ::step], masks)
