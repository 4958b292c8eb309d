"""Selects the arrays that are the frames and the masks, by their names and sizes."""

import math
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from instrument.formats.external.mask_layout import ImageShape, find_dispersion_axis
from instrument.formats.external.options import ExternalFrameOptions
from instrument.formats.limits import FormatError, require_size_within_limit
from instrument.formats.stored_array import StoredArray, format_contents

_MIN_IMAGE_SIDE = 32  # a shorter axis of a stack counts the frames


@dataclass(frozen=True, eq=False)
class FrameStack:
    """The frames in one array, not yet loaded."""

    stored: StoredArray
    image_shape: ImageShape

    @property
    def count(self) -> int:
        """The number of frames."""
        return math.prod(self.stored.shape) // math.prod(self.image_shape)

    def reshape_frames(self, values: np.ndarray) -> np.ndarray:
        """Return the array's `values` as (count, rows, columns)."""
        if values.shape[-2:] != self.image_shape:
            return values.transpose(2, 0, 1)
        return values.reshape(-1, *self.image_shape)


def select_frames_and_masks(
    path: Path,
    frame_arrays: list[StoredArray],
    mask_arrays: list[list[StoredArray]],
    options: ExternalFrameOptions,
) -> tuple[FrameStack, tuple[StoredArray, ...]]:
    """Return the one array of `path` that fits a mask, and that mask from each mask file.

    Raises `FormatError` if no pair of arrays fits, or several do.
    """
    for mask_path, arrays in zip(options.masks, mask_arrays, strict=True):
        _reject_sensing_matrix(mask_path, arrays, frame_arrays)
    frames = _filter_images(path, frame_arrays, options.frame_key, "frame_key")
    excluded_names = ("dark", "white", options.side_key)
    frames = [a for a in frames if not _is_named_mask(a) and a.name not in excluded_names] or frames
    masks = [
        _filter_images(mask_path, arrays, options.mask_key, "mask_key")
        for mask_path, arrays in zip(options.masks, mask_arrays, strict=True)
    ]
    pairs = []
    for array in frames:
        for shape in list_image_shapes(array.shape):
            matches = [_match_masks(candidates, array, shape, options) for candidates in masks]
            if all(matches):
                pairs.append((FrameStack(array, shape), matches))
                break
    if not pairs:
        raise _create_mismatch_error(path, frames, list(chain(*masks)), options)
    pairs = [pair for pair in pairs if _is_named_mask(pair[1][0][0])] or pairs
    _require_single([stack.stored for stack, _ in pairs], "frames", "frame_key")
    stack, matches = pairs[0]
    return stack, tuple(_require_single(arrays, "mask", "mask_key") for arrays in matches)


def find_mask_image_axis(
    shape: tuple[int, ...], sensor_shape: ImageShape, options: ExternalFrameOptions
) -> int | None:
    """Return the axis of a mask array where its rows and columns start, if they fit the frame."""
    frame_shape = sensor_shape
    if options.crop:
        try:
            frame_shape = tuple(s.stop - s.start for s in options.parse_crop(sensor_shape))
        except FormatError:
            return None

    def is_match(image_shape: ImageShape) -> bool:
        if options.mask_wavelength_nm is not None:
            return image_shape == sensor_shape and len(shape) <= 3
        if image_shape in (sensor_shape, frame_shape) and len(shape) > 2:
            return True
        return find_dispersion_axis(image_shape, frame_shape) is not None

    axes = [axis for axis in range(len(shape) - 1) if is_match(shape[axis : axis + 2])]
    best_axis = max(axes, key=lambda axis: math.prod(shape[axis : axis + 2]), default=None)
    return best_axis if len(shape) <= 4 else None


def list_image_shapes(shape: tuple[int, ...]) -> list[ImageShape]:
    """Return the sizes that a frame could have in an array of `shape`, the likelier first."""
    if len(shape) != 3:
        return [shape] if len(shape) == 2 else []
    likely, other = (shape[1:], shape[:2]) if shape[0] <= shape[2] else (shape[:2], shape[1:])
    return [likely, other] if min(other) > _MIN_IMAGE_SIDE else [likely]


def _is_named_mask(array: StoredArray) -> bool:
    return array.name.lower().startswith("mask")


def _reject_sensing_matrix(path: Path, masks: list[StoredArray], frames: list[StoredArray]) -> None:
    """Raise `FormatError` if all the images in a mask file have one row or column per reading."""
    reading_counts = {math.prod(array.shape) for array in frames if array.shape}
    images = [array for array in masks if len(array.shape) > 1]
    matrices = [
        array
        for array in images
        if len(array.shape) == 2
        and min(array.shape) > _MIN_IMAGE_SIDE**2
        and (set(array.shape) & reading_counts or (array.is_sparse and max(array.shape) > 8192))
    ]
    if matrices and len(matrices) == len(images):
        raise FormatError(
            f"{path} contains {format_contents(matrices)}: a {'sparse ' * matrices[0].is_sparse}"
            "sensing matrix, not a mask. Give the coded aperture that it was built from, as an "
            "image of rows x columns, and the frame as an image too."
        )


def _filter_images(
    path: Path, arrays: list[StoredArray], key: str | None, parameter: str
) -> list[StoredArray]:
    """Return the arrays that could be images. `key` is ignored in formats without names."""
    images = [array for array in arrays if len(array.shape) > 1 and all(array.shape)]
    if key is not None and any(array.name for array in arrays):
        images = [array for array in images if array.name == key]
    if not images:
        remedy = "Give a file of images" if key is None else f"Check `{parameter}` {key!r}"
        raise FormatError(f"{path} contains {format_contents(arrays)}. {remedy}.")
    if len(images) == 1:
        require_size_within_limit(images[0].shape, str(images[0]))
    return images


def _match_masks(
    masks: list[StoredArray], frames: StoredArray, shape: ImageShape, options: ExternalFrameOptions
) -> list[StoredArray]:
    matches = [
        mask
        for mask in masks
        if (mask.name != frames.name or not mask.path.samefile(frames.path))
        and find_mask_image_axis(mask.shape, shape, options) is not None
    ]
    return [mask for mask in matches if _is_named_mask(mask)] or matches


def _require_single(arrays: list[StoredArray], role: str, parameter: str) -> StoredArray:
    if len(arrays) > 1:
        raise FormatError(
            f"{arrays[0].path} contains several arrays that could be the {role}: "
            f"{format_contents(arrays)}. Choose one with `{parameter}`."
        )
    return arrays[0]


def _create_mismatch_error(
    path: Path, frames: list[StoredArray], masks: list[StoredArray], options: ExternalFrameOptions
) -> FormatError:
    def list_shape_pairs(
        stacks: list[StoredArray], others: list[StoredArray]
    ) -> list[tuple[tuple[int, ...], ImageShape]]:
        return [(o.shape, s) for o in others for a in stacks for s in list_image_shapes(a.shape)]

    def has_match(shape_pairs: list[tuple[tuple[int, ...], ImageShape]]) -> bool:
        return any(find_mask_image_axis(*pair, options) is not None for pair in shape_pairs)

    pairs = list_shape_pairs(frames, masks)
    if len(frames) == 1 and pairs:
        options.parse_crop(pairs[0][1])
    remedy = "Check that both are from one bench and are binned alike, or set `crop`."
    if options.mask_wavelength_nm is not None:
        remedy = "With `mask_wavelength_nm`, both must be images of the whole sensor instead."
    elif any(mask_shape == frame_shape for mask_shape, frame_shape in pairs):
        remedy = (
            "If both are images of the whole sensor, set `mask_wavelength_nm` to the wavelength "
            "at which the mask was taken. A dual disperser's frames are not supported."
        )
    elif has_match([(mask_shape[::-1], frame_shape) for mask_shape, frame_shape in pairs]):
        remedy = "The mask would fit if transposed: save it that way."
    elif has_match(list_shape_pairs(masks, frames)):
        remedy = "The frame and the mask seem to be swapped."
    crop = f", cropped to {options.crop}" if options.crop else ""
    return FormatError(
        f"The frame does not fit the mask: {path} contains {format_contents(frames)}{crop}, and "
        f"{options.masks[0]} contains {format_contents(masks)}. A frame is as large as its mask "
        f"one way, and longer by step x (bands - 1) the other. {remedy}"
    )
