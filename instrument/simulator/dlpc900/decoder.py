"""Decodes the controller's image format one code at a time, and rejects any ambiguous input."""

import struct

import numpy as np
from numpy.typing import NDArray

HEADER_BYTES = 48


def decode_image(file: bytes) -> NDArray[np.uint8]:
    """Decode `file` to (rows, columns, 3), with bytes in wire order. Raises `ValueError`."""
    if len(file) < HEADER_BYTES or file[:4] != b"\x53\x70\x6c\x64":
        raise ValueError("no image header")
    width, height, count = struct.unpack_from("<HHI", file, 4)
    if file[25] != 2:
        raise ValueError("not enhanced run-length coding")
    if count not in (len(file) - HEADER_BYTES, len(file)):
        raise ValueError("the header's byte count is wrong")
    return decode_runs(file[HEADER_BYTES:], height, width)


def decode_runs(data: bytes, height: int, width: int) -> NDArray[np.uint8]:
    """Decode enhanced run-length `data` to (height, width, 3). Raises `ValueError`."""
    try:
        pixels, end_offset = _decode_pixels(data, 3 * width)
    except IndexError:
        raise ValueError("the image has no end code") from None
    if len(pixels) != 3 * width * height:
        raise ValueError("the image has the wrong number of pixels")
    if data[end_offset:] != bytes(len(data) - end_offset) or len(data) - end_offset > 3:
        raise ValueError("more than padding follows the end of the image")
    return np.frombuffer(pixels, np.uint8).reshape(height, width, 3)


def _decode_pixels(data: bytes, row_bytes: int) -> tuple[bytearray, int]:
    pixels, offset = bytearray(), 0
    while True:
        free_bytes = row_bytes - len(pixels) % row_bytes
        if data[offset]:
            count, offset = _read_count(data, offset)
            run, offset = data[offset : offset + 3] * count, offset + 3
        elif data[offset + 1] == 0:
            if free_bytes != row_bytes:
                raise ValueError("an end of row precedes the row is full")
            run, offset = b"", offset + 2
        elif data[offset + 1] == 1:
            count, offset = _read_count(data, offset + 2)
            if count == 0:
                return pixels, offset
            if (source := len(pixels) - row_bytes) < 0:
                raise ValueError("the first row copies the row above")
            run = bytes(pixels[source : source + 3 * count]).ljust(3 * count)
        else:
            count, offset = _read_count(data, offset + 1)
            run, offset = data[offset : offset + 3 * count], offset + 3 * count
        if len(run) > free_bytes:
            raise ValueError("a run crosses the end of its row")
        pixels += run


def _read_count(data: bytes, offset: int) -> tuple[int, int]:
    if data[offset] < 128:
        return data[offset], offset + 1
    return data[offset] - 128 + 128 * data[offset + 1], offset + 2
