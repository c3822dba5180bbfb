"""The priors that make the functions of a choice comparable, and the evidence of each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting import envelope
from hepinfer.fitting.profile import best_fit
from hepinfer.model.choices import optional_names
from hepinfer.model.model import Model
from hepinfer.model.priors import CorrelatedGaussian, Flat, GaussianPrior, Prior
from hepinfer.numerics.arrays import Array
from hepinfer.posterior.assigning import prior_of
from hepinfer.posterior.density import Posterior

# Of each ln Z. It moves a probability by 0.004 at most, and a limit by far less than its error.
EVIDENCE_ERROR = 0.01
# Beyond this error the weights could change an answer, so there is none.
MAX_EVIDENCE_ERROR = 0.05
# The importance draws of a round, which usually reach that error.
DRAWS = 10_000
MAX_ROUNDS = 30  # bounds the time of one evidence to seconds
# So many draws of a Gaussian give the share inside the ranges to 1% if that is 1/20.
MASS_DRAWS = 200_000
# The information has no inverse if its correlations have a smaller eigenvalue.
SINGULAR = 1e-12


class Candidate(NamedTuple):
    """One combination of functions, as an ordinary model whose own parameters have proper priors.

    ``defaults`` are the priors that were added for that.
    """

    label: str
    model: Model
    defaults: tuple[Prior, ...]


def candidates(model: Model) -> list[Candidate]:
    """Every combination of the functions of a model.

    Parameters
    ----------
    model
        One from `with_priors`, with a choice.
    """
    count = envelope.combination_count(model)
    if count > envelope.MAX_ENUMERATED:
        raise InputError(
            f"A Bayesian answer averages over every combination of functions. There are {count}, "
            f"and the limit is {envelope.MAX_ENUMERATED}. Pick some functions (--fix "
            f"{model.discrete[0]}=FUNCTION), share an index, or use a frequentist method."
        )
    optional = optional_names(model.spec)
    found = []
    for x in envelope.variants(model, model.start):
        branch = envelope.branch(model, x)
        own = [name for name in optional if branch.free[branch.index(name)]]
        unbounded = [name for name in own if _is_flat_without_end(branch, name)]
        defaults = _unit_information(branch, [(optional[name], name) for name in unbounded])
        kept = tuple(
            prior for prior in branch.spec.priors if set(prior.names).isdisjoint(unbounded)
        )
        branch = branch.with_spec(priors=(*kept, *defaults))
        if unknown := set(own).intersection(Posterior(branch).unnormalised) - set(unbounded):
            raise InputError(
                f"The prior of {min(unknown)!r} has no known normalisation, so the weights of the "
                "functions would be arbitrary. Give a proper one, or none for the default."
            )
        found.append(Candidate(envelope.label(model, x), branch, defaults))
    return found


def _is_flat_without_end(model: Model, name: str) -> bool:
    parameter = model.parameters[model.index(name)]
    is_flat = isinstance(prior_of(model, name), Flat) and name not in model.spec.constrained
    return is_flat and math.isinf(parameter.high - parameter.low)


def _unit_information(model: Model, names: Sequence[tuple[str, str]]) -> tuple[Prior, ...]:
    """For each index, a Gaussian at the best fit that knows as much as one event of its channels.

    See R. E. Kass and L. Wasserman, J. Am. Stat. Assoc. 90 (1995) 928.
    """
    if not names:
        return ()
    x = best_fit(model).x[0]
    fisher = model.fisher(x)[0]
    priors: list[Prior] = []
    for index in dict(names):
        own = tuple(name for owner, name in names if owner == index)
        columns = [model.index(name) for name in own]
        events = sum(c.count for c in model.spec.shape_channels if set(own).intersection(c.names))
        information = fisher[np.ix_(columns, columns)] / max(events, 1.0)
        with np.errstate(all="ignore"):
            units = np.outer(*[np.diag(information) ** -0.5] * 2)
            correlations = information * units
        if not np.isfinite(correlations).all() or np.linalg.eigvalsh(correlations)[0] < SINGULAR:
            raise NoAnswerError(
                f"The data do not determine {', '.join(own)}, so they suggest no prior. Give each "
                f"a proper one (--priors {own[0]}=uniform:LOW:HIGH), or leave that function out."
            )
        covariance = np.linalg.inv(correlations) * units
        if len(own) == 1:
            priors.append(GaussianPrior(own, float(x[columns[0]]), math.sqrt(covariance.item())))
        else:
            rows = ((covariance + covariance.T) / 2).tolist()
            priors.append(
                CorrelatedGaussian(own, tuple(x[columns].tolist()), tuple(map(tuple, rows)))
            )
    return tuple(priors)


def log_evidence(
    candidate: Candidate, posterior: Posterior, rng: np.random.Generator
) -> tuple[float, float]:
    """ln Z and its error by importance sampling, up to the constants that all functions share.

    Parameters
    ----------
    candidate, posterior
        The functions, and their posterior under some hypothesis.
    rng
        The source of random numbers.
    """
    if not posterior.names:
        return float(posterior.log_density(posterior.model.start)[0]), 0.0
    posterior.check()
    space = posterior.space
    log_weights = np.zeros(0)
    for _ in range(MAX_ROUNDS):
        u = space.approximation.draw(rng, DRAWS)
        log_weights = np.append(
            log_weights, space.log_density(u) - space.approximation.log_density(u)
        )
        weights = np.exp(log_weights - log_weights.max())
        error = float(weights.std() / weights.mean()) / math.sqrt(len(weights))
        if error < EVIDENCE_ERROR:
            break
    if not error < MAX_EVIDENCE_ERROR:
        raise NoAnswerError(
            f"The evidence of the function {candidate.label} does not settle, so it has no weight "
            "in an average. Give its parameters narrower priors (--priors), or leave it out."
        )
    cut = [prior for prior in candidate.defaults if prior.names[0] in posterior.unnormalised]
    log_mass = sum(_log_share_inside(posterior.model, prior, rng) for prior in cut)
    return float(log_weights.max() + np.log(weights.mean()) - log_mass), error


def _log_share_inside(model: Model, prior: Prior, rng: np.random.Generator) -> float:
    """ln of what the ranges leave of a Gaussian, as of a polynomial's positive coefficients."""
    assert isinstance(prior, CorrelatedGaussian)
    columns = [model.index(name) for name in prior.names]
    draws = rng.multivariate_normal(prior.mean, prior.covariance, MASS_DRAWS, method="cholesky")
    inside = ((draws >= model.low[columns]) & (draws <= model.high[columns])).all(axis=1)
    if inside.sum() < MAX_EVIDENCE_ERROR**-2:
        raise NoAnswerError(
            f"Too little of the default prior of {', '.join(prior.names)} is within their ranges. "
            "Give each a proper prior (--priors), or leave that function out."
        )
    return math.log(inside.mean())


def probabilities(log_evidences: Array) -> Array:
    """The posterior probabilities of functions that are equally likely before the data.

    Parameters
    ----------
    log_evidences
        ln Z of each.
    """
    return np.exp(log_evidences - np.logaddexp.reduce(log_evidences))
