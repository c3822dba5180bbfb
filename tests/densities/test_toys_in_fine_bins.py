"""Toys of many unbinned events are searched in bins, and fitted to their events."""

import numpy as np
import pytest

import hepinfer
from hepinfer.fitting.fine_bins import binned_twin
from hepinfer.fitting.global_fit import minimise_globally, searched
from hepinfer.fitting.minimise import minimise


def peak_on_slope(least_width):
    rng = np.random.default_rng(0)
    events = np.append(rng.normal(5, 0.4, 300), rng.exponential(8, 4000))
    samples = {
        "s": {"shape": "gaussian", "mean": "m", "sigma": "w", "yield": "mu"},
        "b": {"shape": "exponential", "slope": "k", "yield": "nb"},
    }
    channel = {"unbinned": True, "range": [0, 10], "data": events[events < 10], "samples": samples}
    parameters = {"m": {"range": [3, 7]}, "w": {"range": [least_width, 1]}}
    return hepinfer.load({"channels": {"c": channel}, "poi": "mu", "parameters": parameters})


def test_the_fits_are_minima_of_the_events_and_as_deep_as_a_search_in_them():
    model = peak_on_slope(0.2)
    assert binned_twin(model) is not None
    x = model.point({"mu": 0.0})
    toys = model.simulate(x, np.random.default_rng(1), 60)
    found = minimise_globally(model, toys, start=x)
    assert minimise(model, toys, start=found.x).nll == pytest.approx(found.nll, abs=1e-5)
    local = minimise(model, toys, start=x)
    starts = np.tile(x, (len(toys), 1))
    direct = searched(model, toys, local, held=[], starts=starts, tolerance=1e-8)
    assert np.mean(found.nll - direct.nll) < 0.02


def test_a_peak_that_can_be_narrower_than_the_bins_is_searched_in_the_events():
    assert binned_twin(peak_on_slope(0.01)) is None
