"""`instrument doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from instrument.cli.device_options import print_diagnostics
from instrument.cli.options import JsonOption, RigOption


def run_doctor(
    rig: RigOption = None,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The directory for recordings.")
    ] = Path(),
    as_json: JsonOption = False,
) -> None:
    """Check the computer, the rig file and the devices, and give a remedy for each problem."""
    from instrument.workflows.doctor import run_diagnostics

    print_diagnostics(run_diagnostics(rig, output_directory), as_json)
