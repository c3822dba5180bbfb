"""Smooth backgrounds. Each is scaled to unit area in its channel's range."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Sequence

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.shapes.base import Shape, Sloped, Slot
from hepinfer.model.shapes.compiled import CompiledShape, Floats, Kernels, row_table
from hepinfer.model.shapes.polynomials import combined
from hepinfer.numerics.arrays import Array, doubles
from hepinfer.numerics.compiled import inner, kernel
from hepinfer.numerics.elementary import exp, exponentiate
from hepinfer.numerics.special import exprel

# A steeper exponential is scaled down to this height, or fits would end at a wall of overflow. Like
# any factor that x does not change, that drops out of a density of unit area.
_HIGHEST_EXPONENT = 150.0


class _LogLinear(Shape, abc.ABC):
    """exp(Σ cₖ Bₖ(x)). The basis is measured from the middle of the range, against overflow."""

    positive = linear = True

    def __init__(self, span: tuple[float, float], names: Sequence[str]) -> None:
        self.middle = (span[0] + span[1]) / 2
        self.half = (span[1] - span[0]) / 2
        self.slots = tuple(Slot(name) for name in names)

    @abc.abstractmethod
    def basis(self, x: Array) -> list[Array]:
        """The functions Bₖ."""

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        basis = self.basis(x)
        table = row_table(arguments) if len(x) == 1 and len(basis) > 1 else None
        if table is not None:
            value = table @ np.concatenate(basis)
        else:
            terms = map(np.multiply, arguments, basis)
            value = doubles(functools.reduce(np.add, terms) if basis else np.zeros(x.shape))
        exponentiate(value)
        return value, [value * basis[slot] for slot in wanted]


def _numbered(letter: str, count: int) -> list[str]:
    return [f"{letter}{k}" for k in range(1, count + 1)]


def _powers(base: Array, count: int) -> list[Array]:
    powers = [base][:count]
    while len(powers) < count:
        powers.append(powers[-1] * base)
    return powers


class ExpPolynomial(_LogLinear):
    """exp(c₁t + c₂t² + ...), where t runs from −1 to 1 across the range."""

    def __init__(self, span: tuple[float, float], degree: int = 1) -> None:
        super().__init__(span, _numbered("c", degree))

    def basis(self, x: Array) -> list[Array]:
        return _powers((x - self.middle) / self.half, len(self.slots))


@inner
def _prepare_exponential(arguments: Array, settings: Array) -> Floats:
    lowered = max(abs(arguments[0]) * settings[1] - _HIGHEST_EXPONENT, 0.0)
    by_slope = math.copysign(settings[1], arguments[0]) if lowered > 0.0 else 0.0
    return settings[0], settings[1], arguments[0], lowered, by_slope


@inner
def _exponential(x: float, constants: Floats) -> Floats:
    middle, _, slope, lowered, by_slope = constants
    value = exp(slope * (x - middle) - lowered)
    return value, value * (x - middle - by_slope)


@inner
def _exponential_primitive(x: float, constants: Floats, above: bool) -> Floats:
    middle, half, slope, lowered, by_slope = constants
    u = x - middle
    if abs(slope * half) < 1.0:  # from the middle, since the area of a flat tail is infinite
        ratio, ratio_slope = exprel(slope * u)
        return u * ratio, u * u * ratio_slope
    tail = exp(slope * u - lowered) / slope
    return tail, tail * (u - by_slope - 1.0 / slope)


class Exponential(CompiledShape):
    """exp(slope·x), with x measured from the middle of the range against overflow."""

    slots = (Slot("slope"),)
    kernels = Kernels(_prepare_exponential, _exponential, _exponential_primitive)
    positive = linear = True

    def __init__(self, span: tuple[float, float]) -> None:
        self.settings = np.array([(span[0] + span[1]) / 2, (span[1] - span[0]) / 2])


class PowerLaw(_LogLinear):
    """y^(c₁ + c₂ ln y + ...), where y is x over the middle of the range."""

    def __init__(self, span: tuple[float, float], degree: int = 1) -> None:
        if span[0] <= 0:
            raise InputError(f"A power law needs a range above 0, not from {span[0]:g}. Narrow it.")
        super().__init__(span, _numbered("c", degree))
        self.support = (span[0] / 2, math.inf)  # it has no finite area from 0

    def basis(self, x: Array) -> list[Array]:
        return _powers(np.log(x / self.middle), len(self.slots))


class Dijet(_LogLinear):
    """(1 − y)^p₁ / y^(p₂ + p₃ ln y + ...), with y = x / ``energy`` and ``degree`` exponents."""

    def __init__(self, span: tuple[float, float], energy: float, degree: int = 3) -> None:
        if not 0 < span[0] < span[1] <= energy:
            raise InputError(
                f"The dijet function needs a range above 0 and up to its 'energy', {energy:g}. "
                "Give the collision energy in the units of the variable."
            )
        super().__init__(span, _numbered("p", degree))
        self.energy = energy
        self.support = (span[0] / 2, energy)  # it has no finite area from 0

    def basis(self, x: Array) -> list[Array]:
        def raw(y: Array) -> list[Array]:
            return [np.log1p(-y), *(-p for p in _powers(np.log(y), len(self.slots) - 1))]

        pairs = zip(raw(x / self.energy), raw(np.array(self.middle / self.energy)), strict=True)
        return [value - central for value, central in pairs][: len(self.slots)]


class Bernstein(Shape):
    """Σ cₖ C(n, k) uᵏ (1 − u)ⁿ⁻ᵏ, where u runs from 0 to 1; c₀ = 1 and no cₖ is negative."""

    linear = analytic = True

    def __init__(self, span: tuple[float, float], degree: int = 1) -> None:
        self.span = span
        self.slots = tuple(Slot(name, 1.0, 0.0) for name in _numbered("c", degree))
        self._binomials = doubles([math.comb(degree, k) for k in range(degree + 1)])
        # This rule is exact, and unlike a primitive it keeps the digits of a nearly empty bin.
        nodes, weights = np.polynomial.legendre.leggauss(1 + degree // 2)
        self._rule = (1 + nodes) / 2, weights / 2

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        basis = _bernstein_basis(doubles(x).ravel(), doubles(self.span), self._binomials)
        return combined(basis.reshape(len(basis), *x.shape), arguments, wanted)

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        return self.integrals(edges, arguments, ())[0]

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        basis = _bernstein_areas(doubles(edges), doubles(self.span), self._binomials, *self._rule)
        return combined(basis[:, None], arguments, wanted)

    def surely_positive(self, arguments: Sequence[Array]) -> Array | bool:
        if not arguments:
            return True
        return np.asarray(functools.reduce(np.minimum, arguments).min(axis=1) >= 0)


@kernel
def _bernstein_basis(x: Array, span: Array, binomials: Array) -> Array:
    """C(n, k) uᵏ (1 − u)ⁿ⁻ᵏ for each k, as an (n + 1, N) array."""
    found = np.empty((len(binomials), len(x)))
    inverse = 1.0 / (span[1] - span[0])
    for k in range(len(found)):
        for i in range(len(x)):
            found[k, i] = binomials[k]
        for factor in range(len(found) - 1):
            end = span[0] if factor < k else span[1]
            slope = inverse if factor < k else -inverse
            for i in range(len(x)):
                found[k, i] *= slope * (x[i] - end)
    return found


@kernel
def _bernstein_areas(
    edges: Array, span: Array, binomials: Array, places: Array, weights: Array
) -> Array:
    """The integrals of `_bernstein_basis` over bins, by a rule on [0, 1]."""
    x = np.empty(len(edges) - 1)
    found = np.zeros((len(binomials), len(x)))
    for node in range(len(places)):
        for b in range(len(x)):
            x[b] = edges[b] + places[node] * (edges[b + 1] - edges[b])
        basis = _bernstein_basis(x, span, binomials)
        for k in range(len(found)):
            for b in range(len(x)):
                found[k, b] += weights[node] * (edges[b + 1] - edges[b]) * basis[k, b]
    return found
