"""Discovery, opening and diagnostics of Basler cameras."""

from collections.abc import Iterator
from typing import Any

from instrument.core.diagnostic import Diagnostic
from instrument.devices.basler.binding import pylon
from instrument.devices.basler.camera import BaslerCamera
from instrument.devices.basler.failures import (
    USB_MEMORY_REMEDY,
    find_low_usb_memory_mb,
    translate_pylon_errors,
)
from instrument.devices.basler.settings import BaslerSettings
from instrument.devices.drivers import Candidate, Driver
from instrument.devices.usb import diagnose_usb_access
from instrument.errors import DeviceError

_VENDOR_ID = 0x2676
_TRANSPORT_LAYERS = {"usb": "BaslerUsb", "gige": "BaslerGigE"}
_NOT_FOUND_MESSAGES = {
    "usb": "No Basler camera was found on USB. Check its cable and power; "
    "`instrument doctor` checks your permissions.",
    "gige": "No Basler camera was found on GigE. Check its cable and power, that its IP address is "
    "in the network adapter's subnet, and that no firewall blocks it.",
}


def open_camera(settings: BaslerSettings) -> BaslerCamera:
    """Open the camera with `settings.serial`, or the only attached one.

    Raises `DeviceError` unless exactly one camera matches and accepts `settings`.
    """
    devices = _enumerate_devices(settings.transport)
    matches = [device for device in devices if settings.serial in (None, device.SerialNumber)]
    serials = ", ".join(device.SerialNumber for device in devices)
    if not devices:
        raise DeviceError(_NOT_FOUND_MESSAGES[settings.transport])
    if not matches:
        raise DeviceError(
            f"Camera {settings.serial} is not attached; found {serials}. "
            "Plug it in, or change serial in the rig file."
        )
    if len(matches) > 1:
        raise DeviceError(f"Several cameras are attached ({serials}). Set serial in the rig file.")
    with translate_pylon_errors(settings.transport):
        device = pylon.TlFactory.GetInstance().CreateDevice(matches[0])
        return BaslerCamera(pylon.InstantCamera(device), settings)


def _enumerate_devices(transport: str) -> list[Any]:
    """Query one transport layer only: querying all of them would broadcast on the network."""
    with translate_pylon_errors(transport):
        layer = pylon.TlFactory.GetInstance().CreateTl(_TRANSPORT_LAYERS[transport])
        return [] if layer is None else list(layer.EnumerateDevices())


def _discover_cameras() -> Iterator[Candidate]:
    for device in _enumerate_devices("usb"):
        serial = device.SerialNumber
        yield Candidate(f"Basler {device.ModelName}, serial {serial}", {"serial": serial})


def _diagnose_host(settings: BaslerSettings) -> Iterator[Diagnostic]:
    if settings.transport != "usb":
        return
    if limit_mb := find_low_usb_memory_mb():
        detail = f"Linux allows {limit_mb} MB of USB buffers, too little for large frames."
        yield Diagnostic("USB memory", "problem", detail, USB_MEMORY_REMEDY)
    else:
        yield Diagnostic("USB memory", "ok", "No low limit on USB buffers.")
    yield from diagnose_usb_access("Camera permissions", _VENDOR_ID)


DRIVER = Driver("a Basler camera", BaslerSettings, open_camera, _discover_cameras, _diagnose_host)
