"""`instrument evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from instrument.cli.options import BackendOption, JsonOption, WeightsOption
from instrument.cli.terminal import print_json, print_status

_COLUMNS = {
    "psnr_db": ("PSNR dB", 2),
    "ssim": ("SSIM", 3),
    "angle_deg": ("Angle deg", 2),
    "time_ms": ("Time ms", 0),
    "energy_mj": ("Energy mJ", 1),
}


def run_evaluate(
    data: Annotated[
        list[Path], typer.Argument(help="Cube files, or directories of cubes or of CAVE scenes.")
    ],
    backend: BackendOption = None,
    weights: WeightsOption = None,
    shots: Annotated[int, typer.Option(min=1, max=24, help="Shots in each measurement.")] = 1,
    masks: Annotated[
        str | None, typer.Option(metavar="DESIGN", help="Mask design. Default: random.")
    ] = None,
    mask: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="One fixed mask, in place of a design."),
    ] = None,
    step: Annotated[int, typer.Option(min=1, max=16, help="Columns from band to band.")] = 2,
    electrons: Annotated[
        float, typer.Option(min=0, max=1e9, help="In the brightest pixel. 0 means no noise.")
    ] = 9600,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the masks and the noise.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Score a backend on simulated measurements of ground-truth cubes."""
    from instrument.training.evaluation import (
        EvaluationConfig,
        SceneScore,
        compute_mean_score,
        evaluate_backend,
    )
    from recon import DEFAULT_BACKEND, energy

    def print_score(score: SceneScore) -> None:
        if not as_json:
            cells = (f"{getattr(score, key):10.{digits}f}" for key, (_, digits) in _COLUMNS.items())
            print(*cells, "", score.scene, flush=True)

    scores: list[SceneScore] = []
    config = EvaluationConfig(shots, masks, step, electrons, seed, mask_path=mask)
    for score in evaluate_backend(data, backend or DEFAULT_BACKEND, weights, config):
        if not scores and not as_json:
            print(*(f"{heading:>10}" for heading, _ in _COLUMNS.values()), "", "Scene")
        scores.append(score)
        print_score(score)
    scores.append(compute_mean_score(scores))
    print_score(scores[-1])
    if as_json:
        *rows, mean = (
            {key: value if value == value else None for key, value in asdict(score).items()}
            for score in scores
        )
        print_json({"scenes": rows, "mean": mean, "energy_is": energy.ENERGY_LABEL})
    else:
        print_status(f"Energy is an {energy.ENERGY_LABEL}.")
