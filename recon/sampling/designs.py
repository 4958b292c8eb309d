"""The registry of mask designs and their capabilities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from recon.errors import ReconError
from recon.sampling.patterns import draw_complementary_masks, draw_random_masks
from recon.sampling.scan import create_scan_masks

RANDOM_DESIGN, ADAPTIVE_DESIGN, SCAN_DESIGN = "random", "adaptive", "scan"


@dataclass(frozen=True)
class MaskRequest:
    """The arguments of a design's factory. `shape` is (H, W)."""

    shape: tuple[int, int]
    shot_count: int
    band_count: int
    step: int
    seed: int
    weights_path: Path | None


class NextMaskPredictor(Protocol):
    """Chooses the masks of an adaptive design."""

    def predict_mask(self, previous_masks: np.ndarray, frames: np.ndarray | None) -> np.ndarray:
        """Return the boolean mask (H, W) to follow `previous_masks` and their `frames`."""


@dataclass(frozen=True)
class MaskSource:
    """The masks (count, H, W) that need no frames, and the predictor of any further ones."""

    initial_masks: np.ndarray
    predictor: NextMaskPredictor | None = None


@dataclass(frozen=True)
class MaskDesign:
    """One method of choosing masks."""

    summary: str
    create_source: Callable[[MaskRequest], MaskSource]
    is_adaptive: bool = False
    """A mask depends on the preceding frames."""
    needs_calibration: bool = False
    """The masks depend on the band count or the step."""
    is_direct: bool = False
    """The design sets its own shot count, and `solve_scan` inverts it without a backend."""
    is_trained: bool = False
    """The design has weights, and so needs torch."""


def _create_random_source(request: MaskRequest) -> MaskSource:
    return MaskSource(draw_random_masks(request.shape, request.shot_count, request.seed))


def _create_complementary_source(request: MaskRequest) -> MaskSource:
    return MaskSource(draw_complementary_masks(request.shape, request.shot_count, request.seed))


def _create_scan_source(request: MaskRequest) -> MaskSource:
    return MaskSource(create_scan_masks(request.shape, request.band_count, request.step))


def _create_trained_source(name: str, request: MaskRequest) -> MaskSource:
    if request.shot_count == 1:
        return _create_random_source(request)
    from recon.sampling.predictor import MaskPredictor

    is_adaptive = DESIGNS[name].is_adaptive
    shape = (request.shot_count, *request.shape)
    predictor = MaskPredictor(name, shape, request.step, request.seed, request.weights_path)
    masks = np.zeros((0, *request.shape), bool)
    for _ in range(1 if is_adaptive else request.shot_count):
        masks = np.concatenate([masks, predictor.predict_mask(masks, None)[None]])
    return MaskSource(masks, predictor if is_adaptive else None)


DESIGNS = {
    RANDOM_DESIGN: MaskDesign("Independent half-open masks", _create_random_source),
    "complementary": MaskDesign(
        "Each cell is open in exactly one shot", _create_complementary_source
    ),
    "learned": MaskDesign(
        "Trained masks, the same for every scene",
        partial(_create_trained_source, "learned"),
        needs_calibration=True,
        is_trained=True,
    ),
    ADAPTIVE_DESIGN: MaskDesign(
        "PCA-CASSI: each mask is predicted from the frames before it",
        partial(_create_trained_source, ADAPTIVE_DESIGN),
        is_adaptive=True,
        needs_calibration=True,
        is_trained=True,
    ),
    SCAN_DESIGN: MaskDesign(
        "A stepped comb of slits: many shots, no prior, a reference cube",
        _create_scan_source,
        needs_calibration=True,
        is_direct=True,
    ),
}


def get_design(name: str) -> MaskDesign:
    """Return the design registered as `name`. Raises `ReconError` if there is none."""
    if name not in DESIGNS:
        raise ReconError(f"There is no mask design {name!r}. Choose one of: {', '.join(DESIGNS)}.")
    return DESIGNS[name]


def is_direct_design(name: str | None) -> bool:
    """Return whether `name` is a registered design with `is_direct` set."""
    return name in DESIGNS and DESIGNS[name].is_direct


def is_adaptive_design(name: str | None) -> bool:
    """Return whether `name` is a registered design with `is_adaptive` set."""
    return name in DESIGNS and DESIGNS[name].is_adaptive
