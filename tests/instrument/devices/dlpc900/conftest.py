from contextlib import closing

import pytest

from instrument.devices.dlpc900.aperture import DLP6500_SHAPE, Dlpc900
from instrument.simulator.dlpc900.controller import Dlpc900Emulator
from instrument.simulator.dlpc900.usb import EmulatedHid
from tests.support.apertures import MemoryDisplay


@pytest.fixture
def mirrors():
    return MemoryDisplay(DLP6500_SHAPE)


@pytest.fixture
def board(mirrors, board_clock):
    return Dlpc900Emulator(mirrors.show)


@pytest.fixture
def usb(board):
    return EmulatedHid(board)


@pytest.fixture
def aperture(usb):
    with closing(Dlpc900(usb, "LCR2")) as aperture:
        yield aperture
