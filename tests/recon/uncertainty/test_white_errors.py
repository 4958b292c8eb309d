import numpy as np
import pytest
from scipy import ndimage

from recon.uncertainty.error_model import CubeEstimate, ErrorModel
from recon.uncertainty.regions import compute_region_covariance
from recon.uncertainty.white import add_scale_error, divide_by_white, estimate_white_error

SHAPE = 200, 200, 3
NOISE_LEVELS = np.array([0.02, 0.1, 0.3])


def compute_std_error(estimate, *regions):
    masks = [np.zeros(SHAPE[:2], bool) for _ in regions]
    for mask, region in zip(masks, regions, strict=True):
        mask[region] = True
    return np.sqrt(compute_region_covariance(estimate, *masks).diagonal())


def test_noise_of_the_white_gives_the_stated_voxel_and_region_errors():
    true_illumination = np.linspace(60, 100, 200)[:, None, None] * np.ones(SHAPE)
    noise = NOISE_LEVELS * np.random.default_rng(0).standard_normal(SHAPE)
    white = (true_illumination * (1 + noise)).astype(np.float32)
    illumination = ndimage.gaussian_filter(white, 3, axes=(0, 1))
    illumination[:10] = np.nan
    scene = CubeEstimate(np.float32(0.5 * true_illumination), np.zeros_like(white), ErrorModel())

    result = divide_by_white(scene, illumination, estimate_white_error(white, illumination))

    errors = (result.values - 0.5)[20:180, 20:180]
    assert np.isnan(result.std[:10]).all()
    np.testing.assert_allclose(result.std[20:].mean((0, 1)), errors.std((0, 1)), rtol=0.2)
    region_errors = errors.reshape(8, 20, 8, 20, 3).mean((1, 3)).std((0, 1))
    np.testing.assert_allclose(compute_std_error(result, np.s_[50:70, 50:70]), region_errors, 0.3)


def test_scale_error_does_not_average_out_and_cancels_between_equal_regions():
    values = np.full(SHAPE, 0.5, np.float32)
    estimate = add_scale_error(CubeEstimate(values, np.zeros_like(values), ErrorModel()), 0.03)
    estimate = add_scale_error(estimate, [0.04, 0.04, 0.04])
    assert estimate.std[0, 0] == pytest.approx(0.025)
    assert compute_std_error(estimate, np.s_[:, :]) == pytest.approx(0.025, rel=1e-3)
    assert compute_std_error(estimate, np.s_[:9, :9], np.s_[-9:, -9:]).max() < 1e-4
