"""The parametric bootstrap."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hepinfer.arrays import Array
from hepinfer.fitting.global_fit import minimise_globally
from hepinfer.fitting.profile import Profile
from hepinfer.model.model import Model
from hepinfer.parallel import Runner
from hepinfer.results.interval import Interval
from hepinfer_frequentist import toys
from hepinfer_frequentist.hypothesis import bound_notes
from hepinfer_frequentist.options import BootstrapOptions

PRECISION = 0.02
_MOST = 1_000_000


def interval(model: Model, options: BootstrapOptions) -> Interval:
    """Percentiles of the estimates in toys from the best fit.

    Right to first order in 1/√n, and not at a bound. The precision is a share of half the width.
    """
    profile, tail = Profile(model), (1 - options.cl) / 2
    precision, most = options.precision or PRECISION, options.toys or _MOST
    estimates, size = np.empty(0), options.toys or min(_MOST, max(400, math.ceil(20 / tail)))
    with Runner(options, model, "Bootstrap") as runner:
        generator = toys.Generator(runner)
        while size > 0:
            batch = generator.gather(_estimates, profile.best.x[0], size)["estimate"]
            estimates = np.concatenate([estimates, batch])
            low, high, error = _percentiles(estimates, tail)
            wanted = precision * (high - low) / 2
            growth = min(8, 1.1 * (error / wanted) ** 2) if 0 < wanted < error else 0
            size = min(math.ceil(growth * len(estimates)), most) - len(estimates)
    notes = [*bound_notes(model, low, high), *generator.notes]
    if bound_notes(model, low, high):
        notes.append("At a bound the bootstrap can undercover. Use --method feldman-cousins.")
    if error > wanted and not options.toys:
        notes.append(f"The toys stopped at {len(estimates)} before reaching the precision.")
    return Interval(
        poi=model.poi,
        cl=options.cl,
        low=low,
        high=high,
        error=error,
        estimate=profile.estimate,
        notes=tuple(notes),
        diagnostics={"mean": estimates.mean(), "sd": estimates.std(ddof=1), **generator.counts},
    )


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
