import numpy as np
import pytest
from skimage.metrics import structural_similarity

from recon import metrics
from tests.support.cubes import make_blob_cube


def test_psnr_is_averaged_over_bands_with_peak_one():
    truth = np.full((4, 4, 2), 0.5)
    assert metrics.psnr(truth + np.array([0.1, 0.01]), truth) == pytest.approx(30)


def test_ssim_matches_scikit_image():
    truth = make_blob_cube(40, 50, 3).astype(float)
    noisy = np.clip(truth + np.random.default_rng(0).normal(0, 0.05, truth.shape), 0, 1)
    expected = structural_similarity(
        noisy,
        truth,
        data_range=1,
        channel_axis=2,
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    assert metrics.ssim(noisy, truth) == pytest.approx(expected)


def test_spectral_angle_excludes_dark_pixels():
    truth, estimate = np.array([[[1, 0], [0.01, 0]]]), np.array([[[3.0, 3], [0, 1]]])
    assert metrics.spectral_angle(estimate, truth) == pytest.approx(45)
