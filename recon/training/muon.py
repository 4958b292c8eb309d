"""Muon for convolution weights. torch's own takes only matrices, and only one per call."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised in `dtype` for all weights of one shape at once."""

    def __init__(
        self, weights: Iterable[Tensor], lr: Tensor, weight_decay: float, dtype: torch.dtype
    ) -> None:
        weights_by_shape = defaultdict(list)
        for weight in weights:
            weights_by_shape[weight.shape].append(weight)
        super().__init__([{"params": group} for group in weights_by_shape.values()], {"lr": lr})
        self._weight_decay, self._dtype = weight_decay, dtype

    @override
    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradients = torch.stack([weight.grad.permute(0, 2, 3, 1) for weight in weights])
            momentum = self.state[weights[0]].setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 0.07)
            updates = _orthogonalize_matrices(
                gradients.lerp_(momentum, 0.93).flatten(2), self._dtype
            )
            updates = (group["lr"] * updates).view_as(gradients).permute(0, 1, 4, 2, 3)
            torch._foreach_mul_(weights, 1 - group["lr"] * self._weight_decay)
            torch._foreach_sub_(weights, updates.unbind())


def _orthogonalize_matrices(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Run five Newton-Schulz iterations, which bring every singular value near 1."""
    iterate = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(5):
        gram = iterate @ iterate.mT
        iterate = torch.baddbmm(
            iterate,
            torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315),
            iterate,
            beta=3.4445,
        )
    return iterate.float()
