"""Layers on channels-last images (batch, H, W, channels), computed in the dtype of their input."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from typing_extensions import override


class Layer(nn.Module):
    """A layer with methods for the two operations that its inference form can fuse with it."""

    def forward_relu(self, images: Tensor) -> Tensor:
        """Return the output after a ReLU."""
        return self(images).relu_()

    def forward_add(self, base: Tensor, images: Tensor) -> Tensor:
        """Return the output plus `base`, which may be overwritten."""
        return self(images).add_(base)


class Conv(nn.Conv2d, Layer):
    """A convolution initialized so that its output RMS is `gain` times its input RMS."""

    bias: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        gain: float = 1,
        groups: int = 1,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, groups=groups)
        nn.init.normal_(self.weight, std=gain / self.weight[0].numel() ** 0.5)
        nn.init.zeros_(self.bias)
        self.weight.data = self.weight.data.contiguous(memory_format=torch.channels_last)
        self.uses_muon = gain > 0.1 and groups == 1
        """Whether Muon trains the weight. Low-gain output layers and grouped layers use Adam."""
        self.fan_out = out_channels * kernel_size**2 / (groups * stride**2)
        """The number of weights that multiply each input value."""
        self.allow_int8 = False
        """Whether inference may quantize the layer's real-valued input and weights to 8 bits."""

    @override
    def forward(self, input: Tensor) -> Tensor:
        return convolve(input, *self.fold_weights(), self.stride[0])

    # Not in place: outputs are views, and autograd copies a view on each in-place modification.
    @override
    def forward_relu(self, images: Tensor) -> Tensor:
        return self(images).relu()

    @override
    def forward_add(self, base: Tensor, images: Tensor) -> Tensor:
        return self(images) + base

    def fold_weights(self) -> tuple[Tensor, Tensor]:
        """Return the effective kernel and bias, with any per-channel scaling folded in."""
        return self.weight, self.bias


def convolve(images: Tensor, weight: Tensor, bias: Tensor, stride: int = 1) -> Tensor:
    """Convolve `images` with zero padding; grouped if `weight` has fewer input channels."""
    weight, bias = weight.to(images.dtype), bias.to(images.dtype)
    size, groups = weight.shape[3], images.shape[3] // weight.shape[1]
    if size == groups == 1:
        return F.linear(images, weight.flatten(1), bias)
    planes = F.conv2d(images.permute(0, 3, 1, 2), weight, bias, stride, (size - 1) // 2, 1, groups)
    return planes.permute(0, 2, 3, 1)


def upsample_add_relu(fine: Tensor, coarse: Tensor) -> Tensor:
    """Return relu(`fine` + `coarse` upsampled by 2)."""
    planes = F.interpolate(coarse.permute(0, 3, 1, 2), scale_factor=2)
    return planes.add_(fine.permute(0, 3, 1, 2)).relu_().permute(0, 2, 3, 1)


def shuffle_pixels(images: Tensor) -> Tensor:
    """Rearrange (batch, H, W, 4 C) to (batch, 2 H, 2 W, C)."""
    return F.pixel_shuffle(images.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)


def unshuffle_pixels(images: Tensor) -> Tensor:
    """Rearrange (batch, 2 H, 2 W, C) to (batch, H, W, 4 C)."""
    return F.pixel_unshuffle(images.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
