"""The Savage-Dickey ratio: B10 of nested hypotheses, without either evidence.

Through each draw runs the line on which the other parameters follow the one of interest, μ, as
they do on average. Along it, quadrature gives r = q(null) / ∫ q(μ) π(μ) dμ, where q is the
likelihood times the other priors. Then 1/B10 = ⟨r⟩ over H1, and B10 = ⟨1/r⟩ over H0. For a
Gaussian posterior r is the same on every line, however strong the signal.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hepinfer.numerics import Array, integrate
from hepinfer.parallel import Runner
from hepinfer.posterior import Hypotheses, Posterior, Space
from hepinfer_evidence.chains import draw_chains
from hepinfer_evidence.estimate import Attempt, EvidenceEstimate, WeightedDraws, checked_tail
from hepinfer_evidence.iterated import SinhAxis, drift
from hepinfer_evidence.weights import log_mean

# Of a first run. Few are needed, since r hardly differs between lines.
_LINES = 1_000
# Lines in one task, each of which takes about a hundred evaluations.
_TASK = 128


def savage_dickey(
    posterior: Posterior, attempt: Attempt, hypotheses: Hypotheses
) -> EvidenceEstimate:
    """ln B10 from the draws of H1. It is valid if Pareto k̂ of the ratios is below 0.7.

    Parameters
    ----------
    posterior, attempt
        That of H1, and the seed and effort.
    hypotheses
        They give H0.
    """
    x, diagnostics = draw_chains(posterior, attempt, _LINES)
    found = _log_mean_ratio(posterior, x, hypotheses.null, 1, attempt)
    diagnostics |= found.diagnostics
    return EvidenceEstimate(-found.value, found.error, WeightedDraws.of(posterior, x), diagnostics)


def reverse(posterior: Posterior, attempt: Attempt, hypotheses: Hypotheses) -> EvidenceEstimate:
    """ln B10 from the draws of H0.

    If the two posteriors overlap too little, this comes out low and `savage_dickey` high, so each
    is a sharp check of the other.

    Parameters
    ----------
    posterior, attempt
        That of H1, and the seed and effort.
    hypotheses
        They give H0.
    """
    x, _ = draw_chains(hypotheses.posteriors[1], attempt, _LINES)
    found = _log_mean_ratio(posterior, x, hypotheses.null, -1, attempt)
    # H0 never visits lines with r = 0, as where the signal makes up for a negative background.
    x = _thinned(draw_chains(posterior, attempt, 0)[0], attempt)
    lines = _Lines(posterior.space, drift(posterior.space)[0], x.reshape(-1, x.shape[2]))
    possible = lines.at(hypotheses.null).reshape(len(x), -1) > -np.inf
    share, error = log_mean(np.where(possible, 0.0, -np.inf))
    return EvidenceEstimate(
        found.value - share, math.hypot(found.error or 0, error), None, found.diagnostics
    )


def _thinned(x: Array, attempt: Attempt) -> Array:
    chains, length, _ = x.shape
    count = min(length, math.ceil(attempt.draws(_LINES) / chains))
    return x[:, np.linspace(0, length - 1, count).astype(int)]


def _log_mean_ratio(
    posterior: Posterior, x: Array, null: float, power: int, attempt: Attempt
) -> EvidenceEstimate:
    """ln⟨r^power⟩ over some of the chains' draws ``x``."""
    x = _thinned(x, attempt)
    chains = len(x)
    x = x.reshape(-1, x.shape[2])
    space = posterior.space
    shared = (
        space,
        SinhAxis(posterior, posterior.model.poi),
        drift(space)[0],
        null,
        attempt.tolerance,
    )
    with Runner(attempt.options, shared, "Savage-Dickey ratio") as runner:
        lines = runner.map(_along_lines, np.array_split(x, math.ceil(len(x) / _TASK)))
    ratios, errors = (np.hstack([one[key] for one in lines]) for key in ("ratios", "errors"))
    ratios = power * ratios.reshape(chains, -1)
    remedy = "The signal may be too strong for this ratio. Use --method bridge."
    diagnostics = {"pareto_k": checked_tail(ratios, remedy)}
    value, error = log_mean(ratios)
    return EvidenceEstimate(value, math.hypot(error, errors.mean()), None, diagnostics)


class _Lines:
    """The lines with a given ``slope`` through the points ``x``."""

    def __init__(self, space: Space, slope: Array, x: Array) -> None:
        self.space = space
        self.slope = slope
        model = space.posterior.model
        self.column = model.index(model.poi)
        own = space.names.index(model.poi)
        self.mu = x[:, self.column]
        self.start = space.from_model(x)
        # The null may lie outside the prior, so μ stays at the mode in all but the likelihood.
        self.start[:, own] = space.centre[own]

    @np.errstate(all="ignore")
    def at(self, mu: Array | float, line: Array | slice = np.s_[:]) -> Array:
        """ln q, up to a constant, at these values of μ on these lines."""
        u = self.start[line] + np.outer(mu - self.mu[line], self.slope)
        x, _, log_jacobian, _ = self.space.warp(u)
        others = self.space.posterior.log_prior(x) + log_jacobian
        x[:, self.column] = mu
        return others + self.space.posterior.log_likelihood(x)


@np.errstate(all="ignore")
def _along_lines(shared: Any, x: Array, rng: np.random.Generator) -> dict[str, Array]:
    """ln r on the line through each point, and its error."""
    space, axis, slope, null, tolerance = shared
    lines = _Lines(space, slope, x)
    prior = space.posterior.marginal_priors[space.posterior.model.poi]

    def integrand(line: Array, t: Array) -> Array:
        mu, log_slope = axis.values(t)
        return lines.at(mu, line) + prior.log_density(mu) + log_slope

    found = integrate(integrand, np.tile(axis.edges, (len(x), 1)), tolerance, order=9)
    return {"ratios": lines.at(null) - found.log_value, "errors": found.error}
