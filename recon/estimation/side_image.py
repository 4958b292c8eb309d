"""Calibration of a side camera's image against a first estimate of the cube.

Each channel is modelled as gain(row, column) * sum over b of response[b] * cube[..., b] + offset,
with a smooth non-negative response and a quadratic gain for the two cameras' vignetting.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize

from recon.errors import ReconError

_KNOT_COUNT = 7
"""The response is piecewise linear between this many knots."""
_RESPONSE_RIDGE = 1e-3
_OFFSET_RIDGE = 1e-3
"""Prefers an offset of 0 in a uniform scene, which cannot tell it from the response."""
_MAX_BLOCK_SIZE, _MIN_BLOCK_COUNT = 8, 32
_LEVEL_OFFSET = 0.3
"""The noise variance is proportional to the level, relative to the mean, plus this."""


class SideImageFit(NamedTuple):
    """A side image as a measurement: `image` = `response` @ cube + noise."""

    image: np.ndarray
    """(channels, H, W), with the cube's prediction at invalid pixels."""
    response: np.ndarray
    """(channels, bands), scaled so that `image` has the cube's mean."""
    precision: np.ndarray
    """(channels, H, W) the inverse noise variance; 0 at invalid pixels."""


def fit_side_image(side_image: np.ndarray, cube: np.ndarray) -> SideImageFit:
    """Fit `side_image` (H, W, channels), which may hold NaN, to `cube` (H, W, bands) of mean 1.

    Raises `ReconError` if too few of its pixels are valid, or if it is unrelated to the cube.
    """
    height, width, band_count = cube.shape
    block_size = int(np.clip(min(height, width) // 8, 1, _MAX_BLOCK_SIZE))
    rows, columns = np.meshgrid(
        *(np.linspace(-1, 1, size, dtype=np.float32) for size in (height, width)), indexing="ij"
    )
    monomials = np.stack([rows, columns, rows**2, columns**2, rows * columns], 2)
    knots = np.linspace(0, _KNOT_COUNT - 1, band_count)[:, None] - np.arange(_KNOT_COUNT)
    interpolation = (1 - abs(knots)).clip(min=0)
    has_value = ~np.isnan(side_image[..., :1])
    valid_fractions = _compute_block_means(has_value, block_size)
    is_usable = valid_fractions[:, 0] > 0.5
    if is_usable.sum() < _MIN_BLOCK_COUNT:
        raise ReconError(
            f"`side_image` has {is_usable.sum()} valid blocks of {block_size} x {block_size} "
            f"pixels; {_MIN_BLOCK_COUNT} are needed to fit its spectral response."
        )
    cube_blocks, side_blocks, monomial_blocks = (
        _compute_block_means(image * has_value, block_size)[is_usable] / valid_fractions[is_usable]
        for image in (cube, np.nan_to_num(side_image), monomials)
    )
    regressors = cube_blocks @ interpolation
    mean_spectrum = cube_blocks.mean(0) / cube_blocks.mean()
    images, responses = [], []
    for channel, targets in zip(np.moveaxis(side_image, 2, 0), side_blocks.T, strict=True):
        knot_values, offset, gain_terms = _fit_channel(targets, regressors, monomial_blocks)
        response = interpolation @ knot_values
        if (scale := response @ mean_spectrum) > 0:
            gain = (1 + monomials @ gain_terms.astype(np.float32)).clip(min=0.2)
            images.append((channel - np.float32(offset)) / (np.float32(scale) * gain))
            responses.append(response / scale)
    if not images:
        raise ReconError("`side_image` is not registered: it is dark where the scene is bright.")
    image, response = np.stack(images), np.array(responses, np.float32)
    is_valid = ~np.isnan(image)
    image = np.where(is_valid, image, np.moveaxis(cube @ response.T, 2, 0))
    return SideImageFit(image, response, is_valid / _estimate_noise_variance(image))


def _compute_block_means(image: np.ndarray, block_size: int) -> np.ndarray:
    """Return the means (blocks, channels) of the whole blocks of `image` (H, W, channels)."""
    row_count, column_count = (length // block_size for length in image.shape[:2])
    blocks = image[: row_count * block_size, : column_count * block_size]
    blocks = blocks.reshape(row_count, block_size, column_count, block_size, -1)
    return blocks.mean(1).mean(2).reshape(row_count * column_count, -1).astype(float)


def _fit_channel(
    targets: np.ndarray, regressors: np.ndarray, monomials: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the response's knot values, the offset and the gain's coefficients."""
    level = regressors.sum(1).clip(min=0)
    weights = (level / (level.mean() + 1e-12) + _LEVEL_OFFSET)[:, None] ** -0.5

    def fit_response(gain: np.ndarray | float) -> tuple[np.ndarray, float]:
        system = np.c_[regressors * gain, np.ones_like(targets), -np.ones_like(targets)] * weights
        ridge = np.sqrt(_RESPONSE_RIDGE * np.square(system[:, :-2]).sum(0).mean())
        penalty = ridge * np.diff(np.eye(_KNOT_COUNT, _KNOT_COUNT + 2), axis=0)
        offset_penalty = np.sqrt(_OFFSET_RIDGE * len(targets)) * np.eye(_KNOT_COUNT + 2)[-2:]
        penalty = np.r_[penalty, offset_penalty]
        rhs = np.r_[targets * weights[:, 0], np.zeros(len(penalty))]
        solution = optimize.nnls(np.r_[system, penalty], rhs)[0]
        return solution[:-2], float(solution[-2] - solution[-1])

    knot_values, offset = fit_response(1.0)
    system = np.c_[monomials * (regressors @ knot_values)[:, None], regressors] * weights
    solution = np.linalg.lstsq(system, (targets - offset) * weights[:, 0], rcond=1e-4)[0]
    gain_terms = solution[: monomials.shape[1]]
    return *fit_response(1 + monomials @ gain_terms[:, None]), gain_terms


def _estimate_noise_variance(image: np.ndarray) -> np.ndarray:
    """Estimate the variance of `image` (channels, H, W) from its median mixed 4th difference."""
    level = ndimage.uniform_filter(image, (1, 3, 3)).clip(min=0) + _LEVEL_OFFSET
    differences = np.diff(np.diff(image, 2, 1), 2, 2) / (6 * np.sqrt(level[:, 1:-1, 1:-1]))
    std = np.median(abs(differences), (1, 2), keepdims=True) / 0.6745
    return (std**2 + 1e-6) * level
