"""Sums, products and sums of amplitudes, against SciPy's densities and quadrature."""

import numpy as np
import pytest
from scipy import integrate, stats

import hepinfer
from hepinfer.testing import check_model

SPAN = (0.0, 10.0)
CORE = {"shape": "gaussian", "mean": "m", "sigma": "s", "fraction": "f"}
WIDE = {"shape": "gaussian", "mean": "m", "sigma": 2.5}
FALL = {"shape": "exponential", "slope": "k"}
TURN_ON = {"shape": "formula", "formula": "1 + erf((x - t)/1.5)"}
VALUES = {"m": 4.2, "s": 0.6, "f": 0.7, "g": 0.4, "k": -0.3, "t": 2.0, "n": 900.0}


def unit(function):
    area = integrate.quad(function, *SPAN, points=[VALUES["m"]], epsabs=0, epsrel=1e-12)[0]
    return lambda x: function(x) / area


core = unit(stats.norm(4.2, 0.6).pdf)
wide = unit(stats.norm(4.2, 2.5).pdf)
fall = unit(lambda x: np.exp(-0.3 * x))
turn_on = stats.norm(2.0, 1.5 / np.sqrt(2)).cdf

DOUBLE = {"shape": "sum", "parts": {"core": CORE, "wide": WIDE}}
THREE = {"shape": "sum", "parts": {"a": CORE, "b": {**FALL, "fraction": "g"}, "c": WIDE}}
CASES = {
    "sum": (DOUBLE, lambda x: 0.7 * core(x) + 0.3 * wide(x)),
    "nested": (
        {"shape": "sum", "parts": {"peak": {**DOUBLE, "fraction": "g"}, "rest": FALL}},
        lambda x: 0.4 * (0.7 * core(x) + 0.3 * wide(x)) + 0.6 * fall(x),
    ),
    "recursive": (
        {**THREE, "recursive": True},
        lambda x: 0.7 * core(x) + 0.3 * (0.4 * fall(x) + 0.6 * wide(x)),
    ),
    "efficiency": (
        {"shape": "product", "parts": {"decay": FALL, "efficiency": TURN_ON}},
        lambda x: fall(x) * turn_on(x),
    ),
    "efficiency of a sum": (
        {"shape": "product", "parts": {"a": {**THREE, "recursive": True}, "b": TURN_ON}},
        lambda x: (0.7 * core(x) + 0.3 * (0.4 * fall(x) + 0.6 * wide(x))) * turn_on(x),
    ),
    "amplitudes": (
        {
            "shape": "amplitudes",
            "parts": {
                "a": {"shape": "formula", "formula": "x^2", "coefficient": "g"},
                "b": {"shape": "formula", "formula": "30*exp(k*x)"},
            },
        },
        lambda x: 0.4 * x**2 + 0.6 * 30 * np.exp(-0.3 * x),
    ),
}


def drawn(density, count):
    x = np.linspace(*SPAN, 4001)
    running = integrate.cumulative_trapezoid(density(x), x, initial=0)
    return np.interp(np.random.default_rng(5).random(count), running / running[-1], x)


def model_of(sample, **channel):
    samples = {"s": {**sample, "yield": "n"}}
    return hepinfer.load({"channels": {"c": {**channel, "samples": samples}}, "poi": "n"})


def truth(model):
    return model.point({name: VALUES[name] for name in model.names})


@pytest.mark.parametrize("name", CASES)
def test_the_likelihood_is_that_of_the_definition(name):
    sample, function = CASES[name]
    density = unit(function)
    events = drawn(density, 900)
    model = model_of(sample, unbinned=True, range=SPAN, data=events)
    right = np.log(900 * density(events)).sum() - 900
    assert model.log_likelihood(truth(model))[0] == pytest.approx(right, abs=1e-5)
    check_model(model)

    edges = np.linspace(*SPAN, 11)
    binned = model_of(sample, bins=edges, data=np.histogram(events, edges)[0])
    areas = [900 * integrate.quad(density, low, low + 1)[0] for low in edges[:-1]]
    assert binned.expected(truth(binned)).parts[0][0] == pytest.approx(areas, rel=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_a_fit_without_starts_is_at_least_as_good_as_the_truth(name):
    sample, function = CASES[name]
    model = model_of(sample, unbinned=True, range=SPAN, data=drawn(function, 5000))
    at_truth = truth(model)
    at_truth[model.index("n")] = 5000
    fit = hepinfer.fit(model)
    assert fit.valid
    assert fit.twice_nll <= -2 * model.log_likelihood(at_truth)[0]


def test_the_parts_of_a_sum_have_yields_of_their_own():
    model = model_of(DOUBLE, unbinned=True, range=SPAN, data=drawn(CASES["sum"][1], 2000))
    assert list(hepinfer.yields(model).channels["c"].postfit.samples) == ["s.core", "s.wide"]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"a": CORE}, "at least two 'parts'"),
        ({"a": CORE, "b": CORE}, "part 'b': the last part has what the others leave"),
        ({"a": {**CORE, "sigmaa": 1}, "b": WIDE}, "part 'a': its shape has no argument 'sigmaa'"),
        ({"a": {**CORE, "fraction": 70}, "b": WIDE}, "at most 1"),
        ({"a": {"mean": 1}, "b": WIDE}, "needs a 'shape'"),
    ],
)
def test_a_faulty_sum_is_refused(parts, message):
    with pytest.raises(hepinfer.InputError, match=message):
        model_of({"shape": "sum", "parts": parts}, unbinned=True, range=SPAN, data=[1.0, 2.0])


def test_the_yield_of_a_sum_counts_the_range():
    channel = {"unbinned": True, "range": SPAN, "data": drawn(CASES["sum"][1], 500)}
    fit = hepinfer.fit(model_of({**DOUBLE, "yield_in_range": True}, **channel))
    assert fit.parameters["n"].value == pytest.approx(500, abs=0.05)
    with pytest.raises(hepinfer.InputError, match="always counts the events in the range"):
        model_of({**DOUBLE, "yield_in_range": False}, **channel)


def double_peak(kind, seed):
    """A fit of two peaks over a background without starts, and the model's truth."""
    rng = np.random.default_rng(seed)
    sigma = np.where(rng.random(4000) < 0.6, 0.15, 0.45)
    held = {"alpha": 1.5, "n": 4} if kind == "crystal_ball" else {}
    pulls = rng.normal(size=4000)
    if held:
        pulls = stats.crystalball.rvs(1.5, 4, size=4000, random_state=rng)
    events = np.append(6 + sigma * pulls, rng.exponential(5, 5000))
    part = {"shape": kind, "mean": "m", **held}
    parts = {"a": {**part, "sigma": "s", "fraction": "f"}, "b": {**part, "sigma": "w"}}
    if not held:
        del parts["b"]["mean"]
    samples = {"s": {"shape": "sum", "parts": parts, "yield": "n"}, "b": {"shape": "exponential"}}
    channel = {"unbinned": True, "range": SPAN, "data": events, "samples": samples}
    fit = hepinfer.fit({"channels": {"c": channel}, "poi": "n"})
    return fit, {"m": 6, "s": 0.15, "w": 0.45, "f": 0.6, "n": 4000}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["gaussian", "crystal_ball"])
def test_a_double_peak_comes_out_with_its_narrow_part_first(kind, seed):
    fit, true = double_peak(kind, seed)
    assert fit.valid
    for name, value in true.items():
        assert abs(fit.parameters[name].value - value) < 4 * fit.parameters[name].error, name
