"""Damped Newton steps within bounds, for many fits at once.

`advance` takes an evaluation at a fit's trial point and proposes the next. Template models
drive it from compiled code; any other model drives all its fits in lockstep from Python.
Fits that meet a wall or kink stop, and go on in `hepinfer.fitting.constrained`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.fitting.linear import (
    WORTH_KEEPING,
    Curvature,
    Factor,
    data_diagonal,
    dot,
    prepare,
    solve,
)
from hepinfer.model.densities import (
    Constraints,
    constraints_constant,
    constraints_deviance,
    counts_constant,
    counts_deviance,
    counts_weight,
)
from hepinfer.model.template_kernel import Layout, Rates, allocate, evaluate, pull_back
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import allocating, copy, inner, kernel

RUNNING = 0
CONVERGED = 1
STALLED = 2
# A search that rounding stops this close to the minimum has found it.
_CLOSE_ENOUGH = 1e-6
# Beyond this distance from the minimum, residuals are large and say little about its curvature.
FAR = 3.0
MEMORY = 5
# The L-BFGS updates begin within this distance, and a kink there would spoil them.
_NEAR = 1.0
# A step that ends this close to a known minimum, in σ of each constraint, leads back to it. The
# two sides of a systematic have their minima at least three times as far apart.
_RETURNED = 0.1


class Search(NamedTuple):
    """The state of K minimisations. ``distance`` estimates how far the value can still fall.

    ``moves`` and ``changes`` hold the last steps and what they did to the gradient. They have one
    row for each search that is under way at a time; ``walls`` counts signs of a wall or kink,
    and ``floored`` is a checksum of the cells that were at their floors in the last evaluation.
    """

    x: Array
    trial: Array
    step: Array
    value: Array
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


class Known(NamedTuple):
    """A minimum that need not be found again, for each search or for none. ``value`` may be ∞."""

    x: Array
    value: Array


NOTHING_KNOWN = Known(np.zeros((0, 0)), np.zeros(0))


def begin(
    start: Array, low: Array, high: Array, free: Array, tolerance: float, max_walls: int, slots: int
) -> Search:
    """Searches that will first evaluate the rows of ``start``, ``slots`` of them at a time."""
    count, size = start.shape
    unknown = np.full(count, np.inf)
    return Search(
        x=start.copy(),
        trial=start,
        step=np.zeros((count, size)),
        value=unknown,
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
    search: Search, k: int, value: float, gradient: Array, h: Curvature, factor: Factor
) -> None:
    """Accept or shorten the step of search ``k``, given the objective at its trial point."""
    x = search.x[k]
    trial = search.trial[k]
    step = search.step[k]
    before = search.value[k]
    length = search.length[k]
    promised = 2.0 * length * search.distance[k]
    search.walls[k] += not value < math.inf or length < 0.05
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
    """Whether a step gained enough of what its slope ``promised`` (Armijo's condition)."""
    rounding = 1e-14 * (1.0 + abs(before))
    return value < math.inf and (before == math.inf or value < before - 0.1 * promised + rounding)


@inner
def must_renew(
    h: Curvature, factor: Factor, value: float, before: float, promised: float, length: float
) -> bool:
    """Whether to factorise again. A large factor stays if its step gained about as expected."""
    if len(h.dense) > 0 or len(factor.root) < WORTH_KEEPING:
        return True
    return before < math.inf and not (length == 1.0 and 0.2 < (before - value) / promised < 0.8)


@allocating
def judge(
    search: Search,
    k: int,
    distance: float,
    complete: bool,
    no_gain: bool,
    gradient: Array,
    h: Curvature,
) -> None:
    """Stop search ``k`` if its new step is ``complete`` and has only a small ``distance`` to go."""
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
def shorten(search: Search, k: int, value: float, promised: float) -> None:
    """Shorten a step that gained too little, or give up."""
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
def move(search: Search, x: Array, step: Array, length: float, trial: Array) -> None:
    """Set ``trial`` to x + length × step, landing on a bound exactly in spite of rounding."""
    for p in range(len(x)):
        trial[p] = x[p] + length * step[p]
        if step[p] != 0.0:
            slack = 1e-12 * abs(length * step[p])
            if trial[p] < search.low[p] + slack:
                trial[p] = search.low[p]
            elif trial[p] > search.high[p] - slack:
                trial[p] = search.high[p]


@inner
def remember(search: Search, k: int, gradient: Array) -> None:
    """Keep the step just accepted. The last row of ``changes`` is the gradient before it."""
    moves = search.moves[k % len(search.moves)]
    changes = search.changes[k % len(search.moves)]
    row = search.remembered[k] % MEMORY
    bend = 0.0
    for p in range(len(gradient)):
        moves[row, p] = search.trial[k, p] - search.x[k, p]
        changes[row, p] = gradient[p] - changes[MEMORY, p] if moves[row, p] != 0.0 else 0.0
        changes[MEMORY, p] = gradient[p]
        bend += moves[row, p] * changes[row, p]
    useful = 1e-13 < search.distance[k] < _NEAR and bend > 0.0
    search.remembered[k] = search.remembered[k] + 1 if useful else 0


@allocating
def direction(
    search: Search, k: int, gradient: Array, h: Curvature, factor: Factor, free: Array, renew: bool
) -> Array:
    """The Newton step, with L-BFGS updates for the cross terms that the curvature leaves out."""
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
def hold_on_bounds(search: Search, k: int, gradient: Array, free: Array) -> None:
    """Take from ``free`` the parameters that the gradient presses against their bounds."""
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
    search: Search, k: int, gradient: Array, h: Curvature, factor: Factor, renew: bool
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
    for _ in range(12):
        heading = direction(search, k, gradient, h, factor, free, renew)
        reach = remaining
        for p in range(len(x)):
            room[p] = math.inf
            if free[p] and heading[p] != 0.0:
                bound = high[p] if heading[p] > 0.0 else low[p]
                room[p] = max(0.0, (bound - x[p] - step[p]) / heading[p])
                reach = min(reach, room[p])
        if reach < remaining and search.remembered[k]:  # the updates know nothing of bounds
            search.remembered[k] = 0
            continue
        for p in range(len(x)):
            if free[p]:
                step[p] += reach * heading[p]
                free[p] = room[p] > reach
        if reach == remaining:
            return True
        # Along a Newton step, the gradient of the free parameters shrinks in proportion.
        remaining -= reach
    return False


@allocating
def _leave_saddle(search: Search, x: Array, gradient: Array, h: Curvature, step: Array) -> bool:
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
            width = 0.3 / math.sqrt(max(-second, h.diagonal[p]))
            step[p] = math.copysign(width, -gradient[p])
            found = True
            break
    return found


@inner
def steady(
    constraints: Constraints, x: Array, measured: Array, gradient: Array, diagonal: Array
) -> None:
    """Add the curvature with which a falling Poisson factor lands on its minimum, not beyond 0."""
    for c in range(len(measured)):
        p = constraints.parameter[c]
        if constraints.tau[c] > 0.0 and x[p] > 0.0 and measured[c] < 10.0:
            diagonal[p] += max(gradient[p], 0.0) / x[p]


@allocating
def dense_curvature(matrix: Array) -> Curvature:
    """A curvature that is all in one ``matrix``."""
    size = len(matrix)
    none = np.zeros(0)
    row_start = np.zeros(1, np.int64)
    column = np.zeros(0, np.uint32)
    return Curvature(np.zeros(size), np.zeros(size), matrix, row_start, column, none, none)


@kernel
def advance_dense(
    search: Search,
    rows: Array,
    values: Array,
    gradients: Array,
    matrices: Array,
    constraints: Constraints,
    auxiliary: Array,
) -> None:
    """`advance` the searches in ``rows``, given dense curvature matrices."""
    h = dense_curvature(matrices[0].copy())
    factor = prepare(h, search.free)
    for i, k in enumerate(rows):
        load_dense(matrices[i], h)
        measured = auxiliary[k % len(auxiliary)]
        steady(constraints, search.trial[k], measured, gradients[i], h.diagonal)
        advance(search, k, values[i], gradients[i], h, factor)


@inner
def load_dense(matrix: Array, h: Curvature) -> None:
    """Make ``matrix`` the whole of a `dense_curvature`."""
    h.diagonal.fill(0.0)
    for p in range(len(matrix)):
        copy(matrix[p], h.dense[p])


@allocating
def template_curvature(layout: Layout, out: Rates, size: int) -> Curvature:
    """Room for the curvature of templates, whose Jacobian is that in ``out``."""
    weight = np.zeros(len(out.rate))
    dense = np.zeros((0, 0))
    return Curvature(
        np.zeros(size), np.zeros(size), dense, layout.row_start, layout.column, out.jacobian, weight
    )


@inner
def expand_templates(
    layout: Layout,
    constraints: Constraints,
    x: Array,
    seen: Array,
    measured: Array,
    far: bool,
    out: Rates,
    gradient: Array,
    h: Curvature,
) -> float:
    """The deviance of a template model at ``x``. The last three arguments are filled."""
    gradient.fill(0.0)
    h.diagonal.fill(0.0)
    h.bend.fill(0.0)
    evaluate(layout, x, 2 - int(far), out)
    value = counts_deviance(seen, out.rate, out.residual)
    counts_weight(seen, out.rate, far, h.weight)
    pull_back(layout, out.jacobian, out.residual, gradient)
    if not far:
        pull_back(layout, out.second, out.residual, h.bend)
    value += constraints_deviance(constraints, x, measured, gradient, h.diagonal)
    steady(constraints, x, measured, gradient, h.diagonal)
    return value


@inner
def _passed_kink(search: Search, k: int, out: Rates) -> bool:
    """Whether a cell has met or left its floor since the last evaluation, near the minimum."""
    floored = 0
    for c in range(len(out.clearance)):
        floored += (c + 1) * (c + 1) * (out.clearance[c] < 0.0)
    changed = floored != search.floored[k]
    search.floored[k] = floored
    return changed and search.distance[k] < _NEAR


@inner
def _stop_if_returning(search: Search, k: int, known: Known, h: Curvature) -> None:
    """End a search on its ``known`` minimum if its next whole step goes downhill to there."""
    if search.status[k] != RUNNING or search.length[k] != 1.0:
        return
    if not acceptable(known.value[k], search.value[k], 2.0 * search.distance[k]):
        return
    for p in range(len(h.diagonal)):
        if not h.diagonal[p] * (search.trial[k, p] - known.x[k, p]) ** 2 < _RETURNED**2:
            return
    copy(known.x[k], search.x[k])
    search.value[k] = known.value[k]
    search.status[k] = CONVERGED


@kernel
def minimise_templates(
    search: Search,
    known: Known,
    layout: Layout,
    constraints: Constraints,
    counts: Array,
    auxiliary: Array,
    patience: int,
) -> None:
    """Run each search on a template model for at most ``patience`` more evaluations."""
    out = allocate(layout)
    gradient = np.zeros(search.x.shape[1])
    h = template_curvature(layout, out, len(gradient))
    factor = prepare(h, search.free)
    for k in range(len(search.x)):
        seen = counts[k % len(counts)]
        measured = auxiliary[k % len(counts)]
        x = search.trial[k]
        if search.status[k] != RUNNING:
            continue
        constant = counts_constant(seen) + constraints_constant(constraints, measured)
        for _ in range(patience):
            far = search.distance[k] > FAR
            value = constant + expand_templates(
                layout, constraints, x, seen, measured, far, out, gradient, h
            )
            if _passed_kink(search, k, out):
                search.status[k] = STALLED
                break
            advance(search, k, value, gradient, h, factor)
            if far and search.status[k] == CONVERGED:  # only second derivatives show a saddle
                search.status[k] = RUNNING
            if len(known.value):
                _stop_if_returning(search, k, known, h)
            if search.status[k] != RUNNING:
                break
