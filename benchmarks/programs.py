"""Durations of whole programs: the command line and the desktop app."""

import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.timing import measure_median_s

ROOT = Path(__file__).parents[1]


def time_command(*arguments: str) -> float:
    """Return the median seconds from start to exit of Python with `arguments`."""
    run = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
    return measure_median_s(run)


def read_live_view_metric(pattern: str) -> float:
    """Run `benchmarks.live_view`, and return the number that it prints at `{}` in `pattern`."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    if not environment.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        environment["QT_QPA_PLATFORM"] = "offscreen"
    arguments = sys.executable, "-m", "benchmarks.live_view", "--steady", "--seconds", "5"
    output = subprocess.check_output(arguments, env=environment, text=True)
    return float(re.findall(pattern.format("([0-9.]+)"), output)[0])


def time_live_cube() -> float:
    return 1 / read_live_view_metric("{} cubes/s")
