"""The loop that every iterative backend runs."""

from collections.abc import Callable, Iterable
from typing import TypeVar

StateT = TypeVar("StateT")
Update = Callable[[StateT], StateT]


def unfold(state: StateT, stages: Iterable[tuple[Update[StateT], Update[StateT]]]) -> StateT:
    """Apply the data step and then the prior of each stage to `state`, and return the result."""
    for data_step, prior in stages:
        state = prior(data_step(state))
    return state
