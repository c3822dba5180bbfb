"""Poisson bins with Gaussian auxiliary measurements, for many points and data sets at once.

A point is a row of parameter values, with the parameter of interest first. A data set is a row of
counts followed by the auxiliary measurements, in units of their errors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

TINY = 1e-300  # keeps 0 × ln 0 at 0
LEAST_VARIANCE = 1e-9  # of a bin on its wall, whose Fisher weight would be infinite
DIFFERENCE_STEP = 1e-8  # as a share of a parameter's span
RIDGE = 1e-3  # curvature per squared span, so that a flat direction has a finite step
STEP_LENGTHS = np.array([8, 3, 1.7, 0.6, 0.3, 0.1, 0.03, 0.003])  # tried if 1 is not the best


@dataclass(frozen=True)
class Parameter:
    """A parameter within ``bounds``, with a grid of ``nodes`` values across ``span``.

    One with a single node is not gridded: it must have one minimum, given the others. ``measured``
    and ``sigma`` are its auxiliary measurement. ``power`` = 2 spaces the nodes evenly in √x.
    """

    truth: float
    span: tuple[float, float]
    nodes: int = 1
    bounds: tuple[float, float] = (-math.inf, math.inf)
    measured: float | None = None
    sigma: float = 1.0
    power: int = 1

    @property
    def grid(self) -> np.ndarray:
        if self.nodes == 1:
            return np.array([self.truth])
        low, high = np.clip(self.span, *self.bounds)
        return low + (high - low) * np.linspace(0, 1, self.nodes) ** self.power


class Likelihood:
    """The likelihood of ``counts``, whose expectation is ``means(*columns of points)``."""

    def __init__(
        self, means: Callable[..., np.ndarray], parameters: Sequence[Parameter], counts: np.ndarray
    ) -> None:
        self.function = means
        self.parameters = tuple(parameters)
        self.counts = np.asarray(counts, dtype=float)
        self.bins = len(counts)
        self.constrained = [i for i, p in enumerate(parameters) if p.measured is not None]
        self.sigmas = np.array([parameters[i].sigma for i in self.constrained])
        measured = np.array([parameters[i].measured for i in self.constrained])
        self.observed = np.concatenate([self.counts, measured / self.sigmas])
        self.low, self.high = np.array([p.bounds for p in parameters], dtype=float).T
        self.spans = np.array([p.span[1] - p.span[0] for p in parameters], dtype=float)
        self.movable = [i for i in range(len(parameters)) if self.low[i] < self.high[i]]

    @property
    def constant(self) -> float:
        """What `twice_nll` leaves out of −2 ln L of the observed data."""
        gaussians = np.log(2 * np.pi * self.sigmas**2).sum()
        return float(2 * gammaln(self.counts + 1).sum() + gaussians)

    def with_poi(self, **changes: object) -> Likelihood:
        """The same likelihood with other settings of the parameter of interest."""
        poi = replace(self.parameters[0], **changes)
        return Likelihood(self.function, [poi, *self.parameters[1:]], self.counts)

    def with_known_nuisances(self, point: np.ndarray) -> Likelihood:
        """The same likelihood with the nuisance parameters fixed at their values in ``point``."""
        known = [Parameter(x, (x, x + 1), bounds=(x, x)) for x in point[1:]]
        return Likelihood(self.function, [self.parameters[0], *known], self.counts)

    def expected(self, points: np.ndarray) -> np.ndarray:
        """The Asimov data set of each point."""
        with np.errstate(all="ignore"):
            means = self.function(*points.T[:, :, None])
        return np.concatenate([means, points[:, self.constrained] / self.sigmas], axis=1)

    def simulate(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One toy for each point."""
        expected = self.expected(points)
        counts = rng.poisson(expected[:, : self.bins])
        return np.concatenate([counts, rng.normal(expected[:, self.bins :])], axis=1)

    def possible(self, expected: np.ndarray) -> np.ndarray:
        """Whether no bin's expectation is negative or undefined."""
        means = expected[:, : self.bins]
        return ((means >= 0) & (means < math.inf)).all(axis=1)

    def twice_nll(self, points: np.ndarray, data: np.ndarray) -> np.ndarray:
        """−2 ln L of each point on its own row of ``data``, or on one data set."""
        expected = self.expected(points)
        means = expected[:, : self.bins]
        with np.errstate(all="ignore"):
            poisson = means - data[..., : self.bins] * np.log(means + TINY)
            pulls = expected[:, self.bins :] - data[..., self.bins :]
            value = 2 * poisson.sum(axis=1) + (pulls**2).sum(axis=1)
        return np.where(self.possible(expected), value, math.inf)

    def natural(self, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``slopes`` and ``offsets`` such that −2 ln L = data @ slopes + offsets + f(data)."""
        means = expected[:, : self.bins]
        measurements = expected[:, self.bins :]
        slopes = -2 * np.concatenate([np.log(means + TINY), measurements], axis=1)
        return slopes.T, 2 * means.sum(axis=1) + (measurements**2).sum(axis=1)

    def standardised(self, expected: np.ndarray) -> np.ndarray:
        """Coordinates of data sets in which each fluctuates by about 1."""
        roots = 2 * np.sqrt(expected[:, : self.bins])
        return np.concatenate([roots, expected[:, self.bins :]], axis=1)

    def linearised(
        self, points: np.ndarray, free: list[int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The expected data, their Jacobian J, and J over their variances."""
        expected = self.expected(points)
        jacobian = np.empty((len(points), len(free), expected.shape[1]))
        for row, index in enumerate(free):
            step = DIFFERENCE_STEP * self.spans[index]
            moved = points.copy()
            moved[:, index] += step
            jacobian[:, row] = (self.expected(moved) - expected) / step
        variances = np.maximum(expected, LEAST_VARIANCE)
        variances[:, self.bins :] = 1
        return expected, jacobian, jacobian / variances[:, None]

    def descend(
        self, points: np.ndarray, data: np.ndarray, free: list[int], tolerance: float, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Refine grid nodes by Fisher scoring, and return them with their −2 ln L.

        Only steps that lower −2 ln L are taken, so no result is worse than its node.
        """
        points = points.copy()
        data = np.broadcast_to(data, (len(points), len(self.observed)))
        values = self.twice_nll(points, data)
        rows = np.flatnonzero(np.isfinite(values) & bool(free))
        for _ in range(steps):
            if not rows.size:
                break
            step, promised = self._scoring_step(points[rows], data[rows], free)
            before = values[rows]
            start = points[rows]
            self._try(points, values, data, rows, (start + step)[:, None])
            poor = abs(before - values[rows] - promised) > 0.3 * promised + tolerance
            trials = start[poor, None] + STEP_LENGTHS[:, None] * step[poor, None]
            self._try(points, values, data, rows[poor], trials)
            rows = rows[before - values[rows] > tolerance]
        return points, values

    def zoom(
        self, points: np.ndarray, values: np.ndarray, index: int, rounds: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Refine fits to the observed data on ever finer grids, which walls and kinks suit."""
        points = points.copy()
        values = values.copy()
        data = np.broadcast_to(self.observed, (len(points), len(self.observed)))
        offsets = np.linspace(-2, 2, 21) * self.spans[index] / self.parameters[index].nodes
        for level in range(rounds):
            trials = np.repeat(points[:, None], len(offsets), axis=1)
            trials[:, :, index] += offsets / 10**level
            self._try(points, values, data, np.arange(len(points)), trials)
        return points, values

    def _scoring_step(
        self, points: np.ndarray, data: np.ndarray, free: list[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The step of Fisher scoring, and the fall in −2 ln L that it promises."""
        expected, jacobian, weighted = self.linearised(points, free)
        score = np.einsum("kpb,kb->kp", weighted, data - expected)
        held = np.where(
            score < 0, points[:, free] <= self.low[free], points[:, free] >= self.high[free]
        )
        score[held] = 0
        weighted[held] = 0
        jacobian[held] = 0
        information = weighted @ jacobian.transpose(0, 2, 1)
        diagonal = np.arange(len(free))
        information[:, diagonal, diagonal] *= 1 + 1e-12  # a wall's weight swamps the ridge
        information[:, diagonal, diagonal] += RIDGE / self.spans[free] ** 2
        step = np.zeros_like(points)
        step[:, free] = np.linalg.solve(information, score[:, :, None])[:, :, 0]
        return step, (step[:, free] * score).sum(axis=1)

    def _try(
        self,
        points: np.ndarray,
        values: np.ndarray,
        data: np.ndarray,
        rows: np.ndarray,
        trials: np.ndarray,
    ) -> None:
        """Move each of ``rows`` to the best of its ``trials``, in place, if that is better."""
        if not rows.size:
            return
        trials = np.clip(trials, self.low, self.high)
        repeated = np.repeat(data[rows], trials.shape[1], axis=0)
        found = self.twice_nll(trials.reshape(-1, points.shape[1]), repeated)
        found = found.reshape(len(rows), -1)
        best = found.argmin(axis=1)
        better = np.flatnonzero(found.min(axis=1) < values[rows])
        points[rows[better]] = trials[better, best[better]]
        values[rows[better]] = found[better, best[better]]
