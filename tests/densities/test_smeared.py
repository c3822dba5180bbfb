"""Convolutions, decays and interference, against RooFit, SciPy's quadrature and closed forms."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, special, stats

import hepinfer
from hepinfer.model.shapes.building import components_of
from hepinfer.model.shapes.graph import arguments_of, shape_of
from hepinfer.model.shapes.integrals import unplanned_areas
from hepinfer.model.shapes.spectrum import evaluate
from hepinfer.model.specification import Density
from hepinfer.testing import check_model

ROOT = json.loads(Path(__file__).with_name("root_composed.json").read_text())
SPAN = (100.0, 160.0)


def column(values):
    return [np.full((1, 1), float(value)) for value in values]


def check_slopes(shape, x, values, tolerance=2e-5):
    """Derivatives by relative steps of each argument, of the density and of its integrals."""
    wanted = list(range(len(values)))[::-1]
    methods = [(shape.density, x[None])] + [(shape.integrals, x)] * shape.analytic
    for method, at in methods:
        heights, slopes = method(at, column(values), wanted)
        for slot, slope in zip(wanted, slopes, strict=True):
            size = min(abs(values[slot]), 1.0) or 1.0
            step = 1e-4 * size * np.eye(len(values))[slot]
            above, below = (method(at, column(values + s), ())[0] for s in (step, -step))
            change = (above - below) / 2e-4
            scale = max(np.abs(change).max(), heights.max())
            assert slope * size == pytest.approx(change, abs=tolerance * scale), shape.slots[slot]


@pytest.mark.parametrize("case", ROOT["cases"], ids=lambda case: case["name"])
def test_a_composition_is_that_of_roofit(case):
    text = json.dumps(case["sample"])
    used = {k: v for k, v in case["parameters"].items() if f'": "{k}"' in text}
    used |= {
        k: case["parameters"][k] for k in {"product": "a", "amplitudes": "k"}.get(case["name"], "")
    }
    channel = {"unbinned": True, "range": ROOT["range"], "blind": True}
    channel["samples"] = {"s": {**case["sample"], "yield": "mu"}}
    parameters = {name: {"start": value} for name, value in used.items()}
    model = hepinfer.load({"channels": {"c": channel}, "parameters": parameters})
    x = np.array(ROOT["x"])
    values = {name: np.full((1, 1), value) for name, value in (used | {"mu": 1.0}).items()}
    found = np.zeros(len(x))
    for component in components_of(model.spec.shape_channels[0], {}):
        shape = component.shape
        arguments = component.arguments_at(values, 1)
        area = unplanned_areas(shape, np.array(ROOT["range"]), arguments, ())[0][0]
        size = evaluate(component.size, values, 1)[0]
        found += (size * shape.values(x[None], arguments) / area)[0]
        check_slopes(shape, x, np.ravel(arguments))
    right = np.array(case["values"])
    if case["name"] == "convolution":
        # RooFit's has a wider range, and errs in proportion to the width of its bins: against
        # quadrature by 6.3, 1.6 and 0.39 per mille with 2¹⁶, 2¹⁸ (as here) and 2²⁰ of them.
        assert found / found.sum() == pytest.approx(right / right.sum(), rel=3e-3)
    elif case["name"].startswith("mixing truth"):
        # RooTruthModel's own integral is off in this range, so the area is checked by quadrature.
        assert found / found.sum() == pytest.approx(right / right.sum(), rel=2e-6)
        own = integrate.quad(
            lambda t: shape.values(np.array([[t]]), arguments).item(), *ROOT["range"], points=[0]
        )
        assert area.item() == pytest.approx(own[0], rel=1e-8)
    else:
        assert found == pytest.approx(right, rel=2e-6, abs=1e-12)


def built(density, span=SPAN):
    shape = shape_of(density, span)
    return shape, np.array(arguments_of(density, shape), dtype=float)


def gaussian(sigma, mean=0.0):
    return Density("gaussian", {"mean": mean, "sigma": sigma})


def ball(sigma, n=4.0):
    return Density("crystal_ball", {"mean": 0.0, "sigma": sigma, "alpha": 1.3, "n": n})


def resonance(width):
    return Density("breit_wigner", {"mean": 125.0, "width": width})


def convolved(first, resolution, **settings):
    return Density("convolution", parts=(first, resolution), settings=settings)


def formula(text, **arguments):
    return Density("formula", arguments, {"formula": text})


STEPS = {"edges": np.linspace(100, 160, 7), "contents": np.array([5.0, 9, 0, 4, 2, 1])}
# Each with the corners of its first part, and the interval in which that is not 0.
CONVOLUTIONS = {
    "usual": (convolved(resonance(2.5), ball(1.5)), [125], (-1e6, 1e6)),
    "narrow resolution": (convolved(resonance(8.0), ball(0.002)), [125], (-1e6, 1e6)),
    "wide resolution": (convolved(resonance(0.004), ball(20.0, 1.2)), [125], (-1e6, 1e6)),
    "endpoint": (
        convolved(Density("argus", {"end": 150.0, "c": -3.0, "power": 0.5}), gaussian(1.5)),
        [150],
        (40, 150),
    ),
    "moving jump": (
        convolved(formula("(x > t) * exp(k*x)", t=117.0, k=-0.05), ball(0.7)),
        [117],
        (117, 220),
    ),
    "only in the range": (
        convolved(formula("sqrt((x - 100) * (160 - x))"), gaussian(2.0)),
        [100, 160],
        (100, 160),
    ),
    "support": (
        convolved(Density("exponential", {"slope": -0.04}), gaussian(3.0), support=SPAN),
        [100, 160],
        SPAN,
    ),
    "histogram": (
        convolved(Density("histogram", settings=STEPS), gaussian(0.3)),
        STEPS["edges"],
        SPAN,
    ),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_is_its_integral(name):
    density, corners, (low, high) = CONVOLUTIONS[name]
    shape, values = built(density)
    first, resolution = shape.parts
    own = column(values[: len(first.slots)])
    other = column(values[len(first.slots) :])
    x = np.array([100.0, 100.4, 110.2, 116.6, 122.0, 124.9, 126.1, 133.0, 149.5, 152.0, 160.0])
    steps = np.geomspace(1e-9, 1e6, 400)
    nodes, weights = np.polynomial.legendre.leggauss(12)
    right = []
    for place in x:
        centres = np.array([*corners, place, place + 1.3 * other[1].item()])[:, None]
        edges = np.unique(np.clip(centres + np.concatenate([-steps, [0], steps]), low, high))
        half = np.diff(edges)[:, None] / 2
        y = (edges[:-1, None] + half * (1 + nodes)).reshape(1, -1)
        heights = first.values(y, own) * resolution.values(place - y, other)
        right.append(np.sum(heights.reshape(len(half), -1) * half * weights))
    found = shape.values(x[None], column(values))[0]
    assert found == pytest.approx(right, rel=1e-6, abs=1e-12 * max(right))
    check_slopes(shape, x, values, 2e-3)
    rows = [np.array([[value], [value], [value * 1.01]]) for value in values]
    assert shape.values(x[None], rows)[1] == pytest.approx(found, rel=1e-12, abs=1e-18)


def test_a_smooth_spectrum_does_not_sag_at_the_ends():
    shape, values = built(convolved(Density("exponential", {"slope": -0.2}), gaussian(3.0)))
    x = np.linspace(*SPAN, 31)
    right = np.exp(-0.2 * (x - 130) + 0.5 * 0.6**2)
    assert shape.values(x[None], column(values))[0] == pytest.approx(right, rel=1e-6)


@pytest.mark.parametrize(
    ("parts", "right"),
    [
        ((gaussian(3.0, 125.0), gaussian(4.0, 1.0)), stats.norm(126, 5).pdf),
        (
            (resonance(2.0), Density("breit_wigner", {"mean": 0.0, "width": 3.0})),
            stats.cauchy(125, 2.5).pdf,
        ),
        ((resonance(2.0), gaussian(1.5)), lambda x: special.voigt_profile(x - 125, 1.5, 1.0)),
        (
            (convolved(resonance(2.0), gaussian(0.9)), gaussian(1.2)),
            lambda x: special.voigt_profile(x - 125, 1.5, 1.0),
        ),
    ],
)
def test_closed_forms_are_met(parts, right):
    shape, values = built(convolved(*parts))
    x = np.linspace(*SPAN, 41)
    assert shape.values(x[None], column(values))[0] == pytest.approx(right(x), rel=1e-6)
    check_slopes(shape, x, values, 2e-3)


def test_a_decay_keeps_its_digits_in_the_tails_and_takes_arguments_for_each_event():
    shape = shape_of(Density("decay", parts=(gaussian(1.0),)), (-5.0, 20.0))
    x = np.array([[-3.0, -0.2, 0.0, 1.0, 300.0, 2.0]])
    sigma = np.array([[0.1, 0.3, 1e-4, 200.0, 0.05, 70.0]])
    arguments = [np.zeros((1, 1)), sigma, np.array([[1.5], [0.7]])]
    right = [tau * stats.exponnorm.pdf(x[0], tau / sigma[0], 0, sigma[0]) for tau in (1.5, 0.7)]
    assert shape.values(x, arguments) == pytest.approx(np.array(right), rel=1e-9, abs=0)
    ends = np.array([[-5.0], [20.0]])
    area = 0.7 * np.diff(stats.exponnorm.cdf(ends, 0.7 / sigma, 0, sigma), axis=0)[0]
    assert shape.areas(ends[:, 0], arguments)[1] == pytest.approx(area, rel=1e-8)


def fitted(samples, events, span, poi):
    channel = {"unbinned": True, "range": span, "data": events, "samples": samples}
    model = hepinfer.load({"channels": {"c": channel}, "poi": poi})
    return model, hepinfer.fit(model)


def check_truth(fit, truth):
    assert fit.valid
    for name, value in truth.items():
        assert abs(fit.parameters[name].value - value) < 4 * fit.parameters[name].error, name


def drawn(function, span, count, rng):
    x = np.linspace(*span, 20001)
    running = integrate.cumulative_trapezoid(function(x), x, initial=0)
    return np.interp(rng.random(count), running / running[-1], x)


def test_a_smeared_resonance_is_fitted_without_starts():
    rng = np.random.default_rng(2)
    peak = (
        125
        + 1.25 * rng.standard_cauchy(600)
        + 1.5 * stats.crystalball.rvs(1.3, 4, size=600, random_state=rng)
    )
    parts = {
        "line": {"shape": "breit_wigner", "mean": "m", "width": 2.5},
        "detector": {"shape": "crystal_ball", "sigma": "s", "alpha": 1.3, "n": 4},
    }
    samples = {
        "s": {"shape": "convolution", "parts": parts, "yield": "mu"},
        "b": {"shape": "exponential"},
    }
    model, fit = fitted(samples, np.append(peak, 100 + rng.exponential(33, 1500)), SPAN, "mu")
    check_truth(fit, {"m": 125, "s": 1.5})
    check_model(model)


def test_a_lifetime_with_two_resolutions_is_fitted_without_starts():
    rng = np.random.default_rng(3)
    widths = np.where(rng.random(6000) < 0.7, 0.2, 0.8)
    events = rng.exponential(1.5, 6000) + widths * rng.normal(size=6000)
    gaussians = {
        "a": {"shape": "gaussian", "sigma": "s", "fraction": "f"},
        "b": {"shape": "gaussian", "sigma": "w"},
    }
    parts = {"r": {"shape": "sum", "parts": gaussians}}
    model, fit = fitted(
        {"s": {"shape": "decay", "lifetime": "tau", "parts": parts}}, events, (-3, 12), "tau"
    )
    check_truth(fit, {"tau": 1.5, "s": 0.2, "w": 0.8, "f": 0.7})
    check_model(model)


def test_an_oscillation_is_found_without_starts():
    rng = np.random.default_rng(4)
    times = drawn(lambda t: np.exp(-t / 1.5) * (1 + 0.6 * np.cos(5 * t)), (0, 25), 2000, rng)
    parts = {"r": {"shape": "gaussian", "sigma": 0.05}}
    sample = {"shape": "decay", "lifetime": "tau", "delta_m": "dm", "cos": "d", "parts": parts}
    model, fit = fitted({"s": sample}, rng.normal(times, 0.05), (-1, 10), "tau")
    check_truth(fit, {"tau": 1.5, "dm": 5, "d": 0.6})
    check_model(model)


def test_interference_is_fitted_without_starts():
    def intensity(x):
        return np.abs(0.1 / (1 - x**2 - 0.1j) + 0.4 * np.exp(2j)) ** 2

    parts = {
        "r": {"shape": "relativistic_breit_wigner", "mean": "m", "width": "w"},
        "flat": {"shape": "uniform"},
    }
    events = drawn(intensity, (0.5, 1.5), 3000, np.random.default_rng(5))
    model, fit = fitted({"s": {"shape": "interference", "parts": parts}}, events, (0.5, 1.5), "m")
    check_truth(fit, {"m": 1.0, "w": 0.1})
    check_model(model)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"shape": "convolution", "parts": {"a": {"shape": "gaussian"}}}, "has two 'parts'"),
        ({"shape": "decay", "parts": {"a": {"shape": "landau"}}}, "a gaussian or a sum of them"),
        ({"shape": "decay", "delta_m": 3}, "no effect without 'cos' or 'sin'"),
        ({"shape": "interference", "parts": {"a": {"shape": "gaussian"}}}, "relativistic_breit"),
    ],
)
def test_a_faulty_composition_is_refused(sample, message):
    with pytest.raises(hepinfer.InputError, match=message):
        fitted({"s": sample}, [1.0, 2.0], (0, 3), "c_s_yield")
