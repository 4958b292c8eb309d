"""Finds the cube, its axes and its wavelengths among the arrays of a file."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from instrument.formats.arrays import ARRAY_SUFFIXES, list_arrays
from instrument.formats.cubes.companions import (
    COMPANION_ARRAYS,
    get_companion_path,
    list_band_files,
)
from instrument.formats.cubes.envi import HEADER_SUFFIX, EnviHeader, find_header_path
from instrument.formats.cubes.labels import CubeLabels, read_labels
from instrument.formats.limits import FormatError, require_size_within_limit
from instrument.formats.spectra.wavelengths import (
    WavelengthSpec,
    find_wavelength_arrays,
)
from instrument.formats.stored_array import StoredArray, format_contents
from instrument.formats.wavelength_units import infer_nm

# By band count: the field's benchmark files and the CAVE database store no wavelengths.
_CONVENTIONAL_WAVELENGTHS_NM = {
    28: np.array(
        [
            *(453.3, 457.6, 462.1, 466.8, 471.6, 476.5, 481.6, 486.9, 492.4, 498.0),
            *(503.9, 509.9, 516.2, 522.7, 529.5, 536.5, 543.8, 551.4, 558.6, 567.5),
            *(575.3, 584.3, 594.4, 604.2, 614.4, 625.1, 636.3, 648.1),
        ]
    ),
    31: np.linspace(400, 700, 31),
}
_PREVIEW_NAME = re.compile(r"rgb|colou?r|preview", re.IGNORECASE)
_WAVELENGTH_REMEDY = "Run `instrument export` with `wavelengths` to write a labelled copy."


@dataclass(frozen=True, eq=False)
class CubeContents:
    """The (H, W, bands) arrays of a cube file in ascending wavelength, with its labels."""

    values: np.ndarray
    std: np.ndarray | None
    missing: np.ndarray | None
    wavelengths_nm: np.ndarray
    fwhm_nm: np.ndarray | None
    labels: CubeLabels
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]


def read_cube_contents(
    path: Path, spec: WavelengthSpec | None = None, key: str | None = None
) -> CubeContents:
    """Read `path` as `read_cube` does, for callers that must not depend on `Cube` and `recon`."""
    if path.is_dir():
        arrays = {"values": _read_band_directory(path)}
        return _build_contents(path, arrays, CubeLabels(unit="reflectance"), spec)
    if path.suffix.lower() not in ARRAY_SUFFIXES or path.suffix.lower() == HEADER_SUFFIX:
        path = find_header_path(path) or path
    stored_arrays, labels = list_arrays(path), read_labels(path)
    if path.suffix.lower() == HEADER_SUFFIX:
        return _read_envi_contents(EnviHeader.from_file(path), stored_arrays[0], labels, spec)

    by_name = {array.name.lower(): array for array in stored_arrays}
    if "fwhm_nm" in by_name:
        labels = replace(labels, fwhm_nm=by_name["fwhm_nm"].load().reshape(-1))
    if spec is None and (vectors := find_wavelength_arrays(stored_arrays)):
        vector = vectors[0]
        listed_nm = infer_nm(vector.load().reshape(-1), vector.name, vector, _WAVELENGTH_REMEDY)
        labels = replace(labels, wavelengths_nm=listed_nm)
    listed_nm = spec.listed_nm if spec else labels.wavelengths_nm
    band_count = None if listed_nm is None else len(listed_nm)
    stored = _select_cube_array(path, stored_arrays, band_count, key)
    shape = _get_cube_shape(stored, band_count)
    arrays = {"values": stored.load().reshape(shape)}
    for name in COMPANION_ARRAYS:
        if name in by_name and by_name[name] is not stored and by_name[name].shape == stored.shape:
            arrays[name] = by_name[name].load().reshape(shape)
    if _is_band_axis_first(path, shape, band_count):
        arrays = {name: array.transpose(1, 2, 0) for name, array in arrays.items()}
    return _build_contents(path, arrays, labels, spec)


def _read_envi_contents(
    header: EnviHeader, stored: StoredArray, labels: CubeLabels, spec: WavelengthSpec | None
) -> CubeContents:
    if header.is_library:
        raise FormatError(f"{header.path} is an ENVI spectral library, not a cube.")
    arrays = {"values": stored.load().reshape(header.shape)}
    if (is_good := header.get_numbers("bbl", header.shape[2])) is not None and not is_good.all():
        arrays["missing"] = np.broadcast_to(is_good == 0, header.shape)
    if spec is None:
        wavelengths_nm, fwhm_nm = header.get_wavelengths_nm(), header.get_fwhm_nm()
        labels = replace(labels, wavelengths_nm=wavelengths_nm, fwhm_nm=fwhm_nm)
    return _build_contents(header.path, arrays, labels, spec, header.assumptions)


def _get_cube_shape(array: StoredArray, band_count: int | None) -> tuple[int, ...]:
    """Return the three axes of `array`, keeping those of length 1 in a line or a single band."""
    shape = array.shape
    if len(shape) < 3 and band_count:
        shape = array.stored_shape
        if array.path.suffix.lower().startswith(".tif"):
            shape = (1, *shape)[-3:] if len(shape) < 3 else shape[-3:]
    return shape


def _select_cube_array(
    path: Path, arrays: list[StoredArray], band_count: int | None, key: str | None
) -> StoredArray:
    cubes = [array for array in arrays if len(array.shape) == 3] or [
        array
        for array in arrays
        if len(shape := _get_cube_shape(array, band_count)) == 3 and band_count in shape[::2]
    ]
    if key is not None:
        cubes = [array for array in cubes if array.name == key]
    cubes = [array for array in cubes if array.name in ("cube", "img")] or cubes
    cubes = [array for array in cubes if band_count in array.shape] or cubes
    cubes = [array for array in cubes if not _PREVIEW_NAME.search(array.name)] or cubes
    cubes = [array for array in cubes if min(array.shape, default=0) > 4] or cubes
    if len(cubes) != 1:
        remedy = "Run `instrument export` with `key` to copy one of them to its own file."
        raise FormatError(
            f"{path} contains {format_contents(arrays)}, so it has no single cube"
            f"{'' if key is None else f' named {key!r}'}. "
            f"{remedy if cubes else 'A cube is an array of rows x columns x bands.'}"
        )
    return cubes[0]


def _is_band_axis_first(path: Path, shape: tuple[int, ...], band_count: int | None) -> bool:
    is_tiff = path.suffix.lower().startswith(".tif")
    counts = _CONVENTIONAL_WAVELENGTHS_NM if band_count is None else (band_count,)
    if (shape[0] in counts) != (shape[2] in counts):
        return shape[0] in counts
    if shape[0] in counts or shape[0] == shape[2]:
        return is_tiff and (band_count is not None or shape[0] == shape[2])
    return shape[0] < shape[2]


def _build_contents(
    path: Path,
    arrays: dict[str, np.ndarray],
    labels: CubeLabels,
    spec: WavelengthSpec | None,
    assumptions: tuple[str, ...] = (),
) -> CubeContents:
    """Combine (H, W, bands) `arrays` with their labels and companion files, in ascending order."""
    height, width, band_count = arrays["values"].shape
    wavelengths_nm, fwhm_nm = labels.wavelengths_nm, labels.fwhm_nm
    if spec is not None:
        wavelengths_nm, fwhm_nm = spec.get_band_centres(band_count), None
        assumptions += spec.get_assumptions(band_count)
    elif wavelengths_nm is None and band_count in _CONVENTIONAL_WAVELENGTHS_NM:
        wavelengths_nm = _CONVENTIONAL_WAVELENGTHS_NM[band_count]
        span = f"{wavelengths_nm[0]:g} to {wavelengths_nm[-1]:g} nm"
        assumptions += (f"Bands at {span}, by convention.",)
    if wavelengths_nm is None or np.shape(wavelengths_nm) != (band_count,):
        count = 0 if wavelengths_nm is None else np.size(wavelengths_nm)
        raise FormatError(
            f"{path} needs one wavelength for each of its {band_count} bands, and has {count}. "
            f"{'Check `wavelengths`.' if spec else _WAVELENGTH_REMEDY}"
        )
    warnings: tuple[str, ...] = ()
    for name in labels.companions:
        if (companion := get_companion_path(path, name)).exists():
            pages = list_arrays(companion)[0].load()
            if pages.size != arrays["values"].size:
                raise FormatError(
                    f"{companion} has another size than {path}. Restore or delete it."
                )
            arrays[name] = pages.reshape(band_count, height, width).transpose(1, 2, 0)
        else:
            warnings += (f"{companion.name} was not found, so the cube has no '{name}' array.",)

    order: Any = slice(None)
    if (np.diff(wavelengths_nm) < 0).any():
        order = np.argsort(wavelengths_nm)
    values, std, missing = (
        np.ascontiguousarray(arrays[name][..., order], dtype) if name in arrays else None
        for name, dtype in (("values", np.float32), ("std", np.float32), ("missing", bool))
    )
    assert values is not None
    fwhm_nm = fwhm_nm[order] if fwhm_nm is not None and len(fwhm_nm) == band_count else None
    wavelengths_nm = np.array(wavelengths_nm, float)[order]
    return CubeContents(
        values, std, missing, wavelengths_nm, fwhm_nm, labels, assumptions, warnings
    )


def _read_band_directory(directory: Path) -> np.ndarray:
    """Return (H, W, bands) reflectance from PNG files that are numbered by band."""
    bands = [list_arrays(file)[0] for file in list_band_files(directory)]
    if len({band.shape for band in bands}) != 1 or len(bands[0].shape) != 2:
        raise FormatError(
            f"{directory} does not contain a cube. Give a cube file, or a directory of numbered "
            "PNG images of one size, one per band."
        )
    require_size_within_limit((*bands[0].shape, len(bands)), str(directory))
    planes = [band.load() for band in bands]
    full_scales = [255 if plane.dtype == np.uint8 else 65535 for plane in planes]
    return np.stack(planes, axis=2) / np.array(full_scales, np.float32)
