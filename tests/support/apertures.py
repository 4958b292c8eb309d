"""An in-memory aperture, and servers on pseudo-terminals and sockets."""

import os
import select
import sys
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest

from instrument.devices.interfaces import ApertureInfo
from instrument.devices.serial.listener import SocketListener

needs_pty = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")


class MemoryDisplay:
    def __init__(self, shape=(40, 52)):
        self.info = ApertureInfo("memory", "m-1", shape)
        self.pattern = np.zeros(shape, bool)
        self.show_count = 0
        self.preloaded = []

    def preload(self, patterns):
        self.preloaded = list(patterns)

    def show(self, pattern):
        self.pattern = pattern.copy()
        self.show_count += 1

    def close(self):
        pass


def generate_patterns(count, shape, seed=0):
    return list(np.random.default_rng(seed).random((count, *shape)) < 0.5)


@contextmanager
def _open_pty():
    import tty

    master, slave = os.openpty()
    tty.setraw(slave)
    try:
        yield master, os.ttyname(slave)
    finally:
        os.close(master)
        os.close(slave)


@contextmanager
def _relay_bytes(routes):
    """Pass what arrives on each descriptor through its function, to its destination."""
    stop = threading.Event()

    def run_relay():
        while not stop.is_set():
            for source in select.select(list(routes), [], [], 0.02)[0]:
                function, destination = routes[source]
                os.write(destination, function(os.read(source, 65536)))

    thread = threading.Thread(target=run_relay)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def serve_on_pty(handle_bytes):
    """Yield the name of a port that `handle_bytes` serves."""
    with _open_pty() as (master, name), _relay_bytes({master: (handle_bytes, master)}):
        yield name


@contextmanager
def open_null_modem():
    """Yield the names of two ports that are wired to each other."""
    with (
        _open_pty() as (left, left_name),
        _open_pty() as (right, right_name),
        _relay_bytes({left: (bytes, right), right: (bytes, left)}),
    ):
        yield left_name, right_name


@contextmanager
def serve_rig_file(directory, handle_bytes):
    """Yield a rig file, not a simulated one, whose aperture is `handle_bytes`."""
    with closing(SocketListener(handle_bytes)) as listener:
        path = directory / "bench.toml"
        path.write_text(f"[camera]\n[aperture]\nport = '{listener.url}'", encoding="utf-8")
        yield path
