"""The independent answers, through the command and the verbs."""

import numpy as np
import pytest

import hepinfer
from support import command, reference_cases

DISTRIBUTIONS = {
    "logistic_regression": "bernoulli",
    "softmax_regression": "categorical",
    "poisson_regression": "poisson",
}


def close(found, expected, tolerance):
    scale = np.abs(expected).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def estimates(fit):
    values, errors = np.array([(p["value"], p["error"]) for p in fit["parameters"].values()]).T
    return values, np.array(fit["correlation"]) * errors * errors[:, None]


@pytest.mark.parametrize(
    "case", reference_cases("regression", lambda c: c["kind"] in DISTRIBUTIONS)
)
def test_maximum_likelihood_from_a_table(case, tmp_path):
    inputs, expected = case["inputs"], case["expected"]
    lines = [f"{a!r},{b!r},{y}" for (a, b), y in zip(inputs["X"], inputs["y"], strict=True)]
    (tmp_path / "events.csv").write_text("\n".join(["a,b,y", *lines]))
    (tmp_path / "model.yaml").write_text(
        "regression:\n  data: {file: events.csv}\n  features: [a, b]\n"
        f"  response: {{column: y, distribution: {DISTRIBUTIONS[case['kind']]}}}\n"
    )
    fit = command("fit", tmp_path / "model.yaml", "--json").json
    values, covariance = estimates(fit)
    assert fit["valid"]
    suffixes = ["[1]", "[2]"] if case["id"] == "softmax" else [""]
    assert list(fit["parameters"]) == [n + s for s in suffixes for n in ("intercept", "a", "b")]
    close(values, expected["mle"], 1e-9)
    close(covariance, expected["cov"], 1e-9)
    close(-fit["twice_nll"] / 2, expected["log_likelihood"], 1e-12)


def linear_analysis(inputs):
    basis = inputs["basis"]
    feature = {basis["type"]: "x"} | {key: basis[key] for key in basis.keys() - {"type"}}
    prior = {"gaussian": {"mean": inputs["prior_mean"], "covariance": inputs["prior_cov"]}}
    return {
        "regression": {
            "data": {"x": inputs["x"], "y": inputs["y"], "b": inputs["offset"]},
            "response": {
                "column": "y",
                "distribution": "gaussian",
                "covariance": inputs["noise_cov"],
            },
            "features": [feature],
            "offset": "b",
        },
        "priors": [{"parameters": "*", "prior": prior}],
    }


LINEAR = reference_cases("regression", lambda case: case["kind"] == "bayesian_linear")


@pytest.mark.parametrize("method", ["minuit", "least-squares"])
@pytest.mark.parametrize("case", LINEAR)
def test_generalised_least_squares(case, method):
    inputs, expected = case["inputs"], case["expected"]
    fit = hepinfer.fit(linear_analysis(inputs), method=method)
    values, covariance = estimates(fit.to_dict())
    close(values, expected["mle"], 1e-9)
    close(covariance, expected["mle_cov"], 1e-9)
    constant = np.linalg.slogdet(2 * np.pi * np.array(inputs["noise_cov"]))[1]
    close(fit.twice_nll - constant, expected["chi2_min"], 1e-9)


@pytest.mark.parametrize("case", LINEAR)
def test_conjugate_posterior_evidence_and_prediction(case):
    inputs, expected = case["inputs"], case["expected"]
    model = hepinfer.load(linear_analysis(inputs))
    for method in ("conjugate", "map"):
        values, covariance = estimates(hepinfer.fit(model, method=method).to_dict())
        close(values, expected["posterior_mean"], 1e-9)
        close(covariance, expected["posterior_cov"], 1e-9)
    evidence = hepinfer.evidence(model)
    assert evidence.method == "exact"
    close(evidence.log_evidence_1, expected["log_evidence"], 1e-9)
    at = {"x": inputs["x_new"], "b": inputs["offset_new"]}
    prediction = hepinfer.predict(model, at=at, noise=inputs["noise_var_new"][0] ** 0.5)
    (series,) = prediction.series
    assert prediction.method == "conjugate"
    close(series.mean, expected["predictive_mean"], 1e-9)
    close(np.square(series.curve_sd), expected["latent_var"], 1e-9)
    close(np.square(series.sd), expected["predictive_var"], 1e-9)
