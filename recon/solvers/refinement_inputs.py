"""The part of the refinement's set-up that runs on the host, from the measurement alone."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from recon.estimation.measurement import NormalizedMeasurement
from recon.estimation.optics import compute_smoothness
from recon.hardware import to_tensors
from recon.solvers.row_weighting import design_row_weighting
from recon.solvers.smoothness import SIDE_MULTIPLE
from recon.solvers.spectral_terms import create_spectra, diagonalize_terms

_PRIOR_PARAMETERS = np.array([0.68, 0.058, 1.0])
"""The shading's exponent, the edge contrast, and a factor on the prior's strength."""
_SMOOTH_MASK_PRIOR_PARAMETERS = np.array([0.3, 0.14, 2.0])
"""For one shot through blurred masks, which leave the network to guess the finest detail."""
_SHOT_COUNT_POWER = 0.25
"""The strength rises with the shot count, because model errors do not average out."""


class RefinementInputs(NamedTuple):
    """The tensors that `refine_cube` needs. See `RowWeighting` and `SpectralTerms`."""

    frames: Tensor
    masks: Tensor
    """(shots, 1 or bands, H, W)."""
    line_spread: Tensor
    """Of length 1 if there is no spread."""
    prior_parameters: Tensor
    difference_response: Tensor
    mean_response: Tensor
    band_curvature: Tensor
    synthesis: Tensor
    analysis: Tensor
    guide_weights: Tensor

    @classmethod
    def from_measurement(
        cls,
        measurement: NormalizedMeasurement,
        device: torch.device,
        side_response: np.ndarray | None = None,
    ) -> Self:
        """Design the weighting and the spectral terms, and copy everything to `device`.

        `side_response` (channels, bands) is that of the side image, if there is one.
        """
        spectra, masks = create_spectra(measurement), measurement.get_mask_planes()
        frame_width = measurement.frames.shape[2] + -masks.shape[3] % SIDE_MULTIPLE
        weighting = design_row_weighting(measurement, spectra[:, :4], frame_width)
        terms = diagonalize_terms(measurement, spectra, weighting.band_curvature, side_response)
        parameters = _PRIOR_PARAMETERS * [1, 1, max(len(masks) / 2, 1) ** _SHOT_COUNT_POWER]
        if len(masks) == 1 and side_response is None:
            smoothness = compute_smoothness(measurement.masks[0])
            parameters += smoothness * (_SMOOTH_MASK_PRIOR_PARAMETERS - parameters)
        line_spread = measurement.optics.line_spread
        if line_spread[len(line_spread) // 2] == 1:
            line_spread = np.ones(1)
        arrays = measurement.frames, masks, line_spread, parameters, *weighting, *terms
        return cls(*to_tensors(device, *arrays))
