from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from instrument.core.cube import Cube
from instrument.core.spectrum import compare_regions, compare_spectra, compute_spectrum
from instrument.errors import InstrumentError
from instrument.formats.cubes.readers import read_cube
from recon.uncertainty.error_model import ErrorModel

STD, BAND_COUNT = 0.01, 6
ERROR_MODEL = ErrorModel(((0.5, 0, 0.5, 0, 0, 0),) * 3, (0.5, *(0,) * 9, 0.5))
"""Half white noise, half correlated over 4 px; half shared by the bands, half independent."""


def create_cube(values, error_model=ERROR_MODEL):
    values = np.asarray(values, np.float32)
    wavelengths_nm = np.linspace(450, 650, values.shape[2])
    std = np.full_like(values, STD)
    return Cube(values, wavelengths_nm, "reflectance", std=std, error_model=error_model.to_dict())


@pytest.fixture(scope="module")
def noisy_cube():
    """Return a uniform scene of 0.5, whose errors follow ERROR_MODEL."""
    fields = np.random.default_rng(0).standard_normal((2, 480, 480, BAND_COUNT + 1))
    smooth = ndimage.gaussian_filter(fields[1], 4 / 2**0.5, axes=(0, 1))
    errors = fields[0] + smooth / smooth.std()
    return create_cube(0.5 + STD / 2 * (errors[..., 1:] + errors[..., :1]))


def list_tiles(size):
    starts = range(0, 480 - size + 1, max(size, 30))
    return [np.s_[top : top + size, left : left + size] for top in starts for left in starts]


@pytest.mark.parametrize("size", [1, 5, 24, 48])
def test_std_error_matches_the_scatter_of_region_means(noisy_cube, size):
    errors = [noisy_cube.values[tile].mean((0, 1)) - 0.5 for tile in list_tiles(size)]
    spectrum = noisy_cube.compute_spectrum(np.s_[100 : 100 + size, 100 : 100 + size])
    np.testing.assert_allclose(spectrum.std_error, np.sqrt(np.mean(np.square(errors))), rtol=0.15)
    assert spectrum.covariance[0, 1] / spectrum.covariance[0, 0] == pytest.approx(0.5, abs=0.01)


def test_statistics_skip_nan_voxels_and_agree_between_region_types(noisy_cube):
    values = noisy_cube.values[:40, :40].copy()
    values[5:8, :, 1] = values[..., 2] = np.nan
    cube, mask = create_cube(values), np.zeros((40, 40), bool)
    mask[4:20, 10:30] = True
    spectra = [
        compute_spectrum(cube, region) for region in (np.s_[4:20, 10:30], mask, "4:20,10:30")
    ]
    for spectrum in spectra:
        np.testing.assert_allclose(spectrum.mean[1], np.nanmean(values[mask][:, 1]), rtol=1e-6)
        np.testing.assert_allclose(spectrum.pixel_std[1], np.nanstd(values[mask][:, 1]), rtol=1e-4)
        np.testing.assert_array_equal(spectrum.std_error, spectra[0].std_error)
        np.testing.assert_allclose(spectrum.interval[1], spectrum.mean + 1.96 * spectrum.std_error)
        assert np.isnan(spectrum.std_error).tolist() == [False, False, True, False, False, False]
        assert spectrum.pixel_count == 320


def test_scattered_pixels_average_better_than_adjacent_ones(noisy_cube):
    mask = np.zeros((480, 480), bool)
    mask[7::100, 3::100] = True
    assert compute_spectrum(noisy_cube, mask).std_error == pytest.approx(STD / 5, rel=0.6)
    assert compute_spectrum(noisy_cube, np.s_[:5, :5]).std_error.min() > STD / 2


@pytest.mark.parametrize("suffix", [".hdr", ".mat", ".npz", ".tif"])
def test_saved_cube_gives_the_same_std_error(noisy_cube, tmp_path, suffix):
    cube = create_cube(noisy_cube.values[:20, :20])
    restored = read_cube(cube.save(tmp_path / f"cube{suffix}"))
    expected = cube.compute_spectrum(np.s_[2:18, 3:9]).std_error
    np.testing.assert_allclose(restored.compute_spectrum(np.s_[2:18, 3:9]).std_error, expected)


def test_unknown_errors_are_never_understated(noisy_cube):
    without_model, without_std = replace(noisy_cube, error_model={}), replace(noisy_cube, std=None)
    assert compute_spectrum(without_model, np.s_[:50, :50]).std_error == pytest.approx(STD)
    assert np.isnan(compute_spectrum(without_std, np.s_[:50, :50]).std_error).all()
    with pytest.raises(InstrumentError, match="no `std`"):
        compare_regions(without_std, np.s_[:5, :5], np.s_[9:, 9:])


@pytest.mark.parametrize(
    "fields",
    [{"version": 2}, {"band_weights": [1]}, {"spatial_weights": "x"}, {"white_relative_std": [-1]}],
)
def test_invalid_error_model_is_rejected(noisy_cube, fields):
    cube = replace(noisy_cube, error_model=noisy_cube.error_model | fields)
    with pytest.raises(InstrumentError, match="error_model"):
        compute_spectrum(cube, np.s_[:5, :5])


def test_equal_regions_rarely_differ_and_a_small_change_is_detected(noisy_cube):
    tiles = list_tiles(10)
    pairs = list(zip(tiles[::2], tiles[1::2], strict=True))
    assert np.mean([compare_regions(noisy_cube, *pair).is_different for pair in pairs]) <= 0.05
    values = noisy_cube.values.copy()
    values[tiles[0]][..., 2:4] += 5 * STD
    comparison = compare_regions(create_cube(values), *pairs[0])
    assert comparison.is_different
    assert comparison.difference[2] == pytest.approx(5 * STD, abs=3 * comparison.std_error[2])
    assert compare_regions(noisy_cube, tiles[0], tiles[0]).p_value == 1


def test_spectra_of_separate_cubes_have_independent_errors(noisy_cube):
    spectrum = compute_spectrum(noisy_cube, np.s_[:10, :10])
    assert compare_spectra(spectrum, spectrum).std_error == pytest.approx(
        2**0.5 * spectrum.std_error
    )
    with pytest.raises(InstrumentError, match="counts/ms"):
        compare_spectra(spectrum, replace(spectrum, unit="counts/ms"))
    with pytest.raises(InstrumentError, match="wavelengths_nm"):
        compare_spectra(spectrum, replace(spectrum, wavelengths_nm=spectrum.wavelengths_nm + 5))
