"""Prediction of the mask's transmission, as the sensor observes it, from the mirror pattern."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from calibration.encoding import Array
from calibration.polynomial import Polynomial2D
from calibration.resampling import CubicInterpolator

_MIN_VARIANCE = 0.04
_erf = np.vectorize(math.erf, otypes=[float])


@dataclass(frozen=True, eq=False)
class MaskModel:
    """Transmission = falloff (leakage + (1 - leakage) blurred pattern); surfaces are over mirrors.

    The blur is Gaussian, with `blur_variance` in square sensor pixels at the reference wavelength.
    `extra_blur` pairs wavelengths in nm with the variance that they add. An `inverted` aperture
    passes light where it is commanded off. A fixed mask has its measured `image` instead.
    """

    inverted: bool
    leakage: Annotated[float, Field(ge=0, lt=1)]
    falloff: Polynomial2D
    blur_variance: Polynomial2D
    extra_blur: tuple[tuple[float, float], ...] = ()
    image: Array | None = None

    def compute_extra_variance(self, wavelengths_nm: NDArray | float) -> float:
        """Return the variance to add to `blur_variance`, averaged over these wavelengths."""
        if not self.extra_blur:
            return 0.0
        return float(np.mean(np.interp(wavelengths_nm, *np.transpose(self.extra_blur))))


class PatternBlur:
    """Gaussian blur of a pattern (`sigma` in mirrors, per axis), sampled at `positions` (2, ...).

    The Gaussian is integrated exactly over each mirror, onto a lattice about as fine as the blur,
    and interpolated from there. The cost scales with the output size, not the mirror count.
    """

    def __init__(self, positions: NDArray, sigma: NDArray, mirror_shape: tuple[int, int]) -> None:
        spacing = 0.8 * np.hypot(sigma, 0.3)
        low = positions.reshape(2, -1).min(axis=1) - spacing
        counts = ((positions.reshape(2, -1).max(axis=1) - low) / spacing).astype(int) + 3
        self._taps = [
            _compute_taps(low[axis] + spacing[axis] * np.arange(counts[axis]), sigma[axis], length)
            for axis, length in enumerate(mirror_shape)
        ]
        lattice_positions = [(positions[axis] - low[axis]) / spacing[axis] for axis in (1, 0)]
        self._interpolate = CubicInterpolator(
            np.stack(lattice_positions, dtype=np.float32), tuple(counts[::-1])
        )

    def __call__(self, open_mirrors: NDArray) -> NDArray[np.float32]:
        """Return the blurred transmission of `open_mirrors`, shaped like one plane of positions."""
        (rows, row_weights), (columns, column_weights) = self._taps
        first, last = columns.min(), columns.max()
        row_filtered = _filter_rows(open_mirrors[:, first : last + 1], rows, row_weights)
        filtered = _filter_rows(
            np.ascontiguousarray(row_filtered.T), columns - first, column_weights
        )
        return self._interpolate(filtered)


class MaskRenderer:
    """Predicts the mask on a lattice of points, `pixel_px` sensor pixels apart, at `mirrors`.

    `mirrors` is (2, H, W), `blur_variance` (H, W) in square sensor pixels, `falloff` (H, W).
    """

    def __init__(
        self,
        model: MaskModel,
        mirror_shape: tuple[int, int],
        mirrors: NDArray,
        blur_variance: NDArray,
        falloff: NDArray,
        pixel_px: float = 1.0,
    ) -> None:
        self._model, self._falloff = model, falloff
        variance = np.maximum(blur_variance, _MIN_VARIANCE)
        mean_variance = float(variance.mean())
        sigma = math.sqrt(mean_variance) * compute_mirrors_per_step(mirrors) / pixel_px
        self._blur = PatternBlur(mirrors, sigma, mirror_shape)
        self._diffusion = (variance - mean_variance) / np.float32(2 * pixel_px**2)

    def __call__(self, pattern: NDArray[np.bool_]) -> NDArray[np.float32]:
        """Return the transmission (H, W) for the commanded `pattern`."""
        blurred = self._blur(pattern != self._model.inverted)
        blurred += self._diffusion * _compute_laplacian(blurred)
        leakage = np.float32(self._model.leakage)
        return self._falloff * (leakage + (1 - leakage) * np.clip(blurred, 0, 1))


def compute_mirrors_per_step(mirrors: NDArray) -> NDArray[np.float64]:
    """Return each mirror coordinate's gradient magnitude at the centre of a (2, H, W) lattice."""
    row, column = (length // 2 for length in mirrors.shape[1:])
    down = mirrors[:, row + 1, column] - mirrors[:, row - 1, column]
    across = mirrors[:, row, column + 1] - mirrors[:, row, column - 1]
    return np.hypot(down, across).astype(float) / 2


def _compute_laplacian(image: NDArray) -> NDArray:
    """Return the 5-point Laplacian. Adding v / 2 times it approximates a blur of variance v."""
    padded = np.pad(image, 1, mode="edge")
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * image


def _compute_taps(centres: NDArray, sigma: float, length: int) -> tuple[NDArray, NDArray]:
    """Return the mirror indices near each centre and their weights, both (taps, centres)."""
    count = math.ceil(6 * sigma + 1)
    first = np.round(centres - (count - 1) / 2).astype(np.intp)
    edges = first + np.arange(count + 1)[:, None] - 0.5
    weights = np.diff(_erf((edges - centres) / (sigma * math.sqrt(2))), axis=0)
    mirrors = first + np.arange(count)[:, None]
    weights *= ((mirrors >= 0) & (mirrors < length)) / weights.sum(axis=0)
    return np.clip(mirrors, 0, length - 1), weights.astype(np.float32)


def _filter_rows(image: NDArray, rows: NDArray, weights: NDArray) -> NDArray[np.float32]:
    return np.einsum("tr,trc->rc", weights, image[rows], dtype=np.float32)
