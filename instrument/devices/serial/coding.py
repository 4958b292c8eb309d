"""Encodes a pattern by its cells, not its mirrors.

One bit per row and per column marks where a new cell starts, followed by one bit per cell. A
mask of 256 x 256 cells costs 8 kB however many mirrors make a cell. Where the cells are rotated
against the mirrors that saves little, so a device that can inflate gets the bytes through zlib.
"""

import zlib

import numpy as np

from instrument.devices.interfaces import Pattern

PLAIN, DEFLATED = b"\x00", b"\x01"


def encode_pattern(pattern: Pattern, *, deflate: bool) -> bytes:
    """Encode `pattern`, compressed with zlib if `deflate` allows it and the result is shorter."""
    new_row = np.r_[True, (pattern[1:] != pattern[:-1]).any(axis=1)]
    rows = pattern[new_row]
    new_column = np.r_[True, (rows[:, 1:] != rows[:, :-1]).any(axis=0)]
    cells = rows.compress(new_column, axis=1)
    plain = b"".join(np.packbits(bits, axis=-1).tobytes() for bits in (new_row, new_column, cells))
    if deflate and len(deflated := zlib.compress(plain, 4)) < len(plain):
        return DEFLATED + deflated
    return PLAIN + plain


def compute_max_bytes(shape: tuple[int, int]) -> int:
    """Return the maximum size of a coded pattern of `shape`."""
    return 1 + _count_bytes(shape[0]) + (1 + shape[0]) * _count_bytes(shape[1])


def decode_pattern(coded: bytes, shape: tuple[int, int]) -> Pattern:
    """Invert `encode_pattern`. Raises `ValueError` unless `coded` is one pattern of `shape`."""
    encoding, body = coded[:1], coded[1:]
    if encoding == DEFLATED:
        body = _inflate_body(body, compute_max_bytes(shape))
    elif encoding != PLAIN:
        raise ValueError(f"unknown coding {encoding.hex()}")
    row_bytes, column_bytes = _count_bytes(shape[0]), _count_bytes(shape[1])
    if len(body) <= row_bytes + column_bytes:
        raise ValueError("the pattern is truncated")
    rows, columns, cells = np.split(
        np.frombuffer(body, np.uint8), [row_bytes, row_bytes + column_bytes]
    )
    cell_row = np.unpackbits(rows, count=shape[0]).cumsum(dtype=np.intp) - 1
    cell_column = np.unpackbits(columns, count=shape[1]).cumsum(dtype=np.intp) - 1
    stride = _count_bytes(cell_column[-1] + 1)
    if cell_row[0] or cell_column[0] or cells.size != (cell_row[-1] + 1) * stride:
        raise ValueError("the cells do not match their grid")
    grid = np.unpackbits(cells.reshape(-1, stride), axis=1).view(np.bool_)
    return grid.take(cell_column, axis=1).take(cell_row, axis=0)


def _inflate_body(body: bytes, max_bytes: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(body, max_bytes)
    except zlib.error as error:
        raise ValueError(str(error)) from error
    if not inflater.eof or inflater.unused_data:
        raise ValueError("the deflated pattern has the wrong length")
    return inflated


def _count_bytes(bit_count: int) -> int:
    return (bit_count + 7) // 8
