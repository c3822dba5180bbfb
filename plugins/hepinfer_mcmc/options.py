"""The samplers' own options."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic import Field, field_validator

from hepinfer.plugin import Many, Options


class WarmupOptions(Options):
    warmup: int = Field(120, ge=40, le=100_000)
    """Iterations of burn-in, during which the sampler adapts."""


class HamiltonianOptions(WarmupOptions):
    target_acceptance: float = Field(0.8, ge=0.6, le=0.995)
    """The share of trajectories to accept. A higher one means smaller steps."""


class MetropolisOptions(WarmupOptions):
    proposal: Callable[..., Any] | None = Field(None, exclude=True)
    """``proposal(x, rng)`` takes the chains' free parameters, shape (chains, d), and returns new
    points with ln q(old | new) − ln q(new | old) for each."""


class TemperingOptions(HamiltonianOptions):
    betas: Many[float] = Field((), max_length=256)
    """Each power of the likelihood, rising from 0 to 1; by default adapted."""

    @field_validator("betas")
    @classmethod
    def _ladder(cls, betas: tuple[float, ...]) -> tuple[float, ...]:
        if betas and not (betas[0] == 0 and betas[-1] == 1 and betas == tuple(sorted(set(betas)))):
            raise ValueError("should rise from 0 to 1.")
        return betas
