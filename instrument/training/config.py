"""The settings of a training run, its initial network, and its weights card."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from calibration import Calibration
from instrument.errors import InstrumentError
from instrument.storage import write_file
from recon import BACKENDS
from recon.backends import require_support
from recon.model_registry import get_model_spec
from recon.training.trainer import TrainingConfig
from recon.weights import build_network, load_weights

TPT_EPOCHS = 250, 80, 40, 20
"""The SSWR-Net paper's epochs for 1 to 4 time steps. A run is divided in these proportions."""


@dataclass(frozen=True)
class TrainingRun:
    """`initial_weights` is a file, or None for the shipped weights; `from_scratch` ignores it.

    `variant` overrides entries of the architecture. With a `calibration`, only that bench is
    simulated. The final weights are scored on the cubes in `validation_paths`.
    """

    backend: str
    data_paths: tuple[Path, ...]
    output_directory: Path
    config: TrainingConfig
    initial_weights: Path | None = None
    from_scratch: bool = False
    spectra_path: Path | None = None
    terms: str = ""
    device: str | None = None
    variant: dict[str, int] = field(default_factory=dict)
    tpt: bool = False
    calibration: Calibration | None = None
    validation_paths: tuple[Path, ...] = ()
    photograph_directory: Path | None = None
    measured_mask_path: Path | None = None
    measured_mask_fraction: float = 0.5

    def __post_init__(self) -> None:
        architecture = get_model_spec(self.backend).architecture
        if unknown := sorted(self.variant.keys() - architecture.keys()):
            names = ", ".join(f"`{name}`" for name in unknown)
            models = "ann and snn backends" if unknown == ["stages"] else "sswr backend"
            raise InstrumentError(f"Omit {names}: valid for the {models}, not {self.backend}.")
        architecture = architecture | self.variant
        if self.tpt and (architecture.get("twin") or architecture.get("time_steps", 1) == 1):
            raise InstrumentError("Omit `tpt`: it requires spiking sswr with 2 to 4 time steps.")
        if self.calibration and self.backend not in BACKENDS:
            raise InstrumentError("Omit `rig`: it is valid for backends, not for mask designs.")
        if self.measured_mask_path and (self.calibration or self.backend not in BACKENDS):
            raise InstrumentError("Omit `measured_mask`: it is valid for backends, without `rig`.")
        if self.calibration:
            require_support(self.backend, self.calibration.cube_shape[2], self.calibration.step)

    @property
    def weights_path(self) -> Path:
        """The weights file that the run writes."""
        return self.output_directory / f"{self.backend}.safetensors"

    def list_stages(self) -> list["TrainingRun"]:
        """Return this run; or with `tpt`, one run for each number of time steps from 1."""
        if not self.tpt:
            return [self]
        final_time_steps = (get_model_spec(self.backend).architecture | self.variant)["time_steps"]
        stage_epochs = TPT_EPOCHS[:final_time_steps]
        stages: list[TrainingRun] = []
        for time_steps, epoch_count in enumerate(stage_epochs, start=1):
            fraction, total = epoch_count / sum(stage_epochs), self.config
            config = replace(
                total,
                seed=total.seed + len(stages),
                minutes=total.minutes and fraction * total.minutes,
                steps=total.steps and math.ceil(fraction * total.steps),
                learning_rate=total.learning_rate / (4 if stages else 1),
            )
            variant = self.variant | {"time_steps": time_steps}
            stage = replace(self, config=config, variant=variant, tpt=False)
            if stages:
                stage = replace(stage, initial_weights=stages[-1].weights_path, from_scratch=False)
            if time_steps < final_time_steps:
                stage = replace(stage, output_directory=self.output_directory / f"t{time_steps}")
            stages.append(stage)
        return stages

    def initialize_network(self, scene_names: list[str]) -> tuple[nn.Module, dict[str, Any]]:
        """Return the initial network, and its card: the previous runs followed by this one.

        Raises `InstrumentError` if the initial weights do not fit the requested variant.
        """
        initial = None
        if not self.from_scratch:
            initial = load_weights(self.backend, self.initial_weights, for_training=True)
        base = (
            initial.card["architecture"] if initial else get_model_spec(self.backend).architecture
        )
        architecture = base | self.variant
        if initial and initial.card["backend"] != self.backend:
            architecture = get_model_spec(self.backend).architecture | architecture
        if initial and architecture.get("starred") != base.get("starred"):
            raise InstrumentError(
                f"The starred network cannot start from {initial.id}. Set `scratch=True`."
            )
        network = build_network(self.backend, architecture)
        if initial:
            network.load_state_dict(initial.network.state_dict(), strict=False)
        current_run: dict[str, Any] = {
            "from": initial and initial.id,
            "scenes": scene_names,
            "spectra": self.spectra_path and self.spectra_path.name,
            "terms": self.terms,
            "recipe": asdict(self.config),
        }
        if self.calibration:
            current_run["calibration"] = self.calibration.id
        if self.photograph_directory:
            current_run["photos"] = self.photograph_directory.name
        if self.measured_mask_path:
            current_run["measured_mask"] = self.measured_mask_path.name
            current_run["measured_mask_fraction"] = self.measured_mask_fraction
        runs = [*initial.card.get("runs", []), current_run] if initial else [current_run]
        return network, {"backend": self.backend, "architecture": architecture, "runs": runs}

    def claim_directory(self, card: dict[str, Any]) -> None:
        """Write `run.json`, or verify that it describes this run apart from its length.

        Raises `InstrumentError` if `output_directory` holds another run or other weights.
        """
        directory, current_run = self.output_directory, card["runs"][-1]
        path = directory / "run.json"
        overrides = {"recipe": current_run["recipe"] | {"minutes": None, "steps": None}}
        network = {key: card[key] for key in ("backend", "architecture")}
        identity = json.dumps(network | current_run | overrides | {"terms": None}, indent=2)
        if not path.exists():
            if any(directory.glob("*.safetensors")):
                raise InstrumentError(
                    f"{directory} already holds weights. Choose another `output_directory`."
                )
            write_file(path, identity)
        elif path.read_text("utf-8") != identity:
            raise InstrumentError(
                f"{directory} holds a run with other settings or data (see {path.name}). "
                "Repeat its command to resume it, or choose another `output_directory`."
            )
