"""Credible limits and intervals from any sampler, and limits under several priors."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array
from hepinfer.plugin import delegate
from hepinfer.plugin.registry import recommended
from hepinfer.posterior import diagnostics, highest
from hepinfer.posterior.assigning import with_priors
from hepinfer.results.interval import Interval
from hepinfer.results.limit import Limit
from hepinfer.results.pieces import from_ends

if TYPE_CHECKING:
    from hepinfer.plugin.bayesian import CredibleIntervalOptions, CredibleLimitOptions
    from hepinfer.results.sample import Sample

PRECISION = 0.01
_CHEAP_PARAMETERS = 30


Estimator = Callable[[Array], tuple[tuple[float, ...], float, float]]
"""From draws to some values, their Monte Carlo error, and the size that error is a share of."""


def prepared(model: Model, options: CredibleLimitOptions) -> list[Model]:
    """The model under each prior for which a limit is wanted."""
    require_free_poi(model)
    priors = options.prior or (None,)
    return [with_priors(model, prior, options.priors, from_zero=True) for prior in priors]


def require_free_poi(model: Model) -> None:
    """Refuse a question about a parameter that is held."""
    if not model.free[model.index(model.poi)]:
        raise InputError(f"Parameter {model.poi!r} is fixed. Free it, or choose another (--poi).")


def compared(limits: list[Limit]) -> Limit:
    """The first limit, with those under the other priors beside it."""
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
    """The upper limit from the draws of any `sample` backend, to ``options.precision``."""
    from hepinfer.posterior.expected import with_bands

    models = prepared(model, options)
    precision = options.precision or PRECISION
    limits = [_sampled_limit(method, one, options, precision) for one in models]
    cheap = model.free.sum() <= _CHEAP_PARAMETERS and method == recommended("sample", "speed")
    rough = functools.partial(_sampled_limit, method, options=options, precision=3 * precision)
    limits[0] = with_bands(limits[0], models[0], rough, options.expected, cheap=cheap)
    return compared(limits)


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
            ends, errors = _shortest(draws, cl, *bounds)
        else:
            found = [diagnostics.quantile(draws, p) for p in ((1 - cl) / 2, (1 + cl) / 2)]
            ends, errors = zip(*found, strict=True)
        return ends, max(errors), ends[1] - ends[0]

    precision = options.precision or PRECISION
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
    estimator: Estimator,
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
    while wanted <= options.max_draws:  # a backend that ignores the goal is asked again for more
        sample = delegate(
            "sample", method, model, options, prior=None, priors={}, goal=goal, draws=wanted
        )
        values, error, size = estimator(sample.poi_draws)
        if error <= precision * size and sample.diagnostics["rhat"] < 1.1:
            return values, error, sample
        growth = min(max(1.2 * goal(sample.poi_draws) ** 2, 2), 30)
        wanted = math.ceil(max(wanted, sample.poi_draws.size) * growth)
    raise NoAnswerError(
        f"The sampler {method!r} does not converge to a precision of {precision:g} within "
        f"{options.max_draws:,} draws. Raise --max-draws or --precision."
    )


def _shortest(
    draws: Array, cl: float, low: float, high: float
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The ends of the shortest interval, and their errors from resampling stretches of chains."""
    if diagnostics.effective_size(draws) * min(cl, 1 - cl) < highest.MIN_TAIL_DRAWS:
        return (float(draws.min()), float(draws.max())), (math.inf,)
    grid = np.unique(np.quantile(draws, np.linspace(0, 1, min(round(200 / (1 - cl)), 20_000))))
    pieces = np.array_split(draws.ravel(), 64)
    below = np.array([np.sort(piece).searchsorted(grid, "right") / len(piece) for piece in pieces])
    weights = np.random.default_rng(0).multinomial(64, np.full(64, 1 / 64), 100) / 64
    ends = [_narrowest(grid, cdf, cl, low, high) for cdf in (below.mean(axis=0), *weights @ below)]
    return ends[0], tuple(np.std(ends[1:], axis=0).tolist())


def _narrowest(grid: Array, cdf: Array, cl: float, low: float, high: float) -> tuple[float, float]:
    # The length is flat at its minimum, where noise would decide; so a cubic is fitted to it.
    p = np.linspace(0, 1 - cl, 201)
    lengths = np.interp(p + cl, cdf, grid) - np.interp(p, cdf, grid)
    best = int(np.argmin(lengths))
    reach = max(round(0.7 * min(best, 200 - best)), 8)
    near = p[max(best - reach, 0) : best + reach + 1]
    fitted = np.polynomial.Polynomial.fit(near, lengths[max(best - reach, 0) :][: len(near)], 3)
    fine = np.linspace(near[0], near[-1], 401)
    below = fine[np.argmin(fitted(fine))]
    first, last = np.interp([below, below + cl], cdf, grid).tolist()
    return (
        float(low) if below == 0 and low > -math.inf else first,
        float(high) if below == p[-1] and high < math.inf else last,
    )
