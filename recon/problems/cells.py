"""Space-to-depth layout for a half-resolution, channels-last network.

Cells have shape (..., H / 2, W / 2, 4 * C). The last axis is ordered (row, column, channel) within
each 2 x 2 block of pixels.
"""

import torch
from torch import Tensor


def to_cells(pixels: Tensor) -> Tensor:
    """Convert `pixels` (..., H, W, C) to cells (..., H / 2, W / 2, 4 * C)."""
    pairs = pixels.reshape(*pixels.shape[:-3], -1, 2, pixels.shape[-2] // 2, 2 * pixels.shape[-1])
    return torch.cat(pairs.unbind(-3), -1)


def to_pixels(cells: Tensor) -> Tensor:
    """Convert `cells` (..., H / 2, W / 2, 4 * C) to pixels (..., H, W, C)."""
    *batch_shape, row_count, column_count, _ = cells.shape
    pairs = torch.stack(cells.chunk(2, -1), -3)
    return pairs.view(*batch_shape, 2 * row_count, 2 * column_count, -1)
