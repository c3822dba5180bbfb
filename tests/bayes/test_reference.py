"""Independent answers: counting experiments, CMS open data and ATLAS workspaces."""

import math

import pytest

import hepinfer
from support import REAL, command, reference_cases


def kinds(*wanted):
    return reference_cases("counting", lambda case: case["kind"].startswith(wanted))


def experiment(inputs):
    b = inputs["background"]
    if b["type"] == "known":
        given = {"background": b["b"]}
    elif b["type"] == "gamma":
        given = {"control": b["m"], "tau": b["tau"]}
    elif b["type"] == "lognormal":
        error = b["median"] * (b["kappa"] - 1)
        given = {"background": b["median"], "background_error": error, "constraint": "lognormal"}
    else:
        given = {"background": b["mean"], "background_error": b["sigma"]}
    return {"observed": inputs["n"], "prior": inputs.get("prior", "reference"), **given}


@pytest.mark.parametrize("case", kinds("bayes_limit"))
def test_counting_limits(case):
    found = hepinfer.limit(method="bayes", cl=case["inputs"]["cl"], **experiment(case["inputs"]))
    assert found.limit == pytest.approx(case["expected"]["s_up"], rel=1e-8)
    assert abs(found.limit - case["expected"]["s_up"]) <= 5 * found.error < 1e-6 * found.limit
    assert list(found.expected) == sorted(found.expected)


@pytest.mark.parametrize("method", ["central", "hpd"])
@pytest.mark.parametrize("case", kinds("credible_interval"))
def test_counting_intervals(case, method):
    found = hepinfer.interval(method=method, cl=case["inputs"]["cl"], **experiment(case["inputs"]))
    wanted = [case["expected"][f"{method}_{end}"] for end in ("lo", "hi")]
    assert [found.low, found.high] == pytest.approx(wanted, rel=1e-8, abs=0)


@pytest.mark.parametrize("case", kinds("posterior_predictive"))
def test_counting_predictions(case):
    inputs = case["inputs"]
    found = hepinfer.predict(
        method="counts",
        exposure=inputs["exposure_ratio"],
        count=inputs["n_new"],
        **experiment(inputs),
    )
    assert found.pmf == pytest.approx(case["expected"]["pmf"], rel=1e-8)
    assert found.p_at_least == pytest.approx(case["expected"]["p_at_least"], rel=1e-8)


@pytest.mark.real_data
def test_higgs_to_four_leptons():
    found = command("limit", REAL / "higgs4l/analysis.yaml", "--method", "bayes", "--json").json
    assert found["method"] == "quadrature"
    assert found["limit"] == pytest.approx(1.77177, abs=6e-6)


@pytest.mark.parametrize("case", reference_cases("workspaces", lambda case: "bayes_limit" in case))
def test_workspace_limits(case):
    path = REAL / "workspaces" / case["file"]
    found = hepinfer.limit(path, method="bayes", prior="uniform:0:20", precision=0.02, chains=8)
    assert found.error <= 0.02 * found.limit
    spread = math.hypot(found.error, case["bayes_limit_error"])
    assert found.limit == pytest.approx(case["bayes_limit"], abs=3.5 * spread)


@pytest.mark.real_data
def test_a_negative_yield_that_cancels_the_signal_does_not_trap_the_chains():
    path = REAL / "workspaces/erjr.json.gz"
    found = hepinfer.limit(path, method="bayes", precision=0.02, max_draws=100_000)
    # The value of a run of 270,000 draws without retried trajectories.
    assert found.limit == pytest.approx(0.897, abs=3.5 * math.hypot(found.error, 0.005))
