"""The power of x that each parameter of a formula has as its unit, which tells its likely size."""

from __future__ import annotations

import numpy as np

from hepinfer.model.formula import Formula, Step
from hepinfer.model.shapes.base import Unit
from hepinfer.numerics.arrays import Array

_ALIKE = frozenset({"+", "-", "negative", "abs", "min", "max", "hypot"})
# Functions of x, a position and a width.
_PEAKS = frozenset(
    f"TMath::{name}"
    for name in ("Gaus", "Landau", "BreitWigner", "BreitWignerRelativistic", "CauchyDist")
)
_COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
_POWERS = {"sq": 2.0, "sqrt": 0.5, "cbrt": 1 / 3}
# Larger constants, like 125 or 13000, may have a unit of their own.
_LARGEST_PURE_NUMBER = 4.0
# The weight of a rule that formulas often break, as log(x) and x^a do.
_WEAK = 0.05


def units(formula: Formula) -> dict[str, Unit]:
    """The powers that best make all terms of a sum alike, and all arguments of functions pure.

    In ``exp(-k*x) * erf((x - t)/w)`` they are −1 for k, and 1 for t and w; t is a position.
    """
    unit = np.eye(len(formula.steps) + 1)  # one unknown for each step; the last column is x
    first: dict[str, int] = {}
    rules: list[Array] = []
    for position, step in enumerate(formula.steps):
        if step.operation == "name":
            same = -1 if step.value == "x" else first.setdefault(step.value, position)
            rules.append(unit[position] - unit[same])
        else:
            rules += _rules(step, unit[position], unit[list(step.arguments)], formula.steps)
    rules += [_WEAK**2 * unit[position] for position in first.values()]
    matrix = np.array(rules)
    powers = np.linalg.lstsq(matrix[:, :-1], -matrix[:, -1])[0]
    shifts = _shifts(formula.steps)
    return {name: Unit(round(powers[i]), name in shifts) for name, i in first.items()}


def _shifts(steps: list[Step]) -> set[str]:
    """The names that are subtracted from x, compared with it, or the position of a peak in it."""
    found: set[str] = set()
    for step in steps:
        if step.operation in {"-", *_PEAKS, *_COMPARISONS}:
            names = {steps[i].value for i in step.arguments[:2] if steps[i].operation == "name"}
            found |= names if "x" in names else set()
    return found


def _rules(step: Step, own: Array, operands: Array, steps: list[Step]) -> list[Array]:
    """The combinations of a step's unit and its operands' that should vanish."""
    operation = step.operation
    if operation == "number":
        return [own] if 0 < abs(step.value) <= _LARGEST_PURE_NUMBER else []
    if operation in _ALIKE:
        return list(own - operands)
    if operation in _COMPARISONS:
        return [own, operands[0] - operands[1]]
    if operation == "?":
        return list(own - operands[1:])
    if operation == "*":
        return [own - operands[0] - operands[1]]
    if operation == "/":
        return [own - operands[0] + operands[1]]
    if operation in _POWERS:
        return [own - _POWERS[operation] * operands[0]]
    if operation == "pow" and steps[step.arguments[1]].operation == "number":
        return [own - steps[step.arguments[1]].value * operands[0]]
    if operation == "pow":
        return [_WEAK * own, _WEAK * operands[0], operands[1]]
    if operation in _PEAKS:
        return [own, *(operands[1:3] - operands[0])]
    return [own, *(operands * (_WEAK if operation.startswith("log") else 1.0))]
