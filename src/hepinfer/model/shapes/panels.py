"""From any shape to polynomials in panels, which are cut until they follow it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hepinfer.model.shapes.base import Breaks, Shape, row_count
from hepinfer.model.shapes.piecewise import NODES, PLACES, TO_POWERS, Piecewise, rough_panels
from hepinfer.model.specification.shapes import Interval
from hepinfer.numerics.arrays import Array, doubles

# The first edges around a peak, in its widths: steps that suit a Gaussian and then a power law,
# which grow where a tail no longer holds much.
_FROM_PEAK = np.concatenate([[0.5, 1, 2, 3, 4.25, 6, 8], 2.0 ** np.arange(4, 40)])
_AROUND_PEAK = np.concatenate([-_FROM_PEAK, [0.0], _FROM_PEAK])
# A shape that is no peak starts with so many panels in the range, and as many on each side.
_EVEN_PANELS = 8
# Breaks are looked for between edges that are this share of the range apart.
_BREAK_SEPARATION = 1 / 32
# Edges around a break, where a power may begin, in lengths of the range. Between the nearest two,
# Leibniz's rule gives the derivatives.
_FROM_BREAK = 0.5 ** np.arange(27, 3, -1)
_AROUND_BREAK = np.concatenate([-_FROM_BREAK, _FROM_BREAK])
# An error of this share of the area in the range does no harm.
_HARMLESS = 1e-14
# A panel that fails is cut into this many, so many times at most.
_PARTS = 3
_MOST_CUTS = 18  # which locates a jump to 10⁻⁹ of the range
# No more is spent on a row with this many failing panels, such as a very fast oscillation has.
_MOST_FAILING = 512
# A table is useless if panels that are negative or rough hold this share of its area. A fit of N
# events could gain N times that from the error of the area.
_MOST_UNRESOLVED = 1e-5
# Errors below this share of a table's highest value are no sign of that.
_ROUNDING = 1e-9


class PanelSampler:
    """Tabulates one shape. Where it is negative or not defined, it is taken as 0.

    A row at which it overflows gets no panels, and so is impossible.

    Parameters
    ----------
    shape, span
        The shape, and the range that it was made for.
    support
        The interval to cover.
    """

    def __init__(self, shape: Shape, span: Interval, support: Interval) -> None:
        self.shape = shape
        self.span = span
        self.support = support
        self.length = span[1] - span[0]
        self._peak_slots = shape.peak_slots
        even = np.linspace(span[0] - self.length, span[1] + self.length, 3 * _EVEN_PANELS + 1)
        self._fixed = np.concatenate([support, shape.knots, [] if is_all_peaks(shape) else even])

    @np.errstate(all="ignore")
    def table(self, arguments: Sequence[Array], wanted: Sequence[int]) -> Piecewise:
        """The shape at K rows of ``arguments``, with the derivatives that are ``wanted``."""
        count = row_count(arguments)
        breaks = self._breaks(arguments, wanted)
        rows, left, right = self._first_panels(arguments, breaks)
        scale = self._scale(arguments)
        passed = []
        harmless = None
        for cuts in range(_MOST_CUTS + 1):
            width = right - left
            x = left[:, None] + width[:, None] * (0.5 + 0.5 * PLACES)
            values = self._values(x, arguments, wanted, rows, scale)
            if harmless is None:
                counts = (right > self.span[0]) & (left < self.span[1])
                harmless = _HARMLESS * np.bincount(
                    rows, counts * width * values[:, 0, NODES // 2], count
                )
            failed = rough_panels(doubles(values[:, 0]), harmless[rows] / width)
            failed &= ~self._move_breaks(breaks, rows, left, right, values)
            if cuts == _MOST_CUTS or not failed.any():
                passed.append((rows, left, right, values))
                break
            failed &= np.bincount(rows, failed)[rows] <= _MOST_FAILING
            passed.append((rows[~failed], left[~failed], right[~failed], values[~failed]))
            if not failed.any():
                break
            edges = np.linspace(left[failed], right[failed], _PARTS + 1).T
            rows, left, right = _panels(rows[failed], edges)
        rows, left, right, values = (np.concatenate(each) for each in zip(*passed, strict=True))
        order = np.lexsort((left, rows))
        heights = np.bincount(rows, values[:, 0].max(axis=1), count)
        order = order[((heights > 0) & (heights < np.inf))[rows[order]]]
        first = np.searchsorted(rows[order], np.arange(count + 1))
        return piecewise(first, left[order], right[order], values[order])

    def _values(
        self, x: Array, arguments: Sequence[Array], wanted: Sequence[int], rows: Array, scale: Array
    ) -> Array:
        """The (panels, outputs, nodes) values at ``x``, whose panels belong to these ``rows``."""
        if len(scale) == 1:
            heights, slopes = self.shape.scaled(x.reshape(1, -1), arguments, wanted, scale)[0]
        else:
            own = [argument[rows] for argument in arguments]
            heights, slopes = self.shape.scaled(x, own, wanted, scale[rows])[0]
        values = np.stack([each.reshape(x.shape) for each in (heights, *slopes)], axis=1)
        kept = np.isfinite(values)
        kept[:, 0] = True
        return np.where(kept & (values[:, :1] > 0), values, 0.0)

    def _scale(self, arguments: Sequence[Array]) -> Array:
        """For each row, a scale that keeps the shape from overflowing; see `Shape.scaled`."""
        scale = np.zeros((row_count(arguments), 1))
        if self.shape.written:
            x = np.linspace(*self.span, 4 * _EVEN_PANELS)[None]
            scale = scale + self.shape.scaled(x, arguments, ())[1]
        return scale

    def _breaks(self, arguments: Sequence[Array], wanted: Sequence[int]) -> Breaks | None:
        if not self.shape.broken:
            return None
        low = max(self.support[0], self.span[0] - self.length)
        high = min(self.support[1], self.span[1] + self.length)
        count = math.ceil((high - low) / (_BREAK_SEPARATION * self.length))
        return self.shape.breaks(np.linspace(low, high, count + 1), arguments, wanted)

    def _first_panels(
        self, arguments: Sequence[Array], breaks: Breaks | None
    ) -> tuple[Array, Array, Array]:
        count = row_count(arguments)
        columns = [np.broadcast_to(self._fixed, (count, len(self._fixed)))]
        columns += self.shape.joints(arguments)
        for position, width in self._peak_slots:
            columns.append(arguments[position] + arguments[width] * _AROUND_PEAK)
        edges = np.concatenate(columns, axis=1)
        if breaks is not None and len(breaks.rows):
            ranks = np.arange(len(breaks.rows)) - np.searchsorted(breaks.rows, breaks.rows)
            places = np.full((count, ranks.max() + 1, 1), -np.inf)
            places[breaks.rows, ranks, 0] = breaks.places
            distances = np.abs(edges[:, None] - places).min(axis=1)
            edges = np.where(distances < self.length * _FROM_BREAK[0], -np.inf, edges)
            edges = np.hstack([edges, (places + self.length * _AROUND_BREAK).reshape(count, -1)])
        edges = np.fmin(np.fmax(edges, self.support[0]), self.support[1])
        return _panels(np.arange(count), np.sort(edges, axis=1))

    def _move_breaks(
        self, breaks: Breaks | None, rows: Array, left: Array, right: Array, values: Array
    ) -> Array:
        """Set the derivatives in the panels that hold a break, and say which those are.

        A break that moves trades the density on one side for the other's.
        """
        central = np.zeros(len(rows), dtype=bool)
        if breaks is None:
            return central
        places = breaks.places[:, None]
        holds = (breaks.rows[:, None] == rows) & (left < places) & (places < right)
        which, panels = np.nonzero(holds)
        steps = (values[panels, 0, 0] - values[panels, 0, -1]) / (right - left)[panels]
        values[panels, 1:] = (steps[:, None] * breaks.slopes[which])[:, :, None]
        values[panels, 0] = values[panels, 0].mean(axis=1, keepdims=True)
        central[panels] = True
        return central


def is_all_peaks(shape: Shape) -> bool:
    """Whether a ``shape`` is a peak, or made of nothing else, and so falls off on both sides."""
    return shape.peak and all(map(is_all_peaks, shape.parts))


@np.errstate(all="ignore")
def is_resolved(edges: Array, values: Array) -> bool:
    """Whether polynomials through the (panels, nodes) ``values`` between ``edges`` are a density.

    If they swing below 0, their integral is less than that of the heights that events get.
    """
    widths = np.diff(edges)
    highest = np.abs(values).max(axis=1)
    floors = np.full(len(widths), _ROUNDING * highest.max(initial=0.0))
    is_rough = rough_panels(doubles(values), floors)
    errors = np.where(is_rough, highest, np.maximum(-values.min(axis=1), 0.0))
    return bool(widths @ errors <= _MOST_UNRESOLVED * (widths @ highest) < np.inf)


def piecewise(first: Array, left: Array, right: Array, values: Array) -> Piecewise:
    """The table with ``values`` at the nodes of its panels; ``first``, ``left`` and ``right`` are
    as in `Piecewise`."""
    heights = values[:, 0].T
    lowest = np.maximum(heights.min(axis=0), 0.0)
    powers = values.reshape(-1, NODES) @ TO_POWERS.T
    return Piecewise(first, left, right, powers.reshape(values.shape), lowest, heights.max(axis=0))


def _panels(rows: Array, edges: Array) -> tuple[Array, Array, Array]:
    """The row and the two ends of each panel between sorted edges, if it has a width."""
    which, columns = np.nonzero(edges[:, 1:] > edges[:, :-1])
    return rows[which], edges[which, columns], edges[which, columns + 1]
