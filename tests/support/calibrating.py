"""Calibration of simulated benches without drivers, on a virtual clock."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from instrument.acquisition import calibration_frames, shots
from instrument.acquisition.cancellation import sleep_or_cancel
from instrument.simulator import bench as bench_module
from instrument.simulator.direct import DirectAperture, DirectCamera
from instrument.workflows.calibrate import CalibrationRun
from instrument.workflows.operators import SIMULATED_OPTIONS, SimulatedOperator


@contextmanager
def use_virtual_time():
    """Run the delays of a calibration, and the bench's settling, on one virtual clock."""
    now = [0.0]

    def advance_clock(seconds, cancel):
        sleep_or_cancel(0, cancel)
        now[0] += seconds

    clock = SimpleNamespace(perf_counter=lambda: now[0])
    with pytest.MonkeyPatch.context() as patch:
        for module in (calibration_frames, shots):
            patch.setattr(module, "sleep_or_cancel", advance_clock)
        for module in (calibration_frames, bench_module):
            patch.setattr(module, "time", clock)
        yield


def create_run(bench, directory, options=SIMULATED_OPTIONS, previous_state=None):
    return CalibrationRun(
        DirectCamera(bench), DirectAperture(bench), directory, options, previous_state
    )


def run_pending_steps(run, bench, operator=None):
    """Run every pending step, and return their reports; only the last can have failed."""
    with use_virtual_time():
        return list(run.run_pending(operator or SimulatedOperator(bench)))
