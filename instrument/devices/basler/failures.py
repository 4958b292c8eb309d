"""Translates pylon's exceptions into `DeviceError`s that state a remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

from instrument import system
from instrument.devices.basler.binding import genicam
from instrument.errors import DeviceError

UNPLUGGED_MESSAGE = (
    "The camera was unplugged or lost power. Check its cable, plug it in again and reconnect."
)
USB_MEMORY_REMEDY = (
    "Raise it: echo 1000 | sudo tee /sys/module/usbcore/parameters/usbfs_memory_mb "
    "(add usbcore.usbfs_memory_mb=1000 to the kernel's command line to keep it)."
)
MIN_USB_MEMORY_MB = 200

_IN_USE_MESSAGE = (
    "The camera is in use by another program, often pylon Viewer. Close that program and try again."
)
_GIGE_REMEDY = (
    "Check its network cable. In the rig file, set packet_size to at most the network adapter's "
    "MTU (1500 without jumbo frames), and raise packet_delay (try 1000) until no frame is lost."
)


def find_low_usb_memory_mb() -> int | None:
    """Return the kernel's limit on USB buffers if it is below `MIN_USB_MEMORY_MB`, else None."""
    limit_mb = system.read_usb_memory_mb()
    return limit_mb if limit_mb and limit_mb < MIN_USB_MEMORY_MB else None


def create_camera_error(cause: str, transport: str) -> DeviceError:
    """Create the error for pylon's message `cause`, with the usual remedy for `transport`."""
    if "exclusively opened" in cause or "controlled by another application" in cause:
        return DeviceError(_IN_USE_MESSAGE)
    if "removed" in cause:
        return DeviceError(UNPLUGGED_MESSAGE)
    if transport == "gige":
        remedy = _GIGE_REMEDY
    elif limit_mb := find_low_usb_memory_mb():
        remedy = f"Linux allows only {limit_mb} MB of USB buffers. {USB_MEMORY_REMEDY}"
    else:
        remedy = "Check its cable, use a USB 3 port without a hub, and run `instrument doctor`."
    return DeviceError(f"The camera failed: {cause.split(' : ')[0].rstrip('. ')}. {remedy}")


@contextmanager
def translate_pylon_errors(transport: str) -> Iterator[None]:
    """Re-raise any pylon exception as a `DeviceError`. `transport` is "usb" or "gige"."""
    try:
        yield
    except genicam.GenericException as error:
        raise create_camera_error(str(error), transport) from error
