"""The spectra of regions through a series of cubes, and a quantity of them over time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from instrument.analysis.bands import AnalysisError
from instrument.analysis.maps import AnalysisMap
from instrument.analysis.registry import compute_map
from instrument.analysis.traces import get_spectrum_colour
from instrument.analysis.tracking import RegionTracker
from instrument.core.cube import Cube, Provenance
from instrument.core.error_formatting import EXPECTED_ERRORS, format_error
from instrument.core.region import Region, parse_region
from instrument.errors import CancelledError
from instrument.formats.spectra.curves import RegionSpectrum, compute_region_spectrum, format_table
from instrument.storage import write_file
from recon.uncertainty.error_model import COVERAGE_FACTOR

_TIME_UNITS = (("h", 3600.0), ("min", 60.0), ("s", 1.0))
_ERROR_HEADINGS = ("std_error", "95% interval low", "95% interval high")
_LEADING_HEADINGS = ("measurement", "time_utc", "region")
_TRAILING_HEADINGS = ("sample", "source", "geometry", "pixel_count")


@dataclass(frozen=True)
class TimePoint:
    """One measurement: a spectrum for each region, or else an `error_message`."""

    number: int
    spectra: tuple[RegionSpectrum, ...] = ()
    provenance: Provenance = field(default_factory=Provenance)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    error_message: str = ""

    @property
    def time_utc(self) -> datetime | None:
        """The time of the first shot, if the cube states it."""
        with suppress(ValueError):
            time = datetime.fromisoformat(self.provenance.captured_utc)
            return time if time.tzinfo else time.replace(tzinfo=UTC)
        return None


@dataclass(frozen=True, eq=False)
class SeriesCurve:
    """A region's `values` and `std_errors` at each time point. A gap is NaN."""

    name: str
    colour: str
    values: np.ndarray
    std_errors: np.ndarray

    @property
    def interval_half_width(self) -> np.ndarray:
        """Half the width of the 95 % interval at each time point."""
        return COVERAGE_FACTOR * self.std_errors


@dataclass(frozen=True)
class TimeSeries:
    """Time points whose spectra all have one unit. Raises `AnalysisError` if they do not."""

    points: Sequence[TimePoint]

    def __post_init__(self) -> None:
        examples = {point.spectra[0].unit: point for point in self.points if point.spectra}
        if len(examples) > 1:
            descriptions = (
                f"{point.provenance.source or point.number} is in {unit or 'no stated unit'}"
                for unit, point in examples.items()
            )
            raise AnalysisError(
                f"A series needs one unit, but {', and '.join(descriptions)}. Reconstruct all with "
                "one `white`, or with `no_white=True`."
            )

    def list_sample_ticks(self) -> list[tuple[float, str]]:
        """Return the position on the time axis and the name of each sample, where it begins."""
        ticks: list[tuple[float, str]] = []
        for position, point in zip(self.compute_time_axis()[1], self.points, strict=True):
            if point.spectra and point.provenance.sample != (ticks[-1][1] if ticks else ""):
                ticks.append((float(position), point.provenance.sample))
        return ticks

    def compute_time_axis(self) -> tuple[str, np.ndarray]:
        """Return a label and each point's elapsed time; or its number, if a cube states no time."""
        times = [point.time_utc for point in self.points if point.spectra]
        if not times or None in times:
            return "Measurement", np.array([point.number for point in self.points], float)
        seconds = np.array([p.time_utc.timestamp() if p.time_utc else np.nan for p in self.points])
        seconds -= np.nanmin(seconds)
        unit, scale = next(
            (unit, scale)
            for unit, scale in _TIME_UNITS
            if np.nanmax(seconds) > 5 * scale or scale == 1
        )
        return f"Time ({unit})", seconds / scale

    def evaluate_quantity(self, quantity: str | AnalysisMap, layer_index: int = 0) -> "SeriesPlot":
        """Evaluate a formula such as "R640 / R520", or a layer of a map, on every region's spectra.

        Raises `AnalysisError` if no point has spectra, or if the map has no values for regions.
        """
        spectra = self._get_first_spectra()
        if isinstance(quantity, str):
            first = spectra[0]
            cube = Cube(first.mean[None, None].astype(np.float32), first.wavelengths_nm, first.unit)
            quantity = compute_map("index", cube, formula=quantity)
        if quantity.transform is None or quantity.cube.unit != spectra[0].unit:
            raise AnalysisError(
                f"The map {quantity.tool!r} in {quantity.cube.unit!r} gives no value for a region "
                f"in {spectra[0].unit!r}."
            )
        results = np.full((len(spectra), 2, len(self.points)), np.nan)
        for point_index, point in enumerate(self.points):
            for region_index, spectrum in enumerate(point.spectra):
                value = quantity.evaluate_spectrum(spectrum)[layer_index]
                results[region_index, :, point_index] = value.value, value.std_error
        curves = tuple(
            SeriesCurve(spectrum.name, get_spectrum_colour(spectrum, index), *results[index])
            for index, spectrum in enumerate(spectra)
        )
        layer = quantity.layers[layer_index]
        return SeriesPlot(self, layer.name, layer.unit, curves)

    def save_spectra(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a CSV row for each measurement, region and band."""
        self._get_first_spectra()
        headings = ("wavelength_nm", "mean", "pixel_std", "missing_share", "unit", *_ERROR_HEADINGS)
        rows = []
        for point in self.points:
            for spectrum in point.spectra:
                absent, mean = np.full(len(spectrum.mean), np.nan), spectrum.mean
                pixel_std, invalid_fraction, std_error, half_width = (
                    absent if values is None else values
                    for values in (
                        spectrum.pixel_std,
                        spectrum.invalid_fraction,
                        spectrum.std_error,
                        spectrum.interval_half_width,
                    )
                )
                columns = (spectrum.wavelengths_nm, mean, pixel_std, invalid_fraction)
                errors = std_error, mean - half_width, mean + half_width
                cells = zip(*columns, [spectrum.unit] * len(mean), *errors, strict=True)
                rows.append((point, spectrum, list(cells)))
        write_file(Path(path), self.format_rows(headings, rows), overwrite=overwrite)

    def format_rows(
        self,
        headings: Sequence[str],
        groups: Iterable[tuple[TimePoint, RegionSpectrum, Sequence[Sequence[object]]]],
    ) -> str:
        """Format CSV text. Each row is framed by its measurement, time, region, sample and source.

        The comment lines hold the provenance that all cubes share, warnings and gaps.
        """
        keys = list(dict.fromkeys(key for point in self.points for key in point.metadata))
        rows: list[Sequence[object]] = []
        for point, spectrum, group in groups:
            assert spectrum.region
            head = point.number, point.time_utc and point.time_utc.isoformat(), spectrum.name
            tail = (point.provenance.sample, point.provenance.source)
            geometry = spectrum.region.format_geometry(), spectrum.region.pixel_count
            metadata = [point.metadata.get(key) for key in keys]
            rows += [(*head, *cells, *tail, *geometry, *metadata) for cells in group]
        comments = [
            ("gap" if point.error_message else "warning", f"measurement {point.number}", message)
            for point in self.points
            for message in filter(None, (point.error_message, *point.provenance.warnings))
        ]
        all_headings = (
            *_LEADING_HEADINGS,
            *headings,
            *_TRAILING_HEADINGS,
            *(f"metadata {key}" for key in keys),
        )
        return format_table(all_headings, rows, self.get_common_provenance(), comments)

    def get_common_provenance(self) -> Provenance:
        """Return the fields on which all cubes agree. It is simulated if any of them is."""
        provenances = [asdict(point.provenance) for point in self.points if point.spectra]
        fields = {
            name: value
            for name, value in provenances[0].items()
            if all(other[name] == value for other in provenances)
        }
        is_simulated = any(provenance["simulated"] for provenance in provenances)
        return replace(Provenance(**fields), simulated=is_simulated, warnings=())

    def _get_first_spectra(self) -> tuple[RegionSpectrum, ...]:
        for point in self.points:
            if point.spectra:
                return point.spectra
        reason = self.points[0].error_message if self.points else ""
        raise AnalysisError(f"No measurement of the series gave a spectrum. {reason}".strip())


@dataclass(frozen=True)
class SeriesPlot:
    """The `quantity` of each region over the time points of `series`."""

    series: TimeSeries
    quantity: str
    unit: str
    curves: tuple[SeriesCurve, ...]

    @property
    def label(self) -> str:
        """The quantity, followed by its unit in parentheses."""
        return f"{self.quantity} ({self.unit})" if self.unit else self.quantity

    def save_values(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a CSV row for each measurement and region, with the value's 95 % interval."""
        headings = ("quantity", "value", "unit")
        groups = []
        for index, point in enumerate(self.series.points):
            for spectrum, curve in zip(point.spectra, self.curves, strict=False):
                value, half_width = curve.values[index], curve.interval_half_width[index]
                errors = curve.std_errors[index], value - half_width, value + half_width
                groups.append((point, spectrum, [(self.quantity, value, self.unit, *errors)]))
        text = self.series.format_rows((*headings, *_ERROR_HEADINGS), groups)
        write_file(Path(path), text, overwrite=overwrite)


def iterate_time_points(
    cubes: Iterable[Cube | Callable[[], Cube]],
    regions: Iterable[Region | str],
    *,
    unit: str | None = None,
    track: bool = False,
) -> Iterator[TimePoint]:
    """Yield the spectra of `regions` in each of `cubes`, which may be functions that return one.

    A cube that fails, does not fit the regions, or is not in a given `unit` yields a gap. With
    `track`, the regions move with the objects that lie under them in the first cube.
    """
    fixed_regions = [parse_region(r) if isinstance(r, str) else r for r in regions]
    if not fixed_regions:
        raise AnalysisError("A series needs at least one region.")
    tracker = None
    for number, item in enumerate(cubes, start=1):
        point = TimePoint(number)
        try:
            cube = item if isinstance(item, Cube) else item()
            point = TimePoint(number, (), cube.provenance, cube.metadata)
            if unit is not None and cube.unit != unit:
                name = cube.provenance.sample or f"Measurement {number}"
                raise AnalysisError(f"{name} is in {cube.unit}, and the plot is in {unit}.")
            if track and tracker is None:
                tracker = RegionTracker(cube, fixed_regions)
            located = tracker.locate_regions(cube) if tracker else fixed_regions
            spectra = tuple(compute_region_spectrum(cube, region) for region in located)
            point = replace(point, spectra=spectra)
        except CancelledError:
            raise
        except EXPECTED_ERRORS as error:
            point = replace(point, error_message=format_error(error))
        yield point


def compute_time_series(
    cubes: Iterable[Cube | Callable[[], Cube]],
    regions: Iterable[Region | str],
    *,
    track: bool = False,
) -> TimeSeries:
    """Collect `iterate_time_points`. Raises `AnalysisError` if the cubes differ in unit."""
    return TimeSeries(list(iterate_time_points(cubes, regions, track=track)))
