"""Execution of a training run, with checkpoints from which it resumes."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from threading import Event

import torch
from torch import distributed

from instrument.errors import CancelledError, InstrumentError
from instrument.locking import acquire_lock
from instrument.storage import make_directory, write_file
from instrument.training.config import TrainingRun
from instrument.training.data import find_photographs, get_bench_parameters, read_dataset
from instrument.training.dataset import find_cubes, read_mask
from instrument.training.evaluation import EvaluationConfig, compute_mean_score, evaluate_backend
from recon import BACKENDS, DEFAULT_BACKEND
from recon.hardware import choose_device, choose_precision
from recon.model_registry import get_model_spec
from recon.training.apertures import MeasuredMask
from recon.training.objectives import TrainingDataConfig
from recon.training.trainer import Trainer, TrainingProgress
from recon.weights import load_weights, serialize_weights

CHECKPOINT_INTERVAL_S = 120

ProgressCallback = Callable[[TrainingProgress, float], None]
"""Called after every step with the progress and the completed fraction of the run."""


def train_model(run: TrainingRun, on_progress: ProgressCallback, cancel: Event) -> bool:
    """Start or resume `run`, and return whether this process wrote `run.weights_path`.

    Raises `CancelledError` after saving a checkpoint if `cancel` is set, `ReconError` if training
    diverges, and `InstrumentError` for unusable data or an occupied output directory.
    """
    cube_paths, validation_paths = find_cubes(run.data_paths), find_cubes(run.validation_paths)
    photographs = find_photographs(run.photograph_directory) if run.photograph_directory else []
    sources = cube_paths, run.spectra_path, run.config.seed
    load_dataset = cache(partial(read_dataset, *sources, photograph_paths=photographs))
    mask = None
    if run.measured_mask_path:
        mask = MeasuredMask(read_mask(run.measured_mask_path), run.measured_mask_fraction)
    bench = get_bench_parameters(run.calibration) if run.calibration else None
    create_objective = resolve_name(get_model_spec(run.backend).objective)
    with _join_process_group(run.device) as (device, is_main_process), _translate_memory_errors():
        dtype = choose_precision(device)
        for stage in run.list_stages():
            torch.manual_seed(stage.config.seed)
            network, card = stage.initialize_network([path.stem for path in cube_paths])
            with ExitStack() as exit_stack:
                if is_main_process:
                    directory = stage.output_directory
                    make_directory(directory)
                    exit_stack.enter_context(
                        acquire_lock(directory / "lock", f"The run {directory}")
                    )
                    stage.claim_directory(card)
                card["runs"][-1]["device"] = device.type
                data = TrainingDataConfig(
                    load_dataset(device),
                    stage.config.batch_size,
                    dtype,
                    bench,
                    mask,
                    stage.config.seed,
                )
                objective = create_objective(network.to(device), data)
                exit_stack.callback(objective.close)
                trainer = Trainer(network, objective, stage.config, dtype)
                _run_stage(trainer, stage, card, on_progress if is_main_process else None, cancel)
            if distributed.is_initialized():
                distributed.barrier()  # The next stage reads the file that was just written.
    if is_main_process and validation_paths:
        add_scores(run.backend, run.weights_path, validation_paths)
    return is_main_process


def add_scores(model_name: str, weights_path: Path, cube_paths: list[Path]) -> None:
    """Score the weights at `weights_path` on `cube_paths`, and write the result to their card."""
    if model_name in BACKENDS:
        config = EvaluationConfig()
        scores = list(evaluate_backend(cube_paths, model_name, weights_path, config))
    else:
        config = EvaluationConfig(shot_count=2, design=model_name, mask_weights=weights_path)
        scores = list(evaluate_backend(cube_paths, DEFAULT_BACKEND, None, config))
    mean, weights = asdict(compute_mean_score(scores)), load_weights(model_name, weights_path)
    results = {key: round(mean[key], 3) for key in ("psnr_db", "ssim", "angle_deg")}
    protocol = {"scenes": [score.scene for score in scores], "shots": config.shot_count}
    card = weights.card | {"scores": protocol | results}
    write_file(weights_path, serialize_weights(weights.network, card), overwrite=True)


def _run_stage(
    trainer: Trainer,
    run: TrainingRun,
    card: dict,
    on_progress: ProgressCallback | None,
    cancel: Event,
) -> None:
    """Step `trainer` to its end. Only the main process has `on_progress`, and only it saves."""
    checkpoint_path = run.output_directory / "checkpoint.safetensors"
    if checkpoint_path.exists():
        trainer.load_checkpoint(checkpoint_path.read_bytes())
    next_save_time = time.monotonic() + CHECKPOINT_INTERVAL_S
    while not trainer.is_finished and not cancel.is_set():
        trainer.run_step()
        if on_progress is None:
            continue
        on_progress(trainer.progress, trainer.progress.compute_fraction(run.config))
        if trainer.is_finished or cancel.is_set() or time.monotonic() > next_save_time:
            *previous_runs, current_run = card["runs"]
            runs = [*previous_runs, current_run | {"progress": asdict(trainer.progress)}]
            content = serialize_weights(trainer.averaged_network, card | {"runs": runs})
            write_file(run.weights_path, content, overwrite=True)
            write_file(checkpoint_path, trainer.serialize_checkpoint(), overwrite=True)
            next_save_time = time.monotonic() + CHECKPOINT_INTERVAL_S
    if not trainer.is_finished:
        raise CancelledError(
            f"Stopped, and saved in {run.output_directory}. Run the same command to resume."
        )


@contextmanager
def _join_process_group(device_name: str | None) -> Iterator[tuple[torch.device, bool]]:
    """Yield this process's device, and whether it is the main process."""
    device = choose_device(device_name)
    if not distributed.is_torchelastic_launched():
        yield device, True
        return
    if device.type == "cuda":
        device = torch.device("cuda", distributed.get_node_local_rank())
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device, distributed.get_rank() == 0
    finally:
        distributed.destroy_process_group()


@contextmanager
def _translate_memory_errors() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InstrumentError(
            "The GPU is out of memory. Choose a smaller `batch_size` or fewer scenes, "
            "with another `output_directory`."
        ) from error
