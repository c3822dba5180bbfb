"""The defaults cover, gain nothing from an uncertainty, and refuse a formula that fails."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

import hepinfer
from hepinfer.results.interval import Interval
from hepinfer.results.limit import Limit
from hepinfer_frequentist import weaker
from workspaces import MU, modifier, normsys, simple, workspace

TINY = normsys("rate", 1.001, 0.999)
FREE = modifier("normfactor", "k", None)


def poisson_limit(n, b):
    return optimize.brentq(
        lambda s: stats.poisson.cdf(n, s + b) / stats.poisson.cdf(n, b) - 0.05, 1, 100
    )


def uncertain(kind, n, b, relative):
    if kind == "control":
        return hepinfer.load(observed=n, control=relative**-2, tau=relative**-2 / b)
    return hepinfer.load(observed=n, background=b, background_error=relative * b, constraint=kind)


def claims(model):
    """Numbers that all grow as the claims weaken."""
    limit = hepinfer.limit(model)
    ends = hepinfer.interval(model, cl=0.9)
    z = hepinfer.significance(model).z
    return np.array([limit.limit, *limit.expected, -ends.low, ends.high, -z])


@pytest.mark.parametrize("kind", ["gaussian", "lognormal", "control"])
@pytest.mark.parametrize(("n", "b"), [(3, 0.0145), (1, 3.2), (12, 5)])
def test_an_uncertainty_never_strengthens_and_vanishes_smoothly(kind, n, b):
    known = claims(hepinfer.load(observed=n, background=b))
    assert claims(uncertain(kind, n, b, 0.002)) == pytest.approx(known, abs=0.01)
    assert np.all(claims(uncertain(kind, n, b, 0.25)) >= known - 1e-9)


def test_a_large_uncertainty_keeps_the_profiled_answer():
    model = hepinfer.load(observed=30, background=15, background_error=6)
    for ask, key in ((hepinfer.limit, "limit"), (hepinfer.significance, "z")):
        found = ask(model)
        assert found.method == "summed"
        assert getattr(found, key) == getattr(ask(model, method="summed"), key)


def test_limits_and_intervals_cover_over_a_small_control_count():
    b, tau = 0.1, 40.0
    signals = np.linspace(0, 3.5, 141)
    covered = np.zeros((2, len(signals)))
    for n in range(10):
        for m in range(13):
            model = hepinfer.load(observed=n, control=m, tau=tau)
            limit = hepinfer.limit(model, expected=False, precision=0.1).limit
            ends = hepinfer.interval(model, cl=0.9, precision=0.1)
            inside = [signals <= limit, (ends.low <= signals) & (signals <= ends.high)]
            covered += stats.poisson.pmf(n, signals + b) * stats.poisson.pmf(m, tau * b) * inside
    assert covered[0].min() >= 0.95
    assert covered[1].min() >= 0.9


@pytest.mark.parametrize(
    "channels",
    [
        {"sr": ([3], {"s": ([1], [MU, normsys("e", 1.02, 0.98)]), "b": ([0.2], [TINY])})},
        {"sr": ([2, 1], {"s": ([0.75, 0.25], [MU]), "b": ([0.15, 0.05], [TINY])})},
        {
            "sr": ([3], {"s": ([1], [MU]), "b": ([0.4], [FREE])}),
            "cr": ([5000], {"b": ([10000], [FREE])}),
        },
    ],
    ids=["efficiency", "bins of equal purity", "control channel that halves the background"],
)
def test_other_forms_of_a_count_get_its_exact_answers(channels):
    model = hepinfer.load(workspace(channels))
    limit = hepinfer.limit(model, expected=False, precision=0.02)
    assert limit.limit == pytest.approx(poisson_limit(3, 0.2), rel=1e-4)
    assert limit.method == "exact"
    assert "held" in limit.reason
    found = hepinfer.significance(model, precision=0.05)
    assert found.p == pytest.approx(stats.poisson.sf(2, 0.2), rel=1e-3)


def test_several_bins_keep_their_ties():
    s, b, observed = np.array([0.7, 0.3]), np.array([0.02, 0.2]), np.array([2, 0])
    grid = np.stack(np.meshgrid(np.arange(12), np.arange(12)), axis=-1).reshape(-1, 2)
    mu = np.linspace(0, 30, 3001)[:, None]

    def q0(counts):
        return np.max(counts @ np.log1p(mu * s / b).T - mu.T, axis=-1)

    tail = q0(grid) >= q0(observed) - 1e-9
    truth = stats.poisson.pmf(grid[tail], b).prod(axis=1).sum()
    found = hepinfer.significance(simple(s, b, observed, TINY))
    assert found.p == pytest.approx(truth, abs=4 * found.error)
    assert found.diagnostics["profiled_z"] > found.z + 0.1


def test_a_signal_that_is_not_linear_is_held_too():
    model = hepinfer.from_likelihood(
        lambda g, b, data: (
            special.xlogy(data[0], g + g**2 + b) - g - g**2 - b - ((data[1] - b) / 0.002) ** 2 / 2
        ),
        {"g": 1.0, "b": 0.2},
        data=np.array([1.0, 0.2]),
        range={"g": (0, None), "b": (0.1, 0.3)},
        simulate=lambda g, b, rng: np.array([rng.poisson(g + g**2 + b), rng.normal(b, 0.002)]),
    )
    found = hepinfer.limit(model, expected=False, precision=0.03)
    truth = math.sqrt(poisson_limit(1, 0.2) + 0.25) - 0.5
    assert found.limit == pytest.approx(truth, abs=3 * found.error)


def test_the_curve_and_the_belt_describe_the_answer():
    model = hepinfer.load(observed=6, background=3, background_error=1)
    found = hepinfer.limit(model)
    columns = [found.cls.observed, *np.transpose(found.cls.expected)]
    for limit, column in zip([found.limit, *found.expected], columns, strict=True):
        assert np.interp(limit, found.cls.values, column) == pytest.approx(0.05, rel=0.05)
    ends = hepinfer.interval(model)
    assert ends.diagnostics["held_low"] > ends.low
    assert ends.diagnostics["profiled_high"] < ends.high
    belt = ends.belt
    for value, low, high, seen in zip(belt.values, belt.low, belt.high, belt.observed, strict=True):
        assert (low <= seen <= high) == (ends.low <= value <= ends.high)


def test_a_bands_error_includes_its_jump():
    b = 1.01 * optimize.brentq(lambda b: stats.poisson.cdf(2, b) - 0.5, 1, 5)
    truth = poisson_limit(3, b)  # the median count has only just become 3
    for seed in range(25):
        found = hepinfer.limit(observed=2, background=b, method="toys", seed=seed, precision=0.03)
        assert abs(found.expected[2] - truth) < 3 * found.expected_errors[2]


def own_count(n, b):
    return hepinfer.from_likelihood(
        lambda s, data: special.xlogy(data[0], s + b) - s - b,
        {"s": 1.0},
        data=np.array([float(n)]),
        range={"s": (0, None)},
        expected=lambda s: np.array([s + b]),
    )


def own_gaussian(x, response=lambda s: s):
    return hepinfer.from_likelihood(
        lambda s, data: -((data[0] - response(s)) ** 2) / 2,
        {"s": 1.0},
        data=np.array([float(x)]),
        range={"s": (0, None)},
        expected=lambda s: np.array([response(s)]),
    )


@pytest.mark.parametrize(
    ("ask", "n", "b"),
    [
        (hepinfer.limit, 0, 0.01),
        (hepinfer.limit, 0, 40),
        (hepinfer.limit, 5, 3),
        (hepinfer.significance, 3, 0.1),
        (hepinfer.interval, 0, 1),
        (hepinfer.interval, 3, 0.5),
    ],
)
def test_a_users_count_of_few_events_is_refused(ask, n, b):
    with pytest.raises(hepinfer.NoAnswerError, match="`simulate`"):
        ask(own_count(n, b))


def test_a_users_count_of_many_events_is_answered():
    model = own_count(60, 40)
    assert hepinfer.limit(model).limit == pytest.approx(poisson_limit(60, 40), rel=0.03)
    z = stats.norm.isf(stats.poisson.sf(59, 40))
    assert hepinfer.significance(model).z == pytest.approx(z, abs=0.06)
    assert hepinfer.interval(model).method == "profile"


@pytest.mark.parametrize("x", [-4, 0, 0.3, 3, 40])
@pytest.mark.parametrize("power", [1, 2])
def test_a_users_gaussian_is_answered(x, power):
    model = own_gaussian(x, lambda s: (s + 0.1) ** power - 0.1**power)
    response = x + stats.norm.isf(0.05 * stats.norm.cdf(x))
    truth = (response + 0.1**power) ** (1 / power) - 0.1
    assert hepinfer.limit(model).limit == pytest.approx(truth, rel=1e-4)
    assert hepinfer.significance(model).z == pytest.approx(max(x, 0), abs=1e-3)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda m: -abs(m - 1), "parabola"),
        (lambda m: 5 * math.log(m) if 0 < m <= 2 else -math.inf, "parabola"),
        (lambda m: np.logaddexp(-(m**2) / 2, -((m - 3) ** 2) / 2 - 0.2), "parabola"),
    ],
    ids=["kink", "edge", "shoulder"],
)
def test_other_shapes_that_break_wilks_are_refused(function, cause):
    with pytest.raises(hepinfer.NoAnswerError, match=cause):
        hepinfer.interval(hepinfer.from_likelihood(function, {"m": 0.5}))


def test_with_simulate_alone_a_bent_profile_takes_toys():
    model = hepinfer.from_likelihood(
        lambda s, data: special.xlogy(data[0], s + 0.5) - s,
        {"s": 1.0},
        data=np.array([0.0]),
        range={"s": (0, None)},
        simulate=lambda s, rng: np.array([rng.poisson(s + 0.5)]),
    )
    found = hepinfer.interval(model, cl=0.9, precision=0.05)
    assert found.method == "feldman-cousins"
    assert found.high == pytest.approx(1.94, abs=4 * found.error)  # Feldman and Cousins, table IV


def test_two_regular_valleys_give_an_interval_but_no_limit():
    model = own_gaussian(25, lambda s: (s - 8) ** 2)
    found = hepinfer.interval(model)
    assert (found.low, found.high) == pytest.approx((8 - 26**0.5, 8 + 26**0.5), abs=1e-3)
    with pytest.raises(hepinfer.NoAnswerError, match="second maximum"):
        hepinfer.limit(model)


@pytest.mark.parametrize("n", [12, 30, 500])
def test_a_lifetime_is_answered_though_it_is_skewed(n):
    model = hepinfer.from_likelihood(
        lambda tau: -n * (math.log(tau) + 1 / tau), {"tau": 2.0}, range={"tau": (1e-3, None)}
    )
    found = hepinfer.interval(model)
    coverage = np.diff(stats.gamma.cdf([n / found.high, n / found.low], n))[0]
    assert coverage == pytest.approx(found.cl, abs=0.005)


def test_the_weaker_answer_keeps_the_pieces_of_both():
    shared = {"poi": "c", "cl": 0.95, "error": 0.0}
    first = ((0.0, 1.0), (4.0, 5.0))
    second = ((0.0, 2.0), (4.5, 6.0))
    union = ((0.0, 2.0), (4.0, 6.0))
    intervals = [Interval(low=0, high=p[-1][1], intervals=p, **shared) for p in (first, second)]
    assert weaker.interval(*intervals, None).intervals == union
    limits = [Limit(limit=p[-1][1], intervals=p, **shared) for p in (first, second)]
    assert weaker.limit(*limits).intervals == union
    assert weaker.limit(limits[0], Limit(limit=4.5, **shared)).intervals == ()
