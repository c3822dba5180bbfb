"""Likelihoods whose other minima a scan along one axis, or at one scale, would miss."""

import numpy as np
import pytest
from scipy import optimize, stats

import hepinfer
from hepinfer.errors import NoAnswerError
from support import ROOT, templates


def test_a_product_of_factors_is_searched():
    first, second, both = np.array([[100, 40, 5], [60, 80, 10], [20, 50, 90.0]])
    data = 200 + 6 * first + 0.5 * second + 3 * both
    samples = {"": [200] * 3, "a": first, "b": second, "a*b": both}
    ranges = {name: {"range": [0, 8]} for name in "ab"}
    model = hepinfer.load(templates(data, "a", samples, **ranges))
    assert set(model.nonlinear) == {"a", "b"}
    assert hepinfer.fit(model).parameters["a"].value == pytest.approx(6, abs=1e-4)


def test_products_that_are_independent_are_not_searched():
    samples = {"k": [100, 50], "k*mu": [5, 20]}
    assert hepinfer.load(templates([110, 70], "mu", samples, k={})).nonlinear == ()


@pytest.mark.parametrize("seed", range(3))
def test_both_solutions_for_a_pair_of_phases_are_found(seed):
    def rates(gamma, delta, r):
        angles = np.array([delta + gamma, delta - gamma])
        return 2000 * (1 + r * r + 2 * r * np.concatenate([np.cos(angles), np.sin(angles)]))

    data = np.random.default_rng(seed).poisson(rates(1.15, 2.3, 0.1))
    forms = [f"{f}(delta{sign}gamma)" for f in ("cos", "sin") for sign in "+-"]
    samples = {
        f"1 + r^2 + 2*r*{form}": 2000.0 * row for form, row in zip(forms, np.eye(4), strict=True)
    }
    phase = {"range": [-np.pi, np.pi]}
    settings = {"gamma": phase, "delta": phase, "r": {"range": [0, 1], "start": 0.2}}
    model = hepinfer.load(templates(data, "gamma", samples, **settings))
    lower, upper = hepinfer.interval(model, method="profile", cl=0.95).intervals
    assert np.subtract(upper, lower) == pytest.approx([np.pi, np.pi], abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_a_frequency_in_an_own_likelihood_is_found(seed):
    rng = np.random.default_rng(seed)
    times = rng.uniform(0, 50, 60)
    heights = np.sin(17.7 * times) + rng.normal(size=60)

    def log_likelihood(w):
        return -np.sum((heights - np.sin(np.multiply.outer(w, times))) ** 2, axis=-1) / 2

    model = hepinfer.from_likelihood(log_likelihood, {"w": 10.0}, range={"w": (0, 30)})
    on_grid = -2 * log_likelihood(np.linspace(0, 30, 30_001)).max()
    assert hepinfer.fit(model).twice_nll <= on_grid + 1e-6


@pytest.mark.parametrize("scale", [1e-12, 1e-8, 1e4, 1e9])
def test_pieces_do_not_depend_on_the_parameters_unit(scale):
    def pieces(unit):
        samples = {"": [1000, 500], f"c/{unit}": [100, 60], f"(c/{unit})^2": [50, 28]}
        model = hepinfer.load(templates([1400, 725], "c", samples))
        return np.ravel(hepinfer.interval(model, method="profile", cl=0.95).intervals) / unit

    assert len(pieces(1.0)) == 4
    assert pieces(scale) == pytest.approx(pieces(1.0), abs=1e-4)


def mixing(count, **settings):
    return hepinfer.load(templates([count], "t", {"": [200], "sin(2*t)^2": [300]}, t=settings))


def test_a_limit_on_an_angle_stays_in_its_range():
    def cls(t):
        return stats.poisson.cdf(205, 200 + 300 * np.sin(2 * t) ** 2) / stats.poisson.cdf(205, 200)

    right = optimize.brentq(lambda t: cls(t) - 0.05, 0, 0.7)
    found = hepinfer.limit(mixing(205, range=[0, 0.785]), seed=1)
    assert found.limit == pytest.approx(right, abs=4 * found.error)
    assert not found.intervals and not found.notes


@pytest.mark.parametrize("method", ["cls", "asymptotic"])
def test_a_limit_that_reaches_the_bound_says_so(method):
    found = hepinfer.limit(mixing(205, range=[0, 0.1]), method=method, seed=1)
    assert found.limit == found.expected[-1] == 0.1
    assert "do not exclude the bound" in found.notes[0]


def test_the_interval_of_a_phase_without_a_range_is_refused():
    with pytest.raises(NoAnswerError, match="Give it a range"):
        hepinfer.interval(mixing(290), method="profile")


def test_a_negative_sum_at_the_start_of_a_coefficient_is_no_fault():
    samples = {"": [100], "c": [-150], "c^2": [40]}
    model = hepinfer.load(templates([86], "c", samples, c={"range": [-0.5, 0.5]}))
    root = (150 - np.sqrt(150**2 - 160 * 14)) / 80
    assert hepinfer.fit(model).parameters["c"].value == pytest.approx(root, abs=1e-5)


@pytest.mark.parametrize("verb", [hepinfer.limit, hepinfer.significance])
def test_a_one_sided_test_of_a_negative_coefficient_is_refused(verb):
    samples = {"": [1000, 500], "c": [100, 10], "c^2": [10, 20]}
    with pytest.raises(NoAnswerError, match="Use `interval`"):
        verb(hepinfer.load(templates([790, 650], "c", samples)))


def test_a_signal_that_fades_at_large_values_has_a_significance():
    model = hepinfer.load(templates([260], "mu", {"": [200], "mu*exp(-mu/25)": [100]}))
    z = np.sqrt(2 * (260 * np.log(1.3) - 60))
    assert hepinfer.significance(model, method="asymptotic").z == pytest.approx(z, abs=1e-4)


def abcd_card(path, counts, signals):
    rows = [
        "imax 4\njmax 1\nkmax *\nbin A B C D",
        "observation " + " ".join(map(str, counts)),
        "bin A A B B C C D D\nprocess s b s b s b s b\nprocess 0 1 0 1 0 1 0 1",
        "rate " + " ".join(f"{signal} 1" for signal in signals),
        "a rateParam A b (@0*@1/@2) bb,cc,dd",
        *(f"{r * 2} rateParam {r.upper()} b {n}" for r, n in zip("bcd", counts[1:], strict=True)),
    ]
    path.write_text("\n".join(rows) + "\n")
    return hepinfer.load(path)


def test_abcd_with_signal_in_its_controls_finds_the_other_root(tmp_path):
    model = abcd_card(tmp_path / "card.txt", (14000, 20000, 20000, 30000), (1000, 1000, 1000, 100))
    closure = np.polymul([-1000, 14000], [-100, 30000]) - np.polymul([-1000, 20000], [-1000, 20000])
    root = np.roots(closure).max()
    assert hepinfer.fit(model).parameters["r"].value == pytest.approx(root, abs=1e-4)


def test_abcd_passes_over_a_root_with_negative_backgrounds(tmp_path):
    model = abcd_card(tmp_path / "card.txt", (130, 200, 300, 600), (10, 25, 25, 5))
    assert hepinfer.fit(model).parameters["r"].value == 0


def test_abcd_with_signal_in_one_region_is_not_searched(tmp_path):
    assert abcd_card(tmp_path / "card.txt", (130, 200, 300, 600), (10, 0, 0, 0)).nonlinear == ()


def test_a_limit_is_found_when_the_best_backgrounds_need_the_signal(tmp_path):
    model = abcd_card(tmp_path / "card.txt", (3, 0, 12, 40), (3, 0.3, 0.3, 0.03))
    options = {"expected": False, "precision": 0.05, "seed": 1}
    assert hepinfer.limit(model, **options).limit == pytest.approx(2.47, rel=0.15)


@pytest.mark.parametrize("cl", [0.6827, 0.95])
def test_every_point_of_a_rings_contour_is_on_the_level(cl):
    data = np.array([520, 280])
    samples = {"": [400, 200], "a": [10, 2], "a^2": [20, 12], "b": [-5, 5], "b^2": [10, 8]}
    model = hepinfer.load(templates(data, "a", samples))
    found = hepinfer.fit(model, contour=["a", "b"], cl=cl)
    a, b = np.transpose(found.contour.points)
    means = np.column_stack([a * 0 + 1, a, a * a, b, b * b]) @ np.array(list(samples.values()))
    rises = -2 * stats.poisson.logpmf(data, means).sum(axis=1) - found.twice_nll
    assert rises == pytest.approx(stats.chi2.ppf(cl, 2), abs=0.02)
    assert "hollow" in found.notes[0]


def test_a_narrow_peak_of_negative_yield_is_impossible(tmp_path):
    path = tmp_path / "events.csv"
    np.savetxt(path, np.random.default_rng(1).uniform(100, 160, 300), header="m", comments="")
    signal = {"shape": "gaussian", "mean": "mass", "sigma": "w", "yield": "mu"}
    samples = {"background": {"shape": "exponential"}, "signal": signal}
    channel = {"variable": "m", "unbinned": True, "range": [100, 160], "samples": samples}
    channel["data"] = {"file": str(path)}
    parameters = {"mu": {"range": [None, None]}, "mass": {"start": 125}, "w": {"start": 2}}
    model = hepinfer.load({"channels": {"c": channel}, "parameters": parameters, "poi": "mu"})
    hidden = model.point({"mu": -200, "mass": 131.2345, "w": 1e-3})
    assert model.log_likelihood(hidden)[0] == -np.inf


@pytest.mark.parametrize(("family", "seed"), [("combine_floor", 21), ("mass_scale", 34)])
def test_models_of_the_study_with_a_starved_bin_or_a_hidden_peak(family, seed, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "studies")
    from minima.trial import run_trial

    trial = run_trial(family, seed, precision=0.06)
    assert trial.answers == 6
    assert trial.wrong == trial.refused == []


def test_the_significance_of_a_wholly_free_unbinned_shape_is_refused(tmp_path):
    rng = np.random.default_rng(2)
    path = tmp_path / "events.csv"
    events = np.r_[rng.uniform(100, 160, 2000), rng.normal(125, 2, 200)]
    np.savetxt(path, events, header="m", comments="")
    signal = {"shape": "crystal_ball", "n": 5, "yield": "mu"}
    samples = {"background": {"shape": "exponential"}, "signal": signal}
    channel = {"variable": "m", "unbinned": True, "range": [100, 160], "samples": samples}
    model = hepinfer.load({"channels": {"c": channel | {"data": {"file": str(path)}}}, "poi": "mu"})
    with pytest.raises(NoAnswerError, match=r"no effect without a signal.*`search`"):
        hepinfer.significance(model)
    assert "local" in hepinfer.significance(model, method="asymptotic").notes[0]
