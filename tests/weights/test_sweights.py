"""sWeights against their definition and ROOT's, and fits that use them."""

import json
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
import uproot
from scipy import stats

import hepinfer
from hepinfer import InputError, NoAnswerError
from hepinfer.testing import check_backend
from support import BUNDLED, ROOT, command

STUDY = runpy.run_path(str(ROOT / "benchmarks" / "studies" / "weighted_pulls.py"))
mass_fit = STUDY["mass_fit"]
lifetime_fit = STUDY["lifetime_fit"]
EVENTS = STUDY["candidates"](np.random.default_rng(0))


@pytest.fixture
def decay(tmp_path):
    return shutil.copytree(BUNDLED / "decay", tmp_path / "decay")


def densities(found):
    mean, sigma, slope = (
        found[f"m_{n}"].value for n in ("signal_mean", "signal_sigma", "rest_slope")
    )
    peak = stats.truncnorm.pdf(EVENTS["m"], -mean / sigma, (1 - mean) / sigma, mean, sigma)
    return np.array([peak, slope * np.exp(slope * EVENTS["m"]) / np.expm1(slope)])


@pytest.mark.parametrize("variance", ["fit", "flat", "histogram"])
def test_the_weights_follow_their_definition(variance):
    found = hepinfer.fit(mass_fit(EVENTS)).parameters
    yields = np.array([found["signal_events"].value, found["m_rest_yield"].value])
    result = hepinfer.sweights(mass_fit(EVENTS), variance=variance)
    weights = np.array(list(result.weights.values()))
    g = densities(found)
    f = yields @ g
    assert weights.sum(axis=1) == pytest.approx(yields, rel=1e-6)
    assert weights @ (g / f).T == pytest.approx(np.eye(2), abs=1e-6)  # ∫ w g = δ
    if variance != "histogram":
        divided = g / f if variance == "fit" else g
        assert weights == pytest.approx(np.linalg.solve(divided @ (g / f).T, divided), abs=1e-5)


def test_roofit_gives_the_same_weights_and_errors():
    right = json.loads((ROOT / "tests" / "weights" / "root_weights.json").read_text())
    events = runpy.run_path(str(ROOT / "tests" / "weights" / "root_weights.py"))["events"]()
    weights = hepinfer.sweights(mass_fit(events)).weights["signal"]
    assert weights[::100] == pytest.approx(right["sweights"], abs=2e-3)
    found = hepinfer.fit(lifetime_fit(events | {"w": weights}, "w")).parameters
    for name in ("lifetime", "n"):
        assert (found[name].value, found[name].error) == pytest.approx(right[name], rel=2e-3)


def test_parts_count_together_and_a_fixed_yield_is_fitted_again():
    analysis = mass_fit(EVENTS)
    core = {"shape": "gaussian", "mean": 0.5, "sigma": 0.07, "fraction": 0.5}
    parts = {"core": core, "tail": {"shape": "gaussian", "mean": 0.5, "sigma": 0.09}}
    analysis["channels"]["m"]["samples"]["signal"] = {"shape": "sum", "parts": parts, "yield": 900}
    weights = hepinfer.sweights(analysis).weights
    assert list(weights) == ["signal", "rest"]
    assert weights["signal"] + weights["rest"] == pytest.approx(1)


def test_efficiency_weights_multiply_the_sweights():
    events = EVENTS | {"w": 1 + EVENTS["m"] * EVENTS["t"] / 4}
    analysis = mass_fit(events)
    analysis["channels"]["m"]["data"]["weight"] = "w"
    weights = hepinfer.sweights(analysis).weights
    assert weights["signal"] + weights["rest"] == pytest.approx(events["w"])


def test_the_joint_sandwich_is_the_response_of_both_fits_to_each_event():
    """Its variance is the sum of the squared derivatives by each event's multiplicity."""
    events = {name: values[::10] for name, values in EVENTS.items()}
    weight = {"sweights": mass_fit(events), "sample": "signal"}

    def analysis(events, weight):
        given = lifetime_fit(events, weight)
        given["channels"]["t"]["range"] = (0.2, 10)
        return given

    model = hepinfer.load(analysis(events, weight))
    found = hepinfer.fit(model).parameters
    x = model.point({name: estimate.value for name, estimate in found.items()})
    rows = model.terms[0].fluctuations(x[model.columns[0]])[0]
    response = np.linalg.inv(model.hessian(x)[0])[:, model.columns[0]]
    selected = np.flatnonzero(events["t"] >= 0.2)
    for row in (0, 5, len(selected) - 1):
        w = np.ones(len(events["t"]))
        w[selected[row]] += 0.01
        first = mass_fit(events | {"w": w})
        first["channels"]["m"]["data"]["weight"] = "w"
        moved = hepinfer.fit(analysis(events, weight | {"sweights": first})).parameters
        change = np.array([moved[name].value for name in model.names]) - x
        assert change / 0.01 == pytest.approx(response @ rows[row], rel=0.01, abs=1e-4)


def test_a_dependence_on_the_discriminating_variable_is_refused():
    events = EVENTS | {"t": np.minimum(EVENTS["t"] * (0.5 + EVENTS["m"]), 9.9)}
    with pytest.raises(NoAnswerError, match="depends on the variable of 'm'"):
        hepinfer.load(lifetime_fit(events, {"sweights": mass_fit(events), "sample": "signal"}))


def test_a_friend_tree_serves_as_the_weight_of_a_second_file(decay):
    assert (
        command("sweights", str(decay / "mass.yaml"), "--output", str(decay / "w.root")).status == 0
    )
    with uproot.open(decay / "w.root") as friend, uproot.open(decay / "decay.root") as source:
        weights = friend["sweights"]["sweight_signal"].array(library="np")
        masses = source["candidates"]["mass"].array(library="np")
    assert np.array_equal(weights != 0, (masses >= 5) & (masses < 5.6))
    text = (decay / "lifetime.yaml").read_text()
    column = "friends: w.root\n      weight: sweight_signal"
    (decay / "column.yaml").write_text(
        text.replace("weight: {sweights: mass.yaml, sample: signal}", column)
    )
    with pytest.raises(InputError, match="lacks the errors of the fit that gave it"):
        hepinfer.fit(decay / "column.yaml")
    declared = (decay / "column.yaml").read_text()
    declared = declared.replace("unbinned: true", "unbinned: true\n    weighted_data: independent")
    (decay / "column.yaml").write_text(declared)
    named, plain = (hepinfer.fit(decay / name) for name in ("lifetime.yaml", "column.yaml"))
    assert plain.parameters["lifetime"].value == pytest.approx(named.parameters["lifetime"].value)
    assert "take its sWeights as known" in plain.notes[-1]
    error = hepinfer.fit(decay / "mass.yaml").parameters["signal_events"].error
    assert named.parameters["decays"].error == pytest.approx(error, rel=0.02)


@pytest.mark.parametrize(("suffix", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_each_table_gets_its_own_aligned_columns(tmp_path, suffix, read):
    table = pd.DataFrame(EVENTS).sample(frac=1, random_state=0)
    table[:1500].to_csv(tmp_path / "a.csv")
    table[1500:].to_csv(tmp_path / "b.csv")
    analysis = mass_fit(EVENTS)
    analysis["channels"]["m"]["data"] = {"file": str(tmp_path / "?.csv"), "cut": "t > 0.3"}
    with pytest.raises(InputError, match="each needs its own file"):
        hepinfer.sweights(analysis, output=tmp_path / f"one.{suffix}")
    for _ in range(2):  # its own output may be replaced
        result = hepinfer.sweights(analysis, output=tmp_path / f"{{}}_weights.{suffix}")
    written = pd.concat(map(read, result.written))["sweight_signal"].to_numpy()
    assert written == pytest.approx(result.weights["signal"], rel=1e-12)
    assert np.array_equal(written != 0, table["t"] > 0.3)


def test_no_other_file_is_overwritten(decay):
    shutil.copy(decay / "decay.root", decay / "other.root")
    for name, message in (("decay.root", "is an input"), ("other.root", "holds other data")):
        with pytest.raises(InputError, match=message):
            hepinfer.sweights(decay / "mass.yaml", output=decay / name)
        assert (decay / name).read_bytes() == (BUNDLED / "decay" / "decay.root").read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sample: signal", "sample: signl", "no sample 'signl'"),
        ("sweights: mass.yaml", "sweights: lifetime.yaml", "cannot itself take them"),
        ("sweights: mass.yaml", "sweights: absent.yaml", "absent.yaml"),
        ("unbinned: true", "bins: [0, 1, 2, 10]", "Only the data of an unbinned channel"),
        ("tree: candidates", "tree: simulation\n      variable: mass", "different events"),
        ("tree: candidates", "tree: candidates\n      scale: 2", "no other weight or scale"),
    ],
)
def test_a_wrong_reference_is_refused(decay, old, new, message):
    path = decay / "lifetime.yaml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        hepinfer.load(path)


def test_a_column_of_sweights_is_refused_in_bins_and_as_simulation():
    events = EVENTS | {"sweight_signal": hepinfer.sweights(mass_fit(EVENTS)).weights["signal"]}
    binned = lifetime_fit(events, "sweight_signal")
    binned["channels"]["t"] |= {"unbinned": False, "bins": [0, 0.5, 1, 2, 10]}
    simulated = lifetime_fit(events, None)
    source = {"events": events, "weight": "2 * sweight_signal"}
    simulated["channels"]["t"]["samples"]["signal"]["simulation"] = source
    for analysis in (binned, simulated):
        with pytest.raises(InputError, match="lacks the errors of the fit that gave it"):
            hepinfer.load(analysis)
    binned["channels"]["t"]["weighted_data"] = "independent"
    error = hepinfer.fit(binned).parameters["n"].error
    assert error == pytest.approx(np.linalg.norm(events["sweight_signal"]), rel=1e-3)


def test_fits_of_the_same_events_are_not_multiplied(decay):
    lifetime = hepinfer.load(decay / "lifetime.yaml")
    other = lifetime_fit(EVENTS, {"sweights": mass_fit(EVENTS), "sample": "signal"})
    for second in (decay / "mass.yaml", other):
        with pytest.raises(InputError, match="may be correlated"):
            lifetime * hepinfer.load(second)
    assert len((lifetime * hepinfer.load(mass_fit(EVENTS))).spec.channels) == 2


def test_the_backend_conforms():
    models = {"mass": mass_fit(EVENTS)}
    # Toys have no rows in the input, so they are refused.
    assert check_backend("sweights", "orthogonal", models=models, seeds=1, reads_data=False)


def test_the_bundled_decay_is_what_its_script_makes(tmp_path):
    runpy.run_path(str(BUNDLED / "make_decay.py"))["main"](tmp_path)
    fresh, bundled = (
        hepinfer.load(root / "decay" / "lifetime.yaml") for root in (tmp_path, BUNDLED)
    )
    assert fresh.spec.channels[0].weights == pytest.approx(bundled.spec.channels[0].weights)
