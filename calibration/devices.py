"""Identity and geometry of a camera and an aperture, as calibrations and recordings store them."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt

from calibration.geometry import AxisLength


class _DeviceRecord:
    @classmethod
    def from_info(cls, info: object) -> Self:
        """Build a record from the attributes of the same names in a driver's `info`."""
        names = (field.name for field in fields(cls))  # type: ignore[arg-type]
        return cls(**{name: getattr(info, name) for name in names})


@dataclass(frozen=True)
class CameraRecord(_DeviceRecord):
    """A camera and its readout region. `shape` and `offset` are (rows, columns)."""

    model: str
    serial: str
    shape: tuple[AxisLength, AxisLength]
    offset: tuple[int, int]
    binning: PositiveInt
    bit_depth: Annotated[int, Field(ge=1, le=16)]
    black_level: float | None = None

    @property
    def saturation(self) -> int:
        """The count at which a pixel is clipped."""
        return 2**self.bit_depth - 1


@dataclass(frozen=True)
class ApertureRecord(_DeviceRecord):
    """A coded aperture. `shape` is (rows, columns) of mirrors; a fixed mask is not programmable."""

    model: str
    serial: str
    shape: tuple[AxisLength, AxisLength]
    programmable: bool


_FIELD_LABELS = {
    "serial": "serial number",
    "shape": "size (rows, columns)",
    "offset": "region offset",
    "bit_depth": "bit depth",
    "black_level": "black level",
}


def describe_differences(device_name: str, calibrated: Any, connected: object) -> list[str]:
    """Describe each field in which `connected` differs from `calibrated`, unless either is None."""
    return [
        f"the {device_name}'s {_FIELD_LABELS.get(name, name)} is {actual!r}, not {expected!r}"
        for name, expected in vars(calibrated).items()
        if (actual := getattr(connected, name)) != expected and None not in (actual, expected)
    ]
