import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "instrument", "gui"]

linux_only = pytest.mark.skipif(
    sys.platform != "linux", reason="needs Linux's displays and signals"
)


@linux_only
def test_missing_display_is_reported(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    result = subprocess.run(COMMAND, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert "there is no display" in result.stderr and "ssh -X" in result.stderr


@linux_only
def test_missing_system_library_is_reported(monkeypatch, tmp_path):
    (tmp_path / "libEGL.so.1").touch()  # found first, and no library
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    result = subprocess.run(COMMAND, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert "libEGL" in result.stderr and "apt install libegl1" in result.stderr


@linux_only
def test_command_starts_and_closes_on_sigterm():
    log_path = Path(os.environ["INSTRUMENT_CONFIG"], "gui.log")
    with subprocess.Popen(COMMAND, stderr=subprocess.PIPE, text=True) as app:
        deadline = time.monotonic() + 60
        while app.poll() is None and time.monotonic() < deadline:
            if log_path.exists() and "ready" in log_path.read_text("utf-8"):
                break
            time.sleep(0.05)
        app.terminate()
        stderr = app.communicate()[1]
    assert app.returncode == 0 and "Traceback" not in stderr
    assert log_path.read_text("utf-8").endswith("Closed.\n")
