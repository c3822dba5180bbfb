import numpy as np
import pytest

import hepinfer
from hepinfer.model.counting import Counting, as_counting, counting_model
from hepinfer.model.parameters import GaussianConstraint, Parameter
from hepinfer.model.specification import Channel, Factor, Sample, Specification
from workspaces import (
    MU,
    normsys,
    numerical_gradient,
    random_workspace,
    scattered,
    simple,
    workspace,
)


@pytest.mark.parametrize("seed", range(12))
def test_derivatives_equal_numerical_ones(seed):
    model = hepinfer.load(random_workspace(seed))
    x = scattered(model, np.random.default_rng(seed), 1)[0]
    assert model.gradient(x)[1][0] == pytest.approx(
        numerical_gradient(model.log_likelihood, x), abs=1e-5
    )
    second = numerical_gradient(lambda at: model.gradient(at)[1], x)
    assert model.hessian(x)[0] == pytest.approx(-second, rel=1e-5, abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_fisher_information_is_the_hessian_on_expected_data(seed):
    model = hepinfer.load(random_workspace(seed))
    x = scattered(model, np.random.default_rng(seed), 1)
    assert model.fisher(x) == pytest.approx(model.hessian(x, model.expected(x)), rel=1e-5, abs=1e-4)


def test_a_batch_equals_its_members():
    model, rng = hepinfer.load(random_workspace(3)), np.random.default_rng(0)
    points = scattered(model, rng, 4)
    toys = model.simulate(points, rng)
    one_by_one = [model.log_likelihood(points[k], toys.take([k]))[0] for k in range(4)]
    assert model.log_likelihood(points, toys).tolist() == one_by_one


def test_toys_have_a_mean_score_of_zero():
    model = hepinfer.load(random_workspace(5))
    toys = model.simulate(model.start, np.random.default_rng(0), 20_000)
    scores = model.gradient(model.start, toys)[1]
    information = np.diag(model.fisher(model.start)[0])
    assert np.abs(scores.mean(axis=0) / np.sqrt(information / len(toys))).max() < 4
    assert scores.var(axis=0) == pytest.approx(information, rel=0.06)


def test_a_two_width_constraint_is_simulated_from_its_own_density():
    parameter = Parameter("k", 5.0, constraint=GaussianConstraint(5.0, 1.0, 3.0))
    channel = Channel("c", np.ones(1), (Sample("s", np.ones(1), (Factor("k"),)),))
    model = hepinfer.load(Specification((parameter,), (channel,)))
    measured = model.simulate(model.start, np.random.default_rng(0), 40_000).auxiliary
    assert measured.mean() == pytest.approx(5 - 2 * np.sqrt(2 / np.pi), abs=0.04)


def test_a_negative_total_is_impossible_but_a_negative_sample_is_kept():
    model = hepinfer.load(simple([-0.3], [5], [0]))
    assert model.log_likelihood([[1.0], [20.0]]).tolist() == [pytest.approx(-4.7), -np.inf]


def test_models_multiply_and_share_a_constraint():
    def channel(name, observed):
        return {
            name: (
                [observed],
                {"signal": ([3], [MU]), "background": ([9], [normsys("a", 1.2, 0.9)])},
            )
        }

    first, second = channel("one", 14), channel("two", 8)
    product = hepinfer.load(workspace(first)) * hepinfer.load(workspace(second))
    joint = hepinfer.load(workspace(first | second))
    assert product.log_likelihood([1.3, 0.4]) == joint.log_likelihood([1.3, 0.4])
    with pytest.raises(hepinfer.InputError, match="Two channels are named 'one'"):
        hepinfer.load([workspace(first), workspace(first)])


@pytest.mark.parametrize(
    "experiment",
    [
        Counting(3, 2.0, signal=0.5),
        Counting(3, 0.0),
        Counting(3, 2.0, "gaussian", error=0.5),
        Counting(3, 2.0, "lognormal", kappa=1.25),
        Counting(3, 2.0, "control", control=8, tau=4),
    ],
)
def test_counting_experiments_are_recognised(experiment):
    assert as_counting(counting_model(experiment)) == experiment


def test_other_models_are_not_taken_for_counting():
    assert as_counting(hepinfer.load(simple([2], [5], [7]))) == Counting(7, 5, signal=2)
    assert as_counting(hepinfer.load(simple([2], [5], [7], normsys("a", 1.2, 0.9)))) is None
    assert as_counting(hepinfer.load(simple([2, 1], [5, 5], [7, 7]))) is None


def two_regions(signal_region_count):
    free = {"type": "normfactor", "name": "k", "data": None}
    return workspace(
        {
            "sr": ([signal_region_count], {"signal": ([10], [MU]), "background": ([50], [free])}),
            "cr": ([600], {"background": ([500], [free])}),
        }
    )


def test_blinded_results_do_not_depend_on_the_blinded_data():
    found = [hepinfer.limit(two_regions(n), blind="s*", method="asymptotic") for n in (20, 200)]
    assert found[0].limit == found[1].limit == pytest.approx(found[0].expected[2])
    assert "post-fit Asimov at mu = 0" in str(found[0])
    # The control region still sets the background.
    assert found[0].limit == pytest.approx(
        hepinfer.limit(two_regions(60), method="asymptotic").limit
    )
    with pytest.raises(hepinfer.InputError, match="'sr' is blinded"):
        hepinfer.load(two_regions(20), blind="sr").log_likelihood([1, 1])


def test_prefit_asimov_data_returns_the_injected_signal():
    fit = hepinfer.fit(two_regions(20), asimov="prefit", inject=2.5)
    assert {n: p.value for n, p in fit.parameters.items()} == pytest.approx({"mu": 2.5, "k": 1})
    assert fit.data == "pre-fit Asimov at mu = 2.5"
