import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from instrument.devices.interfaces import SequenceTiming, TimedFrame
from instrument.devices.pairing import FramePairer, SequenceSchedule
from instrument.errors import DeviceError

TIMING = SequenceTiming(display_us=5400, dark_us=2600, marker_us=1000)


def pair_edges(schedule, edges_us):
    """Return {sequence index: position in `edges_us`} for the frames that are paired."""
    pairer = FramePairer(schedule)
    frames = [
        TimedFrame(np.array(position), 1234.5 + edge_us / 1e6, 0)
        for position, edge_us in enumerate(edges_us)
    ]
    return {index: int(pair.pixels) for frame in frames for index, pair in pairer.add_frame(frame)}


@settings(max_examples=200)
@given(
    pattern_count=st.integers(1, 9),
    round_count=st.none() | st.integers(1, 4),
    is_delivered=st.lists(st.booleans(), min_size=40, max_size=40),
    clock_error=st.floats(-1.5e-4, 1.5e-4),
)
def test_no_subset_of_frames_is_paired_with_wrong_pattern(
    pattern_count, round_count, is_delivered, clock_error
):
    schedule = SequenceSchedule(TIMING, pattern_count, round_count and round_count * pattern_count)
    indices = np.flatnonzero(is_delivered[: schedule.frame_count])
    jitter_us = np.random.default_rng(0).uniform(0, 40, len(indices))
    edges_us = np.array([schedule.compute_start_us(int(index)) for index in indices])
    for index, position in pair_edges(schedule, edges_us * (1 + clock_error) + jitter_us).items():
        assert index % pattern_count == indices[position] % pattern_count


@pytest.mark.parametrize(
    ("round_count", "delivered", "paired"),
    [
        (1, [0, 1, 2, 3], [0, 1, 2, 3]),
        (1, [0, 1, 3], []),
        (2, [0, 1, 3, 4, 5, 7], [0, 1, 3, 4, 5, 7]),
        (1, [1, 2], []),
        (None, [1, 2, 3], []),
        (None, [0, 1, 2, 3, 4], []),
        (None, [0, 1, 4, 5, 103], [0, 1, 4, 5, 103]),
    ],
)
def test_frames_are_released_only_when_unambiguous(round_count, delivered, paired):
    schedule = SequenceSchedule(TIMING, 4, round_count and 4 * round_count)
    assert list(pair_edges(schedule, map(schedule.compute_start_us, delivered))) == paired


@pytest.mark.parametrize("glitch_us", [-9000, -8000, -3000, 4000, 29_000])
def test_glitch_shifts_no_frame(glitch_us):
    schedule = SequenceSchedule(TIMING, 4, None)
    true_indices = {schedule.compute_start_us(index): index for index in range(16)}
    edges_us = sorted([*true_indices, glitch_us])
    pairs = pair_edges(schedule, edges_us)
    genuine = {index: edges_us[position] for index, position in pairs.items()}
    genuine = {index: edge_us for index, edge_us in genuine.items() if edge_us != glitch_us}
    assert len(genuine) >= 12
    assert all(index % 4 == true_indices[edge_us] % 4 for index, edge_us in genuine.items())


@pytest.mark.parametrize("displaced_index", range(10))
@pytest.mark.parametrize("displacement_us", [-1000, 1000, 7000])
def test_glitch_that_imitates_marker_pairs_no_frame_wrongly(displaced_index, displacement_us):
    schedule = SequenceSchedule(TIMING, 4, None)
    edges_us = [schedule.compute_start_us(index) for index in range(24)]
    edges_us[displaced_index] += displacement_us
    pairs = pair_edges(schedule, edges_us)
    assert len(pairs) >= 12
    assert all(index % 4 == position % 4 for index, position in pairs.items())


def test_phase_slip_stops_pairing_at_next_marker():
    schedule = SequenceSchedule(TIMING, 4, None)
    edges_us = [schedule.compute_start_us(index) + 8000 * (index >= 12) for index in range(80)]
    assert max(pair_edges(schedule, edges_us[:30]).values()) < 13
    with pytest.raises(DeviceError, match="time stamps do not fit"):
        pair_edges(schedule, edges_us)


@pytest.mark.parametrize("period_us", [0, 8000, 8500])
def test_other_trigger_source_raises(period_us):
    with pytest.raises(DeviceError, match=r"time stamps do not fit.*8 ms"):
        pair_edges(SequenceSchedule(TIMING, 4, None), period_us * np.arange(80))
