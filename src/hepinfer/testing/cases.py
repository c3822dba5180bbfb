"""For each question, models with the right answers that every method must reproduce."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, gammainc, ndtr, ndtri, pdtr

from hepinfer.formats.loading import load
from hepinfer.model.model import Model
from hepinfer.model.priors import parse_prior
from hepinfer.testing import examples
from hepinfer.testing.examples import OFFSET, SIGMA


class Claim(NamedTuple):
    """A number from a result, its reported error, and the right value.

    ``slack`` is what valid methods may differ by, such as asymptotic and exact ones.
    """

    name: str
    value: float
    error: float
    right: float
    slack: float = 0.0


@dataclass(frozen=True)
class Case:
    """A model, the options to ask with, and what to make of the result."""

    name: str
    model: Callable[[], Model]
    claims: Callable[[Any], Iterator[Claim]]
    options: Mapping[str, Any] = field(default_factory=dict)


# A count large enough for all schools to agree within a few percent.
_N = 1080.0
_B = 1000.0
_NEAR = 1.5
_FAR = 6 * SIGMA
_counting = partial(examples.counts, [_N], [1.0], [_B])
_B_ERROR = 15.0
_uncertain = partial(load, observed=_N, background=_B, background_error=_B_ERROR)
_near = partial(examples.gaussian, _NEAR)
_far = partial(examples.gaussian, _FAR)
_DESIGN = np.stack([np.ones_like(examples.LINE_X), examples.LINE_X], axis=1)
# The posterior of intercept and slope. Its priors are wide, so that the best fit agrees with it.
_COVARIANCE = np.linalg.inv(_DESIGN.T @ _DESIGN + np.eye(2) / examples.LINE_PRIOR**2)
_MEAN = _COVARIANCE @ _DESIGN.T @ examples.LINE_Y
_SLOPE = _MEAN[1], math.sqrt(_COVARIANCE[1, 1])


def _fit(value: float, error: float, result: Any) -> Iterator[Claim]:
    found = result.parameters[result.poi]
    yield Claim("valid", result.valid, 0, True)
    yield Claim("value", found.value, 0, value, 0.01 * error)
    yield Claim("error", found.error, 0, error, 0.01 * error)


def _gaussian_limit(result: Any) -> Iterator[Claim]:
    # Here CLs and a flat prior give the same limit.
    cls, classical = (_NEAR - SIGMA * ndtri(0.1 * p) for p in (ndtr(_NEAR / SIGMA), 1))
    modified = result.prior is not None or result.cls is not None
    right = cls if modified or result.limit > (cls + classical) / 2 else classical
    yield Claim("limit", result.limit, result.error, right, 1e-3)
    yield Claim("cl", result.cl, 0, 0.9)
    if result.expected and right == cls:
        error = result.expected_errors[2] if result.expected_errors else result.error
        yield Claim("median expected", result.expected[2], error, SIGMA * ndtri(0.95), 1e-2)


def _at_most(count: float, signal: float, error: float) -> float:
    """The probability of at most ``count`` events, averaged over a Gaussian background."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)
    return float(np.average(pdtr(count, signal + _B + error * nodes), weights=weights))


def _cls_limit(error: float) -> float:
    return brentq(lambda s: _at_most(_N, s, error) / _at_most(_N, 0, error) - 0.05, 0, _N)


def _counting_limit(error: float, result: Any) -> Iterator[Claim]:
    right = _cls_limit(error)
    yield Claim("limit", result.limit, result.error, right, 0.01 * right)


def _significance(p: float, slack: float, result: Any) -> Iterator[Claim]:
    yield Claim("p", result.p, result.error, p, slack * p)
    yield Claim("z from p", result.z, 0, -ndtri(result.p), 1e-6)
    yield Claim("log_p from p", result.log_p, 0, math.log(result.p), 1e-6)


def _interval(centre: float, sigma: float, slack: float, result: Any) -> Iterator[Claim]:
    yield Claim("low", result.low, result.error, centre - sigma, slack * sigma)
    yield Claim("high", result.high, result.error, centre + sigma, slack * sigma)


def _mirrored_interval(result: Any) -> Iterator[Claim]:
    sigma = math.sqrt(1900) / 600
    if len(result.intervals) == 1:
        # A method of one piece may span both solutions, or describe only the one that it found.
        outer = max(-result.low, result.high)
        yield Claim("the outer end", outer, result.error, 3 + sigma, 0.6 * sigma)
        return
    yield Claim("the number of pieces", len(result.intervals), 0, 2)
    for (low, high), centre in zip(result.intervals, (-3, 3), strict=True):
        yield Claim(f"low beside {centre}", low, result.error, centre - sigma, 0.05 * sigma)
        yield Claim(f"high beside {centre}", high, result.error, centre + sigma, 0.05 * sigma)


def _scan(result: Any) -> Iterator[Claim]:
    for mu, found in zip(result.axes[0], result.twice_delta_nll, strict=True):
        yield Claim(f"−2 ln λ at {mu:g}", found, result.error, ((mu - _FAR) / SIGMA) ** 2, 1e-4)


def _impacts(result: Any) -> Iterator[Claim]:
    offset = result.parameters["offset"]
    yield Claim("pull", offset.pull, 0, 0, 1e-3)
    yield Claim("impact", offset.postfit_up, result.error, -OFFSET, 1e-3)
    yield Claim("statistical error", result.statistical, result.error, 1, 1e-3)
    yield Claim("total error", result.total, result.error, SIGMA, 1e-3)


def _sample(mean: float, sd: float, result: Any) -> Iterator[Claim]:
    found = result.parameters[result.poi]
    yield Claim("mean", found.mean, found.error, mean)
    yield Claim("sd", found.sd, sd / math.sqrt(min(found.ess, found.ess_tail)), sd)
    yield Claim("R-hat", found.rhat, 0, 1, 0.02)


def _uniform(model: Callable[[], Model], high: float) -> Model:
    return model().with_spec(priors=(parse_prior(f"uniform:0:{high}", ("mu",)),))


def _evidence(right: float, result: Any) -> Iterator[Claim]:
    approximate = result.error is None
    yield Claim(
        "ln B10", result.log_bayes_factor, result.error or 0, right, 0.2 * approximate + 1e-3
    )


def _gaussian_evidence(high: float) -> float:
    inside = ndtr((high - _NEAR) / SIGMA) - ndtr(-_NEAR / SIGMA)
    return math.log(inside * SIGMA * math.sqrt(2 * math.pi) / high) + (_NEAR / SIGMA) ** 2 / 2


def _counting_evidence(high: float) -> float:
    inside = gammainc(_N + 1, _B + high) - gammainc(_N + 1, _B)
    return math.log(inside / high) - (_N * math.log(_B) - _B - math.lgamma(_N + 1))


def _line_evidence() -> float:
    """Savage and Dickey: the prior over the posterior density of the slope, at 0."""
    mean, sd = _SLOPE
    return math.log(sd / examples.LINE_PRIOR) + (mean / sd) ** 2 / 2


def _search(result: Any) -> Iterator[Claim]:
    observed, signal, background = examples.spectrum_counts()
    z = (observed - background) @ signal / math.sqrt(background @ signal**2)
    yield Claim("mass", result.mass, 0, examples.PEAK, 0.05)
    yield Claim("local z", result.local.z, 0, z, 0.03)
    # Rice's formula. The excess is large enough for it to hold within a few percent.
    length = np.ptp(examples.MASSES) / (math.sqrt(2) * examples.PEAK_WIDTH)
    right = ndtr(-result.local.z) + length / (2 * math.pi) * math.exp(-(result.local.z**2) / 2)
    yield Claim("global p", result.global_.p, result.global_.error or 0, right, 0.1 * right)


def _predicted_line(result: Any) -> Iterator[Claim]:
    (series,) = result.series
    x = np.array(result.inputs["x"])
    for i in (0, -1):
        row = np.array([1, x[i]])
        sd = math.sqrt(row @ _COVARIANCE @ row)
        error = series.error[i] if series.error else 0
        yield Claim(f"mean at {x[i]:g}", series.mean[i], error, row @ _MEAN, 0.02 * sd)
        yield Claim(f"its sd at {x[i]:g}", series.curve_sd[i], error, sd, 0.02 * sd)


def _predicted_count(result: Any) -> Iterator[Claim]:
    # The posterior of the rate is Gamma(3), so the count is negative binomial.
    yield Claim("mean", result.mean, result.error, 3, 1e-3)
    yield Claim("sd", result.sd, 2 * result.error, math.sqrt(6), 1e-3)


def _yields(result: Any) -> Iterator[Claim]:
    channel = result.channels["counts"]
    yield Claim("pre-fit total", channel.prefit.total.sum, 0, _B + 1, 1e-6)
    yield Claim("post-fit total", channel.postfit.total.sum, 0, _N, 0.01)
    yield Claim("its error", channel.postfit.total.sum_error, 0, math.sqrt(_N), 0.3)


def _gof(result: Any) -> Iterator[Claim]:
    deviance = 2 * (1030 * math.log(1.03) + 970 * math.log(0.97))
    yield Claim("deviance", result.statistic, 0, deviance, 1e-4)
    yield Claim("p", result.p, result.error, chdtrc(2, deviance), 0.01)


def _coverage(result: Any) -> Iterator[Claim]:
    yield Claim("least coverage", min(result.minimum, result.cl), result.error, result.cl, 5e-3)


def _compare(result: Any) -> Iterator[Claim]:
    limits = [entry for entry in result.entries if entry.question == "limit"]
    yield Claim("some limit", bool(limits), 0, True)
    for entry in limits:
        name = f"limit by {entry.method}"
        yield Claim(name, entry.value, entry.error, _cls_limit(0), 0.02 * _cls_limit(0))


_two = partial(examples.counts, [2], [1], [1e-9])
_three_bins = partial(examples.counts, [2 * _B, 1030, 970], [1, 0, 0], [_B] * 3)

CASES = {
    "fit": (
        Case("gaussian", _far, partial(_fit, _FAR, SIGMA)),
        Case("counting", _counting, partial(_fit, _N - _B, math.sqrt(_N))),
        Case("line", examples.line, partial(_fit, *_SLOPE)),
    ),
    "limit": (
        Case("gaussian", _near, _gaussian_limit, {"cl": 0.9}),
        Case("counting", _counting, partial(_counting_limit, 0)),
        Case("uncertain", _uncertain, partial(_counting_limit, _B_ERROR)),
    ),
    "significance": (
        Case("gaussian", _near, partial(_significance, ndtr(-_NEAR / SIGMA), 1e-4)),
        Case("counting", _counting, partial(_significance, 1 - _at_most(_N - 1, 0, 0), 0.05)),
        Case(
            "uncertain", _uncertain, partial(_significance, 1 - _at_most(_N - 1, 0, _B_ERROR), 0.05)
        ),
    ),
    "interval": (
        Case("gaussian", _far, partial(_interval, _FAR, SIGMA, 1e-3)),
        Case("counting", _counting, partial(_interval, _N - _B, math.sqrt(_N), 0.08)),
        Case("line", examples.line, partial(_interval, *_SLOPE, 0.01)),
        Case("mirrored", examples.mirrored, _mirrored_interval),
    ),
    "sample": (
        Case("gaussian", _far, partial(_sample, _FAR, SIGMA)),
        # Without a background the posterior is a gamma distribution, which is skewed and bounded.
        Case("counting", _two, partial(_sample, 3, 3**0.5)),
        Case("line", examples.line, partial(_sample, *_SLOPE)),
    ),
    "evidence": (
        Case("gaussian", partial(_uniform, _near, 8), partial(_evidence, _gaussian_evidence(8))),
        Case(
            "counting",
            partial(_uniform, _counting, 300),
            partial(_evidence, _counting_evidence(300)),
        ),
        Case("line", examples.line, partial(_evidence, _line_evidence())),
    ),
    "search": (Case("spectrum", examples.spectrum, _search),),
    "predict": (
        Case("line", examples.line, _predicted_line),
        Case("counting", _two, _predicted_count),
    ),
    "scan": (Case("gaussian", _far, _scan),),
    "impacts": (Case("gaussian", _far, _impacts),),
    "yields": (Case("counting", _counting, _yields),),
    "gof": (Case("three bins", _three_bins, _gof),),
    "coverage": (Case("counting", partial(examples.counts, [3], [1], [2]), _coverage),),
    "compare": (Case("counting", _counting, _compare),),
}
