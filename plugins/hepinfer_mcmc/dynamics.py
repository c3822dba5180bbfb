"""Hamiltonian trajectories of many chains in lockstep, and the adaptation of their metric.

Arrays have shape (rungs, chains, d); each rung of a tempering ladder has its own tuning.

A leapfrog step of size h kicks by tan(h/2) and drifts by sin h, where the usual one has h/2 and h.
It is as reversible and as accurate, but turns a Gaussian that matches the metric by exactly the
angle h. So only the departure from that Gaussian limits the step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hepinfer.numerics import Array
from hepinfer.posterior import Space
from hepinfer_mcmc.driver import accepted, tuned

# About a quarter of an oscillation, which takes a Gaussian to an independent point.
QUARTER_PERIOD = 1.5
# The error of the energy at which a trajectory is tried again: it had a chance of only 6e-6.
_FAILED = 12.0
# The error of the energy at which it has diverged, by the usual convention.
_DIVERGENT = 1000.0
# A second try takes 5 or 13 times the leapfrog steps, so longer trajectories get none.
_RETRY_UP_TO = 30
# What ending beyond a wall counts for in tuning. As a plain rejection it would collapse the step.
_ACCEPTANCE_AT_WALL = 0.55
# Gradients up to this quantile of their lengths are usual ones.
_USUAL_QUANTILE = 0.9
# In units of that: longer ones come from the foot of a wall, and would swamp a covariance.
_LONGEST_GRADIENT = 3
# The share of the unit matrix that keeps any covariance invertible.
_LEAST_SHRINKAGE = 0.01
# A few trajectories take much shorter steps, which free a chain from a narrow place.
_TINY_STEP_SHARE = 0.04
# Their factor is log-uniform down to this, since the width of that place is unknown.
_TINIEST_STEP = 0.01
# Random factors on the step, so that it cannot resonate with the posterior.
_STEP_JITTER = (0.8, 1.2)
# The same on the number of steps, so that no direction always returns to its start.
_LENGTH_JITTER = (0.6, 1.4)
# A second try divides the step by this, which is cheap.
_FINER = 4
# Or by this, which reaches deeper into a funnel.
_FINEST = 12
# Most second tries are of the cheap kind.
_FINER_SHARE = 0.85


class Positions(NamedTuple):
    """Positions, with the log density and its gradient there."""

    u: Array
    value: Array
    gradient: Array


def tuned_step(step: Array, acceptance: Array | float, target: float, iteration: int) -> Array:
    """The next step size. Long ones must be accepted more often: they strand chains in a tail.

    Parameters
    ----------
    step, acceptance, target, iteration
        As for `tuned`.
    """
    wanted = 1 - (1 - target) * (1 - step**2 / 3)
    return np.minimum(tuned(step, acceptance, wanted, iteration), QUARTER_PERIOD)


class Metric:
    """The covariance ``root @ root.T`` by which momenta become velocities.

    Parameters
    ----------
    root
        Shape (rungs, d, d).
    """

    def __init__(self, root: Array) -> None:
        self.root = root
        self.inverse = np.linalg.inv(root)
        self.covariance = root @ root.swapaxes(1, 2)

    def refitted(self, u: Array, gradient: Array, *, local: bool) -> Metric:
        """The metric that best whitens both draws and gradients, each (rungs, n, d).

        It is the geometric mean of the draws' covariance and the inverse of the gradients'. For
        a Gaussian their sampling noise cancels, so few draws are enough. A ``local`` metric uses
        the gradients alone, since the draws' covariance would span several modes.

        Parameters
        ----------
        u, gradient
            Draws, and the gradient of the log density at them.
        local
            Whether there are several modes.
        """
        pulls = _covariance(_clipped(np.nan_to_num(gradient).clip(-1e100, 1e100) @ self.root))
        values, vectors = np.linalg.eigh(pulls)
        half, inverse_half = (vectors * values[:, None] ** power for power in (0.5, -0.5))
        if local:
            return Metric(self.root @ inverse_half)
        spread = _covariance(u @ self.inverse.swapaxes(1, 2))
        excess, axes = np.linalg.eigh(half.swapaxes(1, 2) @ spread @ half)
        # No gradient shows a wall, so the draws count alone where they are narrower than chance
        # would make them: that is the Marchenko-Pastur edge, for half as many independent draws.
        chance = max(1 - np.sqrt(2 * u.shape[2] / u.shape[1]), 1e-3) ** 4
        excess = np.maximum(excess, 1e-12)[:, None]
        widths = excess ** np.where(excess < chance, 0.5, 0.25)
        return Metric(self.root @ inverse_half @ (axes * widths))


def _clipped(pulls: Array) -> Array:
    """Gradients with the rare huge ones, from the foot of a wall, cut down."""
    sizes = np.linalg.norm(pulls, axis=2, keepdims=True)
    ceiling = _LONGEST_GRADIENT * np.quantile(sizes, _USUAL_QUANTILE, axis=1, keepdims=True)
    return pulls * np.minimum(1, ceiling / np.maximum(sizes, 1e-300))


def _covariance(rows: Array) -> Array:
    count, size = rows.shape[1:]
    centred = rows - rows.mean(axis=1, keepdims=True)
    weight = _LEAST_SHRINKAGE + size / (count + size)
    return (1 - weight) * centred.swapaxes(1, 2) @ centred / count + weight * np.eye(size)


class _Path(NamedTuple):
    """Where trajectories end, and the log of each one's Metropolis ratio."""

    end: Positions
    momentum: Array
    gain: Array
    error: Array  # of the energy; 0 for a path that merely ends beyond a wall


class Dynamics(NamedTuple):
    """A density, the normals of its walls, and the metric with which chains move in it."""

    target: Callable[[Array], Positions]
    normal: Callable[[Array], Array]
    metric: Metric

    @np.errstate(all="ignore")
    def transition(
        self, start: Positions, step: Array, steps: float, rng: np.random.Generator, *, retry: bool
    ) -> tuple[Positions, Array, Array]:
        """One trajectory of about ``steps`` leapfrog steps for each chain.

        Returns the new points, the chances of acceptance to tune by, and which diverged. Lengths
        and step sizes are random: that breaks resonances, and the rare tiny step frees a chain
        from a narrow place. ``retry`` needs a single rung.

        Parameters
        ----------
        start
            Where the chains are.
        step
            The typical step size of each rung.
        steps
            The typical number of them.
        rng
            The random numbers.
        retry
            Whether a trajectory that fails is tried again in finer steps.
        """
        shape = (*start.value.shape, 1)
        tiny = np.where(
            rng.random(shape) < _TINY_STEP_SHARE, _TINIEST_STEP ** rng.random(shape), 1.0
        )
        size = step[:, None, None] * rng.uniform(*_STEP_JITTER, shape) * tiny
        count = max(1, round(steps * rng.uniform(*_LENGTH_JITTER)))
        momentum = rng.standard_normal(start.u.shape) @ self.metric.inverse
        path = self._leapfrog(start, momentum, size, count)
        take = accepted(path.gain, rng)
        moved = _either(take, path.end, start)
        failed = np.flatnonzero(~take[-1] & (path.error[-1] > _FAILED))
        error = path.error
        if retry and len(failed) and count <= _RETRY_UP_TO:
            again = Positions(*(part[:, failed] for part in start))
            found, error[:, failed] = self._retried(
                again, momentum[:, failed], size[:, failed], count, path.gain[:, failed], rng
            )
            for whole, part in zip(moved, found, strict=True):
                whole[:, failed] = part
        beyond_wall = np.isinf(path.gain) & (path.error == 0)
        return (
            moved,
            np.where(beyond_wall, _ACCEPTANCE_AT_WALL, np.exp(np.minimum(path.gain, 0))),
            error > _DIVERGENT,
        )

    def _retried(
        self,
        start: Positions,
        momentum: Array,
        size: Array,
        count: int,
        first_gain: Array,
        rng: np.random.Generator,
    ) -> tuple[Positions, Array]:
        """Delayed rejection: the same trajectory in finer steps, for a funnel's neck.

        For detailed balance, the coarse way back must fail as the coarse way there did.
        """
        finer = _FINER if rng.random() < _FINER_SHARE else _FINEST
        path = self._leapfrog(start, momentum, size / finer, count * finer)
        back = self._leapfrog(path.end, -path.momentum, size, count)
        gain = path.gain + np.log1p(-np.exp(back.gain)) - np.log1p(-np.exp(first_gain))
        return _either(accepted(gain, rng) & (back.error > _FAILED), path.end, start), path.error

    def _leapfrog(self, start: Positions, initial: Array, size: Array, count: int) -> _Path:
        point = start
        momentum = initial.copy()
        metric = self.metric
        kick = np.tan(size / 2)
        drift = np.sin(size)
        half_kick = np.nan_to_num(kick * start.gradient)
        for _ in range(count):
            momentum += half_kick
            point = self.target(point.u + drift * (momentum @ metric.covariance))
            half_kick = kick * point.gradient
            if np.isfinite(point.value.sum() + half_kick.sum()):
                momentum += half_kick
            else:
                half_kick[~np.isfinite(half_kick).all(axis=2)] = 0
                momentum += half_kick
                _bounce(self.normal, point, momentum, metric)
        kinetic = ((momentum @ metric.root) ** 2 - (initial @ metric.root) ** 2).sum(axis=2) / 2
        possible = np.isfinite(point.value + point.gradient.sum(axis=2))
        gain = np.where(possible, np.fmax(point.value - start.value - kinetic, -np.inf), -np.inf)
        error = np.where(possible, -gain, np.where(kinetic < _DIVERGENT, 0, np.inf))
        return _Path(point, momentum, gain, error)


def _either(take: Array, new: Positions, old: Positions) -> Positions:
    rows = take[..., None]
    return Positions(
        np.where(rows, new.u, old.u),
        np.where(take, new.value, old.value),
        np.where(rows, new.gradient, old.gradient),
    )


def _bounce(
    wall: Callable[[Array], Array], point: Positions, momentum: Array, metric: Metric
) -> None:
    """Mirror the momenta of chains that have left the possible region, in place.

    The mirror is the surface of the most negative yield. Without one the chain turns back.
    Either depends on the position alone, so the trajectory stays reversible.
    """
    for rung, outside in enumerate(~np.isfinite(point.value)):
        if outside.any():
            normal = wall(point.u[rung, outside])
            before = momentum[rung, outside]
            direction = normal @ metric.covariance[rung]
            along = (before * direction).sum(axis=1) / (normal * direction).sum(axis=1)
            mirrored = before - 2 * along[:, None] * normal
            momentum[rung, outside] = np.where(np.isfinite(along)[:, None], mirrored, -before)


def wall_normal(space: Space, u: Array) -> Array:
    """The gradient of the most negative yield at each point; 0 where none is negative.

    Parameters
    ----------
    space
        The posterior.
    u
        Shape (K, d).
    """
    x, slope, _, _ = space.warp(u)
    normal = np.zeros(x.shape)
    deepest = np.zeros(len(x))
    rows = np.arange(len(x))
    for term, columns in zip(space.joint.terms, space.joint.columns, strict=True):
        if term.poisson_bins:
            rates, jacobian = term.poisson_bins.jacobian(x.take(columns, axis=1))
            worst = rates.argmin(axis=1)
            deeper = rows[rates[rows, worst] < deepest]
            deepest[deeper] = rates[deeper, worst[deeper]]
            normal[deeper] = 0
            normal[deeper[:, None], columns] = jacobian[deeper, worst[deeper]]
    return normal[:, space.free] * slope
