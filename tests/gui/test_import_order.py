import subprocess
import sys

IMPORT_ORDER_SCRIPT = """
import sys, types
from gui.command import gui

sys.modules["gui.app"] = types.SimpleNamespace(run_app=lambda *arguments: None)
gui()
print(*(name for name in sys.modules if name in ("pypylon.pylon", "PyQt6")))
"""


def test_pypylon_is_imported_before_qt():
    """The other order crashes on Windows."""
    command = [sys.executable, "-c", IMPORT_ORDER_SCRIPT]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.split() == ["pypylon.pylon", "PyQt6"], result.stderr
