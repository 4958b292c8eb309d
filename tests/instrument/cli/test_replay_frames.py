"""`instrument replay` of other labs' files."""

from itertools import count

import numpy as np
import pytest
from scipy import ndimage
from scipy.io import loadmat, savemat

from instrument.formats.cubes.readers import read_cube
from recon import Reconstructor
from tests.support.cli import run_cli
from tests.support.external_frames import (
    BAND_COUNT,
    STACK_KINDS,
    STEP,
    WAVELENGTHS_NM,
    WRITERS,
    make_random_masks,
    make_scene,
    make_shifted_layers,
    render_frames,
    save_array,
)

MASKS = make_random_masks(2)
FRAMES = render_frames(make_scene(), MASKS)
FRAME, MASK = FRAMES[0], MASKS[0]


@pytest.fixture(scope="module")
def expected():
    """Return the cubes of one shot and of two, by `recon` directly."""
    reconstruct = Reconstructor(wavelengths_nm=WAVELENGTHS_NM, step=STEP)
    return {shots: reconstruct(FRAMES[:shots], MASKS[:shots]) for shots in (1, 2)}


@pytest.fixture
def run_replay(tmp_path):
    """Return a function that replays arrays or files, and adds `.cube` to the CLI result."""
    numbers = count()
    np.savetxt(tmp_path / "nm.txt", WAVELENGTHS_NM)

    def to_file(values):
        return (
            save_array(tmp_path, next(numbers), values)
            if isinstance(values, np.ndarray)
            else values
        )

    def run_replay(frames, mask, *arguments, step=STEP, wavelengths=tmp_path / "nm.txt"):
        out = tmp_path / f"cube{next(numbers)}.npz"
        options = {"--mask": mask, "--step": step, "--wavelengths": wavelengths, "--out": out}
        flags = [part for pair in options.items() if pair[1] is not None for part in pair]
        result = run_cli("replay", *map(to_file, [frames, *arguments, *flags]))
        assert out.exists() == (result.status == 0), result.err
        result.cube = read_cube(out) if out.exists() else None
        return result

    return run_replay


def assert_cube_equals(result, values):
    assert result.status == 0, result.err
    np.testing.assert_allclose(result.cube.values, values, atol=1e-3 * values.max())
    assert result.cube.wavelengths_nm.tolist() == WAVELENGTHS_NM.tolist()


def assert_refused(result, expected_message):
    assert result.status == 1
    assert expected_message in result.err
    assert result.err.count("\n") == 1


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_same_cube(tmp_path, run_replay, expected, kind):
    frame, mask = (
        save_array(tmp_path, "frame", FRAME, kind),
        save_array(tmp_path, "mask", 255 * MASK, kind),
    )
    assert_cube_equals(run_replay(frame, mask), expected[1])


@pytest.mark.parametrize("kind", STACK_KINDS[::3])
def test_shot_axis_may_be_first_or_last(tmp_path, run_replay, expected, kind):
    frames = save_array(tmp_path, "frames", FRAMES.transpose(1, 2, 0), kind)
    assert_cube_equals(run_replay(frames, save_array(tmp_path, "masks", MASKS, kind)), expected[2])


def test_one_mask_may_be_repeated_for_each_shot(run_replay):
    result = run_replay(np.stack([FRAME] * 2), np.stack([MASK] * 2))
    assert result.cube.provenance.details["shots"] == 2


def test_shots_may_be_separate_files(run_replay, expected):
    assert_cube_equals(run_replay(FRAMES[0], MASKS, FRAMES[1]), expected[2])
    assert_cube_equals(run_replay(FRAMES[0], MASKS[1], FRAMES[1], "--mask", MASKS[0]), expected[2])


@pytest.mark.parametrize(
    "mask",
    [
        MASK * 3071.0,
        MASK[None],
        np.stack([MASK] * BAND_COUNT),
        np.stack([MASK] * BAND_COUNT, axis=2),
        make_shifted_layers(MASK),
        make_shifted_layers(MASK).transpose(2, 0, 1),
        np.stack([make_shifted_layers(mask) for mask in MASKS]),
        np.stack([make_shifted_layers(mask) for mask in MASKS], axis=3),
        np.stack([MASKS] * BAND_COUNT, axis=1),
    ],
    ids=lambda mask: str(mask.shape),
)
def test_every_mask_layout_gives_the_same_cube(run_replay, expected, mask):
    shots = 2 if mask.ndim == 4 else 1
    assert_cube_equals(run_replay(FRAMES[:shots], mask, step=None), expected[shots])


@pytest.mark.parametrize(
    ("direction", "orient"),
    [
        ("right", lambda a: a),
        ("left", lambda a: a[:, ::-1]),
        ("down", lambda a: a.swapaxes(0, 1)),
        ("up", np.rot90),
    ],
)
def test_cube_keeps_frame_orientation(run_replay, expected, direction, orient):
    stated = run_replay(orient(FRAME), orient(MASK), "--direction", direction)
    assert_cube_equals(stated, orient(expected[1]))
    assert "Redder" not in stated.err
    inferred = run_replay(orient(FRAME), orient(make_shifted_layers(MASK)))
    assert_cube_equals(inferred, orient(expected[1]))
    assert f"Assumed: Redder light lands further {direction}" in inferred.err


def test_range_is_prism_spaced_and_reported(run_replay):
    result = run_replay(FRAME, MASK, wavelengths="450:650")
    np.testing.assert_allclose(result.cube.wavelengths_nm**-2, np.linspace(450**-2, 650**-2, 6))
    assert "Assumed: 6 bands from 450 to 650 nm" in result.err
    assert "prism" in str(result.cube.provenance.assumptions)


def test_descending_wavelengths_need_the_direction(tmp_path, run_replay, expected):
    np.savetxt(tmp_path / "nm.txt", WAVELENGTHS_NM[::-1])
    assert_refused(run_replay(FRAME, MASK), "descending order")
    assert_cube_equals(run_replay(FRAME, MASK, "--direction", "right"), expected[1])


def test_key_is_required_only_if_several_arrays_fit(tmp_path, run_replay, expected):
    path = tmp_path / "all.mat"
    variables = {
        "y": FRAME,
        "phi": MASK,
        "preview": np.ones((9, 9)),
        "wavelengths_nm": WAVELENGTHS_NM,
    }
    savemat(path, variables)
    assert_cube_equals(run_replay(path, path, step=None, wavelengths=None), expected[1])
    savemat(path, variables | {"y2": FRAMES[1], "phi2": MASKS[1]})
    assert_refused(
        run_replay(path, path), "y (96 x 114), y2 (96 x 114). Choose one with --frame-key"
    )
    assert_refused(run_replay(path, path, "--frame-key", "y"), "phi2 (96 x 104). Choose one with")
    assert_refused(run_replay(path, path, "--frame-key", "z"), "Check --frame-key 'z'")
    assert_cube_equals(run_replay(path, path, "--frame-key", "y", "--mask-key", "phi"), expected[1])


def test_dark_is_subtracted_and_white_gives_reflectance(run_replay, expected):
    dark = np.random.default_rng(0).integers(50, 90, FRAME.shape)
    assert_cube_equals(
        run_replay(FRAME + dark, MASK, "--dark", np.stack([dark - 1, dark + 1])), expected[1]
    )
    white = render_frames(np.ones_like(make_scene()) * np.linspace(0.3, 1, BAND_COUNT), MASKS)
    cube = run_replay(0.25 * white + dark, MASKS, "--dark", dark, "--white", white + dark).cube
    assert cube.unit == "reflectance"
    np.testing.assert_allclose(np.nanmean(cube.values, axis=(0, 1)), 0.25, rtol=0.02)


def test_clipped_readings_are_marked_missing(run_replay):
    level = int(np.percentile(FRAME, 98))
    result = run_replay(np.minimum(FRAME, level), MASK)
    assert f"pile up at {level}" in result.err
    np.testing.assert_array_equal(result.cube.missing[:, :, 0], FRAME[:, : MASK.shape[1]] >= level)
    assert run_replay(FRAME, MASK).cube.missing is None


@pytest.mark.parametrize("offset", [3, -1, 0.5, -1.3])
def test_row_offset_is_corrected_and_reported(run_replay, offset):
    mask = ndimage.gaussian_filter(MASK.astype(float), 0.6)
    true_mask = ndimage.shift(mask, (offset, 0), order=1, mode="nearest")
    frame = render_frames(make_scene(), true_mask[None])
    moved, exact = run_replay(frame, mask), run_replay(frame, true_mask)
    assert moved.cube.provenance.details["mask_offset_px"] == pytest.approx(offset, abs=0.06)
    assert "The mask was moved to match" in moved.err
    errors = [np.std((result.cube.values - 60 * make_scene())[4:-4]) for result in (moved, exact)]
    assert errors[0] < 1.1 * errors[1]


@pytest.mark.parametrize(
    ("transform", "expected_message"),
    [
        (np.flipud, "flipped top to bottom"),
        (np.fliplr, "flipped left to right"),
        (np.flip, "180 degrees"),
        (np.transpose, "when transposed:"),
        (np.rot90, "90 degrees clockwise"),
        (lambda mask: 1 - mask, "inverted"),
        (np.ones_like, "cannot be confirmed"),
        (lambda mask: np.roll(mask, 1, axis=1), "along the dispersion"),
        (lambda mask: np.roll(mask, 30, axis=0), "30 px off"),
        (lambda mask: make_random_masks(1, 5, mask.shape), "another mask"),
    ],
)
def test_wrong_mask_is_rejected_with_diagnosis(run_replay, transform, expected_message):
    mask = make_random_masks(shape=(96, 96))
    assert_refused(
        run_replay(render_frames(make_scene(shape=(96, 96)), mask), transform(mask[0])),
        expected_message,
    )


def test_trust_mask_accepts_unconfirmed_mask_with_warning(run_replay):
    result = run_replay(FRAME, MASKS[1], "--trust-mask")
    assert "do not confirm" in result.cube.provenance.warnings[0]


@pytest.mark.parametrize(
    ("arguments", "options", "expected_message"),
    [
        ((FRAME, MASK.T), {}, "would fit if transposed"),
        ((MASK, FRAME), {}, "swapped"),
        ((FRAME, FRAME), {}, "set --mask-wavelength"),
        ((FRAME[1:], MASK), {}, "does not fit the mask"),
        ((FRAME, MASK), {"step": 1}, "11 bands, but the wavelength list has 6"),
        ((FRAME, MASK), {"step": 3, "wavelengths": "450:650"}, "no whole number"),
        ((FRAME, MASK), {"step": None, "wavelengths": "450:650"}, "Set --step"),
        ((FRAME, MASK), {"step": -2}, "--direction left"),
        ((FRAME, MASK), {"wavelengths": None}, "Set --wavelengths"),
        ((FRAME, MASK), {"wavelengths": "0.45:0.65"}, "not a range"),
        ((FRAME, None), {}, "need --mask"),
        ((FRAME, MASK, "--direction", "up"), {}, "right or left"),
        ((FRAME, MASK, "--backend", "best"), {}, "Unknown backend"),
        ((FRAME, MASK, "--dark", MASK), {}, "For --dark"),
        ((FRAME, MASK, "--white", 0 * FRAME), {}, "The white"),
        ((FRAME, MASKS), {}, "2 different masks"),
        ((FRAMES, MASKS[::-1]), {}, "same order"),
        ((FRAME, 2.0 * MASK - 1), {}, "not a mask"),
        ((FRAME, np.stack([FRAME] * BAND_COUNT)), {}, "moves by a constant step"),
        ((0 * FRAME, MASK), {}, "frame is dark"),
        ((np.full_like(FRAME, 255), MASK), {}, "100% of the frame is saturated"),
        ((np.random.default_rng(0).normal(32, 3, FRAME.shape), MASK), {}, "only noise"),
    ],
)
def test_invalid_input_prints_one_error(run_replay, arguments, options, expected_message):
    assert_refused(run_replay(*arguments, **options), expected_message)


def test_real_frame_accepts_only_its_mask(shared_data, run_replay):
    directory = shared_data / "real-cassi"
    frame = loadmat(directory / "scene3.mat")["meas_real"][200:456, 200:510]
    mask = loadmat(directory / "mask.mat")["mask"][200:456, 200:456]
    nm = shared_data / "wavelengths-28.txt"
    assert (
        0.1
        < run_replay(frame, mask, wavelengths=nm).cube.provenance.details["mask_offset_px"]
        < 0.5
    )
    assert_refused(run_replay(frame, mask.T, wavelengths=nm), "when transposed")
