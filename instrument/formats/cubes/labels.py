"""Reads a cube file's labels: everything except its arrays. docs/exports.md has the layouts."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from instrument.formats.cubes import envi
from instrument.formats.limits import translate_read_errors
from instrument.formats.matlab import read_matlab_strings

ENVI_DESCRIPTION = "Spectral cube written by cassi-instrument"
_TIFF_INFO_PREFIX = '{"wavelengths_nm"'
TEXT_NAMES = ("unit", "provenance", "metadata", "error_model")


@dataclass(frozen=True)
class CubeLabels:
    """The labels of a cube file. Files of other programs leave most of them empty."""

    unit: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    error_model: dict[str, Any] = field(default_factory=dict)
    wavelengths_nm: np.ndarray | None = None
    fwhm_nm: np.ndarray | None = None
    companions: tuple[str, ...] = ()
    """The `Cube` attributes that were written to companion files."""


def read_labels(path: Path) -> CubeLabels:
    """Read the labels of an array file, without its arrays. Raises `FormatError` if damaged."""
    with translate_read_errors(path):
        stored = _read_stored_labels(path)
        wavelengths_nm, fwhm_nm = (
            None if stored.get(name) is None else np.asarray(stored[name], float)
            for name in ("wavelengths_nm", "fwhm_nm")
        )
        flags = {"missing": float(stored.get("missing_share", 0)), "std": stored.get("has_std")}
        return CubeLabels(
            unit=str(stored.get("unit", "")),
            provenance=_parse_json_object(stored.get("provenance")),
            metadata=_parse_json_object(stored.get("metadata")),
            error_model=_parse_json_object(stored.get("error_model")),
            wavelengths_nm=wavelengths_nm,
            fwhm_nm=fwhm_nm,
            companions=tuple(name for name, flag in flags.items() if flag),
        )


def _read_stored_labels(path: Path) -> dict[str, Any]:
    match path.suffix.lower():
        case ".npz":
            with np.load(path) as archive:
                present = [name for name in TEXT_NAMES if name in archive]
                return {name: text for name in present if (text := _read_npz_text(archive, name))}
        case ".mat":
            return read_matlab_strings(path, TEXT_NAMES)
        case ".tif" | ".tiff":
            import tifffile

            with tifffile.TiffFile(path) as file:
                info = (file.imagej_metadata or {}).get("Info", "")
            return json.loads(info) if info.startswith(_TIFF_INFO_PREFIX) else {}
        case ".png":
            from PIL import Image

            with Image.open(path) as image:
                return {"provenance": image.info.get("provenance")}
        case envi.HEADER_SUFFIX:
            return _read_envi_labels(envi.EnviHeader.from_file(path))
    return {}


def _read_npz_text(archive: Any, name: str) -> str:
    try:
        return str(archive[name])
    except ValueError:  # another program's pickled object of the same name
        return ""


def _read_envi_labels(header: envi.EnviHeader) -> dict[str, Any]:
    if header.fields.get("description") != ENVI_DESCRIPTION:
        return {"unit": header.fields.get("data units", "")}
    fields = {name: envi.unescape_text(text) for name, text in header.fields.items()}
    return {
        **{name: fields.get(name) for name in ("metadata", "error_model", "has_std")},
        "unit": fields.get("data units", ""),
        "provenance": json.dumps(fields),
        "missing_share": fields.get("missing share", 0),
    }


def _parse_json_object(text: object) -> dict[str, Any]:
    """Return {} for anything but a JSON object, such as another program's field of that name."""
    try:
        value = json.loads(str(text))
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
