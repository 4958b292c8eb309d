"""Hardware-triggered sequences through the real drivers, on the simulated wire."""

import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from itertools import islice
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

from instrument.devices import triggering
from instrument.devices.basler.settings import BaslerSettings
from instrument.devices.contract import TriggerContract
from instrument.devices.dlpc900.aperture import DLP6500_SHAPE, Dlpc900
from instrument.devices.interfaces import SequenceTiming
from instrument.devices.serial.driver import SerialAperture
from instrument.devices.serial.port import SerialSettings
from instrument.devices.triggering import (
    FrameGap,
    NoTriggerError,
    PairedFrame,
    TriggeredStream,
    acquire_sequence,
    diagnose_trigger_wire,
)
from instrument.errors import CancelledError, DeviceError, InstrumentError
from instrument.simulator import scenes
from instrument.simulator.bench import Bench
from instrument.simulator.device_emulator import DeviceEmulator
from instrument.simulator.dlpc900.controller import Dlpc900Emulator
from instrument.simulator.dlpc900.usb import EmulatedHid
from tests.support.apertures import MemoryDisplay, generate_patterns

SHAPE = (24, 32)
PATTERNS = [cells.repeat(4, 0).repeat(4, 1) for cells in generate_patterns(40, (6, 8))]


def open_wired_rig(stack, mirror_shape):
    bench = Bench.from_preset("aligned", sensor_shape=SHAPE, mirror_shape=mirror_shape)
    bench.scene = scenes.laser(550)
    station = stack.enter_context(closing(DeviceEmulator(bench, baud_rate=10**8)))
    camera = stack.enter_context(closing(station.open_camera(BaslerSettings(trigger="Line3"))))
    camera.configure(5000, 0)
    if mirror_shape == DLP6500_SHAPE:
        aperture = Dlpc900(EmulatedHid(Dlpc900Emulator(bench.show, bench)), "")
    else:
        aperture = SerialAperture(SerialSettings(port=station.port))
    stack.callback(aperture.close)
    return SimpleNamespace(
        bench=bench, wire=bench.wire, station=station, camera=camera, aperture=aperture
    )


@pytest.fixture
def rig():
    with ExitStack() as stack:
        yield open_wired_rig(stack, SHAPE)


def assert_shows_pattern(frame, patterns=PATTERNS):
    assert np.array_equal(frame.pixels > 1500, patterns[frame.pattern_index])


class TestSerialTriggerContract(TriggerContract):
    @pytest.fixture
    def camera(self, rig):
        return rig.camera

    @pytest.fixture
    def aperture(self, rig):
        return rig.aperture

    @pytest.fixture
    def observe(self, rig):
        exposures = {}
        rig.bench.on_exposure = lambda pixels, pattern, _: exposures.update(
            {pixels.tobytes(): pattern}
        )
        return lambda pixels: exposures[pixels.tobytes()]


class TestDlpc900TriggerContract(TestSerialTriggerContract):
    @pytest.fixture
    def rig(self, board_clock):
        with ExitStack() as stack:
            yield open_wired_rig(stack, DLP6500_SHAPE)

    def test_entries_without_dark_time_give_one_edge(self, camera, aperture):
        patterns = [np.full(DLP6500_SHAPE, is_on) for is_on in (True, False)]
        aperture.load_sequence(patterns, SequenceTiming(20_000, 0, 0))
        camera.arm_trigger(0, 8)
        aperture.start_sequence(3)
        assert len(list(iter(lambda: camera.retrieve_frame(1), None))) == 1


def test_faulty_stream_pairs_every_frame_and_reports_every_gap(rig):
    rig.wire.ignore_probability = rig.wire.loss_probability = 0.04
    rig.wire.glitch_probability = 0.02
    next_index, causes, frame_count = 0, set(), 0
    with TriggeredStream(rig.camera, rig.aperture, PATTERNS[:4], round_count=150) as stream:
        for event in stream:
            assert event.sequence_index == next_index
            if isinstance(event, FrameGap):
                causes.add(event.cause)
                next_index += event.frame_count
            else:
                assert_shows_pattern(event)
                next_index, frame_count = next_index + 1, frame_count + 1
    assert next_index == 600 and 500 < frame_count < 570
    assert causes >= {"trigger ignored", "lost on the link", "not paired"}


@pytest.mark.parametrize(
    ("inject_fault", "cause"),
    [
        (lambda rig: setattr(rig.wire, "ignored_triggers", 4), "trigger ignored"),
        (lambda rig: setattr(rig.wire, "lost_frames", 4), "lost on the link"),
        (lambda rig: rig.camera.fail_grabs(4), "lost on the link"),
    ],
)
def test_gap_of_one_whole_round_is_reported(rig, inject_fault, cause):
    with TriggeredStream(rig.camera, rig.aperture, PATTERNS[:4]) as stream:
        list(islice(stream, 6))
        inject_fault(rig)
        gap, frame = islice(stream, 2)
    assert (gap.sequence_index, gap.frame_count, gap.cause) == (6, 4, cause)
    assert frame.sequence_index == 10
    assert_shows_pattern(frame)


@pytest.mark.parametrize(
    ("inject_fault", "message"),
    [
        (lambda rig: setattr(rig.wire, "connected", False), "no triggers on Line3"),
        (lambda rig: rig.camera.unplug(), "unplugged"),
        (lambda rig: rig.camera.fail_grabs(100), "16 frames in a row were lost"),
        (lambda rig: rig.station.drop_link() or rig.bench.stop_playback(), "was lost"),
    ],
)
def test_device_failure_ends_stream(rig, inject_fault, message):
    with (
        pytest.raises(DeviceError, match=message),
        TriggeredStream(rig.camera, rig.aperture, PATTERNS[:3]) as stream,
    ):
        for event in islice(stream, 100):
            assert_shows_pattern(event)
            if event.sequence_index == 7:
                inject_fault(rig)


def test_trigger_during_readout_is_ignored(rig):
    rig.aperture.load_sequence(PATTERNS[:2], SequenceTiming(4800, 250, 0))
    rig.camera.arm_trigger(0, 16)
    rig.aperture.start_sequence(4)
    frames = list(iter(lambda: rig.camera.retrieve_frame(1), None))
    assert [frame.lost_count for frame in frames] == [0] * 4


def test_exposure_waits_for_settling(rig):
    rig.bench.settle_s = 0.03
    (frame,) = acquire_sequence(rig.camera, rig.aperture, [PATTERNS[0] | True], settle_s=0.03)
    assert np.median(frame.pixels) == pytest.approx(3032, rel=0.01)


def test_incomplete_burst_is_replayed_whole(rig):
    rig.wire.ignored_triggers, messages = 1, []
    frames = acquire_sequence(rig.camera, rig.aperture, PATTERNS[:4], on_retry=messages.append)
    for frame in frames:
        assert_shows_pattern(frame)
    assert len(frames) == 4 and len(messages) == 1
    assert sorted(frames, key=lambda frame: frame.time_utc) == frames


def test_sequence_longer_than_slots_survives_losses(rig):
    rig.wire.loss_probability = 0.1
    frames = acquire_sequence(rig.camera, rig.aperture, PATTERNS)
    assert [frame.pattern_index for frame in frames] == list(range(40))
    for frame in frames:
        assert_shows_pattern(frame)


def test_wire_on_other_line_is_reported(rig):
    rig.wire.line = "Line1"
    with pytest.raises(NoTriggerError):
        acquire_sequence(rig.camera, rig.aperture, PATTERNS[:2])
    diagnostic = diagnose_trigger_wire(rig.camera, rig.aperture)
    assert diagnostic.status == "problem"
    assert "no triggers on Line3" in diagnostic.detail and "grounds" in diagnostic.remedy


def test_wire_diagnostic_counts_lost_frames(rig):
    rig.wire.lost_frames = 2
    diagnostic = diagnose_trigger_wire(rig.camera, rig.aperture)
    assert diagnostic.detail.startswith("14 of 16") and "link" in diagnostic.remedy


def test_aperture_without_sequences_is_rejected(rig):
    with pytest.raises(InstrumentError, match=r"memory.*cannot play stored sequences"):
        acquire_sequence(rig.camera, MemoryDisplay(), PATTERNS)
    with pytest.raises(InstrumentError, match="1 to 32 patterns, not 40"):
        TriggeredStream(rig.camera, rig.aperture, PATTERNS)


def test_cancel_stops_stream_and_sequence(rig):
    cancel = Event()
    with (
        pytest.raises(CancelledError),
        TriggeredStream(rig.camera, rig.aperture, PATTERNS[:2], cancel=cancel) as stream,
    ):
        for _ in stream:
            cancel.set()
    assert rig.wire.playback is None


def test_real_time_stream_is_paced_and_overflows(rig, monkeypatch):
    monkeypatch.setattr(triggering, "_BUFFER_DURATION_S", 0.0)
    rig.bench.real_time = True
    start_utc = datetime.now(UTC)
    with TriggeredStream(rig.camera, rig.aperture, PATTERNS[:2], min_period_s=0.02) as stream:
        frames = list(islice((event for event in stream if isinstance(event, PairedFrame)), 5))
        assert (datetime.now(UTC) - start_utc).total_seconds() > 0.08
        assert start_utc < frames[-1].time_utc < datetime.now(UTC)
        time.sleep(0.2)
        gap = next(event for event in islice(stream, 8) if isinstance(event, FrameGap))
    assert gap.cause == "lost on the link"
