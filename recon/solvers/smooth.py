"""A smooth least-squares cube: the initial estimate of `rnd`.

Each iteration takes an exact line-search step down the gradient of |y - A c|^2_P, then blurs the
chrominance more than the luminance. P filters along the rows and across the shots, and whitens A's
low-pass response.
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from recon.problems.cells import to_cells, to_pixels
from recon.problems.subspace import RANK, SubspaceProblem, mix_shots
from recon.solvers.unfolding import unfold

MOMENTUM = 0.85
BLUR_STRENGTHS = 0.7, 0.2
"""Half the variance, in px^2, of the first and the last luminance blur for one shot."""
_CHROMINANCE_BLUR_FACTOR, _NOISE_POWER = 4.5, 0.4

_Iterates = tuple[Tensor, Tensor]
"""The latest coefficients (batch, H, W, RANK), and their extrapolation by momentum."""


def solve_smooth_cube(problem: SubspaceProblem, iteration_count: int) -> Tensor:
    """Return smooth cubes (batch, H, W, bands) that fit `problem`, in the frames' unit."""
    initial = to_pixels(problem.compute_initial_estimate()).float()
    (_, height, width, _), frame_width = initial.shape, problem.frames.shape[3]
    orders = torch.arange(RANK, device=initial.device)
    variances = torch.where(orders > 0, 0.67 * orders**-1.6, 1)
    tap_power = problem.compute_tap_power(frame_width)
    signal = tap_power @ (variances / variances.sum())
    response = 1 / (problem.shot_eigenvalues[..., None] * signal[:, None] + _NOISE_POWER)
    vertical = math.pi * torch.fft.fftfreq(height, device=initial.device)
    horizontal = math.pi * torch.fft.rfftfreq(width, device=initial.device)
    laplacian = 4 * (vertical[:, None].sin() ** 2 + horizontal.sin() ** 2)
    blur_factors = torch.where(orders > 0, _CHROMINANCE_BLUR_FACTOR, 1) / problem.shot_count
    penalty = laplacian[..., None] * blur_factors

    def whiten_frames(frames: Tensor) -> Tensor:
        mixed = mix_shots(problem.shot_eigenvectors.mT, frames * problem.valid)
        mixed = torch.fft.irfft(torch.fft.rfft(mixed) * response[:, :, None], frame_width)
        return mix_shots(problem.shot_eigenvectors, mixed) * problem.valid

    def descend_gradient(iterates: _Iterates) -> _Iterates:
        previous, extrapolated = iterates
        residual = problem.frames - problem.forward(extrapolated)
        gradient = problem.adjoint(whiten_frames(residual)).float()
        direction = gradient * variances
        projected = problem.forward(direction)
        curvature = (projected * whiten_frames(projected)).sum((1, 2, 3), True) + 1e-9
        step_size = (gradient * direction).sum((1, 2, 3), True) / curvature
        return previous, extrapolated.addcmul(direction, step_size)

    def blur_coefficients(strength: float, iterates: _Iterates) -> _Iterates:
        previous, current = iterates
        transform = torch.fft.rfft2(current, dim=(1, 2)) / (1 + strength * penalty)
        blurred = torch.fft.irfft2(transform, (height, width), dim=(1, 2))
        return blurred, previous.lerp(blurred, 1 + MOMENTUM)

    strengths = np.geomspace(*BLUR_STRENGTHS, iteration_count)
    stages = ((descend_gradient, partial(blur_coefficients, strength)) for strength in strengths)
    per_pixel = RANK * (3 * problem.shot_count * problem.band_count + 40)
    problem.multiply_adds += iteration_count * initial[..., 0].numel() * per_pixel
    return problem.to_cube(to_cells(unfold((initial, initial), stages)[0]))
