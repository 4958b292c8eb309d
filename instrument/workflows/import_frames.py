"""A preview of imported frames, their mask and their agreement, without reconstruction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from instrument.core.error_formatting import EXPECTED_ERRORS, format_error
from instrument.errors import InstrumentError
from instrument.formats.external.frames import list_frame_arrays
from instrument.formats.external.mask_layout import Direction
from instrument.formats.external.options import ExternalFrameOptions
from instrument.formats.limits import format_shape
from instrument.formats.raw import PIXEL_FORMAT_BITS
from instrument.pipeline.rectified import RectifiedMeasurement
from instrument.pipeline.rectify import rectify_external_frames
from instrument.pipeline.registration import register_masks
from instrument.replay.external_source import ExternalSource
from instrument.replay.search import find_sources
from instrument.reports.colour import estimate_white_level
from instrument.reports.images import quantize_image

__all__ = [
    "PIXEL_FORMAT_BITS",
    "Direction",
    "ExternalFrameOptions",
    "ImportPreview",
    "preview_import",
]

_WINDOW_PX = 15


@dataclass(frozen=True, eq=False)
class ImportPreview:
    """Display images as (rows, columns) uint8 levels, each None if it cannot be made yet."""

    frame: np.ndarray | None = None
    """The first frame, uncropped, and dimmed outside the crop."""
    mask: np.ndarray | None = None
    agreement: np.ndarray | None = None
    """The local correlation, from 0 to 1, of the frame's fine structure with the mask's."""
    score: float | None = None
    """The lowest `mask_agreement` of the shots, if the mask is accepted."""
    summary: str = ""
    error: str = ""


def preview_import(paths: Sequence[Path], options: ExternalFrameOptions) -> ImportPreview:
    """Preview the first measurement in `paths`. A fault is returned as `error`, not raised."""
    preview = ImportPreview(
        _render_first_image(paths[0], options, is_mask=False) if paths else None,
        _render_first_image(options.masks[0], options, is_mask=True) if options.masks else None,
    )
    if not (paths and options.masks):
        return replace(preview, error="Choose the frames and their mask.")
    try:
        search = find_sources(paths, options)
        if search.failures:
            raise InstrumentError(next(iter(search.failures.values())))
        source = search.sources[0]
        assert isinstance(source, ExternalSource)
        if preview.frame is None:  # `paths` named a directory
            preview = replace(preview, frame=_render_first_image(source.path, options, False))
        rectified = rectify_external_frames(source.load_frames())
        preview = replace(preview, agreement=_render_agreement(rectified))
        registered = register_masks(rectified)
    except EXPECTED_ERRORS as error:
        return replace(preview, error=format_error(error))
    details, wavelengths_nm = registered.provenance.details, registered.wavelengths_nm
    score = min(details["mask_agreement"])
    summary = (
        f"Agreement {score:.2f}, offset {details['mask_offset_px']:+.2f} px. "
        f"{len(wavelengths_nm)} bands from {wavelengths_nm[0]:g} to {wavelengths_nm[-1]:g} nm, "
        f"direction {registered.direction}. Frame {format_shape(registered.frames.shape[1:])}; "
        f"shots: {len(registered.frames)}; measurements: {len(search.sources)}."
    )
    return replace(preview, agreement=_render_agreement(registered), score=score, summary=summary)


def _render_first_image(
    path: Path, options: ExternalFrameOptions, is_mask: bool
) -> np.ndarray | None:
    """Render the likeliest image in `path`, even if the options do not describe it yet."""
    key = options.mask_key if is_mask else options.frame_key
    try:
        images = [array for array in list_frame_arrays(path, options) if len(array.shape) > 1]
        images.sort(key=lambda a: (a.name == key, a.name.startswith("mask") == is_mask, a.shape))
        if not images:
            return None
        image = images[-1].load()
        while image.ndim > 2:
            axis = max(range(image.ndim - 1), key=lambda a: math.prod(image.shape[a : a + 2]))
            image = image[0] if axis else image[..., 0]
        image = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
        levels = quantize_image(image, estimate_white_level(image))
        if is_mask or not options.crop:
            return levels
        crop, dimmed = options.parse_crop(image.shape), levels // 4
    except EXPECTED_ERRORS:
        return None
    dimmed[crop] = levels[crop]
    return dimmed


def _render_agreement(measurement: RectifiedMeasurement) -> np.ndarray:
    """Correlate the row differences of the first frame with those of a flat, grey scene's."""
    from scipy.ndimage import uniform_filter

    frame, mask = np.nan_to_num(measurement.frames[0]), measurement.masks[0]
    predicted = np.zeros_like(frame)
    for start in range(0, frame.shape[1] - mask.shape[1] + 1, measurement.step):
        predicted[:, start : start + mask.shape[1]] += mask
    observed, predicted = (np.diff(a, axis=0, prepend=a[:1]) for a in (frame, predicted))
    covariance, observed_power, predicted_power = (
        uniform_filter(product.astype(float), _WINDOW_PX)
        for product in (observed * predicted, observed**2, predicted**2)
    )
    power = np.abs(observed_power * predicted_power)
    correlation = covariance / np.sqrt(power + 1e-9 * power.max() + 1e-60)
    return quantize_image(measurement.direction.to_file_orientation(correlation), 1)
