"""Estimation of each shot's gain, which lamp flicker or a change of exposure causes."""

import numpy as np
from numpy.typing import NDArray

from instrument.pipeline.block_model import BLOCK_WIDTH, BlockModel, Images, sum_columns, sum_rows
from recon.physics.forward import measure

Gains = NDArray[np.float64]

_TILE_ROWS = 8
_MIN_STRIP_COUNT = 4
_MIN_GAIN_ERROR = 0.01
_MIN_SIGMAS = 5.0
_OUTLIER_SCALE = 3.0
"""Tiles further than this many median absolute deviations from the estimate count less."""
_MAX_TYPICAL_DEVIATION = 0.015
_MIN_SCAN_STEP = 0.025


def estimate_shot_gains(frames: Images, masks: Images, model: BlockModel) -> Gains | None:
    """Return each shot's gain, with mean 1, or None unless one differs significantly from 1.

    `model` is that of the cube of all `frames`. The estimate is robust to local motion.
    """
    if frames.shape[1] < _TILE_ROWS * _MIN_STRIP_COUNT:
        return None
    observed, predicted = compare_tiles(frames, masks, model)
    # Scaling each tile to its observed total removes the errors that all shots share.
    is_lit = (predicted > 0).all(axis=0) & (observed.mean(axis=0) > 0.3 * observed.mean())
    if np.count_nonzero(is_lit.any(axis=1)) < _MIN_STRIP_COUNT or observed.mean() <= 0:
        return None
    ratios = observed[:, is_lit] / predicted[:, is_lit]
    ratios /= ratios.mean(axis=0)
    gains = np.median(ratios, axis=1, keepdims=True)
    scales = _OUTLIER_SCALE * np.median(np.abs(ratios - gains), axis=1, keepdims=True) + 1e-6
    for _ in range(2):
        weights = 1 / (1 + ((ratios - gains) / scales) ** 2)
        weights /= weights.sum(axis=1, keepdims=True)
        gains = (weights * ratios).sum(axis=1, keepdims=True)
    # The tiles of one strip of rows share mask cells, so only the strips are independent.
    influences = np.zeros(observed.shape)
    influences[:, is_lit] = weights * (ratios - gains)
    std_errors = 1.4 * np.linalg.norm(influences.sum(axis=2), axis=1)
    tolerances = np.maximum(_MIN_GAIN_ERROR, _MIN_SIGMAS * std_errors)
    gains = gains[:, 0] / gains.mean()
    return gains if np.any(np.abs(gains - 1) > tolerances) and gains.min() > 0 else None


def estimate_scan_gains(frames: Images, masks: Images, step: int) -> Gains | None:
    """Return the gain of each shot of a scan, or None unless the gain changed.

    Each frame is the previous one shifted by `step`, except at edges of the scene. A change of gain
    scales nearly all tiles alike, which no edge does in a field of two or more slits.
    """
    # The ends of a frame are left out, because slits enter and leave the field there.
    dispersion_px = frames.shape[2] - masks.shape[2]
    columns = slice(dispersion_px + 2 * step, masks.shape[2] - 2 * step)
    if columns.stop - columns.start < 2 * step * (len(frames) - 1) or len(masks[0]) < _TILE_ROWS:
        return None
    # Slits differ in width by a mirror, so the frames are divided by those of a flat scene.
    strip_masks = sum_rows(masks[:-1], _TILE_ROWS)
    flat_cube = np.ones((*strip_masks.shape[1:], dispersion_px // step + 1), np.float32)
    responses = measure(flat_cube, strip_masks, step)[..., columns]
    slits = sum_rows(frames[:-1, :, columns], _TILE_ROWS)
    earlier, later = (
        np.nan_to_num(
            sum_columns(slits[..., shifted]) / (sum_columns(responses[..., shifted]) + 1e-6)
        )
        for shifted in (slice(None, -step), slice(step, None))
    )
    quantiles = np.zeros((len(slits), 3))
    for index, (before, after) in enumerate(zip(earlier, np.roll(later, -1, axis=0), strict=True)):
        is_lit = (before > 0.3 * before.mean()) & (after > 0.3 * after.mean())
        if before.mean() <= 0 or after.mean() <= 0 or not is_lit.any():
            return None
        quantiles[index] = np.quantile(np.log(after[is_lit] / before[is_lit]), (0.15, 0.5, 0.85))
    # The steps round the cycle of slit positions sum to zero, apart from the scene's gradient.
    low, steps, high = (quantiles - quantiles[:, 1].mean()).T
    if not np.any(np.abs(steps) > np.maximum(_MIN_SCAN_STEP, high - low)):
        return None
    gains = np.exp(np.concatenate([[0], np.cumsum(steps[:-1])]))
    return normalize_gains(np.append(gains, gains[-1]))


def normalize_gains(gains: Gains) -> Gains:
    """Scale `gains` so that the shots of a majority that agrees, or else all, have a mean of 1."""
    return gains / gains[_select_reference_shots(gains)].mean()


def compute_level_error(gains: Gains) -> float:
    """Return the relative uncertainty of the level that normalised `gains` define."""
    return float(gains[_select_reference_shots(gains)].std())


def _select_reference_shots(gains: Gains) -> NDArray[np.bool_]:
    is_typical = np.abs(gains / np.median(gains) - 1) < _MAX_TYPICAL_DEVIATION
    return is_typical | (2 * np.count_nonzero(is_typical) <= len(gains))


def compare_tiles(frames: Images, masks: Images, model: BlockModel) -> tuple[Gains, Gains]:
    """Return the observed and predicted sums (shots, strips, blocks), 0 in invalid tiles.

    The masks are averaged over tiles, so that the cube's own mask pattern has no effect.
    """
    averaged = masks
    for axis, size in ((1, _TILE_ROWS), (2, BLOCK_WIDTH)):
        averaged = _average_runs(averaged, axis, size)
    averaged = averaged.repeat(BLOCK_WIDTH, axis=2).repeat(_TILE_ROWS, axis=1)
    predicted = model.predict_frames(averaged[:, : masks.shape[1], : masks.shape[2]])
    observed, predicted = (sum_rows(sums, _TILE_ROWS) for sums in (sum_columns(frames), predicted))
    is_valid = np.isfinite(observed).all(axis=0)
    return np.where(is_valid, observed, 0).astype(float), (predicted * is_valid).astype(float)


def _average_runs(images: Images, axis: int, size: int) -> Images:
    """Average runs of `size` along `axis`, the last of which may be partial."""
    padding = [(0, -length % size * (index == axis)) for index, length in enumerate(images.shape)]
    padded = np.pad(images, padding, "symmetric") if padding[axis][1] else images
    runs = padded.reshape(*padded.shape[:axis], -1, size, *padded.shape[axis + 1 :])
    return runs.mean(axis=axis + 1)
