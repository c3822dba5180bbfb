"""The independent answers, through the command and the verbs."""

import numpy as np
import pytest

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
