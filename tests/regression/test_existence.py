"""Data with no best fit is refused with the cause, and data that nearly has none is fitted."""

import numpy as np
import pytest
from scipy.special import expit

import hepinfer
from hepinfer import NoAnswerError

X = np.linspace(-1, 1, 40)
NOISE = np.random.default_rng(0).normal(size=(2, 40))


def model(y, distribution="bernoulli", *, columns=None, response=None, top=None, **regression):
    data = {**({"x": X} if columns is None else columns)}
    if "mean" not in regression:
        regression.setdefault("features", list(data))
    response = {"column": "y", "distribution": distribution, **(response or {})}
    regression |= {"data": {**data, "y": y}, "response": response}
    return hepinfer.load({"regression": regression, **(top or {})})


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1e9, 0), (30, 3e5)])
def test_complete_separation_in_any_units(link, scale, shift):
    separated = model(X > 0.2, columns={"x": shift + scale * X}, response={"link": link})
    with pytest.raises(NoAnswerError, match=r"Perfect separation.*'x'"):
        hepinfer.fit(separated)


def test_a_mean_that_reaches_one_has_errors_only_at_a_bound():
    def fit(**top):
        parameters = {"top": {"start": 0.9, **top}, "t": {"start": 0}}
        mean = "top / (1 + exp((t - x) / 0.05))"
        passed = X + 0.1 * NOISE[0] > -0.3
        return hepinfer.fit(model(passed, mean=mean, top={"parameters": parameters}))

    assert fit(range=[0, 1]).valid
    assert not fit().valid
    assert "reaches 0 or 1" in fit().notes[0]


def test_quasi_complete_separation():
    tied = model([0, 0, 0, 1, 1, 1], columns={"x": [1, 2, 3, 3, 4, 5]})
    with pytest.raises(NoAnswerError, match="Perfect separation"):
        hepinfer.fit(tied)


def test_separation_that_no_single_feature_shows():
    with pytest.raises(NoAnswerError, match="Perfect separation"):
        hepinfer.fit(model(NOISE[0] > NOISE[1], columns={"a": NOISE[0], "b": NOISE[1]}))


@pytest.mark.parametrize("distribution", ["bernoulli", "poisson"])
def test_one_rare_group_among_many_rows(distribution):
    rng, rows = np.random.default_rng(1), 60_000
    x, rare = rng.normal(size=rows), np.isin(np.arange(rows), [7, 4321])
    y = (rng.random(rows) < expit(x)) & ~rare
    with pytest.raises(NoAnswerError, match=r"Perfect separation.*best fit of 'rare'\."):
        hepinfer.fit(model(y, distribution, columns={"x": x, "rare": rare}))
    y[7] = True
    assert hepinfer.fit(model(y, distribution, columns={"x": x, "rare": rare})).valid


def test_one_overlapping_pair_among_many_rows_gives_a_fit():
    x = np.linspace(-1, 1, 20_001)
    y = x > 0
    y[[9_990, 10_011]] = True, False
    fit = hepinfer.fit(model(y, columns={"x": x}))
    assert fit.valid
    assert 1e3 < fit.parameters["x"].value < 1e4


def test_a_far_outlier_is_no_separation():
    fit = hepinfer.fit(model(np.append(X + NOISE[0] > 0, True), columns={"x": np.append(X, 1e6)}))
    plain = hepinfer.fit(model(X + NOISE[0] > 0))
    assert fit.parameters["x"].value == pytest.approx(plain.parameters["x"].value, rel=1e-6)


@pytest.mark.parametrize(("value", "distribution"), [(1, "bernoulli"), (0, "poisson")])
def test_only_one_outcome(value, distribution):
    with pytest.raises(NoAnswerError, match="same outcome in every row"):
        hepinfer.fit(model(np.full(40, value), distribution))


def test_separated_and_unseen_classes():
    y = np.where(X > 0.5, "c", np.where(NOISE[0] > 0, "a", "b"))
    with pytest.raises(NoAnswerError, match=r"Perfect separation.*'x\[c\]'"):
        hepinfer.fit(model(y, "categorical"))
    y = np.where(NOISE[0] > 0, "a", "b")
    with pytest.raises(NoAnswerError, match="the class 'c' of 'y' never occurs"):
        hepinfer.fit(model(y, "categorical", response={"classes": ["a", "b", "c"]}))


@pytest.mark.parametrize(
    "mean",
    [
        "1 / (1 + exp((middle - x) / width))",
        "top / 2 * erfc((middle - x) / width)",
        lambda x, middle, width: expit((x - middle) / width),
    ],
)
@pytest.mark.parametrize("losses", [False, True])
def test_a_curve_that_becomes_a_step(mean, losses):
    parameters = {"middle": {"start": 0.0}, "width": {"start": 0.5, "range": [1e-6, 5]}}
    y = X > 0.2
    if "top" in str(mean):
        parameters["top"] = {"start": 0.9, "range": [0, 1]}
        y[[-2, -5]] = not losses
    with pytest.raises(NoAnswerError, match="Perfect separation"):
        hepinfer.fit(model(y, mean=mean, top={"parameters": parameters}))


def test_a_wide_range_does_not_hide_separation():
    for reach in (300, 1e4):
        with pytest.raises(NoAnswerError, match="Perfect separation"):
            hepinfer.fit(model(np.sign(X), columns={"x": np.sign(X)}), range={"x": (-reach, reach)})


def test_flat_priors_do_not_hide_separation():
    with pytest.raises(NoAnswerError, match="Perfect separation"):
        hepinfer.fit(model(X > 0.2), method="map", priors={"intercept,x": "uniform:-1000:1000"})
    with pytest.raises(NoAnswerError, match="Perfect separation"):
        hepinfer.sample(model([0, 0, 0, 1, 1, 1], columns={"x": [1, 2, 3, 3, 4, 5]}))
    assert hepinfer.fit(model(X > 0.2), method="map", priors={"x": "gaussian:0:3"}).valid


def test_what_stops_the_run_gives_a_fit():
    separated = model(X > 0.2)
    assert hepinfer.fit(separated, fix={"x": 3}).valid
    assert hepinfer.fit(separated, range={"x": (-np.inf, 0)}).parameters["x"].at_bound
    constrained = {"parameters": {"x": {"gaussian": {"mean": 0, "sigma": 2}}}}
    assert hepinfer.fit(model(X > 0.2, top=constrained)).valid


@pytest.mark.parametrize("distribution", ["bernoulli", "categorical", "poisson", "gaussian"])
def test_collinear_features_are_named(distribution):
    columns = {"a": X, "b": NOISE[0], "c": 2 * X + 1}
    with pytest.raises(NoAnswerError, match=r"'intercept\S*', 'a\S*', 'c\S*' are collinear"):
        hepinfer.fit(model(NOISE[1] > 0, distribution, columns=columns))


def test_empty_feature_and_too_few_rows():
    with pytest.raises(NoAnswerError, match="'b' is 0 in every row"):
        hepinfer.fit(model(NOISE[1] > 0, columns={"a": X, "b": 0 * X}))
    cubic = {"polynomial": "x", "degree": 3}
    few = model([1, 2], "gaussian", columns={"x": [0, 1]}, response={"error": 1}, features=cubic)
    with pytest.raises(NoAnswerError, match="2 rows cannot determine 4"):
        hepinfer.fit(few)


@pytest.mark.parametrize("method", ["minuit", "least-squares"])
@pytest.mark.parametrize("x", [X, np.array([100.3, 101.1])])
def test_points_on_the_line_leave_no_noise_to_fit(method, x):
    with pytest.raises(NoAnswerError, match="noise cannot be estimated"):
        hepinfer.fit(model(1 + 0.3 * x, "gaussian", columns={"x": x}), method=method)


def test_a_long_table_starts_near_its_fit_unless_the_sample_is_separated():
    rng, rows = np.random.default_rng(2), 170_000
    x = rng.normal(size=rows)
    y = rng.random(rows) < expit(2 * x)
    assert model(y, columns={"x": x}).start == pytest.approx([0, 2], abs=0.15)
    y[::10] = x[::10] > 0
    awkward = model(y, columns={"x": x})
    assert awkward.start[1] == 0
    assert hepinfer.fit(awkward).valid
