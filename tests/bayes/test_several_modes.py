"""Bayesian answers on likelihoods with several minima, against grids and closed forms."""

import numpy as np
import pytest
from scipy import stats

import hepinfer
from hepinfer.model.custom import from_likelihood
from hepinfer.posterior import Posterior, highest
from posterior_grids import FAMILIES, pulls, with_bystanders

DEFAULTS = [("limit", "bayes"), ("interval", "hpd"), ("evidence", "auto")]


def drawn(family, seed):
    return FAMILIES[family](np.random.default_rng(seed))


@pytest.mark.parametrize("family", FAMILIES)
def test_defaults_agree_with_a_grid(family):
    problem = drawn(family, 1)
    for question, method in DEFAULTS:
        assert abs(pulls(problem, question, method)[1]) < 4, method


@pytest.mark.parametrize("sampler", ["hmc", "metropolis", "tempering"])
def test_every_sampler_gives_the_pieces(sampler):
    found, pull = pulls(drawn("quadratic", 0), "interval", "hpd", sampler=sampler, precision=0.03)
    assert len(found.intervals) == 2
    assert abs(pull) < 4


def test_a_central_interval_says_that_it_spans_a_gap():
    for sampler in (None, "hmc"):
        found, pull = pulls(drawn("quadratic", 0), "interval", "central", sampler=sampler)
        assert abs(pull) < 4
        assert len(found.intervals) == 1
        assert 'method="hpd"' in found.notes[-1]


@pytest.mark.parametrize("family", ["interference", "quadratic_nuisance"])
def test_modes_are_weighed_among_more_parameters(family):
    problem = with_bystanders(drawn(family, 10), 5)
    for question, method in [("sample", "hmc"), ("evidence", "auto")]:
        assert abs(pulls(problem, question, method)[1]) < 4, method


def test_quadrature_follows_both_sides_of_a_systematic():
    found, pull = pulls(drawn("one_sided", 1), "interval", "hpd")
    assert found.diagnostics["integration"] == "quadrature"
    assert abs(pull) < 1


def test_quadrature_on_a_ring_where_a_slope_vanishes():
    found, pull = pulls(drawn("two_coefficients", 104), "limit", "bayes")
    assert found.method == "quadrature"
    assert abs(pull) < 1


def gaussians(centres, widths, shares, start):
    """A mixture in x, beside a unit Gaussian in y."""
    mixture = stats.norm(centres, widths)

    def log_likelihood(x, y):
        logs = mixture.logpdf(x[:, None]) + np.log(shares)
        return np.logaddexp.reduce(logs, axis=1) - y**2 / 2

    return from_likelihood(
        log_likelihood, {"x": start, "y": 0.0}, range={"x": (-50, 50)}, vectorised=True
    )


def test_pieces_of_equal_gaussians_in_closed_form():
    found = hepinfer.interval(gaussians([-7, 20], 0.1, [0.5, 0.5], 20.0), method="hpd", cl=0.9)
    reach = 0.1 * stats.norm.ppf(0.95)
    right = [-7 - reach, -7 + reach, 20 - reach, 20 + reach]
    assert np.ravel(found.intervals) == pytest.approx(right, abs=3 * found.error + 1e-7)
    assert found.error < 1e-4


def test_a_draw_above_every_known_mode_starts_the_search_again(monkeypatch):
    monkeypatch.setattr(
        "hepinfer.posterior.mode_search.scattered_starts", lambda space: space.centre
    )
    monkeypatch.setattr("hepinfer.posterior.space.Space._global_fits", lambda _: np.empty((0, 2)))
    model = gaussians([0, 3.5], [1, 0.05], [0.5, 0.5], 0.0)
    space = Posterior(model).space
    assert len(space.approximation.peaks) == 1
    assert not space.finds_new_mode(space.from_model(np.array([0.5, 0.0])))
    assert space.finds_new_mode(space.from_model(np.array([3.52, 0.0])))
    assert len(space.approximation.peaks) == 2
    found = hepinfer.sample(model, method="metropolis", max_draws=200_000)
    assert found.parameters["x"].mean == pytest.approx(1.75, abs=4 * found.error)


def test_nested_sampling_refuses_to_miss_a_narrow_mode():
    model = gaussians([-10, 20], [5, 1e-4], [0.5, 0.5], 20.0)
    given = {"prior": "uniform:-50:50", "priors": {"y": "uniform:-5:5"}}
    with pytest.raises(hepinfer.NoAnswerError, match="missed a narrow mode"):
        hepinfer.evidence(model, method="nested", live_points=50, **given)


@pytest.mark.parametrize("repeats", [1, 8])
@pytest.mark.parametrize("shape", ["uniform", "standard_normal", "standard_cauchy", "exponential"])
def test_noise_makes_no_valleys(shape, repeats):
    for seed in range(8):
        draws = getattr(np.random.default_rng(seed), shape)(size=(32, 800 // repeats))
        assert not highest.valleys(draws.repeat(repeats, axis=1))


def test_the_errors_of_sampled_pieces_are_their_spread():
    reach = stats.norm.ppf(0.9)
    right = np.array([-reach, reach, 10 - reach, 10 + reach])
    found = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        draws = rng.standard_normal((32, 500)) + 10 * rng.integers(2, size=(32, 500))
        pieces, error = highest.sampled_pieces(draws, highest.valleys(draws), 0.8, (-99, 99))
        found.append((np.ravel(pieces) - right) / error)
    assert 0.5 < np.sqrt(np.mean(np.square(found))) < 1.3
