"""Spectral libraries: named reference spectra, their files, and matching against them."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from instrument.analysis.bands import AnalysisError, get_reflectance_factor
from instrument.analysis.similarity import compute_similarity, select_common_bands
from instrument.core.cube import Cube
from instrument.core.documents import DocumentFormat
from instrument.formats.spectra.curves import RegionSpectrum
from instrument.formats.spectra.envi_library import write_envi_library
from instrument.formats.spectra.readers import (
    AmbiguousColumnError,
    ReferenceSpectrum,
    read_spectra,
    read_spectrum,
)
from instrument.storage import write_file

__all__ = [
    "AmbiguousColumnError",
    "LibraryMatch",
    "add_spectra",
    "choose_unique_name",
    "convert_reference",
    "match_spectrum",
    "read_library",
    "read_reference",
    "require_known_scale",
    "write_library",
]

_FILE_FORMAT = DocumentFormat(
    "cassi-library", 1, "spectra", "a spectral library", 2**28, AnalysisError
)
_MAX_PLAUSIBLE_REFLECTANCE = 1.5


@dataclass(frozen=True)
class LibraryMatch:
    """How one library spectrum compares with a region. `rmse` is NaN if its scale is unknown.

    If the two cannot be compared, both measures are NaN and `error_message` says why.
    """

    name: str
    angle_deg: float = np.nan
    rmse: float = np.nan
    band_count: int = 0
    error_message: str = ""


def read_reference(path: Path, column: str | None = None) -> RegionSpectrum:
    """Read one spectrometer file. Raises `AmbiguousColumnError` if it needs a `column`."""
    spectrum = read_spectrum(path, column)
    name = f"{path.stem} {spectrum.column or column}" if column else path.stem
    return RegionSpectrum(name, spectrum.wavelengths_nm, spectrum.values, spectrum.unit)


def read_library(path: str | Path) -> list[RegionSpectrum]:
    """Read the spectra of a library (.json), an ENVI library or a spectrometer file.

    Raises `InstrumentError` if the file is none of these.
    """
    path = Path(path)
    if path.suffix.lower() == ".json":
        return _FILE_FORMAT.read_entries(path, _parse_entry)
    spectra = read_spectra(path)
    is_named = len(spectra) > 1 or path.suffix.lower() in (".hdr", ".sli")
    return [
        RegionSpectrum(
            (spectrum.column or f"{path.stem} {number}") if is_named else path.stem,
            spectrum.wavelengths_nm,
            spectrum.values,
            spectrum.unit,
        )
        for number, spectrum in enumerate(spectra, start=1)
    ]


def write_library(
    path: str | Path, spectra: Sequence[RegionSpectrum], overwrite: bool = False
) -> None:
    """Write `spectra` as a library (.json) or an ENVI library (.hdr).

    Raises `InstrumentError` for another suffix, or if `path` exists and not `overwrite`.
    """
    path = Path(path)
    if path.suffix.lower() == ".hdr":
        references = [
            ReferenceSpectrum(spectrum.wavelengths_nm, spectrum.mean, spectrum.unit, spectrum.name)
            for spectrum in spectra
        ]
        write_envi_library(path, references, overwrite=overwrite)
        return
    if path.suffix.lower() != ".json":
        raise AnalysisError(f"{path} names no library format. Use the suffix .json or .hdr (ENVI).")
    entries = [
        {
            "name": spectrum.name,
            "unit": spectrum.unit,
            "wavelengths_nm": np.asarray(spectrum.wavelengths_nm, float).tolist(),
            "values": [float(value) if np.isfinite(value) else None for value in spectrum.mean],
        }
        for spectrum in spectra
    ]
    document = _FILE_FORMAT.wrap_entries(entries)
    write_file(path, json.dumps(document) + "\n", overwrite=overwrite)


def add_spectra(
    library: Iterable[RegionSpectrum], additions: Iterable[RegionSpectrum]
) -> list[RegionSpectrum]:
    """Return `library` followed by `additions`. A name that is taken gets a number."""
    spectra = {spectrum.name: spectrum for spectrum in library}
    for spectrum in additions:
        name = choose_unique_name(spectrum.name, spectra)
        spectra[name] = RegionSpectrum(name, spectrum.wavelengths_nm, spectrum.mean, spectrum.unit)
    return list(spectra.values())


def choose_unique_name(name: str, taken: Iterable[str]) -> str:
    """Return `name`, followed by "(2)", "(3)" and so on if it is among `taken`."""
    names = set(taken)
    candidates = (name, *(f"{name} ({number})" for number in range(2, len(names) + 2)))
    return next(candidate for candidate in candidates if candidate not in names)


def convert_reference(spectrum: RegionSpectrum, target: Cube | RegionSpectrum) -> RegionSpectrum:
    """Return `spectrum` on the bands and in the unit of `target`.

    If only its scale is unknown, its unit stays empty: see `require_known_scale`. Raises
    `AnalysisError` if it is another quantity, as reflectance is for a cube in counts.
    """
    spectrum = spectrum.resample_to(target.wavelengths_nm)
    if spectrum.unit == target.unit:
        return spectrum
    source_factor = get_reflectance_factor(spectrum.unit)
    target_factor = get_reflectance_factor(target.unit) if target.unit else 1.0
    if target_factor and not spectrum.unit:
        if np.nan_to_num(spectrum.mean).max() > _MAX_PLAUSIBLE_REFLECTANCE:
            return spectrum
        source_factor = 1.0
    if source_factor and target_factor:
        mean = spectrum.mean * source_factor / target_factor
        return replace(spectrum, mean=mean, unit=target.unit, estimate=None)
    if not target.unit:
        return spectrum
    unit = f"is in {spectrum.unit}" if spectrum.unit else "states no unit"
    raise AnalysisError(
        f"The spectrum {spectrum.name!r} {unit} and the cube is in {target.unit}, so they cannot "
        "be compared. Use reflectance for both, or a reference measured on this instrument."
    )


def require_known_scale(references: Iterable[RegionSpectrum], cube: Cube) -> None:
    """Raise `AnalysisError` unless every converted reference has the unit of `cube`."""
    for reference in references:
        if reference.unit != cube.unit:
            raise AnalysisError(
                f"The scale of the spectrum {reference.name!r} is unknown: its unit is "
                f"{reference.unit!r}, the cube's is {cube.unit!r}, and its values reach "
                f"{np.nanmax(reference.mean):.3g}. State the unit in its file, such as (%)."
            )


def match_spectrum(
    spectrum: RegionSpectrum, library: str | Path | Iterable[RegionSpectrum]
) -> list[LibraryMatch]:
    """Compare `spectrum` with each spectrum of `library`, and sort by angle, then by RMSE."""
    references = read_library(library) if isinstance(library, str | Path) else library
    matches = [_match_reference(spectrum, reference) for reference in references]
    return sorted(
        matches,
        key=lambda match: tuple(np.nan_to_num((round(match.angle_deg, 3), match.rmse), nan=np.inf)),
    )


def _match_reference(spectrum: RegionSpectrum, reference: RegionSpectrum) -> LibraryMatch:
    try:
        converted = convert_reference(reference, spectrum)
    except AnalysisError as error:
        return LibraryMatch(reference.name, error_message=str(error))
    if (similarity := compute_similarity(spectrum, converted)) is None:
        return LibraryMatch(reference.name, error_message="Fewer than 3 bands are in both spectra.")
    rmse = similarity.rmse if converted.unit == spectrum.unit else np.nan
    band_count = len(select_common_bands(spectrum, converted)[0])
    return LibraryMatch(reference.name, similarity.angle_deg, rmse, band_count)


def _parse_entry(
    name: str, wavelengths_nm: list[float], values: list[float | None], unit: str = ""
) -> RegionSpectrum:
    band_nm, mean = np.array(wavelengths_nm, float), np.array(values, float)
    if not (isinstance(name, str) and isinstance(unit, str)):
        raise ValueError(f"name and unit must be text, got {name!r} and {unit!r}")
    is_ascending = (
        band_nm.ndim == 1 and np.isfinite(band_nm).all() and (np.diff(band_nm) >= 0).all()
    )
    if not (is_ascending and band_nm.size and band_nm.shape == mean.shape):
        raise ValueError(f"{name!r} must have ascending wavelengths_nm and a value for each")
    return RegionSpectrum(name, band_nm, mean, unit)
