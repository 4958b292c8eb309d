import pytest

from instrument.pipeline.worker_client import WorkerProcess
from tests.support.backend_plugin import install_toy_backend
from tests.support.gui_actions import select_item, wait_for_view


@pytest.fixture
def worker_process(tmp_path):
    """Yield a worker that starts after the plug-in is installed."""
    with install_toy_backend(tmp_path / "site"):
        worker = WorkerProcess()
        yield worker
        worker.close()


def test_plugin_backend_runs_in_live_view(launch_window):
    viewer = launch_window().live_screen.viewer
    select_item(viewer.backend_box, "toy")
    view = wait_for_view(viewer, lambda view: view.result.cubes[0].provenance.backend == "toy")
    assert viewer.backend_box.currentText() == "Toy back-projection"
    assert view.result.cubes[0].values.mean() > 0
