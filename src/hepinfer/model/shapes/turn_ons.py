"""Rewrites turn-on curves so that they keep their digits far below the turn.

As written, ``1 + erf(z)`` is mere rounding noise below z = −5. Scaled to unit area, that noise is
a shape like any other, and a fit can gain from it.
"""

from __future__ import annotations

import numpy as np

from hepinfer.model.formula import Formula, Step

_CURVES = ("erf", "tanh", "exp")


def without_cancellation(formula: Formula) -> Formula:
    """The same function, with c ± c·erf(z) as c·erfc(∓z), likewise for tanh, and c − c·exp(z)
    as −c·expm1(z)."""
    steps: list[Step] = []
    places: list[int] = []
    for old in formula.steps:
        step = old._replace(arguments=tuple(places[i] for i in old.arguments))
        if not (step.operation in ("+", "-") and _add_turn_on(steps, step)):
            steps.append(step)
        places.append(len(steps) - 1)
    return formula.with_steps(steps)


def _add_turn_on(steps: list[Step], total: Step) -> bool:
    """Append the steps that replace a sum or difference, if it is a turn-on."""

    def add(operation: str, *arguments: int) -> int:
        steps.append(Step(operation, arguments, None))
        return len(steps) - 1

    def number(value: float) -> int:
        steps.append(Step("number", (), np.float64(value)))
        return len(steps) - 1

    factors: dict[str, float] = {}
    for sign, position in zip(
        (1, 1 if total.operation == "+" else -1), total.arguments, strict=True
    ):
        factor, step = _multiple(steps, steps[position])
        factors[step.operation] = sign * factor
        if step.operation in _CURVES:
            curve = step
    if "number" not in factors or factors.keys().isdisjoint(_CURVES):
        return False
    height = factors["number"]
    if abs(height) != abs(factors[curve.operation]):
        return False
    if curve.operation == "exp":
        if height == factors["exp"]:
            return False
        add("*", number(-height), add("expm1", curve.arguments[0]))
        return True
    z = add("*", number(-np.sign(height * factors[curve.operation])), curve.arguments[0])
    if curve.operation == "erf":
        add("*", number(height), add("erfc", z))
    else:
        add("/", number(2 * height), add("+", number(1), add("exp", add("*", number(2), z))))
    return True


def _multiple(steps: list[Step], step: Step) -> tuple[float, Step]:
    """A step as a constant times another step; a number is its own factor."""
    if step.operation == "number":
        return step.value, step
    if step.operation in ("*", "/"):
        first, second = (steps[i] for i in step.arguments)
        if second.operation == "number" and second.value:
            factor, rest = _multiple(steps, first)
            return factor * second.value ** (1 if step.operation == "*" else -1), rest
        if first.operation == "number" and step.operation == "*":
            factor, rest = _multiple(steps, second)
            return factor * first.value, rest
    return 1.0, step
