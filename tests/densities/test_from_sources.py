"""Histograms, kernel estimates and efficiencies in analysis files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hepinfer
from hepinfer.model.shapes.graph import shape_of
from hepinfer.testing import check_model

HERE = Path(__file__).parent
SPAN = (0.0, 10.0)
EDGES = np.linspace(*SPAN, 6)
FLAT = np.random.default_rng(1).uniform(*SPAN, 1000)


def load(sample, data=FLAT, others=None, **channel):
    samples = {"s": {**sample, "yield": "n"}, **(others or {})}
    channel = {"unbinned": True, "range": SPAN, "data": data, "samples": samples, **channel}
    return hepinfer.load({"channels": {"c": channel}, "poi": "n"})


def heights(model, x):
    density = model.spec.shape_channels[0].shapes[0].density
    arguments = [np.full((1, 1), model.start[model.index(name)]) for name in density.names]
    return shape_of(density, SPAN).values(np.array([x], dtype=float), arguments)[0]


def times(efficiency):
    parts = {
        "decay": {"shape": "exponential", "slope": "k"},
        "e": {"shape": "efficiency", **efficiency},
    }
    return {"shape": "product", "parts": parts}


@pytest.mark.parametrize("interpolated", [False, True])
def test_a_histogram_has_a_parameter_for_each_filled_bin(interpolated):
    source = (np.array([200, 190, 215, 180, 205]), EDGES)
    sample = {"shape": "histogram", "source": source, "interpolated": interpolated}
    model = load(sample)
    assert set(model.names) == {"n", *(f"c_s_stat[{i}]" for i in range(5))}
    assert heights(model, [1, 3, 3.5]) == pytest.approx([100, 95, 98.125 if interpolated else 95])
    check_model(model)
    assert load({**sample, "mc_statistics": False}).names == ("n",)


def test_toys_follow_the_steps_of_a_histogram():
    edges = np.array([0, 3.3337, 3.4, 10])
    model = load({"shape": "histogram", "source": [1.0, 0.0, 2.0], "bins": edges}, [1.0, 5.0])
    assert any("no statistical errors" in note for note in model.spec.notes)
    toy = model.simulate(np.array([3e4]), np.random.default_rng(1), 1).parts[0][0]
    asimov = model.expected(np.array([3e4])).parts[0][0]
    assert np.histogram(toy[:, 0], edges)[0][1] == 0
    assert np.histogram(asimov[:, 0], edges, weights=asimov[:, 1])[0] == pytest.approx(
        [1e4, 0, 2e4]
    )


@pytest.mark.parametrize(
    "keys", [{"shape": "kernel"}, {"shape": "histogram", "bins": EDGES, "interpolated": True}]
)
def test_a_veto_is_applied_once(keys):
    x = np.linspace(*SPAN, 20001)
    source = {"events": pd.DataFrame({"m": x, "w": 1 + x / 100}), "weight": "w"}
    model = load(
        {**keys, "source": source}, pd.DataFrame({"m": FLAT}), variable="m", cut="abs(m - 5) > 2"
    )
    places = np.array([1.0, 2.0, 2.99, 7.01, 9.0])
    found = heights(model, places) / (1 + places / 100)
    assert found == pytest.approx(found.mean(), rel=0.01)


def test_a_tefficiency_is_read_as_root_reads_it():
    right = json.loads((HERE / "root_composed.json").read_text())["efficiencies"]
    file = HERE / "efficiency.root"
    for keys in (
        {"source": f"{file}:trigger"},
        {"passed": f"{file}:passed", "total": f"{file}:total"},
    ):
        assert heights(load({"shape": "efficiency", **keys}), [1, 3, 5, 7, 9]) == pytest.approx(
            right
        )


def test_the_error_of_an_efficiency_reaches_the_result():
    """With two bins, the slope only learns from the ratio of their efficiencies."""
    keys = {"passed": [30, 60], "total": [100, 100], "bins": [0, 5, 10]}
    data = np.random.default_rng(2).choice(FLAT, 400, p=(1 + (FLAT > 5)) / (1 + (FLAT > 5)).sum())
    model = load(times(keys), data)
    check_model(model)
    exact = load(times({**keys, "mc_statistics": False}), data)
    assert set(exact.names) == {"n", "k"}
    # The information on the slope and on the logarithm of that ratio.
    upper = data > 5
    information = 400 * np.cov(data, upper) + np.diag([0, 1 / (0.7 / 30 + 0.4 / 60)])
    errors = [hepinfer.fit(each).parameters["k"].error for each in (model, exact)]
    right = np.sqrt([np.linalg.inv(information)[0, 0], 1 / information[0, 0]])
    assert errors == pytest.approx(right, rel=0.06)


def test_samples_share_the_parameters_of_one_efficiency():
    efficiency = {
        "shape": "efficiency",
        "passed": [30, 100],
        "total": [100, 100],
        "bins": [0, 5, 10],
    }
    peak = {"shape": "gaussian", "mean": 5, "sigma": 1}
    other = {"p": {"shape": "product", "parts": {"peak": peak, "e": efficiency}}}
    model = load(times(efficiency), others=other)
    assert sum("stat" in name for name in model.names) == 2


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"shape": "histogram"}, "needs a 'source'"),
        ({"shape": "histogram", "source": [1, 2]}, "Give it 'bins'"),
        ({"shape": "histogram", "source": np.histogram(FLAT, 400)}, "limit is 200"),
        ({"shape": "kernel", "source": FLAT, "bins": EDGES}, "no argument 'bins'"),
        (times({"passed": [1, 2]}), "needs 'passed' and 'total'"),
        (times({"passed": [3], "total": [2], "bins": SPAN}), "3 of 2 events pass"),
        (times({"passed": [1], "total": [2], "bins": [0, 8]}), "reaches from 0 to 8"),
        (times({"source": f"{HERE}/efficiency.root:total"}), "has no TEfficiency 'total'"),
    ],
)
def test_a_faulty_source_is_refused(sample, message):
    with pytest.raises(hepinfer.InputError, match=message):
        load(sample)
