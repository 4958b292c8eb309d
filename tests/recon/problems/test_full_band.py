import numpy as np
import pytest
import torch

from recon.estimation.measurement import NormalizedMeasurement
from recon.physics.forward import measure
from recon.problems.full_band import FullBandProblem
from tests.support.cubes import make_blob_cube, make_half_open_masks


def build_problem(shot_count):
    masks = make_half_open_masks(shot_count, 6, 70)
    frames = measure(make_blob_cube(6, 70, 28), masks, 2)
    measurement = NormalizedMeasurement.from_arrays(frames, masks, 2)
    return (
        FullBandProblem.from_measurement(measurement, torch.device("cpu"), torch.float32),
        measurement,
        frames,
    )


@pytest.mark.parametrize("shot_count", [1, 2])
def test_projection_makes_any_cube_match_the_frames(shot_count):
    problem, measurement, frames = build_problem(shot_count)
    fitted = problem.to_cube(
        problem.project_onto_measurements(torch.zeros_like(problem.initial_estimate)),
        measurement.unit,
    )
    residual = measure(fitted[0].numpy(), measurement.masks, 2) - frames
    assert np.linalg.norm(residual) < 0.02 * np.linalg.norm(frames)


def test_projection_gradient_is_its_adjoint():
    torch.manual_seed(0)
    problem = build_problem(2)[0]
    images, probe = torch.randn(2, *problem.initial_estimate.shape)
    result = problem.project_onto_measurements(images.requires_grad_())
    (gradient,) = torch.autograd.grad(result, images, probe)
    linear = (result - problem.project_onto_measurements(0 * images)).detach()
    forward_product, adjoint_product = (linear * probe).sum(), (images.detach() * gradient).sum()
    assert forward_product.item() == pytest.approx(adjoint_product.item(), rel=1e-3)
