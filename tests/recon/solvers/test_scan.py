import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from recon.physics.forward import measure
from recon.sampling.scan import count_scan_shots, create_scan_masks
from recon.solvers.scan import solve_scan


def make_random_cube(band_count):
    return np.random.default_rng(0).random((6, 40, band_count), np.float32)


@pytest.mark.parametrize(("band_count", "step"), [(9, 1), (7, 2), (5, 3), (28, 2)])
def test_every_column_opens_once_and_the_cube_is_recovered(band_count, step):
    cube = make_random_cube(band_count)
    masks = create_scan_masks(cube.shape[:2], band_count, step)
    assert len(masks) == count_scan_shots(band_count)
    assert (masks.sum(axis=0) == 1).all()
    assert not masks[-1].any()
    assert solve_scan(measure(cube, masks, step), masks, step) == pytest.approx(cube, abs=1e-3)


def test_blur_leakage_and_stray_light_are_removed():
    cube = make_random_cube(7)
    masks = 0.05 + 0.8 * gaussian_filter1d(create_scan_masks(cube.shape[:2], 7, 2), 0.8, axis=2)
    frames = measure(cube, masks, 2) + np.linspace(0, 3, 52)
    assert solve_scan(frames, masks, 2) == pytest.approx(cube, abs=5e-3)


def test_missing_readings_affect_only_their_own_voxels():
    cube = make_random_cube(7)
    masks = create_scan_masks(cube.shape[:2], 7, 2)
    frames = measure(cube, masks, 2)
    frames[1, 2:5, 2 + 2 * 3] = frames[0, 1, 0] = np.nan
    cube[2:5, 2, 3] = np.nan
    cube[1, 0, 0] = (cube[0, 0, 0] + cube[2, 0, 0]) / 2
    assert solve_scan(frames, masks, 2) == pytest.approx(cube, abs=1e-3, nan_ok=True)
