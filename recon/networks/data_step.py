"""The trained data step: a Wiener update whose variances come from the prior.

    z = c + V A' inv(A V A' + noise) (y - A c)

V holds a variance per pixel and component. The inverse is approximated as D^-1/2 P D^-1/2, where D
is the exact diagonal of A V A' and P is a filter along the rows and across the shots. Smooth
spectra make A a low-pass filter, which P inverts as far as the noise allows. A small recurrent
network estimates the noise level from the residual, so the caller need not supply it.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn
from typing_extensions import override

from recon.networks.layers import Layer
from recon.problems.cells import to_cells, to_pixels
from recon.problems.subspace import RANK, SubspaceProblem, mix_shots

MEMORY_SIZE = 16


@dataclass(frozen=True)
class StageState:
    """The state passed between stages. Images are in the layout of `recon.problems.cells`."""

    coefficients: Tensor
    deviations: Tensor
    """The prior's standard deviation of each coefficient."""
    memory: Tensor
    """(batch, MEMORY_SIZE): the recurrent state of the noise estimator."""
    evidence: Tensor
    """The update of the previous data step, in units of `deviations`."""
    features: tuple[Tensor, ...] = ()
    """The previous prior's features at each scale."""

    @classmethod
    def from_problem(cls, problem: SubspaceProblem, deviations: Tensor) -> Self:
        """Create the initial state, with the same `deviations` (4 * RANK,) in every cell."""
        estimate = problem.compute_initial_estimate()
        memory = problem.frames.new_zeros(len(estimate), MEMORY_SIZE)
        return cls(estimate, deviations.to(estimate.dtype).expand_as(estimate), memory, estimate)

    def add_to_features(self, scale_index: int, layer: Layer, images: Tensor) -> Tensor:
        """Return `layer(images)` plus the previous prior's features at `scale_index`, if any."""
        if not self.features:
            return layer(images)
        return layer.forward_add(self.features[scale_index], images)


class DataStepContext:
    """The precomputed quantities that all data steps of one problem share."""

    def __init__(self, problem: SubspaceProblem) -> None:
        self.problem = problem
        self.fft_size = 2 * next_fast_len(problem.frames.shape[3] // 2 + 4, real=True)
        tap_power = problem.compute_tap_power(self.fft_size)
        eigenvalues = problem.shot_count**0.5 * problem.shot_eigenvalues[..., None, None, None]
        self.signal_power = eigenvalues * tap_power[:, None, None]
        """(batch, shot eigenvectors, 1, frequencies, RANK): the power of each component."""
        signal = tap_power[..., :3].mean(2)
        zones = torch.stack(
            [signal / (signal + 3), signal / (signal + 0.3) ** 2, 1 / (signal + 0.03)], 2
        )
        normalized_zones = zones / (self.fft_size * zones.sum(1, keepdim=True))
        self.zone_weights = normalized_zones.repeat_interleave(2, 1)
        """Average a power spectrum over frequencies of high, medium and low signal power."""
        self._sampled_rows = slice(None, None, problem.frames.shape[2] // 128 * 2 + 1)
        valid_fraction = problem.valid[:, :, self._sampled_rows].mean((1, 3))[:, None]
        total = valid_fraction.sum(2, keepdim=True).clamp(min=1e-6)
        self._row_weights = valid_fraction / (4 * total)
        sizes = problem.shot_count, problem.band_count / 28, problem.step / 2
        log_sizes = [signal.new_full((len(signal),), math.log(size)) for size in sizes]
        self.geometry_features = torch.stack([*log_sizes, problem.shot_eigenvalues[:, -1].log()], 1)
        self._gap_weights = None
        if not problem.is_complete:
            self._gap_weights = (1 - problem.valid) / (self._sum_neighbours(problem.valid) + 0.25)

    def _sum_neighbours(self, frames: Tensor) -> Tensor:
        step = self.problem.step
        return frames.roll(step, 3) + frames.roll(-step, 3)

    def compute_residual(self, coefficients: Tensor) -> Tensor:
        """Return y - A c, shape (batch, shots, H, W').

        An invalid reading takes the residual of its neighbours, because a zero would ring in P.
        """
        problem = self.problem
        residual = (problem.frames - problem.forward(to_pixels(coefficients))) * problem.valid
        if self._gap_weights is None:
            return residual
        return residual.addcmul(self._sum_neighbours(residual), self._gap_weights)

    def compute_zone_powers(self, residual_fft: Tensor) -> Tensor:
        """Return the log power (batch, 3) of `residual_fft` in each zone, averaged over rows."""
        sampled = residual_fft.detach()[:, :, self._sampled_rows]
        power = torch.view_as_real(sampled).flatten(3).square()
        return (self._row_weights @ (power.mean(1) @ self.zone_weights).add_(1e-6).log_())[:, 0]


class DataStep(nn.Module):
    """The data update of one stage. Its parameters stay float32 at any precision."""

    def __init__(self) -> None:
        super().__init__()
        self.log_variances = nn.Parameter(-2 * torch.log1p(2 * torch.arange(RANK)))
        self.noise_floor = nn.Linear(MEMORY_SIZE, 1)
        self.memory_update = nn.Linear(MEMORY_SIZE + 7, MEMORY_SIZE)
        self.filter_head = nn.Linear(MEMORY_SIZE + 7, 2)
        for layer in (self.noise_floor, self.filter_head):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    @override
    def forward(self, context: DataStepContext, state: StageState) -> StageState:
        problem = context.problem
        diagonal = problem.compute_reading_variance(state.deviations)
        weights = (diagonal + (self.noise_floor(state.memory) - 3).exp()[..., None, None]).rsqrt()
        residual = weights * context.compute_residual(state.coefficients)
        mixed = mix_shots(problem.shot_eigenvectors.mT, residual)
        residual_fft = torch.fft.rfft(mixed, context.fft_size)

        zone_powers = context.compute_zone_powers(residual_fft)
        features = torch.cat([zone_powers, context.geometry_features], 1)
        memory = self.memory_update(torch.cat([state.memory, features], 1)).tanh()
        filter_parameters = self.filter_head(torch.cat([memory, features], 1)).clamp(-6, 6).exp()
        gain, noise = filter_parameters.view(-1, 2, 1, 1, 1).unbind(1)
        signal = context.signal_power @ self.log_variances.softmax(0)
        response = gain / signal.add(noise, alpha=0.2 * problem.shot_count**0.5)
        filtered = torch.fft.irfft(residual_fft * response, context.fft_size)
        whitened = mix_shots(problem.shot_eigenvectors, filtered)[..., : weights.shape[3]] * weights

        evidence = to_cells(problem.adjoint(whitened)) * state.deviations
        coefficients = state.coefficients.addcmul(evidence, state.deviations)
        return replace(state, coefficients=coefficients, evidence=evidence, memory=memory)


def count_data_step_multiply_adds(problem: SubspaceProblem) -> float:
    """Return the multiply-adds of one data step: row filters, elementwise products and two FFTs."""
    shot_count, tap_count = problem.shot_count, problem.band_count * RANK
    pixel_count = len(problem.frames) * problem.padded_shape.numel()
    filters = pixel_count * (2 * shot_count + 1 / RANK) * tap_count
    transforms = problem.frames.numel() * (2 * math.log2(problem.frames.shape[3]) + 4 * shot_count)
    return filters + 6 * shot_count * pixel_count * RANK + transforms
