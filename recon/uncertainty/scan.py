"""The errors of a scan, which has no prior: sensor noise, and the effects of optical blur.

The noise variance of a voxel is (a + b * value + c * brightness) / mask energy, for read noise,
shot noise and the shot noise of leakage. The coefficients are fitted to the cube's own fine-scale
scatter, so they need no camera parameters. With sharp masks, noise is the only term.
"""

import numpy as np
from scipy import ndimage

from recon.physics.forward import back_project
from recon.solvers.scan import solve_scan
from recon.uncertainty.error_model import (
    BAND_FREQUENCIES,
    CORRELATION_LENGTHS_PX,
    CubeEstimate,
    ErrorModel,
)

# Per unit of `_estimate_blur`, measured on simulated benches with generated and training scenes.
_EDGE_ERROR = 0.55
"""The error at an edge, as a fraction of the Laplacian."""
_BIAS, _OUTER_BAND_BIAS = 0.005, 0.018
"""The relative error from the calibration and from crosstalk between bands."""

_SAMPLED_ROW_COUNT = 32
_MIN_BIN_SIZE = 50
_MAD_TO_STD = 1.4826


def estimate_scan_cube(frames: np.ndarray, masks: np.ndarray, step: int) -> CubeEstimate:
    """Return the cube of `solve_scan` with its errors. `std` is NaN where the cube is."""
    values = solve_scan(frames, masks, step)
    transmissions = masks[:-1] - masks[-1]
    if transmissions.ndim == 4:
        transmissions = transmissions.mean(3)
    energy = np.einsum("shw,shw->hw", transmissions, transmissions).clip(min=1e-12)
    blur, band_count = _estimate_blur(transmissions, energy), values.shape[2]
    is_missing = np.isnan(values)
    levels = np.where(is_missing, 0, values) @ _create_band_smoothing(band_count, 0.1 + 2 * blur)

    noise_gains = _compute_noise_gains(masks, energy, frames.shape[2], step)
    offset, slope, leakage_slope = _fit_noise_model(values, levels, energy)
    variance = levels.clip(min=0) * slope
    variance += offset + leakage_slope * levels.mean(2, keepdims=True).clip(min=0)
    variance *= noise_gains / energy[..., None]
    is_valid = np.isfinite(frames[:-1] - frames[-1])
    if not is_valid.all():
        _inflate_for_invalid_readings(variance, is_valid, transmissions, energy, step)

    noise_variance = float(variance[::4].mean()) + 1e-30
    edge_variance = bias_variance = 0.0
    if blur > 0.01:
        band_bias = np.full(band_count, _BIAS, np.float32)
        band_bias[[0, -1]] = _OUTER_BAND_BIAS
        edge_errors = np.square(_EDGE_ERROR * blur * _compute_laplacian(levels))
        biases = np.square(blur * band_bias * levels)
        edge_variance, bias_variance = float(edge_errors[::4].mean()), float(biases[::4].mean())
        variance += edge_errors
        variance += biases
    variance[is_missing] = np.nan
    model = _create_error_model(noise_variance, edge_variance, bias_variance)
    return CubeEstimate(values, np.sqrt(variance, out=variance), model)


def _estimate_blur(transmissions: np.ndarray, energy: np.ndarray) -> float:
    """Return 0 if each pixel is lit in one shot only, and up to 1 if it is lit in many."""
    return max(1 - float(energy[::4].sum() / np.square(transmissions[:, ::4].sum(0)).sum()), 0)


def _create_band_smoothing(band_count: int, sigma: float) -> np.ndarray:
    identity = np.eye(band_count, dtype=np.float32)
    return ndimage.gaussian_filter1d(identity, sigma, axis=1, mode="nearest")


def _compute_laplacian(cube: np.ndarray) -> np.ndarray:
    laplacian = np.zeros_like(cube)
    laplacian[1:-1] = np.diff(cube, 2, 0)
    laplacian[:, 1:-1] += np.diff(cube, 2, 1)
    return laplacian


def _compute_noise_gains(
    masks: np.ndarray, energy: np.ndarray, frame_width: int, step: int
) -> np.ndarray:
    """Return each band's noise variance relative to the scatter, by solving a few rows of noise."""
    rows = np.linspace(0, len(energy) - 1, 4).astype(int)
    shape = len(masks), len(rows), frame_width
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    solution = np.nan_to_num(solve_scan(noise, masks[:, rows], step)) * energy[rows, :, None] ** 0.5
    scatter = np.square(_filter_high_pass(solution, axis=2)).mean()
    return np.square(solution).mean((0, 1)) / max(scatter, 1e-12)


def _filter_high_pass(values: np.ndarray, axis: int) -> np.ndarray:
    """Return second differences, scaled to preserve white noise, or `values` if too short."""
    return np.diff(values, 2, axis) / np.float32(6**0.5) if values.shape[axis] > 2 else values


def _fit_noise_model(values: np.ndarray, levels: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Return the float32 coefficients (a, b, c) of the noise variance times the mask energy.

    The scatter is a second difference across rows and bands, which removes nearly all of the scene.
    It skips adjacent rows, whose noise rectification has correlated.
    """
    from scipy.optimize import nnls

    offsets = np.array([[-2], [0], [2]]) if len(values) > 4 else np.zeros((1, 1), int)
    margin, stride = int(offsets.max()), len(values) // _SAMPLED_ROW_COUNT + 1
    rows = np.arange(margin, len(values) - margin, stride)
    scatter = _filter_high_pass(_filter_high_pass(values[rows + offsets], 0)[0], 2)
    scatter = abs(scatter) * energy[rows, :, None] ** 0.5
    local_levels = (levels[rows - margin // 2] + levels[rows + margin // 2]).clip(min=0) / 2
    brightness = np.broadcast_to(local_levels.mean(2, keepdims=True), scatter.shape)
    if local_levels.shape != scatter.shape:
        local_levels = local_levels[..., 1:-1]
    samples = np.stack([scatter, local_levels, brightness])[:, np.isfinite(scatter)]
    if not samples.size:
        return np.full(3, np.nan, np.float32)

    def split_samples(group: np.ndarray, key_index: int, count: int) -> list[np.ndarray]:
        count = min(max(group.shape[1] // _MIN_BIN_SIZE, 1), count)
        return np.array_split(group[:, np.argsort(group[key_index])], count, axis=1)

    bins = [part for group in split_samples(samples, 1, 8) for part in split_samples(group, 2, 3)]
    variances = np.array([(_MAD_TO_STD * np.median(part[0])) ** 2 for part in bins], np.float64)
    predictors = np.array([(1, *part[1:].mean(1)) for part in bins], np.float64)
    weights = 1 / (variances + 1e-3 * variances.max() + 1e-300)
    system = predictors * weights[:, None]
    scales = abs(system).max(0) + 1e-300
    return (nnls(system / scales, variances * weights)[0] / scales).astype(np.float32)


def _inflate_for_invalid_readings(
    variance: np.ndarray,
    is_valid: np.ndarray,
    transmissions: np.ndarray,
    energy: np.ndarray,
    step: int,
) -> None:
    """Divide `variance` by the fraction of each voxel's mask energy that has valid readings."""
    rows = np.flatnonzero(~is_valid.all((0, 2)))
    valid_energy = back_project(
        is_valid[:, rows].astype(np.float32), np.square(transmissions[:, rows]), step
    )
    variance[rows] /= (valid_energy / energy[rows, :, None]).clip(0.25, 1)


def _create_error_model(noise: float, edges: float, bias: float) -> ErrorModel:
    """Return the model for the mean variances of the `noise`, of the `edges` and of the `bias`."""
    flat = np.zeros(len(CORRELATION_LENGTHS_PX))
    flat[[0, -2]] = noise, bias
    textured = flat.copy()
    textured[[0, 1]] += 0.8 * edges, 0.2 * edges
    spatial_weights = (flat, textured, textured)
    band_weights = np.zeros(len(BAND_FREQUENCIES) + 1)
    band_weights[[0, 2, -1]] = edges / 2, edges / 2, noise + bias
    return ErrorModel(
        tuple(tuple((weights / weights.sum()).tolist()) for weights in spatial_weights),
        tuple((band_weights / band_weights.sum()).tolist()),
    )
