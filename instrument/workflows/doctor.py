"""Diagnostics of the computer, the rig file and the devices."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from calibration import Calibration, CalibrationError
from instrument import system
from instrument.core.diagnostic import Diagnostic
from instrument.devices.interfaces import Aperture, Camera, Pattern
from instrument.devices.micro_manager.light_source import LightSource
from instrument.devices.micro_manager.settings import LightSourceSettings
from instrument.devices.patterns import generate_random_pattern
from instrument.devices.triggering import diagnose_trigger_wire, is_triggered
from instrument.errors import InstrumentError
from instrument.rig import RigConfig, find_rig, open_rig
from instrument.workflows.white import load_tile_certificate

SLOW_PATTERN_S = 1.0
LOW_DISK_GB, FULL_DISK_GB = 5.0, 0.1


def run_diagnostics(
    rig: str | Path | None, output_directory: Path = Path()
) -> Iterator[Diagnostic]:
    """Check the computer and then the rig, which acquires one frame and displays one pattern."""
    yield _check_disk(output_directory)
    yield _check_qt()
    try:
        config = find_rig(rig)
    except InstrumentError as error:
        yield Diagnostic("Rig", "problem", str(error))
        return
    if config.is_default:
        detail = "None is set up, so commands use the simulated bench."
        yield Diagnostic("Rig", "warning", detail, "Run `instrument init` to describe a real one.")
        for diagnostic in config.camera.driver.diagnose(config.camera.settings):
            yield diagnostic if diagnostic.status == "ok" else replace(diagnostic, status="warning")
    else:
        simulated = " (simulated)" if config.simulated else ""
        yield Diagnostic("Rig", "ok", f"{config.path or 'Built in'}{simulated}")
    if not config.simulated:
        # Two devices of one driver can give the same diagnostic.
        devices = config.camera, config.aperture
        yield from dict.fromkeys(
            diagnostic
            for device in devices
            for diagnostic in device.driver.diagnose(device.settings)
        )
    yield from _check_devices(config)


def _check_disk(output_directory: Path) -> Diagnostic:
    directory = next(
        path
        for path in (output_directory.absolute(), *output_directory.absolute().parents)
        if path.exists()
    )
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        remedy = "Choose another `output_directory`."
        return Diagnostic("Disk", "problem", f"{directory} is not writable.", remedy)
    free_gb = shutil.disk_usage(directory).free / 1e9
    detail = f"{free_gb:.1f} GB free in {directory}."
    if free_gb >= LOW_DISK_GB:
        return Diagnostic("Disk", "ok", detail)
    remedy = "A full 2048 x 2048 frame takes 8 MB. Free some space, or record to another disk."
    return Diagnostic("Disk", "problem" if free_gb < FULL_DISK_GB else "warning", detail, remedy)


def _check_qt() -> Diagnostic:
    if failure := system.probe_qt_failure():
        return Diagnostic(
            "Qt", "warning", "`instrument gui` and display apertures need it.", failure
        )
    return Diagnostic("Qt", "ok", "It can open windows.")


def _check_devices(config: RigConfig) -> Iterator[Diagnostic]:
    try:
        rig = open_rig(config)
    except InstrumentError as error:
        for failure in str(error).splitlines():
            yield Diagnostic("Devices", "problem", failure)
        return
    with closing(rig):
        yield _check_camera(rig.camera)
        diagnostic, calibration = _check_calibration(config, rig.camera, rig.aperture)
        yield _check_aperture(rig.aperture, calibration)
        if is_triggered(rig.camera):
            yield diagnose_trigger_wire(rig.camera, rig.aperture)
        yield diagnostic
        if config.light_source:
            yield _check_light_source(config.light_source)
        yield from _check_tile_certificate(config)


def _check_camera(camera: Camera) -> Diagnostic:
    info = camera.info
    try:
        camera.configure(1000.0, 0.0)
        camera.grab()
    except InstrumentError as error:
        return Diagnostic("Camera", "problem", str(error))
    frames = f"{info.shape[1]} x {info.shape[0]} frames of {info.bit_depth} bits"
    return Diagnostic("Camera", "ok", f"{info.model} {info.serial} gives {frames}.")


def _check_light_source(settings: LightSourceSettings) -> Diagnostic:
    try:
        LightSource(settings).close()
    except InstrumentError as error:
        return Diagnostic("Light source", "problem", str(error))
    is_unattended = settings.shutter is not None and settings.lamp_position is not None
    mode = "needs no operator" if is_unattended else "prompts for the lens cap or the lamp"
    return Diagnostic("Light source", "ok", f"{settings.device} responds. Calibration {mode}.")


def _check_tile_certificate(config: RigConfig) -> Iterator[Diagnostic]:
    try:
        if certificate := load_tile_certificate(config):
            yield Diagnostic("White tile", "ok", f"Its certificate is {certificate.name}.")
    except InstrumentError as error:
        yield Diagnostic("White tile", "problem", str(error))


def _check_calibration(
    config: RigConfig, camera: Camera, aperture: Aperture
) -> tuple[Diagnostic, Calibration | None]:
    if (path := config.active_calibration_path) is None:
        detail = "There is none, so this rig records frames but makes no cube."
        return Diagnostic("Calibration", "warning", detail, "Run `instrument calibrate`."), None
    try:
        calibration = Calibration.load(path)
        calibration.require_devices(camera.info, aperture.info)
    except CalibrationError as error:
        return Diagnostic("Calibration", "problem", str(error)), None
    return Diagnostic(
        "Calibration", "ok", f"{calibration.id} measured {calibration.measured_utc}."
    ), calibration


def _check_aperture(aperture: Aperture, calibration: Calibration | None) -> Diagnostic:
    name = f"{aperture.info.model} {aperture.info.serial}"
    if not aperture.info.programmable:
        return Diagnostic("Aperture", "ok", f"{name}, for single shots only.")
    pattern = _create_test_pattern(aperture.info.shape, calibration)
    start_s = time.perf_counter()
    try:
        aperture.show(pattern)
    except InstrumentError as error:
        return Diagnostic("Aperture", "problem", str(error))
    elapsed_s = time.perf_counter() - start_s
    detail = f"{name} shows a new mask in {elapsed_s:.2f} s."
    if elapsed_s <= SLOW_PATTERN_S:
        return Diagnostic("Aperture", "ok", detail)
    remedy = (
        "Adaptive masks wait that long between shots, and the scene must not move meanwhile. "
        "Raise the baud rate, drive the aperture as a display, or capture with complementary "
        "masks, which the device stores."
    )
    return Diagnostic("Aperture", "warning", detail, remedy)


def _create_test_pattern(shape: tuple[int, int], calibration: Calibration | None) -> Pattern:
    rng = np.random.default_rng(0)
    if calibration is not None:
        return calibration.pattern_for(rng.random(calibration.cell_shape) < 0.5)
    return generate_random_pattern(shape, 128, rng)
