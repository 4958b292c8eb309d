"""The engine for plug-in backends, which take and return plain arrays."""

import hashlib
from pkgutil import resolve_name

import numpy as np

from recon.backends import get_backend
from recon.energy import OperationCount
from recon.errors import ReconError
from recon.estimation.measurement import NormalizedMeasurement
from recon.inference.engine import EngineConfig


class PluginEngine:
    """Calls a plug-in's solver on whole frames, and validates the cube that it returns."""

    supports_tiling = False

    def __init__(self, config: EngineConfig, **options: object) -> None:
        self._backend, self._band_count = config.backend, len(config.wavelengths_nm)
        solver_name = get_backend(config.backend).solver
        try:
            create_solver = resolve_name(str(solver_name))
        except (ImportError, AttributeError, ValueError) as error:
            raise ReconError(
                f"Backend {config.backend!r}: solver {solver_name!r} cannot be imported "
                f"({error}). Reinstall its package."
            ) from error
        self.weights_id: str | None = None
        if config.weights is not None:
            try:
                digest = hashlib.sha256(config.weights.read_bytes()).hexdigest()
            except OSError as error:
                raise ReconError(f"Cannot read weights {config.weights}: {error}.") from error
            self.weights_id = f"{config.weights.stem}-{digest[:12]}"
        self._solve = create_solver(
            wavelengths_nm=config.wavelengths_nm.copy(),
            step=config.step,
            weights=config.weights,
            device=config.device,
            **options,
        )

    def __call__(
        self, measurement: NormalizedMeasurement, operations: OperationCount
    ) -> np.ndarray:
        """Return the solver's cube; raise `ReconError` if its shape is wrong or it is not finite.

        The solver receives frames scaled so that the cube's mean is about 1.
        """
        cube = np.asarray(self._solve(measurement.frames.copy(), measurement.masks.copy()))
        expected_shape = (*measurement.masks.shape[1:], self._band_count)
        if cube.shape != expected_shape:
            raise ReconError(
                f"Backend {self._backend!r} returned shape {cube.shape}, expected {expected_shape}."
            )
        if not np.isfinite(cube).all():
            raise ReconError(
                f"Backend {self._backend!r} returned non-finite values. Its solver must treat NaN "
                "in frames as a missing reading."
            )
        return np.multiply(cube, measurement.unit, dtype=np.float32, order="C")
