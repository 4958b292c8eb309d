"""The intermediate value that recordings and imported frames share."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from instrument.core.cube import Provenance
from instrument.formats.external.mask_layout import Direction


@dataclass(frozen=True)
class ValidationLimits:
    """The limits that depend on whether a calibration describes the bench."""

    min_offset_px: float
    """The smallest offset between frames and masks, across the dispersion, that is corrected."""
    max_offset_px: float
    """The largest such offset."""
    is_calibrated: bool = False
    """Whether the masks are predicted by a calibration, and so need no confirmation."""
    trust_mask: bool = False
    """Whether to accept masks that the frames contradict."""
    min_contrast: float = 0.0
    """The contrast below which a frame is dark, in the frames' unit; 0 if it is unknown."""
    full_scale: float = 0.0
    """The camera's full scale at 0 dB in the frames' unit, over the root of the number of frames
    averaged; 0 if it is unknown."""


@dataclass(frozen=True, eq=False)
class RectifiedMeasurement:
    """Frames and masks on the cube's grid, with the dispersion running right.

    `frames` is (shots, H, W + step * (band_count - 1)) in `unit`, with NaN for invalid readings.
    `masks` is (shots, H, W) in 0..1. `direction` is the dispersion's direction in the source, to
    which the cube is restored.
    """

    frames: NDArray[np.float32]
    masks: NDArray[np.float32]
    wavelengths_nm: np.ndarray
    step: int
    unit: str
    provenance: Provenance
    limits: ValidationLimits
    saturated_fraction: float = 0.0
    """The largest fraction of saturated readings in a frame."""
    invalid_fraction: float = 0.0
    """The largest fraction of saturated or otherwise invalid readings in a frame."""
    is_scan: bool = False
    direction: Direction = Direction.RIGHT
    fwhm_nm: np.ndarray | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    band_masks: NDArray[np.float32] | None = None
    """(shots, H, W, band_count), if measured for each band. `masks` is then their mean."""
    side_image: NDArray[np.float32] | None = None
    """A side camera's registered image, (H, W) or (H, W, 3)."""
    previous_frame: NDArray[np.float32] | None = None
    """An earlier frame through the newest mask, from before the oldest shot."""
    padding_px: int = 0
    """The columns that were added to each side of the field, and that the cube omits."""

    @property
    def model_masks(self) -> NDArray[np.float32]:
        """The masks of the forward model: `band_masks` if there are any, else `masks`."""
        return self.masks if self.band_masks is None else self.band_masks

    def select_shots(self, shot_indices: tuple[int, ...]) -> Self:
        """Return a copy with only the shots `shot_indices`."""
        indices = list(shot_indices)
        band_masks = None if self.band_masks is None else self.band_masks[indices]
        return replace(
            self, frames=self.frames[indices], masks=self.masks[indices], band_masks=band_masks
        )

    def annotate(self, *, assumption: str = "", warning: str = "", **details: Any) -> Self:
        """Return a copy whose provenance also has `assumption`, `warning` and `details`."""
        provenance = self.provenance
        provenance = replace(
            provenance,
            assumptions=provenance.assumptions + ((assumption,) if assumption else ()),
            warnings=provenance.warnings + ((warning,) if warning else ()),
            details=provenance.details | details,
        )
        return replace(self, provenance=provenance)


@dataclass(frozen=True, eq=False)
class RectifiedWhite:
    """A white reference on the cube's grid. Its illumination is cached by object identity.

    `tile_reflectance` is the tile's certified reflectance in each band, or None for 1.
    `shot_indices` are the shots to reconstruct, or empty for all.
    """

    measurement: RectifiedMeasurement
    name: str = ""
    tile_reflectance: tuple[float, ...] | None = None
    shot_indices: tuple[int, ...] = ()
