"""Estimation of the mean spectrum and the residual blur from the frames themselves.

Between rows, a mask varies far more than a scene. The frame's row differences are therefore, in
expectation, the mask's row differences convolved with one kernel: the scene's mean spectrum, laid
out along the dispersion and blurred by the optics. A least-squares fit recovers that kernel.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, linalg

from recon.estimation.mean_spectrum import estimate_map_spectrum
from recon.physics.forward import compute_band_delays

MIN_SPREAD_WEIGHT = 0.05
"""Smaller weights in neighbouring pixels are below the fit's noise, and are set to 0."""
_SMOOTH_POWER_FRACTION = 0.008
"""A mask is smooth if its highest frequencies have less than this fraction of its mean power."""
_MAX_BAND_MASK_ROWS = 256
_OUT_OF_RANGE_BAND_COUNT = 4
_MIN_OUT_OF_RANGE_LIGHT = 0.7
"""Less light beyond one end of the range than this many mean bands is ignored as fit noise."""
_ROW_LAGS = linalg.toeplitz(np.arange(3))


@dataclass(frozen=True)
class OpticsEstimate:
    """Corrections to the ideal model, estimated for one measurement."""

    spectrum: np.ndarray
    """(bands,) the scene's mean spectrum, with mean 1."""
    line_spread: np.ndarray
    """(2 * (step // 2) + 1,) weights of one band along the row, centred on its column."""
    row_spread: np.ndarray
    """(3,) weights of the mask's rows above, at and below a row of the frame."""
    pedestal: float = 0.0
    """Unmasked background signal, in the frames' unit."""
    blur: float = 0.0
    """The fraction of a band that lands outside its column, even if `line_spread` omits it."""

    def apply_row_spread(self, masks: np.ndarray) -> np.ndarray:
        """Return `masks` (shots, H, W) filtered vertically by `row_spread`."""
        above, middle, below = self.row_spread.astype(np.float32)
        if middle == 1:
            return masks
        padded = np.pad(masks, ((0, 0), (1, 1), (0, 0)), "edge")
        return above * padded[:, :-2] + middle * masks + below * padded[:, 2:]


def fit_optics(
    frames: np.ndarray, masks: np.ndarray, step: int, illuminant: np.ndarray | None = None
) -> OpticsEstimate:
    """Estimate the optics from `frames` (shots, H, W + step * (bands - 1)) and `masks`.

    `masks` has shape (shots, H, W), or (shots, H, W, bands) if measured per band; those contain all
    blur already. `illuminant` (bands,) is the spectrum of a white, with mean 1. If the frames have
    fewer than 8 rows or no modulation, returns ideal optics and `illuminant` or a flat spectrum.
    """
    margin, span = step // 2, frames.shape[2] - masks.shape[2] + 1
    band_count = (span - 1) // step + 1
    ideal = OpticsEstimate(
        np.ones(band_count) if illuminant is None else illuminant,
        _normalize_kernel(np.zeros(2 * margin + 1)),
        _normalize_kernel(np.zeros(3)),
    )
    if masks.shape[1] < 8:
        return ideal
    fft_size = fft.next_fast_len(frames.shape[2] + 2 * margin, real=True)
    if masks.ndim == 4:
        spectrum = _fit_band_mask_spectrum(frames, masks, step, fft_size, illuminant)
        if not spectrum.any():
            return ideal
        half_width = masks.shape[2] // 2  # The left edge is lit by band 0, the right by the last.
        edge_masks = np.concatenate([masks[:, :, :half_width, 0], masks[:, :, half_width:, -1]], 2)
        pedestal = _estimate_pedestal(frames, edge_masks, step)
        return replace(ideal, spectrum=spectrum / spectrum.mean(), pedestal=pedestal)
    frame_fft = _transform_row_differences(frames, fft_size)[:, 1:-1]
    mask_fft = _transform_row_differences(masks, fft_size)

    # The normal equations need only the cross-spectra of rows that are 0, 1 and 2 apart.
    conjugate = mask_fft.conj()
    shifted = [conjugate[:, lag : frame_fft.shape[1] + lag] for lag in range(3)]
    cross = _sum_products(shifted, frame_fft)
    gram = _sum_products(shifted, mask_fft[:, :-2]).real[_ROW_LAGS]
    if not (gram[0, 0].any() and cross[1].any()):
        return ideal
    offsets = np.arange(-margin, margin + 1)[:, None]
    delays = np.exp(-2j * np.pi / fft_size * offsets * np.arange(fft_size // 2 + 1))

    correlations = fft.irfft([gram[1, 1], cross[1] * delays[-1]], fft_size)
    autocorrelation, rhs = correlations[:, : span + 2 * margin]
    autocorrelation[0] *= 1.001
    taps = linalg.solve_toeplitz(autocorrelation, rhs, check_finite=False)
    kernel = fft.rfft(taps, fft_size) / delays[-1]
    # The scene's own edges dominate the lowest frequencies, so those get less weight.
    weights = 1 / (abs(kernel) ** 2 + np.mean(abs(kernel) ** 2))
    normal_matrix, rhs = gram @ (weights * abs(kernel) ** 2), cross @ (weights * kernel.conj())
    row_spread = _normalize_kernel(np.linalg.lstsq(normal_matrix, rhs.real)[0])
    columns = np.array([taps[offset::step][:band_count].sum() for offset in range(2 * margin + 1)])
    if step % 2 == 0:  # The column between two bands belongs to both.
        columns[[0, -1]] /= 2
    line_spread = _normalize_kernel(columns)

    line_fft, frame_power = line_spread @ delays, _sum_products([frame_fft.conj()], frame_fft)[0]
    mask_power = row_spread @ (row_spread @ gram) * abs(line_fft) ** 2
    cross = row_spread @ cross * line_fft.conj()
    spectrum = _fit_spectrum(
        cross, mask_power, frame_power.real, fft_size, slice(0, span, step), illuminant
    )
    if not spectrum.any():
        return ideal
    spectrum /= spectrum.mean()

    blur = 1 - float(line_spread.max())
    if blur or row_spread[::2].all():
        # Smooth masks already contain the lens blur and cannot resolve the remainder.
        # Overestimating the remainder costs far more than ignoring it.
        smoothness = compute_smoothness(masks[0])
        line_spread += smoothness * (ideal.line_spread - line_spread)
        row_spread -= smoothness * row_spread[::2].min() * np.array([1, -2, 1])
    pedestal = _estimate_pedestal(frames, masks, step)
    return OpticsEstimate(spectrum, line_spread, row_spread, pedestal, blur)


def _fit_spectrum(
    cross: np.ndarray,
    mask_power: np.ndarray,
    frame_power: np.ndarray,
    fft_size: int,
    columns: slice,
    illuminant: np.ndarray | None,
) -> np.ndarray:
    """Fit the taps at `columns` whose transform, times `mask_power`, is closest to `cross`."""
    weights = _compute_frequency_weights(frame_power)
    autocorrelation, rhs = fft.irfft([weights * mask_power, weights * cross], fft_size)[:, columns]
    autocorrelation[0] *= 1.0001
    normal_matrix, taps = linalg.toeplitz(autocorrelation), np.zeros(fft_size)
    taps[columns] = np.linalg.solve(normal_matrix, rhs)
    residual_power = abs(cross - mask_power * fft.rfft(taps)) ** 2
    residual_power /= mask_power + 1e-9 * mask_power.max()
    noise_variance = np.mean(weights * residual_power) / fft_size
    return estimate_map_spectrum(normal_matrix, rhs, taps[columns], noise_variance, illuminant)


def _fit_band_mask_spectrum(
    frames: np.ndarray, masks: np.ndarray, step: int, fft_size: int, illuminant: np.ndarray | None
) -> np.ndarray:
    """Regress the frames' row differences on those of each band's shifted mask.

    Light from beyond the calibrated range would make the fit oscillate. It gets regressors of its
    own, the outermost masks shifted further, and is then added to the outermost bands.
    """
    shot_count, height, _, band_count = masks.shape
    stride = -(-shot_count * height // _MAX_BAND_MASK_ROWS)
    frame_fft = _transform_row_differences(frames, fft_size, stride).reshape(-1, fft_size // 2 + 1)
    if not frame_fft.any():
        return np.zeros(band_count)
    planes = np.moveaxis(masks, 3, 0).reshape(-1, *masks.shape[1:3])
    mask_fft = _transform_row_differences(planes, fft_size, stride)
    bands = np.pad(np.arange(band_count), _OUT_OF_RANGE_BAND_COUNT, "edge")
    mask_fft = mask_fft.reshape(band_count, *frame_fft.shape)[bands]
    delays = compute_band_delays(len(bands), step, fft_size)
    amplitudes = np.sqrt(_compute_frequency_weights((abs(frame_fft) ** 2).sum(0)))
    mask_fft *= (amplitudes * delays / delays[_OUT_OF_RANGE_BAND_COUNT]).astype(np.complex64)[
        :, None
    ]
    regressors = mask_fft.view(np.float32).reshape(len(bands), -1)
    target = (frame_fft * amplitudes).view(np.float32).ravel()
    normal_matrix = (regressors @ regressors.T).astype(float)
    rhs = (regressors @ target).astype(float)
    normal_matrix += (1e-4 * normal_matrix.diagonal().mean() + 1e-30) * np.eye(len(bands))
    fitted = np.linalg.solve(normal_matrix, rhs)
    noise_variance = float(np.mean((target - fitted.astype(np.float32) @ regressors) ** 2))
    is_used = np.ones(len(bands), bool)
    for outside in (np.s_[:_OUT_OF_RANGE_BAND_COUNT], np.s_[-_OUT_OF_RANGE_BAND_COUNT:]):
        is_used[outside] = fitted[outside].sum() > _MIN_OUT_OF_RANGE_LIGHT * fitted.mean()
    normal_matrix, rhs, bands = normal_matrix[is_used][:, is_used], rhs[is_used], bands[is_used]
    fitted = np.linalg.solve(normal_matrix, rhs)
    lamp = None if illuminant is None else illuminant[bands]
    return np.bincount(
        bands, estimate_map_spectrum(normal_matrix, rhs, fitted, noise_variance, lamp)
    )


def _compute_frequency_weights(frame_power: np.ndarray) -> np.ndarray:
    """Weight each frequency by the inverse of `frame_power`, which the scene's detail raises."""
    floor = 0.6 * frame_power[len(frame_power) // 2 :].mean() + 1e-9 * frame_power.max()
    return 1 / (frame_power + floor)


def compute_smoothness(mask: np.ndarray) -> float:
    """Return about 1 if `mask` (H, W) has no pixel-scale detail, and about 0 if it has."""
    differences = (mask[4::8] - mask[3:-1:8]) * np.hanning(mask.shape[1])
    power = np.square(abs(fft.rfft(differences))).sum(0) + 1e-12
    high_frequency_fraction = power[-len(power) // 12 :].mean() / power.mean()
    return 1 / (1 + (high_frequency_fraction / _SMOOTH_POWER_FRACTION) ** 4)


def _estimate_pedestal(frames: np.ndarray, masks: np.ndarray, step: int) -> float:
    """Estimate the outermost columns' reading at mask 0, and accept it if dark areas agree.

    Only one band reaches those columns, so their intercept is the background. Leakage from outside
    the field raises it too but reaches no further in, which the second condition detects.
    """
    levels = []
    for side in (slice(None, step), slice(-step, None)):
        readings, transmissions = frames[..., side].ravel(), masks[..., side].ravel()
        is_valid = ~np.isnan(readings)
        if masks.shape[2] < step or is_valid.sum() < 32 or transmissions[is_valid].std() < 0.1:
            return 0.0
        (_, level), covariance = np.polyfit(
            transmissions[is_valid], readings[is_valid], 1, cov=True
        )
        levels.append(level - 3 * np.sqrt(covariance[1, 1]))
        if levels[-1] <= 0:
            return 0.0
    interior = frames[..., frames.shape[2] - masks.shape[2] : masks.shape[2]]
    if interior.shape[2] < 16:
        return 0.0
    block_means = interior[..., : interior.shape[2] // 16 * 16].reshape(-1, 16).mean(1)
    dark_level = np.quantile(np.nan_to_num(block_means, nan=frames.size * max(levels)), 0.03)
    return float(np.clip(dark_level, 0, min(levels))) if dark_level < 1.5 * min(levels) else 0.0


def _transform_row_differences(images: np.ndarray, fft_size: int, stride: int = 1) -> np.ndarray:
    """Return the FFT of every `stride`-th difference between adjacent rows. NaN counts as 0."""
    lower, upper = images[:, 1::stride], images[:, :-1:stride]
    differences = np.zeros((*lower.shape[:2], fft_size), np.float32)
    np.subtract(lower, upper, out=differences[..., : images.shape[2]])
    differences[np.isnan(differences)] = 0
    return fft.rfft(differences)


def _sum_products(factors: list[np.ndarray], other: np.ndarray) -> np.ndarray:
    """Multiply each factor by `other` (shots, rows, F), and sum to shape (factors, F)."""
    return np.array([(factor * other).sum((0, 1)) for factor in factors], np.complex128)


def _normalize_kernel(weights: np.ndarray) -> np.ndarray:
    """Scale `weights` to sum 1, and move negative and negligible ones to the centre tap."""
    total = weights.sum()
    weights = weights / total if total > 0 else np.zeros_like(weights)
    weights[weights < MIN_SPREAD_WEIGHT] = 0
    weights[len(weights) // 2] = 0
    weights[len(weights) // 2] = max(1 - weights.sum(), 0)
    return weights / weights.sum()
