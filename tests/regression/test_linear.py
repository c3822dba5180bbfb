"""The Gaussian linear model: closed forms, and the general methods against them."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

import hepinfer
from hepinfer import InputError, NoAnswerError

RNG = np.random.default_rng(6)
X = np.linspace(-1, 1, 15)
ERRORS = RNG.uniform(0.1, 0.3, 15)
Y = RNG.normal(0.5 + 0.4 * X - X**2, ERRORS)


def polynomial(degree, x=X, y=Y, error=ERRORS, prior="gaussian:0:1", **top):
    regression = {
        "data": {"x": x, "y": y, "e": error},
        "response": {"column": "y", "distribution": "gaussian", "error": "e"},
        "features": [{"polynomial": "x", "degree": degree}],
    }
    return hepinfer.load({"regression": regression, "parameters": {"*": {"prior": prior}}, **top})


def marginal(design):
    return stats.multivariate_normal(cov=np.diag(ERRORS**2) + design @ design.T).logpdf(Y)


def estimates(fit):
    return np.array([(p.value, p.error) for p in fit.parameters.values()]).T


def test_evidence_chooses_the_degree():
    found = [hepinfer.evidence(polynomial(degree)).log_evidence_1 for degree in range(6)]
    np.testing.assert_allclose(found, [marginal(np.vander(X, n + 1)) for n in range(6)], 1e-11)
    assert np.argmax(found) == 2
    versus = hepinfer.evidence(polynomial(2), against=polynomial(4))
    assert (versus.method, versus.error) == ("exact", 0)
    assert versus.log_bayes_factor == pytest.approx(found[2] - found[4])
    nested = hepinfer.evidence(polynomial(3), poi="x^3")
    assert nested.log_bayes_factor == pytest.approx(found[3] - found[2])


def exact_solution(design, y):
    """The posterior and evidence for unit noise and unit priors, in rational arithmetic."""
    design, y = (np.vectorize(Fraction)(values) for values in (design, y))
    size = design.shape[1]
    unit, right = np.eye(size, dtype=int).astype(object), design.T @ y
    system, determinant = np.column_stack([design.T @ design + unit, right, unit]), 1
    for k in range(size):
        determinant *= system[k, k]
        system[k] /= system[k, k]
        system -= np.outer(system[:, k] * (1 - unit[k]), system[k])
    mean, covariance = system[:, size], system[:, size + 1 :]
    log_determinant = math.log(determinant.numerator) - math.log(determinant.denominator)
    log_z = -(y @ y - right @ mean + log_determinant + len(y) * math.log(2 * math.pi)) / 2
    latent = ((design @ covariance) * design).sum(axis=1)
    return (design @ mean).astype(float), latent.astype(float), log_z


def test_an_ill_conditioned_basis_keeps_its_digits():
    x = np.arange(100.0, 140.0)
    y = RNG.normal(5 * np.sin(x / 8))
    design = np.vander(x, 8, increasing=True)
    assert np.linalg.cond(design) > 1e20
    mean, latent, log_z = exact_solution(design, y)
    model = polynomial(7, x, y, np.ones(40))
    (found,) = hepinfer.predict(model, at={"x": x}).series
    np.testing.assert_allclose(found.mean, mean, atol=1e-6)
    np.testing.assert_allclose(np.square(found.curve_sd), latent, rtol=1e-6)
    assert hepinfer.evidence(model).log_evidence_1 == pytest.approx(log_z, abs=1e-6)


def test_priors_settle_what_the_data_cannot():
    model = polynomial(19)
    expected = marginal(np.vander(X, 20))
    assert hepinfer.evidence(model).log_evidence_1 == pytest.approx(expected, rel=1e-10)
    with pytest.raises(NoAnswerError, match="15 rows cannot determine 20"):
        hepinfer.fit(model, method="least-squares")


def test_constraints_and_fixed_parameters():
    parameters = {"x": {"gaussian": {"mean": 0.1, "sigma": 0.05}}, "x^2": {"fixed": -0.8}}
    model = polynomial(3, parameters=parameters)
    exact = hepinfer.fit(model, method="least-squares")
    np.testing.assert_allclose(estimates(exact), estimates(hepinfer.fit(model)), rtol=1e-8)
    assert exact.diagnostics["ndf"] == 13
    found = hepinfer.evidence(model, priors={"intercept": "gaussian:0:1", "x^3": "gaussian:0:1"})
    design = np.column_stack([X**0, 0.05 * X, X**3])
    covariance = np.diag(ERRORS**2) + design @ design.T
    expected = stats.multivariate_normal(0.1 * X - 0.8 * X**2, covariance).logpdf(Y)
    assert found.log_evidence_1 == pytest.approx(expected, rel=1e-10)


def test_least_squares_with_unknown_noise_is_the_textbook_line():
    response = {"column": "y", "distribution": "gaussian"}
    model = hepinfer.load(
        {"regression": {"data": {"x": X, "y": Y}, "response": response, "features": "x"}}
    )
    values, errors = estimates(hepinfer.fit(model, method="least-squares"))
    line = stats.linregress(X, Y)
    np.testing.assert_allclose(values[:2], [line.intercept, line.slope], 1e-10)
    np.testing.assert_allclose(errors[:2], [line.intercept_stderr, line.stderr], 1e-10)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"range": {"x": (0, 1)}}, "bounded"),
        ({"priors": {"x": "formula:exp(-x^4)"}}, "neither flat"),
    ],
)
def test_no_closed_form_is_claimed_where_there_is_none(options, cause):
    with pytest.raises(InputError, match=cause):
        hepinfer.fit(polynomial(2), method="conjugate", **options)


@pytest.mark.parametrize("method", ["hmc", "metropolis"])
def test_chains_reproduce_the_posterior(method):
    model = polynomial(2)
    drawn = hepinfer.sample(model, method=method).parameters
    for name, exact in hepinfer.fit(model, method="conjugate").parameters.items():
        assert drawn[name].mean == pytest.approx(exact.value, abs=4 * drawn[name].error)
        assert drawn[name].sd == pytest.approx(exact.error, rel=4 / math.sqrt(drawn[name].ess_tail))


@pytest.mark.parametrize("method", ["quadrature", "importance", "bridge", "tempering", "laplace"])
def test_estimators_reproduce_the_evidence(method):
    model = polynomial(2, poi="x")
    exact, found = hepinfer.evidence(model), hepinfer.evidence(model, method=method, precision=0.05)
    tolerance = 4 * (found.error or 0) + 1e-6
    assert found.log_bayes_factor == pytest.approx(exact.log_bayes_factor, abs=tolerance)


def test_draws_reproduce_the_predictive_distribution():
    model = polynomial(2)
    (exact,) = hepinfer.predict(model, at="x=-1,0,2").series
    (found,) = hepinfer.predict(model, at="x=-1,0,2", method="posterior").series
    for key, reach in (("mean", 4), ("sd", 6), ("low", 8), ("high", 8), ("curve_low", 8)):
        gap = np.subtract(getattr(found, key), getattr(exact, key))
        assert (np.abs(gap) < reach * np.array(found.error)).all(), key


@pytest.mark.parametrize(
    "method",
    ["auto", "profile", "bootstrap", "feldman-cousins", "neyman", "central", "hpd", "conjugate"],
)
def test_every_interval_is_the_analytic_one(method):
    model = polynomial(2, prior="flat", poi="x")
    slope = hepinfer.fit(model, method="least-squares").parameters["x"]
    found = hepinfer.interval(model, method=method)
    expected = stats.norm(slope.value, slope.error).interval(found.cl)
    assert (found.low, found.high) == pytest.approx(expected, abs=4 * found.error + 1e-7)


def test_separated_classes_need_proper_priors():
    response = {"column": "y", "distribution": "bernoulli"}
    model = hepinfer.load(
        {"regression": {"data": {"x": X, "y": X > 0.1}, "response": response, "features": "x"}}
    )
    with pytest.raises(NoAnswerError, match=r"separation|improper"):
        hepinfer.sample(model)
    found = hepinfer.sample(model, priors={"intercept,x": "gaussian:0:3"}).parameters["x"]
    a, b = np.meshgrid(*[np.linspace(-20, 20, 201)] * 2)
    log_l = model.log_likelihood(np.column_stack([a.ravel(), b.ravel()])).reshape(a.shape)
    exact = np.average(b, weights=np.exp(log_l - (a**2 + b**2) / 18))
    assert found.mean == pytest.approx(exact, abs=4 * found.error)
