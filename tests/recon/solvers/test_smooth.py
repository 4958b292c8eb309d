import numpy as np
import pytest
import torch

from recon.estimation.measurement import NormalizedMeasurement
from recon.metrics import psnr
from recon.physics.forward import measure
from recon.problems.subspace import SubspaceProblem
from recon.solvers.smooth import solve_smooth_cube
from tests.support.cubes import make_blob_cube, make_half_open_masks


@pytest.mark.parametrize("shot_count", [1, 2])
@pytest.mark.parametrize("dead_fraction", [0, 0.03])
def test_smooth_cube_improves_on_the_initial_estimate(shot_count, dead_fraction):
    cube, masks = make_blob_cube(61, 130, 28), make_half_open_masks(shot_count, 61, 130)
    frames = measure(cube, masks, 2)
    frames[np.random.default_rng(0).random(frames.shape) < dead_fraction] = np.nan
    measurement = NormalizedMeasurement.from_arrays(frames, masks, 2)
    problem = SubspaceProblem.from_measurement(measurement, torch.device("cpu"), torch.float32)
    initial_psnr, smooth_psnr = (
        psnr(measurement.unit * estimate[0].numpy(), cube)
        for estimate in (
            problem.to_cube(problem.compute_initial_estimate()),
            solve_smooth_cube(problem, 16),
        )
    )
    assert smooth_psnr > initial_psnr + 2 * shot_count
