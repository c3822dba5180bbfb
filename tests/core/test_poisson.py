"""Poisson probabilities against SciPy and exact arithmetic."""

import decimal
import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from hepinfer.numerics import (
    log_at_least,
    log_at_most,
    log_binomial_tail,
    log_cls,
    log_poisson,
    poisson_quantile,
)
from hepinfer.numerics.poisson import count_range


def exact_log_poisson(count, mean):
    with decimal.localcontext(prec=60):
        mean = decimal.Decimal(mean)
        factorial = +decimal.Decimal(math.factorial(count))
        return float(count * mean.ln() - mean - factorial.ln())


def test_probabilities_keep_their_digits_singly_and_in_mixed_arrays():
    rng = np.random.default_rng(0)
    counts = np.append([0, 99, 100], 10 ** rng.uniform(0, 3.7, 60)).astype(int)
    means = (counts + 1) * np.exp(rng.standard_normal(63) * rng.choice([0.01, 5], 63))
    pairs = list(zip(counts.tolist(), means.tolist(), strict=True))
    found = log_poisson(counts, means)
    assert found == pytest.approx([exact_log_poisson(*p) for p in pairs], rel=1e-14, abs=2e-13)
    assert found == pytest.approx([log_poisson(*p) for p in pairs], rel=1e-15)


def test_neighbouring_huge_counts_have_the_right_ratio():
    ratio = log_poisson(1e12 + 1, 1e12 + 1e6) - log_poisson(1e12, 1e12 + 1e6)
    assert ratio == pytest.approx(math.log1p((1e6 - 1) / (1e12 + 1)), abs=1e-9)


@pytest.mark.parametrize("count", [0.5, 3, 500])
def test_a_count_is_impossible_without_a_positive_finite_mean(count):
    assert log_poisson(count, np.array([0.0, -1.0, np.inf])).tolist() == [-math.inf] * 3
    assert log_poisson(0, 0.0) == 0


@pytest.mark.parametrize("seed", range(3))
def test_tails_are_sums_of_probabilities_at_any_depth(seed):
    rng = np.random.default_rng(seed)
    for mean in 10 ** rng.uniform(-2, 3.5, 15):
        count = max(round(mean + rng.uniform(-50, 50) * math.sqrt(mean)), 0)
        terms = stats.poisson.logpmf(np.arange(2 * max(count, mean) + 200), mean)
        below = np.logaddexp.reduce(terms[: count + 1])
        above = np.logaddexp.reduce(terms[count:])
        assert log_at_most(count, mean) == pytest.approx(below, abs=1e-9)
        assert log_at_least(count, mean) == pytest.approx(above, abs=1e-9)
        with_signal = np.logaddexp.reduce(stats.poisson.logpmf(np.arange(count + 1), mean + 3))
        assert log_cls(count, mean, 3.0) == pytest.approx(with_signal - below, abs=1e-9)


@pytest.mark.parametrize(("on", "off"), [(0, 4), (2, 30), (9, 3), (900, 40), (4000, 2500)])
def test_the_binomial_tail_is_a_sum_of_probabilities(on, off):
    terms = stats.binom.logpmf(np.arange(on, on + off + 1), on + off, 0.2)
    assert log_binomial_tail(on, off, 0.2) == pytest.approx(np.logaddexp.reduce(terms), abs=1e-9)


def test_quantiles_and_ranges_agree_with_scipy():
    rng = np.random.default_rng(3)
    for mean, p in zip(10 ** rng.uniform(-2, 5, 30), rng.random(30), strict=True):
        assert poisson_quantile(p, mean) == stats.poisson.ppf(p, mean)
        first, last = count_range(mean, mean)
        assert stats.poisson.cdf(first - 1, mean) + stats.poisson.sf(last, mean) < 1e-15


def test_the_quantile_of_a_mixture_is_where_its_summed_probabilities_arrive():
    means = np.array([0.5, 20.0, 90.0])
    weights = np.array([0.2, 0.5, 0.3])
    cumulative = stats.poisson.cdf(np.arange(300)[:, None], means) @ weights
    for p in np.random.default_rng(4).random(20):
        assert poisson_quantile(p, means, weights) == np.searchsorted(cumulative, p)


def test_roots_and_probabilities_load_neither_numba_nor_the_slow_parts_of_scipy():
    code = (
        "import sys; from hepinfer.numerics import Array, bisect, log_poisson; "
        "assert not {'numba', 'scipy.optimize', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
