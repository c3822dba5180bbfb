"""Poisson probabilities in logarithms, for real counts and any depth of tail. No kernel is used.

For the tails, SciPy's incomplete gamma and beta functions serve near the centre. Far from it they
underflow, and at large counts lose digits, so the continued fractions of DLMF 8.9 and 8.17(v)
take over.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import special

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.roots import least_whole

# Here the direct form loses 1e-13 to cancellation, and Stirling's series is exact to 1e-17.
_STIRLING_FROM = 100.0
# From this many standard deviations out, the continued fractions need only tens of terms.
_FAR_SIGMAS = 4.0
# Safely above the smallest double, near which SciPy's incomplete beta function loses digits.
_UNDERFLOW = 1e-200
# A Gaussian leaves 1e-17 beyond this many standard deviations.
_RANGE_SIGMAS = 8.5
# Counts added for the upper tail of a small mean, which is longer than a Gaussian's.
_RANGE_MARGIN = 25
# A continued fraction has converged when a term changes it by a few units of rounding.
_CONVERGED = 1e-15
# A guard against NaN, which never converges.
_MAX_TERMS = 10_000


def log_poisson(count: Any, mean: Any) -> Any:
    """ln P(count | mean), without the cancellation of the direct form at large counts.

    Parameters
    ----------
    count
        Numbers from 0 up, which need not be whole.
    mean
        Expected counts that broadcast with them. A positive count is impossible (−inf) at a mean
        that is not positive.
    """
    is_large = count >= _STIRLING_FROM
    large = np.count_nonzero(is_large)
    with np.errstate(all="ignore"):
        if not large:
            found = _direct(count, mean)
        elif large == np.size(count):
            found = _by_stirling(count, mean)
        else:
            found = np.where(is_large, _by_stirling(count, mean), _direct(count, mean))
    return np.fmax(found, -np.inf)


def _direct(count: Any, mean: Any) -> Any:
    # Unlike `special.xlogy`, this takes one logarithm for each mean, however many counts there are.
    log_power = np.where(count == 0, 0.0, count * np.log(mean))
    return log_power - mean - special.gammaln(count + 1)


def _by_stirling(count: Any, mean: Any) -> Any:
    """ln P(count | count) from Stirling's series, less half the deviance."""
    excess = (mean - count) / count
    log_ratio = np.log1p(excess)
    is_far_below = excess < -0.5  # where 1 + excess has lost the digits of the mean
    if np.count_nonzero(is_far_below):
        log_ratio = np.where(is_far_below, np.log(mean / count), log_ratio)
    inverse = 1 / count
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    return count * (log_ratio - excess) - (np.log(2 * math.pi * count) / 2 + series)


def log_at_most(count: float, mean: float) -> float:
    """ln P(N ≤ count) of a Poisson variable N.

    Parameters
    ----------
    count, mean
        Single numbers from 0 up. The count need not be whole.
    """
    if _is_far_below(count + 1, mean):
        return float(log_poisson(count, mean)) + _log_sum_below(count, mean)
    if _is_far_below(mean, count + 1):
        return math.log1p(-math.exp(log_at_least(count + 1, mean)))
    return math.log(special.gammaincc(count + 1, mean))


def log_at_least(count: float, mean: float) -> float:
    """ln P(N ≥ count) of a Poisson variable N.

    Parameters
    ----------
    count, mean
        Single numbers from 0 up. The count need not be whole.
    """
    if count == 0:
        return 0.0
    if mean == 0:
        return -math.inf
    if _is_far_below(mean, count):
        return float(log_poisson(count, mean)) + _log_sum_above(count, mean)
    at_least = special.gammainc(count, mean)
    if at_least < 0.5:
        return math.log(at_least)
    return math.log1p(-special.gammaincc(count, mean))


def log_cls(count: float, background: float, signal: float) -> float:
    """ln [P(N ≤ count | signal + background) / P(N ≤ count | background)].

    Parameters
    ----------
    count
        The observed number.
    background, signal
        The expected ones.
    """
    total = signal + background
    if _is_far_below(count + 1, background):  # each logarithm is huge, and their difference is not
        sums = _log_sum_below(count, total) - _log_sum_below(count, background)
        return count * math.log1p(signal / background) - signal + sums
    return log_at_most(count, total) - log_at_most(count, background)


def log_binomial_tail(on: float, off: float, share: float) -> float:
    """ln P(N ≥ on) for the first of two Poisson counts, given their sum: ln I_share(on, off + 1).

    Parameters
    ----------
    on, off
        The two counts, which need not be whole.
    share
        The first one's share of their summed means.
    """
    if on == 0:
        return 0.0
    a = on
    b = off + 1
    direct = special.betainc(a, b, share)
    if direct >= 0.5:
        return math.log1p(-special.betaincc(a, b, share))
    if direct > _UNDERFLOW:
        return math.log(direct)

    def terms() -> Iterator[tuple[float, float]]:
        for k in itertools.count():
            common = share / (a + 2 * k + 1)
            yield -common * (a + k) * (a + b + k) / (a + 2 * k), 1.0
            yield common * (k + 1) * (b - k - 1) / (a + 2 * k + 2), 1.0

    total = on + off
    log_joint = log_poisson(on, total * share) + log_poisson(off, total * (1 - share))
    log_binomial = float(log_joint - log_poisson(total, total))
    return log_binomial + math.log((1 - share) / _continued_fraction(1.0, terms()))


def count_range(low: float, high: float) -> tuple[int, int]:
    """The least and greatest count, outside which less than 1e-15 of the probability lies.

    Parameters
    ----------
    low, high
        The least and greatest Poisson mean.
    """
    first = math.floor(low - _RANGE_SIGMAS * math.sqrt(low))
    last = math.ceil(high + _RANGE_SIGMAS * math.sqrt(high) + _RANGE_MARGIN)
    return max(0, first), last


def poisson_quantile(probability: float, mean: Any, weights: Array | None = None) -> float:
    """The least count whose cumulative probability reaches ``probability``.

    Parameters
    ----------
    probability
        Between 0 and 1.
    mean
        That of the Poisson distribution; or, with ``weights``, an array of them.
    weights
        The shares of a mixture of Poisson distributions. They sum to 1.
    """

    def is_enough(count: float) -> bool:
        if weights is None:
            return log_at_most(count, mean) >= math.log(probability)
        return bool(weights @ special.pdtr(count, mean) >= probability)

    largest = float(np.max(mean))
    _, last = count_range(largest, largest)
    return float(least_whole(is_enough, -1, last))


def _is_far_below(smaller: float, larger: float) -> bool:
    return larger - smaller > _FAR_SIGMAS * math.sqrt(larger)


def _log_sum_below(count: float, mean: float) -> float:
    """ln [P(N ≤ count) / P(count)], for a count well below the mean."""
    terms = ((k * (count + 1 - k), mean - count + 2 * k) for k in itertools.count(1))
    return math.log(mean / _continued_fraction(mean - count, terms))


def _log_sum_above(count: float, mean: float) -> float:
    """ln [P(N ≥ count) / P(count)], for a count well above the mean."""

    def terms() -> Iterator[tuple[float, float]]:
        for k in itertools.count():
            yield -(count + k) * mean, count + 2 * k + 1
            yield (k + 1) * mean, count + 2 * k + 2

    return math.log(count / _continued_fraction(count, terms()))


def _continued_fraction(first: float, terms: Iterable[tuple[float, float]]) -> float:
    """first + a₁/(b₁ + a₂/(b₂ + …)), by Lentz's method."""
    value = first
    forward = first
    backward = 0.0
    for a, b in itertools.islice(terms, _MAX_TERMS):
        backward = 1 / (b + a * backward)
        forward = b + a / forward
        value *= forward * backward
        if abs(forward * backward - 1) < _CONVERGED:
            break
    return value
