"""Runs the refinement on a backend's cube: for an engine, or to fuse a side image."""

import numpy as np
import torch
from torch import Tensor

from recon.energy import OperationCount
from recon.estimation.measurement import NormalizedMeasurement
from recon.estimation.side_image import SideImageFit, fit_side_image
from recon.estimation.side_registration import register_side_image
from recon.hardware import choose_device, to_tensors
from recon.inference.tiling import reconstruct_in_strips
from recon.solvers.refinement import (
    SideImageTensors,
    count_refinement_multiply_adds,
    refine_cube,
)
from recon.solvers.refinement_inputs import RefinementInputs


def apply_refinement(
    cube: Tensor,
    measurement: NormalizedMeasurement,
    operations: OperationCount,
    side_fit: SideImageFit | None = None,
) -> Tensor:
    """Return `cube` (H, W, bands) fitted to the frames and `side_fit`, in the normalised unit."""
    if not measurement.unit:
        return cube
    side = side_fit and SideImageTensors(*to_tensors(cube.device, *side_fit))
    side_response = side_fit.response if side_fit else None
    inputs = RefinementInputs.from_measurement(measurement, cube.device, side_response)
    operations.multiply_adds += count_refinement_multiply_adds(
        measurement.masks.shape, cube.shape[2], side is not None
    )
    return refine_cube(cube, inputs, measurement.step, side)


@torch.inference_mode()
def fuse_side_image(
    cube: np.ndarray,
    measurement: NormalizedMeasurement,
    device_name: str | None,
    operations: OperationCount,
) -> np.ndarray:
    """Return any backend's `cube` (H, W, bands) fitted to `measurement.side_image` and the frames.

    Both cubes are in the original frames' unit. Raises `ReconError` if the side image is not
    registered to the cube.
    """
    if measurement.side_image is None or not measurement.unit:
        return cube
    device, cube = choose_device(device_name), cube / np.float32(measurement.unit)
    fit = fit_side_image(measurement.side_image, cube)
    side_image = register_side_image(measurement.side_image, fit, cube, measurement.masks[-1])
    if side_image is not measurement.side_image:
        fit = fit_side_image(side_image, cube)

    def solve_rows(rows: slice) -> np.ndarray:
        strip_fit = SideImageFit(fit.image[:, rows], fit.response, fit.precision[:, rows])
        strip = torch.from_numpy(cube[rows]).to(device)
        strip = apply_refinement(strip, measurement.select_rows(rows), operations, strip_fit)
        return strip.mul_(measurement.unit).cpu().numpy()

    return reconstruct_in_strips(solve_rows, measurement.masks.shape)
