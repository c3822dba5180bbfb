"""Estimates that need no Markov chain: importance sampling, and Laplace's approximation."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.numerics import Array
from hepinfer.parallel import Runner
from hepinfer.posterior import Posterior, Space
from hepinfer_evidence.estimate import (
    Attempt,
    EvidenceEstimate,
    UnreliableError,
    WeightedDraws,
    checked_tail,
    signal_names,
)
from hepinfer_evidence.mixture import StudentMixture
from hepinfer_evidence.weights import controlled_log_mean, effective_size

# Of a first run. Its error then tells how many the precision needs.
_DRAWS = 12_000
# Draws for each refit of the proposal: a hundred for each of 20 parameters.
_PILOT = 2_000
# Draws in one task: enough to outweigh the cost of handing it to a worker.
_TASK = 4_000
# The share of the proposal in Student's t, which keeps the weights from having a long tail.
TAIL_SHARE = 0.5
# The most refits of a proposal, and fresh starts after a new mode. Each costs a pilot.
_ADAPTATIONS = 6
# With fewer, a proposal that is too narrow in some directions can pass the test of k̂.
_EFFECTIVE_PER_PARAMETER = 30


def importance(posterior: Posterior, attempt: Attempt) -> EvidenceEstimate:
    """Z = ⟨posterior density / proposal density⟩ over independent draws of the proposal.

    The proposal starts from Laplace's approximation at every mode and along a floating mass, and
    is refitted to pilot draws, which are then discarded. It is widened for safety, and the narrow
    fit serves as a control variate. The estimate is valid if Pareto k̂ of the weights is below 0.7
    and each parameter has 30 effective draws, which is usual up to some tens of parameters.

    Parameters
    ----------
    posterior, attempt
        What to integrate, and with which seed and effort.
    """
    space, fitted = _best_proposal(posterior, attempt)
    proposal = replace(fitted, roots=fitted.roots * widening(len(posterior.names)))
    control = replace(fitted, tail_share=0.02)
    count = attempt.draws(_DRAWS if len(fitted.weights) > 1 else _DRAWS / 2)
    cloud, ratios = draw_weighted(space, (proposal, control), count, attempt)
    weights = cloud.log_weights
    shape = checked_tail(weights, "Use --method bridge.")
    effective = effective_size(weights)
    if effective < _EFFECTIVE_PER_PARAMETER * len(posterior.names):
        raise UnreliableError(
            f"Only {effective:.0f} draws are effective, too few for {len(posterior.names)} "
            "parameters. Use --method bridge."
        )
    diagnostics = {"pareto_k": shape, "draws": len(weights), "ess": effective}
    return EvidenceEstimate(*controlled_log_mean(weights, ratios[0]), cloud, diagnostics)


def laplace(posterior: Posterior, attempt: Attempt) -> EvidenceEstimate:
    """A Gaussian integral at each mode, summed along any floating mass.

    It is exact for a Gaussian posterior, and otherwise off by an amount that it cannot know.

    Parameters
    ----------
    posterior, attempt
        What to integrate, and with which seed and effort.
    """
    space = posterior.space
    cloud = None
    if posterior.model.floating:
        cloud = WeightedDraws.of(
            posterior, space.to_model(space.approximation.draw(attempt.rng(), _DRAWS))
        )
    modes = len(space.approximation.peaks)
    return EvidenceEstimate(space.approximation.log_mass, None, cloud, {"modes": modes})


class Unwarped:
    """A `Space` whose coordinates are the parameters themselves, with zero density out of range.

    Warping suits a posterior that peaks on a bound, but bends a thin ridge that runs into one.

    Parameters
    ----------
    posterior
        The density.
    """

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior

    def to_model(self, u: Array) -> Array:
        """The full points, moved into range.

        Parameters
        ----------
        u
            The free parameters, shape (K, d).
        """
        model = self.posterior.model
        x = np.tile(model.start, (len(u), 1))
        x[:, self.posterior.free] = u
        return np.clip(x, model.low, model.high)

    def log_density(self, u: Array) -> Array:
        """ln of prior × likelihood.

        Parameters
        ----------
        u
            The free parameters, shape (K, d).
        """
        x = self.to_model(u)
        parts = np.array_split(x, 1 + len(x) // (self.posterior.space.batch + 1))
        value = np.concatenate([self.posterior.log_density(part) for part in parts])
        return np.where((x[:, self.posterior.free] == u).all(axis=1), value, -np.inf)


def draw_weighted(
    space: Space | Unwarped, mixtures: tuple[StudentMixture, ...], count: int, attempt: Attempt
) -> tuple[WeightedDraws, Array]:
    """Draws of the first mixture, weighted to the posterior; and ln weights to each other one.

    Parameters
    ----------
    space
        The posterior, in the mixtures' coordinates.
    mixtures
        The proposal, and any control variates.
    count
        The least number of draws.
    attempt
        It gives the seed and the workers.
    """
    tasks = math.ceil(count / _TASK)
    names = signal_names(space.posterior)
    with Runner(attempt.options, (space, mixtures), "Importance sampling") as runner:
        outputs = runner.map(_weighted, [math.ceil(count / tasks)] * tasks)
    values, ratios = (np.hstack([one[key] for one in outputs]) for key in ("values", "ratios"))
    return WeightedDraws(dict(zip(names, values, strict=True)), ratios[0]), ratios[1:]


def _weighted(shared: Any, count: int, rng: np.random.Generator) -> dict[str, Any]:
    space, (proposal, *others) = shared
    u = proposal.draw(rng, count)
    densities = np.array([one.log_density(u) for one in (space, *others)])
    columns = [space.posterior.model.index(name) for name in signal_names(space.posterior)]
    return {
        "ratios": densities - proposal.log_density(u),
        "values": space.to_model(u)[:, columns].T,
    }


def _best_proposal(
    posterior: Posterior, attempt: Attempt
) -> tuple[Space | Unwarped, StudentMixture]:
    space: Space | Unwarped = posterior.space
    rng = attempt.rng()
    count = round(_PILOT * min(max(attempt.effort, 0.2) * max(len(posterior.names) / 20, 1), 8))
    for _ in range(_ADAPTATIONS):
        start = StudentMixture.around(posterior.space, TAIL_SHARE)
        proposal, efficiency = _adapted(space, start, count, rng)
        if not posterior.space.curved:
            break
        if not posterior.space.finds_new_mode(proposal.draw(rng, count // 4)):
            break
    if efficiency < 0.5:
        x, slope, _, _ = posterior.space.warp(start.centres)
        start = replace(start, centres=x[:, posterior.free], roots=slope[:, :, None] * start.roots)
        other, rival = _adapted(Unwarped(posterior), start, count, rng)
        if rival > efficiency:
            space = Unwarped(posterior)
            proposal = other
            efficiency = rival
    if efficiency * count < len(posterior.names) / 20:
        raise NoAnswerError(
            "No proposal comes near enough to the posterior for importance sampling. "
            "Use --method bridge."
        )
    return space, proposal


def _adapted(
    space: Space | Unwarped, proposal: StudentMixture, count: int, rng: np.random.Generator
) -> tuple[StudentMixture, float]:
    """The proposal refitted to pilot draws, and the share of the last ones that were effective."""
    before = 0.0
    for _ in range(_ADAPTATIONS):
        u = proposal.draw(rng, count)
        weights = space.log_density(u) - proposal.log_density(u)
        efficiency = effective_size(weights) / count
        if not efficiency:
            break
        # Clipping keeps a few huge weights from collapsing the proposal onto their points.
        ordered = np.sort(weights[weights > -np.inf])
        ceiling = ordered[-math.isqrt(len(ordered)) // 2] if efficiency < 0.1 else math.inf
        proposal = proposal.refitted(u, np.minimum(weights, ceiling))
        if efficiency > 0.5 or 0.1 < efficiency < 1.2 * before:
            break
        before = efficiency
    return proposal, efficiency


def widening(size: int) -> float:
    """The factor by which a fitted proposal is widened.

    Too wide a proposal costs a few draws; too narrow a one gives the weights a tail.

    Parameters
    ----------
    size
        The number of parameters.
    """
    return 1 + 0.4 / math.sqrt(size)
