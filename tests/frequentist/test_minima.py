"""Likelihoods with several minima, against closed forms and grids that use no fitter."""

import json

import numpy as np
import pytest
from scipy import optimize, special, stats

import hepinfer
from hepinfer.errors import NoAnswerError
from hepinfer.fitting.global_fit import minimise_globally
from hepinfer.fitting.profile import Profile, best_fit, local_minima, regions
from hepinfer.runtime import better_fits
from support import command, templates

EDGES = np.linspace(100, 160, 61)


def deviance(counts, means):
    return 2 * special.kl_div(counts, means).sum(axis=-1)


def mirrored(counts=10_400.0):
    """One bin with the mean 10,000 + 100c², which cannot tell c from −c."""
    return hepinfer.load(templates([counts], "c", {"": [1e4], "c^2": [100]}, c={"range": [-9, 9]}))


def interference(root, bins=((1000, -60, 30), (400, -50, 20), (100, -30, 8))):
    background, linear, square = np.array(bins, dtype=float).T

    def means(root):
        root = np.asarray(root)[..., None]
        return background + linear * root + square * root**2

    samples = {"": background, "sqrt(mu)": linear, "mu": square}
    return hepinfer.load(templates(means(root), "mu", samples)), means


def spectrum(size, position, mean="mass", **parameters):
    """The expected counts of a peak on a flat background of 100 in each bin."""
    counts = 100 + size * np.diff(stats.norm.cdf(EDGES, position, 1.0))
    samples = {
        "background": {"source": [100.0] * 60},
        "signal": {"shape": "gaussian", "mean": mean, "sigma": 1.0, "yield": "mu"},
    }
    channel = {"data": counts.tolist(), "bins": EDGES.tolist(), "samples": samples}
    channel["mc_statistics"] = False
    parameters = parameters or {"mass": {"range": [105, 155]}}
    return hepinfer.load({"channels": {"m": channel}, "parameters": parameters, "poi": "mu"})


def test_a_fit_crosses_the_ridge_of_an_interference_term():
    model, _ = interference(3.0)
    assert hepinfer.fit(model).parameters["mu"].value == pytest.approx(9, abs=1e-5)


def test_a_zero_slope_at_the_start_is_no_minimum():
    samples = {"": [100], "mu^2": [10]}
    model = hepinfer.load(templates([160], "mu", samples, mu={"start": 0, "range": [0, 50]}))
    z = hepinfer.significance(model, method="asymptotic").z
    assert z**2 == pytest.approx(deviance(np.array([160]), 100), abs=1e-6)


def test_a_narrow_valley_far_from_the_start_is_found():
    samples = {"": [1000, 500], "c": [570, 230], "c^2": [100, 40]}
    model = hepinfer.load(templates([2100, 940], "c", samples, c={"range": [-55, 55]}))
    assert sorted(local_minima(model).x[:, 0].round(1)) == [-7.2, 1.5]


def test_a_mass_scale_moves_the_peak_to_the_data():
    scale = {"gaussian": {"mean": 1, "sigma": 0.02}}
    model = spectrum(150, 135, "130 * scale", scale=scale)
    assert hepinfer.fit(model).parameters["scale"].value == pytest.approx(135 / 130, abs=1e-3)


@pytest.mark.parametrize("root", [0.0, 0.4, 2.2])
def test_every_toy_gets_its_global_fit(root):
    model, means = interference(root, ((1000, -60, 30), (400, -50, 24)))
    x = model.point({"mu": root**2})
    toys = model.simulate(x, np.random.default_rng(1), 300)
    fits = minimise_globally(model, toys, start=x)
    counts = toys.parts[0]
    on_grid = deviance(counts[:, None], means(np.linspace(0, 5, 2001))).min(axis=1)
    assert fits.converged.all() and not fits.retried.any()
    assert np.all(deviance(counts, means(np.sqrt(fits.x[:, 0]))) <= on_grid + 1e-5)


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [
        ("profile", 1e-5),
        ("asymptotic", 1e-5),
        ("auto", 0.02),
        ("neyman", 0.03),
        ("bootstrap", 0.03),
    ],
)
def test_an_interval_has_a_piece_for_each_sign(method, tolerance):
    def excess(c):
        return deviance(np.array([10_900.0]), 1e4 + 100 * c * c) - stats.chi2.ppf(0.95, 1)

    low = optimize.brentq(excess, 0, 3)
    high = optimize.brentq(excess, 3, 9)
    found = hepinfer.interval(mirrored(10_900), method=method, cl=0.95, seed=1)
    assert np.ravel(found.intervals) == pytest.approx([-high, -low, low, high], abs=tolerance)
    assert (found.low, found.high) == (found.intervals[0][0], found.intervals[1][1])


def test_pieces_join_when_the_level_passes_their_ridge():
    profile = Profile(mirrored(10_150))
    assert [len(profile.pieces(level)) for level in (1, 4)] == [2, 1]


def test_regions_end_between_marks_of_different_verdicts():
    found = regions([1, 2, 3, 4, 5], (0, 9), lambda mark: mark != 4, lambda a, b: (a + b) / 2)
    assert found == [(0.5, 3.5), (4.5, 7.0)]


@pytest.mark.parametrize("method", ["asymptotic", "cls"])
def test_a_limit_keeps_the_signal_that_looks_like_none(method):
    # The mean returns to the background at μ = 4, and is 5σ below it at μ = 1.
    model, _ = interference(0.1, ((1e4, -1000, 500),))
    found = hepinfer.limit(model, method=method, seed=1, precision=0.02)
    (zero, first), (second, last) = found.intervals
    assert zero == 0 and first < 1 < second < 4 < last == found.limit
    assert "not one piece" in str(found)
    assert found.expected[2] > 3.5
    assert max(np.array(found.cls.observed)[np.array(found.cls.values) > 3]) > 0.3


def test_the_pieces_of_a_toy_limit_are_those_of_exact_sums():
    model, means = interference(0.1, ((1e4, -1000, 500),))
    n = np.arange(9000.0, 10_800)
    spread = np.sqrt(np.maximum(1 + (n - 1e4) / 500, 0))
    best = np.where(spread <= 1, 1 - spread, 1 + spread)  # of two equal fits, the smaller
    floor = deviance(n[:, None], means(best))

    def cls(mu):
        q = np.where(best**2 <= mu, deviance(n[:, None], means(np.sqrt(mu))) - floor, 0)
        tail = q >= q[n == 9905]
        signal, null = (stats.poisson.pmf(n, means(root))[tail].sum() for root in (mu**0.5, 0))
        return signal / null

    signals = np.linspace(0.02, 6, 1200)
    allowed = np.array([cls(mu) > 0.05 for mu in signals])
    found = hepinfer.limit(model, method="toys", seed=1, expected=False)
    ends = signals[np.flatnonzero(np.diff(allowed))]
    assert np.ravel(found.intervals)[1:] == pytest.approx(ends, abs=4 * found.error + 0.005)


def test_the_limit_lies_above_a_far_best_fit():
    model, _ = interference(3.0)
    found = hepinfer.limit(model, seed=1, expected=False, precision=0.01)
    assert 10.4 < found.limit < 11.2 and not found.intervals


@pytest.mark.parametrize("size", [60, 110])
def test_the_significance_with_a_free_mass_is_global(size):
    model = spectrum(size, 130)
    z = hepinfer.significance(model, method="asymptotic").z
    found = hepinfer.significance(model, seed=1, precision=0.05)
    # Rice's formula, for a Gaussian of σ = 1 in bins of width 1.
    upcrossings = 50 / (2 * np.pi * np.sqrt(2 * (1 + 1 / 12))) * np.exp(-z * z / 2)
    assert found.p == pytest.approx(stats.norm.sf(z) + upcrossings, rel=0.25)
    assert "search" in " ".join(found.notes)


def test_the_yield_of_a_fluctuation_with_a_free_mass_may_be_zero():
    model = spectrum(30, 130)
    assert hepinfer.interval(model, method="profile").low > 0
    assert hepinfer.interval(model, seed=1, precision=0.1).low == 0


def test_the_mass_of_a_weak_peak_is_refused_and_that_of_a_clear_one_given():
    with pytest.raises(NoAnswerError, match=r"may be a fluctuation.*`search`"):
        hepinfer.interval(spectrum(50, 130).with_poi("mass"))
    clear = hepinfer.interval(spectrum(400, 130).with_poi("mass"), seed=1, precision=0.1)
    assert clear.low < 130 < clear.high < clear.low + 0.3


def needle():
    """A parabola at 1, and a deeper well at 2.3 that is too narrow for any scan."""

    def nll(a):
        return (a - 1) ** 2 / 2 - 5 * np.exp(-(((a - 2.3) / 1e-3) ** 2))

    return hepinfer.from_likelihood(lambda a: -nll(a), {"a": 0.0})


def test_a_better_point_in_a_scan_becomes_the_fit_of_the_whole_run():
    scan = ("scan", {"span": [(0.3, 2.3)], "points": 5})
    found = hepinfer.run(needle(), questions=["fit", scan])
    assert found["fit"].parameters["a"].value == pytest.approx(2.3, abs=1e-4)
    assert found["scan"].best[0] == pytest.approx(2.3, abs=1e-4)


def test_an_offered_point_restarts_a_question_only_if_it_is_better():
    model = needle()
    fits = []

    def question():
        fits.append(best_fit(model).x[0, 0])
        better_fits.offer(model, np.array([[0.0], [2.3001]]))

    better_fits.settled(model, question)
    assert fits == pytest.approx([1, 2.3], abs=1e-5)


def test_a_question_that_never_settles_is_refused():
    model = mirrored()
    with pytest.raises(NoAnswerError, match="many minima"):
        better_fits.settled(model, lambda: better_fits.report(model, best_fit(model).x[0]))


def test_the_command_gives_the_pieces(tmp_path):
    path = tmp_path / "analysis.yaml"
    samples = {"": [1e4], "c^2": [100]}
    path.write_text(json.dumps(templates([10_900], "c", samples, c={"range": [-9, 9]})))
    found = command("interval", path, "--method", "profile", "--json").json
    assert np.shape(found["intervals"]) == (2, 2)
    assert found["low"] == pytest.approx(-found["high"])


def test_only_curved_parameters_are_searched():
    samples = {"a * b / d": [10, 5], "mu": [1, 2], "c^2": [1, 1], "exp(k)": [3, 1]}
    model = hepinfer.load(templates([15, 9], "mu", samples, **{name: {} for name in "abcdk"}))
    assert set(model.nonlinear) == {"c", "k"}


def test_a_free_width_does_not_collapse_onto_chance_neighbours(tmp_path):
    rng = np.random.default_rng(3)
    events = np.r_[rng.uniform(100, 160, 50), rng.normal(125, 2, 12), 140.0, 140.002]
    path = tmp_path / "events.csv"
    np.savetxt(path, events, header="m", comments="")

    signal = {"shape": "gaussian", "mean": "mass", "sigma": "w", "yield": "mu"}
    samples = {"background": {"shape": "exponential"}, "signal": signal}
    channel = {"variable": "m", "unbinned": True, "range": [100, 160], "samples": samples}
    channel["data"] = {"file": str(path)}
    parameters = {"mass": {"start": 125}, "w": {"start": 2}}
    model = hepinfer.load({"channels": {"c": channel}, "parameters": parameters, "poi": "mu"})
    found = hepinfer.fit(model)
    spike = {"c_background_yield": 62, "c_background_slope": 0, "mu": 2, "mass": 140.001, "w": 1e-3}
    assert -2 * model.log_likelihood(model.point(spike))[0] < found.twice_nll
    assert found.valid and 0.5 < found.parameters["w"].value < 5
