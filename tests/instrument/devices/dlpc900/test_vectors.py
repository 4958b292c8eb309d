"""The examples of TI's programmer's guide, DLPU018."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from instrument.devices.dlpc900 import commands, image
from instrument.devices.dlpc900.commands import Dlpc900Command
from instrument.devices.dlpc900.link import HidLink
from instrument.devices.patterns import generate_random_pattern
from instrument.simulator.dlpc900 import decoder

parse_hex = bytes.fromhex
END = parse_hex("00 01 00")


def parse_pixels(*rows):
    return np.array(
        [[int.from_bytes(parse_hex(p), "little") for p in row] for row in rows], np.uint32
    )


def test_read_request_matches_guide():
    written = []

    class CannedReplyDevice:
        def write(self, report):
            written.append(report)
            return len(report)

        def read(self, size, timeout_ms):
            return list(parse_hex("C0 11 06 00 FF 01 FF 01 FF 01").ljust(size, b"\0"))

    link = HidLink(CannedReplyDevice())
    link._sequence = 0x10
    assert link.read_register(0x1100, 6) == parse_hex("FF 01 FF 01 FF 01")
    assert written == [parse_hex("00 C0 11 02 00 00 11").ljust(65, b"\0")]


def test_write_request_matches_guide():
    (report,) = commands.encode_reports(0, 0x12, 0x1100, parse_hex("FF 01 FF 01 FF 01"))
    assert report == parse_hex("00 00 12 08 00 00 11 FF 01 FF 01 FF 01").ljust(65, b"\0")


def test_table_entries_match_guide():
    red = commands.encode_entry(0, 200, 0, 0, leds=1, clear=True)
    green = commands.encode_entry(1, 400, 0, 1, depth=2, leds=2, clear=True)
    assert red == parse_hex("00 00 C8 00 00 11 00 00 00 00 00 00")
    assert green == parse_hex("01 00 90 01 00 23 00 00 00 00 00 08")
    timed = commands.encode_entry(0, 20_000, 0, 0, dark_us=30_000, clear=True)
    assert timed == parse_hex("00 00 20 4E 00 71 30 75 00 00 00 00")
    assert commands.encode_table(2, 2) == parse_hex("02 00 02 00 00 00")
    assert commands.encode_table(2) == parse_hex("02 00 00 00 00 00")


def test_image_chunks_match_guide():
    begin, *chunks = commands.encode_image_upload(0, bytes(6057))
    assert begin == (Dlpc900Command.BEGIN_IMAGE, parse_hex("00 00 A9 17 00 00"))
    assert [data[:2] for _, data in chunks] == [parse_hex("F8 01")] * 12 + [parse_hex("09 00")]
    assert len(list(commands.encode_reports(0, 0, *chunks[0]))) == 8


@pytest.mark.parametrize(
    ("rows", "coded"),
    [
        ([["040506"] * 3], "03 040506"),
        ([["040506", "070809", "0A0B0C"]], "00 03 040506 070809 0A0B0C"),
        ([["040506"] * 0x1234], "B4 24 040506"),
        ([["040506"] * 130], "82 01 040506"),
        ([["000001"] * 3 + ["000000"]] * 2, "03 000001 01 000000 00 01 04"),
    ],
)
def test_run_length_coding_matches_guide(rows, coded):
    assert image.compress_pixels(parse_pixels(*rows)) == parse_hex(coded) + END
    expanded = decoder.decode_runs(parse_hex(coded) + END, len(rows), len(rows[0]))
    assert expanded.tobytes() == parse_hex("".join(pixel for row in rows for pixel in row))


def test_header_counts_data_and_padding_only():
    file = image.encode_image([np.ones((2, 4), bool)])
    header = parse_hex("53706C64 0400 0200 0C000000") + b"\xff" * 8 + parse_hex("00000000 00 02 01")
    assert file == header + bytes(21) + parse_hex("04 010101 00 01 04") + END + bytes(2)


@given(
    arrays(np.uint32, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 2)),
    st.sampled_from([(1, 1), (1, 130), (20, 1), (3, 2)]),
    st.sampled_from([1, 70]),
)
def test_any_image_round_trips(values, cell, tiles):
    values = np.tile(values.repeat(cell[0], 0).repeat(cell[1], 1), tiles if cell[1] < 9 else 1)
    expanded = decoder.decode_runs(
        image.compress_pixels(values * np.uint32(0x030201)), *values.shape
    )
    assert np.array_equal(expanded, values[..., None] * [1, 2, 3])


@pytest.mark.parametrize(("count", "cells"), [(1, 256), (3, 700), (8, 1920)])
def test_full_size_masks_round_trip(count, cells):
    rng = np.random.default_rng(cells)
    masks = [generate_random_pattern((1080, 1920), cells, rng) for _ in range(count)]
    planes = decoder.decode_image(image.encode_image(masks))[..., 2]
    assert all(np.array_equal(planes >> plane & 1, mask) for plane, mask in enumerate(masks))


@pytest.mark.parametrize(
    "coded",
    [
        "03 040506 01 040506 00 01 00",  # a run crosses a row's end
        "02 040506 02 040506",  # no end
        "02 040506 00 01 00",  # a row is missing
        "00 01 02 02 040506 00 01 00",  # nothing above to copy
        "01 040506 00 00 01 040506 02 040506 00 01 00",  # an early end of row
    ],
)
def test_decoder_rejects_malformed_data(coded):
    with pytest.raises(ValueError):
        decoder.decode_runs(parse_hex(coded), 2, 2)
