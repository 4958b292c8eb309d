"""The emulator accepts and rejects the command sequences that TI's guides describe."""

import numpy as np
import pytest

from instrument.devices.dlpc900 import commands
from instrument.devices.dlpc900.aperture import DLP6500_SHAPE
from instrument.devices.dlpc900.commands import DISABLE, ENABLE, START, STOP, Dlpc900Command
from instrument.devices.dlpc900.image import encode_image
from instrument.devices.dlpc900.link import CommandRejectedError, HidLink, ReplyTimeoutError
from instrument.devices.patterns import generate_random_pattern

MASK = generate_random_pattern(DLP6500_SHAPE, 12, np.random.default_rng(0))
DEFINE = Dlpc900Command.DEFINE_ENTRY, commands.encode_entry(0, 200, 0, 0)
DEFINE_OTHER_PLANE = Dlpc900Command.DEFINE_ENTRY, commands.encode_entry(0, 200, 0, 1)
TABLE = Dlpc900Command.CONFIGURE_TABLE, commands.encode_table(1)
IMAGE = list(commands.encode_image_upload(0, encode_image([MASK])))
RUN = Dlpc900Command.SEQUENCE, START
PARK_AND_UNPARK = [(Dlpc900Command.PARK, ENABLE), (Dlpc900Command.PARK, DISABLE)]


def send_commands(usb, steps):
    link = HidLink(usb)
    preamble = [(Dlpc900Command.SEQUENCE, STOP), (Dlpc900Command.MODE, commands.ON_THE_FLY_MODE)]
    for step in [*preamble, *steps]:
        link.write_command(*step)
    return link


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([DEFINE, TABLE, *IMAGE, RUN], id="one table command, as in TI's example"),
        pytest.param([DEFINE, TABLE, *IMAGE, TABLE, RUN], id="two table commands"),
        pytest.param([DEFINE, TABLE, *IMAGE, DEFINE, TABLE, RUN], id="new times, no upload"),
        pytest.param([DEFINE, TABLE, *IMAGE, *PARK_AND_UNPARK, TABLE, RUN], id="unpark"),
    ],
)
def test_emulator_accepts_sequence(usb, mirrors, steps):
    send_commands(usb, steps)
    assert np.array_equal(mirrors.pattern, MASK)


@pytest.mark.parametrize(
    "steps",
    [
        [TABLE],
        [DEFINE, IMAGE[0]],
        [DEFINE, TABLE, RUN],
        [DEFINE, TABLE, *IMAGE[:-1], TABLE, RUN],
        [DEFINE, TABLE, *IMAGE, DEFINE, RUN],
        [DEFINE, TABLE, *IMAGE, DEFINE_OTHER_PLANE, TABLE, RUN],
        [DEFINE, TABLE, *IMAGE, *PARK_AND_UNPARK, RUN],
        [DEFINE, TABLE, *IMAGE, RUN, DEFINE],
        [DEFINE, TABLE, (Dlpc900Command.BEGIN_SECONDARY_IMAGE, IMAGE[0][1])],
        [(Dlpc900Command.DEFINE_ENTRY, commands.encode_entry(0, 104, 0, 0))],
        [(Dlpc900Command.TRIGGER_OUT_1, bytes.fromhex("00 15 00 14 00"))],
        [(0x1A35, bytes.fromhex("68 00 00"))],
        [(0x7777, b"")],
    ],
)
def test_emulator_rejects_last_command(usb, steps):
    link = send_commands(usb, steps[:-1])
    with pytest.raises(CommandRejectedError):
        link.write_command(*steps[-1])


def test_reorder_needs_firmware_5(board, usb):
    board.firmware = (4, 2)
    link = send_commands(usb, [DEFINE, TABLE, *IMAGE])
    with pytest.raises(CommandRejectedError, match="unknown command"):
        link.write_command(Dlpc900Command.REORDER, commands.encode_single_entry_order(0))


@pytest.mark.parametrize("is_in_standby", [False, True])
def test_read_directly_after_wake_gets_no_reply(board, usb, is_in_standby):
    board.is_in_standby, link = is_in_standby, HidLink(usb)
    link.write_command(Dlpc900Command.POWER, commands.POWER_NORMAL)
    with pytest.raises(ReplyTimeoutError):
        link.read_register(Dlpc900Command.HARDWARE)


def test_sequencer_stops_after_finite_count(board, usb, monkeypatch):
    monkeypatch.setattr("time.perf_counter", lambda: 0.0)
    finite_table = Dlpc900Command.CONFIGURE_TABLE, commands.encode_table(1, 3)
    send_commands(usb, [DEFINE, finite_table, *IMAGE, RUN])
    for time_s, is_running in ((550e-6, True), (650e-6, False)):
        monkeypatch.setattr("time.perf_counter", lambda time_s=time_s: time_s)
        assert board.is_running == is_running
