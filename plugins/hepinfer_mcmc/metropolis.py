"""Metropolis-Hastings, with a Gaussian proposal adapted during burn-in or the user's own."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.numerics import Array
from hepinfer.posterior import Block, Posterior
from hepinfer_mcmc import driver
from hepinfer_mcmc.driver import Job, State


def chains(posterior: Posterior, options: Any) -> Generator[Block, None, None]:
    """Blocks of draws. A random walk needs about d steps to move, so only every d-th is kept.

    Parameters
    ----------
    posterior, options
        As a sampler gets them.
    """
    return driver.drive(posterior, options, _warm_up, _advance, chains=64)


@np.errstate(all="ignore")
def _iterate(
    job: Job, u: Array, value: Array, root: Array, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    space = job.space
    moves = max(4, u.shape[1])
    taken = 0.0
    if job.options.proposal is None and driver.has_modes(space):
        u, value = driver.jump(space, u, value, rng)
    for _ in range(moves):
        if job.options.proposal is None:
            # Steps of many sizes suit both the narrow and the wide parts of a posterior.
            sizes = np.exp(0.5 * rng.standard_normal((len(u), 1)))
            proposed = u + sizes * (rng.standard_normal(u.shape) @ root.T)
            hastings = np.zeros(1)
        else:
            proposed, hastings = _users_proposal(job, u, rng)
        found = space.log_density(proposed)
        take = driver.accepted(found - value + hastings, rng)
        u = np.where(take[:, None], proposed, u)
        value = np.where(take, found, value)
        taken += take.mean()
    return u, value, taken / moves


def _users_proposal(job: Job, u: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The user's move, made in the model's own parameters, as a move in ``u``."""
    space = job.space
    x, _, log_jacobian, _ = space.warp(u)
    answer = job.options.proposal(x[:, space.free], rng)
    paired = isinstance(answer, tuple) and len(answer) == 2
    if not paired or np.shape(answer[0]) != u.shape or np.shape(answer[1]) not in ((), (len(u),)):
        raise InputError(
            f"The proposal should return new points of shape {u.shape} for "
            f"{', '.join(space.names[:5])}, and each one's ln q(old | new) − ln q(new | old)."
        )
    points, log_ratio = answer
    inside = ((points > space.low) & (points < space.high)).all(axis=1)
    x[np.ix_(inside, space.free)] = points[inside]
    proposed = space.from_model(x)
    hastings = log_ratio + log_jacobian - space.warp(proposed).log_jacobian
    return proposed, np.where(inside, hastings, -np.inf)


def _warm_up(job: Job, _: None, rng: np.random.Generator) -> State:
    space = job.space
    size = len(job.space.names)
    u = space.starts(rng, job.chains)
    root = space.approximation.root
    value = space.log_density(u)
    step = np.array([2.38 / np.sqrt(size)])  # the best for a Gaussian
    stages = driver.windows(job.options.warmup)
    for stage, length in enumerate(stages, 1):
        draws = []
        for iteration in range(length):
            u, value, acceptance = _iterate(job, u, value, step * root, rng)
            step = driver.tuned(step, acceptance, 0.25 + 0.2 / size, iteration)
            draws.append(u)
        if stage < len(stages) and not driver.has_modes(space):
            root = _refitted(root, np.vstack(draws[length // 4 :]))
    return {"u": u[None], "root": root, "step": step}


def _refitted(root: Array, draws: Array) -> Array:
    """The root of the draws' covariance, shrunk towards the old one as far as they are noisy."""
    white = np.linalg.solve(root, (draws - draws.mean(axis=0)).T)
    weight = len(draws) / (len(draws) + 20 * len(root))
    covariance = weight * white @ white.T / len(draws) + (1 - weight) * np.eye(len(root))
    return root @ np.linalg.cholesky(covariance)


def _advance(job: Job, task: tuple[State, int], rng: np.random.Generator) -> State:
    state, length = task
    u = state["u"][0]
    root = state["step"] * state["root"]
    value = job.space.log_density(u)
    history = []
    for _ in range(length):
        u, value, acceptance = _iterate(job, u, value, root, rng)
        history.append((u, acceptance))
    draws, acceptances = zip(*history, strict=True)
    return {"u": u[None], "draws": np.stack(draws, axis=1), "acceptance": np.mean(acceptances)}
