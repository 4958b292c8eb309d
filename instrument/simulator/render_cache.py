"""Caches the rendering results that a change of pattern or scene leaves valid."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from instrument.devices.interfaces import Pattern
from instrument.simulator.light import BAND_NM, WAVELENGTHS_NM, FloatArray
from instrument.simulator.optics import OpticalModel
from instrument.simulator.renderer import PreparedScene, Renderer
from instrument.simulator.scenes import Scene

_FILTERED_NM = (BAND_NM[0] - 10, BAND_NM[1] + 10)  # with the filter, a narrower grid suffices
_MAX_CACHED_PIXELS = 2**23
_MAX_SMALL_SENSOR_PIXELS = 2**17
_MIN_LARGE_SENSOR_PIXELS = 2**21
_MAX_IDLE_S = 10.0
"""About the time to rebuild the renderer of a large sensor, which holds 500 bytes a pixel."""

Value = TypeVar("Value")


class LruCache(Generic[Value]):
    """A thread-safe least-recently-used cache whose capacity is given with each look-up."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Value] = {}
        self._lock = threading.Lock()

    def get_or_create(self, key: Hashable, create: Callable[[], Value], capacity: int = 1) -> Value:
        """Return the value of `key`, calling `create` on a miss, and evict down to `capacity`."""
        with self._lock:
            value = self._values.pop(key) if key in self._values else create()
            self._values[key] = value
            while len(self._values) > capacity:
                del self._values[next(iter(self._values))]
            return value

    def clear(self) -> None:
        """Evict every value."""
        with self._lock:
            self._values.clear()


class RenderCache:
    """The renderers, prepared scenes and irradiance images used most recently."""

    def __init__(self, capacity: int = 1) -> None:
        self._capacity = capacity
        self._renderers = LruCache[Renderer]()
        self._scenes = LruCache[PreparedScene]()
        self._images = LruCache[NDArray[np.float32]]()
        self._render_time = math.inf

    def release_idle_renderers(self, optics: OpticalModel) -> None:
        """Free the renderer of a large sensor whose recent frames all came from cached images."""
        is_large = math.prod(optics.sensor_shape) >= _MIN_LARGE_SENSOR_PIXELS
        if is_large and time.monotonic() - self._render_time > _MAX_IDLE_S:
            self._scenes.clear()
            self._renderers.clear()

    def compute_irradiance(
        self,
        optics: OpticalModel,
        scene: Scene,
        spectral_weights: FloatArray,
        pattern: Pattern,
        interval_s: tuple[float, float],
    ) -> NDArray[np.float32]:
        """Return electrons/s in each pixel, as a read-only array that later calls may share.

        A moving scene is averaged over `interval_s`, a start time and a duration.
        """
        if not scene.spectra.any():
            return np.zeros(optics.sensor_shape, np.float32)
        capacity, scene_key = self._capacity, (optics, scene, spectral_weights.tobytes())

        def render_image() -> NDArray[np.float32]:
            first_nm, last_nm = WAVELENGTHS_NM[spectral_weights > 1e-7 * spectral_weights.max()][
                [0, -1]
            ]
            is_filtered = _FILTERED_NM[0] <= first_nm and last_nm <= _FILTERED_NM[1]
            range_nm = _FILTERED_NM if is_filtered else (WAVELENGTHS_NM[0], WAVELENGTHS_NM[-1])
            renderer = self._renderers.get_or_create(
                (optics, range_nm), lambda: Renderer(optics, range_nm), capacity
            )
            prepared = self._scenes.get_or_create(
                scene_key, lambda: renderer.prepare_scene(scene, spectral_weights), capacity
            )
            if scene.orbit_period_s:
                prepared = renderer.move_scene(prepared, scene, *interval_s)
            image = renderer.compute_irradiance(prepared, pattern)
            image.flags.writeable, self._render_time = False, time.monotonic()
            return image

        if scene.orbit_period_s:
            return render_image()
        image_key = (scene_key, np.packbits(pattern).tobytes())
        return self._images.get_or_create(image_key, render_image, get_frame_capacity(optics))


_shared_cache = RenderCache(capacity=2)


def select_render_cache(optics: OpticalModel) -> RenderCache:
    """Return the cache that small benches share, or a new one that a large bench owns and frees."""
    is_small = math.prod(optics.sensor_shape) <= _MAX_SMALL_SENSOR_PIXELS
    return _shared_cache if is_small else RenderCache()


def get_frame_capacity(optics: OpticalModel) -> int:
    """Return the number of sensor-sized images that a cache may hold."""
    return min(128, max(2, _MAX_CACHED_PIXELS // math.prod(optics.sensor_shape)))
