"""Verification that frames show their masks, and correction of an offset between them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from instrument.pipeline.errors import UnusableMeasurementError
from instrument.pipeline.rectified import RectifiedMeasurement
from recon.physics.agreement import Agreement, agreement

_MIN_UNAMBIGUOUS_SCORE = 0.25
"""Below this agreement, a flipped or shifted version of the mask can fit much better."""
_MIN_PLAUSIBLE_SCORE = 0.45
_MIN_TESTABLE_SIDE = 32
_STRIP_ROWS = 98
_MIN_SCORE_RATIO = 1.5
_MAX_OFFSET_RANGE_PX = 1.0
_MAX_OFFSET_NOISE_PX = 0.2
_ROUNDING_PX = 0.1
"""An offset this near a whole number of rows is rounded, which avoids interpolation."""


def register_masks(measurement: RectifiedMeasurement) -> RectifiedMeasurement:
    """Return `measurement` with its masks shifted across the dispersion to match its frames.

    Rows that the shifted masks do not cover become NaN in the frames. Raises
    `UnusableMeasurementError` if a frame does not show its mask, or if the offset is too large.
    """
    frames, masks, limits = measurement.frames, measurement.masks, measurement.limits
    agreements = [
        _measure_agreement(*shot, measurement) for shot in zip(frames, masks, strict=True)
    ]
    offsets_px = [result.row_offset for result in agreements if result.verdict == "agrees"]
    if not limits.trust_mask:
        _require_agreement(measurement, agreements)
        _require_common_offset(offsets_px)
    offset_px = float(np.median(offsets_px)) if offsets_px else 0.0
    if abs(offset_px) > limits.max_offset_px:
        raise UnusableMeasurementError(
            f"The bench has drifted {abs(offset_px):.1f} px across the dispersion since "
            f"calibration, above the limit of {limits.max_offset_px:g} px, so there is no cube. "
            "Run `instrument calibrate`, then replay the recording with the new `calibration`."
            if limits.is_calibrated
            else f"The mask lies {abs(offset_px):.0f} px off the frame across the dispersion, "
            f"above the limit of {limits.max_offset_px:g} px. Crop the mask and the frame alike."
        )
    # A bench that was bumped during the measurement has an offset of its own in some shots.
    shot_offsets_px = []
    for result in agreements:
        deviation_px = result.row_offset - offset_px if result.verdict == "agrees" else 0
        own_px = offset_px + deviation_px * (abs(deviation_px) > _MAX_OFFSET_NOISE_PX)
        shot_offsets_px.append(_round_offset(own_px, limits.min_offset_px))
    measurement = measurement.annotate(
        mask_agreement=[round(result.score, 3) for result in agreements],
        mask_offset_px=round(shot_offsets_px[-1], 2),
    )
    if any(result.verdict == "disagrees" for result in agreements):
        measurement = measurement.annotate(
            warning="The frames do not confirm their masks, which are used because of `trust_mask`."
        )
    elif not offsets_px:
        measurement = measurement.annotate(
            assumption="The masks are the frames' own; the frames hold too little to confirm it."
        )
    return _shift_masks(measurement, shot_offsets_px) if any(shot_offsets_px) else measurement


def shift_images(images: NDArray[np.float32], offset_px: float, axis: int) -> NDArray[np.float32]:
    """Shift `images`, with values in 0..1, by `offset_px` along `axis`, by cubic convolution."""
    whole, t = divmod(offset_px, 1)
    taps = [-t * (1 - t) ** 2, 2 - 5 * t**2 + 3 * t**3, t + 4 * t**2 - 3 * t**3, t**3 - t**2]
    indices = np.arange(images.shape[axis]) - int(whole)
    shifted = np.zeros_like(images)
    for lag, tap in enumerate(taps, start=-1):
        if tap:
            shifted += np.float32(tap / 2) * images.take(indices - lag, axis=axis, mode="clip")
    return shifted.clip(0, 1, out=shifted)


def _measure_agreement(
    frame: NDArray[np.float32], mask: NDArray[np.float32], measurement: RectifiedMeasurement
) -> Agreement:
    """Test the brightest strip of rows, and the whole frame unless that clearly has no offset."""
    if len(frame) >= 2 * _STRIP_ROWS:
        row_sums = np.fmax(frame[:, ::8], 0).sum(axis=1)
        top = int(np.convolve(row_sums, np.ones(_STRIP_ROWS), "valid").argmax())
        rows = slice(top, top + _STRIP_ROWS)
        result = agreement(frame[rows], mask[rows], measurement.step)
        is_clear = result.verdict == "agrees" and result.score >= _MIN_PLAUSIBLE_SCORE
        if is_clear and abs(result.row_offset) < measurement.limits.min_offset_px / 2:
            return result
    return agreement(frame, mask, measurement.step)


def _round_offset(offset_px: float, min_offset_px: float) -> float:
    if abs(offset_px) < min_offset_px:
        return 0.0
    return (
        float(round(offset_px)) if abs(offset_px - round(offset_px)) < _ROUNDING_PX else offset_px
    )


def _shift_masks(
    measurement: RectifiedMeasurement, offsets_px: list[float]
) -> RectifiedMeasurement:
    def shift_shots(masks: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.stack([shift_images(*shot, 0) for shot in zip(masks, offsets_px, strict=True)])

    frames, band_masks = measurement.frames.copy(), measurement.band_masks
    for frame, offset_px in zip(frames, offsets_px, strict=True):
        row_count = round(offset_px)
        frame[slice(row_count) if row_count >= 0 else slice(row_count, None)] = np.nan
    largest_px = max(offsets_px, key=abs)
    return replace(
        measurement,
        frames=frames,
        masks=shift_shots(measurement.masks),
        band_masks=None if band_masks is None else shift_shots(band_masks),
    ).annotate(
        warning=f"The bench has drifted {abs(largest_px):.1f} px across the dispersion since "
        "calibration. The masks were moved to match. Run `instrument calibrate` soon."
        if measurement.limits.is_calibrated
        else f"The frame has an offset of {largest_px:+.2f} px from its mask across the "
        "dispersion. The mask was moved to match."
    )


def _require_agreement(measurement: RectifiedMeasurement, agreements: list[Agreement]) -> None:
    if measurement.limits.is_calibrated:
        for shot_index, result in enumerate(agreements):
            if result.verdict == "disagrees" or (
                result.verdict == "undecided" and _shows_other_mask(measurement, shot_index, result)
            ):
                raise UnusableMeasurementError(
                    f"The frame of shot {shot_index + 1} does not show its mask (agreement "
                    f"{result.score:.2f}), so there is no cube. Check that the aperture switches, "
                    "the band-pass filter is fitted and the scene is well lit, then run "
                    "`instrument check`."
                )
        return
    for shot_index, result in enumerate(agreements):
        if result.verdict != "agrees" or result.score < _MIN_UNAMBIGUOUS_SCORE:
            _require_best_mask(measurement, shot_index, result)
    is_plausible = (
        any(result.verdict == "agrees" for result in agreements)
        or min(measurement.masks.shape[1:]) < _MIN_TESTABLE_SIDE
        or min(result.score for result in agreements) >= _MIN_PLAUSIBLE_SCORE
    )
    if not is_plausible:
        raise UnusableMeasurementError(
            "The mask cannot be confirmed, so there is no cube: it has too little structure, or "
            "the frame too little light. If it is certainly this frame's, set `trust_mask`."
        )


def _shows_other_mask(measurement: RectifiedMeasurement, shot_index: int, own: Agreement) -> bool:
    """Return whether the frame agrees much better with the mask of an adjacent shot."""
    frame, masks = measurement.frames[shot_index], measurement.masks
    other_indices = {(shot_index + offset) % len(masks) for offset in (-1, 1)} - {shot_index}
    results = (agreement(frame, masks[index], measurement.step) for index in other_indices)
    return any(r.verdict == "agrees" and r.score > _MIN_SCORE_RATIO * own.score for r in results)


def _require_common_offset(offsets_px: list[float]) -> None:
    if offsets_px and np.ptp(offsets_px) > _MAX_OFFSET_RANGE_PX:
        raise UnusableMeasurementError(
            f"The shots lie {min(offsets_px):+.1f} to {max(offsets_px):+.1f} px off their masks "
            "across the dispersion, so there is no cube. Check that the bench did not move between "
            "shots, and the order and cropping of the masks."
        )


def _require_best_mask(
    measurement: RectifiedMeasurement, shot_index: int, given: Agreement
) -> None:
    """Raise if the shot's mask disagrees, or if a transformed version fits much better."""
    frame, direction = measurement.frames[shot_index], measurement.direction
    best, remedy = given, ""
    for mask, advice in _generate_alternative_masks(measurement, shot_index):
        result = agreement(frame, direction.to_canonical_orientation(mask), measurement.step)
        if result.verdict == "agrees" and result.score > _MIN_SCORE_RATIO * best.score:
            best, remedy = result, f"It agrees at {result.score:.2f} {advice}."
    if not remedy and given.verdict != "disagrees":
        return
    subject = f"the frame of shot {shot_index + 1}" if len(measurement.masks) > 1 else "the frame"
    remedy = remedy or (
        "It is another mask: no flip or rotation of it fits. Give the mask that this frame was "
        "taken through, or set `trust_mask`."
    )
    raise UnusableMeasurementError(
        f"The mask does not belong to {subject} (agreement {given.score:.2f}), so there is no "
        f"cube. {remedy}"
    )


def _generate_alternative_masks(
    measurement: RectifiedMeasurement, shot_index: int
) -> Iterator[tuple[np.ndarray, str]]:
    """Yield the shot's mask, oriented as in its file, with each common mistake undone."""
    direction = measurement.direction
    masks = np.moveaxis(
        direction.to_source_orientation(np.moveaxis(measurement.masks, 0, -1)), -1, 0
    )
    mask = masks[shot_index]
    transformed_masks = {
        "flipped top to bottom": mask[::-1],
        "flipped left to right": mask[:, ::-1],
        "rotated by 180 degrees (flipped both ways)": mask[::-1, ::-1],
        "transposed": mask.T,
        "rotated 90 degrees anticlockwise": np.rot90(mask),
        "rotated 90 degrees clockwise": np.rot90(mask, -1),
        "transposed and rotated by 180 degrees": mask[::-1, ::-1].T,
        "inverted (open for closed)": 1 - mask,
    }
    for name, transformed in transformed_masks.items():
        if transformed.shape == mask.shape:
            yield transformed, f"when {name}: save it that way"
    for index, other_mask in enumerate(masks):
        if index != shot_index:
            yield other_mask, f"with mask {index + 1}: give frames and masks in the same order"
    dispersion_px = measurement.step * (len(measurement.wavelengths_nm) - 1)
    for shift_px in (-dispersion_px, -dispersion_px // 2, -1, 1, dispersion_px // 2, dispersion_px):
        shifted = np.roll(mask, shift_px, direction.axis)
        yield shifted, "when shifted along the dispersion: crop it to where the bluest band lands"
