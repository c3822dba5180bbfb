"""The Bayesian average over functions, against sums on a grid."""

import numpy as np
import pytest
from scipy import stats

import hepinfer
from background_choices import PARTS, STARTS, channel, counts, load, nll, peak, shares
from hepinfer.errors import InputError

EVENTS = 400  # few enough that every function keeps some weight
DATA = counts(events=EVENTS, signal=15, seed=2)
MU = np.linspace(0.5, 79.5, 80)
GRIDS = {
    "exponential": [np.linspace(-0.03, -0.003, 80)],
    "power": [np.linspace(-4.2, -0.6, 80)],
    "bernstein": [np.linspace(0.02, 1.98, 50), np.linspace(0.008, 0.792, 50)],
}


@pytest.fixture(scope="module")
def model():
    given = channel(DATA, index="f", **{"yield": EVENTS})
    return load(given, parameters={"mu": {"range": [0, 80]}})


def unit_information(model, function):
    """The default prior, with the information taken by differences of the closed forms."""
    fit = hepinfer.fit(model, fix={"f": function}).parameters
    centre = np.array([each.value for name, each in fit.items() if function in name])
    rates = EVENTS * shares(function, *centre) + fit["mu"].value * peak()
    steps = 1e-6 * np.eye(len(centre))
    slopes = [shares(function, *centre + step) - shares(function, *centre - step) for step in steps]
    slopes = EVENTS * np.array(slopes) / 2e-6
    covariance = np.linalg.inv((slopes / rates) @ slopes.T / DATA.sum())
    inside = 1.0
    if function == "bernstein":
        inside = stats.multivariate_normal(-centre, covariance).cdf(np.zeros(2))
    return lambda points: stats.multivariate_normal(centre, covariance).pdf(points) / inside


def marginal(function, prior):
    """P(data | mu, function), at 0 and then at each of MU."""
    axes = GRIDS[function]
    points = np.column_stack([grid.ravel() for grid in np.meshgrid(*axes)])
    weights = prior(points) * np.prod([axis[1] - axis[0] for axis in axes])
    background = EVENTS * shares(function, *points.T)
    return np.array([weights @ np.exp(-nll(DATA, background + mu * peak())) for mu in (0, *MU)])


@pytest.fixture(scope="module")
def table(model):
    return np.array([marginal(function, unit_information(model, function)) for function in PARTS])


def test_the_limit_and_the_probabilities(model, table):
    found = hepinfer.limit(model, method="bayes")
    running = np.cumsum(table[:, 1:].sum(axis=0))
    assert found.limit == pytest.approx(
        np.interp(0.95, running / running[-1], MU + 0.5), abs=4 * found.error
    )
    expected = dict(zip(PARTS, table[:, 1:].sum(axis=1) / table[:, 1:].sum(), strict=True))
    assert found.diagnostics["functions"] == pytest.approx(expected, rel=0.04)
    assert "unit-information" in " ".join(found.notes)


def test_the_bayes_factor(model, table):
    found = hepinfer.evidence(model, method="importance", precision=0.02)
    exact = np.log(table[:, 1:].mean(axis=1).sum() / table[:, 0].sum())
    assert found.log_bayes_factor == pytest.approx(exact, abs=4 * found.error + 2e-3)


def test_given_priors_set_the_weights_and_the_draws(model, table):
    priors = {"c0_b_power_c1": "uniform:-30:0"}
    sample = hepinfer.sample(model, priors=priors)
    evidences = table[:, 1:].sum(axis=1)
    evidences[1] = marginal("power", lambda points: np.full(len(points), 1 / 30))[1:].sum()
    expected = evidences / evidences.sum()
    assert [sample.diagnostics["functions"][f] for f in STARTS] == pytest.approx(expected, rel=0.04)
    index = sample.posterior["f"]
    assert [np.mean(index == k) for k in range(3)] == pytest.approx(expected, abs=0.03)
    assert np.array_equal(np.isnan(sample.posterior["c0_b_power_c1"]), index != 1)


def test_an_improper_prior_is_refused(model):
    with pytest.raises(InputError, match="arbitrary"):
        hepinfer.sample(model, priors={"c0_b_power_c1": "formula:1"})
