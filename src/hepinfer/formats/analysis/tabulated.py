"""The densities that come from sources: histograms, kernel estimates and efficiencies."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hepinfer.errors import InputError
from hepinfer.formats.analysis.document import Place
from hepinfer.formats.analysis.schema import ChannelSection
from hepinfer.formats.analysis.sections import Source
from hepinfer.formats.analysis.shape_schema import DensitySection
from hepinfer.formats.analysis.sources import Loader, PendingSum, in_channel, kind_of
from hepinfer.formats.analysis.vetoes import Vetoes
from hepinfer.inputs.histogram import EDGE_TOLERANCE, Histogram, are_counts
from hepinfer.model.parameters import (
    MC_STATISTICS,
    Constraint,
    GaussianConstraint,
    Parameter,
    PoissonConstraint,
)
from hepinfer.model.shapes.tabulated import Mirror, kernel_table
from hepinfer.model.specification import Density
from hepinfer.model.specification.shapes import Interval
from hepinfer.numerics.arrays import Array

# The cost of a fit grows with the square of the bins that have a parameter.
MAX_UNCERTAIN_BINS = 200
# A bin in which no event or every event passes gets this many of the missing kind, as Jeffreys'
# prior would give it. Its error is then finite, and an event in the data is not impossible.
_LEAST_EVENTS = 0.5
# Contents that were stored in single precision agree to this share.
_ROUNDING = 1e-6
# A veto parts a kernel estimate only if so many events lie on each side.
_FEWEST_EVENTS = 10
_HOLE_IN_CONVOLUTION = (
    "The channel's cut takes a window out of this source, which the convolution would smear. "
    "Give the channel a 'range' of several intervals, or give the cut to the data's source alone."
)


class DensityTable(NamedTuple):
    """A density with its arguments, and the parameters for the errors of its bins."""

    density: Density
    parameters: tuple[Parameter, ...] = ()


class _Use(NamedTuple):
    """Where a table is used: the vetoes, the interval that matters, and whether it is smeared."""

    vetoes: Vetoes
    span: Interval
    convolved: bool

    @property
    def holes(self) -> list[Interval]:
        windows = self.vetoes.windows
        return windows.vetoes(self.vetoes.span) if windows else []

    def overlaps(self, edges: Array) -> Array:
        margin = EDGE_TOLERANCE * np.diff(edges)
        return (edges[1:] - margin > self.span[0]) & (edges[:-1] + margin < self.span[1])

    def hides(self, edges: Array) -> Array:
        """Which bins lie inside a veto as a whole."""
        return _lengths_in(self.holes, edges) > (1 - EDGE_TOLERANCE) * np.diff(edges)


class Tables:
    """Asks for the sources of one channel's densities, and reads them once those are filled.

    Parameters
    ----------
    channel, loader
        The channel, and what reads its sources.
    """

    def __init__(self, channel: ChannelSection, loader: Loader) -> None:
        self.channel = channel
        self.loader = loader
        self._readers: dict[int, Callable[[Vetoes], DensityTable]] = {}

    def ask(self, section: DensitySection, place: Place) -> None:
        """Ask for the sources of a ``section`` at a ``place`` in the file, and of its parts."""
        for own, own_place, convolved in sections_in(section, place, False):
            if not (own.source or own.passed):
                continue
            with self.loader.document.at(*own_place):
                read = {"histogram": self._histogram, "kernel": self._kernel}.get(
                    str(own.shape), self._efficiency
                )(own, own_place)
            self._readers[id(own)] = functools.partial(self._read, read, own_place, convolved)

    def read(self, vetoes: Vetoes) -> dict[int, DensityTable]:
        """The table of each section, by its ``id``, in a channel with these ``vetoes``."""
        return {key: read(vetoes) for key, read in self._readers.items()}

    def _read(
        self, read: Callable[[_Use], DensityTable], place: Place, convolved: bool, vetoes: Vetoes
    ) -> DensityTable:
        low, high = vetoes.span
        # What is convolved also counts beyond the range, and a resolution around 0.
        span = (min(2 * low - high, low - high), max(2 * high - low, high - low))
        with self.loader.document.at(*place):
            return read(_Use(vetoes, span if convolved else vetoes.span, convolved))

    def _pending(self, section: DensitySection, sources: list[Source], place: Place) -> PendingSum:
        """The sum of ``sources`` in the section's bins, in their own, or else in the channel's."""
        bins = section.bins or (None if all(map(_has_edges, sources)) else self.channel.bins)
        if bins is None and not all(map(_has_edges, sources)):
            raise InputError(f"This {section.shape} has no edges. Give it 'bins'.")
        changes: dict[str, Any] = {"bins": bins, "intervals": [], "rebin": None, "flow": "drop"}
        return self.loader.histogram(sources, self.channel.model_copy(update=changes), place)

    def _histogram(self, section: DensitySection, place: Place) -> Callable[[_Use], DensityTable]:
        sources = [in_channel(source, self.channel) for source in section.source or ()]
        pending = self._pending(section, sources, (*place, "source"))

        def read(use: _Use) -> DensityTable:
            histogram = pending.finish(pending.parts())
            edges = _edges_of(histogram)
            # The channel applies its vetoes itself, so bins that they have thinned are made whole.
            lost = _lengths_in(use.vetoes.applied_to(sources), edges) / np.diff(edges)
            if use.convolved and lost.any():
                raise InputError(_HOLE_IN_CONVOLUTION)
            heights = histogram.values / np.diff(edges) / np.where(lost < 1, 1 - lost, 1.0)
            heights = np.where(use.overlaps(edges) | (heights > 0), heights, 0.0)
            heights = _bridged(edges, heights, use.hides(edges) & (heights == 0))
            uncertain = use.overlaps(edges) & (histogram.values > 0) & (histogram.variances > 0)
            uncertain &= use.convolved | ~use.hides(edges)
            bins = self._uncertain_bins(section, place, uncertain)
            counts = histogram.values[bins] ** 2 / histogram.variances[bins]
            constraints = [PoissonConstraint(count, count) for count in counts.tolist()]
            settings = {"edges": edges, "contents": heights * np.diff(edges), "uncertain": bins}
            return self._table(section, place, settings, [histogram], bins, constraints)

        return read

    def _efficiency(self, section: DensitySection, place: Place) -> Callable[[_Use], DensityTable]:
        # The channel's cut is what an efficiency measures, so it is added to neither source.
        uncut = self.channel.model_copy(update={"cut": None})
        sides = {"passed": section.passed or [], "total": section.total or []}
        if section.source:
            sides = dict(zip(sides, self._stored_efficiency(section.source), strict=True))
        pending = [
            self._pending(
                section,
                [in_channel(source, uncut) for source in sources],
                (*place, "source" if section.source else key),
            )
            for key, sources in sides.items()
        ]

        def read(use: _Use) -> DensityTable:
            passed, total = (_as_counts(each.finish(each.parts())) for each in pending)
            passed.check_bins(total)
            edges = _edges_of(total)
            margin = EDGE_TOLERANCE * np.diff(edges).min()
            low, high = use.vetoes.span
            if edges[0] > low + margin or edges[-1] < high - margin:
                raise InputError(
                    f"The efficiency reaches from {edges[0]:g} to {edges[-1]:g}, and the range "
                    f"from {low:g} to {high:g}. Narrow the range, or add bins."
                )
            edges = np.concatenate([[min(edges[0], low)], edges[1:-1], [max(edges[-1], high)]])
            needed = use._replace(span=use.vetoes.span).overlaps(edges) & ~use.hides(edges)
            values, errors = _efficiencies(passed, total, edges, needed)
            bins = self._uncertain_bins(section, place, needed & (errors > 0))
            kept = np.isin(np.arange(len(values)), bins)
            values = np.where(kept, values, np.clip(_ratio(passed.values, total.values), 0, 1))
            values = _bridged(edges, values, total.values <= 0)
            settings = {"edges": edges, "efficiencies": values, "errors": errors * kept}
            constraints = [GaussianConstraint()] * len(bins)
            return self._table(section, place, settings, [passed, total], bins, constraints)

        return read

    def _stored_efficiency(self, sources: Sequence[Source]) -> tuple[list[Source], list[Source]]:
        """The passed and the total histograms of TEfficiency objects, as sources."""
        passed = []
        total = []
        for source in sources:
            if not (source.file and isinstance(source.histogram, str)):
                raise InputError(
                    "The 'source' of an efficiency is a TEfficiency, as in FILE.root:NAME. For "
                    "anything else, give 'passed' and 'total'."
                )
            for path in self.loader.context.files(source.file):
                pair = self.loader.files[path].efficiency(source.histogram)
                passed.append(source.model_copy(update={"file": None, "histogram": pair[0]}))
                total.append(source.model_copy(update={"file": None, "histogram": pair[1]}))
        return passed, total

    def _uncertain_bins(self, section: DensitySection, place: Place, uncertain: Array) -> list[int]:
        wanted = (
            self.channel.mc_statistics if section.mc_statistics is None else section.mc_statistics
        )
        if not wanted:
            return []
        if not uncertain.any():
            self.loader.context.note(f"{_name(place)!r} has no statistical errors; taken as exact.")
        if uncertain.sum() > MAX_UNCERTAIN_BINS:
            raise InputError(
                f"This {section.shape} has {uncertain.sum()} bins with statistical errors, and the "
                f"limit is {MAX_UNCERTAIN_BINS}. Give it fewer 'bins', or leave its errors out "
                "with 'mc_statistics: false'."
            )
        return [int(i) for i in np.flatnonzero(uncertain)]

    def _table(
        self,
        section: DensitySection,
        place: Place,
        settings: dict[str, Any],
        histograms: Sequence[Histogram],
        bins: Sequence[int],
        constraints: Sequence[Constraint],
    ) -> DensityTable:
        """Wherever the same ``histograms`` are used, their bins have the same parameters."""
        contents = b"".join(h.values.tobytes() + h.variances.tobytes() for h in histograms)
        stem = self.loader.context.table_names.setdefault(contents, _name(place))
        start, low = (1.0, 0.0) if section.shape == "histogram" else (0.0, -np.inf)
        parameters = tuple(
            Parameter(f"{stem}_stat[{i}]", start, low, constraint=constraint, group=MC_STATISTICS)
            for i, constraint in zip(bins, constraints, strict=True)
        )
        arguments = {f"stat[{i}]": each.name for i, each in zip(bins, parameters, strict=True)}
        settings = settings | {"interpolated": bool(section.interpolated)}
        return DensityTable(Density(str(section.shape), arguments, settings), parameters)

    def _kernel(self, section: DensitySection, place: Place) -> Callable[[_Use], DensityTable]:
        sources = [in_channel(source, self.channel) for source in section.source or ()]

        def read(use: _Use) -> DensityTable:
            selected = self.loader.events(sources, (*place, "source"))
            events = selected.values
            weights = selected.weights
            inside = events[(use.span[0] <= events) & (events <= use.span[1])]
            span = (inside.min(), inside.max()) if use.convolved and len(inside) else use.span
            windows, mirror = _windows(span, use.holes, inside, section.mirror or "both")
            if use.convolved and len(windows) > 1:
                raise InputError(_HOLE_IN_CONVOLUTION)
            table = kernel_table(windows, events, weights, mirror, section.smoothing or 1.0)
            self.loader.context.note(
                f"The statistical errors of the kernel estimate {_name(place)!r}, from "
                f"{len(inside)} events, are left out; 'shape: histogram' includes them."
            )
            settings = dict(zip(("knots", "starts", "ends"), table, strict=True))
            return DensityTable(Density("kernel", settings=settings))

        return read


def sections_in(
    section: DensitySection, place: Place, convolved: bool
) -> Iterator[tuple[DensitySection, Place, bool]]:
    """A ``section`` and all its parts, each with its ``place`` and whether it is ``convolved``."""
    yield section, place, convolved
    for name, part in section.parts.items():
        yield from sections_in(
            part, (*place, "parts", name), convolved or section.shape == "convolution"
        )


def _name(place: Place) -> str:
    """CHANNEL_SAMPLE_PART, from a place whose keys alternate with such names."""
    return "_".join(map(str, place[1::2]))


def _has_edges(source: Source) -> bool:
    is_bare = isinstance(source.histogram, list | np.ndarray)
    return kind_of(source) == "histogram" and not is_bare


def _edges_of(histogram: Histogram) -> Array:
    if histogram.edges is None:
        raise InputError(f"{histogram.name} must have one axis with edges. Project it first.")
    return histogram.edges


def _lengths_in(intervals: Sequence[Interval], edges: Array) -> Array:
    """How much of each bin lies in some ``intervals``, which do not overlap."""
    lengths = (np.diff(np.clip(edges, low, high)) for low, high in intervals)
    return sum(lengths, np.zeros(len(edges) - 1))


def _bridged(edges: Array, heights: Array, missing: Array) -> Array:
    """``heights`` with straight lines across the ``missing`` bins, so that no neighbour sags."""
    centres = (edges[1:] + edges[:-1]) / 2
    return heights if missing.all() else np.interp(centres, centres[~missing], heights[~missing])


def _as_counts(histogram: Histogram) -> Histogram:
    """Whole numbers of events without errors are counts."""
    if histogram.variances.any() or not are_counts(histogram.values):
        return histogram
    return replace(histogram, squares=np.abs(histogram.sums))


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)


def _efficiencies(
    passed: Histogram, total: Histogram, edges: Array, needed: Array
) -> tuple[Array, Array]:
    """The efficiency in each bin, and the error of its log-odds.

    The events that pass and those that fail are independent, also if they are weighted.
    """
    impossible = (passed.values < 0) | (passed.values > total.values * (1 + _ROUNDING))
    if (wrong := needed & (impossible | (total.values <= 0))).any():
        i = wrong.argmax()
        raise InputError(
            f"From {edges[i]:g} to {edges[i + 1]:g}, {passed.values[i]:g} of {total.values[i]:g} "
            "events pass, which is no efficiency. Check 'passed' and 'total', or merge 'bins'."
        )
    weight = _ratio(total.variances, total.values)
    sums = []
    variance = np.zeros(len(weight))
    for own, squares in (
        (passed.values, passed.variances),
        (total.values - passed.values, total.variances - passed.variances),
    ):
        is_empty = (own <= _ROUNDING * total.values) | (squares <= _ROUNDING * total.variances)
        sums.append(np.where(is_empty, np.maximum(own, _LEAST_EVENTS * weight), own))
        variance += _ratio(np.where(is_empty, weight * sums[-1], squares), sums[-1] ** 2)
    return _ratio(sums[0], sums[0] + sums[1]), np.sqrt(variance)


def _windows(
    span: Interval, holes: Sequence[Interval], events: Array, mirror: Mirror
) -> tuple[list[Interval], Mirror]:
    """The parts of a ``span`` between those ``holes`` that have been cut out of the ``events``."""
    low, high = span
    windows = []
    for start, end in holes:
        if ((start < events) & (events < end)).any():
            continue
        before = np.count_nonzero((low <= events) & (events <= start))
        if start <= low:
            low = max(low, end)
        elif end >= high:
            high = min(high, start)
        elif min(before, np.count_nonzero(events >= end)) >= _FEWEST_EVENTS:
            windows.append((low, start))
            low = end
    return [*windows, (low, high)], mirror
