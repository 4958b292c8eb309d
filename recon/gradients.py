"""Operations with an explicit backward function in place of a traced one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

TensorFunction = Callable[[Tensor], Tensor]


def apply_with_gradient(
    values: Tensor, forward: TensorFunction, backward: TensorFunction
) -> Tensor:
    """Return `forward(values)`, and backpropagate to `values` through `backward`."""
    if not values.requires_grad:
        return forward(values)
    return _ExplicitGradient.apply(values, forward, backward)


class _ExplicitGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, forward: Any, backward: Any) -> Tensor:
        ctx.backward_function = backward
        return forward(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.backward_function(gradient), None, None
