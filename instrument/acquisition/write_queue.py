"""Writes on separate threads, so that the disk and the camera work concurrently."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Queue
from threading import Thread
from typing import Any, NamedTuple, Self

_MAX_QUEUED_WRITES = 8
_STAGING_THREAD_COUNT = 3
"""Concurrent fsync calls share one journal commit, and one checksum overlaps another's write."""


class _QueuedWrite(NamedTuple):
    run: Callable[[], object]
    discard: Callable[[], object]


class WriteQueue:
    """Runs writes in order. It blocks when full, and runs nothing more after a failure."""

    def __init__(self) -> None:
        self._queue: Queue[_QueuedWrite | None] = Queue(_MAX_QUEUED_WRITES)
        self._error: BaseException | None = None
        self._thread = Thread(target=self._run_writes, name="recording-writer")
        self._staging_pool = ThreadPoolExecutor(_STAGING_THREAD_COUNT, "recording-stager")

    def submit_write(self, write: Callable[[], object]) -> None:
        """Queue `write`, or raise the error of a previous one."""
        self._raise_error()
        self._queue.put(_QueuedWrite(write, lambda: None))

    def submit_staged_write(
        self,
        stage: Callable[[], Any],
        commit: Callable[[Any], object],
        discard: Callable[[Any], object],
    ) -> None:
        """Start `stage` at once, and queue `commit` of its result, or `discard` after a failure."""
        self._raise_error()
        staged: Future[Any] = self._staging_pool.submit(stage)
        self._queue.put(
            _QueuedWrite(lambda: commit(staged.result()), lambda: discard(staged.result()))
        )

    def wait_for_writes(self) -> None:
        """Wait for every queued write, and raise the error of one that failed."""
        self._queue.join()
        self._raise_error()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._queue.put(None)
        self._thread.join()
        self._staging_pool.shutdown()
        self._raise_error()

    def _raise_error(self) -> None:
        if self._error:
            raise self._error

    def _run_writes(self) -> None:
        while write := self._queue.get():
            try:
                if not self._error:
                    write.run()
                else:
                    with suppress(Exception):
                        write.discard()
            except BaseException as error:
                self._error = error
            finally:
                self._queue.task_done()
