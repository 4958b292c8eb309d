"""Discovery and creation of rig files, and the status of the open rig's components."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from threading import Event
from typing import Any, Literal

from gui.controllers.rig import RigController
from gui.controllers.session import Session
from instrument import Instrument
from instrument.rig.find import get_user_rig_path
from instrument.workflows.check import check_line, check_scene
from instrument.workflows.init import (
    ALP_VERSIONS,
    DEFAULT_ALP_VERSION,
    DiscoveryResult,
    discover_devices,
    write_rig,
)
from recon import DEFAULT_BACKEND

__all__ = ["ALP_VERSIONS", "DEFAULT_ALP_VERSION", "ComponentStatus", "DiscoveryResult"]

Level = Literal["ok", "warning", "problem", "idle"]
_MAX_AGE_DAYS = 30


@dataclass(frozen=True)
class ComponentStatus:
    """The status of a device or a reference: a short `state` and a longer `detail`."""

    name: str
    level: Level
    state: str
    detail: str = ""


def list_known_rigs(session: Session) -> list[Path]:
    """Return the user's default rig file and the recently opened ones that still exist."""
    paths = dict.fromkeys(
        [get_user_rig_path().absolute(), *session.preferences.get_recent_paths("rigs")]
    )
    return [path for path in paths if path.is_file()]


def suggest_rig_path() -> Path:
    """Return the default rig file's path, or another beside it if that exists."""
    default_path = get_user_rig_path()
    return default_path.with_name("new-rig.toml") if default_path.exists() else default_path


def search_devices(
    session: Session, on_success: Callable[[tuple[DiscoveryResult, DiscoveryResult]], object]
) -> None:
    """Discover the cameras and the apertures in the background, opening none."""
    session.files.submit_task(
        lambda: (discover_devices("camera"), discover_devices("aperture")), on_success
    )


def create_rig_file(session: Session, path: Path, tables: dict[str, Any]) -> str:
    """Write a rig file. Return the error message, or an empty string on success."""
    try:
        write_rig(path, tables)
    except Exception as error:
        return session.format_error(error)
    return ""


def check_calibration(
    session: Session, line_nm: float | None, on_success: Callable[[list[ComponentStatus]], object]
) -> None:
    """Test the calibration on the white tile under `line_nm`, or if it is None on any scene."""
    calibration, method = session.rig.references.calibration, session.create_method(DEFAULT_BACKEND)

    def run_check(instrument: Instrument, cancel: Event) -> list[ComponentStatus]:
        assert calibration
        if line_nm is None:
            diagnostics = check_scene(instrument.rig, calibration, method, cancel).diagnostics
        else:
            diagnostics = check_line(instrument.rig, calibration, line_nm, cancel).diagnostics
        return [
            ComponentStatus(
                diagnostic.subject, diagnostic.status, diagnostic.detail, diagnostic.remedy
            )
            for diagnostic in diagnostics
        ]

    session.rig.run_job("checking", run_check, on_success)


def describe_components(rig: RigController) -> list[ComponentStatus]:
    """Return the status of the camera, the aperture, the calibration and the white reference."""
    if rig.rig is None:
        state = "connecting" if rig.state == "connecting" else "not connected"
        devices = [ComponentStatus(name, "idle", state) for name in ("Camera", "Aperture")]
        return devices + [
            ComponentStatus(name, "idle", "unknown") for name in ("Calibration", "White")
        ]
    camera, aperture = rig.rig.camera.info, rig.rig.aperture.info
    pixels = f"{camera.shape[1]} x {camera.shape[0]} pixels of {camera.bit_depth} bits"
    mirrors = f"{aperture.shape[1]} x {aperture.shape[0]} mirrors"
    capability = mirrors if aperture.programmable else "single shots only"
    return [
        _describe_device(rig, "Camera", f"{camera.model} {camera.serial}\n{pixels}"),
        _describe_device(rig, "Aperture", f"{aperture.model} {aperture.serial}\n{capability}"),
        _describe_calibration(rig),
        _describe_white(rig),
    ]


def _describe_device(rig: RigController, name: str, detail: str) -> ComponentStatus:
    if rig.state == "ready" and rig.error_message:
        return ComponentStatus(name, "warning", "retrying", detail)
    if rig.state == "ready":
        return ComponentStatus(name, "ok", "ready", detail)
    if rig.state == "connecting":
        return ComponentStatus(name, "idle", "connecting", detail)
    if rig.lost_device in (None, name.lower()):
        return ComponentStatus(name, "problem", "lost", detail)
    return ComponentStatus(name, "warning", "waiting", detail)


def _describe_calibration(rig: RigController) -> ComponentStatus:
    if (calibration := rig.references.calibration) is None:
        error_message = rig.references.error_message
        detail = (
            error_message or "Frames can be recorded, but they give no cube until it is calibrated."
        )
        return ComponentStatus(
            "Calibration", "problem" if error_message else "warning", "none", detail
        )
    measured = datetime.fromisoformat(calibration.measured_utc)
    (rows, columns, bands), nm = calibration.cube_shape, calibration.wavelengths_nm
    detail = (
        f"{calibration.id}, measured {measured:%Y-%m-%d %H:%M} UTC\n"
        f"{columns} x {rows} pixels, {bands} bands from {nm[0]:.0f} to {nm[-1]:.0f} nm"
    )
    is_old = (datetime.now(UTC) - measured).days > _MAX_AGE_DAYS and not (
        rig.rig and rig.rig.simulated
    )
    return ComponentStatus(
        "Calibration", "warning" if is_old else "ok", _format_age(measured), detail
    )


def _describe_white(rig: RigController) -> ComponentStatus:
    references = rig.references
    if (white := references.coded_white) is None or references.calibration is None:
        error_message = references.calibration and references.error_message
        return ComponentStatus(
            "White", "idle", "none", error_message or "Acquire one in Live to see reflectance."
        )
    if white.calibration != references.calibration.id:
        return ComponentStatus(
            "White", "warning", "outdated", "It predates the calibration. Acquire another."
        )
    acquired = white.measurement.shots[0].time_utc
    tile = (
        "The tile's certificate is applied."
        if white.tile
        else "The tile is taken to reflect 100 %."
    )
    detail = f"Acquired {acquired:%Y-%m-%d %H:%M} UTC\n{tile}"
    return ComponentStatus("White", "ok", _format_age(acquired), detail)


def _format_age(time_utc: datetime) -> str:
    seconds = (datetime.now(UTC) - time_utc).total_seconds()
    for unit, unit_s in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if (count := int(seconds // unit_s)) >= 1:
            return f"{count} {unit}{'s' * (count > 1)} old"
    return "new"
