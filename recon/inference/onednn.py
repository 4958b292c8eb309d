"""torch's private oneDNN operators, which no other module calls.

Their signatures can change in any torch release. Each group is therefore probed once against
`F.conv2d`; if the probe raises or its result differs, callers use the public operators.
"""

import logging
from collections.abc import Callable
from functools import cache, lru_cache, partial

import torch
from torch import Tensor
from torch.nn import functional as F

logger = logging.getLogger(__name__)

Pair = tuple[int, int]


class FusedKernel:
    """A convolution of (batch, C, H, W) tensors, fused with a following ReLU or addition.

    The optimal weight layout depends on the input shape and is cached per shape. Otherwise oneDNN
    reorders the weights on every call, which can take longer than the convolution.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor, stride: Pair, padding: Pair, groups: int
    ) -> None:
        self._bias, self._geometry = bias, (padding, stride, (1, 1), groups)
        pack = partial(torch.ops.mkldnn._reorder_convolution_weight, weight, *self._geometry)
        self._get_packed_weight = lru_cache(maxsize=4)(pack)

    def convolve(self, planes: Tensor, activation: str = "none") -> Tensor:
        """Return the convolution of `planes`, followed by `activation` ("none" or "relu")."""
        operator = torch.ops.mkldnn._convolution_pointwise.default
        return operator(*self._get_operands(planes), activation, [], "")

    def convolve_add(self, base: Tensor, planes: Tensor) -> Tensor:
        """Add the convolution of `planes` to `base` in place, and return the sum."""
        operator = torch.ops.mkldnn._convolution_pointwise_.binary
        return operator(base, *self._get_operands(planes), "add", None, None, [], None)

    def _get_operands(self, planes: Tensor) -> tuple:
        return planes, self._get_packed_weight(planes.shape), self._bias, *self._geometry


class Int8Kernel:
    """A convolution of uint8 (batch, C, H, W) tensors with weights quantized per output channel.

    The inputs stand for `scale` * (byte - `zero_point`), and no byte exceeds `max_input`. AVX2 sums
    pairs of products in 16 bits, so inputs above 127 leave 7 bits for the weights.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        stride: Pair,
        padding: Pair,
        groups: int,
        max_input: int = 127,
    ) -> None:
        if groups > 1 and weight.shape[1] % 4:  # AVX2 kernels need 4 n input channels per group.
            weight, groups = _merge_groups(weight, groups), 1
        geometry = self._geometry = stride, padding, (1, 1), groups
        max_weight = 127 if max_input <= 127 else 63
        scales = weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / max_weight
        quantized = (weight / scales[:, None, None, None]).round().to(torch.int8).contiguous()
        self._scales, self._bias = (scales, torch.zeros_like(scales, dtype=torch.long)), bias

        @lru_cache(maxsize=4)
        def pack_weight(shape: torch.Size, zero_point: int) -> Tensor:
            prepack = torch.ops.onednn.qconv_prepack
            return prepack(quantized, scales, 1.0, zero_point, *geometry, shape)

        self._get_packed_weight = pack_weight

    def convolve(
        self,
        planes: Tensor,
        dtype: torch.dtype,
        scale: float = 1.0,
        zero_point: int = 0,
        activation: str = "none",
    ) -> Tensor:
        """Return the convolution of `planes` in `dtype`, followed by `activation`."""
        inputs = planes, scale, zero_point, self._get_packed_weight(planes.shape, zero_point)
        return torch.ops.onednn.qconv2d_pointwise(
            *inputs, *self._scales, self._bias, *self._geometry, 1.0, 0, dtype, activation, [], ""
        )


def has_fused_conv(device: torch.device) -> bool:
    """Return whether `FusedKernel` works on `device`."""
    return device.type == "cpu" and _run_probe(_probe_fused_conv)


def has_int8_conv(device: torch.device) -> bool:
    """Return whether `Int8Kernel` works on `device`."""
    return device.type == "cpu" and _run_probe(_probe_int8_conv)


def has_native_bfloat16() -> bool:
    """Return whether the CPU and oneDNN compute in bfloat16 without emulation."""
    return _run_probe(_probe_bfloat16)


@cache
def _run_probe(probe: Callable[[], bool]) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (is_x86 and torch.backends.mkldnn.is_available()):
        return False
    try:
        with torch.inference_mode():
            is_supported = bool(probe())
    except (AttributeError, RuntimeError, TypeError) as error:
        logger.info("%s failed in torch %s: %s", probe.__name__, torch.__version__, error)
        return False
    logger.debug("%s: %s", probe.__name__, is_supported)
    return is_supported


def _probe_bfloat16() -> bool:
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.cpu.get_capabilities().get("avx512_bf16", False)
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def _probe_fused_conv() -> bool:
    planes, weight, bias, expected = _create_probe_problem()
    kernel = FusedKernel(weight, bias, (1, 1), (1, 1), 1)
    rectified, total = kernel.convolve(planes, "relu"), kernel.convolve_add(planes.clone(), planes)
    return torch.allclose(rectified, expected.relu(), atol=1e-3) and torch.allclose(
        total, expected + planes, atol=1e-3
    )


def _probe_int8_conv() -> bool:
    planes, weight, bias, expected = _create_probe_problem()
    kernel = Int8Kernel(weight, bias, (1, 1), (1, 1), 1)
    actual = kernel.convolve(2 * planes.byte() + 64, torch.float32, 0.5, 64, "relu")
    return torch.allclose(actual, expected.relu(), atol=0.1)


def _create_probe_problem() -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return binary inputs, a weight, a bias and their convolution, using no random state."""
    values = torch.arange(8 * 8 * 9, dtype=torch.float32, device="cpu").square().sin()
    weight = values.view(8, 8, 3, 3).contiguous(memory_format=torch.channels_last)
    planes = (values.view(1, 8, 9, 8) > 0).float().permute(0, 3, 1, 2)
    return planes, weight, values[:8], F.conv2d(planes, weight, values[:8], padding=1)


def _merge_groups(weight: Tensor, groups: int) -> Tensor:
    """Return the block-diagonal weight of the equivalent convolution with one group."""
    dense = torch.block_diag(*weight.flatten(1).chunk(groups))
    return dense.unflatten(1, (-1, *weight.shape[2:]))
