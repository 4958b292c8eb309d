"""Proxies that run torch in a worker process, for programs that must stay responsive.

Importing torch holds the GIL for 0.1 s or more, and a thread cannot be interrupted during a large
reconstruction. A process has neither problem.
"""

import logging
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from instrument.errors import CancelledError, InstrumentError
from instrument.pipeline.protocols import ShotMaskDesigner
from instrument.pipeline.worker_server import Arrays, receive_message, send_message
from recon import MaskDesigner
from recon.sampling.designs import get_design
from recon.uncertainty.error_model import CubeEstimate, ErrorModel

logger = logging.getLogger(__name__)

_PIPE_BYTES = 2**20
_EXIT_TIMEOUT_S = 2.0
_SIGKILL_STATUS = -9
"""The exit status of a process that the out-of-memory killer ended."""


class WorkerError(RuntimeError):
    """An unexpected exception in the worker process. Its note holds the worker's traceback."""


class WorkerProcess:
    """Starts its process on demand, and again after it exits. Serves one thread at a time."""

    def __init__(self) -> None:
        self._request_lock, self._start_lock = Lock(), Lock()
        self._is_closed = False
        self._process: subprocess.Popen[bytes] | None = None

    def send_request(self, request: dict[str, Any], **arrays: Any) -> tuple[Any, Arrays]:
        """Send `request` with its named `arrays`, and return the reply's fields and arrays.

        Raises `InstrumentError` if the worker refuses the request or exits, `WorkerError` for any
        other exception in it, and `CancelledError` after `close`.
        """
        with self._request_lock:
            process = self.start()
            assert process.stdin and process.stdout
            try:
                send_message(process.stdin, request, arrays)
                reply, results = receive_message(process.stdout)
            except (OSError, EOFError) as error:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_EXIT_TIMEOUT_S)
                _terminate_process(process)
                if self._is_closed:
                    raise CancelledError from error
                raise InstrumentError(_format_exit(process.returncode)) from error
        if "traceback" in reply:
            logger.error("The worker process raised an exception:\n%s", reply["traceback"])
            worker_error = WorkerError(reply["error"])
            worker_error.add_note(reply["traceback"])
            raise worker_error
        if "error" in reply:
            raise InstrumentError(reply["error"])
        return reply, results

    def close(self) -> None:
        """Kill the process, which cancels a running request. Idempotent."""
        with self._start_lock:
            self._is_closed = True
        if self._process:
            self._process.kill()
            with self._request_lock:
                _terminate_process(self._process)

    def start(self) -> "subprocess.Popen[bytes]":
        """Start the process unless it runs. Call it early to import torch before a request."""
        with self._start_lock:
            if self._is_closed:
                raise CancelledError
            if self._process and self._process.poll() is None:
                return self._process
            if self._process:
                _terminate_process(self._process)
            command = [sys.executable, "-P", "-m", "instrument.pipeline.worker_server"]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, pipesize=_PIPE_BYTES)
            return self._process


class RemoteReconstructor:
    """A `CubeReconstructor` that runs in `worker`."""

    def __init__(
        self,
        worker: WorkerProcess,
        backend: str,
        weights: Path | None,
        wavelengths_nm: Sequence[float],
        step: int,
    ) -> None:
        self.backend, self.wavelengths_nm, self.step = backend, np.array(wavelengths_nm), step
        self._worker = worker
        self._arguments = {
            "backend": backend,
            "weights": weights and str(weights),
            "wavelengths_nm": self.wavelengths_nm.tolist(),
            "step": int(step),
        }
        self.weights_id = worker.send_request({"arguments": self._arguments})[0]["weights_id"]
        self.energy_mj = 0.0

    def __call__(self, frames: np.ndarray, masks: np.ndarray, **inputs: Any) -> np.ndarray:
        """Reconstruct a cube, as `recon.Reconstructor` does."""
        return self._reconstruct_cube(False, frames=frames, masks=masks, **inputs)[1]["values"]

    def estimate_cube(self, frames: np.ndarray, masks: np.ndarray, **inputs: Any) -> CubeEstimate:
        """Reconstruct a cube with its uncertainty, as `recon.Reconstructor` does."""
        reply, results = self._reconstruct_cube(True, frames=frames, masks=masks, **inputs)
        error_model = ErrorModel.from_dict(reply["error_model"])
        return CubeEstimate(results["values"], results["std"], error_model)

    def _reconstruct_cube(self, with_std: bool, **inputs: Any) -> tuple[Any, Arrays]:
        arrays = {name: array for name, array in inputs.items() if array is not None}
        request = {"arguments": self._arguments, "with_std": with_std}
        reply, results = self._worker.send_request(request, **arrays)
        self.energy_mj = reply["energy_mj"]
        return reply, results


class RemoteMaskDesigner:
    """A `ShotMaskDesigner` that runs in `worker`."""

    def __init__(self, worker: WorkerProcess, design: str, options: dict[str, Any]) -> None:
        self.design, self.shots = design, options["shots"]
        self.shape: tuple[int, int] = (options["shape"][0], options["shape"][1])
        self.adaptive = get_design(design).is_adaptive and self.shots > 1
        self._worker = worker
        arguments = {name: np.array(value).tolist() for name, value in options.items()}
        self._request = {"arguments": {"design": design, **arguments}}

    def masks(self) -> np.ndarray:
        """Return the masks (count, H, W) that do not depend on frames."""
        return self._worker.send_request(self._request)[1]["masks"]

    def next_mask(self, frames: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> np.ndarray:
        """Return the binary mask (H, W) that follows `frames` and their `masks`."""
        if not len(frames):
            return self.masks()[0]
        arrays = {"frames": np.stack(frames), "masks": np.stack(masks)}
        return self._worker.send_request(self._request, **arrays)[1]["masks"]


def create_mask_designer(worker: WorkerProcess, design: str, **options: Any) -> ShotMaskDesigner:
    """Create a designer for `ShotPlan.designer_factory`. Only trained designs run in `worker`."""
    if get_design(design).is_trained and options["shots"] > 1:
        return RemoteMaskDesigner(worker, design, options)
    return MaskDesigner(design, **options)


def _format_exit(status: int) -> str:
    if status == _SIGKILL_STATUS:
        return (
            "The operating system killed the reconstruction process, probably for lack of memory. "
            "Close other programs, or use a smaller field or fewer shots."
        )
    return (
        f"The reconstruction process exited with status {status}; its output is on stderr. "
        "Try again, and run `instrument doctor` if it recurs."
    )


def _terminate_process(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with suppress(OSError):  # Closing stdin flushes a request to a broken pipe.
        process.__exit__(None, None, None)
    process.wait()
