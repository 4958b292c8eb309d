"""The edge-aware smoothness prior of the refinement, and its preconditioner."""

import torch
from torch import Tensor
from torch.nn import functional as F

_SCALE_FACTOR = 4
SIDE_MULTIPLE = _SCALE_FACTOR**2
"""The preconditioner needs image sides that are a multiple of this."""
_PRIOR_FRACTIONS = 0.32, 0.032
"""The fraction of the prior's diagonal that remains for a block-constant image, at each scale."""


class WeightedLaplacian:
    """The matrix grad' E grad on images (terms, H, W).

    The weight of the link between two pixels is `strength` / (1 + (d / `edge_scale`)^2), where d is
    their distance in `guide` (channels, H, W) and `edge_scale` has shape (H, W).
    """

    def __init__(self, guide: Tensor, edge_scale: Tensor, strength: Tensor) -> None:
        vertical, horizontal = (guide.diff(dim=axis).square().sum(0) for axis in (1, 2))
        variance = edge_scale.square()
        self._vertical = -strength / (1 + vertical / variance[:-1])
        self._horizontal = -strength / (1 + horizontal / variance[:, :-1])
        self.diagonal = -F.pad(self._vertical, (0, 0, 0, 1))
        self.diagonal[1:] -= self._vertical
        self.diagonal[:, :-1] -= self._horizontal
        self.diagonal[:, 1:] -= self._horizontal

    def __call__(self, images: Tensor) -> Tensor:
        """Return the product of the matrix and `images`."""
        result = images * self.diagonal
        result[:, 1:].addcmul_(images[:, :-1], self._vertical)
        result[:, :-1].addcmul_(images[:, 1:], self._vertical)
        result[..., 1:].addcmul_(images[..., :-1], self._horizontal)
        result[..., :-1].addcmul_(images[..., 1:], self._horizontal)
        return result


class MultiscalePreconditioner:
    """The sum of the inverse diagonals at three scales, so regions converge as fast as pixels.

    `data_diagonal` (terms, H, W) is that of the data term, and `prior_diagonal` (H, W) the prior's.
    """

    def __init__(self, data_diagonal: Tensor, prior_diagonal: Tensor) -> None:
        identity = torch.eye(_SCALE_FACTOR, device=data_diagonal.device)
        self._repetition = identity.repeat_interleave(_SCALE_FACTOR, 1)
        data, prior = data_diagonal, prior_diagonal[None]
        self._inverses = [(data + prior).reciprocal_()]
        for fraction in _PRIOR_FRACTIONS:
            data, prior = self._sum_blocks(data), self._sum_blocks(prior)
            self._inverses.append(data.add(prior, alpha=fraction).reciprocal_())

    def __call__(self, images: Tensor) -> Tensor:
        """Apply the preconditioner to `images` (terms, H, W)."""
        middle = self._sum_blocks(images)
        coarse = self._sum_blocks(middle).mul_(self._inverses[2])
        middle = self._add_blocks(coarse, middle, self._inverses[1])
        return self._add_blocks(middle, images, self._inverses[0])

    def _sum_blocks(self, images: Tensor) -> Tensor:
        rows = images.unflatten(1, (-1, _SCALE_FACTOR)).sum(2)
        if rows.shape[2] % SIDE_MULTIPLE:
            return rows.unflatten(2, (-1, _SCALE_FACTOR)).sum(3)
        return (rows.view(-1, SIDE_MULTIPLE) @ self._repetition.T).view(*rows.shape[:2], -1)

    def _add_blocks(self, blocks: Tensor, images: Tensor, factors: Tensor) -> Tensor:
        """Return `images` * `factors` plus `blocks` enlarged by repetition."""
        rows = blocks.repeat_interleave(_SCALE_FACTOR, 2)[:, :, None]
        shape = *blocks.shape[:2], _SCALE_FACTOR, -1
        return rows.addcmul(images.view(shape), factors.view(shape)).view_as(images)
