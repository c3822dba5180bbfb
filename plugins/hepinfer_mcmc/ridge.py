"""Coordinates in which a thin, curved ridge along the parameter of interest is straight.

A large count with an uncertain background pins s + b far better than either. That ridge bends
where s nears its bound, or everywhere if b is log-normal, and no constant metric can follow it. So
chains move the other parameters as offsets from their mode at given s. That shear keeps volumes,
so the draws are exact however roughly it is traced.
"""

from __future__ import annotations

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.posterior.laplace import root_of_inverse
from hepinfer.posterior.space import Space, disperse
from hepinfer_mcmc.driver import has_modes
from hepinfer_mcmc.dynamics import Point, wall_normal

# A ridge is traced if it is this many times longer than wide, and ln density falls by this much
# along its tangent, within the two standard deviations over which a Gaussian falls by 2.
_THIN = 4.0
_FALL = 8.0


def trace(space: Space) -> Array:
    """Conditional modes along the parameter of interest, shape (knots, d); none if not needed."""
    fit = space.approximation
    lead = space.posterior.lead
    width = np.sqrt(fit.covariance[lead, lead])
    tangent = fit.covariance[lead] / width
    top, *sides = space.log_density(fit.centre + np.outer([0, -2, 2], tangent))
    thinness = width * np.linalg.norm(np.linalg.solve(fit.root, np.eye(len(tangent))[lead]))
    knots = [fit.centre]
    if thinness > _THIN and top - min(sides) > _FALL and not has_modes(space):
        knots = [*_walk(space, -tangent, top)[::-1], fit.centre, *_walk(space, tangent, top)]
    return np.array(knots if len(knots) > 3 else knots[:0]).reshape(-1, len(tangent))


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
    """A `Space` sheared along the ``knots`` of `trace`; without knots, that space itself."""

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
        """The points in the coordinates of the space."""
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
    def evaluate(self, v: Array) -> Point:
        """The log density and its gradient, for a single rung of chains."""
        value, gradient = self.space.gradient(self.to_space(v[0]))
        return Point(v, value[None], self._pulled_back(v[0], gradient)[None])

    def wall_normal(self, v: Array) -> Array:
        """`wall_normal` in these coordinates."""
        return self._pulled_back(v, wall_normal(self.space, self.to_space(v)))

    def starts(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Possible points spread wider than the posterior, and a root of its covariance."""
        fit = self.space.approximation
        lead = self._lead
        if self._curve is None:
            return self.space.starts(rng, count), fit.root
        inverse = np.linalg.inv(fit.root)
        precision = inverse.T @ inverse
        precision[lead] = precision[:, lead] = 0
        precision[lead, lead] = 1 / fit.covariance[lead, lead]
        root = root_of_inverse(precision[None])[0]
        offsets = rng.standard_normal((count, len(root))) @ root.T
        centres = np.tile(fit.centre, (count, 1))
        return disperse(lambda v: self.space.log_density(self.to_space(v)), centres, offsets), root
