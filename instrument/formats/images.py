"""TIFF, PNG and BMP files, read at their full bit depth."""

import logging
import math
import struct
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from instrument.formats.limits import FormatError, SizeLimitError
from instrument.formats.stored_array import StoredArray

_PNG_BIT_DEPTH_OFFSET = 24
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6  # TIFF photometric values
_IMAGEJ_STRAIGHT_LINE = 0

# Without a handler, tifffile's own messages would precede the error for a damaged file.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def list_bitmap_arrays(path: Path) -> Iterator[StoredArray]:
    """Yield the (pages, rows, columns) array of a PNG or BMP file. Alpha is dropped."""
    from PIL import Image

    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as image,
        ):
            shape = (getattr(image, "n_frames", 1), image.height, image.width)
            is_rgb, info = image.mode == "P" or len(image.getbands()) > 1, image.info
            file_format = image.format
    except Image.DecompressionBombError as error:
        raise SizeLimitError(str(path)) from error
    if file_format not in ("PNG", "BMP"):
        raise FormatError(f"{path} is a {file_format} file. Save it as PNG or TIFF.")
    encoding = "an ICC profile" if "icc_profile" in info else ""
    if (gamma := info.get("gamma")) and abs(gamma - 1) > 0.01:
        encoding = f"gamma {1 / gamma:.3g}"
    encoding = "sRGB" if "srgb" in info else encoding
    read_values = partial(_read_bitmap, path, is_rgb)
    yield StoredArray(path, "", shape, read_values, is_rgb, declared_encoding=encoding)


def _read_bitmap(path: Path, is_rgb: bool) -> np.ndarray:
    from PIL import Image, ImageSequence

    with Image.open(path) as image:
        if is_rgb and image.format == "PNG":
            content = path.read_bytes()
            if content[_PNG_BIT_DEPTH_OFFSET] == 16:  # Pillow would keep only the high byte
                import imagecodecs

                channels = imagecodecs.apng_decode(content)
                return channels[..., :3] if channels.shape[-1] > 2 else channels[..., [0, 0, 0]]
        pages = ImageSequence.Iterator(image)
        if is_rgb:
            return np.stack([np.asarray(page.convert("RGBA"))[..., :3] for page in pages])
        return np.stack([np.asarray(page) for page in pages])


def list_tiff_arrays(path: Path) -> Iterator[StoredArray]:
    """Yield the array of a TIFF file: its pages of the first page's size, without alpha.

    Raises `FormatError` if pages are missing or the colour model is unsupported.
    """
    import tifffile

    with tifffile.TiffFile(path) as file:
        first, page = file.series[0], file.pages.first
        # Pages appended one at a time are a series each. A series of another size is a preview.
        indices = [i for i, series in enumerate(file.series) if series.shape == first.shape]
        if page.photometric not in (_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _YCBCR):
            raise FormatError(f"{path} is a colour or mosaic image. Use a monochrome file.")
        has_alpha = page.samplesperpixel == 2 and any(page.extrasamples)
        has_channels = page.photometric in (_RGB, _YCBCR) or has_alpha
        channel_axis = None
        shape = (len(indices), *first.shape)
        if has_channels and page.samplesperpixel > 1:
            channel_axis = -1 if page.planarconfig == 1 else -3
            shape = tuple(int(length) for length in np.delete(shape, channel_axis))
        _require_all_pages(file, math.prod(shape) // (page.imagelength * page.imagewidth))
        is_palette = page.photometric == _PALETTE and not file.is_imagej
        is_rgb = is_palette or channel_axis is not None
        tags = {"InterColorProfile": "an ICC profile", "TransferFunction": "a transfer function"}
        encoding = next((text for tag, text in tags.items() if tag in page.tags), "")
    read_values = partial(_read_tiff, path, indices, channel_axis)
    yield StoredArray(path, "", shape, read_values, is_rgb, declared_encoding=encoding)


def _require_all_pages(file: Any, image_count: int) -> None:
    """Raise `FormatError` for a truncated stack, of which tifffile returns the remaining pages."""
    handle, layout = file.filehandle, file.tiff
    declared_count = (file.imagej_metadata or {}).get("images", 0)
    handle.seek(file.pages.next_page_offset)
    next_offset = handle.read(layout.offsetsize).ljust(layout.offsetsize, b"\xff")
    last = file.pages[-1]
    data_end = max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=True)))
    is_cut = any(struct.unpack(layout.offsetformat, next_offset)) or data_end > handle.size
    if is_cut or image_count < declared_count:
        expected = f"its {declared_count}" if declared_count else "all its"
        raise FormatError(
            f"{handle.path} is truncated: it does not contain {expected} images. "
            "Copy or export it again."
        )


def _read_tiff(path: Path, indices: list[int], channel_axis: int | None) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(path) as file:
        values = np.stack([file.series[index].asarray() for index in indices])
        page = file.pages.first
        if channel_axis is not None:
            channels = np.moveaxis(values, channel_axis, -1)
            return channels[..., :3] if channels.shape[-1] > 2 else channels[..., [0, 0, 0]]
        if file.is_imagej:  # its palettes and inversion affect only the display
            return _apply_imagej_calibration(values, file.imagej_metadata or {}, path)
        if page.photometric == _PALETTE and page.colormap is not None:
            is_16_bit_ramp = values.itemsize == 1 and page.colormap.max() > 255
            palette = (page.colormap >> 8).astype(np.uint8) if is_16_bit_ramp else page.colormap
            return palette.T[values.astype(np.intp)]
        # tifffile labels its own boolean images as inverted, and stores them unchanged.
        if page.photometric == _MIN_IS_WHITE and not file.is_shaped and values.dtype.kind in "bu":
            return ~values if values.dtype == bool else 2**page.bitspersample - 1 - values
        return values


def _apply_imagej_calibration(values: np.ndarray, fields: dict[str, Any], path: Path) -> np.ndarray:
    """Apply value = c0 + c1 * stored. ImageJ saves signed 16-bit images so, with c0 = -32768."""
    if "cf" not in fields or "c0" not in fields:
        return values
    if fields["cf"] != _IMAGEJ_STRAIGHT_LINE:
        raise FormatError(
            f"{path} has a non-linear ImageJ calibration (function {fields['cf']}). Convert it "
            "to 32-bit in ImageJ, which applies the calibration, and save it again."
        )
    return np.float32(fields["c0"]) + np.float32(fields.get("c1", 1)) * values.astype(np.float32)
