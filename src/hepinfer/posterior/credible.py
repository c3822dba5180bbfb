"""Credible limits and intervals from any sampler, and limits under several priors."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.stopping import FRESH_RUNS, is_hopeless
from hepinfer.plugin import delegate
from hepinfer.plugin.registry import recommended
from hepinfer.posterior import diagnostics, highest
from hepinfer.posterior.assigning import require_free_poi, with_original_priors, with_priors
from hepinfer.results.interval import Interval
from hepinfer.results.limit import Limit
from hepinfer.results.pieces import from_ends

if TYPE_CHECKING:
    from hepinfer.plugin.bayesian import CredibleIntervalOptions, CredibleLimitOptions
    from hepinfer.results.sample import Sample

CREDIBLE_PRECISION = 0.01
"""The relative error that a credible limit or interval may have, unless a precision is given."""
# Expected limits cost up to six more runs, which are made unasked only up to this size.
_CHEAP_PARAMETERS = 30

Summary = Callable[[Array], tuple[tuple[float, ...], float, float]]
"""From draws to some values, their Monte Carlo error, and the size that error is a share of."""


def limit_under_each_prior(
    model: Model,
    options: CredibleLimitOptions,
    solve: Callable[[Model], Limit],
    add_expected: Callable[[Limit, Model], Limit],
) -> Limit:
    """The limit under the first prior that is asked for, with those under any others beside it.

    Parameters
    ----------
    model, options
        As a `limit` backend gets them.
    solve
        The observed limit of a model that has its priors.
    add_expected
        Adds expected limits to the first limit, given its model. See `with_expected_limits`.
    """
    require_free_poi(model)
    priors = options.prior or (None,)
    models = [with_original_priors(model, one, options.priors, from_zero=True) for one in priors]
    limits = [solve(one) for one in models]
    limits[0] = add_expected(limits[0], models[0])
    if len(limits) == 1:
        return limits[0]
    by_prior: dict[str, tuple[float, float]] = {}
    for number, found in enumerate(limits, 1):
        label = f"{found.prior} ({number})" if found.prior in by_prior else str(found.prior)
        by_prior[label] = (found.limit, found.error)
    notes = tuple(dict.fromkeys(note for found in limits for note in found.notes))
    return replace(limits[0], by_prior=by_prior, notes=notes)


def spans_gaps() -> str:
    """The note on a central interval of a posterior with several modes."""
    return (
        "The posterior has several modes, and a central interval spans the gaps between them. "
        f"--method {recommended('interval', 'gaps')} leaves those out."
    )


def limit_from_sampler(method: str, model: Model, options: CredibleLimitOptions) -> Limit:
    """The upper limit from the draws of any `sample` backend, to ``options.precision``.

    Parameters
    ----------
    method
        The name of a `sample` backend.
    model, options
        As the backend that calls this gets them.
    """
    from hepinfer.posterior.expected import with_expected_limits

    precision = options.precision or CREDIBLE_PRECISION
    solve = functools.partial(_sampled_limit, method, options=options, precision=precision)
    add_expected = functools.partial(
        with_expected_limits,
        solve=functools.partial(solve, precision=3 * precision),
        wanted=options.expected,
        cheap=model.free.sum() <= _CHEAP_PARAMETERS and method == recommended("sample", "speed"),
    )
    return limit_under_each_prior(model, options, solve, add_expected)


def _sampled_limit(
    method: str, model: Model, options: CredibleLimitOptions, precision: float
) -> Limit:
    def estimator(draws: Array) -> tuple[tuple[float, ...], float, float]:
        value, error = diagnostics.quantile(draws, options.cl)
        # A limit that happens to be near 0 is measured against the posterior's width.
        width = float(np.diff(np.quantile(draws, [0.25, 0.75]))[0])
        return (value,), error, abs(value) if draws.min() >= 0 else max(abs(value), width)

    (value,), error, sample = _sampled(method, model, options, estimator, precision)
    return Limit(
        poi=model.poi,
        cl=options.cl,
        limit=value,
        error=error,
        previews=sample.previews,
        prior=sample.prior,
        density=sample.previews[model.poi].density,
        notes=sample.notes,
        diagnostics={
            **sample.diagnostics,
            "tail_ess": float(diagnostics.effective_size(sample.poi_draws <= value)),
        },
    )


def interval_from_sampler(
    method: str, model: Model, options: CredibleIntervalOptions, *, shortest: bool
) -> Interval:
    """The central interval, or the region of highest density, from any `sample` backend.

    Its ends are known to ``options.precision`` times the summed length of its pieces.

    Parameters
    ----------
    method
        The name of a `sample` backend.
    model, options
        As the backend that calls this gets them.
    shortest
        Whether to give the region of highest density.
    """
    require_free_poi(model)
    model = with_priors(model, options.prior, options.priors)
    position = model.index(model.poi)
    cl = options.cl
    bounds = float(model.low[position]), float(model.high[position])

    def estimator(draws: Array) -> tuple[tuple[float, ...], float, float]:
        if shortest and (cuts := highest.valleys(draws)):
            pieces, error = highest.sampled_pieces(draws, cuts, cl, bounds)
            return sum(pieces, ()), error, float(np.diff(pieces).sum())
        if shortest:
            ends, errors = highest.sampled_shortest(draws, cl, *bounds)
        else:
            found = [diagnostics.quantile(draws, p) for p in ((1 - cl) / 2, (1 + cl) / 2)]
            ends, errors = zip(*found, strict=True)
        return ends, max(errors), ends[1] - ends[0]

    precision = options.precision or CREDIBLE_PRECISION
    ends, error, sample = _sampled(method, model, options, estimator, precision)
    notes = sample.notes
    if not shortest and any(ends[0] < cut < ends[1] for cut in highest.valleys(sample.poi_draws)):
        notes = (*notes, spans_gaps())
    return Interval(
        poi=model.poi,
        cl=cl,
        low=ends[0],
        high=ends[-1],
        intervals=from_ends(ends),
        error=error,
        prior=sample.prior,
        density=sample.previews[model.poi].density,
        notes=notes,
        diagnostics={"integration": method, **sample.diagnostics},
    )


def _sampled(
    method: str,
    model: Model,
    options: CredibleLimitOptions | CredibleIntervalOptions,
    estimator: Summary,
    precision: float,
) -> tuple[tuple[float, ...], float, Sample]:
    def goal(draws: Array) -> float:
        _, error, size = estimator(draws)
        return error / (precision * size) if size > 0 else math.inf

    if options.max_draws * (1 - options.cl) < 100:
        raise NoAnswerError(
            f"Too few of {options.max_draws:,} draws lie beyond a level of {options.cl:.10g}. "
            "Lower --cl, or raise --max-draws."
        )
    wanted = 0
    while True:  # a backend that ignores the goal is asked again for more
        sample = delegate(
            "sample", method, model, options, prior=None, priors={}, goal=goal, draws=wanted
        )
        values, error, size = estimator(sample.poi_draws)
        if error <= precision * size and sample.diagnostics["rhat"] < 1.1:
            return values, error, sample
        drawn = max(wanted, sample.poi_draws.size)
        error_ratio = max(goal(sample.poi_draws), math.sqrt(2))  # unmixed chains at least double
        if is_hopeless(drawn, error_ratio, options.max_draws):
            break
        wanted = FRESH_RUNS.next_total(drawn, error_ratio, options.max_draws)
    raise NoAnswerError(
        f"The sampler {method!r} does not converge to a precision of {precision:g} within "
        f"{options.max_draws:,} draws. Raise --max-draws or --precision."
    )
