"""Predictions and their bands."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hepinfer
from hepinfer import InputError, NoAnswerError
from support import BUNDLED, command

RNG = np.random.default_rng(4)
X, OTHER = RNG.uniform(0, 4, 300), RNG.normal(size=300)
NEW = np.array([0.5, 2.0, 5.0])
TURN_ON = BUNDLED / "turn_on/analysis.yaml"


def load(y, distribution, features=("x",), **response):
    data = {"x": X[: len(y)], "other": OTHER[: len(y)], "y": y}
    response |= {"column": "y", "distribution": distribution}
    return hepinfer.load({"regression": {"data": data, "response": response, "features": features}})


def test_student_bands_of_a_line_with_unknown_noise():
    sm = pytest.importorskip("statsmodels.api")
    y = RNG.normal(1 + X[:7], 0.3)
    (found,) = hepinfer.predict(load(y, "gaussian"), at={"x": NEW}, cl=0.95).series
    theirs = sm.OLS(y, sm.add_constant(X[:7])).fit().get_prediction(sm.add_constant(NEW))
    ours = found.mean, found.curve_sd, found.curve_low, found.curve_high, found.low, found.high
    np.testing.assert_allclose(np.transpose(ours), theirs.summary_frame(0.05), rtol=1e-6)


@pytest.mark.parametrize(
    ("distribution", "family"), [("bernoulli", "Binomial"), ("poisson", "Poisson")]
)
def test_curve_bands_on_the_scale_of_the_link(distribution, family):
    sm = pytest.importorskip("statsmodels.api")
    y = np.minimum(RNG.poisson(0.2 + X / 2), 1 if distribution == "bernoulli" else 99)
    (found,) = hepinfer.predict(load(y, distribution), at={"x": NEW}, cl=0.9).series
    fit = sm.GLM(y, sm.add_constant(X), getattr(sm.families, family)()).fit(tol=1e-13)
    theirs = fit.get_prediction(sm.add_constant(NEW)).summary_frame(0.1)
    ours = found.mean, found.curve_sd, found.curve_low, found.curve_high
    np.testing.assert_allclose(np.transpose(ours), theirs, rtol=1e-6)


def test_class_probabilities_sum_to_one_and_two_classes_are_bernoulli():
    y = np.minimum(RNG.poisson(0.2 + X / 2), 2)
    three = hepinfer.predict(load(y, "categorical"))
    np.testing.assert_allclose(np.sum([series.mean for series in three.series], axis=0), 1)
    two, one = (
        hepinfer.predict(load(y > 0, kind)).series[-1] for kind in ("categorical", "bernoulli")
    )
    np.testing.assert_allclose([two.mean, two.curve_low], [one.mean, one.curve_low], rtol=1e-7)


def check_posterior(found, curve, new):
    assert found.mean[0] == pytest.approx(curve.mean(), abs=4 * found.error[0])
    assert found.error[0] <= 0.02 * found.curve_sd[0]
    ends = found.curve_low[0], found.curve_high[0]
    assert ends == pytest.approx(curve.interval(0.6827), abs=8 * found.error[0])
    assert found.sd[0] == pytest.approx(new.std(), rel=0.06)
    assert (found.low[0], found.high[0]) == pytest.approx(new.interval(0.6827), abs=1)


def test_a_flat_prior_on_a_rate_predicts_a_negative_binomial():
    model = load(np.array([3, 5, 4]), "poisson", [], link="identity")
    (found,) = hepinfer.predict(model, method="posterior", exposure=10).series
    check_posterior(found, stats.gamma(13, scale=10 / 3), stats.nbinom(13, 3 / 13))


def test_a_flat_prior_on_an_efficiency_predicts_a_beta_binomial():
    model = load(np.array([1, 1, 0, 1, 1, 1]), "bernoulli", [], link="identity")
    found = hepinfer.predict(model, priors={"intercept": "uniform:0:1"}, trials=40)
    assert (found.method, found.labels) == ("posterior", False)
    check_posterior(found.series[0], stats.beta(6, 2, scale=40), stats.betabinom(40, 6, 2))


def test_a_well_measured_rate_leaves_only_poisson_noise():
    model = load(np.full(300, 10**7), "poisson", [], exposure="1e6")
    (found,) = hepinfer.predict(model, exposure=5, cl=0.9).series
    assert (found.low[0], found.high[0]) == stats.poisson(50).interval(0.9)
    assert found.noise_sd[0] == pytest.approx(50**0.5)


def test_inputs_that_are_not_given():
    model = load(RNG.normal(X), "gaussian", ["x", "x*other"], error=1)
    default = hepinfer.predict(model, points=5)
    assert default.axis == "x"
    assert default.inputs["x"] == pytest.approx(np.linspace(X.min(), X.max(), 5))
    assert default.inputs["other"] == pytest.approx([np.sort(OTHER)[149]] * 5)
    assert default.series[0].observed is None
    assert hepinfer.predict(model, at="x=1").axis == "other"
    table = hepinfer.predict(model, at=pd.DataFrame({"x": [1, 9], "other": [0, 1]}))
    assert table.axis is None
    assert any("x lie outside the data" in note for note in table.notes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"at": "xx=1"}, "Did you mean 'x'"),
        ({"at": "x=one"}, "cannot be 'one'"),
        ({"at": "x=nan"}, "finite number"),
        ({"at": ["x=1,2", "other=1,2,3"]}, "2 and 3 values"),
        ({"noise": 1}, "Use exposure="),
        ({"count": 1}, "does not apply"),
        ({"method": "conjugate"}, "needs a gaussian regression"),
    ],
)
def test_bad_questions(options, cause):
    with pytest.raises(InputError, match=cause):
        hepinfer.predict(load(RNG.poisson(1 + X), "poisson", ["x", "other"]), **options)


def test_pooled_data_follows_the_predicted_range():
    y = RNG.poisson(1 + X)
    seen = hepinfer.predict(load(y, "poisson"), at="x=1:2", exposure=10).series[0].observed
    assert 1 < min(seen.x) < max(seen.x) < 2
    assert np.mean(seen.y) == pytest.approx(25, rel=0.25)
    assert hepinfer.predict(load(y, "poisson"), at="x=7:8").series[0].observed.x == ()


def test_an_impossible_extrapolation_is_refused():
    with pytest.raises(NoAnswerError, match="At x = -50"):
        hepinfer.predict(load(RNG.poisson(1 + X), "poisson", link="identity"), at="x=-50")


def test_two_regressions_share_a_slope():
    def part(name, y):
        regression = {
            "data": {"x": X, name: y},
            "response": {"column": name, "distribution": "gaussian", "error": 1},
            "features": ["x"],
            "intercept": False,
        }
        return hepinfer.load({"regression": regression})

    both = part("a", X) * part("b", 3 * X)
    with pytest.raises(InputError, match="response="):
        hepinfer.predict(both)
    for method in ("plug-in", "conjugate"):
        (found,) = hepinfer.predict(both, method=method, response="b", at="x=1").series
        assert (found.name, found.mean[0]) == ("b", pytest.approx(2))
        assert found.curve_sd[0] == pytest.approx((2 * X @ X) ** -0.5)


def test_counting_models_go_to_their_own_method():
    assert hepinfer.predict(observed=4, background=0).mean == pytest.approx(5)


def test_the_bundled_turn_on(tmp_path):
    fit = command("fit", TURN_ON, "--json").json["parameters"]
    for name, truth in {"plateau": 0.94, "threshold": 24, "resolution": 3}.items():
        assert fit[name]["value"] == pytest.approx(truth, abs=3 * fit[name]["error"])
    assert (
        command("predict", TURN_ON, "--at", "pt=18:60", "--save", tmp_path / "p.json").status == 0
    )
    prediction = hepinfer.load_result(tmp_path / "p.json")
    (series,) = prediction.series
    truth = 0.94 * special.ndtr((np.array(prediction.inputs["pt"]) - 24) / 3)
    assert (np.abs(series.mean - truth) < 3 * np.array(series.curve_sd)).all()
    seen = series.observed
    assert (np.array(seen.low) <= seen.y).all() and (np.array(seen.y) <= seen.high).all()
    axes = prediction.plot().axes[0]
    assert axes.get_xlabel() == "pt"
    assert axes.collections and axes.lines
