"""The state that the measurements of one replay run share within one process."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, Self, TypeVar

T = TypeVar("T")

_CACHE_SIZE = 4  # per function: one entry for each job that runs concurrently


class ReplayContext:
    """Caches opened recordings, calibrations, masks and whites.

    A new run gets a new context, and so sees changed files. A pickled context arrives empty.
    """

    def __init__(self) -> None:
        self._caches: dict[Callable[..., Any], Callable[..., Any]] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def call_cached(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """Return `function(*arguments)`, reusing a recent result of this context."""
        if function not in self._caches:
            self._caches.setdefault(function, lru_cache(_CACHE_SIZE)(function))
        return self._caches[function](*arguments)
