"""Draws events from a factor by rejection, under an envelope that is checked at every draw."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.model.shapes.likelihood import PIECE
from hepinfer.model.shapes.multivariate.areas import Columns
from hepinfer.model.shapes.multivariate.base import cells_of
from hepinfer.model.shapes.multivariate.factors import DensityFactor
from hepinfer.model.shapes.multivariate.panels import factor_panels, no_wider, on_axes, split
from hepinfer.numerics.arrays import Array

# The envelope is this much above the highest of the values at a cell's corners and middles.
_MARGIN = 1.1
# It also has this share of a flat density, so that every place is tried.
_FLOOR = 1e-3
# Cells are halved while the middles show this share of the density above the corners' envelope.
_HIDDEN_SHARE = 1e-3
# About so many cells cover the given columns at first.
_GIVEN_CELLS = 32
# With so many in each resolving panel, most draws are accepted.
_CELLS_IN_PANEL = 4
# A table of this many values takes a few tenths of a second.
_MOST_POINTS = 2**22
# Each attempt at least doubles the envelope where it failed.
_MOST_ATTEMPTS = 30
# Enough rounds for a million events of which one in a hundred is accepted.
_MOST_ROUNDS = 3000
# A density that only touches 0 may round to this share of its height below it.
_ROUNDING = 1e-9


class Sampler:
    """Draws the variables of a factor at one point of the parameters.

    Parameters
    ----------
    factor, values
        The factor, and the (1, 1) value of each parameter.
    given
        The values of its given columns, one for each event to be drawn.
    typical
        Values across the range of each variable.
    """

    def __init__(
        self,
        factor: DensityFactor,
        values: Columns,
        given: Mapping[str, Array],
        typical: Mapping[str, Array],
    ) -> None:
        self.factor = factor
        self.values = values
        self.given = {name: given[name] for name in factor.given}
        count = math.ceil(_GIVEN_CELLS ** (1 / max(len(self.given), 1)))
        outer = {name: _covering(column, count) for name, column in self.given.items()}
        parts = math.ceil(_CELLS_IN_PANEL ** (1 / len(factor.variables)))
        edges = list(outer.values())
        for observable in factor.observables:
            own, width = factor_panels(factor, values, observable, {**typical, **outer})
            is_joint = self.given or len(factor.variables) > 1
            edges.append(split(no_wider(own, width) if is_joint else own, parts))
        while True:
            self.edges = edges
            self.envelope, hidden = self._tabulated()
            edges = [split(own, 2) for own in edges]
            if hidden < _HIDDEN_SHARE or math.prod(2 * len(own) for own in edges) > _MOST_POINTS:
                break

    def _tabulated(self) -> tuple[Array, float]:
        """The envelope for each given cell and own cell, and what the corners alone would hide."""
        factor = self.factor
        places = [split(own, 2) for own in self.edges]
        first = len(self.given)
        places[first:] = [w.nearest(p) for w, p in zip(factor.windows, places[first:], strict=True)]
        columns = on_axes(dict(zip((*self.given, *factor.variables), places, strict=True)))
        heights = np.nan_to_num(factor.density(self.values, columns, 1, False)[0][0], posinf=0.0)
        at_events = heights[(slice(None, None, 2),) * first]
        if at_events.min() < -_ROUNDING * heights.max() or not heights.max() > 0:
            raise NoAnswerError(
                f"A sample's density of {factor.variables[0]!r} is negative or undefined where "
                "toys are to be drawn. Give its parameters ranges in which it is positive."
            )
        pairs = zip(factor.windows, self.edges[first:], strict=True)
        self.volumes = functools.reduce(np.multiply.outer, [w.widths(e) for w, e in pairs]).ravel()
        corners = _highest(heights, (0, 2)).reshape(-1, len(self.volumes))
        highest = _highest(heights, (0, 1, 2)).reshape(corners.shape)
        hidden = np.maximum(highest - _MARGIN * corners, 0) @ self.volumes
        return _MARGIN * highest + _FLOOR / self.volumes.sum(), float(hidden.max())

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """``count`` values of each of the factor's variables, from ``rng``."""
        for _ in range(_MOST_ATTEMPTS):
            found = self._attempt(count, rng)
            if found is not None:
                return dict(zip(self.factor.variables, found, strict=True))
        raise self._too_sharp()

    def _too_sharp(self) -> NoAnswerError:
        return NoAnswerError(
            f"A sample's density of {self.factor.variables[0]!r} is too sharp to draw toys from. "
            "Narrow the ranges, or use a method without toys."
        )

    def _attempt(self, count: int, rng: np.random.Generator) -> Array | None:
        """All events, or ``None`` after raising the envelope where the density was above it."""
        first = len(self.given)
        rows = cells_of(list(self.given.values()), self.edges[:first]) + np.zeros(count, dtype=int)
        running = np.cumsum(self.envelope * self.volumes, axis=1)
        running = (running / running[:, -1:] + np.arange(len(running))[:, None]).ravel()
        found = np.empty((len(self.factor.variables), count))
        for start in range(0, count, PIECE):
            pending = np.arange(start, min(start + PIECE, count))
            for _ in range(_MOST_ROUNDS):
                chosen = np.searchsorted(running, rows[pending] + rng.random(len(pending)), "right")
                places = uniform_in(chosen % len(self.volumes), self.edges[first:], rng)
                heights = self._heights(pending, places)
                ceilings = self.envelope.flat[chosen]
                if (above := heights > ceilings).any():
                    self.envelope.flat[chosen[above]] = 2 * heights[above]
                    return None
                found[:, pending] = places
                pending = pending[~(rng.random(len(pending)) * ceilings < heights)]
                if not len(pending):
                    break
            else:
                raise self._too_sharp()
        return found

    def _heights(self, events: Array, places: Sequence[Array]) -> Array:
        columns = {name: column[None, events] for name, column in self.given.items()}
        columns.update(zip(self.factor.variables, (own[None] for own in places), strict=True))
        return np.asarray(self.factor.density(self.values, columns, 1, False)[0][0])


def uniform_in(cells: Array, edges: Sequence[Array], rng: np.random.Generator) -> list[Array]:
    """A place from ``rng`` in each of some ``cells``, which are numbered among these ``edges``."""
    bins = np.unravel_index(cells, [len(own) - 1 for own in edges])
    pairs = zip(edges, bins, strict=True)
    return [own[i] + np.diff(own)[i] * rng.random(len(cells)) for own, i in pairs]


def _covering(column: Array, count: int) -> Array:
    """Some of a column's values, with its extremes, as the edges of about so many cells."""
    some = np.sort(column[:PIECE])
    even = np.searchsorted(some, np.linspace(some[0], some[-1], count // 2 + 1))
    ranks = np.append(np.linspace(0, len(some) - 1, count // 2 + 1).astype(int), even)
    edges = np.union1d(some[ranks.clip(max=len(some) - 1)], [column.min(), column.max()])
    return edges if len(edges) > 1 else edges.repeat(2)


def _highest(heights: Array, offsets: Sequence[int]) -> Array:
    """The largest value in each cell, among these of its three points along every axis."""
    for axis in range(heights.ndim):
        starts = np.arange(0, heights.shape[axis] - 1, 2)
        heights = functools.reduce(np.maximum, [heights.take(starts + i, axis) for i in offsets])
    return heights
