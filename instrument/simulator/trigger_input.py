"""The camera side of the trigger wire: edges become time-stamped exposures in a bounded queue.

No thread runs. Each call to `retrieve_exposure` processes the edges up to the current time. Time
spent rendering is not the host's fault, so it delays the sequence and overflows no buffer.
"""

import math
import time
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from instrument.devices.interfaces import CameraSettings
from instrument.simulator.bench import Bench
from instrument.simulator.trigger_wire import Playback

ROW_READOUT_US = 5.4
"""As on a CMV4000, which reads 2048 rows 90 times a second."""

_CLOCK_RATE = 1 + 40e-6  # the camera's clock against the aperture's
_INPUT_DELAY_S = (2e-6, 20e-6)


@dataclass(frozen=True, eq=False)
class TriggeredExposure:
    """A frame of the whole sensor. `block_id` counts every exposure since arming, from 0."""

    pixels: NDArray[np.uint16]
    timestamp_s: float
    block_id: int


class TriggerInput:
    """An armed camera. It exposes `delay_us` after each edge, and is busy until readout ends."""

    def __init__(
        self,
        bench: Bench,
        line: str,
        settings: CameraSettings,
        delay_us: float,
        readout_us: float,
        buffer_count: int,
    ) -> None:
        self._bench, self._line, self._settings = bench, line, settings
        self._delay_s, self._buffer_count = delay_us / 1e6, buffer_count
        self._busy_s = (delay_us + settings.exposure_us + readout_us) / 1e6
        self._armed_s = time.perf_counter()
        self._was_connected = bench.wire.connected
        self._queue: deque[tuple[Playback, float, int]] = deque()
        """The playback, the edge's time in it and the block ID of each buffered exposure."""
        self._block_id = 0
        self._playback: Playback | None = None
        self._edge_index = 0
        self._ready_s = self._lag_s = self._virtual_time_s = 0.0

    def retrieve_exposure(self, timeout_s: float) -> TriggeredExposure | None:
        """Return the oldest buffered exposure, or None if none completes within `timeout_s`.

        It sleeps only if `bench.real_time` is set.
        """
        deadline_s = self._get_time_s() + timeout_s
        while True:
            self._process_edges(now_s := self._get_time_s())
            if self._queue:
                return self._render_exposure(*self._queue.popleft())
            if now_s >= deadline_s:
                return None
            wake_s = min(self._get_next_arrival_s(), deadline_s)
            if self._bench.real_time:
                time.sleep(max(0.0, wake_s - now_s))
            else:
                self._virtual_time_s = wake_s

    def _get_time_s(self) -> float:
        """Return the time within the current playback, adopting a new playback first."""
        playback = self._bench.wire.playback
        if playback is not self._playback:
            self._playback = playback
            self._edge_index, self._ready_s, self._lag_s, self._virtual_time_s = 0, 0.0, 0.0, 0.0
            if playback is not None and playback.start_s < self._armed_s:
                self._edge_index = playback.find_index(self._armed_s - playback.start_s) + 1
        if not self._bench.real_time:
            return self._virtual_time_s
        return time.perf_counter() - self._lag_s - (playback.start_s if playback else self._armed_s)

    def _get_next_arrival_s(self) -> float:
        if self._playback is None:
            return math.inf
        return self._playback.compute_start_s(self._edge_index) + self._busy_s

    def _process_edges(self, now_s: float) -> None:
        wire, playback = self._bench.wire, self._playback
        while playback is not None and self._get_next_arrival_s() <= now_s:
            index, self._edge_index = self._edge_index, self._edge_index + 1
            was_connected, self._was_connected = self._was_connected, wire.connected
            is_attached = wire.line in (None, self._line) and (wire.connected or was_connected)
            if not is_attached or not playback.has_rising_edge(index):
                continue
            edge_s = playback.compute_start_s(index) + wire.rng.uniform(*_INPUT_DELAY_S)
            if not wire.connected or wire.draw_glitch():
                entry = playback.get_entry(index)
                edge_s += wire.rng.uniform(0, entry.display_s + entry.dark_s)
            if edge_s < self._ready_s or wire.draw_ignored_trigger():
                continue
            self._ready_s = edge_s + self._busy_s
            if not wire.draw_lost_frame() and len(self._queue) < self._buffer_count:
                self._queue.append((playback, edge_s, self._block_id))
            self._block_id += 1

    def _render_exposure(
        self, playback: Playback, edge_s: float, block_id: int
    ) -> TriggeredExposure:
        start_s, render_start_s = edge_s + self._delay_s, time.perf_counter()
        pixels = self._bench.expose_playback(playback, start_s, self._settings, self._lag_s)
        if self._bench.real_time:
            render_s = time.perf_counter() - render_start_s
            backlog_s = math.inf if self._queue else self._get_time_s() - self._get_next_arrival_s()
            self._lag_s += min(render_s, max(0.0, backlog_s))
        return TriggeredExposure(pixels, (playback.start_s + start_s) * _CLOCK_RATE, block_id)
