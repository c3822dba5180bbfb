"""Checks that a prior keeps the promises that samplers and integrators rely on."""

from __future__ import annotations

import math
import pickle
from typing import Any

import numpy as np
from numpy.testing import assert_allclose

from hepinfer.api.asking import ask
from hepinfer.model.priors import Prior
from hepinfer.model.priors_parsing import parse_prior
from hepinfer.numerics.arrays import Array
from hepinfer.testing import examples
from hepinfer.testing.failures import checking
from hepinfer.testing.oracles import grid_quantile

# A count so low that the prior matters.
_OBSERVED = 5
# It leaves a small excess, so that both sides of the likelihood count.
_BACKGROUND = 2.0
# Beyond this the likelihood is negligible.
_HIGHEST_SIGNAL = 60
# The plain sum resolves a prior as narrow as 0.001.
_CELLS = 200_000
# The same sum in another order differs by less than this.
_ROUNDING = 1e-10
# Far beyond the scale of any prior that the count above can test.
_TAIL = (1e8, 1e16)


def check_prior(description: Any) -> None:
    """Check a prior of one parameter.

    Batches must equal single points, the gradient must match finite differences, it must pickle,
    its tail must fall if it says that it is proper, and a limit must match a plain sum over its
    density.

    Parameters
    ----------
    description
        The prior as users write it, such as ``"half-cauchy:2"``. It must allow some values from
        0 to 20.
    """
    prior = parse_prior(description, ("mu",))
    low, high = np.clip(prior.support, 0, _HIGHEST_SIGNAL)
    edges = np.linspace(low, high, _CELLS + 1)
    grid = ((edges[1:] + edges[:-1]) / 2)[:, None]
    log_prior = prior.log_density(grid)
    assert log_prior.shape == (len(grid),), "log_density must give one value for each row"
    assert not np.isnan(log_prior).any(), "log_density is NaN inside the support"
    # These miss round numbers, where a prior may have a kink.
    points = grid[1234::23_456]
    _check_values(prior, points)
    _check_gradient(prior, points, step=1e-6 * (high - low))
    _check_tail(prior)
    log_likelihood = _OBSERVED * np.log(grid[:, 0] + _BACKGROUND) - grid[:, 0]
    right = grid_quantile(edges, log_prior + log_likelihood, 0.95)
    model = examples.counts([_OBSERVED], [1], [_BACKGROUND]).with_spec(priors=(prior,))
    found = ask("limit", model, method="quadrature", expected=False)
    assert_allclose(found.limit, right, 5e-3, err_msg="Check `support` and `landmarks`")


def _check_values(prior: Prior, points: Array) -> None:
    singly = [prior.log_density(row[None])[0] for row in points]
    with checking("The prior must pickle, for Dask"):
        copied = pickle.loads(pickle.dumps(prior))
    for message, values in (
        ("A batch differs from its single points", prior.log_density(points)),
        ("`gradient` gives another log density", prior.gradient(points)[0]),
        ("A pickled copy differs", copied.log_density(points)),
    ):
        assert_allclose(values, singly, _ROUNDING, _ROUNDING, err_msg=message)


def _check_gradient(prior: Prior, points: Array, step: float) -> None:
    change = (prior.log_density(points + step) - prior.log_density(points - step)) / (2 * step)
    gradient = prior.gradient(points)[1][:, 0]
    assert_allclose(gradient, change, 1e-3, 1e-5, err_msg="The gradient is wrong")


def _check_tail(prior: Prior) -> None:
    """A Bayes factor trusts `proper`, and an integrable tail falls faster than 1/x."""
    if not prior.proper or prior.support[1] < math.inf:
        return
    tail = np.array(_TAIL)
    with np.errstate(all="ignore"):
        near, far = prior.log_density(tail[:, None]) + np.log(tail)
    falls = not math.isfinite(far) or far < near - 1e-3
    assert falls, "It says that it is `proper`, but its tail falls no faster than 1/x"
