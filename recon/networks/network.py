"""The interface that the engine and the trainer require of a reconstruction network."""

from typing import ClassVar

from torch import nn

from recon.backends import BackendLimits
from recon.problems.problem import Problem


class Network(nn.Module):
    """Maps a problem of its `problem_type` to a solution, which `Problem.to_cube` converts."""

    problem_type: ClassVar[type[Problem]]
    limits: ClassVar[BackendLimits] = BackendLimits()
    crop_shapes: ClassVar[tuple[tuple[int, int], ...]] = (32, 192), (48, 128), (32, 192), (40, 160)
    """(rows, columns) of training crops. A crop narrower than the dispersion is too easy."""
    gpu_crop_rows: ClassVar[int] = 64
    """A GPU compiles for one crop shape, and needs a larger one to be saturated."""

    def list_blocks(self) -> list[nn.Module]:
        """Return the submodules that are worth compiling: those that depend on no geometry."""
        raise NotImplementedError
