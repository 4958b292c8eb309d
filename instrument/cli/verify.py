"""`instrument verify`."""

from pathlib import Path
from typing import Annotated

import typer

from instrument.cli.options import (
    BackendOption,
    FluorescentOption,
    JsonOption,
    NoWhiteOption,
    RigOption,
    WeightsOption,
    create_option,
    resolve_rig,
)
from instrument.cli.terminal import cancel_on_signals, print_json, print_status, print_warning


def run_verify(
    region_texts: Annotated[
        list[str] | None,
        create_option("NAME=ROWS,COLUMNS", "Repeatable. Default: nine tiles.", "--region"),
    ] = None,
    regions_path: Annotated[
        Path | None, create_option("FILE", "Saved regions.", "--regions")
    ] = None,
    shots: Annotated[int | None, create_option("N", "Shots of the fast cube. Default: 2.")] = None,
    masks: Annotated[str | None, create_option("DESIGN", "Masks of the fast cube.")] = None,
    backend: BackendOption = None,
    weights: WeightsOption = None,
    rig: RigOption = None,
    output_directory: Annotated[
        Path | None,
        create_option("DIR", "Record into DIR/fast and DIR/scan. Default: save nothing.", "--out"),
    ] = None,
    average: Annotated[int, create_option("N", "Frames averaged into each shot. Default: 1.")] = 1,
    no_white: NoWhiteOption = False,
    fluorescent: FluorescentOption = False,
    as_json: JsonOption = False,
) -> None:
    """Compare a fast cube with a scan, and exit 1 if they differ beyond their errors."""
    from instrument.api import Instrument
    from instrument.core.region import resolve_regions

    regions = resolve_regions(region_texts, regions_path)
    with cancel_on_signals() as cancel, Instrument.open(resolve_rig(rig)) as instrument:
        print_status("Acquiring the cube, then the scan. Keep the scene still.")
        verification = instrument.verify_with_scan(
            regions=regions,
            output_directory=output_directory,
            cancel=cancel,
            shots=shots,
            masks=masks,
            backend=backend,
            weights=weights,
            average=average,
            no_white=no_white,
            fluorescent=fluorescent,
        )
    for warning in verification.warnings:
        print_warning(warning)
    if as_json:
        print_json(verification.to_dict())
    else:
        print(verification.format_table())
    if not verification.is_consistent:
        raise typer.Exit(1)
