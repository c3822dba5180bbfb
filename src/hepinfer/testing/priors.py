"""Checks that a prior keeps the promises that samplers and integrators rely on."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np
from numpy.testing import assert_allclose

from hepinfer.api.asking import ask
from hepinfer.model.priors import parse_prior
from hepinfer.testing import examples


def check_prior(description: Any) -> None:
    """Check a prior of one parameter, given as users write it, such as ``"halfcauchy:2"``.

    It must allow some values from 0 to 20. Batches must equal single points, the gradient must
    match finite differences, it must pickle, and a limit must match a plain sum over its density.
    """
    prior = parse_prior(description, ("mu",))
    low, high = np.clip(prior.support, 0, 60)
    edges = np.linspace(low, high, 200_001)
    grid = ((edges[1:] + edges[:-1]) / 2)[:, None]
    log_prior = prior.log_density(grid)
    assert log_prior.shape == (len(grid),), "log_density must give one value for each row"
    assert not np.isnan(log_prior).any(), "log_density is NaN inside the support"
    x = grid[1234::23_456]
    step = 1e-6 * (high - low)
    value, gradient = prior.gradient(x)
    singly = [prior.log_density(row[None])[0] for row in x]
    assert_allclose(value, singly, 1e-10, 1e-10, err_msg="A batch differs")
    change = (prior.log_density(x + step) - prior.log_density(x - step)) / (2 * step)
    assert_allclose(gradient[:, 0], change, 1e-3, 1e-5, err_msg="The gradient is wrong")
    assert_allclose(pickle.loads(pickle.dumps(prior)).log_density(x), value, 1e-10, 1e-10)
    observed = 5
    background = 2.0
    log_posterior = log_prior + observed * np.log(grid[:, 0] + background) - grid[:, 0]
    cumulative = np.cumsum(np.exp(log_posterior - log_posterior.max()))
    right = np.interp(0.95 * cumulative[-1], cumulative, edges[1:])
    model = examples.counts([observed], [1], [background]).with_spec(priors=(prior,))
    found = ask("limit", model, method="quadrature", expected=False)
    assert_allclose(found.limit, right, 5e-3, err_msg="Check `support` and `landmarks`")
