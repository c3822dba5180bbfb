"""Special functions for compiled densities, with the derivatives that fits need.

Those without a loop or a call to the C library vectorise, like the ones in `elementary`.
"""

from __future__ import annotations

import math

import numpy as np

from hepinfer.numerics.arrays import Array, doubles
from hepinfer.numerics.compiled import inner
from hepinfer.numerics.elementary import (
    LN2,
    atanh_excess,
    binary_exponent,
    exp,
    polynomial,
    power_of_two,
)

ROOT_TWO_PI = math.sqrt(2 * math.pi)
NORMAL_RANGE = 30.0
"""`normal_tail` has its full accuracy up to this many σ, where it is 10⁻¹⁹⁸."""

# A term below this share of a sum no longer changes it.
_NEGLIGIBLE = 1e-17
# Sums stop here at the latest, so that absurd arguments cannot hang a fit.
_MOST_TERMS = 20_000
# Taylor coefficients of (eᶻ − 1)/z and ln(1 + z)/z, and of their derivatives.
_EXPREL = tuple(1 / math.factorial(k + 1) for k in range(18))
_EXPREL_SLOPE = tuple((k + 1) / math.factorial(k + 2) for k in range(18))
_LOGREL = tuple((-1) ** k / (k + 1) for k in range(18))
_LOGREL_SLOPE = tuple((-1) ** (k + 1) * (k + 1) / (k + 2) for k in range(18))
# Those of atan(z)/z in z².
_ATAN = tuple((-1) ** k / (2 * k + 1) for k in range(18))


def _tail_polynomial() -> tuple[float, ...]:
    """(t + 4)(1 − Φ(t)) exp(t²/2) as a polynomial in (t − 4)/(t + 4), good to 10⁻¹³."""

    def scaled(u: Array) -> Array:
        halves = (4 * (1 + u) / (1 - u) * math.sqrt(0.5)).tolist()
        return np.array([(h / math.sqrt(2) + 2) * math.erfc(h) * math.exp(h * h) for h in halves])

    domain = [-1, (NORMAL_RANGE - 4) / (NORMAL_RANGE + 4)]
    series = np.polynomial.Chebyshev.interpolate(scaled, 17, domain)
    return tuple(doubles(series.convert(kind=np.polynomial.Polynomial).coef).tolist())


_TAIL = _tail_polynomial()


@inner
def positive(x: float) -> float:
    """``x`` if it is above 0, and otherwise NaN."""
    return x if x > 0.0 else math.nan


@inner
def normal_tail(t: float) -> tuple[float, float]:
    """1 − Φ(t), which keeps its digits far out, and the normal density φ(t)."""
    bell = exp(-0.5 * t * t)
    scale = 1.0 / (abs(t) + 4.0)
    beyond = bell * scale * polynomial(_TAIL, 1.0 - 8.0 * scale)
    return (1.0 - beyond if t < 0.0 else beyond), bell / ROOT_TWO_PI


@inner
def log1p(x: float) -> float:
    """ln(1 + x) for a finite x above −1; otherwise NaN."""
    k = binary_exponent(1.0 + x)
    excess = x if k == 0 else (1.0 + x) * power_of_two(-k) - 1.0
    s = excess / (excess + 2.0)
    value = k * LN2 + 2.0 * (s + atanh_excess(s))
    return value if x > -1.0 else math.nan


@inner
def asinh(x: float) -> float:
    """The inverse hyperbolic sine."""
    return math.copysign(log1p(abs(x) + x * x / (1.0 + math.sqrt(1.0 + x * x))), x)


@inner
def acot(x: float) -> float:
    """atan(1/x) for x ≥ 0, from the series about the nearest multiple of π/4."""
    far = x > math.sqrt(2) + 1.0
    near = x < math.sqrt(2) - 1.0
    u = (1.0 if far else -x if near else 1.0 - x) / (x if far else 1.0 if near else 1.0 + x)
    return (0.0 if far else math.pi / 2 if near else math.pi / 4) + u * polynomial(_ATAN, u * u)


@inner
def exprel(z: float) -> tuple[float, float]:
    """(eᶻ − 1)/z and its derivative, also at 0."""
    power = exp(z)
    small = abs(z) < 1.0
    value = polynomial(_EXPREL, z) if small else (power - 1.0) / z
    slope = polynomial(_EXPREL_SLOPE, z) if small else (power - value) / z
    return value, slope


@inner
def logrel(z: float) -> tuple[float, float]:
    """ln(1 + z)/z and its derivative, also at 0."""
    small = abs(z) < 0.1
    value = polynomial(_LOGREL, z) if small else log1p(z) / z
    slope = polynomial(_LOGREL_SLOPE, z) if small else (1.0 / (1.0 + z) - value) / z
    return value, slope


@inner
def asinhrel(z: float) -> tuple[float, float]:
    """asinh(z)/z and its derivative, also at 0."""
    if abs(z) < 1e-3:
        return 1.0 - z * z / 6.0 + 0.075 * z * z * z * z, -z / 3.0 + 0.3 * z * z * z
    value = math.asinh(z) / z
    return value, (1.0 / math.sqrt(1.0 + z * z) - value) / z


@inner
def digamma(x: float) -> float:
    """ψ(x) for x > 0, by twelve steps of its recurrence and then its asymptotic series."""
    steps = 0.0
    for k in range(12):
        steps += 1.0 / (x + k)
    y = x + 12.0
    u = 1.0 / (y * y)
    series = u * (1 / 12 - u * (1 / 120 - u * (1 / 252 - u * (1 / 240 - u / 132))))
    return math.log(y) - 0.5 / y - series - steps


@inner
def lower_gamma(a: float, z: float) -> tuple[float, float]:
    """∫₀¹ vᵃ⁻¹ exp(−zv) dv, which is γ(a, z)/zᵃ, times exp(z); and its derivative by a.

    Both series have only positive terms. They are short up to about z = a + 1.
    """
    term = 1.0 / a if z >= 0.0 else math.exp(z)
    harmonic = 1.0 / a
    value = 0.0
    slope = 0.0
    for k in range(1, _MOST_TERMS):
        if z >= 0.0:
            value += term
            slope -= term * harmonic
            term *= z / (a + k)
            harmonic += 1.0 / (a + k)
        else:
            value += term / (a + k - 1.0)
            slope -= term / (a + k - 1.0) ** 2
            term *= -z / k
        if not term > _NEGLIGIBLE * value:
            return value, slope
    return math.nan, math.nan


@inner
def upper_gamma(a: float, z: float) -> tuple[float, float]:
    """Γ(a, z) exp(z)/zᵃ and its derivative by a, for z ≥ max(a, 1): Legendre's fraction."""
    depth = 12.0 + 100.0 / z + 4.0 * math.sqrt(a)
    if not 0.0 < depth < _MOST_TERMS:
        return math.nan, math.nan
    last = int(depth)
    fraction = z + 2.0 * last + 1.0 - a
    slope = -1.0
    for k in range(last, 0, -1):
        quotient = k * (k - a) / fraction
        slope = (k + quotient * slope) / fraction - 1.0
        fraction = z + 2.0 * k - 1.0 - a - quotient
    return 1.0 / fraction, -slope / (fraction * fraction)


@inner
def bessel_k(order: float, z: float) -> tuple[float, float, float]:
    """ln K_ν(z) for z > 0, its derivative by the order ν, and K_(ν−1)(z)/K_ν(z).

    K_ν(z) = ½∫ exp(νs − z cosh s) ds is summed by the trapezoidal rule, outwards from its peak.
    The step keeps the rule's error below 10⁻¹⁴.
    """
    step = 1.0 / math.sqrt(14.0 + 2.0 * math.hypot(z, abs(order) + 1.0))
    peak = math.asinh(order / z)
    at_peak = math.exp(peak)
    level = math.hypot(z, order)  # z cosh s there
    total = 1.0
    moment = 0.0
    lowered = 1.0 / at_peak
    for direction in (-step, step):
        factor = math.exp(direction)
        rising = at_peak
        falling = 1.0 / at_peak
        for k in range(1, _MOST_TERMS):
            rising *= factor
            falling /= factor
            term = math.exp(order * k * direction + level - 0.5 * z * (rising + falling))
            total += term
            moment += term * k * direction
            lowered += term * falling
            if not (term > _NEGLIGIBLE * total or term * falling > _NEGLIGIBLE * lowered):
                break
    logarithm = math.log(0.5 * step * total) + order * peak - level
    return logarithm, peak + moment / total, lowered / total
