"""Finds where a p-value from toys falls to a level, with toys only near that place.

Each round tests the same toys at a few distances from the origin, and interpolates ln(−ln p)
in ln(distance), in which both Poisson and Gaussian tails are nearly straight. The next round
moves the tested distances to the crossing, narrows them, and takes as many toys as it needs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hepinfer.arrays import Array
from hepinfer.errors import NoAnswerError

Sample = dict[str, Array]

MAX_TOYS = 2_000_000
GROUPS = 256
_WIDEST, _ROUNDS = 0.15, 60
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
        ``log_p(distances, sample)`` has shape (`RESAMPLINGS`, crossings, distances).
    tolerance
        The errors wanted for given crossings.
    reach
        The distance to a bound, which no crossing passes.
    """

    name: str
    draw: Callable[[Array, int], Sample]
    log_p: Callable[[Array, Sample], Array]
    level: float
    tolerance: Callable[[Array], Array]
    reach: float = math.inf
    most: int = MAX_TOYS

    def solve(self, guesses: Array, size: int) -> Crossings:
        """The crossings, from rough ``guesses`` and a first round of ``size`` toys."""
        found, spread, settled = np.minimum(guesses, self.reach), _WIDEST, False
        sample: Sample = {}
        for _ in range(_ROUNDS):
            if not sample:
                nodes = self._nodes(found, spread)
                sample = self.draw(nodes, size)
            found, noise, bias, outside = self._interpolate(nodes, sample)
            wanted = self.tolerance(found) / found
            errors = np.hypot(noise, bias + 1e-9)
            needed = min(self.most, math.ceil(1.1 * size * np.max(errors / wanted) ** 2))
            precise = bool(np.all(errors <= wanted))
            # Several crossings are each other's nodes, and need no narrowing.
            lone = len(found) == 1
            if outside > (spread / 2 if lone else 2 * _WIDEST):
                spread, sample = min(2 * spread, _WIDEST), {}
            elif np.any(bias > np.maximum(noise, wanted) / 2) and spread > 1e-4:
                spread, sample = spread / 2, {}
            elif not settled or (lone and needed > 4 * size):
                spread = float(np.clip(2.5 * noise.max(), min(wanted.min(), 0.02), _WIDEST))
                growth = 8 if lone else 2
                size, sample, settled = int(np.clip(needed / 2, size, growth * size)), {}, True
            elif precise or size >= self.most:
                return Crossings(found, errors * found, precise, nodes, sample)
            else:
                more = self.draw(nodes, int(np.clip(needed - size, size / 8, size)))
                sample = {name: np.concatenate([sample[name], more[name]]) for name in sample}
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
        top = min(apart[0] * math.exp(spread), self.reach)
        return np.array([top * math.exp(-2 * spread), top])

    def _interpolate(self, nodes: Array, sample: Sample) -> tuple[Array, Array, Array, float]:
        """Crossings; their relative noise and interpolation error; how far one is off the nodes."""
        x, target = np.log(nodes), math.log(-math.log(self.level))
        y = np.log(np.clip(np.nan_to_num(-self.log_p(nodes, sample), nan=1e3), 1e-6, 1e3))
        # The outermost node that is not excluded starts the segment.
        i = np.clip(np.max(np.where(y < target, np.arange(len(x)), 0), axis=-1), 0, len(x) - 2)
        near, far = (np.take_along_axis(y, j[..., None], -1)[..., 0] for j in (i, i + 1))
        width = x[i + 1] - x[i]
        slope = (far - near) / width
        between = (near < target) & (far >= target)
        usable = np.where(between, slope, np.clip(slope, 0.7, 5.0))
        root = np.where(
            far < target, x[i + 1] + (target - far) / usable, x[i] + (target - near) / usable
        )
        root = np.clip(root, x[0] - 1.4, min(x[-1] + 1.4, math.log(self.reach)))
        bias = 0.15 * np.abs((root - x[i]) * (root - x[i + 1]))
        if y.shape[1] == 1:  # discrete data make steps, which can be anywhere between the nodes
            bias = np.where(between & (slope > 3), width / math.sqrt(12), bias)
        outside = max(x[0] - root[0].min(), root[0].max() - x[-1])
        return np.exp(root[0]), np.std(root[1:], axis=0, ddof=1), bias[0], outside


def resampled_log_sum(log_weight: Array, inside: Array) -> Array:
    """ln of the summed weights ``inside``, for each of `RESAMPLINGS`."""
    rows = np.flatnonzero(inside & np.isfinite(log_weight))
    top = log_weight[rows].max(initial=-1e300)
    sums = np.bincount(rows % GROUPS, np.exp(log_weight[rows] - top), GROUPS)
    with np.errstate(divide="ignore"):
        return np.log(RESAMPLINGS @ sums) + top


def imprecise(*found: Crossings) -> tuple[str, ...]:
    """A note if the toys ran out first."""
    if all(crossings.precise for crossings in found):
        return ()
    return (f"The toys stopped at their limit of {MAX_TOYS:,} before reaching the precision.",)
