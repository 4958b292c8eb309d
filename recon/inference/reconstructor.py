"""The public interface from frames to a cube."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from recon.backends import DEFAULT_BACKEND, get_backend, require_support
from recon.energy import OperationCount
from recon.errors import ReconError
from recon.estimation.measurement import NormalizedMeasurement
from recon.inference.engine import Engine, EngineConfig
from recon.inference.tiling import reconstruct_in_strips
from recon.uncertainty.error_model import CubeEstimate
from recon.validation import validate_measurement, validate_positive_int, validate_wavelengths

if TYPE_CHECKING:
    from recon.uncertainty.estimator import ErrorEstimator

_PROBE_SHAPE = 64, 128
"""The image size at which the errors of unfitted weights are measured."""


class Reconstructor:
    """Reconstructs cubes from measurements. No call affects the next.

    `weights` is a file to use in place of the shipped one. `device` is a torch device, by default
    CUDA if available. Further options are passed to the backend. Raises `ReconError` for an invalid
    argument, and `Unsupported` if the backend does not support the band count or `step`.
    """

    def __init__(
        self,
        backend: str = DEFAULT_BACKEND,
        *,
        wavelengths_nm: ArrayLike,
        step: int,
        weights: str | PathLike[str] | None = None,
        device: str | None = None,
        **options: object,
    ) -> None:
        self.backend = backend
        self.energy_mj = 0.0
        """The energy of the latest cube, estimated for 45 nm logic. It is not a measurement."""
        self.wavelengths_nm = validate_wavelengths(wavelengths_nm)
        self.step = validate_positive_int(step, "step")
        require_support(backend, len(self.wavelengths_nm), self.step)
        entry = get_backend(backend)
        if weights is not None and not entry.accepts_weights:
            raise ReconError(f"Backend {backend} has no weights, got weights={str(weights)!r}.")
        weights_path = None if weights is None else Path(weights)
        config = EngineConfig(backend, self.wavelengths_nm, self.step, weights_path, device)
        self._engine: Engine = resolve_name(entry.engine)(config, **options)
        self._is_plugin = entry.solver is not None
        self._device = "cpu" if self._is_plugin else device  # A plug-in has its own device names.
        self._has_default_options = options.keys() <= {"precision"}

    @property
    def weights_id(self) -> str | None:
        """The weights file's name and content hash; None for a backend without weights."""
        return self._engine.weights_id

    @overload
    def __call__(
        self,
        frames: ArrayLike,
        masks: ArrayLike,
        *,
        return_std: Literal[False] = ...,
        **inputs: Any,
    ) -> np.ndarray: ...

    @overload
    def __call__(
        self, frames: ArrayLike, masks: ArrayLike, *, return_std: Literal[True], **inputs: Any
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def __call__(
        self, frames: ArrayLike, masks: ArrayLike, *, return_std: bool = False, **inputs: Any
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the float32 cube (H, W, bands) in the unit of `frames`.

        With `return_std`, return (cube, std), where std is the expected RMS error of each voxel.
        The other arguments and the exceptions are those of `normalize_measurement`.
        """
        if return_std:
            return self.estimate_cube(frames, masks, **inputs)[:2]
        return self._solve_and_count(self.normalize_measurement(frames, masks, **inputs))

    def estimate_cube(self, frames: ArrayLike, masks: ArrayLike, **inputs: Any) -> CubeEstimate:
        """Return the cube, its std, and the correlations from which region errors are computed.

        The arguments and the exceptions are those of `normalize_measurement`.
        """
        measurement = self.normalize_measurement(frames, masks, **inputs)
        return self._error_estimator.estimate_errors(
            self._solve_and_count(measurement), measurement
        )

    def normalize_measurement(
        self,
        frames: ArrayLike,
        masks: ArrayLike,
        *,
        side_image: ArrayLike | None = None,
        illuminant: ArrayLike | None = None,
    ) -> NormalizedMeasurement:
        """Validate the arguments of a call, and return them in the form that the engines take.

        `frames` (shots, H, W + step * (bands - 1)) are plain sums in any linear unit, with NaN for
        an invalid reading. `masks` are in 0..1, of shape (shots, H, W) or, if measured per band,
        (shots, H, W, bands). `side_image` (H, W) or (H, W, 3) is a registered, linear image of the
        scene. `illuminant` (bands,) is the mean spectrum of a white reference.

        Raises `ReconError` for invalid arrays, and `Unsupported` for too many shots.
        """
        band_count = len(self.wavelengths_nm)
        frames, masks = validate_measurement(frames, masks, band_count, self.step)
        require_support(self.backend, band_count, self.step, len(frames))
        return NormalizedMeasurement.from_arrays(frames, masks, self.step, side_image, illuminant)

    def _solve_and_count(self, measurement: NormalizedMeasurement) -> np.ndarray:
        operations = OperationCount()
        cube = _solve_measurement(self._engine, measurement, operations)
        if measurement.side_image is not None:
            from recon.inference.refining import fuse_side_image

            cube = fuse_side_image(cube, measurement, self._device, operations)
        self.energy_mj = operations.energy_mj
        return cube

    @cached_property
    def _error_estimator(self) -> "ErrorEstimator":
        from recon.uncertainty.estimator import ErrorEstimator

        engine = self._engine
        # A plug-in may support only the image size that it was built for.
        return ErrorEstimator(
            self.backend,
            self.weights_id,
            lambda measurement: _solve_measurement(engine, measurement, OperationCount()),
            device=self._device,
            has_default_options=self._has_default_options,
            probe_shape=None if self._is_plugin else _PROBE_SHAPE,
        )


def _solve_measurement(
    engine: Engine, measurement: NormalizedMeasurement, operations: OperationCount
) -> np.ndarray:
    if not engine.supports_tiling:
        return engine(measurement, operations)
    return reconstruct_in_strips(
        lambda rows: engine(measurement.select_rows(rows), operations), measurement.masks.shape
    )
