"""What all samplers share: burn-in, blocks of draws on any workers, and jumps between modes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepinfer.numerics import Array
from hepinfer.parallel import Runner
from hepinfer.posterior import Block, Posterior, Space

State = dict[str, Array]
"""Arrays that say where chains are: ``u`` of shape (rungs, chains, d), and the tuning."""

# Beyond so many parameters, the arithmetic of a step outweighs the cost of calling it.
LARGE = 100
# The most in one block of draws, 16 MB.
_BLOCK_DOUBLES = 2_000_000


@dataclass(frozen=True)
class Job:
    """What every task of one run reads."""

    space: Space
    chains: int
    options: Any


Task = Callable[[Job, Any, np.random.Generator], State]


def drive(
    posterior: Posterior, options: Any, warm_up: Task, advance: Task, chains: int
) -> Generator[Block, None, None]:
    """Adapt all chains together, then advance groups of them for as long as draws are wanted.

    ``advance`` takes a state and a length. It returns the new ``u``, the ``draws``, and
    perhaps ``acceptance``, ``divergences`` and ``log_ratios``.

    Parameters
    ----------
    posterior, options
        As a sampler gets them.
    warm_up
        Returns the state after burn-in.
    advance
        Makes one block of draws.
    chains
        Their number, unless the options give one.
    """
    space = posterior.space
    chains = options.chains or chains
    size = len(space.approximation.centre)  # found here, so that all workers get the same one
    job = Job(space, chains, options.model_copy(update={"goal": None, "scheduler": None}))
    # Chains share the cost of each call, so only large models gain from smaller groups.
    count = max(chains // 16, 2) if size > LARGE else max(chains // 32, 1)
    groups = np.array_split(np.arange(chains), count)
    # Being closed is how a run normally ends, and no interruption to save checkpoints for.
    with Runner(options, job, "Sampling") as runner, contextlib.suppress(GeneratorExit):
        (state,) = runner.map(warm_up, [None])
        parts = [state["u"][:, group] for group in groups]
        done = 0
        figures: dict[str, Any] = {
            name: state[name].tolist() for name in ("steps", "swaps") if name in state
        }
        while True:
            length = max(50, min(done // 16, _BLOCK_DOUBLES // (chains * size)))
            found = runner.map(advance, [({**state, "u": u}, length) for u in parts])
            parts = [one["u"] for one in found]
            done = done + length
            ratios = [one["log_ratios"] for one in found if "log_ratios" in one]
            draws = np.concatenate([one["draws"] for one in found])
            moved: Any = np.mean(draws[:, 1:, 0] != draws[:, :-1, 0])
            yield Block(
                draws,
                divergences=sum(int(one.get("divergences", 0)) for one in found),
                diagnostics={
                    "acceptance": float(np.mean([one.get("acceptance", moved) for one in found])),
                    "step_size": float(state["step"][-1]),
                    **figures,
                },
                gradients=figures.get("steps", 0),
                betas=tuple(state["betas"].tolist()) if ratios else (),
                log_ratios=np.concatenate(ratios, axis=1) if ratios else None,
            )


def windows(iterations: int) -> list[int]:
    """The stages of burn-in. The metric is renewed after each but the last.

    Parameters
    ----------
    iterations
        Their summed length.
    """
    return [round(share * iterations) for share in (0.15, 0.25, 0.4, 0.2)]


def tuned(step: Array, acceptance: Array | float, target: float, iteration: int) -> Array:
    """One Robbins-Monro update of a step size, from the acceptance of all chains.

    Parameters
    ----------
    step
        The step size so far.
    acceptance, target
        The share of accepted moves, and the wanted one.
    iteration
        Its number within the stage. Later updates are smaller.
    """
    return step * np.exp((acceptance - target) * 3 / (1 + iteration / 2) ** 0.8)


def accepted(log_ratio: Array, rng: np.random.Generator) -> Array:
    """The Metropolis-Hastings test. NaN rejects.

    Parameters
    ----------
    log_ratio
        ln of each move's acceptance ratio.
    rng
        The random numbers.
    """
    return log_ratio > -rng.standard_exponential(log_ratio.shape)


def has_modes(space: Space) -> bool:
    """Whether there is more than one known mode, or a floating mass.

    Parameters
    ----------
    space
        The posterior.
    """
    return len(space.approximation.centres) > 1


def jump(space: Space, u: Array, value: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Propose points in any of the known modes; exact by Hastings's rule.

    They are independent draws from the mixture of Laplace approximations. In many dimensions
    those are seldom accepted, so there the chains are carried from one mode to another instead.

    Parameters
    ----------
    space
        The posterior.
    u, value
        The chains' points, shape (chains, d), and the log density there. Both are returned anew.
    rng
        The random numbers.
    """
    laplace = space.approximation
    if not space.is_small and not len(space.floating):
        other = int(rng.integers(1, len(laplace.peaks)))
        there, log_jacobian = laplace.transport(u, 0, other)
        back, _ = laplace.transport(u, other, 0)
        signs = rng.choice([-1, 1], len(u))
        proposed = np.where(signs[:, None] > 0, there, back)
        hastings = signs * log_jacobian
    else:
        proposed = laplace.draw(rng, len(u))
        hastings = laplace.log_density(u) - laplace.log_density(proposed)
    found = space.log_density(proposed)
    take = accepted(found - value + hastings, rng)
    return np.where(take[:, None], proposed, u), np.where(take, found, value)
