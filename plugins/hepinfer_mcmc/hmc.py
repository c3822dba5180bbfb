"""Hamiltonian Monte Carlo."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np

from hepinfer.numerics import Array
from hepinfer.posterior import Block, Posterior
from hepinfer_mcmc import driver
from hepinfer_mcmc.driver import Job, State
from hepinfer_mcmc.dynamics import QUARTER_PERIOD, Dynamics, Metric, Positions, tuned_step
from hepinfer_mcmc.ridge import Ridge, trace

# Of one trajectory. This bounds its cost where the step has had to shrink.
_MAX_STEPS = 100
# If over 1% of trajectories fail outright, the posterior has narrow parts. Steps that suit its
# Gaussian bulk would enter those too seldom, so they are kept this short.
_CAUTIOUS_STEP = 0.5
# In tuning, a divergence counts as so many rejections, so that steps shrink until they are rare.
_DIVERGENCE_PENALTY = 15


def chains(posterior: Posterior, options: Any) -> Generator[Block, None, None]:
    """Blocks of draws, with jumps between modes where several are known.

    Parameters
    ----------
    posterior, options
        As a sampler gets them.
    """
    # Each chain pays for its own burn-in and R-hat, so a large model gets fewer.
    count = 16 if len(posterior.names) > driver.LARGE else 32
    return driver.drive(posterior, options, _warm_up, _advance, count)


def _iterate(
    ridge: Ridge,
    point: Positions,
    metric: Metric,
    step: Array,
    steps: float,
    rng: np.random.Generator,
    retry: bool = True,
) -> tuple[Positions, Array, Array]:
    if driver.has_modes(ridge.space):  # then no ridge is traced, and the coordinates are the same
        point = ridge.evaluate(driver.jump(ridge.space, point.u[0], point.value[0], rng)[0][None])
    dynamics = Dynamics(ridge.evaluate, ridge.wall_normal, metric)
    return dynamics.transition(point, step, steps, rng, retry=retry)


def _warm_up(job: Job, task: None, rng: np.random.Generator) -> State:
    space = job.space
    options = job.options
    local = driver.has_modes(job.space)
    knots = trace(space)
    ridge = Ridge(space, knots)
    starts, root = ridge.starts(rng, job.chains)
    point = ridge.evaluate(starts[None])
    metric = Metric(root[None])
    duration = QUARTER_PERIOD
    step = np.array([0.7 * len(space.names) ** -0.25])
    longest = QUARTER_PERIOD
    stages = driver.windows(options.warmup)
    for stage, length in enumerate(stages, 1):
        points = []
        sizes = []
        failures = 0.0
        for iteration in range(length):
            steps = min(duration / step[0], _MAX_STEPS * stage / len(stages))
            point, chance, diverged = _iterate(ridge, point, metric, step, steps, rng, stage > 1)
            score = chance.mean()
            if stage > 1:
                score = max(score - _DIVERGENCE_PENALTY * diverged.mean(), 0)
            step = tuned_step(step, score, options.target_acceptance, iteration).clip(0, longest)
            failures += np.mean(chance < 1e-5) / length
            points.append(point)
            sizes.append(step)
        u, _, gradient = (np.hstack(part) for part in zip(*points[length // 4 :], strict=True))
        late = np.exp(np.log(sizes[length // 2 :]).mean(axis=0))
        # Where one step already gives an independent draw, there is nothing left to adapt.
        gaussian = late[0] > 0.98 * QUARTER_PERIOD and _widest(u, metric) < 1.15
        if stage == len(stages) or (gaussian and "warmup" not in options.model_fields_set):
            break
        if stage > 1 and failures > 0.01:
            longest = _CAUTIOUS_STEP
        metric = metric.refitted(u, gradient, local=local)
        duration = QUARTER_PERIOD * (1 if local else max(_widest(u, metric), 1))
    steps = np.minimum(duration / late[0], _MAX_STEPS)
    return {"u": point.u, "root": metric.root, "step": late, "steps": steps, "knots": knots}


def _widest(u: Array, metric: Metric) -> float:
    """The largest ratio of a coordinate's spread to that which the metric expects."""
    return float(np.sqrt((u[0].var(axis=0) / np.diag(metric.covariance[0])).max()))


def _advance(job: Job, task: tuple[State, int], rng: np.random.Generator) -> State:
    state, length = task
    ridge = Ridge(job.space, state["knots"])
    metric = Metric(state["root"])
    point = ridge.evaluate(state["u"])
    history = []
    for _ in range(length):
        point, _, diverged = _iterate(
            ridge, point, metric, state["step"], float(state["steps"]), rng
        )
        history.append((ridge.to_space(point.u[0]), diverged))
    draws, divergences = zip(*history, strict=True)
    return {"u": point.u, "draws": np.stack(draws, axis=1), "divergences": np.sum(divergences)}
