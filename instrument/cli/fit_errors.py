"""`instrument fit-errors`."""

from pathlib import Path
from typing import Annotated

import typer

from instrument.cli.options import OverwriteOption
from instrument.cli.terminal import show_progress


def run_fit_errors(
    data: Annotated[
        list[Path], typer.Argument(help="Cube files, or directories of cubes or of CAVE scenes.")
    ],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The safetensors file to write.")
    ],
    samples: Annotated[
        int, typer.Option(min=1, max=20_000, help="Reconstructions through the ideal model.")
    ] = 900,
    benches: Annotated[int, typer.Option(min=0, max=1000, help="Simulated benches.")] = 28,
    steps: Annotated[int, typer.Option(min=1, help="Optimizer steps.")] = 4000,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the scenes and the network.")] = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Fit the network that estimates errors to the shipped backends."""
    from instrument.workflows.fit_errors import ErrorFitConfig, fit_errors

    with show_progress("Fitting") as update_progress:
        config = ErrorFitConfig(samples, benches, steps, seed)
        fit_errors(data, output_path, config, overwrite, update_progress)
    print(output_path)
