"""The parts of a channel's range that its cuts allow, and shapes that vanish outside them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepinfer.model.shapes.base import Breaks, Shape, Sloped
from hepinfer.model.specification.shapes import Interval
from hepinfer.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Windows:
    """The intervals from ``low`` to ``high`` of a variable. They are in order and do not touch."""

    low: Array
    high: Array

    @classmethod
    def of(cls, edges: Array, allowed: Array) -> Windows:
        """The bins between ``edges`` that are ``allowed``, with neighbours joined."""
        changes = np.flatnonzero(np.diff(allowed, prepend=False, append=False))
        return cls(edges[changes[::2]], edges[changes[1::2]])

    @property
    def intervals(self) -> list[Interval]:
        """The ends of each window."""
        return list(zip(self.low.tolist(), self.high.tolist(), strict=True))

    @property
    def length(self) -> float:
        """The sum of the windows' widths."""
        return float(np.sum(self.high - self.low))

    def vetoes(self, span: Interval) -> list[Interval]:
        """The parts of the range ``span`` that lie in no window."""
        gaps = zip([span[0], *self.high.tolist()], [*self.low.tolist(), span[1]], strict=True)
        return [(low, high) for low, high in gaps if low < high]

    def contain(self, x: Array) -> Array:
        """Which values of ``x`` lie in a window or on an end of one."""
        return np.searchsorted(self.low, x, "right") > np.searchsorted(self.high, x, "left")

    def contain_bins(self, edges: Array) -> Array:
        """Which bins lie in a window, given ``edges`` that are already `split`."""
        return self.contain((edges[1:] + edges[:-1]) / 2)

    def nearest(self, x: Array) -> Array:
        """The values in a window closest to ``x``. Like a bin, a window lacks its upper end."""
        window = np.searchsorted((self.high[:-1] + self.low[1:]) / 2, x)
        return np.clip(x, self.low[window], np.nextafter(self.high, -np.inf)[window])

    def split(self, edges: Array) -> Array:
        """The ``edges`` with the windows' ends added, so that no bin is allowed only in part."""
        return np.union1d(edges, [self.low, self.high])

    def widths(self, edges: Array) -> Array:
        """The allowed length of each bin between the ``edges``."""
        parts = self.split(edges)
        lengths = np.diff(parts) * self.contain_bins(parts)
        return np.add.reduceat(lengths, np.searchsorted(parts, edges[:-1]))

    def shares(self, count: int) -> list[int]:
        """``count`` bins shared out by the windows' widths, rounded up."""
        return [math.ceil(count * width / self.length) for width in self.high - self.low]

    def even_edges(self, count: int, span: Interval) -> Array:
        """About ``count`` bins in ``span``, equal within each window, and one for each veto."""
        pairs = zip(self.intervals, self.shares(count), strict=True)
        edges = (np.linspace(low, high, share + 1) for (low, high), share in pairs)
        return np.union1d(span, list(itertools.chain(*edges)))


class Windowed(Shape):
    """A shape times 1 inside some windows and 0 outside, where it need not be defined.

    The bins that it is integrated over must be `Windows.split`.
    """

    def __init__(self, shape: Shape, windows: Windows) -> None:
        self.shape = shape
        self.windows = windows
        self.slots = shape.slots
        self.normalised = shape.normalised
        self.analytic = shape.analytic
        self.linear = shape.linear
        self.written = shape.written
        self.broken = shape.broken
        self.knots = shape.knots
        self.parts = shape.parts

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        return self.scaled(x, arguments, wanted)[0]

    def scaled(
        self,
        x: Array,
        arguments: Sequence[Array],
        wanted: Sequence[int],
        scale: Array | None = None,
    ) -> tuple[Sloped, Array]:
        inside = self.windows.contain(x)
        if inside.all():
            return self.shape.scaled(x, arguments, wanted, scale)
        harmless = (self.windows.low[0] + self.windows.high[0]) / 2
        found, scale = self.shape.scaled(np.where(inside, x, harmless), arguments, wanted, scale)
        return _only(inside, found), scale

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        areas = self.shape.integrals(edges, arguments, wanted)
        return _only(self.windows.contain_bins(edges), areas)

    def breaks(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Breaks:
        return self.shape.breaks(edges, arguments, wanted)


def _only(kept: Array, found: Sloped) -> Sloped:
    values, slopes = found
    return values * kept, [slope * kept for slope in slopes]
