"""Channels of several observables, against likelihoods written with SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import hepinfer
from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import best_fit
from hepinfer.fitting.starts.multivariate import _JointFit, _with_positive_signs
from hepinfer.testing import check_model

RANGES = {"m": {"range": [100, 160]}, "t": {"range": [0, 8]}}
TRUTH = {"ns": 400.0, "mean": 125.0, "sigma": 2.0, "ks": -0.6, "nb": 1200.0, "k": -0.03, "kb": -1.8}


def product(size, **parts):
    return {"shape": "product", "yield": size, "parts": parts}


def decay(slope, variable="t"):
    return {"shape": "exponential", "variable": variable, "slope": slope}


def falling(slope, low, high):
    return stats.truncexpon(-slope * (high - low), low, -1 / slope)


def normal(mean, sigma, low, high):
    return stats.truncnorm((low - mean) / sigma, (high - mean) / sigma, mean, sigma)


def laws(v):
    signal = (v["ns"], normal(v["mean"], v["sigma"], 100, 160), falling(v["ks"], 0, 8))
    return signal, (v["nb"], falling(v["k"], 100, 160), falling(v["kb"], 0, 8))


def events(times=1):
    rng = np.random.default_rng(1)
    drawn = [[law.rvs(int(n * times), rng) for law in pair] for n, *pair in laws(TRUTH)]
    return dict(zip("mt", np.hstack(drawn), strict=True))


def mass_and_time(data=None, **keys):
    peak = {"shape": "gaussian", "mean": "mean", "sigma": "sigma"}
    samples = {
        "signal": product("ns", mass=peak, time=decay("ks")),
        "background": product("nb", mass=decay("k", "m"), time=decay("kb")),
    }
    channel = {"unbinned": True, "variables": RANGES, "samples": samples}
    return {"channels": {"c": channel | {"data": {"events": data or events()}} | keys}, "poi": "ns"}


def in_bins(**keys):
    bins = {name: {"bins": {"count": 12, **each}} for name, each in RANGES.items()}
    return mass_and_time(unbinned=False, variables=bins, **keys)


def cells(v, m, t):
    return sum(n * np.outer(np.diff(a.cdf(m)), np.diff(b.cdf(t))) for n, a, b in laws(v))


def per_event(signal_errors=(1, 3), sample=None):
    rng = np.random.default_rng(2)
    dm = np.append(rng.uniform(*signal_errors, 600), rng.uniform(1, 3, 900))
    m = np.append(rng.normal(125, dm[:600]), rng.uniform(110, 140, 900))
    sample = sample or {"shape": "gaussian", "mean": "mean", "sigma": "s * dm"}
    samples = {"signal": {**sample, "yield": "ns"}, "flat": {"shape": "uniform", "yield": "nb"}}
    channel = {"variable": "m", "conditional": ["dm"], "unbinned": True, "range": [110, 140]}
    channel |= {"data": {"events": {"m": m, "dm": dm}}, "samples": samples}
    parameters = {"s": {"start": 1, "range": [0.3, 5]}, "mean": {"start": 125, "range": [120, 130]}}
    return {"channels": {"c": channel}, "parameters": parameters, "poi": "ns"}


def one_formula(formula, columns, ranges, **parameters):
    variables = {name: {"range": ends} for name, ends in zip(columns, ranges, strict=True)}
    sample = {"shape": "formula", "variables": list(columns), "formula": formula, "yield": "n"}
    channel = {"unbinned": True, "variables": variables, "data": {"events": columns}}
    analysis = {"channels": {"c": channel | {"samples": {"all": sample}}}}
    return hepinfer.load(analysis | {"parameters": parameters, "poi": "n"})


@pytest.fixture(scope="module")
def model():
    return hepinfer.load(mass_and_time())


def test_a_product_matches_scipy_and_starts_at_its_best_fit(model):
    data = events()
    density = sum(n * a.pdf(data["m"]) * b.pdf(data["t"]) for n, a, b in laws(TRUTH))
    assert_allclose(model.log_likelihood(model.point(TRUTH)), np.log(density).sum() - 1600, 1e-12)
    assert -model.log_likelihood(model.start)[0] < minimise(model).nll[0] + 0.01
    check_model(model)


def test_scores_add_up_to_the_gradient(model):
    (term,) = model.terms
    x = model.point(TRUTH)[model.columns[0]]
    total = [name in ("ns", "nb") for name in term.names]
    gradient = term.gradient(x[None], term.observed[None])[1][0]
    assert_allclose(term.scores(x, term.observed).sum(axis=0) - total, gradient, atol=1e-8)


def test_asimov_data_gives_back_its_point(model):
    x = model.point(TRUTH)
    asimov = model.with_data(model.expected(x))
    assert_allclose((minimise(asimov).x[0] - x) / model.widths(x), 0, atol=1e-3)


@pytest.mark.parametrize("signal", [400.0, -4.0])
def test_toys_follow_the_density_into_its_tails(model, signal):
    truth = TRUTH | {"ns": signal, "ks": -2.0}
    rows = model.simulate(model.point(truth), np.random.default_rng(3), 200).parts[0].reshape(-1, 3)
    edges = (np.linspace(100, 160, 41), np.array([0, 0.05, 0.3, 1, 2, 3, 4]))
    counts = np.histogram2d(*rows.T[:2], edges, weights=rows[:, 2])[0]
    expected = 200 * cells(truth, *edges)
    assert 1e-3 < stats.chi2.sf(((counts - expected) ** 2 / expected).sum(), counts.size) < 0.999


def test_a_negative_density_is_impossible(model):
    # The signal outlives the background, so any negative yield wins at late times.
    assert model.log_likelihood(model.point(TRUTH | {"ns": -0.2}))[0] == -np.inf


def test_cells_and_projections_are_integrals(model):
    binned = hepinfer.load(in_bins())
    edges = (np.linspace(100, 160, 13), np.linspace(0, 8, 13))
    expected = cells(TRUTH, *edges)
    counts = np.histogram2d(*events().values(), edges)[0]
    assert_allclose(binned.observed.parts[0][0], counts.ravel())
    assert_allclose(binned.expected(binned.point(TRUTH)).parts[0][0], expected.ravel(), 1e-9)
    for source in (model, binned):
        for axis, shown in enumerate(source.projections(12)):
            assert shown.terms[0].regions[0].name == f"c:{'mt'[axis]}"
            assert_allclose(shown.observed.parts[0][0], counts.sum(1 - axis))
            assert_allclose(shown.expected(shown.point(TRUTH)).parts[0][0], expected.sum(1 - axis))
    check_model(binned)


@pytest.mark.parametrize("unbinned", [True, False])
def test_a_template_can_be_a_sample(unbinned):
    analysis = in_bins()
    channel = analysis["channels"]["c"]
    flat = {"source": {"counts": np.full((12, 12), 0.5)}, "factor": "f"}
    channel.update(unbinned=unbinned, samples=channel["samples"] | {"flat": flat})
    model = hepinfer.load(analysis)
    (expected,) = model.expected(model.point(TRUTH | {"f": 2})).parts
    assert_allclose((expected[..., -1] if unbinned else expected).sum(), 1744, 1e-6)
    shown = model.projections(6)[1]
    assert_allclose(shown.expected(shown.point(TRUTH | {"f": 2})).parts[0].sum(), 1744, 1e-6)


def test_a_veto_changes_the_normalisation():
    model = hepinfer.load(mass_and_time(cut="abs(t - 2) > 0.5"))
    m, t = (column[np.abs(events()["t"] - 2) > 0.5] for column in events().values())
    parts = (n * a.pdf(m) * b.pdf(t) / (1 - b.cdf(2.5) + b.cdf(1.5)) for n, a, b in laws(TRUTH))
    assert_allclose(
        model.log_likelihood(model.point(TRUTH)), np.log(sum(parts)).sum() - 1600, 1e-11
    )
    toy = model.simulate(model.start, np.random.default_rng(0)).parts[0][0]
    assert (np.abs(toy[:, 1] - 2) >= 0.5).all()


@pytest.mark.parametrize(
    "sample", [None, {"shape": "formula", "formula": "exp(-((x - mean)/(s*dm))^2/2)"}]
)
def test_per_event_errors_are_normalised_event_by_event(sample):
    analysis = per_event(sample=sample)
    model = hepinfer.load(analysis)
    m, dm = analysis["channels"]["c"]["data"]["events"].values()
    x = model.point({"ns": 600, "nb": 900, "mean": 128, "s": 2})
    expected = np.log(600 * normal(128, 2 * dm, 110, 140).pdf(m) + 30).sum() - 1500
    assert_allclose(model.log_likelihood(x), expected, 1e-11)
    assert "same distribution of 'dm'" in model.spec.notes[-1]
    (shown,) = model.projections(10)
    shares = np.diff(normal(128, 2 * dm[:, None], 110, 140).cdf(np.linspace(110, 140, 11)))
    assert_allclose(shown.expected(x).parts[0][0], 600 * shares.mean(axis=0) + 90, 1e-6)
    fine = model.in_bins()
    assert_allclose(fine.expected(x).parts[0].sum(), 1500)
    if sample is None:
        check_model(model)


def test_the_punzi_effect_is_refused():
    with pytest.raises(NoAnswerError, match=r"differ in the distribution of .* 'dm'"):
        hepinfer.load(per_event(signal_errors=(0.5, 1.5)))


def test_a_formula_in_two_variables():
    rng = np.random.default_rng(4)
    b = normal(0, 1.2, -3, 3).rvs(800, rng)
    a = rng.normal(0.6 * b, 1)
    columns = {"a": a[np.abs(a) < 4], "b": b[np.abs(a) < 4]}
    model = one_formula("p*exp(-((a - r*b)^2/s^2 + b^2/u^2)/2)", columns, [[-4, 4], [-3, 3]])

    def shape(a, b):
        return np.exp(-((a - 0.5 * b) ** 2 / 0.81 + b**2 / 1.21) / 2)

    area = integrate.dblquad(shape, -3, 3, -4, 4, epsabs=1e-12)[0]
    x = model.point({"n": 800, "r": 0.5, "s": 0.9, "u": 1.1})
    assert_allclose(
        model.log_likelihood(x), np.log(800 * shape(**columns) / area).sum() - 800, 1e-10
    )
    assert not model.free[model.index("p")]
    assert_allclose([model.start[model.index(n)] for n in "rsu"], [0.6, 1, 1.2], atol=0.12)


def test_a_formula_with_an_edge_across_two_variables():
    a, b = np.sort(np.random.default_rng(5).random((2, 200)), axis=0)
    model = one_formula("(a < b) * (1 + a)", {"a": a, "b": b}, [[0, 1]] * 2)
    expected = np.log(200 * (1 + a) / (2 / 3)).sum() - 200
    assert_allclose(model.log_likelihood(model.point({"n": 200})), expected, 1e-7)
    toy = model.simulate(model.point({"n": 40_000}), np.random.default_rng(6)).parts[0][0]
    assert (toy[:, 0] < toy[:, 1]).all()
    assert stats.kstest(toy[:, 0], lambda a: 1.5 * (a - a**3 / 3)).pvalue > 1e-3


def test_a_formula_in_three_variables():
    columns = dict(zip("abc", np.random.default_rng(7).random((3, 200)), strict=True))
    model = one_formula("1 + k*a*b*c", columns, [[0, 1]] * 3, k={"start": 0.1, "range": [0, 9]})
    expected = np.log(200 * (1 + 2 * np.prod([*columns.values()], axis=0)) / 1.25).sum() - 200
    assert_allclose(model.log_likelihood(model.point({"n": 200, "k": 2})), expected, 1e-12)


def test_sums_and_products_nest_in_either_order():
    narrow = {"shape": "gaussian", "mean": 125, "sigma": 2}
    wide = {"shape": "gaussian", "mean": 125, "sigma": 20}
    peaks = {"shape": "sum", "parts": {"a": narrow | {"fraction": 0.2}, "b": wide}}
    terms = [{"shape": "product", "parts": {"m": p, "t": decay(-1)}} for p in (narrow, wide)]
    outer = {
        "shape": "sum",
        "yield": "ns",
        "parts": {"a": terms[0] | {"fraction": 0.2}, "b": terms[1]},
    }
    m, t = events().values()
    mass = 0.2 * normal(125, 2, 100, 160).pdf(m) + 0.8 * normal(125, 20, 100, 160).pdf(m)
    for sample in (product("ns", mass=peaks, time=decay(-1)), outer):
        model = hepinfer.load(mass_and_time(samples={"all": sample}))
        expected = np.log(9 * mass * falling(-1, 0, 8).pdf(t)).sum() - 9
        assert_allclose(model.log_likelihood([9.0]), expected, 1e-12)


def test_many_events_are_summed_to_a_small_part_of_the_error():
    data = events(100)
    model = hepinfer.load(mass_and_time(data))
    assert model.terms[0]._summary is not None
    far = ({"sigma": 0.05, "ns": 30}, {"sigma": 0.4}, {"kb": -9.0}, {"sigma": 1e-3, "ns": 30})
    for changes in ({}, {"mean": 125.05}, {"sigma": 1.7}, *far):
        v = TRUTH | {"ns": 4e4, "nb": 1.2e5} | changes
        density = sum(n * a.pdf(data["m"]) * b.pdf(data["t"]) for n, a, b in laws(v))
        exact = np.log(density).sum() - v["ns"] - v["nb"]
        assert_allclose(model.log_likelihood(model.point(v)), exact, 0, 1e-3)
    # A best fit can itself be far from the point for which the summary was made.
    held = model.with_parameters({"sigma": 0.3, "kb": -9.0})
    fit = best_fit(held)
    v = dict(zip(held.names, fit.x[0], strict=True))
    density = sum(n * a.pdf(data["m"]) * b.pdf(data["t"]) for n, a, b in laws(v))
    assert_allclose(-fit.nll, np.log(density).sum() - v["ns"] - v["nb"], 0, 1e-2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"samples": {"s": decay(-1) | {"yield": "ns"}}}, "does not describe 'm'"),
        ({"samples": {"s": product("ns", a=decay(-1, "m"), b=decay(-1, "tt"))}}, "none of"),
        ({"samples": {"s": product("ns", a=decay("-t", "m"), b=decay("-m/99"))}}, "each other"),
        ({"samples": {"s": product("ns", a=decay("m", "m"), b=decay(-1))}}, "another name"),
        ({"samples": {"s": product("ns * t", a=decay(-1, "m"), b=decay(-1))}}, "one number"),
        ({"cut": "t < m / 50"}, "cannot be separated"),
        ({"range": [0, 1]}, "its own 'range'"),
        ({"conditional": ["t"]}, "twice"),
    ],
)
def test_what_is_no_joint_density_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        hepinfer.load(mass_and_time(**keys))


def test_a_decay_takes_per_event_errors_that_a_histogram_describes():
    rng = np.random.default_rng(8)
    dt = rng.uniform(0.1, 0.3, 300)
    columns = {"t": rng.exponential(1, 300) + rng.normal(0, dt), "dt": dt}
    resolution = {"shape": "gaussian", "mean": 0, "sigma": "dt"}
    time = {"shape": "decay", "lifetime": "tau", "parts": {"resolution": resolution}}
    error = {"shape": "histogram", "variable": "dt", "source": {"counts": [1, 3]}}
    variables = {"t": {"range": [-2, 12]}, "dt": {"bins": [0.1, 0.2, 0.3]}}
    samples = {"all": product("ns", time=time, error=error)}
    model = hepinfer.load(mass_and_time(columns, variables=variables, samples=samples))
    law = stats.exponnorm(1.1 / dt, 0, dt)
    density = law.pdf(columns["t"]) / (law.cdf(12) - law.cdf(-2)) * np.where(dt < 0.2, 2.5, 7.5)
    x = model.point({"ns": 300, "tau": 1.1})
    assert_allclose(model.log_likelihood(x), np.log(300 * density).sum() - 300, 1e-9)


def test_a_negative_factor_is_impossible_only_if_the_sum_is_negative():
    dip = {"shape": "formula", "variable": "t", "formula": "(t - 7.03)^2 - d"}
    flat = {"shape": "uniform"}
    samples = {"a": product("ns", m=flat, t=dip), "b": product("nb", m=flat, t=decay(0.0))}
    columns = {name: column[:50].copy() for name, column in events().items()}
    columns["t"] /= 2
    analysis = mass_and_time(columns, samples=samples)
    model = hepinfer.load(analysis | {"parameters": {"d": {"start": -1, "range": [-9, 9]}}})
    points = [{"d": -1e-3, "nb": 0}, {"d": 1e-3, "nb": 0}, {"d": 1e-3, "nb": 1}]
    values = model.log_likelihood(np.array([model.point(p | {"ns": 50}) for p in points]))
    assert np.isfinite(values).tolist() == [True, False, True]


def test_a_negative_width_passes_its_sign_to_the_correlation():
    a, b = np.random.default_rng(9).multivariate_normal([0, 0], [[1, -0.5], [-0.5, 1]], 300).T
    formula = "exp(-((a/s)^2 - 2*r*a*b/s/u + (b/u)^2)/2)"
    model = one_formula(formula, {"a": a, "b": b}, [[-5, 5]] * 2, r={"range": [-0.9, 0.9]})
    columns = [model.index(name) for name in "rsu"]
    x = model.point({"r": 0.5, "s": -1, "u": 1})
    assert_allclose(_with_positive_signs(model, x, columns)[columns], [-0.5, 1, 1])
    assert np.sign(model.start[columns]).tolist() == [-1, 1, 1]


def test_only_a_true_scale_is_fixed_while_the_shape_is_far_from_the_data():
    a, b = np.random.default_rng(10).normal(size=(2, 100))
    formula = "p*exp(-((a - ma)^2 - 2*r*(a - ma)*(b - mb) + (b - mb)^2)/2)"
    model = one_formula(formula, {"a": a, "b": b}, [[-5, 5]] * 2, r={"range": [-0.9, 0.9]})
    (channel,) = model.spec.channels
    for scale_is_free in (True, False):
        parameters = [
            replace(each, fixed=each.name == "p" and not scale_is_free)
            for each in model.spec.parameters
        ]
        fit = _JointFit(channel, replace(model.spec, parameters=tuple(parameters)))
        fit.values |= {"ma": 0.45, "mb": 60.0, "r": 0.01}
        (factor,) = model.terms[0].factors
        fit._hold_scale(model.terms[0], factor)
        assert fit.held == ["p"] * scale_is_free


def test_a_strongly_correlated_peak_needs_no_nested_quadrature():
    covariance = np.array([[1, 0.9], [0.9, 1]])
    rows = np.random.default_rng(11).multivariate_normal([0, 0], covariance, 200)
    formula = "exp(-(a^2 - 1.8*a*b + b^2)/0.38)"
    model = one_formula(formula, dict(zip("ab", rows.T, strict=True)), [[-7, 7]] * 2)
    expected = np.log(200 * stats.multivariate_normal(cov=covariance).pdf(rows)).sum() - 200
    assert_allclose(model.log_likelihood(model.point({"n": 200})), expected, 1e-10)
    assert not model.terms[0].factors[0]._nested
