"""Chooses between the large-sample formulae and toys, and says why."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting import branch
from hepinfer.fitting.profile import Profile
from hepinfer.model.model import Model
from hepinfer.normal import sigmas
from hepinfer.numerics import Array
from hepinfer.plugin import IntervalOptions, Options
from hepinfer.toys import Toys, fit_cost
from hepinfer_frequentist import criterion, profile_shape
from hepinfer_frequentist.asymptotic import AsymptoticCls, asimov_profile, discovery_root
from hepinfer_frequentist.floating import check_position, signal_only
from hepinfer_frequentist.hypothesis import no_asimov, no_toys, tested_range
from hepinfer_frequentist.options import BandOptions, SignificanceOptions
from hepinfer_frequentist.toys import point_at

# The change of the signed root that is tolerated. It moves a limit by about 2.5%.
_ALLOWED = 0.06
# In microseconds of `fit_cost`. The default asks less precision of a model whose fits cost more.
_SMALL = 10
_LARGE = 200  # 5000 fits a second
# In σ. Beyond this, toys of a large model that are aimed at the data no longer reach them.
_FAR = 20.0
# The significance at which the formula of a limit is checked: about where CLs+b lies at 95% CL.
_LIMIT_Z = 1.5
_MOST_SEARCHED = 2  # free parameters of the signal, such as a mass and a width, in a large model
_CLEARLY_NEGATIVE = 3.0  # in σ
_CLEAR_OF_EDGE = 5.0  # in σ; no trial toy gets so far
_AT_EDGE = "the best fit is at the edge of the possible"
_NO_ASIMOV = "the model defines no expected data, which the large-sample formula is checked on"


@dataclass(frozen=True)
class Choice:
    """A method and the reason for it; for toys, the ``precision`` that the default asks for.

    ``best`` is the best fit, at which nuisance parameters can be held for a second answer.
    """

    method: str
    reason: str
    measures: dict[str, float] = field(default_factory=dict)
    precision: float | None = None
    best: Array | None = None

    @property
    def few_events(self) -> bool:
        """Whether outcomes may tie with the data often enough to matter."""
        return self.measures.get("effective_events", 0.0) < criterion.ENOUGH_EVENTS


@dataclass(frozen=True)
class Verdict:
    """Whether the formulae hold, in words and numbers."""

    holds: bool
    reason: str
    measures: dict[str, float]


def judge(asimov: Profile, points: Sequence[Array], z: float, options: Options) -> Verdict:
    """Judge a test at ``z`` standard deviations, for toys drawn at each of ``points``.

    Parameters
    ----------
    asimov
        The profile of the Asimov data of the hypothesis.
    points
        Parameter points at which trial toys are compared with the formula.
    z
        The significance at which the formula must hold.
    options
        The seed and the workers.
    """
    try:
        return _measure(asimov, points, z, options)
    except NoAnswerError:
        return Verdict(False, "the likelihood is too far from a parabola to check a formula", {})


def _measure(asimov: Profile, points: Sequence[Array], z: float, options: Options) -> Verdict:
    model = asimov.model
    start = asimov.estimate
    if model.discrete:
        reason = "the profile is an envelope of several functions, for which no formula is exact"
        return Verdict(False, reason, {"effective_events": _events(_of_one_function(asimov))[1]})
    if (twin := criterion.confusable(asimov, z)) is not None:
        reason = f"the data can take {asimov.name} = {start:.3g} for {twin:.3g}"
        return Verdict(False, reason, {"effective_events": _events(asimov)[1]})
    value, events = _events(asimov)
    measures = {"effective_events": events}
    count = f"{events:.3g} effective events" if events < 1e6 else "over a million effective events"
    if events < criterion.ENOUGH_EVENTS:
        needed = f"{criterion.ENOUGH_EVENTS:g}"
        return Verdict(False, f"the test rests on {count}; formulae need {needed}", measures)
    curvature = criterion.curvature(asimov, value)
    measures["curvature"] = curvature
    if curvature > criterion.MAX_CURVATURE:
        reason = f"the nuisance parameters act nonlinearly (by {curvature:.0%} over 2σ)"
        return Verdict(False, reason, measures)
    unbounded = tested_range(model, signed=True)
    if _is_undefined_below_zero(unbounded, asimov):
        if asimov.t(0.0) < _CLEAR_OF_EDGE**2:
            return Verdict(False, _AT_EDGE, measures)
        unbounded = tested_range(model)
    with Toys(options, unbounded, "Checking the formula") as toys:
        worst = 0.0
        for x in points:
            worst = max(worst, criterion.departure(toys, x, z, _ALLOWED).at(z))
            measures["departure"] = worst
            if math.isinf(worst):
                return Verdict(False, _AT_EDGE, measures)
            if worst > _ALLOWED:
                reason = f"trial toys depart from the formula by {worst:.2g}σ, over {_ALLOWED}σ"
                return Verdict(False, reason, measures)
    reason = f"the test rests on {count}, and trial toys follow the formula to {worst:.1g}σ"
    return Verdict(True, reason, measures)


def _of_one_function(asimov: Profile) -> Profile:
    """The profile of the Asimov data of an envelope's best fit, with only its functions."""
    x = asimov.best.x[0]
    return asimov_profile(branch(asimov.model, x), x)


def _is_undefined_below_zero(unbounded: Model, asimov: Profile) -> bool:
    """Whether the parameter has no negative values, as under a square root."""
    if asimov.name not in unbounded.nonlinear:
        return False
    points = asimov.best.x.repeat(2, axis=0)
    points[:, asimov.index] = [0.0, -1e-9 * asimov.width]
    at_zero, below = unbounded.log_likelihood(points, asimov.data)
    return bool(np.isfinite(at_zero) and not np.isfinite(below))


def _events(asimov: Profile) -> tuple[float, float]:
    """The hypothesis 2σ away, on the side that has more room, and the events behind that test."""
    start = asimov.estimate
    own = asimov.own_valley
    stop = own.high if own.high - start >= start - own.low else own.low
    value = asimov.crossing_between(start, stop, 4.0)
    return value, criterion.effective_events(asimov.model, asimov.best.x[0], asimov.fit(value).x[0])


def _by_size(model: Model, small: float, medium: float, large: float) -> float:
    """A precision that is quick to reach for a model of this size."""
    cost = fit_cost(model)
    if cost < _SMALL:
        return small
    return medium if cost < _LARGE else large


def _is_beyond_toys(profile: Profile, verdict: Verdict) -> bool:
    """Whether a large model with many events has a signal so clear that toys without it fail."""
    plenty = verdict.measures.get("effective_events", 0) >= criterion.ENOUGH_EVENTS
    large = fit_cost(profile.model) >= _LARGE
    return not verdict.holds and plenty and large and profile.t(0.0) > _FAR**2


def _without_toys(method: str, shape: profile_shape.ProfileShape) -> Choice:
    """The formula ``method`` for a model that gives no toys, unless the profile rules it out."""
    if shape.fault is None:
        reason = f"the model gives no toys, and {profile_shape.REGULAR}"
        return Choice(method, reason, shape.measures)
    raise NoAnswerError(
        f"The large-sample formula does not hold: {shape.fault}. Give the model a `simulate` "
        f"function, so that toys can be run, or use a Bayesian method. --method {method} gives "
        "the formula's value regardless."
    )


def _check_sign(model: Model, positive: Profile) -> None:
    """Refuse a one-sided test of a coefficient that the data clearly put below 0."""
    is_coefficient = model.parameters[positive.index].measured or (
        model.spec.formulas and model.poi in model.nonlinear
    )
    if not is_coefficient or model.low[positive.index] >= 0:
        return
    either = Profile(model)
    gain = 2 * float(positive.best.nll[0] - either.best.nll[0])
    if either.estimate < 0 and gain > _CLEARLY_NEGATIVE**2:
        raise NoAnswerError(
            f"The data prefer {model.poi} = {either.estimate:.3g} to any positive value by "
            f"{math.sqrt(gain):.1f}σ, and this test looks only above 0. Use `interval`, or say "
            f"that negative values are ruled out (--range {model.poi}=0:inf)."
        )


def limit(model: Model, options: BandOptions) -> Choice:
    """The method for a CLs limit.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    profile = Profile(tested_range(model))
    _check_sign(model, profile)
    if no_toys(model):
        if no_asimov(model):
            raise InputError(
                "The model defines no expected data and no toys, and a CLs limit needs one. Give "
                "it an `expected` or a `simulate` function, or use --method bayes."
            )
        return _without_toys("asymptotic", profile_shape.judge(profile, "limit"))
    precision = _by_size(model, 0.005, 0.01, 0.02)
    if no_asimov(model):
        return Choice("toys", _NO_ASIMOV, {}, precision, profile.best.x[0])
    if math.isinf(profile.t(0.0)):
        reason = "the data cannot occur without a signal"
        return Choice("toys", reason, {}, precision, profile.best.x[0])
    formula = AsymptoticCls(profile)
    observed = formula.limit(options.cl, formula.expected_limit(options.cl, 0))
    points = [point_at(profile, observed), formula.null]
    verdict = judge(formula.asimov, points, _LIMIT_Z, options)
    if verdict.holds and profile.name in model.nonlinear:  # the signal has lookalikes of its own
        verdict = judge(asimov_profile(profile.model, points[0]), points[:1], _LIMIT_Z, options)
    if _is_beyond_toys(profile, verdict):  # CLb is 1, so only the signal's side of the test counts
        verdict = judge(
            asimov_profile(profile.model, profile.best.x[0]), points[:1], _LIMIT_Z, options
        )
    if verdict.holds:
        return Choice("asymptotic", verdict.reason, verdict.measures, best=profile.best.x[0])
    measures = {**verdict.measures, "asymptotic_limit": observed}
    return Choice("toys", verdict.reason, measures, precision, profile.best.x[0])


def _with_free_shape(names: list[str], z: float) -> Choice:
    """For a large model whose toys would each need a search over all of these parameters."""
    if z > _FAR:
        reason = f"toys of so free a shape do not reach {z:.0f}σ, so Z is only indicative"
        return Choice("asymptotic", reason)
    raise NoAnswerError(
        f"{', '.join(names)} are free and have no effect without a signal, so the local Z of "
        f"{z:.2f} is no p-value, and toys would take very long. Hold the shape (--fix), and use "
        "`search` for the mass. --method asymptotic gives the local Z, and toys the global."
    )


def significance(model: Model, options: SignificanceOptions) -> Choice:
    """The method for the p-value of no signal.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    profile = Profile(tested_range(model, signed=options.signed))
    if not options.signed:
        _check_sign(model, profile)
    z = discovery_root(profile)
    if z * z <= 1e-6 and not options.signed:
        return Choice("asymptotic", "the data show no excess, so Z is 0 by any method")
    if no_toys(model):
        return _without_toys("asymptotic", profile_shape.judge(profile, "significance"))
    # An error in Z is this share of p, roughly.
    precision = min(0.25, _by_size(model, 0.01, 0.015, 0.025) * (max(z, 0.0) + 0.8))
    if no_asimov(model):
        return Choice("toys", _NO_ASIMOV, {}, precision, profile.best.x[0])
    if fit_cost(model) >= _LARGE and len(searched := signal_only(profile)) > _MOST_SEARCHED:
        return _with_free_shape(searched, z)
    null = profile.fit(0.0).x[0]
    verdict = judge(asimov_profile(profile.model, null), [null], z, options)
    if _is_beyond_toys(profile, verdict):
        reason = f"toys of so large a model do not reach {z:.0f}σ, so Z is only indicative"
        return Choice("asymptotic", reason, verdict.measures)
    if verdict.holds:
        return Choice("asymptotic", verdict.reason, verdict.measures, best=profile.best.x[0])
    return Choice("toys", verdict.reason, verdict.measures, precision, profile.best.x[0])


def interval(model: Model, options: IntervalOptions) -> Choice:
    """The method for a two-sided interval.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    profile = Profile(model)
    z = sigmas(options.cl)
    check_position(profile)
    precision = _by_size(model, 0.015, 0.025, 0.04)
    if no_toys(model):
        return _without_toys("profile", profile_shape.judge(profile, "interval", z))
    if no_asimov(model):
        shape = profile_shape.judge(profile, "interval", z)
        if shape.fault is None:
            reason = f"the model defines no expected data, and {profile_shape.REGULAR}"
            return Choice("profile", reason, shape.measures)
        return Choice("feldman-cousins", shape.fault, shape.measures, precision, profile.best.x[0])
    low = model.low[profile.index]
    high = model.high[profile.index]
    # Each piece is judged by its own toys, the best one last.
    bottoms = sorted(profile.landmarks((z + 1) ** 2)[::2], key=profile.t, reverse=True)
    for bottom in bottoms:
        x = profile.best.x[0] if bottom == profile.estimate else profile.fit(bottom).x[0]
        verdict = judge(asimov_profile(model, x), [x], z, options)
        if not verdict.holds:
            best = profile.best.x[0]
            return Choice("feldman-cousins", verdict.reason, verdict.measures, precision, best)
    # A bound changes the threshold of the true values within z of it.
    if any(math.isfinite(end) and profile.t(float(end)) < 4 * z * z for end in (low, high)):
        reason = f"a bound is near, {verdict.reason}"
        return Choice("asymptotic", reason, verdict.measures, best=profile.best.x[0])
    return Choice("profile", verdict.reason, verdict.measures, best=profile.best.x[0])
