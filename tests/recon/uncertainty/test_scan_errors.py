import numpy as np
import pytest

from recon.physics.forward import measure
from recon.sampling.scan import create_scan_masks
from recon.uncertainty.regions import compute_region_covariance
from recon.uncertainty.scan import estimate_scan_cube
from recon.uncertainty.scenes import draw_chart_scene
from recon.uncertainty.simulation import add_sensor_noise

SHAPE, BAND_COUNT = (60, 80), 12
SCENE = draw_chart_scene(np.random.default_rng(4), SHAPE, BAND_COUNT)
MASKS = create_scan_masks(SHAPE, BAND_COUNT, 2)


def simulate_scan(peak_electrons):
    return add_sensor_noise(np.random.default_rng(0), measure(SCENE, MASKS, 2), peak_electrons)


@pytest.mark.parametrize("peak_electrons", [300, 9600])
def test_std_matches_the_noise_in_dark_and_bright_voxels(peak_electrons):
    values, std, _ = estimate_scan_cube(simulate_scan(peak_electrons), MASKS, 2)
    scores = (values - SCENE) / std
    for selection in (np.quantile(SCENE, 0.3) > SCENE, np.quantile(SCENE, 0.7) < SCENE):
        assert scores[selection].std() == pytest.approx(1, abs=0.15)


def test_region_error_of_a_sharp_scan_averages_like_white_noise():
    estimate, mask = estimate_scan_cube(simulate_scan(9600), MASKS, 2), np.zeros(SHAPE, bool)
    mask[10:30, 10:30] = True
    expected = np.sqrt(np.square(estimate.std[mask]).mean(0)) / 20
    std_error = np.sqrt(compute_region_covariance(estimate, mask).diagonal())
    np.testing.assert_allclose(std_error, expected, rtol=0.15)


def test_std_is_nan_with_the_cube_and_larger_where_it_is_interpolated():
    frames = simulate_scan(9600)
    complete = estimate_scan_cube(frames, MASKS, 2)
    frames[:, 10:20, 40:50] = frames[:, 40, 30] = np.nan
    values, std, _ = estimate_scan_cube(frames, MASKS, 2)
    assert np.isnan(values).any() and np.array_equal(np.isnan(std), np.isnan(values))
    assert std[40, 30, 0] > 1.5 * complete.std[40, 30, 0]


@pytest.mark.parametrize(("shape", "band_count"), [((1, 1), 1), ((3, 9), 2), ((5, 4), 3)])
def test_tiny_scan_has_a_finite_std(shape, band_count):
    masks = create_scan_masks(shape, band_count, 1)
    frames = measure(np.ones((*shape, band_count), np.float32), masks, 1)
    std = estimate_scan_cube(add_sensor_noise(np.random.default_rng(0), frames, 900), masks, 1).std
    assert std.dtype == np.float32 and np.isfinite(std).all()
