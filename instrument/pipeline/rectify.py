"""Conversion of recorded measurements and imported frames to a `RectifiedMeasurement`."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from calibration import Calibration
from instrument.core.cube import Provenance
from instrument.core.measurement import Measurement, Shot
from instrument.errors import InstrumentError
from instrument.formats.external.frames import ExternalFrames
from instrument.levels import compute_min_contrast
from instrument.pipeline.outliers import find_outliers, has_blur
from instrument.pipeline.rectified import RectifiedMeasurement, ValidationLimits
from instrument.pipeline.saturation import estimate_saturation_level, find_clipped_readings
from instrument.recording import Recording
from instrument.recording.layout import CALIBRATION
from recon.sampling.designs import is_direct_design

MIN_DRIFT_PX = 0.3
"""The drift of a calibrated bench, in cube pixels, from which it counts as moved."""
_MAX_DRIFT_PX = 2.5
_SENSOR_LAG_PX = 2
"""Neighbours at this distance also expose two adjacent outliers along the dispersion."""
_MIN_EXTERNAL_OFFSET_PX = 0.1
_MIN_BAND_MASK_OFFSET_PX = 0.5
"""Masks that drift from band to band lie off their mean by an amount that the scene decides."""
_MAX_EXTERNAL_OFFSET_FRACTION = 1 / 8

# A calibration builds its lookup tables once, and most batches have only one calibration.
_parse_calibration = lru_cache(maxsize=1)(Calibration.from_bytes)


def load_recorded_calibration(recording: Recording) -> Calibration:
    """Load the calibration that `recording` contains. Raises `InstrumentError` if it has none."""
    content = recording.read_attachment(CALIBRATION)
    if content is None:
        raise InstrumentError(
            f"{recording.directory} was recorded with no calibration, so it gives no cube. "
            "Run `instrument calibrate` on that bench, then replay it with `calibration`."
        )
    return _parse_calibration(content)


def create_provenance(measurement: Measurement, calibration_id: str) -> Provenance:
    """Return the source, time, devices, sample and camera settings of `measurement`."""
    setup, first_shot = measurement.setup, measurement.shots[0]
    return Provenance(
        source=measurement.source,
        captured_utc=first_shot.time_utc.isoformat(timespec="milliseconds"),
        calibration=calibration_id,
        simulated=setup.simulated,
        sample=setup.sample,
        notes=setup.notes,
        camera_model=setup.camera.model,
        camera_serial=setup.camera.serial,
        aperture_model=setup.aperture.model,
        aperture_serial=setup.aperture.serial,
        details={
            "rig": setup.rig,
            "shots": len(measurement.shots),
            "masks": setup.design,
            "exposure_us": first_shot.exposure_us,
            "gain_db": first_shot.gain_db,
            "averaged": first_shot.averaged,
            "bit_depth": setup.camera.bit_depth,
            "binning": setup.camera.binning,
        },
    )


def rectify_measurement(measurement: Measurement, calibration: Calibration) -> RectifiedMeasurement:
    """Resample the frames of `measurement` onto the cube's grid, in counts/ms, and predict masks.

    Raises `CalibrationError` if `calibration` is for other devices.
    """
    setup, shots = measurement.setup, measurement.shots
    calibration.require_devices(setup.camera, setup.aperture)
    first_shot, previous_shot = shots[0], measurement.previous_shot
    frames, outlier_counts, saturated_fractions = zip(
        *(_rectify_shot(shot, calibration) for shot in shots), strict=True
    )
    provenance = create_provenance(measurement, calibration.id)
    details = provenance.details | {"step": calibration.step, "outliers": sum(outlier_counts)}
    provenance = replace(provenance, assumptions=calibration.caveats, details=details)
    full_scale = calibration.camera.saturation * 1000 / first_shot.exposure_us
    limits = ValidationLimits(
        MIN_DRIFT_PX,
        _MAX_DRIFT_PX,
        is_calibrated=True,
        full_scale=full_scale / first_shot.averaged**0.5,
        min_contrast=compute_min_contrast(first_shot.exposure_us, calibration),
    )
    return RectifiedMeasurement(
        np.stack(frames),
        np.stack([_predict_mask(calibration, _pack_pattern(shot)) for shot in shots]),
        calibration.wavelengths_nm,
        calibration.step,
        calibration.unit,
        provenance,
        limits,
        saturated_fraction=max(saturated_fractions),
        invalid_fraction=max(np.count_nonzero(np.isnan(frame)) / frame.size for frame in frames),
        is_scan=is_direct_design(setup.design),
        fwhm_nm=calibration.fwhm_nm,
        metadata=dict(setup.metadata),
        previous_frame=_rectify_shot(previous_shot, calibration)[0] if previous_shot else None,
    )


def rectify_external_frames(external: ExternalFrames) -> RectifiedMeasurement:
    """Orient imported frames and masks, and subtract the dark.

    Saturated readings and outliers become NaN.
    """
    layout, options = external.layout, external.options
    assumptions = list(layout.assumptions)

    def orient_images(images: np.ndarray) -> NDArray[np.float32]:
        return np.ascontiguousarray(layout.direction.to_canonical_orientation(images), np.float32)

    frames = np.array(external.frames, np.float32)
    frames[np.isinf(frames)] = np.nan
    corrected = frames if external.dark is None else frames - external.dark
    masks, outlier_count = orient_images(layout.masks), 0
    is_blurred = has_blur(masks[0])
    for shot_index, frame in enumerate(orient_images(corrected)):
        outliers = find_outliers(frame, layout.step, is_blurred)
        outlier_count += int(np.count_nonzero(outliers))
        layout.direction.to_canonical_orientation(frames[shot_index])[outliers] = np.nan
    level = options.saturation
    if level is None and (level := estimate_saturation_level(frames)) is not None:
        assumptions.append(f"Readings pile up at {level:g}, so those are saturated (`saturation`).")
    saturated = frames >= (np.inf if level is None else level)
    frames[saturated], saturated_fractions = np.nan, saturated.mean(axis=(1, 2))
    if external.dark is None:
        assumptions.append("The frames have no dark level left in them (`dark`).")
    else:
        frames -= external.dark
    unread_fraction = np.isnan(frames).mean(axis=(1, 2)) - saturated_fractions
    frames = orient_images(external.resample(frames) if external.resample else frames)
    if (
        level != np.inf
        and (clipped := find_clipped_readings(frames, masks, layout.step)) is not None
    ):
        assumptions.append(
            f"Readings pile up near {np.median(frames[clipped]):.4g} and ignore the mask, so they "
            "saturated before a dark or flat-field correction."
        )
        frames[clipped] = np.nan
        saturated_fractions += clipped.mean(axis=(1, 2))

    band_masks, side_image = layout.band_masks, external.side_image
    if band_masks is not None:
        band_masks = np.moveaxis(orient_images(band_masks), 1, 3)
    if side_image is not None:
        channels = orient_images(np.moveaxis(np.atleast_3d(side_image), 2, 0))
        side_image = channels[0] if side_image.ndim == 2 else np.moveaxis(channels, 0, 2)
    provenance = Provenance(
        source=external.source,
        calibration=f"none; mask from {', '.join(path.name for path in options.masks)}",
        assumptions=tuple(assumptions),
        details={
            "shots": len(frames),
            "step": layout.step,
            "direction": layout.direction.value,
            "dark": options.dark and options.dark.name,
            "outliers": outlier_count,
        },
    )
    limits = ValidationLimits(
        _MIN_EXTERNAL_OFFSET_PX if band_masks is None else _MIN_BAND_MASK_OFFSET_PX,
        max(8, _MAX_EXTERNAL_OFFSET_FRACTION * masks.shape[1]),
        trust_mask=options.trust_mask,
    )
    return RectifiedMeasurement(
        frames,
        masks,
        layout.wavelengths_nm,
        layout.step,
        "frame units",
        provenance,
        limits,
        saturated_fraction=float(saturated_fractions.max()),
        invalid_fraction=float((saturated_fractions + unread_fraction).max()),
        direction=layout.direction,
        band_masks=band_masks,
        side_image=side_image,
    )


def _rectify_shot(shot: Shot, calibration: Calibration) -> tuple[NDArray[np.float32], int, float]:
    """Return the rectified frame, its count of new outliers, and its saturated fraction.

    Outliers are removed on the sensor, because resampling would spread them.
    """
    counts = np.array(shot.frame, np.float32)
    if counts.shape != calibration.camera.shape:  # `rectify` refuses it.
        return calibration.rectify(counts, shot.exposure_us, shot.gain_db), 0, 0.0
    counts.flat[calibration.dark.defects] = np.nan
    field = counts[calibration.sensor_region]
    field = field if _is_dispersed_along_rows(calibration) else field.T
    outliers = find_outliers(np.ascontiguousarray(field), _SENSOR_LAG_PX, is_blurred=True)
    if outlier_count := int(np.count_nonzero(outliers)):
        field[outliers] = np.nan
    saturated_fraction = np.count_nonzero(field >= calibration.camera.saturation) / field.size
    frame = calibration.rectify(counts, shot.exposure_us, shot.gain_db)
    return frame, outlier_count, float(saturated_fraction)


@lru_cache(maxsize=2)
def _is_dispersed_along_rows(calibration: Calibration) -> bool:
    rows, columns = calibration.geometry.flat_to_sensor.evaluate_lattice([0], [0, 1])[:, 0]
    return bool(np.ptp(columns) > np.ptp(rows))


def _pack_pattern(shot: Shot) -> bytes | None:
    return None if shot.pattern is None else np.packbits(shot.pattern).tobytes()


@lru_cache(maxsize=12)
def _predict_mask(calibration: Calibration, packed_pattern: bytes | None) -> NDArray[np.float32]:
    """Predict the mask of a pattern. Cached, because a series repeats a few patterns."""
    if packed_pattern is None:
        return calibration.predict_mask(None)
    row_count, column_count = calibration.aperture.shape
    bits = np.unpackbits(np.frombuffer(packed_pattern, np.uint8), count=row_count * column_count)
    return calibration.predict_mask(bits.view(bool).reshape(row_count, column_count))
