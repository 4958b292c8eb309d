"""What every command has in common: its help, its log, and how it reports an error."""

import sys
from contextlib import ExitStack
from functools import cache
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from instrument.cli.spelling import spell_options, use_command_options
from instrument.errors import CancelledError
from instrument.system import get_config_directory

LOG_NAME = "instrument.log"
_VERBOSE_KEY = "instrument.verbose"


def _store_verbose(context: typer.Context, is_verbose: bool) -> None:
    if is_verbose:
        context.meta[_VERBOSE_KEY] = True


VerboseOption = Annotated[
    bool,
    typer.Option(
        "--verbose", callback=_store_verbose, help="Also print the log, with every device command."
    ),
]
"""It may stand before or after the command's name."""


@cache
def _create_verbose_option() -> Any:
    """Build the option through a throwaway app, since its constructor varies between releases."""
    app = typer.Typer(add_completion=False)

    @app.command()
    def declare_option(verbose: VerboseOption = False) -> None: ...

    [option] = typer.main.get_command(app).params
    return option


class InstrumentCommand(TyperCommand):
    """A command that logs, takes `--verbose`, and lists backends and mask designs in its help."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params.append(_create_verbose_option())

    def invoke(self, ctx: Any) -> Any:
        """Run the command. An expected error prints one message and exits with 1, or with 130."""
        import logging

        from instrument.core.log_files import attach_handler, log_to_file

        logger = logging.getLogger(__name__)
        with ExitStack() as stack:
            stack.enter_context(use_command_options(self.params))
            stack.enter_context(log_to_file(get_config_directory() / LOG_NAME))
            if ctx.meta.get(_VERBOSE_KEY):
                stack.enter_context(attach_handler(logging.StreamHandler()))
            logger.info("Running %s with %s.", ctx.command_path, ctx.params)
            del ctx.params["verbose"]
            try:
                return super().invoke(ctx)
            except CancelledError as error:
                print(error, file=sys.stderr)
                raise typer.Exit(130) from error
            except Exception as error:
                from instrument.core.error_formatting import EXPECTED_ERRORS, format_error

                logger.info("%s failed.", ctx.command_path, exc_info=True)
                if not isinstance(error, EXPECTED_ERRORS):
                    raise
                print(f"Error: {spell_options(format_error(error))}", file=sys.stderr)
                raise typer.Exit(1) from error

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Append the choices for --backend, --masks and --redo, which are loaded only for this."""
        import recon

        flags = {flag for parameter in self.params for flag in parameter.opts}
        listings: list[tuple[str, str, Any]] = [
            ("--backend", "Backends", recon.BACKENDS),
            ("--masks", "Mask designs", recon.DESIGNS),
        ]
        for flag, title, registry in listings:
            if flag in flags:
                with formatter.section(title):
                    formatter.write_dl([(name, entry.summary) for name, entry in registry.items()])
        if "--redo" in flags:
            from calibration.steps import STEPS

            with formatter.section("Calibration steps"):
                formatter.write_dl([(step.name, step.title) for step in STEPS])
        super().format_epilog(ctx, formatter)
