import numpy as np
import pytest
from scipy import ndimage

from recon import ReconError, Reconstructor
from recon.estimation.side_image import fit_side_image
from recon.metrics import psnr
from recon.physics.forward import measure
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths

SHAPE, BAND_COUNT = (96, 112), 16
RNG = np.random.default_rng(0)
TEXTURE = 1 + 0.9 * ndimage.gaussian_filter(RNG.normal(size=SHAPE), 1)
CUBE = (make_blob_cube(*SHAPE, BAND_COUNT) * TEXTURE.clip(0.1)[..., None]).astype(np.float32)
MASKS = make_half_open_masks(1, *SHAPE)
FRAMES = RNG.poisson(1500 * measure(CUBE, MASKS, 2)) / 1500
POSITIONS = np.linspace(0, 1, BAND_COUNT)[:, None]
RESPONSES = {
    "panchromatic": 1 - (POSITIONS - 0.6) ** 2,
    "rgb": np.exp(-0.5 * ((POSITIONS - [0.8, 0.45, 0.1]) / 0.18) ** 2),
}


def simulate_side_image(kind="panchromatic", cube=CUBE):
    """Return noisy counts with an offset and vignetting."""
    vignetting = 1 - 0.2 * np.linspace(-1, 0.6, SHAPE[1])[:, None] ** 2
    return np.random.default_rng(1).poisson(1000 * cube @ RESPONSES[kind] * vignetting) + 150.0


@pytest.fixture(scope="module")
def reconstruct():
    return Reconstructor(wavelengths_nm=make_wavelengths(BAND_COUNT), step=2)


@pytest.fixture(scope="module")
def baseline_db(reconstruct):
    return psnr(reconstruct(FRAMES, MASKS), CUBE)


def test_fit_recovers_the_responses_despite_offset_and_vignetting():
    fit = fit_side_image(simulate_side_image("rgb"), CUBE / CUBE.mean())
    expected = np.moveaxis(CUBE @ RESPONSES["rgb"], 2, 0)
    expected /= expected.mean((1, 2), keepdims=True)
    assert np.sqrt(np.mean((fit.image - expected) ** 2)) < 0.03
    assert fit.response.argmax(1).tolist() == pytest.approx(RESPONSES["rgb"].argmax(0), abs=2)


@pytest.mark.parametrize(("kind", "min_gain_db"), [("panchromatic", 3), ("rgb", 7)])
def test_side_image_with_invalid_pixels_improves_one_shot(
    reconstruct, baseline_db, kind, min_gain_db
):
    image = simulate_side_image(kind).squeeze()
    image[np.random.default_rng(2).random(SHAPE) < 0.01] = np.nan
    assert psnr(reconstruct(FRAMES, MASKS, side_image=image), CUBE) > baseline_db + min_gain_db


def test_side_image_improves_an_untrained_backend():
    reconstruct = Reconstructor("tv", wavelengths_nm=make_wavelengths(BAND_COUNT), step=2)
    fused = reconstruct(FRAMES, MASKS, side_image=simulate_side_image())
    assert psnr(fused, CUBE) > psnr(reconstruct(FRAMES, MASKS), CUBE) + 3


def test_offset_below_the_mask_resolution_is_corrected(reconstruct, baseline_db):
    image = ndimage.shift(simulate_side_image(), (0.6, -1, 0), mode="nearest")
    assert psnr(reconstruct(FRAMES, MASKS, side_image=image), CUBE) > baseline_db + 3


@pytest.mark.parametrize(
    ("transform", "expected_message"),
    [
        (lambda image: np.roll(image, 2, 0), r"offset by \+2.\d rows"),
        (lambda image: np.roll(image, -7, 1), r"and -[67].\d columns"),
        (lambda image: ndimage.rotate(image, 3, reshape=False, mode="nearest"), "rotated"),
        (np.fliplr, "not registered"),
        (np.ones_like, "not registered"),
        (lambda image: image[1:], r"shape \(96, 112\)"),
        (lambda image: image * np.nan, "0% of the pixels"),
    ],
)
def test_unusable_side_image_is_refused(reconstruct, transform, expected_message):
    with pytest.raises(ReconError, match=expected_message):
        reconstruct(FRAMES, MASKS, side_image=transform(simulate_side_image()))


@pytest.mark.parametrize("slope", [0, 0.6])
def test_featureless_scene_is_accepted_and_not_degraded(reconstruct, slope):
    ramp = 1 + slope * np.linspace(-1, 1, SHAPE[0])[:, None, None]
    cube = np.broadcast_to(ramp * (0.3 + 0.2 * POSITIONS.T), CUBE.shape).astype(np.float32)
    frames = np.random.default_rng(3).poisson(1500 * measure(cube, MASKS, 2)) / 1500
    fused = reconstruct(frames, MASKS, side_image=simulate_side_image(cube=cube))
    assert psnr(fused, cube) > min(psnr(reconstruct(frames, MASKS), cube), 42) - 0.5
