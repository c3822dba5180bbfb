"""Choices beside shared parameters, peaks, simulation, blind windows and weighted templates."""

import numpy as np
import pytest

import hepinfer
from background_choices import EDGES, PARTS, channel, counts, fitted, load, peak, shares
from hepinfer.errors import InputError

DATA = counts(seed=4)
SHARING = {"exponential": {"shape": "exponential", "slope": "k"}, "power": PARTS["power"]}
GRID = 100 + (np.arange(2500) + 0.5) / 25  # a hundred even events in each bin


def of_events(columns, **more):
    """An unbinned channel with one function."""
    data = {"events": columns, **({"weight": "w"} if "w" in columns else {})}
    samples = {"b": PARTS["exponential"]}
    given = {"variable": "m", "unbinned": True, "range": [100, 200], "samples": samples}
    return {**given, "data": data, **more}


def test_a_parameter_that_a_control_region_fits_anyway_costs_nothing():
    control = {"data": counts(signal=0), "bins": EDGES, "samples": {"b": SHARING["exponential"]}}
    model = load(channel(DATA, parts=SHARING, index="f"), control)
    found = {each.function: each for each in hepinfer.fit(model).functions}
    plain = [hepinfer.fit(model, fix={"f": function}).twice_nll for function in SHARING]
    assert [found[function].penalty for function in SHARING] == [0, 1]
    rise = found["power"].rise - found["exponential"].rise
    assert rise == pytest.approx(plain[1] + 1 - plain[0], abs=1e-4)


@pytest.mark.parametrize("question", ["fit", "sample"])
def test_a_parameter_of_the_functions_of_two_indices_is_refused(question):
    model = load(channel(DATA, parts=SHARING), channel(counts(), parts=SHARING))
    with pytest.raises(InputError, match="same 'index'"):
        hepinfer.ask(question, model)


def test_the_functions_of_one_index_pay_once_for_what_they_share():
    model = load(*(channel(data, parts=SHARING, index="f") for data in (DATA, counts())))
    assert model.penalties["f"].tolist() == [0.5, 1.0]


def test_every_peak_of_a_choice_counts_the_events_in_the_range():
    core = {"shape": "gaussian", "mean": 103, "sigma": 5}
    parts = {
        "one": core,
        "two": {"shape": "sum", "parts": {"a": {**core, "fraction": 0.5}, "b": core}},
    }
    data = np.round(1e6 * shares("exponential", -0.015) + 1e5 * peak(103) / peak(103).sum())
    given = channel(data)
    given["samples"] = {
        "b": PARTS["exponential"],
        "s": {"shape": "choice", "parts": parts, "yield": "mu"},
    }
    fit = hepinfer.fit(load(given, parameters={"mu": {"range": [0, 1e6]}}))
    assert [each.estimate for each in fit.functions] == pytest.approx([1e5, 1e5], rel=1e-3)


def test_a_template_of_events_keeps_its_weights():
    template = {"channels": {"c0": of_events({"m": GRID, "w": (GRID / 150) ** -2.2})}}
    found = hepinfer.spurious(load(channel(DATA)), template=template)
    strengths = {curve.fitted: curve.strength[0] for curve in found.curves}
    expected = fitted(DATA.sum() * shares("power", -2.2), "exponential")[1]
    assert strengths["exponential"] == pytest.approx(expected, abs=0.1)
    assert strengths["power"] == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"range": [120, 200]}, "another range"),
        ({"cut": "abs(m - 120) > 4"}, "other vetoes"),
        ({"blind": [132, 148]}, "is blind"),
    ],
)
def test_a_template_with_a_hole_is_refused(keys, words):
    template = {"channels": {"c0": of_events({"m": GRID}, **keys)}}
    with pytest.raises(InputError, match=words):
        hepinfer.spurious(load(channel(DATA)), template=template)


def test_a_wider_template_with_the_same_veto_is_used():
    cut = "abs(m - 120) > 4"
    given = of_events({"m": GRID}, cut=cut, samples=channel(None)["samples"])
    template = of_events({"m": np.append(GRID, GRID + 100)}, cut=cut, range=[100, 300])
    found = hepinfer.spurious(load(given), template={"channels": {"c0": template}})
    assert [curve.z[0] for curve in found.curves] == pytest.approx([0] * 4, abs=0.05)


@pytest.mark.parametrize(
    "other",
    [
        {"shape": "gaussian", "mean": 180, "sigma": 4, "yield_in_range": True},
        {"shape": "exponential", "slope": -0.3},
    ],
)
def test_the_order_of_the_samples_does_not_decide_which_is_studied(other):
    def gain(samples):
        model = load({**channel(DATA), "samples": samples})
        found = hepinfer.ftest(model, family="exp_polynomial", max_degree=0, fix={"mu": 0})
        return found.degrees[0].gain

    own = channel(None)["samples"]
    assert gain({"other": other, **own}) == pytest.approx(gain({**own, "other": other}), abs=1e-3)


def test_what_needs_one_function_is_refused():
    samples = channel(None)["samples"]
    with pytest.raises(InputError, match="one shape for each sample"):
        hepinfer.sweights(load(of_events({"m": GRID}, samples=samples)))
    with pytest.raises(InputError, match="weighted data have none"):
        load(of_events({"m": GRID, "w": GRID / 150}, samples=samples))
    simulated = {**samples, "b": {**samples["b"], "simulation": {"events": {"m": GRID}}}}
    with pytest.raises(InputError, match="remove 'simulation'"):
        load(of_events({"m": GRID}, samples=simulated))


def test_a_choice_in_one_of_two_variables():
    rng = np.random.default_rng(0)
    events = {"m": 100 + rng.exponential(60, 400), "t": rng.uniform(0, 1, 400)}
    flat = {"shape": "uniform", "variable": "t"}
    alone = channel(None)["samples"]
    products = {
        name: {"shape": "product", "parts": {"m": {**sample, "variable": "m"}, "t": flat}}
        for name, sample in alone.items()
    }
    products["s"]["yield"] = products["s"]["parts"]["m"].pop("yield")
    variables = {"m": {"range": [100, 200]}, "t": {"range": [0, 1]}}
    given = {"variables": variables, "unbinned": True, "data": {"events": events}}
    model = load({**given, "samples": products})
    expected = hepinfer.fit(load(of_events({"m": events["m"]}, samples=alone))).functions
    rises = [each.rise for each in hepinfer.fit(model).functions]
    assert rises == pytest.approx([each.rise for each in expected], abs=1e-3)
    totals = [each.observed.parts[0].sum() for each in model.projections(10)]
    assert totals == [np.sum(events["m"] < 200)] * 2
