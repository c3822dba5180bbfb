import numpy as np
import pytest
from iminuit import Minuit
from scipy import stats

import hepinfer

SAMPLES = {
    "b": {"shape": "exponential", "slope": "slope", "yield": "background"},
    "s": {"shape": "gaussian", "mean": "mean", "sigma": "sigma", "yield": "mu"},
}
TRUTH = {"slope": -0.025, "mean": 140.0, "sigma": 3.0}


def events(background, signal, seed=0):
    rng = np.random.default_rng(seed)
    falling = stats.truncexpon.rvs(2.5, 100, 40, background, random_state=rng)
    return np.append(falling, rng.normal(140, 3, signal))


def nll(x, background, slope, mu, mean, sigma):
    falling = slope * np.exp(slope * (x - 100)) / np.expm1(100 * slope)
    inside = np.diff(stats.norm.cdf([100, 200], mean, sigma))[0]
    peak = np.exp(-0.5 * ((x - mean) / sigma) ** 2) / (np.sqrt(2 * np.pi) * sigma)
    return background + mu * inside - np.log(background * falling + mu * peak).sum()


@pytest.mark.parametrize(("background", "signal"), [(80, 19), (55_000, 5000)])
def test_fits_agree_with_iminuit(spectra, background, signal):
    x = events(background, signal)
    model = hepinfer.load(spectra.unbinned(x, SAMPLES))
    assert (len(model.terms[0].observed) < 10_000) and len(model.terms[0].events) == len(x)
    fit = hepinfer.fit(model)
    names = ("background", "slope", "mu", "mean", "sigma")
    minuit = Minuit(lambda p: nll(x, *p), [background, -0.025, signal, 140, 3], name=names)
    minuit.errordef, minuit.tol = 0.5, 1e-4
    minuit.migrad().hesse()
    assert fit.valid
    assert fit.twice_nll == pytest.approx(2 * minuit.fval, abs=1e-4)
    for name in names:
        error = minuit.errors[name]
        assert fit.parameters[name].value == pytest.approx(minuit.values[name], abs=0.01 * error)
        assert fit.parameters[name].error == pytest.approx(error, rel=0.01)


def test_the_summary_of_the_events_holds_at_any_mass_width_and_strength(spectra):
    x, rng = events(8000, 300), np.random.default_rng(2)
    model = hepinfer.load(spectra.unbinned(x, SAMPLES))
    assert model.terms[0]._summary.shape[1] < 600
    names = ("background", "slope", "mu", "mean", "sigma")
    rows = rng.uniform([5000, -0.04, 0, 100, -3], [9000, -0.01, 1000, 200, 3], (60, 5))
    rows[:, 4] = np.exp(rows[:, 4])
    points = np.array([model.point(dict(zip(names, row, strict=True))) for row in rows])
    assert -model.log_likelihood(points) == pytest.approx([nll(x, *row) for row in rows], abs=1e-5)
    term, own = model.terms[0], points[:, model.columns[0]]
    barred = term.with_barrier(term.observed[None], 0.1)
    in_full = term.log_likelihood(own, barred[:, ::-1])
    assert term.log_likelihood(own, barred) == pytest.approx(in_full, abs=1e-4)


def test_a_formula_peak_cannot_hide_from_its_integral_between_the_nodes(spectra):
    x = events(6000, 600)
    written = {"shape": "formula", "formula": "exp(-0.5*((x-mean)/sigma)^2)", "yield": "mu"}
    starts = {name: {"start": value} for name, value in TRUTH.items()}
    model = hepinfer.load(spectra.unbinned(x, SAMPLES | {"s": written}, parameters=starts))
    right = TRUTH | {"background": 6000, "mu": 600}
    best = model.log_likelihood(model.point(right))[0]
    assert -best == pytest.approx(nll(x, **right), abs=1e-5)
    spikes = [model.point(right | {"mean": m, "sigma": 0.01}) for m in np.linspace(139, 141, 200)]
    assert model.log_likelihood(np.array(spikes)).max() < best


@pytest.mark.parametrize("seed", range(8))
def test_99_events_and_a_poor_start_give_finite_errors_or_an_invalid_fit(spectra, seed):
    rng = np.random.default_rng(seed)
    poor = {"mean": rng.uniform(100, 200), "sigma": rng.choice([0.05, 40]), "slope": 0.05}
    starts = {name: {"start": value} for name, value in (poor | {"mu": 1, "background": 1}).items()}
    fit = hepinfer.fit(spectra.unbinned(events(80, 19, seed), SAMPLES, parameters=starts))
    errors = [each.error for each in fit.parameters.values()]
    assert np.isfinite(fit.twice_nll)
    assert not fit.valid or (np.isfinite(errors).all() and min(errors) > 0)


def test_asimov_data_gives_back_its_parameters_and_toys_follow_the_density(spectra):
    model = hepinfer.load(spectra.unbinned(events(300, 60), SAMPLES))
    truth = TRUTH | {"background": 300.0, "mu": 60.0}
    x = model.point(truth)
    asimov = model.with_data(model.expected(x))
    found = hepinfer.fit(asimov).parameters
    assert {name: found[name].value for name in truth} == pytest.approx(truth, rel=1e-5)
    assert asimov.in_bins(10).observed.parts[0].sum() == pytest.approx(360)

    toys = model.simulate(x, np.random.default_rng(1), 400).parts[0]
    totals = toys[:, :, 1].sum(axis=1)
    assert totals.mean() == pytest.approx(360, abs=4 * np.sqrt(360 / 400))
    assert totals.var() == pytest.approx(360, rel=4 * np.sqrt(2 / 400))

    def cumulative(at):
        return (5 * stats.truncexpon.cdf(at, 2.5, 100, 40) + stats.norm.cdf(at, 140, 3)) / 6

    assert stats.kstest(toys[toys[:, :, 1] > 0][:, 0], cumulative).pvalue > 0.001


@pytest.mark.parametrize("width", ["0.01 * mass", "share * mass"])
def test_the_bins_of_toys_widen_with_the_peak(spectra, width):
    samples = {"b": {"shape": "power_law"}, "s": SAMPLES["s"] | {"mean": "mass", "sigma": width}}
    ranges = {"mass": {"range": [11, 190]}} | (
        {"share": {"range": [0.01, 0.05]}} if "share" in width else {}
    )
    x = np.geomspace(10.1, 199, 50)
    analysis = spectra.unbinned(x, samples, (10, 200), parameters=ranges, search_over=[*ranges])
    edges = hepinfer.load(analysis).terms[0].fine_edges
    in_sigmas = np.diff(edges) / (0.01 * np.maximum(edges[1:], 11))
    assert in_sigmas.max() < 0.26
    assert in_sigmas.min() > 0.2


def test_a_density_that_is_negative_between_the_events_is_impossible(spectra):
    model = hepinfer.load(spectra.unbinned(np.array([101.0, 105, 120]), SAMPLES))
    x = model.point(TRUTH | {"background": 3, "mu": -2, "mean": 180})
    assert model.log_likelihood(x)[0] == -np.inf


def test_a_template_is_a_density_that_is_flat_in_each_bin(spectra):
    samples = {
        "b": {"source": {"counts": [6.0, 2.0]}},
        "s": SAMPLES["s"] | {"mean": 140, "sigma": 3},
    }
    analysis = spectra.unbinned(np.array([110.0, 141.0, 190.0]), samples)
    analysis["channels"]["c"] |= {"bins": [100, 160, 200], "mc_statistics": False}
    model = hepinfer.load(analysis)
    heights = np.array([0.1, 0.1, 0.05]) + 2 * stats.norm.pdf([110, 141, 190], 140, 3)
    assert model.log_likelihood(model.point({"mu": 2}))[0] == pytest.approx(
        np.log(heights).sum() - 10
    )
    assert model.in_bins(4).expected(model.point({"mu": 0})).parts[0][0] == pytest.approx(
        [2.5, 2.5, 1.75, 1.25]
    )


@pytest.mark.parametrize("kind", ["templates", "voigt"])
def test_unbinned_searches_with_other_signals_match_the_gaussian(spectra, kind):
    edges = np.linspace(100, 200, 101)
    templates = {m: {"counts": np.diff(stats.norm.cdf(edges, m, 3))} for m in (115, 150, 185)}
    gaussian = {"shape": "gaussian", "mean": "mass", "sigma": 3, "yield": "mu"}
    other = {"templates": templates, "factor": "mu"}
    other = other if kind == "templates" else gaussian | {"shape": "voigt", "width": 1e-3}

    def search(signal):
        samples, ranges = SAMPLES | {"s": signal}, {"mass": {"range": [115, 185]}}
        analysis = spectra.unbinned(events(200, 22), samples, parameters=ranges, search_over="mass")
        analysis["channels"]["c"]["bins"] = edges
        return hepinfer.search(analysis, method="upcrossings", rice=True)

    found, wanted = search(other), search(gaussian)
    assert found.local.z == pytest.approx(wanted.local.z, abs=0.02)
    assert found.trials_factor == pytest.approx(wanted.trials_factor, rel=0.02)


def test_a_peak_gains_nothing_from_a_node_of_asimov_data():
    rng = np.random.default_rng(2)
    events = np.append(rng.uniform(0, 10, 20_000), rng.normal(5, 0.3, 1500))
    samples = {
        "b": {"shape": "exponential"},
        "s": {"shape": "gaussian", "mean": "m", "sigma": "w", "yield": "mu"},
    }
    channel = {"unbinned": True, "range": [0, 10], "data": events, "samples": samples}
    model = hepinfer.load({"channels": {"c": channel}})
    truth = model.point({"mu": 50})
    asimov = model.expected(truth)
    spike = model.point({"mu": 50, "m": asimov.parts[0][0, 40, 0], "w": 1e-4})
    narrower = model.point({"mu": 50, "w": 0.1})
    best, on_node, possible = model.log_likelihood(np.array([truth, spike, narrower]), asimov)
    assert on_node < possible < best


def test_a_chance_pair_of_events_is_no_peak():
    events = np.append(np.linspace(0.2, 9.8, 28), [4.0, 4.001])
    samples = {"b": {"shape": "uniform"}, "s": {"shape": "gaussian", "sigma": "w", "yield": "mu"}}
    channel = {"unbinned": True, "range": [0, 10], "data": events, "samples": samples}
    model = hepinfer.load({"channels": {"c": channel}})
    spike = model.point({"mu": 1.9, "c_s_mean": 4.0005, "w": 0.0005})
    assert model.is_spurious(spike[None])[0]
    assert model.start[model.index("w")] >= 10 / 40
