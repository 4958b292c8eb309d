"""The options that the command line, the desktop app and scripts give to a capture."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from instrument.acquisition.plan import MAX_SHOT_COUNT, ShotPlan
from instrument.core.region import Region
from instrument.core.target_error import ErrorTarget, Regions
from instrument.errors import InstrumentError
from recon import MaskDesigner
from recon.sampling.designs import ADAPTIVE_DESIGN, RANDOM_DESIGN

_PROGRESSIVE_DESIGNS = (ADAPTIVE_DESIGN, RANDOM_DESIGN)
"""Designs whose first masks make a good measurement without the later ones."""


@dataclass(frozen=True, kw_only=True)
class CaptureOptions:
    """The options of `instrument capture`, with the same defaults.

    Raises `InstrumentError` for a value out of range.
    """

    shots: int | None = None
    """Shots a measurement, 1 to 24. Default: 2, or 1 if the aperture or the backend needs that."""
    masks: str | None = None
    """The mask design. Default: adaptive for 2 to 4 shots, otherwise random."""
    backend: str | None = None
    """The reconstruction backend. Default: the registry's."""
    weights: str | Path | None = None
    """A weights file, or the name of a shipped variant."""
    exposure_ms: float | None = None
    """Default: automatic."""
    gain_db: float = 0.0
    average: int = 1
    """Frames averaged into each shot."""
    seed: int = 0
    """Selects other masks of the same design."""
    sample: str = ""
    notes: str = ""
    metadata: Mapping[str, Any] | None = None
    """The user's own values, stored in the recording and in every cube."""
    no_white: bool = False
    """Ignore the rig's white reference, so that cubes are not reflectance."""
    require_white: bool = False
    """Refuse to start if the rig has no white reference."""
    no_cube: bool = False
    """Only record. The default masks are then random, which needs no torch."""
    fluorescent: bool = False
    """The sample emits light, so reflectance above 1 is accepted."""
    white_region: Region | str | None = None
    """A white patch in the scene that serves as the reference, such as "40:60,100:130"."""
    white_region_reflectance: float = 1.0
    target_error: float | None = None
    """Add shots until the 95 % interval of each of `regions` is within this half-width."""
    regions: Regions | None = None
    """Where `target_error` applies. Default: 90 % of the image."""
    max_shots: int = MAX_SHOT_COUNT
    """The most shots that `target_error` may use."""

    def __post_init__(self) -> None:
        self._validate_target()
        self.to_shot_plan()
        if self.no_white and self.require_white:
            raise InstrumentError("`no_white` and `require_white` exclude each other. Set one.")

    def to_shot_plan(self, designer_factory: Callable[..., Any] = MaskDesigner) -> ShotPlan:
        """Return the options that concern acquisition."""
        has_target = self.target_error is not None
        return ShotPlan(
            shots=self.max_shots if has_target else self.shots,
            design=self.masks or (ADAPTIVE_DESIGN if has_target else None),
            exposure_us=None if self.exposure_ms is None else 1000 * self.exposure_ms,
            gain_db=self.gain_db,
            average=self.average,
            seed=self.seed,
            sample=self.sample,
            notes=self.notes,
            metadata={} if self.metadata is None else self.metadata,
            fluorescent=self.fluorescent,
            allow_adaptive=not self.no_cube,
            designer_factory=designer_factory,
        )

    def to_error_target(self) -> ErrorTarget | None:
        """Return the stopping rule's parameters, or None without a `target_error`."""
        if self.target_error is None:
            return None
        return ErrorTarget(self.target_error, self.regions, self.max_shots)

    def _validate_target(self) -> None:
        if self.to_error_target() is None:
            if self.regions is not None or self.max_shots != MAX_SHOT_COUNT:
                raise InstrumentError("`regions` and `max_shots` apply only with `target_error`.")
        elif self.shots is not None:
            raise InstrumentError("`target_error` chooses `shots`. Set `max_shots` to limit them.")
        elif self.max_shots > MAX_SHOT_COUNT:
            raise InstrumentError(
                f"`max_shots` must be from 1 to {MAX_SHOT_COUNT}, not {self.max_shots}."
            )
        elif self.masks not in (None, *_PROGRESSIVE_DESIGNS):
            raise InstrumentError(
                f"With `target_error`, `masks` must be {' or '.join(_PROGRESSIVE_DESIGNS)}, "
                f"not {self.masks}."
            )


def parse_metadata(assignments: list[str]) -> dict[str, Any]:
    """Parse KEY=VALUE strings. A value is JSON if it is a finite number, a boolean or quoted.

    Any other value is text. Raises `InstrumentError` for a missing "=" or a repeated key.
    """
    metadata: dict[str, Any] = {}
    for assignment in assignments:
        key, separator, text = assignment.partition("=")
        key = key.strip()
        if not separator or key in metadata:
            raise InstrumentError(
                f"`metadata` takes KEY=VALUE, with each key once, not {assignment!r}."
            )
        metadata[key] = text
        with suppress(ValueError, OverflowError, RecursionError):
            value = json.loads(text)
            if isinstance(value, str) or (isinstance(value, int | float) and math.isfinite(value)):
                metadata[key] = value
    return metadata
