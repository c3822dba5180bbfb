"""Turns the walls, kinks and bounds at one point into the constraints of a step or projection."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.fitting.newton import Searches
from hepinfer.fitting.quadratic import Programme, Rows, add_row
from hepinfer.model.densities import NEGLIGIBLE_COUNT
from hepinfer.model.edges import Edges
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import allocating, inner, span

# Steps stop this many events short of a wall, so that rounding cannot carry them past it.
_WALL_MARGIN = 1e-11
# One step leaves a bin that has data at least this share of its rate, or else of its count.
_KEPT_SHARE = 0.1
# An impossible start is first brought at least this many events inside each wall.
_LEAST_ROOM = 0.01
# A curved wall recedes as a point nears it, so a projection aims this share further inside.
_OVERSHOOT = 0.02


class Point(NamedTuple):
    """The edges at one trial point, as in `Edges`, and its search's row of `Holding`."""

    rows: Rows
    gap: Array
    cost: Array
    events: Array
    wall: Array
    hold: Array
    metric: Array


@allocating
def add_walls_to_kinks(point: Point, edges: Edges, nearly_done: bool) -> bool:
    """Make the kinks' costs the Lagrangian's: a wall that holds the fit has corners at them too.

    The multipliers are the last step's. A cost that is too low would spoil the next step, so none
    is lowered until the search is ``nearly_done``. Returns whether the last step reached a kink
    at which such a wall has a corner.

    Parameters
    ----------
    point
        The edges at the trial point, whose costs are changed.
    edges
        The same edges, with their levers and groups.
    nearly_done
        Whether the multipliers of the last step foretell the next.
    """
    shared = np.zeros(len(point.gap))
    for i in range(len(point.gap)):
        if point.cost[i] < math.inf and point.hold[point.wall[i]] > 0.0:
            shared[edges.group[i]] += point.hold[point.wall[i]] * edges.share[0, i]
    reached = False
    for i in range(len(point.gap)):
        change = shared[edges.group[i]] - point.hold[point.wall[i]] * edges.lever[0, i]
        if point.cost[i] < math.inf and 0.0 < abs(change) < math.inf:
            if change > 0.0 or nearly_done:
                point.cost[i] += change
            reached |= point.hold[i] != (point.gap[i] < 0.0)
    return reached


@inner
def subtract_holds(point: Point, gradient: Array) -> None:
    """Turn the gradient into the Lagrangian's, which is smooth where the point passes a kink.

    Parameters
    ----------
    point
        The edges at the trial point.
    gradient
        The gradient of −ln L, which is changed.
    """
    for i in range(len(point.gap)):
        force = point.hold[i]
        if point.cost[i] < math.inf:
            force = (force - (point.gap[i] < 0.0)) * point.cost[i]
        if force != 0.0:
            add_row(point.rows, i, -force, gradient)


@inner
def metric_of_edges(point: Point, constraints: Array) -> None:
    """At an impossible point, weigh the parameters as if each wall were a measured rate.

    Parameters
    ----------
    point
        The edges, whose metric is filled.
    constraints
        The curvature that the auxiliary measurements give each parameter.
    """
    row_start, column, slope = point.rows
    for p in range(len(constraints)):
        point.metric[p] = constraints[p] if 0.0 < constraints[p] < math.inf else 0.0
    for i in range(len(point.gap)):
        if point.cost[i] == math.inf:
            variance = 1.0 + abs(point.gap[i]) + point.events[i]
            for e in span(row_start, i):
                point.metric[column[e]] += slope[e] ** 2 / variance
    for p in range(len(constraints)):
        if not 0.0 < point.metric[p] < math.inf:
            point.metric[p] = 1.0


@inner
def set_bounds(
    programme: Programme, search: Searches, x: Array, metric: Array, free: Array
) -> None:
    """The bounds of the ``free`` parameters as constraints of a move from ``x``.

    Parameters
    ----------
    programme
        The constraints of the step.
    search
        The searches, which know the bounds.
    x
        Where the move starts.
    metric
        The diagonal of the curvature.
    free
        Which parameters may move.
    """
    first = len(programme.slack) - 2 * len(x)
    for i in range(first, len(programme.slack)):
        p = (i - first) >> 1
        programme.slack[i] = search.high[p] - x[p] if (i - first) & 1 else x[p] - search.low[p]
        programme.scale[i] = 1.0 / math.sqrt(metric[p])
        programme.tolerance[i] = 1e-13 * programme.scale[i]
        if free[p] and programme.slack[i] < math.inf:
            programme.most[i] = math.inf


@inner
def set_edges(programme: Programme, point: Point, x: Array, free: Array) -> None:
    """The edges as constraints of a Newton step. A concave kink is none: it only helps.

    Parameters
    ----------
    programme
        The constraints of the step.
    point
        The edges at the trial point.
    x
        The trial point.
    free
        Which parameters may move.
    """
    row_start, column, slope = point.rows
    for i in range(len(point.gap)):
        gap = point.gap[i]
        cost = point.cost[i]
        count = point.events[i]
        variance = 0.0
        magnitude = 0.0
        for e in span(row_start, i):
            magnitude += abs(slope[e] * x[column[e]])
            if free[column[e]]:
                variance += slope[e] ** 2 / point.metric[column[e]]
        margin = _WALL_MARGIN + 1e-14 * magnitude
        programme.slack[i] = gap
        programme.scale[i] = math.sqrt(variance)
        programme.tolerance[i] = 0.1 * margin
        if not (0.0 < variance < math.inf and cost > 0.0):
            continue
        if cost < math.inf and gap < 0.0:
            programme.least[i] = -cost
        else:
            programme.most[i] = cost
        if cost == math.inf:
            aim = max(margin, count) if gap < 0.0 else min(max(margin, count), gap)
            programme.slack[i] -= aim if count < NEGLIGIBLE_COUNT else _KEPT_SHARE * aim


@inner
def aim_projection(
    programme: Programme, point: Point, restoring: bool, attempt: int, drifted: bool
) -> None:
    """Change the constraints of a step into those of the shortest way back to the edges.

    Parameters
    ----------
    programme
        The constraints of the step.
    point
        The edges at the trial point.
    restoring
        Whether the search has not yet found any possible point.
    attempt
        How often this trial point has been projected already.
    drifted
        Whether to return to the edges that held the last step, too.
    """
    for i in range(len(point.gap)):
        if programme.least[i] == programme.most[i]:
            continue
        gap = point.gap[i]
        hold = point.hold[i]
        is_wall = point.cost[i] == math.inf
        held = drifted and not restoring and hold > 0.0 and (is_wall or hold < 1.0)
        if is_wall and restoring:
            # Well inside at first; less so if the walls leave no room for that.
            room = max(_KEPT_SHARE * point.events[i], _LEAST_ROOM) * 0.5**attempt
            programme.slack[i] = gap - (min(room, gap) if gap > 0.0 else room)
        elif is_wall and gap < 0.0:
            programme.slack[i] += _OVERSHOOT * gap
        elif held:
            programme.least[i] = -math.inf
            programme.most[i] = math.inf
            if is_wall:
                programme.slack[i] = (1.0 - _OVERSHOOT) * max(
                    gap - 10.0 * programme.tolerance[i], 0.0
                )
        elif not is_wall:
            programme.least[i] = 0.0
            programme.most[i] = 0.0
