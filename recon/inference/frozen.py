"""The inference form of a trained network: weights folded and cast once, operations counted."""

import torch
from torch import Tensor, nn
from typing_extensions import override

from recon.energy import active_operation_count
from recon.hardware import choose_precision
from recon.inference.onednn import FusedKernel, Int8Kernel, has_fused_conv
from recon.inference.quantization import quantize_images
from recon.networks.layers import Conv, Layer, convolve


class FrozenConv(Layer):
    """Computes `layer`, whose inputs are real-valued, in `dtype` with public torch operators."""

    def __init__(self, layer: Conv, dtype: torch.dtype) -> None:
        super().__init__()
        weight, bias = layer.fold_weights()
        self._weight = weight.to(dtype).contiguous(memory_format=torch.channels_last)
        self._bias, self._stride, self._fan_out = bias.to(dtype), layer.stride[0], layer.fan_out
        self._neurons = getattr(layer, "neurons", nn.Identity())

    @override
    def forward(self, images: Tensor) -> Tensor:
        self._count_operations(images)
        return convolve(self._neurons(images), self._weight, self._bias, self._stride)

    def _count_operations(self, images: Tensor) -> None:
        active_operation_count.get().multiply_adds += images.numel() * self._fan_out


class FusedConv(FrozenConv):
    """Computes `layer` on oneDNN, fused with the ReLU or addition that follows it."""

    def __init__(self, layer: Conv, dtype: torch.dtype) -> None:
        super().__init__(layer, dtype)
        stride, padding = (self._stride,) * 2, ((layer.kernel_size[0] - 1) // 2,) * 2
        self._geometry = stride, padding, layer.groups
        self._kernel = FusedKernel(self._weight, self._bias, *self._geometry)

    @override
    def forward(self, images: Tensor, activation: str = "none") -> Tensor:
        self._count_operations(images)
        return self._kernel.convolve(images.permute(0, 3, 1, 2), activation).permute(0, 2, 3, 1)

    @override
    def forward_relu(self, images: Tensor) -> Tensor:
        return self.forward(images, "relu")

    @override
    def forward_add(self, base: Tensor, images: Tensor) -> Tensor:
        self._count_operations(images)
        total = self._kernel.convolve_add(base.permute(0, 3, 1, 2), images.permute(0, 3, 1, 2))
        return total.permute(0, 2, 3, 1)


class Int8Conv(FusedConv):
    """Computes `layer` in 8 bits, and in float32 on images whose dynamic range needs more."""

    def __init__(self, layer: Conv) -> None:
        super().__init__(layer, torch.float32)
        self._int8_kernel = Int8Kernel(self._weight, self._bias, *self._geometry, max_input=255)

    @override
    def forward(self, images: Tensor, activation: str = "none") -> Tensor:
        if not (quantized := quantize_images(images)):
            return super().forward(images, activation)
        self._count_operations(images)
        values, scale, zero_point = quantized
        planes = values.permute(0, 3, 1, 2)
        planes = self._int8_kernel.convolve(planes, images.dtype, scale, zero_point, activation)
        return planes.permute(0, 2, 3, 1)

    @override
    def forward_add(self, base: Tensor, images: Tensor) -> Tensor:
        return base.add_(self.forward(images))


def freeze_network(network: nn.Module, dtype: torch.dtype, int8: bool = False) -> nn.Module:
    """Replace each convolution of `network` with its inference form, in place, and return it.

    With `int8`, convolutions of spikes use 8-bit weights, and so do those that `allow_int8`
    where `dtype` is float32.
    """
    for name, layer in list(network.requires_grad_(False).eval().named_modules()):
        if isinstance(layer, Conv):
            network.set_submodule(name, _freeze_layer(layer, dtype, int8))
    return network


def _freeze_layer(layer: Conv, dtype: torch.dtype, int8: bool) -> Layer:
    if hasattr(layer, "neurons"):
        # Imported here because only spiking layers need SpikingJelly.
        from recon.inference.frozen_spiking import freeze_spiking_layer

        return freeze_spiking_layer(layer, dtype, int8) or FrozenConv(layer, dtype)
    device = layer.weight.device
    if int8 and layer.allow_int8 and dtype == torch.float32 and has_fused_conv(device):
        return Int8Conv(layer)
    # oneDNN cannot emulate bfloat16 on every CPU.
    is_native_dtype = dtype in (torch.float32, choose_precision(device))
    return (FusedConv if has_fused_conv(device) and is_native_dtype else FrozenConv)(layer, dtype)
