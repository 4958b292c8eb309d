"""Plausible cubes from colour photographs, which add spatial variety to a few measured scenes."""

import numpy as np
import torch

from recon.training.spectral_augmentation import GRID_NM

_PALETTE_SIZE = 48


def lift_photograph(
    rng: np.random.Generator, linear_rgb: np.ndarray, spectra: np.ndarray, device: torch.device
) -> torch.Tensor:
    """Return a cube (H, W, bands) on GRID_NM whose colours are `linear_rgb` (H, W, 3).

    Each pixel mixes those of a random subset of `spectra` (count, bands) that resemble its
    chromaticity. Smooth primaries then supply the remaining colour difference.
    """
    centres_nm = rng.normal((605, 540, 460), 8)
    log_responses = -0.5 * ((GRID_NM[:, None] - centres_nm) / 29) ** 2
    subset = spectra[rng.integers(len(spectra), size=_PALETTE_SIZE)]
    image, palette, logits = (
        torch.as_tensor(array, dtype=torch.float32, device=device)
        for array in (linear_rgb, subset, log_responses)
    )
    sensitivities, primaries = logits.softmax(0), logits.softmax(1).T
    palette = palette / (palette @ sensitivities).mean(1, keepdim=True).clamp(min=1e-3)
    luminance = image.mean(2, keepdim=True)
    distances = torch.cdist((image + 0.004) / (luminance + 0.004), (palette @ sensitivities)[None])
    cube = luminance * ((distances.square() / -0.06).softmax(2) @ palette)
    correction = torch.linalg.solve(primaries @ sensitivities, primaries)
    return (cube + (image - cube @ sensitivities) @ correction).relu()
