"""The driver for a fixed mask, such as chrome on glass. Calibration measures its image."""

from collections.abc import Sequence

from pydantic import Field

from instrument.devices.drivers import Candidate, Driver, Settings
from instrument.devices.interfaces import ApertureInfo, Pattern
from instrument.errors import InstrumentError

_SINGLE_SHOT_MESSAGE = (
    "This rig has a fixed mask, so it is single-shot only. Use `shots=1`; "
    "more shots and other masks need a DMD or an SLM."
)


class FixedSettings(Settings):
    """The `[aperture]` table of a rig with a fixed mask."""

    label: str = Field(
        default="unlabelled",
        description="Your name for this mask. A calibration is refused under another name.",
    )


class FixedMask:
    """An aperture that accepts no commands. Its `info.shape` is (1, 1)."""

    def __init__(self, settings: FixedSettings) -> None:
        self.info = ApertureInfo("fixed mask", settings.label, (1, 1), programmable=False)

    def preload(self, patterns: Sequence[Pattern]) -> None:
        """Raise `InstrumentError`: a fixed mask stores no patterns."""
        raise InstrumentError(_SINGLE_SHOT_MESSAGE)

    def show(self, pattern: Pattern) -> None:
        """Raise `InstrumentError`: a fixed mask cannot change."""
        raise InstrumentError(_SINGLE_SHOT_MESSAGE)

    def close(self) -> None:
        """Do nothing: a fixed mask holds no resources."""


def require_shot_count(info: ApertureInfo, shot_count: int) -> None:
    """Raise `InstrumentError` if `shot_count` exceeds 1 and the aperture is not programmable."""
    if shot_count > 1 and not info.programmable:
        raise InstrumentError(_SINGLE_SHOT_MESSAGE)


DRIVER = Driver(
    "a fixed mask, for single shots",
    FixedSettings,
    FixedMask,
    discover=lambda: [Candidate("a fixed mask, which needs no connection", {})],
)
