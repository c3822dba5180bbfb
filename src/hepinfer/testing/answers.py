"""What each kind of result claims, set beside the right answer.

Every function takes the ``result`` last, so that a case can fill in the rest. ``truth`` is the
experiment as it is. ``mistaken`` holds, for each known mistake, the experiment as a method with
that mistake sees it. Slack is for valid approximations, such as asymptotic formulae for a count
of a thousand; where all methods are exact it only allows for their root finders and fits.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri, pdtr

from hepinfer.errors import HepinferError
from hepinfer.plugin import answer, backends
from hepinfer.testing import examples, oracles
from hepinfer.testing.claims import Claim
from hepinfer.testing.oracles import Count, KnownDistribution, Reading

Experiment = Reading | Count
Mistaken = Mapping[str, Experiment]

# The default of limits, which a method that ignores `cl` falls back on.
LIMIT_CL = 0.95
# The same of intervals: ±1σ.
INTERVAL_CL = 0.6827
_BANDS = {"−2σ": -2, "−1σ": -1, "median": 0, "+1σ": 1, "+2σ": 2}
# Toys are spent on the observed limit, so that a band may have a few times its relative error.
_BAND_COARSENESS = 3
# The count of the coverage case has this background, and a signal of one event at mu = 1.
COVERAGE_BACKGROUND = 2.0
# The 95% limit of no events is 3. Below that, every upper limit covers always.
_LEAST_COVERAGE_SPAN = 4.0
# Counts beyond the mean by so many standard deviations add nothing to a coverage.
_COUNT_SIGMAS = 6


def fit(truth: Experiment, mistaken: Mistaken, result: Any) -> Iterator[Claim]:
    """The best value and its error."""
    found = result.parameters[result.poi]
    slack = 0.01 * truth.sigma
    values = {why: other.estimate for why, other in mistaken.items()}
    errors = {why: other.sigma for why, other in mistaken.items()}
    yield Claim("valid", result.valid, 0, True)
    yield Claim("value", found.value, 0, truth.estimate, slack, mistakes=values)
    yield Claim("error", found.error, 0, truth.sigma, slack, mistakes=errors)


def limit(
    truth: Experiment, mistaken: Mistaken, cl: float, slack: float, result: Any
) -> Iterator[Claim]:
    """The limit at ``cl`` and any bands, within the share ``slack``, by CLs or by Neyman."""
    modified = _is_modified(truth, cl, result)
    right = truth.limit(cl, modified)
    mistakes = {why: other.limit(cl, modified) for why, other in mistaken.items()}
    mistakes["is two-sided"] = truth.limit((1 + cl) / 2, modified)
    if cl != LIMIT_CL:
        mistakes["ignores cl"] = truth.limit(LIMIT_CL, modified)
    yield Claim("limit", result.limit, result.error, right, slack * right, mistakes=mistakes)
    yield Claim("cl", result.cl, 0, cl)
    if not result.expected:
        return
    yield Claim("the number of expected limits", len(result.expected), 0, len(_BANDS))
    bands = {z: truth.fluctuated(z).limit(cl, modified) for z in _BANDS.values()}
    errors = result.expected_errors or [result.error] * len(_BANDS)
    for (name, z), found, error in zip(_BANDS.items(), result.expected, errors, strict=True):
        size = max(bands[z], bands[0])
        yield Claim(
            f"the {name} expected limit",
            found,
            error,
            bands[z],
            # The quantiles of a count are whole numbers, which adds to the slack.
            slack=3 * slack * size,
            scale=_BAND_COARSENESS * size,
            mistakes={"lists the bands from +2σ to −2σ": bands[-z]},
        )


def _is_modified(truth: Experiment, cl: float, result: Any) -> bool:
    """Whether a limit is CLs or Bayesian, not Neyman's. If it does not say, the nearer counts."""
    if result.prior is not None or result.cls is not None:
        return True
    found = result.limit
    if result.expected:
        found = float(np.median(result.expected))
        truth = truth.fluctuated(0)
    return bool(found > (truth.limit(cl) + truth.limit(cl, modified=False)) / 2)


def credible_limit(truth: Count, mean: float, sd: float, result: Any) -> Iterator[Claim]:
    """The limit for a prior N(``mean``, ``sd``)."""
    right = truth.credible_limit(LIMIT_CL, mean, sd)
    mistakes = {"ignores the prior": truth.limit(LIMIT_CL)}
    yield Claim("limit", result.limit, result.error, right, 0.01 * right, mistakes=mistakes)


def significance(
    truth: Experiment, mistaken: Mistaken, slack: float, result: Any
) -> Iterator[Claim]:
    """The p-value, within the share ``slack``."""
    right = truth.p_value()
    mistakes = {why: other.p_value() for why, other in mistaken.items()}
    mistakes["is two-sided"] = 2 * right
    yield Claim("p", result.p, result.error, right, slack * right, mistakes=mistakes)


def interval(
    truth: Experiment, mistaken: Mistaken, cl: float, slack: float, result: Any
) -> Iterator[Claim]:
    """The ends of an interval at ``cl`` far from any bound, within ``slack`` standard errors."""
    z = ndtri((1 + cl) / 2)
    length = 2 * z * truth.sigma
    for name, side, found in (("low", -1, result.low), ("high", 1, result.high)):
        mistakes = {why: other.estimate + side * z * other.sigma for why, other in mistaken.items()}
        mistakes["takes one-sided quantiles"] = truth.estimate + side * ndtri(cl) * truth.sigma
        if cl != INTERVAL_CL:
            mistakes["ignores cl"] = truth.estimate + side * truth.sigma
        right = truth.estimate + side * length / 2
        yield Claim(name, found, result.error, right, slack * truth.sigma, length, mistakes)
    yield Claim("cl", result.cl, 0, cl)
    yield Claim("the number of pieces", len(result.intervals), 0, 1)


def mirrored_interval(result: Any) -> Iterator[Claim]:
    """The two pieces of `examples.mirrored`."""
    sigma = math.sqrt(1900) / 600  # the error of the count, over the slope of 100 c² at c = 3
    if len(result.intervals) == 1:
        # A method of one piece may span both solutions, or describe only the one that it found.
        outer = max(-result.low, result.high)
        length = result.high - result.low
        yield Claim("the outer end", outer, result.error, 3 + sigma, 0.6 * sigma, length)
        return
    yield Claim("the number of pieces", len(result.intervals), 0, 2)
    for (low, high), centre in zip(result.intervals, (-3, 3), strict=True):
        for name, found, right in (("low", low, centre - sigma), ("high", high, centre + sigma)):
            label = f"{name} beside {centre}"
            yield Claim(label, found, result.error, right, 0.05 * sigma, 4 * sigma)


def scan(truth: Reading, mistaken: Mapping[str, Reading], result: Any) -> Iterator[Claim]:
    """The parabola of a reading, over at least one standard error on each side."""

    def parabola(reading: Reading, mu: float) -> float:
        return ((mu - reading.estimate) / reading.sigma) ** 2

    (axis,) = result.axes
    for mu, found in zip(axis, result.twice_delta_nll, strict=True):
        mistakes = {why: parabola(other, mu) for why, other in mistaken.items()}
        mistakes["leaves out the factor 2"] = parabola(truth, mu) / 2
        right = parabola(truth, mu)
        yield Claim(f"−2 ln λ at {mu:g}", found, result.error, right, 1e-4, 1.0, mistakes)
    yield Claim("the minimum", result.best[0], 0, truth.estimate, 0.01 * truth.sigma)
    is_wide = (
        min(axis) <= truth.estimate - truth.sigma and max(axis) >= truth.estimate + truth.sigma
    )
    yield Claim("whether the scan spans ±1σ", is_wide, 0, True)


def impacts(offset: Reading, reading: float, result: Any) -> Iterator[Claim]:
    """The impacts of an ``offset``, as fitted, on mu = ``reading`` − offset."""
    found = result.parameters["offset"]
    rows = (
        ("the estimate", result.estimate, reading - offset.estimate),
        ("pull", found.pull, offset.estimate / examples.OFFSET),
        ("constraint", found.constraint, offset.sigma / examples.OFFSET),
        ("the post-fit impact upwards", found.postfit_up, -offset.sigma),
        ("the post-fit impact downwards", found.postfit_down, offset.sigma),
        ("the pre-fit impact upwards", found.prefit_up, -examples.OFFSET),
        ("the pre-fit impact downwards", found.prefit_down, examples.OFFSET),
        ("statistical error", result.statistical, 1.0),
        ("total error", result.total, math.hypot(1, offset.sigma)),
    )
    for name, value, right in rows:
        mistakes = {"has the wrong sign": -right}
        yield Claim(name, value, result.error, right, 1e-3, 1.0, mistakes)


def sample(
    truth: KnownDistribution, mistaken: Mapping[str, KnownDistribution], result: Any
) -> Iterator[Claim]:
    """The posterior's mean, width and quantiles, in the summary and in the draws."""
    found = result.parameters[result.poi]
    means = {why: other.mean for why, other in mistaken.items()}
    widths = {why: other.sd for why, other in mistaken.items()}
    yield Claim("mean", found.mean, found.error, truth.mean, 0, truth.sd, means)
    # Widths and quantiles report no error, so it is taken from the effective number of draws.
    # That of the tails may be a few times less than the mean needs.
    error = truth.sd / math.sqrt(min(found.ess, found.ess_tail))
    scale = 2 * truth.sd
    yield Claim("sd", found.sd, error, truth.sd, 0, scale, widths)
    quantiles = {"low": found.low, "median": found.median, "high": found.high}
    for (name, value), right in zip(quantiles.items(), truth.quantiles, strict=True):
        # The 84% quantile of the most skewed case has twice the error of the mean.
        yield Claim(name, value, 2 * error, right, 0, 2 * scale)
    if result.draws is not None:
        draws = result.posterior[result.poi]
        yield Claim("the mean of the draws", draws.mean(), error, truth.mean, 0, scale)
        yield Claim("the sd of the draws", draws.std(), error, truth.sd, 0, scale)
    yield Claim("R-hat", found.rhat, 0, 1, 0.02)


def evidence(right: float, mistaken: Mapping[str, float], result: Any) -> Iterator[Claim]:
    """ln B10, which should be ``right``. An approximation without an error gets more slack."""
    mistakes = {
        **mistaken,
        "has the wrong sign, as of B01": -right,
        "takes logarithms to base 10": right / math.log(10),
        "reports 2 ln B10": 2 * right,
    }
    slack = 0.2 if result.error is None else 1e-3
    yield Claim("ln B10", result.log_bayes_factor, result.error or 0, right, slack, 1.0, mistakes)


def search(peak: float, result: Any) -> Iterator[Claim]:
    """The position and the two significances of the spectrum's excess at ``peak``."""
    observed, signal, background = examples.spectrum_counts(peak)
    z = (observed - background) @ signal / math.sqrt(background @ signal**2)
    stale = {"ignores replaced data": examples.PEAK}
    yield Claim("mass", result.mass, 0, peak, 0.05, mistakes=stale)
    yield Claim("local z", result.local.z, 0, z, 0.03)
    local = float(ndtr(-result.local.z))
    right = oracles.global_p(result.local.z)
    yield Claim("local p", result.local.p, result.local.error, local, 0.1 * local)
    mistakes = {"reports the local p-value as global": local, "is two-sided": 2 * right}
    found = result.global_
    yield Claim("global p", found.p, found.error or 0, right, 0.1 * right, mistakes=mistakes)


def predicted_line(result: Any) -> Iterator[Claim]:
    """The line and its uncertainties at both ends."""
    (series,) = result.series
    mean, covariance = oracles.line_posterior()
    for i in (0, -1):
        x = result.inputs["x"][i]
        row = np.array([1, x])
        sd = math.sqrt(row @ covariance @ row)
        error = series.error[i] if series.error else 0
        slack = 0.02 * sd
        yield Claim(f"mean at {x:g}", series.mean[i], error, row @ mean, slack, sd)
        yield Claim(f"its sd at {x:g}", series.curve_sd[i], error, sd, slack, sd)
        if series.sd:
            name = f"the sd of new data at {x:g}"
            mistakes = {"leaves out the noise": sd, "ignores the curve's uncertainty": 1.0}
            yield Claim(name, series.sd[i], error, math.hypot(1, sd), slack, sd, mistakes)


def predicted_count(
    rate: KnownDistribution, mistaken: Mapping[str, KnownDistribution], result: Any
) -> Iterator[Claim]:
    """A Poisson count whose ``rate`` has this posterior."""
    means = {why: other.mean for why, other in mistaken.items()}
    sd = math.sqrt(rate.mean + rate.sd**2)
    plug_in = {"ignores the uncertainty of the rate": math.sqrt(rate.mean)}
    yield Claim("mean", result.mean, result.error, rate.mean, 1e-3, mistakes=means)
    yield Claim("sd", result.sd, 2 * result.error, sd, 1e-3, 2 * rate.mean, plug_in)


def yields(truth: Count, mistaken: Mistaken, result: Any) -> Iterator[Claim]:
    """The yields of one count, whose signal starts at one event."""
    (channel,) = result.channels.values()
    before = channel.prefit
    after = channel.postfit
    signals = {why: other.estimate for why, other in mistaken.items()}
    signal = after.samples["signal"]
    background = after.samples["background"]
    yield Claim("pre-fit total", before.total.sum, 0, truth.background + 1, 1e-6)
    yield Claim("post-fit signal", signal.sum, 0, truth.estimate, 0.01, mistakes=signals)
    yield Claim("the signal's error", signal.sum_error, 0, truth.sigma, 0.3)
    yield Claim("post-fit background", background.sum, 0, truth.background, 0.01)
    yield Claim("the background's error", background.sum_error, 0, truth.error, 0.3)
    yield Claim("post-fit total", after.total.sum, 0, truth.observed, 0.01)
    uncorrelated = {"ignores correlations": math.hypot(truth.sigma, truth.error)}
    error = math.sqrt(truth.observed)
    yield Claim("the total's error", after.total.sum_error, 0, error, 0.3, mistakes=uncorrelated)
    yield Claim("the observed count", sum(channel.observed), 0, truth.observed)


def gof(counts: list[float], expected: float, result: Any) -> Iterator[Claim]:
    """The fit of ``counts`` that each have the mean ``expected``, beside one bin that is fitted."""
    deviance = 2 * sum(n * math.log(n / expected) - n + expected for n in counts)
    right = chdtrc(len(counts), deviance)
    mistakes = {
        "counts fitted parameters as degrees of freedom": chdtrc(len(counts) + 1, deviance),
        "takes the lower tail": 1 - right,
    }
    yield Claim("deviance", result.statistic, 0, deviance, 1e-4)
    yield Claim("p", result.p, result.error, right, 0.025 * right, mistakes=mistakes)
    yield Claim("dof", result.dof, 0, len(counts))


def coverage(cl: float | None, result: Any) -> Iterator[Claim]:
    """The coverage at ``cl``, by a sum over what the tested method makes of every count."""
    if cl is not None:
        yield Claim("cl", result.cl, 0, cl)
    is_wide = max(result.values) >= _LEAST_COVERAGE_SPAN
    yield Claim(f"whether the true values reach {_LEAST_COVERAGE_SPAN:g}", is_wide, 0, True)
    mistakes = {"always covers": 1.0, "reports the nominal level": result.cl}
    for mu, found, error in zip(result.values, result.coverage, result.errors, strict=True):
        right = _summed_coverage(result, mu)
        yield Claim(f"coverage at {mu:g}", found, error, right, 5e-3, 1.0, mistakes)
    # The least coverage lies at a jump, so either side of it will do.
    sides = [_summed_coverage(result, result.minimum_at * (1 + step)) for step in (-1e-6, 1e-6)]
    right = min(sides, key=lambda side: abs(side - result.minimum))
    yield Claim("least coverage", result.minimum, result.error, right, 5e-3, 1.0, mistakes)


def _summed_coverage(result: Any, mu: float) -> float:
    mean = mu + COVERAGE_BACKGROUND
    counts = np.arange(math.ceil(mean + _COUNT_SIGMAS * math.sqrt(mean)))
    probabilities = np.diff(pdtr(counts, mean), prepend=0.0)
    covered = 0.0
    for count, probability in zip(counts.tolist(), probabilities, strict=True):
        pieces = _allowed(result.question, result.tested, result.cl, count)
        if any(low <= mu <= high for low, high in pieces):
            covered += probability
    return covered


@functools.cache
def _allowed(question: str, method: str, cl: float, count: int) -> Any:
    """The pieces that the tested method accepts for one count; none if it gives no answer."""
    options: dict[str, Any] = {"cl": cl}
    if "expected" in backends(question)[method].options.model_fields:
        options["expected"] = False
    try:
        found = answer(
            question, examples.counts([count], [1], [COVERAGE_BACKGROUND]), method, **options
        )
    except HepinferError:
        return ()
    return found.intervals or ((-math.inf, found.limit),)


def compare(truth: Count, result: Any) -> Iterator[Claim]:
    """Every limit and significance in the table."""
    has_limit = any(entry.question == "limit" for entry in result.entries)
    yield Claim("whether it has a limit", has_limit, 0, True)
    rights = {"limit": truth.limit(LIMIT_CL), "significance": -ndtri(truth.p_value())}
    for entry in result.entries:
        if entry.question in rights:
            right = rights[entry.question]
            name = f"{entry.question} by {entry.method}"
            yield Claim(name, entry.value, entry.error or 0, right, 0.02 * right)
