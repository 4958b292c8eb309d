"""Permission checks for USB devices."""

import os
from collections.abc import Iterator

from instrument import system
from instrument.core.diagnostic import Diagnostic


def diagnose_usb_access(subject: str, vendor_id: int) -> Iterator[Diagnostic]:
    """Check read and write access to the device file of each USB device of `vendor_id`.

    Yields nothing on systems without device files.
    """
    rule = f'SUBSYSTEMS=="usb", ATTRS{{idVendor}}=="{vendor_id:04x}", MODE="0660", TAG+="uaccess"'
    for path in system.list_usb_device_files(vendor_id):
        if os.access(path, os.R_OK | os.W_OK):
            yield Diagnostic(subject, "ok", f"You may open {path}.")
        else:
            remedy = (
                f"Add this line to /etc/udev/rules.d/70-cassi.rules, then replug the device: {rule}"
            )
            yield Diagnostic(subject, "problem", f"You may not open {path}.", remedy)
