"""Exponential decays, with or without mixing, convolved with Gaussians in closed form.

All are sums of E(u) = ∫ exp(−γs) N(u − s; σ) ds over s > 0, where the rate γ may be complex
(T. M. Karbach, G. Raven and M. Schiller, arXiv:1407.0748).
"""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.shapes.base import Shape, Sloped, Slot, Unit
from hepinfer.model.shapes.compiled import CompiledShape, Floats, Kernels, Span
from hepinfer.model.shapes.composed import Composite, Sum
from hepinfer.model.shapes.peaks import Gaussian
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import inner
from hepinfer.numerics.elementary import exp
from hepinfer.numerics.faddeeva import faddeeva
from hepinfer.numerics.special import NORMAL_RANGE, ROOT_TWO_PI, normal_tail, positive

Sides = Literal["single", "flipped", "double"]

MIXING = ("delta_gamma", "delta_m", "cosh", "sinh", "cos", "sin")
"""The arguments that a decay with mixing has after its lifetime."""

# Positions in the settings.
_AFTER = 0  # whether there are decays after 0
_BEFORE = 1  # and before it
_LIFETIME = 2  # the slot of the lifetime: 2 after the mean and sigma of a resolution, or else 0


class _Point(NamedTuple):
    """A distance ``u`` from the mean, with the resolution's density ``bell`` and its ``fall``
    −σ d(bell)/du there. ``step`` is its integral up to u, less 1 above the mean."""

    u: float
    sigma: float
    bell: float
    fall: float
    step: float
    above: bool


@inner
def _prepare(arguments: Array, settings: Array) -> Floats:
    smeared = settings[_LIFETIME] > 0.0
    rate = 1.0 / positive(arguments[int(settings[_LIFETIME])])
    mean = arguments[0] if smeared else 0.0
    sigma = positive(arguments[1]) if smeared else 0.0
    return mean, sigma, rate, settings[_AFTER], settings[_BEFORE]


@inner
def _point(u: float, sigma: float, above: bool) -> _Point:
    if sigma == 0.0:
        return _Point(u, sigma, 0.0, 0.0, 0.0, above)
    beyond, bell = normal_tail(abs(u) / sigma)
    bell /= sigma
    return _Point(u, sigma, bell, bell * u / sigma, -beyond if above else beyond, above)


@inner
def _mirrored(p: _Point) -> _Point:
    return _Point(-p.u, p.sigma, p.bell, -p.fall, -p.step, not p.above)


@inner
def _mills_ratio(z: float) -> float:
    """(1 − Φ(z))/φ(z) for z ≥ 0."""
    beyond, bell = normal_tail(min(z, NORMAL_RANGE))
    s = 1.0 / (z * z)
    series = (1.0 - s * (1.0 - s * (3.0 - s * (15.0 - s * (105.0 - s * 945.0))))) / z
    return beyond / bell if z < NORMAL_RANGE else series


@inner
def _real(p: _Point, rate: float) -> float:
    """E for a real rate. Neither term can overflow where it is used."""
    if p.sigma == 0.0:
        return exp(-rate * p.u) if p.above else 0.0
    z = rate * p.sigma - p.u / p.sigma
    edge = p.sigma * p.bell * _mills_ratio(abs(z))
    return edge if z >= 0.0 else exp(rate * (0.5 * rate * p.sigma * p.sigma - p.u)) - edge


@inner
def _complex(p: _Point, rate: complex) -> complex:
    """E for a complex rate, from the Faddeeva function above the real axis."""
    if p.sigma == 0.0:
        return cmath.exp(-rate * p.u) if p.above else 0j
    z = rate * p.sigma - p.u / p.sigma
    sign = 1.0 if z.real >= 0.0 else -1.0
    edge = 0.5 * ROOT_TWO_PI * p.sigma * p.bell * faddeeva(1j * sign * math.sqrt(0.5) * z)
    return edge if sign > 0.0 else cmath.exp(rate * (0.5 * rate * p.sigma * p.sigma - p.u)) - edge


@inner
def _sloped(p: _Point, rate: Any, value: Any, integrated: bool) -> tuple[Any, Any, Any, Any]:
    """E or its primitive, and the derivatives of that by u, σ and the rate."""
    by_u = p.bell - rate * value
    by_rate = -p.u * value - p.sigma * p.sigma * by_u
    if integrated:
        area = (p.step - value) / rate
        return area, value, p.sigma * by_u, -(by_rate + area) / rate
    return value, by_u, -rate * p.sigma * by_u - p.fall, by_rate


@inner
def _plain(x: float, constants: Floats, above: bool, integrated: bool) -> Floats:
    mean, sigma, rate, after, before = constants
    p = _point(x - mean, sigma, above)
    value = by_mean = by_sigma = by_rate = 0.0
    if after > 0.0:
        value, by_u, by_sigma, by_rate = _sloped(p, rate, _real(p, rate), integrated)
        by_mean = -by_u
    if before > 0.0:
        p = _mirrored(p)
        found = _sloped(p, rate, _real(p, rate), integrated)
        sign = -1.0 if integrated else 1.0
        value += sign * found[0]
        by_mean += sign * found[1]
        by_sigma += sign * found[2]
        by_rate += sign * found[3]
    return value, by_mean, by_sigma, -by_rate * rate * rate


@inner
def _plain_density(x: float, constants: Floats) -> Floats:
    return _plain(x, constants, x >= constants[0], False)


@inner
def _plain_primitive(x: float, constants: Floats, above: bool) -> Floats:
    return _plain(x, constants, above, True)


@inner
def _prepare_mixing(arguments: Array, settings: Array) -> Floats:
    mean, sigma, rate, after, before = _prepare(arguments, settings)
    i = int(settings[_LIFETIME])
    # Both mass eigenstates must decay.
    split = 0.5 * arguments[i + 1] if abs(arguments[i + 1]) < 2.0 * rate else math.nan
    coefficients = arguments[i + 3], arguments[i + 4], arguments[i + 5], arguments[i + 6]
    rates = mean, sigma, rate, after, before, split, arguments[i + 2]
    return rates + coefficients


@inner
def _mixing_side(p: _Point, constants: Floats, side: float, integrated: bool) -> Floats:
    """The decays after 0 (``side`` 1) or before it (−1), where ``p`` is mirrored."""
    _, _, rate, _, _, split, delta_m, cosh, sinh, cos, sin = constants
    turning = complex(rate, -delta_m)
    slow = _sloped(p, rate - split, _real(p, rate - split), integrated)
    fast = _sloped(p, rate + split, _real(p, rate + split), integrated)
    wave = _sloped(p, turning, _complex(p, turning), integrated)
    sign = side if integrated else 1.0
    of_slow = 0.5 * sign * (cosh + side * sinh)
    of_fast = 0.5 * sign * (cosh - side * sinh)
    of_wave = sign * complex(cos, -side * sin)
    return (
        of_slow * slow[0] + of_fast * fast[0] + (of_wave * wave[0]).real,
        -side * (of_slow * slow[1] + of_fast * fast[1] + (of_wave * wave[1]).real),
        of_slow * slow[2] + of_fast * fast[2] + (of_wave * wave[2]).real,
        -rate * rate * (of_slow * slow[3] + of_fast * fast[3] + (of_wave * wave[3]).real),
        0.5 * (of_fast * fast[3] - of_slow * slow[3]),
        (of_wave * wave[3]).imag,
        0.5 * sign * (slow[0] + fast[0]),
        0.5 * sign * side * (slow[0] - fast[0]),
        sign * wave[0].real,
        sign * side * wave[0].imag,
    )


@inner
def _mixing(x: float, constants: Floats, above: bool, integrated: bool) -> Floats:
    mean, sigma, _, after, before = constants[:5]
    p = _point(x - mean, sigma, above)
    s = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for side in range(-int(before), int(after) + 1):
        if side != 0:
            t = _mixing_side(p if side > 0 else _mirrored(p), constants, float(side), integrated)
            first = (s[0] + t[0], s[1] + t[1], s[2] + t[2], s[3] + t[3], s[4] + t[4])
            second = (s[5] + t[5], s[6] + t[6], s[7] + t[7], s[8] + t[8], s[9] + t[9])
            s = first + second
    return s


@inner
def _mixing_density(x: float, constants: Floats) -> Floats:
    return _mixing(x, constants, x >= constants[0], False)


@inner
def _mixing_primitive(x: float, constants: Floats, above: bool) -> Floats:
    return _mixing(x, constants, above, True)


def _own_slots(span: Span, mixing: bool) -> tuple[Slot, ...]:
    length = span[1] - span[0]
    # Within these bounds the derivatives keep their digits, and beyond them no data tells.
    lifetime = Slot("lifetime", length / 8, 1e-4 * length, 100 * length)
    if not mixing:
        return (lifetime,)
    # The sign of Δm is that of `sin`.
    frequency = Slot("delta_m", 8 / length, 0.0)
    coefficients = Slot("cosh", 1.0), Slot("sinh"), Slot("cos", 0.1), Slot("sin", 0.1)
    return lifetime, Slot("delta_gamma", 0.4 / length), frequency, *coefficients


class Decay(CompiledShape):
    """exp(−|t|/τ), convolved with one Gaussian or none; see `decay` for the parameters."""

    kernels = Kernels(_prepare, _plain_density, _plain_primitive)
    positive = True
    mixing = False

    def __init__(self, span: Span, parts: Sequence[Shape], sides: Sides) -> None:
        self.parts = tuple(parts)
        inherited = Composite(parts).slots if parts else ()
        self.slots = (*inherited, *_own_slots(span, self.mixing))
        self.settings = np.array([sides != "flipped", sides != "single", len(inherited)], float)
        if not parts:
            self.outputs = self.outputs[2:]
            self.knots = np.zeros(1)

    def units(self) -> dict[str, Unit]:
        inverse = dict.fromkeys(MIXING[:2], Unit(-1))
        return (
            {slot.name: Unit(1) for slot in self.slots} | dict.fromkeys(MIXING, Unit(0)) | inverse
        )


class MixingDecay(Decay):
    """The same times a sum of cosh(ΔΓt/2), sinh(ΔΓt/2), cos(Δm t) and sin(Δm t)."""

    kernels = Kernels(_prepare_mixing, _mixing_density, _mixing_primitive)
    positive = False
    mixing = rugged = True

    def surely_positive(self, arguments: Sequence[Array]) -> Array | bool:
        cosh, sinh, cos, sin = arguments[-4:]
        return np.asarray(((cosh > 0) & (cosh**2 >= sinh**2 + cos**2 + sin**2)).all(axis=1))


class _DecaySum(Composite):
    """A decay whose resolution is a sum, as the sum of the decays with each of its parts."""

    analytic = True

    def __init__(self, span: Span, resolution: Sum, sides: Sides, mixing: bool) -> None:
        super().__init__([resolution], _own_slots(span, mixing))
        terms = [decay(span, [part], sides, mixing) for part in resolution.parts]
        self._sum = Sum(terms, None, resolution.recursive)
        self._units = terms[0].units()
        self.rugged = mixing
        # For each slot of that sum, the slot here that fills it.
        self._sources: list[int] = []
        first = 0
        for part in resolution.parts:
            self._sources += range(first, first + len(part.slots))
            self._sources += range(self.first_own, len(self.slots))
            first += len(part.slots)
        self._sources += range(first, self.first_own)

    def units(self) -> dict[str, Unit]:
        return {slot.name: self._units.get(slot.name, Unit(1)) for slot in self.slots}

    def surely_positive(self, arguments: Sequence[Array]) -> Array | bool:
        return self._sum.surely_positive([arguments[slot] for slot in self._sources])

    def _through_sum(
        self, method: Any, at: Array, arguments: Sequence[Array], wanted: Sequence[int]
    ) -> Sloped:
        asked = [i for i, slot in enumerate(self._sources) if slot in wanted]
        values, slopes = method(at, [arguments[slot] for slot in self._sources], asked)
        by_slot: Mapping[int, list[Array]] = {slot: [] for slot in wanted}
        for i, slope in zip(asked, slopes, strict=True):
            by_slot[self._sources[i]].append(slope)
        return values, [functools.reduce(np.add, by_slot[slot]) for slot in wanted]

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        return self._through_sum(self._sum.density, x, arguments, wanted)

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        return self.integrals(edges, arguments, ())[0]

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        return self._through_sum(self._sum.integrals, edges, arguments, wanted)


def decay(
    span: Span, parts: Sequence[Shape] = (), sides: Sides = "single", mixing: bool = False
) -> Shape:
    """RooDecay or RooBDecay. The arguments may differ from event to event.

    Parameters
    ----------
    span
        The channel's range.
    parts
        The resolution, if any: a Gaussian or a sum of them.
    sides
        Whether decays happen after 0 (single), before it (flipped), or both (double).
    mixing
        Whether it has the arguments in `MIXING`.
    """
    if sides not in ("single", "flipped", "double"):
        raise InputError(f"'sides' is {sides!r}. Make it single, flipped or double.")
    if len(parts) == 1 and type(parts[0]) is Sum:
        return _DecaySum(span, parts[0], sides, mixing)
    if len(parts) > 1 or any(type(part) is not Gaussian for part in parts):
        raise InputError(
            "A decay has at most one part, its resolution, which is a gaussian or a sum of them. "
            "For any other, make the decay the first part of a 'convolution'."
        )
    return (MixingDecay if mixing else Decay)(span, parts, sides)
