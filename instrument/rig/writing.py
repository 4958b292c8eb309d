"""Formatting of a rig file, with a comment on every key and the defaults commented out."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from instrument.devices.drivers import Settings
from instrument.rig.config import RigConfig
from instrument.rig.reading import FORMAT_VERSION, REAL_DEVICE_KEYS


def format_rig(config: RigConfig) -> str:
    """Return the TOML text of `config`."""
    lines = [
        "# A CASSI rig. To change a default, remove the # before its key.",
        "# `instrument doctor` checks this file and its devices.",
        f"format = {FORMAT_VERSION}",
    ]
    omitted_keys = REAL_DEVICE_KEYS if config.simulated else ()
    for kind, device in (("camera", config.camera), ("aperture", config.aperture)):
        summary = device.driver.summary
        lines += ["", f"[{kind}]", f"# {summary[0].upper()}{summary[1:]}."]
        lines += [
            f"driver = {_format_value(device.name)}",
            *_format_keys(device.settings, omitted_keys),
        ]
    if config.light_source:
        lines += [
            "",
            "[light_source]",
            "# Micro-Manager devices that run a calibration unattended.",
        ]
        lines += _format_keys(config.light_source, ())
    if config.simulation:
        lines += ["", "[simulation]", "# With this table, both devices are simulated."]
        lines += _format_keys(config.simulation, ())
    return "\n".join(lines) + "\n"


def _format_keys(settings: Settings, omitted_keys: tuple[str, ...]) -> Iterator[str]:
    values: Mapping[str, Any] = settings.model_dump(mode="json")
    for key, field in type(settings).model_fields.items():
        if key in omitted_keys:
            continue
        yield ""
        yield from (f"# {line}" for line in (field.description or "").splitlines())
        if key in settings.model_fields_set:
            yield f"{key} = {_format_value(values[key])}"
        else:
            example = (field.examples or [""])[0] if values[key] is None else values[key]
            yield f"# {key} = {_format_value(example)}"


def _format_value(value: object) -> str:
    """Format a string, number, boolean or list, whose JSON and TOML syntax is the same."""
    return json.dumps(value, ensure_ascii=False)
