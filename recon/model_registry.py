"""The models that have weights files: trained backends and trained mask designs."""

from pathlib import Path

from recon.backends import BUILT_IN_BACKENDS, ModelSpec
from recon.errors import ReconError

_MASK_GENERATOR = "recon.networks.mask_generator:MaskGenerator"
_MASK_OBJECTIVE = "recon.training.mask_objective:MaskObjective"

MODELS = {name: backend.model for name, backend in BUILT_IN_BACKENDS.items() if backend.model} | {
    "learned": ModelSpec(_MASK_GENERATOR, {}, _MASK_OBJECTIVE),
    "adaptive": ModelSpec(_MASK_GENERATOR, {"fine": 32, "coarse": 64}, _MASK_OBJECTIVE),
}


def get_model_spec(name: str) -> ModelSpec:
    """Return the specification of model `name`; raise `ReconError` if there is none."""
    if name not in MODELS:
        raise ReconError(
            f"{name!r} has no weights to train or load. Trainable models: {', '.join(MODELS)}."
        )
    return MODELS[name]


def get_shipped_weights_path(name: str) -> Path:
    """Return the path of the packaged weights of a model or of a variant such as `sswr-t1`."""
    return Path(__file__).with_name("weights") / f"{name}.safetensors"


def resolve_weights_path(weights: Path) -> Path:
    """Return `weights`, or the packaged file if `weights` is its bare name and no local file."""
    shipped_path = get_shipped_weights_path(weights.name)
    is_shipped_name = len(weights.parts) == 1 and shipped_path.is_file()
    return shipped_path if is_shipped_name and not weights.is_file() else weights
