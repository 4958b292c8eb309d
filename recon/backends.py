"""The registry of reconstruction backends and their capabilities, read by the CLI and the GUI.

A plug-in publishes a `Backend` in the entry-point group `recon.backends`. Code is named in strings
of the form `module:name` and imported on first use, so the registry loads without torch.
"""

import logging
from collections import UserDict
from dataclasses import dataclass, field
from functools import cached_property

from recon.errors import ReconError, Unsupported

logger = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "recon.backends"
PUBLISHED_BAND_COUNT = 28
DEFAULT_BACKEND = "ann"


@dataclass(frozen=True)
class BackendLimits:
    """The measurement geometry that a backend supports. None means any value."""

    band_count: int | None = None
    step: int | None = None
    max_shots: int | None = None


@dataclass(frozen=True)
class ModelSpec:
    """How to build and train a model that has a weights file."""

    network: str
    """`module:name` of the function that builds the network from an architecture."""
    architecture: dict[str, int]
    """The default for training from scratch. A weights file stores its own."""
    objective: str
    """`module:name` of the training objective."""
    source_model: str | None = None
    """Another model whose weights can initialize training."""


@dataclass(frozen=True)
class Backend:
    """One reconstruction method.

    A plug-in sets `solver`. Built-in backends set `engine`, which works on internal types.
    """

    label: str
    """The short name that menus display."""
    summary: str
    solver: str | None = None
    """`module:name` of a factory. It is called with the keywords `wavelengths_nm`, `step`,
    `weights` and `device`, plus the caller's options, and returns a function from frames
    (shots, H, W + step * (bands - 1)) and masks (shots, H, W) to a cube (H, W, bands)."""
    limits: BackendLimits = BackendLimits()
    engine: str = field(default="recon.inference.plugin_engine:PluginEngine", kw_only=True)
    model: ModelSpec | None = field(default=None, kw_only=True)
    """None unless `instrument train` can train the backend."""
    is_spiking: bool = field(default=False, kw_only=True)
    load_error: str | None = field(default=None, kw_only=True)
    """Why a plug-in failed to load. Only callers that select it get the error."""

    @property
    def accepts_weights(self) -> bool:
        """Whether the `weights` argument applies."""
        return self.model is not None or self.solver is not None


_NETWORK_ENGINE = "recon.inference.network_engine:NetworkEngine"
_RECONSTRUCTION_OBJECTIVE = "recon.training.objectives:ReconstructionObjective"
_UNFOLDED_ARCHITECTURE = {"stages": 4, "fine": 32, "coarse": 64}

BUILT_IN_BACKENDS = {
    "ann": Backend(
        "ANN (fast)",
        "Fast unfolded network",
        engine=_NETWORK_ENGINE,
        model=ModelSpec(
            "recon.networks.ann:build_ann", _UNFOLDED_ARCHITECTURE, _RECONSTRUCTION_OBJECTIVE
        ),
    ),
    "ann-large": Backend(
        "ANN (best quality)",
        "The design of ann, at the size that gives the best cube",
        engine=_NETWORK_ENGINE,
        model=ModelSpec(
            "recon.networks.ann:build_ann",
            {"stages": 12, "fine": 64, "coarse": 128},
            _RECONSTRUCTION_OBJECTIVE,
            source_model="ann",
        ),
    ),
    "snn": Backend(
        "SNN (spiking)",
        "Spiking counterpart of ann",
        engine=_NETWORK_ENGINE,
        model=ModelSpec(
            "recon.networks.snn:build_snn",
            _UNFOLDED_ARCHITECTURE | {"stages": 5, "magnitude_bits": 6},
            "recon.training.objectives:SpikingObjective",
            source_model="ann",
        ),
        is_spiking=True,
    ),
    "sswr": Backend(
        "SSWR-Net",
        "SSWR-Net as published: spiking, one shot, 28 bands",
        limits=BackendLimits(PUBLISHED_BAND_COUNT, step=2, max_shots=1),
        engine=_NETWORK_ENGINE,
        model=ModelSpec(
            "recon.networks.sswr:Sswr",
            {"time_steps": 4, "starred": 0, "twin": 0},
            _RECONSTRUCTION_OBJECTIVE,
        ),
        is_spiking=True,
    ),
    "rnd": Backend(
        "RND-HRNet",
        "RND-HRNet as published: one or two shots, 28 bands",
        limits=BackendLimits(PUBLISHED_BAND_COUNT, step=2, max_shots=2),
        engine=_NETWORK_ENGINE,
        model=ModelSpec(
            "recon.networks.rnd:Rnd", {"phases": 2, "start_rounds": 16}, _RECONSTRUCTION_OBJECTIVE
        ),
    ),
    "tv": Backend(
        "Total variation",
        "Total variation: no training, the check on the networks",
        engine="recon.inference.tv_engine:TvEngine",
    ),
}


class BackendRegistry(UserDict[str, Backend]):
    """The built-in backends followed by the plug-ins, which are loaded on first access."""

    def __init__(self) -> None:
        pass  # UserDict.__init__ would assign `data`.

    @cached_property
    def data(self) -> dict[str, Backend]:  # type: ignore[override]
        """The backends by name. A plug-in cannot replace a built-in backend."""
        return BUILT_IN_BACKENDS | _load_plugins()

    def clear_cache(self) -> None:
        """Make the next access read the entry points again."""
        self.__dict__.pop("data", None)


def _load_plugins() -> dict[str, Backend]:
    from importlib.metadata import entry_points

    backends = {}
    for entry_point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        name = entry_point.name
        if name in BUILT_IN_BACKENDS:
            logger.warning("Ignoring plug-in %s: backend %r is built in", entry_point.value, name)
            continue
        try:
            backend = entry_point.load()
            if not isinstance(backend, Backend):
                raise TypeError(f"expected a recon.Backend, got {type(backend).__name__}")
        except Exception as error:
            logger.info("Backend plug-in %r failed to load", name, exc_info=True)
            message = f"{entry_point.value} cannot be loaded: {error}"
            backend = Backend(f"{name} (unavailable)", message, load_error=message)
        backends[name] = backend
    return backends


BACKENDS = BackendRegistry()


def get_backend(name: str) -> Backend:
    """Return the backend `name`; raise `ReconError` if it is unknown or failed to load."""
    backend = BUILT_IN_BACKENDS.get(name) or BACKENDS.get(name)
    if backend is None:
        raise ReconError(f"Unknown backend {name!r}. Choose one of: {', '.join(BACKENDS)}.")
    if backend.load_error:
        raise ReconError(f"Backend {name!r}: {backend.load_error}. Reinstall its package.")
    return backend


def require_support(name: str, band_count: int, step: int, shot_count: int = 1) -> None:
    """Raise `Unsupported` unless backend `name` supports the band count, step and shot count."""
    violation = _find_limit_violation(get_backend(name).limits, band_count, step, shot_count)
    if violation is None:
        return
    alternatives = [
        other_name
        for other_name, backend in BACKENDS.items()
        if not backend.load_error
        and _find_limit_violation(backend.limits, band_count, step, shot_count) is None
    ]
    raise Unsupported(
        f"Backend {name} supports {violation}. These backends support this measurement: "
        f"{', '.join(alternatives)}."
    )


def _find_limit_violation(
    limits: BackendLimits, band_count: int, step: int, shot_count: int
) -> str | None:
    if limits.band_count not in (None, band_count):
        return f"only {limits.band_count} bands, got {band_count}"
    if limits.step not in (None, step):
        return f"only step {limits.step}, got step {step}"
    if limits.max_shots is not None and shot_count > limits.max_shots:
        maximum = "one shot" if limits.max_shots == 1 else f"at most {limits.max_shots} shots"
        return f"{maximum}, got {shot_count}"
    return None
