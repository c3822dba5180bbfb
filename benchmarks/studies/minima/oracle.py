"""The global minimum and the profile likelihood of the observed data, from grids."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import minimum_filter

from minima.likelihood import Likelihood

VALLEYS_REFINED = 4  # of the nuisance parameters' grid, at each value of the parameter of interest
TOLERANCE = 1e-7  # in −2 ln L
MAX_STEPS = 40
ZOOMS = 6  # each is ten times finer than the last
OUT_OF_REACH = 25  # the grid grows until −2 ln λ is above this at its ends: 5σ
MAX_WIDENINGS = 4


class Oracle:
    """Fits of ``likelihood`` to its observed data.

    Attributes
    ----------
    best, minimum
        The global minimum's point and −2 ln L.
    values, statistic
        A scan of the parameter of interest, with the bottom of each valley, and −2 ln λ there.
    valleys, ridges
        The values at which the profile has a local minimum or maximum.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        parameters = likelihood.parameters
        self.nuisances = [i for i in likelihood.movable if i > 0]
        self.ungridded = [i for i in self.nuisances if parameters[i].nodes == 1]
        truth = np.array([[p.truth for p in parameters]], dtype=float)
        self.reference, _ = self._descend(truth, self.ungridded)

        values, scan = self._scan()
        bottoms = self._bottoms(values, scan)
        points, depths = self.conditional_fits(bottoms)
        self.best = points[depths.argmin()]
        self.minimum = float(depths.min())
        self.valleys = bottoms
        inner = scan[1:-1]
        self.ridges = values[1:-1][(inner > scan[:-2]) & (inner > scan[2:])]
        self.values, first = np.unique(np.append(values, bottoms), return_index=True)
        self.statistic = np.append(scan, depths)[first] - self.minimum

    def nodes(self, values: np.ndarray) -> np.ndarray:
        """The grid of the nuisance parameters at each of ``values``, as rows.

        Parameters without a grid follow the others by one linear step, as a background makes
        room for a peak.
        """
        likelihood = self.likelihood
        axes = [values, *(p.grid for p in likelihood.parameters[1:])]
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
        if self.ungridded:
            points[:, self.ungridded] = self.reference[0, self.ungridded]
            _, (jacobian,), (weighted,) = likelihood.linearised(self.reference, self.ungridded)
            response = np.linalg.solve(weighted @ jacobian.T, weighted)
            residuals = likelihood.observed - likelihood.expected(points)
            points[:, self.ungridded] += residuals @ response.T
        return points

    def conditional_fits(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best point and its −2 ln L at each of ``values``; infinite where none is possible."""
        likelihood = self.likelihood
        values = np.asarray(values, dtype=float)
        nodes = self.nodes(values)
        shape = (len(values), *(p.nodes for p in likelihood.parameters[1:]))
        grid = likelihood.twice_nll(nodes, likelihood.observed).reshape(shape)
        lowest_nearby = minimum_filter(grid, size=(1, *[3] * (grid.ndim - 1)), mode="nearest")
        valleys = np.where(grid == lowest_nearby, grid, np.inf).reshape(len(values), -1)
        order = np.argsort(valleys, axis=1)[:, :VALLEYS_REFINED]
        wanted = np.isfinite(np.take_along_axis(valleys, order, axis=1))
        rows = np.arange(len(values))
        points = nodes.reshape(len(values), -1, nodes.shape[1])[rows[:, None], order]

        refined, found = self._descend(points[wanted], self.nuisances)
        if len(self.nuisances) == 1:  # as in every family with a wall or a floor
            refined, found = likelihood.zoom(refined, found, self.nuisances[0], ZOOMS)
        depths = np.full(order.shape, np.inf)
        depths[wanted] = found
        points[wanted] = refined
        return points[rows, depths.argmin(axis=1)], depths.min(axis=1)

    def profile(self, values: np.ndarray) -> np.ndarray:
        """−2 ln λ at each of ``values``; infinite outside the bounds."""
        inside = np.clip(values, self.likelihood.low[0], self.likelihood.high[0])
        statistic = self.conditional_fits(inside)[1] - self.minimum
        return np.where(inside == values, statistic, np.inf)

    def pieces(self, threshold: float) -> list[tuple[float, float]]:
        """The intervals in which −2 ln λ is at most ``threshold``."""
        allowed = np.concatenate([[False], self.statistic <= threshold, [False]])
        values = np.concatenate([self.values[:1], self.values, self.values[-1:]])
        changes = np.flatnonzero(allowed[:-1] != allowed[1:])
        inside = np.where(allowed[changes], values[changes], values[changes + 1])
        outside = np.where(allowed[changes], values[changes + 1], values[changes])
        for _ in range(20):
            middle = (inside + outside) / 2
            below = self.profile(middle) <= threshold
            inside = np.where(below, middle, inside)
            outside = np.where(below, outside, middle)
        return [(float(low), float(high)) for low, high in inside.reshape(-1, 2)]

    def _descend(self, points: np.ndarray, free: list[int]) -> tuple[np.ndarray, np.ndarray]:
        return self.likelihood.descend(points, self.likelihood.observed, free, TOLERANCE, MAX_STEPS)

    def _scan(self) -> tuple[np.ndarray, np.ndarray]:
        """The grid of the parameter of interest, widened as needed, and −2 ln L along it."""
        for widenings in range(MAX_WIDENINGS + 1):
            poi = self.likelihood.parameters[0]
            values = poi.grid
            _, scan = self.conditional_fits(values)
            ends = values[[0, -1]]
            is_open = (scan[[0, -1]] < scan.min() + OUT_OF_REACH) & ~np.isclose(ends, poi.bounds)
            if not is_open.any() or widenings == MAX_WIDENINGS:
                break
            span = ends + is_open * np.array([-0.5, 0.5]) * np.ptp(ends)
            self.likelihood = self.likelihood.with_poi(span=tuple(span))
        return values, scan

    def _bottoms(self, values: np.ndarray, scan: np.ndarray) -> np.ndarray:
        """The lowest point of each valley of the scan."""
        padded = np.concatenate([[np.inf], scan, [np.inf]])
        at = np.flatnonzero((scan < padded[:-2]) & (scan <= padded[2:]))
        rows = np.arange(len(at))
        low = values[np.maximum(at - 1, 0)]
        high = values[np.minimum(at + 1, len(values) - 1)]
        # A smooth minimum needs few zooms, since −2 ln L is quadratic there; a wall needs all.
        for _ in range(ZOOMS + 2):
            trials = np.linspace(low, high, 11, axis=1)
            depths = self.conditional_fits(trials.ravel())[1].reshape(trials.shape)
            best = depths.argmin(axis=1)
            left = np.maximum(best - 1, 0)
            right = np.minimum(best + 1, 10)
            low = trials[rows, left]
            high = trials[rows, right]
            rise = np.maximum(depths[rows, left], depths[rows, right]) - depths[rows, best]
            if rise.max() < 1e-4:
                break
        return trials[rows, best]
