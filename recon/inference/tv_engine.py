"""The engine for total-variation reconstruction."""

import numpy as np
import torch

from recon.energy import OperationCount
from recon.estimation.measurement import NormalizedMeasurement
from recon.hardware import choose_device, to_tensors
from recon.inference.engine import EngineConfig
from recon.solvers.tv import count_multiply_adds, solve_tv


class TvEngine:
    """Runs `solve_tv` on the configured device."""

    weights_id = None
    supports_tiling = True

    def __init__(self, config: EngineConfig) -> None:
        self._device = choose_device(config.device)

    @torch.inference_mode()
    def __call__(
        self, measurement: NormalizedMeasurement, operations: OperationCount
    ) -> np.ndarray:
        """Return the cube (H, W, bands) in the original frames' unit."""
        arrays = measurement.frames, measurement.get_mask_planes(), measurement.optics.spectrum
        frames, masks, spectrum = to_tensors(self._device, *arrays)
        pixel_count = masks[0, 0].numel()
        operations.multiply_adds += pixel_count * count_multiply_adds(len(masks), len(spectrum))
        cube = solve_tv(frames, masks, spectrum, measurement.step)
        return cube.mul_(measurement.unit).cpu().numpy()
