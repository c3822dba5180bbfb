"""Finds where a p-value from toys falls to a level, with toys only near that place.

Each round fits the same toys at a few distances from the origin, the nodes. For one crossing
there are two, and each toy is interpolated between them, which shows the steps that whole counts
make in p. Several crossings are each other's nodes, and ln(−ln p) is interpolated in
ln(distance), in which both Poisson and Gaussian tails are nearly straight. Toys are added until
the crossings are precise, and are drawn anew only if the nodes must move.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.numerics.arrays import Array

Sample = dict[str, Array]

MAX_TOYS = 2_000_000
GROUPS = 256
# The end of a piece that is barely accepted is put at this share of its first guess, at least.
NEAREST_END = 0.25
# A p-value is above or below a level if it is so many errors away. Otherwise it is measured to this
# share of the level, and gets the benefit of one error.
DECISIVE_ERRORS = 3.5
UNDECIDED_PRECISION = 0.015
_ROUNDS = 80
# In ln(distance): half the gap between two nodes, and the longest move of a round.
_WIDEST = 0.15
_FARTHEST = 1.4
_SHARES = np.linspace(0, 1, 17)
# Rows that count each group of toys twice or not at all vary as much as a new sample would.
RESAMPLINGS = 2.0 * np.random.default_rng(0).integers(2, size=(61, GROUPS))
RESAMPLINGS[0] = 1  # the sample itself


@dataclass(frozen=True)
class Crossings:
    """Distances from the origin and their errors, with the last round's ``nodes`` and toys."""

    distances: Array
    errors: Array
    precise: bool
    nodes: Array
    sample: Sample


@dataclass(frozen=True)
class Inversion:
    """One search for the crossings of one or more p-values.

    Attributes
    ----------
    draw
        ``draw(distances, size)`` gives toys, each array with the toys on its first axis.
    log_p
        ``log_p(distances, sample)`` has shape (`RESAMPLINGS`, crossings, places). The places are
        those of `between` for one crossing, and the distances for several.
    tolerance
        The errors wanted for given crossings.
    observed
        The data's statistic at a distance; needed for one crossing.
    reach
        The distance to a bound, which no crossing passes.
    nearest
        A crossing within this distance is followed no further, and is its own error.
    """

    name: str
    draw: Callable[[Array, int], Sample]
    log_p: Callable[[Array, Sample], Array]
    level: float
    tolerance: Callable[[Array], Array]
    observed: Callable[[float], float] | None = None
    reach: float = math.inf
    most: int = MAX_TOYS
    nearest: float = 0.0

    def solve(self, guesses: Array, size: int) -> Crossings:
        """The crossings, from rough ``guesses`` and a first round of ``size`` toys."""
        found = np.minimum(guesses, self.reach)
        spread = _WIDEST
        move = math.inf
        lone = len(found) == 1
        farthest = _FARTHEST
        placed = False
        sample: Sample = {}
        for _ in range(_ROUNDS):
            if not sample:
                nodes = self._nodes(found, spread)
                sample = self.draw(nodes, size)
            x = np.log(nodes)
            roots, noise, bias = self._interpolate(nodes, sample)
            found = np.exp(roots)
            errors = np.hypot(noise, bias + 1e-9)
            is_short = (nodes[0] < self.nearest) & (found < self.nearest)
            if is_short.any():
                roots = np.where(is_short, x[0], roots)
                found = np.exp(roots)
                errors = np.where(is_short, 0.0, errors)
            wanted = self.tolerance(found) / found
            needed = min(self.most, math.ceil(1.1 * size * np.max(errors / wanted) ** 2))
            precise = bool(np.all(errors <= wanted))
            outside = roots - np.clip(roots, x[0], x[-1])
            if lone:
                fitting = min(_WIDEST, max(8 * wanted[0], 3 * noise[0]))
                room = min(roots[0] - x[0], x[1] - roots[0] if nodes[1] < self.reach else math.inf)
                misplaced = needed > 2 * size and (spread > 1.5 * fitting or room < noise[0])
            else:
                gaps = np.abs(roots[:, None] - x).min(axis=1)
                fitting = spread
                misplaced = not placed and np.any(gaps > 3 * wanted)
            if lone and size >= self.most / 2 and abs(outside[0]) < 2 * noise[0] and not precise:
                return Crossings(found, errors * found, False, nodes, sample)  # p is flat here
            if lone and is_short[0]:
                return Crossings(found, found, True, nodes, sample)
            if np.abs(outside).max() > ((x[1] - x[0]) / 16 if lone else 2 * _WIDEST):
                if lone:  # a step in p throws the search back and forth, so each turn damps it
                    farthest = abs(move) / 2 if move * outside[0] < 0 else 1.2 * farthest
                    move = np.clip(outside[0], -farthest, farthest)
                    found = np.exp(roots - outside + move)
                spread = min(2 * spread, _WIDEST)
                sample = {}
            elif np.any(bias > np.maximum(noise, wanted) / 2) and spread > 1e-4:
                spread = spread / 2
                sample = {}
            elif misplaced:
                size = int(np.clip(needed / 2, size, (8 if lone else 2) * size))
                spread = fitting
                sample = {}
                placed = True
            elif precise or size >= self.most:
                return Crossings(
                    found, np.where(is_short, 1.0, errors) * found, precise, nodes, sample
                )
            else:
                more = self.draw(nodes, int(np.clip(needed - size, size / 8, 2 * size)))
                sample = _joined(sample, more)
                size = len(sample["t"])
        raise NoAnswerError(
            f"The toys do not bound {self.name!r}: their p-value never settles at the level asked "
            "for. Check that no free factor or systematic can cancel the signal."
        )

    def _nodes(self, found: Array, spread: float) -> Array:
        ordered = np.sort(found)
        apart = [ordered[0]]
        for distance in ordered[1:]:
            if distance > apart[-1] * math.exp(_WIDEST / 2):
                apart.append(distance)
        if len(apart) > 1:
            return np.array(apart)
        while True:
            top = min(apart[0] * math.exp(spread), self.reach)
            nodes = np.array([top * math.exp(-2 * spread), top])
            if self.observed is None or spread < 1e-4:
                return nodes
            # Toys are interpolated only where their roots are straight. Most follow the data's,
            # and the statistic of those that fit to the bound is linear.
            t = [(self.observed(d), self.reach - d) for d in with_middle(nodes)]
            (low, high, middle) = _root(t)
            wanted = self.tolerance(found)[0] / found[0]
            if np.all(
                abs(low + high - 2 * middle) * spread <= abs(high - low) * min(wanted / 3, 0.05)
            ):
                return nodes
            spread /= 2

    def crossings(self, nodes: Array, log_p: Array) -> Array:
        """The crossings of the first resampling in ``log_p``."""
        return np.exp(self._log_crossings(nodes, log_p)[0][0])

    def _interpolate(self, nodes: Array, sample: Sample) -> tuple[Array, Array, Array]:
        """ln of the crossings, with their noise and their error from interpolation."""
        root, bias = self._log_crossings(nodes, self.log_p(nodes, sample))
        return root[0], np.std(root[1:], axis=0, ddof=1), bias[0]

    def _log_crossings(self, nodes: Array, log_p: Array) -> tuple[Array, Array]:
        """For each resampling, ln of the crossings and their error from interpolation."""
        y = np.log(np.clip(np.nan_to_num(-log_p, nan=1e3), 1e-6, 1e3))
        lone = y.shape[1] == 1
        target = math.log(-math.log(self.level))
        x = np.log(nodes[0] + _SHARES * (nodes[1] - nodes[0]) if lone else nodes)
        # The outermost place that is not excluded starts the segment.
        i = np.clip(np.max(np.where(y < target, np.arange(len(x)), 0), axis=-1), 0, len(x) - 2)
        near, far = (np.take_along_axis(y, j[..., None], -1)[..., 0] for j in (i, i + 1))
        width = x[i + 1] - x[i]
        slope = (far - near) / width
        inside = (near < target) & (far >= target)
        onwards = (y[..., -1] - y[..., 0]) / (x[-1] - x[0]) if lone else slope
        usable = np.where(inside, slope, np.clip(onwards, 0.3 if lone else 0.7, 5.0))
        root = np.where(
            far < target, x[i + 1] + (target - far) / usable, x[i] + (target - near) / usable
        )
        root = np.clip(root, x[0] - _FARTHEST, min(x[-1] + _FARTHEST, math.log(self.reach)))
        left, right = (x[0], x[-1]) if lone else (x[i], x[i + 1])
        bias = 0.15 * np.abs((root - left) * (root - right))
        if lone:  # a step can be anywhere in its segment
            bias = np.hypot(bias, np.where(inside & (slope > 3), width / math.sqrt(12), 0))
        return root, bias


def is_above(
    level: float, draw: Callable[[int], Sample], log_p: Callable[[Sample], Array], size: int
) -> Array:
    """Whether each of some p-values is above ``level``, from as many toys as that takes.

    Parameters
    ----------
    draw
        Gives that many toys.
    log_p
        Has shape (`RESAMPLINGS`, p-values).
    size
        The toys of the first round.
    """
    sample = draw(size)
    while True:
        ratios = np.exp(np.minimum(np.nan_to_num(log_p(sample), nan=-np.inf), 0)) / level
        errors = ratios[1:].std(axis=0, ddof=1)
        is_near = np.abs(ratios[0] - 1) < DECISIVE_ERRORS * errors
        count = len(sample["t"])
        if not np.any(is_near & (errors > UNDECIDED_PRECISION)) or count >= MAX_TOYS / 4:
            return ratios[0] > 1 - is_near * errors
        sample = _joined(sample, draw(2 * count))


def _joined(first: Sample, second: Sample) -> Sample:
    return {name: np.concatenate([first[name], second[name]]) for name in first}


def with_middle(values: Array) -> Array:
    """Two nodes and the value halfway, to all of which `between` needs the toys weighted."""
    return np.append(values, values.mean())


def between(sample: Sample, observed: list[float]) -> Iterator[tuple[Array, Array, float]]:
    """The toys' statistics and log weights, and the data's statistic, from one node to the other.

    Roots are interpolated along a line, and log weights along a parabola.
    """
    roots = _root(np.vstack([sample["t"], observed])).T
    first, last, middle = np.maximum(sample["log_weight"][:, :3].T, -1e50)
    bulge = np.where(first + last + middle > -1e49, middle - (first + last) / 2, 0)
    for share in _SHARES:
        root = (1 - share) * roots[0] + share * roots[1]
        t = root * np.abs(root)
        yield t[:-1], (1 - share) * first + share * last + 4 * share * (1 - share) * bulge, t[-1]


def _root(t: Any) -> Array:
    return np.sign(t) * np.sqrt(np.minimum(np.abs(t), 1e100))


def resampled_log_sum(log_weight: Array, inside: Array) -> Array:
    """ln of the summed weights ``inside``, for each of `RESAMPLINGS`."""
    rows = np.flatnonzero(inside & np.isfinite(log_weight))
    top = log_weight[rows].max(initial=-1e300)
    sums = np.bincount(rows % GROUPS, np.exp(log_weight[rows] - top), GROUPS)
    with np.errstate(divide="ignore"):
        return np.log(RESAMPLINGS @ sums) + top


def imprecise(*found: Crossings) -> tuple[str, ...]:
    """A note if the toys ran out first."""
    sizes = [len(crossings.sample["t"]) for crossings in found if not crossings.precise]
    if not sizes:
        return ()
    return (f"The toys stopped at {max(sizes):,} before reaching the precision.",)
