"""The unfolded network: trained data steps alternating with any prior."""

from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn
from typing_extensions import override

from recon.networks.data_step import (
    DataStep,
    DataStepContext,
    StageState,
    count_data_step_multiply_adds,
)
from recon.networks.network import Network
from recon.problems.subspace import RANK, SubspaceProblem
from recon.solvers.unfolding import unfold

CELL_CHANNELS = 4 * RANK
"""Channels of the images in a `StageState`."""
COVERAGE_CHANNELS = 8
"""Channels of `SubspaceProblem.coverage`."""


def create_initial_deviations() -> Tensor:
    """Return the prior standard deviations (CELL_CHANNELS,) of a cell's coefficients."""
    return (1 / (1 + 0.7 * torch.arange(RANK))).repeat(4)


class Unfolded(Network):
    """One stage per prior. A prior maps (coverage, StageState) to a StageState."""

    problem_type = SubspaceProblem
    crop_shapes = tuple((2 * rows, columns) for rows, columns in Network.crop_shapes)
    """Twice the default rows: at 1/8 resolution, most of a 32-row crop is border."""
    gpu_crop_rows = 96

    def __init__(self, priors: Iterable[nn.Module]) -> None:
        super().__init__()
        self.priors = nn.ModuleList(priors)
        self.data_steps = nn.ModuleList(DataStep() for _ in self.priors)
        self.deviations = nn.Parameter(create_initial_deviations())

    @override
    def list_blocks(self) -> list[nn.Module]:
        return list(self.priors)

    def forward(self, problem: SubspaceProblem) -> Tensor:
        """Return the scene's coefficients as cells (batch, H / 2, W / 2, CELL_CHANNELS)."""
        return self.run_stages(problem).coefficients

    def run_stages(self, problem: SubspaceProblem) -> StageState:
        """Run all stages on `problem` and return the final state."""
        context = DataStepContext(problem)
        # The initial estimate and the expansion into bands cost about one more data step.
        problem.multiply_adds += (len(self.priors) + 1) * count_data_step_multiply_adds(problem)
        stages = (
            (partial(data_step, context), partial(prior, problem.coverage))
            for data_step, prior in zip(self.data_steps, self.priors, strict=True)
        )
        return unfold(StageState.from_problem(problem, self.deviations), stages)
