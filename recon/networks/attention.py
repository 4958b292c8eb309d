"""The spatial-spectral block of RND-HRNet."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from typing_extensions import override

from recon.networks.layers import Conv

WINDOW_SIZE, HEAD_SIZE = 8, 32


class SpatialSpectralBlock(nn.Module):
    """f += Spectral(Spatial(f)), then f += FFN(LayerNorm f)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.spatial, self.spectral = _SpatialAttention(width), _SpectralAttention(width)
        self.feed_forward = nn.Sequential(
            _CastingLayerNorm(width),
            Conv(width, 4 * width, 1),
            nn.GELU(),
            Conv(4 * width, 4 * width, 3, groups=4 * width),
            nn.GELU(),
            Conv(4 * width, width, 1, gain=0.3),
        )

    @override
    def forward(self, features: Tensor) -> Tensor:
        features = self.spectral(self.spatial(features)).add_(features)
        return self.feed_forward(features).add_(features)


def count_attention_multiply_adds(width: int) -> int:
    """Return the multiply-adds per pixel of the two attention layers of one block."""
    return (WINDOW_SIZE**2 + 2 * HEAD_SIZE) * width


class _CastingLayerNorm(nn.LayerNorm):
    @override
    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(
            input, self.normalized_shape, self.weight.to(input), self.bias.to(input)
        )


class _SpatialAttention(nn.Module):
    """Half the channels pass through convolutions, and half attend within shifted windows."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.split, self.join = Conv(width, width, 1), Conv(width, width, 1)
        self.local = nn.Sequential(Conv(half, half, 3), nn.ReLU(), Conv(half, half, 3, gain=0.5))
        self.project = nn.Sequential(_CastingLayerNorm(half), Conv(half, 3 * half, 1))
        self.attended = Conv(half, half, 1, gain=0.3)
        self.mix = nn.Sequential(
            _CastingLayerNorm(half),
            Conv(half, 4 * half, 1),
            nn.GELU(),
            Conv(4 * half, half, 1, gain=0.3),
        )

    @override
    def forward(self, features: Tensor) -> Tensor:
        local, windowed = (half.contiguous() for half in self.split(features).chunk(2, 3))
        windowed = self.attended(_attend_in_windows(self.project(windowed))).add_(windowed)
        return self.join(
            torch.cat([self.local(local).add_(local), self.mix(windowed).add_(windowed)], 3)
        )


def _attend_in_windows(projections: Tensor) -> Tensor:
    """Apply attention to concatenated queries, keys and values, in half-shifted windows."""
    batch, height, width, channels = projections.shape
    shift, head_count = WINDOW_SIZE // 2, max(channels // (3 * HEAD_SIZE), 1)
    bottom, right = (-(length + shift) % WINDOW_SIZE for length in (height, width))
    padded = F.pad(projections, (0, 0, shift, right, shift, bottom))
    windows = padded.unflatten(2, (-1, WINDOW_SIZE)).unflatten(1, (-1, WINDOW_SIZE)).transpose(2, 3)
    tokens = windows.reshape(-1, WINDOW_SIZE**2, 3, head_count, channels // (3 * head_count))
    # torch's fused attention is several times slower on windows this small.
    queries, keys, values = tokens.permute(2, 0, 3, 1, 4)
    weights = (queries * queries.shape[3] ** -0.5 @ keys.mT).softmax(3)
    attended = (weights @ values).transpose(1, 2)
    images = attended.reshape(*windows.shape[:5], -1).transpose(2, 3)
    return images.reshape(batch, *padded.shape[1:3], -1)[:, shift:, shift:][:, :height, :width]


class _SpectralAttention(nn.Module):
    """Attention between channels, over the whole image."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.queries, self.keys, self.values = (Conv(width, width, 1) for _ in range(3))
        self.temperature = nn.Parameter(torch.full((width // HEAD_SIZE, 1, 1), 4.0))
        self.attended = Conv(width, width, 1, gain=0.5)
        self.position = nn.Sequential(
            Conv(width, width, 3, groups=width),
            nn.GELU(),
            Conv(width, width, 3, gain=0.5, groups=width),
        )

    @override
    def forward(self, features: Tensor) -> Tensor:
        def split_heads(images: Tensor) -> Tensor:
            return images.flatten(1, 2).unflatten(2, (-1, HEAD_SIZE)).transpose(1, 2)

        queries, keys = split_heads(self.queries(features)), split_heads(self.keys(features))
        values = self.values(features)
        norms = [
            (tensor * tensor).sum(2, keepdim=True).float().add(1e-6).sqrt()
            for tensor in (queries, keys)
        ]
        cosines = (keys.mT @ queries).float() / (norms[0] * norms[1].mT)
        weights = (self.temperature * cosines).softmax(2).to(values.dtype)
        mixed = (split_heads(values) @ weights).transpose(1, 2).reshape_as(values)
        return self.attended(mixed).add_(self.position(values))
