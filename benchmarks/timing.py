"""Wall-clock timing for the benchmarks."""

import time
from collections.abc import Callable
from statistics import median


def time_call(function: Callable[[], object]) -> float:
    """Return the duration of one call in seconds."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_median_s(function: Callable[[], object]) -> float:
    """Return the median duration of warm calls: at least three, and at least two seconds' worth."""
    function()
    durations_s: list[float] = []
    while len(durations_s) < 3 or sum(durations_s) < 2:
        durations_s.append(time_call(function))
    return median(durations_s)
