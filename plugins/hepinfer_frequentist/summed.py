"""Limits, p-values and intervals of a count over a measured background, without random numbers.

The construction is that of the toys. Its `Outcomes` are summed, and no kernel is loaded.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from hepinfer.model.counting import as_counting
from hepinfer.model.model import Model
from hepinfer.normal import BAND_QUANTILES, sigmas
from hepinfer.numerics import Array, Bracket, bisect, grow_bracket
from hepinfer.plugin import IntervalOptions, Options
from hepinfer.results import Belt, ClsCurve, Interval, Limit, Significance
from hepinfer_frequentist.hypothesis import (
    beyond_range,
    bound_notes,
    empty_interval,
    significance_of,
    untestable,
)
from hepinfer_frequentist.options import BandOptions, SignificanceOptions
from hepinfer_frequentist.outcomes import SPACING, Likelihood, Outcomes

# A table is built at every step of a root search, so a larger model is left to toys.
_MAX_OUTCOMES = 60_000
# Relative tolerances, unless a precision is given.
_TOLERANCE = 1e-5
_BAND_TOLERANCE = 1e-3  # bands take five searches, and need fewer digits
# The scan for accepted islands takes steps of this share of the distance, until p halves.
_ISLAND_STEP = 0.005

LogP = Callable[[float, float], float]
"""ln p of a signal, from a table of the given spacing."""


def unsuitable(model: Model, options: Options) -> str | None:
    """Why the outcomes cannot be summed, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    e = as_counting(model, bounded=True)
    if e is None or e.kind == "known":
        return "it needs a single count, a signal, and one uncertainty on the background."
    likelihood = Likelihood(e)
    farthest = likelihood.best + 2 * likelihood.scale
    if e.observed > 1e9 or Outcomes(likelihood, farthest, 0.0).size > _MAX_OUTCOMES:
        return "there are too many outcomes to sum. Use --method toys or asymptotic."
    return untestable(model, options)


def limit(model: Model, options: BandOptions) -> Limit:
    """The CLs limit and its expected bands.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    likelihood = _likelihood(model)
    alpha = 1 - options.cl
    per_unit = likelihood.e.signal

    def log_cls(s: float, spacing: float, quantile: float | None = None) -> float:
        outcomes = Outcomes(likelihood, s, 0.0, spacing=spacing)
        roots = outcomes.observed if quantile is None else outcomes.exceeded(quantile)
        return float(_log_cls(outcomes, roots)[0])

    search = _LevelCrossing(log_cls, alpha, _tolerance(options))
    found, error = search.crossing(0.0, likelihood.best + likelihood.scale)
    result = Limit(
        poi=model.poi,
        cl=options.cl,
        limit=found / per_unit,
        error=error / per_unit,
        notes=beyond_range(model, found / per_unit),
        diagnostics={"best_fit": likelihood.best / per_unit},
    )
    if not options.expected:
        return result
    bands = []
    guess = likelihood.scale
    for quantile in BAND_QUANTILES:
        search = _LevelCrossing(
            partial(log_cls, quantile=quantile), alpha, _BAND_TOLERANCE, 2 * SPACING
        )
        guess, band_error = search.crossing(0.0, guess)  # each band is the guess for the next
        bands.append((guess, band_error))
    expected, errors = np.array(sorted(bands)).T  # near no events, two bands can cross
    return replace(
        result,
        expected=tuple((expected / per_unit).tolist()),
        expected_errors=tuple((errors / per_unit).tolist()),
        expected_from="quantiles of the post-fit outcomes",
        cls=_curve(likelihood, 1.15 * max(found, expected[-1])),
    )


def _log_cls(outcomes: Outcomes, roots: float | Array) -> Array:
    with_signal, without = outcomes.log_tail(roots)
    return np.minimum(with_signal - without, 0)


def _curve(likelihood: Likelihood, top: float) -> ClsCurve:
    signals = np.linspace(0, top, 21)
    rows = [[1.0] * 6]
    for s in signals[1:]:
        outcomes = Outcomes(likelihood, s, 0.0, spacing=3 * SPACING)
        roots = np.append(outcomes.observed, outcomes.exceeded(BAND_QUANTILES))
        rows.append(np.exp(_log_cls(outcomes, roots)).tolist())
    return ClsCurve(
        values=tuple((signals / likelihood.e.signal).tolist()),
        observed=tuple(row[0] for row in rows),
        expected=tuple(tuple(row[1:]) for row in rows),
    )


def significance(model: Model, options: SignificanceOptions) -> Significance:
    """P(q₀ ≥ observed) without a signal.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    likelihood = replace(_likelihood(model), floor=-math.inf if options.signed else 0.0)
    fine = Outcomes(likelihood, 0.0, spacing=SPACING / 4)
    coarse = Outcomes(likelihood, 0.0, spacing=SPACING / 2)
    log_p = fine.log_excess()
    rougher = coarse.log_excess()
    nominal = likelihood.e.signal
    b = likelihood.background(*likelihood.observed, nominal)
    return significance_of(
        model,
        log_p,
        abs(log_p - rougher) + 1e-6,
        signed=options.signed,
        q0=min(fine.observed, 0.0) ** 2,
        expected=abs(float(likelihood.root(nominal + b, likelihood.expected(b), 0.0))),
        expected_from=f"asymptotic, on post-fit Asimov at {model.poi} = 1",
        diagnostics={"best_fit": likelihood.best / nominal},
    )


def interval(model: Model, options: IntervalOptions, *, ordered: bool) -> Interval:
    """The hull of the accepted signals. If ``ordered``, both tails count by −2 ln λ.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    ordered
        Whether to order by the likelihood ratio, as Feldman and Cousins do. If not, the belt is
        central.
    """
    likelihood = _likelihood(model)
    level = (1 - options.cl) / (1 if ordered else 2)
    best = likelihood.best
    per_unit = likelihood.e.signal
    tolerance = _tolerance(options)

    def log_p(s: float, spacing: float, side: int) -> float:
        outcomes = Outcomes(likelihood, s, spacing=spacing)
        log = outcomes.log_tail(outcomes.observed, side)
        if ordered:
            log = np.logaddexp(log, outcomes.log_tail(-outcomes.observed, -side))
        return float(log[0, 0])

    # A measurement that is continuous, and uncertain by over an event, smooths the jumps away.
    islands = ordered and (likelihood.e.kind == "control" or likelihood.uncertainty < 1)

    def end(side: int) -> tuple[float, float]:
        search = _LevelCrossing(partial(log_p, side=side), level, tolerance, islands=islands)
        return search.crossing(best, side * max(sigmas(options.cl), 1) * likelihood.scale)

    low, low_error = end(-1)
    high, high_error = end(+1)
    if not ordered and high - low < 1e-3:
        raise empty_interval(model)
    return Interval(
        poi=model.poi,
        cl=options.cl,
        low=low / per_unit,
        high=high / per_unit,
        error=max(low_error, high_error) / per_unit,
        estimate=best / per_unit,
        belt=_belt(likelihood, low, high, level, ordered),
        notes=bound_notes(model, low / per_unit),
    )


def _belt(likelihood: Likelihood, low: float, high: float, level: float, ordered: bool) -> Belt:
    """The accepted roots around the interval, for the plot."""
    margin = 0.3 * (high - low)
    rows = []
    signals = np.linspace(max(low - margin, 0), high + margin, 9)
    for s in signals:
        outcomes = Outcomes(likelihood, s, spacing=3 * SPACING)
        if ordered:
            top = outcomes.exceeded(level, either_side=True)
            rows.append([*-top, *top, -outcomes.observed])
        else:
            rows.append([*-outcomes.exceeded([level, 1 - level]), -outcomes.observed])
    bottoms, tops, observed = map(tuple, np.transpose(rows).tolist())
    values = tuple((signals / likelihood.e.signal).tolist())
    return Belt(
        statistic="signed √(−2 ln λ)", values=values, low=bottoms, high=tops, observed=observed
    )


def _likelihood(model: Model) -> Likelihood:
    experiment = as_counting(model, bounded=True)
    assert experiment is not None
    return Likelihood(experiment)


def _tolerance(options: Options) -> float:
    return max(min(options.precision / 10, 0.01), 1e-12) if options.precision else _TOLERANCE


@dataclass(frozen=True)
class _LevelCrossing:
    """Finds where a p-value falls to ``level``, by bisection since whole counts make it jump.

    With ``islands``, it may rise above the level again, and the outermost crossing is wanted.
    """

    log_p: LogP
    level: float
    tolerance: float
    spacing: float = SPACING
    islands: bool = False

    def crossing(self, origin: float, step: float) -> tuple[float, float]:
        """The crossing, which may be the bound 0, and its error. ``step`` is a first guess."""
        margin = cache(lambda s: self.log_p(s, self.spacing) - math.log(self.level))

        def is_allowed(s: float) -> bool:
            return margin(s) > 0

        def is_narrow(ends: Bracket) -> bool:
            scale = max(abs(ends.outside - origin), 1e-3)
            return bool(abs(ends.outside - ends.inside) <= self.tolerance * scale)

        def narrow(inner: float, outer: float) -> Bracket:
            return bisect(is_allowed, inner, outer, is_narrow=is_narrow)

        inner, outer = grow_bracket(is_allowed, origin, step, growth=1.5, low=0.0)
        if outer == origin or margin(outer) > 0:
            return 0.0, 0.0
        inner, outer = narrow(inner, outer)
        distance = step * max((outer - origin) / step, 0.25)  # the crossing may be at the origin
        probe = outer
        stride = max(_ISLAND_STEP, 10 * self.tolerance) * distance
        while self.islands and probe > 0 and margin(probe) > -math.log(2):
            last = probe
            probe = max(probe + stride, 0.0)
            if margin(last) > 0 >= margin(probe):
                inner, outer = narrow(last, probe)
        if margin(probe) > 0:  # the last island reaches the bound
            return 0.0, 0.0
        lattice = abs(self.log_p(outer, 2 * self.spacing) - math.log(self.level) - margin(outer))
        # −ln p rises at least in proportion to the distance.
        error = abs(outer - inner) / 2 + abs(outer - origin) * lattice / -math.log(self.level)
        return (inner + outer) / 2, error
