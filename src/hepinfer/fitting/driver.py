"""The compiled loop of every fit: evaluate the likelihood at a trial point, and take a step.

It evaluates the templates and the constraints itself. All other terms arrive already evaluated,
each as its value, gradient and curvature over its own few parameters. One compiled
loop serves every mixture of kinds, since each variant would take a third as long again to compile.
Only the steps among walls and kinks are left out until a fit needs them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.fitting.constrained import Holding, advance_among_edges
from hepinfer.fitting.linear import Curvature, Squares, prepare
from hepinfer.fitting.newton import CONVERGED, NEAR, RUNNING, STALLED, Searches, acceptable, advance
from hepinfer.model.densities import (
    Constraints,
    constraints_constant,
    constraints_deviance,
    counts_constant,
    counts_deviance,
    counts_weight,
)
from hepinfer.model.edges import Edges
from hepinfer.model.template_arrays import Layout, Rates, allocate
from hepinfer.model.template_edges import fill_edges
from hepinfer.model.template_kernel import evaluate, pull_back
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import copy, inner, kernel

# Beyond this distance from the minimum in −ln L, residuals are large and say little about its
# curvature.
_FAR = 3.0
# A step that ends this close to a known minimum, in σ of each constraint, leads back to it. The
# two sides of a systematic have their minima at least three times as far apart.
_RETURNED = 0.1
# A Poisson constraint with fewer events is so far from a parabola that a step can pass 0.
_FEW_EVENTS = 10.0


class Blocks(NamedTuple):
    """T terms at the trial points of the running searches, each over its own parameters.

    Attributes
    ----------
    start, column
        Term t depends on the parameters ``column[start[t]:start[t + 1]]``.
    value
        The sum of the terms' ln L, shape (searches,).
    gradient
        Each term's gradient of ln L, laid out like ``column``, shape (searches, Σp).
    curvature
        Each term's matrix near −∂²ln L, by rows, shape (searches, Σp²).
    include_constraints
        Whether the constraints are among the terms already.
    """

    start: Array
    column: Array
    value: Array
    gradient: Array
    curvature: Array
    include_constraints: bool


class AmongEdges(NamedTuple):
    """What steps need in order to treat walls and kinks as constraints."""

    holding: Holding
    edges: Edges  # room for all edges at one point, with those of the templates first
    block_edges: Edges  # those of the other terms, at the same points as their `Blocks`


class Known(NamedTuple):
    """A minimum that need not be found again, for each search or for none. ``value`` may be ∞."""

    x: Array
    value: Array


NOTHING_KNOWN = Known(np.zeros((0, 0)), np.zeros(0))


@kernel
def run_searches(
    search: Searches,
    rows: Array,
    evaluations: int,
    known: Known,
    blocks: Blocks,
    constraints: Constraints,
    auxiliary: Array,
    layout: Layout,
    counts: Array,
    among: AmongEdges | None,
) -> None:
    """Advance some searches, one after the other.

    Parameters
    ----------
    search, rows
        All searches, and those to advance.
    evaluations
        The most that each may take. With any ``blocks`` this is 1, as they are for one point.
    known
        The minima on which the searches may end early.
    blocks
        The terms other than templates, with one row for each of ``rows``.
    constraints, auxiliary
        The constraints and their one or K measurements.
    layout, counts
        The templates, which may have no bins, and their one or K data sets.
    among
        If it is given, the steps treat walls and kinks as constraints.
    """
    size = search.x.shape[1]
    gradient = np.zeros(size)
    has_templates = len(layout.row_start) > 1
    out = allocate(layout)
    h = Curvature(
        np.zeros(size),
        np.zeros(size),
        layout.row_start,
        layout.column,
        out.jacobian,
        np.zeros(len(layout.row_start) - 1),
        Squares(blocks.start, blocks.column, np.zeros(blocks.curvature.shape[1])),
    )
    add_constraints = not blocks.include_constraints
    factor = prepare(h, search.free)
    for i, k in enumerate(rows):
        trial = search.trial[k]
        seen = counts[k % len(counts)]
        measured = auxiliary[k % len(auxiliary)]
        if search.value[k] == math.inf and add_constraints:
            search.constant[k] = counts_constant(seen) + constraints_constant(constraints, measured)
        for _ in range(evaluations):
            gradient.fill(0.0)
            h.diagonal.fill(0.0)
            h.bend.fill(0.0)
            value = _load_blocks(blocks, i, gradient, h.blocks)
            far = False
            if has_templates:
                far = search.distance[k] > _FAR
                value += _add_templates(layout, trial, seen, far, out, gradient, h)
            # At an impossible point, the metric of a projection starts from the constraints.
            if add_constraints or not value < math.inf:
                value += constraints_deviance(constraints, trial, measured, gradient, h.diagonal)
            _stiffen_poisson_factors(constraints, trial, measured, gradient, h.diagonal)
            value = search.constant[k] + value if value < math.inf else math.inf
            if among is None:
                if has_templates and _passed_kink(search, k, out):
                    search.status[k] = STALLED
                    break
                advance(search, k, value, gradient, h, factor)
            else:
                holding, edges, block_edges = among
                if has_templates:
                    fill_edges(layout, out, seen, edges, 0)
                _load_block_edges(block_edges, i, edges)
                advance_among_edges(search, holding, k, value, gradient, h, factor, edges)
            if far and search.status[k] == CONVERGED:  # only second derivatives show a saddle
                search.status[k] = RUNNING
            if len(known.value):
                _stop_if_returning(search, k, known, h)
            if search.status[k] != RUNNING:
                break


@inner
def _load_blocks(blocks: Blocks, row: int, gradient: Array, squares: Squares) -> float:
    """Add one ``row`` of the blocks to the last two arguments, and return their −ln L."""
    for e in range(len(blocks.column)):
        gradient[blocks.column[e]] -= blocks.gradient[row, e]
    copy(blocks.curvature[row], squares.entries)
    return -blocks.value[row]


@inner
def _load_block_edges(block_edges: Edges, row: int, edges: Edges) -> None:
    """Write one ``row`` of the blocks' edges behind those of the templates."""
    count = len(block_edges.wall)
    first = len(edges.wall) - count
    for i in range(count):
        edges.gap[0, first + i] = block_edges.gap[row, i]
        edges.cost[0, first + i] = block_edges.cost[row, i]
        edges.events[0, first + i] = block_edges.events[row, i]
        edges.lever[0, first + i] = block_edges.lever[row, i]
        edges.share[0, first + i] = block_edges.share[row, i]
    entries = len(block_edges.column)
    first = len(edges.column) - entries
    for e in range(entries):
        edges.slope[0, first + e] = block_edges.slope[row, e]


@inner
def _add_templates(
    layout: Layout, x: Array, seen: Array, far: bool, out: Rates, gradient: Array, h: Curvature
) -> float:
    """The templates' deviance at ``x``. Its derivatives go into the last three arguments."""
    evaluate(layout, x, 2 - int(far), out)
    value = counts_deviance(seen, out.rate, out.residual)
    counts_weight(seen, out.rate, far, h.weight)
    pull_back(layout, out.jacobian, out.residual, gradient)
    if not far:
        pull_back(layout, out.second, out.residual, h.bend)
    return value


@inner
def _stiffen_poisson_factors(
    constraints: Constraints, x: Array, measured: Array, gradient: Array, diagonal: Array
) -> None:
    """Add the curvature with which a falling Poisson factor lands on its minimum, not beyond 0."""
    for c in range(len(measured)):
        p = constraints.parameter[c]
        if constraints.tau[c] > 0.0 and x[p] > 0.0 and measured[c] < _FEW_EVENTS:
            diagonal[p] += max(gradient[p], 0.0) / x[p]


@inner
def _passed_kink(search: Searches, k: int, out: Rates) -> bool:
    """Whether a cell has met or left its floor since the last evaluation, near the minimum."""
    floored = 0
    for c in range(len(out.clearance)):
        floored += (c + 1) * (c + 1) * (out.clearance[c] < 0.0)
    changed = floored != search.floored[k]
    search.floored[k] = floored
    return changed and search.distance[k] < NEAR


@inner
def _stop_if_returning(search: Searches, k: int, known: Known, h: Curvature) -> None:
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
