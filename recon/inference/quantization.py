"""Conversion of activations to the bytes that 8-bit convolutions take."""

from typing import NamedTuple

import torch
from torch import Tensor

ROUNDING_OFFSET = 1.5 * 2**23
"""Adding this to a float32 rounds it to an integer, which the low mantissa bits then hold."""
MAX_CREST_FACTOR = 32
"""Above this ratio of peak to RMS, one scale would leave dim regions too few levels."""


class QuantizedImages(NamedTuple):
    """Images approximated as `scale` * (`values` - `zero_point`), with uint8 `values`."""

    values: Tensor
    scale: float
    zero_point: int


def extract_low_bytes(offset_values: Tensor) -> Tensor:
    """Return the integers of `offset_values`, which include `ROUNDING_OFFSET`, modulo 256."""
    return offset_values.float().view(torch.int32).to(torch.uint8)


def quantize_images(images: Tensor) -> QuantizedImages | None:
    """Quantize float32 `images` (batch, H, W, C), or return None if 8 bits are too few."""
    minimum, maximum = (float(limit) for limit in torch.aminmax(images))
    zero_point = 128 if minimum < 0 else 0
    scale = max(maximum, -minimum) / (255 - zero_point)
    sampled_rows = images[:, ::7]
    rms = float(torch.linalg.vector_norm(sampled_rows)) / sampled_rows.numel() ** 0.5
    if not 1e-30 < 127 * scale < MAX_CREST_FACTOR * rms:
        return None
    offset = images.new_full((), ROUNDING_OFFSET + zero_point)
    values = extract_low_bytes(torch.add(offset, images, alpha=1 / scale))
    return QuantizedImages(values, scale, zero_point)
