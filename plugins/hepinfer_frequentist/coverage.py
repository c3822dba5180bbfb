"""The frequentist coverage of any limit or interval method, asked through the registry."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hepinfer.errors import HepinferError, InputError, NoAnswerError, nearest
from hepinfer.fitting.profile import Profile
from hepinfer.model.counting import Counting
from hepinfer.model.model import Data, Model
from hepinfer.numerics import Array, log_poisson, poisson_quantile
from hepinfer.parallel import Runner
from hepinfer.plugin import answer, backends
from hepinfer.results import Coverage, Pieces
from hepinfer.toys import Batch, Proposal, Toys
from hepinfer_frequentist.exact import known_background
from hepinfer_frequentist.options import CoverageOptions
from hepinfer_frequentist.toys import point_at

# The default error of a coverage from toys; halving it takes four times as many.
PRECISION = 0.015
# The probability of the counts that an exact sum leaves out, which is reported as its error.
_NEGLECTED = 1e-9
# Each count costs one answer of the tested method, so with more than this toys are cheaper.
_MAX_COUNTS = 3000
# The default method, by the question and by whether a prior is given.
_DEFAULTS = {
    ("limit", False): "cls",
    ("limit", True): "bayes",
    ("interval", False): "auto",
    ("interval", True): "central",
}
# Toys inside toys need little precision: their noise averages out of the coverage.
_INNER_PRECISION = 0.03
# Each toy is a whole answer of the method, so a first round holds few.
_FIRST_TOYS = 200
# Small batches spread even that round over many workers.
_BATCH_SIZE = 10


@dataclass(frozen=True)
class StudiedMethod:
    """The method that is tested, with its options."""

    question: str
    method: str
    given: dict[str, Any]

    @classmethod
    def of(cls, options: CoverageOptions) -> StudiedMethod:
        """The method that the options name. Its name alone can settle the question.

        Parameters
        ----------
        options
            The question's options.
        """
        question = options.of
        if "of" not in options.model_fields_set and options.using not in (None, *backends("limit")):
            question = "interval"
        method = options.using or _DEFAULTS[question, options.prior is not None]
        known = backends(question)
        if method not in known:
            every = known if "of" in options.model_fields_set else [*backends("limit"), *known]
            raise InputError(f"There is no method {method!r} to test. {nearest(method, every)}")
        given = options.model_dump(include={"cl", "prior"}, exclude_none=True)
        if "expected" in known[method].options.model_fields:
            given["expected"] = False
        return cls(question, method, given)

    def ask(self, model: Model, **more: Any) -> Any:
        """The method's result.

        Parameters
        ----------
        model
            The model to ask about.
        **more
            Further options of the method.
        """
        return answer(self.question, model, self.method, **self.given, **more)

    def allowed(self, model: Model, data: Data, **more: Any) -> Pieces:
        """The pieces that the method accepts for one data set; none if it gives no answer.

        Parameters
        ----------
        model, data
            The model, and the data set that replaces its own.
        **more
            Further options of the method.
        """
        try:
            result = self.ask(model.with_data(data, "toy"), **more)
        except HepinferError:
            return ()
        return result.intervals or ((-math.inf, result.limit),)


def _contains(pieces: Array, values: Array) -> Array:
    """Whether each value lies in one of the ``pieces``, which have shape (n, 2)."""
    inside: Array = (pieces[:, :1] <= values) & (values <= pieces[:, 1:])
    return inside.sum(axis=0) > 0


def coverage(model: Model, options: CoverageOptions) -> Coverage:
    """Summed over all counts for a known background; else from weighted toys.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    subject = StudiedMethod.of(options)
    profile = Profile(model)
    try:  # so that bad options are refused, and not counted as misses
        cl = subject.ask(model, seed=options.seed).cl
    except NoAnswerError:
        cl = backends(subject.question)[subject.method].options(**subject.given).cl  # type: ignore[attr-defined]
    span = _span(profile, options)
    experiment = None if options.toys else known_background(model)
    counts = None
    if experiment and span[0] * experiment.signal + experiment.background >= 0:
        counts = _likely_counts(experiment, span)
    if experiment and counts is not None and len(counts) <= _MAX_COUNTS:
        values = np.linspace(*span, options.points or 201)
        with Runner(options, model, "Coverage") as runner:
            curve = _summed(runner, subject, experiment, counts, values)
    else:
        values = np.linspace(*span, options.points or 11)
        curve = _sampled(subject, profile, values, options)
    least = int(np.argmin(curve.coverage))
    notes = [f"The method gave no answer for {curve.failed} data sets, which count as misses."]
    return Coverage(
        poi=model.poi,
        question=subject.question,
        tested=subject.method,
        cl=cl,
        minimum=float(curve.coverage[least]),
        minimum_at=float(curve.values[least]),
        error=float(curve.errors[least]),
        values=tuple(values.tolist()),
        coverage=tuple(curve.coverage[: len(values)].tolist()),
        errors=tuple(curve.errors[: len(values)].tolist()),
        reason=curve.how,
        notes=tuple(notes) if curve.failed else (),
        diagnostics={"unanswered": curve.failed},
    )


@dataclass(frozen=True)
class _Curve:
    """Coverage at the values asked for, and then at any others where it may be least."""

    values: Array
    coverage: Array
    errors: Array
    failed: int
    how: str


def _span(profile: Profile, options: CoverageOptions) -> tuple[float, float]:
    low = profile.model.low[profile.index]
    high = profile.model.high[profile.index]
    if options.span is None:
        return profile.crossing(9, -1), profile.crossing(16, +1)
    start, stop = options.span
    if not (math.isfinite(stop - start) and low <= start <= stop <= high):
        raise InputError(
            f"--span must be finite, rising, and within the range of {profile.name!r}, "
            f"[{low:g}, {high:g}]. Change it, or widen the range with --range."
        )
    return start, stop


def _likely_counts(experiment: Counting, span: tuple[float, float]) -> range:
    least, most = (experiment.background + experiment.signal * value for value in span)
    first = poisson_quantile(_NEGLECTED / 2, least)
    return range(int(first), int(poisson_quantile(1 - _NEGLECTED / 2, most)) + 1)


def _summed(
    runner: Runner, subject: StudiedMethod, experiment: Counting, counts: range, grid: Array
) -> _Curve:
    outputs = runner.map(_pieces_of_count, [(subject, n) for n in counts])
    allowed = [np.reshape(output["pieces"], (-1, 2)) for output in outputs]
    ends = np.concatenate(allowed)
    # Coverage is least just outside the end of some count's interval.
    edges = (ends + np.array([-1e-9, 1e-9]) * np.abs(ends)).ravel()
    values = np.concatenate([grid, edges[(edges > grid[0]) & (edges < grid[-1])]])
    means = experiment.background + experiment.signal * values
    covered = np.zeros(len(values))
    for n, pieces in zip(counts, allowed, strict=True):
        inside = _contains(pieces, values)
        mean = means[inside]
        covered[inside] += np.exp(log_poisson(n, mean))
    how = "a count over a known background can be summed exactly"
    errors = np.full(len(values), _NEGLECTED)
    failed = sum(not len(pieces) for pieces in allowed)
    return _Curve(values, np.minimum(covered, 1.0), errors, failed, how)


def _pieces_of_count(model: Model, task: Any, rng: np.random.Generator) -> dict[str, Any]:
    subject, n = task
    data = Data((np.full((1, 1), float(n)),), model.observed.auxiliary)
    return {"pieces": np.array(subject.allowed(model, data, seed=int(rng.integers(2**31))))}


def _sampled(
    subject: StudiedMethod, profile: Profile, values: Array, options: CoverageOptions
) -> _Curve:
    """Each toy is answered once, and weighted to every true value."""
    points = np.array([point_at(profile, value) for value in values.tolist()])
    # The two ends have neighbours on one side only, so they need more toys of their own.
    task = (subject, Proposal(np.vstack([points, points[[0, -1]]])), points, values)

    def error_ratio(sample: Batch) -> float:
        _, errors = _weighted_coverage(sample)
        return math.sqrt(np.mean(errors**2)) / (options.precision or PRECISION)

    first = options.toys or _FIRST_TOYS
    budget = options.toys or math.inf
    with Toys(options, profile.model, "Coverage", batch_size=_BATCH_SIZE) as toys:
        sample = toys.until_precise(_answer_toys, task, error_ratio, first=first, budget=budget)
    how = f"of {toys.counts['toys']} toys, with the nuisance parameters at their conditional fits"
    return _Curve(values, *_weighted_coverage(sample), int(sample["failed"].sum()), how)


def _weighted_coverage(sample: Batch) -> tuple[Array, Array]:
    """The weighted share of the toys that cover each true value, and its error."""
    inside = sample["inside"]
    weights = special.softmax(np.maximum(sample["weight"], -1e300), axis=0)
    covered = np.minimum((weights * inside).sum(axis=0), 1.0)
    # With no miss at all, the error is still that of one toy.
    variance = (weights**2 * (inside - covered) ** 2).sum(axis=0)
    return covered, np.sqrt(variance + (weights**2).sum(axis=0) ** 2)


def _answer_toys(model: Model, task: Any, size: int, rng: np.random.Generator) -> dict[str, Any]:
    subject, proposal, points, values = task
    _, data = proposal.draw(model, size, rng)
    allowed = [
        subject.allowed(
            model, data.take(slice(k, k + 1)), seed=int(seed), precision=_INNER_PRECISION, workers=1
        )
        for k, seed in enumerate(rng.integers(2**31, size=size))
    ]
    return {
        "inside": np.array([_contains(np.reshape(pieces, (-1, 2)), values) for pieces in allowed]),
        "failed": sum(not pieces for pieces in allowed),
        "weight": proposal.log_weights(model, data, points).T,
    }
