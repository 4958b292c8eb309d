"""The interfaces of reconstruction methods, reconstructors and mask designers.

Each has an implementation in this process and a proxy for the worker process.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from calibration import Calibration
from instrument.core.cube import Cube
from instrument.core.measurement import Measurement
from instrument.pipeline.options import ReconstructionOptions
from instrument.pipeline.rectified import RectifiedMeasurement, RectifiedWhite
from recon.uncertainty.error_model import CubeEstimate


class BandLayout(Protocol):
    """The bands of a bench: a `Calibration`, an `ExternalLayout` or a `RectifiedMeasurement`."""

    @property
    def wavelengths_nm(self) -> np.ndarray:
        """The band centres, shape (band_count,)."""

    @property
    def step(self) -> int:
        """The dispersion in pixels per band."""


class CubeReconstructor(BandLayout, Protocol):
    """The interface of `recon.Reconstructor`."""

    def __hash__(self) -> int: ...

    @property
    def backend(self) -> str:
        """The name of the backend."""

    @property
    def weights_id(self) -> str | None:
        """The content hash of the weights, or None for a backend without weights."""

    @property
    def energy_mj(self) -> float:
        """The estimated energy of the latest reconstruction."""

    def __call__(
        self,
        frames: np.ndarray,
        masks: np.ndarray,
        *,
        side_image: np.ndarray | None = None,
        illuminant: np.ndarray | None = None,
    ) -> np.ndarray:
        """Reconstruct a cube (H, W, bands) from frames (shots, H, W') and their masks."""

    def estimate_cube(
        self,
        frames: np.ndarray,
        masks: np.ndarray,
        *,
        side_image: np.ndarray | None = None,
        illuminant: np.ndarray | None = None,
    ) -> CubeEstimate:
        """Reconstruct a cube with its uncertainty."""


class ShotMaskDesigner(Protocol):
    """The interface of `recon.MaskDesigner`."""

    design: str
    shape: tuple[int, int]
    shots: int
    adaptive: bool

    def masks(self) -> np.ndarray:
        """Return the masks (count, H, W) that do not depend on frames."""

    def next_mask(self, frames: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> np.ndarray:
        """Return the binary mask (H, W) that follows `frames` and their `masks`."""


class CubeMethod(Protocol):
    """The interface of `instrument.workflows.cubes.Method`, for the layers below it."""

    @property
    def backend(self) -> str | None:
        """The name of the backend, or None for the default."""

    @property
    def backend_name(self) -> str:
        """The name of the backend that runs."""

    @property
    def weights(self) -> Path | None:
        """The weights file, or None for the backend's shipped weights."""

    @property
    def options(self) -> ReconstructionOptions:
        """The options that do not depend on the backend."""

    def get_reconstructor(self, bands: BandLayout) -> CubeReconstructor:
        """Return the cached reconstructor for `bands`."""

    def cube(self, measurement: Measurement, calibration: Calibration) -> Cube:
        """Rectify, validate and reconstruct `measurement`."""

    def reconstruct_cube(
        self, measurement: RectifiedMeasurement, white: RectifiedWhite | None = None
    ) -> Cube:
        """Validate and reconstruct imported frames."""
