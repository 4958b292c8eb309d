import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from instrument.acquisition.plan import SeriesPlan, ShotPlan
from instrument.acquisition.series import Observer
from instrument.workflows.capture import record
from tests.support.rigs import DirectRig


@pytest.mark.skipif(sys.platform == "win32", reason="the benchmark forks")
def test_killed_series_keeps_exactly_the_saved_shots():
    command = [sys.executable, "-m", "benchmarks.series", "kills", "10"]
    process = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "0 lost, 0 invented, 0 files damaged" in process.stdout


def test_series_keeps_none_of_its_frames_in_memory(tmp_path):
    rig, allocated_bytes = DirectRig(side=48), []
    observer = Observer(
        on_saved=lambda *_: allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    )
    tracemalloc.start()
    try:
        record(rig, rig.calibration, tmp_path, ShotPlan(shots=1), SeriesPlan(120), observer)
    finally:
        tracemalloc.stop()
    frame_bytes = rig.camera.grab().nbytes
    assert min(allocated_bytes[-20:]) - max(allocated_bytes[:20]) < 20 * frame_bytes
