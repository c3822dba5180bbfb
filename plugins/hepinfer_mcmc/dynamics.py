"""Hamiltonian trajectories of many chains in lockstep, and the adaptation of their metric.

Arrays have shape (rungs, chains, d); each rung of a tempering ladder has its own tuning.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hepinfer.arrays import Array
from hepinfer.model.binned import BinnedTerm
from hepinfer.posterior.space import Space
from hepinfer_mcmc.driver import accepted

_DIVERGENT = 1000.0


class Point(NamedTuple):
    """Positions, with the log density and its gradient there."""

    u: Array
    value: Array
    gradient: Array


Target = Callable[[Array], Point]


class Metric:
    """The covariance ``root @ root.T`` by which momenta become velocities."""

    def __init__(self, root: Array) -> None:
        self.root, self.inverse = root, np.linalg.inv(root)
        self.covariance = root @ root.swapaxes(1, 2)

    def refitted(self, u: Array, gradient: Array, *, local: bool) -> Metric:
        """The metric that best whitens both draws and gradients, each (rungs, n, d).

        It is the geometric mean of the draws' covariance and the inverse of the gradients'. For
        a Gaussian their sampling noise cancels, so few draws are enough. A ``local`` metric uses
        the gradients alone, since the draws' covariance would span several modes.
        """
        pulls = _covariance(_tamed(gradient @ self.root))
        half, inverse_half = _power(pulls, 0.5), _power(pulls, -0.5)
        if local:
            return Metric(self.root @ inverse_half)
        spread = _covariance(u @ self.inverse.swapaxes(1, 2))
        return Metric(self.root @ inverse_half @ _power(half @ spread @ half, 0.25))


def _tamed(pulls: Array) -> Array:
    """Gradients with the rare huge ones, from the foot of a wall, cut down."""
    sizes = np.linalg.norm(pulls, axis=2, keepdims=True)
    ceiling = 3 * np.quantile(sizes, 0.9, axis=1, keepdims=True)
    return pulls * np.minimum(1, ceiling / np.maximum(sizes, 1e-300))


def _covariance(rows: Array) -> Array:
    count, size = rows.shape[1:]
    centred = rows - rows.mean(axis=1, keepdims=True)
    weight = 0.01 + size / (count + size) / 2
    return (1 - weight) * centred.swapaxes(1, 2) @ centred / count + weight * np.eye(size)


def _power(matrices: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrices)
    return vectors * np.maximum(values, 1e-12)[:, None] ** exponent @ vectors.swapaxes(1, 2)


@np.errstate(all="ignore")
def transition(
    target: Target,
    space: Space,
    start: Point,
    metric: Metric,
    step: Array,
    steps: float,
    rng: np.random.Generator,
) -> tuple[Point, Array, Array]:
    """One trajectory of about ``steps`` leapfrog steps for each chain.

    Returns the new points, each chain's chance of acceptance, and which diverged. Lengths and
    step sizes are random: that breaks resonances, and the rare tiny step frees a chain from a
    narrow place.
    """
    shape = (*start.value.shape, 1)
    tiny = np.where(rng.random(shape) < 0.06, 0.03 ** rng.random(shape), 1.0)
    size = step[:, None, None] * rng.uniform(0.7, 1.2, shape) * tiny
    noise = rng.standard_normal(start.u.shape)
    momentum, point = noise @ metric.inverse, start
    half_kick = 0.5 * size * start.gradient
    for _ in range(math.ceil(steps * rng.uniform(0.5, 1.5))):
        momentum += half_kick
        point = target(point.u + size * (momentum @ metric.covariance))
        half_kick = 0.5 * size * point.gradient
        if not np.isfinite(point.value.sum() + half_kick.sum()):
            half_kick[~np.isfinite(half_kick).all(axis=2)] = 0
            momentum += half_kick
            _bounce(space, point, momentum, metric)
        else:
            momentum += half_kick
    kinetic = ((momentum @ metric.root) ** 2 - noise**2).sum(axis=2) / 2
    gain = point.value - start.value - kinetic
    gain = np.where(np.isfinite(point.gradient).all(axis=2), np.fmax(gain, -np.inf), -np.inf)
    take = accepted(gain, rng)
    moved = Point(
        np.where(take[..., None], point.u, start.u),
        np.where(take, point.value, start.value),
        np.where(take[..., None], point.gradient, start.gradient),
    )
    # To end beyond a wall is a plain rejection; to end with far too much energy is a divergence.
    diverged = ~(kinetic < _DIVERGENT) | (np.isfinite(point.value) & (gain < -_DIVERGENT))
    return moved, np.exp(np.minimum(gain, 0)), diverged


def _bounce(space: Space, point: Point, momentum: Array, metric: Metric) -> None:
    """Mirror the momenta of chains that have left the possible region, in place.

    The mirror is the surface of the most negative yield. Without one the chain turns back.
    Either depends on the position alone, so the trajectory stays reversible.
    """
    for rung, outside in enumerate(~np.isfinite(point.value)):
        if outside.any():
            normal, before = _wall_normal(space, point.u[rung, outside]), momentum[rung, outside]
            direction = normal @ metric.covariance[rung]
            along = (before * direction).sum(axis=1) / (normal * direction).sum(axis=1)
            mirrored = before - 2 * along[:, None] * normal
            momentum[rung, outside] = np.where(np.isfinite(along)[:, None], mirrored, -before)


def _wall_normal(space: Space, u: Array) -> Array:
    x, slope, _, _ = space.warp(u)
    normal, deepest, rows = np.zeros(x.shape), np.zeros(len(x)), np.arange(len(x))
    for term, columns in zip(space.joint.terms, space.joint.columns, strict=True):
        if isinstance(term, BinnedTerm):
            rates, jacobian = term.jacobian(x.take(columns, axis=1))
            worst = rates.argmin(axis=1)
            deeper = rows[rates[rows, worst] < deepest]
            deepest[deeper], normal[deeper] = rates[deeper, worst[deeper]], 0
            normal[deeper[:, None], columns] = jacobian[deeper, worst[deeper]]
    return normal[:, space.free] * slope
