"""Filters on images (batch, planes, H, W), with a separate kernel for each sample."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def filter_images(images: Tensor, kernels: Tensor, padding_mode: str = "replicate") -> Tensor:
    """Correlate `images` with `kernels` (batch, 1, rows, columns), whose sides are odd."""
    rows, columns = (length // 2 for length in kernels.shape[2:])
    padded = F.pad(images.transpose(0, 1), (columns, columns, rows, rows), padding_mode)
    return F.conv2d(padded, kernels, groups=len(kernels)).transpose(0, 1)


def apply_gaussian_blur(images: Tensor, sigmas: Tensor) -> Tensor:
    """Blur `images` by `sigmas` (batch, 1, 1, 1), in pixels. A sigma may be 0."""
    if not (radius := math.ceil(3 * sigmas.max())):
        return images
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    taps = (-0.5 * (offsets / sigmas.clamp(min=1e-3)).square()).clamp(min=-30).softmax(3)
    return filter_images(filter_images(images, taps), taps.mT)


def compute_line_spread(step: int, continuity: Tensor) -> Tensor:
    """Return weights along the last axis: one column at `continuity` 0, `step` columns at 1."""
    distances = torch.arange(-(step // 2), step // 2 + 1, device=continuity.device).abs()
    uniform = (step / 2 + 0.5 - distances).clamp(max=1) / step
    return torch.lerp((distances == 0).float(), uniform, continuity)
