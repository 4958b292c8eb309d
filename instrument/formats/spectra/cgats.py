"""CGATS.17 text, as colour spectrophotometers save it: one sample per row."""

import re
from pathlib import Path

import numpy as np

from instrument.formats.limits import FormatError
from instrument.formats.spectra.reference import ReferenceSpectrum

_SPECTRAL_FIELD = re.compile(r"(?:nm|spec(?:tral)?(?:_?nm)?|r)_?(\d{3,4})", re.IGNORECASE)
_NAME_FIELDS = ("SAMPLENAME", "SAMPLELOC", "SAMPLEID")


def is_cgats(text: str) -> bool:
    """Return whether `text` has a CGATS field list."""
    return "BEGIN_DATA_FORMAT" in text


def parse_cgats(path: Path, text: str) -> list[ReferenceSpectrum]:
    """Return the spectrum of each sample in the first table. Raises `FormatError` if malformed."""
    field_text, _, rest = text.partition("BEGIN_DATA_FORMAT")[2].partition("END_DATA_FORMAT")
    data_text, end_keyword, _ = rest.partition("BEGIN_DATA")[2].partition("END_DATA")
    fields = field_text.split()
    bands = {
        i: match[1] for i, name in enumerate(fields) if (match := _SPECTRAL_FIELD.fullmatch(name))
    }
    cells = [
        cell.strip('"') for cell in re.findall(r'"[^"\n]*"|\S+', re.sub(r"(?m)^#.*", "", data_text))
    ]
    if len(bands) < 2:
        raise FormatError(f"{path} is a CGATS file without spectral fields such as SPECTRAL_NM400.")
    if not (end_keyword and cells) or len(cells) % len(fields):
        raise FormatError(
            f"{path} is a CGATS file whose data are not complete rows of {len(fields)} fields "
            "between BEGIN_DATA and END_DATA. Export it again."
        )
    keys = [name.replace("_", "").upper() for name in fields]
    name_index = next((keys.index(key) for key in _NAME_FIELDS if key in keys), None)
    wavelengths_nm, spectra = np.array(list(bands.values()), float), []
    for start in range(0, len(cells), len(fields)):
        name = "" if name_index is None else cells[start + name_index]
        try:
            values = np.array([cells[start + index].replace(",", ".") for index in bands], float)
        except ValueError as error:
            raise FormatError(f"In {path}, sample {name!r} has a non-numeric value.") from error
        spectra.append(ReferenceSpectrum.from_rows(path, wavelengths_nm, values, "", name))
    return spectra
