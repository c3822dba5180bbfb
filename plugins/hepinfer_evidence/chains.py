"""Estimates from Markov chains, which the `sample` backends run."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.numerics import Array
from hepinfer.plugin import delegate
from hepinfer.posterior import Posterior
from hepinfer.results import Sample
from hepinfer_evidence import weights
from hepinfer_evidence.estimate import Attempt, EvidenceEstimate, UnreliableError, WeightedDraws
from hepinfer_evidence.importance import draw_weighted
from hepinfer_evidence.mixture import StudentMixture

# Of a first run. Its error then tells how many the precision needs.
_DRAWS = 4_800
# The same for tempering, whose error adds up over the rungs.
_LADDER_DRAWS = 8_000
# Unless --max-draws is given, chains that need more give way to another estimator.
_MOST_DRAWS = 160_000
# Small, since the terms of these estimators are bounded whatever the proposal's tails.
_TAIL_SHARE = 0.05
# With fewer draws where both densities lie, the error itself is too uncertain.
_LEAST_OVERLAP = 100
THERMODYNAMIC = "thermodynamic integration"
PLAIN = "plain harmonic mean"


def bridge(posterior: Posterior, attempt: Attempt) -> EvidenceEstimate:
    """Meng and Wong's optimal bridge between posterior draws and a mixture fitted to others.

    Its terms are bounded, so its variance is finite whatever the tails. It is valid where the
    chains have converged and the two distributions overlap in at least 100 draws.

    Parameters
    ----------
    posterior, attempt
        What to integrate, and with which seed and effort.
    """
    found = _Compared.of(posterior, attempt)
    value, error, overlap = weights.optimal_bridge(found.at_posterior, found.at_proposal)
    _require_overlap(overlap * found.at_posterior.size)
    diagnostics = found.diagnostics | {"overlap": overlap}
    return EvidenceEstimate(value, error, WeightedDraws.of(posterior, found.x), diagnostics)


def harmonic(posterior: Posterior, attempt: Attempt) -> EvidenceEstimate:
    """Gelfand and Dey's 1/Z = ⟨g / posterior density⟩ over the posterior, for a normalised g.

    Here g is the fitted mixture, cut where that ratio would pass a ceiling and normalised again by
    its own draws, so the variance is finite. With the prior for g this is the plain harmonic mean,
    whose variance is usually infinite; that is computed for comparison only.

    Parameters
    ----------
    posterior, attempt
        What to integrate, and with which seed and effort.
    """
    found = _Compared.of(posterior, attempt)
    inside, inside_error = weights.log_mean(np.where(found.at_proposal > found.floor, 0.0, -np.inf))
    terms = np.where(found.at_posterior > found.floor, -found.at_posterior, -np.inf)
    _require_overlap(min(weights.effective_size(terms), math.exp(inside) * terms.size))
    mean, error = weights.log_mean(terms)
    x = found.x.reshape(-1, found.x.shape[2])
    plain = -weights.log_mean(-posterior.log_likelihood(x))[0]
    cloud = WeightedDraws.of(posterior, found.x)
    error = math.hypot(error, inside_error)
    return EvidenceEstimate(inside - mean, error, cloud, found.diagnostics, {PLAIN: plain})


def tempering(posterior: Posterior, attempt: Attempt) -> EvidenceEstimate:
    """Stepping stones along the ladder of parallel tempering, from a proper base to the posterior.

    It needs no fitted density, so it suits any shape that the chains can cross. Thermodynamic
    integration of the same draws is given beside it.

    Parameters
    ----------
    posterior, attempt
        What to integrate, and with which seed and effort.
    """
    sample = _sample(posterior, attempt, "tempering", attempt.draws(_LADDER_DRAWS))
    betas = np.array(sample.betas)
    ratios = sample.log_ratios
    value, error = weights.stepping_stones(betas, ratios)
    # ⟨ln L⟩ may be infinite at β = 0, so the integral starts from the next rung.
    first, _ = weights.stepping_stones(betas[:2], ratios[:2])
    others = {THERMODYNAMIC: first + weights.thermodynamic_integral(betas[1:], ratios[1:])}
    diagnostics = sample.diagnostics | {"temperatures": len(betas)}
    cloud = WeightedDraws.of(posterior, _points(posterior, sample))
    return EvidenceEstimate(value, error, cloud, diagnostics, others)


@dataclass(frozen=True)
class _Compared:
    """ln(posterior / mixture) at draws of both. The mixture was fitted to other draws.

    ``floor`` is the ratio below which 2% of those other draws lie.
    """

    x: Array
    at_posterior: Array
    at_proposal: Array
    floor: float
    diagnostics: dict[str, Any]

    @classmethod
    def of(cls, posterior: Posterior, attempt: Attempt) -> _Compared:
        space = posterior.space
        x, diagnostics = draw_chains(posterior, attempt, _DRAWS)
        training, test = (
            space.from_model(part.reshape(-1, x.shape[2]))
            for part in np.split(x, [x.shape[1] // 3], axis=1)
        )
        if space.curved:  # the chains may have found a mode that this posterior's search did not
            space.finds_new_mode(training[:: max(1, len(training) // 500)])
        mixture = StudentMixture.around(space, _TAIL_SHARE)
        if len(mixture.weights) == 1:
            mixture = mixture.matched(training, space.gradient(training)[1])
        else:
            for _ in range(3):
                mixture = mixture.refitted(training, np.zeros(len(training)))
        at_posterior = (space.log_density(test) - mixture.log_density(test)).reshape(len(x), -1)
        # The mixture's draws are far cheaper than the chains', and more make up for a poor fit.
        count = len(test) * (1 if at_posterior.std() < 3 else 5)
        at_proposal = draw_weighted(space, (mixture,), count, attempt)[0].log_weights
        pilot = training[:: max(1, len(training) // 500)]
        floor = float(np.quantile(space.log_density(pilot) - mixture.log_density(pilot), 0.02))
        return cls(x, at_posterior, at_proposal, floor, diagnostics)


def draw_chains(posterior: Posterior, attempt: Attempt, usual: int) -> tuple[Array, dict[str, Any]]:
    """Full points of converged HMC chains, shape (chains, length, P), and their diagnostics.

    Parameters
    ----------
    posterior, attempt
        What to sample. Chains that the attempt already holds are used again.
    usual
        The number of draws at an effort of 1.
    """
    count = attempt.draws(usual)
    sample = attempt.chains.get(posterior)
    if sample is None or sample.chains * sample.length < count:
        if sample and sample.diagnostics["draws"] > 2 * sample.chains * sample.length:
            raise NoAnswerError("It needs more draws than are kept in memory. Raise --precision.")
        sample = attempt.chains[posterior] = _sample(posterior, attempt, "hmc", count)
    return _points(posterior, sample), dict(sample.diagnostics)


def _sample(posterior: Posterior, attempt: Attempt, sampler: str, count: int) -> Sample:
    options = attempt.options
    own: dict[str, Any] = {"prior": None, "priors": {}, "precision": None}
    own |= {"draws": count, "goal": _no_goal}
    if "max_draws" not in options.model_fields_set:  # another estimator may do what chains cannot
        own["max_draws"] = min(max(_MOST_DRAWS, 10 * count), options.max_draws)
    try:
        return delegate("sample", sampler, posterior.model, options, **own)
    except NoAnswerError as error:
        raise NoAnswerError(f"The sampler {sampler!r} failed. {error}") from None


def _points(posterior: Posterior, sample: Sample) -> Array:
    x = np.tile(posterior.model.start, (*sample.draws.shape[:2], 1))
    x[:, :, posterior.free] = sample.draws
    return x


def _no_goal(draws: Array) -> float:
    """The chains need only converge: the precision of ln Z decides how long they are."""
    return 0.0


def _require_overlap(count: float) -> None:
    if count < _LEAST_OVERLAP:
        raise UnreliableError(
            f"Only about {count:.0f} draws lie where both the posterior and the density fitted to "
            "it do, too few for a trustworthy error. Use --method tempering."
        )
