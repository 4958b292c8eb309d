import torch

from recon.training.objectives import Objective


class LinearObjective(Objective):
    """The output of a one-input `layer`, times `get_factor(step_index)`."""

    def __init__(self, layer, get_factor=lambda _: 1.0):
        super().__init__(layer)
        self.layer, self.get_factor = layer, get_factor

    def compute_gradients(self, step_index):
        return self._store_gradients(self.get_factor(step_index) * self.layer(torch.ones(1)).sum())
