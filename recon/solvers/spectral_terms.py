"""The spectral basis of the refinement's correction."""

import math
from typing import NamedTuple

import numpy as np
import torch

from recon.estimation.measurement import NormalizedMeasurement
from recon.physics.spectra import create_cosine_basis

_ORDER_POWER, _MIN_ORDER_POWER = 1.42, 0.8
"""The prior's weight on term k is (k + 1) to this power. It falls to the minimum once shots
outnumber bands, so that narrow features converge to their true depth."""
_CHROMINANCE_EDGE_WEIGHT = 1.74
_SIDE_IMAGE_DOMINANCE = 30.0


class SpectralTerms(NamedTuple):
    """Mixtures of the spectra, in which the prior is the identity and the data term is diagonal."""

    synthesis: np.ndarray
    """(bands, terms)."""
    analysis: np.ndarray
    """(terms, bands), a left inverse of `synthesis`."""
    guide_weights: np.ndarray
    """(up to 3, terms): the luminance, and two chrominances that also indicate edges."""


def count_terms(shot_count: int, band_count: int) -> int:
    """Return the number of spectral terms: 10 for one shot, 14 for two, 24 for eight."""
    return min(math.ceil(10 * shot_count**0.42), band_count)


def create_spectra(measurement: NormalizedMeasurement) -> np.ndarray:
    """Return (bands, terms): the scene's mean spectrum, then cosines under a wider envelope."""
    spectrum = measurement.optics.spectrum.clip(min=0.02)
    term_count = count_terms(len(measurement.masks), len(spectrum))
    cosines = create_cosine_basis(len(spectrum), term_count, torch.device("cpu")).double().numpy()
    spectra = math.sqrt(2) * _compute_envelope(measurement)[:, None] * cosines
    spectra[:, 0] = spectrum
    return spectra


def diagonalize_terms(
    measurement: NormalizedMeasurement,
    spectra: np.ndarray,
    band_curvature: np.ndarray,
    side_response: np.ndarray | None,
) -> SpectralTerms:
    """Mix `spectra` (bands, terms) so that `band_curvature` (bands, bands) becomes diagonal.

    The directions of `side_response` (channels, bands), if any, get terms of their own.
    """
    order_power = np.interp(
        len(measurement.masks) / len(spectra), (0.9, 1.5), (_ORDER_POWER, _MIN_ORDER_POWER)
    )
    prior_stds = np.arange(1, spectra.shape[1] + 1) ** (-order_power / 2)
    scaled = spectra * prior_stds
    total = curvature = scaled.T @ band_curvature @ scaled
    if side_response is not None:
        side_curvature = (side_response @ scaled).T @ (side_response @ scaled)
        weight = _SIDE_IMAGE_DOMINANCE * (curvature.trace() + 1e-9) / side_curvature.trace()
        total = curvature + weight * side_curvature
    rotation = np.linalg.eigh(total)[1]
    synthesis, envelope = scaled @ rotation, _compute_envelope(measurement)
    analysis = np.linalg.pinv(synthesis / envelope[:, None]) / envelope
    guide_weights = (prior_stds[:, None] * rotation)[:3]
    guide_weights[1:] *= _CHROMINANCE_EDGE_WEIGHT
    return SpectralTerms(synthesis, analysis, guide_weights)


def _compute_envelope(measurement: NormalizedMeasurement) -> np.ndarray:
    """Average the mean spectrum with the lamp's structure, which is flat if unknown."""
    lamp_structure = 1.0 if measurement.lamp_structure is None else measurement.lamp_structure
    return (measurement.optics.spectrum + lamp_structure) / 2
