"""A joint constraint against the same likelihood with unit Gaussians z, and θ = mean + L·z."""

import math
from dataclasses import replace

import numpy as np
import pytest

import hepinfer
from hepinfer.fitting.global_fit import minimise_globally
from hepinfer.model.model import Model
from hepinfer.model.sidebands import holding
from hepinfer.model.specification import JointConstraint
from hepinfer_frequentist.held import as_counts

COVARIANCE = np.array([[0.04, -0.045], [-0.045, 0.09]])
MEAN = np.array([0.05, -0.1])
RUN = {"seed": 1, "workers": 1}
UNBOUNDED = {"range": [-math.inf, math.inf]}


def jointly(model, mean=MEAN, covariance=COVARIANCE):
    joint = JointConstraint(("u", "v"), mean, covariance)
    return Model(replace(model.spec, constraints=(joint,)))


def both(analysis):
    """The model of ``analysis(u, v, parameters)`` with a joint constraint, and its oracle."""
    starts = {"u": {"start": MEAN[0], **UNBOUNDED}, "v": {"start": MEAN[1], **UNBOUNDED}}
    unit = {"gaussian": {"mean": 0, "sigma": 1}, **UNBOUNDED}
    root = np.linalg.cholesky(COVARIANCE)
    u, v = (f"({m} + ({a})*u + ({b})*v)" for m, (a, b) in zip(MEAN, root, strict=True))
    oracle = hepinfer.load(analysis(u, v, {"u": unit, "v": unit}))
    return jointly(hepinfer.load(analysis("u", "v", starts))), oracle


def templates(u, v, parameters):
    samples = {
        "s": {"source": [1, 4, 3], "factor": "mu"},
        "b": {"source": [25, 14, 5], "factor": f"exp({u})"},
        "c": {"source": [4, 3, 2], "factor": f"exp({v})"},
    }
    channel = {"data": [34, 22, 9], "mc_statistics": False, "samples": samples}
    return {"channels": {"a": channel}, "poi": "mu", "parameters": parameters}


def spectrum(u, v, parameters):
    rng = np.random.default_rng(1)
    edges = np.linspace(0, 10, 41)
    events = np.append(rng.exponential(5, 2000), rng.normal(5, 0.3, 48))
    samples = {
        "s": {"shape": "gaussian", "mean": f"m + {u}", "sigma": f"0.3 * exp({v})", "yield": "mu"},
        "b": {"shape": "exponential", "slope": "k", "yield": "nb"},
    }
    channel = {"data": np.histogram(events, edges)[0], "bins": edges.tolist(), "samples": samples}
    return {
        "channels": {"a": channel},
        "poi": "mu",
        "search_over": ["m"],
        "parameters": {**parameters, "m": {"start": 5, "range": [2, 8]}},
    }


def test_the_measurements_are_those_of_the_oracle():
    joint, oracle = both(templates)
    toys = [model.simulate(model.start, np.random.default_rng(0), 5) for model in (joint, oracle)]
    measurements = joint.measurements
    values = measurements.values(toys[0])
    assert values - measurements.slopes() @ joint.start == pytest.approx(toys[1].auxiliary)
    again = measurements.data(measurements.main_parts(toys[0]), values)
    assert again.parts[1] == pytest.approx(toys[0].parts[1])
    axes = measurements.axes()[:, [joint.index("u"), joint.index("v")]]
    assert axes.T @ axes == pytest.approx(COVARIANCE)


def test_errors_before_the_fit_have_the_correlation():
    joint, oracle = (hepinfer.yields(model) for model in both(templates))
    assert str(joint).split("Method")[0] == str(oracle).split("Method")[0]


def test_a_fixed_member_conditions_the_other():
    joint, oracle = both(templates)
    ours = hepinfer.impacts(joint, fix={"u": MEAN[0] + 0.2}, **RUN)
    theirs = hepinfer.impacts(oracle, fix={"u": 1}, **RUN)
    assert ours.systematic == pytest.approx(theirs.systematic, rel=1e-3)
    for field in ("pull", "constraint", "prefit_up"):
        right = getattr(theirs.parameters["v"], field)
        assert getattr(ours.parameters["v"], field) == pytest.approx(right, abs=1e-3)


def test_expected_bayesian_limits_move_the_measurement():
    joint, oracle = (hepinfer.limit(model, method="bayes", **RUN) for model in both(templates))
    assert joint.limit == pytest.approx(oracle.limit, rel=1e-3)
    assert joint.expected == pytest.approx(oracle.expected, rel=5e-3)


def test_counts_are_predicted_when_a_member_has_a_prior():
    joint, oracle = both(templates)
    ours = hepinfer.predict(joint, priors={"u": "gaussian:0.05:100"}, **RUN)
    assert ours.mean == pytest.approx(hepinfer.predict(oracle, **RUN).mean, abs=0.5)
    assert len(ours.channels["a"].mean) == 3


def test_a_search_draws_the_measurement():
    joint, oracle = (hepinfer.search(model, **RUN) for model in both(spectrum))
    assert joint.method == oracle.method
    assert joint.global_.p == pytest.approx(oracle.global_.p, rel=0.02)


def test_the_held_model_of_a_default_is_plain_counts():
    joint, oracle = (as_counts(model, model.start) for model in both(templates))
    assert joint.expected(joint.start).parts[0] == pytest.approx(
        oracle.expected(oracle.start).parts[0]
    )


def test_a_held_signal_takes_its_measurement_out_of_the_sidebands():
    (left,) = holding(both(templates)[0].spec, {"u": 0.3}).constraints
    assert left.names == ("v",)
    assert left.covariance.item() == COVARIANCE[1, 1]


def test_a_one_sided_systematic_finds_its_other_side():
    def variation(up, down):
        return {"up": up, "down": down}

    systematics = {"u": variation([58, 46], [56, 54]), "v": "5%"}
    samples = {
        "s": {"source": [1, 1], "factor": "mu"},
        "b": {"source": [50, 50], "systematics": systematics},
    }
    channel = {"data": [70, 50], "mc_statistics": False, "samples": samples}
    single = hepinfer.load({"channels": {"a": channel}})
    parameters = tuple(replace(p, constraint=None) for p in single.spec.parameters)
    joint = jointly(Model(replace(single.spec, parameters=parameters)), np.zeros(2), np.eye(2))
    found = []
    for model in (joint, single):
        toys = model.simulate(model.point({"u": 1.0}), np.random.default_rng(0), 200)
        found.append(minimise_globally(model, toys).nll)
    assert found[0] == pytest.approx(found[1], abs=1e-5)
