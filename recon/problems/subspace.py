"""A batch of measurements, represented by a few spectral components fitted to each."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F
from typing_extensions import override

from recon.physics.operator import LinearOperator
from recon.physics.row_filter import (
    BLOCK_WIDTH,
    MaskedRowFilter,
    RowFilter,
    create_taps,
    repeat_per_component,
)
from recon.physics.shift_sum import BasisOperator, ShiftSumOperator, prefers_band_loop
from recon.physics.spectra import create_cosine_basis
from recon.problems.cells import to_cells, to_pixels
from recon.problems.problem import MeasurementBatch, Problem

RANK = 8
ROW_MULTIPLE = 8
"""Images are padded to a multiple of this many rows, so that a U-Net can halve them three times."""
_MIN_BAND_LOOP_SHOTS = 4
"""From this shot count, a CPU expands to bands once faster than it filters each shot."""
_POOLED_CELLS = 4
"""Cells in one matrix product of `compute_reading_variance`; longer rows de-interleave faster."""


def create_spectral_basis(spectrum: Tensor, lamp_structure: Tensor | None = None) -> Tensor:
    """Return bases (batch, bands, RANK): each mean `spectrum` (batch, bands) times cosines.

    This whitens any lamp, including a laser. The higher components mix in 15 % of
    `lamp_structure`, which is flat if None, for objects that are bright in bands that are dark on
    average.
    """
    floor = 0.15 * (torch.arange(RANK, device=spectrum.device) > 0)
    white = spectrum.new_ones(()) if lamp_structure is None else lamp_structure[..., None]
    envelopes = torch.lerp(spectrum[..., None], white, floor)
    return envelopes * create_cosine_basis(spectrum.shape[1], RANK, spectrum.device)


def mix_shots(matrices: Tensor, shots: Tensor) -> Tensor:
    """Apply orthogonal `matrices` (batch, shots, shots) across `shots` (batch, shots, ...)."""
    return shots if shots.shape[1] == 1 else (matrices @ shots.flatten(2)).view_as(shots)


def compute_shot_eigensystem(masks: Tensor) -> tuple[Tensor, Tensor]:
    """Diagonalise the second moments of `masks` (batch, shots, H, W), scaled to mean eigenvalue 1.

    Returns ascending eigenvalues (batch, shots) and eigenvectors (batch, shots, shots). With three
    or more shots on CUDA, this synchronises with the host.
    """
    if masks.shape[1] == 1:
        return masks.new_ones(len(masks), 1), masks.new_ones(len(masks), 1, 1)
    vectors = masks.detach().flatten(2)
    moments = vectors @ vectors.mT
    moments = moments / moments.diagonal(0, 1, 2).mean(1)[:, None, None]
    if masks.shape[1] == 2:
        half_gap, coupling = moments[:, 0, 0] - 1, moments[:, 0, 1]
        radius, angle = half_gap.hypot(coupling), coupling.atan2(half_gap) / 2
        eigenvalues = torch.stack([1 - radius, 1 + radius], 1)
        cos, sin = angle.cos(), angle.sin()
        eigenvectors = torch.stack([-sin, cos, cos, sin], 1).view(-1, 2, 2)
    else:
        eigenvalues, eigenvectors = torch.linalg.eigh(moments)
    return eigenvalues.clamp(min=0), eigenvectors


class SubspaceProblem(Problem):
    """A `LinearOperator` on coefficients (batch, H, W, RANK). Solutions are cells of them.

    The cube's mean is scaled to 1 and the masks' mean square to 1/2. Pass the result of
    `compute_shot_eigensystem` as `shot_eigensystem` to avoid all host synchronisation on CUDA.
    """

    def __init__(
        self,
        batch: MeasurementBatch,
        step: int,
        dtype: torch.dtype,
        shot_eigensystem: tuple[Tensor, Tensor] | None = None,
        **options: Tensor | None,
    ) -> None:
        super().__init__(batch, step, dtype, **options)
        frames, masks, spectrum, line_spread, level = batch
        height, width = self.image_shape
        basis = create_spectral_basis(spectrum, self.lamp_structure)
        self._synthesis = level[:, None, None] * basis.mT

        band_gains: Tensor | float = 1.0
        if self.band_masks is not None:
            band_gains = (
                self.band_masks.mean((1, 3, 4))[..., None] / masks.mean((1, 2, 3))[:, None, None]
            )
        taps = create_taps(basis * band_gains, line_spread, step)
        norm = taps[..., 0].norm(dim=1)[:, None, None]
        self.taps = taps / norm
        """(batch, length, RANK), scaled so that those of component 0 have unit energy."""
        row_filter = RowFilter(self.taps, dtype)
        # All components distribute their power along the row much as the mean spectrum does.
        powers = self.taps.square()
        self._power_filter = RowFilter(
            powers.sum(2, keepdim=True) / powers.sum((1, 2), True), dtype
        )
        # Sums _POOLED_CELLS cells over their components, into two rows of pixels.
        permutation = torch.eye(4 * _POOLED_CELLS, device=taps.device)
        permutation = permutation.view(-1, 2, _POOLED_CELLS, 2).transpose(1, 2).flatten(1).T
        pooling = permutation[:, None] * powers.sum(1)[:, None, :, None]
        self._pooling = pooling.flatten(1, 2).to(dtype)

        eigensystem = shot_eigensystem or compute_shot_eigensystem(masks)
        self.shot_eigenvalues, self.shot_eigenvectors = eigensystem
        gain = (2 * masks.square().mean((1, 2, 3), True)).rsqrt()

        pad_rows, pad_columns = -height % ROW_MULTIPLE, -width % BLOCK_WIDTH
        padding = 0, pad_columns, 0, pad_rows
        masks = F.pad(masks * gain, padding)
        left = line_spread.shape[1] // 2
        right = width + pad_columns + row_filter.extra_width - frames.shape[3] - left
        frames = frames * (gain / (level[:, None, None] * norm)[..., None])
        self.is_complete = frames.device.type == "cpu" and not math.isnan(frames.sum())
        """True if no reading is NaN. Always False on a GPU, where the test would synchronise."""
        frames = F.pad(frames, (left, right, 0, pad_rows), value=math.nan)
        self.valid = torch.eq(frames, frames, out=torch.empty_like(frames))
        self.frames = frames.nan_to_num()

        self._scalar_masks = masks.to(dtype)[..., None]
        self.padded_shape = masks.shape[2:]
        """(H, W) of the coefficients."""
        self._basis, self._mask_planes = basis / norm, masks[:, :, None]
        if self.band_masks is not None:
            self._mask_planes = F.pad(self.band_masks * gain[..., None], padding)
        self._operator: LinearOperator
        prefers_bands = self.shot_count >= _MIN_BAND_LOOP_SHOTS and prefers_band_loop(masks)
        if self.band_masks is not None or prefers_bands:
            spread = line_spread if self.band_masks is None else None  # Band masks include it.
            band_operator = ShiftSumOperator(self._mask_planes, step, line_spread=spread)
            frame_padding = left, right - pad_columns
            self._operator = BasisOperator(band_operator, self._basis, frame_padding, dtype)
        else:
            repeated_masks = repeat_per_component(self._scalar_masks[..., 0], dtype, RANK)
            self._operator = MaskedRowFilter(repeated_masks, row_filter)
        self._mask_power = masks.square().mean(1, keepdim=True).to(dtype)[..., None]
        leverage = mix_shots(self.shot_eigenvectors.mT, masks).square()
        leverage = leverage / (self.shot_eigenvalues[..., None, None] + 0.05)
        planes = torch.stack([masks.mean(1), leverage.mean(1)], 1)
        cells = F.pixel_unshuffle((planes - 0.5).to(dtype), 2)
        self.coverage = cells.permute(0, 2, 3, 1).contiguous()
        """(batch, H / 2, W / 2, 8): each pixel's mean transmission and its leverage."""

    def forward(self, coefficients: Tensor) -> Tensor:
        """Return the frames (batch, shots, H, W') of `coefficients` (batch, H, W, RANK)."""
        return self._operator.forward(coefficients)

    def adjoint(self, frames: Tensor) -> Tensor:
        """Return the coefficients (batch, H, W, RANK) that `frames` back-project to."""
        return self._operator.adjoint(frames)

    def compute_tap_power(self, fft_size: int) -> Tensor:
        """Return each component's power spectrum along the row, (batch, fft_size / 2 + 1, RANK).

        Masks that differ between bands modulate the spectra, which moves power to high frequencies.
        """
        if self.band_masks is None:
            return torch.fft.rfft(self.taps, fft_size, 1).abs().square()
        samples = self._mask_planes[..., ::5, ::5].transpose(1, 2).flatten(2)
        moments = samples @ samples.mT / samples.mean(1).square().sum(1)[:, None, None]
        products = moments[..., None] * self._basis[:, :, None] * self._basis[:, None]
        columns = self.step * torch.arange(self.band_count, device=samples.device)
        frequencies = 2 * math.pi * torch.fft.rfftfreq(fft_size, device=samples.device)
        cosines = (frequencies[:, None] * (columns[:, None] - columns).flatten()).cos()
        return (cosines @ products.flatten(1, 2)).clamp(min=0)

    def compute_reading_variance(self, std: Tensor) -> Tensor:
        """Propagate `std`, in cells, to the variance (batch, 1, H, W') of an average shot."""
        batch_size, row_count = std.shape[:2]
        pooled = (std * std).view(batch_size, -1, 4 * RANK * _POOLED_CELLS) @ self._pooling
        pixels = to_pixels(pooled.view(batch_size, row_count, -1, 4 * _POOLED_CELLS))
        return self._power_filter.forward(pixels.view_as(self._mask_power) * self._mask_power)

    def compute_initial_estimate(self) -> Tensor:
        """Return cells of the mean spectrum, scaled by each pixel's normalised back-projection."""
        mean_filter = RowFilter(self.taps[..., :1], self.dtype)
        white_frames = mean_filter.forward(self._scalar_masks) * self.valid
        sums = mean_filter.adjoint(torch.stack([self.frames.sum(1), white_frames.sum(1)], 1))
        observed, expected = sums.float().unbind(1)
        brightness = (observed / (expected + 0.02 * self.shot_count)).to(self.dtype)
        embedding = torch.eye(4 * RANK, dtype=self.dtype, device=sums.device)[::RANK]
        return to_cells(brightness) @ embedding

    @override
    def to_cube(self, solution: Tensor, unit: float = 1.0) -> Tensor:
        height, width = self.image_shape
        pixels = to_pixels(solution)[:, :height, :width].float()
        return (pixels.flatten(1, 2) @ (unit * self._synthesis)).unflatten(1, self.image_shape)
