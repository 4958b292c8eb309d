import numpy as np
import torch

from instrument.core.cube import Cube
from instrument.workflows import error_samples, fit_errors
from recon.training.spectral_augmentation import GRID_NM
from recon.uncertainty.estimator import load_error_network
from recon.uncertainty.fitting import predict_sample
from recon.uncertainty.network import ErrorNetwork
from tests.support.cli import run_cli
from tests.support.cubes import make_blob_cube


def compute_interval_score(network, samples):
    scores = []
    for sample in samples:
        std, errors = predict_sample(network, sample, torch.tensor(1)).std, sample.errors.numpy()
        score = 3.92 * std + 40 * (abs(errors) - 1.96 * std).clip(min=0)
        scores.append(np.log(np.nanmean(score)))
    return np.exp(np.mean(scores))


def test_fit_on_ideal_and_bench_samples_lowers_the_interval_score(tmp_path, monkeypatch):
    monkeypatch.setattr(error_samples, "_draw_backend", lambda *arguments: "ann")
    monkeypatch.setattr(error_samples, "_SCENES_PER_BENCH", 1)
    monkeypatch.setattr(error_samples, "_SERIES_SHOT_WEIGHTS", {4: 1})
    samples, draw_samples = [], fit_errors.draw_samples

    def record_samples(*arguments):
        samples.extend(draw_samples(*arguments))
        return samples

    monkeypatch.setattr(fit_errors, "draw_samples", record_samples)
    Cube(make_blob_cube(64, 64, 31), GRID_NM, "reflectance").save(tmp_path / "scene.npz")
    path = tmp_path / "errors.safetensors"
    arguments = "fit-errors", tmp_path / "scene.npz", "--out", path

    result = run_cli(*arguments, "--samples", 3, "--benches", 1, "--steps", 40)

    assert result.status == 0, result.err
    fitted = load_error_network(path)
    assert list(fitted.weights_ids) == ["ann"] and len(samples) == 3 + 5
    initial_score = compute_interval_score(ErrorNetwork(1), samples)
    assert compute_interval_score(fitted.network, samples) < 0.7 * initial_score
    assert "--overwrite" in run_cli(*arguments).err
