"""Spikes packed in bytes: the fused neuron updates that produce them, and their convolution."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from recon.inference.onednn import Int8Kernel, Pair
from recon.inference.quantization import ROUNDING_OFFSET, extract_low_bytes
from recon.networks.neurons import Cascade, Lif


def fire_lif(neurons: Lif, currents: Tensor) -> Tensor:
    """Return the int8 spikes of `neurons` for `currents` (time steps * batch, H, W, C).

    Potentials are kept multiplied by tau, which saves one pass over memory.
    """
    tau, step_currents = neurons.node.tau, currents.chunk(neurons.step_count)
    spikes = torch.empty_like(currents, dtype=torch.int8, memory_format=torch.contiguous_format)
    potential, fired = step_currents[0], torch.empty_like(step_currents[0])
    for step_index, output in enumerate(spikes.chunk(neurons.step_count)):
        if step_index:
            reset = torch.addcmul(potential, potential, fired, value=-1)
            potential = torch.add(step_currents[step_index], reset, alpha=1 - 1 / tau, out=reset)
        output.copy_(torch.ge(potential, tau * neurons.node.v_threshold, out=fired))
    return spikes


def fire_cascade(neurons: Cascade, currents: Tensor, inverse_unit: Tensor) -> Tensor:
    """Return the rounded currents as int8. Each set bit of a magnitude is one spike."""
    scaled = torch.addcmul(inverse_unit.new_full((1,), ROUNDING_OFFSET), currents, inverse_unit)
    scaled.clamp_(ROUNDING_OFFSET + neurons.min_value, ROUNDING_OFFSET + neurons.max_value)
    return extract_low_bytes(scaled).view(torch.int8)


def count_spikes(magnitudes: Tensor) -> int:
    """Return the number of set bits in non-negative int8 `magnitudes`."""
    flat = magnitudes.flatten().cpu().numpy()
    words, remainder = np.split(flat, [len(flat) // 8 * 8])
    parts = words.view(np.uint64), remainder
    return sum(int(np.bitwise_count(part).sum(dtype=np.uint32)) for part in parts)


class SpikeKernel:
    """Convolves int8 spikes (batch, H, W, C) to `dtype`, with 8-bit weights if `int8`.

    Convolving a byte equals convolving each of its bits with the kernel times the bit's weight.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        stride: Pair,
        padding: Pair,
        groups: int,
        dtype: torch.dtype,
        int8: bool,
    ) -> None:
        self._geometry, self._dtype = (stride, padding, (1, 1), groups), dtype
        self._int8_kernel = Int8Kernel(weight, bias, stride, padding, groups) if int8 else None
        self._weight = weight.to(dtype).contiguous(memory_format=torch.channels_last)
        self._bias = bias.to(dtype)

    def __call__(self, spikes: Tensor, min_value: int = 0, relu: bool = False) -> Tensor:
        """Return the convolution of `spikes`, which are at least `min_value`; channels last."""
        planes = spikes.permute(0, 3, 1, 2)
        if self._int8_kernel:
            planes = (planes - min_value if min_value else planes).view(torch.uint8)
            activation = "relu" if relu else "none"
            result = self._int8_kernel.convolve(planes, self._dtype, 1.0, -min_value, activation)
        else:
            result = F.conv2d(planes.to(self._dtype), self._weight, self._bias, *self._geometry)
            result = result.relu_() if relu else result
        return result.permute(0, 2, 3, 1)
