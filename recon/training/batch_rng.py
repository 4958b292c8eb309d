"""Random numbers for all samples of a batch at once, on the training device."""

import numpy as np
import torch
from torch import Tensor

_PER_SAMPLE = 1, 1, 1


class BatchRng:
    """Every draw has shape (batch_size, *shape). The default broadcasts against any image."""

    def __init__(self, rng: np.random.Generator, batch_size: int, device: torch.device) -> None:
        self.batch_size, self.device = batch_size, device
        self._generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))

    def uniform(self, low: float = 0, high: float = 1, shape: tuple = _PER_SAMPLE) -> Tensor:
        """Draw from the uniform distribution on [`low`, `high`)."""
        return self._allocate_tensor(shape).uniform_(low, high, generator=self._generator)

    def normal(self, mean: float = 0, std: float = 1, shape: tuple = _PER_SAMPLE) -> Tensor:
        """Draw from the normal distribution with `mean` and `std`."""
        return self._allocate_tensor(shape).normal_(mean, std, generator=self._generator)

    def randint(self, end: int, shape: tuple = _PER_SAMPLE) -> Tensor:
        """Draw integers from [0, `end`)."""
        return self._allocate_tensor(shape, torch.long).random_(end, generator=self._generator)

    def bernoulli(self, probability: float | Tensor, shape: tuple = _PER_SAMPLE) -> Tensor:
        """Draw booleans that are True with `probability`."""
        return self.uniform(shape=shape) < probability

    def _allocate_tensor(self, shape: tuple, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(self.batch_size, *shape, dtype=dtype, device=self.device)
