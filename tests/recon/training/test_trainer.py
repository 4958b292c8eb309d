import math

import numpy as np
import pytest
import torch

from recon import ReconError
from recon.networks.ann import build_ann
from recon.networks.unfolded import Unfolded
from recon.training import trainer as trainer_module
from recon.training.apertures import CalibratedBenchParameters
from recon.training.objectives import ReconstructionObjective, TrainingDataConfig
from recon.training.scenes import SceneDataset
from recon.training.spectral_augmentation import GRID_NM
from recon.training.trainer import MAX_CONSECUTIVE_SKIPS, Trainer, TrainingConfig
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths
from tests.support.training import LinearObjective


def run_to_completion(trainer):
    while not trainer.is_finished:
        trainer.run_step()


def create_linear_trainer(step_count, is_finite_step):
    layer = torch.nn.Linear(1, 1)
    objective = LinearObjective(layer, lambda index: 1.0 if is_finite_step(index) else math.nan)
    return Trainer(layer, objective, TrainingConfig(steps=step_count), torch.float32)


def test_training_lowers_the_loss_on_held_out_batches(monkeypatch):
    monkeypatch.setattr(trainer_module, "WARMUP_STEP_COUNT", 2)
    monkeypatch.setattr(Unfolded, "crop_shapes", ((16, 48),))
    torch.manual_seed(0)
    dataset = SceneDataset([make_blob_cube(64, 64, len(GRID_NM))], None, 0, torch.device("cpu"))
    mask = make_half_open_masks(1, 50, 70)[0]
    bench = CalibratedBenchParameters(make_wavelengths(8), 1, 1, 0, 0, 0.001, mask)
    data = TrainingDataConfig(dataset, 4, torch.float32, bench)
    network = build_ann(1, 8, 8)

    def compute_held_out_loss(network):
        objective = ReconstructionObjective(network.requires_grad_(), data)
        return np.mean([objective.compute_gradients(100 + index).item() for index in range(4)])

    initial_loss = compute_held_out_loss(network)
    config = TrainingConfig(steps=70, learning_rate=0.02)
    trainer = Trainer(network, ReconstructionObjective(network, data), config, torch.float32)
    run_to_completion(trainer)
    assert compute_held_out_loss(trainer.averaged_network) < initial_loss - 0.3


def test_non_finite_gradients_are_skipped_counted_and_logged(caplog):
    trainer = create_linear_trainer(5, lambda index: index != 2)
    run_to_completion(trainer)
    assert trainer.progress.skipped_steps == 1
    assert "Skipped step 3: non-finite gradient" in caplog.text
    assert trainer.averaged_network.weight.isfinite().all() and math.isfinite(trainer.progress.loss)


@pytest.mark.parametrize(
    ("step_count", "finite_count", "expected_steps"),
    [(100, 3, 3 + MAX_CONSECUTIVE_SKIPS), (2, 0, 2)],
)
def test_persistent_non_finite_gradients_stop_the_run(step_count, finite_count, expected_steps):
    trainer = create_linear_trainer(step_count, lambda index: index < finite_count)
    with pytest.raises(ReconError, match=r"diverged.*`learning_rate`"):
        run_to_completion(trainer)
    assert trainer.progress.steps == expected_steps
