"""Formulas of parameters and observables, with exact derivatives."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hepinfer.arrays import Array
from hepinfer.errors import InputError
from hepinfer.expressions import FUNCTIONS, ORDINARY, Node, parse, quoted, walk
from hepinfer.model.linearity import Form, Forms, forms_of

# Their slope can be infinite, or belong to a branch not taken, where their value is fine.
_SINGULAR = frozenset({"sqrt", "cbrt", "pow", "hypot", "asin", "acos", "acosh"})
_BRANCHING = frozenset({"?", "min", "max"})
_ONE = np.float64(1.0)


class _Step(NamedTuple):
    operation: str
    arguments: tuple[int, ...]
    value: Any


class Formula:
    """A formula such as ``(1 - x/13000)^b * x^a``, in IEEE arithmetic on real numbers.

    Operators group as in C++, with ``^`` and ``**`` for powers. Invalid arithmetic gives NaN or
    infinity without a warning. ``pi`` is the constant.

    Parameters
    ----------
    text
        The formula.
    arguments
        The names that ``@0``, ``@1``, ... stand for, as in RooFit and Combine.

    Attributes
    ----------
    text
        The formula as given.
    names
        Its variables, in order of first appearance.
    """

    def __init__(self, text: str, arguments: Sequence[str] = ()) -> None:
        self.text = text
        self.arguments = tuple(arguments)
        nodes = list(walk(parse(text, ORDINARY)))
        place = {item: position for position, item in enumerate(nodes)}
        self._steps = [self._step(item, place) for item in nodes]
        self.names: tuple[str, ...] = tuple(
            dict.fromkeys(step.value for step in self._steps if step.operation == "name")
        )

    def _step(self, item: Node, place: Mapping[Node, int]) -> _Step:
        if item.operation in FUNCTIONS:
            return _Step(item.operation, tuple(place[part] for part in item.arguments), None)
        if item.operation == "number":
            return _Step("number", (), np.float64(item.value))
        if item.operation != "name":
            raise InputError(
                f"The formula {quoted(self.text)} holds text or an index, which only ntuple "
                "expressions may. Use plain names and numbers."
            )
        if item.value == "pi" and "pi" not in self.arguments:
            return _Step("number", (), np.float64(math.pi))
        if not item.value.startswith("@"):
            return _Step("name", (), item.value)
        numbered = {f"@{position}": name for position, name in enumerate(self.arguments)}
        if item.value not in numbered:
            raise InputError(
                f"The formula {quoted(self.text)} uses {item.value}, but has "
                f"{len(numbered)} arguments, counted from @0. List one for each."
            )
        return _Step("name", (), numbered[item.value])

    def __repr__(self) -> str:
        arguments = f", {list(self.arguments)!r}" if self.arguments else ""
        return f"Formula({self.text!r}{arguments})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._steps == other._steps

    def __hash__(self) -> int:
        return hash(tuple(self._steps))

    def forms(self, inner: Mapping[str, Forms] | None = None) -> Forms:
        """How the formula depends on each variable, or on those of the ``inner`` formulas."""
        found: list[Forms] = []
        for operation, arguments, value in self._steps:
            if operation == "name":
                found.append((inner or {}).get(value, {value: Form.LINEAR}))
            else:
                found.append(forms_of(operation, [found[position] for position in arguments]))
        return found[-1]

    def __call__(self, values: Mapping[str, Any]) -> Array:
        """The value, for numbers or arrays that broadcast together."""
        return self.gradient(values, ())[0]

    def gradient(
        self, values: Mapping[str, Any], names: Sequence[str]
    ) -> tuple[Array, list[Array]]:
        """The value and its derivative by each of ``names``, by forward differentiation.

        Each derivative has the shape of the value. The arrays may share memory with each other
        and with ``values``, so do not write to them.
        """
        wanted = set(names)
        results: list[Any] = []
        slopes: list[dict[str, Any]] = []
        with np.errstate(all="ignore"):
            for operation, arguments, value in self._steps:
                if operation == "number":
                    result, slope = value, {}
                elif operation == "name":
                    result = np.asarray(values[value], dtype=float)
                    slope = {value: _ONE} if value in wanted else {}
                else:
                    operands = [results[position] for position in arguments]
                    function = _power if operation == "pow" else FUNCTIONS[operation].value
                    result = np.asarray(function(*operands), dtype=float)
                    slope = _chain(operation, result, operands, [slopes[i] for i in arguments])
                results.append(result)
                slopes.append(slope)
        result = np.asarray(results[-1])
        return result, [_shaped(slopes[-1].get(name, 0.0), result.shape) for name in names]


def _power(base: Any, exponent: Any) -> Any:
    # A spectrum raised to many exponents: one logarithm serves all, and exp is cheaper than pow.
    if exponent.size > 1 and base.size > 1 and base.shape != exponent.shape and base.min() > 0:
        return np.exp(exponent * np.log(base))
    return np.power(base, exponent)


def _chain(
    operation: str, result: Array, operands: list[Any], inner: list[dict[str, Any]]
) -> dict[str, Any]:
    """The chain rule, over only the names on which each operand depends."""
    total: dict[str, Any] = {}
    for partial, slopes in zip(FUNCTIONS[operation].partials, inner, strict=True):
        if partial is None or not slopes:
            continue
        outer = partial(result, *operands)
        for name, slope in slopes.items():
            term = _product(operation, outer, slope)
            total[name] = total[name] + term if name in total else term
    return total


def _product(operation: str, outer: Any, slope: Any) -> Any:
    if operation in _BRANCHING:
        return np.where(outer, slope, 0.0)
    if slope is _ONE:
        return outer
    if isinstance(outer, float) and outer == 1.0:
        return slope
    if operation in _SINGULAR and not np.all(slope):
        return np.where(slope == 0, 0.0, outer * slope)
    return outer * slope


def _shaped(slope: Any, shape: tuple[int, ...]) -> Array:
    array = np.asarray(slope, dtype=float)
    return array if array.shape == shape else np.broadcast_to(array, shape)
