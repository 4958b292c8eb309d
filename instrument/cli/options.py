"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from instrument.cli.terminal import print_defaulted_rig

if TYPE_CHECKING:
    from instrument.rig import RigConfig


def create_option(metavar: str, help_text: str, *names: str) -> Any:
    """Return an option whose `help_text` states its default, if it has one."""
    return typer.Option(*names, metavar=metavar, help=help_text, show_default=False)


def resolve_rig(name: str | None) -> "RigConfig":
    """Find the rig that `RigOption` names. Print a notice if it defaults to the simulator."""
    from instrument.rig import find_rig

    config = find_rig(name)
    if config.is_default:
        print_defaulted_rig()
    return config


RigOption = Annotated[
    str | None,
    typer.Option(
        "--rig",
        metavar="FILE|simulated",
        help="The rig file. Default: INSTRUMENT_RIG, then your own, then simulated.",
    ),
]
BackendOption = Annotated[
    str | None,
    typer.Option("--backend", metavar="NAME", help="The reconstruction backend."),
]
WeightsOption = Annotated[
    Path | None,
    typer.Option(
        "--weights", metavar="FILE", help="Other weights: a file, or a shipped variant's name."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace output files that already exist.")
]
MeasurementOption = Annotated[
    int | None, create_option("N", "Only this measurement. Default: all.")
]
CalibrationOption = Annotated[
    Path | None, create_option("FILE", "A calibration to use in place of the recording's own.")
]
NoWhiteOption = Annotated[
    bool, typer.Option("--no-white", help="Ignore the white, so the cube is not reflectance.")
]
FluorescentOption = Annotated[
    bool, typer.Option("--fluorescent", help="The sample emits light: accept reflectance above 1.")
]
WhiteRegionOption = Annotated[
    str | None, create_option("ROWS,COLUMNS", "A white patch in the scene, used as the reference.")
]
WhiteRegionReflectanceOption = Annotated[
    float, create_option("R", "The reflectance of that patch. Default: 1.")
]
