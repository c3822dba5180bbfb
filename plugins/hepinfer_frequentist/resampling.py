"""The Monte Carlo error of any function of weighted toys, by half-sampling.

The toys are dealt into groups. A resampling counts each group twice or not at all, at random, and
so varies about the sample as much as a new sample would vary about the truth.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hepinfer.numerics import SEQUENTIAL_TESTS, Array
from hepinfer.toys import Batch, joined

# Resampling groups rather than toys makes its cost independent of their number.
GROUPS = 256
# These give an error to 1/√(2 × 60), or 9% of itself.
HALF_SAMPLES = 60
RESAMPLINGS = 2.0 * np.random.default_rng(0).integers(2, size=(1 + HALF_SAMPLES, GROUPS))
"""How often each resampling counts each group. The first is the sample itself."""
RESAMPLINGS[0] = 1

# A p-value is above or below a level once it is so many errors away.
DECISIVE_ERRORS = 3.5
# Otherwise it is measured to this share of the level, and gets the benefit of one error.
UNDECIDED_PRECISION = 0.015
# The budget of one such decision, of which an answer can need several.
MAX_DECIDING_TOYS = 500_000


def resampled_log_sum(log_weight: Array, inside: Array) -> Array:
    """ln of the summed weights of some toys, for each of `RESAMPLINGS`.

    Parameters
    ----------
    log_weight
        ln of each toy's weight.
    inside
        Which toys count.
    """
    rows = np.flatnonzero(inside & np.isfinite(log_weight))
    largest = log_weight[rows].max(initial=-1e300)
    group_sums = np.bincount(rows % GROUPS, np.exp(log_weight[rows] - largest), GROUPS)
    with np.errstate(divide="ignore"):
        return np.log(RESAMPLINGS @ group_sums) + largest


def resampled_error(values: Array) -> Array:
    """The standard error of the sample's own value.

    Parameters
    ----------
    values
        One row for each of `RESAMPLINGS`.
    """
    return values[1:].std(axis=0, ddof=1)


def is_above(
    level: float, draw: Callable[[int], Batch], log_p: Callable[[Batch], Array], size: int
) -> Array:
    """Whether each of some p-values is above a level, from as many toys as that takes.

    Parameters
    ----------
    level
        The p-value at which a hypothesis is rejected.
    draw
        Gives that many toys.
    log_p
        Gives ln p from toys, with shape (`RESAMPLINGS`, p-values).
    size
        The toys of the first round.
    """
    sample = draw(size)
    while True:
        p = np.exp(np.minimum(np.nan_to_num(log_p(sample), nan=-np.inf), 0))
        distances = p[0] - level
        errors = resampled_error(p)
        decisive = np.abs(distances) / DECISIVE_ERRORS
        targets = np.maximum(decisive, UNDECIDED_PRECISION * level)
        more = SEQUENTIAL_TESTS.more_draws(size, np.max(errors / targets), MAX_DECIDING_TOYS)
        if not more:
            benefit = np.where(errors > decisive, errors, 0.0)
            return distances + benefit > 0
        sample = joined([sample, draw(more)])
        size += more
