"""`instrument white`."""

from pathlib import Path
from typing import Annotated

import typer

from instrument.cli.options import (
    BackendOption,
    JsonOption,
    RigOption,
    WeightsOption,
    create_option,
    resolve_rig,
)
from instrument.cli.terminal import cancel_on_signals, print_json, print_warning


def run_white(
    tile: Annotated[
        Path | None,
        create_option("FILE", "The tile's certified curve. The rig keeps it for later whites."),
    ] = None,
    column: Annotated[
        str | None, create_option("NAME|N", "The column of the tile's file that holds the curve.")
    ] = None,
    no_tile: Annotated[
        bool, typer.Option("--no-tile", help="Remove the rig's curve: the tile reflects 100 %.")
    ] = False,
    shots: Annotated[
        int | None, create_option("N", "The shots that you will capture with. Default: 2.")
    ] = None,
    masks: Annotated[
        str | None,
        create_option(
            "DESIGN", "The masks that you will capture with. Scans need their own white."
        ),
    ] = None,
    exposure_ms: Annotated[
        float | None, create_option("MS", "Exposure. Default: automatic.")
    ] = None,
    average: Annotated[int, create_option("N", "Frames averaged into each shot; at least 4.")] = 4,
    backend: BackendOption = None,
    weights: WeightsOption = None,
    rig: RigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the white tile that is in view. Captures then give reflectance."""
    if (tile and no_tile) or (column and not tile):
        raise typer.BadParameter("--column needs --tile, and --no-tile excludes it.")

    from instrument.api import Instrument
    from instrument.workflows.white import remove_tile_certificate

    config = resolve_rig(rig)
    with cancel_on_signals() as cancel, Instrument.open(config) as camera:
        if no_tile:
            remove_tile_certificate(config)
        result = camera.acquire_white(
            tile=tile,
            column=column,
            cancel=cancel,
            shots=shots,
            masks=masks,
            exposure_ms=exposure_ms,
            average=average,
            backend=backend,
            weights=weights,
        )

    for warning in result.warnings:
        print_warning(warning)
    tile_name = result.certificate and result.certificate.name
    if as_json:
        fields = {"white": result.path, "usable": result.usable_fraction, "tile": tile_name}
        print_json(fields | {"simulated": config.simulated, "warnings": result.warnings})
    else:
        tile_text = "the previous white's curve" if result.white.tile else "a reflectance of 1"
        print(f"White   {result.path}{'  (simulated)' * config.simulated}")
        print(f"Tile    {tile_name or tile_text}")
        print(f"Usable  {result.usable_fraction:.1%} of the cube; elsewhere reflectance is NaN.")
