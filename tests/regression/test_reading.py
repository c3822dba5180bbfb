"""The regression block: sources, labels, bases, and what bad input is told."""

import hist
import numpy as np
import pandas as pd
import pytest
import uproot
from scipy.interpolate import LSQUnivariateSpline

import hepinfer
from hepinfer import InputError
from support import ROOT, command

GRAPHS = ROOT / "tests/regression/data/graphs.root"
RNG = np.random.default_rng(2)
X = np.sort(RNG.uniform(0, 4, 60))
Y = np.sin(X) + RNG.normal(0, 0.1, 60)
PASSED = RNG.random(60) < X / 4
ERRORS = RNG.uniform(0.05, 0.2, 60)


def load(data, distribution="gaussian", response=None, top=None, **regression):
    if "mean" not in regression:
        regression.setdefault("features", ["x"])
    response = {"column": "y", "distribution": distribution, **(response or {})}
    return hepinfer.load(
        {"regression": {"data": data, "response": response, **regression}, **(top or {})}
    )


def values(model, **options):
    return np.array([p.value for p in hepinfer.fit(model, **options).parameters.values()])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ((False, True), None),
        ((-1, 1), None),
        ((11, 13), None),
        (("fail", "pass"), None),
        (("tight", "loose"), ["tight", "loose"]),
        ((1, 0), [1, 0]),
    ],
)
def test_labels_of_any_kind_give_one_fit(labels, classes):
    plain = values(load({"x": X, "y": PASSED.astype(int)}, "bernoulli"))
    y = np.array(labels)[PASSED.astype(int)]
    found = values(load({"x": X, "y": y}, "bernoulli", {"classes": classes}))
    np.testing.assert_allclose(found, plain, rtol=1e-9)


def test_the_chosen_success_is_stated():
    model = load({"x": X, "y": np.where(PASSED, "muon", "fake")}, "bernoulli")
    assert "y = muon, not fake" in hepinfer.fit(model).notes[0]


def test_binomial_rows_equal_their_single_trials_and_empty_rows_are_skipped():
    level = np.floor(X)
    single = values(load({"x": level, "y": PASSED}, "bernoulli"))
    passed, total = (np.bincount(level.astype(int), w, 6) for w in (PASSED, None))
    pooled = load({"x": np.arange(6), "y": passed, "n": total}, "binomial", {"trials": "n"})
    np.testing.assert_allclose(values(pooled), single, rtol=1e-9)


def test_exposure_equals_an_offset():
    data = {"x": X, "y": RNG.poisson(50 * ERRORS), "lumi": ERRORS}
    by_offset = values(load(data, "poisson", offset="log(lumi)"))
    np.testing.assert_allclose(values(load(data, "poisson", {"exposure": "lumi"})), by_offset, 1e-8)


def test_every_source_gives_the_same_line(tmp_path):
    frame = pd.DataFrame({"x": X, "y": Y, "ey": ERRORS})
    frame.to_parquet(tmp_path / "all.parquet")
    frame[:20].to_csv(tmp_path / "a.csv")
    frame[20:].to_csv(tmp_path / "b.csv", sep=";")
    with uproot.recreate(tmp_path / "f.root") as file:
        file["tree"] = frame
    expected = np.polyfit(X, Y, 1, w=1 / ERRORS)[::-1]
    for data in (
        frame,
        {name: column.tolist() for name, column in frame.items()},
        tmp_path / "all.parquet",
        {"file": str(tmp_path / "?.csv")},
        [tmp_path / "a.csv", {"events": frame, "cut": f"x >= {X[20]}"}],
        {"file": tmp_path / "f.root", "tree": "tree"},
    ):
        np.testing.assert_allclose(values(load(data, response={"error": "ey"})), expected, 1e-9)


@pytest.mark.parametrize(
    ("name", "response", "errors"),
    [
        ("calibration/line", {}, [0.1, 0.3, 0.2, 0.4]),
        ("even", {}, [0.1, 0.3, 0.2, 0.4]),
        ("wide", {"error": "ey"}, [0.1, 0.3, 0.2, 0.4]),
        ("skew", {"error": "eyhigh"}, [1, 2, 3, 4]),
        ("bare", {}, [1, 1, 1, 1]),
    ],
)
def test_graphs_written_by_root(name, response, errors):
    line = np.polyfit([1, 2, 3, 4], [1.2, 1.9, 3.3, 3.8], 1, w=1 / np.array(errors))
    found = values(load({"file": GRAPHS, "graph": name}, response=response))
    np.testing.assert_allclose(found[:2], line[::-1], 1e-7)


@pytest.mark.parametrize(
    ("name", "cause"), [("wide", "errors in x"), ("skew", "asymmetric"), ("wyde", "mean 'wide'")]
)
def test_graphs_that_no_gaussian_describes(name, cause):
    with pytest.raises(InputError, match=cause):
        load({"file": GRAPHS, "graph": name})


def test_covariance_from_a_table_or_a_histogram(tmp_path):
    covariance = np.diag(ERRORS**2) + 0.01 * np.outer(X, X)
    np.savetxt(tmp_path / "c.csv", covariance, delimiter=", ", header="title", newline="\r\n")
    histogram = hist.Hist.new.Reg(60, 0, 60).Reg(60, 0, 60).Weight()
    histogram.view().value = covariance
    with uproot.recreate(tmp_path / "c.root") as file:
        file["matrix"] = histogram
    design = np.column_stack([X**0, X])
    weighted = np.linalg.solve(covariance, design).T
    for given in (covariance.tolist(), tmp_path / "c.csv", f"{tmp_path}/c.root:matrix"):
        found = values(load({"x": X, "y": Y}, response={"covariance": given}))
        np.testing.assert_allclose(found, np.linalg.solve(weighted @ design, weighted @ Y), 1e-9)


def curve(features, **regression):
    model = load({"x": X, "y": Y}, response={"error": 0.1}, features=features, **regression)
    return hepinfer.predict(model, at={"x": X}).series[0].mean


@pytest.mark.parametrize("intercept", [True, False])
def test_spline_basis(intercept):
    expected = LSQUnivariateSpline(X, Y, [1, 2.5], bbox=[0, 4])(X)
    found = curve({"spline": "x", "knots": [0, 1, 2.5, 4]}, intercept=intercept)
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize(
    "features",
    [
        {"polynomial": "x", "degree": 2},
        {"polynomial": "x", "degree": 2, "centre": 2, "scale": 3},
        ["x", "x*x"],
        {"function": lambda x: np.column_stack([x, x**2]), "of": "x", "name": "powers"},
        ["x", {"function": np.square, "of": "x"}],
    ],
)
def test_ways_to_write_a_parabola(features):
    np.testing.assert_allclose(curve(features), np.polyval(np.polyfit(X, Y, 2), X), atol=1e-8)


def test_text_features_are_one_hot():
    era = np.array(["B", "C", "D"])[np.arange(60) % 3]
    model = load({"era": era, "y": Y}, response={"error": 1}, features=["era"])
    assert model.names == ("intercept", "era[C]", "era[D]")
    means = hepinfer.predict(model).series[0].mean
    np.testing.assert_allclose(means, Y.reshape(-1, 3).mean(axis=0), 1e-8)
    with pytest.raises(InputError, match="no row in which 'era' is 'E'"):
        hepinfer.predict(model, at="era=C,E")


SMALL = {"x": [1, 2, 3], "y": [1, 0, 2]}
START = {"parameters": {"a": {"start": -1}}}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"data": {"x": np.array([1, np.nan, 3]), "y": np.ones(3)}}, "entry 1.*'x' is missing"),
        ({"data": {"x": [1, 2, 3], "y": [1, None, 3]}}, "entry 1.*'y' is missing"),
        ({"data": {"x": ["1", "oops", "3"], "y": [1, 2, 3]}}, "text, such as 'oops'"),
        ({"data": {"x": np.ones(2), "y": np.ones(3)}}, "one length"),
        ({"data": {"events": SMALL, "cut": "x > 5"}}, "No row is selected"),
        ({"data": {"events": SMALL, "weight": "x"}}, "Weighted rows"),
        ({"data": {"events": SMALL, "cut": "x"}}, "Weighted rows"),
        ({"data": {"x": [1, 2], "y": [0.5, 1]}, "distribution": "poisson"}, "count.*0.5"),
        ({"distribution": "bernoulli"}, "2 classes, but 'y' has 3"),
        ({"distribution": "categorical", "response": {"classes": [0, 1]}}, "class '2'"),
        ({"distribution": "binomial"}, "needs 'trials'"),
        ({"distribution": "binomial", "response": {"trials": 1}}, "cannot exceed"),
        ({"distribution": "poisson", "response": {"exposure": "x - 1"}}, "positive"),
        ({"distribution": "poisson", "response": {"link": "logit"}}, "one of log, identity"),
        ({"distribution": "poisson", "mean": "a * x", "top": START}, "mean is -1 for x = 1"),
        ({"response": {"trials": "x"}}, "no 'trials'"),
        ({"response": {"error": 0}}, "positive"),
        ({"response": {"covariance": np.eye(2)}}, "3 points are selected"),
        ({"response": {"covariance": np.ones((3, 3))}}, "not positive definite"),
        ({"response": {"covariance": 2 * np.ones((3, 3)) - np.eye(3)}}, "eigenvalue -1"),
        ({"response": {"covariance": np.diag([1, 0, 1])}}, "variance of point 1"),
        ({"response": {"covariance": np.tril(np.eye(3) + 0.1)}}, "not symmetric"),
        ({"features": ["xx"]}, "Did you mean 'x'"),
        ({"features": ["x", "x"]}, "Two parameters are named 'x'"),
        ({"features": {"polynomial": "x"}}, "needs the key 'degree'"),
        ({"features": {"spline": "x", "knots": [2, 1]}}, "rising order"),
        ({"features": {"function": np.sum, "of": "x"}}, "a value for each row"),
        ({"features": [], "intercept": False}, "0 basis functions"),
        ({"mean": "a * xx", "top": START}, "'xx', which is no column"),
        ({"mean": "a * x", "features": ["x"]}, "takes no 'features'"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        load(**{"data": SMALL, **arguments})


@pytest.mark.parametrize(
    ("last", "status", "cause"),
    [("4,", 2, "line 5"), ("NaN,1", 2, "line 5"), ("4,1", 3, "Perfect separation")],
)
def test_the_command_exits_with_one_message(tmp_path, last, status, cause):
    (tmp_path / "t.csv").write_text(f"x,y\n1,0\n2,0\n3,1\n{last}\n")
    (tmp_path / "m.yaml").write_text(
        "regression: {data: t.csv, response: {column: y, distribution: bernoulli}, features: [x]}"
    )
    outcome = command("fit", tmp_path / "m.yaml", "--json")
    assert (outcome.status, outcome.out) == (status, "")
    assert cause in outcome.err
