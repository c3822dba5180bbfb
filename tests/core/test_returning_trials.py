"""Trials that stop on their way back to a known minimum lose no other minimum."""

import numpy as np
import pytest

import hepinfer
from hepinfer.fitting.minimise import minimise
from workspaces import histosys, simple


@pytest.fixture(scope="module")
def trials():
    """A nearly one-sided systematic, fitted to toys, and starts on its other side."""
    systematic = histosys("a", [130, 100, 92], [124, 108, 90])
    model = hepinfer.load(simple([1, 5, 20], [100, 100, 100], [112, 100, 110], systematic))
    column = model.index("a")
    toys = model.simulate(model.start, np.random.default_rng(0), 2000)
    fits = minimise(model, toys)
    starts = fits.x.copy()
    starts[:, column] = -np.copysign(0.7, fits.x[:, column])
    return model, toys, fits, starts


def test_the_same_minima_are_found(trials):
    model, toys, fits, starts = trials
    whole = minimise(model, toys, start=starts, evaluations=40)
    short = minimise(model, toys, start=starts, evaluations=40, known=fits)
    assert (whole.nll < fits.nll - 1e-3).sum() > 10
    assert np.minimum(short.nll, fits.nll) == pytest.approx(
        np.minimum(whole.nll, fits.nll), abs=1e-6
    )


def test_returning_trials_need_fewer_evaluations(trials):
    model, toys, fits, starts = trials
    whole = minimise(model, toys, start=starts, evaluations=3)
    short = minimise(model, toys, start=starts, evaluations=3, known=fits)
    assert short.converged.sum() > whole.converged.sum() + 20
