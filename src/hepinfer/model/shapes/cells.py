"""The cells of unbinned toys and Asimov data, which end at every kink and jump of the shapes."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from hepinfer.model.shapes.integrals import with_knots
from hepinfer.model.shapes.spectrum import Spectrum
from hepinfer.numerics.arrays import Array

# Cells shrink by these factors towards an endpoint, where a power of the distance may begin.
# Three Gauss nodes follow any such power across a factor of 2.
ASIMOV_GRADING = 2.0
# Toys are flat within a cell, so need finer ones.
TOY_GRADING = 2.0**0.25
# The graded cells start this share of the range away, where ordinary ones are fine enough.
_FARTHEST = 1 / 16
# Even beside a jump, no event lies within this share.
_NEAREST = 1e-9
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(3)


def has_corners(spectrum: Spectrum) -> bool:
    """Whether any shape of a ``spectrum`` has a kink or a jump."""
    return any(c.shape.broken or len(c.shape.knots) for c in spectrum.components)


def cell_edges(
    spectrum: Spectrum, edges: Array, values: Mapping[str, Array], grading: float
) -> Array:
    """The edges of cells at K points, (1 or K, M). Cells of no width pad the rows.

    Parameters
    ----------
    spectrum, edges
        The shapes, and cells that resolve them where they are smooth.
    values
        The (K, 1) values of each parameter.
    grading
        The ratio of neighbouring cells near a kink or jump that moves.
    """
    for component in spectrum.components:
        edges = with_knots(edges, component.shape.knots)
    count = max(map(len, values.values()), default=1)
    breaks = [
        component.shape.breaks(edges, component.arguments_at(values, count), ())
        for component in spectrum.components
        if component.shape.broken
    ]
    if not any(len(each.rows) for each in breaks):
        return edges[None]
    steps = math.ceil(math.log(_FARTHEST / _NEAREST, grading))
    distances = np.ptp(edges) * np.geomspace(_NEAREST, _FARTHEST, steps + 1)
    offsets = np.concatenate([-distances, [0.0], distances])
    rows = []
    for k in range(count):
        places = np.concatenate([each.places[each.rows == k] for each in breaks])
        rows.append(with_knots(edges, (places[:, None] + offsets).ravel()))
    size = max(map(len, rows))
    return np.array([np.pad(row, (0, size - len(row)), "edge") for row in rows])


def cell_rule(edges: Array) -> tuple[Array, Array]:
    """The Gauss nodes and weights in cells with (K, M) ``edges``: all first nodes, and so on."""
    half = np.diff(edges)[:, None] / 2
    nodes = edges[:, None, :-1] + half * (1 + _NODES[:, None])
    return nodes.reshape(len(edges), -1), (half * _WEIGHTS[:, None]).reshape(len(edges), -1)
