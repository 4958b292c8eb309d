import numpy as np
import pytest
from scipy import fft, ndimage

from calibration.fits.tracking import estimate_global_shift, track_patches


def create_texture(seed, shift=(0, 0), sigma=1.0):
    spectrum = fft.fft2(np.random.default_rng(seed).random((128, 160)))
    return fft.ifft2(ndimage.fourier_gaussian(ndimage.fourier_shift(spectrum, shift), sigma)).real


def test_shift_estimate_is_independent_of_blur_and_brightness():
    first, second = create_texture(0), 3 * create_texture(0, (-7.3, 41.6), sigma=1.4) + 1
    corners = np.array([(20, 10), (60, 60), (60, 120)])
    centres, shifts = track_patches(
        first, second, corners, 32, estimate_global_shift(first, second)
    )
    assert centres.tolist() == [[35.5, 25.5], [75.5, 75.5]]  # the third leaves the image
    assert shifts == pytest.approx(np.array([(-7.3, 41.6)] * 2), abs=0.05)


def test_another_pattern_is_not_matched():
    assert estimate_global_shift(create_texture(0), create_texture(1)) is None
