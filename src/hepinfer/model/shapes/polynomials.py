"""Polynomial backgrounds. Each is scaled to unit area in its channel's range.

They can be negative, and fits treat the parameters at which they become so as a wall.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Chebyshev as Series
from numpy.polynomial import chebyshev

from hepinfer.model.shapes.base import Shape, Sloped, Slot
from hepinfer.model.shapes.compiled import Span, row_table
from hepinfer.numerics.arrays import Array, doubles
from hepinfer.numerics.compiled import kernel

# A polynomial of degree n in cos θ bends by at most n² times its height (Bernstein's inequality).
# So between places π/16n apart in θ, it dips by at most π²/2048 of that.
_PLACES_PER_DEGREE = 16
_DEEPEST_DIP = 0.01  # twice that bound


@kernel
def _series(x: Array, middle: float, half: float, coefficients: Array) -> Array:
    """Σ cⱼₖ Tₖ((x − middle)/half) for each row j of the coefficients, as a (j, N) array."""
    found = np.zeros((len(coefficients), len(x)))
    t = np.empty(len(x))
    last = np.empty(len(x))
    present = np.empty(len(x))
    for i in range(len(x)):
        t[i] = (x[i] - middle) / half
        last[i] = t[i]  # T₋₁ = T₁
        present[i] = 1.0
    for k in range(coefficients.shape[1]):
        for j in range(len(coefficients)):
            factor = coefficients[j, k]
            for i in range(len(x) if factor != 0.0 else 0):
                found[j, i] += factor * present[i]
        for i in range(len(x)):
            following = 2.0 * t[i] * present[i] - last[i]
            last[i] = present[i]
            present[i] = following
    return found


class _PolynomialSum(Shape):
    """P₀(x) + Σ cₖ Pₖ(x), where each row of ``basis`` is a P as a Chebyshev series on the range."""

    linear = analytic = True

    def __init__(self, span: Span, basis: Array, names: Sequence[str]) -> None:
        self.middle = (span[0] + span[1]) / 2
        self.half = (span[1] - span[0]) / 2
        self.slots = tuple(Slot(name) for name in names)
        self.positive = not names
        self._basis = doubles(basis)
        self._primitives = doubles(chebyshev.chebint(basis, scl=self.half, axis=1))
        places = np.cos(np.linspace(0, np.pi, 1 + _PLACES_PER_DEGREE * basis.shape[1]))
        self._sampled = chebyshev.chebval(places, basis.T)

    def surely_positive(self, arguments: Sequence[Array]) -> Array | bool:
        table = row_table(arguments) if arguments else None
        if table is None:
            return self.positive
        values = self._sampled[0] + table @ self._sampled[1:]
        return np.asarray(values.min(axis=1) > _DEEPEST_DIP * values.max(axis=1))

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        basis = _series(doubles(x).ravel(), self.middle, self.half, self._basis)
        return combined(basis.reshape(len(basis), *x.shape), arguments, wanted)

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        return self.integrals(edges, arguments, ())[0]

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        primitives = _series(doubles(edges), self.middle, self.half, self._primitives)[:, None]
        return combined(primitives[:, :, 1:] - primitives[:, :, :-1], arguments, wanted)


def combined(basis: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
    """A (1 + slots, 1 or K, N) ``basis`` times 1 and the ``arguments``, with slopes ``wanted``."""
    table = row_table(arguments) if arguments and basis.shape[1] == 1 else None
    if table is not None:
        value = basis[0] + table @ basis[1:, 0]
    else:
        value = sum(map(np.multiply, arguments, basis[1:]), basis[0])
    if value.shape == basis.shape[1:]:
        return value, [basis[1 + slot] for slot in wanted]
    return value, [np.broadcast_to(basis[1 + slot], value.shape) for slot in wanted]


class Chebyshev(_PolynomialSum):
    """RooChebychev: 1 + Σ cₖ Tₖ(t).

    Parameters
    ----------
    span
        The range across which t runs from −1 to 1.
    degree
        The number of coefficients.
    """

    def __init__(self, span: Span, degree: int = 1) -> None:
        super().__init__(span, np.eye(degree + 1), [f"c{k}" for k in range(1, degree + 1)])


class Uniform(Chebyshev):
    """A constant in the range ``span``."""

    def __init__(self, span: Span) -> None:
        super().__init__(span, 0)


class Polynomial(_PolynomialSum):
    """RooPolynomial: 1 + Σ cₖ xᵏ.

    Parameters
    ----------
    span
        The channel's range.
    degree, lowest_order
        The highest and the lowest k. If the lowest is 0, c₀ takes the place of the 1.
    """

    def __init__(self, span: Span, degree: int = 1, lowest_order: int = 1) -> None:
        orders = range(lowest_order, degree + 1)
        basis = np.zeros((1 + len(orders), degree + 1))
        basis[0, 0] = 1.0 if lowest_order > 0 else 0.0
        x = Series.identity(domain=span)
        for row, order in enumerate(orders, start=1):
            basis[row, : order + 1] = (x**order).coef
        super().__init__(span, basis, [f"c{k}" for k in orders])
        if lowest_order == 0:
            self.slots = (Slot("c0", 1.0), *self.slots[1:])
