"""Masks that were measured per band, and a known illuminant."""

import numpy as np
import pytest
from scipy import ndimage

from recon import ReconError, Reconstructor
from recon.estimation.measurement import NormalizedMeasurement
from recon.metrics import psnr
from recon.physics.forward import measure
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths

BAND_COUNT = 28
POSITIONS = np.linspace(-1, 1, BAND_COUNT)
LED = 0.2 + np.exp(-(((POSITIONS + 0.9) / 0.15) ** 2)) + np.exp(-(((POSITIONS - 0.4) / 0.6) ** 2))


def make_blurred_masks(shot_count, height, width, sigma):
    cells = make_half_open_masks(shot_count, height // 2, width // 2).repeat(2, 1).repeat(2, 2)
    return ndimage.gaussian_filter(cells, sigma, axes=(1, 2))


def make_band_masks(masks):
    """Give each band its own drift across the dispersion, blur and gain."""
    layers = [
        ndimage.gaussian_filter(
            ndimage.shift(masks, (0, 0.7 * position, 0), mode="nearest"),
            0.4 * abs(position),
            axes=(1, 2),
        )
        * (0.75 + 0.2 * np.sin(4 * position))
        for position in POSITIONS
    ]
    return np.stack(layers, -1).clip(0, 1)


def add_shot_noise(frames):
    gain = 9000 / frames.max()
    return (np.random.default_rng(0).poisson(gain * frames) / gain).astype(np.float32)


@pytest.mark.parametrize(
    ("backend", "shot_count", "max_loss_db"),
    [("ann", 1, 0.5), ("ann", 2, 0.5), ("tv", 1, 1.0), ("rnd", 1, 1.5)],
)
def test_band_masks_give_the_quality_of_a_shared_mask(backend, shot_count, max_loss_db):
    cube, masks = make_blob_cube(48, 112, BAND_COUNT), make_blurred_masks(shot_count, 48, 112, 0.4)
    band_masks = make_band_masks(masks)
    reconstruct = Reconstructor(backend, wavelengths_nm=make_wavelengths(BAND_COUNT), step=2)
    shared_db, per_band_db = (
        psnr(reconstruct(add_shot_noise(measure(cube, true_masks, 2)), true_masks), cube)
        for true_masks in (masks, band_masks)
    )
    assert per_band_db > shared_db - max_loss_db


@pytest.mark.parametrize("outside_count", [0, 2])
def test_light_beyond_the_band_masks_is_added_to_the_last_band(outside_count):
    cube = make_blob_cube(128, 128, BAND_COUNT)
    masks = make_band_masks(make_blurred_masks(1, 128, 128, 0.6))
    band_count = BAND_COUNT - outside_count
    frames = add_shot_noise(measure(cube, masks, 1))[..., : 128 + band_count - 1]
    measurement = NormalizedMeasurement.from_arrays(frames, masks[..., :band_count], 1)
    spectrum, expected = measurement.unit * measurement.optics.spectrum, cube.mean((0, 1))
    np.testing.assert_allclose(spectrum[: band_count - 1], expected[: band_count - 1], rtol=0.2)
    assert spectrum[-1] == pytest.approx(expected[band_count - 1 :].sum(), rel=0.3)


def test_known_illuminant_removes_the_false_peak_in_the_dip_of_a_lamp():
    reflectance, patch = 0.5 * make_blob_cube(128, 160, BAND_COUNT), np.s_[44:84, 60:100]
    reflectance[patch] = 0.9
    masks = make_blurred_masks(1, 128, 160, 0.8)
    frames = add_shot_noise(measure(reflectance * LED, masks, 2))
    reconstruct = Reconstructor(wavelengths_nm=make_wavelengths(BAND_COUNT), step=2)
    known_error, unknown_error = (
        abs(
            reconstruct(frames, masks, illuminant=lamp)[patch][8:-8, 8:-8].mean((0, 1)) / LED - 0.9
        )[3:11].max()
        for lamp in (40 * LED, None)
    )
    assert known_error < 0.05 < unknown_error


def test_emission_line_survives_a_known_illuminant_with_unmeasured_bands():
    cube = make_blob_cube(96, 128, BAND_COUNT) * LED
    cube[..., 12] *= 3
    masks, illuminant = make_half_open_masks(1, 96, 128), np.where(LED > 0.24, LED, np.nan)
    frames = add_shot_noise(measure(cube, masks, 2))
    spectrum = NormalizedMeasurement.from_arrays(
        frames, masks, 2, illuminant=illuminant
    ).optics.spectrum
    assert spectrum[12] == pytest.approx(cube[..., 12].mean() / cube.mean(), rel=0.15)


@pytest.mark.parametrize(
    ("masks", "illuminant", "expected_message"),
    [
        (np.ones((1, 8, 8, 5)), None, r"\(shots, rows, columns, 4\)"),
        (np.ones((1, 8, 8, 4)) * [1, 0, 1, 1], None, r"zero everywhere in bands \[1\]"),
        (np.ones((1, 8, 8)), [1, 2, 3], r"`illuminant` must have shape \(4,\)"),
        (np.ones((1, 8, 8)), [0, 0, np.nan, -1], "a positive one"),
    ],
)
def test_invalid_band_masks_and_illuminants_are_rejected(masks, illuminant, expected_message):
    reconstruct = Reconstructor("tv", wavelengths_nm=make_wavelengths(4), step=1)
    with pytest.raises(ReconError, match=expected_message):
        reconstruct(np.ones((1, 8, 11)), masks, illuminant=illuminant)
