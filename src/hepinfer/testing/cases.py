"""For each question, models with the right answers that every method must reproduce.

A case that ``follows`` another has the same model with replaced data, and often with another
level, another prior or a fixed parameter too.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from hepinfer.api.loading import load
from hepinfer.model.model import Model
from hepinfer.model.priors_parsing import parse_prior
from hepinfer.testing import answers, examples, oracles
from hepinfer.testing.answers import INTERVAL_CL, LIMIT_CL
from hepinfer.testing.claims import Case, Claim
from hepinfer.testing.examples import OFFSET, SIGMA
from hepinfer.testing.oracles import Count, Reading

_STALE = "ignores replaced data"
_NO_NUISANCE = "ignores the nuisance parameter"
_NO_PRIOR = "ignores the prior"

# Counts large enough for all schools to agree within a few percent.
_COUNT = Count(1080, 1000)
# An uncertainty larger than the count's own, so that leaving it out shows.
_UNCERTAIN = Count(1080, 1000, 40)
# The Asimov data of a smaller signal for tests, and of one far from 0 for estimates.
_FEWER = Count(1060, 1000)
_MORE = Count(1170, 1000)
# Readings near the bound at 0, where the schools differ, and far from it, where they agree.
_NEAR = Reading(1.5, SIGMA)
_FAR = Reading(6 * SIGMA, SIGMA)
# The offset is fixed away from its best value, so that fitting it shows.
_FIXED_OFFSET = 0.5
_FIXED_NEAR = Reading(2.0, 1.0)
_FIXED_FAR = Reading(9.0, 1.0)
# A level that is the default of neither limits nor intervals.
_OTHER_CL = 0.9
# The line's priors are wide, so that its best fit agrees with its posterior.
_SLOPE = oracles.slope()
# Mean and width of a Gaussian prior that is about as narrow as the likelihood, and off its peak.
_SIGNAL_PRIOR = (30.0, 25.0)
# The same for the line.
_SLOPE_PRIOR = (0.1, 0.2)


def no_claims(result: Any) -> tuple[Claim, ...]:
    """The claims of a ``result`` whose right answer is unknown."""
    return ()


def _gaussian_prior(mean: float, sd: float) -> dict[str, str]:
    return {"prior": f"gaussian:{mean}:{sd}"}


def _replaced(build: Callable[[Any], Model], original: Any, other: Any) -> Model:
    """The model of the ``original`` data, with the ``other`` data in its place."""
    return build(original).with_data(build(other).observed)


def _count(count: Count) -> Model:
    return examples.counts([count.observed], [1.0], [count.background])


def _fixed(original: Reading, truth: Reading) -> Model:
    def build(reading: float) -> Model:
        return examples.gaussian(reading).with_parameters(fix={"offset": _FIXED_OFFSET})

    return _replaced(build, original.estimate, truth.estimate + _FIXED_OFFSET)


def _misread(original: Reading, truth: Reading) -> dict[str, Reading]:
    """What mistakes make of the model of `_fixed`."""
    return {
        _STALE: Reading(original.estimate - _FIXED_OFFSET, 1.0),
        "fits a fixed parameter": Reading(truth.estimate + _FIXED_OFFSET, SIGMA),
    }


def _without_offset(reading: Reading) -> dict[str, Reading]:
    return {_NO_NUISANCE: Reading(reading.estimate, 1.0)}


def _no_background(count: int) -> Model:
    """Its posterior is a gamma distribution, which is skewed and bounded."""
    return examples.counts([count], [1], [1e-9])


def _uniform(model: Callable[[], Model], high: float) -> Model:
    return model().with_spec(priors=(parse_prior(f"uniform:0:{high}", ("mu",)),))


_counting = partial(_count, _COUNT)
_fewer = partial(_replaced, _count, _COUNT, _FEWER)
_more = partial(_replaced, _count, _COUNT, _MORE)
_uncertain = partial(
    load,
    observed=_UNCERTAIN.observed,
    background=_UNCERTAIN.background,
    background_error=_UNCERTAIN.error,
)
_near = partial(examples.gaussian, _NEAR.estimate)
_far = partial(examples.gaussian, _FAR.estimate)
_fixed_near = partial(_fixed, _NEAR, _FIXED_NEAR)
_fixed_far = partial(_fixed, _FAR, _FIXED_FAR)
_two_events = partial(_no_background, 2)
_six_events = partial(_replaced, _no_background, 2, 6)
_asimov_case = partial(Case, "asimov", follows="counting")
_fixed_case = partial(Case, "fixed", follows="gaussian")
_prior_case = partial(Case, "prior", needs="prior")


def _fit() -> tuple[Case, ...]:
    pulled = partial(answers.fit, oracles.slope(*_SLOPE_PRIOR), {_NO_PRIOR: _SLOPE})
    return (
        Case("gaussian", _far, partial(answers.fit, _FAR, _without_offset(_FAR))),
        Case("counting", _counting, partial(answers.fit, _COUNT, {})),
        Case("line", examples.line, partial(answers.fit, _SLOPE, {})),
        _asimov_case(_more, partial(answers.fit, _MORE, {_STALE: _COUNT})),
        _fixed_case(_fixed_far, partial(answers.fit, _FIXED_FAR, _misread(_FAR, _FIXED_FAR))),
        _prior_case(examples.line, pulled, _gaussian_prior(*_SLOPE_PRIOR)),
    )


def _limit() -> tuple[Case, ...]:
    other_cl = {"cl": _OTHER_CL}
    pulled = partial(answers.credible_limit, _COUNT, *_SIGNAL_PRIOR)
    return (
        Case(
            "gaussian",
            _near,
            partial(answers.limit, _NEAR, _without_offset(_NEAR), _OTHER_CL, 1e-3),
            other_cl,
        ),
        Case("counting", _counting, partial(answers.limit, _COUNT, {}, LIMIT_CL, 0.01)),
        Case(
            "uncertain",
            _uncertain,
            partial(answers.limit, _UNCERTAIN, {_NO_NUISANCE: _COUNT}, LIMIT_CL, 0.01),
        ),
        _asimov_case(
            _fewer, partial(answers.limit, _FEWER, {_STALE: _COUNT}, _OTHER_CL, 0.01), other_cl
        ),
        _fixed_case(
            _fixed_near,
            partial(answers.limit, _FIXED_NEAR, _misread(_NEAR, _FIXED_NEAR), LIMIT_CL, 1e-3),
        ),
        _prior_case(_counting, pulled, _gaussian_prior(*_SIGNAL_PRIOR)),
    )


def _significance() -> tuple[Case, ...]:
    return (
        Case("gaussian", _near, partial(answers.significance, _NEAR, _without_offset(_NEAR), 1e-4)),
        Case("counting", _counting, partial(answers.significance, _COUNT, {}, 0.05)),
        Case(
            "uncertain",
            _uncertain,
            partial(answers.significance, _UNCERTAIN, {_NO_NUISANCE: _COUNT}, 0.05),
        ),
        _asimov_case(_fewer, partial(answers.significance, _FEWER, {_STALE: _COUNT}, 0.05)),
        _fixed_case(
            _fixed_near,
            partial(answers.significance, _FIXED_NEAR, _misread(_NEAR, _FIXED_NEAR), 1e-4),
        ),
    )


def _interval() -> tuple[Case, ...]:
    other_cl = {"cl": _OTHER_CL}
    fixed = partial(answers.interval, _FIXED_FAR, _misread(_FAR, _FIXED_FAR), INTERVAL_CL, 1e-3)
    pulled = partial(
        answers.interval, oracles.slope(*_SLOPE_PRIOR), {_NO_PRIOR: _SLOPE}, INTERVAL_CL, 0.01
    )
    return (
        Case(
            "gaussian",
            _far,
            partial(answers.interval, _FAR, _without_offset(_FAR), INTERVAL_CL, 1e-3),
        ),
        Case("counting", _counting, partial(answers.interval, _COUNT, {}, INTERVAL_CL, 0.08)),
        Case(
            "line", examples.line, partial(answers.interval, _SLOPE, {}, _OTHER_CL, 0.01), other_cl
        ),
        Case("mirrored", examples.mirrored, answers.mirrored_interval),
        _asimov_case(
            _more, partial(answers.interval, _MORE, {_STALE: _COUNT}, _OTHER_CL, 0.08), other_cl
        ),
        _fixed_case(_fixed_far, fixed),
        _prior_case(examples.line, pulled, _gaussian_prior(*_SLOPE_PRIOR)),
    )


def _sample() -> tuple[Case, ...]:
    misread = {why: oracles.normal(other) for why, other in _misread(_FAR, _FIXED_FAR).items()}
    no_offset = {_NO_NUISANCE: oracles.normal(Reading(_FAR.estimate, 1.0))}
    flat = oracles.gamma(3)
    return (
        Case("gaussian", _far, partial(answers.sample, oracles.normal(_FAR), no_offset)),
        Case("counting", _two_events, partial(answers.sample, flat, {})),
        Case("line", examples.line, partial(answers.sample, oracles.normal(_SLOPE), {})),
        _asimov_case(_six_events, partial(answers.sample, oracles.gamma(7), {_STALE: flat})),
        _fixed_case(_fixed_far, partial(answers.sample, oracles.normal(_FIXED_FAR), misread)),
        _prior_case(
            _two_events,
            partial(answers.sample, oracles.gamma(4, 0.5), {_NO_PRIOR: flat}),
            {"prior": "gamma:2:1"},
        ),
    )


def _evidence() -> tuple[Case, ...]:
    def claims(truth: answers.Experiment, mistaken: answers.Mistaken, high: float) -> Any:
        wrong = {why: other.log_bayes_factor(high) for why, other in mistaken.items()}
        return partial(answers.evidence, truth.log_bayes_factor(high), wrong)

    # Here the option overrides the model's own prior, which is three times as wide.
    wrong = {_STALE: _COUNT.log_bayes_factor(300), _NO_PRIOR: _MORE.log_bayes_factor(900)}
    overridden = partial(answers.evidence, _MORE.log_bayes_factor(300), wrong)
    fixed = claims(_FIXED_NEAR, _misread(_NEAR, _FIXED_NEAR), 8)
    return (
        Case("gaussian", partial(_uniform, _near, 8), claims(_NEAR, _without_offset(_NEAR), 8)),
        Case("counting", partial(_uniform, _counting, 300), claims(_COUNT, {}, 300)),
        Case("line", examples.line, partial(answers.evidence, oracles.line_log_bayes_factor(), {})),
        _asimov_case(
            partial(_uniform, _more, 900), overridden, {"prior": "uniform:0:300"}, needs="prior"
        ),
        _fixed_case(partial(_uniform, _fixed_near, 8), fixed),
    )


def _search() -> tuple[Case, ...]:
    other_peak = 31.0
    moved = partial(_replaced, examples.spectrum, examples.PEAK, other_peak)
    return (
        Case("spectrum", examples.spectrum, partial(answers.search, examples.PEAK)),
        Case("moved", moved, partial(answers.search, other_peak), follows="spectrum"),
    )


def _predict() -> tuple[Case, ...]:
    flat = oracles.gamma(3)
    return (
        Case("line", examples.line, answers.predicted_line),
        Case("counting", _two_events, partial(answers.predicted_count, flat, {})),
        _asimov_case(
            _six_events, partial(answers.predicted_count, oracles.gamma(7), {_STALE: flat})
        ),
        _prior_case(
            _two_events,
            partial(answers.predicted_count, oracles.gamma(4, 0.5), {_NO_PRIOR: flat}),
            {"prior": "gamma:2:1"},
        ),
    )


def _scan() -> tuple[Case, ...]:
    return (
        Case("gaussian", _far, partial(answers.scan, _FAR, _without_offset(_FAR))),
        _fixed_case(_fixed_far, partial(answers.scan, _FIXED_FAR, _misread(_FAR, _FIXED_FAR))),
    )


def _impacts() -> tuple[Case, ...]:
    # A control reading with unit noise pulls and constrains the offset.
    control = 1.25
    variance = 1 / (1 + OFFSET**-2)
    pulled = Reading(variance * control, math.sqrt(variance))
    controlled = partial(_replaced, partial(examples.gaussian, _FAR.estimate), 0.0, control)
    return (
        Case("gaussian", _far, partial(answers.impacts, Reading(0.0, OFFSET), _FAR.estimate)),
        Case(
            "pulled",
            controlled,
            partial(answers.impacts, pulled, _FAR.estimate),
            follows="gaussian",
        ),
    )


def _yields() -> tuple[Case, ...]:
    return (
        Case("counting", _counting, partial(answers.yields, _COUNT, {})),
        Case("uncertain", _uncertain, partial(answers.yields, _UNCERTAIN, {})),
        _asimov_case(_more, partial(answers.yields, _MORE, {_STALE: _COUNT})),
    )


def _gof() -> tuple[Case, ...]:
    expected = 1000.0
    good: list[float] = [1030, 970]
    poor: list[float] = [1055, 960]

    def build(counts: list[float]) -> Model:
        return examples.counts([2 * expected, *counts], [1, 0, 0], [expected] * 3)

    return (
        Case("three bins", partial(build, good), partial(answers.gof, good, expected)),
        Case(
            "poor fit",
            partial(_replaced, build, good, poor),
            partial(answers.gof, poor, expected),
            follows="three bins",
        ),
    )


def _coverage() -> tuple[Case, ...]:
    model = partial(examples.counts, [3], [1], [answers.COVERAGE_BACKGROUND])
    # A low level, so that a coverage of 1 is far off.
    cl = 0.7
    return (
        Case("counting", model, partial(answers.coverage, None)),
        Case("level", model, partial(answers.coverage, cl), {"cl": cl}, "counting", "cl"),
    )


CASES: dict[str, tuple[Case, ...]] = {
    "fit": _fit(),
    "limit": _limit(),
    "significance": _significance(),
    "interval": _interval(),
    "sample": _sample(),
    "evidence": _evidence(),
    "search": _search(),
    "predict": _predict(),
    "scan": _scan(),
    "impacts": _impacts(),
    "yields": _yields(),
    "gof": _gof(),
    "coverage": _coverage(),
    "compare": (Case("counting", _counting, partial(answers.compare, _COUNT)),),
}

GENERAL_CASES = (
    Case("gaussian", _near, no_claims),
    Case("counting", _counting, no_claims),
    Case("line", examples.line, no_claims),
    Case("spectrum", examples.spectrum, no_claims),
)
"""The models for a question that the kit does not know."""
