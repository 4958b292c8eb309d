"""Small generated scenes with known spectra."""

import numpy as np
from scipy import ndimage


def make_blob_cube(height, width, band_count, seed=0):
    """Return (height, width, band_count) patches of smooth spectra, in 0..1."""
    rng = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.normal(size=(5, height, width)), (0, 12, 12))
    positions = np.linspace(0, 1, band_count)
    spectra = 0.4 + 0.3 * np.cos(rng.uniform(1, 5, (5, 1)) * positions + rng.uniform(0, 6, (5, 1)))
    return spectra[fields.argmax(0)].astype(np.float32)


def make_half_open_masks(shot_count, height, width, seed=0):
    random_values = np.random.default_rng(seed).random((shot_count, height, width))
    return (random_values < 0.5).astype(np.float32)


def make_wavelengths(band_count):
    return np.linspace(450, 650, band_count)
