"""Extraction and execution of the code blocks of a Markdown page.

A comment on the line before a block controls it: `<!-- not run: REASON -->` limits the test to a
syntax check, and `<!-- file: NAME -->` writes the block to that file.
"""

import glob
import re
import shlex
import subprocess
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from instrument.rig.reading import parse_rig
from tests.support.cli import run_cli

_BLOCK = re.compile(
    r"(?:^ *<!-- *(?P<directive>not run|file): *(?P<argument>[^\n]*?) *-->\n+)?"
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^ *```",
    re.MULTILINE | re.DOTALL,
)
_SHELL_LANGUAGES = ("sh", "bash", "shell", "console")
_FILE_COMMANDS = ("cat", "cp", "echo", "head", "ls", "mkdir", "mv", "printf")


@dataclass(frozen=True)
class CodeBlock:
    location: str
    language: str
    text: str
    is_skipped: bool
    file_name: str | None


def extract_blocks(path):
    """Return the fenced code blocks of the page at `path`, in order."""
    page, blocks = path.read_text(encoding="utf-8"), []
    for match in _BLOCK.finditer(page):
        line_number = page.count("\n", 0, match.start("text"))
        text = re.sub(f"(?m)^{match['indent']}", "", match["text"])
        language = match["language"] or ("sh" if re.search("(?m)^instrument ", text) else "text")
        file_name = match["argument"] if match["directive"] == "file" else None
        is_skipped = match["directive"] == "not run"
        blocks.append(
            CodeBlock(f"{path.name}:{line_number}", language, text, is_skipped, file_name)
        )
    return blocks


def run_page(path, extend_arguments=lambda arguments: arguments):
    """Run the blocks of a page in the current directory, with one Python namespace."""
    namespace = {"__name__": "manual"}
    for block in extract_blocks(path):
        if block.file_name:
            Path(block.file_name).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            code = compile(block.text, block.location, "exec")
            if not block.is_skipped:
                exec(code, namespace)
        elif block.language == "toml":
            document = tomllib.loads(block.text)
            if not block.is_skipped and {"camera", "aperture"} <= document.keys():
                parse_rig(document, Path(block.location))
        elif block.language in _SHELL_LANGUAGES:
            for command in re.split(r"\n| && ", block.text.replace("\\\n", " ")):
                _run_command(command, block, extend_arguments)


def _run_command(command, block, extend_arguments):
    program, *arguments = shlex.split(command, comments=True) or [""]
    if Path(program).name == "instrument":
        unknown_options = find_unknown_options(arguments)
        assert not unknown_options, f"{block.location}: {command}: unknown {unknown_options}"
        if not block.is_skipped:
            _run_instrument(extend_arguments(arguments), f"{block.location}: {command}")
    elif program and not block.is_skipped:
        assert program in _FILE_COMMANDS, f"{block.location}: mark `{command}` as not run"
        subprocess.run(command, shell=True, check=True)


def _run_instrument(arguments, description):
    output_name = None
    if ">" in arguments:
        *arguments, _, output_name = arguments
    expanded = [
        name
        for argument in arguments
        for name in ("*" in argument and sorted(glob.glob(argument))) or [argument]  # noqa: PTH207
    ]
    result = run_cli(*expanded)
    assert result.status == 0, f"{description}\n{result.out}{result.err}"
    if output_name:
        Path(output_name).write_text(result.out, encoding="utf-8")


def find_unknown_options(arguments):
    """Return the command, or the options, in `arguments` that `instrument` does not have."""
    words = [argument for argument in arguments if not argument.startswith("-")]
    command = tuple(words[: 2 if words[:1] == ["analyze"] else 1])
    if any(word.isupper() or not re.fullmatch(r"[\w-]+", word) for word in command):
        return []  # a placeholder such as COMMAND
    if (known_options := _list_options(command)) is None:
        return list(command)
    options = (match[0] for argument in arguments if (match := re.match(r"--[\w-]+", argument)))
    return [option for option in options if option not in known_options]


@cache
def _list_options(command):
    result = run_cli(*command, "--help")
    return None if result.status else set(re.findall(r"--[\w-]+", result.out))
