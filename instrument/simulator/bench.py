"""One simulated bench: its components, its scene and its current faults."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from instrument.devices.interfaces import CameraSettings, Pattern
from instrument.simulator import light, presets, scenes
from instrument.simulator.presets import BenchComponents, Shape
from instrument.simulator.render_cache import LruCache, get_frame_capacity, select_render_cache
from instrument.simulator.scenes import Scene
from instrument.simulator.sensor import ELECTRONS_PER_COUNT
from instrument.simulator.trigger_wire import Playback, SequenceEntry, TriggerWire

ExposureCallback = Callable[[NDArray[np.uint16], Pattern, float], None]
"""Receives a frame, the pattern that dominates it, and the scene's time at mid-exposure."""

_WHITE_ELECTRONS_PER_S = 3000 * ELECTRONS_PER_COUNT / 0.005
"""The white tile gives 3000 counts in 5 ms through an open aperture."""
_PRERENDERED_FRAME_COUNT = 3
_MIN_WEIGHT = 1e-6


class Bench:
    """Renders frames. Any thread may change the scene, the lamp or a fault between frames."""

    def __init__(self, name: str, components: BenchComponents) -> None:
        self.name = name
        self.optics = components.optics
        self.sensor = components.sensor
        self.lamp = light.compute_lamp_spectrum(components.lamp)
        self.lamp_power = 1.0
        """A factor on the lamp's intensity, as in a flicker or a drift."""
        self.settle_s = components.settle_s
        self.fixed_mask = components.fixed_mask
        self.scene = scenes.create_chart()
        self.scene_time_s: float | None = None
        """If set, every exposure of a moving scene starts at this time."""
        self.filter_fitted = True
        self.stuck = False
        """A stuck aperture accepts patterns and keeps displaying the last one."""
        self.wire = TriggerWire()
        self.real_time = False
        """Whether exposures and sequences take their nominal duration."""
        self.prerendered = False
        """Whether three frames per pattern and setting are rendered once, and then cycled."""
        self.on_exposure: ExposureCallback | None = None
        self._rng = np.random.default_rng(components.sensor.seed)
        self._all_off = np.zeros(self.optics.mirror_shape, bool)
        self._transition = (self._all_off, self._all_off, -np.inf)
        """The previous pattern, the current pattern, and the time of the switch."""
        self._render_cache = select_render_cache(self.optics)
        self._prerendered_frames = LruCache[Iterator[NDArray[np.uint16]]]()

    @classmethod
    def from_preset(
        cls,
        preset: str = presets.DEFAULT_PRESET,
        seed: int | None = None,
        *,
        sensor_shape: Shape | None = None,
        mirror_shape: Shape | None = None,
        lamp: str | None = None,
    ) -> Self:
        """Create the bench that `seed` draws for `preset`. Shapes are (rows, columns).

        Raises `InstrumentError` for an unknown `preset` or `lamp`.
        """
        seed = presets.DEFAULT_SEED if seed is None else seed
        components = presets.draw_components(preset, seed, sensor_shape, mirror_shape)
        return cls(f"{preset}-{seed}", replace(components, lamp=lamp or components.lamp))

    @property
    def pattern(self) -> Pattern:
        """The pattern that the aperture displays or is settling to, outside a sequence."""
        return self._transition[1]

    def drift(self, across_px: float, along_px: float = 0.0) -> None:
        """Move the aperture's image: down and right, on a grid whose dispersion runs right."""
        offset_px = self.optics.offset_px + complex(along_px, across_px)
        self.optics = replace(self.optics, offset_px=offset_px)

    def show(self, pattern: Pattern) -> None:
        """Stop any sequence, and fade linearly to `pattern` over `settle_s`."""
        self.wire.playback = None
        if not self.stuck:
            self._transition = (self.pattern, np.array(pattern, bool), time.perf_counter())

    def start_playback(self, entries: Sequence[SequenceEntry], display_count: int | None) -> None:
        """Play `entries` in a cycle, for `display_count` patterns or endlessly."""
        self.show(self._all_off)
        self.wire.playback = Playback(entries, display_count)

    def stop_playback(self) -> None:
        """Stop any sequence."""
        self.wire.playback = None

    def expose_frame(self, exposure_us: float, gain_db: float = 0.0) -> NDArray[np.uint16]:
        """Return the frame, in counts, whose exposure starts now.

        It returns as soon as the frame is rendered, or at the end of the exposure if `real_time`.
        """
        now_s, exposure_s = time.perf_counter(), exposure_us / 1e6
        settings = CameraSettings(exposure_us, gain_db)
        if (playback := self.wire.playback) is not None:
            frame = self.expose_playback(playback, now_s - playback.start_s, settings)
        else:
            previous, current, switch_s = self._transition
            previous_weight = 0.0
            if (unsettled_s := switch_s + self.settle_s - now_s) > 0:
                overlap_s = min(unsettled_s, exposure_s)
                mean_fraction = (unsettled_s - overlap_s / 2) / self.settle_s
                previous_weight = mean_fraction * overlap_s / exposure_s
            weights = [(current, 1 - previous_weight), (previous, previous_weight)]
            frame = self._expose_patterns(weights, now_s, settings)
        if self.real_time:
            time.sleep(max(0.0, now_s + exposure_s - time.perf_counter()))
        return frame

    def expose_playback(
        self, playback: Playback, start_s: float, settings: CameraSettings, lag_s: float = 0.0
    ) -> NDArray[np.uint16]:
        """Return the frame whose exposure starts `start_s` into `playback`.

        `lag_s` is the time by which the playback runs behind the host's clock.
        """
        if self.stuck:
            weights = [(self.pattern, 1.0)]
        else:
            exposure_s = settings.exposure_us / 1e6
            weights = list(playback.compute_exposure_weights(start_s, exposure_s, self.settle_s))
            weights.append((self._all_off, 1 - sum(weight for _, weight in weights)))
        return self._expose_patterns(weights, playback.start_s + lag_s + start_s, settings)

    def render(
        self, pattern: Pattern, exposure_us: float, gain_db: float = 0.0
    ) -> NDArray[np.uint16]:
        """Return a frame, in counts, through the boolean `pattern`, with no settling time."""
        self.show(pattern)
        self._transition = (self.pattern, self.pattern, -np.inf)
        return self.expose_frame(exposure_us, gain_db)

    def compute_irradiance(self, pattern: Pattern) -> NDArray[np.float32]:
        """Return the current electrons/s in each pixel, before the sensor's noise and defects."""
        return self._integrate_irradiance(pattern, (self._get_scene_time_s(time.perf_counter()), 0))

    def compute_spectral_weights(self, scene: Scene) -> light.FloatArray:
        """Return electrons/s at each of `WAVELENGTHS_NM` per unit of the spectra of `scene`."""
        band_pass = light.compute_band_pass()
        transmission = band_pass if self.filter_fitted else np.ones_like(band_pass)
        if scene.luminous:
            return _WHITE_ELECTRONS_PER_S * transmission
        response = self.lamp * self.sensor.compute_efficiency()
        return _WHITE_ELECTRONS_PER_S * response * transmission / (response @ band_pass)

    def _get_scene_time_s(self, host_time_s: float) -> float:
        return host_time_s if self.scene_time_s is None else self.scene_time_s

    def _integrate_irradiance(
        self, pattern: Pattern, interval_s: tuple[float, float]
    ) -> NDArray[np.float32]:
        scene = self.scene
        displayed = pattern if self.fixed_mask is None else self.fixed_mask
        irradiance = self._render_cache.compute_irradiance(
            self.optics, scene, self.compute_spectral_weights(scene), displayed, interval_s
        )
        if scene.luminous or self.lamp_power == 1:
            return irradiance
        return irradiance * np.float32(self.lamp_power)

    def _expose_patterns(
        self, weights: list[tuple[Pattern, float]], host_time_s: float, settings: CameraSettings
    ) -> NDArray[np.uint16]:
        """Expose through the weighted sum of patterns, from `host_time_s` on."""
        weights = [(pattern, weight) for pattern, weight in weights if weight > _MIN_WEIGHT]
        start_s, exposure_s = self._get_scene_time_s(host_time_s), settings.exposure_us / 1e6

        def render_frame() -> NDArray[np.uint16]:
            images = [
                self._integrate_irradiance(pattern, (start_s, exposure_s))
                if self.scene.orbit_period_s
                else self.compute_irradiance(pattern)
                for pattern, _ in weights
            ]
            irradiance = images[0]
            if len(images) > 1:
                irradiance = np.tensordot(
                    np.array([weight for _, weight in weights], np.float32), images, 1
                )
            return self.sensor.read_frame(
                irradiance, settings.exposure_us, settings.gain_db, self._rng
            )

        if self.prerendered and len(weights) == 1:
            lighting = self.lamp.tobytes(), self.lamp_power, self.filter_fitted
            bits = np.packbits(weights[0][0]).tobytes()
            frames = self._prerendered_frames.get_or_create(
                (self.optics, self.sensor, self.scene, lighting, settings, bits),
                lambda: itertools.cycle([render_frame() for _ in range(_PRERENDERED_FRAME_COUNT)]),
                max(8, get_frame_capacity(self.optics)),
            )
            frame = next(frames).copy()
        else:
            frame = render_frame()
        self._render_cache.release_idle_renderers(self.optics)
        if self.on_exposure is not None:
            dominant_pattern, _ = max(weights, key=lambda item: item[1])
            self.on_exposure(frame, dominant_pattern, start_s + exposure_s / 2)
        return frame
