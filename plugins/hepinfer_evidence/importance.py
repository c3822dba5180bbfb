"""Estimates that need no Markov chain: importance sampling, and Laplace's approximation."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hepinfer.arrays import Array
from hepinfer.parallel import Runner
from hepinfer.posterior import Posterior
from hepinfer_evidence.estimate import Attempt, Cloud, Estimate, checked_tail, signal_names
from hepinfer_evidence.mixture import Mixture
from hepinfer_evidence.weights import controlled_log_mean, effective_size

_DRAWS, _PILOT, _TASK = 12_000, 2_000, 4_000
HEAVY = 0.5
_ADAPTATIONS = 6


def importance(posterior: Posterior, attempt: Attempt) -> Estimate:
    """Z = ⟨posterior density / proposal density⟩ over independent draws of the proposal.

    The proposal starts from Laplace's approximation at every mode and along a floating mass, and
    is refitted to pilot draws, which are then discarded. It is widened for safety, and the narrow
    fit serves as a control variate. The estimate is valid if Pareto k̂ of the weights is below 0.7,
    which is usual up to some tens of parameters.
    """
    fitted = _adapted(posterior, attempt)
    proposal = replace(fitted, roots=fitted.roots * widening(len(posterior.names)))
    control = replace(fitted, heavy=0.02)
    cloud, ratios = draw_weighted(posterior, (proposal, control), attempt.draws(_DRAWS), attempt)
    weights = cloud.log_weights
    diagnostics = {
        "pareto_k": checked_tail(weights, "Use --method bridge."),
        "draws": len(weights),
        "ess": effective_size(weights),
    }
    return Estimate(*controlled_log_mean(weights, ratios[0]), cloud, diagnostics)


def laplace(posterior: Posterior, attempt: Attempt) -> Estimate:
    """A Gaussian integral at each mode, summed along any floating mass.

    It is exact for a Gaussian posterior, and otherwise off by an amount that it cannot know.
    """
    space = posterior.space
    cloud = None
    if posterior.model.floating:
        cloud = Cloud.of(posterior, space.to_model(space.approximation.draw(attempt.rng(), _DRAWS)))
    modes = len(space.approximation.peaks)
    return Estimate(space.approximation.log_mass, None, cloud, {"modes": modes})


def draw_weighted(
    posterior: Posterior, mixtures: tuple[Mixture, ...], count: int, attempt: Attempt
) -> tuple[Cloud, Array]:
    """Draws of the first mixture, weighted to the posterior; and ln weights to each other one."""
    tasks = math.ceil(count / _TASK)
    with Runner(attempt.options, (posterior, mixtures), "Importance sampling") as runner:
        outputs = runner.map(_weighted, [math.ceil(count / tasks)] * tasks)
    values, ratios = (np.hstack([one[key] for one in outputs]) for key in ("values", "ratios"))
    return Cloud(dict(zip(signal_names(posterior), values, strict=True)), ratios[0]), ratios[1:]


def _weighted(
    shared: tuple[Posterior, tuple[Mixture, ...]], count: int, rng: np.random.Generator
) -> dict[str, Any]:
    posterior, (proposal, *others) = shared
    u = proposal.draw(rng, count)
    densities = np.array([one.log_density(u) for one in (posterior.space, *others)])
    columns = [posterior.model.index(name) for name in signal_names(posterior)]
    return {
        "ratios": densities - proposal.log_density(u),
        "values": posterior.space.to_model(u)[:, columns].T,
    }


def log_ratio(posterior: Posterior, proposal: Mixture, u: Array) -> Array:
    """ln(posterior density / proposal density)."""
    return posterior.space.log_density(u) - proposal.log_density(u)


def _adapted(posterior: Posterior, attempt: Attempt) -> Mixture:
    proposal, rng = Mixture.around(posterior.space.approximation, HEAVY), attempt.rng()
    count, before = round(_PILOT * min(max(attempt.effort, 0.2), 8)), 0.0
    for _ in range(_ADAPTATIONS):
        u = proposal.draw(rng, count)
        weights = log_ratio(posterior, proposal, u)
        size = effective_size(weights)
        if not size:
            break
        # Clipping keeps a few huge weights from collapsing the proposal onto their points.
        ordered = np.sort(weights[weights > -np.inf])
        ceiling = ordered[-math.isqrt(len(ordered)) // 2] if size < count / 10 else math.inf
        proposal = proposal.refitted(u, np.minimum(weights, ceiling))
        if size > 0.4 * count or 0.1 * count < size < 1.2 * before:
            break
        before = size
    return proposal


def widening(size: int) -> float:
    """Too wide a proposal costs a few draws; too narrow a one gives the weights a tail."""
    return 1 + 0.4 / math.sqrt(size)
