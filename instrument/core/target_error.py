"""The stopping rule of progressive acquisition: take shots until the error meets a target."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from instrument.core.region import Region, RegionLike, parse_region
from instrument.core.spectrum import SpectralCube, Spectrum, compute_spectrum
from instrument.errors import InstrumentError
from recon.uncertainty.error_model import COVERAGE_FACTOR

TILE_SIZE_PX = 16
"""Without regions, the target applies to the mean spectra of tiles of this size."""
_MAX_TILES_PER_AXIS = 8
_TILE_QUANTILE = 0.9
_SHOT_COUNTS = 1, 2, 3, 4, 6, 8, 12, 16, 24
"""The shot counts at which a cube is reconstructed. Closer ones differ too little in error."""
_FASTEST_CONVERGENCE_EXPONENT = 1.0
"""The error is assumed to fall no faster than 1 / shots, so hopeless shot counts are skipped."""
_REFLECTANCE_UNIT = "reflectance"

Regions = Mapping[str, RegionLike] | Iterable[RegionLike]


def name_regions(regions: Regions | None) -> dict[str, RegionLike]:
    """Return `regions` by name. An index or an image in a sequence is named "region N"."""
    if isinstance(regions, Mapping):
        return dict(regions)
    is_index = isinstance(regions, tuple) and any(isinstance(part, slice) for part in regions)
    is_single = is_index or isinstance(regions, str | Region | np.ndarray)
    items: Any = [regions] if is_single else regions or ()
    named: dict[str, RegionLike] = {}
    for number, item in enumerate(items, 1):
        region = parse_region(item) if isinstance(item, str) else item
        name = region.name if isinstance(region, Region) else f"region {number}"
        if name in named:
            raise InstrumentError(f"Two of `regions` are named {name!r}. Give each its own name.")
        named[name] = region
    return named


def create_tiles(shape: tuple[int, ...], max_tiles_per_axis: int) -> list[tuple[slice, slice]]:
    """Return evenly spaced tiles of `TILE_SIZE_PX` that sample an image of `shape` (H, W, ...)."""

    def create_ranges(length: int) -> list[slice]:
        size = min(TILE_SIZE_PX, length)
        count = min(length // size, max_tiles_per_axis)
        starts = ((np.arange(count) + 0.5) * length / count - size / 2).astype(int)
        return [slice(start, start + size) for start in starts.tolist()]

    return [
        (rows, columns) for rows in create_ranges(shape[0]) for columns in create_ranges(shape[1])
    ]


@dataclass(frozen=True)
class TargetStatus:
    """The error after `shot_count` shots. It is infinite if a region has no valid voxel."""

    shot_count: int
    max_shots: int
    target_error: float
    error: float
    region_errors: dict[str, float]
    is_relative: bool
    """Whether errors are fractions of each spectrum's peak, as the cube is not reflectance."""

    @property
    def is_met(self) -> bool:
        """Whether `error` is at most `target_error`."""
        return self.error <= self.target_error

    @property
    def is_final(self) -> bool:
        """Whether acquisition stops here."""
        return self.is_met or self.shot_count >= self.max_shots

    @property
    def next_shot_count(self) -> int:
        """The shot count at which to evaluate the target next."""
        ratio = min((self.error / self.target_error) ** (1 / _FASTEST_CONVERGENCE_EXPONENT), 2)
        later = [count for count in _SHOT_COUNTS if count > self.shot_count] or [
            2 * self.shot_count
        ]
        reachable = [count for count in later if count <= ratio * self.shot_count]
        return min(reachable[-1] if reachable else later[0], self.max_shots)

    def to_dict(self) -> dict[str, Any]:
        """Return the status as JSON values, with null for an infinite error."""

        def to_json_number(error: float) -> float | None:
            return float(f"{error:.4g}") if math.isfinite(error) else None

        return {
            "target": self.target_error,
            "error": to_json_number(self.error),
            "met": self.is_met,
            "shots": self.shot_count,
            "relative": self.is_relative,
            "regions": {name: to_json_number(error) for name, error in self.region_errors.items()},
        }

    def format_message(self) -> str:
        """Return one line for the operator."""
        shots = f"{self.shot_count} shot{'s' * (self.shot_count != 1)}"
        error = f"+/-{self.error:.3g}" if math.isfinite(self.error) else "unknown (no valid voxel)"
        error += " of the peak" * self.is_relative
        if len(self.region_errors) > 1:
            error += f" in {max(self.region_errors, key=self.region_errors.__getitem__)!r}"
        verdict = "met" if self.is_met else "NOT met" if self.is_final else "not met yet"
        return (
            f"After {shots} the 95 % interval is {error}: target {self.target_error:g} {verdict}."
        )


@dataclass(frozen=True)
class ErrorTarget:
    """The largest acceptable half-width of the 95 % interval, as an RMS over the bands.

    It applies to each of `regions`, or without regions to 90 % of the image's tiles. `error` is in
    reflectance, or for a cube in another unit a fraction of the spectrum's peak. Raises
    `InstrumentError` unless `error` and `max_shots` are positive.
    """

    error: float
    regions: Regions | None = field(default=None)
    max_shots: int = _SHOT_COUNTS[-1]

    def __post_init__(self) -> None:
        if not 0 < self.error < 1:
            raise InstrumentError(
                f"`target_error` must be above 0 and below 1, got {self.error}. For 2 %, use 0.02."
            )
        if not isinstance(self.max_shots, int) or self.max_shots < 1:
            raise InstrumentError(f"`max_shots` must be a positive integer, got {self.max_shots}.")
        object.__setattr__(self, "regions", name_regions(self.regions))

    @property
    def first_shot_count(self) -> int:
        """The shot count at which to evaluate the target first."""
        return _SHOT_COUNTS[0]

    def evaluate(self, cube: SpectralCube, shot_count: int) -> TargetStatus:
        """Return the status for `cube`, which was reconstructed from `shot_count` shots.

        Raises `InstrumentError` if the cube has no `std` or a region does not fit it.
        """
        if cube.std is None:
            raise InstrumentError("`target_error` needs a cube with `std`.")
        is_relative = cube.unit != _REFLECTANCE_UNIT
        region_errors = {}
        for name, region in name_regions(self.regions).items():
            spectrum = compute_spectrum(cube, region)
            scale = _get_peak(spectrum) if is_relative else 1
            region_errors[name] = _compute_half_width(spectrum) / scale
        error = (
            max(region_errors.values()) if region_errors else _compute_tile_error(cube, is_relative)
        )
        return TargetStatus(
            shot_count, self.max_shots, self.error, error, region_errors, is_relative
        )


def _compute_tile_error(cube: SpectralCube, is_relative: bool) -> float:
    """Return the quantile over tiles. A relative error refers to the brightest tile's peak."""
    tiles = create_tiles(cube.values.shape, _MAX_TILES_PER_AXIS)
    spectra = [compute_spectrum(cube, tile) for tile in tiles]
    half_widths = [width for width in map(_compute_half_width, spectra) if math.isfinite(width)]
    if not half_widths:
        return math.inf
    scale = max(map(_get_peak, spectra)) if is_relative else 1
    return float(np.quantile(half_widths, _TILE_QUANTILE)) / scale


def _compute_half_width(spectrum: Spectrum) -> float:
    std_error = spectrum.std_error[np.isfinite(spectrum.std_error)]
    return COVERAGE_FACTOR * math.sqrt(np.mean(std_error**2)) if len(std_error) else math.inf


def _get_peak(spectrum: Spectrum) -> float:
    return float(np.nanmax(spectrum.mean, initial=1e-30))
