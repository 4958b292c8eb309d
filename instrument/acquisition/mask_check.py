"""Checks optically that a frame shows the pattern that the aperture acknowledged."""

import time
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from calibration import Calibration
from calibration.resampling import compute_block_mean
from calibration.roi import RoiRectifier
from instrument.acquisition.patterns import ShotMask
from instrument.core.measurement import MaskCheck, Shot
from instrument.errors import DeviceError
from instrument.levels import is_dark, is_saturated
from recon.physics.agreement import agreement

MaskVerdict = MaskCheck | Literal["stale"]

_MAX_SIDE_WITHOUT_ROI = 128
_ROI_SIDE = 96
_MIN_GRADIENT_CORRELATION = 0.95
_UNDECIDED_HOLD_S = 0.25


class StalePatternError(DeviceError):
    """The camera sees the pattern before the one that the aperture acknowledged."""

    def __init__(self) -> None:
        super().__init__(
            "The aperture acknowledges each new pattern, but the camera still sees the old one. "
            "Switch the aperture off and on again, and check its pattern or video cable."
        )


class MaskChecker:
    """On a large field a bright ROI is checked first. Only the whole frame can fail a shot."""

    def __init__(self, calibration: Calibration) -> None:
        self._calibration = calibration
        self._roi: RoiRectifier | None = None
        self._confirmed_mask: ShotMask | None = None
        self._gradients: WeakKeyDictionary[ShotMask, NDArray[np.float32]] = WeakKeyDictionary()
        self._next_check_time = 0.0

    def check_shot(self, shot: Shot, mask: ShotMask) -> MaskVerdict:
        """Compare `shot` with `mask`. It is "stale" if the last confirmed mask fits it better."""
        if self._roi and self._check_roi(self._roi, shot, mask):
            return "agrees"
        frame = self._calibration.rectify(shot.frame, shot.exposure_us, shot.gain_db)
        verdict = self._compare_masks(frame, mask, (slice(None), slice(None)))
        if verdict == "disagrees" and (
            is_saturated(frame) or is_dark(frame, shot.exposure_us, self._calibration)
        ):
            return "undecided"
        if verdict == "agrees" and min(mask.predicted.shape) > _MAX_SIDE_WITHOUT_ROI:
            self._roi = self._select_brightest_roi(frame)
            self._gradients.clear()
        return verdict

    def check_triggered_shot(self, shot: Shot, mask: ShotMask) -> MaskVerdict:
        """Check a shot that its time stamp already pairs with `mask`, within a frame period.

        A scene without contrast is undecided only after a slow check of the whole frame, so the
        shots that follow one are "unchecked" for a moment.
        """
        if time.monotonic() < self._next_check_time:
            return "unchecked"
        verdict = self.check_shot(shot, mask)
        if verdict == "undecided":
            self._next_check_time = time.monotonic() + _UNDECIDED_HOLD_S
        return verdict

    def _check_roi(self, roi: RoiRectifier, shot: Shot, mask: ShotMask) -> bool:
        """Test the ROI, unless its row gradient matches a confirmed frame of `mask` alone."""
        frame = roi.rectify(shot.frame, shot.exposure_us, shot.gain_db)
        gradient = np.nan_to_num(frame[2:] - frame[:-2])
        gradient /= np.sqrt(np.sum(gradient**2)) or 1
        matching_masks = [
            confirmed_mask
            for confirmed_mask, reference in self._gradients.items()
            if np.einsum("rc,rc->", gradient, reference) > _MIN_GRADIENT_CORRELATION
        ]
        if matching_masks == [mask]:
            self._confirmed_mask = mask
            return True
        if self._compare_masks(frame, mask, roi.field) != "agrees":
            return False
        self._gradients[mask] = gradient
        return True

    def _compare_masks(
        self, frame: NDArray[np.float32], mask: ShotMask, field: tuple[slice, slice]
    ) -> MaskVerdict:
        step, previous_mask = self._calibration.step, self._confirmed_mask
        current = agreement(frame, mask.predicted[field], step)
        if previous_mask is not None and previous_mask is not mask:
            previous = agreement(frame, previous_mask.predicted[field], step)
            if previous.verdict == "agrees" and previous.score > current.score:
                return "stale"
        if current.verdict == "agrees":
            self._confirmed_mask = mask
        return current.verdict

    def _select_brightest_roi(self, frame: NDArray[np.float32]) -> RoiRectifier:
        field = frame[:, : self._calibration.cube_shape[1]]
        means = np.nan_to_num(compute_block_mean(field[::4, ::4], _ROI_SIDE // 4))
        row, column = np.unravel_index(means.argmax(), means.shape)
        top, left = _ROI_SIDE * int(row), _ROI_SIDE * int(column)
        return RoiRectifier(self._calibration, top, left, _ROI_SIDE)
