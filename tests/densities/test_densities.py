"""The built-in densities against ROOT, SciPy, finite differences and quadrature."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from hepinfer.errors import InputError
from hepinfer.model.formula import Formula
from hepinfer.model.shapes.catalogue import named_shape
from hepinfer.model.shapes.polynomials import Polynomial
from hepinfer.model.shapes.skewed import Johnson
from hepinfer.model.shapes.tabulated import HistogramDensity, KernelEstimate
from hepinfer.numerics.compiled import kernel
from hepinfer.numerics.faddeeva import faddeeva

ROOT = json.loads(Path(__file__).with_name("root_densities.json").read_text())
SPAN = (1.0, 11.0)
EDGES = np.array([1.0, 1.7, 3.1, 4.4, 5.2, 5.3, 6.9, 9.4, 11.0])
CASES = [
    *((case["shape"], case["arguments"]) for case in ROOT["densities"]),
    ("gaussian_exp_tails", [5.5, 0.7, 0.8, 1.9]),
    ("student_t", [5.5, 0.3, 2.7]),
    ("relativistic_breit_wigner", [4.6, 0.9]),
    ("novosibirsk", [5.5, 0.7, 0.0]),
    ("bukin", [5.5, 0.7, 0.0, -0.1, 0.0]),
    ("exponential", [0.0]),
    # Far tails, and peaks much narrower than their bins.
    ("exponential", [-20.0]),
    ("exponential", [-40.0]),  # so steep that it is scaled down
    ("argus", [10.0, -150.0, 0.5]),
    ("argus", [10.0, 0.0, 0.5]),
    ("gamma", [40.0, 0.05, 0.5]),
    ("two_width_gaussian", [5.0, 0.2, 0.3]),
    ("log_normal", [3.0, 0.06]),
    ("student_t", [5.0, 0.02, 30.0]),
    ("bukin", [6.0, 0.2, 0.1, -0.2, -0.3]),
]


def shape_of(name, arguments):
    degree = {"degree": len(arguments)} if name in ("chebyshev", "polynomial") else {}
    return named_shape(name, SPAN, **degree)


def columns(arguments):
    return [np.full((1, 1), float(value)) for value in arguments]


def heights(shape, x, arguments=()):
    return shape.values(np.atleast_2d(x), columns(arguments))[0]


def assert_slopes(function, arguments, slots):
    value, slopes = function(columns(arguments), slots)
    assert_allclose(function(columns(arguments), ())[0], value, 1e-10)
    for slot, slope in zip(slots, slopes, strict=True):
        step = 1e-6 * (np.arange(len(arguments)) == slot)
        moved = [function(columns(arguments + k * step), ())[0] for k in (-2, -1, 1, 2)]
        change = (8 * (moved[2] - moved[1]) - (moved[3] - moved[0])) / 12e-6
        assert_allclose(slope / (value + 1e-100), change / (value + 1e-100), 2e-6, 2e-6)


def assert_areas(shape, arguments):
    nodes, weights = np.polynomial.legendre.leggauss(10)
    areas = shape.areas(EDGES, columns(arguments))[0]
    for area, (low, high) in zip(areas, itertools.pairwise(EDGES), strict=True):
        knots = np.unique(np.clip([*np.linspace(low, high, 400), *arguments[:1]], low, high))
        half = np.diff(knots)[:, None] / 2
        if shape.broken:
            expected = integrate.quad(
                lambda x: heights(shape, x, arguments)[0],
                low,
                high,
                (),
                1,
                0,
                1e-11,
                200,
                np.clip(arguments[shape.endpoint], low, high)[None],
            )[0]
        else:
            x = knots[:-1, None] + half * (1 + nodes)
            expected = heights(shape, x.ravel(), arguments) @ (half * weights).ravel()
        assert area == pytest.approx(expected, rel=1e-9, abs=1e-190)


@pytest.mark.parametrize("case", ROOT["densities"], ids=lambda case: case["shape"])
def test_values_are_those_of_roofit(case):
    ours = heights(shape_of(case["shape"], case["arguments"]), case["x"], case["arguments"])
    theirs = np.array(case["values"])
    # ROOT's Landau is an approximation, and it cuts some densities off far out.
    tolerance = 1e-7 if case["shape"] == "landau" else 1e-11
    top = theirs.argmax()
    assert_allclose(ours / ours[top], theirs / theirs[top], tolerance, 1e-30)


@pytest.mark.parametrize(
    ("name", "arguments", "peer"),
    [
        ("crystal_ball", [5, 0.7, 1.2, 3], stats.crystalball(1.2, 3, 5, 0.7)),
        ("johnson", [5, 0.7, -0.6, 1.4], stats.johnsonsu(-0.6, 1.4, 5, 0.7)),
        ("student_t", [5, 0.7, 2.5], stats.t(2.5, 5, 0.7)),
        ("relativistic_breit_wigner", [5, 0.7], stats.rel_breitwigner(5 / 0.7, scale=0.7)),
        ("landau", [5, 0.8], stats.landau(5 + 0.8 * math.log(math.pi / 2), 0.4 * math.pi)),
        ("landau", [1, 1e-4], stats.landau(1 + 1e-4 * math.log(math.pi / 2), 5e-5 * math.pi)),
        ("log_normal", [5, 0.4], stats.lognorm(0.4, scale=5)),
        ("gamma", [2.5, 1.3, 1.5], stats.gamma(2.5, 1.5, 1.3)),
        ("gamma", [0.4, 1.3, 1.5], stats.gamma(0.4, 1.5, 1.3)),
    ],
)
def test_values_and_areas_are_those_of_scipy(name, arguments, peer):
    shape = shape_of(name, arguments)
    assert_allclose(heights(shape, EDGES, arguments), peer.pdf(EDGES), 1e-10)
    areas = shape.areas(EDGES, columns(arguments))[0]
    assert_allclose(areas, np.diff(peer.cdf(EDGES)), 1e-8, 1e-15)


def test_exponential_tails_continue_the_gaussian():
    found = heights(named_shape("gaussian_exp_tails", SPAN), [0, -4, 0.5, 30], [0, 1, 1, 2])
    assert_allclose(np.log(found / found[0]), [0, 0.5 - 4, -0.125, 2 - 60], 1e-13)


@pytest.mark.parametrize(("name", "arguments"), CASES)
def test_derivatives_and_integrals(name, arguments):
    shape = shape_of(name, arguments)
    held = name == "hypatia" and arguments[3] == 0
    slots = [i for i, slot in enumerate(shape.slots) if not (held and slot.name == "zeta")]
    x = np.linspace(1.0123, 10.97, 301)[None]
    assert_slopes(lambda at, wanted: shape.density(x, at, wanted), arguments, slots)
    if shape.analytic:
        assert_slopes(lambda at, wanted: shape.integrals(EDGES, at, wanted), arguments, slots)
        assert_areas(shape, arguments)
        fine = shape.areas(np.linspace(*SPAN, 401), columns(arguments))
        assert fine.sum() == pytest.approx(shape.areas(EDGES, columns(arguments)).sum(), 1e-10)
    if shape.analytic and shape.normalised and name != "relativistic_breit_wigner":
        whole = shape.areas(np.array([-1e40, 0, 1e40]), columns(arguments))
        assert whole.sum() == pytest.approx(1, 1e-9)


@pytest.mark.parametrize("n", [0.3, 1.0, 1.7, 4.0])
def test_slow_tails_are_integrated_if_only_the_range_counts(n):
    shape = named_shape("two_width_crystal_ball", SPAN)
    shape.count_in_range()
    arguments = [5.0, 0.4, 0.7, 0.9, n, 1.4, 1.1 * n]
    assert_areas(shape, arguments)
    assert_slopes(lambda at, wanted: shape.integrals(EDGES, at, wanted), arguments, range(7))


@pytest.mark.parametrize(("name", "arguments"), {n: a for n, a in CASES if a}.items())
def test_arguments_may_differ_from_event_to_event(name, arguments):
    shape = shape_of(name, arguments)
    rng = np.random.default_rng(1)
    x = rng.uniform(4, 7, (1, 3))
    given = columns(arguments)
    given[0] = given[0] * rng.uniform(0.99, 1.01, (2, 1))
    given[-1] = given[-1] * rng.uniform(0.9, 1.1, (2, 3))
    slots = range(len(given))
    found = [shape.density(x, given, slots)]
    if shape.analytic:
        found.append(shape.integrals(np.array(SPAN), given, slots))
    for k, i in np.ndindex(2, 3):
        own = columns(each[k, i] for each in np.broadcast_arrays(*given))
        single = [shape.density(x[:, [i]], own, slots)]
        if shape.analytic:
            single.append(shape.integrals(np.array(SPAN), own, slots))
        assert_allclose(
            [[value[k, i], *(each[k, i] for each in slopes)] for value, slopes in found],
            [[value.item(), *(each.item() for each in slopes)] for value, slopes in single],
            1e-10,
            1e-14,
        )


@pytest.mark.parametrize(("name", "arguments"), dict(CASES).items())
def test_a_negative_width_gives_nan(name, arguments):
    shape = shape_of(name, arguments)
    if shape.peak or name in ("threshold", "log_normal", "gamma"):
        impossible = [arguments[0], -1.0, *arguments[2:]]
        assert np.isnan(heights(shape, EDGES, impossible)).all()
        assert not shape.analytic or np.isnan(shape.areas(EDGES, columns(impossible))).all()
    else:
        assert np.isfinite(heights(shape, EDGES, arguments)).all()


def test_johnson_is_cut_off_at_its_threshold():
    arguments = [5, 0.7, -0.6, 1.4]
    peer = stats.johnsonsu(-0.6, 1.4, 5, 0.7)
    for threshold in (4.0, 6.0):
        shape = Johnson(threshold)
        assert_allclose(heights(shape, EDGES, arguments), peer.pdf(EDGES) * (threshold <= EDGES))
        expected = np.diff(peer.cdf(np.maximum(EDGES, threshold)))
        assert_allclose(shape.areas(EDGES, columns(arguments))[0], expected, 1e-10, 1e-13)


@pytest.mark.parametrize(("lowest", "expected"), [(0, [2, 3]), (2, [1, 0, 2, 3])])
def test_a_polynomial_may_start_at_another_order(lowest, expected):
    found = heights(Polynomial(SPAN, lowest + 1, lowest), EDGES, [2, 3])
    assert_allclose(found, np.polynomial.polynomial.polyval(EDGES, expected), 1e-12)


@kernel
def _faddeeva_of(z):
    for i in range(len(z)):
        z[i] = faddeeva(z[i])


def test_faddeeva_function():
    rng = np.random.default_rng(1)
    x = rng.choice([-1, 1], 20000) * np.append(
        10 ** rng.uniform(-6, 5, 10000), rng.gamma(4, 1, 10000)
    )
    above = x + 1j * np.where(rng.random(20000) < 0.1, 0, 10 ** rng.uniform(-20, 3, 20000))
    z = np.concatenate([above, [0], rng.uniform(-8, 8, 1000) - 1j * rng.uniform(0, 5, 1000)])
    expected = special.wofz(z)
    _faddeeva_of(z)
    assert_allclose(z, expected, 1e-12)
    assert_allclose(z.real[:20000], expected.real[:20000], 1e-12, 1e-300)


@pytest.mark.parametrize("kind", ["step", "interpolated"])
def test_histograms_are_those_of_roofit(kind):
    table = ROOT["tabulated"]
    counts = np.histogram(table["events"], table["edges"])[0]
    shape = HistogramDensity(table["edges"], counts, kind == "interpolated")
    assert_allclose(heights(shape, table["x"]), table[kind], 1e-12)
    edges = np.array([0, 1.2, 1.3, 3.5, 9.7, 12])
    expected = [
        integrate.quad(lambda x: heights(shape, x)[0], a, b, points=np.clip(shape.knots, a, b))[0]
        for a, b in itertools.pairwise(edges)
    ]
    assert_allclose(shape.areas(edges, [])[0], expected, 1e-12)


@pytest.mark.parametrize("mirror", ["none", "low", "high", "both"])
def test_kernel_estimates_are_those_of_roofit(mirror):
    table = ROOT["tabulated"]
    shape = KernelEstimate(SPAN, table["events"], mirror=mirror, smoothing=1.3)
    ours = heights(shape, table["x"])
    theirs = np.array(table[mirror])
    # RooKeysPdf misplaces kernels by up to 1/1000 of the range.
    assert_allclose(ours / ours.sum(), theirs / theirs.sum(), 0, 1e-3)


def test_a_weighted_kernel_estimate_follows_the_weighted_density():
    events = np.random.default_rng(1).uniform(*SPAN, 300_000)
    weights = stats.norm.pdf(events, 6, 1.5)
    shape = KernelEstimate(SPAN, events, weights)
    assert_allclose(heights(shape, EDGES), stats.norm.pdf(EDGES, 6, 1.5), 0, 0.01)
    scaled = KernelEstimate(SPAN, events, 1e-4 * weights)
    assert_allclose(heights(scaled, EDGES), heights(shape, EDGES), 1e-8)


@pytest.mark.parametrize(
    "make",
    [
        lambda: HistogramDensity([0, 1, 2], [1, -1]),
        lambda: HistogramDensity([0, 1], [1, 1]),
        lambda: KernelEstimate(SPAN, [3.0, 3.0]),
        lambda: KernelEstimate(SPAN, [20.0, 30.0]),
        lambda: KernelEstimate(SPAN, [2.0, math.nan]),
        lambda: KernelEstimate(SPAN, [2.0, 3.0], mirror="left"),
        lambda: named_shape("argus", (-1.0, 1.0)),
        lambda: named_shape("log_normal", (-2.0, -1.0)),
    ],
)
def test_bad_input_is_refused(make):
    with pytest.raises(InputError):
        make()


@pytest.mark.parametrize(("text", "expected"), ROOT["formulas"]["values"].items())
def test_functions_in_formulas_are_those_of_root(text, expected):
    point = ROOT["formulas"]["point"]
    formula = Formula(text)
    value, slopes = formula.gradient(point, formula.names)
    approximated = any(name in text for name in ("andau", "TMath::Bessel", "Voigt"))
    assert value == pytest.approx(expected, rel=1e-5 if approximated else 1e-11)
    for name, slope in zip(formula.names, slopes, strict=True):
        up, down = (formula({**point, name: point[name] + step}) for step in (1e-6, -1e-6))
        assert slope == pytest.approx((up - down) / 2e-6, rel=1e-6, abs=1e-9)
