"""Wavelengths: a bench's band centres, and the column of a table that contains them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from instrument.formats.arrays import ARRAY_SUFFIXES, list_arrays
from instrument.formats.cubes.envi import HEADER_SUFFIX, EnviHeader
from instrument.formats.cubes.labels import read_labels
from instrument.formats.limits import FormatError, read_text, translate_read_errors
from instrument.formats.spectra.text_numbers import DecimalMark
from instrument.formats.spectra.text_table import Table, find_table
from instrument.formats.stored_array import StoredArray, format_contents
from instrument.formats.wavelength_units import (
    PLAUSIBLE_RANGE_NM,
    convert_to_nm,
    infer_nm,
    is_plausible_nm,
    require_unambiguous_nm,
)

_WAVELENGTH_NAME = re.compile(r"wave ?l|^wave\b|^wv?l?$|lambda|λ|\bnm\b|_nm|ngstr", re.IGNORECASE)
_OTHER_AXIS_NAME = re.compile(r"wave ?n|cm\W{0,2}1|1/cm|raman|\bev\b|hz\b|pixel", re.IGNORECASE)
_NUMBER = r"\s*(\d+(?:\.\d*)?)\s*"
_RANGE = re.compile(rf"{_NUMBER}(?::{_NUMBER})?[:-]{_NUMBER}(nm|[uµμ]m|[AÅ])?\s*")
_MAX_BAND_COUNT = 100_000


@dataclass(frozen=True, eq=False)
class WavelengthSpec:
    """Band centres in nm in the user's order, or only the first and last if `is_range`."""

    values_nm: np.ndarray
    is_range: bool = False

    @property
    def listed_nm(self) -> np.ndarray | None:
        """Every band centre, or None for a range."""
        return None if self.is_range else self.values_nm

    @property
    def is_descending(self) -> bool:
        """Whether the reddest band is first."""
        return bool(self.values_nm[0] > self.values_nm[-1])

    def get_band_centres(self, band_count: int) -> np.ndarray:
        """Return the listed centres, or `band_count` prism-spaced ones for a range."""
        first_nm, last_nm = self.values_nm[[0, -1]]
        return space_as_prism(first_nm, last_nm, band_count) if self.is_range else self.values_nm

    def get_assumptions(self, band_count: int) -> tuple[str, ...]:
        """Return what `get_band_centres` assumes."""
        span = f"{self.values_nm.min():g} to {self.values_nm.max():g} nm"
        return (f"{band_count} bands from {span}, spaced as by a prism.",) if self.is_range else ()


def is_wavelength_range(text: str) -> bool:
    """Return whether `text` is a range such as "450:650" or "400:10:700", and so not a path."""
    return bool(_RANGE.fullmatch(text))


def parse_wavelengths(source: str | Path | Sequence[float] | np.ndarray) -> WavelengthSpec:
    """Parse "FIRST:LAST", "FIRST:STEP:LAST", a file's path, or numbers in nm.

    Raises `FormatError` unless they are strictly monotonic, plausible wavelengths.
    """
    if not isinstance(source, str | Path):
        return WavelengthSpec(_validate_wavelengths(np.array(source, float), "`wavelengths`"))
    if not (match := _RANGE.fullmatch(str(source))):
        return WavelengthSpec(read_wavelengths(Path(source)))
    values = np.array([match[1], match[3]], float)
    if match[2]:
        interval_count = abs(values[1] - values[0]) / (float(match[2]) or np.inf)
        if not 1 <= interval_count < _MAX_BAND_COUNT or round(interval_count, 6) % 1:
            raise FormatError(f"In {source}, the step must divide the range, as in 400:10:700.")
        values = np.round(np.linspace(values[0], values[1], round(interval_count) + 1), 9)
    if (values_nm := convert_to_nm(values, match[4] or "")) is None:
        require_unambiguous_nm(values_nm := values, source, f"Write {source}A or {source}nm.")
    if values_nm[0] == values_nm[-1] or not is_plausible_nm(values_nm):
        raise FormatError(f"{source} is not a range of wavelengths in nm. Write it as 450:650.")
    return WavelengthSpec(values_nm, is_range=not match[2])


def read_wavelengths(path: Path) -> np.ndarray:
    """Read band centres in nm, in the file's order, from text, an array file or an ENVI header.

    Raises `FormatError` unless they are strictly monotonic, plausible wavelengths.
    """
    is_array_file = path.suffix.lower() in ARRAY_SUFFIXES
    values_nm = _read_array_wavelengths(path) if is_array_file else _read_text_wavelengths(path)
    return _validate_wavelengths(values_nm, str(path))


def find_wavelength_arrays(arrays: Sequence[StoredArray]) -> list[StoredArray]:
    """Return the vectors whose names denote band centres, the most explicit first."""
    matches = [
        array
        for array in arrays
        if len(array.shape) <= 1
        and (_WAVELENGTH_NAME.search(array.name) or array.name.lower() == "bands")
        and not re.search("fwhm|width", array.name, re.IGNORECASE)
        and (array.shape or array.name == "wavelengths_nm")
    ]
    return sorted(matches, key=lambda a: (a.name != "wavelengths_nm", a.name.lower() == "bands"))


def space_as_prism(first_nm: float, last_nm: float, band_count: int) -> np.ndarray:
    """Return band centres that are evenly spaced on the sensor behind a prism: in 1 / nm^2."""
    return np.round(np.linspace(first_nm**-2, last_nm**-2, band_count) ** -0.5, 6)


def find_wavelength_column(table: Table) -> tuple[int, np.ndarray]:
    """Return the index of the wavelength column, and its values in nm.

    It is the column with such a heading, or else the first that is monotonic and plausible.
    Raises `FormatError` if there is none, or if its unit is ambiguous.
    """
    columns = [i for i in table.numeric_columns if not _OTHER_AXIS_NAME.search(table.names[i])]
    headed = [i for i in columns if _WAVELENGTH_NAME.search(table.names[i])]
    for index in headed or columns:
        values = table.parse_column(index, detect_wavelength_mark(table, index))
        heading = "" if table.names[index].upper() in ("A", "M") else table.names[index]
        converted = convert_to_nm(values, heading)
        values_nm = np.round(values, 9) if converted is None else converted
        finite = values_nm[np.isfinite(values_nm)]
        steps = np.diff(finite)
        is_monotonic = max((steps > 0).sum(), (steps < 0).sum()) >= 0.9 * len(steps)
        if finite.size and is_plausible_nm(finite) and (is_monotonic or headed or index == 0):
            if converted is None:
                remedy = "Head the column 'wavelength (Angstrom)' or 'wavelength (nm)'."
                require_unambiguous_nm(finite, table.path, remedy)
            return index, values_nm
    raise FormatError(
        f"No column of {table.path} contains wavelengths from {PLAUSIBLE_RANGE_NM[0]:g} to "
        f"{PLAUSIBLE_RANGE_NM[1]:g} nm. Export it against wavelength; if that is in micrometres, "
        "head the column 'wavelength (um)'."
    )


def detect_wavelength_mark(table: Table, index: int) -> DecimalMark | None:
    """Return "," if column `index` has a wavelength such as 400,000, which is not 400 thousand."""
    return "," if any(re.match(r"\d{3},", cell) for cell in table.get_cells(index)) else None


def _validate_wavelengths(values_nm: np.ndarray, source: str) -> np.ndarray:
    if values_nm.ndim != 1 or not values_nm.size or not is_plausible_nm(values_nm):
        raise FormatError(f"{source} must list one wavelength in nm per band, such as 453.3.")
    if (unordered := np.flatnonzero(np.diff(values_nm) * (values_nm[-1] - values_nm[0]) <= 0)).size:
        raise FormatError(
            f"In {source}, {values_nm[unordered[0] + 1]:g} follows {values_nm[unordered[0]]:g}. "
            "List each band once, from the bluest to the reddest."
        )
    return values_nm


def _read_text_wavelengths(path: Path) -> np.ndarray:
    text = re.sub(r"(?m)^[ \t]*\[(?=\s*\d)|(?<=[\d.])\][ \t]*$", "", read_text(path))
    table = find_table(path, text, 2, allow_blanks=False)
    if table is None or len(table.rows) < 2 or _is_one_column_with_decimal_commas(table):
        table = find_table(path, text, 1, allow_blanks=False)
    if table is None:
        raise FormatError(f"{path} lists no wavelengths. Give one for each band, in nm.")
    return find_wavelength_column(table)[1]


def _is_one_column_with_decimal_commas(table: Table) -> bool:
    integer_parts, fractions = table.get_cells(0), table.get_cells(1)
    is_digits = all((a + b).isdigit() for a, b in zip(integer_parts, fractions, strict=True))
    is_split_number = table.separator == "," and is_digits and len(integer_parts[0]) > 2
    return is_split_number and not all(table.names[:2])


def _read_array_wavelengths(path: Path) -> np.ndarray:
    if path.suffix.lower() == HEADER_SUFFIX:
        with translate_read_errors(path):
            values_nm = EnviHeader.from_file(path).get_wavelengths_nm()
    elif (values_nm := read_labels(path).wavelengths_nm) is None:
        arrays = list_arrays(path)
        vectors = find_wavelength_arrays(arrays)[:1] or [a for a in arrays if len(a.shape) == 1]
        if len(vectors) != 1:
            raise FormatError(
                f"{path} contains {format_contents(arrays)}. Name the band centres "
                "'wavelengths_nm'."
            )
        remedy = "Save them in nm, as 'wavelengths_nm'."
        values_nm = infer_nm(vectors[0].load().reshape(-1), vectors[0].name, vectors[0], remedy)
    if values_nm is None:
        raise FormatError(f"{path} lists no wavelengths. Give one for each band, in nm.")
    return values_nm
