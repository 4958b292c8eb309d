"""The requirements on every driver, as pytest classes for its author to inherit from.

A subclass supplies these fixtures:
- `CameraContract`: an open `camera`, and `illuminate(fraction)`, which lights the sensor evenly.
- `ApertureContract`: an open `aperture`, and `shown()`, which returns the displayed pattern.
- `TriggerContract`: a `camera` wired to an `aperture`, and `observe(frame)`.

`observe` returns the pattern through which a frame was exposed.
"""

from collections.abc import Callable
from itertools import islice

import numpy as np
import pytest
from numpy.typing import NDArray

from instrument.devices.interfaces import Aperture, Camera, Pattern, SequenceTiming, TriggeredCamera
from instrument.devices.patterns import generate_random_pattern
from instrument.devices.triggering import (
    PairedFrame,
    TriggeredStream,
    acquire_sequence,
    diagnose_trigger_wire,
    require_sequence_support,
)
from instrument.errors import DeviceError, InstrumentError

Illuminate = Callable[[float], None]
Shown = Callable[[], Pattern]
Observe = Callable[[NDArray[np.uint16]], Pattern]


class CameraContract:
    """The tests of a `Camera`."""

    def test_frames_match_info(self, camera: Camera, illuminate: Illuminate) -> None:
        """Check a frame's dtype, shape and saturation level against `camera.info`."""
        illuminate(1.0)
        frame = camera.grab()
        assert camera.info.model
        assert (frame.dtype, frame.shape) == (np.uint16, camera.info.shape)
        assert frame.max() == 2**camera.info.bit_depth - 1

    def test_frames_are_fresh_and_unshared(self, camera: Camera, illuminate: Illuminate) -> None:
        """Check that each frame shows the current light, and that no later frame overwrites it."""
        levels, frames = (0.2, 0.8, 0.5, 0.1, 0.9, 0.3), []
        for level in levels:
            illuminate(level)
            frames.append(camera.grab())
        means = [frame.mean() / 2**camera.info.bit_depth for frame in frames]
        assert means == pytest.approx(levels, abs=0.04)

    def test_settings_are_clamped_and_read_back(self, camera: Camera) -> None:
        """Check that settings out of range become the limits in `camera.info`."""
        ranges = zip(camera.info.exposure_range_us, camera.info.gain_range_db, strict=True)
        for requested, limits in zip((-1e12, 1e12), ranges, strict=True):
            applied = camera.configure(requested, requested)
            assert (applied.exposure_us, applied.gain_db) == pytest.approx(
                limits, abs=0.1, rel=0.01
            )

    def test_configure_is_idempotent(self, camera: Camera) -> None:
        """Check that NumPy scalars are accepted, and that settings read back apply unchanged."""
        applied = camera.configure(np.float32(1234.5), np.int64(1))  # type: ignore[arg-type]
        reapplied = camera.configure(applied.exposure_us, applied.gain_db)
        assert vars(reapplied) == pytest.approx(vars(applied), rel=1e-3)

    def test_grab_raises_after_close(self, camera: Camera) -> None:
        """Check that closing twice is safe, and that `grab` then raises `DeviceError`."""
        camera.close()
        camera.close()
        with pytest.raises(DeviceError):
            camera.grab()


class ApertureContract:
    """The tests of an `Aperture`."""

    def test_show_displays_before_returning(self, aperture: Aperture, shown: Shown) -> None:
        """Check new, repeated, all-off and all-on patterns."""
        first, second = _generate_patterns(aperture, 2)
        for pattern in (first, second, second, first, first & False, first | True):
            aperture.show(pattern)
            assert np.array_equal(shown(), pattern)

    def test_preload_does_not_change_results(self, aperture: Aperture, shown: Shown) -> None:
        """Check patterns inside and outside the preloaded set, in any order."""
        patterns = _generate_patterns(aperture, 4)
        aperture.preload([])
        aperture.preload(patterns[:3])
        for index in (2, 0, 3, 1, 2):
            aperture.show(patterns[index])
            assert np.array_equal(shown(), patterns[index])

    def test_pattern_modified_in_place_is_resent(self, aperture: Aperture, shown: Shown) -> None:
        """Check that patterns are cached by value, not by identity."""
        (pattern,) = _generate_patterns(aperture, 1)
        aperture.show(pattern)
        pattern[-1, -1] ^= True
        aperture.show(pattern)
        assert np.array_equal(shown(), pattern)

    def test_wrong_shape_is_rejected(self, aperture: Aperture, shown: Shown) -> None:
        """Check that a wrong shape raises `DeviceError` and leaves the device usable."""
        (pattern,) = _generate_patterns(aperture, 1)
        with pytest.raises(DeviceError):
            aperture.show(pattern[:, 1:])
        aperture.show(pattern)
        assert np.array_equal(shown(), pattern)

    def test_show_raises_if_closed_or_fixed(self, aperture: Aperture) -> None:
        """Check that a closed or fixed aperture rejects patterns, and that it closes twice."""
        assert aperture.info.model
        if aperture.info.programmable:
            aperture.close()
        with pytest.raises(InstrumentError):
            aperture.show(np.ones(aperture.info.shape, np.bool_))
        aperture.close()
        aperture.close()


class TriggerContract:
    """The tests of a `TriggeredCamera` that is wired to a `SequenceAperture`."""

    def test_sequence_gives_one_frame_per_pattern(
        self, camera: Camera, aperture: Aperture, observe: Observe
    ) -> None:
        """Check sequences with repeated patterns, reordered patterns and a single pattern."""
        first, second, third = _generate_patterns(aperture, 3)
        for patterns in ([first, first, second, third], [third, second], [second]):
            frames = acquire_sequence(camera, aperture, patterns)
            assert np.array_equal([observe(frame.pixels) for frame in frames], patterns)

    def test_finite_sequence_stops_and_restarts(
        self, camera: TriggeredCamera, aperture: Aperture
    ) -> None:
        """Check that each start gives exactly the requested edges, at the loaded intervals."""
        player = require_sequence_support(aperture)
        period_us = 2 * round(camera.get_trigger_limits().min_period_us)
        player.load_sequence(_generate_patterns(aperture, 2), SequenceTiming(period_us, 500, 2000))
        for _ in range(2):
            camera.arm_trigger(0, 8)
            player.start_sequence(2)
            frames = list(islice(iter(lambda: camera.retrieve_frame(0.3), None), 8))
            player.stop_sequence()
            camera.disarm_trigger()
            intervals_us = np.diff([frame.timestamp_s for frame in frames if frame]) * 1e6
            assert intervals_us - period_us == pytest.approx([2500, 500, 2500], abs=100)

    def test_software_triggers_work_between_streams(
        self, camera: Camera, aperture: Aperture, observe: Observe
    ) -> None:
        """Check that an abandoned endless stream leaves no frame or sequence behind."""
        patterns = _generate_patterns(aperture, 3)
        for displayed in patterns[1:]:
            with TriggeredStream(camera, aperture, patterns) as stream:
                for event in islice(stream, 5):
                    assert isinstance(event, PairedFrame)
                    assert np.array_equal(observe(event.pixels), patterns[event.pattern_index])
            aperture.show(displayed)
            assert np.array_equal(observe(camera.grab()), displayed)

    def test_wire_diagnostic_passes(self, camera: Camera, aperture: Aperture) -> None:
        """Check that `instrument doctor` accepts the wire."""
        diagnostic = diagnose_trigger_wire(camera, aperture)
        assert diagnostic.status == "ok", diagnostic.detail


def _generate_patterns(aperture: Aperture, count: int) -> list[Pattern]:
    """Generate random patterns of 16 x 16 cells, which any link transfers quickly."""
    if not aperture.info.programmable:
        pytest.skip("a fixed mask takes no patterns")
    rng = np.random.default_rng(count)
    return [generate_random_pattern(aperture.info.shape, 16, rng) for _ in range(count)]
