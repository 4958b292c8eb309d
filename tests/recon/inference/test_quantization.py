import numpy as np
import pytest
import torch

from recon import Reconstructor
from recon.inference.quantization import quantize_images
from recon.metrics import psnr
from recon.physics.forward import measure
from tests.support.cubes import make_blob_cube, make_half_open_masks


@pytest.mark.parametrize("minimum", [-3.0, 0.0])
def test_quantization_rounds_to_the_nearest_level(minimum):
    images = torch.linspace(minimum, 2, 4096).view(1, 16, 16, 16)
    values, scale, zero_point = quantize_images(images)
    assert (scale * (values.float() - zero_point) - images).abs().max() <= 0.5001 * scale
    assert values.max() - values.min() > 200


@pytest.mark.parametrize("outlier", [1e3, torch.nan, torch.inf])
def test_images_beyond_the_range_of_8_bits_are_not_quantized(outlier):
    images = torch.ones(1, 64, 64, 8)
    images[0, 3, 5, 2] = outlier
    assert quantize_images(images) is None
    assert quantize_images(torch.zeros_like(images)) is None


@pytest.mark.parametrize("glint_brightness", [0, 60])
def test_default_precision_is_as_accurate_as_float32_beside_a_glint(glint_brightness):
    cube, masks = make_blob_cube(64, 192, 28), make_half_open_masks(1, 64, 192)
    cube[30:33, 20:23] += glint_brightness
    frames = measure(cube, masks, 2)
    frames += np.random.default_rng(0).normal(0, 0.005 * frames.max(), frames.shape)
    options = {"wavelengths_nm": np.linspace(450, 650, 28), "step": 2, "device": "cpu"}
    default, exact = (
        psnr(Reconstructor("ann", precision=name, **options)(frames, masks)[:, 96:], cube[:, 96:])
        for name in (None, "float32")
    )
    assert default > exact - 0.3
