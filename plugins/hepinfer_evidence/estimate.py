"""What every estimator is given, and what it returns."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.numerics import Array
from hepinfer.posterior import LogEstimate, Posterior
from hepinfer_evidence.weights import MAX_PARETO_K, pareto_k, shares


class UnreliableError(NoAnswerError):
    """An estimator's own diagnostic has failed. More draws may cure that."""


@dataclass(frozen=True)
class Attempt:
    """One run of an estimator: the options with a seed of its own, and a multiple of its draws.

    ``chains`` holds the Markov chains of each posterior, which another estimator may use too.
    """

    options: Any
    effort: float
    chains: dict[Posterior, Any] = field(default_factory=dict)

    def draws(self, usual: float) -> int:
        """The number of draws to make.

        Parameters
        ----------
        usual
            The estimator's number at an effort of 1.
        """
        return max(256, min(round(usual * self.effort), self.options.max_draws))

    @property
    def tolerance(self) -> float:
        """The relative error of quadrature that is only one part of an estimate."""
        return float(min(2e-3 / self.effort, 0.01, (self.options.precision or 1) / 10))

    def rng(self) -> np.random.Generator:
        """The random numbers of steps that do not go through a `Runner`."""
        return np.random.default_rng(self.options.seed)


@dataclass(frozen=True)
class WeightedDraws:
    """Weighted draws of the parameter of interest and any floating ones: (n,) or (chains, n)."""

    values: dict[str, Array]
    log_weights: Array

    @classmethod
    def of(cls, posterior: Posterior, x: Array, log_weights: Array | None = None) -> WeightedDraws:
        """The draws among some points of a posterior.

        Parameters
        ----------
        posterior
            It names the parameters to keep.
        x
            Full points, shape (..., P).
        log_weights
            Those of the points; by default all equal.
        """
        model = posterior.model
        values = {name: x[..., model.index(name)].copy() for name in signal_names(posterior)}
        return cls(values, np.zeros(x.shape[:-1]) if log_weights is None else log_weights)


@dataclass(frozen=True)
class EvidenceEstimate:
    """ln Z and its error. ``others`` are rival estimates from the same draws, by name."""

    value: float
    error: float | None
    cloud: WeightedDraws | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
    others: Mapping[str, float] = field(default_factory=dict)

    @property
    def point(self) -> LogEstimate:
        """The value and its error."""
        return LogEstimate(self.value, self.error)


def signal_names(posterior: Posterior) -> list[str]:
    """The floating parameters and then that of interest, as far as they are free.

    Parameters
    ----------
    posterior
        That of one hypothesis.
    """
    model = posterior.model
    names = dict.fromkeys([*model.floating, *model.spec.pois[:1]])
    return [name for name in names if name in posterior.names]


def checked_tail(log_weights: Array, remedy: str) -> float:
    """Pareto k̂ of some weights, if it allows trust in their mean.

    Parameters
    ----------
    log_weights
        Their logarithms.
    remedy
        What the error advises if it does not.
    """
    shape = pareto_k(log_weights)
    # The fit is of shape alone, and can find a tail in weights that hardly differ.
    even = shape < math.inf and shares(log_weights).max() * log_weights.size < 3
    if not (shape < MAX_PARETO_K or even):
        raise UnreliableError(
            f"A few draws carry the average (Pareto k̂ = {shape:.2f}, above {MAX_PARETO_K}), so "
            f"neither it nor its error can be trusted. {remedy}"
        )
    return shape
