"""Neyman constructions: sums for a counting experiment, and else from toys."""

from __future__ import annotations

import math

from hepinfer.model.model import Model
from hepinfer.plugin import IntervalOptions, Options
from hepinfer.results import Interval
from hepinfer_frequentist import belts, summed
from hepinfer_frequentist.exact import ROUNDING, known_background
from hepinfer_frequentist.hypothesis import empty_interval


def is_summed(model: Model, options: Options) -> bool:
    """Whether the belt needs no toys: the model is a count, and the signal's range is [0, ∞).

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    e = known_background(model)
    index = model.index(model.poi)
    if (model.low[index], model.high[index]) != (0, math.inf):
        return False
    if e is None:
        return summed.unsuitable(model, options) is None
    return max(e.observed, e.background) <= belts.MAX_COUNT


def feldman_cousins(model: Model, options: IntervalOptions) -> Interval:
    """The belt ordered by the likelihood ratio.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    return _construct(model, options, ordered=True)


def neyman(model: Model, options: IntervalOptions) -> Interval:
    """The belt with equal tails.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    return _construct(model, options, ordered=False)


def _construct(model: Model, options: IntervalOptions, *, ordered: bool) -> Interval:
    if not is_summed(model, options):
        from hepinfer_frequentist import toy_interval

        return toy_interval.interval(model, options, ordered=ordered)
    e = known_background(model)
    diagnostics = {}
    if e is None:
        return summed.interval(model, options, ordered=ordered)
    if ordered:
        low, plain, high = belts.unified(e.observed, e.background, options.cl)
        diagnostics["high_at_this_background"] = plain / e.signal
    else:
        low, high = belts.central(e.observed, e.background, options.cl)
    if high < 0:
        raise empty_interval(model)
    return Interval(
        poi=model.poi,
        cl=options.cl,
        low=max(low, 0.0) / e.signal,
        high=high / e.signal,
        error=ROUNDING * (high + e.background) / e.signal,
        estimate=max(e.observed - e.background, 0.0) / e.signal,
        belt=belts.belt(e, options.cl, 1.5 * high / e.signal, ordered=ordered),
        diagnostics=diagnostics,
    )
