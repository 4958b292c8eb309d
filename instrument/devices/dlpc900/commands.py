"""The controller's commands, the encoding of their data, and their framing into HID reports."""

import struct
from collections.abc import Iterator
from enum import IntEnum

REPORT_BYTES = 64
READ_FLAG, REPLY_FLAG, ERROR_FLAG = 0x80, 0x40, 0x20
STOP, START = b"\x00", b"\x02"
DISABLE, ENABLE = b"\x00", b"\x01"
POWER_NORMAL, POWER_STANDBY = b"\x00", b"\x01"
VIDEO_MODE, ON_THE_FLY_MODE = b"\x00", b"\x03"
VIDEO_INPUTS = {"hdmi": b"\x01", "displayport": b"\x02"}
UNDELAYED_TRIGGER_OUT = struct.pack("<?hh", False, 0, 0)  # not inverted; rise and fall delays
ALL_LEDS = 7
MAX_TIME_US = 2**24 - 1
_IMAGE_CHUNK_BYTES = 504


class Dlpc900Command(IntEnum):
    """The USB command numbers."""

    LAST_ERROR = 0x0100
    POWER = 0x0200
    IDLE = 0x0201
    VERSIONS = 0x0205
    HARDWARE = 0x0206
    PARK = 0x0609
    VIDEO_RECEIVER = 0x1A01
    HARDWARE_STATUS = 0x1A0A
    MAIN_STATUS = 0x1A0C
    MODE = 0x1A1B
    TRIGGER_OUT_1 = 0x1A1D
    SEQUENCE = 0x1A24
    BEGIN_IMAGE = 0x1A2A
    IMAGE_DATA = 0x1A2B
    BEGIN_SECONDARY_IMAGE = 0x1A2C
    SECONDARY_IMAGE_DATA = 0x1A2D
    CONFIGURE_TABLE = 0x1A31
    REORDER = 0x1A32
    DEFINE_ENTRY = 0x1A34


IMAGE_COMMANDS = (
    (Dlpc900Command.BEGIN_IMAGE, Dlpc900Command.IMAGE_DATA),
    (Dlpc900Command.BEGIN_SECONDARY_IMAGE, Dlpc900Command.SECONDARY_IMAGE_DATA),
)
"""The upload commands of the primary (left) and the secondary (right) controller."""

NOT_IN_THIS_MODE = 5
ERROR_DESCRIPTIONS = {
    1: "batch file checksum error",
    2: "device failure",
    3: "unknown command",
    4: "the controller and the DMD do not match",
    NOT_IN_THIS_MODE: "not allowed in this mode",
    6: "bad parameter",
    7: "the item is absent",
    8: "out of memory",
    9: "bad compression type",
    10: "bit number out of range",
    11: "the image is not in flash",
    12: "dark time out of range",
    13: "signal delay out of range",
    14: "exposure out of range",
    15: "pattern number out of range",
    16: "bad pattern definition",
    17: "image address out of range",
    255: "internal error",
}


def encode_reports(flags: int, sequence: int, command: int, data: bytes = b"") -> Iterator[bytes]:
    """Split one message into HID reports, each prefixed with report ID 0 as hidapi requires."""
    message = struct.pack("<BBHH", flags, sequence, 2 + len(data), command) + data
    for start in range(0, len(message), REPORT_BYTES):
        yield b"\x00" + message[start : start + REPORT_BYTES].ljust(REPORT_BYTES, b"\x00")


def encode_entry(
    index: int,
    exposure_us: int,
    image_index: int,
    plane: int,
    *,
    dark_us: int = 0,
    depth: int = 1,
    leds: int = ALL_LEDS,
    clear: bool = False,
) -> bytes:
    """Encode the data of DEFINE_ENTRY, for an entry that waits for no trigger.

    `clear` turns the mirrors off after the exposure. Both times are at most `MAX_TIME_US`.
    """
    options = clear | (depth - 1) << 1 | leds << 4
    source = image_index | plane << 11
    return struct.pack("<HIIH", index, exposure_us | options << 24, dark_us, source)


def encode_table(entry_count: int, display_count: int = 0) -> bytes:
    """Encode the data of CONFIGURE_TABLE. `display_count` counts patterns; 0 is endless."""
    return struct.pack("<HI", entry_count, display_count)


def encode_single_entry_order(index: int) -> bytes:
    """Encode the data of REORDER that repeats the entry `index` endlessly."""
    return encode_table(1) + struct.pack("<H", index)


def encode_image_upload(
    image_index: int, image: bytes, controller_index: int = 0
) -> Iterator[tuple[Dlpc900Command, bytes]]:
    """Yield the commands, with their data, that load `image` (header included)."""
    begin_command, data_command = IMAGE_COMMANDS[controller_index]
    yield begin_command, struct.pack("<HI", image_index, len(image))
    for start in range(0, len(image), _IMAGE_CHUNK_BYTES):
        chunk = image[start : start + _IMAGE_CHUNK_BYTES]
        yield data_command, struct.pack("<H", len(chunk)) + chunk
