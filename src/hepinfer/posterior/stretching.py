"""A prior made wider or narrower, to show how a Bayes factor depends on its width."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hepinfer.model.priors import Prior
from hepinfer.numerics.arrays import Array
from hepinfer.posterior.distributions import Distribution


@dataclass(frozen=True)
class StretchedPrior(Prior):
    """A normalised prior of one parameter, stretched: `Hypotheses.stretched_prior`.

    Parameters
    ----------
    original
        The prior before the stretch.
    origin
        The value that stays in place.
    factor
        By which distances from it grow.
    """

    separable = False
    proper = True

    original: Distribution
    origin: float
    factor: float

    def moved(self, value: float) -> float:
        """Where the stretch takes a value.

        Parameters
        ----------
        value
            A value of the parameter under the original prior.
        """
        return self.origin + self.factor * (value - self.origin)

    @property
    def support(self) -> tuple[float, float]:
        return self.moved(self.original.low), self.moved(self.original.high)

    @property
    def landmarks(self) -> tuple[float, ...]:
        return tuple(map(self.moved, self.original.quantile([0.01, 0.2, 0.5, 0.8, 0.99]).tolist()))

    @np.errstate(all="ignore")
    def log_density(self, values: Array) -> Array:
        low, high = self.support
        own = self.original
        value = values[:, 0]
        before = np.clip(self.origin + (value - self.origin) / self.factor, own.low, own.high)
        found = own.log_density(before) - math.log(self.factor)
        return np.where((low <= value) & (value <= high), found, -np.inf)
