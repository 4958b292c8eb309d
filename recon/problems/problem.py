"""A batch of measurements as tensors, in the form that a network solves."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import torch
from torch import Tensor

from recon.estimation.measurement import NormalizedMeasurement
from recon.hardware import to_tensors


class MeasurementBatch(NamedTuple):
    """Frames (batch, shots, H, W'), masks (batch, shots, H, W), and their `OpticsEstimate`."""

    frames: Tensor
    masks: Tensor
    spectrum: Tensor
    line_spread: Tensor
    level: Tensor
    """(batch,) the cube's mean."""


class Problem(ABC):
    """A `MeasurementBatch` in the representation that one family of networks works on.

    `band_masks` (batch, shots, bands, H, W) replace `batch.masks`, their mean, in the forward
    model. `lamp_structure` (batch, bands) is that of `NormalizedMeasurement`.
    """

    def __init__(
        self,
        batch: MeasurementBatch,
        step: int,
        dtype: torch.dtype,
        *,
        band_masks: Tensor | None = None,
        lamp_structure: Tensor | None = None,
    ) -> None:
        self.band_masks, self.lamp_structure = band_masks, lamp_structure
        self.shot_count, self.band_count = batch.masks.shape[1], batch.spectrum.shape[1]
        self.batch, self.step, self.dtype = batch, step, dtype
        self.image_shape = batch.masks.shape[2:]
        self.multiply_adds = 0.0
        """The operation count so far, excluding the network's convolutions."""

    @classmethod
    def from_measurement(
        cls, measurement: NormalizedMeasurement, device: torch.device, dtype: torch.dtype
    ) -> Self:
        """Create a problem of batch size 1 on `device` that computes in `dtype`."""
        optics = measurement.optics
        arrays = measurement.frames, measurement.masks, optics.spectrum, optics.line_spread, 1
        batch = MeasurementBatch(*(tensor[None] for tensor in to_tensors(device, *arrays)))
        band_masks = lamp_structure = None
        if measurement.band_masks is not None:
            (band_masks,) = to_tensors(device, measurement.get_mask_planes()[None])
        if measurement.lamp_structure is not None:
            (lamp_structure,) = to_tensors(device, measurement.lamp_structure[None])
        return cls(
            batch, measurement.step, dtype, band_masks=band_masks, lamp_structure=lamp_structure
        )

    @abstractmethod
    def to_cube(self, solution: Tensor, unit: float = 1.0) -> Tensor:
        """Convert a network's output to cubes (batch, H, W, bands), in frame units times `unit`."""
