"""Reads the registered panchromatic or RGB image of a bench's second camera."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from instrument.formats.external.gamma import decode_gamma
from instrument.formats.external.layout import ExternalLayout
from instrument.formats.external.mask_layout import ImageShape
from instrument.formats.external.options import ExternalFrameOptions
from instrument.formats.limits import FormatError, format_shape
from instrument.formats.stored_array import StoredArray, format_contents


def _select_side_array(
    path: Path, arrays: list[StoredArray], shapes: list[ImageShape], key: str | None
) -> StoredArray:
    """Return the one array in `path` with images of one of `shapes`. Raises `FormatError`."""
    matches = [
        array
        for array in arrays
        if (key is None or array.name in (key, ""))
        and len(array.shape) <= 4
        and any(array.shape[axis : axis + 2] in shapes for axis in (0, 1))
    ]
    matches = [array for array in matches if not array.name.lower().startswith("mask")] or matches
    if len(matches) != 1:
        raise FormatError(
            f"{path} contains {format_contents(arrays)}. The side image must be one array of "
            f"{format_shape(shapes[0])} pixels, registered with the field; `side_key` names it."
        )
    return matches[0]


def load_side_image(
    path: Path,
    arrays: list[StoredArray],
    layout: ExternalLayout,
    options: ExternalFrameOptions,
    index: int,
    count: int,
) -> np.ndarray:
    """Return the linear side image of measurement `index` of `count`, as (H, W) or (H, W, 3).

    It has the size of the field, or of the sensor if the mask has. A declared sRGB or gamma
    encoding is decoded. Raises `FormatError` if `arrays` has no such image, or several.
    """
    window, field_shape = layout.window, list(layout.masks.shape[1:])
    sensor_shape = layout.sensor_shape
    if window:
        field_shape[layout.direction.axis] = window.field_width
    shapes = [tuple(field_shape), *([sensor_shape] if options.mask_wavelength_nm else [])]
    array = _select_side_array(path, arrays, shapes, options.side_key)
    values = array.load(allow_colour=True)
    if values.dtype.kind == "u" and array.declared_encoding:
        gamma = array.declared_encoding.removeprefix("gamma ")
        values = decode_gamma(
            values, gamma if gamma[0].isdigit() else "srgb", np.iinfo(values.dtype).max
        )

    axis = 0 if values.shape[:2] in shapes else 1
    images = np.moveaxis(values.astype(np.float32), (axis, axis + 1), (-2, -1))
    is_stack = images.ndim == 4 or (images.ndim == 3 and count > 1 and (axis or len(images) != 3))
    if is_stack and len(images) == count:
        images = images[index]
    elif count > 1 or is_stack or images.shape[:-2] not in ((), (3,)):
        raise FormatError(
            f"{array} has shape {format_shape(values.shape)}. Give one grey or RGB side image for "
            f"each of the {count} measurements."
        )
    if window and images.shape[-2:] == shapes[0]:
        images = replace(window, rows=slice(None)).resample_field(images)
    elif window:
        cropped = images[(..., *options.parse_crop(sensor_shape))]
        images = window.resample_field(cropped, layout.mask_start)
    return np.moveaxis(images, 0, 2) if images.ndim == 3 else images
