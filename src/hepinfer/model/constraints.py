"""The auxiliary measurements of a model, as arrays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hepinfer.model.densities import Constraints, constraints_batch
from hepinfer.model.parameters import Parameter, PoissonConstraint
from hepinfer.numerics.arrays import Array, doubles


class Auxiliary:
    """One measurement for each constrained parameter, in the order of the parameters."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        rows = []
        for position, parameter in enumerate(parameters):
            constraint = parameter.constraint
            if isinstance(constraint, PoissonConstraint):
                rows.append((position, constraint.observed, constraint.tau, 1.0, 1.0))
            elif constraint is not None:
                above = constraint.sigma_above or constraint.sigma
                rows.append((position, constraint.observed, 0.0, constraint.sigma, above))
        positions, self.observed, *widths = map(doubles, np.reshape(rows, (-1, 5)).T)
        self.arrays = Constraints(positions.astype(np.uint32), *widths)
        self.poisson = self.arrays.tau > 0

    def derivatives(self, x: Array, observed: Array) -> tuple[Array, Array, Array]:
        """ln L, its gradient, and the diagonal of −∂²ln L.

        Parameters
        ----------
        x, observed
            K points of the model, and one or K sets of measurements.
        """
        value, gradient, diagonal = constraints_batch(self.arrays, doubles(x), doubles(observed))
        return -value, -gradient, diagonal

    def expected(self, x: Array) -> Array:
        """The Asimov value of each measurement.

        Parameters
        ----------
        x
            K points of the model.
        """
        return x.take(self.arrays.parameter, axis=1) * np.where(self.poisson, self.arrays.tau, 1)

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        """Random measurements for each point.

        Parameters
        ----------
        x
            K points of the model.
        rng
            The source of random numbers.
        """
        drawn = self.expected(x)
        drawn[:, self.poisson] = rng.poisson(drawn[:, self.poisson])
        sigma = self.arrays.sigma[~self.poisson]
        above = self.arrays.sigma_above[~self.poisson]
        noise = rng.standard_normal((len(x), len(sigma)))
        if np.any(sigma != above):  # each side is as likely as it is wide
            low_side = rng.random(noise.shape) < above / (sigma + above)
            noise = np.abs(noise) * np.where(low_side, -above / sigma, 1)
        drawn[:, ~self.poisson] += sigma * noise
        return drawn
