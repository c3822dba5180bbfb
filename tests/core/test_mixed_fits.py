"""Fits of templates with other kinds of term, beside fits with one dense matrix."""

from dataclasses import replace

import numpy as np
import pytest

import hepinfer
from hepinfer.fitting.global_fit import minimise_globally
from hepinfer.fitting.minimise import minimise
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.model.parameters import Parameter
from hepinfer.model.specification import Specification
from hepinfer.model.term import Term
from support import BUNDLED, templates
from workspaces import MU, histosys, normsys, simple, workspace


def template_model(bins, systematics):
    """With more systematics than bins, steps are solved in the space of the bins."""
    rng = np.random.default_rng(bins)
    acting = []
    for k in range(systematics // 2):
        tilt = rng.normal(0, 1, bins)
        acting.append(histosys(f"h{k}", 80 + tilt, 80 - tilt))
        acting.append(normsys(f"n{k}", 1.01, 1 / 1.01))
    samples = {"signal": (rng.uniform(0, 9, bins), [MU]), "background": ([80] * bins, acting)}
    return hepinfer.load(workspace({"c": (rng.poisson(85, bins), samples)}))


def shape_channel(name="spectrum", **channel):
    samples = {
        "continuum": {"shape": "exponential"},
        "peak": {"shape": "gaussian", "mean": 2.5, "sigma": 0.5, "yield": 3, "factor": "mu"},
    }
    binned = {"data": [40, 31, 30, 17], "bins": [0, 1, 2, 3, 4]}
    return {name: (channel or binned) | {"samples": samples}}


def shapes(channels, **parameters):
    return hepinfer.load({"channels": channels, "poi": "mu", "parameters": parameters})


class Cauchy(Term):
    """A user's term with only a value, whose curvature is negative away from the data."""

    names = ("mu", "offset")
    observed = np.array([1.5, 0.4])

    def log_likelihood(self, x, data):
        residuals = data - np.column_stack([x[:, 0] + x[:, 1], x[:, 1]])
        return -np.log1p(residuals[:, 0] ** 2) - residuals[:, 1] ** 2 / 2

    def simulate(self, x, rng):
        return rng.normal(np.column_stack([x[:, 0] + x[:, 1], x[:, 1]]), 0.5)


def other_model(kind):
    if kind == "binned":
        return shapes(shape_channel())
    if kind == "unbinned":
        events = np.random.default_rng(0).triangular(0, 0, 5, 90)
        data = {"events": {"m": events[events < 4]}}
        return shapes(shape_channel(data=data, variable="m", unbinned=True, range=[0, 4]))
    if kind == "regression":
        return hepinfer.load(BUNDLED / "turn_on" / "analysis.yaml")
    parameters = (Parameter("mu", 1.0), Parameter("offset", 4.0))
    return Model(Specification(parameters=parameters, terms=(Cauchy(),), pois=("mu",)))


def assert_equals_dense(model, data, **options):
    sparse = minimise(model, data, **options)
    dense = minimise(model, data, objective=model.curvature, **options)
    assert sparse.converged.all()
    assert not sparse.retried.any()
    assert sparse.nll == pytest.approx(dense.nll, abs=1e-6)
    assert sparse.x == pytest.approx(dense.x, rel=1e-3, abs=2e-3)
    assert sparse.nll == pytest.approx(-model.log_likelihood(sparse.x, data), abs=1e-8)
    return sparse


@pytest.mark.parametrize(("bins", "systematics"), [(3, 30), (30, 4), (90, 160)])
@pytest.mark.parametrize("kind", ["binned", "unbinned", "regression", "user"])
def test_toy_fits_equal_dense_ones(kind, bins, systematics):
    model = template_model(bins, systematics) * other_model(kind)
    truth = minimise(model).x[0]
    toys = model.simulate(truth, np.random.default_rng(1), 6)
    assert_equals_dense(model, toys)
    assert_equals_dense(model, toys, fix={"mu": np.linspace(0, 2, 6)})
    assert_equals_dense(model, None, fix={"mu": np.linspace(0, 2, 6)})


def test_many_small_terms_equal_dense_ones():
    channels = {}
    for c in range(12):
        channels |= shape_channel(f"c{c}")
    model = shapes(channels)
    assert_equals_dense(model, model.simulate(model.start, np.random.default_rng(2), 10))


def test_formulas_in_the_templates_follow_the_steps():
    samples = {"mu + mu^2": [2, 5, 1], "": [20, 20, 20]}
    with_formula = hepinfer.load(templates([25, 33, 20], "mu", samples, mu={"range": [0, 9]}))
    model = with_formula * other_model("binned")
    assert_equals_dense(model, model.simulate(model.start, np.random.default_rng(3), 20))


@pytest.mark.parametrize("empty", ["templates", "shapes"])
def test_a_wall_of_either_kind_of_term_holds_the_fit(empty):
    """An empty channel pulls the signal down until one of its rates is 0."""
    negative = {"mu": {"range": [-50, 50]}}
    counts = [0, 40] if empty == "templates" else [90, 40]
    background = [2, 40] if empty == "templates" else [100, 40]
    counting = hepinfer.load(templates(counts, "mu", {"mu": [8, 0], "": background}, **negative))
    data = [40, 20, 0, 8] if empty == "shapes" else [40, 31, 25, 17]
    channel = shape_channel(data=data, bins=[0, 1, 2, 3, 4])
    channel["spectrum"]["samples"]["peak"]["sigma"] = 0.1
    model = counting * shapes(channel, **negative)
    x = assert_equals_dense(model, None).x
    position = 0 if empty == "templates" else 1
    rates = model.terms[position].rates(x[:, model.columns[position]])
    assert rates.min() == pytest.approx(0, abs=1e-7)


def test_the_templates_need_not_be_the_first_term():
    systematic = histosys("a", [130, 100, 92], [124, 108, 90])
    one_sided = simple([1, 5, 20], [100, 100, 100], [112, 100, 110], systematic)
    model = hepinfer.load(one_sided) * other_model("binned")
    toys = model.simulate(model.start, np.random.default_rng(4), 300)
    backwards = Model(replace(model.spec))
    backwards.terms = model.terms[::-1]
    found = minimise_globally(backwards, Data(toys.parts[::-1], toys.auxiliary))
    assert found.nll == pytest.approx(minimise_globally(model, toys).nll, abs=1e-6)
    assert (found.nll < minimise(model, toys).nll - 1e-3).any()


def test_fits_in_several_batches_equal_those_in_one(monkeypatch):
    model = template_model(3, 30) * other_model("binned")
    toys = model.simulate(model.start, np.random.default_rng(5), 25)
    whole = minimise(model, toys)
    monkeypatch.setattr("hepinfer.fitting.descent._LOCKSTEP_DOUBLES", 4000)
    assert minimise(model, toys).nll == pytest.approx(whole.nll, abs=1e-9)
