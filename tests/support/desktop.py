"""A virtual X desktop of two screens, read back from its frame buffer with no help from Qt."""

import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest

MONITOR_SHAPE = (91, 161)  # odd, so that no scaling by 150 % comes out even
PRIMARY_COLUMNS = 100


class VirtualDesktop:
    def __init__(self, directory, server):
        self._file, self._server = directory / "Xvfb_screen0", server
        self.run_xrandr(
            "--setmonitor", "desk", f"{PRIMARY_COLUMNS}/30x{MONITOR_SHAPE[0]}/30+0+0", "screen"
        )
        self.connect_monitor()

    def run_xrandr(self, *arguments):
        subprocess.run(["xrandr", *arguments], check=True, capture_output=True)

    def connect_monitor(self):
        self.run_xrandr(
            "--setmonitor",
            "dmd",
            f"{MONITOR_SHAPE[1]}/30x{MONITOR_SHAPE[0]}/30+{PRIMARY_COLUMNS}+0",
            "none",
        )

    def disconnect_monitor(self):
        self.run_xrandr("--delmonitor", "dmd")

    def stop_server(self):
        self._server.terminate()
        self._server.wait()

    def read_pixels(self):
        """Return the colours of both screens, side by side."""
        columns = PRIMARY_COLUMNS + MONITOR_SHAPE[1]
        words = np.frombuffer(self._file.read_bytes()[-4 * MONITOR_SHAPE[0] * columns :], "<u4")
        return words.reshape(MONITOR_SHAPE[0], columns) & 0xFFFFFF

    def displays_pattern(self, pattern):
        """Return whether the screen "dmd" shows `pattern` and the screen "desk" is black."""
        return np.array_equal(
            self.read_pixels(), np.pad(pattern, [(0, 0), (PRIMARY_COLUMNS, 0)]) * 0xFFFFFF
        )


@contextmanager
def start_virtual_desktop(directory, scale=1.0):
    if not all(map(shutil.which, ("Xvfb", "xrandr", "xrdb"))):
        pytest.skip("needs Xvfb, xrandr and xrdb")
    size = f"{PRIMARY_COLUMNS + MONITOR_SHAPE[1]}x{MONITOR_SHAPE[0]}x24"
    options = [
        "-screen",
        "0",
        size,
        "-fbdir",
        directory,
        "-noreset",
        "-nocursor",
        "-nolisten",
        "tcp",
    ]
    with (
        subprocess.Popen(["Xvfb", "-displayfd", "1", *options], stdout=subprocess.PIPE) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            patch.setenv("DISPLAY", f":{int(server.stdout.readline())}")
            patch.setenv("QT_QPA_PLATFORM", "xcb")
            dpi = f"Xft.dpi: {96 * scale:.0f}\n".encode()
            subprocess.run(["xrdb", "-nocpp", "-merge"], input=dpi, check=True)
            yield VirtualDesktop(directory, server)
        finally:
            server.terminate()
