"""Toy constructions against sums over every outcome, and the choice of the defaults."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

import hepinfer
from hepinfer.fitting.minimise import Minima
from hepinfer.toys import fits as toy_fits
from support import REAL, command
from workspaces import MU, histosys, modifier, normsys, simple, workspace

RATE = normsys("rate", 1.1, 0.9)
BELT = {"method": "feldman-cousins"}
NEEDS_TOYS = {"range": {"s": (0, 1e9)}}  # sums serve only a signal without an upper bound


class OnOff:
    """The construction for n ~ Poisson(s + b), m ~ Poisson(τb), summed over all (n, m)."""

    def __init__(self, n, m, tau):
        self.n, self.m, self.tau = n, m, tau
        self.grid = np.meshgrid(np.arange(130), np.arange(130), indexing="ij")
        self.model = hepinfer.load(observed=n, control=m, tau=tau)

    def background(self, n, m, s):
        half = (n + m - (1 + self.tau) * s) / 2
        return (half + np.sqrt(half**2 + (1 + self.tau) * m * s)) / (1 + self.tau)

    def t(self, n, m, s):
        def log_l(s):
            b = self.background(n, m, s)
            return special.xlogy(n, s + b) + special.xlogy(m, b) - s - (1 + self.tau) * b

        best = np.maximum(n - m / self.tau, 0)
        return 2 * (log_l(best) - log_l(s)) * np.sign(s - best)

    def probability(self, true, inside):
        b = self.background(self.n, self.m, true)
        return (
            stats.poisson.pmf(self.grid[0], true + b)
            * stats.poisson.pmf(self.grid[1], self.tau * b)
        )[inside].sum()

    def cls(self, s):
        tail = self.t(*self.grid, s) >= self.t(self.n, self.m, s) - 1e-9
        return self.probability(s, tail) / self.probability(0, tail)

    def p0(self):
        return self.probability(0, self.t(*self.grid, 0) <= self.t(self.n, self.m, 0) + 1e-9)

    def unified_p(self, s):
        return self.probability(
            s, abs(self.t(*self.grid, s)) >= abs(self.t(self.n, self.m, s)) - 1e-9
        )


@pytest.mark.parametrize(
    ("n", "m", "tau"), [(0, 6, 2), (4, 5, 5), (3, 20, 1), (25, 12, 2), (1, 0, 2)]
)
def test_limits_equal_the_construction(n, m, tau):
    exact = OnOff(n, m, tau)
    truth = optimize.brentq(lambda s: exact.cls(s) - 0.05, 1, 60)
    sums, by_toys = (
        hepinfer.limit(exact.model, method=k, expected=False) for k in ("summed", "toys")
    )
    assert abs(sums.limit - truth) <= sums.error < 1e-4 * truth
    assert abs(by_toys.limit - truth) / 4 < by_toys.error <= 0.01 * by_toys.limit


@pytest.mark.parametrize(("n", "m", "tau"), [(4, 5, 5), (1, 0, 2), (40, 12, 3), (70, 10, 2)])
def test_p_values_equal_the_construction(n, m, tau):
    exact = OnOff(n, m, tau)
    found = hepinfer.significance(exact.model, method="toys")
    assert found.p == pytest.approx(exact.p0(), abs=4 * found.error)
    assert found.q0 == pytest.approx(-exact.t(n, m, 0))
    sums = hepinfer.significance(exact.model, method="summed")
    assert sums.p == pytest.approx(exact.p0(), abs=sums.error)
    assert (sums.q0, sums.expected) == pytest.approx((found.q0, found.expected), rel=1e-4)


@pytest.mark.parametrize("cl", [0.6827, 0.95])
def test_unified_intervals_equal_the_construction(cl):
    exact = OnOff(19, 21, 3)
    sums, by_toys = (hepinfer.interval(exact.model, cl=cl, **BELT, **k) for k in ({}, NEEDS_TOYS))
    assert ("toys" in sums.diagnostics, "toys" in by_toys.diagnostics) == (False, True)
    for found, reach in ((sums, 1.01), (by_toys, 5)):
        for end, side in ((found.low, -1), (found.high, 1)):
            inner, outer = (exact.unified_p(end + k * side * found.error) for k in (-reach, reach))
            assert inner > 1 - cl > outer


@pytest.mark.parametrize(
    "counts",
    [
        {"observed": 3, "background": 2, "background_error": 0.5},
        {"observed": 9, "background": 2, "background_error": 3},
        {"observed": 10200, "background": 1e4, "background_error": 300},
        {"observed": 14, "background": 5, "background_error": 5, "constraint": "lognormal"},
        {"observed": 7.5, "control": 30000, "tau": 1e4},
        {"model": simple([1.5], [2], [3], modifier("shapesys", "mc", [3]))},
    ],
)
def test_sums_equal_the_toys(counts):
    model = hepinfer.load(counts["model"]) if "model" in counts else hepinfer.load(**counts)
    sums, found = (hepinfer.limit(model, method=k, precision=0.02) for k in ("summed", "toys"))
    errors = np.hypot([sums.error, *sums.expected_errors], [found.error, *found.expected_errors])
    pulls = np.subtract([found.limit, *found.expected], [sums.limit, *sums.expected]) / errors
    assert np.abs(pulls).max() < 4
    sums, found = (hepinfer.significance(model, method=k, signed=True) for k in ("summed", "toys"))
    assert sums.p == pytest.approx(found.p, abs=4 * found.error)
    sums, found = (
        hepinfer.interval(model, method="neyman", precision=0.03, range={model.poi: (0, high)})
        for high in (math.inf, 1e9)
    )
    assert (sums.low, sums.high) == pytest.approx((found.low, found.high), abs=4 * found.error)


@pytest.mark.parametrize("method", ["summed", "toys"])
def test_a_large_deficit_keeps_its_significance(method):
    n, m = np.ogrid[:200, :200]  # with tau = 1 and no signal, both means are 45
    root = np.sign(n - m) * np.sqrt(2 * sum(special.kl_div(k, (n + m) / 2) for k in (n, m)))
    below = root < root[5, 85] - 1e-9
    chance = (stats.poisson.pmf(n, 45) * stats.poisson.pmf(m, 45))[below].sum()
    found = hepinfer.significance(observed=5, control=85, tau=1, signed=True, method=method)
    assert found.z == pytest.approx(stats.norm.ppf(chance), abs=0.05)


@pytest.mark.parametrize(("n", "b", "error"), [(2, 0.5, 0.4), (1, 3, 0.01), (3, 2, 0.5)])
def test_toy_intervals_find_the_steps_of_the_p_value(n, b, error):
    model = hepinfer.load(observed=n, background=b, background_error=error)
    sums = hepinfer.interval(model, **BELT)
    for seed in range(2):
        found = hepinfer.interval(model, seed=seed, precision=0.02, **BELT, **NEEDS_TOYS)
        assert (found.low, found.high) == pytest.approx((sums.low, sums.high), abs=4 * found.error)


@pytest.mark.parametrize(("b", "cl"), [(2, 0.9), (2.3, 0.9), (3, 0.9), (1, 0.6827), (5.1, 0.5)])
def test_without_events_a_tiny_uncertainty_changes_nothing(b, cl):
    known, nearly = (hepinfer.load(observed=0, background=b, background_error=e) for e in (0, 1e-5))
    exact, found = (hepinfer.interval(model, cl=cl, **BELT) for model in (known, nearly))
    ends = exact.low, exact.diagnostics["high_at_this_background"]
    assert (found.low, found.high) == pytest.approx(ends, abs=1e-3)


def test_errors_describe_the_distance_from_the_sums():
    model = hepinfer.load(observed=6, background=4, background_error=1)
    truth = hepinfer.limit(model, method="summed", expected=False).limit
    options = {"method": "toys", "expected": False, "precision": 0.02}
    found = [hepinfer.limit(model, seed=k, **options) for k in range(20)]
    assert 0.5 < np.mean([((f.limit - truth) / f.error) ** 2 for f in found]) ** 0.5 < 1.55  # 3σ


@pytest.mark.parametrize(("n", "b"), [(0, 0.001), (3, 3), (2, 0), (0, 20), (5000, 1e4), (60, 20.5)])
def test_toy_limits_and_bands_equal_exact_ones(n, b):
    exact, found = (hepinfer.limit(observed=n, background=b, method=m) for m in ("exact", "toys"))
    assert found.limit == pytest.approx(exact.limit, abs=4 * found.error)
    for value, error, truth in zip(
        found.expected, found.expected_errors, exact.expected, strict=True
    ):
        assert value == pytest.approx(truth, abs=4 * error)


@pytest.mark.parametrize(("n", "b"), [(2, 0.4), (30, 3), (1000, 100)])
def test_importance_sampling_reaches_far_tails_and_counts_ties(n, b):
    exact, found = (
        hepinfer.significance(observed=n, background=b, method=m) for m in ("exact", "toys")
    )
    assert found.log_p == pytest.approx(
        exact.log_p, abs=4 * (found.error / found.p if found.p else 0.2)
    )


def test_an_empty_tail_gives_a_bound():
    found = hepinfer.significance(
        observed=30, background=3, method="toys", importance=False, toys=1000
    )
    assert found.bound
    assert found.p == pytest.approx(1 - 0.05**0.001)


@pytest.mark.parametrize(
    ("observed", "others"), [([0, 0], lambda mu: 1), ([0, 1], lambda mu: 1 + 2 * mu / 31)]
)
def test_a_deficit_that_no_negative_signal_gives(observed, others):
    found = hepinfer.limit(simple([1, 1], [20, 10], observed), expected=False)
    truth = optimize.brentq(lambda mu: math.exp(-2 * mu) * others(mu) - 0.05, 1, 3)
    assert found.limit == pytest.approx(truth, abs=4 * found.error)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize(
    ("signal", "background", "observed"),
    [([1], [3], [0]), ([0.1], [100], [100]), ([1, 2], [3, 1], [2, 3])],
)
def test_scaling_the_signal_scales_the_limit(scale, signal, background, observed):
    plain, scaled = (
        hepinfer.limit(
            simple(np.multiply(signal, k), background, observed, RATE),
            expected=False,
            precision=0.02,
        )
        for k in (1, scale)
    )
    assert scaled.limit * scale == pytest.approx(plain.limit, rel=1e-3)


@pytest.mark.parametrize("ask", [hepinfer.limit, hepinfer.significance, hepinfer.interval])
def test_no_sensitivity_is_said(ask):
    with pytest.raises(hepinfer.NoAnswerError, match="signal is not zero"):
        ask(simple([0, 0], [3, 1], [2, 3], RATE))


def test_an_empty_bin_is_ignored():
    found = hepinfer.limit(simple([1, 0], [5, 0], [5, 0]), expected=False)
    assert found.limit == pytest.approx(
        hepinfer.limit(observed=5, background=5).limit, abs=4 * found.error
    )


def test_a_limit_above_the_given_range_is_marked():
    found = hepinfer.limit(observed=3, background=1, range={"s": (0, 2)})
    assert found.limit == hepinfer.limit(observed=3, background=1).limit
    assert "no allowed value is excluded" in found.notes[0]


def test_a_wall_is_not_reported_as_a_limit():
    model = workspace(
        {
            "sr": ([3], {"signal": ([0.01], [MU]), "background": ([3], [])}),
            "cr": ([0], {"loss": ([-0.1], [MU]), "background": ([1], [])}),
        }
    )
    with pytest.raises(hepinfer.NoAnswerError):
        hepinfer.limit(model, method="asymptotic")


@pytest.mark.parametrize(("cl", "limit"), [(0.9, 3.070), (0.95, 3.770)])
def test_asymptotic_levels(cl, limit):
    found = hepinfer.limit(simple([2], [10], [10]), method="asymptotic", cl=cl)
    assert found.limit == pytest.approx(limit, abs=1e-3)


def test_asymptotic_error_covers_the_closed_form():
    found = hepinfer.limit(observed=10, background=10, method="asymptotic")
    truth = optimize.brentq(
        lambda s: 2 * (s - 10 * math.log1p(s / 10)) - stats.norm.isf(0.025) ** 2, 1, 20, xtol=1e-13
    )
    assert abs(found.limit - truth) <= found.error < 1e-5 * truth


@pytest.mark.real_data
def test_combines_bands_are_ours_at_its_quantiles():
    card = "tutorials/counting/realistic-counting-experiment.txt"
    model = hepinfer.load(REAL / "datacards" / card)

    def nll(x, r, n, aux):  # the card, written out
        lumi, higgs, gluons, others, ww = x
        mean = 1.11**lumi * (r * 1.47 * 1.16**higgs + 0.06 * 1.5**gluons) + 0.22 * 1.3**others
        counts = special.kl_div([n, aux[4]], [mean + 0.16 * ww, ww]).sum()
        return counts + np.sum((x[:4] - aux[:4]) ** 2) / 2

    def fit(*arguments):
        start, bounds = [0, 0, 0, 0, 4], [(None, None)] * 4 + [(0.1, None)]
        return optimize.minimize(nll, start, arguments, bounds=bounds, tol=1e-13)

    x = fit(0, 0, np.array([0, 0, 0, 0, 4])).x
    asimov = 0.06 * 1.11 ** x[0] * 1.5 ** x[2] + 0.22 * 1.3 ** x[3] + 0.16 * x[4]

    def band(quantile):
        level = (stats.norm.ppf(quantile) + stats.norm.isf(0.05 * quantile)) ** 2 / 2
        return optimize.brentq(lambda r: fit(r, asimov, x).fun - level, 0.5, 10, xtol=1e-6)

    ours = hepinfer.limit(model, method="asymptotic").expected
    assert ours == pytest.approx([band(q) for q in stats.norm.cdf(range(-2, 3))], rel=1e-5)
    # Combine's quantiles are rounded, and its bisection stops within about 0.5%.
    combine = [0.964, 1.4329, 2.3281, 3.98, 6.6194]
    assert combine == pytest.approx([band(q) for q in (0.025, 0.16, 0.5, 0.84, 0.975)], rel=6e-3)


def test_large_counts_take_the_formulae():
    model = hepinfer.load(simple([20, 60], [2000, 900], [2050, 990], normsys("rate", 1.02, 0.98)))
    found = [ask(model) for ask in (hepinfer.limit, hepinfer.significance, hepinfer.interval)]
    assert [f.method for f in found] == ["asymptotic", "asymptotic", "profile"]
    assert all("effective events" in f.reason for f in found)
    by_toys = hepinfer.limit(model, method="toys", expected=False)
    assert found[0].limit == pytest.approx(by_toys.limit, abs=4 * by_toys.error)


def test_one_sided_systematics_take_toys_at_any_count():
    b = np.array([6000.0, 3000, 1000])
    shifts = [
        histosys(f"x{i}", b + np.array([5, 10, 20]), b + np.array([5, 10, 20])) for i in range(6)
    ]
    model = hepinfer.load(simple([1, 3, 6], b, [6030, 3060, 1110], *shifts))
    found = hepinfer.significance(model, precision=0.2)
    assert found.method == "toys"
    assert found.z - found.diagnostics["asymptotic_z"] > 0.1


@pytest.mark.parametrize(
    ("sigmas", "low", "high"), [(-1, 0, 0.81), (0, 0, 1.64), (1.5, 0.22, 3.14), (3, 1.37, 4.64)]
)
def test_large_counts_near_the_bound_give_the_gaussian_unified_interval(sigmas, low, high):
    # Table X of Feldman and Cousins, at 90%.
    found = hepinfer.interval(observed=1e8 + 1e4 * sigmas, background=1e8, cl=0.9)
    assert (found.low / 1e4, found.high / 1e4) == pytest.approx((low, high), abs=0.02)


def test_bootstrap_of_a_count_gives_its_quantiles():
    found = hepinfer.interval(observed=400, background=100, method="bootstrap")
    truth = stats.poisson.ppf([0.15865, 0.84135], 400) - 100
    assert (found.low, found.high) == pytest.approx(tuple(truth), abs=1 + 4 * found.error)


def test_workers_change_no_number():
    model = hepinfer.load(observed=6, background=4, background_error=1)
    one, two = (hepinfer.limit(model, method="toys", precision=0.03, workers=k) for k in (1, 2))
    assert (one.limit, one.expected) == (two.limit, two.expected)


def test_failed_fits_are_counted_and_kept(monkeypatch):
    real = toy_fits.minimise_globally

    def first_fails(*arguments, **options):
        fits = real(*arguments, **options)
        first = np.arange(len(fits.nll)) == 0
        return Minima(fits.x, fits.nll, fits.converged & ~first, fits.retried | first)

    options = {
        "observed": 9,
        "background": 4,
        "background_error": 1,
        "method": "toys",
        "toys": 3000,
    }
    clean = hepinfer.significance(**options)
    monkeypatch.setattr(toy_fits, "minimise_globally", first_fails)
    found = hepinfer.significance(**options)
    assert found.p == clean.p
    assert 0 < found.diagnostics["failed_toys"] <= found.diagnostics["retried_toys"]
    assert "failed even on retry" in found.notes[0]


def test_the_command_gives_the_fixed_keys():
    found = command("limit", "--observed", 3, "--control", 6, "--tau", 2, "--json").json
    assert (found["method"], len(found["expected"])) == ("summed", 5)
    assert 0 < found["error"] < 0.01 * found["limit"]


@pytest.mark.real_data
def test_a_measurement_far_from_no_signal_needs_no_toys():
    model = hepinfer.load(REAL / "workspaces" / "ttbar.json.gz")
    assert hepinfer.limit(model, expected=False).method == "asymptotic"
    assert "indicative" in hepinfer.significance(model).reason


@pytest.mark.real_data
def test_weighted_toys_agree_with_plain_ones_on_a_real_workspace():
    model = hepinfer.load(REAL / "workspaces" / "1Lbb.json.gz")
    weighted, plain = (
        hepinfer.significance(model, method="toys", toys=size, importance=importance)
        for size, importance in ((500, True), (1500, False))
    )
    assert weighted.p == pytest.approx(plain.p, abs=4 * math.hypot(weighted.error, plain.error))
