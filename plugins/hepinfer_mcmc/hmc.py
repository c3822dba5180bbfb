"""Hamiltonian Monte Carlo."""

from __future__ import annotations

import functools
from collections.abc import Generator
from typing import Any

import numpy as np

from hepinfer.arrays import Array
from hepinfer.posterior import Block, Posterior
from hepinfer.posterior.space import Space
from hepinfer_mcmc import driver
from hepinfer_mcmc.driver import Job, State
from hepinfer_mcmc.dynamics import Dynamics, Metric, Point

# A quarter of an oscillation takes a Gaussian to an independent point.
_QUARTER = 1.5
_MAX_STEPS = 100


def chains(posterior: Posterior, options: Any) -> Generator[Block, None, None]:
    """Blocks of draws, with jumps between modes where several are known."""
    # R-hat in every parameter sets the length of each chain, so a large model gets fewer.
    count = 16 if len(posterior.names) > driver.LARGE and options.goal is None else 32
    return driver.drive(posterior, options, _warm_up, _advance, count)


def _evaluate(space: Space, u: Array) -> Point:
    value, gradient = space.gradient(u[0])
    return Point(u, value[None], gradient[None])


def _iterate(
    space: Space,
    point: Point,
    metric: Metric,
    step: Array,
    steps: float,
    rng: np.random.Generator,
    retry: bool = True,
) -> tuple[Point, Array, Array]:
    target = functools.partial(_evaluate, space)
    if driver.has_modes(space):
        point = target(driver.jump(space, point.u[0], point.value[0], rng)[0][None])
    return Dynamics(target, space, metric).transition(point, step, steps, rng, retry=retry)


def _warm_up(job: Job, task: None, rng: np.random.Generator) -> State:
    space, local = job.space, driver.has_modes(job.space)
    point = _evaluate(space, space.starts(rng, job.chains)[None])
    metric, duration = Metric(space.approximation.root[None]), _QUARTER
    step = np.array([0.7 * len(space.names) ** -0.25])
    stages = driver.windows(job.options.warmup)
    for stage, length in enumerate(stages, 1):
        points, sizes = [], []
        for iteration in range(length):
            steps = min(duration / step[0], _MAX_STEPS * stage / len(stages))
            point, chance, diverged = _iterate(space, point, metric, step, steps, rng, stage > 1)
            # A divergence counts many times, so that steps shrink until they are rare.
            score = max(chance.mean() - 15 * diverged.mean() * (stage > 1), 0)
            step = driver.tuned(step, score, job.options.target_acceptance, iteration)
            points.append(point)
            sizes.append(step)
        u, _, gradient = (np.hstack(part) for part in zip(*points[length // 4 :], strict=True))
        if stage < len(stages):
            metric = metric.refitted(u, gradient, local=local)
            widest = np.sqrt((u[0].var(axis=0) / np.diag(metric.covariance[0])).max())
            duration = _QUARTER * (1 if local else max(widest, 1))
    step = np.exp(np.log(sizes[length // 2 :]).mean(axis=0))
    steps = np.minimum(duration / step[0], _MAX_STEPS)
    return {"u": point.u, "root": metric.root, "step": step, "steps": steps}


def _advance(job: Job, task: tuple[State, int], rng: np.random.Generator) -> State:
    state, length = task
    point, metric = _evaluate(job.space, state["u"]), Metric(state["root"])
    history = []
    for _ in range(length):
        point, _, diverged = _iterate(
            job.space, point, metric, state["step"], float(state["steps"]), rng
        )
        history.append((point.u[0], diverged))
    draws, divergences = zip(*history, strict=True)
    return {
        "u": point.u,
        "draws": np.stack(draws, axis=1),
        "divergences": np.sum(divergences),
    }
