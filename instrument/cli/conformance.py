"""`instrument conformance`."""

from typing import Annotated

import typer

from instrument.cli.device_options import BaudOption, drop_unset, print_diagnostics
from instrument.cli.options import JsonOption


def run_conformance(
    port: Annotated[str, typer.Argument(help="The device's port, or socket://HOST:PORT.")],
    baud: BaudOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test an aperture's firmware against the serial protocol."""
    from instrument.devices.serial.conformance import check_conformance
    from instrument.rig.reading import parse_device

    settings = parse_device("aperture", drop_unset(port=port, baud=baud)).settings
    print_diagnostics(check_conformance(settings), as_json)
