from types import SimpleNamespace

import numpy as np
import pytest

from instrument.errors import CancelledError, InstrumentError
from instrument.pipeline.worker_client import WorkerError, WorkerProcess, create_mask_designer
from instrument.workflows.cubes import Method, RemoteMethod
from recon import MaskDesigner
from recon.physics.forward import measure
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths

SHAPE = (48, 56)
BANDS = SimpleNamespace(wavelengths_nm=make_wavelengths(6), step=2)
MASKS = make_half_open_masks(1, *SHAPE)
FRAMES = measure(make_blob_cube(*SHAPE, 6), MASKS, BANDS.step)


@pytest.fixture(scope="module")
def worker():
    """Yield a worker whose first process was killed."""
    worker = WorkerProcess()
    first_process = worker.start()
    first_process.kill()
    first_process.wait()
    yield worker
    worker.close()


def test_remote_reconstructor_matches_local(worker):
    remote = RemoteMethod("tv", worker=worker).get_reconstructor(BANDS)
    local = Method("tv").get_reconstructor(BANDS)
    np.testing.assert_allclose(remote(FRAMES, MASKS), local(FRAMES, MASKS), atol=1e-3)
    assert remote.energy_mj == local.energy_mj


def test_remote_designer_matches_local(worker):
    options = {**vars(BANDS), "shape": SHAPE, "shots": 2, "seed": 0}
    remote = create_mask_designer(worker, "adaptive", **options)
    local = MaskDesigner("adaptive", **options)
    for name in ("design", "shape", "shots", "adaptive"):
        assert getattr(remote, name) == getattr(local, name)
    np.testing.assert_array_equal(remote.masks(), local.masks())
    np.testing.assert_array_equal(remote.next_mask([], []), local.next_mask([], []))
    assert np.mean(remote.next_mask(FRAMES, MASKS) == local.next_mask(FRAMES, MASKS)) > 0.99


def test_expected_error_keeps_its_message(worker):
    remote = RemoteMethod("tv", worker=worker).get_reconstructor(BANDS)
    with pytest.raises(InstrumentError, match="mask"):
        remote(FRAMES, np.ones((1, 5, 5)))


def test_unexpected_error_keeps_its_traceback_and_the_process(worker, caplog):
    process = worker.start()
    with pytest.raises(WorkerError, match=r"TypeError.*wavelengths_nm") as error:
        worker.send_request({"arguments": {"backend": "tv"}})
    assert "in _build_target" in error.value.__notes__[0]
    assert "in _build_target" in caplog.text
    assert worker.start() is process


def test_closed_worker_cancels_requests():
    worker = WorkerProcess()
    worker.close()
    with pytest.raises(CancelledError):
        RemoteMethod("tv", worker=worker).get_reconstructor(BANDS)
