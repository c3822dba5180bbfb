"""The edges of a template model: a wall for each bin, then a kink for each cell with a floor."""

from __future__ import annotations

import math

import numpy as np

from hepinfer.model.densities import counts_deviance
from hepinfer.model.edges import Edges
from hepinfer.model.template_arrays import Layout, Rates, allocate
from hepinfer.model.template_kernel import evaluate
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import copy, inner, kernel, span


def edge_structure(layout: Layout) -> Edges:
    """The edges at no point: only what depends on what.

    Parameters
    ----------
    layout
        The templates.
    """
    lengths = [np.diff(layout.row_start)]
    columns = [layout.column]
    bins = [np.arange(len(layout.row_start) - 1)]
    groups = bins.copy()
    first = len(bins[0])
    for sample in np.flatnonzero(layout.kinked):
        cells = layout.cell_start[sample + 1] - layout.cell_start[sample]
        moving = layout.variation_parameter[slice(*layout.variation_start[sample : sample + 2])]
        lengths.append(np.full(cells, len(moving)))
        columns.append(np.tile(moving, cells))
        bins.append(layout.first_bin[sample] + np.arange(cells))
        groups.append(np.full(cells, first))
        first += cells
    row_start = np.append(0, np.cumsum(np.concatenate(lengths)))
    no_points = np.zeros((0, len(row_start) - 1))
    return Edges(
        row_start=row_start,
        column=np.concatenate(columns),
        gap=no_points,
        slope=np.zeros((0, row_start[-1])),
        cost=no_points,
        events=no_points,
        wall=np.concatenate(bins),
        lever=no_points,
        group=np.concatenate(groups),
        share=no_points,
    )


@inner
def fill_edges(layout: Layout, out: Rates, counts: Array, edges: Edges, point: int) -> None:
    """Write the edges of the evaluation in ``out``, with its residuals, as those of ``point``.

    Parameters
    ----------
    layout
        The templates.
    out
        An evaluation with first derivatives.
    counts
        Its data set.
    edges
        Receives the edges, ahead of any that belong to other terms.
    point
        The row of ``edges`` to write.
    """
    gap = edges.gap[point]
    slope = edges.slope[point]
    cost = edges.cost[point]
    edge = len(counts)
    entry = len(out.jacobian)
    copy(out.rate, gap[:edge])
    copy(counts, edges.events[point, :edge])
    copy(out.jacobian, slope[:entry])
    for i, floored in enumerate(layout.floored_bins):  # without data, its wall is only a kink
        gap[floored] = out.clearance[len(out.cell) + i]
        cost[floored] = math.inf if counts[floored] > 0.0 else 1.0
        if gap[floored] < 0.0:
            for e in span(layout.row_start, floored):
                slope[e] = out.raised_jacobian[e]
    for sample in range(len(layout.first_bin)):
        if not layout.kinked[sample]:
            continue
        cells = span(layout.cell_start, sample)
        first = edge
        b = layout.first_bin[sample]
        at = layout.shift_start[sample]
        total = 0.0
        pull = 0.0
        for c in cells:
            gap[edge] = out.clearance[c]
            cost[edge] = out.residual[b] * out.lever[c]
            edges.lever[point, edge] = out.lever[c]
            morphed = layout.floor[sample] + max(gap[edge], 0.0)
            edges.share[point, edge] = out.lever[c] * morphed
            total += morphed
            pull += cost[edge] * morphed
            for v in span(layout.variation_start, sample):
                slope[entry] = layout.odd_shift[at] + layout.even_shift[at] * out.variation[2, v]
                entry += 1
                at += 1
            edge += 1
            b += 1
        # What one cell of a renormalised sample gains, all its cells lose in proportion.
        per_total = 1.0 / total if layout.nominal_sum[sample] != 0.0 else 0.0
        shared = pull * per_total
        for i in range(first, edge):
            edges.share[point, i] *= per_total
            cost[i] = cost[i] - shared if abs(cost[i] - shared) < math.inf else 0.0


@kernel
def edges_batch(layout: Layout, x: Array, counts: Array, edges: Edges) -> None:
    """Fill ``edges`` for K points and 1 or K rows of counts.

    Parameters
    ----------
    layout
        The templates.
    x, counts
        The points and data sets.
    edges
        Room for the edges at K points.
    """
    out = allocate(layout)
    for k in range(len(x)):
        row = counts[k % len(counts)]
        evaluate(layout, x[k], 1, out)
        counts_deviance(row, out.rate, out.residual)
        fill_edges(layout, out, row, edges, k)
