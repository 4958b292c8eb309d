"""Reads reference spectra, as spectrometer software and spreadsheets save them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from instrument.formats.cubes.envi import find_header_path
from instrument.formats.limits import FormatError, read_text
from instrument.formats.spectra.cgats import is_cgats, parse_cgats
from instrument.formats.spectra.envi_library import read_envi_spectra
from instrument.formats.spectra.jcamp_dx import is_jcamp, parse_jcamp
from instrument.formats.spectra.reference import ReferenceSpectrum
from instrument.formats.spectra.text_numbers import DecimalMark
from instrument.formats.spectra.text_table import Table, find_table
from instrument.formats.spectra.wavelengths import detect_wavelength_mark, find_wavelength_column

__all__ = ["AmbiguousColumnError", "ReferenceSpectrum", "read_spectra", "read_spectrum"]

# Spectrometers save their raw readings beside the result: W, D, R, S and P are Ocean Optics'
# wavelength, dark, reference, sample and processed.
_RESULT_NAME = re.compile(
    r"refle|transm|absorb|irradian|process|corrected|^p$|^%[rt]\b", re.IGNORECASE
)
_AUXILIARY_NAME = re.compile(
    r"dark(?<!for dark)|white|\bref\b|reference|background|uncert|error|\bstd|\bsd\b|sigma"
    r"|missing|invalid|interval|pixel|index|wave|^[drw]$|^(?:no\.?|#|id|band)$",
    re.IGNORECASE,
)
_UNIT = re.compile(r"\[([^\]]{0,80})\]|\((.{0,80})\)|(%)")


class AmbiguousColumnError(FormatError):
    """A file has several spectra, and `column` selects none or several of them."""

    def __init__(self, message: str, columns: dict[int, str] | None = None) -> None:
        super().__init__(message)
        self.columns = columns or {}
        """The name of each candidate, by the number that selects it."""


@dataclass(frozen=True)
class _SpectrumFile:
    """The spectra of a file, by their number from 1."""

    names: dict[int, str]
    data_numbers: list[int]
    """Those that are results, as opposed to darks, references, errors or row indices."""
    load_spectrum: Callable[[int], ReferenceSpectrum]


def read_spectrum(
    path: str | Path, column: str | None = None, decimal: DecimalMark | None = None
) -> ReferenceSpectrum:
    """Read one spectrum from a text table, JCAMP-DX, CGATS or ENVI file.

    `column` is a heading, a spectrum's name, or a number from 1. `decimal` is the decimal mark,
    for tables that are ambiguous. Raises `AmbiguousColumnError` or another `FormatError`.
    """
    file = _open_spectrum_file(Path(path), decimal)
    numbers = file.data_numbers if column is None else _match_column(file.names, column)
    if len(numbers) != 1:
        problem = "several columns that could be the spectrum"
        problem = problem if column is None else f"no single column {column!r} among"
        listing = [f"{number} {name}".strip() for number, name in file.names.items()]
        raise AmbiguousColumnError(
            f"{path} has {problem}: {', '.join(listing[:20])}{', ...' * (len(listing) > 20)}. "
            "Choose one with `column`.",
            file.names,
        )
    return file.load_spectrum(numbers[0])


def read_spectra(path: str | Path, decimal: DecimalMark | None = None) -> list[ReferenceSpectrum]:
    """Read every spectrum of a file except darks, references and errors. Raises `FormatError`."""
    file = _open_spectrum_file(Path(path), decimal)
    return [file.load_spectrum(number) for number in file.data_numbers or file.names]


def _open_spectrum_file(path: Path, decimal: DecimalMark | None) -> _SpectrumFile:
    is_library = True
    if header_path := find_header_path(path):
        spectra = read_envi_spectra(header_path)
    elif (text := read_text(path)).lstrip().startswith("ENVI\n"):
        spectra = read_envi_spectra(path)
    elif is_cgats(text):
        spectra = parse_cgats(path, text)
    elif is_jcamp(text):
        spectra, is_library = parse_jcamp(path, text), False
    else:
        return _open_table(path, text, decimal)
    names = {number: spectrum.column for number, spectrum in enumerate(spectra, start=1)}
    data_numbers = list(names) if is_library else _select_results(names)
    return _SpectrumFile(names, data_numbers, lambda number: spectra[number - 1])


def _open_table(path: Path, text: str, decimal: DecimalMark | None) -> _SpectrumFile:
    table = find_table(path, text, 2, decimal)
    if table is None or len(table.rows) < 2:
        raise FormatError(
            f"{path} has no table of wavelengths and values. Export the spectrum as text or CSV, "
            "with one line for each wavelength."
        )
    wavelength_index, wavelengths_nm = find_wavelength_column(table)
    names = {i + 1: table.names[i] for i in table.numeric_columns if i != wavelength_index}

    def load_spectrum(number: int) -> ReferenceSpectrum:
        values = table.parse_column(number - 1, detect_wavelength_mark(table, wavelength_index))
        match = _UNIT.search(names[number]) or _UNIT.search(table.get_cells(number - 1)[0])
        unit = "".join(match.groups("")).strip(" -") if match else ""
        return ReferenceSpectrum.from_rows(path, wavelengths_nm, values, unit, names[number])

    candidates = {n: name for n, name in names.items() if not _is_row_index(table, n - 1)}
    return _SpectrumFile(names, _select_results(candidates or names), load_spectrum)


def _select_results(names: dict[int, str]) -> list[int]:
    """Return the columns that are most likely results: means, then processed values, then any."""
    if len(names) == 1:
        return list(names)
    data = [number for number, name in names.items() if not _AUXILIARY_NAME.search(name)]
    results = [number for number in data if _RESULT_NAME.search(names[number])]
    means = [number for number, name in names.items() if re.search(r"\bmean\b", name, re.I)]
    return means if means and set(data) <= set(means) else results or data


def _is_row_index(table: Table, index: int) -> bool:
    first_cells = table.get_cells(index)[:10]
    return any(first_cells == [str(n + start) for n in range(len(first_cells))] for start in (0, 1))


def _match_column(names: dict[int, str], column: str) -> list[int]:
    text = str(column).strip().casefold()
    return (
        [number for number, name in names.items() if name.casefold() == text]
        or [number for number in names if str(number) == text]
        or [number for number, name in names.items() if name.casefold().startswith(text)]
    )
