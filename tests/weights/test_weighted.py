"""Weighted data against closed forms, and what is refused for them."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

import hepinfer
from hepinfer import InputError, NoAnswerError
from hepinfer.plugin import Backend
from hepinfer.plugin.registry import registry
from support import ROOT

STUDY = runpy.run_path(str(ROOT / "benchmarks" / "studies" / "weighted_pulls.py"))
channel = STUDY["channel"]
PEAK = {"shape": "gaussian", "mean": "mean", "sigma": "sigma", "yield": "n"}
FLAT = {"shape": "uniform", "yield": "n"}


def draws(size=2000, negative=0.2):
    rng = np.random.default_rng(1)
    x = rng.normal(0, 1, size)
    return x, rng.gamma(3, 1, size) * np.where(rng.random(size) < negative, -1, 1)


def analysis(x, w, shape=PEAK, poi="mean", **source):
    data = {"events": {"x": x, "w": w}, "weight": "w", **source}
    return channel("x", (-12, 12), data, all=shape) | {"poi": poi}


@pytest.mark.parametrize(
    ("size", "negative", "scale"),
    [(2000, 0, 1), (2000, 0.3, 1), (2000, 0.2, 1e-6), (2000, 0.2, 1e6), (200_000, 0.3, 1)],
)
def test_the_errors_are_those_of_weighted_moments(size, negative, scale):
    x, w = draws(size, negative)
    result = hepinfer.fit(analysis(x, w, scale=scale))
    found = result.parameters
    mean = w @ x / w.sum()
    variance = w @ (x - mean) ** 2 / w.sum()
    error = np.linalg.norm(w * (x - mean)) / w.sum()
    width_error = np.linalg.norm(w * ((x - mean) ** 2 - variance)) / w.sum() / 2 / variance**0.5
    assert result.valid
    assert found["mean"].value == pytest.approx(mean, abs=1e-3 * error)
    assert found["mean"].error == pytest.approx(error, rel=1e-4)
    assert found["sigma"].error == pytest.approx(width_error, rel=1e-4)
    assert found["n"].value == pytest.approx(scale * w.sum(), rel=1e-5)
    assert found["n"].error == pytest.approx(scale * np.linalg.norm(w), rel=1e-4)


def test_a_sum_of_weights_divides_the_weights():
    x, w = draws()
    found = hepinfer.fit(analysis(x, w, scale=50, sum_of_weights={"branch": "w"})).parameters["n"]
    assert (found.value, found.error) == pytest.approx((50, 50 * np.linalg.norm(w) / w.sum()), 1e-4)


def test_constraints_and_other_channels_add_their_own_information():
    x, w = draws()
    given = analysis(x, w, PEAK | {"sigma": 1})
    other = channel("y", (-12, 12), x[:900] * 0.9, all=PEAK | {"sigma": 1, "yield": "m"})
    given["channels"] |= other["channels"]
    given["parameters"] = {"mean": {"gaussian": {"mean": 0.01, "sigma": 0.05}}}
    found = hepinfer.fit(given).parameters
    hessian = w.sum() + 900 + 400
    mean = (w @ x + 0.9 * x[:900].sum() + 4) / hessian
    assert found["mean"].value == pytest.approx(mean, abs=1e-6)
    assert found["mean"].error == pytest.approx(np.sqrt(w**2 @ (x - mean) ** 2 + 1300) / hessian)
    assert found["m"].error == pytest.approx(30, rel=1e-4)


def test_equal_weights_give_the_answers_of_the_same_events_without_them():
    x = np.random.default_rng(2).uniform(-12, 12, 4000)
    x[:60] /= 8

    def model(weight):
        given = analysis(x, np.full(len(x), weight), FLAT, poi="mu")
        given["channels"]["x"]["samples"]["peak"] = PEAK | {"mean": 0, "sigma": 1, "yield": "mu"}
        return hepinfer.load(given)

    plain = model(1.0)
    heavy = model(3.0)
    assert not plain.spec.weighted
    z = hepinfer.significance(plain, method="asymptotic").z
    assert z > 1
    assert hepinfer.significance(heavy).z == pytest.approx(z, rel=1e-4)
    limit = hepinfer.limit(plain, method="asymptotic")
    found = hepinfer.limit(heavy)
    assert found.limit == pytest.approx(3 * limit.limit, rel=1e-4)
    assert found.expected == pytest.approx(3 * np.array(limit.expected), rel=1e-4)
    high = hepinfer.interval(plain, method="profile").high
    assert hepinfer.interval(heavy).high == pytest.approx(3 * high, rel=1e-4)
    minos = hepinfer.fit(plain, minos="n").parameters["n"].minos
    assert hepinfer.fit(heavy, minos="n").parameters["n"].minos == pytest.approx(
        3 * np.array(minos), rel=1e-4
    )
    scans = [hepinfer.scan(each, points=4).twice_delta_nll for each in (plain, heavy)]
    assert scans[1] == pytest.approx(scans[0], abs=1e-3)
    at_bound = [hepinfer.fit(m, range={"mu": (200 * k, 1e4)}) for m, k in ((plain, 1), (heavy, 3))]
    errors = [fit.parameters["mu"].error for fit in at_bound]
    assert errors[1] == pytest.approx(3 * errors[0], rel=1e-3)


def test_a_weighted_histogram_has_the_variances_of_its_bins():
    x, w = draws(negative=0)
    given = analysis(x, w, FLAT, poi="n")
    given["channels"]["x"] |= {"unbinned": False, "bins": {"count": 8, "range": [-12, 12]}}
    found = hepinfer.fit(given).parameters["n"]
    assert (found.value, found.error) == pytest.approx((w.sum(), np.linalg.norm(w)), rel=1e-4)
    assert hepinfer.gof(given).p < 1e-20


def test_yields_show_the_sums_of_weights_and_of_their_squares():
    x, w = draws()
    result = hepinfer.yields(analysis(x, w))
    found = result.channels["x"]
    assert found.observed == pytest.approx(np.histogram(x, found.edges, weights=w)[0])
    squares = np.histogram(x, found.edges, weights=w**2)[0]
    assert found.observed_errors == pytest.approx(np.sqrt(squares))
    assert found.postfit.total.sum_error == pytest.approx(np.linalg.norm(w), rel=1e-3)
    assert result.plot().axes


def test_gof_finds_a_wrong_shape():
    x, w = draws(6000)
    assert hepinfer.gof(analysis(x, w)).p > 0.01
    assert hepinfer.gof(analysis(x, w, PEAK | {"sigma": 1.5})).p < 1e-6


def test_every_method_that_does_not_know_about_weights_is_refused():
    model = hepinfer.load(analysis(*draws(), poi="n"))
    unaware = [b for b in registry().found.values() if isinstance(b, Backend) and not b.weighted]
    assert {b.question for b in unaware} >= {"sample", "evidence", "search", "limit", "coverage"}
    for backend in unaware:
        with pytest.raises(InputError, match="the data are weighted"):
            hepinfer.ask(backend.question, model, method=backend.name)
    with pytest.raises(InputError, match="no χ² scale"):
        hepinfer.fit(model, contour=["n", "mean"])
    with pytest.raises(InputError, match="no χ² scale"):
        hepinfer.scan(model, parameter=["n", "mean"])
    with pytest.raises(InputError, match="weights expected or replaced data"):
        hepinfer.fit(model, asimov="prefit")
    with pytest.raises(InputError, match="weights toys"):
        model.simulate(model.start, np.random.default_rng(0))


def test_a_blind_weighted_channel_gives_no_unweighted_expectation():
    given = analysis(*draws(), shape=PEAK | {"mean": 0, "sigma": 1}, poi="n")
    with pytest.raises(InputError, match="has weighted data"):
        hepinfer.fit(given, blind="x", asimov="prefit")


@pytest.mark.parametrize("binned", [False, True])
@pytest.mark.parametrize(
    ("weight", "is_cut"),
    [("w * (q > 0)", False), ("q > 0 ? w : 1", False), ("(q > 0) * (w < 3)", True), ("!q", True)],
)
def test_only_a_condition_is_no_weight_of_unopened_data(weight, is_cut, binned):
    form = {"bins": [0, 1, 2, 3, 4]} if binned else {"unbinned": True, "range": [0, 4]}
    data = {"file": "absent.csv", "weight": weight}
    samples = {"s": {"shape": "gaussian", "mean": 2, "sigma": 1, "yield": "mu"}}
    channel = {"variable": "x", "blind": True, "data": data, "samples": samples, **form}
    assert hepinfer.load({"channels": {"x": channel}}).spec.weighted != is_cut


def test_the_scale_of_the_weights_changes_no_interval_or_is_refused():
    rng = np.random.default_rng(1)
    x = np.append(rng.normal(0.5, 0.08, 1000), rng.random(3000))
    samples = {"s": {"shape": "gaussian", "yield": "mu"}, "b": {"shape": "exponential"}}

    def interval(scale):
        data = {"events": {"x": x}, "weight": "1 + x", "scale": scale}
        channel = {"variable": "x", "unbinned": True, "range": [0, 1], "samples": samples}
        found = hepinfer.interval({"channels": {"x": channel | {"data": data}}})
        return found.low / scale, found.high / scale

    for scale in (1e-3, 1e4):
        assert interval(scale) == pytest.approx(interval(1), rel=1e-4)
    with pytest.raises(InputError, match="too small for a precise fit"):
        interval(1e-10)


@pytest.mark.parametrize("form", [{"unbinned": True}, {"bins": np.linspace(0, 6, 61)}])
@pytest.mark.parametrize("seed", [0, 2])
def test_an_empty_signal_region_gives_no_limit(form, seed):
    """No events of weight 5 allow a signal of 15, but only those elsewhere show that weight."""
    x = np.random.default_rng(seed).exponential(0.7, 1500)
    peak = {"shape": "gaussian", "mean": 5.5, "sigma": 0.05, "yield": "mu"}
    samples = {"b": {"shape": "exponential", "yield": "n"}, "s": peak}
    data = {"events": {"x": x[x < 5]}, "scale": 5}
    channel = {"variable": "x", "range": [0, 6], "data": data, "samples": samples, **form}
    model = hepinfer.load({"channels": {"x": channel}})
    for verb in (hepinfer.limit, hepinfer.interval, hepinfer.significance):
        with pytest.raises(NoAnswerError, match="effective weighted events"):
            verb(model)
    assert not hepinfer.fit(model).valid
    found = hepinfer.fit({"channels": {"x": channel}, "poi": "n"}).parameters
    assert np.isnan(found["mu"].error)
    assert found["n"].error == pytest.approx(5 * np.sqrt((x < 5).sum()), rel=1e-3)


def test_a_run_asks_only_what_weighted_data_can_answer():
    run = hepinfer.run(analysis(*draws(6000)))
    assert not run.failures
    assert set(run.results) == {"fit", "interval", "scan", "yields", "gof"}


def test_too_few_effective_events_give_no_interval():
    x, w = draws(500, negative=0)
    w[np.argmax(x)] = 300
    fit = hepinfer.fit(analysis(x, w))
    assert not fit.valid
    assert "effective events" in fit.notes[0]
    with pytest.raises(NoAnswerError, match="effective weighted events"):
        hepinfer.interval(analysis(x, w))


def test_a_negative_event_does_not_pull_the_density_to_zero():
    """ln L is infinite where the line ends at the last event, but has a regular maximum too."""
    rng = np.random.default_rng(3)
    x = np.append(12 - 24 * rng.random(3000) ** 0.75, 12 - 1e-9)
    w = np.append(np.ones(3000), -1.0)
    fit = hepinfer.fit(analysis(x, w, {"shape": "chebyshev", "c1": "c", "yield": "n"}, poi="c"))
    right = optimize.brentq(lambda c: w @ (x / (12 + c * x)), -0.95, 0.5)
    assert fit.parameters["c"].value == pytest.approx(right, abs=1e-4)


def test_a_likelihood_without_a_maximum_is_refused():
    rng = np.random.default_rng(3)
    x = np.append(12 - 24 * rng.random(300) ** 0.25, 12 - 1e-9)
    w = np.append(np.ones(300), -1.0)
    with pytest.raises(NoAnswerError):
        hepinfer.fit(analysis(x, w, {"shape": "chebyshev", "c1": "c", "yield": "n"}, poi="c"))
    with pytest.raises(InputError, match="add up to"):
        hepinfer.fit(analysis(x, -w))


def test_weights_of_one_in_a_specification_are_no_weights():
    spec = hepinfer.load(analysis(*draws())).spec
    ones = replace(spec.channels[0], weights=np.ones(2000))
    assert not replace(spec, channels=(ones,)).weighted


@pytest.mark.parametrize(
    ("study", "pulls"),
    [("weighted", ["slope", "yield"]), ("sweights", ["lifetime, named fit", "yield, named fit"])],
)
def test_pulls_are_standard_normal(study, pulls):
    seeds = 15
    found = STUDY["run"](study, seeds)
    for name in pulls:
        assert len(found[name]) == seeds
        assert 1e-3 < stats.chi2.sf(found[name] @ found[name], seeds) < 1 - 1e-3
