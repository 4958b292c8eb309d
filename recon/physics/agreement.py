"""A statistical test of whether a frame was taken through a given mask.

A scene varies slowly between rows and a mask varies quickly. With d the central row difference,

    d(frame)[r, c]  ~  sum over bands b of  spectrum[b] * d(mask)[r - offset, c - step * b].

A non-negative spectrum is fitted at all row offsets at once, by FFT. The score is the correlation
between the two sides. The scores at the wrong offsets sample the null distribution for this scene,
size and cell size, which sets the threshold.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import fft

Verdict = Literal["agrees", "disagrees", "undecided"]

_MIN_SIDE = 24
_MAX_ROWS = 514  # More rows cost time and do not change the verdict.
_BLOCK_SIZE = 8  # Side in pixels of the blocks over which the frame's contrast is normalised.
_RIDGE = 0.02  # Adjacent bands are nearly collinear through a coarse mask.
_WHITENING_FLOOR = 0.3  # Fraction of the mean power; stronger whitening amplifies noise.
_THRESHOLD_SIGMAS = 6.0
_MIN_NULL_SAMPLES = 5
_MAX_DECISIVE_THRESHOLD = 0.3  # The correct mask can score below this, so a miss proves nothing.
_MIN_DECISIVE_COVERAGE = 0.03


@dataclass(frozen=True)
class Agreement:
    """`score` is a correlation, and `null_threshold` the highest score of an unrelated mask.

    The verdict is "undecided" if the frame is too small or too dark, or the mask too uniform.
    With "agrees", `row_offset` is the frame's displacement below the mask, in rows. An offset along
    the dispersion is indistinguishable from a spectral shift, and is not measured.
    """

    score: float
    null_threshold: float
    verdict: Verdict
    row_offset: float = 0.0


_UNDECIDED = Agreement(0.0, 1.0, "undecided")


def agreement(frame: np.ndarray, mask: np.ndarray, step: int) -> Agreement:
    """Compare `frame` (H, W + step * (bands - 1)), which may hold NaN, with `mask` (H, W)."""
    if min(mask.shape) < _MIN_SIDE:
        return _UNDECIDED
    rows = _select_brightest_rows(frame)
    frame_rows, coverage = _normalize_row_differences(frame[rows])
    mask_rows = _compute_row_differences(np.asarray(mask[rows], np.float32))
    if not coverage or not mask_rows.any():
        return _UNDECIDED
    lags = np.arange(0, frame.shape[1] - mask.shape[1] + 1, step)
    cross, gram = _compute_correlations(frame_rows, mask_rows, lags)
    cross /= np.sqrt(coverage)
    spectra, scores, inverted_score = _fit_spectra(cross, gram)

    offsets = fft.fftfreq(len(scores), 1 / len(scores))
    ties = np.flatnonzero(scores >= 0.8 * scores.max())  # A tiled mask matches once per period.
    best = ties[np.abs(offsets[ties]).argmin()]
    best = max(np.arange(best - 1, best + 2) % len(scores), key=scores.__getitem__)
    overlaps = _compute_row_overlaps(frame_rows, mask_rows, len(scores))
    threshold = _estimate_null_threshold(
        np.roll(scores, -best), np.roll(overlaps, -best), len(lags)
    )

    # An inverted mask correlates positively in its side lobes, a few rows to each side.
    if inverted_score > max(scores.max(), threshold):
        return Agreement(0.0, threshold, "disagrees")
    if scores[best] <= threshold:
        is_decisive = threshold <= _MAX_DECISIVE_THRESHOLD and coverage >= _MIN_DECISIVE_COVERAGE
        score = min(float(scores[best]), 1.0)
        return Agreement(score, threshold, "disagrees" if is_decisive else "undecided")
    fraction, score = _locate_subpixel_peak(np.roll(cross @ spectra[best], -best))
    return Agreement(min(score, 1.0), threshold, "agrees", float(offsets[best] + fraction))


def _select_brightest_rows(frame: np.ndarray) -> slice:
    if len(frame) <= _MAX_ROWS:
        return slice(None)
    row_sums = np.nan_to_num(frame[:, ::_BLOCK_SIZE], posinf=0, neginf=0).sum(axis=1, dtype=float)
    first_row = int(np.convolve(row_sums, np.ones(_MAX_ROWS), "valid").argmax())
    return slice(first_row, first_row + _MAX_ROWS)


def _compute_row_differences(image: np.ndarray) -> np.ndarray:
    """Use central differences: with forward ones, a half-row offset mimics an inverted mask."""
    return image[2:] - image[:-2]


def _normalize_row_differences(frame: np.ndarray) -> tuple[np.ndarray, float]:
    """Return row differences attenuated in highlights and dark areas, and their area fraction."""
    readings = np.asarray(frame, np.float32)
    readings = np.where(np.isfinite(readings), readings, np.float32("nan"))
    rows = np.nan_to_num(_compute_row_differences(readings), copy=False)
    peak = max(rows.max(), -rows.min())
    if not peak:
        return rows, 0.0
    rows /= peak
    contrast = np.sqrt(_compute_block_means(rows * rows))
    signal = _compute_block_means(np.nan_to_num(readings[1:-1], copy=False) / peak)
    signal[signal < 0.3 * contrast] = 0  # Noise only: a masked signal exceeds its own contrast.
    signal = np.maximum(signal - 0.9 * max(signal.min(), 0), 0)  # Subtract the pedestal.
    weights = signal**2 / (signal**2 + signal.mean() ** 2 / 4 + 1e-30)
    weights /= contrast + contrast.mean()
    rows *= weights.repeat(_BLOCK_SIZE, 1).repeat(_BLOCK_SIZE, 0)[: rows.shape[0], : rows.shape[1]]
    energy = (contrast * weights) ** 2
    return rows, float(energy.mean() ** 2 / ((energy**2).mean() + 1e-30))


def _compute_block_means(image: np.ndarray) -> np.ndarray:
    for axis in (1, 0):
        starts = np.arange(0, image.shape[axis], _BLOCK_SIZE)
        sizes = np.diff(starts, append=image.shape[axis]).astype(np.float32)
        image = np.add.reduceat(image, starts, axis) / np.expand_dims(sizes, 1 - axis)
    return image


def _compute_correlations(
    frame_rows: np.ndarray, mask_rows: np.ndarray, lags: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame-mask correlation (row offsets, bands) and the mask's (bands, bands).

    Summing the bands low-passes a frame along its rows, which leaves few independent samples. Both
    sides are therefore filtered with the filter that whitens the frame.
    """
    height, width = (-(-size // 32) * 32 for size in frame_rows.shape)
    frame_fft = fft.rfft2(frame_rows, (height, width))
    mask_fft = fft.rfft2(mask_rows, (height, width))
    frame_power, mask_power = (
        (transform.real**2 + transform.imag**2).mean(axis=0) for transform in (frame_fft, mask_fft)
    )
    whitening = 1 / (frame_power + _WHITENING_FLOOR * frame_power.mean())
    cross = fft.irfft2(frame_fft * mask_fft.conj() * whitening, (height, width))[:, lags]
    autocorrelation = fft.irfft(mask_power * whitening).astype(float)
    cross /= np.sqrt(autocorrelation[0] * fft.irfft(frame_power * whitening)[0])
    return cross, autocorrelation[np.abs(lags[:, None] - lags)] / autocorrelation[0]


def _fit_spectra(cross: np.ndarray, gram: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return each offset's unit-energy spectrum and score, and the inverted mask's best score."""
    fitted = cross @ np.linalg.inv(gram + _RIDGE * np.eye(len(gram)))
    spectra = np.maximum([fitted, -fitted], 0)
    spectra /= np.sqrt(((spectra @ gram) * spectra).sum(axis=2, keepdims=True)) + 1e-30
    scores = (spectra * cross).sum(axis=2)
    return spectra[0], scores[0], float(-scores[1].min())


def _compute_row_overlaps(
    frame_rows: np.ndarray, mask_rows: np.ndarray, offset_count: int
) -> np.ndarray:
    """Return the overlap of the row energies at each offset. A coarse mask has few edge rows."""
    frame_fft, mask_fft = (
        fft.rfft(np.einsum("rc,rc->r", rows, rows), offset_count)
        for rows in (frame_rows, mask_rows)
    )
    return np.sqrt(np.maximum(fft.irfft(frame_fft * mask_fft.conj(), offset_count), 0))


def _estimate_null_threshold(scores: np.ndarray, overlaps: np.ndarray, band_count: int) -> float:
    """Estimate from the other offsets the highest score of an unrelated mask at offset 0."""
    is_comparable = overlaps > 0.7 * overlaps[0]
    is_comparable[np.arange(-3, 4)] = False
    if is_comparable.sum() < _MIN_NULL_SAMPLES:
        return np.inf
    null_scores = scores[is_comparable] * overlaps[0] / overlaps[is_comparable]
    median, upper_quantile = np.quantile(null_scores, [0.5, 0.84])
    std = max(upper_quantile - median, median / np.sqrt(band_count))
    return float(median + _THRESHOLD_SIGMAS * std * (1 + _MIN_NULL_SAMPLES / len(null_scores)))


def _locate_subpixel_peak(profile: np.ndarray) -> tuple[float, float]:
    """Return the position, within one row of 0, and the height of the correlation peak.

    The position comes from the low frequencies, whose phase does not depend on the blur.
    """
    profile_fft = fft.rfft(profile)
    frequencies = np.linspace(0, np.pi, len(profile_fft), dtype=np.float32)
    shifts = np.linspace(-1, 1, 101, dtype=np.float32)
    phases = np.outer(shifts, frequencies)
    shifted = np.cos(phases) * profile_fft.real - np.sin(phases) * profile_fft.imag
    peak = (shifted @ np.cos(frequencies / 2) ** 2).argmax()
    return round(float(shifts[peak]), 2), float(max(profile[0], shifted[peak].mean()))
