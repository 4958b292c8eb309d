"""Verification of a coded measurement against a scan of the same scene, which needs no prior."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from instrument.core.cube import Cube
from instrument.core.region import RegionLike
from instrument.core.spectrum import Spectrum, compare_spectra, compute_spectrum
from instrument.core.target_error import Regions, create_tiles, name_regions
from instrument.errors import InstrumentError
from instrument.storage import require_absent
from recon.metrics import compute_angles_deg
from recon.sampling.designs import SCAN_DESIGN, is_direct_design
from recon.uncertainty.error_model import COVERAGE_FACTOR

_DEFAULT_TILES_PER_AXIS = 3
_CODED_ONLY_OPTIONS = {"shots", "masks", "exposure_ms", "target_error", "max_shots"}
"""Capture options that do not apply to the scan. Its narrow slits need their own exposure."""
_FAMILY_SIGNIFICANCE_LEVEL = 0.01


@dataclass(frozen=True, eq=False)
class RegionVerification:
    """The fast cube's error in one region, in the cubes' unit, over the bands that both have."""

    name: str
    fast: Spectrum
    scan: Spectrum
    rms_error: float
    max_error: float
    angle_deg: float
    predicted_rms_error: float
    """What the stated errors of both cubes predict for `rms_error`."""
    coverage: float
    """The fraction of the bands in which the difference is within its 95 % interval."""
    p_value: float
    is_consistent: bool
    """Whether the stated errors explain the difference, allowing for the number of regions."""


@dataclass(frozen=True, eq=False)
class ScanVerification:
    """Both cubes, and their comparison in each region."""

    fast_cube: Cube
    scan_cube: Cube
    regions: list[RegionVerification]

    @property
    def is_consistent(self) -> bool:
        """Whether every region is consistent."""
        return all(region.is_consistent for region in self.regions)

    @property
    def warnings(self) -> list[str]:
        """The distinct warnings of both cubes."""
        cubes = self.fast_cube, self.scan_cube
        return list(dict.fromkeys(text for cube in cubes for text in cube.provenance.warnings))

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as JSON values, with null for a band without a value."""

        def to_list(values: np.ndarray) -> list[float | None]:
            return [value if np.isfinite(value) else None for value in values.tolist()]

        regions = [
            {
                "name": region.name,
                "pixels": region.fast.pixel_count,
                "rms_error": region.rms_error,
                "predicted_rms_error": region.predicted_rms_error,
                "max_error": region.max_error,
                "angle_deg": region.angle_deg,
                "coverage": region.coverage,
                "p_value": region.p_value,
                "consistent": region.is_consistent,
                "fast": to_list(region.fast.mean),
                "fast_std_error": to_list(region.fast.std_error),
                "scan": to_list(region.scan.mean),
                "scan_std_error": to_list(region.scan.std_error),
            }
            for region in self.regions
        ]
        return {
            "consistent": self.is_consistent,
            "unit": self.fast_cube.unit,
            "backend": self.fast_cube.provenance.backend,
            "simulated": self.fast_cube.provenance.simulated,
            "wavelengths_nm": to_list(self.fast_cube.wavelengths_nm),
            "regions": regions,
            "warnings": self.warnings,
        }

    def format_table(self) -> str:
        """Return a fixed-width table with one row per region, and the verdict."""
        lines = [f"{'RMS error':>10} {'Predicted':>10} {'Max error':>10} {'SAM (deg)':>10}  Region"]
        lines += [
            f"{region.rms_error:10.3g} {region.predicted_rms_error:10.3g} {region.max_error:10.3g} "
            f"{region.angle_deg:10.2f}  {region.name}{'' if region.is_consistent else '  DIFFERS'}"
            for region in self.regions
        ]
        verdict = (
            "The cube agrees with the scan within its stated errors."
            if self.is_consistent
            else "The cube differs from the scan by more than its stated errors. Check that the "
            "scene was still, run `instrument check`, or take more shots."
        )
        simulated = " (simulated)" * self.fast_cube.provenance.simulated
        return "\n".join([*lines, f"Unit: {self.fast_cube.unit}{simulated}. {verdict}"])


def verify_with_scan(
    acquire_cube: Callable[..., Cube],
    regions: Regions | None = None,
    *,
    output_directory: str | Path | None = None,
    **options: Any,
) -> ScanVerification:
    """Acquire a cube with the capture `options`, then a scan, and compare them in `regions`.

    `acquire_cube` is `Instrument.acquire_cube`. With an `output_directory`, the two recordings are
    saved in its subdirectories `fast` and `scan`. Raises `InstrumentError` if either cube is
    refused or a region does not fit; the latter before the scan starts.
    """
    if is_direct_design(options.get("masks")):
        raise InstrumentError("`masks` must be the coded design to verify, got a scan.")
    named_regions = name_regions(regions)
    fast_directory = scan_directory = None
    if output_directory is not None:
        fast_directory, scan_directory = (Path(output_directory, name) for name in ("fast", "scan"))
        require_absent(scan_directory)
    fast_cube = acquire_cube(output_directory=fast_directory, **options)
    for region in named_regions.values():
        compute_spectrum(fast_cube, region)
    scan_options = {key: value for key, value in options.items() if key not in _CODED_ONLY_OPTIONS}
    scan_cube = acquire_cube(output_directory=scan_directory, masks=SCAN_DESIGN, **scan_options)
    return compare_with_scan(fast_cube, scan_cube, named_regions)


def compare_with_scan(
    fast_cube: Cube, scan_cube: Cube, regions: Regions | None = None
) -> ScanVerification:
    """Compare two cubes of one scene in `regions`, by default nine tiles across the image.

    Raises `InstrumentError` if their shapes or units differ, or a region has no valid voxel.
    """
    if fast_cube.values.shape != scan_cube.values.shape:
        raise InstrumentError(
            f"The cube has shape {fast_cube.values.shape} and the scan {scan_cube.values.shape}."
        )
    named_regions = name_regions(regions) or _create_default_regions(fast_cube, scan_cube)
    significance_level = _FAMILY_SIGNIFICANCE_LEVEL / len(named_regions)
    results = [
        _verify_region(name, fast_cube, scan_cube, region, significance_level)
        for name, region in named_regions.items()
    ]
    return ScanVerification(fast_cube, scan_cube, results)


def _create_default_regions(fast_cube: Cube, scan_cube: Cube) -> dict[str, RegionLike]:
    tiles = create_tiles(fast_cube.values.shape, _DEFAULT_TILES_PER_AXIS)
    valid_tiles = [t for t in tiles if np.isfinite(fast_cube.values[t] + scan_cube.values[t]).any()]
    return {
        f"{rows.start}:{rows.stop},{columns.start}:{columns.stop}": (rows, columns)
        for rows, columns in valid_tiles or tiles
    }


def _verify_region(
    name: str, fast_cube: Cube, scan_cube: Cube, region: RegionLike, significance_level: float
) -> RegionVerification:
    fast, scan = compute_spectrum(fast_cube, region), compute_spectrum(scan_cube, region)
    is_valid = np.isfinite(fast.mean + scan.mean)
    if not is_valid.any():
        raise InstrumentError(f"Region {name!r} has no band with a value in both cubes.")
    comparison = compare_spectra(fast, scan)
    errors, std_errors = abs(comparison.difference[is_valid]), comparison.std_error[is_valid]
    return RegionVerification(
        name,
        fast,
        scan,
        rms_error=float(np.sqrt(np.mean(errors**2))),
        max_error=float(errors.max()),
        angle_deg=float(compute_angles_deg(fast.mean[is_valid], scan.mean[is_valid])),
        predicted_rms_error=float(np.sqrt(np.mean(std_errors**2))),
        coverage=float(np.mean(errors <= COVERAGE_FACTOR * std_errors)),
        p_value=comparison.p_value,
        is_consistent=comparison.p_value >= significance_level,
    )
