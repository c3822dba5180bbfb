"""The degrees of freedom of the goodness of fit, and its toys on likelihoods with two minima."""

import numpy as np
import pytest
from scipy import special, stats

import hepinfer


def analysis(data, samples, **more):
    channel = {"data": data, "samples": samples, "mc_statistics": False}
    return hepinfer.load({"channels": {"sr": channel}, **more})


@pytest.mark.parametrize("bins", [2, 4])
def test_two_factors_of_one_sample_take_one_degree_of_freedom(bins):
    data, shape = [1030, 470, 310, 190][:bins], [1000.0, 500.0, 300.0, 200.0][:bins]
    one, two = (
        hepinfer.gof(analysis(data, {"s": {"source": shape, "factor": names}}, poi="a"))
        for names in (["a"], ["a", "b"])
    )
    assert two.dof == one.dof == bins - 1
    assert two.p == pytest.approx(stats.chi2.sf(one.statistic, bins - 1), abs=4 * two.error + 1e-6)
    assert "determine only 1 of the 2" in two.notes[0]


def test_the_position_of_an_absent_peak_takes_none():
    peak = {"shape": "gaussian", "mean": "m", "sigma": 1, "yield": "mu"}
    samples = {"b": {"source": [100.0] * 8}, "s": peak}
    bins = {"count": 8, "range": [0, 8]}
    channel = {"data": [95] * 8, "bins": bins, "samples": samples, "mc_statistics": False}
    model = {"channels": {"sr": channel}, "parameters": {"m": {"range": [1, 7]}}, "poi": "mu"}
    assert hepinfer.gof(hepinfer.load(model, fix={"mu": 0}), method="asymptotic").dof == 8


def test_toys_are_fitted_globally():
    sm, linear, square = np.array([[1000, 400, 100], [-200, -120, -60], [50, 31, 14.0]])
    samples = {
        "sm": {"source": sm.tolist()},
        "int": {"source": linear.tolist(), "factor": "c"},
        "bsm": {"source": square.tolist(), "factor": "c^2"},
    }
    data = [1020, 395, 92]
    model = analysis(data, samples, parameters={"c": {"range": [-10, 10]}}, poi="c")
    c = np.linspace(-1, 5, 1201)[:, None]
    rates = sm + c * linear + c**2 * square

    def deviances(counts):
        saturated = (special.xlogy(counts, counts) - counts).sum(axis=-1, keepdims=True)
        return 2 * (saturated - counts @ np.log(rates).T + rates.sum(axis=1))

    observed = deviances(np.array(data))
    toys = np.random.default_rng(0).poisson(rates[observed.argmin()], (10_000, 3))
    right = np.mean(deviances(toys).min(axis=1) >= observed.min())
    found = hepinfer.gof(model, precision=0.015)
    assert found.method == "toys"
    assert found.p == pytest.approx(right, abs=3.5 * np.hypot(found.error, 0.005))
    assert stats.chi2.sf(found.statistic, 2) > right + 0.05
