"""What the cuts and the ``range`` of a channel of shapes leave of its variable."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError
from hepinfer.expressions import DRAW, Node, node, parse, quoted, walk
from hepinfer.formats.analysis.events import Events
from hepinfer.formats.analysis.schema import ChannelSection
from hepinfer.formats.analysis.sections import Source
from hepinfer.formats.analysis.separation import (
    SLIVER,
    InseparableError,
    allowed_values,
    substituted,
)
from hepinfer.formats.analysis.sources import Loader, expressions, in_channel, kind_of
from hepinfer.inputs.draw.program import CONSTANTS
from hepinfer.inputs.histogram import EDGE_TOLERANCE, Histogram
from hepinfer.inputs.tables.base import EventTable
from hepinfer.model.shapes.windows import Interval, Windows
from hepinfer.numerics.arrays import Array

# Bisection leaves a few units of rounding in the last digits of a window's ends.
_DIGITS = 13


class Vetoes:
    """Finds the windows of one channel, and brings its histograms into them.

    Parameters
    ----------
    section, loader
        The channel, and what reads its sources.
    edges
        The channel's final bins, or the ends of its range if it has none.
    binned
        Whether any data or sample is a histogram, whose bins a ``range`` cannot split.

    Attributes
    ----------
    windows
        Where events can be, or ``None`` if that is the whole range.
    """

    def __init__(self, section: ChannelSection, loader: Loader, edges: Array, binned: bool) -> None:
        self.section = section
        self.loader = loader
        self.edges = edges
        self.span = (float(edges[0]), float(edges[-1]))
        self.sliver = SLIVER * (self.span[1] - self.span[0])
        self.asked = self._windows([self._range(binned)])
        windows = self._windows([self.asked.intervals, self._passed_by_data().intervals], needed=2)
        if not windows.intervals:
            raise InputError(
                f"The cut leaves nothing of the range from {self.span[0]:g} to {self.span[1]:g}. "
                "Check the cut, the range and their units."
            )
        self.windows = None if windows.intervals == [self.span] else windows

    def _nearest_edges(self, x: Array) -> Array:
        return self.edges[np.searchsorted((self.edges[1:] + self.edges[:-1]) / 2, x)]

    def _range(self, binned: bool) -> list[Interval]:
        """The intervals of ``range``, on the edges of bins if there are any."""
        intervals = self.section.intervals
        if len(intervals) < 2:
            return [self.span]
        ends = np.clip(intervals, *self.span)
        if binned:
            nearest = self._nearest_edges(ends)
            apart = np.abs(nearest - ends) > EDGE_TOLERANCE * np.diff(self.edges).min()
            if apart.any():
                raise InputError(
                    f"'range' has an end at {ends[apart][0]:g}, but bins cannot be split. The "
                    f"nearest edge is {nearest[apart][0]:g}."
                )
            ends = nearest
        return [(low, high) for low, high in ends.tolist()]

    def _passed_by_data(self) -> Windows:
        """What the cuts of the data allow. Its sources may also share out the range."""
        sources = [in_channel(source, self.section) for source in self.section.data or ()]
        lenient = self.section.sculpted
        opened = self.section.blind is not True
        passed = [self._passed(source, lenient=lenient, opened=opened) for source in sources]
        passed = passed or [self._passed(None, lenient=lenient)]
        windows = self._windows(passed)
        everywhere = self._windows(passed, needed=len(passed))
        if everywhere.intervals != windows.intervals and self._windows(passed, 2).intervals:
            raise InputError(
                "The sources of the data have different cuts on the variable, which no one shape "
                "describes. Give them the same cut, or a channel each."
            )
        return windows

    def _passed(
        self, source: Source | None, *, lenient: bool, opened: bool = True
    ) -> list[Interval]:
        """What the cut and weight of an ntuple allow; for any other source, the channel's cut."""
        is_ntuple = source is not None and kind_of(source) == "ntuple"
        variable = source.variable if source and is_ntuple else self.section.variable
        factors = [source.cut, source.weight] if source and is_ntuple else [self.section.cut]
        if not variable or not any(factors):
            return [self.span]
        if source and is_ntuple:
            variable, *factors = expressions(source)
        texts = [text for text in factors if text and text.strip()]
        with self._table(source if is_ntuple and opened else None) as table:
            trees = [_expanded(text, table) for text in texts]
            cut = functools.reduce(functools.partial(node, "&&"), trees, node("number", value=1.0))
            tree = _expanded(variable, table)
        try:
            return allowed_values(tree, cut, self.span, lenient=lenient)
        except InseparableError:
            raise InputError(
                f"The cut {' with the weight '.join(map(quoted, texts))} depends on the variable "
                f"{quoted(variable)} in a way that cannot be separated from other columns, so "
                "shapes cannot be normalised to it. Write it as (a cut on the variable itself) && "
                "(a cut on other columns), or give each case a channel. If it only bends the "
                "spectrum smoothly and the shapes describe that, set 'sculpted: true'."
            ) from None

    @contextlib.contextmanager
    def _table(self, source: Source | None) -> Iterator[EventTable | None]:
        if source is None:
            yield None
        else:
            with self.loader.ntuple(source, source.tree).open() as table:
                yield table

    def _windows(self, sets: Sequence[Sequence[Interval]], needed: int = 1) -> Windows:
        """Where at least ``needed`` of some sets of intervals overlap."""
        ends = np.unique([end for each in sets for interval in each for end in interval])
        ends = ends[np.diff(ends, prepend=-math.inf) > self.sliver]
        # An end within rounding of a short decimal, or better of a bin's edge, is that number.
        decimals = np.array([float(f"{end:.{_DIGITS}g}") for end in ends])
        for simpler in (decimals, self._nearest_edges(ends)):
            ends = np.where(np.abs(simpler - ends) <= self.sliver, simpler, ends)
        edges = np.union1d(self.span, ends)
        centres = (edges[1:] + edges[:-1]) / 2
        counts = [
            sum(any(low <= centre <= high for low, high in each) for each in sets)
            for centre in centres
        ]
        return Windows.of(edges, np.array(counts) >= needed)

    def describe(self) -> str:
        """The windows in words."""
        assert self.windows is not None
        return " and ".join(f"{low:g} to {high:g}" for low, high in self.windows.intervals)

    def events(self, events: Events) -> Events:
        """The events in the windows, of those in the range. One on an upper end is moved inside."""
        if self.windows is None:
            return events
        events = events.take(self.asked.nearest(events.values) == events.values)
        moved = self.windows.nearest(events.values)
        return replace(events, values=moved).take(np.abs(moved - events.values) <= self.sliver)

    @property
    def allowed_bins(self) -> Array:
        """Which bins are not vetoed as a whole."""
        assert self.windows is not None
        return self.windows.widths(self.edges) > 0

    def emptied(self, histogram: Histogram) -> Histogram:
        """A histogram without the contents of the bins that are vetoed as a whole."""
        kept = np.pad(self.allowed_bins, 1, constant_values=True)
        return replace(histogram, sums=histogram.sums * kept, squares=histogram.squares * kept)

    def check_partial_bins(self, histogram: Histogram, sources: Sequence[Source]) -> None:
        """Refuse contents in a bin that is vetoed in part, unless the same cut has filled it."""
        assert self.windows is not None
        widths = self.windows.widths(self.edges)
        partial = (widths > 0) & (widths < np.diff(self.edges) - self.sliver)
        partial &= histogram.values != 0
        for source in sources if partial.any() else ():
            own = self._passed(source, lenient=True) if kind_of(source) == "ntuple" else [self.span]
            vetoed = self._windows([own, self.windows.vetoes(self.span)], needed=2)
            doubtful = partial & (vetoed.widths(self.edges) > 0)
            if doubtful.any():
                low, high = self.edges[doubtful.argmax() :][:2]
                raise InputError(
                    f"The cut on the variable allows {self.describe()}, so only a part of the bin "
                    f"from {low:g} to {high:g}, and this source was not filled with that cut. Put "
                    "bin edges on the ends of the cut, or fill it from events with the same cut."
                )

    def applied_to(self, sources: Sequence[Source]) -> list[Interval]:
        """The parts of the vetoes that their cuts have already taken out of all ``sources``."""
        if self.windows is None or any(kind_of(source) != "ntuple" for source in sources):
            return []
        passed = [self._passed(source, lenient=True) for source in sources]
        return self._windows([self.windows.intervals, *passed]).vetoes(self.span)

    def check_whole_peaks(self, sources: Sequence[Source]) -> None:
        """Refuse templates at several masses that a cut has made a hole in, as it would move."""
        for source in sources:
            if kind_of(source) != "ntuple":
                continue
            if len(self._windows([self._passed(source, lenient=True)]).intervals) > 1:
                raise InputError(
                    "The cut takes a window out of this template, which would move with the mass. "
                    "Give the channel a 'range' of several intervals instead, or give the cut to "
                    "the data's source alone."
                )


def _expanded(text: str, table: EventTable | None, aliases: tuple[str, ...] = ()) -> Node:
    """An expression with its aliases written out, and each column under one name."""
    if table is not None and text.strip() in table.names():
        tree = node("name", value=text.strip())
    else:
        try:
            tree = parse(text, DRAW)
        except InputError:  # without a table, this may be a column's name with spaces in it
            if table is not None or not set(text).isdisjoint("<>="):
                raise
            tree = node("name", value=text.strip())
    names = {}
    for item in walk(tree):
        if item.operation != "name":
            continue
        if table is not None and (leaf := table.find(item.value)):
            names[item] = node("name", value=leaf.name)
        elif table is not None and item.value in table.aliases.keys() - aliases:
            names[item] = _expanded(table.aliases[item.value], table, (*aliases, item.value))
        elif item.value in CONSTANTS:
            names[item] = node("number", value=CONSTANTS[item.value])
        elif table is not None and (leaf := table.find_in_friends(item.value)):
            names[item] = node("name", value=leaf.name)
    return substituted(tree, names)
