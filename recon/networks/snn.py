"""`snn`: the unfolded network, with spikes as the input of every inner convolution of its priors.

One binary neuron per channel loses too much information, so each channel has several that encode
its value in binary. The high bits rarely fire, and keep bright objects in dark scenes from
clipping. The priors have the shape of those of `ann`, so training can start from its weights.
"""

from functools import partial

import torch
from torch import Tensor, nn
from typing_extensions import override

from recon.networks.ann import build_ann
from recon.networks.layers import Conv, convolve
from recon.networks.neurons import Cascade
from recon.networks.unfolded import Unfolded

MAX_MAGNITUDE_BITS = 6
"""The 8-bit inference form holds no more, together with a sign."""
_UNIT_PER_RMS = 0.5


class CascadeConv(Conv):
    """An SSWC whose weighting is each neuron's bit weight times exp(`log_unit`) of its channel."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        gain: float = 1,
        is_signed: bool = False,
        magnitude_bits: int | None = MAX_MAGNITUDE_BITS,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, gain)
        self.neurons = Cascade(*_get_value_range(kernel_size, is_signed, magnitude_bits))
        self.log_unit = nn.Parameter(torch.full((in_channels,), torch.nan))
        """The log quantization step of each channel; NaN until `fit_unit` has run."""
        self._spike_additions: Tensor | None = None

    @override
    def forward(self, input: Tensor) -> Tensor:
        currents = input * (-self.log_unit).exp()
        weight, bias = self.fold_weights()
        if self.training:  # The same sum as below, with one convolution for all bits.
            values = self.neurons.quantize_currents(currents)
            self._spike_additions = self.fan_out * self.neurons.count_spikes(values)
            return convolve(values.to(input.dtype), weight, bias, self.stride[0])
        weights = torch.cat([bit_weight * weight for bit_weight in self.neurons.bit_weights], 1)
        return convolve(self.neurons(currents).to(input.dtype), weights, bias, self.stride[0])

    def pop_spike_additions(self) -> Tensor:
        """Return and clear the synaptic additions of the latest call in training mode."""
        additions, self._spike_additions = self._spike_additions, None
        assert additions is not None
        return additions

    def fold_weights(self) -> tuple[Tensor, Tensor]:
        """Return the kernel and bias for a bit weight of 1."""
        return self.weight * self.log_unit.exp()[:, None, None], self.bias

    @torch.no_grad()
    def fit_unit(self, inputs: Tensor) -> None:
        """Set `log_unit` from the RMS of each channel of `inputs` (..., channels).

        The step of least quantization error is several times smaller, and clips on other scenes.
        """
        rms = inputs.flatten(0, -2).float().square().mean(0).sqrt()
        self.log_unit.copy_((_UNIT_PER_RMS * (rms + 0.1 * rms.mean() + 1e-6)).log())


def build_snn(stages: int, fine: int, coarse: int, magnitude_bits: int | None = None) -> Unfolded:
    """Build an untrained `snn` with `fine` and `coarse` channels and `magnitude_bits` per value."""
    positive_conv = partial(CascadeConv, magnitude_bits=magnitude_bits)
    signed_conv = partial(positive_conv, is_signed=True)
    return build_ann(stages, fine, coarse, signed_conv=signed_conv, positive_conv=positive_conv)


def _get_value_range(kernel_size: int, is_signed: bool, bit_count: int | None) -> tuple[int, int]:
    if bit_count is None:  # The range of weights files whose card states no `magnitude_bits`.
        level_count = 8 if kernel_size >= 3 else 16
        return (-level_count // 2, level_count // 2 - 1) if is_signed else (0, level_count - 1)
    if not 1 <= bit_count <= MAX_MAGNITUDE_BITS:
        raise ValueError(f"magnitude_bits must be 1 to {MAX_MAGNITUDE_BITS}, got {bit_count}")
    return -is_signed * (2**bit_count - 1), 2**bit_count - 1
