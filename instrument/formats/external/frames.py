"""Reads another bench's frames with their masks, dark, white and side image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from instrument.formats.arrays import list_arrays
from instrument.formats.cubes.envi import find_header_path
from instrument.formats.external.gamma import decode_gamma, load_linear_image
from instrument.formats.external.layout import ExternalLayout, LayoutInputs, build_layout
from instrument.formats.external.mask_layers import require_unlit_margins
from instrument.formats.external.mask_layout import ImageShape, subtract_mask_dark
from instrument.formats.external.options import ExternalFrameOptions
from instrument.formats.external.selection import (
    FrameStack,
    find_mask_image_axis,
    list_image_shapes,
    select_frames_and_masks,
)
from instrument.formats.external.side_image import load_side_image
from instrument.formats.external.window import find_lit_bounds
from instrument.formats.limits import FormatError, format_shape
from instrument.formats.raw import RAW_SUFFIX, open_raw_frame
from instrument.formats.spectra.wavelengths import (
    WavelengthSpec,
    find_wavelength_arrays,
    parse_wavelengths,
)
from instrument.formats.stored_array import StoredArray, format_contents

_UNLIT_MARGIN_PX, _MIN_UNLIT_LINE_COUNT = 4, 4


@dataclass(frozen=True, eq=False)
class ExternalFrames:
    """One imported measurement, cropped, and oriented as in its files."""

    frames: np.ndarray
    """(shots, rows, columns), linear, in the stored dtype."""
    layout: ExternalLayout
    options: ExternalFrameOptions
    dark: np.ndarray | None = None
    """(rows, columns) float32 mean dark frame."""
    source: str = ""
    side_image: np.ndarray | None = None
    """(H, W) or (H, W, 3), linear, on the grid of `layout.masks`."""

    @property
    def resample(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """Maps corrected float frames onto the grid of `layout`; None if they are on it."""
        return self.layout.window.resample_frames if self.layout.window else None


class ExternalFrameReader:
    """Reads frame files with one set of `options`, and caches what they share.

    The constructor and every method raise `FormatError` for a file or an option that is unusable.
    """

    def __init__(self, options: ExternalFrameOptions) -> None:
        self.options = options
        self._mask_arrays = [list_frame_arrays(path, self.options) for path in options.masks]
        self._get_layout = lru_cache(maxsize=2)(self._build_layout)
        self._get_white = lru_cache(maxsize=2)(self._load_white)
        self._get_dark = lru_cache(maxsize=2)(self._average_dark)
        self._get_frames = lru_cache(maxsize=4)(self._load_frames)  # one for each running job

    def require_wavelengths(self) -> WavelengthSpec:
        """Return the wavelengths of the options, or else those in the first mask file."""
        options = self.options
        if options.wavelengths is None and not find_wavelength_arrays(self._mask_arrays[0]):
            raise FormatError(
                "The files do not state their wavelengths. Set `wavelengths` to a file of band "
                "centres in nm, or to the first and last centre, such as 450:650."
            )
        source = options.wavelengths or options.masks[0]
        spec = parse_wavelengths(source)
        if spec.is_descending and options.direction is None:
            raise FormatError(
                f"{source} runs from red to blue. Either only the list is in descending order, or "
                "blue light lands on the frame's right (or bottom). Set `direction` to where red "
                "lands: right, left, down or up."
            )
        return spec

    def open_frames(self, path: Path) -> tuple[FrameStack, ExternalLayout]:
        """Return the frames in `path`, unloaded, and the layout that they share."""
        arrays = list_frame_arrays(path, self.options)
        stack, masks = select_frames_and_masks(path, arrays, self._mask_arrays, self.options)
        return stack, self._get_layout(masks, stack.image_shape, stack.count)

    def read_measurement(self, paths: Sequence[Path], number: int) -> ExternalFrames:
        """Read measurement `number` (from 1) of one file, or the one whose shots are `paths`."""
        frames, layout = self._get_frames(paths[0])
        options, shot_count = self.options, len(layout.masks)
        measurement_count = max(1, len(frames) // shot_count)
        if len(paths) == 1:
            frames = frames[(number - 1) * shot_count : number * shot_count]
        else:
            shots = [self._get_frames(path)[0] for path in paths]
            if any(shot.shape != frames.shape for shot in shots):
                raise FormatError(f"The shots after {paths[0]} differ from it in size.")
            frames = np.concatenate(shots)
        external = self._crop_frames(frames, layout)
        if layout.responses:
            oriented = layout.direction.to_canonical_orientation(external.frames)
            require_unlit_margins(oriented, *layout.responses, str(options.masks[0]))
        if not (options.side_image or options.side_key):
            return external
        path = options.side_image or paths[0]
        arguments = (layout, options, number - 1, measurement_count)
        return replace(
            external,
            side_image=load_side_image(path, list_frame_arrays(path, self.options), *arguments),
        )

    def read_white(self, scene: ExternalFrames) -> ExternalFrames:
        """Read `options.white`. Scenes with one layout get the same object."""
        return self._get_white(scene.layout)

    def _load_white(self, layout: ExternalLayout) -> ExternalFrames:
        assert self.options.white is not None
        frames = self._load_reference(self.options.white, "white", layout.sensor_shape)
        if len(frames) != len(layout.masks):
            raise FormatError(
                f"{self.options.white} contains {len(frames)} frames. The white needs one for each "
                f"of the {len(layout.masks)} masks; average any repeats."
            )
        return self._crop_frames(frames, layout)

    def _crop_frames(self, frames: np.ndarray, layout: ExternalLayout) -> ExternalFrames:
        options, crop = self.options, self.options.parse_crop(layout.sensor_shape)
        dark = self._get_dark(layout.sensor_shape)
        if layout.unlit_lines is not None:
            level = np.nanmedian(frames.compress(layout.unlit_lines, 2 - layout.direction.axis))
            dark = np.broadcast_to(np.float32(level), layout.sensor_shape)
        if options.saturation is not None and options.gamma is not None:
            full_scale = 255 if options.saturation <= 255 else 65535
            saturation = decode_gamma(np.array(options.saturation), options.gamma, full_scale)
            options = replace(options, saturation=float(saturation) * (1 - 1e-6))
        dark = None if dark is None else dark[crop]
        return ExternalFrames(frames[(..., *crop)], layout, options, dark)

    def _load_frames(self, path: Path) -> tuple[np.ndarray, ExternalLayout]:
        stack, layout = self.open_frames(path)
        return stack.reshape_frames(load_linear_image(stack.stored, self.options.gamma)), layout

    def _load_reference(self, path: Path, role: str, sensor_shape: ImageShape) -> np.ndarray:
        """Return the (count, rows, columns) frames of the dark or the white."""
        arrays = list_frame_arrays(path, self.options)
        matches = [array for array in arrays if sensor_shape in list_image_shapes(array.shape)]
        for name in (role, self.options.frame_key):
            matches = [array for array in matches if array.name.lower() == name] or matches
        if len(matches) != 1:
            raise FormatError(
                f"{path} contains {format_contents(arrays)}. For `{role}`, give a file with one "
                f"array of {format_shape(sensor_shape)} frames, or name that array '{role}'."
            )
        values = load_linear_image(matches[0], self.options.gamma)
        return FrameStack(matches[0], sensor_shape).reshape_frames(values)

    def _average_dark(self, sensor_shape: ImageShape) -> np.ndarray | None:
        if self.options.dark is None:
            return None
        frames = self._load_reference(self.options.dark, "dark", sensor_shape)
        return frames.mean(axis=0, dtype=np.float32)

    def _build_layout(
        self, masks: tuple[StoredArray, ...], sensor_shape: ImageShape, frame_count: int
    ) -> ExternalLayout:
        options, description = self.options, ", ".join(map(str, masks))
        mask_images = []
        for mask in masks:
            axis = find_mask_image_axis(mask.shape, sensor_shape, options)
            assert axis is not None
            values = load_linear_image(mask, options.gamma)
            mask_images.append(np.moveaxis(values, (axis, axis + 1), (-2, -1)))
        dark, unlit_lines, notes = self._get_dark(sensor_shape), None, []
        if dark is None and options.mask_wavelength_nm is not None:
            cross_axis = 1 - options.direction.axis if options.direction else 0
            unlit_lines = _find_unlit_lines(mask_images[0], cross_axis, description)
            if unlit_lines is not None:
                dark = mask_images[0].compress(unlit_lines, cross_axis - 2).reshape(1, -1)
                notes.append("The unlit lines beside the field show the dark level (`dark`).")
        for index, images in enumerate(mask_images if dark is not None else ()):
            assert dark is not None
            mask_images[index], level = subtract_mask_dark(images, dark)
            if level is not None:
                notes.append(
                    f"The mask is a photograph; its dark level of {level:g} is subtracted."
                )
        wavelengths = self.require_wavelengths()
        inputs = LayoutInputs(options, wavelengths, sensor_shape, frame_count, description)
        layout = build_layout(mask_images, inputs)
        assumptions = (*layout.assumptions, *dict.fromkeys(notes))
        return replace(layout, assumptions=assumptions, unlit_lines=unlit_lines)


def list_frame_arrays(path: Path, options: ExternalFrameOptions) -> list[StoredArray]:
    """Act as `list_arrays`, and also open a headerless .raw file as `options` describe it."""
    if path.suffix.lower() == RAW_SUFFIX and not find_header_path(path):
        return [open_raw_frame(path, options.parse_raw_shape(), options.pixel_format)]
    return list_arrays(path)


def _find_unlit_lines(masks: np.ndarray, axis: int, description: str) -> np.ndarray | None:
    """Return which sensor lines along `axis` are clear of the field, or None if too few are."""
    start, stop = find_lit_bounds(masks, description)[axis]
    lines = np.arange(masks.shape[axis - 2])
    is_unlit = (lines < start - _UNLIT_MARGIN_PX) | (lines >= stop + _UNLIT_MARGIN_PX)
    return is_unlit if is_unlit.sum() >= _MIN_UNLIT_LINE_COUNT else None
