"""Neyman constructions: exact for a count over a known background, and else from toys."""

from __future__ import annotations

import math

from hepinfer.errors import NoAnswerError
from hepinfer.model.counting import Counting
from hepinfer.model.model import Model
from hepinfer.plugin import IntervalOptions
from hepinfer.results.interval import Interval
from hepinfer_frequentist import belts
from hepinfer_frequentist.exact import ROUNDING, known_background


def exact_belt(model: Model) -> Counting | None:
    """The counting experiment, if its belt can be summed: the signal's range must be [0, ∞)."""
    e, index = known_background(model), model.index(model.poi)
    if e is None or (model.low[index], model.high[index]) != (0, math.inf):
        return None
    return e if max(e.observed, e.background) <= belts.MAX_COUNT else None


def empty_interval(model: Model) -> NoAnswerError:
    """The error for a central belt that accepts nothing."""
    return NoAnswerError(
        f"The central interval is empty: the data lie outside the belt of every allowed "
        f"{model.poi!r}. Use --method feldman-cousins, which is never empty."
    )


def feldman_cousins(model: Model, options: IntervalOptions) -> Interval:
    """The belt ordered by the likelihood ratio."""
    e = exact_belt(model)
    if e is None:
        from hepinfer_frequentist import toy_interval

        return toy_interval.interval(model, options, ordered=True)
    low, plain, high = belts.unified(e.observed, e.background, options.cl)
    return _exact(model, options, e, low, high, plain)


def neyman(model: Model, options: IntervalOptions) -> Interval:
    """The belt with equal tails."""
    e = exact_belt(model)
    if e is None:
        from hepinfer_frequentist import toy_interval

        return toy_interval.interval(model, options, ordered=False)
    low, high = belts.central(e.observed, e.background, options.cl)
    if high < 0:
        raise empty_interval(model)
    return _exact(model, options, e, max(low, 0.0), high, None)


def _exact(
    model: Model,
    options: IntervalOptions,
    e: Counting,
    low: float,
    high: float,
    plain: float | None,
) -> Interval:
    return Interval(
        poi=model.poi,
        cl=options.cl,
        low=low / e.signal,
        high=high / e.signal,
        error=ROUNDING * (high + e.background) / e.signal,
        estimate=max(e.observed - e.background, 0.0) / e.signal,
        belt=belts.belt(e, options.cl, 1.5 * high / e.signal, ordered=plain is not None),
        diagnostics={} if plain is None else {"high_at_this_background": plain / e.signal},
    )
