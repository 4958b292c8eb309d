"""The bench presets, and the random parameters that a seed draws for each."""

from dataclasses import dataclass, replace

import numpy as np

from instrument.devices.interfaces import Pattern
from instrument.errors import InstrumentError
from instrument.simulator.light import BAND_NM, LAMPS
from instrument.simulator.optics import OpticalModel
from instrument.simulator.sensor import Sensor

PRESETS = ("crooked", "aligned", "fixed")
DEFAULT_PRESET = "crooked"
DEFAULT_SEED = 13311
"""At 45 degrees and flipped, with a dispersion that runs right and gives 28 bands."""

_SENSOR_SHAPE = (272, 328)
_MIRROR_SHAPE = (576, 640)
_FIXED_MASK_SHAPE = (128, 128)
_NOMINAL_DISPERSION_PX = 54.6
"""Gives 28 bands, two pixels apart."""

Shape = tuple[int, int]


@dataclass(frozen=True, eq=False)
class BenchComponents:
    """All parameters in which benches differ."""

    optics: OpticalModel
    sensor: Sensor
    lamp: str
    settle_s: float = 0.0
    fixed_mask: Pattern | None = None


def draw_components(
    preset: str, seed: int, sensor_shape: Shape | None, mirror_shape: Shape | None
) -> BenchComponents:
    """Draw a bench. The result is the same in every release, so that calibrations stay valid.

    Raises `InstrumentError` unless `preset` is one of `PRESETS`.
    """
    if preset not in PRESETS:
        raise InstrumentError(
            f"The simulated bench has no preset {preset!r}. Use one of {', '.join(PRESETS)}."
        )
    if preset == "aligned":
        shape = sensor_shape or _SENSOR_SHAPE
        optics = OpticalModel(shape, mirror_shape or shape, _NOMINAL_DISPERSION_PX, leakage=0.01)
        return BenchComponents(optics, Sensor(shape, seed), "halogen")
    crooked = _draw_crooked_components(seed, sensor_shape, mirror_shape or _MIRROR_SHAPE)
    return crooked if preset == "crooked" else _add_fixed_mask(crooked, seed, mirror_shape)


def _draw_crooked_components(
    seed: int, sensor_shape: Shape | None, mirror_shape: Shape
) -> BenchComponents:
    rng = np.random.default_rng(seed)
    uniform = rng.uniform

    def draw_signed(low: float, high: float) -> float:
        return uniform(low, high) * (1 if rng.random() < 0.5 else -1)

    def draw_direction(length: float) -> complex:
        return complex(length * np.exp(2j * np.pi * rng.random()))

    quarter_turns = int(rng.integers(4))
    shape = sensor_shape or (_SENSOR_SHAPE[::-1] if quarter_turns % 2 else _SENSOR_SHAPE)
    scale = min(shape) / min(_SENSOR_SHAPE) * min(_MIRROR_SHAPE) / min(mirror_shape)
    is_liquid_crystal = rng.random() < 0.25
    optics = OpticalModel(
        sensor_shape=shape,
        mirror_shape=mirror_shape,
        dispersion_px=uniform(30, 60),
        axis_deg=90 * quarter_turns + draw_signed(0.1, 1),
        nonlinearity_px=draw_signed(0.1, 0.3),
        smile_px=draw_signed(0.1, 2),
        magnification=uniform(0.68, 0.8) * scale,
        rotation_deg=45 * int(rng.integers(8)) + draw_signed(0.1, 1),
        flipped=rng.random() < 0.5,
        keystone=draw_direction(uniform(0, 0.01)),
        offset_px=draw_direction(uniform(0, 6)),
        inverted=rng.random() < 0.25,
        blur_px=uniform(0.5, 1.2),
        blur_growth=uniform(0.1, 0.25),
        leakage=uniform(0.01, 0.05) if is_liquid_crystal else uniform(0.002, 0.02),
        falloff=uniform(0.1, 0.3),
    )
    sensor = Sensor(
        shape,
        seed,
        black_counts=uniform(24, 64),
        peak_nm=uniform(520, 600),
        hot_fraction=uniform(1e-4, 1e-3),
        dead_fraction=uniform(0, 1e-4),
        response_std=uniform(0.003, 0.01),
        offset_std_counts=uniform(0.5, 2),
    )
    lamp = LAMPS[rng.integers(len(LAMPS))]
    settle_s = uniform(0.01, 0.04) if is_liquid_crystal else uniform(0.001, 0.008)
    return BenchComponents(optics, sensor, lamp, settle_s)


def _add_fixed_mask(
    components: BenchComponents, seed: int, mask_shape: Shape | None
) -> BenchComponents:
    """Replace the mirrors by a half-open chrome mask, aligned with the dispersion."""
    shape = mask_shape or _FIXED_MASK_SHAPE
    optics = replace(
        components.optics,
        mirror_shape=shape,
        magnification=(min(components.optics.sensor_shape) - 16) / max(shape),
        rotation_deg=(components.optics.rotation_deg + 1) % 45 - 1,
        offset_px=components.optics.offset_px / 3
        - components.optics.compute_shift_px(BAND_NM).mean(),
        inverted=False,
        leakage=min(components.optics.leakage, 0.02),
    )
    mask = np.random.default_rng([seed, *shape]).random(shape) < 0.5
    return BenchComponents(optics, components.sensor, components.lamp, fixed_mask=mask)
