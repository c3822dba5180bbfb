"""Damped Newton steps within bounds, for many fits at once.

`advance` takes an evaluation at a fit's trial point and proposes the next. Template models
drive it from compiled code; any other model drives all its fits in lockstep from Python.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.arrays import Array
from hepinfer.compiled import copy, kernel
from hepinfer.fitting.linear import Curvature, data_diagonal, solve
from hepinfer.model.densities import (
    Constraints,
    constraints_constant,
    constraints_deviance,
    counts_constant,
    counts_deviance,
    counts_weight,
)
from hepinfer.model.template_kernel import Layout, allocate, evaluate, pull_back

RUNNING, CONVERGED, STALLED = 0, 1, 2
# A search that rounding stops this close to the minimum has found it.
_CLOSE_ENOUGH = 1e-6


class Search(NamedTuple):
    """The state of K minimisations. ``distance`` estimates how far the value can still fall."""

    x: Array
    trial: Array
    step: Array
    value: Array
    length: Array
    distance: Array
    status: Array
    low: Array
    high: Array
    free: Array
    tolerance: float


def begin(start: Array, low: Array, high: Array, free: Array, tolerance: float) -> Search:
    """Searches that will first evaluate the rows of ``start``."""
    value, length, distance = np.full((3, len(start)), np.inf)
    status, step = np.zeros(len(start), np.int64), np.zeros(start.shape)
    return Search(
        start.copy(), start, step, value, length, distance, status, low, high, free, tolerance
    )


@kernel
def advance(search: Search, k: int, value: float, gradient: Array, h: Curvature) -> None:
    """Accept or shorten the step of search ``k``, given the objective at its trial point."""
    x, trial, step = search.x[k], search.trial[k], search.step[k]
    before, length, distance = search.value[k], search.length[k], search.distance[k]
    promised = 2.0 * length * distance
    rounding = 1e-14 * (1.0 + abs(before))
    if value < math.inf and (before == math.inf or value < before - 0.1 * promised + rounding):
        copy(trial, x)
        search.value[k], length = value, 1.0
        complete = _bounded_step(search, x, gradient, h, step)
        distance = 0.0
        for p in range(len(x)):
            if step[p] != 0.0:
                distance -= 0.5 * gradient[p] * step[p]
        no_gain = distance < _CLOSE_ENOUGH and value >= before
        search.distance[k] = distance
        if not abs(distance) < math.inf:
            search.status[k] = STALLED
        elif complete and (abs(distance) < search.tolerance or no_gain):
            if _leave_saddle(search, x, gradient, h, step):
                search.distance[k] = 0.0
            else:
                search.status[k] = CONVERGED
    elif before == math.inf or length < 1e-10 or (distance < _CLOSE_ENOUGH and length < 0.01):
        search.status[k] = CONVERGED if abs(distance) < _CLOSE_ENOUGH else STALLED
    else:  # the minimum of the parabola through what is known
        best = 0.5 * promised / (value - before + promised) if value < math.inf else 0.3
        length *= min(0.6, best) if best > 0.1 else 0.1
    search.length[k] = length
    for p in range(len(x)):
        trial[p] = x[p] + length * step[p]
        if step[p] != 0.0:  # land on a bound exactly, in spite of rounding
            slack = 1e-12 * abs(length * step[p])
            if trial[p] < search.low[p] + slack:
                trial[p] = search.low[p]
            elif trial[p] > search.high[p] - slack:
                trial[p] = search.high[p]


@kernel
def _bounded_step(search: Search, x: Array, gradient: Array, h: Curvature, step: Array) -> bool:
    """Follow the Newton step, holding parameters as they reach bounds. False if cut short."""
    low, high, free = search.low, search.high, search.free.copy()
    for p in range(len(x)):
        step[p] = 0.0
        if (x[p] <= low[p] and gradient[p] >= 0.0) or (x[p] >= high[p] and gradient[p] <= 0.0):
            free[p] = False
    remaining, room = 1.0, np.zeros(len(x))
    for _ in range(12):
        direction = solve(h, gradient, free)
        reach = remaining
        for p in range(len(x)):
            room[p] = math.inf
            if free[p] and direction[p] != 0.0:
                bound = high[p] if direction[p] > 0.0 else low[p]
                room[p] = max(0.0, (bound - x[p] - step[p]) / direction[p])
                reach = min(reach, room[p])
        for p in range(len(x)):
            if free[p]:
                step[p] += reach * direction[p]
                free[p] = room[p] > reach
        if reach == remaining:
            return True
        # Along a Newton step, the gradient of the free parameters shrinks in proportion.
        remaining -= reach
    return False


@kernel
def _leave_saddle(search: Search, x: Array, gradient: Array, h: Curvature, step: Array) -> bool:
    """Step off a maximum in one parameter, such as a one-sided systematic has at 0."""
    total, _ = data_diagonal(h)
    found = False
    for p in range(len(x)):
        second = total[p] + h.diagonal[p] + h.bend[p]
        if (
            search.free[p]
            and search.low[p] < x[p] < search.high[p]
            and second < -1e-3 * h.diagonal[p]
        ):
            width = 0.3 / math.sqrt(max(-second, h.diagonal[p]))
            step[p], found = math.copysign(width, -gradient[p]), True
            break
    return found


@kernel
def advance_dense(
    search: Search, rows: Array, values: Array, gradients: Array, matrices: Array
) -> None:
    """`advance` the searches in ``rows``, given dense curvature matrices."""
    zeros, none = np.zeros(gradients.shape[1]), np.zeros(0)
    row_start, column = np.zeros(1, np.int64), np.zeros(0, np.uint32)
    for i in range(len(rows)):
        h = Curvature(zeros, zeros, matrices[i], row_start, column, none, none)
        advance(search, rows[i], values[i], gradients[i], h)


@kernel
def minimise_templates(
    search: Search,
    layout: Layout,
    constraints: Constraints,
    counts: Array,
    auxiliary: Array,
    patience: int,
) -> int:
    """Run every search on a template model, and return the number of evaluations."""
    size, out = search.x.shape[1], allocate(layout)
    gradient, diagonal, bend = np.zeros(size), np.zeros(size), np.zeros(size)
    weight, dense = np.zeros(len(out.rate)), np.zeros((0, 0))
    h = Curvature(diagonal, bend, dense, layout.row_start, layout.column, out.jacobian, weight)
    evaluations = 0
    for k in range(len(search.x)):
        seen, measured, x = counts[k % len(counts)], auxiliary[k % len(counts)], search.trial[k]
        for _ in range(patience):
            evaluations += 1
            gradient.fill(0.0)
            diagonal.fill(0.0)
            bend.fill(0.0)
            evaluate(layout, x, np.int64(2), out)
            value = counts_deviance(seen, out.rate, out.residual)
            counts_weight(seen, out.rate, search.distance[k] > 3.0, weight)
            pull_back(layout, out.jacobian, out.residual, gradient)
            pull_back(layout, out.second, out.residual, bend)
            value += constraints_deviance(constraints, x, measured, gradient, diagonal)
            for c in range(len(measured)):
                # With this, a falling Poisson factor lands on its own minimum, not beyond 0.
                p = constraints.parameter[c]
                if constraints.tau[c] > 0.0 and x[p] > 0.0 and measured[c] < 10.0:
                    diagonal[p] += max(gradient[p], 0.0) / x[p]
            advance(search, k, value, gradient, h)
            if search.status[k] != RUNNING:
                break
        search.value[k] += counts_constant(seen) + constraints_constant(constraints, measured)
    return evaluations
