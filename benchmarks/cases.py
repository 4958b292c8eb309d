"""The benchmark's cases, each with its baseline and its limits."""

import os
import tempfile
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, field
from functools import partial
from math import inf
from pathlib import Path
from pkgutil import resolve_name
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage

AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
CPU_TIME_FACTOR = 1 if "avx512_bf16" in Path("/proc/cpuinfo").read_text("ascii") else 2
"""A processor without bfloat16 may take this many times as long over a network."""


@dataclass(frozen=True)
class Case:
    """`run` returns seconds, and `baseline` names another case; or it returns both durations.

    `max_ratio` limits their ratio after division by `pixel_ratio`, the size over 256 x 256.
    """

    run: Callable[[], float | tuple[float, float]]
    baseline: str = ""
    max_ratio: float = inf
    max_s: float = inf
    max_gb: float = inf
    pixel_ratio: float = 1
    environment: dict[str, str] = field(default_factory=dict)


def _call_lazily(name: str, *arguments: object, **options: object) -> float:
    """Import and call `name`, so that a case's peak memory includes only its own modules."""
    return resolve_name(f"benchmarks.{name}")(*arguments, **options)


time_cube = partial(_call_lazily, "reconstruction:time_reconstruction")
time_command = partial(_call_lazily, "programs:time_command")


def _create_size_case(height: int, width: int, **limits: float) -> Case:
    pixel_ratio = height * width / 256**2
    return Case(partial(time_cube, shape=(height, width)), "ann", pixel_ratio=pixel_ratio, **limits)


CASES = {
    "gap-tv": Case(partial(_call_lazily, "reconstruction:time_gap_tv")),
    "ann": Case(time_cube, "gap-tv", CPU_TIME_FACTOR / 220),
    "ann-avx2": Case(time_cube, "gap-tv", 1 / 110, environment=AVX2),
    "snn": Case(partial(time_cube, "snn"), "gap-tv", CPU_TIME_FACTOR / 150),
    "ann-large": Case(partial(time_cube, "ann-large"), "ann", 10),
    "tv": Case(partial(time_cube, "tv"), "gap-tv", 1 / 10),
    "rnd": Case(partial(time_cube, "rnd"), "gap-tv"),
    "sswr-plain": Case(partial(_call_lazily, "reconstruction:time_plain_sswr"), "gap-tv"),
    "sswr": Case(partial(time_cube, "sswr"), "sswr-plain", 1 / 3),
    "new-mask": Case(partial(time_cube, mask_count=100), "ann", 1.2),
    "64x64": _create_size_case(64, 64),
    "333x517": _create_size_case(333, 517, max_ratio=1.3),
    "1024x1024": _create_size_case(1024, 1024, max_ratio=1.3),
    "2048x2048": _create_size_case(2048, 2048, max_ratio=1.3, max_gb=3),
    "2-shots-unrefined": Case(partial(time_cube, shot_count=2, refine=False), "ann"),
    "2-shots": Case(partial(time_cube, shot_count=2), "gap-tv", CPU_TIME_FACTOR / 80),
    "8-shots": Case(partial(time_cube, shot_count=8), "gap-tv", CPU_TIME_FACTOR / 22),
    "24-shots": Case(partial(time_cube, shot_count=24), "gap-tv"),
    "with-std": Case(partial(time_cube, return_std=True), "ann", 1.25),
    "2-shots-with-std": Case(partial(time_cube, shot_count=2, return_std=True), "2-shots", 1.25),
    "next-mask": Case(partial(_call_lazily, "reconstruction:time_next_mask"), "ann", 0.5),
    **{
        f"sensor-to-cube-{side}": Case(
            partial(_call_lazily, "pipeline:time_sensor_to_cube", side),
            "its reconstruction",
            max_gb=3,
        )
        for side in (384, 2048)
    },
    "checks-2-shots": Case(
        partial(_call_lazily, "pipeline:time_checks", 2), "its reconstruction", 1.15
    ),
    **{
        f"map-{name}": Case(partial(_call_lazily, "analysis:time_map", name, 256), max_s=0.015)
        for name in ("classify", "unmix", "pca", "delta-e")
    },
    "browse-1000": Case(partial(_call_lazily, "analysis:time_listing"), max_s=2),
    "calibration-2048": Case(partial(_call_lazily, "pipeline:time_calibration"), max_s=30),
    "recording-2048": Case(
        partial(_call_lazily, "recording:time_recorded_frame"), "camera or disk", 1 / 0.8
    ),
    "replay-mat": Case(
        partial(_call_lazily, "replay:measure_replay_time", 1, 100), "its reconstruction", 1.25
    ),
    "replay-2-shots": Case(
        partial(_call_lazily, "replay:measure_replay_time", 2, 20), "its reconstruction", 1.25
    ),
    **{
        f"export-{suffix}-{side}": Case(
            partial(_call_lazily, "pipeline:time_export", f".{suffix}", side), "a synced write"
        )
        for suffix in ("hdr", "mat", "npz", "tif", "png")
        for side in (256, 1024)
    },
    "python": Case(partial(time_command, "-c", "pass")),
    "import-torch": Case(partial(time_command, "-c", "import torch")),
    "help": Case(partial(time_command, "-m", "instrument", "--help"), "python", max_s=0.3),
    "capture": Case(
        partial(time_command, "-m", "instrument", "capture", "--shots", "2", "--rig", "simulated"),
        "import-torch",
        max_s=5,
    ),
    "gui-start": Case(
        partial(_call_lazily, "programs:read_live_view_metric", "answers after {} s"),
        "python",
        max_s=2,
    ),
    "gui-live-cube": Case(partial(_call_lazily, "programs:time_live_cube"), "ann", 1.3),
}


def run_case(name: str) -> tuple[float, float | None, float]:
    """Return the case's seconds, its own baseline's, and the peak gigabytes of any process."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ.update(CASES[name].environment, INSTRUMENT_CONFIG=directory)
        durations = CASES[name].run()
    peak_kb = max(getrusage(target).ru_maxrss for target in (RUSAGE_SELF, RUSAGE_CHILDREN))
    seconds, baseline_s = durations if isinstance(durations, tuple) else (durations, None)
    return seconds, baseline_s, peak_kb * 1024 / 1e9
