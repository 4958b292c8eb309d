"""Errors that an operator can act on, and the convention by which messages name parameters.

A message in any package writes a parameter's Python name in backticks, optionally with a literal
value: "Choose another `output_path`, or set `overwrite=True`." Each front end passes the message
through `spell_parameters` to show its own option or label instead.
"""

import re
from collections.abc import Callable

_PARAMETER = re.compile(r"`([a-z][a-z0-9_]*)(?:=([^`\n]+))?`")


class InstrumentError(Exception):
    """An error whose message names its cause and its remedy. It is shown without a traceback."""


class DeviceError(InstrumentError):
    """A camera or an aperture failed. Reconnecting may help."""


class CancelledError(InstrumentError):
    """The operator requested a stop."""

    def __init__(self, message: str = "Stopped on request.") -> None:
        super().__init__(message)


def spell_parameters(message: str, spell: Callable[[str, str | None], str | None]) -> str:
    """Replace each parameter in `message` with `spell(name, value)`.

    `value` is the literal after "=" without its quotes, or None. Where `spell` returns None, the
    parameter stays as written.
    """
    return _PARAMETER.sub(
        lambda match: spell(match[1], match[2] and match[2].strip("\"'")) or match[0], message
    )
