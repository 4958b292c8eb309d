"""Random masks and lens blur for training: for a generic bench, or for a calibrated one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recon.hardware import to_tensors
from recon.training.batch_rng import BatchRng
from recon.training.blur import apply_gaussian_blur


@dataclass(frozen=True)
class CalibratedBenchParameters:
    """The parameters of one bench, from its calibration. Lengths are in cube pixels."""

    wavelengths_nm: np.ndarray
    step: int
    cell_size: int
    blur: float
    """The standard deviation of the Gaussian point spread function."""
    leakage: float
    read_noise: float
    """As a fraction of the saturation level."""
    fixed_mask: np.ndarray | None = None


class MeasuredMask(NamedTuple):
    """A real bench's `mask` (H, W), and the `fraction` of single shots taken through it."""

    mask: np.ndarray
    fraction: float


class ApertureBatch(NamedTuple):
    """Masks (batch, shots, H, W), the lens's blur, and the input of `compute_line_spread`."""

    masks: Tensor
    blur: Tensor
    continuity: Tensor


def draw_generic_apertures(rng: BatchRng, shot_count: int, shape: tuple[int, int]) -> ApertureBatch:
    """Draw a DMD behind a blurring lens, a measured chrome mask, or ideal pixels per sample."""
    kind, continuity = rng.uniform(), rng.uniform(-1.5, 1.2).clamp(0, 1)
    is_dmd, is_soft = kind < (0.12 if shot_count == 1 else 0.4), kind > 0.92
    is_chrome = ~is_dmd & (kind < 0.62) & (shot_count == 1)

    masks = _draw_masks(rng, shot_count, shape, 1 + is_dmd + is_chrome * rng.uniform(0.7, 1.3))
    sigmas = is_chrome * rng.uniform(0.25, 0.6) + is_soft * rng.uniform(0.2, 0.5)
    masks = apply_gaussian_blur(masks, sigmas)
    contrast = is_chrome * rng.uniform(-0.5, 1).clamp(min=0)  # From the mask's own measurement.
    masks = (masks + contrast * (masks - 0.35)).clamp(0, 1)
    degraded = _apply_leakage_and_vignetting(rng, masks, rng.uniform(0, 0.05))
    masks = degraded.where(is_dmd | is_chrome | is_soft, masks)
    masks = (masks * (1 + is_chrome * rng.uniform(0, 0.4))).clamp(max=1)

    has_lens = is_chrome & (continuity > 0.5) & rng.bernoulli(0.5)
    blur = is_dmd * rng.uniform(0.6, 1.4) + has_lens * rng.uniform(0.4, 0.8)
    continuity = rng.uniform(0.55, 1).where(is_dmd, continuity.where(~has_lens, 1))
    return ApertureBatch(masks, blur, continuity)


def draw_calibrated_apertures(
    rng: BatchRng, shot_count: int, shape: tuple[int, int], bench: CalibratedBenchParameters
) -> ApertureBatch:
    """Draw random patterns of the cells of `bench`, or random windows of its fixed mask."""
    ones = torch.ones(rng.batch_size, 1, 1, 1, device=rng.device)
    if bench.fixed_mask is None:
        masks = _draw_masks(rng, shot_count, shape, bench.cell_size * ones)
        masks = _apply_leakage_and_vignetting(rng, masks, bench.leakage * ones)
        return ApertureBatch(masks, bench.blur * rng.uniform(0.85, 1.15), rng.uniform(0.55, 1))
    return ApertureBatch(_draw_windows(rng, bench.fixed_mask, shape), 0 * ones, ones)


def insert_measured_mask(
    rng: BatchRng, apertures: ApertureBatch, mask: np.ndarray, is_selected: Tensor
) -> ApertureBatch:
    """Give the selected samples of `apertures` windows of `mask`, mostly behind ideal optics."""
    masks, blur, continuity = apertures
    windows = _draw_windows(rng, mask, (masks.shape[2], masks.shape[3]))
    is_ideal = is_selected & rng.bernoulli(0.8)
    return ApertureBatch(
        windows.where(is_selected, masks), blur * ~is_selected, continuity * ~is_ideal
    )


def create_index_grid(shape: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the row indices (H, 1) and the column indices (W,)."""
    return torch.arange(shape[0], device=device)[:, None], torch.arange(shape[1], device=device)


def _draw_windows(rng: BatchRng, mask: np.ndarray, shape: tuple[int, int]) -> Tensor:
    """Draw windows (batch, 1, *shape) of `mask`, which repeats if it is smaller than `shape`."""
    rows, columns = (
        (indices + rng.randint(max(length - len(indices), 0) + 1)) % length
        for indices, length in zip(create_index_grid(shape, rng.device), mask.shape, strict=True)
    )
    return to_tensors(rng.device, mask)[0][rows, columns]


def _draw_masks(
    rng: BatchRng, shot_count: int, shape: tuple[int, int], cell_size: Tensor
) -> Tensor:
    """Draw random or complementary cells of `cell_size` pixels, area-averaged onto the pixels."""
    cell_shape = shape[0] + 2, shape[1] + 2
    masks = rng.bernoulli(rng.normal(0.5, 0.03), (shot_count, *cell_shape))
    if shot_count > 1:
        shot_indices = torch.arange(shot_count, device=rng.device)[:, None, None]
        complementary = rng.randint(shot_count, (1, *cell_shape)) == shot_indices
        masks = complementary.where(rng.bernoulli(0.4), masks)
    masks = masks.float()
    for axis, pixels in enumerate(create_index_grid(shape, rng.device), start=2):
        coordinates = pixels / cell_size + (cell_size % 1 > 0) * rng.uniform()
        weights, indices = ((coordinates % 1 - 1) * cell_size + 1).clamp(0, 1), coordinates.long()
        following = masks.take_along_dim(indices + 1, axis)
        masks = masks.take_along_dim(indices, axis).lerp(following, weights)
    return masks


def _apply_leakage_and_vignetting(rng: BatchRng, masks: Tensor, leakage: Tensor) -> Tensor:
    positions = torch.linspace(0, 1, masks.shape[3], device=rng.device)
    field_radius = rng.uniform(-1, 1).lerp(rng.uniform(-1, 1), positions)
    return (masks + (1 - masks) * leakage) * (1 - rng.uniform(0, 0.3) * field_radius**2)
