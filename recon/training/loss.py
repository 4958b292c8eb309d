"""The reconstruction loss."""

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.training.measurement_simulation import TrainingBatch

ANGLE_WEIGHT = 1.0


def compute_reconstruction_losses(estimate: Tensor, batch: TrainingBatch) -> Tensor:
    """Return (batch,) the mean log squared error per band, plus the log spectral angle.

    The logarithms weight easy and hard measurements equally, for any unit or lamp.
    """
    level = batch.measurements.level[:, None, None, None]
    errors = F.mse_loss(estimate, batch.cubes, reduction="none").sum((1, 2))
    errors = errors / (estimate[0, ..., 0].numel() * level[:, 0, 0] ** 2)
    fidelity = (errors + 1e-3 * (batch.measurements.spectrum + 0.15) ** 2).log().mean(1)

    estimate, truth = estimate[:, ::2, ::2] / level, batch.cubes[:, ::2, ::2] / level
    weights = (truth.mean(3) / 0.3).clamp(0, 1).square()
    cosines = torch.cosine_similarity(estimate, truth, 3, eps=1e-2)
    sines = (1 - cosines.square()).clamp(min=1e-4).sqrt()
    angles = (sines * weights).sum((1, 2)) / (weights.sum((1, 2)) + 30)
    return fidelity + ANGLE_WEIGHT * (angles + 0.02).log()
