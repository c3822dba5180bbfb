"""Refuses a cut that vetoes a part of the range through other columns than the variable's.

A cut on the same mass in other units, or on the mass before a correction, does that. No expression
shows it, but the data do: events are there before the cut, none is after it, and the shapes
expect many.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError
from hepinfer.formats.analysis.context import ShapeChannel
from hepinfer.formats.analysis.sections import Source
from hepinfer.formats.analysis.sources import Loader, expressions, kind_of
from hepinfer.model.shapes.binned import BinnedShapes
from hepinfer.model.shapes.mixture import Spectrum
from hepinfer.numerics.arrays import Array

# The chance that so many expected events are all absent is 10⁻¹¹.
MISSING_EVENTS = 25.0
_UNBINNED_BINS = 200


def check_holes(
    channel: ShapeChannel, spectrum: Spectrum, sources: Sequence[Source], loader: Loader
) -> None:
    """Raise `InputError` if the cut has emptied a stretch that is not known to be vetoed.

    Parameters
    ----------
    channel, spectrum
        The channel, and its shapes with their rough fit as the first probe.
    sources, loader
        The sources of its data, and what reads them.
    """
    if not all(kind_of(source) == "ntuple" and (source.cut or source.weight) for source in sources):
        return
    edges = spectrum.even_edges(_UNBINNED_BINS) if channel.unbinned else spectrum.edges
    counts = np.histogram(channel.observed, edges)[0] if channel.unbinned else channel.observed
    allowed = spectrum.widths(edges) > 0
    if counts[allowed].all() or not counts.any():
        return
    term = BinnedShapes(replace(spectrum, rough=True), edges, counts)
    expected = term.rates(np.array([[spectrum.probes[name][0] for name in term.names]]))[0]
    ends = np.flatnonzero(np.diff(counts == 0, prepend=False, append=False))
    empty = map(slice, ends[::2], ends[1::2])
    holes = [stretch for stretch in empty if expected[stretch].sum() > MISSING_EVENTS]
    if not holes:
        return
    before = _before_cuts(sources, loader, edges) * allowed
    for hole in holes:
        if before[hole].sum() * counts.sum() > MISSING_EVENTS * before.sum():
            raise InputError(
                f"The cut removes every event from {edges[hole.start]:g} to {edges[hole.stop]:g}, "
                f"where the shapes expect {expected[hole].sum():.0f}, through columns that cannot "
                "be separated from the variable. Leave that stretch out with a 'range' or with a "
                "cut on the variable itself. If the shapes describe it, set 'sculpted: true'."
            )


def _before_cuts(sources: Sequence[Source], loader: Loader, edges: Array) -> Array:
    from hepinfer.inputs.filling import Request, fill

    requests = [Request(loader.ntuple(s, s.tree), expressions(s)[0], edges) for s in sources]
    return np.sum([histogram.values for histogram in fill(requests)], axis=0)
