"""The parametric bootstrap."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from hepinfer.fitting.global_fit import minimise_globally
from hepinfer.fitting.profile import Piece, Profile
from hepinfer.model.model import Model
from hepinfer.normal import log_tail, sigmas
from hepinfer.numerics.arrays import Array
from hepinfer.parallel import Runner
from hepinfer.results.interval import Interval
from hepinfer_frequentist import toys
from hepinfer_frequentist.hypothesis import bound_notes, interval_of
from hepinfer_frequentist.options import BootstrapOptions

PRECISION = 0.02
_MOST = 1_000_000


def interval(model: Model, options: BootstrapOptions) -> Interval:
    """Percentiles of the estimates in toys from the best fit.

    Right to first order in 1/√n, and not at a bound. The precision is a share of half the width.
    Each other minimum of the profile that the level reaches has its own toys, which stay on its
    side of the ridges, and a level lowered by its −2 ln λ.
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
        ranges.append(found := _resample(own, toys.point_at(profile, valley.best), tail, options))
        is_joined = bool(pieces) and profile.t(valley.low) < level
        pieces.append((pieces.pop()[0] if is_joined else found.low, found.high))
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
    precision = options.precision or PRECISION
    most = options.toys or _MOST
    size = options.toys or min(_MOST, max(400, math.ceil(20 / tail)))
    estimates = np.empty(0)
    with Runner(options, model, "Bootstrap") as runner:
        generator = toys.Generator(runner)
        while size > 0:
            batch = generator.gather(_estimates, x, size)["estimate"]
            estimates = np.concatenate([estimates, batch])
            low, high, error = _percentiles(estimates, tail)
            # A piece that is barely reached need not be more precise than a usual one.
            wanted = precision * max((high - low) / 2, estimates.std() if tail > 0.2 else 0.0)
            growth = min(8, 1.1 * (error / wanted) ** 2) if 0 < wanted < error else 0
            size = min(math.ceil(growth * len(estimates)), most) - len(estimates)
    notes = generator.notes
    if error > wanted and not options.toys:
        notes += (f"The toys stopped at {len(estimates)} before reaching the precision.",)
    diagnostics = {"mean": estimates.mean(), "sd": estimates.std(ddof=1), **generator.counts}
    return _Range(low, high, error, notes, diagnostics)


def _percentiles(estimates: Array, tail: float) -> tuple[float, float, float]:
    """The two ends, and the larger error: how far an end moves with the count beyond it."""
    spread = math.sqrt(tail * (1 - tail) / len(estimates))
    levels = np.clip(np.add.outer([tail, 1 - tail], [-2 * spread, 0, 2 * spread]), 0, 1)
    ends = np.quantile(estimates, levels, method="inverted_cdf")
    return float(ends[0, 1]), float(ends[1, 1]), float(np.max(ends[:, 2] - ends[:, 0]) / 4)


def _estimates(model: Model, task: tuple[Array, int], rng: np.random.Generator) -> dict[str, Any]:
    x, size = task
    fits = minimise_globally(model, model.simulate(x, rng, size), start=x)
    return {"estimate": fits.x[:, model.index(model.poi)], **toys.tally(fits)}
