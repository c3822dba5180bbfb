"""Weighted events in several observables, against a sandwich written with SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import hepinfer
from hepinfer.errors import InputError, NoAnswerError


def decays(seed=1, signal=1500, background=2500):
    rng = np.random.default_rng(seed)
    m = np.append(rng.normal(5.28, 0.03, signal), rng.uniform(5, 5.6, background))
    q = np.append(rng.normal(0, 0.2, signal), rng.uniform(-1, 1, background))
    dt = np.append(rng.uniform(0.1, 0.3, signal), rng.uniform(0.2, 0.5, background))
    t = np.append(rng.exponential(1.5, signal), rng.exponential(0.4, background))
    return {"m": m, "q": q, "dt": dt, "t": t + rng.normal(0, dt)}


def lifetime(columns, weight, **samples):
    resolution = {"shape": "gaussian", "mean": 0, "sigma": "dt"}
    signal = {"shape": "decay", "lifetime": "tau", "yield": "n", "parts": {"r": resolution}}
    channel = {"variable": "t", "conditional": ["dt"], "unbinned": True, "range": [-0.5, 20]}
    channel |= {"data": {"events": columns, "weight": weight}, "samples": {"s": signal, **samples}}
    return {"channels": {"time": channel}, "parameters": {"tau": {"range": [0.2, 5]}}, "poi": "tau"}


def mass_and_q(columns):
    def sample(size, m, q):
        return {"shape": "product", "yield": size, "parts": {"m": m, "q": q | {"variable": "q"}}}

    peak = {"shape": "gaussian", "mean": 5.28, "sigma": "width"}
    flat = {"shape": "uniform"}
    samples = {
        "signal": sample("ns", peak, {"shape": "gaussian", "mean": 0, "sigma": 0.2}),
        "background": sample("nb", flat, flat),
    }
    variables = {"m": {"range": [5, 5.6]}, "q": {"range": [-1, 1]}}
    channel = {"unbinned": True, "variables": variables, "data": {"events": columns}}
    return {"channels": {"mass": channel | {"samples": samples}}, "poi": "ns"}


def log_density(columns, tau):
    law = stats.exponnorm(tau / columns["dt"], 0, columns["dt"])
    return law.logpdf(columns["t"]) - np.log(law.cdf(20) - law.cdf(-0.5))


def slope(function, at, step=1e-4):
    return (function(at + step) - function(at - step)) / (2 * step)


def scores(columns, tau):
    return slope(lambda at: log_density(columns, at), tau) * (columns["t"] >= -0.5)


def densities(columns, width):
    peak = stats.norm(5.28, width)
    signal = peak.pdf(columns["m"]) / (peak.cdf(5.6) - peak.cdf(5))
    signal *= stats.truncnorm(-5, 5, 0, 0.2).pdf(columns["q"])
    return np.column_stack([signal, np.full(len(signal), 1 / 1.2)])


@pytest.fixture(scope="module")
def columns():
    found = decays()
    return found | {"w": hepinfer.sweights(mass_and_q(found)).weights["signal"]}


def test_sweights_of_two_variables_are_those_of_splot(columns):
    best = {name: each.value for name, each in hepinfer.fit(mass_and_q(columns)).parameters.items()}
    g = densities(columns, best["width"])
    g /= (g @ [best["ns"], best["nb"]])[:, None]
    assert_allclose(columns["w"], (g @ np.linalg.inv(g.T @ g))[:, 0], atol=1e-5)


def test_a_weighted_lifetime_with_per_event_errors_has_the_sandwich(columns):
    w = columns["w"]
    model = hepinfer.load(lifetime(columns, "w"))
    found = hepinfer.fit(model).parameters
    tau = optimize.brentq(lambda at: w @ scores(columns, at), 1, 2)
    curvature = slope(lambda at: w @ scores(columns, at), tau)
    error = np.linalg.norm(w * scores(columns, tau)) / abs(curvature)
    assert_allclose([found["tau"].value, found["tau"].error], [tau, error], 1e-4)
    kept = columns["t"] >= -0.5
    assert_allclose([found["n"].value, found["n"].error ** 2], [w @ kept, w**2 @ kept], 1e-4)

    # The prediction is averaged over the errors of the weighted events.
    (shown,) = hepinfer.yields(model, bins=41).channels.values()
    edges = np.array(shown.edges)
    dt = columns["dt"][kept, None]
    running = stats.exponnorm(tau / dt, 0, dt).cdf(edges)
    (projected,) = model.projections(41)
    expected = projected.expected(model.point({"n": w @ kept, "tau": tau})).parts[0][0]
    shares = np.diff(running) / np.ptp(running, axis=1, keepdims=True)
    assert_allclose(expected, w[kept] @ shares, 1e-4)
    squares = np.histogram(columns["t"], edges, weights=w**2)[0]
    assert_allclose(shown.observed_errors, np.sqrt(squares))
    with pytest.raises(InputError, match="weighted"):
        model.simulate(model.start, np.random.default_rng(0))


def test_errors_follow_each_event_through_a_fit_of_two_variables(columns):
    first = mass_and_q(columns)
    found = hepinfer.fit(lifetime(columns, {"sweights": first, "sample": "signal"})).parameters
    best = {name: each.value for name, each in hepinfer.fit(first).parameters.items()}
    count = len(columns["t"])

    def equations(point):
        """Each event's term in the equations for the yields, the width, W and the lifetime."""
        yields = point[:2]
        g = densities(columns, point[2])
        g /= (g @ yields)[:, None]
        by_width = slope(lambda at: np.log(densities(columns, at) @ yields), point[2], 1e-6)
        products = g[:, [0, 0, 1]] * g[:, [0, 1, 1]]
        weights = g @ np.linalg.inv(point[[[3, 4], [4, 5]]])[0]
        return np.column_stack([g, by_width, products, weights * scores(columns, point[6])])

    def sums(point):
        return equations(point).sum(axis=0) - [1, 1, 0, *point[3:6], 0]

    point = np.array([best["ns"], best["nb"], best["width"], 1, 0, 1, found["tau"].value])
    point[3:6] = equations(point).sum(axis=0)[3:6]
    assert abs(sums(point)[6]) < 1e-6 * count
    steps = np.diag(1e-4 * point)
    jacobian = np.array([(sums(point + h) - sums(point - h)) / (2 * h.sum()) for h in steps]).T
    shifts = equations(point) @ np.linalg.inv(jacobian)[6]
    assert_allclose(found["tau"].error, np.linalg.norm(shifts), 1e-3)


@pytest.mark.parametrize("scale", [0.01, 100])
def test_the_punzi_check_does_not_depend_on_the_scale_of_weights(scale):
    columns = decays()
    weight = f"{scale} * (2 + q)"
    short = {"shape": "decay", "lifetime": 0.4, "yield": "nb"}
    short["parts"] = {"r": {"shape": "gaussian", "mean": 0, "sigma": "dt"}}
    with pytest.raises(NoAnswerError, match="Punzi"):
        hepinfer.load(lifetime(columns, weight, short=short))
    rng = np.random.default_rng(2)
    t = np.append(rng.exponential(1.5, 1500), rng.exponential(0.4, 2500))
    columns["dt"] = rng.permutation(columns["dt"])
    columns["t"] = t + rng.normal(0, columns["dt"])
    assert (
        "same distribution" in hepinfer.load(lifetime(columns, weight, short=short)).spec.notes[-1]
    )
