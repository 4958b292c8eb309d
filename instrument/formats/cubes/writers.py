"""Writes cubes as ENVI, .mat, .npz and TIFF. docs/exports.md has the layouts."""

import filecmp
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from instrument.core.cube import Cube
from instrument.formats.cubes.companions import (
    COMPANION_ARRAYS,
    SINGLE_ARRAY_SUFFIXES,
    get_companion_path,
)
from instrument.formats.cubes.envi import HEADER_SUFFIX
from instrument.formats.cubes.label_encoding import (
    encode_labels,
    flatten_fields,
    format_envi_header,
    format_tiff_info,
)
from instrument.formats.limits import FormatError
from instrument.storage import require_absent, write_atomically
from instrument.system import drop_page_cache

_MAX_MAT_ARRAY_BYTES = 2**31


def write_cube(cube: Cube, path: Path, *, overwrite: bool = False) -> None:
    """Write `cube` atomically in the format of the suffix. `path` appears after its companions.

    Raises `FormatError` for an unknown suffix, `StorageError` if `path` exists or is unwritable.
    """
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise FormatError(f"{path} has no cube format's suffix. Use one of {', '.join(_WRITERS)}.")
    arrays = _get_optional_arrays(cube)
    attributes = COMPANION_ARRAYS if suffix in SINGLE_ARRAY_SUFFIXES else ()
    data_path = path.with_suffix(".img") if suffix == HEADER_SUFFIX else path
    with write_atomically(path, overwrite=overwrite) as temporary, ExitStack() as exit_stack:
        _WRITERS[suffix](cube, temporary)
        if data_path != path:
            data_file = exit_stack.enter_context(write_companion(data_path, overwrite))
            data_file.write_bytes(np.ascontiguousarray(cube.values, "<f4").data)
        for name in filter(arrays.__contains__, attributes):
            companion = write_companion(get_companion_path(path, name), overwrite)
            _write_band_pages(arrays[name], exit_stack.enter_context(companion))
    drop_page_cache(data_path)
    for name in attributes if overwrite else ():
        if name not in arrays:
            get_companion_path(path, name).unlink(missing_ok=True)


@contextmanager
def write_companion(path: Path, overwrite: bool) -> Iterator[Path]:
    """Act as `write_atomically`, but accept an identical file left by an interrupted export."""
    with write_atomically(path, overwrite=True) as temporary:
        yield temporary
        if not overwrite and path.exists() and not filecmp.cmp(path, temporary, shallow=False):
            require_absent(path)


def write_variables(variables: dict[str, Any], path: Path) -> None:
    """Write named arrays and strings as .npz or .mat (version 5), by suffix. Not atomic.

    Raises `FormatError` for an array of 2 GiB or more in a .mat file.
    """
    with path.open("wb") as file:
        if path.suffix.lower() == ".npz":
            _write_npz(variables, file)
            return
        from scipy.io import savemat

        if any(np.asarray(value).nbytes >= _MAX_MAT_ARRAY_BYTES for value in variables.values()):
            raise FormatError("A .mat file holds at most 2 GiB per array. Write .hdr or .npz.")
        savemat(file, variables)


def _get_optional_arrays(cube: Cube) -> dict[str, np.ndarray]:
    arrays = {} if cube.std is None else {"std": np.asarray(cube.std, np.float32)}
    return arrays | ({"missing": np.asarray(cube.missing)} if cube.invalid_fraction else {})


def _write_npz(variables: dict[str, Any], file: IO[bytes]) -> None:
    """Act as `np.savez`, without its copy of each array."""
    npy = np.lib.format
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in variables.items():
            array = np.asarray(value, order="C")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(array))
                member.write(array.reshape(-1).view(np.uint8).data)


def _write_variable_file(cube: Cube, path: Path) -> None:
    arrays = {"cube": np.asarray(cube.values, np.float32), **_get_optional_arrays(cube)}
    write_variables(arrays | encode_labels(cube) | flatten_fields(cube), path)


def _write_envi_header(cube: Cube, path: Path) -> None:
    path.write_bytes(format_envi_header(cube).encode("ascii"))


def _write_tiff(cube: Cube, path: Path) -> None:
    """Write an ImageJ stack with one page per band, labelled with its wavelength."""
    import tifffile

    properties = {"unit": cube.unit, **flatten_fields(cube)}
    metadata = {
        "axes": "ZYXS",
        "Labels": [f"{wavelength_nm:.1f} nm" for wavelength_nm in cube.wavelengths_nm],
        "Info": format_tiff_info(cube),
        "Properties": {name: str(value) for name, value in properties.items() if value != ""},
    }
    pages = np.ascontiguousarray(cube.values.transpose(2, 0, 1), np.float32)
    tifffile.imwrite(path, pages[..., None], imagej=True, metadata=metadata)


def _write_band_pages(array: np.ndarray, path: Path) -> None:
    import tifffile

    tifffile.imwrite(path, np.ascontiguousarray(array.transpose(2, 0, 1)), photometric="minisblack")


_WRITERS: dict[str, Callable[[Cube, Path], None]] = {
    HEADER_SUFFIX: _write_envi_header,
    ".mat": _write_variable_file,
    ".npz": _write_variable_file,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
}
CUBE_SUFFIXES = tuple(_WRITERS)
