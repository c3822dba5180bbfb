"""Shapes fitted to simulation, and the joint constraint that they become."""

import numpy as np
import pytest
from scipy import stats

import hepinfer
from hepinfer import InputError, NoAnswerError

RNG = np.random.default_rng(5)
SIMULATED = RNG.normal(0, 1, 1500)
WEIGHTS = RNG.gamma(2, 1e-4, 1500) * np.exp(0.2 * SIMULATED)
DATA = np.append(RNG.normal(0.2, 1, 70), RNG.uniform(-8, 8, 800))


def analysis(**keys):
    simulation = {"events": {"x": SIMULATED, "w": WEIGHTS}, "weight": "w"}
    peak = {"shape": "gaussian", "mean": "mean", "sigma": "sigma", "yield": "mu"}
    samples = {
        "peak": {**peak, "simulation": simulation, **keys},
        "rest": {"shape": "uniform", "yield": 800},
    }
    section = {"variable": "x", "unbinned": True, "range": [-8, 8], "data": DATA}
    return {"channels": {"c": {**section, "samples": samples}}}


def moments():
    """The weighted mean and standard deviation, and their covariance."""
    shares = WEIGHTS / WEIGHTS.sum()
    offsets = SIMULATED - shares @ SIMULATED
    sigma = np.sqrt(shares @ offsets**2)
    influences = shares * np.array([offsets, (offsets**2 - sigma**2) / (2 * sigma)])
    return np.array([shares @ SIMULATED, sigma]), influences @ influences.T


def test_the_constraint_is_the_sandwich_of_the_weighted_moments():
    values, covariance = moments()
    model = hepinfer.load(analysis())
    (joint,) = model.spec.constraints
    assert not model.spec.weighted
    assert joint.names == ("mean", "sigma")
    assert joint.observed == pytest.approx(values, abs=1e-6)
    assert joint.covariance == pytest.approx(covariance, rel=1e-3)
    (joint,) = hepinfer.load(analysis(free_in_data="mean")).spec.constraints
    assert joint.names == ("sigma",)
    assert joint.covariance == pytest.approx(covariance[1:, 1:], rel=1e-3)


def test_a_scale_factor_is_held_in_the_simulation_and_free_in_the_data():
    given = analysis(sigma="sigma * scale")
    given["parameters"] = {name: {"start": 1.2, "range": [0.1, 5]} for name in ("sigma", "scale")}
    with pytest.raises(NoAnswerError, match="simulation of 'peak'"):
        hepinfer.load(given)
    given["channels"]["c"]["samples"]["peak"]["simulated_at"] = {"scale": 1}
    model = hepinfer.load(given)
    assert model.spec.constraints[0].observed == pytest.approx(moments()[0], abs=1e-6)
    assert model.free[model.index("scale")]


def test_toys_asimov_data_and_pulls_know_the_constraint():
    values, covariance = moments()
    model = hepinfer.load(analysis())
    x = model.point({"mean": 0.3, "sigma": 1.1})
    assert model.expected(x).parts[-1][0] == pytest.approx([0.3, 1.1])
    toys = model.simulate(x, np.random.default_rng(0), 400).parts[-1] - [0.3, 1.1]
    assert 1e-3 < stats.chi2.sf(np.sum(toys @ np.linalg.inv(covariance) * toys), 800) < 1 - 1e-3
    found = hepinfer.impacts(model).parameters["sigma"]
    assert found.pull == pytest.approx((found.value - values[1]) / covariance[1, 1] ** 0.5, 1e-3)


def test_the_constraint_is_a_proper_prior():
    values, covariance = moments()
    rng = np.random.default_rng(0)
    mean, sigma = rng.multivariate_normal(values, covariance, 1000).T
    peaks = stats.norm.pdf(DATA, mean[:, None], sigma[:, None]) / 50
    signals = np.arange(1, 150, 2.0)
    ratios = np.array([np.exp(np.log1p(mu * peaks).sum(axis=1) - mu).mean() for mu in signals])
    found = hepinfer.evidence(analysis(), prior="uniform:0:150")
    assert found.log_bayes_factor == pytest.approx(
        np.log(ratios.mean()), abs=4 * found.error + 0.04
    )
    limit = np.interp(0.95, np.cumsum(ratios) / ratios.sum(), signals + 1)
    found = hepinfer.limit(analysis(), method="bayes", precision=0.02)
    assert found.limit == pytest.approx(limit, abs=4 * found.error + 0.5)


def test_a_fit_to_simulation_that_ends_on_a_bound_is_refused():
    with pytest.raises(NoAnswerError, match="simulation of 'peak': 'sigma' ends on its bound"):
        hepinfer.load(analysis() | {"parameters": {"sigma": {"range": [1.2, 3]}}})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"free_in_data": "maen"}, "no parameter 'maen'"),
        ({"simulation": [20.0, 30.0]}, "no events in the range"),
        ({"mean": 0, "sigma": 1}, "no free parameter"),
        ({"simulation": None, "free_in_data": "mean"}, "needs a 'simulation'"),
    ],
)
def test_bad_input(keys, message):
    with pytest.raises(InputError, match=message):
        hepinfer.load(analysis(**keys))
