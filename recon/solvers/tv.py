"""Total-variation reconstruction on a few smooth spectral components."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from recon.physics.spectra import create_cosine_basis
from recon.solvers.range_null import RangeNullProjection
from recon.solvers.unfolding import unfold

ITERATION_COUNT = 100
PRIOR_WEIGHTS = 0.3, 0.007
"""The prior's weight in the first and the last iteration, for a cube of mean 1."""
MOMENTUM = 0.95


class TvPrior:
    """Denoises cubes (1, bands, H, W) in place, with edges shared between the components.

    Each call takes one step on the dual problem, starting from the previous call's dual variable.
    `template` (H, W) gives the size, device and dtype.
    """

    def __init__(self, band_count: int, rank: int, template: Tensor) -> None:
        self._synthesis = create_cosine_basis(band_count, rank, template.device)
        self._analysis = (self._synthesis / self._synthesis.square().sum(0)).T.contiguous()
        self._edge_weights = torch.arange(1, rank + 1, device=template.device) ** -2.0
        self._dual = template.new_zeros(2, rank, *template.shape)
        self._previous: Tensor | None = None

    def __call__(self, weight: float, momentum: float, cube: Tensor) -> Tensor:
        """Denoise `cube` with TV weight `weight`, and extrapolate by `momentum`."""
        spectra = cube[0].flatten(1)
        noisy = (self._analysis @ spectra).view_as(self._dual[0])
        vertical, horizontal = self._dual
        denoised = self._add_divergence(noisy)
        vertical[:, :-1].add_(denoised.diff(dim=1), alpha=0.24)
        horizontal[:, :, :-1].add_(denoised.diff(dim=2), alpha=0.24)
        squares = (vertical * vertical).addcmul_(horizontal, horizontal).flatten(1)
        norms = (self._edge_weights @ squares).view_as(vertical[0]).sqrt_()
        self._dual *= weight / norms.clamp_(min=weight)
        extrapolated = denoised = self._add_divergence(noisy)
        if self._previous is not None:
            extrapolated = self._previous.lerp_(denoised, 1 + momentum)
        self._previous = denoised
        return torch.mm(self._synthesis, extrapolated.flatten(1), out=spectra).view_as(cube)

    def _add_divergence(self, noisy: Tensor) -> Tensor:
        vertical, horizontal = self._dual
        denoised = (noisy + vertical).add_(horizontal)
        denoised[:, 1:] -= vertical[:, :-1]
        denoised[:, :, 1:] -= horizontal[:, :, :-1]
        return denoised


def solve_tv(frames: Tensor, masks: Tensor, spectrum: Tensor, step: int) -> Tensor:
    """Reconstruct a cube (H, W, bands) of mean about 1 and mean spectrum `spectrum` (bands,).

    `frames` has shape (shots, H, W') and `masks` (shots, 1 or bands, H, W).
    """
    gains = spectrum.clamp(min=0.1)
    data_step = RangeNullProjection(frames[None], masks[None], gains[None], step, 0.01)
    prior = TvPrior(len(gains), _choose_rank(len(masks), len(gains)), masks[0, 0])
    momenta = [MOMENTUM] * (ITERATION_COUNT - 1) + [0]
    schedule = zip(np.geomspace(*PRIOR_WEIGHTS, ITERATION_COUNT), momenta, strict=True)
    stages = ((data_step, partial(prior, weight, momentum)) for weight, momentum in schedule)
    cube = unfold(masks.new_zeros(1, len(gains), *masks.shape[2:]), stages)[0]
    return (cube * gains[:, None, None]).permute(1, 2, 0).contiguous()


def count_multiply_adds(shot_count: int, band_count: int) -> int:
    """Count the operations of `solve_tv` per pixel: data step, two projections and denoising."""
    rank = _choose_rank(shot_count, band_count)
    data_step = 4 * shot_count * band_count + shot_count**2
    return ITERATION_COUNT * (data_step + 2 * rank * band_count + 20 * rank)


def _choose_rank(shot_count: int, band_count: int) -> int:
    """Return the number of spectral components, which grows with `shot_count`."""
    return min(4 + (shot_count - 1) // 2, 10, band_count)
