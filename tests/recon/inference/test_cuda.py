import numpy as np
import pytest
import torch

from recon import BACKENDS, Reconstructor
from recon.metrics import psnr
from recon.physics.forward import measure
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    ("backend", "shot_count"),
    [*((name, 1) for name in BACKENDS), ("ann", 3), ("rnd", 2), ("tv", 3)],
)
def test_cuda_matches_cpu_psnr(backend, shot_count):
    cube, masks = make_blob_cube(64, 128, 28), make_half_open_masks(shot_count, 64, 128)
    frames = measure(cube, masks, 2)
    frames += np.random.default_rng(0).normal(0, 0.05, frames.shape)
    cpu_cube, cuda_cube = (
        Reconstructor(backend, wavelengths_nm=make_wavelengths(28), step=2, device=device)(
            frames, masks
        )
        for device in ("cpu", "cuda")
    )
    assert psnr(cuda_cube, cube) == pytest.approx(psnr(cpu_cube, cube), abs=0.5)
