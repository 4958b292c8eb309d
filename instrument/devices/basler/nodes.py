"""Sets a camera's GenICam nodes to a known state, whatever its model and stored user set.

pypylon returns a placeholder for an absent node, so optional nodes are probed with `IsValid`
or set with `TrySetValue`.
"""

from dataclasses import dataclass
from typing import Any

from instrument.devices.basler.settings import BaslerSettings
from instrument.devices.interfaces import TriggerLimits
from instrument.errors import DeviceError

_LINEAR_MANUAL_VALUES = {
    "SequencerMode": "Off",
    "AcquisitionMode": "Continuous",
    "AcquisitionFrameRateEnable": False,
    "ExposureAuto": "Off",
    "ExposureMode": "Timed",
    "ExposureTimeMode": "Standard",
    "GainSelector": "All",
    "GainAuto": "Off",
    "Gamma": 1.0,
    "GammaEnable": False,
    "LUTEnable": False,
    "BslBrightness": 0.0,
    "BslContrast": 0.0,
    "DefectPixelCorrectionMode": "Off",
    "BslDefectPixelCorrectionMode": "Off",
    "DigitalShift": 0,
    "ReverseX": False,
    "ReverseY": False,
    "CenterX": False,
    "CenterY": False,
    "TestImageSelector": "Off",
    "TestPattern": "Off",
    "ChunkModeActive": False,
    "BinningHorizontalMode": "Sum",
    "BinningVerticalMode": "Sum",
}
_PIXEL_FORMATS = {
    8: ("Mono8",),
    10: ("Mono10", "Mono10p", "Mono10Packed"),
    12: ("Mono12", "Mono12p", "Mono12Packed"),
}
_SOFTWARE_BUFFER_COUNT = 2  # one frame is in flight at a time, and USB memory is limited
_GLITCH_FILTER_US = 10.0  # well below the shortest pulse or dark time of a sequence


@dataclass(frozen=True)
class AppliedFormat:
    """The frame format that `configure_nodes` has set."""

    crop: tuple[slice, slice]
    """The rows and columns of each delivered frame that form the requested region."""
    bit_depth: int
    black_level: float | None


def configure_nodes(camera: Any, settings: BaslerSettings) -> AppliedFormat:
    """Apply `settings` to an open `camera`, with a linear response and software triggers.

    Raises `DeviceError` for a colour camera, and for settings that the camera cannot apply.
    """
    _require_monochrome(camera)
    for name, value in _LINEAR_MANUAL_VALUES.items():
        getattr(camera, name).TrySetValue(value)
    bit_depth = _set_pixel_format(camera, settings.bit_depth)
    black_level = _set_black_level(camera, settings.black_level)
    if not camera.Gain.IsValid():
        camera.GainRaw.TrySetToMinimum()  # its unit differs from model to model
    _set_binning(camera, settings.binning)
    if settings.transport == "gige" and settings.packet_size is not None:
        set_nearest_integer(camera.GevSCPSPacketSize, settings.packet_size)
    if settings.transport == "gige" and settings.packet_delay is not None:
        set_nearest_integer(camera.GevSCPD, settings.packet_delay)
    _enable_frame_trigger(camera)
    if settings.trigger is not None:
        _configure_input_line(camera, settings.trigger)
    select_software_trigger(camera)
    rows = _set_span(camera.OffsetY, camera.Height, settings.offset_y, settings.height, "rows")
    columns = _set_span(camera.OffsetX, camera.Width, settings.offset_x, settings.width, "columns")
    return AppliedFormat((rows, columns), bit_depth, black_level)


def find_node(camera: Any, *names: str) -> Any:
    """Return the first readable node of `names`, which differ by camera family, or None."""
    return next((node for name in names if (node := getattr(camera, name)).IsReadable()), None)


def set_nearest_float(node: Any, value: float) -> float:
    """Set a float node to `value`, clamped to its range, and return the value read back."""
    node.Value = float(min(max(value, node.Min), node.Max))
    return node.Value


def set_nearest_integer(node: Any, value: float) -> int:
    """Set an integer node to its largest valid value up to `value`, and return it as read back."""
    clamped = min(max(round(value), node.Min), node.Max)
    node.Value = clamped - (clamped - node.Min) % node.Inc
    return node.Value


def select_software_trigger(camera: Any) -> None:
    """Make software the trigger source, with no delay. The camera must not be grabbing."""
    camera.TriggerSource.Value = "Software"
    if (delay := find_node(camera, "TriggerDelay", "TriggerDelayAbs")) is not None:
        delay.TrySetToMinimum()
    camera.MaxNumBuffer.Value = _SOFTWARE_BUFFER_COUNT


def select_line_trigger(camera: Any, line: str, delay_us: float, buffer_count: int) -> None:
    """Make the rising edge of `line` the trigger source. The camera must not be grabbing.

    Raises `DeviceError` if the camera cannot delay its exposure by `delay_us`.
    """
    camera.TriggerSource.Value = line
    camera.TriggerActivation.Value = "RisingEdge"
    delay = find_node(camera, "TriggerDelay", "TriggerDelayAbs")
    max_delay_us = 0.0 if delay is None else delay.Max
    if delay_us > max_delay_us:
        raise DeviceError(
            f"The aperture needs {delay_us / 1000:g} ms to settle, but the camera delays a trigger "
            f"by {max_delay_us / 1000:g} ms at most. Remove the key trigger from the rig file."
        )
    if delay is not None:
        set_nearest_float(delay, delay_us)
    camera.MaxNumBuffer.Value = buffer_count


def read_trigger_limits(camera: Any, exposure_us: float) -> TriggerLimits:
    """Read the camera's timing under its current settings, whose exposure is `exposure_us`."""

    def read_value(*names: str) -> Any:
        node = find_node(camera, *names)
        return 0.0 if node is None else node.Value

    exposure_us = max(exposure_us, read_value("BslEffectiveExposureTime"))
    span_us = read_value("BslExposureStartDelay") + exposure_us
    readout_us = read_value("SensorReadoutTime", "ReadoutTimeAbs")
    has_rolling_shutter = read_value("SensorShutterMode", "ShutterMode") == "Rolling"
    frame_rate = read_value(
        "BslResultingAcquisitionFrameRate", "ResultingFrameRate", "ResultingFrameRateAbs"
    )
    # The frame rate includes the link's limit, but assumes that exposure and readout overlap,
    # which not every model allows under an external trigger.
    min_period_us = max(span_us + readout_us, 1e6 / frame_rate if frame_rate else 0.0)
    return TriggerLimits(span_us + readout_us * has_rolling_shutter, min_period_us)


def _require_monochrome(camera: Any) -> None:
    """Refuse colour cameras: their Mono formats are interpolated and may carry sRGB gamma."""
    bayer_formats = [name for name in camera.PixelFormat.Symbolics if name.startswith("Bayer")]
    is_emulator = camera.DeviceInfo.ModelName == "Emulation"  # it offers every format
    if bayer_formats and not is_emulator:
        raise DeviceError(
            f"The {camera.DeviceInfo.ModelName} is a colour camera (it offers {bayer_formats[0]}), "
            "whose monochrome frames are interpolated. Use a monochrome camera."
        )


def _set_pixel_format(camera: Any, bit_depth: int) -> int:
    for candidate_depth in (12, 10) if bit_depth == 12 else (bit_depth,):
        if any(camera.PixelFormat.TrySetValue(name) for name in _PIXEL_FORMATS[candidate_depth]):
            return candidate_depth
    raise DeviceError(
        f"The camera has no {bit_depth}-bit monochrome format; it offers "
        f"{', '.join(camera.PixelFormat.Symbolics)}. Change bit_depth in the rig file."
    )


def _set_black_level(camera: Any, black_level: float) -> float | None:
    if camera.BlackLevel.IsWritable():
        return set_nearest_float(camera.BlackLevel, black_level)
    if camera.BlackLevelRaw.IsWritable():  # ace classic GigE
        return float(set_nearest_integer(camera.BlackLevelRaw, black_level))
    return None


def _set_binning(camera: Any, binning: int) -> None:
    for node in (camera.BinningHorizontal, camera.BinningVertical):
        if binning > (max_binning := node.Max if node.IsWritable() else 1):
            raise DeviceError(
                f"The camera bins {max_binning} pixels at most, not {binning}. "
                "Change binning in the rig file."
            )
        node.TrySetValue(binning)


def _enable_frame_trigger(camera: Any) -> None:
    for selector in camera.TriggerSelector.Symbolics:
        if camera.TriggerSelector.TrySetValue(selector):
            camera.TriggerMode.TrySetValue("Off")
    camera.TriggerSelector.Value = "FrameStart"
    camera.TriggerMode.Value = "On"


def _configure_input_line(camera: Any, line: str) -> None:
    if camera.LineSelector.TrySetValue(line):
        camera.LineMode.TrySetValue("Input")  # a GPIO line is a trigger source only as an input
        camera.LineInverter.TrySetValue(False)
        glitch_filter = find_node(
            camera, "LineDebouncerTime", "BslInputFilterTime", "LineDebouncerTimeAbs"
        )
        if glitch_filter is not None and glitch_filter.IsWritable():
            set_nearest_float(glitch_filter, _GLITCH_FILTER_US)
        if camera.BslInputHoldOffTime.IsWritable():
            camera.BslInputHoldOffTime.TrySetToMinimum()
    if not camera.TriggerSource.TrySetValue(line):
        lines = [name for name in camera.TriggerSource.Symbolics if name.startswith("Line")]
        raise DeviceError(
            f"The camera cannot be triggered on {line}; its inputs are "
            f"{', '.join(lines) or 'none'}. Change trigger in the rig file."
        )


def _set_span(offset: Any, size: Any, start: int, count: int | None, unit: str) -> slice:
    """Set the smallest valid span that contains the requested one, and return the crop."""
    offset.TrySetValue(0)
    limit = size.Max
    stop = limit if count is None else start + count
    if not start < stop <= limit:
        raise DeviceError(
            f"The region exceeds the sensor, which has {limit} {unit}. "
            "Change the region in the rig file."
        )
    offset_step = offset.Inc if offset.IsReadable() else limit
    for first in range(start - start % offset_step, -1, -offset_step):
        length = max(size.Min, stop - first)
        length += -(length - size.Min) % size.Inc
        if first + length <= limit:
            break
    size.Value = length
    offset.TrySetValue(first)
    return slice(start - first, stop - first)
