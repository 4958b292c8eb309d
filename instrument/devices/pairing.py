"""Pairs triggered frames with the patterns of a sequence by their time stamps.

A camera ignores an early trigger without an error, so a frame's position in the stream does not
identify its pattern. The interval after the first pattern of each round is longer than the others
(`SequenceTiming.marker_us`). The pairer keeps one hypothesis for each pattern that the first frame
could show, and discards those that the measured intervals contradict. One glitch can imitate the
marker, so the remaining hypothesis must be confirmed by later frames alone, or by the complete
count of a finite run, before any frame is released. An off-schedule frame revokes the confirmation.
"""

from dataclasses import dataclass

from instrument.devices.interfaces import SequenceTiming, TimedFrame
from instrument.errors import DeviceError

JITTER_TOLERANCE_US = 100.0
CLOCK_TOLERANCE = 2e-4
"""The maximum relative difference between the camera's and the aperture's clock rates."""

_MAX_REJECTION_COUNT = 12


@dataclass(frozen=True)
class SequenceSchedule:
    """The trigger times of `pattern_count` patterns, for `frame_count` frames or endlessly."""

    timing: SequenceTiming
    pattern_count: int
    frame_count: int | None

    @property
    def round_us(self) -> int:
        """The duration of one round."""
        return self.pattern_count * self.timing.period_us + self.timing.marker_us

    def compute_start_us(self, index: int) -> int:
        """Return the time of the trigger edge `index`, relative to edge 0."""
        marker_count = -(-index // self.pattern_count)
        return index * self.timing.period_us + marker_count * self.timing.marker_us

    def match_interval(self, previous_index: int, interval_us: float) -> int | None:
        """Return the index of the edge `interval_us` after `previous_index`, if there is one."""
        time_us = self.compute_start_us(previous_index) + interval_us
        tolerance_us = JITTER_TOLERANCE_US + CLOCK_TOLERANCE * abs(interval_us)
        round_index, within_us = divmod(time_us + tolerance_us, self.round_us)
        pattern_index = max(0, (within_us - self.timing.marker_us) // self.timing.period_us)
        index = int(round_index * self.pattern_count + pattern_index)
        if abs(self.compute_start_us(index) - time_us) > tolerance_us:
            return None
        return index if self.frame_count is None or index < self.frame_count else None


class FramePairer:
    """Assigns sequence indices to the frames of one run of `schedule`."""

    def __init__(self, schedule: SequenceSchedule) -> None:
        self._schedule = schedule
        self._pending: list[TimedFrame] = []
        self._timestamp_s = 0.0
        """The time stamp of the last frame that was not rejected."""
        self._hypotheses: list[list[int]] = []
        """Under each hypothesis, the sequence indices of the pending frames or of the last one."""
        self._confirmation: list[int] = []
        """The last frame's possible indices, by the frames since the confirmation began."""
        self._has_released = self._is_confirmed = False
        self._rejection_count = self._lost_count = 0

    def add_frame(self, frame: TimedFrame) -> list[tuple[int, TimedFrame]]:
        """Add the next frame, and return the (sequence index, frame) pairs that are now proven.

        A frame that is off the schedule, as after a glitch on the wire, is never returned.
        Raises `DeviceError` if the time stamps persistently contradict the schedule.
        """
        self._lost_count += frame.lost_count
        survivors = [
            [*indices, index]
            for indices in self._hypotheses
            if (index := self._match_frame(indices[-1], frame)) is not None
        ]
        if survivors:
            if len(self._hypotheses) == 1 and not self._is_confirmed:
                self._advance_confirmation(frame)
            self._accept_frame(frame, survivors)
        else:
            self._rejection_count += bool(self._hypotheses)
            self._is_confirmed, self._confirmation = False, []
            if not self._has_released:  # this frame or an earlier one is spurious
                self._pending = []
                self._accept_frame(frame, [[index] for index in self._list_first_indices()])
        if self._is_confirmed or len(self._pending) == self._schedule.frame_count:
            return self._release_frames()
        max_pending_count = 8 * self._schedule.pattern_count + 32
        if self._rejection_count >= _MAX_REJECTION_COUNT or len(self._pending) > max_pending_count:
            raise DeviceError(
                "The camera's time stamps do not fit the aperture's trigger period of "
                f"{self._schedule.timing.period_us / 1000:g} ms, so its frames cannot be paired "
                "with masks. Check that only the aperture drives the trigger line and that the "
                "grounds are connected, or remove the key trigger from the rig file."
            )
        return []

    def _match_frame(self, previous_index: int, frame: TimedFrame) -> int | None:
        """Return the index of `frame` if the last accepted frame has `previous_index`."""
        interval_us = (frame.timestamp_s - self._timestamp_s) * 1e6
        index = self._schedule.match_interval(previous_index, interval_us)
        return index if index is not None and index > previous_index + frame.lost_count else None

    def _list_first_indices(self) -> range:
        """Return one index for each pattern, from the lowest that the lost frames allow."""
        stop = self._lost_count + self._schedule.pattern_count
        return range(self._lost_count, min(stop, self._schedule.frame_count or stop))

    def _advance_confirmation(self, frame: TimedFrame) -> None:
        if self._confirmation:
            matches = (self._match_frame(index, frame) for index in self._confirmation)
            self._confirmation = [index for index in matches if index is not None]
        else:
            self._confirmation = list(range(self._schedule.pattern_count))
        self._is_confirmed = len(self._confirmation) == 1

    def _accept_frame(self, frame: TimedFrame, hypotheses: list[list[int]]) -> None:
        self._hypotheses, self._timestamp_s = hypotheses, frame.timestamp_s
        if hypotheses:
            self._pending.append(frame)

    def _release_frames(self) -> list[tuple[int, TimedFrame]]:
        (indices,) = self._hypotheses
        pairs = list(zip(indices[-len(self._pending) :], self._pending, strict=True))
        self._pending, self._hypotheses = [], [indices[-1:]]
        self._has_released, self._rejection_count = True, 0
        return pairs
