"""Formulas that ROOT compiles as C++, where a quotient of integers is an integer."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from hepinfer.errors import InputError
from hepinfer.expressions import ORDINARY, Node, parse, quoted, walk
from hepinfer.model.formula import Formula

_WORD = re.compile(r"@\d+|[^\W\d]\w*|0[xX]\w+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_INTEGER = re.compile(r"\d+|0[xX]\w+")
_LOGICAL = ("<", "<=", ">", ">=", "==", "!=", "&&", "||")
_BITWISE = ("&", "|", "<<", ">>")
_ARITHMETIC = ("+", "-", "*", "/")
_INTEGER_FUNCTIONS = ("TMath::Nint", "TMath::FloorNint", "TMath::CeilNint")
_REAL_FUNCTIONS = {"trunc": 1, "fabs": 1, "fmin": 2, "fmax": 2, "fmod": 2}
# These have the values of other functions but another type, so the parser must keep them apart.
_CPP = replace(
    ORDINARY,
    builtins={
        **dict.fromkeys(_INTEGER_FUNCTIONS, 1),
        **_REAL_FUNCTIONS,
        **{f"std::{name}": count for name, count in _REAL_FUNCTIONS.items()},
        "TMath::Sign": 2,
    },
)
_ALWAYS_INTEGER = frozenset(
    {"int", "!", "isnan", "isinf", "isfinite", *_LOGICAL, *_BITWISE}
    | {f"builtin {name}" for name in _INTEGER_FUNCTIONS}
)
_INTEGER_OF_INTEGERS = frozenset({*_ARITHMETIC, "negative", "fmod", "abs", "min", "max"})


def root_formula(text: str, arguments: Sequence[str]) -> tuple[Formula, list[str]]:
    """Read a formula of a datacard or of HistFactory.

    Parameters
    ----------
    text
        The formula, which names its inputs as ``@0``, as ``x[0]`` or by their names.
    arguments
        The names of those inputs.

    Returns
    -------
    formula
        The same function in real arithmetic.
    notes
        A sentence for each division that loses its remainder.
    """
    text = re.sub(r"\bx\[(\d+)\]", r"@\1", text)
    for word in _WORD.findall(text):
        if re.fullmatch(r"0+[1-9]\d+", word):
            raise InputError(f"{quoted(word)} is an octal number in C++. Leave out the first 0.")
    formula = Formula(text, arguments)
    if "/" not in text:
        return formula, []
    written: dict[Node, str] = {}
    integers: set[Node] = set()
    notes = []
    tree = parse(_WORD.sub(_marked, text), _CPP)
    for item in walk(tree):
        written[item] = _written(item, written)
        if not _is_integer(item, integers):
            continue
        integers.add(item)
        if item.operation == "/" and (note := _remainder_note(written[item], arguments)):
            notes.append(note)
            written[item] = f"int({written[item]})"
    return Formula(written[tree], arguments) if notes else formula, notes


def renamed(formula: Formula, old: str, new: str) -> Formula:
    """``formula`` with its variable ``old`` called ``new``.

    Parameters
    ----------
    formula
        Any formula. One without that variable is returned as it is.
    old, new
        The present name and the new one.
    """
    if old not in formula.names:
        return formula
    arguments = [new if name == old else name for name in formula.arguments]
    text = _WORD.sub(lambda word: new if word[0] == old else word[0], formula.text)
    return Formula(text, arguments)


def _marked(word: re.Match[str]) -> str:
    """An integer as a call, since a parsed 2 cannot be told from a parsed 2.0."""
    return f"int({word[0]})" if _INTEGER.fullmatch(word[0]) else word[0]


def _is_integer(item: Node, integers: set[Node]) -> bool:
    if item.operation == "?":
        return integers.issuperset(item.arguments[1:])
    if item.operation == "builtin TMath::Sign":
        return item.arguments[0] in integers
    if item.operation in _INTEGER_OF_INTEGERS:
        return integers.issuperset(item.arguments)
    return item.operation in _ALWAYS_INTEGER


def _written(item: Node, written: dict[Node, str]) -> str:
    """The text of a node, given that of its arguments."""
    operation = item.operation
    if operation == "name":
        return str(item.value)
    if operation == "number":
        return "TMath::Infinity()" if math.isinf(item.value) else repr(item.value)
    parts = [written[argument] for argument in item.arguments]
    if operation == "int" and item.arguments[0].operation == "number":
        return parts[0].removesuffix(".0") if parts[0].endswith(".0") else f"int({parts[0]})"
    if operation == "?":
        return f"({parts[0]}?{parts[1]}:{parts[2]})"
    if operation in ("!", "negative"):
        return f"({'!' if operation == '!' else '-'}{_bracketed(item.arguments[0], parts[0])})"
    if operation in (*_LOGICAL, *_BITWISE):
        return f"({parts[0]}{operation}{parts[1]})"
    if operation not in _ARITHMETIC:
        return f"{operation.removeprefix('builtin ')}({','.join(parts)})"
    # Long sums and products group from the left, where brackets would nest too deeply.
    left, right = item.arguments
    chained = operation in "+-" or left.operation in ("*", "/")
    first = parts[0] if chained else _bracketed(left, parts[0])
    return f"{first}{operation}{_bracketed(right, parts[1])}"


def _bracketed(item: Node, text: str) -> str:
    return f"({text})" if item.operation in _ARITHMETIC else text


def _remainder_note(quotient: str, arguments: Sequence[str]) -> str | None:
    """What to say of a quotient of integers; nothing if it is exact."""
    formula = Formula(quotient, arguments)
    outcome = "loses its remainder"
    if not formula.names:
        value = float(formula({}))
        if not math.isfinite(value):
            raise InputError(f"{quoted(quotient)} divides an integer by 0. Correct the formula.")
        if value.is_integer():
            return None
        outcome = f"is {math.trunc(value)}"
    return (
        f"{quoted(quotient)} divides integers and {outcome}, as in ROOT and Combine. "
        "For the fraction, write a decimal point: 1./2."
    )
