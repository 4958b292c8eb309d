"""`instrument gui`. Every `instrument --help` imports this module, so it imports nothing heavy."""

import os
from pathlib import Path
from typing import Annotated

import typer

from instrument.cli.options import RigOption
from instrument.errors import InstrumentError


def gui(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Recordings or cubes to open in Replay."),
    ] = None,
    rig: RigOption = None,
) -> None:
    """Open the desktop app: align, calibrate, watch spectra live, capture and replay."""
    # NumPy's idle threads spin, and would take the core that reconstruction needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import instrument.devices.basler.binding  # noqa: F401  # after Qt, it crashes on Windows
    from instrument.system import format_qt_failure

    try:
        import PyQt6.QtWidgets  # noqa: F401
    except ImportError as error:
        raise InstrumentError(format_qt_failure(f"ImportError: {error}")) from error
    from gui.app import run_app

    run_app(rig, paths or [])
