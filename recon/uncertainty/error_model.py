"""How the errors of one cube are correlated in space and across bands."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from recon.errors import ReconError

FORMAT_VERSION = 1
COVERAGE_FACTOR = 1.96
"""The half-width of a 95 % interval, in standard deviations."""
CORRELATION_LENGTHS_PX = (0.4, 1.3, 4.0, 14.0, 50.0, 1e6)
"""Sigmas of the Gaussian correlation functions. The first is white noise, the last a constant."""
TEXTURE_CLASS_COUNT = 3
BAND_FREQUENCIES = (0, 0.7, 1.4, 2.2, 3, 4, 5.2, 6.6, 8.2, 10)
"""Half-cycles over the band range of the cosine correlation functions."""


@dataclass(frozen=True)
class ErrorModel:
    """The correlation structure that accompanies a cube's `std`.

    It is unchanged by cropping the cube, or by scaling values and `std` together.
    """

    spatial_weights: tuple[tuple[float, ...], ...] = ()
    """For flat, intermediate and textured voxels: the fraction of the variance at each of
    `CORRELATION_LENGTHS_PX`. If empty, the errors in a region are taken as fully correlated."""
    band_weights: tuple[float, ...] = ()
    """The fraction of the variance at each of `BAND_FREQUENCIES`, then the uncorrelated fraction.
    If empty, bands are taken as fully correlated."""
    white_relative_std: tuple[float, ...] = ()
    """Per band: the local error of the white reference, as a fraction of the value."""
    scale_relative_std: tuple[float, ...] = ()
    """Per band: a gain error that all pixels share, as a fraction of the value."""

    def to_dict(self) -> dict[str, Any]:
        """Return the model as JSON values, rounded to four significant digits."""
        fields = {name: _round_values(value) for name, value in asdict(self).items() if value}
        return {"version": FORMAT_VERSION, **fields}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any] | None) -> Self:
        """Invert `to_dict`; an empty mapping gives the default. Raise `ReconError` if invalid."""
        if not stored:
            return cls()
        if stored.get("version") != FORMAT_VERSION:
            raise ReconError(
                f"The cube's error_model has version {stored.get('version')!r}, and this release "
                f"reads version {FORMAT_VERSION}. Upgrade cassi-instrument."
            )
        spatial_shape = TEXTURE_CLASS_COUNT, len(CORRELATION_LENGTHS_PX)
        return cls(
            tuple(map(tuple, _read_field(stored, "spatial_weights", spatial_shape))),
            tuple(_read_field(stored, "band_weights", (len(BAND_FREQUENCIES) + 1,))),
            tuple(_read_field(stored, "white_relative_std")),
            tuple(_read_field(stored, "scale_relative_std")),
        )

    def get_band_correlation(self, band_count: int) -> np.ndarray:
        """Return the correlation matrix (bands, bands) of the errors of one spectrum."""
        if not self.band_weights:
            return np.ones((band_count, band_count))
        terms = create_band_correlation_terms(np.arange(band_count), band_count)
        return np.average(terms, axis=0, weights=self.band_weights)


class CubeEstimate(NamedTuple):
    """A cube with its errors. `values` and `std` are float32 (H, W, bands), in the same unit."""

    values: np.ndarray
    std: np.ndarray
    error_model: ErrorModel


def create_band_correlation_terms(band_indices: np.ndarray, band_count: int) -> np.ndarray:
    """Return the matrices (terms, n, n) that `band_weights` mix, for n `band_indices`."""
    lags = np.subtract.outer(band_indices, band_indices)
    cosines = np.cos(np.pi / band_count * np.multiply.outer(BAND_FREQUENCIES, lags))
    return np.concatenate([cosines, lags[None] == 0])


def _round_values(values: Any) -> Any:
    if isinstance(values, tuple):
        return [_round_values(value) for value in values]
    return float(f"{values:.4g}")


def _read_field(stored: Mapping[str, Any], name: str, shape: tuple[int, ...] | None = None) -> list:
    try:
        values = np.array(stored.get(name, ()), np.float64)
    except (TypeError, ValueError, OverflowError):
        values = np.array(np.nan)
    if values.shape == (0,):
        return []
    is_valid = values.shape == (shape or (values.size,)) and np.isfinite(values).all()
    if not is_valid or (values < 0).any() or (shape and not np.allclose(values.sum(-1), 1, 0.01)):
        raise ReconError(f"The cube's error_model has an invalid {name!r}. Replay its recording.")
    return values.tolist()
