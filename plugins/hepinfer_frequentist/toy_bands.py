"""Expected CLs limits from toys: the limits at five quantiles of q̃ without a signal."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hepinfer.normal import BAND_QUANTILES, BAND_SIGMAS
from hepinfer.numerics import Array
from hepinfer.toys import Batch, tie_floor
from hepinfer_frequentist.cls_toys import ClsToys
from hepinfer_frequentist.interpolation import crossings_among
from hepinfer_frequentist.inversion import NEAREST_END, Crossings, Inversion, find_bands
from hepinfer_frequentist.resampling import GROUPS, RESAMPLINGS, is_above

# The errors allowed to the five bands, in units of the precision.
BAND_TOLERANCE = np.array([3.0, 2.0, 2.0, 2.0, 3.0])
# The first round has several toys beyond the 2σ quantiles.
MIN_PILOT = 300
# The budget is this over precision², up to a limit: every round sorts the toys at every node.
BUDGET_FACTOR = 0.8
MAX_BUDGET = 200_000  # reached at a precision of 0.002
# A band may truly lie at any outcome within this many standard errors of its quantile.
QUANTILE_SHIFT = 3.5
# A shifted quantile stays this far from 0 and 1, so that toys remain on both its sides.
MIN_QUANTILE = 1e-4


class Bands(NamedTuple):
    """The expected ``limits`` and their ``errors``; and the signals and toys of the last rounds."""

    limits: Array
    errors: Array
    rounds: list[tuple[Array, Batch]]


def expected_limits(test: ClsToys) -> Bands:
    """The five expected limits.

    Parameters
    ----------
    test
        Draws the toys.
    """
    # Each band is sought above the largest signal that it allows, of those that look like none.
    origins = np.zeros(len(BAND_SIGMAS))
    for value in sorted({*test.guide.lookalikes, test.top} - {math.inf}):
        origins[_bands_allow(test, value)] = value
    limits = origins.copy()
    errors = np.zeros(len(origins))
    rounds = []
    for origin in np.unique(origins[origins < test.top]).tolist():
        chosen = np.flatnonzero(origins == origin)
        found = _bands_beyond(test, origin, chosen)
        limits[chosen] = origin + found.distances
        errors[chosen] = found.errors
        rounds.append((origin + found.nodes, found.sample))
    return Bands(limits, errors, rounds)


def _bands_allow(test: ClsToys, value: float) -> Array:
    values = np.array([value])
    return is_above(
        test.level,
        lambda size: test.draw_expected(values, size, value),
        lambda sample: expected_log_cls(sample)[:, :, 0],
        max(test.pilot, MIN_PILOT),
    )


def _bands_beyond(test: ClsToys, origin: float, chosen: Array) -> Crossings:
    """The distances of the ``chosen`` bands from a signal that they all allow."""
    guesses = test.guide.band_distances(origin)[chosen]
    inversion = Inversion(
        name=test.model.poi,
        draw=lambda distances, size: test.draw_expected(origin + distances, size, origin),
        log_p=lambda _, sample: expected_log_cls(sample)[:, chosen],
        level=test.level,
        tolerance=lambda distances: test.precision * BAND_TOLERANCE[chosen] * (origin + distances),
        bound=test.top - origin,
        budget=int(np.clip(BUDGET_FACTOR / test.precision**2, 2 * test.pilot, MAX_BUDGET)),
        min_distance=NEAREST_END * guesses.min() if origin else 0.0,
    )
    bands = find_bands(inversion, guesses, max(test.pilot, MIN_PILOT))

    def shifted(shift: float) -> Array:
        log_cls = expected_log_cls(bands.sample, shift)[:, chosen]
        found = crossings_among(bands.nodes, log_cls, inversion.level, inversion.bound)
        return np.exp(found.position[0])

    # A quantile that the toys cannot place may lie a whole step away. Resampling shows that
    # only in the few resamples that cross it. Moving the quantile both ways always does, as
    # a second difference, which a smooth band does not have.
    jumps = np.abs(shifted(QUANTILE_SHIFT) + shifted(-QUANTILE_SHIFT) - 2 * bands.distances) / 2
    return replace(bands, errors=np.hypot(bands.errors, jumps))


def expected_log_cls(sample: Batch, shift: float = 0.0) -> Array:
    """ln CLs of data at each band's quantile, with shape (resamplings, bands, signals).

    Parameters
    ----------
    sample
        Toys from `ClsToys.draw_expected`.
    shift
        Moves the quantiles by so many of their errors. There is then no resampling.
    """
    resamplings = RESAMPLINGS[:1] if shift else RESAMPLINGS
    signals = sample["t"].shape[1]
    found = np.empty((len(resamplings), len(BAND_QUANTILES), signals))
    for column in range(signals):
        order = np.argsort(-sample["t"][:, column], kind="stable")
        falling_t = sample["t"][order, column]
        weights = np.exp(sample["log_weight"][order][:, [column, -1]].T)
        last_tie = np.searchsorted(-falling_t, -tie_floor(falling_t), side="right") - 1
        groups = order % GROUPS
        quantiles = np.array(BAND_QUANTILES)
        if shift:
            quantiles += shift * _quantile_errors(weights[1])
            quantiles = np.clip(quantiles, MIN_QUANTILE, 1 - MIN_QUANTILE)
        for row, group_counts in enumerate(resamplings):
            with_signal, without = np.cumsum(weights * group_counts[groups], axis=1)
            tail_ends = last_tie[np.searchsorted(without, quantiles * without[-1])]
            with np.errstate(divide="ignore", invalid="ignore"):
                found[row, :, column] = np.log(with_signal[tail_ends] / without[tail_ends])
    return found


def _quantile_errors(weights: Array) -> Array:
    """The standard error of the share of these sorted toys that lies before each band."""
    shares = weights / weights.sum()
    quantiles = np.array(BAND_QUANTILES)
    squares = np.cumsum(shares**2)
    before = squares[np.searchsorted(np.cumsum(shares), quantiles)]
    return np.sqrt((1 - quantiles) ** 2 * before + quantiles**2 * (squares[-1] - before))
