"""Spiking neurons, on SpikingJelly. Every call starts at zero potential, so calls are stateless."""

import logging

import torch
from spikingjelly.activation_based import neuron, surrogate
from torch import Tensor, nn
from typing_extensions import override

# SpikingJelly registers GPU kernels on first use, and torch then warns if Triton is absent.
logging.getLogger("torch._library.triton").setLevel(logging.ERROR)


class Lif(nn.Module):
    """Leaky integrate-and-fire neurons. The batch axis holds `step_count` consecutive time steps.

    With `is_graded` they are membrane-potential (MP) neurons, whose spikes carry the potential.
    """

    def __init__(self, step_count: int, is_graded: bool = False) -> None:
        super().__init__()
        self.step_count, self.is_graded = step_count, is_graded
        self.node = neuron.LIFNode(
            tau=2.0, v_threshold=0.25, surrogate_function=surrogate.ATan(4.0), detach_reset=True
        )

    @override
    def forward(self, currents: Tensor) -> Tensor:
        potential, outputs = currents.new_zeros(()), []
        for current in currents.chunk(self.step_count):
            (spikes,), (next_potential,) = self.node.single_step_functional_forward(
                (current,), (potential,)
            )
            if self.is_graded:
                spikes = spikes * (potential + (current - potential) / self.node.tau)
            outputs.append(spikes)
            potential = next_potential
        return torch.cat(outputs) if self.step_count > 1 else outputs[0]


class Cascade(nn.Module):
    """Integrate-and-fire neurons that encode a rounded current from `min_value` to `max_value`.

    Each channel has one neuron per bit of the magnitude. It fires if the potential reaches its bit
    weight, and passes on the remainder. Negative currents drive a second set of neurons, so small
    currents of either sign cost few spikes.
    """

    def __init__(self, min_value: int, max_value: int) -> None:
        super().__init__()
        self.min_value, self.max_value = min_value, max_value
        self.bit_weights = tuple(
            sign * 2**bit
            for sign, limit in ((1, max_value), (-1, -min_value))
            for bit in reversed(range(limit.bit_length()))
        )
        self.node = neuron.IFNode(v_threshold=1.0)

    def forward(self, currents: Tensor) -> Tensor:
        """Return spikes (..., neurons * channels), in the order of `bit_weights`."""
        currents = currents.clamp(self.min_value, self.max_value)
        potential, rest_potential, outputs = (
            currents + currents.sign() / 2,
            currents.new_zeros(()),
            [],
        )
        for bit_weight in self.bit_weights:
            drive = potential / bit_weight
            (spikes,), _ = self.node.single_step_functional_forward((drive,), (rest_potential,))
            potential = potential - bit_weight * spikes
            outputs.append(spikes)
        return torch.cat(outputs, -1)

    def quantize_currents(self, currents: Tensor) -> Tensor:
        """Return the integers that the spikes encode, with a straight-through gradient."""
        clamped = nn.functional.hardtanh(currents, self.min_value, self.max_value)
        return clamped.detach().round() + (clamped - clamped.detach())

    def count_spikes(self, values: Tensor) -> Tensor:
        """Return how many spikes encode `values`, with the gradient of a smooth approximation."""
        magnitudes = values.abs()
        bit_count = max(self.max_value, -self.min_value).bit_length()
        carries = sum((magnitudes.detach() / 2**bit).floor() for bit in range(1, bit_count))
        smooth_count = 0.8 * magnitudes.log1p().sum()
        return (magnitudes.detach() - carries).sum() + (smooth_count - smooth_count.detach())
