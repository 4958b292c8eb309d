"""`instrument replay` of many inputs."""

import os
import socket
import subprocess
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from imageio_ffmpeg import get_ffmpeg_exe
from scipy.io import savemat
from spectral.io import envi

from instrument.formats.cubes.readers import read_cube
from instrument.formats.external.options import ExternalFrameOptions
from instrument.replay import executors
from instrument.replay.jobs import plan_jobs
from instrument.replay.search import find_sources
from instrument.workflows.cubes import Method
from tests.support.cli import run_cli
from tests.support.external_frames import make_random_masks, make_scene, render_frames

MASK = make_random_masks()
FRAMES = np.concatenate([render_frames(make_scene(seed), MASK) for seed in range(3)])
FRAME_OPTIONS = ("--mask", "mask.npy", "--step", 2, "--wavelengths", "450:650")


@pytest.fixture(autouse=True)
def frame_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    np.save("mask.npy", MASK)
    for number, frame in enumerate(FRAMES):
        np.save(f"in/s{number}.npy", frame)


def get_statuses(result):
    return {Path(entry["input"]).name: entry["status"] for entry in result.json["results"]}


def list_file_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def assert_same_cubes(directory, other):
    assert list_file_names(directory) == list_file_names(other)
    for name in list_file_names(directory):
        actual, expected = (
            read_cube(Path(directory, name)).values,
            read_cube(Path(other, name)).values,
        )
        np.testing.assert_allclose(actual, expected, atol=0.02 * expected.max())


def test_failed_input_does_not_stop_batch():
    Path("in/cut.npy").write_bytes(Path("in/s0.npy").read_bytes()[:999])
    Path("in/junk.mat").write_text("junk")
    np.save("in/s1.npy", FRAMES[1][::-1])
    result = run_cli("replay", "in", *FRAME_OPTIONS, "--out", "out")
    assert result.status == 1
    assert list_file_names("out") == ["s0.npz", "s2.npz"]
    assert [Path(line).name for line in result.out.splitlines()] == list_file_names("out")
    assert "s1.npy: failed. The mask does not belong" in result.err
    assert "3 of 5 failed" in result.err
    assert result.err.count("spaced as by a prism") == 1


@pytest.mark.parametrize("suffix", ["hdr", "mat", "npz", "tif", "png"])
def test_second_run_skips_finished_outputs(suffix):
    arguments = ("replay", "in", *FRAME_OPTIONS, "--format", suffix, "--json")
    run_cli(*arguments)
    Path(f"cubes/s1.{suffix}").unlink()
    result = run_cli(*arguments)
    assert result.status == 0
    assert get_statuses(result) == {"s0.npy": "skipped", "s1.npy": "made", "s2.npy": "skipped"}


def test_output_with_other_digest_is_neither_skipped_nor_replaced():
    run_cli("replay", "in", *FRAME_OPTIONS)
    before = Path("cubes/s0.npz").read_bytes()
    for change in (("--backend", "tv"), ("--direction", "left"), ("--wavelengths", "400:700")):
        assert set(
            get_statuses(run_cli("replay", "in", *FRAME_OPTIONS, *change, "--json")).values()
        ) == {"failed"}
    np.save("in/s0.npy", FRAMES[1])
    assert "made from other data" in run_cli("replay", "in", *FRAME_OPTIONS).err
    assert Path("cubes/s0.npz").read_bytes() == before
    assert run_cli("replay", "in", *FRAME_OPTIONS, "--overwrite").status == 0
    assert Path("cubes/s0.npz").read_bytes() != before


def test_overwrite_replaces_output_but_never_input():
    arguments = ("replay", "in/s0.npy", *FRAME_OPTIONS, "--out", "a.mat")
    assert run_cli(*arguments).status == 0
    assert "--overwrite" in run_cli(*arguments).err
    assert run_cli(*arguments, "--overwrite").status == 0
    np.savez("raw.npz", FRAMES[0])
    assert (
        "is an input"
        in run_cli("replay", "raw.npz", *FRAME_OPTIONS, "--out", ".", "--overwrite").err
    )
    assert "names no format" in run_cli("replay", "raw.npz", *FRAME_OPTIONS, "--out", "a.jpg").err


def test_inputs_with_equal_names_get_unique_outputs():
    Path("other").mkdir()
    np.save("other/s0.npy", FRAMES[1])
    np.savez("other/s1.v2.npz", FRAMES[1])
    run_cli("replay", "in/s0.npy", "other", "in/../in/s0.npy", *FRAME_OPTIONS, "--out", "out/x.mat")
    assert list_file_names("out") == ["x-in-s0-npy.mat", "x-other-s0-npy.mat", "x-s1.v2.mat"]


def test_frame_stack_with_one_mask_is_a_series():
    np.save("stack.npy", FRAMES)
    run_cli("replay", "stack.npy", *FRAME_OPTIONS, "--out", "out")
    assert list_file_names("out") == [f"stack-00000{n}.npz" for n in (1, 2, 3)]
    run_cli("replay", "stack.npy", *FRAME_OPTIONS, "--measurement", 3, "--out", "third.npz")
    run_cli("replay", "in/s2.npy", *FRAME_OPTIONS)
    assert list_file_names("cubes") == ["s2.npz", "s2.png"]
    third, standalone = (read_cube(Path(name)).values for name in ("third.npz", "cubes/s2.npz"))
    np.testing.assert_array_equal(third, standalone)


def test_cancel_finishes_running_jobs():
    search = find_sources([Path("in")], ExternalFrameOptions((Path("mask.npy"),), 2, "450:650"))
    cancel = Event()
    for _ in executors.run_jobs(plan_jobs(search.sources, Method()), cancel=cancel):
        cancel.set()
    assert list_file_names("cubes") == ["s0.npz"]


def test_process_pool_gives_same_cubes():
    run_cli("replay", "in", *FRAME_OPTIONS)
    np.save("in/bad.npy", 0 * FRAMES[0])
    result = run_cli("replay", "in", *FRAME_OPTIONS, "--out", "out", "--jobs", 2)
    assert "1 of 4 failed" in result.err
    assert_same_cubes("out", "cubes")


def test_dask_cluster_gives_same_cubes():
    distributed = pytest.importorskip("distributed")
    run_cli("replay", "in", *FRAME_OPTIONS)
    np.save("in/bad.npy", 0 * FRAMES[0])
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        result = run_cli(
            "replay", "in", *FRAME_OPTIONS, "--out", "out", "--scheduler", cluster.scheduler_address
        )
    assert "1 of 4 failed" in result.err
    assert_same_cubes("out", "cubes")


def test_unreachable_scheduler_is_reported(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(executors, "_CONNECT_TIMEOUT_S", 0.2)
    with (
        socket.socket() as reserved_socket
    ):  # bound and not listening, so no other process uses this port
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        result = run_cli("replay", "in", *FRAME_OPTIONS, "--scheduler", address)
    assert result.status == 1
    assert f"No Dask scheduler answers at {address}" in result.err


def test_overwrite_protects_every_file_that_is_read():
    header = {"wavelength": list(range(450, 651, 40))}
    envi.save_image("leaf.img.hdr", FRAMES[0][..., None], ext="")
    envi.save_image("bands.hdr", np.ones((1, 1, 6), np.float32), metadata=header)
    np.savez("nm.npz", wavelengths_nm=header["wavelength"])
    savemat("in/s0.mat", {"gain": 1})
    os.link("nm.npz", "link.npz")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for arguments in (
        ("replay", "leaf.img.hdr", *FRAME_OPTIONS, "--out", "leaf.hdr"),
        ("replay", "in/s0.npy", *FRAME_OPTIONS, "--wavelengths", "nm.npz", "--out", "nm.npz"),
        ("replay", "in/s0.npy", *FRAME_OPTIONS, "--wavelengths", "nm.npz", "--out", "link.npz"),
        ("replay", "in/s0.npy", *FRAME_OPTIONS, "--wavelengths", "bands.hdr", "--out", "bands.hdr"),
        ("replay", "in", *FRAME_OPTIONS, "--format", "mat", "--out", "in"),
        ("export", "bands.img", "--out", "bands.hdr"),
        ("export", "bands.hdr", "--wavelengths", "nm.npz", "--out", "nm.npz"),
    ):
        assert "is an input" in run_cli(*arguments, "--overwrite").err, arguments
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_damaged_mat_file_costs_only_itself():
    savemat("in/zeroed.mat", {"y": FRAMES[0]})
    content = bytearray(Path("in/zeroed.mat").read_bytes())
    content[176:400] = bytes(224)
    Path("in/zeroed.mat").write_bytes(content)
    statuses = get_statuses(run_cli("replay", "in", *FRAME_OPTIONS, "--json"))
    assert (statuses.pop("zeroed.mat"), set(statuses.values())) == ("failed", {"made"})


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_movie_has_one_frame_per_cube_on_one_scale(suffix):
    np.save("stack.npy", [FRAMES[0], 0 * FRAMES[0], FRAMES[0] / 2, FRAMES[0] / 4])
    result = run_cli("replay", "stack.npy", *FRAME_OPTIONS, "--out", f"a{suffix}", "--fps", 5)
    assert (result.status, Path(result.out.strip()).name) == (1, f"a{suffix}")
    assert "measurement 2: failed" in result.err
    command = [get_ffmpeg_exe(), "-i", f"a{suffix}", "-vf", "crop=200:200,scale=1:1"]
    command += ["-pix_fmt", "gray"]
    decoded = subprocess.run([*command, "-f", "rawvideo", "-"], capture_output=True, check=True)
    brightness = np.frombuffer(decoded.stdout, np.uint8) / 255
    np.testing.assert_allclose((brightness / brightness[0]) ** 2.2, [1, 0.5, 0.25], atol=0.05)
    assert b" 5 fps" in decoded.stderr


def test_movie_without_cubes_leaves_no_file():
    np.save("dark.npy", 0 * FRAMES)
    assert run_cli("replay", "dark.npy", *FRAME_OPTIONS, "--out", "movie/a.mp4").status == 1
    assert not list(Path("movie").glob("*"))
