"""Lists the numeric arrays in a file of any supported format, without loading them.

Each format's library is imported on first use, since most commands need only one.
"""

import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from instrument.formats.cubes.envi import EnviHeader, find_header_path
from instrument.formats.images import list_bitmap_arrays, list_tiff_arrays
from instrument.formats.limits import FormatError, translate_read_errors
from instrument.formats.matlab import list_matlab_arrays
from instrument.formats.stored_array import REAL_DTYPE_KINDS, StoredArray


def list_arrays(path: Path) -> list[StoredArray]:
    """List the numeric arrays in `path`. An ENVI file may be named by its header or its data.

    Raises `FormatError` if the file is missing, damaged or of an unsupported format.
    """
    with translate_read_errors(path):
        if list_format_arrays := _ARRAY_LISTERS.get(path.suffix.lower()):
            return list(list_format_arrays(path))
        if header_path := find_header_path(path):
            return list(_list_envi_arrays(header_path))
    raise FormatError(
        f"{path} has an unsupported format. Use one of {', '.join(_ARRAY_LISTERS)} (ENVI)."
    )


def _read_npy_shape(file: IO[bytes]) -> tuple[int, ...] | None:
    """Return the shape in the header, or None if the dtype is not real."""
    npy = np.lib.format
    is_version_1 = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape if dtype.kind in REAL_DTYPE_KINDS else None


def _list_npy_arrays(path: Path) -> Iterator[StoredArray]:
    with path.open("rb") as file:
        if (shape := _read_npy_shape(file)) is not None:
            yield StoredArray(path, "", shape, partial(np.load, path))


def _list_npz_arrays(path: Path) -> Iterator[StoredArray]:
    def read_member(member: str) -> np.ndarray:
        with np.load(path) as archive:
            return archive[member]

    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as file:
                    if (shape := _read_npy_shape(file)) is not None:
                        yield StoredArray(path, member[:-4], shape, partial(read_member, member))


def _list_envi_arrays(path: Path) -> Iterator[StoredArray]:
    header = EnviHeader.from_file(path)
    yield StoredArray(path, "", header.shape, header.read_values)


_ARRAY_LISTERS: dict[str, Callable[[Path], Iterable[StoredArray]]] = {
    ".mat": list_matlab_arrays,
    ".npy": _list_npy_arrays,
    ".npz": _list_npz_arrays,
    ".tif": list_tiff_arrays,
    ".tiff": list_tiff_arrays,
    ".png": list_bitmap_arrays,
    ".bmp": list_bitmap_arrays,
    ".hdr": _list_envi_arrays,
}
ARRAY_SUFFIXES = tuple(_ARRAY_LISTERS)
