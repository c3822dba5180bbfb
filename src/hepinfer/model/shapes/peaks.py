"""Peaks of the Gaussian, Breit-Wigner and Student families.

Each has unit area on the whole real line, so a range may hold less than its yield.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hepinfer.model.shapes.base import Sloped, Slot
from hepinfer.model.shapes.compiled import (
    MEAN,
    SIGMA,
    WIDTH,
    CompiledPeak,
    Floats,
    Kernels,
    row_table,
)
from hepinfer.numerics.arrays import Array, doubles
from hepinfer.numerics.compiled import inner, kernel
from hepinfer.numerics.elementary import exp
from hepinfer.numerics.faddeeva import faddeeva
from hepinfer.numerics.special import (
    NORMAL_RANGE,
    ROOT_TWO_PI,
    acot,
    digamma,
    log1p,
    normal_tail,
    positive,
)

_ROOT_PI = math.sqrt(math.pi)
# w′ = 2i/√π − 2zw cancels far from the peak, and beyond this |z| its asymptotic series is better.
_VOIGT_FAR = 100.0


@inner
def mean_and_inverse_width(arguments: Array, settings: Array) -> Floats:
    """The constants of a peak with only a position and a width; see `Kernels.prepare`."""
    return arguments[0], 1.0 / positive(arguments[1])


@inner
def _at_the_mean(constants: Floats) -> Floats:
    return (constants[0],)


@inner
def _gaussian(x: float, constants: Floats) -> Floats:
    mean, inverse = constants
    t = (x - mean) * inverse
    value = exp(-0.5 * t * t) * (inverse / ROOT_TWO_PI)
    return value, value * inverse * t, value * inverse * (t * t - 1.0)


@inner
def _gaussian_primitive(x: float, constants: Floats, above: bool) -> Floats:
    mean, inverse = constants
    t = (x - mean) * inverse
    beyond, height = normal_tail(abs(t))
    return (-beyond if above else beyond), -height * inverse, -height * inverse * t


class Gaussian(CompiledPeak):
    """The normal density."""

    slots = (MEAN, SIGMA)
    kernels = Kernels(mean_and_inverse_width, _gaussian, _gaussian_primitive)

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        table = row_table(arguments)
        if table is None:
            return super().integrals(edges, arguments, wanted)
        found = _gaussian_bins(doubles(edges), table, bool(wanted))
        return found[0], [found[1 + slot] for slot in wanted]


@kernel
def _gaussian_bins(edges: Array, table: Array, sloped: bool) -> Array:
    """The areas of bins and, if ``sloped``, their derivatives by the mean and by sigma.

    Searches spend their time here. Unlike the general loop it skips the bins far from the peak.
    """
    size = len(edges)
    found = np.empty((3 if sloped else 1, len(table), size - 1))
    t = np.empty(size)
    tail = np.empty(size)
    height = np.empty(size)
    for k in range(len(table)):
        centre = table[k, 0]
        inverse = 1.0 / positive(table[k, 1])
        first = last = np.uint64(0)
        for e in range(size):
            t[e] = (edges[e] - centre) * inverse
            tail[e] = 0.0
            height[e] = 0.0
            first += np.uint64(t[e] < -NORMAL_RANGE)
            last += np.uint64(not t[e] > NORMAL_RANGE)
        for e in range(first, last):
            # The area beyond the edge, away from the mean, keeps its precision far out.
            beyond, bell = normal_tail(abs(t[e]))
            tail[e] = -beyond if t[e] < 0.0 else beyond
            height[e] = bell * inverse
        for b in range(size - 1):
            found[0, k, b] = tail[b] - tail[b + 1] + ((t[b] < 0.0) & (t[b + 1] >= 0.0))
        for b in range(size - 1 if sloped else 0):
            found[1, k, b] = height[b] - height[b + 1]
            found[2, k, b] = height[b] * t[b] - height[b + 1] * t[b + 1]
    return found


@inner
def _breit_wigner(x: float, constants: Floats) -> Floats:
    mean, inverse = constants
    t = 2.0 * (x - mean) * inverse
    lorentz = 1.0 / (1.0 + t * t)
    value = 2.0 / math.pi * inverse * lorentz
    return value, value * inverse * 4.0 * t * lorentz, value * inverse * (1.0 - 2.0 * lorentz)


@inner
def _breit_wigner_primitive(x: float, constants: Floats, above: bool) -> Floats:
    mean, inverse = constants
    beyond = acot(2.0 * abs(x - mean) * inverse) / math.pi
    height = _breit_wigner(x, constants)[0]
    return (-beyond if above else beyond), -height, -height * (x - mean) * inverse


class BreitWigner(CompiledPeak):
    """The non-relativistic Breit-Wigner (Cauchy) density; ``width`` is the full width Γ."""

    slots = (MEAN, WIDTH)
    kernels = Kernels(mean_and_inverse_width, _breit_wigner, _breit_wigner_primitive)


@inner
def _prepare_relativistic(arguments: Array, settings: Array) -> Floats:
    mass = positive(arguments[0])
    width = positive(arguments[1])
    squares = mass * mass + width * width
    gamma = mass * math.sqrt(squares)
    total = mass * mass + gamma
    norm = math.sqrt(8.0 / total) * mass * width * gamma / math.pi
    by_log_gamma = 1.0 - 0.5 * gamma / total
    log_by_mass = 1.0 / mass - mass / total + by_log_gamma * (1.0 / mass + mass / squares)
    log_by_width = 1.0 / width + by_log_gamma * width / squares
    return mass, width, norm, log_by_mass, log_by_width


@inner
def _relativistic(x: float, constants: Floats) -> Floats:
    mass, width, norm, log_by_mass, log_by_width = constants
    offset = (x - mass) * (x + mass)
    inverse = 1.0 / (offset * offset + (mass * width) ** 2)
    value = norm * inverse
    by_mass = log_by_mass + 2.0 * mass * (2.0 * offset - width * width) * inverse
    by_width = log_by_width - 2.0 * mass * mass * width * inverse
    return value, value * by_mass, value * by_width


class RelativisticBreitWigner(CompiledPeak):
    """1/((x² − M²)² + M²Γ²) with a constant width Γ, and unit area above 0."""

    slots = (MEAN, WIDTH)
    kernels = Kernels(_prepare_relativistic, _relativistic, landmarks=_at_the_mean)
    support = (0.0, math.inf)


@inner
def _prepare_voigt(arguments: Array, settings: Array) -> Floats:
    inverse = math.sqrt(0.5) / positive(arguments[1])
    width = arguments[2] if arguments[2] >= 0.0 else math.nan
    return arguments[0], inverse, 0.5 * width * inverse


@inner
def _voigt(x: float, constants: Floats) -> Floats:
    mean, inverse, damping = constants
    z = complex((x - mean) * inverse, damping)
    w = faddeeva(z)
    slope = 2j / _ROOT_PI - 2.0 * z * w
    modulus = z.real * z.real + damping * damping
    if modulus > _VOIGT_FAR * _VOIGT_FAR:
        u = (z * z).conjugate() * (1.0 / (modulus * modulus))
        slope = -1j / _ROOT_PI * u * (1.0 + u * (1.5 + 3.75 * u))
    height = inverse / _ROOT_PI
    by_mean = -slope.real * inverse
    by_sigma = -((z * slope).real + w.real) * inverse * math.sqrt(2.0)
    by_width = -0.5 * slope.imag * inverse
    return height * w.real, height * by_mean, height * by_sigma, height * by_width


class Voigt(CompiledPeak):
    """A Breit-Wigner of full ``width``, convolved with a Gaussian."""

    slots = (MEAN, SIGMA, WIDTH)
    kernels = Kernels(_prepare_voigt, _voigt)
    analytic = False


@inner
def _prepare_student(arguments: Array, settings: Array) -> Floats:
    inverse = 1.0 / positive(arguments[1])
    nu = positive(arguments[2])
    ratio = math.exp(math.lgamma(0.5 * nu + 0.5) - math.lgamma(0.5 * nu))
    norm = ratio * inverse / math.sqrt(math.pi * nu)
    log_by_nu = 0.5 * (digamma(0.5 * nu + 0.5) - digamma(0.5 * nu) - 1.0 / nu)
    return arguments[0], inverse, nu, norm, log_by_nu


@inner
def _student(x: float, constants: Floats) -> Floats:
    mean, inverse, nu, norm, log_by_nu = constants
    t = (x - mean) * inverse
    log_base = log1p(t * t / nu)
    value = norm * exp(-0.5 * (nu + 1.0) * log_base)
    fall = (nu + 1.0) * t / (nu + t * t)
    by_nu = log_by_nu + 0.5 * (fall * t / nu - log_base)
    return value, value * fall * inverse, value * (fall * t - 1.0) * inverse, value * by_nu


class StudentT(CompiledPeak):
    """Student's t with ``nu`` degrees of freedom, moved to ``mean`` and stretched by ``sigma``."""

    # At the upper bound it is as good as Gaussian, and at 1 it is a Breit-Wigner.
    slots = (MEAN, SIGMA, Slot("nu", 5.0, 0.5, 200.0))
    kernels = Kernels(_prepare_student, _student, landmarks=_at_the_mean)
