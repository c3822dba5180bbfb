"""Estimates from Markov chains, which the `sample` backends run."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepinfer.arrays import Array
from hepinfer.errors import NoAnswerError
from hepinfer.fitting.quadrature import integrate
from hepinfer.plugin import delegate
from hepinfer.posterior import Posterior
from hepinfer.results.sample import Sample
from hepinfer_evidence import weights
from hepinfer_evidence.estimate import Attempt, Cloud, Estimate, UnreliableError, checked_tail
from hepinfer_evidence.importance import draw_weighted
from hepinfer_evidence.mixture import Mixture

_DRAWS, _DRAWS_PER_PARAMETER = 8_000, 60
_PATIENCE = 20
_CONDITIONALS = 4_000
_HEAVY = 0.05
_LEAST_OVERLAP = 100
THERMODYNAMIC, PLAIN = "thermodynamic integration", "plain harmonic mean"


def bridge(posterior: Posterior, attempt: Attempt) -> Estimate:
    """Meng and Wong's optimal bridge between posterior draws and a mixture fitted to others.

    Its terms are bounded, so its variance is finite whatever the tails. It is valid where the
    chains have converged and the two distributions overlap in at least 100 draws.
    """
    found = _Compared.of(posterior, attempt)
    value, error, overlap = weights.optimal_bridge(found.at_posterior, found.at_proposal)
    _require_overlap(overlap * found.at_posterior.size)
    diagnostics = found.diagnostics | {"overlap": overlap}
    return Estimate(value, error, Cloud.of(posterior, found.x), diagnostics)


def harmonic(posterior: Posterior, attempt: Attempt) -> Estimate:
    """Gelfand and Dey's 1/Z = ⟨g / posterior density⟩ over the posterior, for a normalised g.

    Here g is the fitted mixture, cut where that ratio would pass a ceiling and normalised again by
    its own draws, so the variance is finite. With the prior for g this is the plain harmonic mean,
    whose variance is usually infinite; that is computed for comparison only.
    """
    found = _Compared.of(posterior, attempt)
    inside, inside_error = weights.log_mean(np.where(found.at_proposal > found.floor, 0.0, -np.inf))
    terms = np.where(found.at_posterior > found.floor, -found.at_posterior, -np.inf)
    _require_overlap(min(weights.effective_size(terms), math.exp(inside) * terms.size))
    mean, error = weights.log_mean(terms)
    x = found.x.reshape(-1, found.x.shape[2])
    plain = -weights.log_mean(-posterior.log_likelihood(x))[0]
    cloud, error = Cloud.of(posterior, found.x), math.hypot(error, inside_error)
    return Estimate(inside - mean, error, cloud, found.diagnostics, {PLAIN: (plain, None)})


def tempering(posterior: Posterior, attempt: Attempt) -> Estimate:
    """Stepping stones along the ladder of parallel tempering, from a proper base to the posterior.

    It needs no fitted density, so it suits any shape that the chains can cross. Thermodynamic
    integration of the same draws is given beside it.
    """
    sample, x = _draw(posterior, attempt, "tempering")
    betas, ratios = np.array(sample.betas), sample.log_ratios
    value, error = weights.stepping_stones(betas, ratios)
    # ⟨ln L⟩ may be infinite at β = 0, so the integral starts from the next rung.
    first = weights.stepping_stones(betas[:2], ratios[:2])
    rest = weights.thermodynamic_integral(betas[1:], ratios[1:])
    others = {THERMODYNAMIC: (first[0] + rest[0], None)}
    diagnostics = sample.diagnostics | {"temperatures": len(betas)}
    return Estimate(value, error, Cloud.of(posterior, x), diagnostics, others)


def savage_dickey(posterior: Posterior, attempt: Attempt, null: float) -> Estimate:
    """ln B10 = ln(prior density / posterior density) of the parameter of interest at ``null``.

    No density is estimated from a histogram: 1/B10 = ⟨L(null, θ) / ∫ L(μ, θ) π(μ) dμ⟩ over the
    posterior draws of θ, with each integral by quadrature. It is valid if Pareto k̂ of those terms
    is below 0.7, which fails when a strong signal moves θ from where H0 has it.
    """
    sample, draws = _draw(posterior, attempt)
    chains, length, size = draws.shape
    stride = max(1, chains * length // attempt.draws(_CONDITIONALS))
    x = draws[:, ::stride].reshape(-1, size)
    terms, errors = zip(*(_conditional(posterior, part, null) for part in _batches(x)), strict=True)
    ratios = np.concatenate(terms).reshape(chains, -1)
    value, error = weights.log_mean(ratios)
    diagnostics = dict(sample.diagnostics)
    if np.ptp(ratios) > 1e-3 if value > -math.inf else True:
        diagnostics["pareto_k"] = checked_tail(
            ratios, "The signal may be too strong for this ratio. Use --method bridge."
        )
    error = math.hypot(error, np.concatenate(errors).mean())
    return Estimate(-value, error, Cloud.of(posterior, draws), diagnostics)


def _batches(x: Array) -> list[Array]:
    return np.array_split(x, 1 + x.size // 50_000)


def _conditional(posterior: Posterior, x: Array, null: float) -> tuple[Array, Array]:
    """ln B01 with all other parameters held at each row of ``x``, and its error."""
    model, space = posterior.model, posterior.space
    column, prior = model.index(model.poi), posterior.marginal_priors[model.poi]
    assert prior is not None

    def at(owner: Array, values: Array | float) -> Array:
        points = x[owner]
        points[:, column] = values
        return posterior.log_likelihood(points)

    @np.errstate(all="ignore")
    def integrand(owner: Array, t: Array) -> Array:
        values = np.clip(x[owner, column] + width * np.sinh(t), prior.low, prior.high)
        return at(owner, values) + prior.log_density(values) + np.log(width * np.cosh(t))

    width = space.widths[space.names.index(model.poi)]
    low, high = (np.arcsinh((end - x[:, [column]]) / width) for end in (prior.low, prior.high))
    edges = np.clip([-17.0, -2.0, 2.0, 17.0], low, high)
    found = integrate(integrand, edges, 1e-4 * min(len(space.names), 50), order=9)
    return at(np.arange(len(x)), null) - found.log_value, found.error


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
        sample, x = _draw(posterior, attempt)
        chains, half = len(x), x.shape[1] // 2
        training, test = (
            space.from_model(part.reshape(-1, x.shape[2])) for part in (x[:, :half], x[:, half:])
        )
        mixture = Mixture.around(space.approximation, _HEAVY)
        for _ in range(1 if len(mixture.weights) == 1 else 3):
            mixture = mixture.refitted(training, np.zeros(len(training)))
        at_posterior = (space.log_density(test) - mixture.log_density(test)).reshape(chains, -1)
        at_proposal = draw_weighted(space, (mixture,), len(test), attempt)[0].log_weights
        pilot = training[:: max(1, len(training) // 1000)]
        floor = float(np.quantile(space.log_density(pilot) - mixture.log_density(pilot), 0.02))
        return cls(x, at_posterior, at_proposal, floor, dict(sample.diagnostics))


def _draw(posterior: Posterior, attempt: Attempt, sampler: str = "hmc") -> tuple[Sample, Array]:
    """Converged chains, and their draws as full points of shape (chains, length, P)."""
    model, options = posterior.model, attempt.options
    count = attempt.draws(_DRAWS + _DRAWS_PER_PARAMETER * len(posterior.names))
    own: dict[str, Any] = {"prior": None, "priors": {}, "precision": None}
    own |= {"draws": count, "goal": _met}
    if "max_draws" not in options.model_fields_set:  # another estimator may do what chains cannot
        own["max_draws"] = min(_PATIENCE * max(count, _DRAWS), options.max_draws)
    try:
        sample = attempt.chains.pop((posterior, count), None)
        if sample is None:
            sample = delegate("sample", sampler, model, options, **own)
            attempt.chains[posterior, count] = sample
    except NoAnswerError as error:
        raise NoAnswerError(f"The sampler {sampler!r} failed. {error}") from None
    x = np.tile(model.start, (*sample.draws.shape[:2], 1))
    x[:, :, posterior.free] = sample.draws
    return sample, x


def _met(draws: Array) -> float:
    """The chains need only converge: the precision of ln Z decides how long they are."""
    return 0.0


def _require_overlap(count: float) -> None:
    if count < _LEAST_OVERLAP:
        raise UnreliableError(
            f"Only about {count:.0f} draws lie where both the posterior and the density fitted to "
            "it do, too few for a trustworthy error. Use --method tempering."
        )
