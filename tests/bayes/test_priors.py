"""Reading priors, and their normalisation within ranges and constraints."""

import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import integrate, stats

import hepinfer
from hepinfer.model import priors
from hepinfer.model.priors import Prior
from hepinfer.model.priors_parsing import parse_prior
from hepinfer.plugin import Extension
from hepinfer.plugin.registry import registry
from hepinfer.posterior import Posterior

X = ("x",)


@pytest.mark.parametrize(
    ("description", "wanted"),
    [
        (" Flat ", priors.Flat(X)),
        ("uniform:0:1e3", priors.Flat(X, 0, 1000)),
        ({"uniform": [-1, 2]}, priors.Flat(X, -1, 2)),
        ("log-uniform:0.1:10", priors.LogUniform(X, 0.1, 10)),
        ("normal:1:2", priors.GaussianPrior(X, 1, 2)),
        ("truncated_gaussian:1:2", priors.GaussianPrior(X, 1, 2, 0)),
        ({"gaussian": {"sigma": 2, "mean": 1, "high": 3}}, priors.GaussianPrior(X, 1, 2, high=3)),
        ("lognormal:2:1.3", priors.LogNormal(X, 2, 1.3)),
        ("control:5:2", priors.Gamma(X, 6, 0.5)),
        ({"gamma": {"count": 5, "tau": 2}}, priors.Gamma(X, 6, 0.5)),
        ("jeffreys-joint", priors.Jeffreys(X, joint=True)),
    ],
)
def test_descriptions(description, wanted):
    found = parse_prior(description, X)
    assert found == wanted == pickle.loads(pickle.dumps(found)) == parse_prior(found.label, X)


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("jefreys", "Did you mean 'jeffreys'"),
        ("uniform:1", "uniform:LOW:HIGH"),
        ("uniform:0:1:2", "uniform:LOW:HIGH"),
        ("uniform:a:b", "uniform:LOW:HIGH"),
        ("uniform:2:1", "LOW below HIGH"),
        ("uniform:nan:1", "LOW below HIGH"),
        ("loguniform:0:1", "0 < LOW"),
        ("gaussian:0:0", "SIGMA > 0"),
        ("lognormal:1:0.3", "KAPPA > 1"),
        ({"gaussian": {"mean": 1, "width": 2}}, "keys mean, sigma"),
        ({"gaussian": {"mean": [1], "covariance": [[-1]]}}, "positive"),
        ("formula:1/y", "uses 'y'"),
        (3, "is no prior"),
    ],
)
def test_bad_descriptions(description, message):
    with pytest.raises(hepinfer.InputError, match=message):
        parse_prior(description, X)


@pytest.mark.parametrize(
    ("prior", "exact"),
    [
        ("uniform:1:9", stats.uniform(1, 8)),
        ("loguniform:1e-4:1e4", stats.loguniform(1e-4, 1e4)),
        ("gaussian:-30:1", stats.truncnorm(30, np.inf, -30)),
        ("lognormal:2:3", stats.lognorm(math.log(3), scale=2)),
        ("gamma:0.3:2", stats.gamma(0.3, scale=2)),
        ("formula:1/(1+s^2)", stats.halfcauchy()),
        (lambda s: -math.sqrt(s) - math.log(s) / 2, stats.weibull_min(0.5)),
        (stats.beta(2, 3, scale=10), stats.beta(2, 3, scale=10)),
    ],
)
def test_priors_are_normalised_and_can_be_drawn_from(prior, exact):
    posterior = Posterior(hepinfer.load(observed=3, control=4, tau=2), prior)
    cube = np.array([[0.01, 0.3], [0.5, 0.5], [0.97, 0.9]])
    x, background = posterior.base.from_unit(cube), stats.gamma(5, scale=0.5)
    assert posterior.improper == posterior.unnormalised == ()
    assert pytest.approx(np.array([exact.ppf(cube[:, 0]), background.ppf(cube[:, 1])])) == x.T
    wanted = exact.logpdf(x[:, 0]) + background.logpdf(x[:, 1])
    assert posterior.log_prior(x) == pytest.approx(wanted, abs=1e-8)
    wanted += stats.poisson.logpmf(3, x.sum(axis=1))
    assert posterior.log_density(x) == pytest.approx(wanted, abs=1e-8)


@pytest.mark.parametrize("prior", ["flat", "jeffreys", "reference", "formula:1/s"])
def test_improper_priors_know_it(prior):
    assert Posterior(hepinfer.load(observed=3, control=4, tau=2), prior).improper == ("s",)


@pytest.mark.parametrize(
    "prior",
    ["uniform:0:9", "jeffreys", "jeffreys-joint", "reference", "lognormal:2:2", "gamma:2:1"],
)
def test_gradient_without_bounds(prior):
    space = Posterior(hepinfer.load(observed=3, control=4, tau=2), prior).space
    u = space.starts(np.random.default_rng(0), 5)
    assert space.from_model(space.to_model(u)) == pytest.approx(u)
    slopes = [
        (space.log_density(u + h) - space.log_density(u - h)) / 2e-5 for h in 1e-5 * np.eye(2)
    ]
    assert space.gradient(u)[1] == pytest.approx(np.transpose(slopes), abs=1e-4)


def test_the_map_to_the_range_keeps_the_integral():
    space = Posterior(hepinfer.load(observed=3, background=1), "uniform:1:4").space
    mass = integrate.quad(lambda u: math.exp(space.log_density([[u]])[0]), -90, 90, points=[1, 4])
    assert mass[0] == pytest.approx((stats.poisson.cdf(3, 2) - stats.poisson.cdf(3, 5)) / 3)


def test_jeffreys_rule_from_the_fisher_information():
    model, x = hepinfer.load(observed=3, control=4, tau=2), np.array([[1.0, 2.0], [5.0, 0.3]])
    flat = Posterior(model).log_prior(x)
    conditional, joint = (Posterior(model, p).log_prior(x) for p in ("jeffreys", "jeffreys-joint"))
    assert np.diff(conditional - flat) == pytest.approx(np.diff(-np.log(x.sum(axis=1)) / 2))
    assert np.diff(joint - flat) == pytest.approx(np.diff(-np.log(x.sum(axis=1) * x[:, 1]) / 2))


def test_priors_in_the_analysis_file():
    joint = {"gaussian": {"mean": [5.0, 6.0], "covariance": [[0.04, 0.03], [0.03, 0.09]]}}
    factors = {"s": "mu", "a": "ka", "b": "kb"}
    samples = {name: {"source": [1.0], "factor": factor} for name, factor in factors.items()}
    model = hepinfer.load(
        {
            "channels": {"sr": {"data": [12], "samples": samples, "mc_statistics": False}},
            "poi": "mu",
            "parameters": {"mu": {"prior": "uniform:0:30"}},
            "priors": [{"parameters": ["ka", "kb"], "prior": joint}],
        }
    )
    x = model.point({"mu": 1, "ka": 5.1, "kb": 5.8})
    exact = stats.multivariate_normal(*joint["gaussian"].values()).logpdf([5.1, 5.8]) - math.log(30)
    assert Posterior(model).log_prior(x)[0] == pytest.approx(exact)
    same = {"observed": 12, "background": 11, "background_error": 0.19**0.5, "method": "bayes"}
    found = hepinfer.limit(model, method="bayes", expected=False)
    assert found.limit == pytest.approx(
        hepinfer.limit(**same, prior="uniform:0:30").limit, rel=1e-5
    )
    with pytest.raises(hepinfer.InputError, match="joint prior"):
        Posterior(model, priors={"ka": "flat"})


@dataclass(frozen=True)
class Exponential(Prior):
    support = (0.0, math.inf)

    mean: float

    def log_density(self, values):
        return -values[:, 0] / self.mean


def test_a_plugin_adds_a_prior(monkeypatch):
    added = Extension(
        kind="prior", name="exponential", api_version=1, summary="", build=Exponential
    )
    monkeypatch.setitem(registry().found, ("prior", "exponential"), added)
    found = hepinfer.limit(observed=0, background=2, method="bayes", prior="exponential:4")
    assert found.limit == pytest.approx(math.log(20) / 1.25, rel=1e-9)
