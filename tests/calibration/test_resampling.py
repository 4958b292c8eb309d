import numpy as np
import pytest

from calibration.resampling import CubicInterpolator, compute_block_mean


def test_sampling_adds_no_blur():
    """Bilinear interpolation would lift a parabola by up to a quarter."""
    y, x = np.indices((40, 50), np.float32)
    positions = np.random.default_rng(0).uniform(1, 38, (2, 300, 200))
    values = CubicInterpolator(positions, y.shape)((y - 20) ** 2 + x * y)
    assert values == pytest.approx((positions[0] - 20) ** 2 + positions[0] * positions[1], abs=2e-3)


def test_nan_is_interpolated_only_if_valid_weight_exceeds_half():
    image = np.full((8, 8), 5, np.float32)
    image[4, 4] = np.nan
    values = CubicInterpolator(np.array([[4, 4, 4, 4.5], [4.2, 4.7, 5.5, 4.5]]), image.shape)(image)
    assert values == pytest.approx([np.nan, 5, 5, 5], nan_ok=True)


def test_block_mean_ignores_nan():
    image = np.array([[1, 3, np.nan, np.nan, 9], [np.nan, 5, np.nan, 7, 9]])
    assert compute_block_mean(image, 2)[0] == pytest.approx([3, np.nan], nan_ok=True)
