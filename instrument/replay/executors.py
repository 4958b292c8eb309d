"""Runs replay jobs in this process, in several processes, or on a Dask cluster."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager
from functools import partial
from itertools import islice, takewhile
from multiprocessing import get_context
from threading import Event, Semaphore

from instrument.errors import InstrumentError
from instrument.replay.context import ReplayContext
from instrument.replay.jobs import ReplayJob, ReplayResult, run_job

_SubmitJob = Callable[[ReplayJob], Future[ReplayResult]]

_CONCURRENT_CUBE_COUNT = 2
_THREAD_COUNT_VARIABLE = "OMP_NUM_THREADS"
_CLUSTER_QUEUE_SIZE = 1000
_CONNECT_TIMEOUT_S, _FIRST_WORKER_TIMEOUT_S = 10, 300

_worker_context: ReplayContext | None = None
"""Set in a pool's worker process, which lives for one run."""


def run_jobs(
    jobs: Sequence[ReplayJob],
    process_count: int = 1,
    scheduler: str | None = None,
    cancel: Event | None = None,
) -> Iterator[ReplayResult]:
    """Yield each job's result as it finishes. Once `cancel` is set, no further job starts.

    Raises `InstrumentError` if a worker process dies or `scheduler` does not answer.
    """
    pending = takewhile(lambda _: not (cancel and cancel.is_set()), jobs)
    process_count = min(process_count, len(jobs))
    if scheduler:
        with _connect_cluster(scheduler) as submit_job:
            yield from _run_on_workers(pending, submit_job, _CLUSTER_QUEUE_SIZE, cancel)
    elif process_count > 1:
        with _start_processes(process_count) as submit_job:
            yield from _run_on_workers(pending, submit_job, 2 * process_count, cancel)
    else:
        yield from _run_in_threads(pending, len(jobs), cancel)


def _run_in_threads(
    jobs: Iterator[ReplayJob], job_count: int, cancel: Event | None
) -> Iterator[ReplayResult]:
    """Make two cubes at a time on half the cores each, since reading and writing use only one."""
    for job in jobs:  # sequentially until one cube is made, so that shared state is built once
        result = run_job(job)
        job_count -= 1
        yield result
        if result.status == "made" and job_count >= _CONCURRENT_CUBE_COUNT:
            break
    else:
        return

    import torch

    thread_count, queue_size = torch.get_num_threads(), 2 * _CONCURRENT_CUBE_COUNT
    torch.set_num_threads(max(1, thread_count // _CONCURRENT_CUBE_COUNT))
    try:
        with ThreadPoolExecutor(queue_size) as executor:
            semaphore = Semaphore(_CONCURRENT_CUBE_COUNT)
            submit_job = partial(executor.submit, partial(run_job, semaphore=semaphore))
            yield from _run_on_workers(jobs, submit_job, queue_size, cancel)
    finally:
        torch.set_num_threads(thread_count)


def _run_on_workers(
    jobs: Iterator[ReplayJob], submit_job: _SubmitJob, queue_size: int, cancel: Event | None
) -> Iterator[ReplayResult]:
    running: dict[Future[ReplayResult], ReplayJob] = {}
    while True:
        try:
            running |= {submit_job(job): job for job in islice(jobs, queue_size - len(running))}
        except BrokenExecutor as error:
            raise InstrumentError(
                "A worker process died, perhaps for lack of memory. Run the command again with "
                "a smaller `process_count`; finished cubes will be skipped."
            ) from error
        if cancel and cancel.is_set():
            running = {future: job for future, job in running.items() if not future.cancel()}
        if not running:
            return
        for future in wait(running, 0.5, FIRST_COMPLETED).done:
            source = running.pop(future).source
            try:
                yield future.result()
            except Exception as error:
                message = f"Its worker failed ({error!r}). Run the command again to retry."
                yield ReplayResult(source.path, source.number, "failed", error=message)


@contextmanager
def _start_processes(process_count: int) -> Iterator[_SubmitJob]:
    """Divide the cores among the processes. NumPy and torch read theirs from the environment."""
    previous_value = os.environ.get(_THREAD_COUNT_VARIABLE)
    os.environ[_THREAD_COUNT_VARIABLE] = str(max(1, (os.cpu_count() or 1) // process_count))
    try:
        with ProcessPoolExecutor(process_count, get_context("spawn"), _initialize_worker) as pool:
            yield lambda job: pool.submit(_run_worker_job, job)
    finally:
        del os.environ[_THREAD_COUNT_VARIABLE]
        os.environ.update({_THREAD_COUNT_VARIABLE: previous_value} if previous_value else {})


def _initialize_worker() -> None:
    global _worker_context
    _worker_context = ReplayContext()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles Ctrl-C


def _run_worker_job(job: ReplayJob) -> ReplayResult:
    return run_job(job, _worker_context)


@contextmanager
def _connect_cluster(address: str) -> Iterator[_SubmitJob]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InstrumentError(
            '`scheduler` needs Dask. Install it with: pip install "cassi-instrument[cluster]"'
        ) from error
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InstrumentError(
            f"No Dask scheduler answers at {address}. Check that it runs, and give its address "
            "as tcp://HOST:PORT."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT_S)
        except TimeoutError as error:
            raise InstrumentError(
                f"The scheduler at {address} has no workers. Start some with `dask worker`."
            ) from error
        context = client.submit(ReplayContext, pure=False)  # Dask gives each worker its own copy
        executor = client.get_executor(pure=False)
        yield lambda job: executor.submit(run_job, job, context)
