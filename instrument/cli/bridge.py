"""`instrument bridge`."""

from typing import Annotated

import typer

from instrument.cli.device_options import BaudOption, ScreenOption, drop_unset, parse_assignments
from instrument.cli.terminal import cancel_on_signals, print_status
from instrument.errors import InstrumentError


def run_bridge(
    device: Annotated[
        str,
        typer.Argument(
            help="display (a DMD or SLM that is a screen), dlpc900 (a LightCrafter on USB), "
            "or an aperture plug-in."
        ),
    ],
    screen: ScreenOption = None,
    port: Annotated[str | None, typer.Option(help="The serial port to serve on.")] = None,
    baud: BaudOption = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT",
            help="Serve on TCP instead, with no password. HOST is 127.0.0.1 if left out.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any other key of the device's table."),
    ] = None,
) -> None:
    """Serve a display or a DLPC900 as a serial aperture, until Ctrl-C."""
    from instrument.rig.reading import parse_device
    from instrument.workflows.bridge import serve_aperture

    if (port is None) == (listen is None):
        raise InstrumentError("Give exactly one of --port and --listen.")
    if listen is None:
        endpoint = parse_device("aperture", drop_unset(port=port, baud=baud)).settings
    else:
        host, _, port_number = listen.rpartition(":")
        if not port_number.isdecimal():
            raise InstrumentError(f"--listen {listen} has no port number. Write it as 5000.")
        endpoint = host or "127.0.0.1", int(port_number)
    with cancel_on_signals() as stop:
        serve_aperture(
            drop_unset(driver=device, screen=screen) | parse_assignments(settings),
            endpoint,
            stop,
            print_status,
        )
