"""Dispersion as a filter along the rows, applied to spectral coefficients in place of the cube.

With cube = coefficients @ basis.T, and one mask for all bands,

    frame[r, c] = sum over t, k of taps[t, k] * (mask * coefficients[..., k])[r, c - t]

Treating BLOCK_WIDTH adjacent columns as the channels of one position turns this into a short, dense
convolution without a copy. A training batch has different taps for each sample, so it uses one
batched matrix product followed by overlap-add.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.gradients import apply_with_gradient

BLOCK_WIDTH = 16
"""Image widths must be a multiple of this."""


def repeat_per_component(images: Tensor, dtype: torch.dtype, rank: int) -> Tensor:
    """Repeat `images` (..., W) to (..., W, rank). A matrix product is faster than a copy."""
    repetition = torch.eye(4, dtype=dtype, device=images.device).repeat_interleave(rank, 1)
    return (images.to(dtype).reshape(-1, 4) @ repetition).view(*images.shape, rank)


def create_taps(spectra: Tensor, line_spread: Tensor, step: int) -> Tensor:
    """Return the taps (batch, length, rank) that disperse `spectra` (batch, bands, rank).

    Bands are `step` columns apart, and each is spread by `line_spread` (batch, odd length). The
    frames that these taps produce start `line_spread.shape[1] // 2` columns left of band 0.
    """
    batch_size, band_count, rank = spectra.shape
    taps = spectra.new_zeros(batch_size, step * (band_count - 1) + line_spread.shape[1], rank)
    for offset, weight in enumerate(line_spread.T):
        taps[:, offset::step][:, :band_count] += weight[:, None, None] * spectra
    return taps


class RowFilter:
    """A `LinearOperator` on masked images of shape (batch, shots, H, W, rank).

    `taps` has shape (batch, length, rank). Products are computed in `dtype`; frames are float32,
    and `extra_width` columns wider than the images.
    """

    def __init__(self, taps: Tensor, dtype: torch.dtype) -> None:
        (batch_size, length, rank), self.dtype = taps.shape, dtype
        self._block_count = -(-(BLOCK_WIDTH + length - 1) // BLOCK_WIDTH)
        self.extra_width = BLOCK_WIDTH * (self._block_count - 1)
        span = BLOCK_WIDTH * self._block_count
        padded = F.pad(taps.to(dtype), (0, 0, BLOCK_WIDTH - 1, span - length))
        toeplitz = padded.unfold(1, span, 1).flip(1).contiguous()
        self._toeplitz = toeplitz.view(batch_size, BLOCK_WIDTH * rank, span)
        if batch_size == 1:
            kernels = toeplitz.view(BLOCK_WIDTH * rank, 1, self._block_count, BLOCK_WIDTH)
            self._adjoint_kernel = kernels.permute(0, 3, 1, 2)
            self._forward_kernel = kernels.flip(2).transpose(0, 3).contiguous().permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> Tensor:
        """Return the frames (batch, shots, H, W + extra_width) of `images`."""
        return apply_with_gradient(images, self._disperse_images, self._correlate_frames)

    def adjoint(self, frames: Tensor) -> Tensor:
        """Return the images (batch, shots, H, W, rank) that `frames` back-project to."""
        return apply_with_gradient(frames, self._correlate_frames, self._disperse_images)

    def _disperse_images(self, images: Tensor) -> Tensor:
        (batch_size, input_count, _), padding = self._toeplitz.shape, self._block_count - 1
        row_shape, width = images.shape[:3], images.shape[3] + self.extra_width
        if batch_size > 1:
            segments = images.reshape(batch_size, -1, input_count) @ self._toeplitz
            segments = segments.view(*row_shape, -1, self._block_count, BLOCK_WIDTH)
            frames = segments.new_zeros(*row_shape, width, dtype=torch.float32)
            for index, blocks in enumerate(segments.unbind(4)):
                window = frames.narrow(3, BLOCK_WIDTH * index, images.shape[3])
                window.unflatten(3, (-1, BLOCK_WIDTH)).add_(blocks)
            return frames
        if images.shape[4] == 1:  # At rank 1, explicit padding is faster than the convolution's.
            images, padding = F.pad(images[..., 0], (self.extra_width, self.extra_width)), 0
        frames = _convolve_blocks(images, self._forward_kernel, padding)
        return frames.reshape(*row_shape, width).float()

    def _correlate_frames(self, frames: Tensor) -> Tensor:
        (batch_size, _, span), frames = self._toeplitz.shape, frames.to(self.dtype)
        if batch_size > 1:
            segments = frames.unfold(3, span, BLOCK_WIDTH).reshape(batch_size, -1, span)
            blocks = segments @ self._toeplitz.mT
        else:
            blocks = _convolve_blocks(frames, self._adjoint_kernel, 0)
        return blocks.reshape(*frames.shape[:3], frames.shape[3] - self.extra_width, -1)


class MaskedRowFilter:
    """A `LinearOperator` on coefficients of shape (batch, H, W, rank): mask, then `row_filter`.

    `masks` has shape (batch, shots, H, W, rank), as `repeat_per_component` returns it.
    """

    def __init__(self, masks: Tensor, row_filter: RowFilter) -> None:
        self.masks, self.row_filter = masks, row_filter

    def forward(self, coefficients: Tensor) -> Tensor:
        """Return the frames (batch, shots, H, W + extra_width) of `coefficients`."""
        return self.row_filter.forward(self.masks * coefficients.to(self.masks.dtype)[:, None])

    def adjoint(self, frames: Tensor) -> Tensor:
        """Return the coefficients (batch, H, W, rank) that `frames` back-project to."""
        images = self.row_filter.adjoint(frames).unbind(1)
        masks = self.masks.unbind(1)
        total = images[0] * masks[0]
        for image, mask in zip(images[1:], masks[1:], strict=True):
            total.addcmul_(image, mask)
        return total


def _convolve_blocks(images: Tensor, kernel: Tensor, padding: int) -> Tensor:
    """Convolve `images` (1, shots, H, ...) to (1, shots * H, blocks, output channels)."""
    blocks = images.reshape(1, images.shape[1:3].numel(), -1, kernel.shape[1])
    return F.conv2d(blocks.permute(0, 3, 1, 2), kernel, None, 1, (0, padding)).permute(0, 2, 3, 1)
