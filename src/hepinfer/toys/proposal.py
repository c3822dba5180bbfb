"""Importance sampling: toys from some parameter points, weighted to others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array


@dataclass(frozen=True)
class Proposal:
    """A mixture of parameter points, each of which gives an equal share of the toys.

    Weighting a toy by its likelihood at another point, over the mixture's, makes one sample serve
    every hypothesis. Choose the sources so that many toys land near the observed data, however
    unlikely that is under the hypothesis. With the hypothesis among them, no weight exceeds their
    number.

    Attributes
    ----------
    sources
        The points, shape (sources, parameters). Repeat one to give it a larger share.
    """

    sources: Array

    def draw(self, model: Model, size: int, rng: np.random.Generator) -> tuple[Array, Data]:
        """Each toy's source, which is a good start for its fit, and the toys.

        Parameters
        ----------
        model
            The model that simulates them.
        size
            The number of toys.
        rng
            The source of random numbers.
        """
        origins = self.sources[rng.integers(len(self.sources), size=size)]
        return origins, model.simulate(origins, rng)

    def log_weights(self, model: Model, data: Data, points: Sequence[Array] | Array) -> Array:
        """ln of each point's likelihood over the mixture's, shape (points, toys).

        Parameters
        ----------
        model, data
            The model, and the toys that `draw` gave.
        points
            The hypotheses to weight to.
        """
        distinct, which = np.unique(np.vstack([self.sources, points]), axis=0, return_inverse=True)
        log_likelihoods = np.array([model.log_likelihood(x, data) for x in distinct])
        of_sources, of_points = np.split(log_likelihoods[which.ravel()], [len(self.sources)])
        components = self._log_components(model, data, of_sources)
        log_total = np.logaddexp.reduce(components, axis=0)
        # A source at which a yield is negative gives toys that no point can. They have no weight.
        log_total = np.where(np.isfinite(log_total), log_total, np.inf)
        return of_points - log_total + math.log(len(components))

    def _log_components(self, model: Model, data: Data, of_sources: Array) -> Array:
        """ln L of the toys under each share of the mixture."""
        return of_sources
