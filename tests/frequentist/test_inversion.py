"""Test inversion, on p-values whose crossings are known."""

import numpy as np
import pytest
from scipy import stats

from hepinfer.errors import NoAnswerError
from hepinfer_frequentist.interpolation import FRACTIONS
from hepinfer_frequentist.inversion import Inversion, find_bands, find_end, imprecise
from hepinfer_frequentist.resampling import is_above, resampled_log_sum


def log_share_above(sample, threshold):
    x = sample["t"]
    everything = resampled_log_sum(np.zeros(len(x)), np.ones(len(x), bool))
    return resampled_log_sum(np.zeros(len(x)), x > threshold) - everything


def gaussian_tails(seed, shifts=None, **more):
    """p = 1 − Φ(distance − shift); without ``shifts``, one of them between two nodes."""
    rng = np.random.default_rng(seed)

    def log_p(nodes, sample):
        places = nodes if shifts else nodes[0] + FRACTIONS * (nodes[1] - nodes[0])
        rows = [[log_share_above(sample, at - shift) for at in places] for shift in shifts or [0]]
        return np.moveaxis(rows, -1, 0)

    def draw(nodes, size):
        return {"t": rng.normal(size=size)}

    return Inversion("mu", draw, log_p, 0.05, lambda distances: 0.02 * distances, **more)


def test_the_error_of_an_end_is_its_scatter_from_any_guess():
    pulls = []
    for seed, guess in enumerate(np.geomspace(0.2, 8, 40)):
        found = find_end(gaussian_tails(seed), np.square, guess, 500)
        assert found.errors[0] <= 0.02 * found.distances[0]
        pulls.append((found.distances[0] - stats.norm.isf(0.05)) / found.errors[0])
    assert abs(np.mean(pulls)) < 0.6
    assert 0.6 < np.std(pulls) < 1.5


@pytest.mark.parametrize("shifts", [[0.0], [0.0, 0.7, 1.5]])
def test_bands_are_found_together_or_alone(shifts):
    truth = stats.norm.isf(0.05) + np.array(shifts)
    found = find_bands(gaussian_tails(0, shifts), 0.8 * truth, 500)
    assert np.all(np.abs(found.distances - truth) < 4 * found.errors)
    assert found.precise


def test_a_spent_budget_is_noted():
    found = find_end(gaussian_tails(0, budget=1000), np.square, 1.6, 400)
    assert found.errors[0] > 0.02 * found.distances[0]
    assert "stopped at" in imprecise(found)[0]


def test_a_p_value_that_never_falls_is_refused():
    with pytest.raises(NoAnswerError, match="do not bound"):
        find_bands(gaussian_tails(0, [np.inf]), np.ones(1), 100)


def test_a_p_value_is_put_on_its_side_of_the_level():
    rng = np.random.default_rng(0)
    thresholds = stats.norm.isf([0.04, 0.06, 0.5])
    found = is_above(
        0.05,
        lambda size: {"t": rng.normal(size=size)},
        lambda sample: np.column_stack([log_share_above(sample, at) for at in thresholds]),
        200,
    )
    assert found.tolist() == [False, True, True]
