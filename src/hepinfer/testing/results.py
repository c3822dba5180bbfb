"""Checks that a result agrees with itself, and can be stored and shown."""

from __future__ import annotations

import functools
import json
import math

import numpy as np
from scipy.special import ndtri_exp

from hepinfer.results.base import Result, from_dict
from hepinfer.results.coverage import Coverage
from hepinfer.results.evidence import Evidence
from hepinfer.results.gof import GoodnessOfFit
from hepinfer.results.impacts import Impacts
from hepinfer.results.interval import Interval
from hepinfer.results.limit import Limit
from hepinfer.results.sample import Sample
from hepinfer.results.search import Search, Tail
from hepinfer.results.significance import Significance
from hepinfer.results.yields import Yields
from hepinfer.testing.claims import SIGMAS

# Fields that follow from each other by a formula may differ by this much, absolutely or relatively.
_AGREEMENT = 1e-6


def check_result(result: Result) -> None:
    """Check that a ``result`` prints, survives JSON, and has no fields that contradict others."""
    assert result.summary() in str(result), "Its text leaves out its summary"
    stored = json.loads(result.to_json())
    assert from_dict(stored).to_dict() == stored, "The result changed in its JSON"
    for table in result.tables():
        assert all(len(row) == len(table.columns) for row in table.rows), f"{table.title} is ragged"
    _check_fields(result)


def check_plots(result: Result) -> None:
    """Check that every plot of a ``result`` can be drawn."""
    from hepinfer.report.plots import drawings, render

    for drawing in drawings(result):
        render(result, drawing)


def _agree(name: str, value: float, source: str, implied: float, error: float = 0.0) -> None:
    allowed = _AGREEMENT + SIGMAS * error
    assert math.isclose(value, implied, rel_tol=_AGREEMENT, abs_tol=allowed), (
        f"The result contradicts itself: {name} is {value:.6g}, but by {source} it is {implied:.6g}"
    )


def _rising(what: str, values: object) -> None:
    flat = np.ravel(np.asarray(values, dtype=float))
    assert not np.any(flat[1:] < flat[:-1]), f"{what} are not in rising order: {values}"


def _check_tail(name: str, tail: Tail | Significance, sides: int = 1) -> None:
    assert 0 <= tail.p <= 1, f"{name}p is {tail.p}, which is no probability"
    if tail.p > 0:
        _agree(f"{name}log_p", tail.log_p, "p", math.log(tail.p))
    z = -float(ndtri_exp(tail.log_p - math.log(sides)))
    if tail.z == 0:  # a deficit may be reported as no significance
        z = max(z, 0.0)
    _agree(f"{name}z", tail.z, "p", z)


@functools.singledispatch
def _check_fields(result: Result) -> None:
    """The fields of a result type that the kit does not know may be anything."""


@_check_fields.register
def _limit(result: Limit) -> None:
    _rising("The ends of its pieces", result.intervals)
    if result.expected:
        _rising("The expected limits, from −2σ to +2σ,", result.expected)


@_check_fields.register
def _interval(result: Interval) -> None:
    _rising("The ends of its pieces", result.intervals)


@_check_fields.register
def _significance(result: Significance) -> None:
    _check_tail("", result)


@_check_fields.register
def _search(result: Search) -> None:
    _check_tail("global ", result.global_, result.sides)
    if result.local.p > 0:
        ratio = result.global_.p / result.local.p
        _agree("trials_factor", result.trials_factor, "the two p-values", ratio)


@_check_fields.register
def _evidence(result: Evidence) -> None:
    first = result.log_evidence_1
    second = result.log_evidence_0
    if first is None or second is None or result.log_bayes_factor is None:
        return
    errors = (result.error, result.log_evidence_1_error, result.log_evidence_0_error)
    error = math.hypot(*(each or 0.0 for each in errors))
    _agree("ln B10", result.log_bayes_factor, "the two evidences", first - second, error)


@_check_fields.register
def _sample(result: Sample) -> None:
    for name, found in result.parameters.items():
        _rising(f"Low, median and high of {name}", (found.low, found.median, found.high))


@_check_fields.register
def _impacts(result: Impacts) -> None:
    in_quadrature = math.hypot(result.statistical, result.systematic)
    _agree("the total error", result.total, "its two parts", in_quadrature, result.error)


@_check_fields.register
def _yields(result: Yields) -> None:
    for name, channel in result.channels.items():
        for stack in (channel.prefit, channel.postfit):
            by_sample = sum(sample.sum for sample in stack.samples.values())
            _agree(f"the total of {name}", stack.total.sum, "its samples", by_sample)
            _agree(f"the total of {name}", stack.total.sum, "its bins", sum(stack.total.values))


@_check_fields.register
def _gof(result: GoodnessOfFit) -> None:
    assert 0 <= result.p <= 1, f"p is {result.p}, which is no probability"


@_check_fields.register
def _coverage(result: Coverage) -> None:
    least = min(result.minimum, *result.coverage)
    _agree("the least coverage", result.minimum, "the curve", least)
