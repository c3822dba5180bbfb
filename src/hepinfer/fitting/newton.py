"""One damped Newton step within bounds.

`advance` takes an evaluation at a fit's trial point and proposes the next, so that the same step
serves fits that run one after the other and fits in lockstep; see `hepinfer.fitting.driver`.
Fits that meet a wall or kink stop, and go on with the step of `hepinfer.fitting.constrained`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.fitting.linear import (
    WORTH_KEEPING,
    Curvature,
    Factorisation,
    data_diagonal,
    dot,
    solve,
)
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import allocating, copy, inner

RUNNING = 0  # the status of a search that wants its trial point evaluated
CONVERGED = 1  # of one that has found its minimum
STALLED = 2  # of one that these steps take no further
# Steps that L-BFGS remembers. Few suffice, as they only correct a curvature that is nearly right.
MEMORY = 5
# In −ln L: the L-BFGS updates begin within this distance, and a kink there would spoil them.
NEAR = 1.0
# In −ln L: a search that rounding stops this close to the minimum has found it.
_CLOSE_ENOUGH = 1e-6
# A step must gain this share of what its slope promises. A parabola gives a half.
_ARMIJO_SHARE = 0.1
# A step that had to be cut to this share of its length is a sign of a wall or kink.
_SHORT_STEP = 0.05
# Each solve holds the parameters that have reached a bound. After so many, the step is cut short.
_MAX_SOLVES = 12
# In σ: how far to step off a maximum.
_OFF_SADDLE = 0.3


class Searches(NamedTuple):
    """The state of K minimisations.

    Attributes
    ----------
    x, value
        The last accepted point and −ln L there, which is infinite before the first.
    trial, step, length
        The point to evaluate next, which is x + length × step.
    constant
        The part of −ln L that only the data decide, which need not be worked out again.
    distance
        An estimate of how far the value can still fall.
    walls, max_walls
        How many signs of a wall or kink a search has seen, and how many make it give up.
    floored
        A checksum of the template cells that were at their floors in the last evaluation.
    remembered, moves, changes
        For L-BFGS, the last steps and what they did to the gradient. The last two have one row
        for each search that is under way at a time.
    """

    x: Array
    trial: Array
    step: Array
    value: Array
    constant: Array
    length: Array
    distance: Array
    status: Array
    walls: Array
    floored: Array
    remembered: Array
    moves: Array
    changes: Array
    low: Array
    high: Array
    free: Array
    tolerance: float
    max_walls: int


def begin(
    start: Array, low: Array, high: Array, free: Array, tolerance: float, max_walls: int, slots: int
) -> Searches:
    """Searches that have not evaluated anything yet.

    Parameters
    ----------
    start
        The K first trial points. The array is taken over.
    low, high, free
        Each parameter's bounds, and whether it is fitted.
    tolerance
        The estimated distance to the minimum in −ln L at which a search stops.
    max_walls
        The signs of a wall or kink after which it gives up.
    slots
        How many searches are under way at a time: 1, or all K in lockstep.
    """
    count, size = start.shape
    unknown = np.full(count, np.inf)
    return Searches(
        x=start.copy(),
        trial=start,
        step=np.zeros((count, size)),
        value=unknown,
        constant=np.zeros(count),
        length=unknown.copy(),
        distance=unknown.copy(),
        status=np.zeros(count, np.int64),
        walls=np.zeros(count, np.int64),
        floored=np.zeros(count, np.int64),
        remembered=np.zeros(count, np.int64),
        moves=np.zeros((slots, MEMORY, size)),
        changes=np.zeros((slots, MEMORY + 1, size)),
        low=low,
        high=high,
        free=free,
        tolerance=tolerance,
        max_walls=max_walls,
    )


@allocating
def advance(
    search: Searches, k: int, value: float, gradient: Array, h: Curvature, factor: Factorisation
) -> None:
    """Accept or shorten the step of search ``k``, given the objective at its trial point.

    Parameters
    ----------
    search
        All searches.
    k
        The one in question.
    value, gradient, h
        −ln L at its trial point, with the gradient and curvature.
    factor
        The factor of the curvature, which may be renewed.
    """
    x = search.x[k]
    trial = search.trial[k]
    step = search.step[k]
    before = search.value[k]
    length = search.length[k]
    promised = 2.0 * length * search.distance[k]
    search.walls[k] += not value < math.inf or length < _SHORT_STEP
    if acceptable(value, before, promised):
        remember(search, k, gradient)
        copy(trial, x)
        renew = must_renew(h, factor, value, before, promised, length)
        search.value[k] = value
        search.length[k] = 1.0
        complete = _bounded_step(search, k, gradient, h, factor, renew)
        distance = 0.0
        for p in range(len(x)):
            if step[p] != 0.0:
                distance -= 0.5 * gradient[p] * step[p]
        judge(search, k, distance, complete, value >= before, gradient, h)
    else:
        shorten(search, k, value, promised)
    move(search, x, step, search.length[k], trial)


@inner
def acceptable(value: float, before: float, promised: float) -> bool:
    """Whether a step gained enough of what its slope ``promised`` (Armijo's condition).

    Parameters
    ----------
    value
        −ln L at the trial point.
    before
        −ln L at the last accepted point.
    promised
        The gain that the slope promised for the step.
    """
    rounding = 1e-14 * (1.0 + abs(before))
    needed = before - _ARMIJO_SHARE * promised + rounding
    return value < math.inf and (before == math.inf or value < needed)


@inner
def must_renew(
    h: Curvature, factor: Factorisation, value: float, before: float, promised: float, length: float
) -> bool:
    """Whether to factorise again.

    A large factor of templates stays if its step gained about the half of ``promised`` that a
    parabola gives. Other terms take longer to evaluate than to factorise.

    Parameters
    ----------
    h
        The curvature.
    factor
        Its factor so far.
    value
        −ln L at the trial point.
    before
        −ln L at the last accepted point.
    promised
        The gain that the slope promised for the step.
    length
        The share of the whole step that was taken.
    """
    if len(h.weight) == 0 or len(factor.root) < WORTH_KEEPING:
        return True
    return before < math.inf and not (length == 1.0 and 0.2 < (before - value) / promised < 0.8)


@allocating
def judge(
    search: Searches,
    k: int,
    distance: float,
    complete: bool,
    no_gain: bool,
    gradient: Array,
    h: Curvature,
) -> None:
    """Stop search ``k`` if its new step is ``complete`` and has only a small ``distance`` to go.

    Parameters
    ----------
    search
        All searches.
    k
        The one in question.
    distance
        What the new step is expected to gain.
    complete
        Whether that is the whole Newton step.
    no_gain
        Whether the last step gained nothing, as when rounding dominates.
    gradient
        The gradient of −ln L.
    h
        The curvature.
    """
    if distance < 1e-3 * search.distance[k]:  # the curvature needs no correction
        search.remembered[k] = 0
    search.distance[k] = distance
    if not abs(distance) < math.inf:
        search.status[k] = STALLED
    elif complete and abs(distance) < max(search.tolerance, _CLOSE_ENOUGH * no_gain):
        if _leave_saddle(search, search.x[k], gradient, h, search.step[k]):
            search.distance[k] = 0.0
        else:
            search.status[k] = CONVERGED


@inner
def shorten(search: Searches, k: int, value: float, promised: float) -> None:
    """Shorten a step that gained too little, or give up.

    Parameters
    ----------
    search
        All searches.
    k
        The one in question.
    value
        −ln L at the trial point.
    promised
        The gain that the slope promised for the step.
    """
    before = search.value[k]
    length = search.length[k]
    distance = search.distance[k]
    if before == math.inf or length < 1e-10 or (distance < _CLOSE_ENOUGH and length < 0.01):
        search.status[k] = CONVERGED if abs(distance) < _CLOSE_ENOUGH else STALLED
    elif search.walls[k] > search.max_walls:
        search.status[k] = STALLED
    else:  # the minimum of the parabola through what is known
        best = 0.5 * promised / (value - before + promised) if value < math.inf else 0.3
        search.length[k] *= min(0.6, best) if best > 0.1 else 0.1


@inner
def move(search: Searches, x: Array, step: Array, length: float, trial: Array) -> None:
    """Set ``trial`` to x + length × step, landing on a bound exactly in spite of rounding.

    Parameters
    ----------
    search
        The searches, which know the bounds.
    x, step, length
        Where the step starts, the whole step, and the share of it to take.
    trial
        Receives the point. It may be ``x`` itself.
    """
    for p in range(len(x)):
        trial[p] = x[p] + length * step[p]
        if step[p] != 0.0:
            slack = 1e-12 * abs(length * step[p])
            if trial[p] < search.low[p] + slack:
                trial[p] = search.low[p]
            elif trial[p] > search.high[p] - slack:
                trial[p] = search.high[p]


@inner
def remember(search: Searches, k: int, gradient: Array) -> None:
    """Keep the step just accepted. The last row of ``changes`` is the gradient before it.

    Parameters
    ----------
    search
        All searches.
    k
        The one in question.
    gradient
        The gradient of −ln L at the end of the step.
    """
    moves = search.moves[k % len(search.moves)]
    changes = search.changes[k % len(search.moves)]
    row = search.remembered[k] % MEMORY
    bend = 0.0
    for p in range(len(gradient)):
        moves[row, p] = search.trial[k, p] - search.x[k, p]
        changes[row, p] = gradient[p] - changes[MEMORY, p] if moves[row, p] != 0.0 else 0.0
        changes[MEMORY, p] = gradient[p]
        bend += moves[row, p] * changes[row, p]
    useful = 1e-13 < search.distance[k] < NEAR and bend > 0.0
    search.remembered[k] = search.remembered[k] + 1 if useful else 0


@allocating
def direction(
    search: Searches,
    k: int,
    gradient: Array,
    h: Curvature,
    factor: Factorisation,
    free: Array,
    renew: bool,
) -> Array:
    """The Newton step, with L-BFGS updates for the cross terms that the curvature leaves out.

    Parameters
    ----------
    search
        All searches.
    k
        The one in question.
    gradient
        The gradient of −ln L.
    h
        The curvature.
    factor
        The factor of the curvature, which may be renewed.
    free
        Which parameters may move.
    renew
        Whether the curvature must be factorised again.
    """
    moves = search.moves[k % len(search.moves)]
    changes = search.changes[k % len(search.moves)]
    last = search.remembered[k]
    right = gradient.copy()
    first = max(0, last - MEMORY)
    shares = np.zeros(MEMORY)
    for age in range(last - 1, first - 1, -1):
        i = age % MEMORY
        shares[i] = dot(moves[i], right) / dot(moves[i], changes[i])
        for p in range(len(right)):
            right[p] -= shares[i] * changes[i, p]
    step = solve(h, factor, right, free, renew)
    for age in range(first, last):
        i = age % MEMORY
        share = shares[i] + dot(changes[i], step) / dot(moves[i], changes[i])
        for p in range(len(right)):
            step[p] -= share * moves[i, p]
    return step


@inner
def hold_on_bounds(search: Searches, k: int, gradient: Array, free: Array) -> None:
    """Take from ``free`` the parameters that the gradient presses against their bounds.

    Parameters
    ----------
    search
        All searches.
    k
        The one in question.
    gradient
        The gradient of −ln L.
    free
        Which parameters may move; it is changed.
    """
    x = search.x[k]
    low = search.low
    high = search.high
    for p in range(len(x)):
        if (x[p] <= low[p] and gradient[p] >= 0.0) or (x[p] >= high[p] and gradient[p] <= 0.0):
            free[p] = False
            for i in range(min(search.remembered[k], MEMORY)):
                if search.moves[k % len(search.moves), i, p] != 0.0:
                    search.remembered[k] = 0


@allocating
def _bounded_step(
    search: Searches, k: int, gradient: Array, h: Curvature, factor: Factorisation, renew: bool
) -> bool:
    """Follow the Newton step, holding parameters as they reach bounds. False if cut short."""
    x = search.x[k]
    step = search.step[k]
    low = search.low
    high = search.high
    free = search.free.copy()
    step.fill(0.0)
    hold_on_bounds(search, k, gradient, free)
    remaining = 1.0
    room = np.zeros(len(x))
    for _ in range(_MAX_SOLVES):
        heading = direction(search, k, gradient, h, factor, free, renew)
        share = remaining
        for p in range(len(x)):
            room[p] = math.inf
            if free[p] and heading[p] != 0.0:
                bound = high[p] if heading[p] > 0.0 else low[p]
                room[p] = max(0.0, (bound - x[p] - step[p]) / heading[p])
                share = min(share, room[p])
        if share < remaining and search.remembered[k]:  # the updates know nothing of bounds
            search.remembered[k] = 0
            continue
        for p in range(len(x)):
            if free[p]:
                step[p] += share * heading[p]
                free[p] = room[p] > share
        if share == remaining:
            return True
        # Along a Newton step, the gradient of the free parameters shrinks in proportion.
        remaining -= share
    return False


@allocating
def _leave_saddle(search: Searches, x: Array, gradient: Array, h: Curvature, step: Array) -> bool:
    """Step off a maximum in one parameter, such as a one-sided systematic has at 0."""
    total = data_diagonal(h)
    found = False
    for p in range(len(x)):
        second = total[p] + h.diagonal[p] + h.bend[p]
        if (
            search.free[p]
            and search.low[p] < x[p] < search.high[p]
            and second < -1e-3 * h.diagonal[p]
        ):
            width = _OFF_SADDLE / math.sqrt(max(-second, h.diagonal[p]))
            step[p] = math.copysign(width, -gradient[p])
            found = True
            break
    return found
