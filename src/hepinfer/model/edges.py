"""The places where a likelihood ends or has a corner, as constraints for a fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepinfer.numerics.arrays import Array, doubles


class Edges(NamedTuple):
    """E walls and kinks, linearised at K points. An edge lies where its ``gap`` is 0.

    Beyond a wall, where the gap is negative, the data are impossible. At a kink the slope of
    −ln L along the gap jumps. An edge keeps its place among the E from point to point.

    Attributes
    ----------
    row_start, column
        Edge i depends on the parameters ``column[row_start[i]:row_start[i + 1]]``.
    gap
        The signed distance from each edge, in events, shape (K, E).
    slope
        The derivatives of the gaps, laid out like ``column``, shape (K, len(column)).
    cost
        By how much the slope of −ln L rises as the gap passes 0; infinite for a wall. (K, E).
    events
        The events that keep a fit off each wall, as a bin's count does, shape (K, E).
    wall, lever
        The wall whose gap has a corner at each kink too, shape (E,), and by how much its slope
        along the kink's gap rises there, shape (K, E). The lever of a wall is 0.
    group, share
        Kinks whose cells keep their sum are a group, named by its first edge, shape (E,). At any
        of them, the slope of each one's wall falls by that one's share, shape (K, E).
    """

    row_start: Array
    column: Array
    gap: Array
    slope: Array
    cost: Array
    events: Array
    wall: Array
    lever: Array
    group: Array
    share: Array

    def first_point(self) -> Edges:
        """A copy of the edges at the first of the K points."""
        by_point = ("gap", "slope", "cost", "events", "lever", "share")
        return self._replace(**{name: getattr(self, name)[:1].copy() for name in by_point})

    def rows(self, point: int, chosen: Array, size: int) -> Array:
        """The derivatives of some gaps, as a dense matrix.

        Parameters
        ----------
        point
            Which of the K points.
        chosen
            The positions of the edges, one for each row.
        size
            The number of parameters, and so of columns.
        """
        rows = np.zeros((len(chosen), size))
        for row, edge in zip(rows, chosen, strict=True):
            entries = slice(*self.row_start[edge : edge + 2])
            np.add.at(row, self.column[entries], self.slope[point, entries])
        return rows


def walls(gap: Array, slope: Array, events: Array | float = 0.0) -> Edges:
    """Walls that may each depend on every parameter.

    Parameters
    ----------
    gap, slope
        The gaps and their derivatives, shapes (K, E) and (K, E, p).
    events
        The events that keep a fit off each wall.
    """
    points, number, size = slope.shape
    return Edges(
        row_start=size * np.arange(number + 1),
        column=np.tile(np.arange(size), number),
        gap=gap,
        slope=slope.reshape(points, number * size),
        cost=np.full(gap.shape, np.inf),
        events=np.broadcast_to(events, gap.shape),
        wall=np.arange(number),
        lever=np.zeros(gap.shape),
        group=np.arange(number),
        share=np.zeros(gap.shape),
    )


def joined(parts: Sequence[Edges], columns: Sequence[Array]) -> Edges:
    """The edges of several terms in one set.

    Parameters
    ----------
    parts
        Each term's edges, at the same K points.
    columns
        For each term, the positions of its parameters in the model.
    """
    lengths = np.concatenate([np.diff(part.row_start) for part in parts])
    placed = [own[part.column] for part, own in zip(parts, columns, strict=True)]
    firsts = np.cumsum([0] + [len(part.wall) for part in parts[:-1]])
    offsets = np.repeat(firsts, [len(part.wall) for part in parts])
    return Edges(
        row_start=np.append(0, np.cumsum(lengths)),
        column=np.concatenate(placed).astype(np.uint32),
        gap=doubles(np.hstack([part.gap for part in parts])),
        slope=doubles(np.hstack([part.slope for part in parts])),
        cost=doubles(np.hstack([part.cost for part in parts])),
        events=doubles(np.hstack([part.events for part in parts])),
        wall=np.concatenate([part.wall for part in parts]) + offsets,
        lever=doubles(np.hstack([part.lever for part in parts])),
        group=np.concatenate([part.group for part in parts]) + offsets,
        share=doubles(np.hstack([part.share for part in parts])),
    )
