"""Acquisition, storage and lookup of a rig's white reference."""

from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

import numpy as np
from pydantic import TypeAdapter, ValidationError

from calibration import Calibration
from calibration.options import Illumination
from instrument.acquisition.acquirer import Acquirer
from instrument.acquisition.plan import ShotPlan
from instrument.core.measurement import FIXED_MASK, Shot, WhiteReference
from instrument.errors import InstrumentError
from instrument.pipeline.reconstruct import get_white_illumination, needs_reconstructor
from instrument.pipeline.white_tile import (
    TileCertificate,
    read_tile_certificate,
)
from instrument.recording import DamagedFileError
from instrument.recording.white_file import encode_white, read_white
from instrument.rig import Rig, RigConfig
from instrument.storage import write_file
from instrument.workflows.cubes import Method
from instrument.workflows.operators import illuminate_tile
from recon.sampling.designs import RANDOM_DESIGN, is_direct_design

_RANDOM_SHOT_COUNT = 8
"""Shots with random masks, which serve captures whose masks differ from the planned ones."""
_MIN_AVERAGE_COUNT = 4
"""The white's noise enters every later cube."""
_CERTIFICATE_NAME = "tile.json"
_CERTIFICATE_FORMAT: TypeAdapter[TileCertificate | None] = TypeAdapter(TileCertificate | None)


@dataclass(frozen=True)
class WhiteReferenceResult:
    """A new white. `usable_fraction` of the cube is bright enough in it to divide by."""

    white: WhiteReference
    usable_fraction: float
    warnings: tuple[str, ...]
    certificate: TileCertificate | None = None
    path: Path | None = None
    """The white's file, once it is saved."""


def acquire_white(
    rig: Rig,
    calibration: Calibration,
    method: Method,
    plan: ShotPlan | None = None,
    tile_path: Path | None = None,
    cancel: Event | None = None,
    tile_column: str | None = None,
) -> WhiteReferenceResult:
    """Measure and validate the white tile in view, without saving it.

    `plan` is the plan of the captures that follow, and `tile_path` the tile's certified curve; by
    default, the rig's certificate applies.
    Raises `InstrumentError` unless the camera sees a uniform, evenly lit tile.
    """
    if tile_path:
        certificate: TileCertificate | None = read_tile_certificate(tile_path, tile_column)
    else:
        certificate = load_tile_certificate(rig.config)
    if certificate:
        tile_reflectance: tuple[float, ...] | None = certificate.average_bands(calibration)
    else:
        tile_reflectance = _inherit_tile_reflectance(rig.config, calibration)
    plan = method.resolve_shot_plan(plan or ShotPlan(), calibration)
    plan = replace(plan, average=max(plan.average, _MIN_AVERAGE_COUNT))
    acquirer = Acquirer(rig, calibration, plan, cancel)
    with illuminate_tile(rig.bench, Illumination("lamp")):
        acquirer.start()
        planned = acquirer.measure()
        shots = _acquire_random_shots(acquirer) + planned.shots
    # Integer counts halve the file, which every recording contains, and add negligible noise.
    rounded = (replace(shot, frame=np.rint(shot.frame).astype(np.uint16)) for shot in shots)
    measurement = replace(planned, shots=tuple(rounded))
    if not measurement.is_confirmed:
        raise InstrumentError("The white is rejected: a frame does not show its mask.")
    white = WhiteReference(measurement, calibration.id, tile_reflectance)
    shot_indices = tuple(range(len(shots) - len(planned.shots), len(shots)))
    is_coded = needs_reconstructor(planned.setup.design)
    reconstructor = method.get_reconstructor(calibration) if is_coded else None
    illumination = get_white_illumination(white, shot_indices, calibration, reconstructor)
    return WhiteReferenceResult(
        white, illumination.usable_fraction, illumination.provenance.warnings, certificate
    )


def save_white(
    config: RigConfig, white: WhiteReference, certificate: TileCertificate | None = None
) -> Path:
    """Save `white` as the rig's active white, beside the previous ones, and return its path.

    A `certificate` becomes the rig's, and so applies to later whites too.
    """
    if certificate:
        _write_certificate(config, certificate)
    time_utc, design = white.measurement.shots[0].time_utc, white.measurement.setup.design
    name = f"white-{time_utc:%Y%m%dT%H%M%S.%fZ}-{_get_white_kind(design)}.zip"
    write_file(config.calibration_directory / name, encode_white(white))
    return config.calibration_directory / name


def load_rig_white(config: RigConfig, design: str | None = None) -> WhiteReference | None:
    """Load the rig's newest white for `design`, or else its newest of any kind, or return None.

    Raises `InstrumentError` if that file is damaged.
    """
    paths, kind = config.calibration_directory.glob("white-[0-9]*Z-*.zip"), _get_white_kind(design)
    path = max(paths, key=lambda path: (path.stem.endswith(kind), path.name), default=None)
    if path is None:
        return None
    try:
        return read_white(path)
    except DamagedFileError as error:
        raise InstrumentError(
            f"The white {path} is damaged. Run `instrument white` to acquire another."
        ) from error


def save_tile_certificate(
    config: RigConfig, tile_path: Path, calibration: Calibration, column: str | None = None
) -> TileCertificate:
    """Make the curve in `tile_path` the rig's certificate, which applies from the next white on.

    Raises `InstrumentError` if it is not a reflectance over the bands of `calibration`.
    """
    certificate = read_tile_certificate(tile_path, column)
    certificate.average_bands(calibration)
    _write_certificate(config, certificate)
    return certificate


def load_tile_certificate(config: RigConfig) -> TileCertificate | None:
    """Load the rig's certificate, if it has one. Raises `InstrumentError` if it is damaged."""
    path = config.calibration_directory / _CERTIFICATE_NAME
    try:
        return _CERTIFICATE_FORMAT.validate_json(path.read_bytes()) if path.exists() else None
    except ValidationError as error:
        raise InstrumentError(
            f"The tile certificate {path} is damaged. Give the tile's curve again as `tile`."
        ) from error


def remove_tile_certificate(config: RigConfig) -> None:
    """Make later whites assume a tile with a reflectance of 1."""
    _write_certificate(config, None)


def _write_certificate(config: RigConfig, certificate: TileCertificate | None) -> None:
    path = config.calibration_directory / _CERTIFICATE_NAME
    write_file(path, _CERTIFICATE_FORMAT.dump_json(certificate), overwrite=True)


def _inherit_tile_reflectance(
    config: RigConfig, calibration: Calibration
) -> tuple[float, ...] | None:
    """Return the band reflectances in the rig's white, if the rig has no certificate file."""
    if (config.calibration_directory / _CERTIFICATE_NAME).exists():
        return None
    try:
        white = load_rig_white(config)
    except InstrumentError:  # A damaged white must not prevent its replacement.
        return None
    if white and white.tile and white.calibration != calibration.id:
        raise InstrumentError(
            "The rig's white used a tile certificate, stored only for the bands of an earlier "
            "calibration. Give the tile's curve again as `tile`, or set `no_tile`."
        )
    return white.tile if white else None


def _acquire_random_shots(planned: Acquirer) -> tuple[Shot, ...]:
    """Acquire random shots with the settings of `planned`; none for a scan or a fixed mask."""
    if planned.setup.design == FIXED_MASK or is_direct_design(planned.setup.design):
        return ()
    plan = replace(
        planned.plan,
        shots=_RANDOM_SHOT_COUNT,
        design=RANDOM_DESIGN,
        exposure_us=planned.settings.exposure_us,
    )
    acquirer = Acquirer(planned.rig, planned.calibration, plan, planned.cancel)
    acquirer.start()
    return acquirer.measure().shots


def _get_white_kind(design: str | None) -> str:
    return "scan" if is_direct_design(design) else "coded"
