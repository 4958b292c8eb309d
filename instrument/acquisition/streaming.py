"""An endless hardware-triggered stream of checked shots, with the stored masks cycling."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import count

from instrument.acquisition.acquirer import Acquirer
from instrument.core.measurement import Shot
from instrument.devices.triggering import (
    FrameGap,
    PairedFrame,
    TriggeredStream,
    require_sequence_support,
)


@dataclass(frozen=True)
class StreamedShot:
    """A shot of round `round_index`. Each round shows every mask once, in order."""

    round_index: int
    shot: Shot


@dataclass(frozen=True)
class StreamGap:
    """An interruption of the stream. `frame_count` is None if the triggers were stopped."""

    cause: str
    frame_count: int | None = None


def can_stream_triggered(acquirer: Acquirer) -> bool:
    """Return whether the rig is wired and its aperture can store a whole round of the masks."""
    if not acquirer.uses_trigger:
        return False
    max_length = require_sequence_support(acquirer.rig.aperture).max_sequence_length
    return acquirer.shot_count * acquirer.plan.average <= max_length


def stream_shots(
    acquirer: Acquirer, min_period_s: float = 0.0
) -> Generator[StreamedShot | StreamGap, None, None]:
    """Yield shots at least `min_period_s` apart, and a gap for every missing frame.

    A shot's mask is established by its time stamps, and checked optically. The stream restarts
    when automatic exposure changes. Close the generator to stop the triggers. Raises
    `DeviceError` or `CancelledError`.
    """
    rig, round_indices = acquirer.rig, count()
    acquirer.predict_stored_masks()
    while True:
        with TriggeredStream(
            rig.camera,
            rig.aperture,
            acquirer.prepare_sequence(),
            acquirer.settle_s,
            min_period_s=min_period_s / acquirer.plan.average,
            cancel=acquirer.cancel,
        ) as stream:
            yield from _stream_until_light_changes(acquirer, stream, round_indices)
        acquirer.adjust_exposure(acquirer.settings.exposure_us)
        yield StreamGap("The triggers paused while the exposure followed the light.")


def _stream_until_light_changes(
    acquirer: Acquirer, stream: TriggeredStream, round_indices: Iterator[int]
) -> Iterator[StreamedShot | StreamGap]:
    average_count = acquirer.plan.average
    frames: list[PairedFrame] = []
    stream_round, round_index = None, 0
    for event in stream:
        if isinstance(event, FrameGap):
            frames = []
            cause = f"{event.frame_count} triggered frames are missing: {event.cause}."
            yield StreamGap(cause, event.frame_count)
            continue
        mask_index, repeat_index = divmod(event.pattern_index, average_count)
        if repeat_index != len(frames):  # the rest of a mean that lost a frame
            continue
        frames.append(event)
        if len(frames) < average_count:
            continue
        shot, frames = acquirer.build_triggered_shot(frames, mask_index), []
        is_first_round = stream_round is None
        if (frame_round := event.sequence_index - event.pattern_index) != stream_round:
            stream_round, round_index = frame_round, next(round_indices)
            if mask_index == 0 and not is_first_round and acquirer.needs_new_exposure(shot):
                return
        yield StreamedShot(round_index, shot)
