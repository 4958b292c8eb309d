"""Write docs/api.md from the signatures and docstrings of the public names."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import instrument.analysis

PUBLIC_NAMES = {
    "instrument": (
        "Instrument",
        "open_recording",
        "read_cube",
        "Cube",
        "Observer",
        "InstrumentError",
    ),
    "instrument.api": ("CaptureOptions", "CaptureResult", "SeriesResult", "RecordingReader"),
    "instrument.core.cube": ("Provenance",),
    "instrument.core.spectrum": ("Spectrum", "SpectrumComparison"),
    "instrument.analysis": tuple(instrument.analysis.__all__),
    "instrument.core.region": ("Rectangle", "Ellipse", "Polygon"),
    "instrument.workflows.verify": ("ScanVerification", "RegionVerification"),
    "recon": (
        "Reconstructor",
        "MaskDesigner",
        "Backend",
        "BackendLimits",
        "ReconError",
        "Unsupported",
    ),
    "recon.metrics": ("psnr", "ssim", "spectral_angle"),
    "recon.physics.forward": ("measure",),
    "recon.physics.agreement": ("agreement",),
    "recon.weights": ("load_weights",),
    "calibration": ("Calibration", "CalibrationError"),
    "instrument.devices.drivers": ("Driver", "Settings", "Candidate"),
    "instrument.devices.interfaces": ("Camera", "CameraInfo", "Aperture", "ApertureInfo"),
}
_INTRODUCTION = """\
# API reference

`python docs/generate_api.py` writes this page from the docstrings. [Python](python.md) has
examples, and [Concepts](concepts.md) defines the terms."""


def format_reference() -> str:
    """Return the Markdown text of the reference."""
    index = [
        f"| `{module_name}` | {', '.join(f'[`{name}`](#{name.lower()})' for name in names)} |"
        for module_name, names in PUBLIC_NAMES.items()
    ]
    parts = [_INTRODUCTION, "\n".join(["| Module | Names |", "|---|---|", *index])]
    for module_name, names in PUBLIC_NAMES.items():
        parts.append(f"## Module `{module_name}`")
        for name in names:
            parts += _format_definition(getattr(import_module(module_name), name))
    return "\n\n".join(filter(None, parts)) + "\n"


def _format_definition(definition: Any) -> Iterator[str]:
    node = ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]
    assert isinstance(node, ast.ClassDef | ast.FunctionDef)
    yield f"### `{node.name}`"
    if isinstance(node, ast.FunctionDef):
        yield _format_signature(node.name, node)
        yield ast.get_docstring(node) or ""
        return
    methods = {member.name: member for member in node.body if isinstance(member, ast.FunctionDef)}
    if "__init__" in methods:
        yield _format_signature(node.name, methods["__init__"])
    yield ast.get_docstring(node) or ""
    if rows := list(_format_attributes(node)):
        yield "\n".join(["| Attribute | Type | Description |", "|---|---|---|", *rows])
    for name, method in methods.items():
        if (not name.startswith("_") or name == "__call__") and not _is_property(method):
            yield _format_signature(f"{node.name}.{name}", method)
            yield ast.get_docstring(method) or ""


def _format_signature(name: str, function: ast.FunctionDef) -> str:
    text = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(function.args)).replace("=", " = ")
    parameters = re.split(r", (?=\*|\w+:)", text)
    has_result = function.returns is not None and function.name != "__init__"
    result = f" -> {ast.unparse(function.returns)}" if has_result else ""
    signature = f"{name}({text}){result}"
    if len(signature) > 100:
        signature = "\n".join([f"{name}(", *(f"    {item}," for item in parameters), f"){result}"])
    return f"```text\n{signature}\n```"


def _format_attributes(node: ast.ClassDef) -> Iterator[str]:
    members = list(node.body)
    for method in node.body:
        if isinstance(method, ast.FunctionDef) and method.name == "__init__":
            members += method.body
    for member, following in zip(members, [*members[1:], None], strict=True):
        is_documented = isinstance(following, ast.Expr) and isinstance(
            following.value, ast.Constant
        )
        description = following.value.value if is_documented else ""
        if isinstance(member, ast.AnnAssign):
            name, annotation = ast.unparse(member.target), member.annotation
            if isinstance(member.value, ast.Constant) and member in node.body:
                description += f" Default: `{member.value.value!r}`."
        elif isinstance(member, ast.Assign) and is_documented:
            name, annotation = ast.unparse(member.targets[0]), None
        elif isinstance(member, ast.FunctionDef) and _is_property(member):
            name, annotation = member.name, member.returns
            description = ast.get_docstring(member) or ""
        else:
            continue
        name = name.removeprefix("self.")
        if not name.startswith("_"):
            type_name = f"`{ast.unparse(annotation)}`" if annotation else ""
            cells = f"`{name}`", type_name, " ".join(description.split())
            yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _is_property(method: ast.FunctionDef) -> bool:
    return any(ast.unparse(decorator).endswith("property") for decorator in method.decorator_list)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(format_reference(), "utf-8", newline="\n")
