"""Formulas of parameters and observables, with exact derivatives."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hepinfer.errors import InputError
from hepinfer.expressions import FUNCTIONS, ORDINARY, Node, parse, quoted, walk
from hepinfer.model.linearity import Form, Forms, forms_of
from hepinfer.numerics.arrays import Array

# Their slope can be infinite, or belong to a branch not taken, where their value is fine.
_SINGULAR = frozenset({"sqrt", "cbrt", "pow", "hypot", "asin", "acos", "acosh"})
_BRANCHING = frozenset({"?", "min", "max"})
_ONE = np.float64(1.0)
_Result = TypeVar("_Result")


class Dual(NamedTuple):
    """A value with its derivatives by only those names on which it depends."""

    value: Any
    slopes: dict[str, Any]

    def spread(self, names: Sequence[str], shape: tuple[int, ...]) -> tuple[Array, list[Array]]:
        """The value and its derivative by each of ``names``, as arrays of one shape."""
        slopes = [_shaped(self.slopes.get(name, 0.0), shape) for name in names]
        return _shaped(self.value, shape), slopes


class Step(NamedTuple):
    """An operation on the results of earlier steps, or a ``number`` or ``name`` with its value."""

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
    steps
        Its operations in the order of evaluation; the last gives the result.
    """

    def __init__(self, text: str, arguments: Sequence[str] = ()) -> None:
        self.text = text
        self.arguments = tuple(arguments)
        nodes = list(walk(parse(text, ORDINARY)))
        place = {item: position for position, item in enumerate(nodes)}
        self.steps = [self._step(item, place) for item in nodes]
        self.names = _names(self.steps)

    def _step(self, item: Node, place: Mapping[Node, int]) -> Step:
        if item.operation in FUNCTIONS:
            return Step(item.operation, tuple(place[part] for part in item.arguments), None)
        if item.operation == "number":
            return Step("number", (), np.float64(item.value))
        if item.operation != "name":
            raise InputError(
                f"The formula {quoted(self.text)} holds text or an index, which only ntuple "
                "expressions may. Use plain names and numbers."
            )
        if item.value == "pi" and "pi" not in self.arguments:
            return Step("number", (), np.float64(math.pi))
        if not item.value.startswith("@"):
            return Step("name", (), item.value)
        numbered = {f"@{position}": name for position, name in enumerate(self.arguments)}
        if item.value not in numbered:
            raise InputError(
                f"The formula {quoted(self.text)} uses {item.value}, but has "
                f"{len(numbered)} arguments, counted from @0. List one for each."
            )
        return Step("name", (), numbered[item.value])

    def __repr__(self) -> str:
        arguments = f", {list(self.arguments)!r}" if self.arguments else ""
        return f"Formula({self.text!r}{arguments})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.steps == other.steps

    def __hash__(self) -> int:
        return hash(tuple(self.steps))

    def forms(self, inner: Mapping[str, Forms] | None = None) -> Forms:
        """How the formula depends on each variable, or on those of the ``inner`` formulas."""
        found: list[Forms] = []
        for operation, arguments, value in self.steps:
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
        with np.errstate(all="ignore"):
            result = self.run(values, names, lambda leaf: leaf, apply)
        return result.spread(names, np.shape(result.value))

    def run(
        self,
        values: Mapping[str, Any],
        names: Sequence[str],
        convert: Callable[[Dual], _Result],
        operate: Callable[..., _Result],
    ) -> _Result:
        """The formula in another arithmetic.

        Parameters
        ----------
        values, names
            The variables, and those of them to differentiate by.
        convert
            Takes a number or a variable into that arithmetic.
        operate
            Takes the name of an operation and its operands, like `apply`.
        """
        wanted = set(names)
        results: list[_Result] = []
        for operation, arguments, value in self.steps:
            if operation == "number":
                results.append(convert(Dual(value, {})))
            elif operation == "name":
                slopes = {value: _ONE} if value in wanted else {}
                results.append(convert(Dual(np.asarray(values[value], dtype=float), slopes)))
            else:
                results.append(operate(operation, *[results[position] for position in arguments]))
        return results[-1]

    def part(self, operation: str, positions: Sequence[int]) -> Formula:
        """The formula that applies an operation to the results of the steps at ``positions``."""
        needed = set(positions)
        for position in range(max(positions), -1, -1):
            if position in needed:
                needed.update(self.steps[position].arguments)
        place = {old: new for new, old in enumerate(sorted(needed))}
        steps = [*(self.steps[old] for old in place), Step(operation, tuple(positions), None)]
        return self.with_steps(
            [step._replace(arguments=tuple(place[i] for i in step.arguments)) for step in steps]
        )

    def substituted(self, formulas: Mapping[str, Formula]) -> Formula:
        """This formula with the named ``formulas``, and those that they use, written out in it."""
        steps: list[Step] = []
        results: dict[str, int] = {}

        def append(formula: Formula) -> int:
            places: list[int] = []
            for step in formula.steps:
                if step.operation == "name" and step.value in formulas:
                    if step.value not in results:
                        results[step.value] = append(formulas[step.value])
                    places.append(results[step.value])
                else:
                    steps.append(step._replace(arguments=tuple(places[i] for i in step.arguments)))
                    places.append(len(steps) - 1)
            return places[-1]

        append(self)
        return self.with_steps(steps)

    def with_steps(self, steps: Sequence[Step]) -> Formula:
        """A formula that keeps this one's text for messages, but evaluates other ``steps``."""
        changed = copy.copy(self)
        changed.steps = list(steps)
        changed.names = _names(steps)
        return changed


def _names(steps: Sequence[Step]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(step.value for step in steps if step.operation == "name"))


def apply(operation: str, *operands: Dual) -> Dual:
    """One of the language's operations, by its name, with the derivatives of the result."""
    values = [operand.value for operand in operands]
    function = _power if operation == "pow" else FUNCTIONS[operation].value
    result = np.asarray(function(*values), dtype=float)
    return Dual(result, _chain(operation, result, values, [each.slopes for each in operands]))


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
