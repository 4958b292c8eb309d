"""The internal interface between `Reconstructor` and the code that runs a backend."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from recon.energy import OperationCount
from recon.estimation.measurement import NormalizedMeasurement


@dataclass(frozen=True, eq=False)
class EngineConfig:
    """The first argument of an engine's constructor. Backend options follow as keywords."""

    backend: str
    wavelengths_nm: np.ndarray
    step: int
    weights: Path | None
    device: str | None


class Engine(Protocol):
    """Runs one backend."""

    weights_id: str | None
    supports_tiling: bool
    """Whether a large measurement may be passed in horizontal strips."""

    def __call__(
        self, measurement: NormalizedMeasurement, operations: OperationCount
    ) -> np.ndarray:
        """Return the cube (H, W, bands) in the original frames' unit, and add to `operations`."""
