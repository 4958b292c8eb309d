"""`instrument init`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from instrument.cli.device_options import BaudOption, ScreenOption, drop_unset, parse_assignments
from instrument.cli.options import OverwriteOption
from instrument.cli.terminal import print_status
from instrument.errors import InstrumentError

if TYPE_CHECKING:
    from instrument.devices.drivers import Candidate, DeviceKind

_SELECTION_OPTIONS = {
    "camera": "--camera SERIAL or --micro-manager FILE",
    "aperture": "--port PORT, --screen NAME, --micro-manager FILE or --aperture DRIVER",
}
_UNLISTED_DEVICES = {
    "camera": "For another make, give its Micro-Manager configuration: --micro-manager FILE.",
    "aperture": (
        "Not listed: a ViALUX DMD (--aperture alp), an SLM of a Micro-Manager configuration "
        "(--micro-manager FILE) and a fixed mask (--aperture fixed)."
    ),
}


def run_init(
    aperture: Annotated[
        str | None,
        typer.Option(
            metavar="DRIVER",
            help="serial, display, dlpc900, alp, micro-manager, fixed, or a plug-in.",
        ),
    ] = None,
    port: Annotated[
        str | None, typer.Option(help="The serial aperture's port, or socket://HOST:PORT.")
    ] = None,
    baud: BaudOption = None,
    screen: ScreenOption = None,
    camera: Annotated[
        str | None, typer.Option(metavar="SERIAL", help="The camera, if there are several.")
    ] = None,
    micro_manager: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A Micro-Manager configuration, for each device that no other option names.",
        ),
    ] = None,
    simulated: Annotated[
        bool, typer.Option("--simulated", help="Put the simulated bench behind the drivers.")
    ] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="TABLE.KEY=VALUE", help="Any other key: camera.binning=2."),
    ] = None,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="FILE", help="Default: the file that commands use without --rig."
        ),
    ] = None,
    overwrite: OverwriteOption = False,
    list_only: Annotated[bool, typer.Option("--list", help="List, and write nothing.")] = False,
) -> None:
    """List cameras, ports and screens, and write a rig file."""
    from instrument.rig.find import get_user_rig_path
    from instrument.storage import require_absent
    from instrument.workflows.init import write_rig

    if list_only:
        _print_candidates("camera")
        _print_candidates("aperture")
        return
    path = output_path or get_user_rig_path()
    if not overwrite:
        require_absent(path)
    driver = aperture or ("display" if screen else None)
    tables: dict[str, dict[str, Any]] = {
        "camera": drop_unset(serial=camera),
        "aperture": drop_unset(driver=driver, port=port, baud=baud, screen=screen),
    } | ({"simulation": {}} if simulated else {})
    if micro_manager:
        if not micro_manager.is_file():
            raise InstrumentError(f"--micro-manager: there is no file {micro_manager}.")
        keys = {"driver": "micro-manager", "config_file": str(micro_manager.absolute())}
        unnamed = [
            kind
            for kind in ("camera", "aperture")
            if tables[kind] in ({}, {"driver": "micro-manager"})
        ]
        if not unnamed:
            raise InstrumentError("--micro-manager is unused: other options name both devices.")
        tables |= {kind: dict(keys) for kind in unnamed}
    for name, value in parse_assignments(settings).items():
        table, _, key = name.partition(".")
        tables.setdefault(table, {})[key] = value
    if "simulation" not in tables:
        for kind in ("camera", "aperture"):
            tables[kind] = _select_device(kind, tables[kind])

    write_rig(path, tables, overwrite=overwrite)
    rig_option = f' --rig "{output_path}"' if output_path else ""
    print(f"Wrote {path}")
    print_status(f"Next: `instrument doctor{rig_option}`, then `instrument calibrate{rig_option}`.")


def _print_candidates(kind: "DeviceKind") -> list["Candidate"]:
    from instrument.workflows.init import discover_devices

    result = discover_devices(kind)
    print(f"{kind.capitalize()}s:{'' if result.candidates else ' none found'}")
    for number, candidate in enumerate(result.candidates, 1):
        print(f"  {number}. {candidate.description}")
    for failure in result.failures:
        print(f"  Not searched, {failure}")
    print(f"  {_UNLISTED_DEVICES[kind]}")
    return result.candidates


def _select_device(kind: "DeviceKind", table: dict[str, Any]) -> dict[str, Any]:
    """Complete `table` from the attached devices. A port or screen is never chosen implicitly."""
    if table.get("driver") in ("micro-manager", "alp"):
        return table
    candidates = _print_candidates(kind)
    if table.keys() & {"serial", "port", "screen"}:
        return table
    matching = {
        number: {**candidate.settings, **table}
        for number, candidate in enumerate(candidates, 1)
        if table.get("driver") in (None, candidate.settings["driver"])
    }
    must_be_named = kind == "aperture" and table.get("driver") in (None, "serial", "display")
    if len(matching) <= 1 and not must_be_named:
        return next(iter(matching.values()), table)
    if not matching or not sys.stdin.isatty():
        raise InstrumentError(f"Specify which {kind} to use, with {_SELECTION_OPTIONS[kind]}.")
    while (number := typer.prompt(f"Which {kind}? Type its number", type=int)) not in matching:
        print_status(f"Choose from {', '.join(map(str, matching))}.")
    return matching[number]
