"""Which parameters of interest are kept at or above 0."""

import math

import numpy as np
import pytest

import hepinfer
from hepinfer.api.agenda import usual

EDGES = np.linspace(0, 1, 11)


def with_factors(*factors, **settings):
    samples = {f"s{i}": {"source": [3.0, 1.0 + i], "factor": f} for i, f in enumerate(factors)}
    channel = {"data": [90, 41], "samples": {"b": {"source": [100.0, 40.0]}, **samples}}
    parameters = {"lumi": {"gaussian": {"mean": 1, "sigma": 0.1}}} if "lumi" in str(factors) else {}
    return {"channels": {"c": channel}, "parameters": parameters | settings, "poi": "c"}


def with_shape(sample, counts):
    return {
        "channels": {"a": {"data": counts, "bins": EDGES, "samples": {"s": sample}}},
        "poi": "c",
    }


@pytest.mark.parametrize(
    ("factors", "low", "searched"),
    [
        (["c"], 0, True),
        (["50*c"], 0, True),
        (["c*lumi"], 0, True),
        (["c", "1-c"], 0, True),
        (["c", "sqrt(c)"], 0, True),
        (["c - sqrt(c)"], 0, True),
        (["c^2"], -math.inf, True),
        (["c", "c^2"], -math.inf, False),
        (["c*lumi", "c*c*lumi"], -math.inf, False),
        (["1 + c + 0.3*c^2"], -math.inf, False),
        (["1 + c", "1 - c"], -math.inf, False),
    ],
)
def test_only_a_signal_strength_is_bounded_and_searched_for(factors, low, searched):
    model = hepinfer.load(with_factors(*factors))
    assert model.low[model.index("c")] == low
    verbs = {verb for verb, _ in usual(model)}
    assert "interval" in verbs
    assert ({"limit", "significance"} <= verbs) is searched


def test_a_range_changes_the_bounds_but_not_the_questions():
    for factors, searched in ((["c"], True), (["c", "c^2"], False)):
        model = hepinfer.load(with_factors(*factors, c={"range": [-5, 5]}))
        assert model.low[model.index("c")] == -5
        assert (("limit", {}) in usual(model)) is searched


def test_an_asymmetry_is_fitted_below_zero_without_start_values():
    def channel(count, sign):
        sample = {"shape": "exp_polynomial", "degree": 0, "yield": f"N*(1{sign}A)/2"}
        return {"data": np.full(10, count), "bins": EDGES, "samples": {"s": sample}}

    channels = {"minus": channel(60, "-"), "plus": channel(40, "+")}
    model = hepinfer.load({"channels": channels, "parameters": {"N": {}}, "poi": "A"})
    fitted = hepinfer.fit(model).parameters["A"]
    error = math.sqrt((1 - 0.2**2) / 1000)
    assert (fitted.value, fitted.error) == pytest.approx((-0.2, error), rel=1e-4)
    credible = hepinfer.interval(model, method="central", cl=0.6827)
    assert (credible.low, credible.high) == pytest.approx((-0.2 - error, -0.2 + error), abs=0.004)


def test_a_slope_has_no_bound_and_a_width_keeps_its_own():
    counts = -1000 * np.diff(np.exp(-2 * EDGES))
    for sample in (
        {"shape": "exponential", "slope": "c"},
        {"shape": "formula", "formula": "exp(c*x)"},
    ):
        assert hepinfer.fit(with_shape(sample, counts)).parameters["c"].value == pytest.approx(-2)
    for sample in (
        {"shape": "gaussian", "mean": 0, "sigma": "c"},
        {"shape": "formula", "formula": "exp(-(x/c)^2)"},
    ):
        model = hepinfer.load(with_shape(sample, counts))
        assert model.low[model.index("c")] >= 0
