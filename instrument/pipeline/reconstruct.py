"""The one function from frames to a validated cube, for capture, replay, imports and the GUI."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from calibration import Calibration
from instrument.core.cube import Cube, find_missing_voxels
from instrument.core.measurement import Measurement, WhiteReference
from instrument.pipeline.bench_changes import align_with_white, require_band_limited_light
from instrument.pipeline.dispersion_kernel import DispersionKernel
from instrument.pipeline.illumination import IlluminationModel, build_illumination
from instrument.pipeline.options import ReconstructionOptions
from instrument.pipeline.protocols import CubeReconstructor
from instrument.pipeline.rectified import RectifiedMeasurement, RectifiedWhite
from instrument.pipeline.rectify import rectify_measurement
from instrument.pipeline.reflectance import (
    compute_reflectance,
    get_white_mismatch,
    select_white_shots,
    validate_reflectance,
)
from instrument.pipeline.registration import register_masks
from instrument.pipeline.solve import Solution, solve_measurement
from instrument.pipeline.threads import limit_blas_threads
from instrument.pipeline.validation import validate_exposure, validate_scan, validate_white_level
from instrument.pipeline.white_patch import apply_white_patch
from recon.sampling.designs import is_direct_design

_DEFAULT_OPTIONS = ReconstructionOptions()

_get_illumination = lru_cache(maxsize=2)(build_illumination)


def needs_reconstructor(design: str | None) -> bool:
    """Return False for a mask design that is solved directly, whatever the backend."""
    return not is_direct_design(design)


@limit_blas_threads()
def reconstruct_measurement(
    measurement: Measurement,
    calibration: Calibration,
    reconstructor: CubeReconstructor | None,
    options: ReconstructionOptions = _DEFAULT_OPTIONS,
) -> Cube:
    """Rectify `measurement` and its white with `calibration`, and call `reconstruct_cube`."""
    rectified, white = rectify_measurement(measurement, calibration), measurement.white
    if measurement.setup.fluorescent:
        options = replace(options, fluorescent=True)
    illumination = None
    if white and (mismatch := get_white_mismatch(white, measurement, calibration)):
        rectified = rectified.annotate(warning=mismatch)
    elif white:
        shot_indices = tuple(sorted(select_white_shots(white, measurement)))
        illumination = get_white_illumination(white, shot_indices, calibration, reconstructor)
    return reconstruct_cube(rectified, reconstructor, illumination, options)


@limit_blas_threads()
def reconstruct_cube(
    measurement: RectifiedMeasurement,
    reconstructor: CubeReconstructor | None,
    white: RectifiedWhite | IlluminationModel | None = None,
    options: ReconstructionOptions = _DEFAULT_OPTIONS,
) -> Cube:
    """Validate, correct and reconstruct `measurement`.

    `reconstructor` may be None only for a scan. Returns a (H, W, band_count) cube in the source's
    orientation and in `measurement.unit`, or as reflectance if there is a `white` or a white
    patch. The result does not depend on previous calls.

    Raises `UnusableMeasurementError` for a fault that the data reveal and that cannot be corrected.
    """
    measurement = validate_exposure(measurement)
    if measurement.is_scan:
        validate_scan(measurement.frames)
    else:
        measurement = register_masks(measurement)
    if isinstance(white, RectifiedWhite):
        white = _get_illumination(white, reconstructor)
    is_reflected_lamp = not (options.fluorescent or options.white_region)
    if white is not None:
        if not options.fluorescent:
            validate_white_level(measurement, white.frame_level)
        if white.kernel and (kernel := DispersionKernel.from_measurement(measurement)):
            measurement = align_with_white(measurement, kernel, white.kernel, is_reflected_lamp)
    elif measurement.limits.is_calibrated and not measurement.is_scan:
        require_band_limited_light(DispersionKernel.from_measurement(measurement, shot_count=1))

    illuminant = white.spectrum if white and is_reflected_lamp else None
    solution = solve_measurement(measurement, reconstructor, options.with_std, illuminant)
    solution = solution.remove_padding()
    if white is not None:
        solution = compute_reflectance(solution, white)
    cube = _assemble_cube(solution, None if measurement.is_scan else reconstructor)
    if options.white_region:
        cube = apply_white_patch(cube, options.white_region, options.white_region_reflectance)
    if white is not None and not options.fluorescent:
        validate_reflectance(cube.values)
    return cube


@lru_cache(maxsize=2)
def get_white_illumination(
    white: WhiteReference,
    shot_indices: tuple[int, ...],
    calibration: Calibration,
    reconstructor: CubeReconstructor | None,
) -> IlluminationModel:
    """Return the cached illumination of the shots `shot_indices`, after validating all shots."""
    rectified = rectify_measurement(white.measurement, calibration)
    return build_illumination(
        RectifiedWhite(rectified, "", white.tile, shot_indices), reconstructor
    )


def _assemble_cube(solution: Solution, reconstructor: CubeReconstructor | None) -> Cube:
    measurement, estimate = solution.measurement, solution.estimate

    def restore_orientation(voxels: np.ndarray) -> np.ndarray:
        return measurement.direction.to_source_orientation(voxels)

    missing = find_missing_voxels(measurement.frames, solution.values.shape[2], measurement.step)
    provenance = replace(
        measurement.provenance,
        backend=reconstructor.backend if reconstructor else "scan",
        weights=reconstructor.weights_id if reconstructor else None,
    )
    return Cube(
        restore_orientation(solution.values),
        measurement.wavelengths_nm,
        measurement.unit,
        provenance,
        None if missing is None else restore_orientation(missing),
        std=None if estimate is None else restore_orientation(estimate.std),
        fwhm_nm=measurement.fwhm_nm,
        metadata=measurement.metadata,
        error_model={} if estimate is None else estimate.error_model.to_dict(),
    )
