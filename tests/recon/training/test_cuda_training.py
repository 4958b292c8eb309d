from contextlib import closing
from pkgutil import resolve_name

import pytest
import torch

from recon.model_registry import get_model_spec
from recon.training.objectives import TrainingDataConfig
from recon.training.scenes import SceneDataset
from recon.training.spectral_augmentation import GRID_NM
from recon.training.trainer import Trainer, TrainingConfig
from recon.weights import build_network
from tests.support.cubes import make_blob_cube

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("ignore:::torch"),  # The compiler's own deprecations.
    pytest.mark.timeout(900),
]


@pytest.mark.parametrize(
    ("model", "variant"),
    [("ann", {"stages": 2}), ("snn", {"stages": 2}), ("rnd", {}), ("sswr", {"time_steps": 2})],
)
def test_graphed_training_lowers_the_loss(model, variant):
    spec, device = get_model_spec(model), torch.device("cuda")
    torch.manual_seed(0)
    network = build_network(model, spec.architecture | variant).to(device)
    dataset = SceneDataset([make_blob_cube(64, 64, len(GRID_NM))], None, 0, device)
    data = TrainingDataConfig(dataset, 4, torch.bfloat16)
    with closing(resolve_name(spec.objective)(network, data)) as objective:

        def compute_held_out_loss():
            return sum(objective.compute_gradients(960 + index).item() for index in range(8)) / 8

        trainer = Trainer(network, objective, TrainingConfig(steps=120), torch.bfloat16)
        initial_loss = compute_held_out_loss()
        assert compute_held_out_loss() == pytest.approx(initial_loss, abs=0.02)
        while not trainer.is_finished:
            trainer.run_step()
        assert compute_held_out_loss() < initial_loss - 0.2
