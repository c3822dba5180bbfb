"""The fit to the sidebands of a blind window, against RooFit and a likelihood written out."""

import json

import numpy as np
import pytest
from iminuit import Minuit
from scipy.special import ndtr, xlogy

import hepinfer
from blinding.roofit_sidebands import REFERENCE, SPAN, WINDOW, sample

EVENTS = sample()
EDGES = np.linspace(*SPAN, 31)
SIGNAL = {"shape": "gaussian", "mean": 125, "sigma": 2, "yield": "mu"}
BACKGROUNDS = {
    "built in": {"shape": "exponential", "slope": "k", "yield": "B"},
    "formula": {"shape": "formula", "formula": "exp(k*x)", "yield": "B"},
}


def analysis(background="built in", signal=SIGNAL, top=None, **keys):
    samples = {"b": BACKGROUNDS[background], "s": signal}
    channel = {"data": {"events": {"m": EVENTS}}, "variable": "m", "blind": list(WINDOW)}
    form = {"bins": EDGES} if keys.pop("binned", False) else {"unbinned": True, "range": SPAN}
    return {"channels": {"c": channel | form | {"samples": samples} | keys}, **(top or {})}


def test_a_held_shape_from_simulation_adds_no_degree_of_freedom():
    simulation = {"events": {"m": np.random.default_rng(0).normal(125, 2, 500)}}
    signal = {"shape": "gaussian", "yield": "mu", "simulation": simulation}
    plain, simulated = (
        hepinfer.gof(analysis(signal=each, binned=True), sidebands=True, method="asymptotic")
        for each in (SIGNAL, signal)
    )
    assert (simulated.dof, simulated.p) == pytest.approx((plain.dof, plain.p))


def test_a_background_that_is_negative_in_the_window_is_refused():
    counts = np.maximum(np.round(((EDGES[:-1] + 1 - 125) ** 2 - 15) * 5), 0)
    samples = {"b": {"shape": "chebyshev", "degree": 2}, "s": SIGNAL}
    given = analysis(binned=True, data={"counts": counts}, blind=[120, 130], samples=samples)
    with pytest.raises(hepinfer.NoAnswerError, match="negative or undefined in the blind window"):
        hepinfer.yields(given, sidebands=True)
    with pytest.raises(hepinfer.NoAnswerError, match="negative or undefined in the blind window"):
        hepinfer.limit(given, method="asymptotic")


def between(low, high, size, slope, counted=(SPAN,)):
    """The background from low to high, if it has ``size`` events in the ``counted`` intervals."""
    area = sum(np.exp(slope * b) - np.exp(slope * a) for a, b in counted)
    return size * (np.exp(slope * high) - np.exp(slope * low)) / area


def by_hand(sidebands, binned=False, counted=(SPAN,)):
    def nll(size, slope):
        total = 0.0
        for low, high in sidebands:
            total += between(low, high, size, slope, counted)
            own = EVENTS[(low <= EVENTS) & (high > EVENTS)]
            if binned:
                rates = between(EDGES[:-1], EDGES[1:], size, slope, counted)
                total -= xlogy(np.histogram(own, EDGES)[0], rates).sum()
            else:
                area = sum(np.exp(slope * b) - np.exp(slope * a) for a, b in counted) / slope
                total -= np.sum(np.log(size / area) + slope * own)
        return 2 * total

    minuit = Minuit(nll, 2000, -0.03)
    minuit.tol = 1e-5
    return minuit.migrad().hesse()


def test_the_fit_is_roofits():
    fit = hepinfer.fit(analysis(), sidebands=True)
    assert fit.data == "sidebands"
    for name, (value, error) in json.loads(REFERENCE.read_text()).items():
        assert fit.parameters[name].value == pytest.approx(value, abs=0.02 * error)
        assert fit.parameters[name].error == pytest.approx(error, rel=2e-3)


@pytest.mark.parametrize("background", BACKGROUNDS)
@pytest.mark.parametrize(
    ("keys", "sidebands", "windows", "counted"),
    [
        ({}, [(100, 120), (130, 160)], [WINDOW], [SPAN]),
        ({"binned": True, "blind": [120.5, 129]}, [(100, 120), (130, 160)], [WINDOW], [SPAN]),
        (
            {"blind": [[150, 160], [121, 129]]},
            [(100, 121), (129, 150)],
            [(121, 129), (150, 160)],
            [SPAN],
        ),
        (
            {"cut": "abs(m - 130) > 2"},
            [(100, 120), (132, 160)],
            [(120, 128)],
            [(100, 128), (132, 160)],
        ),
    ],
)
def test_yields_and_the_prediction_in_the_window(background, keys, sidebands, windows, counted):
    model = hepinfer.load(analysis(background, **keys))
    minuit = by_hand(sidebands, keys.get("binned"), counted)
    fit = hepinfer.fit(model, sidebands=True)
    for name, value, error in zip("Bk", minuit.values, minuit.errors, strict=True):
        assert fit.parameters[name].value == pytest.approx(value, abs=1e-3 * error)
        assert fit.parameters[name].error == pytest.approx(error, rel=1e-3)
        assert model.start[model.index(name)] == pytest.approx(value, abs=0.2 * error)

    def hidden(x):
        return sum(between(*window, *x, counted) for window in windows)

    best = np.array(minuit.values)
    slopes = [(hidden(best + h) - hidden(best - h)) / (2 * h.sum()) for h in np.diag(1e-6 * best)]
    found = hepinfer.yields(model, sidebands=True).channels["c"]
    assert found.in_windows.total.sum == pytest.approx(hidden(best), rel=1e-4)
    error = np.sqrt(slopes @ np.array(minuit.covariance) @ slopes)
    assert found.in_windows.total.sum_error == pytest.approx(error, rel=1e-3)
    assert found.in_sidebands.total.sum == pytest.approx(np.nansum(found.observed), rel=1e-6)


def test_expected_results_use_the_whole_range_and_the_fitted_background():
    background = between(EDGES[:-1], EDGES[1:], *by_hand([(100, 120), (130, 160)], True).values)
    counts = background + 80 * np.diff(ndtr((EDGES - 125) / 2))
    asimov = analysis(binned=True, blind=False, data={"counts": counts})
    found = hepinfer.significance(analysis(binned=True), inject=80, method="asymptotic")
    assert "Asimov" in found.data
    assert found.z == pytest.approx(hepinfer.significance(asimov, method="asymptotic").z, rel=1e-4)


def test_the_goodness_of_fit_counts_only_the_sidebands():
    signal = SIGNAL | {"systematics": {"luminosity": "3%"}}
    model = analysis(binned=True, signal=signal)
    found = hepinfer.gof(model, sidebands=True, method="toys", toys=400)
    vetoed = analysis(binned=True, blind=False, range=[[100, 120], [130, 160]])
    reference = hepinfer.gof(vetoed, fix={"mu": 0}, method="asymptotic")
    assert found.dof == 25 - 2
    assert found.statistic == pytest.approx(reference.statistic, abs=1e-4)
    assert found.p == pytest.approx(reference.p, abs=4 * found.error)


@pytest.mark.parametrize("size", ["mu", "S"])
def test_tails_cannot_unblind_the_signal(size):
    signal = {"shape": "gaussian", "mean": "peak", "sigma": "width", "yield": size}
    starts = {"peak": 125, "width": 4, size: 30}
    top = {"parameters": {name: {"start": start} for name, start in starts.items()}}
    model = hepinfer.load(analysis(signal=signal, top=top, blind=[124, 126]))
    assert {name: model.start[model.index(name)] for name in starts} == starts
    fit = hepinfer.fit(model, sidebands=True)
    held = {name: found.value for name, found in fit.parameters.items() if found.fixed}
    assert held == starts | ({"mu": 0} if size == "mu" else {})


def test_a_peak_in_the_sidebands_is_fitted():
    known = {"shape": "gaussian", "mean": 125, "sigma": 1.2, "yield": "N"}
    samples = {"b": BACKGROUNDS["built in"], "known": known, "s": SIGNAL | {"mean": 145}}
    found = hepinfer.fit(analysis(samples=samples, blind=[140, 150]), sidebands=True)
    assert found.parameters["N"].value == pytest.approx(200, abs=40)


def test_toys_and_expected_data_of_the_sidebands_leave_the_window_empty():
    model = hepinfer.load(analysis()).sidebands()
    toys = model.simulate(model.start, np.random.default_rng(0), 3)
    for data in (toys.parts[0], model.expected(model.start).parts[0]):
        assert not data[:, :, 1][np.abs(data[:, :, 0] - 125) < 5].any()
    slopes = model.gradient(model.start, model.expected(model.start))[1][0]
    assert (slopes * model.widths(model.start))[model.free] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ({"blind": [130, 120]}, {}, "should be true, false, .low, high."),
        ({"blind": []}, {}, "should be true, false"),
        ({"blind": [0.12, 0.13]}, {}, "beyond its range"),
        ({"blind": [100, 160]}, {}, "leaves no sidebands"),
        ({"blind": False}, {"blind": "d:120:130"}, "No channel matches 'd'"),
        ({"blind": False}, {"blind": "c:130:120"}, "is empty"),
        ({"blind": False}, {"sidebands": True}, "needs a blind window"),
        ({}, {"sidebands": True, "asimov": "prefit"}, "uses real data"),
        ({"signal": SIGNAL | {"sigma": "width"}}, {}, "no data can set width"),
        ({"binned": True, "samples": {"b": [9.0] * 30}}, {}, "Only shapes reach"),
    ],
)
def test_refusals(keys, options, message):
    with pytest.raises(hepinfer.InputError, match=message):
        hepinfer.fit(analysis(**keys), **options)


def test_a_signal_is_never_measured_in_the_sidebands_or_blinded_too_late():
    with pytest.raises(hepinfer.InputError, match="only fit, yields and gof"):
        hepinfer.limit(analysis(), sidebands=True)
    for blind, late in ((False, "c:120:130"), (list(WINDOW), "c:140:150"), (list(WINDOW), "c")):
        with pytest.raises(hepinfer.InputError, match="when the analysis is loaded"):
            hepinfer.load(hepinfer.load(analysis(blind=blind)), blind=late)


def test_other_channels_join_the_fit_unless_they_are_blind():
    both = analysis(binned=True)
    both["channels"]["control"] = {"data": [30], "samples": {"t": {"source": [10], "factor": "n"}}}
    both["channels"]["hidden"] = {"blind": True, "samples": {"t": {"source": [5], "factor": "n"}}}
    assert hepinfer.yields(both, inject=0).channels["hidden"].postfit.total.sum == pytest.approx(15)
    found = hepinfer.yields(both, sidebands=True)
    assert list(found.channels) == ["control", "c"]
    points = found.plot("postfit totals").axes[0].containers[-1][0].get_ydata()
    assert list(points) == [30, np.sum(np.abs(EVENTS - 125) > 5)]
