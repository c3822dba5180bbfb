"""Shapes that users write: formulas and Python functions."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.formula import Formula
from hepinfer.model.shapes.base import Breaks, Shape, Sloped, Slot, Unit, row_count
from hepinfer.model.shapes.compiled import row_table
from hepinfer.model.shapes.scaled import scaled_gradient
from hepinfer.model.shapes.turn_ons import without_cancellation
from hepinfer.model.shapes.units import units
from hepinfer.model.tape import Tape
from hepinfer.numerics.arrays import Array, doubles

# These change their branch where the difference of their arguments, or the only one, is 0.
_SWITCHES = frozenset({"<", "<=", ">", ">=", "min", "max", "abs", "sign"})
_NEVER_NEGATIVE = frozenset({"exp", "erfc", "cosh", "sq", "sqrt", "abs", "hypot"})
# Newton's method finds a kink within a panel in far fewer.
_ROOT_STEPS = 12
# Roots that do not move are found once, so they can be told apart to 0.1% of the range.
_FIXED_ROOT_EDGES = 3001


class FormulaShape(Shape):
    """A formula of ``x``; every other name in it is a slot."""

    written = True

    def __init__(self, text: str, span: tuple[float, float]) -> None:
        self.formula = Formula(text)
        self.slots = tuple(Slot(name, 1.0) for name in self.formula.names if name != "x")
        if self.slots and "x" not in self.formula.names:
            raise InputError(f"The formula {text!r} has no x. Call the channel's variable x.")
        self.linear = _is_linear(self.formula)
        self._stable = without_cancellation(self.formula)
        self.positive = _is_positive(self._stable, span)
        self._tapes: dict[tuple[int, ...], Tape] = {}
        self._switches = _switches(self.formula)
        self.broken = any(len(switch.names) > 1 for switch in self._switches)
        self.knots = self._fixed_roots(span)

    @np.errstate(all="ignore")
    def _fixed_roots(self, span: tuple[float, float]) -> Array:
        """The roots of the switches without parameters, up to a range's length outside it."""
        length = span[1] - span[0]
        edges = np.linspace(span[0] - length, span[1] + length, _FIXED_ROOT_EDGES)
        arguments = [np.ones((1, 1))] * len(self.slots)
        fixed = (switch for switch in self._switches if len(switch.names) == 1)
        roots = [self._roots(switch, edges, arguments, ()).places for switch in fixed]
        return np.unique(np.concatenate([np.zeros(0), *roots]))

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        return self.scaled(x, arguments, wanted)[0]

    def scaled(
        self,
        x: Array,
        arguments: Sequence[Array],
        wanted: Sequence[int],
        scale: Array | None = None,
    ) -> tuple[Sloped, Array]:
        if self.normalised:
            scale = np.zeros((1, 1))
        if scale is None or not scale.any():
            found = self._from_tape(x, arguments, tuple(wanted))
            if found is not None:
                scale = np.zeros((found.shape[1], 1)) if scale is None else scale
                return (found[0], [found[j] for j in range(1, len(found))]), scale
        given = self._variables(x, arguments)
        names = [self.slots[slot].name for slot in wanted]
        value, slopes, scale = scaled_gradient(self._stable, given, names, scale)
        return (value, slopes), scale

    def _from_tape(
        self, x: Array, arguments: Sequence[Array], wanted: tuple[int, ...]
    ) -> Array | None:
        """The density and its slopes, if they need no scale."""
        table = row_table(arguments) if arguments else np.zeros((1, 0))
        if table is None or len(x) not in (1, len(table)):
            return None
        if wanted not in self._tapes:
            names = [slot.name for slot in self.slots]
            self._tapes[wanted] = Tape([self._stable], ["x", *names], [[names[i] for i in wanted]])
        return self._tapes[wanted].run(doubles(x)[:, :, None], table, bool(wanted))

    def units(self) -> dict[str, Unit]:
        return units(self.formula)

    def breaks(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Breaks:
        found = [self._roots(switch, edges, arguments, wanted) for switch in self._switches]
        rows, places, slopes = (np.concatenate(each) for each in zip(*found, strict=True))
        order = np.lexsort((places, rows))
        return Breaks(rows[order], places[order], slopes[order])

    def _roots(
        self, switch: Formula, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]
    ) -> Breaks:
        """Where a switch changes its sign between two edges, by Newton's method."""
        values = switch(self._variables(edges[None], arguments))
        positive = np.broadcast_to(values > 0, (row_count(arguments), len(edges)))
        rows, cells = np.nonzero(positive[:, 1:] != positive[:, :-1])
        low = edges[cells]
        high = edges[cells + 1]
        own = [argument[rows, 0] for argument in arguments]
        names = ["x", *(self.slots[slot].name for slot in wanted)]
        places = (low + high) / 2
        for _ in range(_ROOT_STEPS):
            value, (by_x, *by_slots) = switch.gradient(self._variables(places, own), names)
            last = places
            places = np.clip(places - np.nan_to_num(value / by_x), low, high)
            if (np.abs(places - last) <= 1e-10 * (high - low)).all():
                break
        slopes = -np.reshape(by_slots, (len(wanted), len(rows))) / by_x
        return Breaks(rows, places, np.where(np.isfinite(slopes), slopes, 0.0).T)

    def _variables(self, x: Array, arguments: Sequence[Array]) -> dict[str, Array]:
        return dict(zip((slot.name for slot in self.slots), arguments, strict=True), x=x)


def _switches(formula: Formula) -> list[Formula]:
    """The functions of x at whose roots a formula has a kink or a jump."""
    found = [
        formula.part("-" if len(step.arguments) == 2 else "negative", step.arguments)
        for step in formula.steps
        if step.operation in _SWITCHES
    ]
    return [switch for switch in dict.fromkeys(found) if "x" in switch.names]


def _is_positive(formula: Formula, span: tuple[float, float]) -> bool:
    """Whether its form alone keeps a formula from being negative in the range."""
    found: list[bool] = []
    for operation, arguments, value in formula.steps:
        operands = [found[each] for each in arguments]
        if operation == "number":
            found.append(bool(value >= 0))
        elif operation == "name":
            found.append(value == "x" and span[0] >= 0)
        elif operation == "pow":
            power = formula.steps[arguments[1]]
            found.append(operands[0] or (power.operation == "number" and power.value % 2 == 0))
        elif operation in ("+", "*", "/"):
            found.append(all(operands))
        else:
            found.append(operation in _NEVER_NEGATIVE)
    return bool(found[-1])


def _is_linear(formula: Formula) -> bool:
    """Whether a formula, or its logarithm, is linear in all its parameters together.

    A parameter that is only a factor of the whole counts as its own logarithm.
    """
    operands = [formula.steps[each].value for step in formula.steps for each in step.arguments]
    known: set[int] = set()  # the steps without parameters
    linear: set[int] = set()
    log_linear: set[int] = set()
    for position, (operation, arguments, value) in enumerate(formula.steps):
        unknown = [each for each in arguments if each not in known]
        if operation == "name" and value != "x":
            linear.add(position)
            if operands.count(value) == 1:
                log_linear.add(position)
        elif not unknown:
            for kind in (known, linear, log_linear):
                kind.add(position)
        elif linear.issuperset(arguments) and (
            operation in ("+", "-", "negative")
            or (operation == "*" and len(unknown) == 1)
            or (operation == "/" and arguments[1] in known)
        ):
            linear.add(position)
        if (
            (operation == "exp" and arguments[0] in linear)
            or (operation in ("*", "/", "sqrt") and log_linear.issuperset(arguments))
            or (operation == "pow" and arguments[0] in known and arguments[1] in linear)
            or (operation == "pow" and arguments[0] in log_linear and arguments[1] in known)
        ):
            log_linear.add(position)
    return len(formula.steps) - 1 in linear | log_linear


class CallableShape(Shape):
    """A Python function ``f(x, a, b=2.0)`` of an array and numbers. Defaults are start values."""

    written = can_overflow = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        try:
            _, *rest = inspect.signature(function).parameters.values()
        except ValueError:
            raise InputError("A shape function needs named arguments, as in f(x, a, b).") from None
        if any(p.kind not in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in rest):
            raise InputError("A shape function takes only plain arguments, as in f(x, a, b).")
        self.slots = tuple(
            Slot(p.name, float(p.default) if isinstance(p.default, int | float) else 1.0)
            for p in rest
        )

    def values(self, x: Array, arguments: Sequence[Array]) -> Array:
        points = np.hstack(arguments) if arguments else np.zeros((1, 0))
        found = np.empty((max(len(points), len(x)), x.shape[1]))
        for k in range(len(found)):
            try:
                found[k] = self.function(x[k % len(x)], *points[k % len(points)])
            except ArithmeticError:
                found[k] = math.nan
            except Exception as error:
                raise InputError(
                    f"The shape function failed ({type(error).__name__}: {error}). It must take an "
                    "array and numbers, and return one value for each element of the array."
                ) from error
        return found
