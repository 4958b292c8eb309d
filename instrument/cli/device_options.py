"""Options and output shared by the device commands."""

import tomllib
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any

import typer

from instrument.cli.spelling import spell_options
from instrument.cli.terminal import print_json
from instrument.core.diagnostic import Diagnostic

ScreenOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The screen that is the aperture.")
]
BaudOption = Annotated[int | None, typer.Option(help="The port's baud rate. Default: 921600.")]


def drop_unset(**options: Any) -> dict[str, Any]:
    """Return the `options` whose value is not None."""
    return {key: value for key, value in options.items() if value is not None}


def parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    """Parse KEY=VALUE strings. A value that is not valid TOML is a string, and needs no quotes.

    Raises `typer.BadParameter` if an assignment has no "=".
    """
    values = {}
    for assignment in assignments or ():
        key, separator, value = assignment.partition("=")
        if not separator:
            raise typer.BadParameter(f"'{assignment}' has no '='.", param_hint="--set")
        try:
            values[key.strip()] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            values[key.strip()] = value
    return values


def print_diagnostics(
    diagnostics: Iterable[Diagnostic], as_json: bool, extra_fields: dict[str, Any] | None = None
) -> None:
    """Print each diagnostic as it is produced, or all as one JSON object with `extra_fields`.

    Raises `typer.Exit(1)` if any status is "problem".
    """
    results = []
    for diagnostic in diagnostics:
        result = replace(
            diagnostic,
            detail=spell_options(diagnostic.detail),
            remedy=spell_options(diagnostic.remedy),
        )
        results.append(result)
        if not as_json:
            print(f"{result.status:<8} {result.subject}: {result.detail}", flush=True)
            if result.remedy:
                print(f"{'':<8} {result.remedy}")
    if as_json:
        print_json({"findings": [result.to_dict() for result in results], **(extra_fields or {})})
    if any(result.status == "problem" for result in results):
        raise typer.Exit(1)
