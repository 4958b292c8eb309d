"""Measurements, as they are held in memory and stored in a recording."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from calibration.devices import ApertureRecord, CameraRecord

Frame = NDArray[np.uint16] | NDArray[np.float32]
"""Raw counts, or the mean of several frames with full scale wherever any of them saturated."""

MaskCheck = Literal["agrees", "disagrees", "undecided", "unchecked"]
"""The result of comparing a frame with its commanded pattern."""

FIXED_MASK = "fixed"
"""The mask design of a bench whose aperture is not programmable."""


class RecordModel(BaseModel):
    """A JSON record of a recording. Unknown keys are ignored, so that a release may add some."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class AcquisitionMetadata(RecordModel):
    """What all measurements of a recording have in common. `metadata` is the user's own."""

    rig: str
    simulated: bool
    camera: CameraRecord
    aperture: ApertureRecord
    design: str
    sample: str = ""
    notes: str = ""
    fluorescent: bool = False
    metadata: dict[str, JsonValue] = Field(default_factory=dict)


@dataclass(frozen=True)
class Shot:
    """One pattern and its frame, with the settings as read back. A fixed mask has no pattern."""

    frame: Frame
    pattern: NDArray[np.bool_] | None
    exposure_us: float
    gain_db: float
    time_utc: datetime
    averaged: int = 1
    mask_check: MaskCheck = "unchecked"


@dataclass(frozen=True)
class Measurement:
    """The shots of one cube. `source` is their location if saved. A `white` gives reflectance."""

    setup: AcquisitionMetadata
    shots: tuple[Shot, ...]
    source: str = ""
    white: "WhiteReference | None" = None
    previous_shot: Shot | None = None
    """In a sliding window, the shot through the newest shot's mask from one cycle earlier."""

    @property
    def is_confirmed(self) -> bool:
        """False if any frame disagrees with its pattern."""
        return all(shot.mask_check != "disagrees" for shot in self.shots)


@dataclass(frozen=True, eq=False)
class WhiteReference:
    """A measurement of the white tile, acquired under the calibration whose id is `calibration`.

    `tile` is the tile's certified reflectance in each band, or None for a reflectance of 1.
    """

    measurement: Measurement
    calibration: str
    tile: tuple[float, ...] | None = None
