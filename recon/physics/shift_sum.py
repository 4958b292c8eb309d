"""The forward model band by band, on batches of tensors."""

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.gradients import apply_with_gradient
from recon.physics.forward import compute_frame_width
from recon.physics.operator import LinearOperator


def shift_and_sum(masks: Tensor, cubes: Tensor, step: int) -> Tensor:
    """Mask each band, shift band b right by `step` * b columns, and sum the bands.

    `masks` and `cubes` broadcast to (..., bands, H, W). Returns frames (..., H, W').
    """
    masks, cubes = torch.broadcast_tensors(masks, cubes)
    *batch_shape, band_count, height, width = cubes.shape
    frame_width = compute_frame_width(width, band_count, step)
    if not prefers_band_loop(cubes):
        # Rows of length W' + step, read back with length W', start `step` columns further right.
        rows = F.pad((masks * cubes).transpose(-3, -2), (0, frame_width + step - width))
        sheared = rows.flatten(-2)[..., : band_count * frame_width]
        return sheared.unflatten(-1, (band_count, frame_width)).sum(-2)
    frames = cubes.new_zeros(*batch_shape, height, frame_width)
    for band, (mask, image) in enumerate(zip(masks.unbind(-3), cubes.unbind(-3), strict=True)):
        frames[..., step * band : step * band + width].addcmul_(mask, image)
    return frames


def prefers_band_loop(tensor: Tensor) -> bool:
    """Return True on a CPU, where one band fits the cache. A GPU is faster with few kernels."""
    return tensor.device.type == "cpu"


def spread_frames(frames: Tensor, line_spread: Tensor) -> Tensor:
    """Convolve `frames` (batch, shots, H, W') with `line_spread` (batch, odd length)."""
    margin, weights = line_spread.shape[1] // 2, line_spread.T[..., None, None, None]
    result = frames * weights[margin]
    for offset in range(1, margin + 1):
        result[..., offset:].addcmul_(frames[..., :-offset], weights[margin + offset])
        result[..., :-offset].addcmul_(frames[..., offset:], weights[margin - offset])
    return result


class ShiftSumOperator:
    """A `LinearOperator` on cubes of shape (batch, bands, H, W).

    `masks` has shape (batch, shots, 1 or bands, H, W). If given, `band_gains` (batch, bands)
    multiply the bands, and the frames are convolved with `line_spread` (batch, odd length).
    """

    def __init__(
        self,
        masks: Tensor,
        step: int,
        band_gains: Tensor | None = None,
        line_spread: Tensor | None = None,
    ) -> None:
        self.masks, self.step, self.band_gains = masks, step, band_gains
        self._line_spread = line_spread

    def forward(self, cubes: Tensor) -> Tensor:
        """Return the frames (batch, shots, H, W') of `cubes`."""
        return apply_with_gradient(cubes, self._project_cubes, self._back_project_frames)

    def adjoint(self, frames: Tensor) -> Tensor:
        """Return the back-projection (batch, bands, H, W) of `frames`."""
        return apply_with_gradient(frames, self._back_project_frames, self._project_cubes)

    def _project_cubes(self, cubes: Tensor) -> Tensor:
        if self.band_gains is not None:
            cubes = cubes * self.band_gains[..., None, None]
        frames = shift_and_sum(self.masks, cubes[:, None], self.step)
        return frames if self._line_spread is None else spread_frames(frames, self._line_spread)

    def _back_project_frames(self, frames: Tensor) -> Tensor:
        if self._line_spread is not None:
            frames = spread_frames(frames, self._line_spread.flip(1))
        windows = frames.unfold(3, self.masks.shape[4], self.step).transpose(2, 3)
        cubes = frames.new_empty(windows[:, 0].shape)
        torch.mul(windows[:, 0], self.masks[:, 0], out=cubes)
        for shot in range(1, frames.shape[1]):
            cubes.addcmul_(windows[:, shot], self.masks[:, shot])
        return cubes if self.band_gains is None else cubes.mul_(self.band_gains[..., None, None])


class BasisOperator:
    """A `LinearOperator` on coefficients (batch, H, W, rank): expand to bands, then `operator`.

    `basis` has shape (batch, bands, rank). Frames get `padding` zero columns (left, right). Images
    have `dtype`; the arithmetic and the frames are float32.
    """

    def __init__(
        self, operator: LinearOperator, basis: Tensor, padding: tuple[int, int], dtype: torch.dtype
    ) -> None:
        self._operator, self._basis, self._padding, self._dtype = operator, basis, padding, dtype

    def forward(self, coefficients: Tensor) -> Tensor:
        """Return the padded frames (batch, shots, H, W') of `coefficients`."""
        cubes = self._basis @ coefficients.float().flatten(1, 2).mT
        frames = self._operator.forward(cubes.unflatten(2, coefficients.shape[1:3]))
        return F.pad(frames, self._padding)

    def adjoint(self, frames: Tensor) -> Tensor:
        """Return the coefficients (batch, H, W, rank) that padded `frames` back-project to."""
        left, right = self._padding
        cubes = self._operator.adjoint(frames[..., left : frames.shape[3] - right])
        coefficients = (self._basis.mT @ cubes.flatten(2)).mT.to(self._dtype)
        return coefficients.contiguous().unflatten(1, cubes.shape[2:])
