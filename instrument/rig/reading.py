"""Parsing and validation of rig files. One error lists every invalid key."""

import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from instrument.devices.drivers import DeviceKind, Settings, load_driver
from instrument.devices.micro_manager.settings import CoreSettings, LightSourceSettings
from instrument.errors import InstrumentError
from instrument.formats.limits import read_text
from instrument.rig.config import DeviceConfig, RigConfig
from instrument.simulator import scenes
from instrument.simulator.settings import SimulationSettings

FORMAT_VERSION = 1
DEFAULT_DRIVERS: dict[DeviceKind, str] = {"camera": "basler", "aperture": "serial"}
SIMULATED_DRIVERS = {
    "camera": ("basler", "micro-manager"),
    "aperture": ("serial", "dlpc900", "fixed", "micro-manager"),
}
REAL_DEVICE_KEYS = ("port", "serial", "config_file", "adapter_directory", "device")
_TABLE_NAMES = ("camera", "aperture", "light_source", "simulation")
_BENCH_PORT = "socket://127.0.0.1:0"  # a placeholder for the simulated bench's port


def read_rig(path: Path) -> RigConfig:
    """Read the rig file at `path`. Raises `InstrumentError` if it is unreadable or invalid."""
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InstrumentError(
            f"The rig file {path} is not valid TOML: {error}. Save it as UTF-8, with lines like "
            "port = \"COM3\"; a path with backslashes takes 'single quotes'."
        ) from error
    return parse_rig(document, path.absolute())


def parse_rig(document: dict[str, Any], path: Path | None) -> RigConfig:
    """Validate the tables of a rig file. Relative paths start at the directory of `path`.

    Raises one `InstrumentError` that lists every invalid key.
    """
    known_keys = ("format", *_TABLE_NAMES)
    errors = [_describe_unknown_key(key, known_keys) for key in document if key not in known_keys]
    if str(document.get("format", FORMAT_VERSION)) != str(FORMAT_VERSION):
        errors = [
            f"Its format is {document['format']}, not {FORMAT_VERSION}. Upgrade this program."
        ]
    tables = {name: document[name] for name in _TABLE_NAMES if isinstance(document.get(name), dict)}
    required_tables = [name for name in _TABLE_NAMES if name in document or name in DEFAULT_DRIVERS]
    errors += [f"Add a table headed [{name}]." for name in required_tables if name not in tables]

    directory = path.parent if path else Path()
    tables = _share_core_settings(tables)
    simulation = light_source = None
    if "simulation" in tables:
        simulation = _parse_simulation(tables, directory, errors)
    camera, aperture = (
        _parse_device_table(kind, tables, directory, errors) for kind in DEFAULT_DRIVERS
    )
    if "light_source" in tables and "simulation" in tables:
        errors.append("[light_source] names real devices. Remove it, or remove [simulation].")
    elif "light_source" in tables:
        table = tables["light_source"]
        light_source = _validate_table(
            "light_source", LightSourceSettings, table, directory, errors
        )
    if errors or camera is None or aperture is None:
        error_list = (
            f" {errors[0]}" if len(errors) == 1 else "".join(f"\n  {error}" for error in errors)
        )
        raise InstrumentError(f"The rig file {path} cannot be used:{error_list}")
    return RigConfig(path, camera, aperture, simulation, light_source=light_source)


def parse_device(kind: DeviceKind, table: dict[str, Any]) -> DeviceConfig:
    """Validate one device `table` on its own. Raises `InstrumentError` if it is invalid."""
    errors: list[str] = []
    device = _parse_device_table(kind, {kind: table}, Path(), errors)
    if errors or device is None:
        raise InstrumentError("\n".join(errors))
    return device


def _share_core_settings(tables: dict[str, Any]) -> dict[str, Any]:
    """Complete each Micro-Manager table that names no configuration from the first that does."""
    names = [
        name
        for name in tables
        if name == "light_source" or tables[name].get("driver") == "micro-manager"
    ]
    source: dict[str, Any] = next(
        (tables[name] for name in names if "config_file" in tables[name]), {}
    )
    shared = {key: source[key] for key in CoreSettings.model_fields if key in source}
    incomplete_names = [name for name in names if "config_file" not in tables[name]]
    return tables | {name: shared | tables[name] for name in incomplete_names}


def _parse_simulation(
    tables: dict[str, Any], directory: Path, errors: list[str]
) -> SimulationSettings | None:
    table = dict(tables["simulation"])
    is_fixed = tables.get("aperture", {}).get("driver") == "fixed"
    if is_fixed:
        table.setdefault("preset", "fixed")
    if is_fixed != (table.get("preset") == "fixed"):
        errors.append('The preset "fixed" and the aperture driver "fixed" go together. Use both.')
    if isinstance(scene := table.get("scene"), str) and not _is_generated_scene(scene):
        table["scene"] = str(directory / scene)
    return _validate_table("simulation", SimulationSettings, table, directory, errors)


def _is_generated_scene(scene: str) -> bool:
    return scene in scenes.SCENE_NAMES or scene.startswith("laser:")


def _parse_device_table(
    kind: DeviceKind, tables: dict[str, Any], directory: Path, errors: list[str]
) -> DeviceConfig | None:
    if kind not in tables:
        return None
    table = dict(tables[kind])
    name = str(table.pop("driver", DEFAULT_DRIVERS[kind]))
    try:
        driver = load_driver(kind, name)
    except InstrumentError as error:
        errors.append(f"[{kind}] {error}")
        return None
    if "simulation" in tables:
        if name not in SIMULATED_DRIVERS[kind]:
            choices = ", ".join(SIMULATED_DRIVERS[kind])
            errors.append(f"[{kind}] The simulated bench has no '{name}'. Choose from {choices}.")
            return None
        if real_keys := [key for key in REAL_DEVICE_KEYS if key in table]:
            errors.append(
                f"[{kind}] {real_keys[0]} names a real device. Remove it, or remove [simulation]."
            )
        if name == "serial":
            table["port"] = _BENCH_PORT
        elif name == "micro-manager":
            table["config_file"] = "simulated"
    return DeviceConfig(
        name, driver, _validate_table(kind, driver.settings, table, directory, errors)
    )


def _validate_table(
    name: str, model: type[Settings], table: dict[str, Any], directory: Path, errors: list[str]
) -> Any:
    try:
        settings = model.model_validate(table)
    except ValidationError as error:
        for detail in error.errors():
            key = ".".join(map(str, detail["loc"]))
            if detail["type"] == "extra_forbidden":
                message = _describe_unknown_key(key, tuple(model.model_fields))
            elif detail["type"] == "missing":
                message = f"Add the key '{key}'."
            elif not key:
                message = f"Invalid table: {detail['msg'].removeprefix('Value error, ')}."
            else:
                message = (
                    f"{key} = {detail['input']!r}: {detail['msg'].removeprefix('Value error, ')}."
                )
            errors.append(f"[{name}] {message}")
        return None
    paths = {key: directory / value for key, value in settings if isinstance(value, Path)}
    return settings.model_copy(update=paths)


def _describe_unknown_key(key: str, known_keys: tuple[str, ...]) -> str:
    matches = get_close_matches(key.lower(), known_keys, n=1)
    remedy = f"Did you mean '{matches[0]}'?" if matches else f"Valid keys: {', '.join(known_keys)}."
    return f"Unknown key '{key}'. {remedy}"
