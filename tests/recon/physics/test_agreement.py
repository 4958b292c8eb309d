import numpy as np
import pytest
from scipy import ndimage

from recon.physics.agreement import agreement
from recon.physics.forward import measure

BAND_COUNT, STEP = 12, 2


def make_random_mask(seed, side=128, cell_size=1):
    cells = np.random.default_rng(seed).random((side // cell_size, side // cell_size)) < 0.5
    return np.kron(cells, np.ones((cell_size, cell_size), np.float32))


def make_scene(side=128):
    noise = np.random.default_rng(0).random((side, side, BAND_COUNT))
    smooth = ndimage.gaussian_filter(noise, (6, 6, 2))
    return ((smooth - smooth.min()) / np.ptp(smooth)).astype(np.float32)


def simulate_frame(cube, mask, noise=0.01):
    frame = measure(cube, mask[None], STEP)[0]
    return frame + np.random.default_rng(1).normal(0, noise * frame.max(), frame.shape)


@pytest.mark.parametrize(("side", "cell_size"), [(96, 1), (128, 2), (256, 4), (640, 8)])
def test_only_the_correct_mask_agrees(side, cell_size):
    mask = make_random_mask(0, side, cell_size)
    frame = simulate_frame(make_scene(side), mask)
    assert agreement(frame, mask, STEP).verdict == "agrees"
    for wrong_mask in (
        make_random_mask(1, side, cell_size),
        mask[::-1],
        mask[:, ::-1],
        mask.T,
        1 - mask,
    ):
        assert agreement(frame, wrong_mask, STEP).verdict == "disagrees"


@pytest.mark.parametrize("offset", [0, 0.25, -0.5, 1, -2.3, 7])
def test_row_offset_is_measured(offset):
    mask = make_random_mask(0)
    frame = simulate_frame(make_scene(), ndimage.shift(mask, (offset, 0), order=1, mode="nearest"))
    result = agreement(frame, mask, STEP)
    assert result.verdict == "agrees"
    assert result.row_offset == pytest.approx(offset, abs=0.08)


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_laser_with_nan_readings_agrees_in_any_unit(unit):
    cube, mask = make_scene() * (np.arange(BAND_COUNT) == 7), make_random_mask(0)
    frame = simulate_frame(cube, mask) * unit
    frame[np.random.default_rng(2).random(frame.shape) < 0.05] = np.nan
    frame[40:70, 50:90] = np.nan
    assert agreement(frame, mask, STEP).score > 0.5
    assert agreement(frame, make_random_mask(1), STEP).verdict == "disagrees"


@pytest.mark.parametrize("radius", [2, 5, 12, 30])
@pytest.mark.parametrize("lit_bands", [slice(None), slice(3, 4)])
def test_spot_on_black_background_never_disagrees(radius, lit_bands):
    cube, mask = np.zeros((256, 256, BAND_COUNT), np.float32), make_random_mask(0, 256, 2)
    cube[100 - radius : 100 + radius, 90 - radius : 90 + radius, lit_bands] = 1
    assert agreement(simulate_frame(cube, mask, noise=0.002), mask, STEP).verdict != "disagrees"


def test_a_tiled_mask_is_found_at_its_nearest_period():
    mask = np.tile(make_random_mask(0, 32), (4, 4))
    result = agreement(simulate_frame(make_scene(), mask), mask, STEP)
    assert result.verdict == "agrees"
    assert abs(result.row_offset) < 0.1


def test_insufficient_data_is_undecided():
    mask, tiny_mask = make_random_mask(0), make_random_mask(0, 8)
    frame = simulate_frame(make_scene(), mask)
    slits = np.tile(np.arange(128) % 8 == 0, (128, 1))
    for pair in [
        (simulate_frame(make_scene(8), tiny_mask), tiny_mask),
        (frame, np.ones_like(mask)),
        (frame, slits),
        (np.zeros_like(frame), mask),
        (np.random.default_rng(0).normal(size=frame.shape), mask),
        (np.full_like(frame, np.nan), mask),
    ]:
        assert agreement(*pair, STEP).verdict == "undecided"
