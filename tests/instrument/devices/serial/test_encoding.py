import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from instrument.devices.serial import coding
from instrument.devices.serial.framing import MAX_FRAME_BYTES, Deframer, encode_frame
from instrument.devices.serial.messages import HEADER, Command, Status
from instrument.devices.serial.server import ApertureServer
from instrument.simulator.bench import Bench
from instrument.simulator.direct import DirectAperture
from tests.support.apertures import MemoryDisplay, generate_patterns

control_bytes = st.lists(st.sampled_from(b"\xc0\xdb\xdc\xdd\x00\x01"), min_size=1).map(bytes)
patterns = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=20))


@given(st.binary(), control_bytes, st.integers(1, 9))
def test_frame_round_trips_after_noise_in_any_chunks(noise, body, size):
    encoded, deframer = noise + encode_frame(body), Deframer()
    bodies = [
        b
        for offset in range(0, len(encoded), size)
        for b in deframer.extract_bodies(encoded[offset : offset + size])
    ]
    assert [b for b in bodies if b] == [body]


@given(control_bytes, st.data())
def test_flipped_bit_never_gives_another_body(body, data):
    encoded = bytearray(encode_frame(body))
    encoded[data.draw(st.integers(0, len(encoded) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    assert set(Deframer().extract_bodies(bytes(encoded))) <= {None, body}


def test_oversized_frame_is_dropped():
    deframer = Deframer()
    assert deframer.extract_bodies(encode_frame(bytes(2 * MAX_FRAME_BYTES))[:-1]) == []
    assert deframer.extract_bodies(encode_frame(b"x")) == [None, b"x"]


@given(patterns, st.booleans())
def test_patterns_round_trip(pattern, deflate):
    coded = coding.encode_pattern(pattern, deflate=deflate)
    assert len(coded) <= coding.compute_max_bytes(pattern.shape)
    assert np.array_equal(coding.decode_pattern(coded, pattern.shape), pattern)


def test_coded_size_depends_on_cells():
    mirrors = np.zeros((1080, 1920), bool)
    mirrors[28:1052, 448:1472] = generate_patterns(1, (256, 256))[0].repeat(4, 0).repeat(4, 1)
    assert len(coding.encode_pattern(mirrors, deflate=False)) < 9000


@given(patterns, st.integers(0, 60), st.binary(max_size=4))
def test_damaged_pattern_is_rejected_or_has_right_shape(pattern, offset, noise):
    coded = coding.encode_pattern(pattern, deflate=True)
    with suppress(ValueError):
        damaged = coding.decode_pattern(coded[:offset] + noise + coded[offset + 2 :], pattern.shape)
        assert damaged.shape == pattern.shape


def test_inflation_is_bounded_by_pattern_size():
    with pytest.raises(ValueError, match="wrong length"):
        coding.decode_pattern(coding.DEFLATED + zlib.compress(bytes(10**6)), (8, 8))


@given(st.lists(st.tuples(st.sampled_from(Command), st.binary(max_size=20))))
def test_server_answers_any_request_once(requests):
    server = ApertureServer(DirectAperture(Bench.from_preset("aligned", sensor_shape=(8, 8))))
    for sequence, (command, payload) in enumerate(requests):
        encoded = encode_frame(HEADER.pack(1, sequence, command) + payload)
        (reply,) = Deframer().extract_bodies(server.handle_bytes(encoded))
        server.wait_until_idle()
        assert HEADER.unpack_from(reply)[1] == sequence
        assert HEADER.unpack_from(reply)[2] in set(Status) - {Status.DISPLAY_FAILED}


def test_documented_exchange_matches_server(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/protocol.md").read_text(encoding="utf-8")
    lines = [line.split(maxsplit=1) for line in manual.splitlines() if line[:2] in ("> ", "< ")]
    display = MemoryDisplay((4, 8))
    server = ApertureServer(display)
    assert len(lines) == 6
    for (_, request), (_, reply) in zip(lines[::2], lines[1::2], strict=True):
        answer = server.handle_bytes(bytes.fromhex(request))
        server.wait_until_idle()
        assert bytes.fromhex(reply) in (answer, server.handle_bytes(bytes.fromhex(request)))
    assert np.array_equal(display.pattern, np.eye(2, dtype=bool).repeat(2, 0).repeat(4, 1))
