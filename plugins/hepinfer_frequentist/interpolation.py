"""Where a p-value crosses a level, from toys that were tested at a few values, the nodes.

Positions are ln(distance from the origin of the search), and p is read as ln(−ln p). On these
axes a Gaussian tail is a line of slope 2 and a Poisson tail one of slope about 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hepinfer.numerics import Array
from hepinfer.toys import Batch

FRACTIONS = np.linspace(0, 1, 17)
"""The places between two nodes at which `between_nodes` gives the toys."""
# In ln(distance): a crossing is extrapolated at most a factor of 4 beyond the nodes.
MAX_EXTRAPOLATION = 1.4
# A noisy slope is held within these for extrapolation. Two close nodes may truly lie on a plateau
# of p, so they are allowed a flatter one.
MIN_SLOPE_CLOSE_NODES = 0.3
MIN_SLOPE_FAR_NODES = 0.7  # a little flatter than a Poisson tail
MAX_SLOPE = 5.0  # a steeper one would barely move the nodes
# A segment that is steeper than this, and so than a Gaussian tail, holds a step of p.
STEP_SLOPE = 3.0
# The error of a straight line, over the product of the crossing's distances from its two nodes.
CURVATURE = 0.15
# −ln p is held within these, so that p = 1 and p = 0 have finite logarithms of it.
MIN_DEPTH = 1e-6
MAX_DEPTH = 1e3  # far beyond any level
# Stands for ln 0 in sums, where −∞ would give NaN.
LOG_ZERO = -1e50


def signed_root(t: ArrayLike) -> Array:
    """√|t| with the sign of t, and finite.

    Parameters
    ----------
    t
        Signed values of −2 ln λ.
    """
    return np.sign(t) * np.sqrt(np.minimum(np.abs(t), 1e100))


def with_middle(values: Array) -> Array:
    """The values to which `between_nodes` needs toys weighted: two nodes, and halfway.

    Parameters
    ----------
    values
        The two nodes.
    """
    return np.append(values, values.mean())


def between_nodes(sample: Batch, observed: list[float]) -> Iterator[tuple[Array, Array, float]]:
    """Each toy at each of `FRACTIONS` of the way from one node to the other.

    Interpolating the toys rather than p shows the steps that whole counts make in p. Signed roots
    follow a line and log weights a parabola, both of which are exact for a Gaussian.

    Parameters
    ----------
    sample
        Toys tested at two nodes, and weighted to the values of `with_middle`.
    observed
        The data's statistic at the two nodes.

    Yields
    ------
    The toys' statistics, their log weights, and the data's statistic.
    """
    first_root, last_root = signed_root(np.vstack([sample["t"], observed])).T
    first, last, middle = np.maximum(sample["log_weight"][:, :3].T, LOG_ZERO)
    is_possible = first + last + middle > LOG_ZERO / 10
    bulge = np.where(is_possible, middle - (first + last) / 2, 0)
    for fraction in FRACTIONS:
        root = (1 - fraction) * first_root + fraction * last_root
        t = root * np.abs(root)
        log_weight = (1 - fraction) * first + fraction * last
        log_weight = log_weight + 4 * fraction * (1 - fraction) * bulge
        yield t[:-1], log_weight, t[-1]


class Interpolated(NamedTuple):
    """ln of each crossing's distance, and the error of interpolating it; by resampling."""

    position: Array
    bias: Array


def crossing_between_two(nodes: Array, log_p: Array, level: float, bound: float) -> Interpolated:
    """The crossing of one p-value that is known at `FRACTIONS` of the way between two nodes.

    Parameters
    ----------
    nodes
        The two distances.
    log_p
        Shape (resamplings, 1, `FRACTIONS`).
    level
        The p-value that is sought.
    bound
        The greatest distance that the crossing can have.
    """
    x = np.log(nodes[0] + FRACTIONS * (nodes[1] - nodes[0]))
    y = _log_depth(log_p)
    segment = _Segment.around(x, y, level)
    overall_slope = (y[..., -1] - y[..., 0]) / (x[-1] - x[0])
    position = segment.crossing(np.clip(overall_slope, MIN_SLOPE_CLOSE_NODES, MAX_SLOPE))
    position = _within_extrapolation(position, x, bound)
    bias = CURVATURE * np.abs((position - x[0]) * (position - x[-1]))
    # A step lies anywhere in its segment, with the standard deviation of a uniform distribution.
    is_step = segment.brackets & (segment.slope > STEP_SLOPE)
    step_error = np.where(is_step, (segment.right - segment.left) / math.sqrt(12), 0)
    return Interpolated(position, np.hypot(bias, step_error))


def crossings_among(nodes: Array, log_p: Array, level: float, bound: float) -> Interpolated:
    """The crossings of several p-values that are known at the nodes only.

    Parameters
    ----------
    nodes
        The distances, rising.
    log_p
        Shape (resamplings, p-values, nodes).
    level, bound
        As for `crossing_between_two`.
    """
    x = np.log(nodes)
    segment = _Segment.around(x, _log_depth(log_p), level)
    position = segment.crossing(np.clip(segment.slope, MIN_SLOPE_FAR_NODES, MAX_SLOPE))
    position = _within_extrapolation(position, x, bound)
    bias = CURVATURE * np.abs((position - segment.left) * (position - segment.right))
    return Interpolated(position, bias)


class _Segment(NamedTuple):
    """Two neighbouring places, ln(−ln p) at each, and that of the level."""

    left: Array
    right: Array
    left_depth: Array
    right_depth: Array
    target: float

    @classmethod
    def around(cls, x: Array, y: Array, level: float) -> _Segment:
        """The segment that starts at the outermost accepted place, or else the nearest one."""
        target = math.log(-math.log(level))
        last_accepted = np.max(np.where(y < target, np.arange(len(x)), 0), axis=-1)
        start = np.minimum(last_accepted, len(x) - 2)
        left_depth = np.take_along_axis(y, start[..., None], -1)[..., 0]
        right_depth = np.take_along_axis(y, start[..., None] + 1, -1)[..., 0]
        return cls(x[start], x[start + 1], left_depth, right_depth, target)

    @property
    def slope(self) -> Array:
        return (self.right_depth - self.left_depth) / (self.right - self.left)

    @property
    def brackets(self) -> Array:
        return (self.left_depth < self.target) & (self.right_depth >= self.target)

    def crossing(self, slope_outside: Array) -> Array:
        """Where the line meets the level. Beyond the segment it goes on with the given slope."""
        slope = np.where(self.brackets, self.slope, slope_outside)
        from_left = self.left + (self.target - self.left_depth) / slope
        from_right = self.right + (self.target - self.right_depth) / slope
        return np.where(self.right_depth < self.target, from_right, from_left)


def _log_depth(log_p: Array) -> Array:
    """ln(−ln p). A p of 0/0 has no toy in its tail, and counts as 0."""
    return np.log(np.clip(np.nan_to_num(-log_p, nan=MAX_DEPTH), MIN_DEPTH, MAX_DEPTH))


def _within_extrapolation(position: Array, x: Array, bound: float) -> Array:
    farthest = min(x[-1] + MAX_EXTRAPOLATION, math.log(bound))
    return np.clip(position, x[0] - MAX_EXTRAPOLATION, farthest)
