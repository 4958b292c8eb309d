"""ENVI spectral libraries, and ENVI cubes of one pixel."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from instrument.formats.cubes import envi
from instrument.formats.cubes.writers import write_companion
from instrument.formats.limits import FormatError, format_shape, translate_read_errors
from instrument.formats.spectra.reference import ReferenceSpectrum
from instrument.storage import write_atomically

_DESCRIPTION = "Spectral library written by cassi-instrument"


def read_envi_spectra(path: Path) -> list[ReferenceSpectrum]:
    """Read the spectra that the header at `path` describes, without its bad bands.

    Raises `FormatError` for an image, or if the header has no wavelengths.
    """
    with translate_read_errors(path):
        header = envi.EnviHeader.from_file(path)
        lines, samples, bands = header.shape
        if not (header.is_library or lines == samples == 1):
            raise FormatError(
                f"{path} is an ENVI image of {format_shape(header.shape)} values, not a spectrum. "
                "Run `instrument export` to write the spectrum of a region as CSV."
            )
        wavelengths_nm = header.get_wavelengths_nm()
        if wavelengths_nm is None or len(wavelengths_nm) != samples * bands:
            raise FormatError(f"{path} needs a 'wavelength' list of {samples * bands} values.")
        rows = header.read_values().reshape(lines, -1).astype(float)
        rows[np.abs(rows) > 1e30] = np.nan  # the USGS libraries mark deleted bands with -1.23e34
        if (is_good := header.get_numbers("bbl", len(wavelengths_nm))) is not None:
            rows[:, is_good == 0] = np.nan
        names = header.get_list("spectra names")
        unit = header.fields.get("data units", "")
        if header.fields.get("description") == _DESCRIPTION:
            names, unit = list(map(envi.unescape_text, names)), envi.unescape_text(unit)
    names = names if len(names) == lines else [""] * lines
    return [
        ReferenceSpectrum.from_rows(path, wavelengths_nm, row, unit, name)
        for name, row in zip(names, rows, strict=True)
    ]


def write_envi_library(
    path: Path, spectra: Sequence[ReferenceSpectrum], overwrite: bool = False
) -> None:
    """Write `spectra`, named by their `column`, as the header `path` and a .sli file beside it.

    A spectrum is NaN at wavelengths that only the others have. Raises `FormatError` if there is
    none or their units differ, and `StorageError` if a file exists and not `overwrite`.
    """
    if len(units := {spectrum.unit for spectrum in spectra}) != 1:
        raise FormatError(f"A spectral library needs spectra of one unit, got {sorted(units)}.")
    wavelengths_nm = np.unique(np.concatenate([spectrum.wavelengths_nm for spectrum in spectra]))
    rows = np.full((len(spectra), len(wavelengths_nm)), np.nan, "<f4")
    for row, spectrum in zip(rows, spectra, strict=True):
        row[np.searchsorted(wavelengths_nm, spectrum.wavelengths_nm)] = spectrum.values
    names = (envi.escape_text(spectrum.column).replace(",", r"\x2c") for spectrum in spectra)
    fields = {
        "description": f"{{{_DESCRIPTION}}}",
        "file type": "ENVI Spectral Library",
        "interleave": "bsq",
        "data units": envi.escape_text(units.pop()),
        "spectra names": envi.format_list(names),
    }
    header = envi.format_header((*rows.shape, 1), wavelengths_nm, fields)
    with (
        write_atomically(path.with_suffix(envi.HEADER_SUFFIX), overwrite=overwrite) as header_file,
        write_companion(path.with_suffix(".sli"), overwrite) as data_file,
    ):
        header_file.write_bytes(header.encode("ascii"))
        data_file.write_bytes(rows.tobytes())
