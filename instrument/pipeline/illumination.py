"""Validation of a white reference, and the illumination that it shows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from calibration.polynomial import Polynomial2D
from instrument.core.cube import Provenance, find_missing_voxels
from instrument.pipeline.bench_changes import require_band_limited_light
from instrument.pipeline.block_model import BlockModel
from instrument.pipeline.dispersion_kernel import DispersionKernel
from instrument.pipeline.errors import UnusableMeasurementError
from instrument.pipeline.protocols import CubeReconstructor
from instrument.pipeline.rectified import RectifiedMeasurement, RectifiedWhite
from instrument.pipeline.registration import register_masks
from instrument.pipeline.shot_gains import compare_tiles
from instrument.pipeline.solve import solve_measurement
from instrument.pipeline.validation import validate_exposure, validate_scan, validate_white_level
from recon.estimation.optics import fit_optics
from recon.uncertainty.white import WhiteError, estimate_white_error

_SMOOTHING_PX = 3
"""Illumination varies slowly over a tile, so finer detail is noise and mask artifacts."""
_MIN_PIXEL_LEVEL = 0.15
"""Of the brightest pixel."""
_MIN_BAND_LEVEL = 0.01
"""Of the brightest band."""
_MIN_VOXEL_LEVEL = 0.2
"""Of the product of the pixel's brightness and the mean spectrum."""

_MAX_SAMPLED_SIDE = 64
_MIN_USABLE_FRACTION = 0.1
_MAX_SATURATED_FRACTION = 0.03
_MAX_NONUNIFORMITY = 0.08
_MAX_COLOUR_VARIATION = 0.1
_MAX_SHOT_DIFFERENCE = 0.04
_FILL_VIEW = "Fill the field of view with the white tile, and light it evenly."


@dataclass(frozen=True, eq=False)
class IlluminationModel:
    """A validated white, with the dispersion running right.

    `values` (H, W, bands) is the cube of an ideal white, NaN where it is too dim or invalid.
    `spectrum` (bands,) is its mean spectrum at any scale, or None for a scan. `frame_level` is
    the peak of its frames.
    """

    values: NDArray[np.float32]
    spectrum: np.ndarray | None
    error: WhiteError
    kernel: DispersionKernel | None
    frame_level: float
    usable_fraction: float
    name: str
    has_certificate: bool
    provenance: Provenance


def build_illumination(
    white: RectifiedWhite, reconstructor: CubeReconstructor | None
) -> IlluminationModel:
    """Validate every shot of `white`, and reconstruct its selected shots as a scene's would be.

    Raises `UnusableMeasurementError` unless all shots show one uniform, evenly lit tile.
    """
    try:
        return _build_illumination(white, reconstructor)
    except UnusableMeasurementError as error:
        subject = f"The white {white.name}" if white.name else "The white"
        raise UnusableMeasurementError(f"{subject} is rejected. {error}") from error


def _build_illumination(
    white: RectifiedWhite, reconstructor: CubeReconstructor | None
) -> IlluminationModel:
    all_shots = white.measurement
    validate_exposure(all_shots)
    if all_shots.saturated_fraction > _MAX_SATURATED_FRACTION:
        raise UnusableMeasurementError(
            f"{all_shots.saturated_fraction:.0%} of a frame is saturated, above the limit of "
            f"{_MAX_SATURATED_FRACTION:.0%}. Use automatic or shorter exposure, or less light."
        )
    frame_level = float(np.nanpercentile(all_shots.frames[0, ::4], 99.5))
    validate_white_level(all_shots, frame_level)
    if all_shots.is_scan:
        validate_scan(all_shots.frames)
    else:
        all_shots = register_masks(all_shots)
    kernel = DispersionKernel.from_measurement(all_shots)
    if all_shots.limits.is_calibrated and not all_shots.is_scan:
        require_band_limited_light(kernel)
    selected = all_shots.select_shots(white.shot_indices) if white.shot_indices else all_shots
    spectrum = None if all_shots.is_scan else _fit_lamp_spectrum(all_shots)
    solution = solve_measurement(selected, reconstructor, False, spectrum)
    missing = find_missing_voxels(selected.frames, solution.values.shape[2], selected.step)
    values = _smooth_cube(solution.values, missing)
    _mask_dim_voxels(values)
    usable_fraction = _require_uniform_tile(values)
    if all_shots.is_scan:
        _require_equal_levels(solution.measurement.provenance.details.get("shot_gains", [1]))
    elif len(all_shots.frames) > 1:
        _require_equal_shots(all_shots, solution.values)
    error = estimate_white_error(solution.values, values)
    if white.tile_reflectance is not None:
        values /= np.array(white.tile_reflectance, np.float32)
    return IlluminationModel(
        values,
        spectrum,
        error,
        kernel,
        frame_level,
        usable_fraction,
        white.name,
        white.tile_reflectance is not None,
        solution.measurement.provenance,
    )


def _fit_lamp_spectrum(white: RectifiedMeasurement) -> np.ndarray:
    """Fit the mean spectrum (bands,) to all shots, which the white and its scenes then share."""
    frames = white.frames / np.nanmean(np.abs(white.frames[0]))
    # Single precision, as the worker process receives it, so that both give the same cube.
    return fit_optics(frames, white.model_masks, white.step).spectrum.astype(np.float32)


def _smooth_cube(cube: NDArray[np.float32], missing: np.ndarray | None) -> NDArray[np.float32]:
    """Smooth each band of `cube` over its valid voxels, with NaN where most are invalid."""

    def smooth_image(image: np.ndarray) -> NDArray[np.float32]:
        return ndimage.gaussian_filter(image, _SMOOTHING_PX, output=np.float32, truncate=3)

    smoothed = np.empty(cube.shape, np.float32)
    for band in range(cube.shape[2]):
        image = np.ascontiguousarray(cube[..., band])
        valid = np.isfinite(image) if missing is None else np.isfinite(image) & ~missing[..., band]
        if valid.all():
            smoothed[..., band] = smooth_image(image)
        else:
            weights = smooth_image(valid)
            weights[weights <= 0.5] = np.nan
            smoothed[..., band] = smooth_image(np.where(valid, image, 0)) / weights
    return smoothed


def _mask_dim_voxels(values: NDArray[np.float32]) -> None:
    """Set the voxels of `values` (H, W, bands) that are too dim to NaN."""
    brightness = np.array([np.nansum(row, axis=1) for row in values])
    lit = brightness > _MIN_PIXEL_LEVEL * np.percentile(brightness, 99)
    lit = ndimage.minimum_filter(lit, 6 * _SMOOTHING_PX + 1)  # Smoothing dims the tile's border.
    spectrum = np.zeros(values.shape[2], np.float32)
    for row, is_lit in zip(values, lit, strict=True):
        spectrum += np.nansum(row[is_lit], axis=0)
    is_bright_band = spectrum > _MIN_BAND_LEVEL * spectrum.max()
    min_levels = _MIN_VOXEL_LEVEL * spectrum / max(spectrum.sum(), 1e-30)
    for row, row_brightness, is_lit in zip(values, brightness, lit, strict=True):
        row[~((row > row_brightness[:, None] * min_levels) & is_lit[:, None] & is_bright_band)] = (
            np.nan
        )


def _require_uniform_tile(values: NDArray[np.float32]) -> float:
    """Return the usable fraction of `values`, if that part is smooth and of one colour."""
    stride = max(4, max(values.shape[:2]) // _MAX_SAMPLED_SIDE)
    samples = values[stride // 2 :: stride, stride // 2 :: stride]
    usable_fraction = float(np.isfinite(samples).mean())
    if usable_fraction < _MIN_USABLE_FRACTION:
        raise UnusableMeasurementError(
            f"{usable_fraction:.0%} of its cube is bright enough to divide by, below the limit of "
            f"{_MIN_USABLE_FRACTION:.0%}. {_FILL_VIEW}"
        )
    lit = np.isfinite(samples).any(axis=2)
    coordinates, spectra = np.argwhere(lit), np.nan_to_num(samples[lit])
    norm, mean_spectrum = np.linalg.norm(spectra), spectra.mean(axis=0)
    surface = Polynomial2D.fit(coordinates, spectra, degree=4)
    if (
        nonuniformity := np.linalg.norm(spectra - surface(coordinates)) / norm
    ) > _MAX_NONUNIFORMITY:
        raise UnusableMeasurementError(
            f"Its RMS non-uniformity is {nonuniformity:.1%}, above the limit of "
            f"{_MAX_NONUNIFORMITY:.0%}. {_FILL_VIEW}"
        )
    grey_spectra = np.outer(spectra @ mean_spectrum, mean_spectrum) / (
        mean_spectrum @ mean_spectrum
    )
    if (variation := np.linalg.norm(spectra - grey_spectra) / norm) > _MAX_COLOUR_VARIATION:
        raise UnusableMeasurementError(
            f"Its spectrum varies by {variation:.1%} RMS over the field, above the limit of "
            f"{_MAX_COLOUR_VARIATION:.0%}. {_FILL_VIEW}"
        )
    return usable_fraction


def _require_equal_shots(white: RectifiedMeasurement, cube: NDArray[np.float32]) -> None:
    """Refuse a white unless `cube` predicts all its shots equally, in level and in shape."""
    model = BlockModel.from_cube(cube, white.step)
    observed, predicted = compare_tiles(white.frames, white.model_masks, model)
    if observed.shape[1] < 2 or not np.all(predicted.sum(axis=(1, 2)) > 0):
        return
    _require_equal_levels(observed.sum(axis=(1, 2)) / predicted.sum(axis=(1, 2)))
    # Runs of four tiles, because the averaged masks misplace some light between adjacent tiles.
    residuals = ndimage.uniform_filter1d(observed - predicted, 4, axis=2)
    residuals -= np.median(residuals, axis=0)
    differences = np.linalg.norm(residuals, axis=(1, 2)) / np.linalg.norm(predicted, axis=(1, 2))
    if differences.max() > _MAX_SHOT_DIFFERENCE:
        raise UnusableMeasurementError(
            f"Shot {differences.argmax() + 1} differs from the others by {differences.max():.1%} "
            f"RMS, above the limit of {_MAX_SHOT_DIFFERENCE:.0%}. Keep the tile in view and still "
            "until the last shot."
        )


def _require_equal_levels(levels: np.ndarray | list[float]) -> None:
    levels = np.asarray(levels)
    if np.abs(levels - np.median(levels)).max() > _MAX_SHOT_DIFFERENCE * np.median(levels):
        raise UnusableMeasurementError(
            f"Shot {levels.argmin() + 1} is {levels.min() / levels.max():.2f} times as bright as "
            f"shot {levels.argmax() + 1}; each must be within {_MAX_SHOT_DIFFERENCE:.0%} of the "
            "median. Keep the tile in view and the lamp steady until the last shot."
        )
