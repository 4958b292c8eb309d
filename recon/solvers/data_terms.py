"""The quadratic data terms of the refinement, on cubes (bands, H, W) divided by a shading."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F
from typing_extensions import override

from recon.physics.shift_sum import ShiftSumOperator
from recon.solvers.refinement_inputs import RefinementInputs

_LEVEL_OFFSET = 3.0
"""A reading's weight is proportional to 1 / (its level relative to the mean + this)."""
_WEIGHT_FLOOR, _DIAGONAL_FACTOR = 0.175, 2.16
"""Enlarge the frames' approximate diagonal, which ignores the crosstalk between pixels."""


class DataTerm(ABC):
    """|residual|^2 in a metric W, for residual = readings - A cube.

    For a smooth cube, A' W A is about `pixel_weights` (H, W) times `band_curvature` (bands, bands).
    """

    residual: Tensor
    pixel_weights: Tensor
    band_curvature: Tensor

    @abstractmethod
    def forward(self, cube: Tensor) -> Tensor:
        """Return A `cube`."""

    @abstractmethod
    def adjoint(self, readings: Tensor) -> Tensor:
        """Return A' `readings`, shape (bands, H, W)."""

    @abstractmethod
    def apply_weights(self, readings: Tensor) -> Tensor:
        """Return W `readings`."""


class FrameTerm(DataTerm):
    """The frames, with W = D P D. D is 0 at invalid readings and smaller at bright ones.

    P is the filter of `design_row_weighting`. `shading` (H, W) and `cube` may be larger than the
    masks, which are padded with zeros.
    """

    def __init__(self, inputs: RefinementInputs, step: int, shading: Tensor, cube: Tensor) -> None:
        band_count, height, width = cube.shape
        padding = 0, width - inputs.masks.shape[3], 0, height - inputs.masks.shape[2]
        masks = F.pad(inputs.masks, padding).mul_(shading)
        line_spread = inputs.line_spread[None] if len(inputs.line_spread) > 1 else None
        self._operator = ShiftSumOperator(masks[None], step, line_spread=line_spread)
        self._difference_response = inputs.difference_response
        self._mean_excess = inputs.mean_response - inputs.difference_response

        frames = F.pad(inputs.frames, padding, value=math.nan)
        is_valid, frames = ~frames.isnan(), frames.nan_to_num_()
        counts = is_valid.sum(0, dtype=frames.dtype)
        level = compute_local_mean(frames.sum(0) / counts.clamp(min=1)).clamp_(min=0)
        weights = (1 + _LEVEL_OFFSET) / (level / level.mean().clamp(min=1e-6) + _LEVEL_OFFSET)
        self._amplitudes, self._valid_count = weights.sqrt() * is_valid, counts.sum().clamp(min=1)
        self.residual = frames - self.forward(cube)

        # Each pixel takes the weight of the reading that its central band reaches.
        weights = (weights * counts / len(frames)).narrow(1, step * (band_count - 1) // 2, width)
        self.pixel_weights = (weights + _WEIGHT_FLOOR * weights.mean()) * shading.square()
        self.band_curvature = _DIAGONAL_FACTOR * inputs.band_curvature

    @override
    def forward(self, cube: Tensor) -> Tensor:
        return self._operator.forward(cube[None])[0]

    @override
    def adjoint(self, readings: Tensor) -> Tensor:
        return self._operator.adjoint(readings[None])[0]

    @override
    def apply_weights(self, readings: Tensor) -> Tensor:
        fft_size = 2 * (len(self._mean_excess) - 1)
        transform = torch.view_as_real(torch.fft.rfft(readings * self._amplitudes, fft_size))
        transform = transform.flatten(2)
        excess = transform.mean(0).mul_(self._mean_excess.repeat_interleave(2))
        transform = excess.addcmul(transform, self._difference_response.repeat_interleave(2))
        filtered = torch.fft.irfft(torch.view_as_complex(transform.unflatten(2, (-1, 2))), fft_size)
        return filtered[..., : readings.shape[2]] * self._amplitudes

    def estimate_noise(self) -> Tensor:
        """Return the mean weighted square of the residual, as a scalar."""
        energy = self.residual.flatten() @ self.apply_weights(self.residual).flatten()
        return energy.clamp(min=0) / self._valid_count


class SideChannelTerm(DataTerm):
    """One channel of a side image: `image` = `response` @ `cube`, weighted by `weights` (H, W)."""

    def __init__(
        self, image: Tensor, response: Tensor, weights: Tensor, shading: Tensor, cube: Tensor
    ) -> None:
        padding = 0, cube.shape[2] - image.shape[1], 0, cube.shape[1] - image.shape[0]
        self._response = response
        self.residual = F.pad(image, padding) / shading - self.forward(cube)
        self.pixel_weights = F.pad(weights, padding) * shading.square()
        self.band_curvature = response.outer(response)

    @override
    def forward(self, cube: Tensor) -> Tensor:
        return (self._response @ cube.flatten(1)).view(cube.shape[1:])

    @override
    def adjoint(self, readings: Tensor) -> Tensor:
        return self._response[:, None, None] * readings

    @override
    def apply_weights(self, readings: Tensor) -> Tensor:
        return readings * self.pixel_weights


def compute_local_mean(image: Tensor) -> Tensor:
    """Return the mean of `image` (H, W) over 5 x 5 pixels, with replicated borders."""
    padded = F.pad(image[None], (2, 2, 2, 2), "replicate")[0]
    return padded.unfold(0, len(image), 1).sum(0).T.unfold(1, image.shape[1], 1).sum(1) / 25
