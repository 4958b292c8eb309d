"""Spectral bases."""

import math

import torch
from torch import Tensor


def create_cosine_basis(band_count: int, term_count: int, device: torch.device) -> Tensor:
    """Return the DCT-II basis, shape (band_count, term_count), with unit amplitude.

    Term 0 is constant. Terms of order `band_count` or higher are zero.
    """
    orders = torch.arange(term_count, device=device)
    positions = (torch.arange(band_count, device=device) + 0.5) / band_count
    return torch.cos(math.pi * positions[:, None] * orders) * (orders < band_count)
