"""Weights files. `python -m tests.recon.test_weights` prints a new `EXPECTED_PSNR_DB`."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy import ndimage

from recon import DESIGNS, MaskDesigner, Reconstructor
from recon.metrics import psnr
from recon.model_registry import MODELS, get_shipped_weights_path
from recon.physics.forward import measure
from recon.weights import load_weights, serialize_weights
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths

EXPECTED_PSNR_DB = {
    "adaptive": 27.07,
    "ann": 25.53,
    "ann-large": 25.99,
    "learned": 26.71,
    "rnd": 22.12,
    "snn": 25.18,
    "sswr": 19.68,
    "sswr-t1": 19.13,
    "sswr-twin": 19.12,
}
TOLERANCE_DB = 0.5
FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")


def list_shipped_weights():
    directory = get_shipped_weights_path("ann").parent
    return sorted(path.stem for path in directory.glob("*.safetensors"))


def score_weights(name):
    """Return the PSNR on a noisy, textured scene: one shot, or two for a mask design."""
    rng, shape, wavelengths_nm = np.random.default_rng(0), (64, 128), make_wavelengths(28)
    texture = ndimage.gaussian_filter(rng.normal(size=shape), 2)
    cube = make_blob_cube(*shape, 28, seed=3) * (0.7 + texture).clip(0.1, 1.3)[..., None]

    def acquire_frame(mask):
        frame = measure(cube, mask[None], 2)[0]
        return frame + rng.normal(0, 0.03, frame.shape)

    options = {"wavelengths_nm": wavelengths_nm, "step": 2}
    if name in DESIGNS:
        designer, frames, masks = MaskDesigner(name, shape=shape, **options), [], []
        for _ in range(2):
            masks.append(designer.next_mask(frames, masks))
            frames.append(acquire_frame(masks[-1]))
        reconstruct = Reconstructor("ann", refine=False, **options)
    else:
        masks = make_half_open_masks(1, *shape)
        frames = [acquire_frame(masks[0])]
        backend = name if name in MODELS else name.rsplit("-", 1)[0]
        reconstruct = Reconstructor(backend, weights=name, **options)
    return psnr(reconstruct(frames, masks), cube)


@pytest.mark.parametrize("name", list_shipped_weights())
def test_shipped_weights_reach_their_quality_floor(name):
    assert score_weights(name) >= EXPECTED_PSNR_DB[name] - TOLERANCE_DB


def test_format_1_weights_give_the_stored_cube():
    with np.load(FIXTURE_DIRECTORY / "format-1-ann-result.npz") as stored:
        reconstruct = Reconstructor(
            "ann",
            wavelengths_nm=stored["wavelengths_nm"],
            step=2,
            weights=FIXTURE_DIRECTORY / "format-1-ann.safetensors",
            precision="float32",
        )
        cube = reconstruct(stored["frames"], stored["masks"])
        np.testing.assert_allclose(cube, stored["cube"], atol=1e-4)


@pytest.mark.parametrize("model", ["ann", "adaptive"])
def test_format_1_tensor_names_survive_a_round_trip(model):
    path = FIXTURE_DIRECTORY / f"format-1-{model}.safetensors"
    weights = load_weights(model, path)
    rewritten = safetensors.torch.load(serialize_weights(weights.network, weights.card))
    torch.testing.assert_close(rewritten, safetensors.torch.load_file(path), atol=0, rtol=0)


if __name__ == "__main__":
    for weights_name in list_shipped_weights():
        print(f'    "{weights_name}": {score_weights(weights_name):.2f},')
