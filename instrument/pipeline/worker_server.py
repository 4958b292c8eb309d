"""The worker process of `worker_client.WorkerProcess`.

A message is one line of JSON, followed by its arrays as float32. A request names a class of
`recon`, its constructor's arguments, and optionally a method to call with the arrays.
"""

import json
import os
import signal
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import IO, Any

import numpy as np

from instrument.core.error_formatting import EXPECTED_ERRORS, format_error
from instrument.system import lower_process_priority
from recon import MaskDesigner, Reconstructor

Arrays = dict[str, np.ndarray]


def send_message(stream: IO[bytes], fields: dict[str, Any], arrays: Mapping[str, Any]) -> None:
    """Write `fields` and the named `arrays` to `stream`."""
    shapes = {name: np.shape(array) for name, array in arrays.items()}
    stream.write(json.dumps([fields, shapes]).encode() + b"\n")
    for array in arrays.values():
        stream.write(np.ascontiguousarray(array, np.float32).data)
    stream.flush()


def receive_message(stream: Any) -> tuple[dict[str, Any], Arrays]:
    """Read one message, releasing the GIL. Raises `EOFError` if the other process has exited."""
    if not (line := stream.readline()).endswith(b"\n"):
        raise EOFError
    fields, shapes = json.loads(line)
    arrays = {name: np.empty(shape, np.float32) for name, shape in shapes.items()}
    if any(stream.readinto(array.data) < array.nbytes for array in arrays.values()):
        raise EOFError
    return fields, arrays


@lru_cache(maxsize=6)
def _build_target(arguments_json: str) -> Reconstructor | MaskDesigner:
    arguments = json.loads(arguments_json)
    return MaskDesigner(**arguments) if "design" in arguments else Reconstructor(**arguments)


def _handle_request(
    request: dict[str, Any], arrays: dict[str, Any]
) -> tuple[dict[str, Any], Arrays]:
    target = _build_target(json.dumps(request["arguments"]))
    if isinstance(target, MaskDesigner):
        return {}, {"masks": target.next_mask(**arrays) if arrays else target.masks()}
    reply: dict[str, Any] = {"weights_id": target.weights_id}
    results = {}
    if request.get("with_std"):
        results["values"], results["std"], error_model = target.estimate_cube(**arrays)
        reply["error_model"] = error_model.to_dict()
    elif arrays:
        results["values"] = target(**arrays)
    return reply | {"energy_mj": target.energy_mj}, results


def _serve_requests() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles Ctrl-C.
    reply_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Output of libraries must not be parsed as a reply.
    lower_process_priority()  # Acquisition must not lose a frame to reconstruction.

    import torch

    torch.set_num_threads(max(1, torch.get_num_threads() - 1))  # One core for camera and GUI.
    with suppress(EOFError, BrokenPipeError), reply_stream:
        while True:
            request = receive_message(sys.stdin.buffer)
            try:
                reply = _handle_request(*request)
            except EXPECTED_ERRORS as error:
                reply = {"error": format_error(error)}, {}
            except Exception as error:
                summary = f"{type(error).__name__}: {error}"
                reply = {"error": summary, "traceback": traceback.format_exc()}, {}
            send_message(reply_stream, *reply)
            del request, reply  # The arrays must not stay in memory during the next request.


if __name__ == "__main__":
    _serve_requests()
