"""The specification is plain data, holds the only copy of the data, and is built in one step."""

import copy
import dataclasses
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import hepinfer
from hepinfer.formats.analysis import read
from hepinfer.model.formula import Formula
from hepinfer.model.model import Model
from hepinfer.model.parameters import GaussianConstraint, Parameter
from hepinfer.model.specification import (
    Channel,
    Density,
    Factor,
    JointConstraint,
    Observable,
    Sample,
    ShapeChannel,
    ShapeSample,
    Specification,
    Variation,
)
from hepinfer.model.specification.whole import Signal
from hepinfer.model.term import BinnedTerm
from hepinfer.model.transforms import with_signal

EVENTS = np.random.default_rng(3).normal(5.0, 0.7, 400)


def analysis():
    peak = {"shape": "gaussian", "mean": "m", "sigma": "s", "yield": "mu"}
    counts = {"b": {"source": [20.0, 9.0], "systematics": {"rate": "10%"}}}
    return {
        "channels": {
            "events": {"unbinned": True, "range": [0, 10], "data": EVENTS, "samples": {"p": peak}},
            "counts": {"data": [25, 7], "samples": counts, "mc_statistics": False},
            "bins": {"bins": [0, 4, 5, 6, 10], "data": [30, 170, 160, 35], "samples": {"p": peak}},
        }
    }


def leaves(value):
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def test_a_specification_is_plain_data():
    plain = str | float | int | np.ndarray | Formula | None
    assert all(isinstance(leaf, plain) for leaf in leaves(hepinfer.load(analysis()).spec))


def test_the_reader_leaves_the_starts_to_a_transform():
    as_read = {parameter.name: parameter for parameter in read(analysis()).parameters}
    assert (as_read["mu"].start, as_read["mu"].start_is_guess) == (1.0, True)
    model = hepinfer.load(read(analysis()))
    assert model.start[model.index("mu")] == pytest.approx(400, rel=0.01)


@pytest.mark.parametrize("kind", ["asimov", "toy"])
def test_replaced_data_is_the_only_data(kind):
    model = hepinfer.load(analysis())
    x = model.point({"mu": 250.0, "m": 4.5, "rate": 0.8})
    data = model.expected(x) if kind == "asimov" else model.simulate(x, np.random.default_rng(1))
    replaced = model.with_data(data, kind)

    events, counts, bins = replaced.spec.channels
    assert counts.observed.tolist() == data.parts[0][0].tolist()
    assert events.count == pytest.approx(data.parts[1][0, :, 1].sum())
    assert bins.observed.tolist() == data.parts[2][0].tolist()
    assert replaced.parameters[model.index("rate")].constraint.observed == data.auxiliary[0, 0]
    for term, part in zip(replaced.terms, data.parts, strict=True):
        assert np.array_equal(term.observed, part[0])

    untuned = tuple(replace(c) for c in replaced.spec.channels)  # no term is known for these
    rebuilt = Model(replace(replaced.spec, channels=untuned))
    assert rebuilt.data_label == kind
    assert rebuilt.log_likelihood(x) == pytest.approx(model.log_likelihood(x, data), abs=1e-5)
    assert model.spec.channels[1].observed.tolist() == [25, 7]


def test_a_density_may_name_a_chain_of_formulas():
    density = Density("gaussian", {"mean": "shifted", "sigma": 0.7})
    channel = ShapeChannel(
        "c", (Observable("x", 0.0, 10.0),), EVENTS[:, None], (ShapeSample("p", density, "n"),)
    )
    spec = Specification(
        parameters=(Parameter("a", 1.5), Parameter("n", 300.0, 0.0)),
        channels=(channel,),
        formulas={"shifted": Formula("twice + 1"), "twice": Formula("2*a")},
    )
    fitted = hepinfer.fit(spec).parameters["a"]
    assert fitted.value == pytest.approx((EVENTS.mean() - 1) / 2, abs=1e-6)
    assert fitted.error == pytest.approx(0.7 / 20 / 2, rel=1e-4)


def jointly_constrained(covariance):
    samples = (
        Sample("s", np.array([5.0]), (Factor("mu"),)),
        Sample("a", np.array([1.0]), (Factor("a"),)),
        Sample("b", np.array([1.0]), (Factor("b"),)),
    )
    return Specification(
        parameters=(Parameter("mu", 1.0), Parameter("a", 60.0), Parameter("b", 40.0)),
        channels=(Channel("c", np.array([121.0]), samples),),
        pois=("mu",),
        constraints=(JointConstraint(("a", "b"), np.array([60.0, 40.0]), np.array(covariance)),),
    )


def test_a_joint_constraint_is_an_auxiliary_measurement():
    covariance = [[25.0, -12.0], [-12.0, 16.0]]
    model = Model(jointly_constrained(covariance))
    x = np.array([2.0, 63.0, 37.5])
    right = stats.poisson.logpmf(121, 110.5)
    right += stats.multivariate_normal.logpdf([60, 40], x[1:], covariance)
    assert model.log_likelihood(x)[0] == pytest.approx(right)
    error = np.sqrt(121 + np.sum(covariance)) / 5
    assert hepinfer.fit(model).parameters["mu"].error == pytest.approx(error, rel=1e-4)
    toys = model.simulate(x, np.random.default_rng(0), 20_000).parts[1]
    assert np.cov(toys.T) == pytest.approx(np.array(covariance), rel=0.05)
    asimov = model.with_data(model.expected(x))
    assert asimov.spec.constraints[0].observed.tolist() == [63.0, 37.5]


def test_a_joint_constraint_counts_once_in_a_combination():
    spec = jointly_constrained([[25.0, -12.0], [-12.0, 16.0]])
    other = replace(spec, channels=(replace(spec.channels[0], name="d"),))
    assert len((Model(spec) * Model(other)).spec.constraints) == 1


def test_a_joint_constraint_needs_a_covariance():
    with pytest.raises(hepinfer.InputError, match="positive definite"):
        Model(jointly_constrained([[1.0, 2.0], [2.0, 1.0]]))


def test_a_member_of_a_family_becomes_the_signal():
    def member(mass, events):
        samples = {"c": (Sample("s", np.array([events]), (Factor("mu"),)),)}
        return Signal(f"m{mass}", {"mass": mass}, samples)

    spec = Specification(
        parameters=(Parameter("mu", 1.0, 0.0),),
        channels=(Channel("c", np.array([30.0]), (Sample("b", np.array([20.0])),)),),
        pois=("mu",),
        family=(member(100, 5.0), member(200, 2.0)),
    )
    assert hepinfer.fit(with_signal(spec, "m200")).parameters["mu"].value == pytest.approx(5.0)
    with pytest.raises(hepinfer.InputError, match="no signal 'm300'"):
        with_signal(spec, "m300")


def test_a_variation_keeps_the_errors_of_its_source():
    up = {"counts": [30.0, 10.0], "errors": [3.0, 2.0]}
    sample = {"source": [10.0, 10.0], "systematics": {"x": {"up": up, "down": "mirror"}}}
    spec = read({"channels": {"c": {"data": [9, 9], "samples": {"b": sample}}}})
    variation = spec.channels[0].samples[0].modifiers[1]
    assert variation.up_errors / variation.up == pytest.approx([0.1, 0.2])
    assert variation.down_errors is None


def test_replaced_data_may_fill_a_bin_that_only_a_variation_predicts():
    filling = Variation("jes", up=np.array([60.0, 0.5]), down=np.array([42.0, 0.2]))
    samples = (
        Sample("s", np.array([5.0, 0.0]), (Factor("mu"),)),
        Sample("b", np.array([50.0, 0.0]), (filling,)),
    )
    parameters = (Parameter("mu", 1.0, 0.0), Parameter("jes", constraint=GaussianConstraint()))
    model = Model(Specification(parameters, (Channel("c", np.array([60.0, 0.0]), samples),)))
    x = np.array([1.0, 1.0])
    rebuilt = Model(model.with_data(model.expected(x)).spec)
    assert rebuilt.observed.parts[0][0] == pytest.approx([65.0, 0.5])


class Counted(BinnedTerm):
    def rates(self, x):
        return 10 * x + 50


@dataclasses.dataclass(frozen=True, eq=False)
class FrozenTerm(Counted):
    names: tuple
    observed: np.ndarray


class ComputedData(Counted):
    names = ("mu",)

    @property
    def observed(self):
        return np.array([55.0])


@pytest.mark.parametrize("term", [FrozenTerm(("mu",), np.array([55.0])), ComputedData()])
def test_an_immutable_term_takes_other_data(term):
    model = Model(Specification((Parameter("mu", 1.0, 0.0),), terms=(term,), pois=("mu",)))
    asimov = copy.deepcopy(model.with_data(model.expected(np.array([2.0]))))
    assert (asimov.terms[0].observed.tolist(), term.observed.tolist()) == ([70], [55])
    assert hepinfer.fit(Model(asimov.spec)).parameters["mu"].value == pytest.approx(2, abs=1e-4)


def line(responses, response, parameters):
    data = {"x": np.linspace(0, 4, len(responses)), "y": responses}
    regression = {"data": data, "response": {"column": "y", **response}, "features": ["x"]}
    return hepinfer.load({"regression": regression, "parameters": parameters})


def test_the_noise_of_a_regression_starts_at_its_best_fit_whatever_the_other_starts():
    y = np.random.default_rng(5).normal(100 - 30 * np.linspace(0, 4, 300), 2)
    model = line(y, {"distribution": "gaussian"}, {"x": {"start": 1}})
    assert model.start[1:] == pytest.approx([1, 2], rel=0.1)


def test_a_start_from_the_data_is_brought_into_its_range():
    y = np.random.default_rng(5).poisson(5 + 10 * np.linspace(0, 4, 300))
    model = line(
        y, {"distribution": "poisson", "link": "identity"}, {"intercept": {"range": [0, 10]}}
    )
    assert model.start[0] == 5
