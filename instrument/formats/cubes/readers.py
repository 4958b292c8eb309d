"""Reads cubes from this application's exports, other programs' files and CAVE directories."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from instrument.core.cube import Cube, Provenance
from instrument.formats.cubes.contents import read_cube_contents
from instrument.formats.cubes.labels import read_labels
from instrument.formats.spectra.wavelengths import parse_wavelengths


def read_cube(
    path: str | Path,
    wavelengths: str | Path | Sequence[float] | np.ndarray | None = None,
    key: str | None = None,
) -> Cube:
    """Read a .hdr (ENVI), .mat, .npz, .npy or .tif cube, or a directory of one PNG per band.

    `wavelengths` replaces the file's band centres: values in nm, a file, "400:10:700", or
    "450:650" for prism spacing. `key` names the array in a file that has several.
    Raises `FormatError` if the file has no single cube, or no wavelength for each band.
    """
    path = Path(path)
    spec = None if wavelengths is None else parse_wavelengths(wavelengths)
    contents = read_cube_contents(path, spec, key)
    labels = contents.labels
    provenance = Provenance.from_fields({"source": path.name, **labels.provenance})
    provenance = replace(
        provenance,
        assumptions=provenance.assumptions + contents.assumptions,
        warnings=provenance.warnings + contents.warnings,
    )
    return Cube(
        contents.values,
        contents.wavelengths_nm,
        labels.unit,
        provenance,
        contents.missing,
        contents.std,
        contents.fwhm_nm,
        labels.metadata,
        labels.error_model,
    )


def read_provenance(path: Path) -> Provenance:
    """Read the provenance of an export, without loading its cube. Raises `FormatError`."""
    return Provenance.from_fields(read_labels(path).provenance)
