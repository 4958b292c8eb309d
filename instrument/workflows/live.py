"""Live view: an endless stream of measurements, saved only on request."""

import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from threading import Event
from typing import TypeVar

from calibration import Calibration
from instrument.acquisition.acquirer import Acquirer
from instrument.acquisition.cancellation import sleep_or_cancel
from instrument.acquisition.plan import ShotPlan
from instrument.acquisition.streaming import StreamedShot, can_stream_triggered, stream_shots
from instrument.acquisition.window import SlidingWindow
from instrument.core.cube import Cube
from instrument.errors import DeviceError
from instrument.recording import Measurement, Shot
from instrument.reports.export import check_export_path, export_cube
from instrument.rig import Rig
from instrument.workflows.capture import choose_unused_path, save_measurement

Item = TypeVar("Item")

MAX_RATE_HZ = 20
"""A faster preview looks no smoother, and takes processor time from reconstruction."""
MAX_TRIGGERED_RATE_HZ = 30
_MAX_BACKLOG_S = 0.2


def stream_measurements(
    rig: Rig, calibration: Calibration | None, plan: ShotPlan, cancel: Event | None = None
) -> Generator[Measurement, None, None]:
    """Cycle the masks, and yield the latest shots after every frame, until cancelled or closed.

    Dark and saturated frames do not end the stream, since the operator may be adjusting the light.
    Raises `DeviceError` or `CancelledError`.
    """
    acquirer = Acquirer(rig, calibration, replace(plan, allow_adaptive=False), cancel)
    acquirer.start(require_light=False)
    window = SlidingWindow(acquirer.setup, acquirer.shot_count)
    if not can_stream_triggered(acquirer):
        shots = (shot for _ in count() for shot in acquirer.acquire_shots())
        yield from limit_rate(filter(None, map(window.add_shot, shots)), cancel)
        return
    with closing(stream_shots(acquirer, 1 / MAX_TRIGGERED_RATE_HZ)) as events:
        shots = (event.shot for event in events if isinstance(event, StreamedShot))
        yield from _skip_backlog(filter(None, map(window.add_shot, shots)))


def is_backlogged(shot: Shot) -> bool:
    """Return whether the triggered `shot` that has just arrived had to queue in the camera."""
    exposure_s = shot.averaged * shot.exposure_us / 1e6
    return (datetime.now(UTC) - shot.time_utc).total_seconds() - exposure_s > _MAX_BACKLOG_S


def _skip_backlog(measurements: Iterable[Measurement]) -> Iterator[Measurement]:
    """Skip frames that queued in the camera while the consumer was busy."""
    resume_time = time.monotonic()
    for measurement in measurements:
        if (
            not is_backlogged(measurement.shots[-1])
            or time.monotonic() - resume_time > _MAX_BACKLOG_S
        ):
            yield measurement
            resume_time = time.monotonic()


def limit_rate(items: Iterable[Item], cancel: Event | None = None) -> Iterator[Item]:
    """Yield `items`, requesting at most `MAX_RATE_HZ` of them a second."""
    due_time = time.monotonic()
    for item in items:
        yield item
        due_time = max(due_time + 1 / MAX_RATE_HZ, time.monotonic())
        sleep_or_cancel(due_time - time.monotonic(), cancel)


def export_live_cube(
    cube: Cube,
    measurement: Measurement,
    calibration: Calibration,
    path: Path,
    overwrite: bool = False,
) -> Path:
    """Save `measurement` as a recording beside `path`, export `cube`, and return the recording."""
    check_export_path(path, overwrite=overwrite)
    directory = choose_unused_path(path.parent, f"{path.stem}-frames")
    source = save_measurement(measurement, calibration, directory).read_measurement(1).source
    cube = replace(cube, provenance=replace(cube.provenance, source=source))
    export_cube(cube, path, overwrite=overwrite)
    return directory


def probe_camera(rig: Rig) -> bool:
    """Return whether the camera delivers a frame, to tell which device raised a `DeviceError`."""
    try:
        rig.camera.configure(rig.camera.info.exposure_range_us[0], rig.camera.info.gain_range_db[0])
        rig.camera.grab()
    except DeviceError:
        return False
    return True


class RateMeter:
    """The rate of the last 20 events."""

    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=20)

    def record_event(self) -> None:
        """Count one event at the current time."""
        self._times.append(time.monotonic())

    @property
    def rate_hz(self) -> float | None:
        """Events a second, or None until there have been two."""
        times = self._times
        return (len(times) - 1) / (times[-1] - times[0]) if times and times[-1] > times[0] else None
