import os
import subprocess
import sys
from threading import Event

import numpy as np
import pytest
import torch
from PIL import Image

from calibration import Calibration, store
from instrument.errors import CancelledError, InstrumentError
from instrument.training.config import TrainingRun
from instrument.training.data import get_bench_parameters
from instrument.training.runner import train_model
from recon import Reconstructor
from recon.metrics import psnr
from recon.physics.forward import measure
from recon.training.trainer import Trainer, TrainingConfig
from recon.weights import load_weights
from tests.support.cli import run_cli
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Write one scene as the CAVE database lays it out, and one as a cube file."""
    directory = tmp_path_factory.mktemp("cubes")
    (directory / "blobs_ms").mkdir()
    for band, image in enumerate(make_blob_cube(64, 80, 31).transpose(2, 0, 1), 1):
        band_image = Image.fromarray((image * 65535).astype(np.uint16))
        band_image.save(directory / "blobs_ms" / f"blobs_ms_{band:02}.png")
    np.savez(
        directory / "other.npz",
        cube=make_blob_cube(64, 64, 16, 1),
        wavelengths_nm=make_wavelengths(16),
    )
    return directory


def read_parameters(path, model_name="ann"):
    network = load_weights(model_name, path).network
    return np.concatenate([weight.detach().numpy().ravel() for weight in network.parameters()])


def test_resumed_run_matches_an_uninterrupted_run(data, tmp_path):
    uninterrupted, resumed = (
        TrainingRun("ann", (data,), tmp_path / name, TrainingConfig(steps=3, batch_size=1))
        for name in "ab"
    )
    train_model(uninterrupted, lambda *_: None, Event())
    stop, steps = Event(), []
    with pytest.raises(CancelledError, match="same command"):
        train_model(resumed, lambda *_: stop.set(), stop)
    train_model(resumed, lambda progress, _: steps.append(progress.steps), Event())
    assert steps == [2, 3]
    assert np.array_equal(
        read_parameters(resumed.weights_path), read_parameters(uninterrupted.weights_path)
    )
    assert not np.array_equal(read_parameters(uninterrupted.weights_path), read_parameters(None))


@pytest.mark.parametrize("model_name", ["rnd", "learned", "adaptive"])
def test_card_records_the_training_run(data, tmp_path, model_name):
    held_out = tmp_path / "held.npz"
    np.savez(held_out, cube=make_blob_cube(32, 64, 28, 2), wavelengths_nm=make_wavelengths(28))
    options = "--backend", model_name, "--steps", 1, "--batch-size", 1, "--out", tmp_path
    result = run_cli(
        "train", data, *options, "--scratch", "--terms", "Ours", "--seed", 7, "--validate", held_out
    )
    assert (result.status, result.out.strip()) == (0, str(tmp_path / f"{model_name}.safetensors"))
    assert "100%" in result.err
    card = load_weights(model_name, tmp_path / f"{model_name}.safetensors").card
    assert card["scores"]["scenes"] == ["held"] and 15 < card["scores"]["psnr_db"] < 60
    (run_record,) = card["runs"]
    assert (sorted(run_record["scenes"]), run_record["terms"]) == (["blobs_ms", "other"], "Ours")
    assert (run_record["recipe"]["seed"], run_record["progress"]["steps"]) == (7, 1)

    other = run_cli("train", data, *options)
    assert other.status == 1 and "other settings" in other.err


def test_tpt_adds_one_time_step_after_another(data, tmp_path):
    options = "--backend", "sswr", "--tpt", "--time-steps", 3, "--steps", 2, "--batch-size", 1
    assert run_cli("train", data, *options, "--scratch", "--out", tmp_path).status == 0
    stages = [
        load_weights("sswr", tmp_path / name / "sswr.safetensors") for name in ("t1", "t2", "")
    ]
    assert [stage.card["architecture"]["time_steps"] for stage in stages] == [1, 2, 3]
    assert [run_record["from"] for run_record in stages[2].card["runs"]] == [
        None,
        stages[0].id,
        stages[1].id,
    ]


def test_an_snn_starts_from_the_kernels_of_an_ann(data, tmp_path):
    options = "--backend", "snn", "--weights", "ann", "--steps", 1, "--batch-size", 1
    assert run_cli("train", data, *options, "--out", tmp_path).status == 0
    ann, snn = load_weights("ann"), load_weights("snn", tmp_path / "snn.safetensors")
    assert snn.card["runs"][-1]["from"] == ann.id
    before, after = (loaded.network.priors[2].fine_out for loaded in (ann, snn))
    assert (before.weight - after.weight).abs().max() < 1e-3 and after.log_unit.isfinite().all()


def test_photographs_and_a_measured_mask_go_on_the_card(data, tmp_path):
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (60, 40), (200, 30, 90)).save(tmp_path / "photos" / "red.jpg")
    np.save(tmp_path / "mask.npy", make_half_open_masks(1, 64, 64)[0])
    options = "--photos", tmp_path / "photos", "--measured-mask", tmp_path / "mask.npy"
    length = "--steps", 1, "--batch-size", 1
    assert run_cli("train", data, *options, *length, "--out", tmp_path / "run").status == 0
    run_record = load_weights("ann", tmp_path / "run" / "ann.safetensors").card["runs"][-1]
    assert (run_record["photos"], run_record["measured_mask"]) == ("photos", "mask.npy")


def test_evaluate_with_a_mask_file_equals_a_direct_reconstruction(data, tmp_path):
    masks, truth = make_half_open_masks(1, 70, 90), make_blob_cube(64, 64, 16, 1)
    np.save(tmp_path / "mask.npy", masks[0])
    options = "--mask", tmp_path / "mask.npy", "--electrons", 0, "--json"
    reconstruct = Reconstructor("ann", wavelengths_nm=make_wavelengths(16), step=2)
    masks = masks[:, :64, :64]
    expected = psnr(reconstruct(measure(truth, masks, 2), masks), truth)
    result = run_cli("evaluate", data / "other.npz", "--backend", "ann", *options)
    assert result.json["mean"]["psnr_db"] == pytest.approx(expected, abs=0.02)
    assert "one fixed mask" in run_cli("evaluate", data, *options, "--shots", 2).err


def test_training_for_a_rig_uses_its_calibration(data, tmp_path):
    calibration = Calibration.load(store.get_shipped_path("crooked"))
    bench = get_bench_parameters(calibration)
    assert (len(bench.wavelengths_nm), bench.step, bench.cell_size) == (28, 2, 2)
    assert 0.5 < bench.blur < 1.6 and 0 < bench.leakage < 0.06 and 0 < bench.read_noise < 0.01
    options = "--rig", "simulated", "--steps", 1, "--batch-size", 1, "--out", tmp_path
    assert run_cli("train", data, *options).status == 0
    run_record = load_weights("ann", tmp_path / "ann.safetensors").card["runs"][-1]
    assert run_record["calibration"] == calibration.id


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--backend", "tv"], "has no weights"),
        (["--twin"], "for the sswr backend"),
        (["--tpt"], "2 to 4 time steps"),
        (["--backend", "sswr", "--starred"], "--scratch"),
        (["--masks", "learned", "--rig", "simulated"], "not for mask designs"),
    ],
)
def test_incompatible_options_are_rejected(data, tmp_path, options, expected_message):
    result = run_cli("train", data, *options, "--out", tmp_path / "run")
    assert result.status == 1 and expected_message in result.err and not (tmp_path / "run").exists()


def test_gpu_out_of_memory_error_names_batch_size(data, tmp_path, monkeypatch):
    def raise_out_of_memory(_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Trainer, "run_step", raise_out_of_memory)
    with pytest.raises(InstrumentError, match="smaller `batch_size`"):
        train_model(
            TrainingRun("ann", (data,), tmp_path, TrainingConfig(steps=1)), lambda *_: None, Event()
        )


def test_two_processes_train_one_network(data, tmp_path):
    launch = "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"
    command = "-m", "instrument", "train", data, "--steps", "2", "--batch-size", "1"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    completed = subprocess.run(
        [sys.executable, *launch, *command, "--device", "cpu", "--out", tmp_path],
        capture_output=True,
        text=True,
        env=environment,
        timeout=200,
    )
    assert completed.stdout.split() == [str(tmp_path / "ann.safetensors")], completed.stderr
    assert (
        load_weights("ann", tmp_path / "ann.safetensors").card["runs"][-1]["progress"]["steps"] == 2
    )


def test_evaluate_scores_every_scene_and_more_shots_score_higher(data):
    single, multiple = (
        run_cli("evaluate", data, "--shots", shots, "--json").json for shots in (1, 4)
    )
    assert sorted(row["scene"] for row in single["scenes"]) == ["blobs_ms", "other"]
    assert 18 < single["mean"]["psnr_db"] < multiple["mean"]["psnr_db"]
    assert single["mean"]["ssim"] < multiple["mean"]["ssim"] < 1
    assert single["mean"]["angle_deg"] > multiple["mean"]["angle_deg"] > 0
    table = run_cli("evaluate", data / "other.npz", "--backend", "tv")
    assert [line.split()[-1] for line in table.out.splitlines()] == ["Scene", "other", "mean"]
    assert "45 nm" in table.err


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_directory_without_cubes_is_rejected(command, tmp_path):
    result = run_cli(command, tmp_path)
    assert result.status == 1 and "holds no cubes" in result.err
