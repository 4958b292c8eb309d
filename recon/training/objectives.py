"""The training objectives of the reconstruction networks."""

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import override

from recon.cuda_graph import graph_on_cuda
from recon.networks.network import Network
from recon.networks.snn import CascadeConv
from recon.problems.problem import MeasurementBatch
from recon.problems.subspace import SubspaceProblem
from recon.training.apertures import CalibratedBenchParameters, MeasuredMask
from recon.training.batch_stream import BatchStream
from recon.training.geometry import draw_geometry
from recon.training.loss import compute_reconstruction_losses
from recon.training.measurement_simulation import TrainingBatch, draw_batch
from recon.training.scenes import MIN_SIDE, SceneDataset

SPIKE_ADDITIONS_PER_PIXEL = 39_000
"""The budget that keeps `snn` below 5 mJ for a cube of 256 x 256 x 28."""


@dataclass(frozen=True)
class TrainingDataConfig:
    """The source of an objective's batches. If `bench` is None, each sample draws its own."""

    dataset: SceneDataset
    batch_size: int
    dtype: torch.dtype
    bench: CalibratedBenchParameters | None = None
    measured_mask: MeasuredMask | None = None
    seed: int = 0


class Objective:
    """Computes the gradient of `network` for each step of a run."""

    def __init__(self, network: nn.Module) -> None:
        self._parameters = list(network.parameters())
        for parameter in self._parameters:
            parameter.grad = torch.zeros_like(parameter)

    def compute_gradients(self, step_index: int) -> Tensor:
        """Overwrite each parameter's `grad` for the batch of `step_index`; return the loss."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the threads of the objective."""

    def _store_gradients(self, loss: Tensor) -> Tensor:
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        torch._foreach_copy_([parameter.grad for parameter in self._parameters], gradients)  # type: ignore[misc]
        return loss.detach()


class ReconstructionObjective(Objective):
    """The loss of a reconstruction network. On a GPU it is compiled, and replayed as a graph."""

    def __init__(self, network: Network, data: TrainingDataConfig) -> None:
        super().__init__(network)
        self._network, self._data, device = network, data, data.dataset.device
        self._crop_shapes = network.crop_shapes
        self._prepare_network()
        if device.type == "cuda":
            torch.backends.cudnn.benchmark = True
            self._crop_shapes = ((network.gpu_crop_rows, MIN_SIDE),)
            for block in network.list_blocks():
                block.compile(dynamic=False)
        self._batches = BatchStream(self._draw_batches, data.seed, device)
        self._backpropagate = graph_on_cuda(self._backpropagate_tensors, device)

    @override
    def compute_gradients(self, step_index: int) -> Tensor:
        batch = self._batches.get_batch(step_index)
        with torch._dynamo.config.patch(recompile_limit=64):
            return self._backpropagate(
                batch.step, batch.cubes, *batch.shot_eigensystem, *batch.measurements
            )

    @override
    def close(self) -> None:
        self._batches.close()

    def _prepare_network(self) -> None:
        pass

    def _draw_batches(
        self, rng: np.random.Generator, count: int, batch_size: int | None = None
    ) -> list[TrainingBatch]:
        data, batch_size = self._data, batch_size or self._data.batch_size
        geometry = draw_geometry(rng, self._network.limits, self._crop_shapes, data.bench)
        batch = draw_batch(
            rng, data.dataset, count * batch_size, geometry, data.bench, data.measured_mask
        )
        return batch.split(batch_size)

    def _backpropagate_tensors(self, step: int, cubes: Tensor, *tensors: Tensor) -> Tensor:
        batch = TrainingBatch(step, cubes, MeasurementBatch(*tensors[2:]), (tensors[0], tensors[1]))
        return self._store_gradients(self._compute_loss(batch))

    def _compute_loss(self, batch: TrainingBatch) -> Tensor:
        problem_type, arguments = self._network.problem_type, (batch.measurements, batch.step)
        if problem_type is SubspaceProblem:
            problem = SubspaceProblem(*arguments, self._data.dtype, batch.shot_eigensystem)
        else:
            problem = problem_type(*arguments, self._data.dtype)  # type: ignore[assignment]
        return compute_reconstruction_losses(problem.to_cube(self._network(problem)), batch).mean()


class SpikingObjective(ReconstructionObjective):
    """Adds a penalty on spikes, whose weight adapts so that they stay within their budget."""

    @override
    def _prepare_network(self) -> None:
        """Calibrate the neurons of a new `snn`, layer by layer, to their input ranges."""
        modules = self._network.modules()
        self._layers = [layer for layer in modules if isinstance(layer, CascadeConv)]
        self._log_penalty = self._layers[0].log_unit.new_full((), -3).detach()
        if not any(layer.log_unit.isnan().any() for layer in self._layers):
            return
        with ExitStack() as hooks, torch.no_grad():
            for layer in self._layers:
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda module, inputs: module.fit_unit(*inputs))
                )
            super()._compute_loss(*self._draw_batches(np.random.default_rng(2), 1, 16))

    @override
    def _compute_loss(self, batch: TrainingBatch) -> Tensor:
        loss = super()._compute_loss(batch)
        additions = torch.stack([layer.pop_spike_additions() for layer in self._layers]).sum(0)
        usage = additions / (SPIKE_ADDITIONS_PER_PIXEL * batch.cubes[..., 0].numel())
        self._log_penalty.add_(0.01 * (usage.detach() - 1).nan_to_num().clamp(-1, 1)).clamp_(-5, 0)
        return loss + self._log_penalty.exp() * (usage - usage.detach())
