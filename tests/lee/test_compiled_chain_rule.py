"""The tape of formulas and the compiled sums of shapes, against plain arithmetic."""

import numpy as np
import pytest
from scipy import integrate, stats

import hepinfer
from hepinfer.model.formula import Formula
from hepinfer.model.shapes.polynomials import Chebyshev
from hepinfer.model.shapes.smooth import Bernstein
from hepinfer.model.tape import Tape

NAMES = ["x", "a", "b"]


def taped(text, x, table):
    return Tape([Formula(text)], NAMES, [["a", "b"]]).run(x[None, :, None], table, True)


@pytest.mark.parametrize(
    "text",
    [
        "a + b*x - 3/a",
        "-(x - a)^2 / b^3 + (a - a) + b/b",
        "exp(a*x) * log(b + x) * 1.1^a * x^b",
        "sqrt(a*x) + erf(x - b) * erfc(4*(x - a))",
        "sin(a*x) * cos(b) * atan(2)",
        "a",
    ],
)
def test_a_tape_gives_what_the_formula_gives(text):
    rng = np.random.default_rng(1)
    x = rng.uniform(0.1, 3, 300)
    table = rng.uniform(0.5, 2, (3, 2))
    value, slopes = Formula(text).gradient({"x": x, "a": table[:, :1], "b": table[:, 1:]}, "ab")
    expected = np.broadcast_to([value, *slopes], (3, 3, len(x)))
    np.testing.assert_allclose(taped(text, x, table), expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(
    "text", ["exp(900*a*x)", "exp(-900*a*x)", "(-a)^b", "sqrt(a - 1)", "1/(a - 1)", "abs(a)"]
)
def test_a_tape_declines_what_is_not_ordinary(text):
    assert taped(text, np.ones(2), np.array([[1.0, 2.0]])) is None


def channel(size, **layout):
    samples = {
        "peak": {
            "shape": "gaussian",
            "mean": "m * (1 + 0.01*t)",
            "sigma": "0.4 * 1.1^t",
            "yield": size,
            "yield_in_range": True,
            "systematics": {"lumi": "5%"},
        },
        "smooth": {"shape": "formula", "formula": "exp(-k*x) + 0.1", "yield": "b"},
        "flat": {"source": {"counts": [20.0] * 5}, "factor": "f"},
    }
    parameters = {
        "m": {"start": 2.5, "range": [1, 4]},
        "t": {"gaussian": {"mean": 0, "sigma": 1}},
        "k": {"start": 0.5, "range": [0.1, 2]},
        "mu": {"start": 1.0},
    }
    own = {"samples": samples, "bins": {"count": 5, "range": [0, 5]}, **layout}
    return hepinfer.load({"channels": {"c": own}, "parameters": parameters, "poi": "mu"})


@pytest.mark.parametrize("size", ["30 * mu * 1.2^t", "30 * abs(mu) * 1.2^t"])
@pytest.mark.parametrize("unbinned", [False, True])
def test_slopes_follow_every_kind_of_link(size, unbinned, tmp_path):
    rng = np.random.default_rng(2)
    events = np.concatenate([rng.uniform(0, 5, 300), rng.normal(2.5, 0.4, 30)])
    np.savetxt(tmp_path / "events.csv", events, header="x", comments="")
    data = {"file": str(tmp_path / "events.csv")}
    model = channel(size, data=data, variable="x", unbinned=unbinned)
    x = model.point({"b": 150, "f": 1.2, "mu": 1, "m": 2.5, "k": 0.5}) + rng.uniform(
        0, 0.2, (3, len(model.names))
    )
    value, gradient, matrix = model.curvature(x)
    np.testing.assert_allclose(model.log_likelihood(x), value, rtol=1e-13)
    np.testing.assert_allclose(model.gradient(x)[1], gradient, rtol=1e-12)
    for i, step in enumerate(1e-5 * np.eye(x.shape[1])):
        change = (model.log_likelihood(x + step) - model.log_likelihood(x - step)) / 2e-5
        np.testing.assert_allclose(gradient[:, i], change, rtol=1e-5, atol=1e-6)
    # On Asimov data the curvature that steers fits is the true one.
    asimov = model.expected(x[0])
    hessian = model.hessian(x[0], asimov)[0]
    scales = np.sqrt(np.outer(hessian.diagonal(), hessian.diagonal()))
    assert np.abs((model.curvature(x[0], asimov)[2][0] - hessian) / scales).max() < 2e-3
    assert (np.linalg.eigvalsh(matrix) > -1e-9).all()


@pytest.mark.parametrize("degree", [1, 2, 5, 12])
def test_bernstein_integrals_keep_the_digits_of_nearly_empty_bins(degree):
    coefficients = np.append(np.random.default_rng(3).uniform(0, 2, degree // 2), [0.0] * degree)
    weights = np.append(1.0, coefficients[:degree])
    edges = np.array([0, 0.3, 0.9, 0.999, 1.0])

    def density(u):
        return weights @ stats.binom.pmf(np.arange(degree + 1), degree, u)

    expected = [integrate.quad(density, *edges[i : i + 2], epsabs=0)[0] for i in range(4)]
    found = Bernstein((0.0, 1.0), degree).areas(edges, list(weights[1:, None, None]))
    np.testing.assert_allclose(found[0], expected, rtol=1e-10)


@pytest.mark.parametrize("kind", [Chebyshev, Bernstein])
def test_a_polynomial_that_is_surely_positive_is_so(kind):
    shape = kind((0.0, 1.0), 4)
    arguments = list(np.random.default_rng(4).uniform(-0.7, 0.7, (4, 2000, 1)))
    sure = shape.surely_positive(arguments)
    lowest = shape.values(np.linspace(0, 1, 1001)[None], arguments).min(axis=1)
    assert sure.sum() > 50
    assert (lowest < 0).sum() > 50
    assert (lowest[sure] >= 0).all()


def test_a_shape_without_parameters_follows_the_data(tmp_path):
    rng = np.random.default_rng(5)
    np.savetxt(tmp_path / "events.csv", rng.uniform(0, 5, 20), header="x", comments="")
    samples = {"s": {"shape": "gaussian", "mean": 2.5, "sigma": 3, "yield": "mu"}}
    own = {"data": {"file": str(tmp_path / "events.csv")}, "variable": "x", "range": [0, 5]}
    model = hepinfer.load({"channels": {"c": own | {"unbinned": True, "samples": samples}}})
    peak = stats.norm(2.5, 3)
    mu = np.array([[10.0], [30.0]])
    data = np.ones((1, 20, 2))
    for _ in range(3):
        data[0, :, 0] = rng.uniform(0, 5, 20)
        logs = np.log(mu * peak.pdf(data[0, :, 0])).sum(axis=1)
        expected = logs - mu[:, 0] * (peak.cdf(5) - peak.cdf(0))
        np.testing.assert_allclose(model.terms[0].log_likelihood(mu, data), expected, rtol=1e-12)
