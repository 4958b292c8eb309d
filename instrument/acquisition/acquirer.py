"""Acquires measurements on an open rig. Use it from one thread, which owns both devices."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from threading import Event

import numpy as np
from numpy.typing import NDArray

from calibration import Calibration
from calibration.devices import ApertureRecord, CameraRecord
from instrument.acquisition import exposure
from instrument.acquisition.cancellation import sleep_or_cancel
from instrument.acquisition.mask_check import MaskChecker, StalePatternError
from instrument.acquisition.patterns import PatternSource, ShotMask
from instrument.acquisition.plan import ShotPlan
from instrument.acquisition.shots import acquire_shot, average_frames, show_pattern
from instrument.core.measurement import AcquisitionMetadata, Frame, Measurement, Shot
from instrument.devices.interfaces import CameraSettings, Pattern
from instrument.devices.triggering import (
    PairedFrame,
    acquire_sequence,
    is_triggered,
    require_sequence_support,
)
from instrument.errors import InstrumentError
from instrument.rig import Rig
from recon.sampling.designs import is_direct_design

logger = logging.getLogger(__name__)

_UNCALIBRATED_SETTLE_S = 0.1
_MAX_SPARSE_FRACTION = 0.2
_RETRY_DELAYS_S = (0.05, 0.25)
_MAX_AVERAGED_BURST_BYTES = 256_000_000
"""A burst is held in memory, so a larger one is averaged frame by frame with software triggers."""

StopRule = Callable[[Measurement], bool]
"""Called with the shots so far. True ends the measurement."""


class Acquirer:
    """Call `start` once, then `measure` or `acquire_shots` for each measurement.

    Raises `CalibrationError` if `calibration` is for other devices, and `InstrumentError` if the
    devices cannot carry out `plan`. Every method may raise `DeviceError`, or `CancelledError`
    once `cancel` is set.
    """

    settings: CameraSettings
    """As read back. Automatic exposure follows the light between measurements."""

    def __init__(
        self, rig: Rig, calibration: Calibration | None, plan: ShotPlan, cancel: Event | None = None
    ) -> None:
        camera, aperture = rig.camera.info, rig.aperture.info
        if calibration:
            calibration.require_devices(camera, aperture)
        if plan.exposure_us is not None:
            low_us, high_us = camera.exposure_range_us
            _require_supported("exposure_ms", plan.exposure_us / 1e3, low_us / 1e3, high_us / 1e3)
        _require_supported("gain_db", plan.gain_db, *camera.gain_range_db)
        self.rig, self.calibration, self.plan, self.cancel = rig, calibration, plan, cancel
        if is_wired := is_triggered(rig.camera):
            require_sequence_support(rig.aperture)
            plan = replace(plan, allow_adaptive=False)  # only stored masks can be triggered
        self._patterns = PatternSource(plan, aperture, calibration)
        burst_bytes = 2 * math.prod(camera.shape) * self._patterns.shot_count * plan.average
        self.uses_trigger = (
            is_wired
            and not self._patterns.is_adaptive
            and (plan.average == 1 or burst_bytes <= _MAX_AVERAGED_BURST_BYTES)
        )
        """Whether the aperture plays the masks as a sequence and triggers the camera."""
        self.settle_s = calibration.settle_s if calibration else _UNCALIBRATED_SETTLE_S
        cells = self._patterns.stored_masks[0].cells
        is_sparse = cells is not None and cells.mean() < _MAX_SPARSE_FRACTION
        self._target_level = exposure.SPARSE_TARGET_LEVEL if is_sparse else exposure.TARGET_LEVEL
        self._exposure_step_us = exposure.get_exposure_step_us(rig.aperture)
        self._displayed_mask: ShotMask | None = None
        is_direct = is_direct_design(self._patterns.design)
        self._checker = MaskChecker(calibration) if calibration and not is_direct else None
        self.on_retry: Callable[[str], None] = lambda cause: None
        """Called with the reason whenever a frame is discarded and acquired again."""
        self.shot_count = self._patterns.shot_count
        self.setup = AcquisitionMetadata(
            rig=rig.config.name,
            simulated=rig.simulated,
            camera=CameraRecord.from_info(camera),
            aperture=ApertureRecord.from_info(aperture),
            design=self._patterns.design,
            sample=plan.sample,
            notes=plan.notes,
            fluorescent=plan.fluorescent,
            metadata=dict(plan.metadata),
        )

    def start(self, require_light: bool = True) -> None:
        """Store the patterns in the aperture and set the exposure.

        With `require_light`, raises `ExposureError` if no automatic exposure is usable.
        """
        camera, plan = self.rig.camera, self.plan
        self._preload_patterns()
        if plan.exposure_us is not None:
            exposure_us = exposure.quantize_exposure_us(plan.exposure_us, self._exposure_step_us)
            self.settings = camera.configure(exposure_us, plan.gain_db)
            return
        frame = self.adjust_exposure(exposure.INITIAL_EXPOSURE_US)
        if require_light:
            exposure.require_usable_light(frame, self.settings.exposure_us, camera.info)

    def reconnect(self) -> None:
        """Reopen both devices, and restore their patterns and settings."""
        self.rig.reconnect()
        self._preload_patterns()
        self.settings = self.rig.camera.configure(self.settings.exposure_us, self.plan.gain_db)

    def measure(self) -> Measurement:
        """Acquire one measurement without saving it."""
        return Measurement(self.setup, tuple(self.acquire_shots()))

    def acquire_shots(self, may_stop_early: bool = False) -> Iterator[Shot]:
        """Acquire one measurement, yielding each shot as soon as it has been checked.

        With `may_stop_early`, no shot is exposed before the caller asks for it.
        """
        if self.uses_trigger and not may_stop_early:
            yield from self._acquire_burst()
            return
        masks: list[ShotMask] = []
        frames: list[NDArray[np.float32]] = []
        for index in range(self.shot_count):
            masks.append(self._patterns.next_mask(masks, frames))
            shot = self._acquire_checked_shot(masks[-1], is_first=index == 0)
            yield shot
            if self.calibration and self._patterns.is_adaptive and index + 1 < self.shot_count:
                frames.append(self.calibration.rectify(shot.frame, shot.exposure_us, shot.gain_db))

    def adjust_exposure(self, initial_exposure_us: float) -> Frame:
        """Search for the exposure through the first mask, and return the last frame."""
        self._show_mask(self._patterns.stored_masks[0])
        self.settings, frame = exposure.find_exposure(
            self.rig.camera,
            self.plan.gain_db,
            initial_exposure_us,
            self.cancel,
            self._target_level,
            self._exposure_step_us,
        )
        return frame

    def needs_new_exposure(self, shot: Shot) -> bool:
        """Return whether exposure is automatic and should change, given a first `shot`."""
        return self.plan.exposure_us is None and exposure.needs_new_exposure(
            shot.frame,
            shot.exposure_us,
            self.rig.camera.info,
            self._target_level,
            self._exposure_step_us,
        )

    def predict_stored_masks(self) -> None:
        """Predict every stored mask now, so that checking the first frames of a stream is fast."""
        if self._checker:
            for mask in self._patterns.stored_masks:
                mask.predicted  # noqa: B018

    def prepare_sequence(self) -> list[Pattern]:
        """Return the patterns of one triggered round, each repeated for averaging."""
        self._displayed_mask = None
        patterns = (mask.pattern for mask in self._patterns.stored_masks)
        return [
            pattern for pattern in patterns if pattern is not None for _ in range(self.plan.average)
        ]

    def build_triggered_shot(self, frames: Sequence[PairedFrame], mask_index: int) -> Shot:
        """Average and check the `frames` of one stored mask. Raises `StalePatternError`."""
        mask, settings = self._patterns.stored_masks[mask_index], self.settings
        mean = average_frames((frame.pixels for frame in frames), self.setup.camera.bit_depth)
        time_utc = frames[0].time_utc
        shot = Shot(
            mean, mask.pattern, settings.exposure_us, settings.gain_db, time_utc, len(frames)
        )
        verdict = self._checker.check_triggered_shot(shot, mask) if self._checker else "unchecked"
        if verdict == "stale":
            raise StalePatternError
        return replace(shot, mask_check=verdict)

    def _acquire_burst(self, may_adjust_exposure: bool = True) -> list[Shot]:
        rig, average_count = self.rig, self.plan.average
        patterns = self.prepare_sequence()
        frames = acquire_sequence(
            rig.camera, rig.aperture, patterns, self.settle_s, self.cancel, self._report_retry
        )
        shots = [
            self.build_triggered_shot(frames[start : start + average_count], index)
            for index, start in enumerate(range(0, len(frames), average_count))
        ]
        if may_adjust_exposure and self.needs_new_exposure(shots[0]):
            self.adjust_exposure(shots[0].exposure_us)
            return self._acquire_burst(may_adjust_exposure=False)
        return shots

    def _preload_patterns(self) -> None:
        self._displayed_mask = None
        masks = self._patterns.stored_masks
        if patterns := [mask.pattern for mask in masks if mask.pattern is not None]:
            self.rig.aperture.preload(patterns)

    def _show_mask(self, mask: ShotMask) -> None:
        """Send the pattern, in case the device lost it, but settle only if it is new."""
        settle_s = 0 if mask is self._displayed_mask else self.settle_s
        self._displayed_mask = None
        show_pattern(self.rig.aperture, mask.pattern, settle_s, self.cancel)
        self._displayed_mask = mask

    def _acquire_shot(self, mask: ShotMask, is_first: bool) -> Shot:
        """Acquire a shot. Only the first may change the settings, which all shots share."""
        camera, average_count = self.rig.camera, self.plan.average
        self._show_mask(mask)
        shot = acquire_shot(camera, mask.pattern, self.settings, average_count, self.cancel)
        if is_first and self.needs_new_exposure(shot):
            self.adjust_exposure(shot.exposure_us)
            shot = acquire_shot(camera, mask.pattern, self.settings, average_count, self.cancel)
        return shot

    def _acquire_checked_shot(self, mask: ShotMask, is_first: bool) -> Shot:
        shot = self._acquire_shot(mask, is_first)
        if self._checker is None:
            return shot
        verdict = self._checker.check_shot(shot, mask)
        for delay_s in _RETRY_DELAYS_S:
            if verdict not in ("stale", "disagrees") or mask.pattern is None:
                break
            self._report_retry("A frame did not show its mask, so the shot was acquired again.")
            self._displayed_mask = None
            self._show_mask(mask)
            sleep_or_cancel(delay_s, self.cancel)
            shot = self._acquire_shot(mask, is_first)
            verdict = self._checker.check_shot(shot, mask)
        if verdict == "stale":
            raise StalePatternError
        return replace(shot, mask_check=verdict)

    def _report_retry(self, cause: str) -> None:
        logger.info(cause)
        self.on_retry(cause)


def _require_supported(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InstrumentError(
            f"`{name}` must be from {low:g} to {high:g} on this camera, not {value:g}."
        )
