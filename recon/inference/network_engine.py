"""The engine for trained networks."""

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor

from recon.energy import OperationCount, active_operation_count
from recon.errors import ReconError
from recon.estimation.measurement import NormalizedMeasurement
from recon.hardware import choose_device, choose_precision
from recon.inference.engine import EngineConfig
from recon.inference.frozen import freeze_network
from recon.inference.gap_filling import fill_gaps
from recon.inference.onednn import has_int8_conv
from recon.inference.refining import apply_refinement
from recon.networks.network import Network
from recon.networks.unfolded import Unfolded
from recon.weights import load_weights


class NetworkEngine:
    """Runs a trained network, and refines the result of an unfolded one.

    The refinement runs for several shots, and for masks that were measured per band.

    `precision` is "float32" or "bfloat16"; the default is the fastest available, with 8-bit
    weights for spikes. `refine=False` skips the refinement.
    """

    supports_tiling = True

    def __init__(
        self, config: EngineConfig, precision: str | None = None, refine: bool = True
    ) -> None:
        self._device = choose_device(config.device)
        self._dtype = choose_precision(self._device, precision)
        weights = load_weights(config.backend, config.weights)
        self.weights_id: str | None = weights.id
        self._network = cast(Network, weights.network.to(self._device))
        int8 = precision is None and has_int8_conv(self._device)
        freeze_network(self._network, self._dtype, int8)
        self._refine = refine and isinstance(self._network, Unfolded)
        _retain_freed_memory()

    @torch.inference_mode()
    def __call__(
        self, measurement: NormalizedMeasurement, operations: OperationCount
    ) -> np.ndarray:
        """Return the cube (H, W, bands); raise `ReconError` if it is not finite."""
        filled = fill_gaps(
            measurement, lambda strip: self._run_network(strip, operations).cpu().numpy()
        )
        cube = self._run_network(filled, operations)
        if self._refine and (len(measurement.masks) > 1 or measurement.band_masks is not None):
            cube = apply_refinement(cube, measurement, operations)
        values = cube.mul_(measurement.unit).cpu().numpy()
        if not math.isfinite(cube.sum()):
            raise ReconError(
                "The network's output is not finite. Check that frames are linear readings taken "
                "with these masks, or use the tv backend."
            )
        return values

    def _run_network(
        self, measurement: NormalizedMeasurement, operations: OperationCount
    ) -> Tensor:
        """Return the network's cube (H, W, bands) in the normalised unit."""
        problem_type = self._network.problem_type
        problem = problem_type.from_measurement(measurement, self._device, self._dtype)
        active_operation_count.set(operations)
        solution = self._network(problem)
        operations.multiply_adds += problem.multiply_adds
        return problem.to_cube(solution)[0]


def _retain_freed_memory() -> None:
    """Raise glibc's dynamic mmap and trim thresholds to their maximum, by freeing one large block.

    Otherwise the heap is returned to the system between iterations, and page faults take a fifth of
    the time. The block is never touched, so this costs nothing with other allocators.
    """
    np.empty(31 * 2**20, np.uint8)
