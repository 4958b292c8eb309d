"""Encodes everything of a cube except its arrays, as each file format stores it."""

import json
import re
from typing import Any

import numpy as np

from instrument.core.cube import Cube, Provenance
from instrument.formats.cubes import envi
from instrument.formats.cubes.labels import ENVI_DESCRIPTION, TEXT_NAMES

_RESERVED_NAMES = frozenset(
    {*TEXT_NAMES, *vars(Provenance(software="")), "wavelengths_nm", "fwhm_nm", "missing_share"}
    | {"cube", "img", "std", "missing", "wavelengths", "lambda", "wl", "file"}
    | {"description", "samples", "lines", "bands", "interleave", "wavelength", "fwhm", "bbl"}
    | {"classes", "has_std"}
)
_MAX_NAME_LENGTH = 63  # MATLAB's


def encode_labels(cube: Cube) -> dict[str, Any]:
    """Return the labels of `cube` as strings, numbers and float64 arrays, by stored name."""
    labels: dict[str, Any] = {
        "wavelengths_nm": np.asarray(cube.wavelengths_nm, float),
        "unit": cube.unit,
        "provenance": cube.provenance.to_json(),
        "missing_share": cube.invalid_fraction,
    }
    if cube.fwhm_nm is not None:
        labels["fwhm_nm"] = np.asarray(cube.fwhm_nm, float)
    if cube.metadata:
        labels["metadata"] = json.dumps(cube.metadata, default=_to_json_value)
    if cube.error_model:
        labels["error_model"] = json.dumps(cube.error_model)
    return labels


def flatten_fields(cube: Cube) -> dict[str, str | float]:
    """Return the scalars of the provenance, its details and the metadata as plain header fields.

    Names are valid in MATLAB and ENVI. They serve other programs; `read_labels` uses the JSON.
    """
    provenance = {name: value for name, value in vars(cube.provenance).items() if value != ""}
    metadata = json.loads(json.dumps(cube.metadata, default=_to_json_value))
    fields: dict[str, str | float] = {}
    for prefix, group in (
        ("", provenance),
        ("details_", cube.provenance.details),
        ("metadata_", metadata),
    ):
        for key, value in group.items():
            name = re.sub(r"\W", "_", key, flags=re.ASCII)[:_MAX_NAME_LENGTH]
            used_names = {used.lower() for used in fields} | (_RESERVED_NAMES if prefix else set())
            if not name[:1].isalpha() or name.lower() in used_names:
                name = (prefix + name)[:_MAX_NAME_LENGTH]
            if isinstance(value, str | int | float) and name.lower() not in used_names:
                is_number = isinstance(value, int | float) and abs(value) < 2**53
                text = str(value).encode("utf-8", "backslashreplace").decode()
                fields[name] = value if is_number else text
    return fields


def format_envi_header(cube: Cube) -> str:
    """Return the ENVI header of `cube`, in ASCII."""
    labels = encode_labels(cube)
    text_fields = {
        "data units": cube.unit,
        **{name: str(value) for name, value in flatten_fields(cube).items()},
        **cube.provenance.to_text(),
        **{name: labels[name] for name in ("metadata", "error_model") if name in labels},
        "missing share": f"{cube.invalid_fraction:.6g}",
        **({} if cube.std is None else {"has_std": "true"}),
    }
    rgb_bands = np.abs(labels["wavelengths_nm"][:, None] - [620, 545, 465]).argmin(axis=0) + 1
    fields = {
        "description": f"{{{ENVI_DESCRIPTION}}}",
        **({"fwhm": envi.format_list(labels["fwhm_nm"].tolist())} if "fwhm_nm" in labels else {}),
        "default bands": envi.format_list(rgb_bands),
        **{name: envi.escape_text(text) for name, text in text_fields.items()},
    }
    return envi.format_header(cube.values.shape, cube.wavelengths_nm, fields)


def format_tiff_info(cube: Cube) -> str:
    """Return the labels of `cube` as JSON, for the Info property of an ImageJ stack."""
    labels = encode_labels(cube) | {"has_std": cube.std is not None}
    return json.dumps(labels, default=_to_json_value)


def _to_json_value(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
