"""Fits without start values in which one shape could take the place of another."""

import numpy as np
import pytest
from scipy import stats

import hepinfer
from hepinfer.fitting.scan_grid import _Curve
from hepinfer.model.shapes.catalogue import named_shape
from hepinfer.plugin import Extension
from hepinfer.plugin.registry import registry

SPAN = (5000.0, 5700.0)
EDGES = np.linspace(*SPAN, 141)
CENTRES = (EDGES[1:] + EDGES[:-1]) / 2
FALLING = 40 * np.exp(-0.002 * (CENTRES - SPAN[0]))
BACKGROUND = {"b": {"shape": "exponential"}}


def peak(events, mean, sigma):
    return events * np.diff(stats.norm.cdf(EDGES, mean, sigma))


def binned(counts, samples, **more):
    channel = {"bins": EDGES.tolist(), "data": counts.tolist(), "samples": samples}
    return hepinfer.load({"channels": {"c": channel}, "poi": "n", **more})


def starts(model):
    return dict(zip(model.names, model.start, strict=True))


def gaussian(mean, size):
    return {"shape": "gaussian", "mean": mean, "sigma": "s", "yield": size}


def test_a_position_in_a_formula_starts_on_its_peak():
    samples = {"s": gaussian("5279 + shift", "n"), **BACKGROUND}
    model = binned(
        FALLING + peak(500, 5309, 6), samples, parameters={"shift": {"range": [-50, 50]}}
    )
    assert starts(model)["shift"] == pytest.approx(30, abs=0.1)


@pytest.mark.parametrize("sizes", [(200, 2000), (2000, 200)])
def test_either_of_two_tied_peaks_can_be_the_larger(sizes):
    samples = {"low": gaussian("m", "n"), "high": gaussian("m + 87.4", "k"), **BACKGROUND}
    counts = FALLING + peak(sizes[0], 5279, 15) + peak(sizes[1], 5366.4, 15)
    found = starts(binned(counts, samples))
    assert [found["m"], found["n"], found["k"]] == pytest.approx([5279, *sizes], rel=1e-3)


def test_a_smeared_argus_leaves_the_peak_to_the_signal():
    true = np.linspace(4800, 5140, 3400, endpoint=False)
    u = 1 - (true / 5140) ** 2
    weights = true * np.sqrt(u) * np.exp(-12 * u)
    partial = weights @ np.diff(stats.norm.cdf(EDGES, true[:, None], 16))
    counts = FALLING + peak(2000, 5279, 16) + 1000 * partial / partial.sum()
    parts = {
        "true": {"shape": "argus", "end": "end", "power": 0.5},
        "resolution": {"shape": "gaussian", "sigma": "s"},
    }
    samples = {"s": gaussian("m", "n"), "p": {"shape": "convolution", "parts": parts}, **BACKGROUND}
    found = starts(binned(counts, samples))
    assert [found["m"], found["end"], found["n"]] == pytest.approx([5279, 5140, 2000], abs=1)


@pytest.mark.parametrize("c", [-30.0, 3e3, 1e6, 1e9, 939083711426.8303, 1e15])
def test_a_convolution_is_normalised_or_impossible(c):
    parts = [named_shape("argus", SPAN), named_shape("gaussian", SPAN)]
    shape = named_shape("convolution", SPAN, parts=parts)
    arguments = [np.full((1, 1), each) for each in (6032.2166249121465, c, 0.5, 0.0, 16.856)]
    x = np.linspace(*SPAN, 20001)
    area = shape.areas(np.array(SPAN), arguments).item()
    assert np.isnan(area) == (c > 1e3)
    summed = np.trapezoid(shape.values(x[None], arguments)[0], x)
    assert area == pytest.approx(summed, rel=1e-6, nan_ok=True)


@pytest.mark.parametrize(("k", "in_product"), [(1.5, False), (1.5, True), (5.0, False)])
def test_a_gamma_that_starts_steeply_has_no_parabolic_errors(k, in_product):
    events = stats.gamma.ppf((np.arange(300) + 0.5) / 300, k, 8, 2)
    sample = {"shape": "gamma", "k": "k", "threshold": "t"}
    if in_product:
        sample = {"shape": "product", "parts": {"g": sample, "e": {"shape": "uniform"}}}
    samples = {"s": {**sample, "yield": "n"}}
    channel = {"unbinned": True, "range": [0, 50], "data": events, "samples": samples}
    fit = hepinfer.fit({"channels": {"c": channel}, "poi": "n"})
    assert fit.parameters["k"].value == pytest.approx(k, rel=0.15)
    assert fit.valid == (k > 2)
    assert np.isnan(fit.parameters["t"].error) == (k < 2)


@pytest.mark.parametrize(
    "name",
    ["landau", "histogram", "kernel", "efficiency", "sum", "amplitudes", "choice", "function"],
)
def test_a_plugin_keeps_the_name_of_its_shape(name, monkeypatch):
    def falling(x, length=300.0):
        return np.exp(-(x - SPAN[0]) / length)

    added = Extension(kind="shape", name=name, api_version=1, summary="", build=falling)
    monkeypatch.setitem(registry().found, ("shape", name), added)
    fit = hepinfer.fit(binned(FALLING, {"b": {"shape": name, "yield": "n"}}))
    assert fit.parameters["c_b_length"].value == pytest.approx(500, rel=1e-5)


def test_a_scan_can_take_an_endpoint_out_of_the_range():
    sample = {"shape": "argus", "end": "end", "c": -20, "power": 0.5, "yield": "n"}
    channel = {"unbinned": True, "range": [5.2, 5.3], "data": [5.22, 5.25, 5.27, 5.28]}
    model = hepinfer.load({"channels": {"c": {**channel, "samples": {"s": sample}}}, "poi": "n"})
    index = model.index("end")
    point = model.start.copy()
    point[index] = 5.29
    curve = _Curve(model, index, point)
    assert curve.at(np.array([5.35])).shape == curve.at(np.array([5.29])).shape
