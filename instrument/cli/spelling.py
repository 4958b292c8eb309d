"""Spells the Python parameters in a message as options of the running command."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from instrument.errors import spell_parameters

OPTION_ALIASES = {
    "output_directory": "--out",
    "output_path": "--out",
    "design": "--masks",
    "mask_paths": "--mask",
    "masks": "--mask",
    "shot_count": "--shots",
    "reconnect_timeout_s": "--patience",
}
"""Options whose name is not the parameter's, with or without its unit or its "_path"."""

_SUFFIX = re.compile(r"_(s|nm|paths?|files?|directory)$")
_command_flags: dict[str, str] = {}
"""The flag for each parameter name and each flag of the running command. All threads use it."""


@contextmanager
def use_command_options(parameters: Iterable[Any]) -> Iterator[None]:
    """Make `spell_options` use the options among a command's `parameters`."""
    for parameter in parameters:
        if flag := next((flag for flag in parameter.opts if flag.startswith("--")), None):
            _command_flags.update({parameter.name: flag, flag: flag})
    try:
        yield
    finally:
        _command_flags.clear()


def spell_options(message: str) -> str:
    """Replace each parameter in `message` with its option, if the running command has one."""
    return spell_parameters(message, _spell_option)


def _spell_option(name: str, value: str | None) -> str | None:
    flags = (f"--{stem.replace('_', '-')}" for stem in (name, _SUFFIX.sub("", name)))
    keys = (name, *flags, OPTION_ALIASES.get(name))
    flag = next((_command_flags[key] for key in keys if key in _command_flags), None)
    return flag if flag is None or value in (None, "True") else f"{flag} {value}"
