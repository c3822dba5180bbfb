"""A regression as plain data, and with other data in place of the observed."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hepinfer.errors import InputError
from hepinfer.fitting.starts import with_starts
from hepinfer.formats.analysis.context import Context
from hepinfer.formats.analysis.regression import default_parameters, describe
from hepinfer.formats.analysis.regression_schema import RegressionSection
from hepinfer.model.regression.base import Regression
from hepinfer.model.specification import Specification

KINDS = {
    "errors": (30, {"column": "y", "distribution": "gaussian", "error": "n"}),
    "noise": (30, {"column": "y", "distribution": "gaussian"}),
    "correlated": (30, {"column": "y", "distribution": "gaussian", "covariance": np.eye(30) + 1}),
    "counts": (30, {"column": "k", "distribution": "poisson", "exposure": "n"}),
    "trials": (30, {"column": "k", "distribution": "binomial", "trials": "n"}),
    "classes": (30, {"column": "k", "distribution": "categorical"}),
    "long table": (50_000, {"column": "k > 0", "distribution": "bernoulli"}),
}


def described(kind, folder):
    rows, response = KINDS[kind]
    rng = np.random.default_rng(1)
    x = rng.normal(size=rows)
    data = {"x": x, "y": rng.normal(x), "k": rng.integers(3, size=rows), "n": np.full(rows, 5)}
    keys = {"data": data, "response": response, "features": ["x"]}
    return describe(RegressionSection.model_validate(keys), Context(folder))


def starting_parameters(description, given):
    defaults = default_parameters(description, Context(Path()))
    parameters = tuple(
        replace(p, start=given[p.name], start_is_guess=False) if p.name in given else p
        for p in defaults
    )
    return with_starts(Specification(parameters, regressions=(description,))).parameters


@pytest.mark.parametrize("kind", KINDS)
def test_other_data_leave_nothing_of_the_old(kind, tmp_path):
    description = described(kind, tmp_path)
    term = description.term()
    assert description.names == term.names
    x = np.array([[parameter.start for parameter in starting_parameters(description, {})]])
    before = term.curvature(x, term.observed[None])
    toy = term.simulate(x, np.random.default_rng(2))
    wanted = replace(description, observed=toy[0]).term().curvature(x, toy)
    assert not np.allclose(wanted[1], before[1])
    for other in (term.observing(toy[0]), description.with_observed(toy[0]).term()):
        found = other.curvature(x, other.observed[None])
        for ours, theirs in zip(found, wanted, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)
    assert term.log_likelihood(x, term.observed[None]) == pytest.approx(before[0])
    with pytest.raises(InputError, match="has the shape"):
        description.with_observed(toy[0][..., :-1])


@pytest.mark.parametrize("kind", KINDS)
def test_reading_makes_no_term(kind, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Regression, "__post_init__", lambda _: pytest.fail("a term was made"))
        description = described(kind, tmp_path)
    copied = pickle.loads(pickle.dumps(description))
    np.testing.assert_array_equal(copied.term().observed, description.term().observed)


def test_starts_are_least_squares_unless_given(tmp_path):
    description = described("errors", tmp_path)
    slope, intercept = np.polyfit(description.predictor.inputs["x"], description.observed, 1)
    found = starting_parameters(description, {})
    assert [parameter.start for parameter in found] == pytest.approx([intercept, slope])
    assert starting_parameters(description, {"x": 0.0})[1].start == 0
