"""The vectorised elementary functions and the Gauss rules of samples."""

from decimal import Decimal

import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import poisson

from hepinfer.model.densities import counts_batch, events_batch
from hepinfer.model.shapes.gauss_rules import condense
from hepinfer.model.shapes.peaks import Gaussian
from hepinfer.numerics.elementary import exponentiate


def test_exp_and_log_match_the_c_library():
    x = np.random.default_rng(0).uniform(-1, 1, (1, 400)) * np.geomspace(1e-9, 700, 400)
    found = x.copy()
    exponentiate(found)
    assert (np.abs(found / np.exp(x) - 1) < 5e-16 * (1 + np.abs(x))).all()
    logs = events_batch(np.ones((1, 1)), found.T.copy())[0]
    assert logs == pytest.approx(np.log(found[0]), rel=1e-15, abs=0)
    ends = np.array([[-np.inf, -800, 800, np.inf, np.nan]])
    exponentiate(ends)
    np.testing.assert_equal(ends[0], [0, 0, np.inf, np.inf, np.nan])
    impossible = np.array([[0.0], [-1.0], [np.nan], [np.inf]])
    assert (events_batch(np.ones((1, 1)), impossible)[0] == -np.inf).all()


@pytest.mark.parametrize("count", [1e-6, 1.0, 12.5, 1000.0, 1e12])
@pytest.mark.parametrize("bins", [1, 64])
def test_the_deviance_keeps_its_precision(count, bins):
    rates = count * np.array([1e-200, 0.3, 0.71, 1 - 1e-6, 1 + 1e-3, 1.41, 1.42, 1e100])
    counts = np.full((1, bins), count)
    constant = counts_batch(counts, counts)[0]
    found = counts_batch(counts, rates[:, None].repeat(bins, axis=1))[0] / bins
    n = Decimal(count)
    right = np.array([float(Decimal(r) - n + n * (n / Decimal(r)).ln()) for r in rates])
    assert found == pytest.approx(right + constant / bins, rel=1e-13)
    if count in (1, 1000):
        assert -constant / bins == pytest.approx(poisson.logpmf(count, count))


def test_gaussian_bins_keep_their_precision_in_both_tails():
    t, point = np.linspace(0, 29, 200), [np.zeros((1, 1)), np.ones((1, 1))]
    right = -np.diff(ndtr(-t))
    assert Gaussian().integrals(t, point, ())[0][0] == pytest.approx(right, rel=1e-11, abs=0)
    below = Gaussian().integrals(-t[::-1], point, ())[0][0]
    assert below[::-1] == pytest.approx(right, rel=1e-11, abs=0)


@pytest.mark.parametrize("order", [2, 8])
@pytest.mark.parametrize(("count", "digits"), [(5, 15), (5000, 15), (5000, 1)])
def test_a_condensed_sample_has_the_moments_of_its_events(order, count, digits):
    rng = np.random.default_rng(1)
    events = np.append(rng.random(count).round(digits), [0.5, 0.5 + 1e-9, 1.0])
    weights = rng.uniform(0.5, 2, len(events))
    nodes, shares = condense(events, weights, (0.0, 1.0), 4, order).T
    assert len(nodes) <= 4 * order
    for power in range(2 * order):
        assert shares @ nodes**power == pytest.approx(weights @ events**power, rel=1e-12)
