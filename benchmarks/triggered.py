"""Hardware-triggered recording. Each case prints its figures, and fails if it misses its bar.

    python -m benchmarks.triggered pairing [10000]   masks and gaps over so many frames, with faults
    python -m benchmarks.triggered rate [2000]       frames a second of `instrument capture`

`pairing` records without a calibration, so that no optical check helps the time stamps. `rate`
runs on Linux, at 512 x 512, with frames rendered beforehand and every check on.
`python -m benchmarks.live_view --record` measures the same rate in the desktop app.
"""

import json
import logging
import mmap
import subprocess
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.recording import measure_synced_write_s
from instrument.acquisition.plan import SeriesPlan, ShotPlan
from instrument.acquisition.series import Observer
from instrument.recording import Recording
from instrument.recording.verification import verify_recording
from instrument.simulator.direct import DirectCamera
from instrument.workflows.capture import record
from tests.support.calibrated_rigs import write_calibrated_rig
from tests.support.rigs import DirectRig

SHOT_COUNT = 4
SIDE = 512
MIN_RATE_HZ = 100
MAX_MEMORY_GROWTH_MB = 10


class PairingReport(NamedTuple):
    frame_count: int
    wrong_mask_count: int
    gap_count: int
    unrecorded_gap_count: int
    """Interruptions between saved frames that have no gap event, or one with a wrong count."""
    damaged_file_count: int


def check_pairing(directory: Path, frame_count: int, fault_probability: float) -> PairingReport:
    """Record with every fault of the wire, and compare with what the bench really exposed."""
    rig = DirectRig(side=48)
    rig.camera = DirectCamera(rig.bench, "Line3")
    wire, exposures = rig.bench.wire, {}
    wire.ignore_probability = wire.loss_probability = fault_probability
    wire.glitch_probability = fault_probability / 5
    rig.reconnect = lambda: setattr(wire, "connected", True)
    shot_numbers = iter(range(1, 10**9))

    def store_exposure(frame: np.ndarray, pattern: np.ndarray, time_s: float) -> None:
        exposures[zlib.crc32(frame)] = zlib.crc32(np.packbits(pattern)), time_s

    def pull_cable_sometimes(*_: object) -> None:
        if next(shot_numbers) % (frame_count // 4) == 0:
            wire.connected = False

    rig.bench.on_exposure = store_exposure
    plan, series = ShotPlan(SHOT_COUNT, exposure_us=5000), SeriesPlan(frame_count // SHOT_COUNT)
    result = record(rig, None, directory, plan, series, Observer(pull_cable_sometimes))
    if result.error:
        raise result.error

    recording = Recording(directory)
    report = verify_recording(recording)
    wrong_mask_count, times_s = 0, []
    for index in (index for indices in recording.shot_indices.values() for index in indices):
        shot = recording.read_shot(index)
        true_pattern, time_s = exposures[zlib.crc32(shot.frame)]
        wrong_mask_count += true_pattern != zlib.crc32(np.packbits(shot.pattern))
        times_s.append(time_s)
    period_s = np.median(np.subtract(times_s[SHOT_COUNT:], times_s[:-SHOT_COUNT])) / SHOT_COUNT
    recorded_counts = defaultdict(list)
    for event in report.events:
        if event.kind == "gap":
            recorded_counts[event.shots_saved].append(event.frame_count)
    unrecorded_gap_count = sum(
        None not in recorded_counts[position] and sum(recorded_counts[position]) != missing_count
        for position, missing_count in enumerate(np.rint(np.diff(times_s) / period_s) - 1, start=1)
    )
    return PairingReport(
        len(times_s),
        wrong_mask_count,
        result.gap_count,
        int(unrecorded_gap_count),
        len(report.damage),
    )


def run_pairing(scratch_directory: Path, frame_count: int = 10_000) -> bool:
    report = check_pairing(scratch_directory / "pairing", frame_count, fault_probability=0.01)
    print(report)
    return not (report.wrong_mask_count or report.unrecorded_gap_count or report.damaged_file_count)


def write_video_rig(directory: Path) -> Path:
    """Write a wired rig with a `SIDE` x `SIDE` sensor whose frames are rendered beforehand."""
    cube_shape = SIDE - 16, SIDE - 72
    return write_calibrated_rig(directory, (SIDE, SIDE), cube_shape, "Line3", prerendered=True)


def compute_required_rate_hz(directory: Path) -> float:
    """Return `MIN_RATE_HZ`, or 90 % of the disk's synced rate if that is lower."""
    disk_hz = 1 / measure_synced_write_s(directory, np.ones((SIDE, SIDE), np.uint16), 200)
    print(f"The disk syncs {disk_hz:.0f} frames/s")
    return min(MIN_RATE_HZ, 0.9 * disk_hz)


def run_rate(scratch_directory: Path, frame_count: int = 2000) -> bool:
    options = {"--rig": write_video_rig(scratch_directory), "--out": scratch_directory / "video"}
    options |= {"--shots": SHOT_COUNT, "--count": frame_count // SHOT_COUNT, "--exposure-ms": 4}
    arguments = [str(part) for option in options.items() for part in option]
    command = [sys.executable, "-m", "instrument", "capture", "--no-cube", "--json", *arguments]
    required_hz, samples = compute_required_rate_hz(scratch_directory), []
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        for line in process.stderr:
            if line.startswith("Saved"):
                page_count = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
                samples.append((time.perf_counter(), page_count * mmap.PAGESIZE / 1e6))
        summary = json.load(process.stdout)
    times_s, memory_mb = np.transpose(samples[len(samples) // 10 : -len(samples) // 20])
    rate_hz = SHOT_COUNT * (len(times_s) - 1) / np.ptp(times_s)
    first_mb, last_mb = (np.median(part) for part in np.array_split(memory_mb, 4)[::3])
    print(f"{rate_hz:.0f} frames/s saved and synced, {summary['lost_frames']} frames lost")
    print(f"Resident memory: {first_mb:.0f} MB in the first quarter, {last_mb:.0f} MB in the last")
    return (
        not summary["error"]
        and rate_hz >= required_hz
        and last_mb - first_mb < MAX_MEMORY_GROWTH_MB
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # one for each gap
    run_case = {"pairing": run_pairing, "rate": run_rate}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch_name:
        has_passed = run_case(Path(scratch_name), *map(int, sys.argv[2:]))
    sys.exit(0 if has_passed else "A bar was missed.")
