"""Inference with a trained mask generator."""

from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from recon.energy import OperationCount, active_operation_count
from recon.estimation.measurement import NormalizedMeasurement
from recon.hardware import choose_device, choose_precision, to_tensors
from recon.inference.frozen import freeze_network
from recon.networks.mask_generator import (
    MaskGenerator,
    compute_priority,
    generate_mask,
    shape_noise,
)
from recon.problems.subspace import SubspaceProblem
from recon.weights import load_weights


class MaskPredictor:
    """Generates the masks of the `learned` or the `adaptive` design. `shape` is (shots, H, W)."""

    def __init__(
        self,
        design: str,
        shape: tuple[int, int, int],
        step: int,
        seed: int,
        weights_path: Path | None,
    ) -> None:
        self._device, self._step = choose_device(None), step
        self._dtype = choose_precision(self._device)
        network = load_weights(design, weights_path).network.to(self._device)
        self._generator = cast(MaskGenerator, network)
        freeze_network(self._generator, self._dtype)
        self._parameters = self._generator.get_mask_parameters(step)[None]
        noise = np.random.default_rng(seed).standard_normal(shape, np.float32)
        self._noise = shape_noise(self._parameters, to_tensors(self._device, noise)[0], step)

    @torch.inference_mode()
    def predict_mask(self, previous_masks: np.ndarray, frames: np.ndarray | None) -> np.ndarray:
        """Return the boolean mask (H, W) that follows `previous_masks` (shots so far, H, W).

        `frames` are their validated frames, or None to ignore the scene.
        """
        (masks,) = to_tensors(self._device, previous_masks)
        priority: Tensor | float = 0.0
        if frames is not None and self._generator.uncertainty is not None:
            active_operation_count.set(OperationCount())
            measurement = NormalizedMeasurement.from_arrays(frames, previous_masks, self._step)
            problem = SubspaceProblem.from_measurement(measurement, self._device, self._dtype)
            priority = compute_priority(self._generator.uncertainty(problem), problem)
        noise = self._noise[None, len(previous_masks)]
        return generate_mask(self._parameters, noise, masks[None], priority)[0].cpu().numpy()
