"""Formulas as a list of instructions, which one compiled loop runs with their derivatives.

This spares the cost of a NumPy call for each operation. It takes only everyday functions of
ordinary numbers. Anything else is left to `Formula`, which knows the special cases.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hepinfer.expressions import FUNCTIONS
from hepinfer.model.formula import Formula
from hepinfer.model.specification.shapes import Quantity
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import inner, kernel
from hepinfer.numerics.elementary import exp, log
from hepinfer.numerics.special import normal_tail

_BINARY = ("+", "-", "*", "/")
_OPERATIONS = (*_BINARY, "exp", "log", "sqrt", "erf", "erfc", "sin", "cos", "number", "name")
_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _EXP, _LOG, _SQRT = range(7)
_ERF, _ERFC, _SIN, _COS, _NUMBER, _NAME = range(7, 13)
# The values of all instructions at so many places stay in the fastest cache.
_BLOCK = 128
# A product of three numbers up to this size, or down to its inverse, is still a double.
_ORDINARY = 1e100
# Whole powers up to this one, as in polynomials, are products, and so may have any base.
_WHOLE_POWER = 8
_ERF_SLOPE = 2 / math.sqrt(math.pi)


class Tape:
    """Some quantities, and the derivatives of each by names of its own.

    Parameters
    ----------
    quantities
        Numbers, names or formulas.
    names
        All variables, in the order of the columns that `run` is given.
    wanted
        For each quantity, the names to differentiate by.
    """

    def __init__(
        self, quantities: Sequence[Quantity], names: Sequence[str], wanted: Sequence[Sequence[str]]
    ) -> None:
        self._column = {name: i for i, name in enumerate(names)}
        # An operation, two operands, and whether the result depends on a name that is wanted.
        self._steps: list[tuple[int, int, int, int]] = []
        self._numbers: list[float] = []
        self._is_complete = True
        self._rows = len(quantities)
        results = []
        for quantity, own in zip(quantities, wanted, strict=True):
            rows = {name: self._rows + i for i, name in enumerate(own)}
            results.append(self._position(self._record(quantity, rows)))
            self._rows += len(own)
        steps = np.array(self._steps, dtype=np.int64).reshape(-1, 4)
        self._program = steps, np.array(self._numbers, float), np.array(results, np.int64)

    def run(self, varying: Array, shared: Array, sloped: bool) -> Array | None:
        """The quantities and then any derivatives, (rows, K, N), or ``None`` if that is not safe.

        Parameters
        ----------
        varying
            The first variables, shape (1 or K, N, any).
        shared
            The others, which are the same at all N places, shape (1 or K, any).
        sloped
            Whether to work out the derivatives.
        """
        if not self._is_complete:
            return None
        rows = self._rows if sloped else len(self._program[2])
        found = np.empty((rows, max(len(varying), len(shared)), varying.shape[1]))
        if len(varying) and len(shared) and _run(*self._program, varying, shared, found):
            return found
        return None

    def _record(self, quantity: Quantity, rows: dict[str, int]) -> int | float:
        """Append a quantity. Like all operands, it is an instruction's position or a float."""
        if isinstance(quantity, str):
            row = rows.get(quantity, 0)
            self._steps.append((_NAME, self._column[quantity], row, quantity in rows))
            return len(self._steps) - 1
        if not isinstance(quantity, Formula):
            return float(quantity)
        results: list[int | float] = []
        for operation, arguments, value in quantity.steps:
            if operation in ("number", "name"):
                results.append(self._record(value, rows))
            else:
                results.append(self._apply(operation, *(results[i] for i in arguments)))
        return results[-1]

    def _apply(self, operation: str, *operands: int | float) -> int | float:
        if all(isinstance(operand, float) for operand in operands):
            with np.errstate(all="ignore"):
                return float(FUNCTIONS[operation].value(*map(np.float64, operands)))
        if operation == "negative":
            return self._apply("*", -1.0, *operands)
        if operation == "sq":
            return self._power(operands[0], 2.0)
        if operation == "pow":
            return self._power(*operands)
        if operation not in _OPERATIONS:
            self._is_complete = False
            return math.nan
        places = [self._position(operand) for operand in operands]
        is_wanted = any(self._steps[place][3] for place in places)
        self._steps.append((_OPERATIONS.index(operation), places[0], places[-1], is_wanted))
        return len(self._steps) - 1

    def _power(self, base: int | float, exponent: int | float) -> int | float:
        if not (isinstance(exponent, float) and exponent in range(1, _WHOLE_POWER + 1)):
            return self._apply("exp", self._apply("*", exponent, self._apply("log", base)))
        product = base
        for _ in range(int(exponent) - 1):
            product = self._apply("*", product, base)
        return product

    def _position(self, operand: int | float) -> int:
        if not isinstance(operand, float):
            return operand
        self._steps.append((_NUMBER, len(self._numbers), 0, False))
        self._numbers.append(operand)
        return len(self._steps) - 1


@kernel
def _run(
    steps: Array, numbers: Array, results: Array, varying: Array, shared: Array, found: Array
) -> bool:
    """Fill ``found`` by reverse differentiation, and say whether all numbers were ordinary."""
    size = found.shape[2]
    values = np.empty((len(steps), min(_BLOCK, size)))
    adjoints = np.empty((len(steps), min(_BLOCK, size)))
    for k in range(found.shape[1]):
        for first in range(0, size, _BLOCK):
            last = min(first + _BLOCK, size)
            count = last - first
            own = varying[k % len(varying), first:last]
            for s in range(len(steps)):
                operation = steps[s, 0]
                a = steps[s, 1]
                y = values[s, :count]
                if operation == _NUMBER:
                    _fill(y, numbers[a])
                elif operation != _NAME:
                    _forward(operation, values[a], values[steps[s, 2]], y)
                elif a >= own.shape[1]:
                    _fill(y, shared[k % len(shared), a - own.shape[1]])
                else:
                    for i in range(count):
                        y[i] = own[i, a]
                if not _is_ordinary(y, operation != _EXP and operation != _ERFC):
                    return False
            for row in range(len(found)):
                out = found[row, k, first:last]
                _fill(out, 0.0)
                if row < len(results):
                    _add(out, values[results[row]])
            if len(found) == len(results):
                continue
            for s in range(len(steps)):
                _fill(adjoints[s], 0.0)
            for s in results:
                _fill(adjoints[s], 1.0)
            for s in range(len(steps) - 1, -1, -1):
                if not steps[s, 3]:
                    continue
                a = steps[s, 1]
                b = steps[s, 2]
                by_y = adjoints[s, :count]
                if steps[s, 0] != _NAME:
                    operands = values[a], values[b], values[s]
                    _backward(steps[s, 0], operands, by_y, adjoints[a], adjoints[b])
                elif _is_ordinary(by_y, True):
                    _add(found[b, k, first:last], by_y)
                else:
                    return False
    return True


@inner
def _fill(target: Array, number: float) -> None:
    for i in range(len(target)):
        target[i] = number


@inner
def _add(target: Array, source: Array) -> None:
    for i in range(len(target)):
        target[i] += source[i]


@inner
def _is_ordinary(y: Array, can_be_zero: bool) -> bool:
    count = 0
    for i in range(len(y)):
        size = abs(y[i])
        count += (size < _ORDINARY) & ((size > 1 / _ORDINARY) | (can_be_zero & (size == 0.0)))
    return count == len(y)


@inner
def _forward(operation: int, a: Array, b: Array, y: Array) -> None:
    """Each operation has a loop of its own, so that it vectorises."""
    if operation in (_ADD, _SUBTRACT):
        sign = 1.0 if operation == _ADD else -1.0
        for i in range(len(y)):
            y[i] = a[i] + sign * b[i]
    elif operation == _MULTIPLY:
        for i in range(len(y)):
            y[i] = a[i] * b[i]
    elif operation == _DIVIDE:
        for i in range(len(y)):
            y[i] = a[i] / b[i]
    elif operation == _EXP:
        for i in range(len(y)):
            y[i] = exp(a[i])
    elif operation == _LOG:
        for i in range(len(y)):
            y[i] = log(a[i])
    elif operation == _ERFC:
        for i in range(len(y)):
            y[i] = 2.0 * normal_tail(math.sqrt(2.0) * a[i])[0]
    else:
        for i in range(len(y)):
            y[i] = _function(operation, a[i])


@inner
def _function(operation: int, a: float) -> float:
    if operation == _SQRT:
        return math.sqrt(a)
    if operation == _ERF:
        return math.erf(a)
    return math.sin(a) if operation == _SIN else math.cos(a)


@inner
def _backward(
    operation: int, operands: tuple[Array, Array, Array], by_y: Array, by_a: Array, by_b: Array
) -> None:
    """Pass the derivative by y = operation(a, b) on to a and b."""
    a, b, y = operands
    if operation in (_ADD, _SUBTRACT):
        sign = 1.0 if operation == _ADD else -1.0
        for i in range(len(by_y)):
            by_a[i] += by_y[i]
            by_b[i] += sign * by_y[i]
    elif operation == _MULTIPLY:
        for i in range(len(by_y)):
            by_a[i] += by_y[i] * b[i]
        for i in range(len(by_y)):  # apart, since a may be b
            by_b[i] += by_y[i] * a[i]
    elif operation == _DIVIDE:
        for i in range(len(by_y)):
            share = by_y[i] / b[i]
            by_a[i] += share
            by_b[i] -= share * y[i]
    elif operation == _EXP:
        for i in range(len(by_y)):
            by_a[i] += by_y[i] * y[i]
    elif operation in (_ERF, _ERFC):
        height = _ERF_SLOPE if operation == _ERF else -_ERF_SLOPE
        for i in range(len(by_y)):
            by_a[i] += by_y[i] * height * exp(-a[i] * a[i])
    else:
        for i in range(len(by_y)):
            by_a[i] += by_y[i] * _slope(operation, a[i], y[i])


@inner
def _slope(operation: int, a: float, y: float) -> float:
    if operation == _LOG:
        return 1.0 / a
    if operation == _SQRT:
        return 0.5 / y
    return math.cos(a) if operation == _SIN else -math.sin(a)
