"""The scene's mean spectrum on the sensor's columns, and its comparison with the white's.

The changes of a frame from row to row are, on average, the changes of its mask convolved with one
kernel: the mean spectrum along the dispersion. The kernel is fitted with one tap a column, and
beyond both ends of the band range. The white's kernel holds the band-pass filter's edges and the
lamp's structure, so a scene's kernel is the white's, shifted by any drift, times a smooth curve.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft, linalg, ndimage, special

from instrument.pipeline.rectified import RectifiedMeasurement

MAX_SHIFT_PX = 2.5

_MARGIN_PX = 26
_MIN_RANGE_PX = 12
_STRAY_RANGE_PX = (4, 9)
"""The distances beyond the outer bands at which stray light is measured."""
_MAX_ROW_COUNT = 512
_STRIP_COUNT = 16
_WEIGHT_WINDOW_PX = 32
_RIDGE = 1e-3
_DRIFT_STEP_PX = 0.25
_SHIFT_TERM_COUNT = 14
_LAMP_TERM_COUNT, _LAMP_PART_COUNT = 5, 8
_TAIL_LENGTHS_PX = (2.5, 8.0)
_MISFIT_LEVERAGE = 1.0
_NOISE_ALLOWANCE = 0.35
"""The uncertainty of the noise energy, as a fraction of it."""
_MIN_EXPLAINED_MISFIT = 0.55


@dataclass(frozen=True)
class KernelStatistic:
    """A fitted value, with the standard error that its scatter over strips of rows gives."""

    value: float
    std_error: float

    def exceeds(self, limit: float, sigmas: float) -> bool:
        """Return whether `value` is above `limit`, and above zero by `sigmas` standard errors."""
        return self.value > max(limit, sigmas * self.std_error)


@dataclass(frozen=True, eq=False)
class DispersionKernel:
    """The normal equations of the kernel, for each of several strips of rows.

    Tap i is the light that lands i - `margin_px` columns to the right of the bluest band.
    `autocorrelations` and `cross_correlations` are (strips, taps).
    """

    autocorrelations: NDArray[np.float64]
    cross_correlations: NDArray[np.float64]
    margin_px: int
    step: int

    @classmethod
    def from_measurement(
        cls, measurement: RectifiedMeasurement, shot_count: int = 4
    ) -> Self | None:
        """Fit the kernel to the newest `shot_count` shots, or return None if they are too small."""
        frames, masks, step = measurement.frames, measurement.masks, measurement.step
        if (
            min(masks.shape[1:]) < 2 * _STRIP_COUNT
            or frames.shape[2] - masks.shape[2] < _MIN_RANGE_PX
        ):
            return None
        if measurement.is_scan:  # Slits do not change from row to row, and repeat after 2 steps.
            frames, masks = (_pool_strips(images[:-1]) for images in (frames, masks))
            changes = [images - images.mean(axis=1, keepdims=True) for images in (frames, masks)]
            margin_px = step
        else:
            changes = [_compute_row_changes(images[-shot_count:]) for images in (frames, masks)]
            margin_px = _MARGIN_PX
        tap_count = frames.shape[2] - masks.shape[2] + 1 + 2 * margin_px
        size = fft.next_fast_len(frames.shape[2] + 2 * margin_px, real=True)
        changes[0][np.isnan(changes[0])] = 0
        if not measurement.is_scan:
            changes[0] *= _compute_contrast_weights(changes[0])
        observed, commanded = (fft.rfft(images, size) for images in changes)
        cross = (observed * commanded.conj()).sum(axis=1)
        mask_power, frame_power = (_sum_power(spectra) for spectra in (commanded, observed))
        scatter = frame_power.sum(axis=0)
        if not (mask_power.any() and cross.any()):
            return None
        # The scene's own detail is the noise of this fit, and has the spectrum of the frames.
        weights = 1 / (scatter + 0.05 * scatter.mean())
        lags = np.arange(tap_count)
        return cls(
            fft.irfft(mask_power * weights, size)[:, lags],
            fft.irfft(cross * weights, size)[:, lags - margin_px],
            margin_px,
            step,
        )

    @cached_property
    def normal_matrix(self) -> NDArray[np.float64]:
        """The matrix (taps, taps) of the normal equations over all strips."""
        return linalg.toeplitz(self.autocorrelations.sum(axis=0))

    @cached_property
    def taps(self) -> NDArray[np.float64]:
        """The least-squares kernel."""
        return self._inverse_matrix @ self.cross_correlations.sum(axis=0)

    @property
    def positions_px(self) -> NDArray[np.float64]:
        """The distance of each tap from the bluest band."""
        return np.arange(self.cross_correlations.shape[1], dtype=float) - self.margin_px

    def measure_stray_level(self) -> KernelStatistic:
        """Return the kernel just beyond its brighter end, as a fraction of its peak."""
        positions_px = self.positions_px
        range_px = self.positions_px[-1] - self.margin_px
        peak = np.abs(ndimage.gaussian_filter1d(self.taps, self.step)).max()
        levels = [KernelStatistic(0.0, np.inf)]
        for distances_px in (-positions_px, positions_px - range_px):
            is_stray = (distances_px >= _STRAY_RANGE_PX[0]) & (distances_px <= _STRAY_RANGE_PX[1])
            if is_stray.any():
                weights = is_stray / (is_stray.sum() * peak)
                std_error = np.linalg.norm(self._strip_residuals @ (self._inverse_matrix @ weights))
                levels.append(KernelStatistic(float(weights @ self.taps), float(std_error)))
        return max(levels, key=lambda level: level.value / level.std_error)

    def estimate_shift(self, white: "DispersionKernel") -> KernelStatistic:
        """Return the shift towards red, in pixels, of this kernel from the `white`'s."""
        shifts_px, bases = white._shifted_bases
        coefficients, scores = self._fit_bases(bases)
        best = int(scores[1:-1].argmax()) + 1
        before, peak, after = scores[best - 1 : best + 2]
        fraction = np.clip((after - before) / (2 * abs(2 * peak - before - after) + 1e-30), -1, 1)
        slope = (bases[best + 1] - bases[best - 1]) @ coefficients[best] / (2 * _DRIFT_STEP_PX)
        jacobian = np.column_stack([bases[best], slope])
        influence = jacobian @ np.linalg.pinv(jacobian.T @ self.normal_matrix @ jacobian)[-1]
        residuals = self._compute_strip_residuals(bases[best] @ coefficients[best])
        # A sharp feature of the sample leaves a misfit, which biases the shift in all strips alike.
        peak += (after - before) * fraction / 4
        misfit = max(self._signal_energy - peak - _NOISE_ALLOWANCE * self._noise_energy, 0)
        bias = _MISFIT_LEVERAGE * np.sqrt(misfit * (influence @ self.normal_matrix @ influence))
        std_error = np.hypot(np.linalg.norm(residuals @ influence), bias)
        shift_px = shifts_px[best] + fraction * _DRIFT_STEP_PX
        if (zero := len(shifts_px) // 2) != best:
            # A distant maximum of the score can be sharp, and yet no better than no shift.
            change = bases[best] @ coefficients[best] - bases[zero] @ coefficients[zero]
            score_error = 2 * np.linalg.norm(self._strip_residuals @ change) + misfit
            score_gain = max(peak - scores[zero], 1e-12 * abs(peak))
            std_error = max(std_error, abs(shift_px) * score_error / (2 * score_gain))
        return KernelStatistic(float(shift_px), float(std_error))

    def compare_lamps(
        self, white: "DispersionKernel", shift_px: float, ratios: NDArray[np.float64]
    ) -> KernelStatistic:
        """Test whether another lamp explains this kernel better than the `white`'s lamp does.

        `ratios` (lamps, taps) are the other lamps' spectra over the white's. Each part of the field
        has its own smooth reflectance, so only a structure that the parts share counts. Returns the
        fraction of the energy that the best other lamp explains in addition, or 0 if most of the
        misfit remains, which is then the sample's own.
        """
        kernels = white.taps * np.vstack([np.ones(len(white.taps)), ratios])
        bases = white._create_bases(kernels, np.full(len(kernels), shift_px), _LAMP_TERM_COUNT)
        part_count = min(_LAMP_PART_COUNT, len(self.autocorrelations))
        starts = np.arange(part_count) * len(self.autocorrelations) // part_count
        parts = zip(
            np.add.reduceat(self.autocorrelations, starts),
            np.add.reduceat(self.cross_correlations, starts),
            strict=True,
        )
        scores = np.array([_fit_bases(bases, linalg.toeplitz(auto), rhs)[1] for auto, rhs in parts])
        best = int(scores[:, 1:].sum(axis=0).argmax()) + 1
        gains, energy = scores[:, best] - scores[:, 0], scores[:, 0].sum() + 1e-30
        misfit = self._signal_energy - self._fit_bases(bases[:1])[1][0]
        value = gains.sum() if gains.sum() > _MIN_EXPLAINED_MISFIT * misfit else 0
        std_error = gains.std(ddof=1) * np.sqrt(part_count)
        return KernelStatistic(float(value / energy), float(std_error / energy))

    def measure_edge_loss(self, white: "DispersionKernel", shift_px: float) -> KernelStatistic:
        """Test whether light continues beyond the edges of the `white`'s kernel.

        Returns the fraction of this kernel's energy that tails beyond the unshifted edges explain
        better than `shift_px` does.
        """
        shifted, unshifted = white._create_bases(
            white.taps, np.array([shift_px, 0]), _SHIFT_TERM_COUNT
        )
        range_px = self.positions_px[-1] - self.margin_px
        distances_px = np.stack([-self.positions_px, self.positions_px - range_px], axis=1) - 0.3
        tails = [
            special.expit(3 * distances_px) * np.exp(-distances_px.clip(0) / length_px)
            for length_px in _TAIL_LENGTHS_PX
        ]
        fits, scores = [], []
        for basis in (shifted, np.hstack([unshifted, *tails])):
            coefficients, score = self._fit_bases(basis[None])
            fits.append(basis @ coefficients[0])
            scores.append(score[0])
        std_error = 2 * np.linalg.norm(self._strip_residuals @ (fits[1] - fits[0]))
        energy = abs(self._signal_energy) + 1e-30
        return KernelStatistic(float((scores[1] - scores[0]) / energy), float(std_error / energy))

    @cached_property
    def _inverse_matrix(self) -> NDArray[np.float64]:
        ridge = _RIDGE * self.normal_matrix[0, 0] * np.eye(len(self.normal_matrix))
        return np.linalg.inv(self.normal_matrix + ridge)

    @cached_property
    def _strip_residuals(self) -> NDArray[np.float64]:
        return self._compute_strip_residuals(self.taps)

    @cached_property
    def _noise_energy(self) -> float:
        return float(np.sum(self._strip_residuals @ self._inverse_matrix * self._strip_residuals))

    @cached_property
    def _signal_energy(self) -> float:
        """The energy that the kernel explains, less the part that its noise explains."""
        return float(self.taps @ self.cross_correlations.sum(axis=0) - self._noise_energy)

    @cached_property
    def _shifted_bases(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        limit_px = min(MAX_SHIFT_PX + 1, self.margin_px)
        shifts_px = np.arange(-limit_px, limit_px + _DRIFT_STEP_PX / 2, _DRIFT_STEP_PX)
        return shifts_px, self._create_bases(self.taps, shifts_px, _SHIFT_TERM_COUNT)

    def _create_bases(
        self, kernels: NDArray[np.float64], shifts_px: NDArray[np.float64], term_count: int
    ) -> NDArray[np.float64]:
        """Return (shifts, taps, terms): `kernels` shifted, times cosines over the band range."""
        size = 2 * kernels.shape[-1]
        phases = np.exp(-2j * np.pi * shifts_px[:, None] * fft.rfftfreq(size))
        shifted = fft.irfft(fft.rfft(kernels, size) * phases)[:, : size // 2]
        range_px = self.positions_px[-1] - self.margin_px
        angles = np.pi * np.clip((self.positions_px - shifts_px[:, None]) / range_px, 0, 1)
        orders = np.arange(min(term_count, 2 + range_px // 4))
        return shifted[..., None] * np.cos(angles[..., None] * orders)

    def _fit_bases(
        self, bases: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return _fit_bases(bases, self.normal_matrix, self.cross_correlations.sum(axis=0))

    def _compute_strip_residuals(self, taps: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return each strip's residual of the normal equations, less the mean over strips."""
        mirrored = np.hstack([self.autocorrelations[:, :0:-1], self.autocorrelations])
        convolution = linalg.convolution_matrix(taps, mirrored.shape[1], "valid")
        residuals = self.cross_correlations - mirrored @ convolution.T
        return residuals - residuals.mean(axis=0)


def _fit_bases(
    bases: NDArray[np.float64], normal_matrix: NDArray[np.float64], rhs: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the least-squares coefficients of each basis, and the energy that it explains."""
    projections = rhs @ bases
    matrices = bases.transpose(0, 2, 1) @ (normal_matrix @ bases)
    matrices += (1e-7 * matrices[:, :1, :1] + 1e-100) * np.eye(bases.shape[2])
    coefficients = np.linalg.solve(matrices, projections[..., None])[..., 0]
    return np.asarray(coefficients, np.float64), (coefficients * projections).sum(axis=1)


def _compute_row_changes(images: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return (strips, rows, W): differences over two rows, of at most `_MAX_ROW_COUNT` rows."""
    shot_count = min(len(images), max(1, 2 * _MAX_ROW_COUNT // images.shape[1]))
    stride = 2 * (1 + images.shape[1] // (2 * _MAX_ROW_COUNT + 1))
    changes = images[-shot_count:, 2::stride] - images[-shot_count:, :-2:stride]
    row_count = changes.shape[1] - changes.shape[1] % min(_STRIP_COUNT, changes.shape[1])
    strips = changes[:, :row_count].swapaxes(0, 1)
    return strips.reshape(min(_STRIP_COUNT, row_count), -1, images.shape[2])


def _compute_contrast_weights(changes: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return smooth weights that keep highlights and edges from dominating the fit."""
    power = np.square(changes)
    for _ in range(2):
        power = ndimage.uniform_filter1d(power, _WEIGHT_WINDOW_PX, axis=2)
    contrast = np.sqrt(power.clip(0))
    return 1 / (contrast + 0.3 * contrast.mean() + np.float32(1e-20))


def _pool_strips(images: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return (strips, shots, W): the mean row of each strip, with 0 for NaN."""
    strips = np.array_split(images, _STRIP_COUNT, axis=1)
    return np.stack([np.nan_to_num(strip).mean(axis=1) for strip in strips])


def _sum_power(spectra: NDArray[np.complex64]) -> NDArray[np.float64]:
    parts = spectra.view(np.float32)
    power = np.einsum("srf,srf->sf", parts, parts).astype(float)
    return power[:, ::2] + power[:, 1::2]
