"""Task queues off the GUI thread. Under one `key`, only the newest task or result is kept."""

from collections.abc import Callable, Hashable
from functools import partial
from threading import Condition, Lock, Thread
from typing import Any, TypeVar

from PyQt6.QtCore import QObject, Qt, pyqtSignal

Value = TypeVar("Value")
Call = Callable[[], object]
ErrorCallback = Callable[[Exception], object]


class MainThreadDispatcher(QObject):
    """Runs calls on the GUI thread, in the order in which any thread posted them."""

    _call_posted = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self._lock, self._is_open = Lock(), True
        self._calls: dict[Hashable, Call] = {}
        self._call_posted.connect(self._run_next_call, Qt.ConnectionType.QueuedConnection)

    def post_call(self, call: Call, key: Hashable = None) -> None:
        """Queue `call` from any thread, replacing a pending call with the same `key`."""
        with self._lock:
            if self._is_open and _enqueue_call(self._calls, call, key):
                self._call_posted.emit()

    def close(self) -> None:
        """Discard pending and future calls."""
        with self._lock:
            self._is_open = False
            self._calls.clear()

    def _run_next_call(self) -> None:
        with self._lock:
            call = self._calls.pop(next(iter(self._calls), None), None)
        if call:
            call()


class WorkerThread:
    """Runs tasks in order on one thread, and their callbacks on the GUI thread."""

    def __init__(
        self, name: str, dispatcher: MainThreadDispatcher, on_error: ErrorCallback
    ) -> None:
        self._dispatcher, self._on_error = dispatcher, on_error
        self._condition, self._is_open = Condition(), True
        self._tasks: dict[Hashable, Call] = {}
        self._thread = Thread(target=self._run_tasks, name=name)
        self._thread.start()

    def submit_task(
        self,
        task: Callable[[], Value],
        on_success: Callable[[Value], object] = lambda value: None,
        on_error: ErrorCallback | None = None,
        key: Hashable = None,
    ) -> None:
        """Queue `task` from any thread, replacing a pending task with the same `key`."""
        call = partial(self._run_task, task, on_success, on_error or self._on_error, key)
        with self._condition:
            if self._is_open:
                _enqueue_call(self._tasks, call, key)
                self._condition.notify()

    def close(self) -> None:
        """Wait for the submitted tasks, and stop the thread. Closing twice is safe."""
        with self._condition:
            self._is_open = False
            self._condition.notify()
        self._thread.join()

    def _run_tasks(self) -> None:
        while task := self._wait_for_task():
            task()
            del task  # it may reference a cube

    def _wait_for_task(self) -> Call | None:
        with self._condition:
            self._condition.wait_for(lambda: self._tasks or not self._is_open)
            return self._tasks.pop(next(iter(self._tasks), None), None)

    def _run_task(
        self, task: Call, on_success: Callable[[Any], object], on_error: ErrorCallback, key: Any
    ) -> None:
        key = key and (self, key)
        try:
            self._dispatcher.post_call(partial(on_success, task()), key)
        except Exception as error:
            self._dispatcher.post_call(partial(on_error, error), key)


def _enqueue_call(queue: dict[Hashable, Call], call: Call, key: Hashable) -> bool:
    """Append `call`, removing any entry with `key`. Return whether the queue grew."""
    replaced = queue.pop(key, None)
    queue[object() if key is None else key] = call
    return replaced is None
