"""Derives another bench's geometry from its mask files, its frame size and the options."""

import math
from dataclasses import dataclass, replace

import numpy as np

from instrument.formats.external.mask_layers import MaskLayers, interpret_layers
from instrument.formats.external.mask_layout import (
    Direction,
    ImageShape,
    find_dispersion_axis,
    normalize_masks,
)
from instrument.formats.external.options import ExternalFrameOptions
from instrument.formats.external.window import SensorWindow, find_lit_bounds
from instrument.formats.limits import FormatError, format_shape, require_size_within_limit
from instrument.formats.spectra.wavelengths import WavelengthSpec


@dataclass(frozen=True, eq=False)
class ExternalLayout:
    """The masks and bands of imported frames, on the reconstruction grid, oriented as the files."""

    masks: np.ndarray
    """(shots, rows, columns) in 0..1."""
    direction: Direction
    step: int
    wavelengths_nm: np.ndarray
    assumptions: tuple[str, ...]
    band_masks: np.ndarray | None = None
    """(shots, bands, rows, columns), blue first, if measured per band; `masks` is their mean."""
    window: SensorWindow | None = None
    """Set if the frames are not on the reconstruction grid already."""
    mask_start: float = 0
    """The field's first column in a whole-sensor mask image, in canonical orientation."""
    responses: tuple[np.ndarray, np.ndarray] | None = None
    """For shifted layers with open margins, the arguments of `require_unlit_margins`."""
    sensor_shape: ImageShape = ()
    """The size of a frame before the crop."""
    unlit_lines: np.ndarray | None = None
    """Without a dark, which sensor lines beside the field show the dark level."""


@dataclass(frozen=True)
class LayoutInputs:
    """What `build_layout` needs besides the masks."""

    options: ExternalFrameOptions
    wavelengths: WavelengthSpec
    sensor_shape: ImageShape
    """The size of a frame before `options.crop`."""
    frame_count: int
    description: str
    """Names the mask arrays in messages."""

    @property
    def crop(self) -> tuple[slice, slice]:
        """The rows and columns of the sensor that are used."""
        return self.options.parse_crop(self.sensor_shape)

    @property
    def frame_shape(self) -> ImageShape:
        """The size of a frame after the crop."""
        return tuple(bounds.stop - bounds.start for bounds in self.crop)

    @property
    def band_counts(self) -> dict[str, int]:
        """The band counts that the user stated, by their source."""
        listed_nm = self.wavelengths.listed_nm
        counts = {"the wavelength list": 0 if listed_nm is None else len(listed_nm)}
        counts["`band_count`"] = self.options.band_count or 0
        return {source: count for source, count in counts.items() if count}


def build_layout(mask_images: list[np.ndarray], inputs: LayoutInputs) -> ExternalLayout:
    """Build the layout from each mask file's (..., rows, columns) images.

    Raises `FormatError` if the sizes, `step`, `direction` and wavelengths contradict each other.
    """
    if len({images.shape[-2:] for images in mask_images}) > 1:
        raise FormatError(f"The masks in {inputs.description} differ in size.")
    if inputs.options.mask_wavelength_nm is None:
        layout = _build_field_layout(mask_images, inputs)
    else:
        masks = np.concatenate([images.reshape(-1, *inputs.sensor_shape) for images in mask_images])
        layout = _build_sensor_layout(masks, inputs)
    notes = inputs.wavelengths.get_assumptions(len(layout.wavelengths_nm))
    if inputs.options.direction is None:
        notes += (f"Redder light lands further {layout.direction} (`direction`).",)
    return replace(layout, assumptions=notes + layout.assumptions, sensor_shape=inputs.sensor_shape)


def _build_field_layout(mask_images: list[np.ndarray], inputs: LayoutInputs) -> ExternalLayout:
    """Build the layout of masks that are cropped to the field, or shifted for each band."""
    options, frame_shape = inputs.options, inputs.frame_shape
    stored = _merge_layers(mask_images, inputs)
    layers, mask_shape = stored.layers, stored.layers.shape[2:]
    sizes = f"The frame is {format_shape(frame_shape)} and the mask {format_shape(mask_shape)}"
    axis = (
        stored.direction.axis if stored.direction else find_dispersion_axis(mask_shape, frame_shape)
    )
    assert axis is not None
    direction = options.direction or stored.direction or (Direction.DOWN, Direction.RIGHT)[axis]
    if direction.axis != axis:
        raise FormatError(
            f"{sizes}, so the dispersion cannot run {direction}. "
            f"Set `direction` to {'right or left' if axis else 'down or up'}."
        )
    dispersion_px: float = frame_shape[axis] - mask_shape[axis]
    band_counts = inputs.band_counts
    if stored.step:
        dispersion_px = stored.step * (layers.shape[1] - 1)
    elif stored.band_count == inputs.frame_count and not stored.is_measured:
        stated = next(
            iter(band_counts.values()), options.step and dispersion_px // options.step + 1
        )
        if stated not in (None, stored.band_count):  # repeated for each shot, not for each band
            layers, stored = layers.repeat(inputs.frame_count, axis=0), MaskLayers(layers)
    if stored.band_count:
        band_counts["the mask file"] = stored.band_count
    step, band_count = _resolve_bands(
        options.step or stored.step, band_counts, dispersion_px, sizes
    )
    field_width = frame_shape[axis] - round(dispersion_px)
    window = SensorWindow(direction, step, band_count, field_width)
    require_size_within_limit((frame_shape[1 - axis], window.grid_width, band_count), "The cube")

    is_red_first = (
        direction != stored.direction if stored.step else inputs.wavelengths.is_descending
    )
    layers = layers[:, ::-1] if is_red_first else layers
    layer_step = step if stored.step else 0
    windows = [
        window.resample_field(layers[:, band], layer_step * band)
        for band in range(band_count if stored.is_measured else 1)
    ]
    masks, notes = _normalize_masks(np.stack(windows, axis=1), inputs)
    if not stored.step:
        notes += ("Along the dispersion, the mask lies exactly where the bluest band lands.",)
    return ExternalLayout(
        masks.mean(axis=1),
        direction,
        window.grid_step,
        np.sort(inputs.wavelengths.get_band_centres(band_count)),
        notes,
        band_masks=masks if stored.is_measured else None,
        window=None if window.scale == 1 else window,
        responses=_compute_responses(layers, window) if stored.step else None,
    )


def _merge_layers(mask_images: list[np.ndarray], inputs: LayoutInputs) -> MaskLayers:
    """Interpret each mask file, and concatenate their shots."""
    shape = mask_images[0].shape[-2:]
    is_frame_sized = shape in (inputs.sensor_shape, inputs.frame_shape) and mask_images[0].ndim > 2
    if is_frame_sized and shape == inputs.sensor_shape:
        mask_images = [images[(..., *inputs.crop)] for images in mask_images]
    band_counts = set(inputs.band_counts.values())
    if not band_counts and not is_frame_sized:
        dispersion_px = max(np.subtract(inputs.frame_shape, shape))
        step = inputs.options.step
        steps = [step] if step else [n for n in range(1, dispersion_px) if dispersion_px % n == 0]
        band_counts = {round(dispersion_px / n) + 1 for n in steps} - {inputs.frame_count}
    parts = [
        interpret_layers(images, is_frame_sized, band_counts, inputs.description)
        for images in mask_images
    ]
    if len({(p.layers.shape[1], p.step, p.direction, p.is_measured) for p in parts}) > 1:
        raise FormatError(f"The masks in {inputs.description} have different layouts.")
    return replace(parts[0], layers=np.concatenate([part.layers for part in parts]))


def _build_sensor_layout(masks: np.ndarray, inputs: LayoutInputs) -> ExternalLayout:
    """Build the layout of (shots, rows, columns) mask images of the whole sensor."""
    options, crop = inputs.options, inputs.crop
    direction = options.direction or Direction.RIGHT
    lit_bounds = find_lit_bounds(masks, inputs.description)
    top, bottom = np.subtract(lit_bounds[1 - direction.axis], crop[1 - direction.axis].start)
    start, stop = np.subtract(lit_bounds[direction.axis], crop[direction.axis].start).tolist()
    row_count, length = (inputs.frame_shape[axis] for axis in (1 - direction.axis, direction.axis))
    start, stop = (length - stop, length - start) if direction.is_reversed else (start, stop)
    is_cut = (start < 0, stop > length)
    start, stop = max(start, 0), min(stop, length)
    rows = slice(max(int(top), 0), min(int(bottom), row_count))

    band_counts, notes = inputs.band_counts, []
    if options.step and not band_counts and options.crop and not any(is_cut):
        band_counts = {"`crop`": round((length - (stop - start)) / options.step) + 1}
        notes.append("The crop spans the dispersed field from its bluest to its reddest band.")
    if not options.step or len(set(band_counts.values())) != 1 or min(band_counts.values()) < 2:
        raise FormatError(
            "Whole-sensor images do not show the dispersion. Set `step`, and give one number of "
            "bands: by a `wavelengths` file, or by `band_count` with a range."
        )
    band_count = min(band_counts.values())
    wavelengths_nm = np.sort(inputs.wavelengths.get_band_centres(band_count))
    offset_px = options.step * _find_band_position(wavelengths_nm, options.mask_wavelength_nm)
    frame_start = round(start - offset_px)
    window = SensorWindow(
        direction, options.step, band_count, stop - start, rows, frame_start, is_cut
    )
    if rows.stop <= rows.start or stop - start <= sum(is_cut) * math.ceil(
        options.step * band_count
    ):
        raise FormatError(
            f"Too little of the field lies in the frame for {band_count} bands at `step` "
            f"{options.step:g}: the mask covers rows {lit_bounds[0][0]}:{lit_bounds[0][1]} and "
            f"columns {lit_bounds[1][0]}:{lit_bounds[1][1]}. Check `crop` and `direction`."
        )
    require_size_within_limit((rows.stop - rows.start, window.grid_width, band_count), "The cube")
    mask_start = frame_start + offset_px
    masks, scale_notes = _normalize_masks(
        window.resample_field(masks[(..., *crop)], mask_start), inputs
    )
    notes.append(f"The field is where the mask image is lit, at {options.mask_wavelength_nm:g} nm.")
    if any(is_cut):
        notes.append("The field extends beyond the frame, so the cube omits its mixed edges.")
    return ExternalLayout(
        masks,
        direction,
        window.grid_step,
        wavelengths_nm,
        (*notes, *scale_notes),
        window=window,
        mask_start=mask_start,
    )


def _find_band_position(wavelengths_nm: np.ndarray, mask_wavelength_nm: float | None) -> float:
    """Return the fractional band index of the mask's wavelength, linear in 1 / nm^2."""
    from scipy.interpolate import make_interp_spline

    first_nm, last_nm = wavelengths_nm[[0, -1]]
    margin_nm = (last_nm - first_nm) / 4
    if (
        not mask_wavelength_nm
        or not first_nm - margin_nm <= mask_wavelength_nm <= last_nm + margin_nm
    ):
        raise FormatError(
            f"`mask_wavelength_nm` is {mask_wavelength_nm:g}, far outside the bands at "
            f"{first_nm:g} to {last_nm:g} nm. Check both."
        )
    spline = make_interp_spline(-(wavelengths_nm**-2.0), np.arange(len(wavelengths_nm)), k=1)
    return float(spline(-(mask_wavelength_nm**-2.0)))


def _normalize_masks(masks: np.ndarray, inputs: LayoutInputs) -> tuple[np.ndarray, tuple[str, ...]]:
    masks, open_value = normalize_masks(masks, inputs.description)
    return masks, () if open_value == 1 else (f"A mask value of {open_value:g} is fully open.",)


def _resolve_bands(
    step: float | None, band_counts: dict[str, int], dispersion_px: float, sizes: str
) -> tuple[float, int]:
    """Return the step and band count that span `dispersion_px` and agree with `band_counts`."""
    if step is None and not band_counts:
        raise FormatError(f"{sizes}, which does not determine the bands. Set `step`, in pixels.")
    interval_count = max(1, next(iter(band_counts.values()), 2) - 1)
    step = step or max(1, dispersion_px // interval_count)
    band_count = round(dispersion_px / step) + 1
    is_whole = band_count > 1 and abs(dispersion_px - step * (band_count - 1)) < 1
    if is_whole and all(count == band_count for count in band_counts.values()):
        return step, band_count
    conflicts = [
        f", but {source} has {count} bands, which implies a step of "
        f"{dispersion_px / max(1, count - 1):.4g}"
        for source, count in band_counts.items()
        if count != band_count or not is_whole
    ]
    raise FormatError(
        f"{sizes}: a dispersion of {dispersion_px:g} pixels, which at step {step:g} is "
        f"{f'{band_count} bands' if is_whole else 'no whole number of bands'}{''.join(conflicts)}. "
        "Check `step` and `wavelengths`, and that the frame and the mask are cropped alike."
    )


def _compute_responses(
    layers: np.ndarray, window: SensorWindow
) -> tuple[np.ndarray, np.ndarray] | None:
    """Sum shifted `layers` inside and outside their windows. Return None for blank margins."""
    oriented = window.direction.to_canonical_orientation(layers)
    field, margin = np.zeros((2, len(layers), *oriented.shape[2:]), np.float32)
    for band in range(window.band_count):
        start = round(window.step * band)
        stop = start + window.field_width
        field[..., start:stop] += oriented[:, band, :, start:stop]
        margin[..., :start] += oriented[:, band, :, :start]
        margin[..., stop:] += oriented[:, band, :, stop:]
    columns = margin.any(axis=(0, 1))
    field_contrast, margin_contrast = (
        np.square(np.diff(response[..., columns], axis=1)).sum() for response in (field, margin)
    )
    return (field, margin) if margin_contrast > 0.1 * field_contrast else None
