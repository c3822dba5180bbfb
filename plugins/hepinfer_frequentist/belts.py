"""Exact Neyman belts for a Poisson count over a known background.

In the ordering of Feldman and Cousins, the counts that outrank the observed n form a run from
n's neighbour to some count k. The mean at which each k joins the run has a closed form, and
between two such means the run's probability rises and falls once. So the ends of the interval
are found exactly, gaps and all, with no grid of signals.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from hepinfer.model.counting import Counting
from hepinfer.normal import sigmas
from hepinfer.numerics import Array, bisect, falls_to, log_at_least, log_at_most, log_poisson
from hepinfer.results import Belt

MAX_COUNT = 1e6
"""Work grows as the square root of the count, and beyond this nothing is gained by it."""
# In events: the upper end is the greatest for any background up to this much larger.
_MONOTONE_REACH = 5.0


def unified(n: float, b: float, cl: float) -> tuple[float, float, float]:
    """The least and greatest accepted signal, and the greatest for any background in [b, b + 5).

    The last is the upper end of the published tables, which never rises with the background.

    Parameters
    ----------
    n, b
        The observed count, and the known background.
    cl
        The confidence level.
    """
    # No run of counts that matters is longer than this.
    longest = math.ceil((2 * sigmas(cl) + 3) * math.sqrt(max(n, b) + 5) + 2 * sigmas(cl) ** 2 + 20)
    first = math.floor(n) + 1
    k = np.arange(max(first, math.floor(b)), max(first, math.floor(b)) + longest, dtype=float)
    high = _outermost(first, k, _joins(k, n, b), _joins(k + 1, n, b), cl, _joins(first, n, b)) - b
    monotone = max(high, _highest_island(n, first, k, b, cl))
    if n <= b:
        return 0.0, high, monotone
    last = math.ceil(n) - 1
    j = np.arange(last, max(last - longest, -1), -1, dtype=float)
    outer = np.where(j > 0, _joins(np.maximum(j - 1, 0), n, b), b)
    low = _outermost(j, last, _joins(j, n, b), outer, cl, _joins(last, n, b))
    return max(low - b, 0.0), high, monotone


def _best_log(n: Any, b: Any) -> Array:
    """ln P(n | best mean), but for the factorial."""
    mean = np.maximum(n, b)
    return special.xlogy(n, mean) - mean


def _joins(k: Any, n: float, b: Any) -> Array:
    """The mean at which the counts k and n have the same likelihood ratio."""
    return np.exp((_best_log(k, b) - _best_log(n, b)) / (k - n))


def _run(first: Any, last: Any, mean: Any) -> Array:
    """P(first ≤ N ≤ last)."""
    return special.gammaincc(last + 1, mean) - np.where(
        first > 0, special.gammaincc(np.maximum(first, 1), mean), 0
    )


def _outermost(first: Any, last: Any, inner: Array, outer: Array, cl: float, least: Any) -> float:
    """The farthest mean whose run, valid from ``inner`` to ``outer``, holds less than ``cl``."""
    first, last = np.broadcast_arrays(first, last)
    at_inner = _run(first, last, inner) < cl
    at_outer = _run(first, last, outer) < cl
    accepted = np.flatnonzero(at_inner | at_outer)
    if not len(accepted):
        return float(least)
    i = accepted[-1]
    if at_outer[i]:
        return float(outer[i])
    end = bisect(lambda mean: _run(first[i], last[i], mean) < cl, inner[i], outer[i])
    return float(end.outside)


def _highest_island(n: float, first: float, k: Array, b: float, cl: float) -> float:
    """The upper end falls with the background, except where a new accepted island is born."""

    def rejected(k: Array, background: Any) -> Array:
        return _run(first, k, _joins(k + 1, n, background)) >= cl

    k = k[rejected(k, b) & ~rejected(k, b + _MONOTONE_REACH)]
    born = bisect(lambda background: rejected(k, background), b, b + _MONOTONE_REACH).outside
    return float(np.max(_joins(k + 1, n, born) - born, initial=0.0))


def central(n: float, b: float, cl: float) -> tuple[float, float]:
    """The signals that leave at least (1 − cl)/2 on each side of n. They may be negative.

    Parameters
    ----------
    n, b
        The observed count, and the known background.
    cl
        The confidence level.
    """
    tail = math.log((1 - cl) / 2)
    low = falls_to(lambda mean: -log_at_least(n, mean), -tail) if n else 0.0
    return low - b, falls_to(lambda mean: log_at_most(n, mean), tail) - b


def belt(e: Counting, cl: float, top: float, *, ordered: bool) -> Belt:
    """The accepted counts up to the signal strength ``top``, for the plot.

    Parameters
    ----------
    e, cl
        The experiment, and the confidence level.
    top
        The largest signal strength.
    ordered
        Whether to order by the likelihood ratio, as Feldman and Cousins do. If not, the belt is
        central.
    """
    values = np.linspace(0, top, 121)
    ends = [_accepted(mean, e.background, cl, ordered) for mean in values * e.signal + e.background]
    low, high = zip(*ends, strict=True)
    return Belt(
        statistic="count",
        values=tuple(values.tolist()),
        low=low,
        high=high,
        observed=(e.observed,) * len(values),
    )


def _accepted(mean: float, b: float, cl: float, ordered: bool) -> tuple[float, float]:
    half_width = (sigmas(cl) + 4) * (math.sqrt(mean) + 2)
    n = np.arange(max(0, math.floor(mean - half_width)), mean + half_width)
    probability = np.exp(log_poisson(n, mean))
    if ordered:
        log = special.xlogy(n, mean) - mean
        order = np.argsort(_best_log(n, b) - log, kind="stable")
        kept = n[order[: np.searchsorted(np.cumsum(probability[order]), cl) + 1]]
    else:
        below = np.cumsum(probability)
        tail = (1 - cl) / 2
        kept = n[(below > tail) & (below - probability < 1 - tail)]
    return float(kept.min()), float(kept.max())
