import numpy as np
import pytest
from scipy import ndimage

from recon.estimation.optics import fit_optics
from recon.physics.forward import measure
from tests.support.cubes import make_blob_cube, make_half_open_masks

MASKS = make_half_open_masks(1, 192, 192)
CUBE = make_blob_cube(192, 192, 20) * np.geomspace(0.2, 1, 20).astype(np.float32)


@pytest.mark.parametrize("step", [1, 2, 3])
def test_ideal_optics_give_identity_kernels_and_the_mean_spectrum(step):
    optics = fit_optics(measure(CUBE, MASKS, step), MASKS, step)
    np.testing.assert_allclose(optics.spectrum, CUBE.mean((0, 1)) / CUBE.mean(), atol=0.08)
    assert (optics.line_spread.max(), optics.row_spread[1], optics.pedestal) == (1, 1, 0)


def test_row_offset_and_line_spread_are_estimated():
    true_masks = ndimage.shift(MASKS, (0, 0.3, 0), order=1, mode="nearest")
    frames = ndimage.convolve1d(measure(CUBE, true_masks, 2), [0.25, 0.5, 0.25])
    optics = fit_optics(frames, MASKS, 2)
    np.testing.assert_allclose(optics.line_spread, [0.25, 0.5, 0.25], atol=0.02)
    np.testing.assert_allclose(optics.apply_row_spread(MASKS), true_masks, atol=0.03)


def add_shot_noise(frames, seed):
    return np.random.default_rng(seed).poisson(9000 / frames.max() * frames).astype(np.float32)


def make_blurred_masks(seed):
    """Return cells of 2 x 2 pixels, behind a lens."""
    cells = make_half_open_masks(1, 96, 96, seed).repeat(2, 1).repeat(2, 2)
    return ndimage.gaussian_filter(cells, 1, axes=(1, 2))


def test_dim_bands_have_small_relative_error():
    errors = []
    for seed in range(8):
        cube, masks = (
            make_blob_cube(192, 192, 28, seed) * np.geomspace(0.04, 1, 28),
            make_blurred_masks(seed),
        )
        frames = ndimage.convolve1d(measure(cube, masks, 2), [0.25, 0.5, 0.25])
        spectrum = fit_optics(add_shot_noise(frames, seed), masks, 2).spectrum
        errors.append(spectrum * cube.mean() / cube.mean((0, 1)) - 1)
    assert np.sqrt(np.mean(np.square(errors))) < 0.11


@pytest.mark.parametrize("band", [0, 7, 19])
def test_emission_line_over_ambient_light_stays_in_its_band(band):
    cube = make_blob_cube(192, 192, 20) * (1 + 4 * (np.arange(20) == band))
    spectrum = fit_optics(add_shot_noise(measure(cube, MASKS, 2), 0), MASKS, 2).spectrum
    np.testing.assert_allclose(spectrum, cube.mean((0, 1)) / cube.mean(), rtol=0.1)


def test_smooth_masks_are_shifted_without_extra_blur():
    masks = make_blurred_masks(0)
    true_masks = ndimage.convolve1d(masks, [0.1, 0.6, 0.3], axis=1)
    frames = ndimage.convolve1d(measure(CUBE, true_masks, 2), [0.25, 0.5, 0.25])
    optics = fit_optics(frames, masks, 2)
    np.testing.assert_allclose(optics.row_spread, [0.2, 0.8, 0], atol=0.03)
    np.testing.assert_allclose(optics.line_spread, [0, 1, 0], atol=0.02)
    assert optics.blur == pytest.approx(0.5, abs=0.05)


def test_pedestal_requires_agreement_of_dark_areas():
    partly_dark_cube = CUBE * (np.arange(192) > 40)[:, None, None]
    uniform_background = measure(partly_dark_cube, MASKS, 2) + 0.4
    assert fit_optics(uniform_background, MASKS, 2).pedestal == pytest.approx(0.4, abs=0.05)

    edge_background = measure(CUBE, MASKS, 2)
    edge_background[..., :10] += 0.4
    edge_background[..., -10:] += 0.4
    assert fit_optics(edge_background, MASKS, 2).pedestal == 0
