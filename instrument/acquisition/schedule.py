"""An absolute schedule: measurements are due at whole intervals from the start, without drift."""

import time
from threading import Event

from instrument.acquisition.cancellation import sleep_or_cancel


class IntervalScheduler:
    """Skips a slot that is more than half an interval overdue, and counts it in `skipped_count`."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._start_time = time.monotonic()
        self._next_slot = 0
        self.skipped_count = 0

    def wait_for_slot(self, cancel: Event | None) -> None:
        """Return when the next measurement is due, or raise `CancelledError`."""
        slot = self._next_slot
        if self._interval_s:
            slot = max(slot, round((time.monotonic() - self._start_time) / self._interval_s))
        self.skipped_count += slot - self._next_slot
        self._next_slot = slot + 1
        sleep_or_cancel(self._start_time + slot * self._interval_s - time.monotonic(), cancel)
