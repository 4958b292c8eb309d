import itertools

import numpy as np
import pytest
import torch
from torch import distributed

from recon.networks.unfolded import Unfolded
from recon.training.geometry import draw_geometry
from recon.training.measurement_simulation import draw_batch
from recon.training.scenes import SceneDataset
from recon.training.spectral_augmentation import GRID_NM
from recon.training.trainer import Trainer, TrainingConfig
from tests.support.cubes import make_blob_cube
from tests.support.training import LinearObjective


def test_processes_draw_batches_of_one_size_and_different_content(monkeypatch):
    scenes = SceneDataset([make_blob_cube(32, 32, len(GRID_NM))], None, 0, torch.device("cpu"))
    monkeypatch.setattr(distributed, "is_initialized", lambda: True)

    def draw_frames(seed, rank):
        monkeypatch.setattr(distributed, "get_rank", lambda: rank)
        rng = np.random.default_rng(seed)
        geometry = draw_geometry(rng, Unfolded.limits, Unfolded.crop_shapes)
        batch = draw_batch(rng, scenes, 1, geometry)
        return batch.measurements.frames.nan_to_num()

    for seed in range(8):
        first, second = draw_frames(seed, 0), draw_frames(seed, 1)
        assert first.shape == second.shape
        assert not first.equal(second)
        assert second.equal(draw_frames(seed, 1))


def test_processor_time_is_summed_over_the_processes_and_wall_time_is_not(monkeypatch):
    layer = torch.nn.Linear(1, 1)
    trainer = Trainer(layer, LinearObjective(layer), TrainingConfig(steps=9), torch.float32)
    monkeypatch.setattr(distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(distributed, "get_world_size", lambda: 3)
    monkeypatch.setattr(distributed, "all_reduce", lambda tensor: tensor.mul_(3))
    monkeypatch.setattr("time.process_time", itertools.count(0, 30).__next__)
    trainer.run_step()
    assert trainer.progress.processor_minutes == pytest.approx(1.5)
    assert trainer.progress.minutes < 0.5


def test_processes_that_start_from_different_weights_agree_on_their_mean(monkeypatch):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, 1)
    remote_weight = 4
    monkeypatch.setattr(distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(distributed, "all_reduce", lambda tensor: tensor.add_(remote_weight / 2))
    trainer = Trainer(layer, LinearObjective(layer), TrainingConfig(steps=9), torch.float32)
    assert layer.weight.item() == trainer.averaged_network.weight.item() == 2.5
