"""A few thousand weighted nodes that give the same sum of ln f as a great many events.

In each cell of a grid, ln f is replaced by the polynomial through a product of Gauss nodes. Its sum
over the cell's events is linear in the values at the nodes, with weights that follow from the
events' moments. The polynomial's highest terms estimate the error, at every point of a fit.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre

from hepinfer.model.shapes.multivariate.base import cells_of
from hepinfer.numerics.arrays import Array

# Higher orders would leave more cells with fewer events than nodes.
_ORDER = 8
# In ln L, at the probes. The estimate is that of a rule of one order less, so it is generous.
PLANNED_ERROR = 1e-3
# A smooth density gains a factor of a hundred from each halving.
_MOST_HALVINGS = 4
# A summary with more than this share of the rows saves too little.
_LARGEST_SHARE = 0.5
_NODES, _WEIGHTS = legendre.leggauss(_ORDER)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, _ORDER - 1))


class Summary(NamedTuple):
    """The nodes of the full cells and then the events of the others, with their weights.

    Attributes
    ----------
    rows
        A data set, whose weights may be negative.
    checks
        The weights that give each cell's highest term along each axis, (axes, cells, nodes).
    bins
        The bin of each full cell along each axis.
    """

    rows: Array
    checks: Array
    bins: tuple[Array, ...]

    def errors(self, logs: Array) -> Array:
        """The error in each cell along each axis, (K, axes, cells), given ln f at the rows."""
        _, cells, nodes = self.checks.shape
        at_nodes = logs[:, : cells * nodes].reshape(len(logs), cells, nodes)
        return np.einsum("kcn,acn->kac", at_nodes, self.checks)


def rule_along(edges: Array) -> tuple[Array, Array]:
    """The nodes that cells with these ``edges`` have along one axis, and their Gauss weights."""
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + _NODES)).ravel(), (half * _WEIGHTS).ravel()


def summarised(
    events: Array, edges: Sequence[Array], logs_at: Callable[[Array], Array]
) -> Summary | None:
    """The summary in cells that are halved until it is accurate, or ``None`` if that fails.

    Parameters
    ----------
    events, edges
        The data set, and the first cells.
    logs_at
        Gives ln f at the rows of a data set, for each of the probes.
    """
    columns = np.ascontiguousarray(events.T)
    for _ in range(_MOST_HALVINGS + 1):
        summary = _in_cells(columns, edges)
        if summary is None:
            return None
        squares = (summary.errors(logs_at(summary.rows)) ** 2).max(axis=0)
        if not np.isfinite(squares).all():
            return None
        if squares.sum() < PLANNED_ERROR**2:
            return summary
        allowed = PLANNED_ERROR**2 / sum(map(len, edges))
        finer = []
        for own, bins, along in zip(edges, summary.bins, squares, strict=True):
            failed = np.bincount(bins, along, len(own) - 1) > allowed
            finer.append(np.union1d(own, ((own[:-1] + own[1:]) / 2)[failed]))
        edges = finer
    return None


def _in_cells(columns: Array, edges: Sequence[Array]) -> Summary | None:
    extent = [len(own) - 1 for own in edges]
    if math.prod(extent) > np.iinfo(np.uint16).max:  # NumPy sorts these in linear time
        return None
    nodes = _ORDER ** len(edges)
    cells = cells_of(list(columns[:-1]), edges).astype(np.uint16)
    counts = np.bincount(cells, minlength=math.prod(extent))
    if np.minimum(counts, nodes).sum() > _LARGEST_SHARE * len(cells):
        return None
    order = np.argsort(cells, kind="stable")
    ends = np.cumsum(counts)
    full = np.flatnonzero(counts > nodes)
    bins = np.unravel_index(full, extent)
    middles = np.array([(own[i] + own[i + 1]) / 2 for own, i in zip(edges, bins, strict=True)])
    halves = np.array([np.diff(own)[i] / 2 for own, i in zip(edges, bins, strict=True)])
    moments = np.empty((len(full), nodes))
    for j, cell in enumerate(full):
        own = columns.take(order[ends[cell] - counts[cell] : ends[cell]], axis=1)
        moments[j] = _moments((own[:-1] - middles[:, j, None]) / halves[:, j, None], own[-1])
    to_weights = functools.reduce(np.kron, [_TO_SERIES] * len(edges))
    degrees = np.indices([_ORDER] * len(edges)).reshape(len(edges), 1, nodes)
    places = middles[:, :, None] + halves[:, :, None] * _NODES[degrees]
    rows = np.vstack([places.reshape(len(edges), -1), (moments @ to_weights).ravel()])
    rows = np.hstack([rows, columns[:, (counts <= nodes)[cells]]])
    return Summary(rows.T, (moments * (degrees == _ORDER - 1)) @ to_weights, bins)


def _moments(places: Array, weights: Array) -> Array:
    """The weighted sum of each product of Chebyshev polynomials, at (axes, N) places."""
    basis = np.empty((_ORDER, *places.shape))
    basis[0] = 1.0
    basis[1] = places
    doubled = 2 * places
    for degree in range(2, _ORDER):
        np.multiply(doubled, basis[degree - 1], out=basis[degree])
        basis[degree] -= basis[degree - 2]
    products = weights[None]
    for axis in range(len(places) - 1):
        products = (products[:, None] * basis[:, axis]).reshape(-1, len(weights))
    return np.asarray(products @ basis[:, -1].T).ravel()
