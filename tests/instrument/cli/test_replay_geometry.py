"""`instrument replay` of camera files, per-band masks and side images."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.io import savemat
from scipy.sparse import random_array

from instrument.formats.cubes.readers import read_cube
from instrument.formats.external.frames import ExternalFrameReader
from instrument.formats.external.mask_layout import Direction
from instrument.formats.external.options import ExternalFrameOptions
from instrument.formats.limits import FormatError
from tests.support.cli import run_cli
from tests.support.external_frames import (
    BAND_COUNT,
    SHAPE,
    STEP,
    WAVELENGTHS_NM,
    make_random_masks,
    make_scene,
    make_shifted_layers,
)

SCENE = 500 * make_scene()
MASK = ndimage.gaussian_filter(make_random_masks()[0].astype(float), 0.7)
MASK = np.clip(3 * (MASK - 0.5) + 0.5, 0, 1)
HEIGHT, WIDTH = SHAPE
ORIENTATIONS = {
    "right": lambda array: array,
    "left": lambda array: array[:, ::-1],
    "down": lambda array: array.swapaxes(0, 1),
    "up": np.rot90,
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("nm.txt", WAVELENGTHS_NM)


def project_image(image, shape, top, left):
    """Return a sensor image of `shape` with `image` at a fractional column `left`."""
    sensor = np.zeros((shape[0], shape[1] + 2 * image.shape[1]))
    sensor[top : top + len(image), image.shape[1] : 2 * image.shape[1]] = image
    return ndimage.shift(sensor, (0, left), order=3)[:, image.shape[1] : -image.shape[1]]


def render_frame(masks=MASK[..., None], step=STEP, shape=None, top=0, left=0, scene=SCENE):
    shape = shape or (HEIGHT, WIDTH + round(step * (BAND_COUNT - 1)))
    coded = scene * masks
    return sum(project_image(coded[..., b], shape, top, left + step * b) for b in range(BAND_COUNT))


def run_replay(frame, mask, *arguments):
    np.save("frame.npy", frame)
    np.save("mask.npy", mask)
    Path("cube.npz").unlink(missing_ok=True)
    options = ("--mask", "mask.npy", "--wavelengths", "nm.txt", "--out", "cube.npz")
    return run_cli("replay", "frame.npy", *options, *arguments)


def compute_error(result, expected=SCENE):
    assert result.status == 0, result.err
    values = read_cube("cube.npz").values
    assert values.shape == expected.shape
    return np.sqrt(np.mean((values - expected) ** 2) / np.mean(expected**2))


@pytest.fixture(scope="module")
def baseline_error(tmp_path_factory):
    """Return the relative RMS error with a cropped frame and an integer step."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(tmp_path_factory.mktemp("baseline"))
        np.savetxt("nm.txt", WAVELENGTHS_NM)
        return compute_error(run_replay(render_frame(), MASK))


def read_measurement(frame, mask, **options):
    np.save("frame.npy", frame)
    np.save("mask.npy", mask)
    reader = ExternalFrameReader(
        ExternalFrameOptions((Path("mask.npy"),), **{"wavelengths": "nm.txt", **options})
    )
    return reader.read_measurement([Path("frame.npy")], 1)


@pytest.mark.parametrize(
    ("direction", "mask_band", "step"),
    [("right", 0, 2), ("left", 3, 2), ("up", 5, 2), ("down", 2, 2.3)],
)
def test_whole_sensor_images_need_no_crop(baseline_error, direction, mask_band, step):
    orient, shape = ORIENTATIONS[direction], (130, 150)
    noise = np.random.default_rng(0).normal(64, 1, (2, *shape))
    frame = render_frame(step=step, shape=shape, top=17, left=9) + noise[0]
    mask = 3000 * project_image(MASK, shape, 17, 9 + step * mask_band) + noise[1]
    options = ("--direction", direction, "--mask-wavelength", WAVELENGTHS_NM[mask_band])
    result = run_replay(orient(frame), orient(mask), "--step", step, *options)
    assert compute_error(result, orient(SCENE)) < (1.15 * baseline_error if step == STEP else 0.08)
    assert "show the dark level" in result.err


def test_crop_inside_the_field_omits_mixed_edges(baseline_error):
    shape = (110, 140)
    frame = render_frame(shape=shape, top=5, left=8)
    mask = project_image(MASK, shape, 5, 8)
    options = ("--step", STEP, "--mask-wavelength", WAVELENGTHS_NM[0], "--crop", "15:95,20:")
    assert (
        compute_error(run_replay(frame, mask, *options), SCENE[10:90, 22:]) < 1.2 * baseline_error
    )
    assert read_cube("cube.npz").invalid_fraction == 0


def test_crop_selects_the_dispersed_field_of_a_raw_frame(baseline_error):
    frame = render_frame(shape=(120, 136), top=7, left=11).clip(0)
    np.round(frame).astype("<u2").tofile("frame.raw")
    np.save("mask.npy", MASK)
    arguments = ("replay", "frame.raw", "--mask", "mask.npy", "--wavelengths", "nm.txt")
    arguments += ("--crop", "7:103,11:125", "--out", "cube.npz")
    assert "Set --raw-shape" in run_cli(*arguments).err
    assert compute_error(run_cli(*arguments, "--raw-shape", "120,136")) < 1.02 * baseline_error


@pytest.mark.parametrize("step", [1.2, 1.6, 2.5])
def test_fractional_step_is_resampled(baseline_error, step):
    frame = render_frame(step=step)
    assert "implies a step of" in run_replay(frame, MASK).err
    assert compute_error(run_replay(frame, MASK, "--step", step)) < 0.08
    assert read_cube("cube.npz").provenance.details["step"] == step


@pytest.mark.parametrize("dark_shape", ["frame", "sensor"])
def test_dark_is_subtracted_from_mask_photograph(dark_shape):
    frame, mask, options = render_frame(), 1800 * MASK, {}
    if dark_shape == "sensor":
        frame, mask = render_frame(shape=(100, 120)), project_image(mask, (100, 120), 0, 0)
        options = {"mask_wavelength_nm": WAVELENGTHS_NM[0], "step": STEP}
    np.save("dark.npy", np.full(frame.shape, 410.0))
    for mask_offset in (410, 0):
        external = read_measurement(
            frame + 410, mask + mask_offset, dark=Path("dark.npy"), **options
        )
        np.testing.assert_allclose(external.layout.masks[0], MASK, atol=1e-3)


@pytest.mark.parametrize("direction", ORIENTATIONS)
def test_shifted_layers_may_have_open_margins(direction):
    orient = ORIENTATIONS[direction]
    plate = np.hstack([MASK[::-1, :10], MASK, MASK[::-1, 20:30]])
    layers = np.dstack([plate[:, 10 - STEP * b :][:, : WIDTH + 10] for b in range(BAND_COUNT)])
    layout = read_measurement(orient(render_frame()), orient(layers)).layout
    assert (layout.direction, layout.step, layout.band_masks) == (direction, STEP, None)
    np.testing.assert_allclose(layout.masks[0], orient(MASK), atol=1e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_dual_disperser_is_rejected(axis):
    layers = np.dstack([np.roll(MASK, 2 * band, axis) for band in range(BAND_COUNT)])
    with pytest.raises(FormatError, match="dual-disperser"):
        read_measurement((SCENE * layers).sum(axis=2), layers)


def make_band_masks():
    """Return (H, W, bands) masks, each with its own blur, gain and drift."""
    masks = [
        gain * ndimage.shift(ndimage.gaussian_filter(MASK, 0.15 * b), (0.2 * b, 0), order=1)
        for b, gain in enumerate([1, 0.7, 0.9, 0.6, 0.95, 0.8])
    ]
    return np.dstack(masks)


def shift_band_masks(masks):
    return np.dstack([make_shifted_layers(masks[..., b])[..., b] for b in range(BAND_COUNT)])


@pytest.mark.parametrize("direction", ["right", "up"])
@pytest.mark.parametrize("is_shifted", [False, True])
@pytest.mark.parametrize("is_descending", [False, True])
def test_measured_layers_become_band_masks(direction, is_shifted, is_descending):
    orient, masks = ORIENTATIONS[direction], make_band_masks()
    layers = shift_band_masks(masks) if is_shifted else masks
    order = slice(None, None, -1 if is_descending else 1)
    np.savetxt("nm.txt", WAVELENGTHS_NM[order])
    options = {} if is_shifted and not is_descending else {"direction": Direction(direction)}
    layout = read_measurement(
        orient(render_frame(masks)), orient(layers[..., order]), **options
    ).layout
    assert (layout.direction, layout.step) == (direction, STEP)
    np.testing.assert_allclose(layout.band_masks[0], orient(masks).transpose(2, 0, 1), atol=1e-6)


def test_band_masks_beat_their_mean():
    masks = make_band_masks()
    frame = render_frame(masks)
    mean_mask_error = compute_error(run_replay(frame, masks.mean(axis=2)))
    assert compute_error(run_replay(frame, shift_band_masks(masks))) < mean_mask_error / 3


def test_dual_camera_file_needs_no_keys_and_gains_from_its_side_image():
    texture = np.kron(np.random.default_rng(0).uniform(0.4, 1, (24, 26)), np.ones((4, 4)))
    scene, masks = SCENE * texture[..., None], make_band_masks()
    variables = {"Y": render_frame(masks, scene=scene), "mask": shift_band_masks(masks)}
    savemat("all.mat", variables | {"pan_img": scene.mean(axis=2), "lambda_calib": WAVELENGTHS_NM})
    arguments = ("replay", "all.mat", "--mask", "all.mat", "--out", "cube.npz", "--overwrite")
    error = compute_error(run_cli(*arguments), scene)
    assert compute_error(run_cli(*arguments, "--side-image", "all.mat"), scene) < 0.7 * error
    np.save("moved.npy", np.roll(scene.mean(axis=2), 5, axis=0))
    assert "not registered" in run_cli(*arguments, "--side-image", "moved.npy").err


def test_side_image_is_linear_and_on_the_mask_grid():
    rgb = np.round(SCENE[..., ::2] / 2).astype(np.uint8)
    Image.fromarray(rgb).save("side.png")
    external = read_measurement(render_frame(), MASK, side_image=Path("side.png"))
    np.testing.assert_array_equal(external.side_image, rgb)

    sensor = {"shape": (110, 130), "top": 6, "left": 4}
    np.save("side.npy", project_image(SCENE[..., 0], **sensor))
    options = {
        "mask_wavelength_nm": WAVELENGTHS_NM[0],
        "step": STEP,
        "side_image": Path("side.npy"),
    }
    external = read_measurement(render_frame(**sensor), project_image(MASK, **sensor), **options)
    np.testing.assert_allclose(external.side_image, SCENE[..., 0], atol=1e-3)
    with pytest.raises(FormatError, match="one array of 96 x 104 pixels"):
        read_measurement(render_frame(), MASK, side_image=Path("side.npy"))


def test_sensing_matrix_is_not_a_mask():
    np.save("y.npy", np.ones(2000))
    savemat("H.mat", {"H": random_array((2000, 40000), density=1e-5, format="csc", rng=0)})
    result = run_cli("replay", "y.npy", "--mask", "H.mat", "--wavelengths", "nm.txt")
    assert "a sparse sensing matrix, not a mask" in result.err


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("--crop", "1,2"), "--crop must be TOP:BOTTOM,LEFT:RIGHT"),
        (("--crop", "0:500,0:9"), "within the frame, 0:96,0:114"),
        (("--raw-shape", "640x480"), "--raw-shape must be ROWS,COLUMNS"),
        (("--mask-wavelength", 500), "images of the whole sensor"),
        (("--bands", 7), "--bands has 7 bands"),
        (("--gamma", "log"), "--gamma must be"),
        (("--step", "nan"), "--step must be"),
        (("--fps", 5), "takes --fps"),
    ],
)
def test_invalid_option_prints_one_error(arguments, expected_message):
    result = run_replay(render_frame(), MASK, *arguments)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert expected_message in result.err
