"""The inference forms of the spiking layers."""

import torch
from torch import Tensor
from typing_extensions import override

from recon.energy import active_operation_count
from recon.inference.spikes import SpikeKernel, count_spikes, fire_cascade, fire_lif
from recon.networks.layers import Conv, Layer
from recon.networks.neurons import Cascade, Lif
from recon.networks.snn import CascadeConv
from recon.networks.sswc import Sswc


class FrozenSswc(Layer):
    """Computes an `Sswc` layer whose neurons are binary LIF neurons."""

    def __init__(self, layer: Sswc, dtype: torch.dtype, int8: bool) -> None:
        super().__init__()
        weight, bias = layer.fold_weights()
        assert isinstance(layer.neurons, Lif)
        padding = (weight.shape[3] // 2,) * 2
        self._kernel = SpikeKernel(weight, bias, (1, 1), padding, layer.groups, dtype, int8)
        self._neurons, self._fan_out = layer.neurons, layer.fan_out

    @override
    def forward(self, currents: Tensor) -> Tensor:
        spikes, operations = fire_lif(self._neurons, currents), active_operation_count.get()
        operations.multiply_adds += spikes.numel()  # One leak multiplication per neuron.
        operations.adds += spikes.numel() + count_spikes(spikes) * self._fan_out
        return self._kernel(spikes)


class FrozenCascadeConv(Layer):
    """Computes a `CascadeConv` layer, with the spikes of each value packed into one byte."""

    def __init__(self, layer: CascadeConv, dtype: torch.dtype, int8: bool) -> None:
        super().__init__()
        weight, bias = layer.fold_weights()
        stride, padding = (layer.stride[0],) * 2, ((weight.shape[3] - 1) // 2,) * 2
        self._kernel = SpikeKernel(weight, bias, stride, padding, 1, dtype, int8)
        self._inverse_unit = (-layer.log_unit).exp()
        self._neurons: Cascade = layer.neurons
        self._fan_out = layer.fan_out

    @override
    def forward_relu(self, images: Tensor) -> Tensor:
        return self.forward(images, relu=True)

    @override
    def forward(self, currents: Tensor, relu: bool = False) -> Tensor:
        spikes = fire_cascade(self._neurons, currents, self._inverse_unit)
        operations = active_operation_count.get()
        operations.multiply_adds += currents.numel()
        neuron_count = spikes.numel() * len(self._neurons.bit_weights)
        magnitudes = spikes.abs() if self._neurons.min_value else spikes
        operations.adds += 2 * neuron_count + count_spikes(magnitudes) * self._fan_out
        return self._kernel(spikes, self._neurons.min_value, relu)


def freeze_spiking_layer(layer: Conv, dtype: torch.dtype, int8: bool) -> Layer | None:
    """Return the inference form of `layer`, or None unless its neurons output only 0 and 1."""
    if isinstance(layer, CascadeConv):
        return FrozenCascadeConv(layer, dtype, int8)
    if isinstance(layer, Sswc) and isinstance(layer.neurons, Lif) and not layer.neurons.is_graded:
        return FrozenSswc(layer, dtype, int8)
    return None
