"""Serves an aperture that is attached to this computer through the serial protocol."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from threading import Event
from typing import Any

from instrument.devices.cancellation import cancel_device_waits
from instrument.devices.interfaces import Pattern, SequenceTiming
from instrument.devices.patterns import park_aperture
from instrument.devices.serial.listener import ByteHandler, SocketListener
from instrument.devices.serial.port import SerialSettings, close_port, open_port
from instrument.devices.serial.server import ApertureServer
from instrument.errors import DeviceError, InstrumentError
from instrument.rig.reading import parse_device
from instrument.system import PORT_ERRORS

logger = logging.getLogger(__name__)

StatusCallback = Callable[[str], None]


def serve_aperture(
    table: dict[str, Any],
    endpoint: SerialSettings | tuple[str, int],
    stop: Event,
    on_status: StatusCallback,
) -> None:
    """Serve the aperture of a rig file's `table` until `stop` is set.

    `endpoint` is a serial port or a TCP (host, port). Raises `InstrumentError` for a fixed mask,
    and `DeviceError` if the aperture or the endpoint cannot be opened or the port is lost.
    """
    open_device = parse_device("aperture", table).open
    with closing(_ReconnectingAperture(open_device, stop, on_status)) as aperture:
        info = aperture.info
        if not info.programmable:
            raise InstrumentError("A fixed mask takes no patterns, so it needs no bridge.")
        banner = f"Serving {info.model} {info.serial}, {info.shape[1]} x {info.shape[0]}, on "
        server = ApertureServer(aperture)
        try:
            if isinstance(endpoint, SerialSettings):
                _serve_port(
                    endpoint, server.handle_bytes, stop, lambda: on_status(banner + endpoint.port)
                )
            else:
                with closing(SocketListener(server.handle_bytes, *endpoint)) as listener:
                    on_status(banner + listener.url)
                    while not stop.wait(0.2):  # Windows cannot interrupt a wait with no timeout
                        pass
        finally:
            server.wait_until_idle()


def _serve_port(
    settings: SerialSettings, handle_bytes: ByteHandler, stop: Event, on_ready: Callable[[], None]
) -> None:
    port = open_port(settings)
    try:
        on_ready()
        while not stop.is_set():
            if replies := handle_bytes(port.read(max(1, port.in_waiting))):
                port.write(replies)
    except PORT_ERRORS as error:
        raise DeviceError(
            f"Port {settings.port} was lost ({error}). Check its cable, and start the bridge again."
        ) from error
    finally:
        close_port(port)


class _ReconnectingAperture:
    """A proxy that reopens a failed aperture at the next request, as a bridge runs unattended."""

    def __init__(
        self, open_device: Callable[[], Any], stop: Event, on_status: StatusCallback
    ) -> None:
        self._open_device, self._stop, self._on_status = open_device, stop, on_status
        self._device, self._has_failed = open_device(), False
        self.info = self._device.info
        self.max_sequence_length: int = getattr(self._device, "max_sequence_length", 0)

    def preload(self, patterns: Sequence[Pattern]) -> None:
        with self._use_device() as device:
            device.preload(patterns)

    def show(self, pattern: Pattern) -> None:
        with self._use_device() as device:
            device.show(pattern)

    def load_sequence(self, patterns: Sequence[Pattern], timing: SequenceTiming) -> None:
        with self._use_device() as device:
            device.load_sequence(patterns, timing)

    def start_sequence(self, round_count: int | None) -> None:
        with self._use_device() as device:
            device.start_sequence(round_count)

    def stop_sequence(self) -> None:
        with self._use_device() as device:
            device.stop_sequence()

    def park(self) -> None:
        with self._use_device() as device:
            park_aperture(device)

    def close(self) -> None:
        self._device.close()

    @contextmanager
    def _use_device(self) -> Iterator[Any]:
        try:
            with cancel_device_waits(self._stop):
                if self._has_failed:
                    logger.info("Reopening the aperture")
                    self._device = self._open_device()
                    if self._device.info != self.info:
                        raise DeviceError("The bridge's device has changed. Restart the bridge.")
                    self._has_failed = False
                yield self._device
        except DeviceError as error:
            logger.warning("The aperture failed: %s", error)
            self._has_failed = True
            self._device.close()
            self._on_status(str(error))
            raise
