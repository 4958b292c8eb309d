"""Registers the commands, and converts every error to one message and an exit status."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from instrument.cli.command import InstrumentCommand, VerboseOption

COMMANDS = [
    "capture",
    "calibrate",
    "white",
    "check",
    "verify",
    "info",
    "init",
    "doctor",
    "bridge",
    "conformance",
    "replay",
    "export",
    "spectrum",
    "analyze",
    "train",
    "evaluate",
    "fit-errors",
]
"""Each is `run_<name>` in the module `<name>` of this package: a function, or a `typer.Typer`."""

ENTRY_POINT_GROUP = "instrument.commands"
"""Packages above this one register their commands here."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Otherwise the collector traverses torch's million objects repeatedly, and again at exit.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # a Windows pipe cannot encode every name
                stream.reconfigure(errors="backslashreplace")
    try:
        _build_app(arguments[0] if arguments else None)(arguments, prog_name="instrument")
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    return 0


def _build_app(command_name: str | None) -> typer.Typer:
    """Build the app, with only `command_name` if that is built in, since each import is slow."""
    app = typer.Typer(
        callback=_declare_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    is_built_in = command_name in COMMANDS
    for name in [str(command_name)] if is_built_in else COMMANDS:
        identifier = name.replace("-", "_")
        command = getattr(import_module(f"instrument.cli.{identifier}"), f"run_{identifier}")
        if isinstance(command, typer.Typer):
            for subcommand in command.registered_commands:
                subcommand.cls = InstrumentCommand
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=InstrumentCommand)(command)
    for entry in [] if is_built_in else entry_points(group=ENTRY_POINT_GROUP):
        app.command(entry.name, cls=InstrumentCommand)(entry.load())
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(version("cassi-instrument"))
        raise typer.Exit


def _declare_options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
    _verbose: VerboseOption = False,
) -> None:
    """Run a CASSI hyperspectral camera: capture, calibrate, and reconstruct spectral cubes."""
