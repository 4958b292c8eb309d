"""`instrument analyze`. Its commands are built on demand, since the map tools import NumPy."""

from typing import Any

import typer
from typer.core import TyperGroup


class _AnalyzeGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        from instrument.cli.analyze_commands import get_analyze_functions

        return list(get_analyze_functions())

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        from instrument.cli.analyze_commands import get_analyze_functions
        from instrument.cli.command import InstrumentCommand

        if (function := get_analyze_functions().get(cmd_name)) is None:
            return None
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command(cmd_name, cls=InstrumentCommand)(function)
        return typer.main.get_command(app)


run_analyze = typer.Typer(
    cls=_AnalyzeGroup,
    no_args_is_help=True,
    help="Compute maps, spectra, library matches and plots over time; list recordings.",
)
