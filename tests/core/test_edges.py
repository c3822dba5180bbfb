"""Fits, errors, MINOS and contours on walls, floors and bounds."""

import math

import numpy as np
import pytest
from scipy import optimize, special

import hepinfer
from hepinfer.fitting.minimise import Minima, minimise
from hepinfer_frequentist import impacts
from support import REAL
from walled import random_problem
from workspaces import histosys, normsys, simple

PART_4 = REAL / "datacards/tutorials/longexercise/part4/200/combined.txt"
# 71 is possible at −1 only far from the start. In the last four, a floor meets its bin's wall.
SEEDS = [*range(20), 71, 27, 55, 571, 875]
PROBLEMS = [(seed, False) for seed in SEEDS] + [(seed, True) for seed in (*range(8), 14, 41, 74)]
# These pass a vertex of floors and walls, where the way on is easily missed.
PROBLEMS += [(489, True), (3479, False), (4431, False), (4433, False)]


@pytest.mark.parametrize(("seed", "renormalised"), PROBLEMS)
@pytest.mark.parametrize("mu", [None, -1.0, 2.0])
def test_both_drivers_end_where_slsqp_gains_nothing(seed, renormalised, mu):
    problem = random_problem(seed, renormalised)
    model = problem.model()
    for objective in (None, model.curvature):
        fit = minimise(model, fix={} if mu is None else {"mu": mu}, objective=objective)
        if np.isinf(fit.nll[0]):
            assert problem.minimum(mu) == np.inf
        else:
            assert fit.converged[0]
            x = fit.x[0]
            assert fit.nll[0] == pytest.approx(problem.nll(x, np.maximum(problem.morphed(x), 0)))
            assert fit.nll[0] < problem.minimum_near(x, mu) + 1e-5 < np.inf


def test_toys_on_walls_and_floors_need_no_rescue():
    model = random_problem(3).model()
    fits = minimise(model, model.simulate(model.start, np.random.default_rng(0), 500))
    assert fits.converged.all()
    assert fits.retried.mean() < 0.01


def test_a_profile_goes_on_where_its_start_is_impossible():
    # At mu = −4 the first bin is negative until the systematic passes 2.
    spec = simple([1, 0], [2, 10], [0, 10], histosys("a", [3, 10], [1, 10]))
    model = hepinfer.load(spec, range={"mu": (-10, 10)})
    fit = minimise(model, fix={"mu": -4.0})
    assert fit.converged[0]
    assert fit.x[0, model.index("a")] == pytest.approx(2, abs=1e-8)


def test_an_empty_control_region_does_not_freeze_the_fit(tmp_path):
    card = tmp_path / "card.txt"
    card.write_text(
        "imax 4\njmax 1\nkmax *\nbin A B C D\nobservation 2 0 50 200\nbin A A B C D\n"
        "process sig bkg bkg bkg bkg\nprocess 0 1 1 1 1\nrate 5 1 1 1 1\n"
        "a rateParam A bkg (@0*@1/@2) b,c,d\nb rateParam B bkg 0\nc rateParam C bkg 50\n"
        "d rateParam D bkg 200\n"
    )
    fit = hepinfer.fit(card)
    assert fit.valid
    assert fit.parameters["r"].value == pytest.approx(2 / 5, abs=1e-5)
    assert fit.parameters["c"].error == pytest.approx(math.sqrt(50), rel=1e-3)


def unbinned(events, samples, poi, **parameters):
    channel = {"variable": "x", "unbinned": True, "range": [-1, 1], "samples": samples}
    channel["data"] = {"events": {"x": np.asarray(events, dtype=float)}}
    return {"channels": {"c": channel}, "parameters": parameters, "poi": poi}


@pytest.mark.parametrize("events", [[0.5], [0.3, 0.8], [0.1, 0.2, 0.4, 0.7, 0.9]])
def test_a_wall_leaves_the_error_of_a_yield_that_factorises(events):
    slope = {"b": {"shape": "formula", "formula": "1 + c*x", "yield": "B"}}
    fit = hepinfer.fit(unbinned(events, slope, "B"))
    assert fit.valid
    assert fit.parameters["c"].value == pytest.approx(1, abs=1e-6)
    assert fit.parameters["B"].error == pytest.approx(math.sqrt(len(events)), rel=0.01)
    scores = np.divide(events, np.add(1, events))
    across = 1 / (scores.sum() + math.sqrt(scores.sum() ** 2 + scores @ scores))
    assert fit.parameters["c"].error == pytest.approx(across, rel=0.02)


def test_errors_along_a_wall_are_those_of_the_profile():
    # The wall mu + 3 + a = 0 ties mu to a, which the second bin and its constraint measure.
    spec = simple([1, 0], [3, 400], [0, 400], histosys("a", [4, 420], [2, 380]))
    fit = hepinfer.fit(spec, range={"mu": (-10, 10)})
    assert fit.valid
    assert fit.parameters["mu"].value == pytest.approx(-3, abs=1e-6)
    assert fit.parameters["a"].error == pytest.approx(math.sqrt(1 / 2), rel=1e-3)
    assert fit.parameters["mu"].error == pytest.approx(math.hypot(0.5, math.sqrt(1 / 2)), rel=1e-3)


def test_a_negative_yield_goes_as_far_as_the_density_allows():
    events = np.append(np.linspace(-0.95, -0.4, 10), np.linspace(0.4, 0.95, 10))
    samples = {
        "s": {"shape": "gaussian", "mean": 0.013, "sigma": 0.05, "yield": "N"},
        "b": {"shape": "formula", "formula": "1 + 0*x", "yield": "B"},
    }
    model = hepinfer.load(unbinned(events, samples, "N", N={"range": [-20, 20]}))
    # On the wall, B = −N × ratio, and −ln L = N + B − 20 ln B.
    ratio = 2 / (0.05 * math.sqrt(2 * math.pi))
    best = -20 / (ratio - 1)
    lowest = optimize.brentq(lambda n: 40 * (n / best - 1 - math.log(n / best)) - 1, 2 * best, best)
    fit = hepinfer.fit(model, minos="N")
    assert fit.parameters["N"].value == pytest.approx(best, rel=1e-5)
    assert best + fit.parameters["N"].minos[0] == pytest.approx(lowest, rel=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_parabola_that_touches_zero_inside_its_range(seed):
    rng = np.random.default_rng(seed)
    events = rng.uniform(0.4, 1, 12) * rng.choice([-1, 1], 12)
    samples = {"b": {"shape": "formula", "formula": "c + d*x + x*x", "yield": "B"}}
    fit = hepinfer.fit(unbinned(events, samples, "B", c={"start": 1}, d={"start": 0}))
    grid = np.linspace(-1, 1, 2001)

    def nll(y):
        heights = np.maximum(y[0] + y[1] * events + events**2, 1e-300)
        return 12 - np.log(12 * heights / (2 * y[0] + 2 / 3)).sum()

    positive = {"type": "ineq", "fun": lambda y: y[0] + y[1] * grid + grid**2}
    expected = optimize.minimize(nll, [0.1, 0.0], constraints=positive, tol=1e-12)
    c = fit.parameters["c"].value
    d = fit.parameters["d"].value
    assert fit.valid
    assert c == pytest.approx(d**2 / 4, abs=1e-7)
    assert fit.twice_nll == pytest.approx(2 * expected.fun, abs=1e-4)
    assert fit.parameters["B"].error == pytest.approx(math.sqrt(12), rel=0.01)


def test_an_end_point_has_an_error():
    rng = np.random.default_rng(2)
    events = 0.6 - 1.6 * rng.random(1500) ** (2 / 3)
    samples = {
        "b": {"shape": "formula", "formula": "sqrt(max(end - x, 0))", "yield": "B"},
        "s": {"shape": "gaussian", "mean": 0.5, "sigma": 0.1, "yield": "N"},
    }
    events = np.append(events, rng.normal(0.5, 0.1, 300))
    fit = hepinfer.fit(unbinned(events, samples, "N", end={"start": 0.65, "range": [0.4, 0.9]}))
    assert fit.valid
    assert math.sqrt(300) < fit.parameters["N"].error < 3 * math.sqrt(300)


def deficit_profile(mu, a):
    """−2 ln L of 5 events on 3 mu + 10 × 1.2^a, less a constant."""
    rate = 3 * mu + 10 * 1.2**a
    return 2 * (rate - special.xlogy(5, rate)) + a**2


DEFICIT = simple([3], [10], [5], normsys("a", 1.2, 1 / 1.2))


def test_minos_from_a_bound():
    def profile(mu):
        return optimize.minimize_scalar(lambda a: deficit_profile(mu, a)).fun

    upper = optimize.brentq(lambda mu: profile(mu) - profile(0) - 1, 0, 5)
    best = hepinfer.fit(DEFICIT, minos="mu").parameters["mu"]
    assert best.minos == pytest.approx((0, upper), abs=1e-3)


def test_a_contour_follows_a_bound():
    fit = hepinfer.fit(DEFICIT, contour=["mu", "a"], cl=0.9)
    mu, a = np.array(fit.contour.points).T
    level = deficit_profile(0, fit.parameters["a"].value) - 2 * math.log(0.1)
    assert mu.min() == 0
    assert deficit_profile(mu, a)[mu > 0] == pytest.approx(level, abs=5e-3)
    grid = np.meshgrid(np.arange(0.005, 4, 0.01), np.arange(-4, 4, 0.01))
    area = (mu[:-1] * a[1:] - mu[1:] * a[:-1]).sum() / 2
    assert area == pytest.approx(1e-4 * (deficit_profile(*grid) < level).sum(), rel=0.01)


def test_a_contour_follows_a_wall():
    spec = simple([1, 0], [3, 400], [0, 400], histosys("a", [4, 420], [2, 380]))
    fit = hepinfer.fit(spec, range={"mu": (-10, 10)}, contour=["mu", "a"])
    mu, a = np.array(fit.contour.points).T
    rate = mu + 3 + a
    rise = 2 * rate + a**2 + 2 * (20 * a - 400 * np.log1p(a / 20))
    on_wall = rate < 2e-3
    assert rate.min() > -1e-14
    assert on_wall.sum() > 5
    assert rise[~on_wall] == pytest.approx(-2 * math.log(1 - 0.6827), abs=5e-3)
    assert np.ptp(a) == pytest.approx(2 * math.sqrt(-math.log(1 - 0.6827)), rel=0.01)


@pytest.mark.parametrize("failures", [1, math.inf])
def test_a_failed_refit_does_not_cost_the_ranking(monkeypatch, failures):
    spec = simple([20], [100], [130], normsys("a", 1.1, 0.9), normsys("b", 1.05, 0.95))
    expected = hepinfer.impacts(spec, workers=1)
    failed = []

    def failing(model, fix, **options):
        fits = minimise(model, fix=fix, **options)
        if "a" in fix and len(failed) < failures:
            failed.append(fix)
            return Minima(fits.x + 1, fits.nll, fits.converged & False, fits.retried)
        return fits

    monkeypatch.setattr(impacts, "minimise", failing)
    found = hepinfer.impacts(spec, workers=1)
    assert found.parameters["b"] == expected.parameters["b"]
    assert found.parameters["a"].postfit_up == pytest.approx(
        expected.parameters["a"].postfit_up, rel=1e-3 if failures == 1 else 0.05
    )
    assert any("linear estimate" in note for note in found.notes) == (failures > 1)


@pytest.mark.real_data
def test_a_datacard_whose_fit_ends_on_floors():
    model = hepinfer.load(PART_4, mass=200)
    assert not minimise(model, fix={"r": np.linspace(0, 2, 21)}).retried.any()
    best = hepinfer.fit(model, minos="r").parameters["r"]
    assert np.add(best.value, best.minos) == pytest.approx([0.07, 0.669], abs=0.005)
    assert best.error == pytest.approx(0.3, abs=0.015)
