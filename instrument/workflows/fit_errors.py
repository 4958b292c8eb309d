"""Fits the error network to the installed backends, on training scenes and simulated benches."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

import numpy as np
import torch

from instrument.storage import require_absent, write_file
from instrument.training.data import read_dataset
from instrument.training.dataset import find_cubes
from instrument.workflows.error_samples import (
    FIRST_BENCH_SEED,
    draw_bench_samples,
    draw_ideal_sample,
    get_reconstructor,
)
from recon.backends import BUILT_IN_BACKENDS, PUBLISHED_BAND_COUNT
from recon.uncertainty.fitting import ErrorSample, fit_error_network, serialize_error_network


@dataclass(frozen=True)
class ErrorFitConfig:
    """The size of a fit."""

    sample_count: int
    """Reconstructions through the ideal forward model."""
    bench_count: int
    """Simulated benches, each of which adds up to 20 reconstructions."""
    step_count: int
    seed: int = 0


def fit_errors(
    data_paths: list[Path],
    output_path: Path,
    config: ErrorFitConfig,
    overwrite: bool = False,
    report_progress: Callable[[int, int], None] = lambda done_count, total_count: None,
) -> None:
    """Fit the error network on the cubes at `data_paths`, and write it to `output_path`.

    Raises `InstrumentError` if there are no cubes, or the file exists and `overwrite` is false.
    """
    if not overwrite:
        require_absent(output_path)
    cube_paths, done_counts = find_cubes(data_paths), count(1)
    total_count = config.sample_count + config.bench_count + config.step_count

    def advance_progress() -> None:
        report_progress(next(done_counts), total_count)

    samples = draw_samples(cube_paths, config, advance_progress)
    backends = [name for name in BUILT_IN_BACKENDS if any(s.backend == name for s in samples)]
    network = fit_error_network(samples, backends, config.step_count, config.seed, advance_progress)
    weights_ids = {
        name: get_reconstructor(name, PUBLISHED_BAND_COUNT, 2).weights_id for name in backends
    }
    card = {"scenes": [path.name for path in cube_paths], **asdict(config)}
    write_file(
        output_path, serialize_error_network(network, weights_ids, card), overwrite=overwrite
    )


def draw_samples(
    cube_paths: list[Path], config: ErrorFitConfig, report_progress: Callable[[], None]
) -> list[ErrorSample]:
    """Return the ideal samples, then the samples from simulated benches."""
    dataset = read_dataset(cube_paths, None, config.seed, torch.device("cpu"))
    samples = []
    for index in range(config.sample_count):
        samples.append(draw_ideal_sample(np.random.default_rng([config.seed, 0, index]), dataset))
        report_progress()
    for index in range(config.bench_count):
        rng = np.random.default_rng([config.seed, 1, index])
        samples += draw_bench_samples(rng, dataset, FIRST_BENCH_SEED + index)
        report_progress()
    return samples
