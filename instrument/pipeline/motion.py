"""Detection of a change of the scene between shots, and its repair.

The cube of a measurement shows the scene at its newest shot. A reading of an older shot is stale
if the part of the scene that it integrates has changed since.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from instrument.pipeline.block_model import (
    BLOCK_WIDTH,
    SMOOTHING_NOISE_GAIN,
    BlockModel,
    Images,
    smooth_images,
    sum_columns,
)
from recon.uncertainty.error_model import CubeEstimate

_MIN_SIDE = 32
_MODEL_ERROR = 0.008
"""The error of the forward model, as a fraction of the frame's level."""
_WINDOWS = (((16, 7), 5.9), ((28, 7), 4.6), ((48, 9), 4.1))
"""The rows and blocks of each window, and the z-score in it that proves a change."""
_MAX_RMS_SCORE = 1.3
"""The RMS z-score in the first window that proves a change of the whole scene."""
_STALE_SCORE = 1.4
"""Once a change is proven, readings with this z-score are stale."""

_MAX_NOISE_ROW_COUNT = 64
_NOISE_CORRELATION = 1.5
"""Resampling correlates the noise of adjacent rows, which raises the variance of their mean."""

_REPEAT_WINDOW = (3, 3)
_REPEAT_SCORE, _REPEAT_STALE_SCORE = 6.0, 3.0
_REPEAT_MIN_CHANGE = 0.002
_MERGE_WINDOW_PX = 5
_SPOILED_RATIO, _CERTAIN_RATIO = 0.5, 25.0
"""Squared differences from the newest shot's cube, as multiples of that cube's variance."""
_MARGIN = (2, 1)
"""The rows and blocks that are added around stale readings."""


def find_stale_readings(
    frames: Images, masks: Images, model: BlockModel
) -> NDArray[np.bool_] | None:
    """Return which readings (H, W') can be stale in an older shot, or None for a still scene.

    `model` is that of the cube of all `frames`. Where the shots disagree, the cube holds the
    difference of their masks. In a still scene, its fine detail is unrelated to that difference,
    which gives the variance of the statistic.
    """
    if min(masks.shape[1:3]) < _MIN_SIDE:
        return None
    mask_differences = masks[:-1] - masks[-1]
    observed = smooth_images(sum_columns(smooth_images(frames[:-1] - frames[-1], (2,))), (1,))
    residuals = observed - model.predict_frames(smooth_images(mask_differences))
    residuals[np.isnan(residuals)] = 0

    if masks.ndim == 4:
        mask_differences = mask_differences.mean(axis=3)
    detail = np.square(model.group_images - smooth_images(model.group_images)).mean(axis=0)
    energies = sum_columns(detail * np.square(mask_differences))
    energies *= np.float32(BLOCK_WIDTH**2 * model.cube.shape[2] / model.span)
    variances = model.disperse_blocks(np.broadcast_to(energies, (model.span, *energies.shape)))
    levels = _compute_levels(frames[-1])
    signal = levels - levels.min()
    gain_errors = residuals.sum(axis=(1, 2), keepdims=True) / (signal.sum() + np.float32(1e-12))
    residuals -= gain_errors * signal

    variances += _estimate_noise_variance(residuals, levels) / np.float32(SMOOTHING_NOISE_GAIN)

    scores = []
    for window, _ in _WINDOWS:
        variance = _average_windows(variances, window).clip(0) / np.float32(np.prod(window))
        variance += np.square(_MODEL_ERROR * _average_windows(levels, window))
        scores.append(np.abs(_average_windows(residuals, window)) / np.sqrt(variance))
    rms_score = np.sqrt((np.square(scores[0]) * levels).mean(axis=(1, 2)).max() / levels.mean())
    is_proven = any(score.max() > limit for score, (_, limit) in zip(scores, _WINDOWS, strict=True))
    if not (is_proven or rms_score > _MAX_RMS_SCORE):
        return None
    stale = np.maximum(scores[0], scores[1]) > _STALE_SCORE
    return _expand_blocks(stale, frames.shape[2])


def find_changed_readings(frame: Images, previous_frame: Images) -> NDArray[np.bool_] | None:
    """Return which readings (H, W') differ between two frames of one mask, or None.

    A uniform change of gain does not count.
    """
    current, previous = sum_columns(np.stack([frame, previous_frame]))
    levels = _compute_levels(frame)
    is_lit = np.minimum(current, previous) > 0.2 * levels.mean()
    if len(frame) < _MIN_SIDE or not is_lit.any():
        return None
    gain = np.median(current[is_lit] / previous[is_lit])
    differences = np.nan_to_num(current - gain * previous)[None]
    variance = _estimate_noise_variance(differences, levels) / np.prod(_REPEAT_WINDOW)
    variance += np.square(_REPEAT_MIN_CHANGE * levels)
    scores = np.abs(_average_windows(differences, _REPEAT_WINDOW)) / np.sqrt(variance)
    if scores.max() < _REPEAT_SCORE:
        return None
    stale = ndimage.binary_propagation(scores > _REPEAT_SCORE, mask=scores > _REPEAT_STALE_SCORE)
    return _expand_blocks(stale, frame.shape[1])


def merge_newest_shot(
    cube: Images, newest: CubeEstimate, stale: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Replace the pixels of `cube` (H, W, bands) that motion spoiled by those of `newest`.

    `newest` is the cube of the newest shot alone. A pixel is replaced if it contributes to `stale`
    readings (H, W') and differs from `newest` by about the uncertainty of that, or anywhere if it
    differs by far more. Returns which pixels (H, W) were open to replacement.
    """
    spectrum = np.abs(newest.values[::4, ::4]).mean(axis=(0, 1))
    band_weights = (spectrum + 0.1 * spectrum.mean() + np.float32(1e-12)) ** -2
    squared_differences, variances = np.empty((2, *cube.shape[:2]), np.float32)
    for row, (spectra, values, std) in enumerate(zip(cube, *newest[:2], strict=True)):
        squared_differences[row] = np.square(spectra - values) @ band_weights
        variances[row] = np.square(std) @ band_weights
    ratios = _average_pixels(squared_differences) / (_average_pixels(variances) + 1e-30)

    width = cube.shape[1]
    dispersion_px = stale.shape[1] - width
    stale_counts = np.pad(stale.cumsum(axis=1), ((0, 0), (1, 0)))
    is_suspect = stale_counts[:, dispersion_px + 1 :] > stale_counts[:, :width]
    is_suspect |= ndimage.maximum_filter(ratios > _CERTAIN_RATIO, (9, dispersion_px + 1))
    weights = _average_pixels((is_suspect & (ratios > _SPOILED_RATIO)).astype(np.float32))
    for row in np.flatnonzero(weights.max(axis=1) > 1e-3).tolist():
        cube[row] += weights[row, :, None] * (newest.values[row] - cube[row])
    return is_suspect


def _average_pixels(image: Images) -> Images:
    return ndimage.uniform_filter(image, _MERGE_WINDOW_PX)


def _estimate_noise_variance(differences: Images, levels: Images) -> Images:
    """Return the variance (1, H, blocks) of the read and photon noise in `differences`.

    The other errors extend over several blocks, so second differences isolate the noise. It is
    measured in the darker and in the brighter half, and is linear in `levels`.
    """
    stride = 1 + differences[..., 0].size // _MAX_NOISE_ROW_COUNT
    curvatures = np.abs(np.diff(differences[:, ::stride], 2, axis=2)).reshape(len(differences), -1)
    sampled_levels = levels[0, ::stride, 1:-1].ravel()
    halves = np.array_split(np.argsort(sampled_levels), 2)
    dark_level, bright_level = (sampled_levels[half].mean() for half in halves)
    dark, bright = (np.median(curvatures[:, half]) ** 2 / (6 * 0.6745**2) for half in halves)
    slope = np.clip((bright - dark) / (bright_level - dark_level + 1e-12), 0, bright / bright_level)
    return _NOISE_CORRELATION * (dark + slope * (levels - dark_level).clip(0))


def _compute_levels(frame: Images) -> Images:
    """Return the block sums (1, H, blocks) of `frame`, with a positive floor."""
    levels = np.fmax(sum_columns(frame[None]), 0)
    return levels + 0.5 * levels.mean() + np.float32(1e-12)


def _average_windows(blocks: Images, window: tuple[int, int]) -> Images:
    # Reflection at the borders would count readings twice, and so understate the variance.
    return ndimage.uniform_filter(blocks, window, mode="constant", axes=(1, 2))


def _expand_blocks(blocks: NDArray[np.bool_], width: int) -> NDArray[np.bool_]:
    """Dilate (count, H, blocks) by `_MARGIN`, and return its union as (H, `width`) readings."""
    dilated = ndimage.maximum_filter(blocks.any(axis=0), [2 * size + 1 for size in _MARGIN])
    return dilated.repeat(BLOCK_WIDTH, axis=1)[:, :width]
