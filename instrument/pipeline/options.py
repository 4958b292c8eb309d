"""The options of a reconstruction that do not depend on the backend."""

from dataclasses import dataclass

from instrument.core.region import Region
from instrument.errors import InstrumentError


@dataclass(frozen=True, kw_only=True)
class ReconstructionOptions:
    """What to compute, and what is known about the sample."""

    with_std: bool = True
    """Whether to compute the uncertainty of each voxel."""
    fluorescent: bool = False
    """Whether the sample emits light, so that its spectrum need not be the lamp's reflection."""
    white_region: Region | None = None
    """A white patch in the scene, to which the reflectance is scaled."""
    white_region_reflectance: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.white_region_reflectance <= 1.1:
            raise InstrumentError(
                "`white_region_reflectance` must be a fraction above 0 and at most 1.1, got "
                f"{self.white_region_reflectance:g}."
            )
