"""Shapes that users write: no overflow, no need of start values, and no gain from quadrature."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import hepinfer
from hepinfer.model.formula import Formula
from hepinfer.model.shapes.scaled import scaled_gradient
from hepinfer.model.shapes.turn_ons import without_cancellation
from hepinfer.model.shapes.units import units
from hepinfer.model.shapes.written import FormulaShape
from hepinfer.model.term import differentiate
from lee.written_spectra import FAMILIES, Spectrum


@pytest.mark.parametrize("written_peak", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_fit_without_starts_is_as_good_as_one_from_the_truth(family, written_peak):
    spectrum = Spectrum(family, 100 + written_peak, written_peak)
    fit = hepinfer.fit(spectrum.analysis())
    values = {name: each.value for name, each in fit.parameters.items()}
    assert fit.valid
    assert fit.twice_nll < spectrum.fit_from_the_truth() + 1e-3
    assert fit.twice_nll == pytest.approx(spectrum.twice_nll(values), abs=1e-3)
    assert values.get("sigma", 1) > 0


def far_from_zero(background):
    edges = np.linspace(3100, 3160, 61)
    t = np.linspace(-1, 1, 60)
    counts = np.random.default_rng(3).poisson(100 * np.exp(-0.9 * t - 0.3 * t**2))
    signal = {"shape": "gaussian", "mean": 3130, "sigma": 1.5, "yield": "mu"}
    samples = {"b": background, "s": signal}
    return {"channels": {"c": {"data": counts, "bins": edges, "samples": samples}}}


def test_a_formula_beyond_the_range_of_doubles_gives_the_answers_of_a_centred_one():
    written = far_from_zero({"shape": "formula", "formula": "exp(a*x + b*x^2)"})
    centred = far_from_zero({"shape": "exp_polynomial", "degree": 2})
    limits = [hepinfer.limit(each, method="asymptotic").limit for each in (written, centred)]
    assert limits[0] == pytest.approx(limits[1], rel=1e-4)


def test_a_python_function_that_overflows_is_refused_and_a_merely_small_one_is_not():
    overflowing = far_from_zero({"shape": lambda x, a, b: np.exp(a * x + b * x**2)})
    with pytest.raises(hepinfer.NoAnswerError, match="overflows"):
        hepinfer.significance(overflowing, method="asymptotic")
    small = hepinfer.fit(far_from_zero({"shape": lambda x, k: np.exp(-k * x)}))
    built_in = hepinfer.fit(far_from_zero({"shape": "exponential"}))
    assert small.twice_nll == pytest.approx(built_in.twice_nll, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "logarithm"),
    [
        ("exp(a*x) + 2*exp(a*x - 1)", lambda x, a: a * x),
        ("x^(400*a) / cosh(a*x)", lambda x, a: 400 * a * np.log(x) - np.abs(a * x)),
        ("sqrt(exp(a*x)) * exp(-a*x)^3", lambda x, a: -2.5 * a * x),
        ("1 / (1 + exp(abs(a)*x))", lambda x, a: -np.abs(a) * x),
        ("1 / expm1(abs(a)*x)", lambda x, a: -np.abs(a) * x),
        ("TMath::Gaus(x, a, 10)", lambda x, a: -((x - a) ** 2) / 200),
    ],
)
def test_ratios_of_huge_and_tiny_values_are_right(text, logarithm):
    x = np.linspace(3000, 3010, 5)[None]
    a = np.array([[-2.0], [0.7]])
    value, (slope,), _ = scaled_gradient(Formula(text), {"x": x, "a": a}, ["a"])
    right = logarithm(x, a)
    np.testing.assert_allclose(np.log(value / value[:, :1]), right - right[:, :1], atol=1e-8)
    by_a = (logarithm(x, a + 1e-5) - logarithm(x, a - 1e-5)) / 2e-5
    np.testing.assert_allclose(slope / value, by_a, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("1 + erf(x)", lambda x: special.erfc(-x)),
        ("0.5 - 0.5*erf(x)", lambda x: special.erfc(x) / 2),
        ("TMath::Erf(x)/2 + 1/2", lambda x: special.erfc(-x) / 2),
        ("erf(x) - 1", lambda x: -special.erfc(x)),
        ("x * (1 + tanh(3*x))", lambda x: 2 * x * special.expit(6 * x)),
        ("1 - exp(-x/1e15)", lambda x: x / 1e15),
        ("1 + exp(x)", lambda x: 1 + np.exp(x)),
        ("2 + erf(x)", lambda x: 2 + special.erf(x)),
    ],
)
def test_a_turn_on_keeps_its_digits_far_below_the_turn(text, right):
    x = np.linspace(-9, 9, 12)
    np.testing.assert_allclose(without_cancellation(Formula(text))({"x": x}), right(x), rtol=1e-12)


def test_units_are_read_from_a_formula():
    found = units(Formula("f * exp(-k*x - b*x^2) * (1 + erf((x - t)/w)) * (x/13000)^p"))
    powers = {"k": -1, "b": -2, "t": 1, "w": 1, "p": 0, "f": 0}
    assert {name: found[name].power for name in powers} == powers
    assert [name for name in powers if found[name].position] == ["t"]


@pytest.mark.parametrize(
    ("text", "linear"),
    [
        ("p0 * (1 - x/13000)^a / x^(b + c*log(x))", True),
        ("a + b*x + c/x", True),
        ("exp(-x/t)", False),
        ("a * exp(a*x)", False),
        ("exp(a*x) + f*exp(b*x)", False),
        ("1 + a*x + a*a*x^2", False),
    ],
)
def test_only_formulas_with_one_best_fit_count_as_linear(text, linear):
    assert FormulaShape(text, (1, 2)).linear is linear


@pytest.mark.parametrize(
    ("text", "low", "positive"),
    [
        ("exp(-k*x) * (1 + erf((x - t)/w)) / x^p", 1, True),
        ("1/((x - m)^2 + g^2)", -1, True),
        ("x * exp(-k*x)", -1, False),
        ("exp(a*x) + f*exp(b*x)", 1, False),
        ("(x - t)^p", 1, False),
    ],
)
def test_only_formulas_that_cannot_be_negative_count_as_positive(text, low, positive):
    assert FormulaShape(text, (low, 2)).positive is positive


def bell(x, m, s):
    return np.exp(-0.5 * ((x - m) / s) ** 2)


SHARP = {
    "exp(-0.5*((x - m)/s)^2)": bell,
    "1 + 0.8*exp(-0.5*((x - m)/s)^2)": lambda x, m, s: 1 + 0.8 * bell(x, m, s),
    "1/((x - m)^2 + s^2)": lambda x, m, s: 1 / ((x - m) ** 2 + s**2),
    "1.1 + erf((x - m)/s)": lambda x, m, s: 1.1 + special.erf((x - m) / s),
    "0.1 + exp(-abs(x - m)/s)": lambda x, m, s: 0.1 + np.exp(-np.abs(x - m) / s),
    "x > m ? 1 + s : 0.2": lambda x, m, s: 1 + s if x > m else 0.2,
    "0.1 + sqrt(max(x - m, 0))*s": lambda x, m, s: 0.1 + np.sqrt(max(x - m, 0)) * s,
}


def alone(sample, starts, unbinned):
    channel = {"blind": True, "samples": {"s": sample | {"yield": 1}}}
    channel |= {"unbinned": True, "range": [100, 200]} if unbinned else {"bins": [100, 150, 200]}
    parameters = {name: {"start": value} for name, value in starts.items()}
    analysis = {"channels": {"c": channel}, "parameters": parameters}
    return hepinfer.load(analysis | {"poi": next(iter(starts))}).terms[0]


def area(function, m, s, low, high):
    points = m + s * np.array([-1e3, -100, -30, -8, -2, 0, 2, 8, 30, 100, 1e3])
    points = points[(low < points) & (points < high)]
    options = {"epsabs": 1e-13, "epsrel": 1e-11, "limit": 300}
    return integrate.quad(function, low, high, (m, s), points=points, **options)[0]


@pytest.mark.parametrize("text", SHARP)
def test_integrals_hold_however_sharp_a_fit_makes_the_shape(text):
    function = SHARP[text]
    sample = {"shape": "formula", "formula": text}
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.uniform(101, 199, 25), 10 ** rng.uniform(-3, 1.3, 25)])
    areas = np.array([[area(function, *p, low, low + 50) for low in (100, 150)] for p in points])
    totals = areas.sum(axis=1)
    binned = alone(sample, {"m": 140, "s": 20}, unbinned=False)
    assert binned.names == ("m", "s")
    np.testing.assert_allclose(binned.rates(points), areas / totals[:, None], atol=2e-6)
    unbinned = alone(sample, {"m": 140, "s": 20}, unbinned=True)
    places = points[:, 0] + 0.3 * points[:, 1]
    places = np.minimum(places, 199.5)
    events = np.column_stack([places, np.ones(25)])[:, None]
    heights = [function(x, *p) for x, p in zip(places, points, strict=True)]
    right = np.log(heights / totals) - 1
    np.testing.assert_allclose(unbinned.log_likelihood(points, events), right, atol=1e-7)
    wide = points[points[:, 1] > 1]
    numeric = differentiate(binned.rates, wide, np.full(wide.shape, 1e-3))[1]
    np.testing.assert_allclose(binned.jacobian(wide)[1], numeric, rtol=1e-3, atol=1e-5)


def test_a_continuum_cannot_narrow_to_a_peak_between_its_nodes():
    events = np.random.default_rng(1).normal(137, 0.5, 500)
    flat = np.random.default_rng(2).uniform(100, 200, 5000)
    samples = {
        "b": {"shape": "exp_polynomial", "degree": 2, "c1": "c1", "c2": "c2", "yield": "mu"},
        "flat": {"shape": "exp_polynomial", "degree": 0, "yield": 100},
        "s": {"shape": "gaussian", "mean": 137, "sigma": 0.5, "yield": 500},
    }
    x = np.append(events, flat)
    channel = {"variable": "m", "unbinned": True, "range": [100, 200], "samples": samples}
    model = hepinfer.load({"channels": {"c": channel | {"data": {"events": {"m": x}}}}})
    for mean, sigma in [(145, 0.5), (148, 0.3), (151, 0.1), (137, 2.0), (120, 5.0)]:
        c2 = -0.5 * (50 / sigma) ** 2
        point = model.point({"mu": 300, "c1": -2 * c2 * (mean - 150) / 50, "c2": c2})
        peak = stats.truncnorm((100 - mean) / sigma, (200 - mean) / sigma, mean, sigma)
        right = np.log(300 * peak.pdf(x) + 1 + 500 * stats.norm.pdf(x, 137, 0.5)).sum() - 900
        assert model.log_likelihood(point)[0] == pytest.approx(right, abs=1e-4)


def ball(x, mean, sigma, alpha, n):
    t = (x - mean) / sigma
    tail = np.exp(-(alpha**2) / 2) * (1 + alpha / n * np.maximum(-t - alpha, 0)) ** -n
    return np.where(t < -alpha, tail, np.exp(-(t**2) / 2))


def ball_shares(*arguments):
    nodes, weights = special.roots_legendre(30)
    areas = ball(np.arange(100, 200)[:, None] + (1 + nodes) / 2, *arguments) @ weights
    return areas / areas.sum()


def tailed(n, **sample):
    counts = np.random.default_rng(5).poisson(20_000 * ball_shares(170, 4, 0.8, n))
    names = {name: name for name in ("mean", "sigma", "alpha", "n")}
    samples = {"s": {"shape": "crystal_ball", "yield": "mu", **names, **sample}}
    channel = {"data": counts, "bins": np.arange(100, 201), "samples": samples}
    return counts, {"channels": {"c": channel}}


def test_a_tail_without_a_finite_area_is_counted_in_the_range():
    counts, analysis = tailed(0.7)
    fit = hepinfer.fit(analysis)
    best = optimize.minimize(
        lambda p: -counts @ np.log(ball_shares(*p)), [170, 4, 0.8, 0.7], method="Nelder-Mead"
    )
    assert fit.valid
    assert fit.parameters["mu"].value == pytest.approx(counts.sum(), rel=1e-6)
    assert fit.parameters["n"].value == pytest.approx(best.x[3], abs=1e-3)
    assert any("counts only the range" in note for note in fit.notes)
    with pytest.raises(hepinfer.NoAnswerError, match="yield_in_range"):
        hepinfer.fit(tailed(0.7, yield_in_range=False)[1])


def test_an_ordinary_tail_is_counted_outside_the_range_unless_the_file_says_otherwise():
    counts, analysis = tailed(3.0)
    found = {name: each.value for name, each in hepinfer.fit(analysis).parameters.items()}
    peak = stats.crystalball(found["alpha"], found["n"], found["mean"], found["sigma"])
    assert found["mu"] * np.diff(peak.cdf([100, 200]))[0] == pytest.approx(counts.sum(), rel=1e-6)
    in_range = hepinfer.fit(tailed(3.0, yield_in_range=True)[1])
    assert in_range.parameters["mu"].value == pytest.approx(counts.sum(), rel=1e-6)


def test_a_crystal_ball_written_by_hand_needs_no_start_values():
    _, analysis = tailed(3.0)
    text = (
        "(x - m)/s > -a ? exp(-0.5*((x - m)/s)^2) : exp(-a^2/2) * (1 + a/n*(-(x - m)/s - a))^(-n)"
    )
    built_in = hepinfer.fit(analysis)
    analysis["channels"]["c"]["samples"]["s"] = {"shape": "formula", "formula": text, "yield": "mu"}
    assert hepinfer.fit(analysis).twice_nll == pytest.approx(built_in.twice_nll, abs=1e-3)
