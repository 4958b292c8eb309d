"""Results go to stdout and progress to stderr. Users' text is never interpreted as markup."""

import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event

from instrument.cli.spelling import spell_options
from instrument.system import get_stop_signals


def print_status(message: str) -> None:
    """Print a message that is not the command's result to stderr, with its options spelled."""
    with suppress(OSError):  # a closed terminal must not end a series
        print(spell_options(message), file=sys.stderr, flush=True)


def print_warning(message: str) -> None:
    """Print a warning to stderr, with its options spelled."""
    print_status(f"Warning: {message}")


def print_defaulted_rig() -> None:
    """Print that the simulated bench is used because no rig was named."""
    print_status(
        "No rig is set up, so this uses the simulated bench. `instrument init` sets one up."
    )


def print_json(result: object) -> None:
    """Print the command's result as JSON. Paths and times become strings."""
    print(json.dumps(result, indent=2, default=str))


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield `update(done_count, total_count)` for a transient bar, shown only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done_count, total_count: None
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=None)
        yield lambda done_count, total: bar.update(task, completed=done_count, total=total)


@contextmanager
def cancel_on_signals(raise_immediately: bool = False) -> Iterator[Event]:
    """Yield an event that Ctrl-C or SIGTERM sets, so that work can stop at a safe point.

    A second signal, or the first if `raise_immediately`, raises `KeyboardInterrupt`, which still
    closes the devices.
    """
    from instrument.devices.cancellation import cancel_device_waits

    cancel = Event()

    def handle_signal(number: int, frame: object) -> None:
        if raise_immediately or cancel.is_set():
            raise KeyboardInterrupt
        cancel.set()

    previous_handlers = {
        number: signal.signal(number, handle_signal) for number in get_stop_signals()
    }
    try:
        with cancel_device_waits(cancel):
            yield cancel
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
