import numpy as np
import pytest
import torch
from scipy import ndimage

from recon import Reconstructor
from recon.energy import OperationCount
from recon.estimation.measurement import NormalizedMeasurement
from recon.inference.refining import apply_refinement
from recon.metrics import psnr
from recon.physics.forward import measure
from recon.solvers.smoothness import MultiscalePreconditioner, WeightedLaplacian
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths


def make_two_colour_cube(band_count, shape=(37, 90)):
    """Return a blue and a red half under a lamp that is five times brighter in red."""
    ramp = np.linspace(0, 1, band_count)
    colours = np.array([0.8 - 0.6 * ramp**2, 0.2 + 0.6 * ramp**2]) * (1 + 4 * ramp)
    return colours[(np.indices(shape)[1] > shape[1] // 2).astype(int)].astype(np.float32)


def remove_colour(cube):
    return cube.mean(2, keepdims=True) * cube.mean((0, 1)) / cube.mean()


def refine_array(initial, frames, masks, step):
    measurement = NormalizedMeasurement.from_arrays(frames, masks, step)
    cube = torch.from_numpy(initial / measurement.unit)
    return apply_refinement(cube, measurement, OperationCount()).numpy() * measurement.unit


def compute_relative_error(estimate, cube):
    return np.linalg.norm(estimate - cube) / np.linalg.norm(cube)


def add_shot_noise(frames, peak_electrons=9000):
    gain = peak_electrons / frames.max()
    return (np.random.default_rng(0).poisson(gain * frames) / gain).astype(np.float32)


@pytest.fixture(scope="module")
def reconstruct():
    return Reconstructor(wavelengths_nm=make_wavelengths(24), step=2)


@pytest.mark.parametrize(("band_count", "step", "shot_count"), [(16, 2, 8), (3, 1, 4), (12, 3, 6)])
def test_colours_are_recovered_despite_gaps_and_stray_light(band_count, step, shot_count):
    cube = 100 * make_two_colour_cube(band_count)
    masks = make_half_open_masks(shot_count, *cube.shape[:2])
    frames = measure(cube, masks, step)
    frames += 0.1 * frames.mean() * np.linspace(1, 0, frames.shape[2], dtype=np.float32)
    frames[np.random.default_rng(1).random(frames.shape) < 0.02] = np.nan
    initial = remove_colour(cube)
    assert compute_relative_error(initial, cube) > 0.3
    assert compute_relative_error(refine_array(initial, frames, masks, step), cube) < 0.06


@pytest.mark.parametrize("transmission", [None, 1.0])
def test_identical_masks_keep_a_correct_cube_correct(transmission):
    cube = make_two_colour_cube(12)
    masks = make_half_open_masks(1, *cube.shape[:2]).repeat(4, axis=0)
    if transmission:
        masks[:] = transmission
    refined = refine_array(cube, measure(cube, masks, 2), masks, 2)
    assert compute_relative_error(refined, cube) < 0.1


@pytest.mark.parametrize("shot_count", [1, 2])
def test_a_single_shot_is_not_refined(reconstruct, shot_count):
    cube = make_two_colour_cube(24)
    masks = make_half_open_masks(shot_count, *cube.shape[:2])
    frames = measure(cube, masks, 2)
    unrefined = Reconstructor(wavelengths_nm=make_wavelengths(24), step=2, refine=False)
    assert np.array_equal(reconstruct(frames, masks), unrefined(frames, masks)) == (shot_count == 1)


@pytest.mark.parametrize(("shot_count", "min_depth"), [(2, 0.7), (8, 0.92), (24, 0.97)])
def test_narrow_absorption_band_converges_to_its_depth(reconstruct, shot_count, min_depth):
    cube = make_blob_cube(64, 128, 24)
    cube[14:50, 40:76] = 0.7 - 0.5 * np.exp(-0.5 * ((np.arange(24) - 15) / 1.05) ** 2)
    masks = make_half_open_masks(shot_count, 64, 128)
    estimate = reconstruct(add_shot_noise(measure(cube, masks, 2)), masks)
    assert min_depth < (0.7 - estimate[19:45, 45:71, 15].mean()) / 0.5 < 1.03


@pytest.mark.parametrize("shot_count", [2, 5])
def test_area_with_only_the_newest_shot_is_no_worse_than_a_single_shot(reconstruct, shot_count):
    previous_cube, masks = make_blob_cube(96, 128, 24), make_half_open_masks(shot_count, 96, 128)
    cube, changed, unchanged = previous_cube.copy(), np.s_[20:50, 30:80], np.s_[60:]
    cube[changed] = make_blob_cube(96, 128, 24, seed=3)[changed]
    frames = np.concatenate([measure(previous_cube, masks[:-1], 2), measure(cube, masks[-1:], 2)])
    frames = add_shot_noise(frames)
    frames[:-1, 20:50, 30 : 80 + 46] = np.nan
    estimate, single = reconstruct(frames, masks), reconstruct(frames[-1:], masks[-1:])
    assert psnr(estimate[changed], cube[changed]) > psnr(single[changed], cube[changed]) - 0.1
    assert psnr(estimate[unchanged], cube[unchanged]) > psnr(single[unchanged], cube[unchanged]) + 1


def test_laser_stays_in_its_band(reconstruct):
    cube = np.zeros((48, 96, 24), np.float32)
    cube[..., 9] = ndimage.gaussian_filter(make_blob_cube(48, 96, 1)[..., 0], 1)
    masks = make_half_open_masks(2, 48, 96)
    spectrum = abs(reconstruct(add_shot_noise(measure(cube, masks, 2)), masks)).mean((0, 1))
    assert spectrum[9] > 0.9 * spectrum.sum()


@pytest.mark.parametrize("shape", [(16, 48), (32, 64)])
def test_prior_and_preconditioner_are_symmetric_and_positive(shape):
    torch.manual_seed(0)
    prior = WeightedLaplacian(torch.rand(3, *shape), torch.rand(shape) + 0.1, torch.tensor(2.0))
    first, second = torch.randn(2, 5, *shape)
    assert prior(torch.ones_like(first)).abs().max() < 1e-5
    for matrix in (prior, MultiscalePreconditioner(torch.rand_like(first), prior.diagonal)):
        torch.testing.assert_close(
            (matrix(first) * second).sum(), (matrix(second) * first).sum(), rtol=1e-3, atol=1e-2
        )
        assert (matrix(first) * first).sum() > 0
