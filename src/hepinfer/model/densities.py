"""Compiled Poisson and Gaussian terms, for counts and for auxiliary measurements.

Each is split into a deviance, which vanishes at a perfect fit, and a constant of the data, so
that fits keep their precision at any number of events.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import inner, kernel
from hepinfer.numerics.elementary import LN2, atanh_excess, binary_exponent, log, power_of_two

# Asimov data made on a wall has such counts. Their curvature would pin a fit to that wall.
NEGLIGIBLE_COUNT = 1e-8
_WHOLE_CONSTANTS = np.array([math.lgamma(n + 1) + n - n * math.log(n or 1) for n in range(1001)])


class Constraints(NamedTuple):
    """One entry for each auxiliary measurement. ``tau`` is 0 for a Gaussian."""

    parameter: Array
    tau: Array
    sigma: Array
    sigma_above: Array


@inner
def poisson_deviance(count: float, rate: float) -> float:
    """ln P(n | n) − ln P(n | ν). A negative rate is impossible even where nothing was seen."""
    # ν − n − n ln(ν/n), with ν = 2ᵏ·near. Nothing cancels, and no branch stops vectorising.
    k = binary_exponent(rate / count)
    near = rate * power_of_two(-k)
    s = (near - count) / (near + count)
    far = rate - near - count * k * LN2 if k != 0 else 0.0
    value = (near - count) * s - 2.0 * count * atanh_excess(s) + far
    value = value if (rate > 0.0) & (rate < math.inf) else math.inf
    return value if count != 0.0 else rate if rate >= 0.0 else math.inf


@inner
def poisson_constant(count: float) -> float:
    """−ln P(n | n), for any real n ≥ 0."""
    if count > 1e3:  # Stirling's series, where the direct form would cancel
        return 0.5 * math.log(2 * math.pi * count) + 1 / (12 * count) - 1 / (360 * count**3)
    if not count > 0.0:
        return 0.0
    if count == int(count):
        return _WHOLE_CONSTANTS[int(count)]
    return math.lgamma(count + 1) + count - count * math.log(count)


@inner
def counts_constant(counts: Array) -> float:
    """The sum of `poisson_constant` over bins."""
    total = 0.0
    for count in counts:
        total += poisson_constant(count)
    return total


@inner
def counts_deviance(counts: Array, rates: Array, residual: Array) -> float:
    """The deviance of all bins; ``residual`` receives its derivative by each rate."""
    total = 0.0
    for b in range(len(counts)):
        total += poisson_deviance(counts[b], rates[b])
        residual[b] = 1.0 - counts[b] / rates[b] if counts[b] > 0.0 else 1.0
    return total


@inner
def counts_weight(counts: Array, rates: Array, far: bool | np.bool_, weight: Array) -> None:
    """The curvature that Newton's method gives each rate.

    ``far`` from the minimum it is Fisher's 1/ν, which lands a lone bin on its count in one step.
    Near it, the observed n/ν² converges faster. Empty bins keep a little, to bound the step.
    """
    for b in range(len(counts)):
        count = counts[b]
        rate = rates[b]
        if count < NEGLIGIBLE_COUNT:
            weight[b] = (1.0 if far else 1e-3) / (rate + 0.01)
        else:
            weight[b] = 1.0 / rate if far else count / rate**2


@inner
def constraints_constant(constraints: Constraints, observed: Array) -> float:
    """The part of the constraints' −ln L that no parameter changes."""
    total = 0.0
    for c in range(len(observed)):
        if constraints.tau[c] > 0.0:
            total += poisson_constant(observed[c])
        else:
            width = (constraints.sigma[c] + constraints.sigma_above[c]) / 2
            total += math.log(math.sqrt(2 * math.pi) * width)
    return total


@inner
def constraints_deviance(
    constraints: Constraints, x: Array, observed: Array, gradient: Array, diagonal: Array
) -> float:
    """The constraints' deviance; its two derivatives are added to the last two arguments."""
    parameter, tau, sigma, sigma_above = constraints
    total = 0.0
    for c in range(len(observed)):
        p = parameter[c]
        if tau[c] > 0.0:
            total += poisson_deviance(observed[c], tau[c] * x[p])
            gradient[p] += tau[c]
            if observed[c] > 0.0:
                gradient[p] -= observed[c] / x[p]
                diagonal[p] += observed[c] / x[p] ** 2
        else:
            distance = x[p] - observed[c]
            precision = 1.0 / (sigma_above[c] if distance > 0.0 else sigma[c]) ** 2
            total += 0.5 * precision * distance**2
            gradient[p] += precision * distance
            diagonal[p] += precision
    return total


@kernel
def counts_batch(counts: Array, rates: Array) -> tuple[Array, Array, Array]:
    """−ln L, residuals and weights for K rows of rates and 1 or K rows of counts."""
    value = np.empty(len(rates))
    residual = np.empty_like(rates)
    weight = np.empty_like(rates)
    constant = 0.0
    for k in range(len(rates)):
        row = counts[k % len(counts)]
        if k < len(counts):
            constant = counts_constant(row)
        value[k] = constant + counts_deviance(row, rates[k], residual[k])
        counts_weight(row, rates[k], np.bool_(False), weight[k])
    return value, residual, weight


@kernel
def events_batch(weights: Array, heights: Array) -> tuple[Array, Array]:
    """Σ w ln f and every w/f, for K rows of densities f and 1 or K rows of weights."""
    value = np.empty(len(heights))
    ratio = np.empty_like(heights)
    for k in range(len(heights)):
        row = weights[k % len(weights)]
        total = 0.0
        for i in range(len(row)):
            height = heights[k, i]
            height = height if row[i] > 0.0 else 1.0
            total += row[i] * log(height)
            ratio[k, i] = row[i] / height
        value[k] = total
    return value, ratio


@kernel
def constraints_batch(
    constraints: Constraints, x: Array, observed: Array
) -> tuple[Array, Array, Array]:
    """−ln L of the constraints, its gradient and its diagonal Hessian, at K points."""
    value = np.empty(len(x))
    gradient = np.zeros_like(x)
    diagonal = np.zeros_like(x)
    constant = 0.0
    for k in range(len(x)):
        row = observed[k % len(observed)]
        if k < len(observed):
            constant = constraints_constant(constraints, row)
        value[k] = constant + constraints_deviance(constraints, x[k], row, gradient[k], diagonal[k])
    return value, gradient, diagonal
