"""The JSON records of a recording: its manifest, each shot's header, and its events."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, StringConstraints

from instrument.core.measurement import AcquisitionMetadata, MaskCheck, RecordModel

FORMAT_VERSION = 2
"""The latest version. It is written only if a measurement may end before its planned count."""

PlainName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_.-]{0,63}$")]
"""A file name that cannot refer to a path outside the recording."""


class FormatSignature(RecordModel):
    """The keys that the manifest of every version starts with."""

    format: Literal["cassi-recording"] = "cassi-recording"
    version: int = 1


class Schedule(RecordModel):
    """The requested series. A `count` of 0 means until stopped."""

    count: int = 1
    interval_s: float = 0.0


class Manifest(FormatSignature):
    """Written once, before any shot. `attachments` maps each file name to its CRC-32."""

    id: str
    created_utc: AwareDatetime
    software: str
    setup: AcquisitionMetadata
    schedule: Schedule
    attachments: dict[PlainName, str]


class ShotHeader(RecordModel):
    """A shot's settings and its index, which exposes a renamed file or another recording's."""

    recording: str
    measurement: int
    shot: int
    shots: int
    time_utc: AwareDatetime
    exposure_us: float = Field(gt=0)
    gain_db: float
    averaged: int = Field(ge=1)
    mask_check: MaskCheck


class RecordingEvent(RecordModel):
    """A "gap" in a series, a "retry" of a shot, or the "end" of the recording.

    `shots_saved` is the number of shot files written before it, which exposes later deletions.
    """

    kind: str
    start_utc: AwareDatetime
    end_utc: AwareDatetime
    cause: str
    shots_saved: int
    frame_count: int | None = None
    """The number of triggered frames that are missing in a gap, if that is known."""
