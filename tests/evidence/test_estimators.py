"""Each estimator against closed forms, and its error against its scatter."""

import math

import numpy as np
import pytest

import hepinfer
from evidence import problems
from hepinfer import NoAnswerError
from hepinfer.model.parameters import Parameter, PoissonConstraint
from hepinfer.numerics.log_integrals import integrate
from hepinfer.posterior import Posterior
from hepinfer.posterior.hypotheses import Hypotheses
from hepinfer_evidence import chains, importance, iterated, nested, ratio, weights
from hepinfer_evidence.estimate import Attempt
from hepinfer_evidence.options import NestedOptions, SamplingOptions

SEEDS = range(50)


def assert_right(result, problem):
    assert abs(result.log_bayes_factor - problem.truth) < 4 * result.error + 1e-9


def assert_calibrated(estimates, truth):
    pulls = np.array([(estimate.value - truth) / estimate.error for estimate in estimates])
    assert 0.7 < pulls.std(ddof=1) < 1.4
    assert abs(pulls.mean()) < 4 / math.sqrt(len(pulls))


@pytest.mark.parametrize("method", ["auto", "quadrature", "importance", "bridge", "harmonic"])
def test_strong_signal(method):
    problem = problems.linear(strength=12.0)
    result = problem.solve(method)
    assert problem.truth > 50
    assert_right(result, problem)
    assert result.error <= 0.05
    assert abs(result.log_evidence_0 - problem.log_evidence_0) < 4 * result.log_evidence_0_error


@pytest.mark.parametrize("method", ["auto", "bridge", "tempering"])
def test_two_modes(method):
    problem = problems.two_modes()
    assert_right(problem.solve(method), problem)


def test_quadrature_refuses_modes_that_it_would_miss():
    with pytest.raises(NoAnswerError, match="several modes"):
        problems.two_modes().solve("quadrature")


def test_nested_sampling():
    problem = problems.on_off()
    assert_right(problem.solve("nested", live_points=60), problem)


def test_thermodynamic_integration_agrees_with_the_stepping_stones():
    problem = problems.on_off()
    stones, integral = problem.solve("tempering").estimators
    assert integral.name == "thermodynamic integration"
    assert abs(integral.value - problem.truth) < 4 * stones.error


def test_laplace_is_exact_for_a_gaussian_and_labelled():
    problem = problems.linear(strength=12.0, most=40.0)
    result = problem.solve("laplace")
    assert result.log_bayes_factor == pytest.approx(problem.truth, abs=1e-3)
    assert result.error is None
    assert "approximation" in result.summary()


def test_savage_dickey_refuses_a_signal_that_distorts_the_background():
    with pytest.raises(NoAnswerError, match="Pareto"):
        problems.on_off(n=40, m=0, tau=2.0, most=100.0).solve("savage-dickey")


@pytest.mark.parametrize("strong", [False, True])
def test_many_parameters_go_to_the_two_ratios(strong):
    problem = problems.linear(32, strength=20.0, most=40.0) if strong else problems.many_counts()
    result = problem.solve()
    assert [one.name for one in result.estimators] == ["savage-dickey", "reverse savage-dickey"]
    assert_right(result, problem)
    assert abs(result.log_evidence_1 - problem.log_evidence_1) < 4 * result.log_evidence_1_error


@pytest.mark.parametrize(("method", "count"), [("importance", 2), ("importance", 12), ("auto", 12)])
def test_a_prior_over_sixty_decades(method, count):
    logs = np.linspace(-30, 30, 60_001) * math.log(10)
    truth = math.log(np.exp(count * np.log1p(np.exp(logs) / 3) - np.exp(logs))[1:].mean())
    found = hepinfer.evidence(
        observed=count, background=3, prior="loguniform:1e-30:1e30", method=method
    )
    assert abs(found.log_bayes_factor - truth) < 4 * found.error + 1e-4


def test_precision_is_reached():
    problem = problems.linear()
    result = problem.solve("importance", precision=0.001)
    assert result.error <= 0.001
    assert_right(result, problem)


@pytest.mark.parametrize("estimator", [importance.importance, iterated.quadrature])
def test_pulls_of_independent_draws(estimator):
    # A third parameter, so that quadrature has to sample: ⟨exp(−c)⟩ = 1/8 for c ~ Gamma(3).
    problem, third = problems.on_off(), Parameter("c", 1.0, 0.0, constraint=PoissonConstraint(2))
    more = hepinfer.from_likelihood(
        lambda c: -c, [third], gradient=lambda c: [-np.ones_like(c)], vectorised=True
    )
    posterior = Posterior(problem.model * more, problem.prior)
    attempts = (Attempt(SamplingOptions(seed=seed), 0.1) for seed in SEEDS)
    estimates = [estimator(posterior, attempt) for attempt in attempts]
    assert_calibrated(estimates, problem.log_evidence_1 - math.log(8))


def test_pulls_of_the_estimators_from_one_chain():
    problem, found = problems.on_off(), []
    hypotheses = Hypotheses(problem.model, SamplingOptions(prior=problem.prior))
    posterior = hypotheses.posteriors[0]
    for seed in SEEDS:
        attempt = Attempt(SamplingOptions(seed=seed), 0.3)
        absolute = [one(posterior, attempt) for one in (chains.bridge, chains.harmonic)]
        found.append((*absolute, ratio.savage_dickey(posterior, attempt, hypotheses)))
    truths = (problem.log_evidence_1, problem.log_evidence_1, problem.truth)
    for estimates, truth in zip(zip(*found, strict=True), truths, strict=True):
        assert_calibrated(estimates, truth)


def test_pulls_of_tempering():
    problem = problems.on_off(n=2, most=8.0)
    posterior = Posterior(problem.model, problem.prior)
    attempts = (Attempt(SamplingOptions(seed=seed), 0.1) for seed in SEEDS)
    assert_calibrated([chains.tempering(posterior, a) for a in attempts], problem.log_evidence_1)


def test_pulls_of_nested_sampling():
    problem = problems.on_off()
    posterior = Posterior(problem.model, problem.prior)
    attempts = (Attempt(NestedOptions(seed=seed, live_points=25), 1.0) for seed in SEEDS)
    assert_calibrated([nested.nested(posterior, a) for a in attempts], problem.log_evidence_1)


@pytest.mark.parametrize("shape", [0.2, 0.5, 1.0])
def test_pareto_k_recovers_a_known_tail(shape):
    log_weights = np.random.default_rng(0).exponential(shape, 100_000)
    error = (1 + shape) / math.sqrt(3 * math.sqrt(len(log_weights)))
    assert weights.pareto_k(log_weights) == pytest.approx(shape, abs=3 * error)


def test_quadrature_finds_narrow_peaks_and_singular_ends():
    widths = np.array([1.0, 1e-3, 1e-6])
    edges = np.tile([-50.0, 0.3, 50.0], (3, 1))
    found = integrate(lambda k, t: 900 - 0.5 * ((t - 0.3001) / widths[k]) ** 2, edges, 1e-9)
    assert found.log_value == pytest.approx(900 + np.log(widths * (2 * np.pi) ** 0.5), abs=1e-8)
    with np.errstate(divide="ignore"):
        root = integrate(lambda k, t: -0.5 * np.log(t), np.array([[0.0, 4.0]]), 1e-9)
    assert root.log_value[0] == pytest.approx(math.log(4), abs=1e-8)
