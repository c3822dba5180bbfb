"""The kit checks a backend of a question that it does not know."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from hepinfer.errors import NoAnswerError
from hepinfer.plugin import Backend, Options, Question
from hepinfer.plugin.registry import registry
from hepinfer.results.base import Result
from hepinfer.testing import Case, Claim, check_backend, examples

FIRST_SEEN = {}


@dataclass(frozen=True, kw_only=True)
class Total(Result):
    kind = "total"

    total: float
    error: float


def total(model, options):
    """The sum of the observed data, with as much noise as the precision allows."""
    right = float(model.observed.parts[0].sum())
    error = (options.precision or 0.01) * abs(right)
    return Total(total=np.random.default_rng(options.seed).normal(right, error), error=error)


def overconfident(model, options):
    found = total(model, options)
    return Total(total=found.total, error=found.error / 100)


def stale(model, options):
    return total(FIRST_SEEN.setdefault(model.names, model), options)


def stale_if_asimov(model, options):
    return total(two_bins() if "Asimov" in model.data_label else model, options)


def unseeded(model, options):
    return total(model, options.model_copy(update={"seed": None}))


def doubled(model, options):
    found = total(model, options)
    return Total(total=2 * found.total, error=found.error)


def refusing(model, options):
    raise NoAnswerError("Too hard.")


def two_bins():
    return examples.counts([30, 12], [1, 1], [20, 10])


CASE = Case("two bins", two_bins, lambda result: [Claim("total", result.total, result.error, 42)])


@pytest.fixture
def check(monkeypatch, install):
    question = Question(name="total", api_version=1, summary="The sum.", default_method="sum")
    assert registry().found  # loaded before the question is added, as it has no plugin
    monkeypatch.setitem(registry().questions, "total", question)

    def checked(run, options=Options, **arguments):
        backend = Backend(
            name="sum", question="total", api_version=1, summary="Adds.", run=run, options=options
        )
        return check_backend(*install(backend), **arguments)

    return checked


def test_a_right_backend_passes(check):
    assert check(total) == ["gaussian", "counting", "line", "spectrum"]
    assert check(total, cases=[CASE], models={"own": two_bins()}) == ["two bins", "own"]


@pytest.mark.parametrize(
    ("run", "arguments", "complaint"),
    [
        (overconfident, {}, "from one seed and .* from another"),
        (stale, {}, "ignored replaced data"),
        (stale_if_asimov, {"cases": [CASE]}, "labelled 'pre-fit Asimov'"),
        (unseeded, {}, "same seed"),
        (doubled, {"cases": [CASE]}, "total is .* should be 42"),
        (refusing, {"cases": [CASE]}, "It refused: Too hard"),
    ],
)
def test_a_wrong_backend_is_rejected(check, run, arguments, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check(run, **arguments)


def test_an_answer_may_need_no_data(check):
    def constant(model, options):
        return Total(total=math.pi, error=0.0)

    assert check(constant, models={"own": two_bins()}, reads_data=False) == ["own"]


def test_an_option_needs_help(check):
    class Unexplained(Options):
        weight: float = 1.0

    with pytest.raises(AssertionError, match="'weight' has no docstring"):
        check(total, Unexplained)


def test_an_unknown_case_is_named():
    with pytest.raises(AssertionError, match="no case 'countin'"):
        check_backend("limit", "exact", only="countin")
