from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recon import Reconstructor
from recon.backends import BUILT_IN_BACKENDS
from recon.inference import tiling
from recon.model_registry import get_shipped_weights_path
from recon.physics.forward import measure
from recon.uncertainty.estimator import load_error_network
from recon.uncertainty.scenes import draw_object_scene
from recon.uncertainty.simulation import add_sensor_noise
from recon.weights import load_weights, serialize_weights
from tests.support.backend_plugin import install_toy_backend
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths

SHAPE = 64, 128
SCENE = draw_object_scene(np.random.default_rng(11), SHAPE, 28)


@cache
def get_reconstructor(backend="ann", band_count=28, step=2):
    return Reconstructor(backend, wavelengths_nm=make_wavelengths(band_count), step=step)


def simulate_shots(shot_count=1, peak_electrons=9600, scene=SCENE):
    masks = make_half_open_masks(shot_count, *scene.shape[:2])
    frames = add_sensor_noise(np.random.default_rng(0), measure(scene, masks, 2), peak_electrons)
    return frames, masks


def compute_coverage(cube, std, region=np.s_[:]):
    return np.mean((abs(cube - SCENE) <= 1.96 * std)[region])


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("backend", list(BUILT_IN_BACKENDS))
def test_intervals_cover_the_truth_without_being_wide(backend):
    cube, std = get_reconstructor(backend)(*simulate_shots(), return_std=True)
    assert (std.shape, std.dtype) == (cube.shape, np.float32)
    assert compute_coverage(cube, std) > 0.87
    assert compute_rms(std) < 1.6 * compute_rms(cube - SCENE)


def test_error_network_was_fitted_to_the_shipped_weights():
    """If this fails, run `instrument fit-errors` as docs/uncertainty.md describes."""
    expected_ids = {name: get_reconstructor(name).weights_id for name in BUILT_IN_BACKENDS}
    assert load_error_network().weights_ids == expected_ids


def test_requesting_std_changes_neither_the_cube_nor_the_energy():
    reconstruct, (frames, masks) = get_reconstructor(), simulate_shots()
    expected_cube, expected_energy_mj = reconstruct(frames, masks), reconstruct.energy_mj
    cube, std = reconstruct(frames, masks, return_std=True)
    assert np.array_equal(cube, expected_cube)
    assert reconstruct.energy_mj == expected_energy_mj
    _, scaled_std = reconstruct(frames * 2.0**20, masks, return_std=True)
    np.testing.assert_allclose(scaled_std / 2**20, std, rtol=1e-3)


def test_std_rises_with_noise_and_falls_with_shots():
    dim, one_shot, four_shots = (
        get_reconstructor()(*simulate_shots(*conditions), return_std=True)
        for conditions in ((1, 300), (1, 9600), (4, 9600))
    )
    assert dim[1].mean() > 1.2 * one_shot[1].mean() > 1.2 * 1.5 * four_shots[1].mean()
    assert min(compute_coverage(*dim), compute_coverage(*four_shots)) > 0.87


def test_std_covers_voxels_without_readings():
    (frames, masks), region = simulate_shots(), np.s_[20:44, 40:70]
    _, complete_std = get_reconstructor()(frames, masks, return_std=True)
    frames[:, 16:48, 36:130] = np.nan
    cube, std = get_reconstructor()(frames, masks, return_std=True)
    assert std[region].mean() > 2 * complete_std[region].mean()
    assert compute_coverage(cube, std, region) > 0.8


def test_relative_std_is_larger_in_dim_bands():
    illuminant = np.geomspace(0.03, 1, 28, dtype=np.float32)
    cube, std = get_reconstructor()(*simulate_shots(scene=SCENE * illuminant), return_std=True)
    assert (std / illuminant)[..., :4].mean() > 2 * (std / illuminant)[..., 18:22].mean()
    assert compute_coverage(cube / illuminant, std / illuminant, np.s_[..., :4]) > 0.85


def test_std_of_a_plugin_is_widened_to_its_errors(tmp_path):
    with install_toy_backend(tmp_path):
        reconstruct = Reconstructor("toy", wavelengths_nm=make_wavelengths(28), step=2)
        cube, std = reconstruct(*simulate_shots(4), return_std=True)
    assert compute_coverage(cube, std) > 0.87
    assert compute_rms(std) < 2.5 * compute_rms(cube - SCENE)


def test_std_of_degraded_weights_is_widened(tmp_path):
    weights = load_weights("ann", get_shipped_weights_path("ann"))
    weights.network.priors[-1].correction.bias.data[1::8] += 0.3
    (tmp_path / "own.safetensors").write_bytes(serialize_weights(weights.network, weights.card))
    reconstruct = Reconstructor(
        "ann", wavelengths_nm=make_wavelengths(28), step=2, weights=tmp_path / "own.safetensors"
    )
    cube, std = reconstruct(*simulate_shots(), return_std=True)
    shipped_cube, shipped_std = get_reconstructor()(*simulate_shots(), return_std=True)
    assert compute_rms(cube - SCENE) > 1.2 * compute_rms(shipped_cube - SCENE)
    assert compute_coverage(cube, std) > 0.8 > compute_coverage(cube, shipped_std)


@settings(max_examples=10)
@given(st.tuples(*(st.integers(1, maximum) for maximum in (3, 21, 37, 45, 5))))
def test_any_geometry_gives_a_finite_positive_std(geometry):
    shot_count, height, width, band_count, step = geometry
    masks = 0.05 + 0.9 * make_half_open_masks(shot_count, height, width)
    frames = measure(make_blob_cube(height, width, band_count), masks, step)
    _, std = get_reconstructor("ann", band_count, step)(frames, masks, return_std=True)
    assert std.shape == (height, width, band_count)
    assert np.isfinite(std).all() and (std > 0).all()


def test_zero_frames_give_zero_std():
    frames, masks = simulate_shots()
    assert not get_reconstructor()(0 * frames, masks, return_std=True)[1].any()


def test_tiling_preserves_std(monkeypatch):
    frames, masks = simulate_shots(scene=np.tile(SCENE, (3, 1, 1)))
    _, expected_std = get_reconstructor()(frames, masks, return_std=True)
    monkeypatch.setattr(tiling, "STRIP_PIXELS", 1)
    _, std = get_reconstructor()(frames, masks, return_std=True)
    np.testing.assert_allclose(std.mean((1, 2)), expected_std.mean((1, 2)), rtol=0.2)
