"""Coordinates in which a thin, curved ridge along the parameter of interest is straight.

A large count with an uncertain background pins s + b far better than either. That ridge bends
where s nears its bound, or everywhere if b is log-normal, and no constant metric can follow it. So
chains move the other parameters as offsets from their mode at given s. That shear keeps volumes,
so the draws are exact however roughly it is traced.
"""

from __future__ import annotations

import numpy as np

from hepinfer.numerics import Array
from hepinfer.posterior import Space, root_of_inverse
from hepinfer_mcmc.driver import has_modes
from hepinfer_mcmc.dynamics import Positions, wall_normal

# A ridge is traced only if it is this many times longer than wide: chains cross a wider one.
_THIN = 4.0
# And if it bends: ln density falls this far within 2σ along its tangent, where a Gaussian's
# falls by 2.
_FALL = 8.0


def trace(space: Space) -> Array:
    """Conditional modes along the parameter of interest, shape (knots, d); none if not needed.

    Parameters
    ----------
    space
        The posterior.
    """
    laplace = space.approximation
    lead = space.posterior.lead
    width = np.sqrt(laplace.covariance[lead, lead])
    tangent = laplace.covariance[lead] / width
    top, *sides = space.log_density(laplace.centre + np.outer([0, -2, 2], tangent))
    thinness = width * np.linalg.norm(np.linalg.solve(laplace.root, np.eye(len(tangent))[lead]))
    if thinness > _THIN and top - min(sides) > _FALL and not has_modes(space):
        knots = [*_walk(space, -tangent, top)[::-1], laplace.centre, *_walk(space, tangent, top)]
        if len(knots) > 3:  # as a cubic spline needs
            return np.array(knots)
    return np.empty((0, len(tangent)))


def _walk(space: Space, tangent: Array, top: float) -> list[Array]:
    """Modes in steps that start at a fifth of ``tangent``, until the density is negligible."""
    lead = space.posterior.lead
    stride = tangent / 5
    knots = [space.approximation.centre]
    for _ in range(60):
        start = knots[-1] + stride
        found, value, _ = space.modes({space.names[lead]: start[lead]}, start)
        if not value[0] > top - 20:
            break
        stride = 1.06 * (found[0] - knots[-1])
        knots.append(found[0])
    return knots[1:]


class Ridge:
    """A `Space` sheared along the ``knots`` of `trace`; without knots, that space itself.

    Parameters
    ----------
    space
        The posterior.
    knots
        From `trace`.
    """

    def __init__(self, space: Space, knots: Array) -> None:
        self.space = space
        self._lead = space.posterior.lead
        self._curve = None
        if len(knots):
            from scipy.interpolate import make_interp_spline

            offsets = knots - space.approximation.centre
            offsets[:, self._lead] = 0
            self._ends = knots[[0, -1], self._lead]
            self._curve = make_interp_spline(knots[:, self._lead], offsets)

    def to_space(self, v: Array) -> Array:
        """The points in the coordinates of the space.

        Parameters
        ----------
        v
            Shape (K, d), in the sheared coordinates.
        """
        if self._curve is None:
            return v
        return v + self._curve(np.clip(v[:, self._lead], *self._ends))

    def _pulled_back(self, v: Array, gradient: Array) -> Array:
        if self._curve is not None:
            along = np.clip(v[:, self._lead], *self._ends)
            slope = (gradient * self._curve(along, nu=1)).sum(axis=1)
            gradient[:, self._lead] += slope * (along == v[:, self._lead])
        return gradient

    @np.errstate(all="ignore")
    def evaluate(self, v: Array) -> Positions:
        """The log density and its gradient, for a single rung of chains.

        Parameters
        ----------
        v
            Shape (1, chains, d), in the sheared coordinates.
        """
        value, gradient = self.space.gradient(self.to_space(v[0]))
        return Positions(v, value[None], self._pulled_back(v[0], gradient)[None])

    def wall_normal(self, v: Array) -> Array:
        """`wall_normal` in these coordinates.

        Parameters
        ----------
        v
            Shape (K, d).
        """
        return self._pulled_back(v, wall_normal(self.space, self.to_space(v)))

    def starts(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Possible points spread wider than the posterior, and a root of its covariance.

        Parameters
        ----------
        rng
            The random numbers.
        count
            How many points to give.
        """
        laplace = self.space.approximation
        lead = self._lead
        if self._curve is None:
            return self.space.starts(rng, count), laplace.root
        inverse = np.linalg.inv(laplace.root)
        precision = inverse.T @ inverse
        precision[lead] = 0
        precision[:, lead] = 0
        precision[lead, lead] = 1 / laplace.covariance[lead, lead]
        root = root_of_inverse(precision[None])[0]
        offsets = rng.standard_normal((count, len(root))) @ root.T
        centres = np.tile(laplace.centre, (count, 1))
        return self.space.overdispersed(centres, offsets, self.to_space), root
