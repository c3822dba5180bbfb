"""What becomes of a model's priors and parameters when its signal is switched off."""

from __future__ import annotations

import numpy as np

from hepinfer.model.model import Model
from hepinfer.model.priors import CorrelatedGaussian, Prior
from hepinfer.numerics.arrays import Array
from hepinfer.posterior.density import Posterior

# In units of its start value: how far an unbounded parameter is probed.
_PROBED_DISTANCE = 1e3
# Even points across each range, since the likelihood may be flat near the start alone.
_PROBES = 9
# A relative change of ln L that is only rounding.
_UNCHANGED = 1e-13


def conditional_prior(prior: Prior, name: str, value: float) -> Prior:
    """A correlated Gaussian's other parameters, given one. Any other prior stays as it is.

    Parameters
    ----------
    prior
        Any prior.
    name, value
        The parameter that is held, and its value.
    """
    if not isinstance(prior, CorrelatedGaussian) or name not in prior.names:
        return prior
    i = prior.names.index(name)
    mean = np.array(prior.mean)
    matrix = np.array(prior.covariance)
    rest = np.flatnonzero(np.arange(len(mean)) != i)
    if not len(rest):
        return prior
    slope = matrix[rest, i] / matrix[i, i]
    covariance = matrix[np.ix_(rest, rest)] - np.outer(slope, matrix[i, rest])
    centre = mean[rest] + slope * (value - mean[i])
    names = tuple(prior.names[j] for j in rest)
    return CorrelatedGaussian(names, tuple(centre.tolist()), tuple(map(tuple, covariance.tolist())))


def without_effect(model: Model) -> list[str]:
    """The parameters that the likelihood ignores, as it does the mass of an absent signal.

    Those with a joint prior are left out, and so are constrained ones unless they float.

    Parameters
    ----------
    model
        One from `with_priors`, with the parameter of interest fixed.
    """
    candidates = _candidates(model)
    start = model.start
    size = np.abs(start) + 0.1
    low = np.where(np.isfinite(model.low), model.low, start - _PROBED_DISTANCE * size)
    high = np.where(np.isfinite(model.high), model.high, start + _PROBED_DISTANCE * size)
    inwards = np.where(high - start < start - low, -1, 1)
    step = np.minimum(size, high - low) * inwards

    # Away from the start, where a factor that is 0 could hide the effect of another.
    base = start.copy()
    base[candidates] += 0.003 * step[candidates]
    log_likelihood = Posterior(model).log_likelihood
    at_base = log_likelihood(base)[0]
    if not np.isfinite(at_base):
        return [name for name in model.floating if model.index(name) in candidates]

    was_possible = np.zeros(len(start), bool)
    for values in (start + 0.3 * step, *np.linspace(low, high, _PROBES + 2)[1:-1]):
        if not len(candidates):
            break
        x = np.tile(base, (len(candidates), 1))
        x[np.arange(len(candidates)), candidates] = values[candidates]
        found = log_likelihood(x)
        was_possible[candidates] |= np.isfinite(found)
        is_same = np.isclose(found, at_base, rtol=_UNCHANGED, atol=0)
        candidates = candidates[np.isinf(found) | is_same]
    return [model.names[i] for i in candidates if was_possible[i]]


def _candidates(model: Model) -> Array:
    joint = {name for prior in model.spec.priors if len(prior.names) > 1 for name in prior.names}
    positions = []
    for i, parameter in enumerate(model.parameters):
        is_unconstrained = parameter.constraint is None or parameter.name in model.floating
        if is_unconstrained and not parameter.fixed and parameter.name not in joint:
            positions.append(i)
    return np.array(positions, dtype=int)
