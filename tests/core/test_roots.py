"""Root searches against SciPy and closed forms."""

import math

import numpy as np
import pytest
from scipy import optimize, special

from hepinfer.numerics import (
    bisect,
    bracketed_newton,
    falls_to,
    false_position,
    grow_bracket,
    least_whole,
)


@pytest.mark.parametrize("seed", range(3))
def test_bisection_closes_on_neighbouring_doubles_from_either_side(seed):
    roots = np.random.default_rng(seed).uniform(0.1, 9, 50)
    rising = bisect(lambda x: x < roots, 0.0, 10.0)
    falling = bisect(lambda x: x >= roots, 10.0, 0.0)
    assert rising.outside.tolist() == falling.inside.tolist() == roots.tolist()
    assert rising.inside.tolist() == falling.outside.tolist() == np.nextafter(roots, 0).tolist()


def test_bisection_spends_no_more_evaluations_than_asked():
    asked = []

    def holds(x):
        asked.append(x)
        return x < 0.3

    assert bisect(holds, 0.0, 1.0, steps=3) == (0.25, 0.375)
    assert asked == [0.5, 0.25, 0.375]
    assert bisect(holds, 0.0, 1.0, is_narrow=lambda e: e.outside - e.inside < 0.3) == (0.25, 0.5)
    assert bisect(holds, np.zeros(0), np.zeros(0)).middle.size == 0
    assert len(asked) == 5


def test_the_least_whole_number_is_found_at_any_size_without_asking_below_the_range():
    wanted = np.append([0, 1, 1e300], np.floor(10 ** np.random.default_rng(0).uniform(0, 15, 50)))

    def is_enough(n):
        assert np.all(n >= 0)
        return n >= wanted

    assert least_whole(is_enough, np.full(53, -1.0), 2 * wanted).tolist() == wanted.tolist()
    assert least_whole(lambda n: n * n >= 50, -1, 100) == 8


def test_a_bracket_grows_until_the_condition_fails_or_the_range_ends():
    assert grow_bracket(lambda x: x < 20, 1.0, 1.0) == (17, 65)
    assert grow_bracket(lambda x: True, 5.0, -1.0, growth=2, low=0.0) == (1, 0)
    assert grow_bracket(lambda x: True, 0.0, 1.0).outside == math.inf
    assert grow_bracket(lambda x: True, 1.0, 0.0) == (1, 1)


def test_a_falling_function_is_solved_as_by_brents_method():
    for scale in 10 ** np.random.default_rng(1).uniform(-3, 12, 20):
        root = scale * optimize.brentq(lambda x: special.erfc(x) - 0.05, 0, 9, xtol=1e-15)
        found = falls_to(lambda x, scale=scale: special.erfc(x / scale), 0.05)
        assert found == pytest.approx(root, rel=1e-14)


def test_false_position_needs_few_steps_even_from_an_infinite_value():
    for target in np.random.default_rng(3).uniform(0.1, 5, 20).tolist():
        asked = []

        def function(x, target=target, asked=asked):
            asked.append(x)
            return -math.log1p(-x) - target

        root = false_position(function, (0.0, -target), (1.0, math.inf), 1e-12)
        assert root == pytest.approx(-math.expm1(-target), rel=1e-11)
        assert len(asked) < 20


def test_newton_converges_from_where_it_would_diverge_without_a_bracket():
    roots = np.random.default_rng(2).uniform(-20, 20, 100)

    def function(x):
        return np.arctan(x - roots), 1 / (1 + (x - roots) ** 2)

    ends = np.full(100, 30.0)
    found, step = bracketed_newton(function, ends, -ends, ends, steps=50, step_tolerance=1e-7)
    assert found == pytest.approx(roots, abs=1e-7)
    assert found - step == pytest.approx(roots, abs=1e-13)
