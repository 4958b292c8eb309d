"""Replay of a function's kernels as one CUDA graph, which removes the cost of launching each."""

from collections.abc import Callable

import torch
from torch import Tensor


class GraphedFunction:
    """Calls `function` on CUDA tensors: directly for a new signature, and as a graph after that.

    `function` must not synchronise with the host or draw random numbers, and its Python side
    effects do not repeat. Arguments other than tensors must be hashable. All graphs of one instance
    share their working memory.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function, self._stream = function, torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, list, Tensor]] = {}

    def __call__(self, *arguments: object) -> Tensor:
        """Return `function(*arguments)`."""
        signature = tuple(getattr(argument, "shape", argument) for argument in arguments)
        if signature not in self._graphs:
            return self._run_and_capture(signature, arguments)
        graph, inputs, output = self._graphs[signature]
        for destination, argument in zip(inputs, arguments, strict=True):
            if isinstance(argument, Tensor):
                destination.copy_(argument)
        graph.replay()
        return output.clone()

    def _run_and_capture(self, signature: tuple, arguments: tuple) -> Tensor:
        inputs = [value.clone() if isinstance(value, Tensor) else value for value in arguments]
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._function(*inputs)
        graph = torch.cuda.CUDAGraph()
        # Capturing records the kernels without running them. Other threads may use the GPU.
        with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
            output = self._function(*inputs)
        self._graphs[signature] = graph, inputs, output
        return result.clone()


def graph_on_cuda(function: Callable[..., Tensor], device: torch.device) -> Callable[..., Tensor]:
    """Return `function` as a `GraphedFunction` if `device` is a GPU, and unchanged otherwise."""
    return GraphedFunction(function) if device.type == "cuda" else function
