"""Band arithmetic. A formula is parsed into a tree of NumPy calls; it is never run as code."""

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from instrument.analysis.bands import (
    AnalysisError,
    compute_interpolation_matrix,
    require_wavelength,
)

MAX_LENGTH = 400
_FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "ln": np.log,
    "log10": np.log10,
    "min": np.minimum,
    "max": np.maximum,
}
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_DECIMAL = r"[0-9]+(?:\.[0-9]*)?|\.[0-9]+"
_TOKEN = re.compile(
    rf"R(?P<centre>{_DECIMAL})|R\[\s*(?P<low>{_DECIMAL})\s*:\s*(?P<high>{_DECIMAL})\s*\]"
    rf"|(?P<number>(?:{_DECIMAL})(?:e[-+]?[0-9]+)?)|(?P<word>[a-z_]\w*)|(?P<symbol>\*\*|\S)",
    re.IGNORECASE,
)
_SYMBOLS = {**{symbol: symbol for symbol in (*"+-*/(),", "**")}, "^": "**"}
_SYMBOLS |= {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{MULTIPLICATION SIGN}": "*"}
_SYNTAX = (
    "Write R640 for the value at 640 nm and R[600:650] for a mean over bands, with numbers, "
    f"+ - * / ^, parentheses and {', '.join(_FUNCTIONS)}."
)

Evaluator = Callable[[Sequence[np.ndarray]], Any]


@dataclass(frozen=True)
class Formula:
    """`evaluate` takes an array for each of `terms`, which are (low_nm, high_nm) ranges."""

    terms: tuple[tuple[float, float], ...]
    evaluate: Evaluator

    def compute_weights(self, wavelengths_nm: np.ndarray) -> np.ndarray:
        """Return the (terms, bands) weights that give each term from a spectrum.

        A single wavelength is interpolated linearly. Raises `AnalysisError` beyond the bands.
        """
        weights = []
        for low_nm, high_nm in self.terms:
            require_wavelength(wavelengths_nm, low_nm)
            require_wavelength(wavelengths_nm, high_nm)
            is_inside = (wavelengths_nm >= low_nm) & (wavelengths_nm <= high_nm)
            if is_inside.any():
                weights.append(is_inside / is_inside.sum())
            else:
                centre_nm = np.array([(low_nm + high_nm) / 2])
                weights.append(compute_interpolation_matrix(wavelengths_nm, centre_nm)[0])
        return np.array(weights)


def parse_formula(text: str) -> Formula:
    """Parse a formula such as "(R640 - R520) / (R640 + R520)". Raises `AnalysisError`."""
    if len(text) > MAX_LENGTH:
        raise AnalysisError(f"`formula` has {len(text)} characters; the limit is {MAX_LENGTH}.")
    terms: dict[tuple[float, float], int] = {}
    tokens = []
    for match in _TOKEN.finditer(text):
        if match["centre"] or match["low"]:
            low, high = sorted(float(match["centre"] or match[end]) for end in ("low", "high"))
            tokens.append(f"term{terms.setdefault((low, high), len(terms))}")
        elif match["number"] and np.isfinite(float(match[0])):
            tokens.append(repr(float(match[0])))
        elif match[0].lower() in _FUNCTIONS or match[0] in _SYMBOLS:
            tokens.append(_SYMBOLS.get(match[0], match[0].lower()))
        else:
            raise AnalysisError(f"`formula` cannot contain {match[0]!r}. {_SYNTAX}")
    if not terms:
        raise AnalysisError(f"`formula` names no wavelength. {_SYNTAX}")
    try:
        tree = ast.parse(" ".join(tokens), mode="eval")
        return Formula(tuple(terms), _build_evaluator(tree.body))
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise AnalysisError(f"`formula` is not a valid expression: {text!r}. {_SYNTAX}") from error


def _build_evaluator(node: ast.expr) -> Evaluator:
    operands: Sequence[ast.expr]
    match node:
        case ast.Constant(value=float(number)):
            return lambda terms: number
        case ast.Name(id=name) if name.startswith("term"):
            index = int(name.removeprefix("term"))
            return lambda terms: terms[index]
        case ast.BinOp(left, operator, right):
            function, operands = _OPERATORS[type(operator)], (left, right)
        case ast.UnaryOp(unary_operator, operand):
            function, operands = _OPERATORS[type(unary_operator)], (operand,)
        case ast.Call(ast.Name(id=name), arguments, []) if name in _FUNCTIONS:
            function, operands = _FUNCTIONS[name], arguments
        case _:
            raise SyntaxError(f"unsupported {type(node).__name__}")
    if len(operands) != function.nin:
        raise SyntaxError(f"{function.__name__} takes {function.nin} arguments")
    evaluators = [_build_evaluator(operand) for operand in operands]
    return lambda terms: function(*[evaluate(terms) for evaluate in evaluators])
