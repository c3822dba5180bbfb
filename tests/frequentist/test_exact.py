"""Counting experiments against SciPy, brute force and the reference answers."""

import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import hepinfer
from hepinfer.numerics import log_at_least, log_at_most
from hepinfer_frequentist import belts
from support import command, reference_cases
from workspaces import simple


def cases(*kinds):
    return pytest.mark.parametrize(
        "case", reference_cases("counting", lambda c: c["kind"] in kinds)
    )


def close(value, rel=1e-8):
    return pytest.approx(value, rel=rel, abs=1e-12)


@cases("classical_and_cls_limit")
def test_reference_limits(case):
    given, expected = case["inputs"], case["expected"]
    options = {"observed": given["n"], "background": given["b"], "cl": given["cl"]}
    assert hepinfer.limit(**options).limit == close(expected["cls"])
    classical = hepinfer.limit(method="classical", **options)
    assert classical.limit == close(expected["classical"])
    assert ("empty" in "".join(classical.notes)) == expected["classical_is_empty"]


@cases("feldman_cousins")
def test_reference_unified_intervals(case):
    given, expected = case["inputs"], case["expected"]
    found = hepinfer.interval(observed=given["n"], background=given["b"], cl=given["cl"])
    assert found.method == "feldman-cousins"
    assert found.low == close(expected["lo"])
    assert found.diagnostics["high_at_this_background"] == close(expected["hi"])
    assert found.high == pytest.approx(expected["hi_monotone"], abs=1e-5)


@cases("onoff_significance", "onoff_clt_table")
def test_reference_on_off(case):
    given, expected = case["inputs"], case["expected"]
    model = hepinfer.load(observed=given["n"], control=given["m"], tau=given["tau"])
    signed = hepinfer.significance(model, method="asymptotic", signed=True)
    assert (signed.z, signed.q0, signed.log_p) == tuple(
        close(expected[key]) for key in ("z", "q0", "log_p")
    )
    assert hepinfer.significance(model, method="asymptotic").z == close(max(expected["z"], 0))
    exact = hepinfer.significance(model, method="exact")
    assert exact.q0 == close(expected["q0"])
    if "z_bi" in expected:
        assert exact.z == close(expected["z_bi"])


@pytest.mark.parametrize("mean", [0.3, 7, 150, 2e4])
@pytest.mark.parametrize("sigmas", [-60, -6, -3.9, 0, 4.1, 9, 80])
def test_tails_equal_direct_sums(mean, sigmas):
    n = max(0, round(mean + sigmas * math.sqrt(mean)))
    terms = stats.poisson.logpmf(np.arange(n + 3000 + 2 * int(mean)), mean)
    assert log_at_most(n, mean) == pytest.approx(np.logaddexp.reduce(terms[: n + 1]), abs=1e-9)
    assert log_at_least(n, mean) == pytest.approx(np.logaddexp.reduce(terms[n:]), abs=1e-9)


@pytest.mark.parametrize(("n", "m", "tau"), [(4, 5, 5), (3000, 1000, 1), (5000, 10000, 10)])
def test_binomial_tail_equals_direct_sum(n, m, tau):
    direct = np.logaddexp.reduce(stats.binom.logpmf(np.arange(n, n + m + 1), n + m, 1 / (1 + tau)))
    assert hepinfer.significance(observed=n, control=m, tau=tau, method="exact").log_p == close(
        direct
    )


def accepted(n, s, b, cl):
    k = np.arange(200)
    probability = stats.poisson.pmf(k, s + b)
    rank = probability / stats.poisson.pmf(k, np.maximum(k, b))
    return probability[rank > rank[n]].sum() < cl


@pytest.mark.parametrize("seed", range(12))
def test_unified_ends_are_those_of_the_ordering(seed):
    rng = np.random.default_rng(seed)
    n, b, cl = int(rng.integers(25)), rng.uniform(0, 15), rng.choice([0.6827, 0.9, 0.99])
    low, high, monotone = belts.unified(n, b, cl)
    assert accepted(n, low + 1e-7, b, cl)
    assert accepted(n, high - 1e-7, b, cl)
    outside = [*(high + np.geomspace(1e-7, 3, 60)), *(low - np.geomspace(1e-7, 3, 60))]
    assert not any(accepted(n, s, b, cl) for s in outside if s >= 0)
    further = max(belts.unified(n, b + more, cl)[1] for more in np.linspace(0, 1.5, 31))
    assert further <= monotone + 1e-9


def test_central_belt_is_garwoods_interval():
    found = hepinfer.interval(observed=10, background=3, cl=0.9, method="neyman")
    assert (found.low, found.high) == close(
        (stats.chi2.ppf(0.05, 20) / 2 - 3, stats.chi2.ppf(0.95, 22) / 2 - 3)
    )
    belt = found.belt
    inside = [
        s
        for s, low, high in zip(belt.values, belt.low, belt.high, strict=True)
        if low <= 10 <= high
    ]
    assert (inside[0], inside[-1]) == pytest.approx((found.low, found.high), abs=belt.values[1])
    assert command("interval", "--observed", 0, "--background", 3, "--method", "neyman").status == 3


def test_too_few_events_for_asymptotics():
    model = simple([1], [0.001], [0])
    default = hepinfer.limit(model)
    assert (default.method, default.limit) == ("exact", close(math.log(20)))
    assert hepinfer.limit(model, method="asymptotic").limit == pytest.approx(1.92, abs=0.02)


def test_bands_are_the_limits_of_the_background_quantiles():
    counts = stats.poisson.ppf(stats.norm.cdf([-2, -1, 0, 1, 2]), 7.3)
    limits = [hepinfer.limit(observed=n, background=7.3).limit for n in counts]
    assert hepinfer.limit(observed=2, background=7.3).expected == close(tuple(limits))


def test_deficit_and_excess_stay_finite():
    assert hepinfer.limit(simple([10], [1e4], [5000])).limit == pytest.approx(0.5988, abs=1e-4)
    excess = hepinfer.significance(observed=1000, background=100)
    assert (excess.z, excess.log_p) == pytest.approx((52.96, -1406.85), abs=0.01)


def test_a_deficit_has_no_negative_z_unless_signed():
    capped = hepinfer.significance(observed=2, background=5)
    signed = hepinfer.significance(observed=2, background=5, signed=True)
    assert capped.p == signed.p == close(stats.poisson.sf(1, 5))
    assert (capped.z, signed.z) == (0, close(stats.norm.isf(capped.p)))


def test_fractional_counts_lie_between_whole_ones():
    for ask, key in (
        (hepinfer.limit, "limit"),
        (hepinfer.significance, "z"),
        (hepinfer.interval, "high"),
    ):
        values = [getattr(ask(observed=n, background=4), key) for n in (12, 12.5, 13)]
        assert values[0] < values[1] < values[2]


def test_events_without_any_background_are_refused():
    outcome = command("significance", "--observed", 2, "--background", 0)
    assert outcome.status == 3
    assert "uncertainty" in outcome.err


def test_counting_loads_no_kernel():
    script = (
        "import sys, hepinfer\n"
        "for ask in hepinfer.limit, hepinfer.significance, hepinfer.interval:\n"
        "    ask(observed=5, background=2)\n"
        "    ask(observed=5, background=2, background_error=0.5)\n"
        "    ask(observed=5, control=6, tau=3)\n"
        "assert not {'numba', 'scipy.stats', 'iminuit'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
