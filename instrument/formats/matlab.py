"""MATLAB files: versions 4 and 5 through SciPy, and 7.3 through h5py."""

import struct
import zlib
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from instrument.formats.limits import MAX_TEXT_BYTES
from instrument.formats.stored_array import REAL_DTYPE_KINDS, StoredArray

_NUMERIC_CLASSES = ("double", "single", "logical", "sparse", "int", "uint")

# From the MAT-file format, version 5.
_FILE_HEADER_BYTES, _COMPRESSED_TYPE, _SPARSE_CLASS, _COMPLEX_FLAG = 128, 15, 5, 0x800
_ARRAY_CLASSES = range(4, 16)  # characters, sparse and numeric
_DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_VARIABLE_HEADER_BYTES = 4096


def list_matlab_arrays(path: Path) -> list[StoredArray]:
    """List the numeric and logical variables in `path`."""
    if _is_hdf5(path):
        return _list_hdf5_arrays(path)
    from scipy.io import whosmat

    def read_variable(name: str) -> np.ndarray:
        values = _load_variables(path, [name])[name]
        if isinstance(values, np.ndarray):
            return values
        sparse, dense = values.tocsc(), np.zeros(values.shape, values.dtype)
        # toarray() does not check the indices, and crashes on damaged ones.
        columns = np.repeat(np.arange(dense.shape[1]), np.diff(sparse.indptr))
        dense[sparse.indices, columns] = sparse.data
        return dense

    return [
        StoredArray(path, name, shape, partial(read_variable, name), is_sparse=kind == "sparse")
        for name, shape, kind in whosmat(path)
        if kind.startswith(_NUMERIC_CLASSES) and not name.startswith("__")
    ]


def read_matlab_strings(path: Path, names: Collection[str]) -> dict[str, str]:
    """Return those of the variables `names` that are strings. Version 7.3 gives none."""
    if _is_hdf5(path):
        return {}
    from scipy.io import whosmat

    present = [
        name
        for name, shape, kind in whosmat(path, chars_as_strings=False)
        if name in names and kind == "char" and 0 <= np.prod(shape, dtype=float) < MAX_TEXT_BYTES
    ]
    variables = _load_variables(path, present) if present else {}
    return {name: "".join(map(str, variables[name])) for name in present}


def _load_variables(path: Path, names: list[str]) -> dict[str, Any]:
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version

    with path.open("rb") as file:
        if matfile_version(file)[0] == 1:
            _validate_data_types(file, names)
        file.seek(0)
        return loadmat(file, variable_names=names)


def _validate_data_types(file: IO[bytes], names: list[str]) -> None:
    """Raise `ValueError` unless the data elements of the variables `names` have valid types.

    SciPy indexes a table with the type unchecked, so an invalid one is a segmentation fault.
    """
    file.seek(_FILE_HEADER_BYTES - 2)
    order = "<" if file.read(2) == b"IM" else ">"
    while len(tag := file.read(8)) == 8:
        element_type, byte_count = struct.unpack(f"{order}II", tag)
        start = file.tell()
        read_content = partial(_read_element, file, start, byte_count, element_type)
        content = read_content(_VARIABLE_HEADER_BYTES)
        (flags,) = struct.unpack_from(f"{order}I", content, 8)
        (_, dimensions), (_, name) = _split_elements(content[16:], order, 2)
        if name.decode("latin-1") in names:
            data_count = (3 if flags & 0xFF == _SPARSE_CLASS else 1) + bool(flags & _COMPLEX_FLAG)
            content = read_content(2**31) if data_count > 1 else content
            types = [kind for kind, _ in _split_elements(content[16:], order, 2 + data_count)[2:]]
            is_array = flags & 0xFF in _ARRAY_CLASSES and len(dimensions) >= 8
            if not (is_array and len(types) == data_count and _DATA_TYPES.issuperset(types)):
                raise ValueError(f"variable {name.decode('latin-1')!r} has an invalid data type")
        file.seek(start + byte_count)


def _read_element(file: IO[bytes], start: int, byte_count: int, kind: int, limit: int) -> bytes:
    """Return at most about `limit` bytes of a variable's content, decompressed."""
    file.seek(start)
    content = file.read(min(byte_count, 2 * limit))
    return (
        zlib.decompressobj().decompress(content, limit)[8:] if kind == _COMPRESSED_TYPE else content
    )


def _split_elements(content: bytes, order: str, count: int) -> list[tuple[int, bytes]]:
    """Return the type and the first 256 bytes of each of the first `count` elements."""
    elements: list[tuple[int, bytes]] = []
    offset = 0
    while len(elements) < count and offset + 8 <= len(content):
        kind, byte_count = struct.unpack_from(f"{order}II", content, offset)
        if kind >> 16:  # small format: size and type in 4 bytes, then at most 4 bytes of data
            elements.append((kind & 0xFFFF, content[offset + 4 : offset + 8][: kind >> 16]))
            offset += 8
        else:
            elements.append((kind, content[offset + 8 : offset + 8 + min(byte_count, 256)]))
            offset += 8 + -(-byte_count // 8) * 8
    return elements


def _is_hdf5(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(520)
    return b"\x89HDF\r\n\x1a\n" in (start[:8], start[512:])


def _list_hdf5_arrays(path: Path) -> list[StoredArray]:
    """List the datasets of version 7.3, which stores the axes in reverse order."""
    import h5py

    arrays: list[StoredArray] = []

    def read_dataset(name: str) -> np.ndarray:
        with h5py.File(path) as file:
            return np.asarray(file[name]).T

    def add_dataset(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or name.startswith("#"):
            return
        is_real = item.dtype.kind in REAL_DTYPE_KINDS and item.attrs.get("MATLAB_class") != b"char"
        if is_real and not (item.external or item.is_virtual):  # those read other files
            arrays.append(StoredArray(path, name, item.shape[::-1], partial(read_dataset, name)))

    with h5py.File(path) as file:
        file.visititems(add_dataset)
    return arrays
