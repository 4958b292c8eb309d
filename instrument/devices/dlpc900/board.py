"""Power, identity, display mode and status of a DLPC900 board."""

import logging
import time
from contextlib import closing, suppress
from dataclasses import dataclass

from instrument.devices.cancellation import raise_if_cancelled
from instrument.devices.dlpc900 import commands
from instrument.devices.dlpc900.commands import DISABLE, ENABLE, STOP, Dlpc900Command
from instrument.devices.dlpc900.link import (
    RESTART_REMEDY,
    CommandRejectedError,
    HidDevice,
    HidLink,
    ReplyTimeoutError,
)
from instrument.errors import DeviceError

logger = logging.getLogger(__name__)

WAKE_DURATION_S = 5.0
MIN_IDLE_S = 3.0
STATUS_TIMEOUT_S = 1.0
VIDEO_LOCK_TIMEOUT_S = 10.0

_POLL_S = 0.002
_INITIALISED, _SECONDARY_READY, _FATAL_FAULTS, _TRANSIENT_FAULTS = 0x01, 0x10, 0x06, 0xC8
_PARKED, _RUNNING, _VIDEO_LOCKED = 0x01, 0x02, 0x08


@dataclass(frozen=True)
class DmdModel:
    """A DMD that the DLPC900 drives. `shape` is None if it is supported in video mode only."""

    name: str
    shape: tuple[int, int] | None = None
    controller_count: int = 1


_DMD_MODELS = {
    1: DmdModel("DLP6500", (1080, 1920)),
    2: DmdModel("DLP9000", (1600, 2560), controller_count=2),
    3: DmdModel("DLP670S"),
    4: DmdModel("DLP500YX"),
}


class Dlpc900Board:
    """An identified, healthy and stopped board. It takes ownership of the open `device`.

    Every method raises `DeviceError` on failure.
    """

    def __init__(self, device: HidDevice, standby_on_close: bool = False) -> None:
        self.link = HidLink(device)
        self._device = device
        self._standby_on_close = standby_on_close
        self._is_closed = self._is_in_pattern_mode = False
        self._idle_since_s: float | None = None
        try:
            self.dmd = _DMD_MODELS.get(self._read_dmd_type(), DmdModel("DMD of unknown type"))
            *_, minor, major = self.link.read_register(Dlpc900Command.VERSIONS, 4)
            self.firmware = (major, minor)
            self.require_healthy()
            # A board boots into a running sequence. A stopped one may have just been left idle.
            self._may_be_idle = not self._read_main_status() & (_RUNNING | _VIDEO_LOCKED)
            try:
                self.stop_sequencer()
            except CommandRejectedError as error:  # video mode has no sequence to stop
                if error.code != commands.NOT_IN_THIS_MODE:
                    raise
                self._may_be_idle = False
        except BaseException:
            device.close()
            raise
        logger.info("Opened a DLPC900 with a %s, firmware %d.%d", self.dmd.name, major, minor)

    def enter_pattern_mode(self) -> None:
        """Select "pattern on the fly" mode, which discards the table and the images."""
        self.link.write_command(Dlpc900Command.MODE, commands.ON_THE_FLY_MODE)
        self.stop_sequencer()
        self._is_in_pattern_mode = True
        if self._may_be_idle:
            self._may_be_idle, self._idle_since_s = False, time.monotonic()
        if self.firmware > (4, 0):
            # Frees mirror blocks that a mode change froze (TI advisory DLPT028). An unpark
            # invalidates the table, which the caller has yet to configure.
            self.link.write_command(Dlpc900Command.PARK, ENABLE)
            self.link.write_command(Dlpc900Command.PARK, DISABLE)

    def enter_video_mode(self, video_input: str) -> None:
        """Power the receiver for `video_input`, "hdmi" or "displayport", and select video mode."""
        self.enter_pattern_mode()
        self.leave_idle()
        self.link.write_command(Dlpc900Command.VIDEO_RECEIVER, commands.VIDEO_INPUTS[video_input])
        self.link.write_command(Dlpc900Command.MODE, commands.VIDEO_MODE)
        self._is_in_pattern_mode = False

    def is_video_locked(self) -> bool:
        """Return whether the receiver is locked to a video signal."""
        return bool(self._read_main_status() & _VIDEO_LOCKED)

    def stop_sequencer(self) -> None:
        """Stop the pattern sequence, as every pattern command requires."""
        self.link.write_command(Dlpc900Command.SEQUENCE, STOP)

    def enter_idle(self) -> None:
        """Flip the mirrors at a 50/50 duty cycle, which prevents hinge memory between uses."""
        if not self._is_in_pattern_mode:
            self.enter_pattern_mode()
        self.stop_sequencer()
        self.link.write_command(Dlpc900Command.IDLE, ENABLE)
        if self._idle_since_s is None:
            self._idle_since_s = time.monotonic()

    def leave_idle(self) -> None:
        """End idle mode, if it is on, once it has lasted the `MIN_IDLE_S` that TI requires."""
        if self._idle_since_s is not None:
            _sleep_until(self._idle_since_s + MIN_IDLE_S)
            self.link.write_command(Dlpc900Command.IDLE, DISABLE)
            self._idle_since_s = None

    def require_healthy(self) -> None:
        """Raise on a hardware fault. Three status bits are faults only if they stay set."""
        required = _INITIALISED | (_SECONDARY_READY if self.dmd.controller_count == 2 else 0)
        deadline = time.monotonic() + STATUS_TIMEOUT_S
        while True:
            status = self.link.read_register(Dlpc900Command.HARDWARE_STATUS)[0]
            is_fatal = status & (required | _FATAL_FAULTS) != required
            if not is_fatal and not status & _TRANSIENT_FAULTS:
                return
            if is_fatal or time.monotonic() > deadline:
                raise DeviceError(
                    f"The DLPC900 reports a hardware fault (status {status:#04x}). "
                    "Switch it off, check the flex cables to the DMD, and switch it on again."
                )
            time.sleep(_POLL_S)

    def require_running(self) -> None:
        """Raise unless the board is healthy and its sequencer runs within `STATUS_TIMEOUT_S`."""
        self.require_healthy()
        deadline = time.monotonic() + STATUS_TIMEOUT_S
        while self._read_main_status() & (_PARKED | _RUNNING) != _RUNNING:
            if time.monotonic() > deadline:
                raise DeviceError(
                    f"The DLPC900 accepted the pattern but is not showing it. {RESTART_REMEDY}"
                )
            time.sleep(_POLL_S)

    def close(self) -> None:
        """Leave the board idle, or in standby, and release it. Closing twice is safe."""
        if not self._is_closed:
            self._is_closed = True
            with closing(self._device), suppress(DeviceError):
                if not self._standby_on_close:
                    self.enter_idle()
                    return
                if self._is_in_pattern_mode:
                    self.stop_sequencer()
                self.link.write_command(Dlpc900Command.POWER, commands.POWER_STANDBY)

    def _read_main_status(self) -> int:
        return self.link.read_register(Dlpc900Command.MAIN_STATUS)[0]

    def _read_dmd_type(self) -> int:
        """Read the DMD's type. Wake the board only if that fails: a wake can hang an awake one."""
        try:
            return self.link.read_register(Dlpc900Command.HARDWARE)[0]
        except (ReplyTimeoutError, CommandRejectedError):
            logger.warning("The DLPC900 does not answer; waking it from standby")
        with suppress(ReplyTimeoutError):
            self.link.write_command(Dlpc900Command.POWER, commands.POWER_NORMAL)
        _sleep_until(time.monotonic() + WAKE_DURATION_S)
        return self.link.read_register(Dlpc900Command.HARDWARE)[0]


def _sleep_until(deadline_s: float) -> None:
    while (remaining_s := deadline_s - time.monotonic()) > 0:
        raise_if_cancelled()
        time.sleep(min(remaining_s, 0.1))
