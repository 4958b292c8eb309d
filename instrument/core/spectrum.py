"""The mean spectrum of a region with its error, and the test of two spectra for a difference."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from instrument.core.error_formatting import translate_errors
from instrument.core.region import RegionLike, to_region_mask
from instrument.errors import InstrumentError
from recon.uncertainty.error_model import COVERAGE_FACTOR, CubeEstimate, ErrorModel
from recon.uncertainty.regions import compute_region_covariance

SIGNIFICANCE_LEVEL = 0.05
_SCALE_DEGREES_OF_FREEDOM = 12
"""The stated error is itself an estimate, which gives the test statistic an F distribution."""
_CHUNK_VOXELS = 2**18


class SpectralCube(Protocol):
    """The fields of `Cube` that this module reads. `Cube` imports this module."""

    @property
    def values(self) -> np.ndarray: ...  # noqa: D102
    @property
    def std(self) -> np.ndarray | None: ...  # noqa: D102
    @property
    def wavelengths_nm(self) -> np.ndarray: ...  # noqa: D102
    @property
    def unit(self) -> str: ...  # noqa: D102
    @property
    def error_model(self) -> dict[str, Any]: ...  # noqa: D102


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The statistics of a region, each of shape (bands,) in `unit`, and NaN where unknown."""

    wavelengths_nm: np.ndarray
    unit: str
    pixel_count: int
    mean: np.ndarray
    pixel_std: np.ndarray
    """The scatter between the pixels. It describes the object, and is not the error of `mean`."""
    covariance: np.ndarray
    """(bands, bands): of the error of `mean`. NaN for a cube without `std`."""

    @property
    def std_error(self) -> np.ndarray:
        """The standard error of `mean`."""
        return np.sqrt(self.covariance.diagonal())

    @property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds of the 95 % interval of `mean`, band by band."""
        half_width = COVERAGE_FACTOR * self.std_error
        return self.mean - half_width, self.mean + half_width


@dataclass(frozen=True, eq=False)
class SpectrumComparison:
    """The first spectrum minus the second, shape (bands,), and a test over all bands."""

    wavelengths_nm: np.ndarray
    unit: str
    difference: np.ndarray
    std_error: np.ndarray
    p_value: float
    """The probability of a difference at least this large if the true spectra are equal."""

    @property
    def is_different(self) -> bool:
        """Whether `p_value` is below 0.05."""
        return self.p_value < SIGNIFICANCE_LEVEL


def compute_spectrum(cube: SpectralCube, region: RegionLike | None = None) -> Spectrum:
    """Return the spectrum of `region`, by default the whole image. NaN voxels are excluded.

    Raises `InstrumentError` if the region is empty or reaches beyond the image.
    """
    mask = _to_mask(cube, region)
    mean, pixel_std = _compute_moments(cube.values, mask)
    covariance = _compute_covariance(cube, np.isfinite(mean), mask)
    pixel_count = int(np.count_nonzero(mask))
    return Spectrum(cube.wavelengths_nm, cube.unit, pixel_count, mean, pixel_std, covariance)


def compare_regions(
    cube: SpectralCube, first: RegionLike, second: RegionLike
) -> SpectrumComparison:
    """Test whether two regions of `cube` differ in mean spectrum, brightness included.

    Errors that both regions share cancel. Raises `InstrumentError` for an invalid region, for a
    cube without `std`, or if no band is valid in both regions.
    """
    masks = _to_mask(cube, first), _to_mask(cube, second)
    first_mean, second_mean = (_compute_moments(cube.values, mask)[0] for mask in masks)
    difference = first_mean - second_mean
    covariance = _compute_covariance(cube, np.isfinite(difference), *masks)
    return _test_difference(cube.wavelengths_nm, cube.unit, difference, covariance)


def compare_spectra(first: Spectrum, second: Spectrum) -> SpectrumComparison:
    """Test whether two spectra with independent errors, from separate cubes, differ.

    Raises `InstrumentError` unless they have the same bands and unit, and known errors.
    """
    if first.unit != second.unit:
        raise InstrumentError(f"Cannot compare spectra in {first.unit!r} and {second.unit!r}.")
    if first.mean.shape != second.mean.shape or not np.allclose(
        first.wavelengths_nm, second.wavelengths_nm, rtol=0, atol=0.05
    ):
        raise InstrumentError("Cannot compare spectra with different `wavelengths_nm`.")
    difference, covariance = first.mean - second.mean, first.covariance + second.covariance
    return _test_difference(first.wavelengths_nm, first.unit, difference, covariance)


def _to_mask(cube: SpectralCube, region: RegionLike | None) -> np.ndarray:
    if region is None:
        return np.ones(cube.values.shape[:2], bool)
    return to_region_mask(region, cube.values.shape)


def _compute_moments(values: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation of the finite voxels, in bounded memory."""
    rows, band_count = np.flatnonzero(mask.any(1)), values.shape[2]
    row_count = max(_CHUNK_VOXELS // (int(mask[rows].sum(1).max()) * band_count), 1)
    sums = np.zeros((3, band_count))
    for top in range(rows[0], rows[-1] + 1, row_count):
        spectra = values[top : top + row_count][mask[top : top + row_count]].astype(np.float64)
        is_valid, ones = np.isfinite(spectra), np.ones(len(spectra))
        if is_valid.all():
            sums[0] += len(spectra)
        else:
            sums[0] += is_valid.sum(0)
            spectra[~is_valid] = 0
        sums[1] += ones @ spectra
        sums[2] += ones @ np.square(spectra, out=spectra)
    mean, mean_square = sums[1:] / np.where(sums[0] > 0, sums[0], np.nan)
    return mean, np.sqrt((mean_square - mean**2).clip(min=0))


@translate_errors()
def _compute_covariance(cube: SpectralCube, is_valid: np.ndarray, *masks: np.ndarray) -> np.ndarray:
    if cube.std is None:
        return np.full((len(is_valid), len(is_valid)), np.nan)
    estimate = CubeEstimate(cube.values, cube.std, ErrorModel.from_dict(cube.error_model))
    covariance = compute_region_covariance(estimate, *masks)
    return np.where(is_valid[:, None] & is_valid, covariance, np.nan)


def _test_difference(
    wavelengths_nm: np.ndarray, unit: str, difference: np.ndarray, covariance: np.ndarray
) -> SpectrumComparison:
    """Test the mean squared z-score, with Satterthwaite's degrees of freedom.

    Unlike a chi-squared test on the inverse covariance, this is insensitive to errors in the small
    eigenvalues of the band correlation.
    """
    from scipy.special import fdtrc

    std_error = np.sqrt(covariance.diagonal())
    is_valid = np.isfinite(difference) & np.isfinite(std_error)
    if not is_valid.any():
        raise InstrumentError(
            "The spectra cannot be tested: no band has a value and an error in both. If the cube "
            "has no `std`, replay its recording."
        )
    scales = np.maximum(std_error[is_valid], 1e-30)
    correlation = covariance[np.ix_(is_valid, is_valid)] / np.outer(scales, scales)
    degrees_of_freedom = len(scales) ** 2 / max(np.square(correlation).sum(), len(scales))
    statistic = np.mean(np.square(difference[is_valid] / scales))
    p_value = float(fdtrc(degrees_of_freedom, _SCALE_DEGREES_OF_FREEDOM, statistic))
    return SpectrumComparison(wavelengths_nm, unit, difference, std_error, p_value)
