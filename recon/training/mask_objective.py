"""The objective of a mask generator: the error of the shipped `ann` on the shots that it chose.

A straight-through gradient sees the cost of an open cell but not the information that a closed one
would have given, and leads to worse masks. The mask parameters are therefore trained by SPSA: each
crop is measured twice, with opposite perturbations, and the loss difference estimates the gradient.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from typing_extensions import override

from recon.hardware import to_tensors
from recon.networks.mask_generator import (
    MaskGenerator,
    compute_priority,
    generate_mask,
    shape_noise,
)
from recon.networks.network import Network
from recon.physics.shift_sum import shift_and_sum
from recon.problems.problem import MeasurementBatch
from recon.problems.subspace import SubspaceProblem, compute_shot_eigensystem
from recon.training.batch_rng import BatchRng
from recon.training.blur import compute_line_spread
from recon.training.distributed import spawn_rank_rng
from recon.training.loss import compute_reconstruction_losses
from recon.training.measurement_simulation import FULL_WELL_ELECTRONS, TrainingBatch
from recon.training.objectives import Objective, TrainingDataConfig
from recon.training.scenes import CropBatch
from recon.weights import load_weights

BAND_COUNT, STEP = 28, 2
PEAK_ELECTRONS, READ_NOISE_ELECTRONS = 9600, 14
SPSA_STEP = 0.15


class MaskObjective(Objective):
    """Half of the batches use an aperture with cells of 2 x 2 pixels behind a blurring lens."""

    def __init__(self, generator: MaskGenerator, data: TrainingDataConfig) -> None:
        super().__init__(generator)
        self._generator, self._data = generator, data
        self._device = generator.raw_parameters.device
        network = load_weights("ann").network
        self._frozen_reconstructor = network.to(self._device).requires_grad_(False)
        if generator.uncertainty is not None and not generator.raw_parameters.any():
            generator.uncertainty.stage.load_state_dict(network.state_dict(), strict=False)

    @override
    def compute_gradients(self, step_index: int) -> Tensor:
        rng = np.random.default_rng([self._data.seed, step_index])
        return self._store_gradients(self._compute_loss(rng))

    def _compute_loss(self, rng: np.random.Generator) -> Tensor:
        """Return a surrogate loss for one batch: its gradient is the SPSA estimate."""
        batch_size = self._data.batch_size
        shape = Network.crop_shapes[rng.integers(len(Network.crop_shapes))]
        shot_count = int(rng.choice([2, 3, 4], p=[0.9, 0.05, 0.05]))
        cell_size = int(rng.choice([1, 2]))
        parameters, rng = (
            self._generator.get_mask_parameters(STEP // cell_size),
            spawn_rank_rng(rng),
        )
        crops = self._data.dataset.draw_crops(rng, batch_size, shape, BAND_COUNT)
        batch_rng = BatchRng(rng, batch_size, self._device)
        (perturbations,) = to_tensors(
            self._device, rng.choice([-SPSA_STEP, SPSA_STEP], (batch_size, len(parameters)))
        )
        perturbed = parameters.detach() + torch.cat([perturbations, -perturbations])
        batch, log_errors = self._simulate_shots(batch_rng, crops, perturbed, shot_count, cell_size)

        problem = SubspaceProblem(
            batch.measurements, STEP, self._data.dtype, batch.shot_eigensystem
        )
        estimate = problem.to_cube(self._frozen_reconstructor(problem))
        losses = compute_reconstruction_losses(estimate, batch)
        differences = losses[:batch_size] - losses[batch_size:]
        gradient = differences @ (1 / (2 * batch_size * perturbations))
        errors = F.avg_pool2d((estimate - batch.cubes).square().mean(3), 2 * cell_size)
        uncertainty_loss = sum(
            _compute_uncertainty_loss(log_error, errors) for log_error in log_errors
        )
        surrogate = gradient @ (parameters - parameters.detach())
        return losses.mean() + surrogate + uncertainty_loss / shot_count

    def _simulate_shots(
        self, rng: BatchRng, crops: CropBatch, parameters: Tensor, shot_count: int, cell_size: int
    ) -> tuple[TrainingBatch, list[Tensor]]:
        """Measure each crop twice, with equal noise and the exposure of half-open masks."""
        cubes, mean_spectra, peaks = (torch.cat([field, field]) for field in crops)
        planes, level = cubes.permute(0, 3, 1, 2).contiguous(), mean_spectra.mean(1)
        half_open = shift_and_sum(planes.new_tensor(0.5), planes, STEP)
        peak_signal = torch.maximum(1.3 * half_open.amax((1, 2)), 0.6 * BAND_COUNT * peaks)
        peak_signal, cell_step = peak_signal[:, None, None], STEP // cell_size

        def draw_paired_noise(shape: torch.Size) -> Tensor:
            return rng.normal(shape=shape).repeat(2, 1, 1)

        def create_batch(frames: Tensor, masks: Tensor, step: int) -> MeasurementBatch:
            line_spread = compute_line_spread(step, cubes.new_zeros(len(cubes), 1))
            spectrum = mean_spectra / level[:, None]
            return MeasurementBatch(frames, masks, spectrum, line_spread, level)

        cell_shape = cubes.shape[1] // cell_size, cubes.shape[2] // cell_size
        cell_masks = cubes.new_zeros(len(cubes), 0, *cell_shape)
        frames: list[Tensor] = []
        masks, log_errors = [], []
        priority: Tensor | float = 0.0
        for _ in range(shot_count):
            if frames and self._generator.uncertainty is not None:
                binned_frames = F.avg_pool2d(torch.stack(frames, 1), cell_size)
                batch = create_batch(binned_frames, cell_masks, cell_step)
                problem = SubspaceProblem(batch, cell_step, self._data.dtype)
                log_errors.append(self._generator.uncertainty(problem))
                priority = compute_priority(log_errors[-1].detach(), problem)
            noise = shape_noise(parameters, draw_paired_noise(cell_masks.shape[2:]), cell_step)
            mask = generate_mask(parameters, noise, cell_masks, priority).float()
            cell_masks = torch.cat([cell_masks, mask[:, None]], 1)
            mask = mask.repeat_interleave(cell_size, 1).repeat_interleave(cell_size, 2)
            frame = shift_and_sum(mask[:, None], planes, STEP)
            frame = _apply_lens_blur(frame, cell_size) / peak_signal
            std = (frame * PEAK_ELECTRONS + READ_NOISE_ELECTRONS**2).sqrt() / PEAK_ELECTRONS
            frame += std * draw_paired_noise(frame.shape[1:])
            frame[frame * PEAK_ELECTRONS > FULL_WELL_ELECTRONS] = torch.nan
            frames.append(frame * peak_signal)
            masks.append(_apply_lens_blur(mask, cell_size))
        measurements = create_batch(torch.stack(frames, 1), torch.stack(masks, 1), STEP)
        eigensystem = compute_shot_eigensystem(measurements.masks)
        return TrainingBatch(STEP, cubes, measurements, eigensystem), log_errors


def _compute_uncertainty_loss(log_error: Tensor, errors: Tensor) -> Tensor:
    """Return a loss that is minimal if exp(`log_error`) is proportional to the mean `errors`."""
    relative_errors = errors / (errors.mean((1, 2), True) + 1e-20) + 0.02
    log_error = log_error - log_error.mean((1, 2), True)
    return (relative_errors * (-log_error).exp()).mean((1, 2)).log().mean()


def _apply_lens_blur(images: Tensor, cell_size: int) -> Tensor:
    """Blur by about one pixel if `cell_size` > 1: calibration picks such cells only then."""
    if cell_size == 1:
        return images
    taps = images.new_tensor([1, 4, 6, 4, 1]) / 16
    padded = F.pad(images[:, None], (2, 2, 2, 2), "replicate")
    return F.conv2d(padded, taps.outer(taps)[None, None])[:, 0]
