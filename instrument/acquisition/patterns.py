"""The pattern of each shot: designed on the calibration's cells, and mapped to mirrors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibration import Calibration
from instrument.acquisition.plan import ShotPlan
from instrument.core.measurement import FIXED_MASK
from instrument.devices.fixed import require_shot_count
from instrument.devices.interfaces import ApertureInfo, Pattern
from instrument.errors import InstrumentError
from recon.sampling.designs import ADAPTIVE_DESIGN, DESIGNS, RANDOM_DESIGN, get_design

DEFAULT_SHOT_COUNT = 2
_ADAPTIVE_SHOT_COUNTS = 2, 3, 4
"""With more shots, adaptive masks gain too little to justify an upload for each."""
_UNCALIBRATED_CELL_COUNT = 256
"""Without a calibration, cells are squares of mirrors, about this many along the shorter side."""


@dataclass(frozen=True, eq=False)
class ShotMask:
    """One mask as designed (`cells`) and as commanded (`pattern`). A fixed mask has neither."""

    cells: NDArray | None
    pattern: Pattern | None
    calibration: Calibration | None

    @cached_property
    def predicted(self) -> NDArray[np.float32]:
        """The (H, W) mask as the sensor should see it. It needs a calibration."""
        assert self.calibration
        return self.calibration.predict_mask(self.pattern)


class PatternSource:
    """Every measurement starts with `stored_masks`. Any further masks depend on its frames."""

    def __init__(self, plan: ShotPlan, aperture: ApertureInfo, calibration: Calibration | None):
        self._aperture, self._calibration = aperture, calibration
        if not aperture.programmable:
            require_shot_count(aperture, 2 if plan.design else plan.shots or 1)
            self.design, self.shot_count = FIXED_MASK, 1
            self.stored_masks = [ShotMask(None, None, calibration)]
            return
        shot_count = plan.shots or DEFAULT_SHOT_COUNT
        use_adaptive = calibration and plan.allow_adaptive and shot_count in _ADAPTIVE_SHOT_COUNTS
        self.design = plan.design or (ADAPTIVE_DESIGN if use_adaptive else RANDOM_DESIGN)
        self._designer = self._create_designer(shot_count, plan)
        self.shot_count = self._designer.shots
        self.stored_masks = [self._map_to_mirrors(cells) for cells in self._designer.masks()]

    @property
    def is_adaptive(self) -> bool:
        """Whether some masks are designed during the measurement."""
        return len(self.stored_masks) < self.shot_count

    def next_mask(self, masks: Sequence[ShotMask], frames: Sequence[NDArray]) -> ShotMask:
        """Return the mask that follows `masks`, whose rectified `frames` are on the cube's grid."""
        if len(masks) < len(self.stored_masks):
            return self.stored_masks[len(masks)]
        assert self._calibration
        cell_frames = [self._calibration.to_cells(frame) for frame in frames]
        cell_masks = [np.asarray(mask.cells) for mask in masks]
        return self._map_to_mirrors(self._designer.next_mask(cell_frames, cell_masks))

    def _create_designer(self, shot_count: int, plan: ShotPlan) -> Any:
        if calibration := self._calibration:
            wavelengths_nm, step = calibration.wavelengths_nm, calibration.cell_step
            shape = calibration.cell_shape
        elif not get_design(self.design).needs_calibration:
            wavelengths_nm, step = np.array([450.0, 650.0]), 1  # these designs ignore both
            height, width = (math.ceil(size / self._cell_side) for size in self._aperture.shape)
            shape = height, width
        else:
            names = sorted(name for name, design in DESIGNS.items() if not design.needs_calibration)
            raise InstrumentError(
                f"{self.design} masks need a calibration, and this rig has none. "
                f"Run `instrument calibrate`, or set `masks` to {' or '.join(names)}."
            )
        return plan.designer_factory(
            self.design,
            wavelengths_nm=wavelengths_nm,
            step=step,
            shape=shape,
            shots=shot_count,
            seed=plan.seed,
        )

    @property
    def _cell_side(self) -> int:
        return math.ceil(min(self._aperture.shape) / _UNCALIBRATED_CELL_COUNT)

    def _map_to_mirrors(self, cells: NDArray) -> ShotMask:
        if self._calibration:
            return ShotMask(cells, self._calibration.pattern_for(cells), self._calibration)
        (height, width), side = self._aperture.shape, self._cell_side
        mirrors = (cells > 0.5).repeat(side, axis=0).repeat(side, axis=1)
        return ShotMask(cells, np.ascontiguousarray(mirrors[:height, :width]), None)
