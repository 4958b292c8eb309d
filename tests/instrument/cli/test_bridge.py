import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from instrument.devices.dlpc900.aperture import DLP6500_SHAPE, Dlpc900
from instrument.devices.dlpc900.driver import DRIVER
from instrument.devices.interfaces import SequenceTiming
from instrument.devices.patterns import generate_random_pattern
from instrument.devices.serial.driver import SerialAperture
from instrument.devices.serial.listener import SocketListener
from instrument.devices.serial.port import SerialSettings
from instrument.devices.serial.server import ApertureServer
from instrument.simulator.bench import Bench
from instrument.simulator.direct import DirectAperture
from instrument.simulator.dlpc900.controller import Dlpc900Emulator
from instrument.simulator.dlpc900.usb import EmulatedHid
from instrument.workflows.bridge import serve_aperture
from tests.support.apertures import MemoryDisplay
from tests.support.cli import run_cli


def test_help_lists_the_devices():
    assert all(name in run_cli("bridge", "--help").out for name in ("display", "dlpc900"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dlpc900"], "--port and --listen"),
        (["dlpc900", "--listen", "here"], "no port number"),
        (["display", "--listen", "0"], "'screen'"),
        (["fixed", "--listen", "0"], "needs no bridge"),
        (["dlpc900", "--port", "spy://x?file=y"], "device name or socket"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    result = run_cli("bridge", *arguments)
    assert result.status == 1 and message in result.err


def test_bridged_dlpc900_uploads_once_plays_sequence_and_idles(monkeypatch):
    mirrors, messages, stop = MemoryDisplay(DLP6500_SHAPE), queue.Queue(), threading.Event()
    board = Dlpc900Emulator(mirrors.show)
    emulated = replace(DRIVER, open=lambda settings: Dlpc900(EmulatedHid(board), "LCR2"))
    monkeypatch.setattr("instrument.devices.dlpc900.driver.DRIVER", emulated)
    masks = [
        generate_random_pattern(DLP6500_SHAPE, 32, np.random.default_rng(seed)) for seed in range(3)
    ]
    with ThreadPoolExecutor() as pool:
        bridge = pool.submit(
            serve_aperture, {"driver": "dlpc900"}, ("127.0.0.1", 0), stop, messages.put
        )
        try:
            url = messages.get(timeout=30).split()[-1]
            with closing(SerialAperture(SerialSettings(port=url))) as aperture:
                aperture.preload(masks)
                for mask in masks:
                    aperture.show(mask)
                    assert np.array_equal(mirrors.pattern, mask)
                aperture.load_sequence(masks, SequenceTiming(2000, 500, 1000))
                aperture.start_sequence(None)
                assert np.array_equal(mirrors.pattern, np.any(masks, axis=0))
            assert board.is_idle and board.received_image_count == 1
        finally:
            stop.set()
        bridge.result()


def find_failed_rules(server):
    with closing(SocketListener(server.handle_bytes)) as listener:
        result = run_cli("conformance", listener.url, "--json")
    findings = result.json["findings"]
    failed_rules = [finding["subject"] for finding in findings if finding["status"] != "ok"]
    assert (len(findings), result.status) == (
        13 + server._identity.can_play_sequences,
        bool(failed_rules),
    )
    return failed_rules


@pytest.mark.parametrize("shape", [(8, 8), (1080, 1920)])
def test_server_conforms(shape):
    assert find_failed_rules(ApertureServer(MemoryDisplay(shape))) == []


def test_unchecked_show_fails_conformance():
    class UncheckedShowServer(ApertureServer):
        def _handle_show(self, payload):
            pass

    failed_rules = find_failed_rules(UncheckedShowServer(MemoryDisplay()))
    assert failed_rules == ["wrong content", "broken upload", "bad requests"]


def test_repeated_execution_fails_conformance():
    class RepeatingServer(ApertureServer):
        def _answer_request(self, request):
            reply = super()._answer_request(request)
            if self.wait_until_idle(0) and reply[3] == 0x80:
                self._last_request = b""
            return reply

    assert find_failed_rules(RepeatingServer(MemoryDisplay())) == ["repeats"]


def test_server_with_sequences_conforms():
    server = ApertureServer(DirectAperture(Bench.from_preset("aligned", sensor_shape=(32, 32))))
    assert server._identity.can_play_sequences and find_failed_rules(server) == []
