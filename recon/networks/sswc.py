"""The spiking spectral-weighting convolution (SSWC) of SSWR-Net."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from typing_extensions import override

from recon.networks.layers import Conv, convolve, shuffle_pixels, unshuffle_pixels


class Sswc(Conv):
    """conv(scale * neurons(x) + shift), with the spikes zero-padded.

    The weighting folds into the kernel, whose input is then binary and needs only additions. With
    `is_shuffled` the layer runs between a pixel shuffle and its inverse, so it maps
    4 * `in_channels` to 4 * `out_channels`.
    """

    def __init__(
        self,
        neurons: nn.Module,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        gain: float = 0.3,
        groups: int = 1,
        is_shuffled: bool = False,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, gain=gain, groups=groups)
        self.neurons, self.is_shuffled = neurons, is_shuffled
        self.scale = nn.Parameter(torch.ones(in_channels))
        self.shift = nn.Parameter(torch.full((in_channels,), -0.2))

    @override
    def forward(self, input: Tensor) -> Tensor:
        spikes = self.neurons(input)
        if self.training:
            return convolve(spikes, *self.fold_weights())
        return self.convolve_unfolded(spikes)

    def convolve_unfolded(self, spikes: Tensor) -> Tensor:
        """Apply the weighting and the convolution separately, as the paper defines them."""
        padding = self.kernel_size[0] // 2
        images = shuffle_pixels(spikes) if self.is_shuffled else spikes
        padded = F.pad(images, (0, 0, *[padding] * 4))
        weighted = (self.scale * padded + self.shift).permute(0, 3, 1, 2)
        result = F.conv2d(weighted, self.weight, self.bias, groups=self.groups).permute(0, 2, 3, 1)
        return unshuffle_pixels(result) if self.is_shuffled else result

    def fold_weights(self) -> tuple[Tensor, Tensor]:
        """Return the kernel and bias of one convolution that includes weighting and shuffles."""
        scale, shift = (
            parameter.view(self.groups, -1).repeat_interleave(self.out_channels // self.groups, 0)
            for parameter in (self.scale, self.shift)
        )
        weight = self.weight * scale[..., None, None]
        bias = self.bias + (self.weight.sum((2, 3)) * shift).sum(1)
        if self.is_shuffled:
            return _to_cell_kernel(weight), bias.repeat_interleave(4)
        return weight, bias


def _to_cell_kernel(weight: Tensor) -> Tensor:
    """Convert a 5 x 5 kernel on pixels to the 3 x 3 kernel on the cells of `unshuffle_pixels`."""
    padded = F.pad(weight, (1, 1, 1, 1))
    corners = [padded[..., top : top + 6, left : left + 6] for top in (1, 0) for left in (1, 0)]
    return F.pixel_unshuffle(torch.stack(corners, 1).flatten(0, 1), 2)
