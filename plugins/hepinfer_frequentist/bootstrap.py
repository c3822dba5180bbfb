"""The parametric bootstrap."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from hepinfer.fitting import minimise_globally
from hepinfer.fitting.profile import Piece, Profile
from hepinfer.model.model import Model
from hepinfer.normal import log_tail, sigmas
from hepinfer.numerics import Array
from hepinfer.results import Interval
from hepinfer.toys import Batch, Toys, fit_failures
from hepinfer_frequentist.hypothesis import bound_notes, interval_of
from hepinfer_frequentist.options import BootstrapOptions
from hepinfer_frequentist.toys import point_at

# The error of an end as a share of half the width, unless another is asked for.
PRECISION = 0.02
# The first round has at least so many toys, and so many beyond each end, for a usable error.
MIN_TOYS = 400
MIN_TOYS_IN_TAIL = 20  # decides at high levels
# All estimates are held in memory and sorted.
MAX_TOYS = 1_000_000
# With more than this share of the toys beyond each end, a piece is barely reached.
BARELY_REACHED = 0.2


def interval(model: Model, options: BootstrapOptions) -> Interval:
    """Percentiles of the estimates in toys from the best fit.

    Right to first order in 1/√n, and not at a bound. Each other minimum of the profile that the
    level reaches has its own toys, which stay on its side of the ridges, and a level lowered by
    its −2 ln λ.

    Parameters
    ----------
    model
        The model, with the observed data.
    options
        The level; and the number of toys, or the precision as a share of half the width.
    """
    profile = Profile(model)
    level = sigmas(options.cl) ** 2
    valleys = profile.valleys(level)
    ranges = []
    pieces: list[Piece] = []
    for valley in valleys:
        span = {model.poi: (valley.low, valley.high)}
        own = model if len(valleys) == 1 else model.with_parameters(range=span)
        tail = math.exp(log_tail(math.sqrt(level - profile.t(valley.best))))
        found = _resample(own, point_at(profile, valley.best), tail, options)
        ranges.append(found)
        if pieces and profile.t(valley.low) < level:  # the ridge before it is accepted too
            pieces[-1] = (pieces[-1][0], found.high)
        else:
            pieces.append((found.low, found.high))
    notes = [note for found in ranges for note in found.notes]
    if bound_notes(model, pieces[0][0], pieces[-1][1]):
        notes.append("At a bound the bootstrap can undercover. Use --method feldman-cousins.")
    best = ranges[[valley.best for valley in valleys].index(profile.estimate)]
    error = max(found.error for found in ranges)
    return interval_of(profile, options.cl, pieces, error, notes, diagnostics=best.diagnostics)


class _Range(NamedTuple):
    low: float
    high: float
    error: float
    notes: tuple[str, ...]
    diagnostics: dict[str, Any]


def _resample(model: Model, x: Array, tail: float, options: BootstrapOptions) -> _Range:
    """The range that leaves the share ``tail`` of the toys from ``x`` on each side."""

    def error_ratio(sample: Batch) -> float:
        low, high, error = _percentiles(sample["estimate"], tail)
        half_width = (high - low) / 2
        if tail > BARELY_REACHED:  # it need not be more precise than a usual piece
            half_width = max(half_width, sample["estimate"].std())
        if half_width == 0:  # nearly all toys fit to a bound
            return 0.0
        return error / ((options.precision or PRECISION) * half_width)

    first = options.toys or max(MIN_TOYS, math.ceil(MIN_TOYS_IN_TAIL / tail))
    budget = options.toys or MAX_TOYS
    with Toys(options, model, "Bootstrap") as toys:
        sample = toys.until_precise(_estimates, x, error_ratio, first=first, budget=budget)
    estimates = sample["estimate"]
    diagnostics = {"mean": estimates.mean(), "sd": estimates.std(ddof=1), **toys.counts}
    return _Range(*_percentiles(estimates, tail), toys.notes, diagnostics)


def _percentiles(estimates: Array, tail: float) -> tuple[float, float, float]:
    """The two ends, and the larger error: how far an end moves with the count beyond it."""
    spread = math.sqrt(tail * (1 - tail) / len(estimates))
    levels = np.clip(np.add.outer([tail, 1 - tail], [-2 * spread, 0, 2 * spread]), 0, 1)
    below, ends, above = np.quantile(estimates, levels, method="inverted_cdf").T
    return float(ends[0]), float(ends[1]), float(np.max(above - below) / 4)


def _estimates(model: Model, x: Array, size: int, rng: np.random.Generator) -> dict[str, Any]:
    fits = minimise_globally(model, model.simulate(x, rng, size), start=x)
    return {"estimate": fits.x[:, model.index(model.poi)], **fit_failures(fits)}
