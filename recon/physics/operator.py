"""The interface that every tensor form of the forward model implements."""

from typing import Protocol

from torch import Tensor


class LinearOperator(Protocol):
    """A linear map A from images to frames. Each implementation states its image layout."""

    def forward(self, images: Tensor, /) -> Tensor:
        """Return A `images`: frames of shape (batch, shots, H, frame width)."""

    def adjoint(self, frames: Tensor, /) -> Tensor:
        """Return A' `frames`, in the layout that `forward` takes."""
