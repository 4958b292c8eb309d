"""Data-parallel helpers for the processes of `torchrun`."""

import numpy as np
import torch
from torch import Tensor, distributed


def spawn_rank_rng(shared_rng: np.random.Generator) -> np.random.Generator:
    """Return this process's generator for a batch's content.

    Draw the batch's sizes from `shared_rng` first. Batches of one size take equally long, so no
    process waits for another.
    """
    rank = distributed.get_rank() if distributed.is_initialized() else 0
    return shared_rng.spawn(rank + 1)[rank]


def get_process_count() -> int:
    """Return the world size, or 1 without `torchrun`."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def average_over_processes(tensors: list[Tensor]) -> None:
    """Replace each of `tensors` in place by its mean over all processes."""
    if distributed.is_initialized():
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / get_process_count()
        distributed.all_reduce(flat)
        means = flat.split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view_as(tensor))
