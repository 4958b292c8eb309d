"""The ranges and the choices of the operator's controls, and the labels of parameters."""

import recon
from instrument.api import MAX_AVERAGE_COUNT, MAX_MEASUREMENT_COUNT, MAX_SHOT_COUNT
from instrument.errors import spell_parameters
from recon.energy import ENERGY_LABEL
from recon.sampling.designs import is_direct_design

__all__ = [
    "ENERGY_LABEL",
    "LIVE_BACKEND",
    "MAX_AVERAGE_COUNT",
    "MAX_MEASUREMENT_COUNT",
    "MAX_SHOT_COUNT",
    "is_direct_design",
    "list_designs",
    "spell_labels",
]

LIVE_BACKEND = "ann"
"""Live view starts with the fast network, whichever backend is the default for saved cubes."""

PARAMETER_LABELS = {
    "backend": "Reconstruction",
    "design": "Masks",
    "exposure_ms": "Exposure",
    "gain_db": "Gain",
    "interval_s": "Interval",
    "output_directory": "Directory",
    "output_path": "File name",
    "shot_count": "Shots",
    "wavelengths_nm": "Wavelengths",
}
"""Labels that differ from the parameter's name written as words."""


def list_designs() -> dict[str, str]:
    """Return the summary of each registered mask design, by name."""
    return {name: design.summary for name, design in recon.DESIGNS.items()}


def spell_labels(message: str) -> str:
    """Replace each Python parameter in `message` with the label of its control."""
    return spell_parameters(message, _spell_label)


def _spell_label(name: str, value: str | None) -> str:
    if name == "no_white":
        return "“Reflectance” off"
    label = PARAMETER_LABELS.get(name, name.replace("_", " ").capitalize())
    return f"“{label}”" if value in (None, "True") else f"“{label}” to {value}"
