"""The exact data step for any number of shots.

    z = x + A' inv(A A' + regularization) (y - A x)

A voxel reaches one sensor pixel, so A A' is one shots x shots block for each pixel. It is singular
in the edge columns and wherever shots outnumber bands, hence the regularisation.
"""

import torch
from torch import Tensor

from recon.physics.shift_sum import ShiftSumOperator, shift_and_sum


class RangeNullProjection:
    """Projects cubes (batch, bands, H, W) onto those that match `frames` (batch, shots, H, W').

    `masks` has shape (batch, shots, 1 or bands, H, W), and band b is multiplied by
    `band_gains[:, b]`. NaN readings are excluded. `regularization` is relative to the mean diagonal
    of A A'.
    """

    def __init__(
        self, frames: Tensor, masks: Tensor, band_gains: Tensor, step: int, regularization: float
    ) -> None:
        self._operator, self._frames = (
            ShiftSumOperator(masks, step, band_gains),
            frames.nan_to_num(),
        )
        is_valid = ~frames.isnan()
        is_valid_pair = is_valid[:, :, None] & is_valid[:, None]
        powers = band_gains.square()[:, None, :, None, None]
        rows = [shift_and_sum(mask[:, None] * masks, powers, step) for mask in masks.unbind(1)]
        gram = torch.stack(rows, 1)
        ridge = regularization * gram.diagonal(0, 1, 2).mean((1, 2, 3), True)
        gram.mul_(is_valid_pair).diagonal(0, 1, 2).add_(ridge)
        self._inverse = _invert_blocks(gram).mul_(is_valid_pair)

    def __call__(self, cubes: Tensor, zero_frames: bool = False) -> Tensor:
        """Return `cubes` plus the least-norm correction. `zero_frames` substitutes y = 0."""
        predicted = self._operator.forward(cubes)
        residual = -predicted if zero_frames else self._frames - predicted
        return self._operator.adjoint((self._inverse * residual[:, None]).sum(2)).add_(cubes)


def _invert_blocks(blocks: Tensor) -> Tensor:
    """Invert the positive definite `blocks` (batch, n, n, H, W') in place, by Gauss-Jordan.

    Unlike `torch.linalg.inv`, this is vectorised over the pixels and does not synchronise on CUDA.
    """
    for index in range(blocks.shape[1]):
        reciprocal, column = blocks[:, index, index].reciprocal(), blocks[:, :, index].clone()
        blocks[:, :, index].zero_()[:, index].fill_(1)
        row = torch.mul(blocks[:, index], reciprocal[:, None])
        blocks.addcmul_(column[:, :, None], row[:, None], value=-1)
        blocks[:, index] = row
    return blocks
