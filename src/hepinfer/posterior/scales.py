"""Fits the unbounded coordinates of a `Space` to its posterior.

The map has one scale for each parameter: the distance from a bound within which it is
logarithmic. That scale should follow the posterior's width at a mode, while the mode and its
width depend a little on the map. So they are found in turn until they agree.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.posterior.laplace import root_of_inverse

if TYPE_CHECKING:
    from hepinfer.posterior.space import Space

# Any scale gives exact answers, and a good one only speeds them. So rounds are few, and end when
# no width changes by more than this, in its logarithm.
_MAX_ROUNDS = 8
# A factor of 1.5.
_SETTLED = 0.4
# In widths: the first point moves this far off a bound, which lies at infinity in ``u``.
_BOUND_MARGIN = 1 / 8
# Shares of that move to try in turn, since a wall may lie in the way.
_MOVE_SHARES = (1.0, 1e-3, 1e-9)
# In widths: the scale for a mode far from the bounds, which keeps the map linear over the bulk,
# and for one within two widths of a bound, which smooths that edge.
_SCALE_RANGE = (0.3, 2)
# A floating mass may peak anywhere, so its map is linear in all but this many-th of its range.
_FLOATING_PARTS = 30
# A uniform distribution has a width of 0.29 of its range, so a wider one overrates the posterior.
_WIDTHS_IN_RANGE = 3
# The most by which a width shrinks in one round, lest one spike of curvature collapse the map.
_MAX_SHRINKAGE = 1e-3
# A prior's decades are followed over this many doublings of the distance, 18 decades.
_DOUBLINGS = 60
# In ln probability per doubling: they end where that has fallen to 2% of its peak.
_DECADES_FALL = 4
# A Gaussian falls that far within this many doublings of its width.
_GAUSSIAN_DOUBLINGS = 3


def settle(space: Space, x: Array, widths: Array) -> None:
    """Set the ``scale``, ``centre`` and ``widths`` of a space.

    Parameters
    ----------
    space
        One that lacks them so far.
    x
        A full point at which the density is positive.
    widths
        A first guess of each free parameter's standard deviation.
    """
    span = space.high - space.low
    widest = span / _WIDTHS_IN_RANGE
    space.widths = widths
    x = _moved_off_bounds(space, x)
    for _ in range(_MAX_ROUNDS):
        least_scale = _end_of_decades(space, x)
        space.scale = np.maximum(_scale_at(space, x), least_scale)
        space.scale[space.floating] = span[space.floating] / _FLOATING_PARTS

        u, _, precision = space.modes(start=space.from_model(x))
        mode = space.warp(u)
        space.centre = u[0]
        x = mode.x[0]

        deviations = np.linalg.norm(root_of_inverse(precision)[0], axis=1) * mode.slope[0]
        before = space.widths
        space.widths = np.clip(deviations, _MAX_SHRINKAGE * before, widest)
        if np.all(np.abs(np.log(space.widths / before)) < _SETTLED):
            break
    space.widths = np.clip(least_scale / max(_SCALE_RANGE), space.widths, widest)


def _moved_off_bounds(space: Space, x: Array) -> Array:
    values = x[space.free]
    margin = space.widths * _BOUND_MARGIN
    inside = np.clip(values, space.low + margin, space.high - margin)
    moved = x.copy()
    for share in _MOVE_SHARES:
        moved[space.free] = values + share * (inside - values)
        if np.isfinite(space.posterior.log_density(moved)[0]):
            break
    return moved


def _scale_at(space: Space, x: Array) -> Array:
    """The scales for a mode at ``x``, which fall with the square of its distance from a bound."""
    values = x[space.free]
    room = np.minimum(values - space.low, space.high - values) / space.widths
    return space.widths * np.clip(8 / np.clip(room, 1, 100) ** 2, *_SCALE_RANGE)


def _end_of_decades(space: Space, x: Array) -> Array:
    """For a prior that spreads over decades above a bound, the distance at which that ends.

    The map is logarithmic below its scale, so that scale must reach the last of them. The
    curvature at the mode tells nothing of it. For other parameters this is 0.
    """
    posterior = space.posterior
    ends = np.zeros(len(space.names))
    for i, name in enumerate(space.names):
        is_near_bound = x[space.free[i]] - space.low[i] < 2 * space.widths[i]
        if name not in posterior.prior.original or not is_near_bound:
            continue
        distances = space.widths[i] * 2.0 ** np.arange(_DOUBLINGS)
        points = np.tile(x, (_DOUBLINGS, 1))
        points[:, space.free[i]] = space.low[i] + distances
        log_masses = posterior.log_density(points) + np.log(distances)
        fallen = np.argmax(log_masses < np.maximum.accumulate(log_masses) - _DECADES_FALL)
        if fallen > _GAUSSIAN_DOUBLINGS:
            ends[i] = distances[fallen - _GAUSSIAN_DOUBLINGS]
    return ends
