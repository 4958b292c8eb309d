"""Capture: record measurements, then save the cube and the image of the newest."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from threading import Event

from calibration import Calibration
from instrument.acquisition.acquirer import Acquirer, StopRule
from instrument.acquisition.plan import SeriesPlan, ShotPlan
from instrument.acquisition.series import Observer, SeriesResult, record_series
from instrument.core.cube import Cube
from instrument.core.target_error import ErrorTarget
from instrument.devices.cancellation import cancel_device_waits
from instrument.errors import InstrumentError
from instrument.pipeline.reflectance import get_white_mismatch
from instrument.recording import Measurement, Recording, RecordingWriter, WhiteReference
from instrument.recording.layout import CALIBRATION, WHITE, ShotIndex
from instrument.recording.white_file import encode_white
from instrument.reports.export import export_cube
from instrument.rig import Rig, RigConfig
from instrument.workflows.cubes import Method, recorded_cube
from instrument.workflows.progressive import annotate_target_status
from instrument.workflows.white import load_rig_white

_MAX_NAME_CHARACTERS = 40


@dataclass(frozen=True)
class SavedCube:
    """A cube, its file and its summary image."""

    cube: Cube
    path: Path
    image_path: Path


def rig_calibration(config: RigConfig) -> Calibration | None:
    """Load the rig's active calibration, if it has one. Raises `CalibrationError` if damaged."""
    path = config.active_calibration_path
    return Calibration.load(path) if path else None


def require_calibration(config: RigConfig) -> Calibration:
    """Load the rig's active calibration, or raise `InstrumentError` if it has none."""
    if calibration := rig_calibration(config):
        return calibration
    raise InstrumentError(f"The rig {config.name} has no calibration. Run `instrument calibrate`.")


def choose_recording_directory(parent: Path, sample: str = "") -> Path:
    """Return an unused path in `parent`, named after `sample` and the current UTC time."""
    name = re.sub(r"\W+", "-", sample)[:_MAX_NAME_CHARACTERS].strip("-") or "capture"
    return choose_unused_path(parent, f"{name}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}")


def choose_unused_path(parent: Path, name: str) -> Path:
    """Return `parent / name`, with a number appended if that exists."""
    paths = (parent / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())


def require_named_rig(config: RigConfig, series: SeriesPlan) -> None:
    """Raise `InstrumentError` if a timed series would run on the simulated bench by default."""
    if config.is_default and series.interval_s:
        raise InstrumentError(
            "No rig is set up, and a timed series does not fall back on the simulated bench. "
            'Name your rig file with `rig`, or set `rig="simulated"`.'
        )


def require_matching_white(white: WhiteReference | None, acquirer: Acquirer) -> None:
    """Raise `InstrumentError` if `white` cannot turn the acquirer's cubes into reflectance."""
    if white is None or acquirer.calibration is None:
        return
    if mismatch := get_white_mismatch(white, Measurement(acquirer.setup, ()), acquirer.calibration):
        raise InstrumentError(f"{mismatch} To capture without it, set `no_white=True`.")


def record(
    rig: Rig,
    calibration: Calibration | None,
    directory: Path,
    plan: ShotPlan,
    series: SeriesPlan | None = None,
    observer: Observer | None = None,
    cancel: Event | None = None,
    white: WhiteReference | bool | None = True,
    stop_rule: StopRule | None = None,
) -> SeriesResult:
    """Create the recording `directory` on an open rig, which stays open.

    `white` is True for the rig's own white reference, if it has one, and None or False for none.
    Raises `InstrumentError` if the recording cannot start. Any later error, cancellation
    included, is returned in the result.
    """
    acquirer = Acquirer(rig, calibration, plan, cancel)
    if white is True:
        white = load_rig_white(rig.config, plan.design)
    require_matching_white(white or None, acquirer)
    attachments = encode_attachments(calibration, white or None)
    series, observer = series or SeriesPlan(), observer or Observer()
    with cancel_device_waits(cancel):
        return record_series(acquirer, directory, attachments, series, observer, stop_rule)


def acquire_unsaved(
    acquirer: Acquirer, observer: Observer, stop_rule: StopRule | None = None
) -> Measurement:
    """Start `acquirer` and acquire one measurement without saving it."""
    measurement = Measurement(acquirer.setup, ())
    with cancel_device_waits(acquirer.cancel):
        acquirer.start()
        observer.on_start(acquirer.setup)
        for number, shot in enumerate(acquirer.acquire_shots(stop_rule is not None), start=1):
            measurement = Measurement(acquirer.setup, (*measurement.shots, shot))
            should_stop = stop_rule and stop_rule(measurement)
            observer.on_shot(
                ShotIndex(1, number, number if should_stop else acquirer.shot_count), shot
            )
            if should_stop:
                break
    return measurement


def save_measurement(
    measurement: Measurement, calibration: Calibration | None, directory: Path
) -> Recording:
    """Save an unsaved `measurement`, such as one from live view, as a new recording."""
    attachments = encode_attachments(calibration, measurement.white)
    with RecordingWriter(directory, measurement.setup, attachments) as writer:
        for number, shot in enumerate(measurement.shots, start=1):
            writer.write_shot(ShotIndex(1, number, len(measurement.shots)), shot)
        writer.write_event("end", "Finished.")
    return Recording(directory)


def save_cube(
    directory: Path,
    number: int,
    method: Method,
    calibration: Calibration | None = None,
    target: ErrorTarget | None = None,
) -> SavedCube:
    """Reconstruct measurement `number` from the disk, and save its cube and image beside it."""
    recording = Recording(directory)
    cube = recorded_cube(recording, number, method, calibration)
    if target:
        cube = annotate_target_status(cube, target, len(recording.shot_indices[number]))
    stem = "cube" if recording.manifest.schedule.count == 1 else f"cube-{number:06d}"
    saved = SavedCube(cube, directory / f"{stem}.npz", directory / f"{stem}.png")
    export_cube(cube, saved.path)
    export_cube(cube, saved.image_path)
    return saved


def encode_attachments(
    calibration: Calibration | None, white: WhiteReference | None
) -> dict[str, bytes]:
    """Return the files that a recording needs for its cubes, by name."""
    files = {CALIBRATION: calibration.to_bytes()} if calibration else {}
    return files | ({WHITE: encode_white(white)} if white else {})


def require_confirmed(result: SeriesResult) -> None:
    """Raise `InstrumentError` if a measurement of `result` did not show its masks."""
    if result.unconfirmed_count:
        total_count = result.saved_count + result.unconfirmed_count
        raise InstrumentError(
            f"{result.unconfirmed_count} of the {total_count} measurements did not show their "
            "masks. `instrument info` lists them; run `instrument check` on the rig."
        )
