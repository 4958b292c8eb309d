"""Cancellation of long device operations, whose methods take no `cancel` parameter."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

from instrument.errors import CancelledError

_cancel_event: ContextVar[Event | None] = ContextVar("device_cancel_event", default=None)


@contextmanager
def cancel_device_waits(cancel: Event | None) -> Iterator[None]:
    """Make this thread's long device operations raise `CancelledError` once `cancel` is set."""
    token = _cancel_event.set(cancel)
    try:
        yield
    finally:
        _cancel_event.reset(token)


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if the event of the enclosing `cancel_device_waits` is set."""
    if (cancel := _cancel_event.get()) is not None and cancel.is_set():
        raise CancelledError
