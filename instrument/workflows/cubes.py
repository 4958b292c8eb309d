"""Reconstruction of measurements and recordings with a chosen backend."""

import json
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property, lru_cache
from pathlib import Path

import safetensors

from calibration import Calibration
from instrument.acquisition.plan import ShotPlan
from instrument.core.cube import Cube
from instrument.core.measurement import Measurement
from instrument.core.region import Region
from instrument.errors import InstrumentError
from instrument.pipeline.options import ReconstructionOptions
from instrument.pipeline.protocols import BandLayout, CubeMethod, CubeReconstructor
from instrument.pipeline.reconstruct import (
    needs_reconstructor,
    reconstruct_cube,
    reconstruct_measurement,
)
from instrument.pipeline.rectified import RectifiedMeasurement, RectifiedWhite
from instrument.pipeline.rectify import load_recorded_calibration
from instrument.pipeline.worker_client import RemoteReconstructor, WorkerProcess
from instrument.recording import Recording
from recon import DEFAULT_BACKEND, Reconstructor
from recon.backends import get_backend, require_support
from recon.model_registry import resolve_weights_path

SAVED_CUBE_BACKEND = DEFAULT_BACKEND
"""The backend of a `Method` that names none. Live view names its own."""


@dataclass(frozen=True)
class Method:
    """How to reconstruct. None selects the default backend, or its shipped weights.

    `ReconstructionOptions` describes the keyword fields.
    """

    backend: str | None = None
    weights: Path | None = None
    _: KW_ONLY
    with_std: bool = True
    fluorescent: bool = False
    white_region: Region | None = None
    white_region_reflectance: float = 1.0
    options: ReconstructionOptions = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        options = {
            option.name: getattr(self, option.name) for option in fields(ReconstructionOptions)
        }
        object.__setattr__(self, "options", ReconstructionOptions(**options))
        get_backend(self.backend_name)
        if self.weights is not None and not resolve_weights_path(self.weights).is_file():
            raise InstrumentError(f"There is no weights file {self.weights}. Check `weights`.")

    @cached_property
    def backend_name(self) -> str:
        """`backend`, or else the backend that `weights` is for, or else the default."""
        return self.backend or _read_weights_backend(self.weights) or SAVED_CUBE_BACKEND

    def resolve_shot_plan(self, plan: ShotPlan, calibration: Calibration | None) -> ShotPlan:
        """Return `plan`, with a default of one shot if the backend supports no more.

        Raises `recon.Unsupported` for a plan that the backend cannot reconstruct.
        """
        if not needs_reconstructor(plan.design):
            return plan
        if calibration:
            band_count = calibration.cube_shape[2]
            require_support(self.backend_name, band_count, calibration.step, plan.shots or 1)
        if plan.shots is None and get_backend(self.backend_name).limits.max_shots == 1:
            return replace(plan, shots=1)
        return plan

    def get_reconstructor(self, bands: BandLayout) -> CubeReconstructor:
        """Return the cached reconstructor for `bands`. The first call imports torch."""
        return _build_reconstructor(
            self.backend_name, self.weights, tuple(bands.wavelengths_nm), bands.step, self._worker
        )

    def cube(self, measurement: Measurement, calibration: Calibration) -> Cube:
        """Rectify, validate and reconstruct `measurement`.

        Raises `UnusableMeasurementError` if it cannot give a correct cube.
        """
        is_coded = needs_reconstructor(measurement.setup.design)
        reconstructor = self.get_reconstructor(calibration) if is_coded else None
        return reconstruct_measurement(measurement, calibration, reconstructor, self.options)

    def reconstruct_cube(
        self, measurement: RectifiedMeasurement, white: RectifiedWhite | None = None
    ) -> Cube:
        """Validate and reconstruct imported frames, as `cube` does a recorded measurement."""
        reconstructor = self.get_reconstructor(measurement)
        return reconstruct_cube(measurement, reconstructor, white, self.options)

    @property
    def _worker(self) -> WorkerProcess | None:
        return None


@dataclass(frozen=True)
class RemoteMethod(Method):
    """A `Method` whose reconstructors run in the process `worker`."""

    worker: WorkerProcess = field(kw_only=True)

    @property
    def _worker(self) -> WorkerProcess:
        return self.worker


def recorded_cube(
    recording: Recording, number: int, method: CubeMethod, calibration: Calibration | None = None
) -> Cube:
    """Reconstruct measurement `number`, with `calibration` or else the recording's own."""
    measurement = recording.read_measurement(number)
    return method.cube(measurement, calibration or load_recorded_calibration(recording))


def _read_weights_backend(weights: Path | None) -> str | None:
    """Return the backend on the card of `weights`. Loading reports a file without one."""
    if weights is None:
        return None
    try:
        with safetensors.safe_open(resolve_weights_path(weights), "numpy") as file:
            return str(json.loads(file.metadata()["card"])["backend"])
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
        return None


@lru_cache(maxsize=8)
def _build_reconstructor(
    backend: str,
    weights: Path | None,
    wavelengths_nm: tuple[float, ...],
    step: int,
    worker: WorkerProcess | None,
) -> CubeReconstructor:
    if worker:
        return RemoteReconstructor(worker, backend, weights, wavelengths_nm, step)
    return Reconstructor(backend, wavelengths_nm=wavelengths_nm, step=step, weights=weights)
