"""What a shape is, and shapes that users define."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hepinfer.arrays import Array
from hepinfer.errors import InputError
from hepinfer.model.formula import Formula

Sloped = tuple[Array, list[Array]]
"""Values of shape (K, N), and their derivatives by each argument that was asked for."""


class Slot(NamedTuple):
    """An argument of a shape, with its start value and bounds if it is a free parameter."""

    name: str
    start: float = 0.0
    low: float = -math.inf
    high: float = math.inf


class Shape:
    """A density in one variable.

    Methods take positions ``x`` of shape (1, N) or (K, N), one (K, 1) array for each of the
    ``slots``, and the indices of the slots whose derivatives are ``wanted``. Impossible arguments
    give NaN.

    Attributes
    ----------
    normalised
        Whether the density has a normalisation of its own. If not, it is scaled to unit area in
        the channel's range.
    peak
        Whether the first two slots are the position and the width of a peak.
    analytic
        Whether `integrals` is known, so that no quadrature is needed.
    positive
        Whether no arguments can make the density negative.
    linear
        Whether the density or its logarithm is linear in the arguments, so has one best fit.
    """

    slots: tuple[Slot, ...]
    normalised = peak = analytic = positive = linear = False

    def values(self, x: Array, arguments: Sequence[Array]) -> Array:
        """The density. A shape defines either this or `density`."""
        return self.density(x, arguments, ())[0]

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        """The density and its derivatives."""
        return self.differences(lambda at: self.values(x, at), arguments, wanted)

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        """The integrals over bins of an ``analytic`` shape."""
        raise NotImplementedError

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        """`areas` and their derivatives."""
        return self.differences(lambda at: self.areas(edges, at), arguments, wanted)

    def step(self, slot: int, arguments: Sequence[Array]) -> Array:
        """The step of a finite difference."""
        if self.peak and slot == 0:
            return 2e-5 * arguments[1]
        return 1e-6 * np.maximum(np.abs(arguments[slot]), 1e-3)

    def differences(
        self,
        function: Callable[[Sequence[Array]], Array],
        arguments: Sequence[Array],
        wanted: Sequence[int],
    ) -> Sloped:
        """A function of the arguments with its central differences, one-sided at a bound."""
        value, slopes = function(arguments), []
        for slot in wanted:
            step, here = self.step(slot, arguments), arguments[slot]
            ends = np.maximum(here - step, self.slots[slot].low), here + step
            below, above = (function([*arguments[:slot], e, *arguments[slot + 1 :]]) for e in ends)
            slopes.append((above - below) / (ends[1] - ends[0]))
        return value, slopes


class FormulaShape(Shape):
    """A formula of ``x``; every other name in it is a slot."""

    def __init__(self, text: str) -> None:
        self.formula = Formula(text)
        self.slots = tuple(Slot(name, 1.0) for name in self.formula.names if name != "x")
        if self.slots and "x" not in self.formula.names:
            raise InputError(f"The formula {text!r} has no x. Call the channel's variable x.")

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        names = [slot.name for slot in self.slots]
        given = dict(zip(names, arguments, strict=True), x=x)
        value, slopes = self.formula.gradient(given, [names[slot] for slot in wanted])
        return value if value.ndim else np.full(x.shape, value), slopes


class CallableShape(Shape):
    """A Python function ``f(x, a, b=2.0)`` of an array and numbers. Defaults are start values."""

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
