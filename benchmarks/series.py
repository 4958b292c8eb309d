"""What an unattended series promises. Each case prints its figures, and fails if one is missed.

    python -m benchmarks.series kills [200]    kill a series at a random moment, so many times
    python -m benchmarks.series long [10000]   time and memory over so many measurements

It runs on Linux. The series is the product's, with its mask checks, writer and fsync. Only the
camera is a mock: it serves small frames rendered beforehand, each stamped with its own number.
"""

import mmap
import multiprocessing
import random
import sys
import tempfile
import time
import zlib
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from instrument.acquisition.plan import SeriesPlan, ShotPlan
from instrument.acquisition.series import Observer
from instrument.recording import Recording, is_recording
from instrument.recording.verification import verify_recording
from instrument.simulator import scenes
from instrument.workflows.capture import record
from tests.support.rigs import DirectRig

PLAN = ShotPlan(shots=2, design="complementary", exposure_us=5000)


def compute_fingerprint(frame: np.ndarray, pattern: np.ndarray) -> int:
    return zlib.crc32(frame.tobytes(), zlib.crc32(np.packbits(pattern)))


class StampingRig(DirectRig):
    """Passes `on_grab` the fingerprint of each frame, with the pattern that was really up."""

    def __init__(self) -> None:
        super().__init__(side=48)
        self.bench.scene = scenes.create_white_tile()
        self.on_grab = lambda fingerprint: None
        self._rendered: dict[bytes, np.ndarray] = {}
        self._stamp = 0
        self._render, self.camera.grab = self.camera.grab, self._grab

    def _grab(self) -> np.ndarray:
        key = self.bench.pattern.tobytes()
        if key not in self._rendered:
            self._rendered[key] = self._render()
        frame = self._rendered[key].copy()
        self._stamp += 1
        frame[0, :2] = divmod(self._stamp, 4096)
        self.on_grab(compute_fingerprint(frame, self.bench.pattern))
        return frame


def record_until_killed(rig: StampingRig, directory: Path, grabs: Connection, saves: Connection):
    rig.on_grab = grabs.send
    observer = Observer(on_saved=lambda number, measurement: saves.send(number))
    saves.send("started")
    record(rig, rig.calibration, directory, PLAN, SeriesPlan(count=1000), observer)


def receive_all(connection: Connection) -> list[int]:
    messages = []
    with suppress(EOFError):
        while True:
            messages.append(connection.recv())
    return messages


def run_kills(scratch_directory: Path, count: int = 200) -> bool:
    rig, processes = StampingRig(), multiprocessing.get_context("fork")
    start_time = time.perf_counter()
    record(rig, rig.calibration, scratch_directory / "first", PLAN, SeriesPlan(count=12))
    span_s, rng = time.perf_counter() - start_time, random.Random(0)
    reported = lost = invented = damaged = incomplete = in_mid_write = 0
    for run in range(count):
        directory = scratch_directory / str(run)
        (grabs, grabs_end), (saves, saves_end) = processes.Pipe(False), processes.Pipe(False)
        child = processes.Process(
            target=record_until_killed, args=(rig, directory, grabs_end, saves_end)
        )
        child.start()
        grabs_end.close()
        saves_end.close()
        saves.recv()
        time.sleep(rng.uniform(0, span_s))
        child.kill()
        child.join()
        grabbed, saved = receive_all(grabs), receive_all(saves)
        reported += len(saved)
        in_mid_write += any(directory.rglob(".partial-*"))
        if not is_recording(directory):
            lost += len(saved)
            continue
        recording = Recording(directory)
        report = verify_recording(recording)
        shots = [
            recording.read_shot(index)
            for indices in recording.shot_indices.values()
            for index in indices
        ]
        stored = [compute_fingerprint(shot.frame, shot.pattern) for shot in shots]
        lost += len(set(saved) - set(report.complete))
        invented += stored != grabbed[: len(stored)]
        damaged += len(report.damage)
        incomplete += len(report.incomplete)
    print(f"{count} kills, {in_mid_write} of them in mid-write, {incomplete} between two shots")
    print(f"{reported} reported saved: {lost} lost, {invented} invented, {damaged} files damaged")
    return not (lost or invented or damaged)


def run_long(scratch_directory: Path, count: int = 10_000) -> bool:
    rig, directory, tenth = StampingRig(), scratch_directory / "long", count // 10
    samples: list[tuple[float, float]] = []

    def take_sample(number: int, measurement: object) -> None:
        if number % tenth == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            samples.append((time.perf_counter(), pages * mmap.PAGESIZE / 1e6))

    record(rig, rig.calibration, directory, PLAN, SeriesPlan(count), Observer(on_saved=take_sample))
    times_s, resident_mb = np.transpose(samples)
    measurement_ms = 1000 * np.diff(times_s) / tenth
    print("ms a measurement, by tenths:", *(f"{ms:.2f}" for ms in measurement_ms))
    print("resident memory in MB, by tenths:", *(f"{mb:.1f}" for mb in resident_mb))

    start_time = time.perf_counter()
    recording = Recording(directory)
    recording.read_measurement(recording.numbers[-1])
    opening_s = time.perf_counter() - start_time
    print(f"opening, listing and reading the last measurement: {opening_s:.3f} s")

    samples.clear()
    complete = len(verify_recording(recording, take_sample).complete)
    verifying_ms = 1000 * np.diff(np.transpose(samples)[0]) / tenth
    print(f"ms to verify each of {complete}, by tenths:", *(f"{ms:.2f}" for ms in verifying_ms))
    is_steady = all(min(ms[-3:]) < 1.25 * min(ms[:3]) for ms in (measurement_ms, verifying_ms))
    return complete == count and is_steady and np.ptp(resident_mb) < 2 and opening_s < 1


if __name__ == "__main__":
    run_case = {"kills": run_kills, "long": run_long}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch_directory:
        sys.exit(
            0
            if run_case(Path(scratch_directory), *map(int, sys.argv[2:]))
            else "A promise was missed."
        )
