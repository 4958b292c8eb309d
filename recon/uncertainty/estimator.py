"""Runs the error network on a backend's cube."""

import hashlib
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from recon.energy import OperationCount, active_operation_count
from recon.estimation.measurement import NormalizedMeasurement
from recon.hardware import choose_device
from recon.inference.frozen import freeze_network
from recon.inference.tiling import reconstruct_in_strips
from recon.physics.forward import measure
from recon.uncertainty.error_model import COVERAGE_FACTOR, CubeEstimate, ErrorModel
from recon.uncertainty.features import ErrorFeatures, compute_features
from recon.uncertainty.network import ErrorNetwork
from recon.uncertainty.scenes import draw_object_scene
from recon.uncertainty.simulation import add_sensor_noise

logger = logging.getLogger(__name__)

NETWORK_PATH = Path(__file__).with_name("error_network.safetensors")
_PROBE_SCENE_COUNT = 3
_PROBE_PEAK_ELECTRONS = 9600
_PROBE_LENGTH_INDEX = -2
"""Variance beyond the network's prediction is assumed to have this correlation length."""


@dataclass(frozen=True)
class FittedNetwork:
    """An error network, and the backends that it was fitted to."""

    network: ErrorNetwork
    weights_ids: dict[str, str | None]
    """The `weights_id` of each backend, in the order of the network's backend indices from 1."""
    id: str


def load_error_network(path: Path | None = None) -> FittedNetwork:
    """Load the file that `instrument fit-errors` wrote, by default the shipped one."""
    path = path or NETWORK_PATH
    with safetensors.safe_open(path, "pt") as file:
        weights_ids = json.loads(file.metadata()["card"])["weights_ids"]
    network, content = ErrorNetwork(len(weights_ids)), path.read_bytes()
    network.load_state_dict(safetensors.torch.load(content))
    return FittedNetwork(network, weights_ids, hashlib.sha256(content).hexdigest()[:12])


@cache
def _load_frozen_network(device: torch.device) -> FittedNetwork:
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        fitted = load_error_network()
        freeze_network(fitted.network.to(device), torch.float32)
    return fitted


class ErrorEstimator:
    """Estimates the errors of the cubes of one backend.

    The network was fitted to the shipped backends. For other weights, options or a plug-in,
    `solve` reconstructs a few generated scenes once per shot count, and the estimates are widened
    if they fail to cover the errors on those.
    """

    def __init__(
        self,
        backend: str,
        weights_id: str | None,
        solve: Callable[[NormalizedMeasurement], np.ndarray],
        *,
        device: str | None,
        has_default_options: bool,
        probe_shape: tuple[int, int] | None,
    ) -> None:
        self._device = choose_device(device)
        fitted = _load_frozen_network(self._device)
        self._network, self._solve, self._probe_shape = fitted.network, solve, probe_shape
        names = list(fitted.weights_ids)
        index = names.index(backend) + 1 if backend in names else 0
        self._backend_indices = torch.tensor([index], device=self._device)
        self.is_fitted = (
            bool(index) and has_default_options and fitted.weights_ids[backend] == weights_id
        )
        self._scales: dict[tuple[int, ...], float] = {}

    def estimate_errors(self, cube: np.ndarray, measurement: NormalizedMeasurement) -> CubeEstimate:
        """Return `cube` (H, W, bands), reconstructed from `measurement`, with its errors."""
        if not measurement.unit:  # Frames of exact zeros contain no noise either.
            return CubeEstimate(cube, np.zeros_like(cube), ErrorModel())
        scale = 1.0 if self.is_fitted else self._get_scale(measurement)
        return self._run_network(cube, measurement, scale)

    @torch.inference_mode()
    def _run_network(
        self, cube: np.ndarray, measurement: NormalizedMeasurement, scale: float
    ) -> CubeEstimate:
        active_operation_count.set(OperationCount())
        summaries = []

        def estimate_rows(rows: slice) -> np.ndarray:
            features = compute_features(cube[rows], measurement.select_rows(rows), self._device)
            summaries.append(features.summary)
            batch = ErrorFeatures(*(tensor[None] for tensor in features))
            amplitudes, shapes = self._network(batch, self._backend_indices)
            shapes = shapes[0] * (scale * measurement.unit)
            return _multiply_terms(amplitudes[0], shapes, cube[rows].shape)

        std = reconstruct_in_strips(estimate_rows, (1, *cube.shape[:2]))
        indices = self._backend_indices.expand(len(summaries))
        spatial_weights, band_weights = (
            weights.mean(0)
            for weights in self._network.predict_correlation(torch.stack(summaries), indices)
        )
        spatial_weights /= scale**2
        spatial_weights[:, _PROBE_LENGTH_INDEX] += 1 - 1 / scale**2
        model = ErrorModel(
            tuple(map(tuple, spatial_weights.tolist())), tuple(band_weights.tolist())
        )
        return CubeEstimate(cube, std, model)

    def _get_scale(self, measurement: NormalizedMeasurement) -> float:
        shape = len(measurement.masks), *(self._probe_shape or measurement.masks.shape[1:])
        if shape not in self._scales:
            band_count = len(measurement.optics.spectrum)
            self._scales[shape] = self._probe_backend(shape, band_count, measurement.step)
            logger.info("Errors scaled by %.2f for masks of shape %s", self._scales[shape], shape)
        return self._scales[shape]

    def _probe_backend(self, mask_shape: tuple[int, ...], band_count: int, step: int) -> float:
        """Return the factor, at least 1, with which std covers 95 % of each generated scene."""
        rng, ratios = np.random.default_rng(0), []
        for _ in range(_PROBE_SCENE_COUNT):
            truth = draw_object_scene(rng, (mask_shape[1], mask_shape[2]), band_count)
            masks = (rng.random(mask_shape) < 0.5).astype(np.float32)
            masks[0, 0, 0] = 1  # Keeps a mask of a few pixels from being zero everywhere.
            frames = add_sensor_noise(rng, measure(truth, masks, step), _PROBE_PEAK_ELECTRONS)
            measurement = NormalizedMeasurement.from_arrays(frames, masks, step)
            cube, std, _ = self._run_network(self._solve(measurement), measurement, 1.0)
            ratios.append(np.quantile(abs(cube - truth)[::3, ::3] / std[::3, ::3], 0.95))
        return max(float(max(ratios)) / COVERAGE_FACTOR, 1.0)


def _multiply_terms(amplitudes: Tensor, shapes: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    """Return `amplitudes` (H', W', terms), cropped to `shape`, times `shapes` (terms, bands)."""
    rows = amplitudes[: shape[0], : shape[1]].flatten(0, 1)
    if rows.device.type != "cpu":
        return (rows @ shapes).view(shape).cpu().numpy()
    std = np.empty(shape, np.float32)  # NumPy's allocator uses huge pages, which halves the time.
    torch.mm(rows, shapes, out=torch.from_numpy(std).flatten(0, 1))
    return std
