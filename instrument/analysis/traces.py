"""The curves of regions, and the overlays that they are compared with."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from instrument.analysis.bands import AnalysisError, get_reflectance_factor
from instrument.analysis.similarity import (
    SpectralSimilarity,
    compute_similarity,
    select_common_bands,
)
from instrument.core.cube import Cube
from instrument.core.region import Rectangle, Region, RegionLike
from instrument.core.spectrum import compare_regions, compare_spectra
from instrument.errors import InstrumentError
from instrument.formats.spectra.curves import (
    RegionSpectrum,
    compute_region_spectrum,
    format_spectra_csv,
)
from instrument.reports.colour import get_palette_colour
from instrument.storage import write_file

RegionCollection = Iterable[Region | str] | Mapping[str, RegionLike]
"""Regions or their text, or a mapping from names to anything that selects pixels."""
TraceKind = Literal["region", "backend", "capture", "file"]
Shading = Literal["interval", "pixel_std", "none"]
SHADING_LABELS: dict[Shading, str] = {
    "interval": "95 % interval of the mean",
    "pixel_std": "Pixel scatter (1 SD)",
    "none": "No shading",
}
MIN_EXACT_P_VALUE = 1e-3
_MAX_DISPLAY_POINT_COUNT = 120


@dataclass(frozen=True)
class Overlay:
    """A spectrum from a file, or another cube in which the same regions are read."""

    name: str
    colour: str
    content: RegionSpectrum | Cube


@dataclass(frozen=True)
class Trace:
    """A curve to draw. `owner` names its region or file, and `overlay` its other cube.

    `similarity` and `p_value` compare it with the curve named `baseline`. `p_value` tests for a
    difference, and is NaN unless both curves have an uncertainty. Below `MIN_EXACT_P_VALUE`, it may
    be an upper bound.
    """

    owner: str
    kind: TraceKind
    colour: str
    curve: RegionSpectrum
    baseline: str = ""
    similarity: SpectralSimilarity | None = None
    p_value: float = np.nan
    overlay: str | None = None

    def get_half_width(self, shading: Shading) -> np.ndarray | None:
        """Return the (bands,) half-width of the `shading` band, or None if the curve has none."""
        if shading == "none":
            return None
        return self.curve.interval_half_width if shading == "interval" else self.curve.pixel_std

    def crop_curve(self, wavelengths_nm: np.ndarray) -> RegionSpectrum:
        """Return the curve for display beside these bands: a dense file is cropped and averaged."""
        if len(self.curve.wavelengths_nm) <= _MAX_DISPLAY_POINT_COUNT or self.curve.estimate:
            return self.curve
        return self.curve.resample_to(
            np.linspace(wavelengths_nm[0], wavelengths_nm[-1], _MAX_DISPLAY_POINT_COUNT)
        )


def compute_region_spectra(cube: Cube, regions: RegionCollection) -> list[RegionSpectrum]:
    """Return the mean spectrum of each of `regions`. Raises `RegionError` if one does not fit."""
    if isinstance(regions, Mapping):
        return [compute_region_spectrum(cube, region, name) for name, region in regions.items()]
    if isinstance(regions, Region | str):
        regions = [regions]
    return [compute_region_spectrum(cube, region) for region in regions]


def get_spectrum_colour(spectrum: RegionSpectrum, index: int) -> str:
    """Return the colour of the spectrum's region, or else the palette's colour at `index`."""
    return (spectrum.region and spectrum.region.colour) or get_palette_colour(index)


def compute_traces(
    cube: Cube,
    regions: RegionCollection,
    overlays: Sequence[Overlay] = (),
    compared_cube: Cube | None = None,
    reference_name: str | None = None,
) -> list[Trace]:
    """Return each region's curve, followed by its curves in `compared_cube` and in overlaid cubes.

    Those are compared with their region. Regions and overlaid files are compared with the region
    `reference_name`, by default the first.
    """
    spectra = compute_region_spectra(cube, regions)
    reference = next((curve for curve in spectra if curve.name == reference_name), None)
    if reference is None and (spectra or overlays):
        whole_image = Region("the whole image", Rectangle(0, 0, *cube.values.shape[:2]))
        reference = spectra[0] if spectra else compute_region_spectrum(cube, whole_image)
    if reference is None:
        return []
    other_cubes: list[tuple[TraceKind, str, Cube]] = [
        ("capture", overlay.name, overlay.content)
        for overlay in overlays
        if isinstance(overlay.content, Cube)
        and overlay.content.values.shape[:2] == cube.values.shape[:2]
    ]
    if compared_cube is not None:
        other_cubes.insert(0, ("backend", compared_cube.provenance.backend, compared_cube))
    traces = []
    for index, spectrum in enumerate(spectra):
        trace = Trace(spectrum.name, "region", get_spectrum_colour(spectrum, index), spectrum)
        traces.append(trace if spectrum is reference else _compare_trace(trace, reference, cube))
        for kind, name, other_cube in other_cubes if spectrum.region else ():
            assert spectrum.region
            curve = compute_region_spectrum(other_cube, spectrum.region, f"{spectrum.name}, {name}")
            overlay_name = name if kind == "capture" else None
            other = Trace(spectrum.name, kind, trace.colour, curve, overlay=overlay_name)
            traces.append(_compare_trace(other, spectrum, cube))
    for overlay in overlays:
        if isinstance(overlay.content, RegionSpectrum):
            curve = replace(overlay.content, name=overlay.name)
            trace = Trace(overlay.name, "file", overlay.colour, curve)
            traces.append(_compare_trace(trace, reference, cube))
    return traces


def scale_to_unit(base: RegionSpectrum, other: RegionSpectrum) -> RegionSpectrum:
    """Return `other` in the unit of `base`.

    If no conversion exists, it is fitted by one factor and its name gains "(scaled)".
    """
    if other.unit == base.unit:
        return other
    name, (first, second) = other.name, select_common_bands(base, other)
    source_factor, target_factor = map(get_reflectance_factor, (other.unit, base.unit))
    if source_factor and target_factor:
        factor = source_factor / target_factor
    elif second.any():
        name, factor = f"{name} (scaled)", abs(first @ second) / (second @ second)
    else:
        return other
    return replace(other, name=name, mean=other.mean * factor, unit=base.unit, estimate=None)


def save_traces(path: Path, cube: Cube, traces: Sequence[Trace], overwrite: bool = False) -> None:
    """Write `traces` as CSV on the bands of `cube`. Raises `AnalysisError` if there are none."""
    if not traces:
        raise AnalysisError("There is no curve to export. Add a region first.")
    curves = [trace.curve.resample_to(cube.wavelengths_nm) for trace in traces]
    write_file(path, format_spectra_csv(curves, cube.provenance), overwrite=overwrite)


def save_curves(
    path: str | Path, cube: Cube, regions: RegionCollection, *, overwrite: bool = False
) -> None:
    """Write the mean spectra of `regions` as CSV, with their 95 % intervals and geometry."""
    save_traces(Path(path), cube, compute_traces(cube, regions), overwrite)


def _compare_trace(trace: Trace, base: RegionSpectrum, cube: Cube) -> Trace:
    curve, p_value = scale_to_unit(base, trace.curve), np.nan
    if curve.std_error is not None and base.std_error is not None:
        assert curve.estimate and base.estimate
        with suppress(InstrumentError):  # the bands differ, or none is valid in both
            if trace.kind == "region":
                p_value = _test_regions(cube, curve, base)
            elif trace.kind == "capture":
                p_value = compare_spectra(curve.estimate, base.estimate).p_value
    similarity = compute_similarity(base, curve)
    return replace(trace, curve=curve, baseline=base.name, similarity=similarity, p_value=p_value)


def _test_regions(cube: Cube, first: RegionSpectrum, second: RegionSpectrum) -> float:
    """Return the p-value of a difference, skipping the slow exact test where a bound settles it.

    Whatever their correlation, var(a - b) <= 2 var(a) + 2 var(b).
    """
    estimates = [spectrum.estimate for spectrum in (first, second) if spectrum.estimate]
    inflated = (replace(estimate, covariance=2 * estimate.covariance) for estimate in estimates)
    if (bound := compare_spectra(*inflated).p_value) < MIN_EXACT_P_VALUE:
        return bound
    assert first.pixel_index is not None and second.pixel_index is not None
    return compare_regions(cube, first.pixel_index, second.pixel_index).p_value
