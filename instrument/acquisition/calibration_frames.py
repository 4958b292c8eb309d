"""Acquires the frames that a calibration step requests."""

import time
from collections.abc import Callable, Iterator, Sequence
from threading import Event

from calibration.options import Illumination
from calibration.steps.base import CapturedFrame, FrameRequest
from instrument.acquisition.cancellation import sleep_or_cancel
from instrument.acquisition.exposure import (
    find_exposure,
    get_exposure_step_us,
    quantize_exposure_us,
)
from instrument.acquisition.shots import acquire_shot, show_pattern
from instrument.devices.interfaces import Aperture, Camera, Pattern


def capture_frames(
    camera: Camera,
    aperture: Aperture,
    requests: Sequence[FrameRequest],
    settle_s: float,
    set_illumination: Callable[[Illumination], None],
    cancel: Event | None = None,
) -> Iterator[CapturedFrame]:
    """Yield a frame for each request. `set_illumination` returns once the light is ready.

    Raises `DeviceError` or `CancelledError`.
    """
    patterns = {id(request.pattern): request.pattern for request in requests}
    if unique_patterns := [pattern for pattern in patterns.values() if pattern is not None]:
        aperture.preload(unique_patterns)
    step_us = get_exposure_step_us(aperture)
    metered_exposures_us: dict[Illumination, float] = {}
    for request in requests:
        set_illumination(request.illumination)
        delay_s = settle_s if request.delay_s is None else request.delay_s
        exposure_us = request.exposure_us or metered_exposures_us.get(request.illumination)
        if exposure_us is None:
            show_pattern(aperture, request.pattern, delay_s, cancel)
            settings, _ = find_exposure(camera, request.gain_db, cancel=cancel, step_us=step_us)
            metered_exposures_us[request.illumination] = settings.exposure_us
        else:
            if request.illumination.kind != "cap":  # a dark frame shows no mask
                exposure_us = quantize_exposure_us(exposure_us, step_us)
            settings = camera.configure(exposure_us, request.gain_db)
            delay_s = _show_and_time_pattern(aperture, request.pattern, delay_s, cancel)
        shot = acquire_shot(camera, request.pattern, settings, request.frame_count, cancel)
        yield CapturedFrame(request, shot.frame, shot.exposure_us, shot.gain_db, delay_s)


def _show_and_time_pattern(
    aperture: Aperture, pattern: Pattern | None, delay_s: float, cancel: Event | None
) -> float:
    """Return the measured time since the acknowledgement, since a sleep can overrun `delay_s`."""
    if pattern is None:
        return 0.0
    aperture.show(pattern)
    acknowledged_time = time.perf_counter()
    sleep_or_cancel(delay_s, cancel)
    return time.perf_counter() - acknowledged_time
