"""Hardware-triggered acquisition: the aperture plays stored patterns and triggers the camera."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from threading import Event
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from instrument.core.diagnostic import Diagnostic
from instrument.devices.interfaces import (
    Aperture,
    Camera,
    Pattern,
    SequenceAperture,
    SequenceTiming,
    TimedFrame,
    TriggeredCamera,
    TriggerLimits,
)
from instrument.devices.pairing import CLOCK_TOLERANCE, FramePairer, SequenceSchedule
from instrument.devices.patterns import generate_random_pattern
from instrument.errors import CancelledError, DeviceError, InstrumentError

logger = logging.getLogger(__name__)

GapCause = Literal["trigger ignored", "lost on the link", "not paired", "no frame received"]

IDLE_TIMEOUT_S = 1.0
"""A stream fails if no frame arrives for this time plus three periods."""
MAX_BURST_ATTEMPTS = 8

_GUARD_US = 200  # between a switch of the mirrors and the exposure, on each side
_MIN_DARK_US = 200
_MIN_MARKER_US = 1000
_PERIOD_MARGIN = 1.05
_POLL_S = 0.1
_BUFFER_DURATION_S = 1.0
_MAX_BUFFER_BYTES = 160_000_000  # below the USB memory limit that `doctor` requires
_MAX_ATOMIC_BURST_LENGTH = 8
_MAX_EMPTY_ATTEMPTS = 3
_MAX_CLOCK_ERROR_S = 0.05
_WIRE_REMEDY = (
    "Connect the aperture's trigger output to that camera input, and connect their grounds "
    "(see docs/hardware.md), or remove the key trigger from the rig file."
)


class NoTriggerError(DeviceError):
    """The aperture is playing a sequence, but the camera delivers no frames."""

    def __init__(self, trigger_line: str | None) -> None:
        super().__init__(f"The camera receives no triggers on {trigger_line}. {_WIRE_REMEDY}")


@dataclass(frozen=True, eq=False)
class PairedFrame:
    """A frame whose time stamp proves that it was exposed through `patterns[pattern_index]`."""

    sequence_index: int
    pattern_index: int
    pixels: NDArray[np.uint16]
    time_utc: datetime
    """The start of the exposure."""


@dataclass(frozen=True)
class FrameGap:
    """`frame_count` consecutive triggers, from `sequence_index` on, that gave no usable frame."""

    sequence_index: int
    frame_count: int
    cause: GapCause
    time_utc: datetime
    """When the gap was detected."""


def is_triggered(camera: Camera) -> bool:
    """Return whether the rig file wires an input of `camera` to the aperture."""
    return getattr(camera, "trigger_line", None) is not None


def require_sequence_support(aperture: Aperture) -> SequenceAperture:
    """Return `aperture`, or raise `InstrumentError` if it cannot play stored sequences."""
    if not isinstance(aperture, SequenceAperture) or not aperture.max_sequence_length:
        raise InstrumentError(
            f"The rig file sets the camera's trigger, but the aperture ({aperture.info.model}) "
            "cannot play stored sequences. Remove the key trigger from the [camera] table."
        )
    return aperture


def compute_sequence_timing(
    limits: TriggerLimits, delay_us: float, min_period_s: float = 0.0
) -> SequenceTiming:
    """Return the fastest schedule in which each exposure lies inside its pattern's display time.

    The camera exposes `delay_us` after each edge. The period is at least `min_period_s`.
    """
    display_us = math.ceil(delay_us + limits.exposure_span_us + _GUARD_US)
    period_us = max(
        display_us + _MIN_DARK_US,
        math.ceil(delay_us + _PERIOD_MARGIN * limits.min_period_us),
        math.ceil(min_period_s * 1e6),
    )
    return SequenceTiming(display_us, period_us - display_us, max(_MIN_MARKER_US, period_us // 50))


class TriggeredStream:
    """One run of a stored sequence: a context manager that iterates over frames and gaps.

    `patterns` are played `round_count` times, or endlessly if it is None. Each exposure starts
    `settle_s` after its pattern. The period follows from the camera's current settings, and is at
    least `min_period_s`. Events are in order, and cover each sequence index exactly once.

    Iteration raises `NoTriggerError` if frames stop arriving, `DeviceError` if a device fails or
    the time stamps contradict the schedule, and `CancelledError` once `cancel` is set.
    """

    def __init__(
        self,
        camera: Camera,
        aperture: Aperture,
        patterns: Sequence[Pattern],
        settle_s: float = 0.0,
        round_count: int | None = None,
        min_period_s: float = 0.0,
        cancel: Event | None = None,
    ) -> None:
        if not isinstance(camera, TriggeredCamera) or camera.trigger_line is None:
            raise InstrumentError("The rig file's [camera] table has no key trigger.")
        self._camera, self._aperture = camera, require_sequence_support(aperture)
        if not 0 < len(patterns) <= self._aperture.max_sequence_length:
            raise InstrumentError(
                f"The aperture plays sequences of 1 to {self._aperture.max_sequence_length} "
                f"patterns, not {len(patterns)}. Reduce `shots` or `average`."
            )
        if round_count is not None and round_count < 1:
            raise ValueError(f"round_count must be at least 1 or None, got {round_count}.")
        self._patterns, self._round_count, self._cancel = patterns, round_count, cancel
        self._delay_us = settle_s * 1e6 + _GUARD_US
        limits = camera.get_trigger_limits()
        timing = compute_sequence_timing(limits, self._delay_us, min_period_s)
        frame_count = None if round_count is None else round_count * len(patterns)
        self._schedule = SequenceSchedule(timing, len(patterns), frame_count)
        self.period_s = self._schedule.round_us / len(patterns) / 1e6
        """The mean interval between frames."""
        self._exposure_span_s = limits.exposure_span_us / 1e6
        self._clock_offset_s = math.inf
        self._exit_stack = ExitStack()
        self._events = self._generate_events()

    def __enter__(self) -> Self:
        frame_bytes = 2 * math.prod(self._camera.info.shape)
        buffer_count = min(
            max(len(self._patterns), math.ceil(_BUFFER_DURATION_S / self.period_s)),
            self._schedule.frame_count or math.inf,
            _MAX_BUFFER_BYTES // frame_bytes,
        )
        logger.debug("Starting a sequence: %s", self._schedule)
        with ExitStack() as stack:
            self._aperture.load_sequence(self._patterns, self._schedule.timing)
            stack.callback(_ignore_device_failure, self._camera.disarm_trigger)
            self._camera.arm_trigger(self._delay_us, max(2, int(buffer_count)))
            stack.callback(_ignore_device_failure, self._aperture.stop_sequence)
            self._aperture.start_sequence(self._round_count)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit_stack.close()

    def __iter__(self) -> Iterator[PairedFrame | FrameGap]:
        return self._events

    def _generate_events(self) -> Iterator[PairedFrame | FrameGap]:
        pairer, frame_count = FramePairer(self._schedule), self._schedule.frame_count
        timeout_s = IDLE_TIMEOUT_S + 3 * self.period_s
        next_index = unpaired_count = 0
        while next_index != frame_count:
            frame = self._wait_for_frame(timeout_s)
            if frame is None:
                self._aperture.stop_sequence()  # raises if the aperture is the cause
                missing_count = math.inf if frame_count is None else frame_count - next_index
                if missing_count > max(len(self._patterns), timeout_s / self.period_s):
                    raise NoTriggerError(self._camera.trigger_line)
                cause: GapCause = "not paired" if unpaired_count else "no frame received"
                yield _create_gap(next_index, int(missing_count), cause)
                return
            pairs = pairer.add_frame(frame)
            unpaired_count += 1 - len(pairs)
            for index, paired in pairs:
                if index > next_index:
                    cause = "not paired" if unpaired_count else "trigger ignored"
                    cause = "lost on the link" if paired.lost_count else cause
                    yield _create_gap(next_index, index - next_index, cause)
                time_utc = datetime.fromtimestamp(paired.timestamp_s + self._clock_offset_s, UTC)
                yield PairedFrame(index, index % len(self._patterns), paired.pixels, time_utc)
                next_index = index + 1
            unpaired_count = 0 if pairs else unpaired_count

    def _wait_for_frame(self, timeout_s: float) -> TimedFrame | None:
        start_s = time.monotonic()
        for _ in range(math.ceil(timeout_s / _POLL_S)):
            if self._cancel is not None and self._cancel.is_set():
                raise CancelledError
            if (frame := self._camera.retrieve_frame(_POLL_S)) is not None:
                was_queued = time.monotonic() - start_s < self.period_s / 2
                self._update_clock_offset(frame, was_queued)
                return frame
        return None

    def _update_clock_offset(self, frame: TimedFrame, was_queued: bool) -> None:
        """Track the host's clock minus the camera's, from the frame with the least latency."""
        upper_bound_s = time.time() - self._exposure_span_s - frame.timestamp_s
        if not was_queued and upper_bound_s > self._clock_offset_s + _MAX_CLOCK_ERROR_S:
            self._clock_offset_s = upper_bound_s
        drifted_s = self._clock_offset_s + CLOCK_TOLERANCE * self.period_s
        self._clock_offset_s = min(drifted_s, upper_bound_s)


def acquire_sequence(
    camera: Camera,
    aperture: Aperture,
    patterns: Sequence[Pattern],
    settle_s: float = 0.0,
    cancel: Event | None = None,
    on_retry: Callable[[str], None] | None = None,
) -> list[PairedFrame]:
    """Acquire one frame for each of any number of `patterns`, in finite bursts.

    An incomplete burst is played again, and `on_retry` receives the reason. Up to eight patterns
    are one measurement of a scene that may move, so all their frames come from the same attempt.
    A longer burst keeps the frames that earlier attempts proved.

    Raises `DeviceError` if a burst is still incomplete after `MAX_BURST_ATTEMPTS`, and otherwise
    as `TriggeredStream` does.
    """
    burst_length = require_sequence_support(aperture).max_sequence_length
    frames: list[PairedFrame] = []
    for first_index in range(0, len(patterns), burst_length):
        burst = patterns[first_index : first_index + burst_length]
        frames += [
            PairedFrame(index, index, frame.pixels, frame.time_utc)
            for index, frame in enumerate(
                _acquire_burst(camera, aperture, burst, settle_s, cancel, on_retry), first_index
            )
        ]
    return frames


def diagnose_trigger_wire(camera: Camera, aperture: Aperture) -> Diagnostic:
    """Play a short sequence, and check that each edge gives one frame on schedule.

    The check needs no light. It uses the camera's current exposure.
    """
    rng = np.random.default_rng(0)
    patterns = [generate_random_pattern(aperture.info.shape, 8, rng) for _ in range(2)]
    try:
        patterns = patterns[: require_sequence_support(aperture).max_sequence_length]
        with TriggeredStream(camera, aperture, patterns, round_count=8) as stream:
            gaps = [event for event in stream if isinstance(event, FrameGap)]
        line, trigger_count = getattr(camera, "trigger_line", None), 8 * len(patterns)
        if gaps and (gaps[0].frame_count, gaps[0].cause) == (trigger_count, "no frame received"):
            raise NoTriggerError(line)
    except InstrumentError as error:
        detail, _, remedy = str(error).partition(". ")
        return Diagnostic("Trigger wire", "problem", f"{detail}.", remedy)
    paired_count = trigger_count - sum(gap.frame_count for gap in gaps)
    detail = (
        f"{paired_count} of {trigger_count} triggers on {line} gave a frame on schedule, "
        f"at {1 / stream.period_s:.0f} frames/s."
    )
    if not gaps:
        return Diagnostic("Trigger wire", "ok", detail)
    if any(gap.cause == "lost on the link" for gap in gaps):
        remedy = "Frames are lost on the camera's link. Check its cable, or read a smaller region."
        return Diagnostic("Trigger wire", "problem", detail, remedy)
    return Diagnostic("Trigger wire", "problem", detail, _WIRE_REMEDY)


def _acquire_burst(
    camera: Camera,
    aperture: Aperture,
    patterns: Sequence[Pattern],
    settle_s: float,
    cancel: Event | None,
    on_retry: Callable[[str], None] | None,
) -> list[PairedFrame]:
    frames: dict[int, PairedFrame] = {}
    empty_count = 0
    is_atomic = len(patterns) <= _MAX_ATOMIC_BURST_LENGTH
    for attempt in range(1, MAX_BURST_ATTEMPTS + 1):
        # A second round confirms the pairing of a single frame, or of an incomplete round.
        round_count = 2 if len(patterns) == 1 or (attempt > 1 and not is_atomic) else 1
        stream = TriggeredStream(camera, aperture, patterns, settle_s, round_count, cancel=cancel)
        with stream:
            events = list(stream)
        if is_atomic:
            frames.clear()
        frames |= {event.pattern_index: event for event in events if isinstance(event, PairedFrame)}
        if len(frames) == len(patterns):
            return [frames[index] for index in range(len(patterns))]
        gap = next(event for event in events if isinstance(event, FrameGap))
        is_empty = len(events) == 1 and gap.cause == "no frame received"
        empty_count = empty_count + 1 if is_empty else 0
        if empty_count == _MAX_EMPTY_ATTEMPTS:
            raise NoTriggerError(getattr(camera, "trigger_line", None))
        if on_retry and attempt < MAX_BURST_ATTEMPTS:
            on_retry(f"A triggered sequence was incomplete ({gap.cause}), so it was played again.")
    raise DeviceError(
        f"A sequence of {len(patterns)} patterns was incomplete in each of {MAX_BURST_ATTEMPTS} "
        f"attempts ({gap.cause}). Check the trigger wire and the camera's cable with "
        "`instrument doctor`."
    )


def _create_gap(sequence_index: int, frame_count: int, cause: GapCause) -> FrameGap:
    logger.warning("%d frames missing from index %d: %s", frame_count, sequence_index, cause)
    return FrameGap(sequence_index, frame_count, cause, datetime.now(UTC))


def _ignore_device_failure(command: Callable[[], None]) -> None:
    """Run a clean-up command. A device that has failed reports it at its next use."""
    with suppress(DeviceError, CancelledError):
        command()
