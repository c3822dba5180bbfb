"""Non-reversible parallel tempering, with Hamiltonian moves on each rung.

The rung at β samples base × (posterior / base)^β. The base is the prior wherever that is proper,
and is drawn from exactly, so new points keep entering at β = 0 and can reach any mode.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Generator
from typing import Any

import numpy as np

from hepinfer.numerics import Array
from hepinfer.posterior import Block, Posterior, Space, root_of_inverse
from hepinfer_mcmc import driver
from hepinfer_mcmc.driver import Job, State
from hepinfer_mcmc.dynamics import Dynamics, Metric, Positions, tuned_step, wall_normal

# The share for each pair of rungs. A lower one takes more rungs, each with its own chains.
_REJECTED_SWAPS = 0.35
# The cost grows with the rungs, and a longer ladder is too slow to be of use.
_MAX_RUNGS = 64
# A short ladder costs little, and leaves rungs to move when it is respaced.
_MIN_RUNGS = 4
# On each rung. They are few, since every rung multiplies the cost.
_CHAINS = 16
# Draws from the base are made for so many iterations at once, which spreads the cost of a call.
_ITERATIONS_IN_STOCK = 50
# In σ: nearly a quarter of an oscillation, which takes a Gaussian to an independent point.
_TRAJECTORY = 1.3
# Draws from the base that set the first ladder, which need only be rough.
_PILOT_DRAWS = 400
# At the hottest rung, the base draws above this quantile are within 1 of the best in β ln L.
_HOT_QUANTILE = 0.3
# Bounds on its 1/β: well apart from the posterior, and finite.
_HOTTEST = (4, 1e30)
# In σ, for one parameter: half a width is stable, and tuning goes on from there.
_FIRST_STEP = 0.5


def chains(posterior: Posterior, options: Any) -> Generator[Block, None, None]:
    """Blocks of draws at β = 1, with the log ratios of all rungs.

    Parameters
    ----------
    posterior, options
        As a sampler gets them.
    """
    _ = posterior.base  # made here, so that all workers get the same one
    return driver.drive(posterior, options, _warm_up, _advance, chains=_CHAINS)


class _Ladder:
    """The chains of all rungs above β = 0, and their tuning."""

    def __init__(self, job: Job, state: State) -> None:
        self.space = job.space
        self.base = job.space.posterior.base
        self.u = state["u"]
        self.betas = state["betas"]
        self.step = state["step"]
        self.metric = Metric(state["root"])
        self._fresh = np.empty((0, self.u.shape[2]))

    @np.errstate(all="ignore")
    def _ends(self, u: Array) -> tuple[Array, Array]:
        """The log densities of base and posterior, and their gradients, stacked."""
        x, slope, log_jacobian, jacobian_gradient = self.space.warp(u.reshape(-1, u.shape[2]))
        values, gradients = zip(
            self.base.gradient(x), self.space.posterior.gradient(x), strict=True
        )
        slopes = np.stack(gradients).take(self.space.free, axis=2) * slope + jacobian_gradient
        return (np.stack(values) + log_jacobian).reshape(2, *u.shape[:2]), slopes.reshape(
            2, *u.shape
        )

    @np.errstate(all="ignore")
    def _blend(self, u: Array, values: Array, slopes: Array) -> Positions:
        beta = self.betas[1:, None]
        value = np.fmax((1 - beta) * values[0] + beta * values[1], -np.inf)
        return Positions(u, value, slopes[0] + beta[..., None] * (slopes[1] - slopes[0]))

    def _from_base(self, rng: np.random.Generator) -> Array:
        count, size = self.u.shape[1:]
        if len(self._fresh) < count:
            self._fresh = _base_draws(self.space, rng, _ITERATIONS_IN_STOCK * count)
        drawn = self._fresh[:count]
        self._fresh = self._fresh[count:]
        return drawn.reshape(1, count, size)

    @np.errstate(all="ignore")
    def iterate(self, rng: np.random.Generator) -> State:
        """Swap even pairs of rungs, then odd ones, then move each chain."""
        if driver.has_modes(self.space):
            cold = driver.jump(self.space, self.u[-1], self.space.log_density(self.u[-1]), rng)[0]
            self.u = np.concatenate([self.u[:-1], cold[None]])
        u = np.concatenate([self._from_base(rng), self.u])
        values, slopes = self._ends(u)
        ratios = np.fmax(values[1] - values[0], -np.inf)
        usable = np.isfinite(slopes.sum(axis=(0, 3)))
        order, columns = np.indices(ratios.shape)
        gaps = np.diff(self.betas)[:, None]
        for first in (0, 1):
            lower = order[first:-1:2]
            upper = order[first + 1 :: 2]
            rows = columns[: len(lower)]
            gain = gaps[first::2] * (ratios[lower, rows] - ratios[upper, rows])
            take = driver.accepted(gain, rng) & usable[lower, rows]
            swapped = np.where(take, upper, lower)
            upper[:] = np.where(take, lower, upper)
            lower[:] = swapped
        rows = (order[1:], columns[1:])
        start = self._blend(u[rows], values[:, *rows], slopes[:, *rows])
        steps = min(_TRAJECTORY / np.median(self.step), 3 + 2 * u.shape[2] ** 0.5)
        normal = functools.partial(wall_normal, self.space)
        dynamics = Dynamics(lambda at: self._blend(at, *self._ends(at)), normal, self.metric)
        point, chance, diverged = dynamics.transition(start, self.step, steps, rng, retry=False)
        self.u = point.u
        swaps = np.exp(np.minimum(-gaps * np.diff(ratios, axis=0), 0))
        return {
            "u": point.u,
            "steps": steps,
            "gradient": point.gradient,
            "chance": chance.mean(axis=1),
            "diverged": diverged[-1].sum(),
            "ratios": ratios,
            # No ladder helps an impossible draw from the base, so it is not held against one.
            "swaps": np.where(np.isfinite(ratios[:-1]), swaps, 1).mean(axis=1),
        }


def _base_draws(space: Space, rng: np.random.Generator, count: int) -> Array:
    cube = rng.uniform(1e-15, 1 - 1e-15, (count, len(space.names)))
    return space.from_model(space.posterior.base.from_unit(cube))


def _first_state(job: Job, rng: np.random.Generator) -> tuple[State, float]:
    """A geometric ladder, from the β below which the likelihood hardly matters."""
    space = job.space
    size = len(job.space.names)
    drawn = np.vstack([space.centre, _base_draws(space, rng, _PILOT_DRAWS)])
    x = space.to_model(drawn)
    with np.errstate(invalid="ignore"):
        ratios = space.posterior.log_density(x) - space.posterior.base.log_density(x)
    ratios = ratios[np.isfinite(ratios)]
    least = 1 / np.clip(ratios.max() - np.quantile(ratios, _HOT_QUANTILE), *_HOTTEST)
    count = min(_MAX_RUNGS, 3 + math.ceil(-math.log(least)))
    betas = np.array(job.options.betas or [0, *np.geomspace(least, 1, count)])
    beta = betas[1:, None, None]
    inverse = np.linalg.inv(space.approximation.root)
    below, above = np.quantile(drawn, [0.16, 0.84], axis=0)
    base_precision = np.diag(((above - below) / 2) ** -2)
    return {
        "u": space.starts(rng, len(beta) * job.chains).reshape(len(beta), job.chains, size),
        "betas": betas,
        "root": root_of_inverse(beta * (inverse.T @ inverse) + (1 - beta) * base_precision),
        "step": np.full(len(beta), _FIRST_STEP * size**-0.25),
    }, least


def _respaced(state: State, swaps: Array, least: float) -> State:
    """As many rungs as are needed, placed so that all pairs swap equally often."""
    barrier = np.append(0, np.cumsum(1.001 - swaps))
    count = int(np.clip(math.ceil(barrier[-1] / _REJECTED_SWAPS), _MIN_RUNGS, _MAX_RUNGS))
    old = np.arcsinh(state["betas"] / least)
    new = np.interp(np.linspace(0, barrier[-1], count + 1), barrier, old)
    nearest = np.abs(new[1:, None] - old[1:]).argmin(axis=1)
    moved = {name: state[name][nearest] for name in ("u", "root", "step")}
    return moved | {"betas": np.append(least * np.sinh(new[:-1]), 1.0)}


def _warm_up(job: Job, _: None, rng: np.random.Generator) -> State:
    state, least = _first_state(job, rng)
    stages = driver.windows(2 * job.options.warmup)
    for stage, length in enumerate(stages, 1):
        ladder = _Ladder(job, state)
        history = []
        for iteration in range(length):
            history.append(ladder.iterate(rng))
            chance = history[-1]["chance"]
            target = job.options.target_acceptance
            ladder.step = tuned_step(ladder.step, chance, target, iteration)
        late = history[length // 4 :]
        swaps = np.mean([one["swaps"] for one in late], axis=0)
        state = state | {"u": ladder.u, "step": ladder.step}
        if stage < len(stages):
            u, gradient = (np.hstack([one[name] for one in late]) for name in ("u", "gradient"))
            state["root"] = ladder.metric.refitted(u, gradient, local=False).root
            if not job.options.betas:
                state = _respaced(state, swaps, least)
    return state | {"swaps": swaps, "steps": np.array(history[-1]["steps"])}


def _advance(job: Job, task: tuple[State, int], rng: np.random.Generator) -> State:
    state, length = task
    ladder = _Ladder(job, state)
    history = []
    for _ in range(length):
        one = ladder.iterate(rng)
        history.append((one["u"][-1].copy(), one["diverged"], one["ratios"]))
    draws, divergences, ratios = zip(*history, strict=True)
    return {
        "u": ladder.u,
        "draws": np.stack(draws, axis=1),
        "divergences": np.sum(divergences),
        "log_ratios": np.stack(ratios, axis=2),
    }
