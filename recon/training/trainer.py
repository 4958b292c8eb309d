"""The optimisation loop: seeded, resumable, and data-parallel under `torchrun`."""

import copy
import json
import logging
import time
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from recon.cuda_graph import graph_on_cuda
from recon.errors import ReconError
from recon.networks.layers import Conv
from recon.training.distributed import average_over_processes, get_process_count
from recon.training.muon import Muon
from recon.training.objectives import Objective
from recon.weights import export_tensors, import_tensors

WARMUP_STEP_COUNT = 60
AVERAGING_INTERVAL = 8
MAX_CONSECUTIVE_SKIPS = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingConfig:
    """A run ends after `minutes` or `steps`, whichever is first. Only `steps` is reproducible."""

    seed: int = 0
    minutes: float | None = None
    steps: int | None = None
    batch_size: int = 3
    learning_rate: float = 0.003


@dataclass
class TrainingProgress:
    """The counters of a run. The field names are keys of weights cards and checkpoints."""

    steps: int = 0
    minutes: float = 0.0
    processor_minutes: float = 0.0
    """Summed over the processes."""
    loss: float = 0.0
    """A moving average over about 400 steps."""
    skipped_steps: int = 0
    """Steps that made no update because their gradient was not finite."""

    def compute_fraction(self, config: TrainingConfig) -> float:
        """Return the completed fraction of the run, which is 1 or more at its end."""
        return max(self.minutes / (config.minutes or np.inf), self.steps / (config.steps or np.inf))


class Trainer:
    """Minimises `objective` over the parameters of `network`."""

    def __init__(
        self,
        network: nn.Module,
        objective: Objective,
        config: TrainingConfig,
        dtype: torch.dtype,
    ) -> None:
        self.config, self.progress = config, TrainingProgress()
        # An objective may have calibrated some weights on this process's own batch.
        average_over_processes([weight.detach() for weight in network.parameters()])
        self.averaged_network = copy.deepcopy(network).requires_grad_(False)
        """A moving average of the weights. It scores better than the latest, and is saved."""
        self._network, self._objective = network, objective
        self._consecutive_skips = 0
        convolutions = (layer for layer in network.modules() if isinstance(layer, Conv))
        muon_weights = [layer.weight for layer in convolutions if layer.uses_muon]
        muon_ids = set(map(id, muon_weights))
        adam_weights = [weight for weight in network.parameters() if id(weight) not in muon_ids]
        device = adam_weights[0].device
        # A tensor learning rate can change between the replays of a graph.
        rate = torch.zeros((), device=device)
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(
                adam_weights,
                rate,
                betas=(0.9, 0.98),
                weight_decay=0,
                fused=True,
                capturable=device.type == "cuda",
            )
        ]
        if muon_weights:
            muon = Muon(muon_weights, rate.clone(), weight_decay=0.03, dtype=dtype)
            self._optimizers.insert(0, muon)
        self._weights: list[Tensor] = list(network.parameters())
        self._gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        clip_gradients = partial(nn.utils.clip_grad_norm_, self._weights, 2.0, foreach=True)
        self._clip_gradients = graph_on_cuda(clip_gradients, device)
        self._step_optimizers = graph_on_cuda(self._run_optimizers, device)

    @property
    def is_finished(self) -> bool:
        """Whether the run has reached its configured length."""
        return self.progress.compute_fraction(self.config) >= 1

    def run_step(self) -> None:
        """Train on one batch.

        A step with a non-finite gradient is logged, counted and skipped. Raises `ReconError` after
        MAX_CONSECUTIVE_SKIPS such steps in a row, or if the run would end without any update.
        """
        start_time, start_cpu_time, progress = time.monotonic(), time.process_time(), self.progress
        loss = self._objective.compute_gradients(progress.steps)
        average_over_processes(self._gradients)
        gradient_norm, loss_value = torch.stack([self._clip_gradients(), loss]).tolist()
        if np.isfinite(gradient_norm):
            self._consecutive_skips = 0
            self._update_weights()
            update_count = progress.steps + 1 - progress.skipped_steps
            progress.loss += (loss_value - progress.loss) / min(update_count, 400)
        else:
            self._consecutive_skips += 1
            progress.skipped_steps += 1
            logger.warning("Skipped step %d: non-finite gradient.", progress.steps + 1)

        elapsed_s = [time.monotonic() - start_time, time.process_time() - start_cpu_time]
        # All processes must follow one schedule.
        elapsed_minutes = torch.tensor(elapsed_s) / 60
        if get_process_count() > 1:
            elapsed_minutes = elapsed_minutes.to(loss.device)
            average_over_processes([elapsed_minutes])
        progress.steps += 1
        progress.minutes += elapsed_minutes[0].item()
        progress.processor_minutes += elapsed_minutes[1].item() * get_process_count()
        ends_without_update = self.is_finished and progress.skipped_steps == progress.steps
        if self._consecutive_skips >= MAX_CONSECUTIVE_SKIPS or ends_without_update:
            raise ReconError(
                f"Training diverged: the gradient was not finite in the last "
                f"{self._consecutive_skips} of {progress.steps} steps. Start a new run with a "
                f"`learning_rate` below {self.config.learning_rate:g}, and check the training data."
            )
        if progress.steps % AVERAGING_INTERVAL == 0 or self.is_finished:
            self._update_average()

    def serialize_checkpoint(self) -> bytes:
        """Return the state that `load_checkpoint` needs, as the content of a safetensors file."""
        tensors = {
            f"{index}.{name}": tensor
            for index, network in enumerate((self._network, self.averaged_network))
            for name, tensor in export_tensors(network).items()
        }
        for optimizer_index, optimizer in enumerate(self._optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                prefix = f"optimiser.{optimizer_index}.{index}"
                tensors |= {f"{prefix}.{key}": tensor for key, tensor in state.items()}
        progress = json.dumps(asdict(self.progress)).encode()
        tensors["progress"] = torch.tensor(list(progress), dtype=torch.uint8)
        return safetensors.torch.save(
            {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        )

    def load_checkpoint(self, checkpoint: bytes) -> None:
        """Restore `checkpoint`, so that the run continues exactly as if it had not stopped."""
        tensors = safetensors.torch.load(checkpoint)
        self.progress = TrainingProgress(**json.loads(bytes(tensors.pop("progress").tolist())))
        states = [optimizer.state_dict() for optimizer in self._optimizers]
        network_tensors: list[dict[str, Tensor]] = [{}, {}]
        for name, tensor in tensors.items():
            prefix, suffix = name.split(".", 1)
            if prefix == "optimiser":
                optimizer_index, index, key = suffix.split(".")
                states[int(optimizer_index)]["state"].setdefault(int(index), {})[key] = tensor
            else:
                network_tensors[int(prefix)][suffix] = tensor
        import_tensors(self._network, network_tensors[0])
        import_tensors(self.averaged_network, network_tensors[1])
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)

    def _update_weights(self) -> None:
        lr_decay = (1 - self.progress.compute_fraction(self.config)) / 0.8 + 0.01
        warmup = (self.progress.steps + 1) / WARMUP_STEP_COUNT
        rate = self.config.learning_rate * min(warmup, lr_decay, 1)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"].fill_(rate if isinstance(optimizer, Muon) else rate / 2)
        self._step_optimizers()

    def _run_optimizers(self) -> Tensor:
        for optimizer in self._optimizers:
            optimizer.step()
        return self._optimizers[0].param_groups[0]["lr"]

    @torch.no_grad()
    def _update_average(self) -> None:
        fraction = min(max(25 * AVERAGING_INTERVAL / self.progress.steps, 0.02), 1)
        torch._foreach_lerp_(list(self.averaged_network.parameters()), self._weights, fraction)
