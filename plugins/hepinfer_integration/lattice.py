"""The marginal posterior of one parameter, with a few others integrated out on a lattice."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from hepinfer.errors import NoAnswerError
from hepinfer.numerics import Array
from hepinfer.posterior import Posterior, SliceModes, Tabulated

# Each further one multiplies the points by ten, and too few lattices would be left to compare.
MAX_NUISANCES = 5
# Spacing and radius of each lattice. Both change, so two that agree vouch for both.
_LEVELS = ((1.5, 4.0), (1.15, 4.8), (0.85, 5.5), (0.6, 6.2), (0.42, 6.8), (0.28, 7.4), (0.18, 8.0))
# Of one lattice, which is evaluated at each of hundreds of values.
_MAX_POINTS = 70_000
# Weak enough to leave the bulk evenly spaced, while 8 units reach 18σ.
_STRETCH = 0.3
# Points that are evaluated at once, which bounds the memory.
_BATCH = 100_000
# More modes than a polynomial has mean a rippled slice, as along a peak's position.
_MAX_MODES = 2


@functools.cache
def _lattice(size: int, spacing: float, radius: float) -> tuple[Array, Array]:
    """Points in standard deviations, and ln weights: the trapezoid rule on sinh-stretched axes.

    The stretch makes exponential tails fall like Gaussian ones.
    """
    steps = int(radius / spacing)
    t = (np.indices([2 * steps + 1] * size).reshape(size, -1).T - steps) * spacing
    t = t[(t**2).sum(axis=1) <= radius**2]
    return np.sinh(_STRETCH * t) / _STRETCH, np.log(spacing * np.cosh(_STRETCH * t)).sum(axis=1)


class _Slices:
    """Integrals over the nuisance parameters, with a lattice around each conditional mode.

    Where there are several, their Gaussian approximations share out the density among them. The
    shares add up to 1 everywhere, so they do not bias the integral however rough they are.
    """

    def __init__(self, posterior: Posterior) -> None:
        self.space = posterior.space
        self.branches = self.space.branches(posterior.model.poi)
        self._known: dict[float, SliceModes] = {}

    def _modes(self, values: Array) -> list[SliceModes]:
        missing = np.array([value for value in values if value not in self._known])
        if len(missing):
            self._known.update(zip(missing, self.branches.at(missing), strict=True))
        return [self._known[value] for value in values]

    def log_density(self, points: Array, log_weights: Array, values: Array) -> Array:
        """ln of the marginal density at ``values``, by the rule of one `_lattice`."""
        slices = self._modes(values)
        counts = np.array([len(modes.heights) for modes in slices])
        found = np.empty(len(values))
        for count in np.unique(counts):
            alike = np.flatnonzero(counts == count)
            batches = min(len(alike), 1 + len(alike) * count**2 * len(points) // _BATCH)
            for rows in np.array_split(alike, batches):
                modes = SliceModes(*map(np.array, zip(*(slices[row] for row in rows), strict=True)))
                found[rows] = self._integrals(modes, points, log_weights)
        return found

    def _integrals(self, modes: SliceModes, points: Array, log_weights: Array) -> Array:
        """ln of the integrals of some slices, whose modes have the leading axes (slices, modes)."""
        own = self.branches.own
        rest = self.branches.rest
        u = np.repeat(modes.centres[:, :, None], len(points), axis=2)
        u[..., rest] += points @ modes.roots.swapaxes(2, 3)
        terms = self.space.log_density(u.reshape(-1, u.shape[3])).reshape(u.shape[:3])
        terms += log_weights + np.linalg.slogdet(modes.roots)[1][:, :, None]
        if modes.heights.shape[1] > 1:
            offsets = u[:, None][..., rest] - modes.centres[:, :, None, None][..., rest]
            pulls = offsets @ np.linalg.inv(modes.roots).swapaxes(2, 3)[:, :, None]
            log_shares = modes.heights[:, :, None, None] - (pulls**2).sum(axis=4) / 2
            terms += np.einsum("smmp->smp", special.log_softmax(log_shares, axis=1))
        log_slope = np.log(self.space.warp(modes.centres[:, 0]).slope[:, own])
        return special.logsumexp(terms, axis=(1, 2)) - log_slope


def marginals(posterior: Posterior, tail: float) -> Iterator[tuple[Tabulated, int]]:
    """Ever finer marginals of the parameter of interest, each with the size of its lattice.

    They are accurate enough to place a ``tail`` of that probability.

    Parameters
    ----------
    posterior
        One with at most `MAX_NUISANCES` other parameters.
    tail
        The probability beyond the limit or the interval.
    """
    space = posterior.space
    model = posterior.model
    position = model.index(model.poi)
    own = posterior.names.index(model.poi)
    low = model.low[position]
    high = model.high[position]
    size = len(posterior.names) - 1
    laplace = space.approximation
    widths = np.linalg.norm(laplace.roots[: len(laplace.peaks), own], axis=1)
    u = np.repeat(laplace.peaks, 3, axis=0)
    u[:, own] += np.outer(widths, [-2.5, 0, 2.5]).ravel()
    marks = space.to_model(u)[:, position].tolist()
    if model.poi in space.curved or not size:
        marks += Tabulated.even_landmarks(low, high, 40)
    if not size:
        yield Tabulated(functools.partial(_without_nuisances, posterior), low, high, marks), 0
        return
    slices = _Slices(posterior)
    if slices.branches.most > _MAX_MODES:
        raise NoAnswerError(
            "The nuisance parameters have many modes. Use --method hmc or tempering."
        )
    for spacing, radius in _LEVELS:
        ball = (math.sqrt(math.pi) * radius / spacing) ** size / math.gamma(size / 2 + 1)
        if ball > _MAX_POINTS:
            return
        lattice = _lattice(size, spacing, radius)
        log_density = functools.partial(slices.log_density, *lattice)
        floor = 10 * posterior.tail_share
        panels = 30 + 2 * len(marks)
        tolerance = min(1e-6, 1e-4 * tail)
        yield Tabulated(log_density, low, high, marks, tolerance, panels, floor), len(lattice[0])


def _without_nuisances(posterior: Posterior, values: Array) -> Array:
    x = np.tile(posterior.model.start, (len(values), 1))
    x[:, posterior.free[0]] = values
    parts = np.array_split(x, 1 + len(x) // posterior.space.batch)
    return np.concatenate([posterior.log_density(part) for part in parts if len(part)])
