import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from recon import BACKENDS, ReconError, Reconstructor, Unsupported
from recon.inference import tiling
from recon.metrics import psnr
from recon.model_registry import get_shipped_weights_path
from recon.physics.forward import measure
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths

CUBE, MASKS = make_blob_cube(64, 128, 28), make_half_open_masks(1, 64, 128)
FRAMES = measure(CUBE, MASKS, 2)
for_all_backends = pytest.mark.parametrize("backend", list(BACKENDS))
for_general_backends = pytest.mark.parametrize("backend", ["ann", "snn", "tv"])


@cache
def get_reconstructor(backend, band_count=28, step=2, **options):
    return Reconstructor(backend, wavelengths_nm=make_wavelengths(band_count), step=step, **options)


@for_general_backends
def test_psnr_increases_with_shot_count(backend):
    scores = []
    for masks in (MASKS, make_half_open_masks(2, 64, 128), make_half_open_masks(8, 64, 128)):
        scores.append(psnr(get_reconstructor(backend)(measure(CUBE, masks, 2), masks), CUBE))
    mean_spectrum_psnr = psnr(np.broadcast_to(CUBE.mean((0, 1)), CUBE.shape), CUBE)
    assert mean_spectrum_psnr + 3 < scores[0] < scores[1] < scores[2]


@for_general_backends
@settings(max_examples=12)
@given(st.tuples(*(st.integers(1, maximum) for maximum in (5, 21, 37, 45, 5))))
def test_any_geometry_gives_a_finite_float32_cube(backend, geometry):
    shot_count, height, width, band_count, step = geometry
    masks = 0.05 + 0.9 * make_half_open_masks(shot_count, height, width)
    frames = measure(make_blob_cube(height, width, band_count), masks, step)
    cube = get_reconstructor(backend, band_count, step)(frames, masks)
    assert (cube.shape, cube.dtype) == ((height, width, band_count), np.float32)
    assert np.isfinite(cube).all()


@pytest.mark.parametrize(
    ("backend", "weights", "shot_count"),
    [("sswr", name, 1) for name in ("sswr", "sswr-t1", "sswr-twin")]
    + [("rnd", "rnd", shot_count) for shot_count in (1, 2)],
)
def test_published_networks_support_any_image_size(backend, weights, shot_count):
    cube, masks = CUBE[:61, :123], make_half_open_masks(shot_count, 61, 123)
    estimate = get_reconstructor(backend, weights=weights)(measure(cube, masks, 2), masks)
    assert psnr(estimate, cube) > psnr(np.broadcast_to(cube.mean((0, 1)), cube.shape), cube) + 2
    corner = masks[:, :1, :3] / 2 + 0.2
    tiny = get_reconstructor(backend, weights=weights)(measure(cube[:1, :3], corner, 2), corner)
    assert tiny.shape == (1, 3, 28) and np.isfinite(tiny).all()


@pytest.mark.parametrize(
    ("backend", "band_count", "step", "shot_count", "expected_message"),
    [
        ("sswr", 27, 2, 1, "only 28 bands"),
        ("rnd", 28, 1, 1, "only step 2"),
        ("sswr", 28, 2, 2, "one shot, got 2"),
        ("rnd", 28, 2, 3, "at most 2 shots"),
    ],
)
def test_published_networks_reject_unsupported_geometry(
    backend, band_count, step, shot_count, expected_message
):
    masks = make_half_open_masks(shot_count, 8, 8)
    with pytest.raises(Unsupported, match=expected_message):
        get_reconstructor(backend, band_count, step)(
            measure(make_blob_cube(8, 8, band_count), masks, step), masks
        )


@for_all_backends
@pytest.mark.parametrize("unit", [2.0**-60, 2.0**12, 2.0**60])
def test_the_cube_is_in_the_unit_of_the_frames(backend, unit):
    scaled = get_reconstructor(backend)(FRAMES * unit, MASKS) / unit
    np.testing.assert_allclose(scaled, get_reconstructor(backend)(FRAMES, MASKS), atol=1e-5)


@for_general_backends
def test_nan_is_treated_as_missing_rather_than_zero(backend):
    is_missing = np.random.default_rng(0).random(FRAMES.shape) < 0.03
    complete, missing, zeroed = (
        psnr(get_reconstructor(backend)(np.where(is_missing, fill, FRAMES), MASKS), CUBE)
        for fill in (FRAMES, np.nan, 0)
    )
    assert missing > max(complete - 1.5, zeroed + 2)


@pytest.mark.parametrize("backend", ["sswr", "rnd"])
def test_nan_perturbs_published_networks_less_than_zero(backend):
    is_missing = np.random.default_rng(0).random(FRAMES.shape) < 0.03
    complete, missing, zeroed = (
        get_reconstructor(backend)(np.where(is_missing, fill, FRAMES), MASKS)
        for fill in (FRAMES, np.nan, 0)
    )
    assert np.linalg.norm(missing - complete) < 0.5 * np.linalg.norm(zeroed - complete)


@for_all_backends
def test_laser_line_is_reconstructed_in_its_band(backend):
    laser_cube = CUBE * (np.arange(28) == 9)
    spectrum = np.abs(get_reconstructor(backend)(measure(laser_cube, MASKS, 2), MASKS).mean((0, 1)))
    assert spectrum[8:11].sum() > 0.75 * spectrum.sum()


@for_all_backends
def test_call_is_stateless_and_preserves_inputs(backend):
    frames, masks = FRAMES.copy(), MASKS.copy()
    first = get_reconstructor(backend)(frames, masks)
    get_reconstructor(backend)(FRAMES[:, ::-1] * 7, MASKS[:, ::-1])
    assert np.array_equal(frames, FRAMES) and np.array_equal(masks, MASKS)
    assert np.array_equal(get_reconstructor(backend)(frames, masks), first)


@for_all_backends
def test_zero_frames_give_a_zero_cube(backend):
    assert not get_reconstructor(backend)(0 * FRAMES, MASKS).any()


def test_tiling_adds_no_error_at_strip_boundaries(monkeypatch):
    cube, masks = make_blob_cube(250, 96, 28), make_half_open_masks(1, 250, 96)
    frames = measure(cube, masks, 2)
    complete = get_reconstructor("ann")(frames, masks)
    monkeypatch.setattr(tiling, "STRIP_PIXELS", 1)
    tiled = get_reconstructor("ann")(frames, masks)
    assert not np.array_equal(tiled, complete)
    row_errors = [np.abs(estimate - cube).mean((1, 2)) for estimate in (complete, tiled)]
    assert (row_errors[1] - row_errors[0]).max() < 0.3 * row_errors[0].mean()


def test_both_precisions_agree():
    scores = [
        psnr(get_reconstructor("ann", precision=name)(FRAMES, MASKS), CUBE)
        for name in ("float32", "bfloat16")
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.15)


def test_energy_scales_with_pixel_count_and_is_lower_for_snn():
    energy = {}
    for backend in ("ann", "snn"):
        get_reconstructor(backend)(FRAMES, MASKS)
        energy[backend] = get_reconstructor(backend).energy_mj
    get_reconstructor("ann")(np.tile(FRAMES, (1, 2, 1)), np.tile(MASKS, (1, 2, 1)))
    assert get_reconstructor("ann").energy_mj == pytest.approx(2 * energy["ann"], rel=0.1)
    assert 0 < energy["snn"] < energy["ann"] / 2


@pytest.mark.parametrize(
    ("frames", "masks", "expected_message"),
    [
        (FRAMES[0], MASKS[0], r"frame\[None\]"),
        (FRAMES[..., 1:], MASKS, "do not fit"),
        (FRAMES, 255 * MASKS, r"0\.\.1"),
        (FRAMES, np.nan * MASKS, r"0\.\.1"),
        (FRAMES, 0 * MASKS, "zero everywhere"),
        (np.nan * FRAMES, MASKS, "shorten the exposure"),
    ],
)
def test_invalid_arrays_are_rejected(frames, masks, expected_message):
    with pytest.raises(ReconError, match=expected_message):
        get_reconstructor("tv")(frames, masks)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"backend": "unet"}, "Choose one of: ann"),
        ({"step": 1.5}, "positive integer"),
        ({"wavelengths_nm": [650, 450]}, "strictly ascending"),
        ({"device": "abacus"}, "Cannot compute"),
        ({"weights": "absent.safetensors"}, "Cannot use absent"),
        ({"weights": get_shipped_weights_path("snn")}, "for snn"),
        ({"weights": __file__}, "instrument train"),
        ({"backend": "tv", "weights": get_shipped_weights_path("ann")}, "has no weights"),
    ],
)
def test_invalid_arguments_are_rejected(options, expected_message):
    with pytest.raises(ReconError, match=expected_message):
        Reconstructor(**{"wavelengths_nm": [450, 650], "step": 2, **options})


def test_safetensors_without_a_card_are_rejected(tmp_path):
    safetensors.numpy.save_file({"weight": np.ones(3)}, tmp_path / "other.safetensors")
    with pytest.raises(ReconError, match="instrument train"):
        get_reconstructor("ann", weights=tmp_path / "other.safetensors")


def test_importing_recon_loads_no_torch():
    code = "import sys, recon; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
