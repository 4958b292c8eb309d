"""The trigger wire between the aperture and the camera, and the sequence that drives it."""

import bisect
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from instrument.devices.interfaces import Pattern


@dataclass(frozen=True, eq=False)
class SequenceEntry:
    """One pattern of a stored sequence. The trigger output is high for `display_s`."""

    pattern: Pattern
    display_s: float
    dark_s: float


class Playback:
    """One run of `entries`, repeated until `display_count` patterns have been shown, or endlessly.

    Times are in seconds from the start of the run.
    """

    def __init__(self, entries: Sequence[SequenceEntry], display_count: int | None) -> None:
        self.entries, self.display_count = entries, display_count
        self.start_s = time.perf_counter()
        """The start of the run on the host's clock."""
        durations_s = (entry.display_s + entry.dark_s for entry in entries)
        *self._offsets_s, self._round_s = itertools.accumulate(durations_s, initial=0.0)

    def get_entry(self, index: int) -> SequenceEntry:
        """Return the entry that is displayed as number `index`."""
        return self.entries[index % len(self.entries)]

    def compute_start_s(self, index: int) -> float:
        """Return the time at which pattern `index` appears, or infinity if it never does."""
        if self.display_count is not None and index >= self.display_count:
            return np.inf
        round_index, entry_index = divmod(index, len(self.entries))
        return round_index * self._round_s + self._offsets_s[entry_index]

    def find_index(self, time_s: float) -> int:
        """Return the index of the last pattern that appears at or before `time_s`."""
        round_index, within_s = divmod(time_s, self._round_s)
        return int(round_index) * len(self.entries) + bisect.bisect(self._offsets_s, within_s) - 1

    def has_rising_edge(self, index: int) -> bool:
        """Return whether pattern `index` starts with an edge: with no dark time there is none."""
        return index == 0 or self.get_entry(index - 1).dark_s > 0

    def is_finished(self) -> bool:
        """Return whether a finite run has ended on the host's clock."""
        if self.display_count is None:
            return False
        return self.find_index(time.perf_counter() - self.start_s) >= self.display_count

    def compute_exposure_weights(
        self, start_s: float, duration_s: float, settle_s: float
    ) -> Iterator[tuple[Pattern, float]]:
        """Yield each pattern that an exposure overlaps, with its fraction of the exposure.

        A pattern's contrast rises linearly over `settle_s`. The remainder sees all mirrors off.
        """

        def integrate_contrast(elapsed_s: float) -> float:
            ramp_s = min(elapsed_s, settle_s)
            return elapsed_s - ramp_s + (ramp_s**2 / 2 / settle_s if settle_s else 0)

        for index in itertools.count(self.find_index(start_s)):
            entry, offset_s = self.get_entry(index), start_s - self.compute_start_s(index)
            if offset_s + duration_s <= 0:
                return
            first_s, last_s = np.clip([offset_s, offset_s + duration_s], 0, entry.display_s)
            if last_s > first_s:
                weight = (integrate_contrast(last_s) - integrate_contrast(first_s)) / duration_s
                yield entry.pattern, float(weight)


@dataclass
class TriggerWire:
    """The wire and its faults. Any thread may set a fault at any time."""

    playback: Playback | None = None
    """The run that the aperture is playing."""
    line: str | None = None
    """The camera input that the wire is attached to. None is whichever the camera selects."""
    connected: bool = True
    """Clear it to pull the cable. An open GPIO input reads high, which gives one last edge."""
    ignored_triggers: int = 0
    """The camera ignores this many of the next triggers."""
    lost_frames: int = 0
    """This many of the next frames are exposed, and lost on the camera's link."""
    glitches: int = 0
    """This many of the next edges are displaced to a random time within their period."""
    ignore_probability: float = 0.0
    loss_probability: float = 0.0
    glitch_probability: float = 0.0
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def draw_ignored_trigger(self) -> bool:
        """Return whether the camera ignores the next trigger."""
        is_forced, self.ignored_triggers = (
            self.ignored_triggers > 0,
            max(0, self.ignored_triggers - 1),
        )
        return is_forced or self.rng.random() < self.ignore_probability

    def draw_lost_frame(self) -> bool:
        """Return whether the next frame is lost on the link."""
        is_forced, self.lost_frames = self.lost_frames > 0, max(0, self.lost_frames - 1)
        return is_forced or self.rng.random() < self.loss_probability

    def draw_glitch(self) -> bool:
        """Return whether the next edge is displaced."""
        is_forced, self.glitches = self.glitches > 0, max(0, self.glitches - 1)
        return is_forced or self.rng.random() < self.glitch_probability
