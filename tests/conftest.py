import os
import threading
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
# The test processes run in parallel, one per core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_config(tmp_path_factory):
    """Hide the user's rig and calibrations from every test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INSTRUMENT_CONFIG", str(tmp_path_factory.mktemp("config")))
        patch.delenv("INSTRUMENT_RIG", raising=False)
        yield


@pytest.fixture(autouse=True)
def fresh_config(private_config, tmp_path_factory, monkeypatch):
    """Give each test an empty configuration directory."""
    monkeypatch.setenv("INSTRUMENT_CONFIG", str(tmp_path_factory.mktemp("config")))


@pytest.fixture(autouse=True)
def require_no_leaked_threads():
    """Fail a test that leaves a thread running, unless a library keeps it as a daemon."""
    previous_threads = set(threading.enumerate())
    yield
    new_threads = [
        thread
        for thread in set(threading.enumerate()) - previous_threads
        if not thread.daemon or _is_project_thread(thread)
    ]
    for thread in new_threads:
        thread.join(timeout=5)
    assert not [thread.name for thread in new_threads if thread.is_alive()], "leaked threads"


def _is_project_thread(thread):
    module = getattr(getattr(thread, "_target", None), "__module__", None) or ""
    return module.partition(".")[0] in ("calibration", "gui", "instrument", "recon", "tests")


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the public data in ../shared/data")
    return directory
