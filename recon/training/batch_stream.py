"""The batch of each training step. On a GPU, batches are simulated while earlier ones train."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch

from recon.training.measurement_simulation import TrainingBatch

GROUP_SIZE = 6
"""Batches of one geometry that a GPU simulates at once, which shares the cost of the launches."""
INTERLEAVED_GROUP_COUNT = 4

DrawBatches = Callable[[np.random.Generator, int], list[TrainingBatch]]


class BatchStream:
    """Serves `draw_batches(rng, count)` by step index, so that a resumed run sees the same data."""

    def __init__(self, draw_batches: DrawBatches, seed: int, device: torch.device) -> None:
        self._draw_batches, self._seed = draw_batches, seed
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._executor = ThreadPoolExecutor(1, "batch-simulation")
        self._groups: dict[int, Future[list[TrainingBatch]]] = {}

    def get_batch(self, step_index: int) -> TrainingBatch:
        """Return the batch of `step_index`. The GPU must have finished with all earlier ones."""
        if self._stream is None:
            return self._draw_batches(np.random.default_rng([self._seed, step_index]), 1)[0]
        row, column = divmod(step_index, INTERLEAVED_GROUP_COUNT)
        first_index = row // GROUP_SIZE * INTERLEAVED_GROUP_COUNT
        self._groups = {
            index: self._groups.get(index) or self._executor.submit(self._draw_group, index)
            for index in range(first_index, first_index + 2 * INTERLEAVED_GROUP_COUNT)
        }
        return self._groups[first_index + column].result()[row % GROUP_SIZE]

    def close(self) -> None:
        """Stop simulating."""
        self._executor.shutdown(cancel_futures=True)

    def _draw_group(self, index: int) -> list[TrainingBatch]:
        assert self._stream is not None
        with torch.cuda.stream(self._stream):
            batches = self._draw_batches(np.random.default_rng([self._seed, index]), GROUP_SIZE)
        self._stream.synchronize()
        return batches
