import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from recon.physics import shift_sum
from recon.physics.forward import back_project, measure
from recon.physics.row_filter import MaskedRowFilter, RowFilter, create_taps, repeat_per_component
from recon.physics.shift_sum import ShiftSumOperator
from recon.problems.cells import to_cells
from recon.problems.problem import MeasurementBatch
from recon.problems.subspace import RANK, SubspaceProblem, compute_shot_eigensystem
from recon.solvers.range_null import RangeNullProjection

geometries = st.tuples(*(st.integers(1, maximum) for maximum in (5, 9, 20, 12, 4, 2**16)))
"""Shot count, height, width, band count, step and seed."""


def draw_inputs(geometry):
    shot_count, height, width, band_count, step, seed = geometry
    rng = np.random.default_rng(seed)
    cube = rng.random((height, width, band_count))
    return rng, cube, rng.uniform(0.1, 1, (shot_count, height, width)), step


def to_tensor(array):
    return torch.tensor(np.float32(array))


def pad_images(images, shape):
    padding = [(0, size - length) for size, length in zip(shape, images.shape, strict=True)]
    return to_tensor(np.pad(images, padding))


# Each builder returns a `LinearOperator`, an input for it, and the frames that `measure` predicts.


def build_shift_sum(rng, cube, masks, step):
    gains = rng.uniform(0.2, 2, cube.shape[2])
    operator = ShiftSumOperator(to_tensor(masks)[None, :, None], step, to_tensor(gains)[None])
    return operator, to_tensor(cube).permute(2, 0, 1)[None], measure(cube * gains, masks, step)


def build_per_band_shift_sum(rng, cube, masks, step):
    masks = masks[..., None] * rng.random(cube.shape)
    band_masks = to_tensor(masks).permute(0, 3, 1, 2)[None]
    operator = ShiftSumOperator(band_masks, step)
    return operator, to_tensor(cube).permute(2, 0, 1)[None], measure(cube, masks, step)


def build_row_filter(rng, cube, masks, step, batch_size=1, rank=3):
    spectra = rng.normal(size=(batch_size, cube.shape[2], rank))
    coefficients = rng.normal(size=(batch_size, len(cube), 32, rank))
    taps = create_taps(to_tensor(spectra), torch.ones(batch_size, 1), step)
    padded = pad_images(masks, (*masks.shape[:2], 32)).expand(batch_size, -1, -1, -1)
    operator = MaskedRowFilter(
        repeat_per_component(padded, torch.float32, rank), RowFilter(taps, torch.float32)
    )
    cube = coefficients[-1, :, : cube.shape[1]] @ spectra[-1].T
    return operator, to_tensor(coefficients), measure(cube, masks, step)


def build_rank_one_row_filter(*inputs):
    return build_row_filter(*inputs, rank=1)


def build_batched_row_filter(*inputs):
    return build_row_filter(*inputs, batch_size=3)


def build_spread_shift_sum(rng, cube, masks, step):
    line_spread = rng.random(5)
    operator = ShiftSumOperator(
        to_tensor(masks)[None, :, None], step, line_spread=to_tensor(line_spread)[None]
    )
    frames = ndimage.convolve1d(measure(cube, masks, step), line_spread, mode="constant")
    return operator, to_tensor(cube).permute(2, 0, 1)[None], frames


def build_subspace_problem(rng, cube, masks, step, has_band_masks=False):
    spectrum, band_masks = rng.uniform(0.2, 2, cube.shape[2]), None
    true_masks = masks[..., None] * rng.uniform(0.5, 1, cube.shape) if has_band_masks else masks
    if has_band_masks:
        band_masks = to_tensor(true_masks).permute(0, 3, 1, 2)[None]

    def build_problem(cube):
        arrays = measure(cube, true_masks, step), masks, spectrum, np.ones(1), 0.3
        batch = MeasurementBatch(*(to_tensor(array)[None] for array in arrays))
        return SubspaceProblem(batch, step, torch.float32, band_masks=band_masks)

    template = build_problem(cube)
    coefficients = to_tensor(rng.normal(size=(1, *template.padded_shape, RANK)))
    problem = build_problem(template.to_cube(to_cells(coefficients))[0].numpy())
    return problem, coefficients, problem.frames[0].numpy()


def build_per_band_subspace_problem(*inputs):
    return build_subspace_problem(*inputs, has_band_masks=True)


@pytest.mark.parametrize(
    ("build_operator", "uses_band_loop"),
    [
        (build_shift_sum, True),
        (build_shift_sum, False),
        (build_per_band_shift_sum, True),
        (build_per_band_shift_sum, False),
        (build_row_filter, True),
        (build_rank_one_row_filter, True),
        (build_batched_row_filter, True),
        (build_subspace_problem, True),
        (build_per_band_subspace_problem, True),
        (build_spread_shift_sum, True),
    ],
)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(geometry=geometries)
def test_operator_matches_measure_and_its_adjoint(build_operator, uses_band_loop, geometry):
    rng, cube, masks, step = draw_inputs(geometry)
    operator, images, expected = build_operator(rng, cube, masks, step)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shift_sum, "prefers_band_loop", lambda _: uses_band_loop)
        frames = operator.forward(images)
    torch.testing.assert_close(
        frames[-1], pad_images(expected, frames.shape[1:]), atol=1e-4, rtol=1e-4
    )
    probe = to_tensor(rng.normal(size=frames.shape))
    forward_product = (frames * probe).sum().item()
    adjoint_product = (images * operator.adjoint(probe)).sum().item()
    assert forward_product == pytest.approx(adjoint_product, rel=1e-3, abs=1e-2)


def test_band_b_is_shifted_right_by_step_times_b():
    cube = np.zeros((1, 3, 4))
    cube[0, 1, 2] = 8
    frames = measure(cube, np.array([[[1, 0.5, 1]]]), step=3)
    assert frames.tolist() == [[[0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0]]]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(geometries, st.booleans())
def test_back_projection_is_the_adjoint(geometry, has_band_masks):
    rng, cube, masks, step = draw_inputs(geometry)
    if has_band_masks:
        masks = masks[..., None] * rng.random(cube.shape)
    frames = measure(cube, masks, step)
    probe = rng.normal(size=frames.shape)
    assert np.vdot(frames, probe) == pytest.approx(np.vdot(cube, back_project(probe, masks, step)))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(geometries)
def test_projection_adds_the_regularized_least_norm_correction(geometry):
    shot_count, _, width, band_count, step, seed = geometry
    rng, cube, masks, step = draw_inputs((shot_count, 1, width, band_count, step, seed))
    initial, frames = rng.random(cube.shape), measure(cube, masks, step)
    frames[rng.random(frames.shape) < 0.2] = np.nan
    impulses = np.eye(cube.size).reshape(-1, *cube.shape)
    matrix = np.stack([measure(impulse, masks, step).ravel() for impulse in impulses], 1)
    ridge = 0.01 * np.square(matrix).sum(1).mean()
    matrix, readings = matrix[~np.isnan(frames.ravel())], frames[~np.isnan(frames)]
    gram = matrix @ matrix.T + ridge * np.eye(len(matrix))
    correction = matrix.T @ np.linalg.solve(gram, readings - matrix @ initial.ravel())

    gains = torch.ones(1, band_count, dtype=torch.float64)
    tensors = torch.tensor(frames)[None], torch.tensor(masks)[None, :, None]
    project = RangeNullProjection(*tensors, gains, step, 0.01)
    result = project(torch.tensor(initial).permute(2, 0, 1)[None])[0].permute(1, 2, 0)
    np.testing.assert_allclose(result.numpy().ravel(), initial.ravel() + correction, atol=1e-6)


@pytest.mark.parametrize("shot_count", [1, 2, 3])
def test_shot_eigensystem_reproduces_the_mask_moments(shot_count):
    masks = to_tensor(np.random.default_rng(0).random((4, shot_count, 3, 5)) ** 3)
    moments = masks.flatten(2) @ masks.flatten(2).mT
    moments /= moments.diagonal(0, 1, 2).mean(1)[:, None, None]
    eigenvalues, eigenvectors = compute_shot_eigensystem(masks)
    torch.testing.assert_close(eigenvalues, torch.linalg.eigvalsh(moments))
    torch.testing.assert_close(eigenvectors * eigenvalues[:, None] @ eigenvectors.mT, moments)
