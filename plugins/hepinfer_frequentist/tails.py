"""Poisson and binomial probabilities in logarithms, for real counts and any depth of tail.

SciPy's incomplete gamma and beta functions serve near the centre. Beyond 4σ they underflow, and
at large counts lose digits, so the continued fractions of DLMF 8.9 and 8.17(v) take over.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import special

from hepinfer.numerics.arrays import Array


def log_poisson(n: float, mean: float) -> float:
    """ln P(n | mean)."""
    if mean == 0 or n == 0:
        return -mean if n == 0 else -math.inf
    if n < 1e3:
        return n * math.log(mean) - mean - math.lgamma(n + 1)
    excess = (mean - n) / n  # Stirling's series, where the direct form would cancel
    log_ratio = math.log1p(excess) if excess > -0.5 else math.log(mean / n)
    return n * (log_ratio - excess) - math.log(2 * math.pi * n) / 2 - (1 - 1 / 30 / n**2) / 12 / n


def log_at_most(n: float, mean: float) -> float:
    """ln P(N ≤ n | mean)."""
    if _far(n + 1, mean):
        return log_poisson(n, mean) + _log_sum_below(n, mean)
    if _far(mean, n + 1):
        return math.log1p(-math.exp(log_at_least(n + 1, mean)))
    return math.log(special.gammaincc(n + 1, mean))


def log_at_least(n: float, mean: float) -> float:
    """ln P(N ≥ n | mean)."""
    if n == 0 or mean == 0:
        return 0.0 if n == 0 else -math.inf
    if _far(mean, n):
        pairs = ((-(n + k) * mean, (k + 1) * mean) for k in itertools.count())
        terms = zip(itertools.chain.from_iterable(pairs), itertools.count(n + 1))
        return log_poisson(n, mean) + math.log(n / _fraction(n, terms))
    at_least = special.gammainc(n, mean)
    return math.log(at_least) if at_least < 0.5 else math.log1p(-special.gammaincc(n, mean))


def log_cls(n: float, background: float, signal: float) -> float:
    """ln [P(N ≤ n | s + b) / P(N ≤ n | b)]."""
    total = signal + background
    if _far(n + 1, background):  # each logarithm is huge, and their difference is not
        sums = _log_sum_below(n, total) - _log_sum_below(n, background)
        return n * math.log1p(signal / background) - signal + sums
    return log_at_most(n, total) - log_at_most(n, background)


def log_binomial_tail(n: float, m: float, share: float) -> float:
    """ln P(N ≥ n) among n + m trials: ln I_share(n, m + 1)."""
    if n == 0:
        return 0.0
    a = n
    b = m + 1
    direct = special.betainc(a, b, share)
    if direct > 1e-200:
        return math.log(direct) if direct < 0.5 else math.log1p(-special.betaincc(a, b, share))
    numerators = (
        (-(a + k) * (a + b + k) / (a + 2 * k), (k + 1) * (b - k - 1) / (a + 2 * k + 2))
        for k in itertools.count()
    )
    terms = (
        (share * numerator / (a + 2 * k + 1), 1.0)
        for k, pair in enumerate(numerators)
        for numerator in pair
    )
    on = (n + m) * share
    off = (n + m) * (1 - share)
    log_binomial = log_poisson(n, on) + log_poisson(m, off) - log_poisson(n + m, n + m)
    return log_binomial + math.log((1 - share) / _fraction(1.0, terms))


def poisson_quantile(probability: float, mean: float) -> float:
    """The least count whose cumulative probability reaches ``probability``."""
    target = math.log(probability)
    low = -1
    high = math.ceil(mean + 10 * math.sqrt(mean) + 30)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if log_at_most(middle, mean) >= target else (middle, high)
    return float(high)


def bisect(is_below: Callable[[Any], Any], low: Any, high: Any) -> Array:
    """Where ``is_below`` turns false between ``low`` and ``high``, for one or many at once."""
    for _ in range(64):
        middle = (low + high) / 2
        below = is_below(middle)
        low = np.where(below, middle, low)
        high = np.where(below, high, middle)
    return np.asarray(high)


def falls_to(function: Callable[[float], float], target: float) -> float:
    """The positive value at which a decreasing ``function`` reaches ``target``."""
    high = 1.0
    while function(high) > target:
        high *= 4
    return float(bisect(lambda value: function(float(value)) > target, 0.0, high))


def _far(smaller: float, larger: float) -> bool:
    return larger - smaller > 4 * math.sqrt(larger)


def _log_sum_below(n: float, mean: float) -> float:
    """ln [P(N ≤ n) / P(n)], for n well below the mean."""
    terms = ((k * (n + 1 - k), mean - n + 2 * k) for k in itertools.count(1))
    return math.log(mean / _fraction(mean - n, terms))


def _fraction(first: float, terms: Iterable[tuple[float, float]]) -> float:
    """first + a₁/(b₁ + a₂/(b₂ + …)), by Lentz's method."""
    value = first
    forward = first
    backward = 0.0
    for a, b in itertools.islice(terms, 10_000):
        backward = 1 / (b + a * backward)
        forward = b + a / forward
        value *= forward * backward
        if abs(forward * backward - 1) < 1e-15:
            break
    return value
