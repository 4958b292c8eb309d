from types import SimpleNamespace

import pytest

from instrument.devices.dlpc900 import board, video
from instrument.simulator.dlpc900 import controller


@pytest.fixture
def board_clock(monkeypatch):
    """Run the waits of the DLPC900 driver and its emulator on one virtual clock."""
    clock = SimpleNamespace(time_s=0.0)
    clock.monotonic = lambda: clock.time_s
    clock.sleep = lambda duration_s: setattr(clock, "time_s", clock.time_s + duration_s + 1e-9)
    for module in (board, video, controller):
        monkeypatch.setattr(module, "time", clock)
    return clock
