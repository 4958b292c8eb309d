"""The validated settings of a measurement and of a series."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from instrument.errors import InstrumentError
from instrument.recording.layout import MAX_TEXT_CHARACTERS
from recon import MaskDesigner

MAX_SHOT_COUNT = 24
MAX_AVERAGE_COUNT = 1000
MAX_MEASUREMENT_COUNT = 100_000_000


@dataclass(frozen=True)
class ShotPlan:
    """How each measurement is acquired. Raises `InstrumentError` for a value out of range.

    None selects the default: two shots (one on a fixed mask), automatic exposure, and masks that
    are adaptive where that helps and otherwise random. Without `allow_adaptive` the default masks
    are random, which needs no torch. Each shot is the mean of `average` frames. `seed` draws the
    masks, and `designer_factory` may run their designer in another process. `metadata` holds the
    user's own values, which JSON must be able to represent.
    """

    shots: int | None = None
    design: str | None = None
    exposure_us: float | None = None
    gain_db: float = 0.0
    average: int = 1
    seed: int = 0
    sample: str = ""
    notes: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    fluorescent: bool = False
    allow_adaptive: bool = True
    designer_factory: Callable[..., Any] = field(default=MaskDesigner, repr=False)

    def __post_init__(self) -> None:
        if self.shots is not None:
            _require_integer("shots", self.shots, 1, MAX_SHOT_COUNT)
        if self.exposure_us is not None:
            _require_range("exposure_ms", self.exposure_us / 1000, 0.001, 1_000_000)
        _require_range("gain_db", self.gain_db, -100, 100)
        _require_integer("average", self.average, 1, MAX_AVERAGE_COUNT)
        _require_integer("seed", self.seed, 0, 2**32 - 1)
        _require_text("sample", self.sample)
        _require_text("notes", self.notes)
        object.__setattr__(self, "metadata", _normalize_metadata(self.metadata))


@dataclass(frozen=True)
class SeriesPlan:
    """`count` measurements, one every `interval_s`. Raises `InstrumentError` if out of range.

    A `count` of None records until cancelled. After a device fails,
    reconnection is attempted for `reconnect_timeout_s`.
    """

    count: int | None = 1
    interval_s: float = 0.0
    reconnect_timeout_s: float = 600.0

    def __post_init__(self) -> None:
        if self.count is not None:
            _require_integer("count", self.count, 1, MAX_MEASUREMENT_COUNT)
        _require_range("interval_s", self.interval_s, 0, 366 * 86400)
        _require_range("reconnect_timeout_s", self.reconnect_timeout_s, 0, math.inf)


def _require_range(name: str, value: float, low: float, high: float) -> None:
    if not isinstance(value, Real) or not low <= value <= high:
        raise InstrumentError(f"`{name}` must be from {low:,} to {high:,}, not {value!r}.")


def _require_integer(name: str, value: int, low: int, high: int) -> None:
    if not isinstance(value, Integral):
        raise InstrumentError(f"`{name}` must be an integer, not {value!r}.")
    _require_range(name, int(value), low, high)


def _require_text(name: str, text: str) -> None:
    if not isinstance(text, str):
        raise InstrumentError(f"`{name}` must be a string, not {text!r}.")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InstrumentError(
            f"`{name}` has {len(text):,} characters, above the limit of {MAX_TEXT_CHARACTERS:,}."
        )
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise InstrumentError(f"`{name}` must be UTF-8 text. Check the terminal's encoding.")


def _normalize_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `metadata` as it reads back from JSON."""
    if not isinstance(metadata, Mapping):
        raise InstrumentError(f"`metadata` must be a mapping, not {metadata!r}.")
    normalized = {}
    for key, value in metadata.items():
        if not isinstance(key, str) or not key.strip():
            raise InstrumentError(f"Each key of `metadata` must be non-empty text, not {key!r}.")
        try:
            normalized[key] = json.loads(json.dumps(value, allow_nan=False, default=_to_builtin))
        except (TypeError, ValueError) as error:
            raise InstrumentError(
                f"`metadata` holds {value!r} under {key!r}. Each value must be text, a finite "
                "number, a boolean, None, or a list or dictionary of those."
            ) from error
    _require_text("metadata", json.dumps(normalized, ensure_ascii=False))
    return normalized


def _to_builtin(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError
