"""Encodes patterns as controller images: 24 bits per pixel, with enhanced run-length coding."""

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from instrument.devices.interfaces import Pattern

PATTERNS_PER_IMAGE = 8
"""An image has 24 planes, but sources disagree on the order of its three bytes. With the same
eight planes in each byte, no order can show the wrong pattern."""

_END_OF_IMAGE = b"\x00\x01\x00"
_ENHANCED_RLE = 2
_ROWS_PER_BLOCK = 32  # keeps the working arrays in the cache

WordArray = NDArray[np.uint32]


def encode_image(patterns: Sequence[Pattern]) -> bytes:
    """Encode the image, header included, whose plane k is `patterns[k]`, for up to 8 patterns."""
    height, width = patterns[0].shape
    planes = np.zeros((height, width), np.uint8)
    for plane, pattern in enumerate(patterns):
        planes += pattern * np.uint8(1 << plane)
    data = compress_pixels(planes * np.uint32(0x010101))
    data += bytes(-len(data) % 4)
    sizes = struct.pack("<HHI", width, height, len(data))
    return b"Spld" + sizes + b"\xff" * 8 + bytes(5) + bytes([_ENHANCED_RLE, 1]) + bytes(21) + data


def compress_pixels(pixels: WordArray) -> bytes:
    """Run-length encode `pixels` (rows, columns). A pixel's three bytes are sent lowest first."""
    is_repeated_row = np.r_[False, (pixels[1:] == pixels[:-1]).all(axis=1)]
    blocks = [slice(top, top + _ROWS_PER_BLOCK) for top in range(0, len(pixels), _ROWS_PER_BLOCK)]
    return b"".join(
        [_encode_rows(pixels[rows], is_repeated_row[rows]) for rows in blocks] + [_END_OF_IMAGE]
    )


def _encode_counts(counts: WordArray) -> WordArray:
    """Encode run lengths, low byte first: one byte below 128, and otherwise two."""
    code = counts.copy()
    long_indices = np.flatnonzero(counts > 127)
    code[long_indices] = counts[long_indices] & 0x7F | 0x80 | counts[long_indices] >> 7 << 8
    return code


def _encode_rows(pixels: WordArray, is_repeated_row: NDArray[np.bool_]) -> bytes:
    """Split the rows into runs, lay out eight bytes per run, and select the bytes that it needs.

    The bytes are 00, 01, the count's two, the pixel's three, and padding. A run keeps count and
    pixel; a repeated row keeps 00 01 and count. Of several one-pixel runs in a row, the first
    keeps 00, their number and its pixel, and the others their pixels alone.
    """
    width = pixels.shape[1]
    is_run_start = np.ones(pixels.shape, np.bool_)
    np.not_equal(pixels[:, 1:], pixels[:, :-1], out=is_run_start[:, 1:])
    is_run_start[is_repeated_row, 1:] = False
    starts = np.flatnonzero(is_run_start)
    counts = np.diff(starts, append=pixels.size).astype(np.uint32)
    row_starts = np.searchsorted(starts, np.arange(len(pixels)) * width)

    is_single = counts == 1
    is_continuation = np.r_[False, is_single[1:] & is_single[:-1]]
    is_continuation[row_starts] = False
    edges = np.flatnonzero(np.diff(is_continuation, append=False))
    literals = edges[::2]
    counts[literals] = edges[1::2] - literals + 1

    runs = np.empty((len(starts), 2), "<u4")
    runs[:, 0] = _encode_counts(counts) << 16 | 0x0100
    runs[:, 1] = pixels.take(starts)
    selection = np.zeros((len(starts), 2), "<u4")
    selection[:, 1] = 0x010101
    flags = selection.view(np.bool_)
    flags[:, 2] = ~is_continuation
    flags[:, 3] = counts > 127
    flags[literals, 0] = True
    copies = row_starts[is_repeated_row]
    flags[copies, :2], flags[copies, 4:] = True, False
    return runs.view(np.uint8).compress(flags.ravel()).tobytes()
