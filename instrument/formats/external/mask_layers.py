"""Interprets the layers of a mask array: one per shot, or one per band, shifted or not."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from instrument.formats.external.mask_layout import Direction
from instrument.formats.limits import FormatError

_MAX_CORRELATION_SIDE = 512
_SAMPLE_BAND_COUNT = 7
_MAX_SHIFT_RESIDUAL_PX = 1.5
_MIN_LAYER_CORRELATION = 0.25


@dataclass(frozen=True, eq=False)
class MaskLayers:
    """The content of one mask file, oriented as stored."""

    layers: np.ndarray
    """(shots, layers, rows, columns): one layer for all bands, or one for each."""
    band_count: int | None = None
    step: float | None = None
    """Set if the layers have the frame's size and move by this many pixels per band."""
    direction: Direction | None = None
    """Where the later layers lie."""
    is_measured: bool = False
    """Whether the layers differ by more than their shift."""


def interpret_layers(
    images: np.ndarray, is_frame_sized: bool, band_counts: Collection[int], description: str
) -> MaskLayers:
    """Interpret mask `images` (..., rows, columns), whose leading axes are shots and bands.

    Layers of the field's size count as bands if they are equal, or if they are similar and
    their number is in `band_counts`. Raises `FormatError` for an unsupported layout.
    """
    if images.ndim == 2:
        return MaskLayers(images[None, None])
    orderings = [images[None]] if images.ndim == 3 else [images, images.swapaxes(0, 1)]
    for stacks in orderings:
        if is_frame_sized and (shift := _find_exact_shift(stacks)):
            return MaskLayers(stacks, stacks.shape[1], *shift)
        if not is_frame_sized and all((stack == stack[0]).all() for stack in stacks):
            return MaskLayers(stacks[:, :1], stacks.shape[1])
    for stacks in orderings:
        if is_frame_sized and (measured_shift := _estimate_shift(stacks[0], description)):
            return MaskLayers(stacks, stacks.shape[1], *measured_shift, is_measured=True)
        if not is_frame_sized and stacks.shape[1] in band_counts:
            offsets = _measure_offsets(stacks[0, _sample_bands(stacks.shape[1])])
            if offsets is not None and np.abs(offsets).max() <= 2:
                return MaskLayers(stacks, stacks.shape[1], is_measured=True)
    if not is_frame_sized and images.ndim == 3:
        return MaskLayers(images[:, None])
    if not is_frame_sized:
        raise FormatError(
            f"The layers of {description} are not one mask per shot, repeated or measured for "
            "each band. Check `mask_key`, `step` and `wavelengths`."
        )
    raise FormatError(
        f"The layers of {description} have the frame's size, but are not one mask that moves by "
        "a constant step from band to band. If they are whole-sensor images, one per shot, set "
        "`mask_wavelength_nm`. Other layouts, such as a dual disperser's, are not supported."
    )


def require_unlit_margins(
    frames: np.ndarray, field_response: np.ndarray, margin_response: np.ndarray, description: str
) -> None:
    """Raise `FormatError` if light passed the layers outside the field, as in a dual disperser.

    All arrays are (shots, rows, columns) in canonical orientation. The responses are the sums of
    the layers inside and outside their bands' windows. The frame's row differences are regressed
    on theirs, in the columns that have margins.
    """
    from scipy.ndimage import uniform_filter

    columns = margin_response.any(axis=(0, 1))
    observed, field, margin = (
        np.diff(np.nan_to_num(images[..., columns].astype(np.float32), posinf=0), axis=1)
        for images in (frames, field_response, margin_response)
    )
    power = uniform_filter(observed**2, (1, 9, 9))
    observed = observed / np.sqrt(np.maximum(power, 1e-4 * power.mean() + 1e-30))
    design = np.stack([field.ravel(), margin.ravel()], axis=1).astype(float)
    covariance = np.linalg.pinv(design.T @ design)
    field_gain, margin_gain = covariance @ (design.T @ observed.ravel())
    field_error, margin_error = np.sqrt(np.diag(covariance)) * observed.std()
    is_lit = margin_gain > max(0.4 * field_gain, 6 * margin_error)
    is_undecided = field_gain <= 6 * field_error
    if is_lit or (is_undecided and frames.shape[1] == frames.shape[2]):
        raise FormatError(
            f"The frame is as large as the scene: every band of {description} codes all of it. "
            "That is a dual-disperser layout, or a frame cropped inside the dispersed field, and "
            "is not supported. No crop of the mask gives a correct cube."
        )


def _find_exact_shift(stacks: np.ndarray) -> tuple[int, Direction] | None:
    """Return the step and direction at which the layers' windows are equal, ignoring margins."""
    band_count = stacks.shape[1]
    candidates = []
    for direction in Direction:
        oriented = direction.to_canonical_orientation(stacks)
        max_step = (oriented.shape[-1] - 1) // (band_count - 1)
        for step in range(1, max_step + 1):
            width = oriented.shape[-1] - step * (band_count - 1)
            first, *rest = (
                oriented[:, b, :, step * b : step * b + width] for b in range(band_count)
            )
            middle = first.shape[1] // 2  # one row rules out nearly every wrong candidate
            if (
                all(np.array_equal(first[:, middle], other[:, middle]) for other in rest)
                and all(np.array_equal(first, other) for other in rest)
                and first.min() < first.max()
            ):
                candidates.append((bool(oriented[:, 0, :, width:].any()), step, direction))
                break
    # A periodic mask matches at several shifts: empty margins decide, then the smallest step.
    return min(candidates)[1:] if candidates else None


def _estimate_shift(layers: np.ndarray, description: str) -> tuple[float, Direction] | None:
    """Return the step and direction of (bands, rows, columns) layers, by cross-correlation."""
    bands = _sample_bands(len(layers))
    if (offsets := _measure_offsets(layers[bands])) is None:
        return None
    slopes, intercepts = np.polyfit(bands, offsets, 1)
    axis = int(np.abs(slopes).argmax())
    step = abs(float(slopes[axis]))
    if not 0.25 <= step < (layers.shape[1 + axis] - 1) / bands[-1]:
        return None
    residual = np.abs(offsets[:, axis] - intercepts[axis] - slopes[axis] * bands).max()
    if residual > max(_MAX_SHIFT_RESIDUAL_PX, step / 2):
        raise FormatError(
            f"The layers of {description} are up to {residual:.1f} px from an even spacing on the "
            "sensor, which is not supported. Give layers that are a constant step apart."
        )
    is_integer = step >= 0.5 and abs(step - round(step)) * bands[-1] <= _MAX_SHIFT_RESIDUAL_PX
    forward, backward = (
        (Direction.RIGHT, Direction.LEFT) if axis else (Direction.DOWN, Direction.UP)
    )
    return round(step, 0 if is_integer else 3), forward if slopes[axis] > 0 else backward


def _sample_bands(band_count: int) -> np.ndarray:
    """Return evenly spread band indices, including the first and the last."""
    return np.unique(np.linspace(0, band_count - 1, _SAMPLE_BAND_COUNT).round().astype(int))


def _measure_offsets(layers: np.ndarray) -> np.ndarray | None:
    """Return each layer's (row, column) offset from the middle one, or None if unrelated."""
    from scipy import fft, ndimage

    starts = [max(0, (length - _MAX_CORRELATION_SIDE) // 2) for length in layers.shape[1:]]
    centre = layers[(slice(None), *(slice(s, s + _MAX_CORRELATION_SIDE) for s in starts))]
    detail = centre.astype(np.float32)
    detail -= ndimage.uniform_filter(detail, (1, 9, 9))
    norms = np.linalg.norm(detail, axis=(1, 2), keepdims=True)
    if not (norms > 0).all():
        return None
    spectra, shape = fft.rfft2(detail / norms), np.array(detail.shape[1:])
    correlations = fft.irfft2(spectra * spectra[len(layers) // 2].conj(), tuple(shape))
    correlations = correlations.reshape(len(layers), -1)
    if correlations.max(axis=1).min() < _MIN_LAYER_CORRELATION:
        return None
    peaks = np.stack(np.unravel_index(correlations.argmax(axis=1), tuple(shape)), axis=1)
    return (peaks + shape // 2) % shape - shape // 2
