from types import SimpleNamespace

import pytest
import torch

from recon import Reconstructor
from recon.inference import onednn
from recon.metrics import psnr
from recon.physics.forward import measure
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def clear_probe_cache():
    onednn._run_probe.cache_clear()
    yield
    onednn._run_probe.cache_clear()


@pytest.mark.parametrize("backend", ["ann", "snn"])
def test_public_operators_give_the_same_quality_without_private_ones(backend, monkeypatch):
    cube, masks = make_blob_cube(48, 96, 28), make_half_open_masks(1, 48, 96)

    def score_backend():
        reconstruct = Reconstructor(backend, wavelengths_nm=make_wavelengths(28), step=2)
        return psnr(reconstruct(measure(cube, masks, 2), masks), cube)

    expected_psnr = score_backend()
    onednn._run_probe.cache_clear()
    for namespace in ("mkldnn", "onednn"):
        monkeypatch.setattr(torch.ops, namespace, SimpleNamespace())
    assert not (onednn.has_fused_conv(CPU) or onednn.has_int8_conv(CPU))
    assert not onednn.has_native_bfloat16()
    assert score_backend() == pytest.approx(expected_psnr, abs=0.4)


def test_probe_rejects_an_operator_with_a_different_result(monkeypatch):
    monkeypatch.setattr(onednn.FusedKernel, "convolve_add", lambda self, base, planes: base)
    assert not onednn.has_fused_conv(CPU)


@pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs an x86 CPU"
)
def test_probes_pass_without_consuming_random_state():
    random_state = torch.get_rng_state()
    assert onednn.has_fused_conv(CPU) and onednn.has_int8_conv(CPU)
    assert torch.equal(torch.get_rng_state(), random_state)
