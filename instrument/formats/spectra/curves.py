"""Named spectra, and the CSV tables in which they are exported."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from instrument.core.cube import Cube, Provenance
from instrument.core.region import Region, RegionLike, parse_region, to_region_mask
from instrument.core.spectrum import Spectrum, compute_spectrum

_FORMULA_START = re.compile(r"(?:^|(?<=[;\t]))(?=[\s\"]*[-+=@])")  # some locales split at ;
_SAMPLES_PER_BAND = 33
_MAX_INVALID_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class RegionSpectrum:
    """A named spectrum: a region's mean, or a reference from a file. Arrays have shape (bands,).

    `estimate` holds a region's statistics, and `invalid_fraction` the fraction of its pixels that
    depend on missing readings. A reference has neither.
    """

    name: str
    wavelengths_nm: np.ndarray
    mean: np.ndarray
    unit: str = ""
    estimate: Spectrum | None = None
    invalid_fraction: np.ndarray | None = None
    region: Region | None = None
    pixel_index: tuple[slice, slice] | np.ndarray | None = None
    """Selects the averaged pixels in the cube that they came from."""

    @property
    def pixel_std(self) -> np.ndarray | None:
        """The standard deviation between the region's pixels. It is not the error of `mean`."""
        return None if self.estimate is None else self.estimate.pixel_std

    @property
    def std_error(self) -> np.ndarray | None:
        """The standard error of `mean`, or None if its cube states no uncertainty."""
        if self.estimate is None or np.isnan(self.estimate.std_error).all():
            return None
        return self.estimate.std_error

    @property
    def interval_half_width(self) -> np.ndarray | None:
        """Half the width of the 95 % interval of `mean`, or None without a `std_error`."""
        if self.estimate is None or self.std_error is None:
            return None
        return self.estimate.interval[1] - self.mean

    @property
    def invalid_bands(self) -> np.ndarray:
        """True in the bands where over 1 % of the region depends on missing readings."""
        if self.invalid_fraction is None:
            return np.zeros(len(self.mean), bool)
        return self.invalid_fraction > _MAX_INVALID_FRACTION

    def resample_to(self, wavelengths_nm: np.ndarray) -> "RegionSpectrum":
        """Return the spectrum in bands centred at `wavelengths_nm`, NaN beyond its own range.

        A much finer spectrum is averaged over each band. Statistics survive only on equal bands.
        """
        source_nm = self.wavelengths_nm
        if np.array_equal(source_nm, wavelengths_nm):
            return self
        sample_nm = np.asarray(wavelengths_nm, float)[None]
        if len(wavelengths_nm) > 1:
            widths_nm = np.gradient(sample_nm[0])
            if len(source_nm) > 1 and np.median(np.diff(source_nm)) < np.median(widths_nm) / 2:
                offsets = np.linspace(-0.5, 0.5, _SAMPLES_PER_BAND)[:, None]
                sample_nm = sample_nm + offsets * widths_nm
        mean = np.interp(sample_nm, source_nm, self.mean).mean(axis=0)
        mean[(wavelengths_nm < source_nm[0] - 0.5) | (wavelengths_nm > source_nm[-1] + 0.5)] = (
            np.nan
        )
        return replace(
            self,
            wavelengths_nm=wavelengths_nm,
            mean=mean,
            estimate=None,
            invalid_fraction=None,
            pixel_index=None,
        )


def compute_region_spectrum(cube: Cube, region: RegionLike, name: str = "") -> RegionSpectrum:
    """Average `cube` over `region`, skipping NaN. `name` replaces the region's own.

    Raises `RegionError` if the region is empty or does not fit the cube.
    """
    region = parse_region(region) if isinstance(region, str) else region
    if isinstance(region, Region):
        index, named_region = region.to_index(cube.values.shape), region
    else:
        index, named_region = to_region_mask(region, cube.values.shape), None
    estimate = compute_spectrum(cube, index)
    box = named_region.bounds if named_region else np.s_[:, :]
    is_invalid = ~np.isfinite(cube.values[box])
    if cube.missing is not None:
        is_invalid |= cube.missing[box]
    invalid_fraction = np.zeros(len(cube.wavelengths_nm))
    if is_invalid.any():
        is_invalid = is_invalid[index[box]] if isinstance(index, np.ndarray) else is_invalid
        invalid_fraction = is_invalid.reshape(-1, len(invalid_fraction)).mean(axis=0)
    name = name or (named_region.name if named_region else "region")
    statistics = estimate, invalid_fraction, named_region, index
    return RegionSpectrum(name, cube.wavelengths_nm, estimate.mean, cube.unit, *statistics)


def format_spectra_csv(spectra: Sequence[RegionSpectrum], provenance: Provenance) -> str:
    """Format a table with a row for each band of the first spectrum. Others are resampled to them.

    The mean, pixel scatter and invalid fraction of each spectrum come first, and then the standard
    error and 95 % interval of each.
    """
    wavelengths_nm = spectra[0].wavelengths_nm
    columns: list[tuple[str, np.ndarray | None]] = []
    error_columns: list[tuple[str, np.ndarray | None]] = []
    for spectrum in spectra:
        spectrum = spectrum.resample_to(wavelengths_nm)
        name, unit = spectrum.name, f" ({spectrum.unit})" if spectrum.unit else ""
        columns += [
            (f"{name} mean{unit}", spectrum.mean),
            (f"{name} pixel std{unit}", spectrum.pixel_std),
            (f"{name} missing share", spectrum.invalid_fraction),
        ]
        if (half_width := spectrum.interval_half_width) is not None:
            error_columns += [
                (f"{name} std error{unit}", spectrum.std_error),
                (f"{name} 95% interval low{unit}", spectrum.mean - half_width),
                (f"{name} 95% interval high{unit}", spectrum.mean + half_width),
            ]
    table = [(heading, values) for heading, values in columns + error_columns if values is not None]
    headings = ["wavelength_nm", *(heading for heading, _ in table)]
    wavelength_cells = [f"{value:.10g}" for value in wavelengths_nm]
    rows = zip(wavelength_cells, *(values for _, values in table), strict=True)
    return format_table(headings, rows, provenance, describe_regions(spectra))


def describe_regions(spectra: Iterable[RegionSpectrum]) -> list[tuple[object, ...]]:
    """Return a comment row with the geometry and pixel count of each spectrum that has a region."""
    return [
        ("region", spectrum.name, region.format_geometry(), f"{region.pixel_count} pixels")
        for spectrum in spectra
        if (region := spectrum.region)
    ]


def format_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    provenance: Provenance | None = None,
    comments: Iterable[Sequence[object]] = (),
) -> str:
    """Format CSV text: lines that start with # for `provenance` and `comments`, then the table.

    NaN and None give empty cells. Text is escaped so that no spreadsheet evaluates it.
    """
    text = io.StringIO()
    text.write("\ufeff")  # without it, Excel misreads every accented letter
    writer, quoting_writer = csv.writer(text), csv.writer(text, quoting=csv.QUOTE_ALL)
    for key, *values in (*(provenance.to_text().items() if provenance else ()), *comments):
        writer.writerow((f"# {key}", *map(_format_cell, values)))
    for row in (headings, *rows):
        cells = [_format_cell(value) for value in row]
        # A reader that is told to skip comments cuts a line at any # outside quotes.
        (quoting_writer if "#" in "".join(cells) else writer).writerow(cells)
    return text.getvalue()


def _format_cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.7g}"
    if isinstance(value, str):
        return _FORMULA_START.sub("'", " ".join(value.splitlines()))
    return "" if value is None else str(value)
