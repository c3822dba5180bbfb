"""Regions of highest density, which have a piece for each mode that is high enough.

At a density λ, the region is the set that maximises its probability less λ times its length (the
excess mass). Bisection finds the λ at which it holds the wanted probability.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
from scipy import special

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.roots import bisect
from hepinfer.posterior import diagnostics
from hepinfer.results.pieces import Pieces, as_pieces

# Chains are cut into this many stretches, whose spread gives the errors.
STRETCHES = 64
# So many resamples of the stretches give an error to 10%.
RESAMPLES = 48
# Valleys are sought in histograms with this many equally full bins.
BIN_COUNTS = (16, 64, 256, 1024)
# With fewer, the error of a bin's density is far from Gaussian.
MIN_DRAWS_IN_BIN = 25
# Added to the largest of so many Gaussian errors, √(2 ln bins). Noise then seldom makes a valley.
EXTRA_SIGMAS = 0.7
# Each mode's quantile function is smoothed against the logit of the probability, in which its
# tails are nearly straight.
SHARES = np.concatenate([[0.0], special.expit(np.linspace(-9.0, 9.0, 721)), [1.0]])
# So many points make ±1 in the logit, over which a cubic follows it.
SMOOTHING_POINTS = 40
# A gap must lack this many σ of draws. It is the emptiest of many places, so 3 would be too few.
GAP_SIGMAS = 4.0
# An end within two errors of a bound is put on it, if less probability than this lies between.
SNAP = 0.005
# Noise among a mode's last draws can be denser than any level. A piece holds more of the mode.
MIN_SHARE = 0.05
# With fewer effective draws inside or outside a region, resampling cannot tell its error.
MIN_TAIL_DRAWS = 100
# They place a level to 1e-11 of its range.
_BISECTIONS = 36
# One mode is cheap to resample, and these give its errors to 7%.
_RESAMPLES_OF_ONE_MODE = 100
# The probability outside an interval is divided into so many steps, far finer than its noise.
_TAIL_STEPS = 200
# This bounds the cost of that grid at levels above 99%.
_MAX_GRID = 20_000


def level_holding(
    cl: float, probability: Callable[[float], float], low: float, high: float
) -> tuple[float, float]:
    """Two close levels of density, between which the region above them comes to hold ``cl``.

    Parameters
    ----------
    cl
        The wanted probability.
    probability
        That of the region above a level.
    low, high
        Levels at which it is more, and less.
    """
    return bisect(lambda level: probability(level) >= cl, low, high, steps=_BISECTIONS)


def valleys(draws: Array) -> list[float]:
    """The places at which the density of some chains is significantly lower than on both sides.

    Parameters
    ----------
    draws
        One parameter, shape (chains, length).
    """
    ordered = np.sort(draws.ravel())
    stretches = _stretches(draws)
    found: list[float] = []
    for count in (count for count in BIN_COUNTS if count * MIN_DRAWS_IN_BIN <= draws.size):
        ranks = np.linspace(0, draws.size - 1, count + 1).astype(int)
        edges = ordered[ranks]
        if np.any(np.diff(edges) == 0):
            break
        shares = np.diff(_cumulative(stretches, edges))
        errors = count * shares.std(axis=0, ddof=1) / math.sqrt(STRETCHES)
        errors = np.maximum(errors, math.sqrt(count / draws.size))
        margins = (math.sqrt(2 * math.log(count)) + EXTRA_SIGMAS) * errors
        bins = _dips(-np.log(np.diff(edges)), margins)
        if len(bins) >= len(found):
            found = [_sparsest(ordered[ranks[k] : ranks[k + 1] + 1]) for k in bins]
    return found


def _stretches(draws: Array) -> list[Array]:
    return [np.sort(part) for part in np.array_split(draws.ravel(), STRETCHES)]


def _cumulative(stretches: list[Array], values: Array) -> Array:
    """The share of each sorted stretch that is at most each value."""
    return np.array([part.searchsorted(values, "right") / len(part) for part in stretches])


def _dips(heights: Array, margins: Array) -> list[int]:
    """The bins that are below a bin on either side even with all margins against it."""
    lower = heights - margins
    upper = heights + margins
    found = []
    summit = -math.inf
    dip = None
    for k in range(len(heights)):
        if dip is not None and lower[k] > upper[dip]:
            found.append(dip)
            dip = None
            summit = -math.inf
        if upper[k] < (summit if dip is None else upper[dip]):
            dip = k
        summit = max(summit, lower[k])
    return found


def _sparsest(ordered: Array) -> float:
    """The middle of the gap that is reached by always taking the wider half of some draws."""
    while len(ordered) > 2:
        half = len(ordered) // 2
        is_left = ordered[half] - ordered[0] > ordered[-1] - ordered[half]
        ordered = ordered[: half + 1] if is_left else ordered[half:]
    return float(ordered.mean())


def sampled_pieces(
    draws: Array, cuts: list[float], cl: float, bounds: tuple[float, float]
) -> tuple[Pieces, float]:
    """The region of highest density, and the largest Monte Carlo error of its ends.

    Parameters
    ----------
    draws
        One parameter, shape (chains, length).
    cuts
        Its `valleys`. Between two of them the density has one mode, and so at most one piece.
    cl
        The probability that the region holds.
    bounds
        The parameter's range.
    """
    size = float(diagnostics.effective_size(draws))
    if size * min(cl, 1 - cl) < MIN_TAIL_DRAWS:
        return as_pieces([(draws.min(), draws.max())]), math.inf
    ordered = np.sort(draws.ravel())
    modes = np.split(ordered, ordered.searchsorted(cuts))
    grids = np.array([np.interp(SHARES, np.linspace(0, 1, len(own)), own) for own in modes])
    below = _cumulative(_stretches(draws), grids.ravel())
    ends, level = _ends(grids, below.mean(axis=0).reshape(grids.shape), cl)

    weights = _bootstrap_weights(RESAMPLES)
    resampled = np.array([_ends(grids, cdf.reshape(grids.shape), cl)[0] for cdf in weights @ below])
    # A mode without a piece is in error as far as resamples give it one.
    present = ends[:, 1] > ends[:, 0]
    spreads = np.where(present, resampled.std(axis=0).max(axis=1), np.diff(resampled).std(0)[:, 0])

    pieces, closed = _without_noisy_gaps(ends[present], ordered, level, min(size, draws.size))
    error = max(float(spreads.max()), closed / GAP_SIGMAS)
    if pieces[0][0] - bounds[0] < 2 * error and np.mean(ordered < pieces[0][0]) < SNAP:
        pieces[0][0] = bounds[0]
    if bounds[1] - pieces[-1][1] < 2 * error and np.mean(ordered > pieces[-1][1]) < SNAP:
        pieces[-1][1] = bounds[1]
    return as_pieces(pieces), error


def _without_noisy_gaps(
    pieces: Array, ordered: Array, level: float, size: float
) -> tuple[list[list[float]], float]:
    """The pieces joined over gaps not significantly below the ``level``, and the widest such gap.

    ``size`` is the effective number of the ``ordered`` draws.
    """
    joined = [pieces[0].tolist()]
    widest = 0.0
    for left, right in itertools.pairwise(pieces):
        gap = float(right[0] - left[1])
        expected = size * level * gap
        seen = size * np.ptp(ordered.searchsorted([left[1], right[0]])) / len(ordered)
        if expected - seen > GAP_SIGMAS * math.sqrt(max(expected, 1.0)):
            joined.append(right.tolist())
        else:
            joined[-1][1] = float(right[1])
            widest = max(widest, gap)
    return joined, widest


@functools.cache
def _smoothing_weights() -> Array:
    """Those of the value at the centre of a least-squares cubic (Savitzky and Golay)."""
    offsets = np.linspace(-1, 1, 2 * SMOOTHING_POINTS + 1)
    return np.linalg.pinv(np.vander(offsets, 4, increasing=True))[0]


def _ends(grids: Array, cdf: Array, cl: float) -> tuple[Array, float]:
    """Both ends of each mode's piece, which are equal if it has none; and the density there.

    ``grids`` holds values that span each mode, and ``cdf`` the probability below each of them.
    """
    masses = cdf[:, -1] - cdf[:, 0]
    places = cdf[:, :1] + masses[:, None] * SHARES
    quantiles = np.array(list(map(np.interp, places, cdf, grids)))
    smooth = quantiles.copy()
    weights = _smoothing_weights()
    for row in smooth:
        row[SMOOTHING_POINTS:-SMOOTHING_POINTS] = np.convolve(row, weights, "valid")
    rows = np.arange(len(grids))

    def best(log_level: float) -> Array:
        """For each mode, the probabilities at the ends of the range of largest excess mass."""
        excess = places - math.exp(log_level) * (smooth - smooth[:, :1])
        last = np.argmax(excess - np.minimum.accumulate(excess, axis=1), axis=1)
        first = np.argmin(np.where(np.arange(len(SHARES)) <= last[:, None], excess, np.inf), axis=1)
        # Noise in the last few draws of a tail can be denser than any level, but is no piece.
        last = np.where(SHARES[last] - SHARES[first] < MIN_SHARE, first, last)
        return np.column_stack([places[rows, first], places[rows, last]])

    def probability(log_level: float) -> float:
        return float(np.diff(best(log_level)).sum())

    lowest = math.log((1 - cl) / np.ptp(grids) / 2)
    levels = level_holding(cl, probability, lowest, lowest + 60)
    wide, narrow = map(best, levels)
    # The probability moves in steps with the level, and a blend of two steps holds exactly cl.
    centres = wide.mean(axis=1, keepdims=True)
    narrow = np.where(np.diff(narrow) > 0, narrow, centres)
    missing = (cl - np.diff(narrow).sum()) / max(np.diff(wide - narrow).sum(), 1e-300)
    found = narrow + min(missing, 1.0) * (wide - narrow)
    ends = np.array(list(map(np.interp, found, places, quantiles)))
    medians = quantiles[:, [len(SHARES) // 2]]
    return np.where(np.diff(found) > 0, ends, medians), math.exp(levels[0])


def sampled_shortest(
    draws: Array, cl: float, low: float, high: float
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The ends of the shortest interval of a single mode, and their Monte Carlo errors.

    Parameters
    ----------
    draws
        One parameter, shape (chains, length).
    cl
        The probability that the interval holds.
    low, high
        The parameter's range.
    """
    if diagnostics.effective_size(draws) * min(cl, 1 - cl) < MIN_TAIL_DRAWS:
        return (float(draws.min()), float(draws.max())), (math.inf,)
    points = min(round(_TAIL_STEPS / (1 - cl)), _MAX_GRID)
    grid = np.unique(np.quantile(draws, np.linspace(0, 1, points)))
    below = _cumulative(_stretches(draws), grid)
    ends = _narrowest(grid, below.mean(axis=0), cl, low, high)
    weights = _bootstrap_weights(_RESAMPLES_OF_ONE_MODE)
    resampled = [_narrowest(grid, cdf, cl, low, high) for cdf in weights @ below]
    return ends, tuple(np.std(resampled, axis=0).tolist())


def _bootstrap_weights(count: int) -> Array:
    """The share of each stretch in ``count`` resamples."""
    rng = np.random.default_rng(0)
    return rng.multinomial(STRETCHES, np.full(STRETCHES, 1 / STRETCHES), count) / STRETCHES


def _narrowest(grid: Array, cdf: Array, cl: float, low: float, high: float) -> tuple[float, float]:
    # The length is flat at its minimum, where noise would decide; so a cubic is fitted to it.
    p = np.linspace(0, 1 - cl, _TAIL_STEPS + 1)
    lengths = np.interp(p + cl, cdf, grid) - np.interp(p, cdf, grid)
    best = int(np.argmin(lengths))
    half_width = max(round(0.7 * min(best, _TAIL_STEPS - best)), 8)
    window = slice(max(best - half_width, 0), best + half_width + 1)
    near = p[window]
    fitted = np.polynomial.Polynomial.fit(near, lengths[window], 3)
    fine = np.linspace(near[0], near[-1], 401)
    below = fine[np.argmin(fitted(fine))]
    first, last = np.interp([below, below + cl], cdf, grid).tolist()
    return (
        float(low) if below == 0 and low > -math.inf else first,
        float(high) if below == p[-1] and high < math.inf else last,
    )
