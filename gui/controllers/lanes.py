"""Runs the newest of a stream of tasks on whichever of several threads is free."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from threading import Event, Lock

from gui.controllers.threads import MainThreadDispatcher, WorkerThread

LaneTask = Callable[[int], Callable[[], object]]
"""Takes its lane's index, and returns the function that shows its result on the GUI thread."""

_STAGGER_FRACTION = 0.8
_MAX_STAGGER_S = 0.25


class ReconstructionLanes:
    """A task replaces the pending one, and a result older than the last one shown is dropped.

    Starts are staggered, so that the results of the lanes alternate evenly.
    """

    def __init__(self, threads: Sequence[WorkerThread], dispatcher: MainThreadDispatcher) -> None:
        self._threads, self._dispatcher = threads, dispatcher
        self._lock = Lock()
        self._pending: LaneTask | None = None
        self._started_count = self._shown_number = 0
        self._next_start_time = 0.0
        self._durations_s: deque[float] = deque(maxlen=4)
        self.task_started = Event()
        """Cleared while a task is pending."""

    def submit_task(self, task: LaneTask, use_all_lanes: bool) -> None:
        """Make `task` the pending one, from any thread. It must not raise."""
        # Until a first task has finished, a second lane would only compete with its start-up.
        threads = self._threads if use_all_lanes and self._durations_s else self._threads[:1]
        with self._lock:
            self._pending = task
            self.task_started.clear()
        for lane_index, thread in enumerate(threads):
            thread.submit_task(partial(self._run_pending, lane_index, len(threads)), key=self)

    def _run_pending(self, lane_index: int, lane_count: int) -> None:
        if (started := self._take_pending(lane_count)) is None:
            return
        (task, number), start_time = started, time.monotonic()
        show_result = task(lane_index)
        with self._lock:
            self._durations_s.append(time.monotonic() - start_time)
            if number > self._shown_number:
                self._shown_number = number
                self._dispatcher.post_call(show_result, self)

    def _take_pending(self, lane_count: int) -> tuple[LaneTask, int] | None:
        while True:
            with self._lock:
                if (task := self._pending) is None:
                    return None
                delay_s = self._next_start_time - time.monotonic()
                if lane_count == 1 or delay_s <= 0:
                    stagger_s = _STAGGER_FRACTION * min(self._durations_s, default=0) / lane_count
                    self._next_start_time = time.monotonic() + min(stagger_s, _MAX_STAGGER_S)
                    self._pending, self._started_count = None, self._started_count + 1
                    self.task_started.set()
                    return task, self._started_count
            time.sleep(delay_s)
