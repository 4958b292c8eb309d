"""Fits the error network to reconstructions of known scenes.

The first stage fits the voxel std, and the second the correlation weights, on random rectangles.
Both minimize the quantile loss of the 95 % interval, which is robust to the errors' heavy tails.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from recon.estimation.measurement import NormalizedMeasurement
from recon.networks.layers import Conv
from recon.training.muon import Muon
from recon.uncertainty.error_model import (
    COVERAGE_FACTOR,
    CubeEstimate,
    ErrorModel,
    create_band_correlation_terms,
)
from recon.uncertainty.features import BLOCK_PX, SIZE_MULTIPLE, ErrorFeatures, compute_features
from recon.uncertainty.network import ErrorNetwork
from recon.uncertainty.regions import compute_variance_terms, compute_white_variance, sample_region
from recon.uncertainty.white import WhiteError, divide_by_white

CROP_SHAPE = 80, 96
"""Every sample is at least this large."""
_SAMPLED_BAND_COUNT = 6
_BATCH_SIZE = 8
_LOSS_ROWS = slice(1, None, 3)
"""Adjacent rows have nearly the same errors, so the loss skips most of them."""
_VOXEL_QUANTILE, _REGION_QUANTILE = 0.955, 0.94
"""On scenes outside the fit, these give a coverage of about 0.95."""
_SUMMARY_NOISE = 0.07
"""Keeps the network from identifying a sample by its summary."""
_UNKNOWN_BACKEND_RATE = 0.1
_REGIONS_PER_SAMPLE, _PAIRS_PER_SAMPLE = 10, 3
_TAIL_DEGREES_OF_FREEDOM = 5


@dataclass(frozen=True, eq=False)
class ErrorSample:
    """The features of one reconstruction, and its true errors in a few random bands."""

    backend: str
    features: ErrorFeatures
    """Restricted to the sampled bands."""
    values: Tensor
    errors: Tensor
    """(H, W, sampled bands) in the measurement's unit, as are `values`. NaN where unknown."""
    band_correlation_terms: Tensor
    white_error: WhiteError | None = None
    """Of the sampled bands. It is part of `errors`, and the network must not add it again."""

    @classmethod
    def from_cube(
        cls,
        rng: np.random.Generator,
        backend: str,
        measurement: NormalizedMeasurement,
        cube: np.ndarray,
        errors: np.ndarray,
        white_relative_std: Sequence[float] = (),
    ) -> Self:
        """Create a sample from `cube` and `errors` (H, W, bands), in the original frames' unit."""
        band_count = cube.shape[2]
        bands = np.sort(rng.choice(band_count, _SAMPLED_BAND_COUNT, replace=False))
        features = compute_features(cube, measurement, torch.device("cpu"))
        features = features._replace(
            cells=features.cells.half(),
            bands=features.bands[bands],
            node_weights=features.node_weights[bands],
        )
        height, width = (length // SIZE_MULTIPLE * SIZE_MULTIPLE for length in cube.shape[:2])
        sampled_values, sampled_errors = (
            torch.from_numpy(array[:height, :width, bands] / measurement.unit).half().contiguous()
            for array in (cube, errors)
        )
        terms = torch.from_numpy(create_band_correlation_terms(bands, band_count)).float()
        white_error = WhiteError(np.take(white_relative_std, bands)) if white_relative_std else None
        return cls(backend, features, sampled_values, sampled_errors, terms, white_error)


def fit_error_network(
    samples: Sequence[ErrorSample],
    backends: Sequence[str],
    step_count: int,
    seed: int = 0,
    report_progress: Callable[[], None] = lambda: None,
) -> ErrorNetwork:
    """Return a network for `backends`, fitted to `samples` in `step_count` steps."""
    torch.manual_seed(seed)
    rng, network = np.random.default_rng(seed), ErrorNetwork(len(backends))
    indices = torch.tensor([backends.index(sample.backend) + 1 for sample in samples])

    def compute_batch_loss() -> Tensor:
        report_progress()
        chosen = rng.integers(len(samples), size=_BATCH_SIZE)
        crops = [_crop_sample(rng, samples[index]) for index in chosen]
        *features, errors = (torch.stack(parts).float() for parts in zip(*crops, strict=True))
        features[-1] += _SUMMARY_NOISE * torch.randn_like(features[-1])
        backend_indices = _hide_backends(indices[chosen])
        log_std = _predict_log_std(network, ErrorFeatures(*features), backend_indices, _LOSS_ROWS)
        return _compute_voxel_loss(log_std, errors)

    _minimize_loss(network, compute_batch_loss, step_count, learning_rate=5e-3)
    fit_correlation_head(network, samples, indices, rng, max(step_count // 5, 1))
    return network


def fit_correlation_head(
    network: ErrorNetwork,
    samples: Sequence[ErrorSample],
    backend_indices: Tensor,
    rng: np.random.Generator,
    step_count: int,
) -> None:
    """Fit the correlation weights of `network`, whose voxel std is final, in place."""
    regions = [
        _draw_regions(rng, predict_sample(network, sample, index), sample.errors.float().numpy())
        for sample, index in zip(samples, backend_indices, strict=True)
    ]
    terms, white_variances, errors = (
        torch.tensor(np.array(parts)).float() for parts in zip(*regions, strict=True)
    )
    summaries = torch.stack([sample.features.summary for sample in samples])
    correlation_terms = torch.stack([sample.band_correlation_terms for sample in samples])

    def compute_batch_loss() -> Tensor:
        chosen = torch.from_numpy(rng.integers(len(samples), size=16 * _BATCH_SIZE))
        spatial_weights, band_weights = network.predict_correlation(
            summaries[chosen] + _SUMMARY_NOISE * torch.randn_like(summaries[chosen]),
            _hide_backends(backend_indices[chosen]),
        )
        variances = torch.einsum("njk,nrjkb->nrb", spatial_weights, terms[chosen])
        std = (variances + white_variances[chosen] + 1e-10).sqrt()
        is_known, known_errors = errors[chosen].isfinite(), errors[chosen].nan_to_num()
        log_ratios = (known_errors.abs() + 1e-5).log() - (COVERAGE_FACTOR * std).log()
        spatial_loss = _compute_quantile_loss(log_ratios, _REGION_QUANTILE)[is_known].mean()
        correlation = torch.einsum("nt,ntab->nab", band_weights, correlation_terms[chosen])
        return spatial_loss + 0.02 * _compute_student_loss(known_errors / std.detach(), correlation)

    _minimize_loss(network.correlation_head, compute_batch_loss, step_count, learning_rate=1e-2)


@torch.no_grad()
def predict_sample(
    network: ErrorNetwork, sample: ErrorSample, backend_index: Tensor
) -> CubeEstimate:
    """Return the sampled bands of `sample` with the std that `network` predicts."""
    features = ErrorFeatures(*(tensor.float()[None] for tensor in sample.features))
    std = _predict_log_std(network, features, backend_index[None])[0].exp()
    height, width = sample.values.shape[:2]
    values = sample.values.float().where(sample.errors.isfinite(), math.nan)
    estimate = CubeEstimate(values.numpy(), std[:height, :width].numpy(), ErrorModel())
    if sample.white_error is None:
        return estimate
    return divide_by_white(estimate, np.ones((), np.float32), sample.white_error)


def serialize_error_network(
    network: ErrorNetwork, weights_ids: dict[str, str | None], card: dict[str, Any]
) -> bytes:
    """Return the content of the file that `load_error_network` reads."""
    tensors = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    return safetensors.torch.save(
        tensors, {"card": json.dumps({"weights_ids": weights_ids} | card)}
    )


def _minimize_loss(
    module: nn.Module, compute_loss: Callable[[], Tensor], step_count: int, learning_rate: float
) -> None:
    kernels = [
        conv.weight for conv in module.modules() if isinstance(conv, Conv) and conv.uses_muon
    ]
    others = [weight for weight in module.parameters() if not any(weight is k for k in kernels)]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.03, fused=True)
    muon_rate = torch.tensor(0.0)
    optimizers = [adam, Muon(kernels, muon_rate, 0.02, torch.float32)] if kernels else [adam]
    for step in range(step_count):
        rate = learning_rate * min((step + 1) / 50, 1.3 * (1 - step / step_count), 1)
        adam.param_groups[0]["lr"] = rate
        muon_rate.fill_(3 * rate)
        module.zero_grad()
        compute_loss().backward()
        nn.utils.clip_grad_norm_(module.parameters(), 0.3, error_if_nonfinite=True, foreach=True)
        for optimizer in optimizers:
            optimizer.step()


def _hide_backends(backend_indices: Tensor) -> Tensor:
    """Replace some indices with 0, which trains the network for backends that it has not seen."""
    return backend_indices * (torch.rand(len(backend_indices)) > _UNKNOWN_BACKEND_RATE)


def _crop_sample(rng: np.random.Generator, sample: ErrorSample) -> tuple[Tensor, ...]:
    """Return the fields of `ErrorFeatures`, then the errors, of a random crop."""
    corner = rng.integers((np.array(sample.errors.shape[:2]) - CROP_SHAPE) // BLOCK_PX + 1)

    def get_window(pixel_size: int) -> tuple[slice, ...]:
        starts = corner * BLOCK_PX // pixel_size
        return tuple(map(slice, starts, starts + np.array(CROP_SHAPE) // pixel_size))

    cells, blocks, *others = sample.features
    return (
        cells[get_window(2)],
        blocks[get_window(BLOCK_PX)],
        *others,
        sample.errors[get_window(1)][_LOSS_ROWS],
    )


def _predict_log_std(
    network: ErrorNetwork, features: ErrorFeatures, indices: Tensor, rows: slice = slice(None)
) -> Tensor:
    """Return the log std (batch, rows, W, bands)."""
    amplitudes, shapes = network(features, indices)
    amplitudes = amplitudes[:, rows]
    return (amplitudes.flatten(1, 2) @ shapes).log().unflatten(1, amplitudes.shape[1:3])


def _compute_voxel_loss(log_std: Tensor, errors: Tensor) -> Tensor:
    """Return the quantile loss, weighted towards voxels whose intervals are wide."""
    with torch.no_grad():
        weights = (0.75 * log_std).exp() * errors.isfinite()
        weights /= weights.mean((1, 2, 3), keepdim=True) + 1e-12
        log_errors = (errors.nan_to_num().abs() + 1e-4).log() - math.log(COVERAGE_FACTOR)
    return (weights * _compute_quantile_loss(log_errors - log_std, _VOXEL_QUANTILE)).mean()


def _compute_quantile_loss(residuals: Tensor, quantile: float) -> Tensor:
    return residuals.relu() - (1 - quantile) * residuals


def _compute_student_loss(scores: Tensor, correlation: Tensor) -> Tensor:
    """Return the negative log likelihood of `scores` (batch, regions, bands), up to a constant."""
    band_count = scores.shape[2]
    factor = torch.linalg.cholesky(correlation + 0.01 * torch.eye(band_count))
    distances = torch.linalg.solve_triangular(factor, scores.mT, upper=False).square().sum(1)
    tails = (distances / (_TAIL_DEGREES_OF_FREEDOM - 2)).log1p().mean()
    log_determinant = factor.diagonal(0, 1, 2).log().sum(1).mean()
    return log_determinant + (_TAIL_DEGREES_OF_FREEDOM + band_count) / 2 * tails


def _draw_regions(
    rng: np.random.Generator, estimate: CubeEstimate, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return variance terms, white variances and true errors of random rectangles and pairs."""
    shape, is_known = np.array(errors.shape[:2]), np.isfinite(errors)
    regions, mean_errors = [], []
    for index in range(_REGIONS_PER_SAMPLE):
        side = rng.uniform(3, 44) if index else rng.uniform(44, 200)
        size = (side * np.exp(rng.normal(0, 0.2, 2))).astype(int).clip(1, shape)
        corner = rng.integers(shape - size + 1)
        box, mask = tuple(map(slice, corner, corner + size)), np.zeros(shape, bool)
        mask[box] = True
        regions.append(sample_region(estimate, mask))
        counts = is_known[box].sum((0, 1))
        mean_errors.append(
            errors[box].sum((0, 1), where=is_known[box]) / np.where(counts, counts, np.nan)
        )
    groups = [[region] for region in regions]
    for first in range(1, 2 * _PAIRS_PER_SAMPLE, 2):
        groups.append(regions[first : first + 2])
        mean_errors.append(mean_errors[first] - mean_errors[first + 1])
    terms, white_variances = (
        np.array([compute_variance(group) for group in groups]).clip(min=0)
        for compute_variance in (compute_variance_terms, compute_white_variance)
    )
    return terms, white_variances, np.array(mean_errors)
