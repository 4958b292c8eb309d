"""Weights files: safetensors with a model card. This package also holds the shipped files."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from recon.errors import ReconError
from recon.model_registry import get_model_spec, get_shipped_weights_path, resolve_weights_path

FORMAT_VERSION = 1
MAX_ARCHITECTURE_VALUE = 256
"""Bounds the memory that a card can request before its tensors are checked."""

_STORED_NAMES = {
    "cross_phase_convs": "inherit",
    "filter_head": "tune",
    "hidden_conv": "look",
    "hidden_projection": "recall",
    "input_conv": "read",
    "memory_update": "remember",
    "noise_floor": "floor",
    "output_conv": "write",
    "raw_parameters": "settings",
    "uncertainty": "doubt",
}
"""Module attributes whose component in a stored tensor name differs."""
_ATTRIBUTE_NAMES = {stored: attribute for attribute, stored in _STORED_NAMES.items()}


@dataclass(frozen=True)
class LoadedWeights:
    """A trained network, its model card, and an identifier derived from the file's content."""

    network: nn.Module
    card: dict[str, Any]
    id: str


def build_network(backend: str, architecture: dict[str, int]) -> nn.Module:
    """Build the untrained network of model `backend`; raise `ReconError` for an unknown name."""
    return resolve_name(get_model_spec(backend).network)(**architecture)


def load_weights(
    backend: str, path: Path | str | None = None, for_training: bool = False
) -> LoadedWeights:
    """Load the weights of model `backend` from `path`, by default the shipped file.

    `for_training` also accepts weights of the model's `source_model`. Raises `ReconError` if the
    file is unreadable or belongs to another model.
    """
    spec = get_model_spec(backend)
    path = resolve_weights_path(Path(path)) if path else get_shipped_weights_path(backend)
    accepted_models = (backend, spec.source_model) if for_training else (backend,)
    try:
        with safetensors.safe_open(path, "pt") as file:
            card = json.loads((file.metadata() or {})["card"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if card["format"] != FORMAT_VERSION or card["backend"] not in accepted_models:
            raise ValueError(f"it is in format {card['format']}, for {card['backend']}")
        if max(card["architecture"].values(), default=0) > MAX_ARCHITECTURE_VALUE:
            raise ValueError(f"its architecture has a value above {MAX_ARCHITECTURE_VALUE}")
        network = build_network(card["backend"], card["architecture"])
        import_tensors(network, tensors)
    except (
        OSError,
        safetensors.SafetensorError,
        KeyError,
        TypeError,
        ValueError,
        RuntimeError,
    ) as error:
        cause = str(error).splitlines()[0]
        raise ReconError(
            f"Cannot use {path} as weights for {backend} ({cause}). "
            "Use a file that `instrument train` wrote for this backend."
        ) from error
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return LoadedWeights(network, card, f"{path.stem}-{digest[:12]}")


def serialize_weights(network: nn.Module, card: dict[str, Any]) -> bytes:
    """Return the content of a weights file. `card` holds at least `backend` and `architecture`."""
    tensors = {
        name: tensor.to("cpu", torch.float16 if tensor.ndim == 4 else tensor.dtype).contiguous()
        for name, tensor in export_tensors(network).items()
    }
    return safetensors.torch.save(tensors, {"card": json.dumps({"format": FORMAT_VERSION, **card})})


def export_tensors(network: nn.Module) -> dict[str, Tensor]:
    """Return the state dict of `network` under the tensor names that files store."""
    return _rename_tensors(network.state_dict(), _STORED_NAMES)


def import_tensors(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load `tensors`, named as in files, into `network`; raise `RuntimeError` on a mismatch."""
    network.load_state_dict(_rename_tensors(tensors, _ATTRIBUTE_NAMES))


def _rename_tensors(tensors: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    return {
        ".".join(names.get(component, component) for component in key.split(".")): tensor
        for key, tensor in tensors.items()
    }
