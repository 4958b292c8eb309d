"""Serves the device side of the protocol on a TCP socket, to one host at a time."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from instrument.errors import DeviceError

ByteHandler = Callable[[bytes], bytes]
"""Maps request bytes to reply bytes, as `ApertureServer.handle_bytes` does."""

_POLL_S = 0.05


class SocketListener:
    """Listens in its own thread. Port 0 selects a free port; `url` is the driver's `port` key."""

    def __init__(self, handle_bytes: ByteHandler, host: str = "127.0.0.1", port: int = 0) -> None:
        try:
            self._socket = socket.create_server((host, port))
        except (OSError, OverflowError) as error:
            raise DeviceError(
                f"Cannot listen on {host}:{port}: {error}. Choose another address."
            ) from error
        self._socket.settimeout(_POLL_S)
        self.url = f"socket://{host}:{self._socket.getsockname()[1]}"
        self._handle_bytes = handle_bytes
        self._connection: socket.socket | None = None
        self._stop_event = threading.Event()
        self._thread = threading.Thread(
            target=self._accept_connections, name="aperture server", daemon=True
        )
        self._thread.start()

    def drop_connection(self) -> None:
        """Shut down the current connection. The host may connect again."""
        if connection := self._connection:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Stop the thread and close the socket."""
        self._stop_event.set()
        self._thread.join()
        self._socket.close()

    def _accept_connections(self) -> None:
        while not self._stop_event.is_set():
            with suppress(OSError):
                self._connection, _ = self._socket.accept()
                with self._connection as connection:
                    self._serve_connection(connection)

    def _serve_connection(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_KEEPIDLE"):  # or a powered-off host blocks others for hours
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 2)
        connection.settimeout(_POLL_S)
        while not self._stop_event.is_set():
            try:
                data = connection.recv(65536)
            except TimeoutError:
                continue
            if not data:
                return
            connection.sendall(self._handle_bytes(data))
