"""Simulated measurements of training crops through random benches with realistic faults."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from recon.backends import PUBLISHED_BAND_COUNT
from recon.physics.shift_sum import shift_and_sum
from recon.problems.problem import MeasurementBatch
from recon.problems.subspace import compute_shot_eigensystem
from recon.training.apertures import (
    ApertureBatch,
    CalibratedBenchParameters,
    MeasuredMask,
    create_index_grid,
    draw_calibrated_apertures,
    draw_generic_apertures,
    insert_measured_mask,
)
from recon.training.batch_rng import BatchRng
from recon.training.blur import apply_gaussian_blur, compute_line_spread, filter_images
from recon.training.distributed import spawn_rank_rng
from recon.training.geometry import BatchGeometry
from recon.training.scenes import CropBatch, SceneDataset

FULL_WELL_ELECTRONS = 12000


@dataclass(frozen=True)
class TrainingBatch:
    """Measurements of one size, and their ground-truth cubes (batch, H, W, bands)."""

    step: int
    cubes: Tensor
    measurements: MeasurementBatch
    shot_eigensystem: tuple[Tensor, Tensor]
    """Computed with the batch, because a CUDA graph cannot."""

    def split(self, batch_size: int) -> list["TrainingBatch"]:
        """Return consecutive batches of `batch_size` samples."""
        tensors = self.cubes, *self.shot_eigensystem, *self.measurements
        chunks = zip(*(tensor.split(batch_size) for tensor in tensors), strict=True)
        return [
            TrainingBatch(self.step, cubes, MeasurementBatch(*fields), (eigenvalues, eigenvectors))
            for cubes, eigenvalues, eigenvectors, *fields in chunks
        ]


def draw_batch(
    rng: np.random.Generator,
    dataset: SceneDataset,
    batch_size: int,
    geometry: BatchGeometry,
    bench: CalibratedBenchParameters | None = None,
    measured_mask: MeasuredMask | None = None,
) -> TrainingBatch:
    """Draw `batch_size` samples of one `geometry`. Some single shots use `measured_mask`."""
    band_count, step, shot_count, shape = geometry
    wavelengths_nm, rng = bench.wavelengths_nm if bench else None, spawn_rank_rng(rng)
    crops = dataset.draw_crops(rng, batch_size, shape, band_count, wavelengths_nm)
    batch_rng = BatchRng(rng, batch_size, dataset.device)
    read_noise: Tensor | float
    if bench:
        apertures = draw_calibrated_apertures(batch_rng, shot_count, shape, bench)
        read_noise = bench.read_noise * FULL_WELL_ELECTRONS
    else:
        apertures = draw_generic_apertures(batch_rng, shot_count, shape)
        read_noise = batch_rng.uniform(4, 20)
    is_noisy = batch_rng.bernoulli(0.85)
    if measured_mask and (band_count, step, shot_count) == (PUBLISHED_BAND_COUNT, 2, 1):
        is_measured = batch_rng.bernoulli(measured_mask.fraction)
        apertures = insert_measured_mask(batch_rng, apertures, measured_mask.mask, is_measured)
        is_noisy &= ~(is_measured & batch_rng.bernoulli(0.6))  # The published protocol.
    measurements = _simulate_measurements(batch_rng, crops, apertures, step, read_noise, is_noisy)
    eigensystem = compute_shot_eigensystem(measurements.masks)
    return TrainingBatch(step, crops.cubes, measurements, eigensystem)


def _simulate_measurements(
    rng: BatchRng,
    crops: CropBatch,
    apertures: ApertureBatch,
    step: int,
    read_noise: Tensor | float,
    is_noisy: Tensor,
) -> MeasurementBatch:
    (masks, blur, continuity), band_count = apertures, crops.cubes.shape[3]
    masks = _close_margins(rng, masks)
    has_model_error = rng.bernoulli(torch.where(continuity > 0.5, 0.5, 0.12))
    true_masks = _perturb_masks(rng, masks, continuity).where(has_model_error, masks)

    planes = crops.cubes.permute(0, 3, 1, 2).contiguous()
    frames = shift_and_sum(true_masks[:, :, None], planes[:, None], step)
    frames = filter_images(frames, compute_line_spread(step, continuity), "constant")
    leakage = (blur > 0) * masks.amin((1, 2, 3), True) * rng.uniform(0, 1.3)
    frames = apply_gaussian_blur(frames + leakage * _render_outside_field(crops.cubes, step), blur)
    masks = apply_gaussian_blur(masks, blur * rng.normal(0.98, 0.04))
    # Through smoother masks, `fit_optics` cannot estimate the line spread.
    is_spread_known = blur < rng.uniform(0.4, 0.8)
    frames = frames + has_model_error * rng.uniform(0, 0.25) ** 2 * frames.mean((1, 2, 3), True)

    column_gain_std = rng.bernoulli(torch.where(has_model_error, 0.4, 0.04)) * rng.uniform(0, 0.03)
    frames *= 1 + column_gain_std * rng.normal(shape=(1, 1, frames.shape[3]))
    peak_signal = 1.2 * band_count * crops.peaks[:, None, None, None] * masks.mean((1, 2, 3), True)
    frames = _add_noise(rng, frames, peak_signal, read_noise).where(is_noisy, frames)
    frames = _mask_invalid_pixels(rng, frames)

    level = crops.mean_spectra.mean(1)
    spectrum = _perturb_spectrum(rng, crops.mean_spectra / level[:, None], blur)
    line_spread = compute_line_spread(step, is_spread_known * continuity).flatten(1)
    return MeasurementBatch(frames.contiguous(), masks.contiguous(), spectrum, line_spread, level)


def _close_margins(rng: BatchRng, masks: Tensor) -> Tensor:
    """Zero the last rows and columns of 8 % of the samples, as outside a calibrated field."""
    height, width = masks.shape[2:]
    rows, columns = create_index_grid((height, width), rng.device)
    is_inside = (rows < height - rng.randint(8)) & (columns < width - rng.randint(16))
    return masks * (is_inside | rng.bernoulli(0.92))


def _perturb_masks(rng: BatchRng, masks: Tensor, continuity: Tensor) -> Tensor:
    """Add the blur and gain errors that neither calibration nor `fit_optics` removes."""
    kernels = rng.normal(shape=(1, 3, 3)) * (0.01 + rng.uniform() * (0.03 + 0.05 * continuity))
    kernels[:, 0, 1, 1] += 1 - kernels.sum((1, 2, 3))
    pixel_gains = 1 + rng.uniform(0, 0.04) * rng.normal(shape=(1, *masks.shape[2:]))
    return (filter_images(masks, kernels) * pixel_gains).clamp(min=0)


def _render_outside_field(cubes: Tensor, step: int) -> Tensor:
    """Return the frames of the scene left and right of the field, at full transmission."""
    left = cubes[:, None, :, 0, 1:].flip(3).cumsum(3).flip(3).repeat_interleave(step, 3)
    right = cubes[:, None, :, -1, :-1].cumsum(3).repeat_interleave(step, 3)
    width = cubes.shape[2]
    return F.pad(left, (0, width)) + F.pad(right, (width, 0))


def _add_noise(
    rng: BatchRng, frames: Tensor, peak_signal: Tensor, read_noise: Tensor | float
) -> Tensor:
    peak_electrons = rng.uniform(6000, 11000).where(rng.bernoulli(0.7), rng.uniform(5.5, 9).exp())
    gain = peak_electrons / peak_signal
    std = (frames * gain + read_noise**2).sqrt() / gain
    return frames.addcmul(std, rng.normal(shape=frames.shape[1:]))


def _mask_invalid_pixels(rng: BatchRng, frames: Tensor) -> Tensor:
    """Set saturated and dead pixels to NaN."""
    sorted_readings = frames.flatten(1)[:, ::7].sort().values
    ranks = (rng.uniform(0.9, 1, (1,)) * (sorted_readings.shape[1] - 1)).long()
    saturation = sorted_readings.gather(1, ranks)[..., None, None]
    is_saturated = rng.bernoulli(0.06) & (frames > saturation)
    is_dead = rng.bernoulli(rng.bernoulli(0.15) * rng.uniform(0, 0.04), frames.shape[1:])
    return frames.masked_fill(is_saturated | is_dead, torch.nan)


def _perturb_spectrum(rng: BatchRng, spectra: Tensor, blur: Tensor) -> Tensor:
    """Add the typical error of `fit_optics` to the mean `spectra` (batch, bands)."""
    shape, spectra = (1, 1, spectra.shape[1]), spectra[:, None, None]
    noise = apply_gaussian_blur(rng.normal(0, 2, shape), torch.full_like(blur, 1.5))
    noise = noise + rng.normal(0, 0.2, shape)
    errors = rng.uniform() * (0.04 + 0.06 * blur) * noise * (0.5 + 0.5 * spectra.sqrt())
    spectra = torch.maximum(spectra + errors, 0.3 * spectra).flatten(1)
    return spectra / spectra.mean(1, keepdim=True)
