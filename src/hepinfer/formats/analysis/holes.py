"""Finds the parts of a range that a cut has emptied through other columns than the variable's.

A cut on the same mass in other units, or on the mass before a correction, does that. No expression
shows it, but the data do: events are there before the cut, and none is after it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hepinfer.formats.analysis.sections import Source
from hepinfer.formats.analysis.sources import Loader, expressions, kind_of
from hepinfer.model.blind_windows import outside
from hepinfer.model.shapes.windows import Windows
from hepinfer.model.specification import ShapeChannel
from hepinfer.model.specification.shapes import MAX_EVENTS_IN_GAP, Interval
from hepinfer.numerics.arrays import Array

# Single events are counted in so many bins, which shows a veto of half a percent of the range.
_UNBINNED_BINS = 200


def find_gaps(
    channel: ShapeChannel, sources: Sequence[Source], loader: Loader
) -> tuple[Interval, ...]:
    """The empty stretches that would hold many events if the cut were equally efficient everywhere.

    Parameters
    ----------
    channel
        The channel, with its data.
    sources, loader
        The sources of that data, and what reads them.
    """
    if not all(kind_of(source) == "ntuple" and (source.cut or source.weight) for source in sources):
        return ()
    observable = channel.observables[0]
    intervals = observable.windows or [(observable.low, observable.high)]
    windows = Windows(*np.transpose(outside(intervals, channel.blind_windows)))
    edges = observable.edges
    counts = channel.observed
    if edges is None:
        edges = windows.even_edges(_UNBINNED_BINS, (observable.low, observable.high))
        counts = np.histogram(channel.observed[:, 0], edges)[0]
    allowed = windows.widths(edges) > 0
    if counts[allowed].all() or not counts.any():
        return ()
    before = _before_cuts(sources, loader, edges, channel.blind_windows) * allowed
    expected = before * counts.sum() / max(before.sum(), 1.0)
    ends = np.flatnonzero(np.diff(counts == 0, prepend=False, append=False))
    return tuple(
        (float(edges[first]), float(edges[last]))
        for first, last in zip(ends[::2], ends[1::2], strict=True)
        if expected[first:last].sum() > MAX_EVENTS_IN_GAP
    )


def _before_cuts(
    sources: Sequence[Source], loader: Loader, edges: Array, blind: tuple[Interval, ...]
) -> Array:
    from hepinfer.inputs.filling import Request, fill

    requests = [
        Request(loader.ntuple(s, s.tree), expressions(s)[0], edges, blind=blind) for s in sources
    ]
    return np.sum([histogram.values for histogram in fill(requests)], axis=0)
