"""Cancellation by a `threading.Event` that another thread or a signal handler sets."""

import time
from threading import Event

from instrument.errors import CancelledError

_POLL_INTERVAL_S = 0.05


def sleep_or_cancel(duration_s: float, cancel: Event | None) -> None:
    """Sleep for `duration_s`. Raises `CancelledError` once `cancel` is set, even for 0 s."""
    # Event.wait would hold a lock that a signal handler's `set` needs, and it ignores Ctrl-C
    # on Windows.
    deadline = time.monotonic() + duration_s
    while cancel is None or not cancel.is_set():
        if (remaining_s := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(remaining_s, _POLL_INTERVAL_S))
    raise CancelledError
