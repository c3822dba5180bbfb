"""The LHC's p-values by brute force: toys at the conditional fits, each fitted on the grid."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from minima.oracle import Oracle

TIE = 0.005  # toys this close to the observed statistic may be ties, within the fits' accuracy
TOLERANCE = 5e-4  # of a toy's −2 ln L
MAX_STEPS = 12
REACH = 6.0  # in σ: no toy's best fit is farther from the point that it was drawn at
CELL = 0.3  # in σ: one node is enough among those whose expected data are this close
TABLE_SIZE = 200_000  # toys × nodes at a time, which stays in the cache
FEWEST_IN_TAIL = 10  # toys behind a ratio or an importance-sampled tail, for its error to hold
PLAIN_UP_TO = 2.5  # q₀ above which toys are importance sampled
COMPONENTS = 30  # of that mixture
CANDIDATES = 1000  # nodes among which they are chosen


class Bracket(NamedTuple):
    """A p-value without and with its possible ties, and its Monte Carlo standard error."""

    low: float
    high: float
    error: float


class Tails:
    """The p-values of an oracle's observed data."""

    def __init__(self, oracle: Oracle, rng: np.random.Generator) -> None:
        self.oracle = oracle
        self.likelihood = oracle.likelihood
        self.rng = rng
        self.nodes, self.expected = self._possible_nodes(self.likelihood.parameters[0].grid)
        self.coordinates = self.likelihood.standardised(self.expected)
        self._fits: dict[float, tuple[np.ndarray, float]] = {}

    def two_sided(self, value: float, size: int) -> Bracket:
        """P(t ≥ observed | value) for t = −2 ln λ: the ordering of Feldman and Cousins."""
        point, observed = self.conditional_fit(value)
        if math.isinf(observed):
            return Bracket(0, 0, 0)
        toys, _ = self._draw(point[None], size)
        statistic, _ = self.fit_toys(toys, value, point[None])
        low, high = (float(tail.mean()) for tail in _tails(statistic, observed))
        return Bracket(low, high, math.sqrt((high * (1 - low) + 2 / size) / size))

    def cls(self, value: float, size: int) -> Bracket:
        """P(q̃ ≥ observed | value) / P(q̃ ≥ observed | 0), from the toys of both hypotheses."""
        point, observed = self.conditional_fit(value)
        if value <= self.oracle.best[0]:
            return Bracket(1, 1, 0)
        sources = np.array([point, self.conditional_fit(0.0)[0]])
        toys, weights = self._draw(sources, size)
        statistic, estimates = self.fit_toys(toys, value, sources)
        ratios = []
        errors = []
        for tail in _tails(np.where(estimates <= value, statistic, 0), observed):
            if tail.sum() < FEWEST_IN_TAIL:
                return Bracket(0, 1, 1)
            signal, background = weights[tail].T
            ratios.append(signal.sum() / background.sum())
            spread = np.linalg.norm(signal - ratios[-1] * background)
            errors.append(spread / background.sum())
        return Bracket(min(ratios), max(ratios), max(errors))

    def discovery(self, size: int) -> Bracket:
        """P(q₀ ≥ observed | 0). The parameter of interest must be bounded at 0."""
        null, observed = self.conditional_fit(0.0)
        if observed < PLAIN_UP_TO:
            return self.two_sided(0.0, size)
        sources = np.array([null, self.oracle.best, *self._nearest_excesses(null, observed)])
        toys, weights = self._draw(sources, size)
        statistic, _ = self.fit_toys(toys, 0.0, sources)
        strict, tied = (weights[:, 0] * tail for tail in _tails(statistic, observed))
        if np.count_nonzero(tied) < FEWEST_IN_TAIL:
            return Bracket(0, 1, 1)
        return Bracket(strict.mean(), tied.mean(), tied.std() / math.sqrt(len(toys)))

    def conditional_fit(self, value: float) -> tuple[np.ndarray, float]:
        """The fit to the observed data at ``value``, and its −2 ln λ."""
        if value not in self._fits:
            (point,), (depth,) = self.oracle.conditional_fits(np.array([value]))
            self._fits[value] = (point, depth - self.oracle.minimum)
        return self._fits[value]

    def fit_toys(
        self, toys: np.ndarray, value: float, sources: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """−2 ln λ(value) and the estimate of each of the toys drawn at ``sources``."""
        likelihood = self.likelihood
        _, held = self._fit(toys, *self._possible_nodes(np.array([value])), self.oracle.nuisances)
        near = self._near(sources)
        nodes = np.concatenate([self.nodes[near], sources])
        points, free = self._fit(toys, nodes, likelihood.expected(nodes), likelihood.movable)
        return np.maximum(held - free, 0), points[:, 0]

    def _possible_nodes(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nodes = self.oracle.nodes(values)
        expected = self.likelihood.expected(nodes)
        possible = self.likelihood.possible(expected)
        return nodes[possible], expected[possible]

    def _distances(self, points: np.ndarray) -> np.ndarray:
        """The squared distance in σ from each node to the nearest of ``points``."""
        centres = self.likelihood.standardised(self.likelihood.expected(points))
        cross = (centres**2).sum(axis=1)[:, None] - 2 * centres @ self.coordinates.T
        return cross.min(axis=0) + np.einsum("nb,nb->n", self.coordinates, self.coordinates)

    def _near(self, sources: np.ndarray) -> np.ndarray:
        """The nodes that can be the best for a toy of ``sources``, one in each cell."""
        near = np.flatnonzero(self._distances(sources) < REACH**2)
        cells = np.round(self.coordinates[near] / CELL)
        labels = cells @ np.sqrt(np.arange(cells.shape[1]) + np.pi)
        return near[np.unique(labels, return_index=True)[1]]

    def _fit(
        self, toys: np.ndarray, nodes: np.ndarray, expected: np.ndarray, free: list[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each toy's best node, refined."""
        table = np.vstack(self.likelihood.natural(expected))
        rows = np.column_stack([toys, np.ones(len(toys))])
        blocks = np.array_split(rows, 1 + len(toys) * len(nodes) // TABLE_SIZE)
        best = np.concatenate([(block @ table).argmin(axis=1) for block in blocks])
        return self.likelihood.descend(nodes[best], toys, free, TOLERANCE, MAX_STEPS)

    def _draw(self, sources: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Toys from an equal mixture of ``sources``, and the weights that make them each one's."""
        points = np.repeat(sources, math.ceil(size / len(sources)), axis=0)
        toys = self.likelihood.simulate(points, self.rng)
        slopes, offsets = self.likelihood.natural(self.likelihood.expected(sources))
        twice_nll = toys @ slopes + offsets
        density = np.exp(-(twice_nll - twice_nll.min(axis=1, keepdims=True)) / 2)
        return toys, density / density.mean(axis=1, keepdims=True)

    def _nearest_excesses(self, null: np.ndarray, observed: float) -> np.ndarray:
        """Nodes whose Asimov data have about the observed q₀, drawn by their nearness to ``null``.

        They lie in every direction in which a fluctuation can reach the tail.
        """
        likelihood = self.likelihood
        distances = likelihood.twice_nll(
            np.broadcast_to(null, self.nodes.shape), self.expected
        ) - likelihood.twice_nll(self.nodes, self.expected)
        least = (math.sqrt(observed) - 0.5) ** 2
        shell = np.flatnonzero((distances > least) & (distances < observed + 12))
        shell = self.rng.permutation(shell)[:CANDIDATES]
        asimov = self.expected[shell]
        _, held = self._fit(asimov, *self._possible_nodes(np.zeros(1)), self.oracle.nuisances)
        shell = shell[held - likelihood.twice_nll(self.nodes[shell], asimov) > least]
        if not shell.size:
            return np.repeat(self.oracle.best[None], COMPONENTS, axis=0)
        odds = np.exp(-(distances[shell] - least) / 2)
        return self.nodes[self.rng.choice(shell, COMPONENTS, p=odds / odds.sum())]


def _tails(statistic: np.ndarray, observed: float) -> tuple[np.ndarray, np.ndarray]:
    """The toys that are surely in the tail, and those that may be."""
    if observed < 1e-9:  # no statistic is below 0
        return np.ones(len(statistic), dtype=bool), np.ones(len(statistic), dtype=bool)
    return statistic > observed + TIE, statistic >= observed - TIE
