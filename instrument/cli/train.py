"""`instrument train`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from instrument.cli.options import resolve_rig
from instrument.cli.terminal import cancel_on_signals, print_status

_REPORT_INTERVAL_S = 30


def run_train(
    data: Annotated[
        list[Path], typer.Argument(help="Cube files, or directories of cubes or of CAVE scenes.")
    ],
    backend: Annotated[
        str,
        typer.Option(
            "--backend", "--masks", metavar="NAME", help="The backend or mask design to train."
        ),
    ] = "ann",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Output directory. Default: runs/BACKEND.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0.01, help="Total training time. Default: 60.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Train for this many steps, reproducibly.")
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Start from these, not the shipped weights.")
    ] = None,
    scratch: Annotated[bool, typer.Option("--scratch", help="Start untrained.")] = False,
    rig: Annotated[
        str | None,
        typer.Option(metavar="FILE|simulated", help="Train for this calibrated bench alone."),
    ] = None,
    validate: Annotated[
        list[Path] | None,
        typer.Option(metavar="CUBES", help="Other cubes, whose scores go on the weights' card."),
    ] = None,
    stages: Annotated[
        int | None, typer.Option(min=1, max=32, help="For ann and snn. Default: as the weights.")
    ] = None,
    time_steps: Annotated[
        int | None, typer.Option(min=1, max=4, help="For sswr. Default: as the weights, or 4.")
    ] = None,
    starred: Annotated[bool, typer.Option("--starred", help="For sswr: the larger net.")] = False,
    twin: Annotated[bool, typer.Option("--twin", help="For sswr: ReLU, not spikes.")] = False,
    tpt: Annotated[
        bool, typer.Option("--tpt", help="For sswr: train one time step, then add the others.")
    ] = False,
    spectra: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A library of reflectances, for more colours."),
    ] = None,
    photos: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Colour photographs, for more shapes.")
    ] = None,
    measured_mask: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Take some single shots through this mask."),
    ] = None,
    measured_mask_fraction: Annotated[
        float, typer.Option(min=0, max=1, help="Of the single shots of 28 bands at step 2.")
    ] = 0.5,
    terms: Annotated[
        str, typer.Option(help="The data's credit and terms, for the weights' card.")
    ] = "",
    seed: Annotated[int, typer.Option(min=0, help="Seeds the weights and every batch.")] = 0,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="Crops per step and process. Default: 4; 16 on a GPU.")
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(min=0, help="Default: 0.003 from scratch, else 0.0005.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="cpu or cuda. Default: cuda if present.")
    ] = None,
) -> None:
    """Train a network on simulated measurements of ground-truth cubes. Rerun to resume."""
    from instrument.training.config import TrainingRun
    from instrument.training.runner import train_model
    from instrument.workflows.capture import require_calibration
    from recon.hardware import choose_device
    from recon.training.trainer import TrainingConfig, TrainingProgress

    if scratch and weights:
        raise typer.BadParameter("Give --scratch or --weights, not both.")
    rate = learning_rate or (0.003 if scratch else 0.0005)
    batch_size = batch_size or (16 if choose_device(device).type == "cuda" else 4)
    config = TrainingConfig(seed, minutes or (None if steps else 60), steps, batch_size, rate)
    variant = {"stages": stages, "time_steps": time_steps, "starred": starred, "twin": twin}
    run = TrainingRun(
        backend,
        tuple(data),
        out or Path("runs", backend),
        config,
        initial_weights=weights,
        from_scratch=scratch,
        spectra_path=spectra,
        terms=terms,
        device=device,
        variant={name: int(value) for name, value in variant.items() if value},
        tpt=tpt,
        calibration=require_calibration(resolve_rig(rig)) if rig else None,
        validation_paths=tuple(validate or ()),
        photograph_directory=photos,
        measured_mask_path=measured_mask,
        measured_mask_fraction=measured_mask_fraction,
    )
    next_report_time = 0.0

    def print_progress(progress: TrainingProgress, fraction: float) -> None:
        nonlocal next_report_time
        if fraction >= 1 or time.monotonic() >= next_report_time:
            next_report_time = time.monotonic() + _REPORT_INTERVAL_S
            skipped = f"  {progress.skipped_steps} skipped (non-finite gradient)"
            print_status(
                f"{min(fraction, 1):4.0%}  step {progress.steps}  {progress.minutes:.1f} min  "
                f"loss {progress.loss:.3f}{skipped if progress.skipped_steps else ''}"
            )

    with cancel_on_signals() as cancel:
        if train_model(run, print_progress, cancel):
            print(run.weights_path)
