"""Limits and p-values of counting experiments, from exact sums.

Counts need not be whole: the sums continue as incomplete gamma and beta functions.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.model.counting import Counting, as_counting
from hepinfer.model.model import Model
from hepinfer.normal import BAND_QUANTILES, z_of_log_tail
from hepinfer.numerics import (
    falls_to,
    log_at_least,
    log_at_most,
    log_binomial_tail,
    log_cls,
    log_poisson,
    poisson_quantile,
)
from hepinfer.plugin import Options
from hepinfer.results import ClsCurve, Limit, Significance
from hepinfer_frequentist.hypothesis import beyond_range, significance_of, untestable
from hepinfer_frequentist.options import BandOptions, SignificanceOptions

ROUNDING = 1e-10
"""The relative error of the special functions and of the roots found from them."""


def known_background(model: Model) -> Counting | None:
    """The counting experiment without nuisance parameters that ``model`` is, if any.

    Parameters
    ----------
    model
        The model, with the observed data.
    """
    experiment = as_counting(model)
    return experiment if experiment and experiment.kind == "known" else None


def unsuitable_for_limit(model: Model, options: Options) -> str | None:
    """Why no exact limit exists, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    if known_background(model) is None:
        return "it needs a single count, a signal and a known background. Use --method cls."
    return untestable(model, options)


def unsuitable_for_significance(model: Model, options: Options) -> str | None:
    """Why no exact p-value exists, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    experiment = as_counting(model)
    if experiment is None or experiment.kind not in ("known", "control"):
        return (
            "it needs a single count, a signal, and a known background or a control count. "
            "Use --method auto."
        )
    return untestable(model, options)


def cls_limit(model: Model, options: BandOptions) -> Limit:
    """The s at which P(N ≤ n | s + b) / P(N ≤ n | b) falls to 1 − cl.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    e = _counting(model)
    target = math.log1p(-options.cl)

    def events(n: float) -> float:
        return falls_to(lambda s: log_cls(n, e.background, s), target)

    def curve(top: float, counts: list[float]) -> ClsCurve:
        values = np.linspace(0, 1.15 * top, 41).tolist()
        rows = [
            [math.exp(log_cls(n, e.background, mu * e.signal)) for n in counts] for mu in values
        ]
        return ClsCurve(
            values=tuple(values),
            observed=tuple(row[0] for row in rows),
            expected=tuple(tuple(row[1:]) for row in rows),
        )

    return _limit(model, options, events, curve)


def classical_limit(model: Model, options: BandOptions) -> Limit:
    """The s at which P(N ≤ n | s + b) falls to 1 − cl. A negative one is an empty interval.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    background = _counting(model).background
    target = math.log1p(-options.cl)

    def events(n: float) -> float:
        return falls_to(lambda mean: log_at_most(n, mean), target) - background

    return _limit(model, options, events)


def _limit(
    model: Model,
    options: BandOptions,
    events: Callable[[float], float],
    curve: Callable[[float, list[float]], ClsCurve] | None = None,
) -> Limit:
    e = _counting(model)
    quantiles = BAND_QUANTILES if options.expected else ()
    counts = [e.observed, *(poisson_quantile(q, e.background) for q in quantiles)]
    limits = [events(n) / e.signal for n in counts]
    # The mean s + b is rounded too.
    errors = [ROUNDING * abs(limit) + 1e-16 * e.background / e.signal for limit in limits]
    empty = (
        "The interval is empty: so few events exclude even the background alone. "
        "Use --method exact, or `interval --method feldman-cousins`.",
    )
    return Limit(
        poi=model.poi,
        cl=options.cl,
        limit=limits[0],
        error=errors[0],
        expected=tuple(limits[1:]) or None,
        expected_errors=tuple(errors[1:]) or None,
        expected_from="quantiles of the background count" if quantiles else "",
        cls=curve(max(limits), counts) if curve and quantiles else None,
        notes=empty if limits[0] < 0 else beyond_range(model, limits[0]),
    )


def significance(model: Model, options: SignificanceOptions) -> Significance:
    """P(N ≥ n | b); with a control count m, the binomial test given the total n + m.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    e = _counting(model)

    def log_p(n: float) -> float:
        if e.kind == "known":
            return log_at_least(n, e.background)
        return log_binomial_tail(n, e.control, 1 / (1 + e.tau))

    observed = log_p(e.observed)
    if observed == -math.inf:
        raise NoAnswerError(
            "Events were seen where the background is exactly 0, so Z is infinite. Give the "
            "background an uncertainty, or a control count (--control, --tau)."
        )
    median = log_p(poisson_quantile(0.5, e.signal + e.background))
    return significance_of(
        model,
        observed,
        ROUNDING,
        signed=options.signed,
        q0=max(signed_root(e), 0.0) ** 2,
        expected=max(0.0, z_of_log_tail(median)) if median > -math.inf else None,
        expected_from=f"the median count at {model.poi} = 1",
    )


def signed_root(e: Counting) -> float:
    """√(−2 ln λ(0)), negative for a deficit. With a control count it is Li and Ma's formula.

    Parameters
    ----------
    e
        A count with a known background or a control count.
    """
    pairs = [(e.observed, e.background)]
    if e.kind == "control":
        shared = (e.observed + e.control) / (1 + e.tau)
        pairs = [(e.observed, shared), (e.control, e.tau * shared)]
    t = 2 * sum(log_poisson(n, n) - log_poisson(n, mean) for n, mean in pairs)
    return math.copysign(math.sqrt(max(t, 0.0)), e.observed - e.background)


def _counting(model: Model) -> Counting:
    experiment = as_counting(model)
    assert experiment is not None
    return experiment
