"""Headerless monochrome frames, as pylon Viewer saves them (.raw)."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from instrument.formats.limits import FormatError, translate_read_errors
from instrument.formats.stored_array import StoredArray

RAW_SUFFIX = ".raw"
PIXEL_FORMAT_BITS = {
    "Mono8": 8,
    "Mono10": 16,
    "Mono12": 16,
    "Mono16": 16,
    "Mono10p": 10,
    "Mono12p": 12,
    "Mono12Packed": 12,
}
"""The bits that one pixel occupies in the file."""


def open_raw_frame(
    path: Path, raw_shape: tuple[int, int] | None, pixel_format: str | None
) -> StoredArray:
    """Return the (rows, columns) frame in `path`.

    `pixel_format` is a key of `PIXEL_FORMAT_BITS`, or None to derive it from the file size.
    Raises `FormatError` if `raw_shape` is None, or the size fits no format or several.
    """
    with translate_read_errors(path):
        byte_count = path.stat().st_size
    if raw_shape is None:
        raise FormatError(
            f"{path} has no header, and its {byte_count:,} bytes do not determine its size. "
            "Set `raw_shape` to ROWS,COLUMNS: the camera's Height and Width."
        )
    pixel_count = math.prod(raw_shape)
    names = [pixel_format] if pixel_format else list(PIXEL_FORMAT_BITS)
    sizes = {name: -(-pixel_count * PIXEL_FORMAT_BITS[name] // 8) for name in names}
    matches = [name for name, size in sizes.items() if size == byte_count]
    if not matches:
        raise FormatError(
            f"{path} has {byte_count:,} bytes, or {8 * byte_count / pixel_count:.4g} bits for each "
            f"of {raw_shape[0]} x {raw_shape[1]} pixels, which is not "
            f"{pixel_format or 'a monochrome format'}. Check `raw_shape` and `pixel_format`."
        )
    if len(matches) > 1 and PIXEL_FORMAT_BITS[matches[0]] == 12:
        raise FormatError(
            f"{path} has 12 bits per pixel, which cameras pack in two ways. Set `pixel_format` to "
            "Mono12p or Mono12Packed, as the camera reports it."
        )
    return StoredArray(path, "", raw_shape, partial(_read_pixels, path, matches[0], pixel_count))


def _read_pixels(path: Path, pixel_format: str, pixel_count: int) -> np.ndarray:
    bits = PIXEL_FORMAT_BITS[pixel_format]
    if bits % 8 == 0:
        return np.fromfile(path, f"<u{bits // 8}")
    content = np.append(np.fromfile(path, np.uint8), np.zeros(2, np.uint8)).astype(np.uint16)
    first_bit = np.arange(pixel_count) * bits
    low, high = content[first_bit >> 3], content[(first_bit >> 3) + 1]
    # The "p" formats are a bit stream, least significant bit first.
    pixels = (low | high << 8) >> (first_bit & 7).astype(np.uint16) & (2**bits - 1)
    if pixel_format == "Mono12Packed":  # an even pixel has its 8 high bits in the first byte
        pixels[::2] = low[::2] << 4 | high[::2] & 0xF
    return pixels
