"""The operator who changes the illumination during a calibration."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Protocol

from calibration.options import CalibrationOptions, Illumination
from instrument.devices.micro_manager.light_source import LightSource
from instrument.rig import Rig, RigConfig
from instrument.simulator import scenes
from instrument.simulator.bench import Bench

SIMULATED_OPTIONS = CalibrationOptions(lines_nm=(450.0, 532.0, 635.0), check_line_nm=590.0)
"""The default calibration options of a simulated bench."""


class CalibrationOperator(Protocol):
    """A person or device that sets the illumination. Both methods may raise `CancelledError`."""

    def set_illumination(self, illumination: Illumination) -> None:
        """Return once `illumination` is in place."""

    def confirm_question(self, question: str) -> bool:
        """Return the answer to a yes-or-no question."""


class SimulatedOperator:
    """Sets the scene of a simulated bench to the requested illumination."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench

    def set_illumination(self, illumination: Illumination) -> None:
        """Replace the bench's scene by the cap, the white tile or a laser line."""
        if illumination.kind == "line":
            self._bench.scene = scenes.laser(illumination.wavelength_nm)
        else:
            self._bench.scene = (
                scenes.cap() if illumination.kind == "cap" else scenes.create_white_tile()
            )

    def confirm_question(self, question: str) -> bool:
        """Return True: simulated lines are never swapped."""
        return True


class LightSourceOperator:
    """Sets the illumination with the rig's light source, and leaves the rest to `fallback`."""

    def __init__(self, light_source: LightSource, fallback: CalibrationOperator) -> None:
        self._light_source, self._fallback = light_source, fallback
        self._was_manual = False

    def set_illumination(self, illumination: Illumination) -> None:
        """Select the filter or wavelength, or close the shutter. Raises `DeviceError`."""
        light_source, position = self._light_source, None
        if illumination.kind == "line":
            position = light_source.get_line_position(illumination.wavelength_nm)
        elif illumination.kind == "lamp":
            position = light_source.settings.lamp_position
        if position is None:
            light_source.close_shutter()
        else:
            light_source.select_position(position)
        is_shuttered = illumination.kind == "cap" and light_source.settings.shutter is not None
        is_manual = position is None and not is_shuttered
        # The operator also has to undo a manual step, such as the lens cap.
        if is_manual or self._was_manual:
            self._fallback.set_illumination(illumination)
        self._was_manual = is_manual

    def confirm_question(self, question: str) -> bool:
        """Return True for a monochromator, which cannot swap lines. Filters can be mislabelled."""
        is_monochromator = not self._light_source.settings.positions
        return is_monochromator or self._fallback.confirm_question(question)


def get_default_options(config: RigConfig) -> CalibrationOptions | None:
    """Return the options that the rig file implies, or None if the lines must be given."""
    if config.simulated:
        return SIMULATED_OPTIONS
    if config.light_source and len(config.light_source.lines_nm) > 1:
        return CalibrationOptions(config.light_source.lines_nm)
    return None


@contextmanager
def open_operator(rig: Rig, manual_operator: CalibrationOperator) -> Iterator[CalibrationOperator]:
    """Yield the simulator's operator, else the light source's, else `manual_operator`."""
    if rig.bench:
        with use_simulated_operator(rig.bench) as operator:
            yield operator
    elif rig.config.light_source:
        with closing(LightSource(rig.config.light_source)) as light_source:
            yield LightSourceOperator(light_source, manual_operator)
    else:
        yield manual_operator


@contextmanager
def use_simulated_operator(bench: Bench) -> Iterator[SimulatedOperator]:
    """Yield a `SimulatedOperator`, and restore the bench's scene on exit."""
    scene = bench.scene
    try:
        yield SimulatedOperator(bench)
    finally:
        bench.scene = scene


@contextmanager
def illuminate_tile(bench: Bench | None, illumination: Illumination | None) -> Iterator[None]:
    """Show the white tile under `illumination` on a simulated `bench`. None changes nothing."""
    if bench is None or illumination is None:
        yield
        return
    with use_simulated_operator(bench) as operator:
        operator.set_illumination(illumination)
        yield
