"""The desktop app's live view: cubes a second, the event loop's longest stall, and memory.

    python -m benchmarks.live_view [--seconds 10] [--steady] [--large | --record]

It runs the real app on the simulated bench, with frames rendered beforehand, in a window on the
current display. A 2 ms timer measures every stall from the moment that the window shows. After the
steady run, it goes through every backend, mask design and screen, unless `--steady`. `--large`
gives the bench a 2048 x 2048 sensor. `--record` uses a triggered 512 x 512 bench, presses Record,
and measures the frames saved a second. Memory is the resident size of the app and its worker
processes, as Linux reports it.
"""

import argparse
import mmap
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

START_TIME = time.perf_counter()
LARGE_SIDE = 2048
WARM_UP_S = 6.0
"""For the second worker process to import torch."""
Condition = Callable[[], object]


class LiveViewProbe:
    """Runs a script inside the app's event loop. The script yields the conditions it waits for."""

    def __init__(self, window: Any, options: argparse.Namespace, directory: Path) -> None:
        from PyQt6.QtCore import QTimer

        self.window, self.options, self.directory = window, options, directory
        self._result: object = None
        self._cube_count, self._peak_mb = 0, 0.0
        self._tick_time, self._stall_s = time.perf_counter(), 0.0
        window.live_screen.viewer.inspector.view_ready.connect(self._count_cube)
        self._script, self._condition = self.run_script(), lambda: True
        self._timer, self._memory_timer = QTimer(), QTimer()
        self._timer.timeout.connect(self._handle_tick)
        self._timer.start(2)
        self._memory_timer.timeout.connect(self._sample_memory)
        self._memory_timer.start(250 if options.large else 2000)

    def run_script(self) -> Iterator[Condition]:
        print(f"Window answers after {time.perf_counter() - START_TIME:.2f} s")
        yield self.wait_for_cubes(1)
        self.print_phase(f"first cube after {time.perf_counter() - START_TIME:.1f} s")
        yield self.wait_for_cubes(1)
        yield wait_for_time(WARM_UP_S)
        self.print_phase(f"start-up needed {self._peak_mb:.0f} MB, with the simulator's renderer")
        self._peak_mb = 0.0
        if self.options.record:
            yield from self.measure_recording()
        else:
            yield from self.measure_cube_rate()
            if not self.options.steady:
                yield from self.visit_choices()
        close_time = time.perf_counter()
        self.window.close()
        print(f"Closed in {time.perf_counter() - close_time:.2f} s")

    def measure_cube_rate(self) -> Iterator[Condition]:
        part_count = 10 if self.options.seconds >= 100 else 1
        for _ in range(part_count):
            first_count, start_time = self._cube_count, time.perf_counter()
            yield wait_for_time(self.options.seconds / part_count)
            yield self.wait_for_cubes(1)
            rate_hz = (self._cube_count - first_count) / (time.perf_counter() - start_time)
            shape = self.window.live_screen.viewer.inspector.cube_shape
            self.print_phase(f"{rate_hz:.2f} cubes/s of {shape}, at most {self._peak_mb:.0f} MB")

    def measure_recording(self) -> Iterator[Condition]:
        from benchmarks.triggered import SHOT_COUNT

        live, samples = self.window.live_screen, []
        self.window.capture_screen.directory.setText(str(self.directory))
        self.window.session.rig.exposure_us = 4000
        live.masks.shots.setValue(SHOT_COUNT)
        live.controller.frames_saved.connect(
            lambda frame_count: samples.append((time.perf_counter(), frame_count))
        )
        live.toggle_recording()
        yield lambda: samples
        for _ in range(2):
            first_time, first_count = samples[-1]
            yield wait_for_time(self.options.seconds / 2)
            rate_hz = (samples[-1][1] - first_count) / (samples[-1][0] - first_time)
            self.print_phase(f"{rate_hz:.0f} frames/s saved and synced, {read_memory_mb():.0f} MB")
        live.toggle_recording()
        yield lambda: live.recording
        print(self.window.toast.message.text())

    def visit_choices(self) -> Iterator[Condition]:
        import recon

        window, live, is_large = self.window, self.window.live_screen, self.options.large
        backend_box = live.viewer.backend_box
        for backend in [] if is_large else [*recon.BACKENDS, backend_box.currentData()]:
            backend_box.setCurrentIndex(backend_box.findData(backend))
            yield self.wait_for_cubes(2)
            self.print_phase(f"backend {backend}")
        live.masks.shots.setValue(1 if is_large else 2)
        for design in [] if is_large else recon.DESIGNS:
            live.masks.design.setCurrentText(design)
            yield self.wait_for_cubes(2)
            self.print_phase(f"masks {design}")
        for title in window.screens:
            window.show_screen(title)
            yield wait_for_time(3 if title == "Align" else 0.3)
            self.print_phase(f"screen {title}")

    def wait_for_cubes(self, count: int) -> Condition:
        """Return a condition that holds after `count` more cubes, or after a minute of refusals."""
        target_count, has_timed_out = self._cube_count + count, wait_for_time(60)
        panel = self.window.live_screen.viewer.colour_panels[0]
        return lambda: self._cube_count >= target_count or (panel.stale_reason and has_timed_out())

    def print_phase(self, description: str) -> None:
        print(f"Longest stall {1000 * self._stall_s:4.0f} ms: {description}", flush=True)
        self._stall_s = 0.0

    def _count_cube(self, view: Any) -> None:
        self._cube_count += id(view.result) != self._result
        self._result = id(view.result)

    def _sample_memory(self) -> None:
        self._peak_mb = max(self._peak_mb, read_memory_mb())

    def _handle_tick(self) -> None:
        now = time.perf_counter()
        self._stall_s, self._tick_time = max(self._stall_s, now - self._tick_time), now
        if self._condition():
            self._condition = next(self._script, lambda: False)


def wait_for_time(duration_s: float) -> Condition:
    deadline = time.perf_counter() + duration_s
    return lambda: time.perf_counter() > deadline


def read_memory_mb() -> float:
    child_lists = Path("/proc/self/task").glob("*/children")
    process_ids = ["self", *(pid for path in child_lists for pid in path.read_text().split())]
    statm_paths = (Path("/proc", pid, "statm") for pid in process_ids)
    return sum(int(path.read_text().split()[1]) for path in statm_paths) * mmap.PAGESIZE / 1e6


def write_rig(options: argparse.Namespace, directory: Path) -> Path:
    if options.record:
        from benchmarks.triggered import write_video_rig

        return write_video_rig(directory)
    if options.large:
        from tests.support.calibrated_rigs import write_calibrated_rig

        sensor_shape = LARGE_SIDE, LARGE_SIDE
        return write_calibrated_rig(directory, sensor_shape, (1968, 1968), prerendered=True)
    path = directory / "bench.toml"
    path.write_text("[camera]\n[aperture]\n[simulation]\nprerendered = true\n", encoding="utf-8")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    for flag in ("--steady", "--large", "--record"):
        parser.add_argument(flag, action="store_true")
    options, probes = parser.parse_args(), []
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does before NumPy loads

    from gui.command import gui
    from gui.window import MainWindow

    start_window = MainWindow.start

    def start_with_probe(window: MainWindow, *arguments: Any) -> None:
        start_window(window, *arguments)
        probes.append(LiveViewProbe(window, options, Path(directory)))

    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(MainWindow, "start", start_with_probe),
    ):
        os.environ["INSTRUMENT_CONFIG"] = directory
        gui(rig=str(write_rig(options, Path(directory))))


if __name__ == "__main__":
    main()
