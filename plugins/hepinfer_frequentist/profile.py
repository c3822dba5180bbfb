"""Profile-likelihood intervals."""

from __future__ import annotations

import math

from hepinfer.fitting.profile import Piece, Profile, find_crossing, regions
from hepinfer.model.model import Model
from hepinfer.normal import log_tail, sigmas
from hepinfer.plugin import IntervalOptions, Options
from hepinfer.results import Interval
from hepinfer_frequentist.asymptotic import asimov_profile, crossing_error
from hepinfer_frequentist.hypothesis import interval_of, no_asimov


def interval(model: Model, options: IntervalOptions) -> Interval:
    """The values whose −2 ln λ stays below the χ² quantile of Wilks's theorem, as in MINOS.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    profile = Profile(model)
    return _interval(profile, options, profile.pieces(sigmas(options.cl) ** 2))


def unsuitable(model: Model, options: Options) -> str | None:
    """Why the large-sample form of the unified interval does not apply, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    return no_asimov(model)


def unified(model: Model, options: IntervalOptions) -> Interval:
    """Feldman and Cousins's interval for a Gaussian estimate near a bound.

    With the true value ``a`` standard deviations from a bound, the tail towards the bound begins
    at √t if t ≤ a², and at (t + a²)/2a otherwise.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    profile = Profile(model)
    z = sigmas(options.cl)
    bounds = profile.bounds
    near = {
        bound: asimov_profile(model, profile.fit(bound).x[0])
        for bound in bounds
        if math.isfinite(bound) and profile.t(bound) < 100 * z * z
    }

    def tail(value: float, bound: float) -> float:
        t = profile.t(value)
        a = math.sqrt(near[bound].t(value)) if bound in near else math.inf
        if t <= a * a:
            return math.exp(log_tail(math.sqrt(t)))
        return math.exp(log_tail((t + a * a) / (2 * a))) if a else 0.0

    def excess(value: float) -> float:
        p = 1.0 if value == profile.estimate else sum(tail(value, bound) for bound in bounds)
        return 1 - options.cl - p

    def end(origin: float, stop: float) -> float:
        step = math.copysign(z * profile.width, stop - origin)
        return find_crossing(excess, origin, step, stop, model.poi)

    pieces = regions(profile.landmarks(z * z), bounds, lambda value: excess(value) < 0, end)
    return _interval(profile, options, pieces)


def _interval(profile: Profile, options: IntervalOptions, pieces: list[Piece]) -> Interval:
    errors = [
        crossing_error(high - low, profile.t(end))
        for low, high in pieces
        for end in {low, high} - set(profile.bounds)
    ]
    return interval_of(profile, options.cl, pieces, max(errors, default=0.0))
