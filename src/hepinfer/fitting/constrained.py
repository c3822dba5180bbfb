"""Newton steps that treat walls and kinks as constraints: sequential quadratic programming.

Fits come here when plain steps meet an edge, so most models never compile this. A trial point
that is impossible, or that a curved edge has spoilt, is projected back before its step is
shortened: the second-order correction of Nocedal and Wright, Numerical Optimization, 15.6.
The same projection makes an impossible start possible.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.fitting.edge_constraints import (
    Point,
    add_walls_to_kinks,
    aim_projection,
    metric_of_edges,
    set_bounds,
    set_edges,
    subtract_holds,
)
from hepinfer.fitting.linear import Curvature, Factorisation, data_diagonal, dot
from hepinfer.fitting.newton import (
    MEMORY,
    Searches,
    acceptable,
    direction,
    hold_on_bounds,
    judge,
    move,
    must_renew,
    remember,
    shorten,
)
from hepinfer.fitting.quadratic import (
    Programme,
    add_row,
    most_violated,
    new_programme,
    refine,
    satisfy,
)
from hepinfer.model.densities import NEGLIGIBLE_COUNT
from hepinfer.model.edges import Edges
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import allocating, copy

# Projections of one trial point before its step is shortened, which always helps in the end.
_CORRECTIONS = 4
# Projections of an impossible start, which has no step to shorten. Each asks for half the room.
_RESTORATIONS = 30
# A wall's multiplier that changes by less than this, per event, has settled.
_SETTLED = 1e-3
# Only this near the minimum, in −ln L, do the last multipliers foretell the next.
_NEARLY_DONE = 1e-4


class Holding(NamedTuple):
    """What each search that is under way knows of the edges, beside its `Searches`."""

    # For a wall, its multiplier. For a kink, how far the step counts on its negative side, from
    # 0 to 1; between the two, the step ends on the kink.
    hold: Array
    metric: Array  # the diagonal of the curvature, in which projections are shortest
    promise: Array  # the gain of the whole step, to first order
    projections: Array  # of the present trial point


def nothing_held(search: Searches, edges: Edges) -> Holding:
    """The state of searches that have not met an edge yet.

    Parameters
    ----------
    search
        The searches.
    edges
        The model's edges, of which only the number matters.
    """
    slots, _, size = search.moves.shape
    return Holding(
        hold=np.zeros((slots, len(edges.row_start) - 1)),
        metric=np.zeros((slots, size)),
        promise=np.zeros(len(search.x)),
        projections=np.zeros(len(search.x), np.int64),
    )


@allocating
def advance_among_edges(
    search: Searches,
    holding: Holding,
    k: int,
    value: float,
    gradient: Array,
    h: Curvature,
    factor: Factorisation,
    edges: Edges,
) -> None:
    """Accept, project or shorten the step of search ``k``, given the edges at its trial point.

    Parameters
    ----------
    search, holding
        All searches, and what they know of the edges.
    k
        The one in question.
    value, gradient, h
        −ln L at its trial point, with the gradient and curvature.
    factor
        The factor of the curvature, which may be renewed.
    edges
        The edges at that one point.
    """
    slot = k % len(holding.hold)
    rows = (edges.row_start, edges.column, edges.slope[0])
    point = Point(
        rows,
        edges.gap[0],
        edges.cost[0],
        edges.events[0],
        edges.wall,
        holding.hold[slot],
        holding.metric[slot],
    )
    nearly_done = search.distance[k] < _NEARLY_DONE
    in_corner = search.value[k] < math.inf and add_walls_to_kinks(point, edges, nearly_done)
    x = search.x[k]
    trial = search.trial[k]
    step = search.step[k]
    before = search.value[k]
    length = search.length[k]
    promised = length * holding.promise[k]
    accepted = acceptable(value, before, promised)
    restoring = before == math.inf
    free = search.free.copy()
    renew = False
    if accepted:
        renew = must_renew(h, factor, value, before, promised, length)
        _accept(search, k, gradient, h, point, free)
        search.value[k] = value
        if in_corner:  # the wall's slope has jumped, which the updates would take for curvature
            search.remembered[k] = 0
    elif restoring:
        metric_of_edges(point, h.diagonal)
    # A step that gained too little may have drifted off its edges: a whole one if they are curved,
    # and one of any length if a wall has a corner on the way.
    drifted = length == 1.0 or (in_corner and value < math.inf)
    if restoring:
        allowed = _RESTORATIONS
    elif value == math.inf:
        allowed = _CORRECTIONS
    else:
        allowed = int(drifted)
    if accepted or holding.projections[k] < allowed:
        programme = new_programme(len(point.gap), len(x))
        set_bounds(programme, search, trial, point.metric, free)
        set_edges(programme, point, trial, free)
        if not accepted:
            aim_projection(programme, point, restoring, holding.projections[k], drifted)
        found, solved = _solve(
            programme, point, search, k, gradient, h, factor, free, renew, accepted
        )
        if accepted:
            copy(found, step)
            _conclude(search, holding, k, programme, point, gradient, h, solved, value >= before)
        elif 0.0 < dot(found, found) < math.inf:
            holding.projections[k] += 1
            move(search, trial, found, 1.0, trial)
            return
    if not accepted:
        shorten(search, k, value, promised)
    holding.projections[k] = 0
    move(search, x, step, search.length[k], trial)


@allocating
def _accept(
    search: Searches, k: int, gradient: Array, h: Curvature, point: Point, free: Array
) -> None:
    """Move to the trial point, and take from ``free`` the parameters that press on a bound."""
    if search.value[k] == math.inf:
        point.hold.fill(0.0)
        for i in range(len(point.gap)):
            point.hold[i] = point.gap[i] < 0.0
    lagrangian = gradient.copy()
    subtract_holds(point, lagrangian)
    remember(search, k, lagrangian)
    copy(search.trial[k], search.x[k])
    search.length[k] = 1.0
    hold_on_bounds(search, k, lagrangian, free)
    stiffness = data_diagonal(h)
    for p in range(len(free)):
        total = abs(stiffness[p]) + h.diagonal[p]
        point.metric[p] = total if 0.0 < total < math.inf else 1.0


@allocating
def _solve(
    programme: Programme,
    point: Point,
    search: Searches,
    k: int,
    gradient: Array,
    h: Curvature,
    factor: Factorisation,
    free: Array,
    renew: bool,
    is_step: bool,
) -> tuple[Array, bool]:
    """The Newton step, or else the projection, and whether it meets all the constraints."""
    step = np.zeros(len(free))
    right = gradient.copy()
    new = -1
    for _ in range(100 + 2 * len(programme.slack)):
        if is_step:
            response = direction(search, k, right, h, factor, free, renew and new < 0)
        else:
            response = np.zeros(len(free))
            for p in range(len(free)):
                if free[p] and new >= 0:
                    response[p] = -right[p] / point.metric[p]
        if new < 0:
            step = response
        else:
            satisfy(programme, point.rows, new, response, step)
            refine(programme, point.rows, step)
        new = most_violated(programme, point.rows, step)
        if new < 0:
            break
        right.fill(0.0)
        add_row(point.rows, new, -1.0, right)
    first = len(point.gap)
    for i in range(first, len(programme.slack)):  # land on bounds exactly
        if programme.is_active[i]:
            step[(i - first) >> 1] = programme.slack[i] if (i - first) & 1 else -programme.slack[i]
    return step, new < 0


@allocating
def _conclude(
    search: Searches,
    holding: Holding,
    k: int,
    programme: Programme,
    point: Point,
    gradient: Array,
    h: Curvature,
    solved: bool,
    no_gain: bool,
) -> None:
    """Keep the multipliers of the new step, and stop if it has nothing to gain."""
    x = search.x[k]
    step = search.step[k]
    lagrangian = gradient.copy()
    to_edges = 0.0  # the gain of going as far as the edges
    for i in range(len(programme.slack)):
        if programme.multiplier[i] != 0.0:
            add_row(point.rows, i, -programme.multiplier[i], lagrangian)
            to_edges += programme.multiplier[i] * programme.slack[i]
    along_edges = 0.0
    for p in range(len(x)):
        if step[p] != 0.0:
            along_edges -= 0.5 * lagrangian[p] * step[p]
    for i in range(len(point.gap)):  # the cost of a kink rests on the last multiplier of its wall
        wall = point.wall[i]
        if wall != i and programme.is_active[i] and point.events[wall] < NEGLIGIBLE_COUNT:
            relief = point.hold[wall] if search.distance[k] < _NEARLY_DONE else 0.0
            solved &= programme.multiplier[wall] < relief + _SETTLED
    for i in range(len(point.gap)):
        multiplier = programme.multiplier[i]
        cost = point.cost[i]
        if cost < math.inf:
            point.hold[i] = (point.gap[i] < 0.0) + (multiplier / cost if cost > 0.0 else 0.0)
        else:
            point.hold[i] = multiplier if point.events[i] < NEGLIGIBLE_COUNT else 0.0
    last = search.changes[k % len(search.changes), MEMORY]
    copy(gradient, last)
    subtract_holds(point, last)
    for p in range(len(x)):  # the new multipliers may release a parameter from its bound
        inwards = 0.0
        if x[p] <= search.low[p]:
            inwards = -last[p]
        elif x[p] >= search.high[p]:
            inwards = last[p]
        was_held = programme.most[len(point.gap) + 2 * p + (x[p] > search.low[p])] == 0.0
        if search.free[p] and was_held and inwards > 1e-6 * math.sqrt(point.metric[p]):
            solved = False
    holding.promise[k] = 2.0 * along_edges + to_edges
    judge(search, k, along_edges + to_edges, solved, no_gain, last, h)
    if search.distance[k] == 0.0:
        holding.promise[k] = 0.0
