"""From sources to histograms and event values. All ntuples are filled in one pass."""

from __future__ import annotations

import difflib
import functools
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hepinfer.errors import InputError, without_credentials
from hepinfer.formats.analysis.blinding import without_windows
from hepinfer.formats.analysis.context import Context
from hepinfer.formats.analysis.document import Document, Place
from hepinfer.formats.analysis.events import SWEIGHTS_NEED_EVENTS, Events
from hepinfer.formats.analysis.schema import ChannelSection
from hepinfer.formats.analysis.sections import Source
from hepinfer.inputs.histogram import Histogram
from hepinfer.inputs.matching import labelled_like, total
from hepinfer.inputs.rootfile import RootFiles
from hepinfer.model.blind_windows import inside
from hepinfer.model.specification.shapes import Interval
from hepinfer.model.weighting import InputTable, SourceRows

if TYPE_CHECKING:
    from hepinfer.inputs.filling import Request
    from hepinfer.inputs.ntuple import Ntuple

# The keys that mean something for each kind of source.
KEYS = {
    "counts": {"counts", "errors", "scale", "sum_of_weights"},
    "histogram": {"file", "histogram", "scale", "sum_of_weights"},
    "ntuple": set(Source.model_fields) - {"counts", "errors", "histogram"},
}
_NAME = re.compile(r"(?<![\w.])[A-Za-z_][\w.]*")

Pending = Callable[[], Histogram]


class PendingSum(NamedTuple):
    """A sum of sources: its scaled ``parts``, and what brings those to the channel's bins.

    Between the two steps, the parts of a whole channel are matched with each other.
    """

    parts: Callable[[], list[Histogram]]
    finish: Callable[[Sequence[Histogram]], Histogram]


def given_keys(source: Source) -> dict[str, Any]:
    """The keys that were written in a source."""
    return {key: getattr(source, key) for key in source.model_fields_set}


def kind_of(source: Source) -> str:
    """Which of `KEYS` a source is."""
    if source.counts is not None:
        return "counts"
    return "ntuple" if source.histogram is None else "histogram"


def in_channel(source: Source, channel: ChannelSection) -> Source:
    """A source with the channel's variable as its default, and the channel's cut added."""
    if kind_of(source) != "ntuple":
        return source
    cuts = [cut for cut in (channel.cut, source.cut) if cut]
    # A cut is also a weight in ROOT's language, so two cuts multiply.
    cut = f"({cuts[0]}) * ({cuts[1]})" if len(cuts) > 1 else next(iter(cuts), None)
    return source.model_copy(update={"variable": source.variable or channel.variable, "cut": cut})


def _check(source: Source) -> None:
    kind = kind_of(source)
    given = {key for key, value in given_keys(source).items() if value is not None}
    if useless := sorted(given - KEYS[kind]):
        raise InputError(f"{useless[0]!r} does not apply to a source of this kind ({kind}).")
    in_memory = source.events is not None or not isinstance(source.histogram, str | None)
    if kind != "counts" and in_memory == bool(source.file):
        raise InputError(
            "A source is {file: ..., histogram: NAME}, {file: ..., tree: NAME}, {counts: [...]} "
            "or an object from Python. Give one of those."
        )


def expressions(source: Source) -> tuple[str, str | None, str | None]:
    """The variable, cut and weight, with the branches in ``replace`` swapped."""
    if not source.variable:
        raise InputError("Give this source a 'histogram', or its channel a 'variable' to fill.")
    cut = source.cut and _swapped(source.cut, source)
    return _swapped(source.variable, source), cut, _weight(source)


def _weight(source: Source) -> str | None:
    return source.weight and _swapped(source.weight, source)


def _swapped(text: str, source: Source) -> str:
    operands = {old: t if _NAME.fullmatch(t) else f"({t})" for old, t in source.replace.items()}
    return _NAME.sub(lambda name: operands.get(name[0], name[0]), text)


def _check_replaced(source: Source, ntuple: Ntuple) -> None:
    """Refuse a misspelt name in ``replace``, which would leave a variation without effect."""
    texts = filter(None, (source.variable, source.cut, source.weight))
    used = {name.lower(): name for name in _NAME.findall(" ".join(texts))}
    for name in source.replace.keys() - used.values():
        if close := difflib.get_close_matches(name.lower(), used, n=1, cutoff=0.8):
            with ntuple.open() as table:
                if name not in table.known_names() and not table.find_in_friends(name):
                    raise InputError(f"'replace' names {name!r}. Did you mean {used[close[0]]!r}?")


def _in_bins(histogram: Histogram, channel: ChannelSection) -> Histogram:
    """Apply a channel's ``bins``, ``range``, ``rebin`` and ``flow``, in that order."""
    if channel.bins:
        edges = channel.bins.array
        known = histogram.edges is not None
        histogram = histogram.rebinned(edges) if known else histogram.with_edges(edges)
    # Bare numbers in a channel without `bins` are taken to be in its final bins.
    if any(axis is not None for axis in histogram.axes):
        histogram = histogram.within(*channel.range) if channel.range else histogram
        histogram = histogram.rebinned(channel.rebin) if channel.rebin else histogram
    if channel.flow == "drop":
        return histogram
    return histogram.folded(channel.flow != "overflow", channel.flow != "underflow")


class Loader:
    """Reads sources. Ask for every histogram, call `fill`, then call what was returned."""

    def __init__(self, document: Document, context: Context, files: RootFiles) -> None:
        self.document = document
        self.context = context
        self.files = files
        self._requests: list[Request] = []
        self._places: list[Place] = []
        self._filled: list[Histogram] = []
        self._labelled: dict[tuple[str, ...], list[Histogram]] = {}

    def histogram(
        self,
        sources: Sequence[Source],
        channel: ChannelSection,
        place: Place,
        check: Callable[[Histogram], Histogram] = lambda part: part,
        nominal: Sequence[Source] | None = None,
        blind: tuple[Interval, ...] = (),
    ) -> PendingSum:
        """The sum of ``sources`` in the channel's bins, after ``check`` has seen each.

        ``nominal`` are the sources of which these are a variation. The bins that touch the
        ``blind`` intervals are emptied first.
        """
        asked = []
        for index, source in enumerate(sources):
            with self.document.at(*place, index):
                _check(source)
                if source.sweights:
                    raise InputError(SWEIGHTS_NEED_EVENTS)
                contents = self._contents(source, channel, (*place, index), nominal, blind)
                asked.append((source.scale, contents, self._divisor(source, (*place, index))))

        def parts() -> list[Histogram]:
            scaled = []
            for index, (scale, contents, divisor) in enumerate(asked):
                with self.document.at(*place, index):
                    scaled.append(contents().scaled(scale / divisor()))
            return scaled

        def finish(matched: Sequence[Histogram]) -> Histogram:
            histograms = []
            for index, part in enumerate(matched):
                with self.document.at(*place, index):
                    histograms.append(check(without_windows(_in_bins(part, channel), blind)))
                    histograms[0].check_bins(histograms[-1])
            with self.document.at(*place):
                histogram = functools.reduce(operator.add, histograms)
            for note in histogram.notes:
                self.context.note(note)
            return histogram

        return PendingSum(parts, finish)

    def fill(self, workers: int | None) -> None:
        """Fill everything that was asked of ntuples."""
        done = len(self._filled)
        if done == len(self._requests):
            return
        from hepinfer.inputs.filling import fill

        try:
            self._filled += fill(self._requests[done:], workers=workers)
        except InputError as error:
            raise self.document.error(self._culprit(str(error)), str(error)) from None

    def _culprit(self, message: str) -> Place:
        """The place of the request that a message names most of."""

        def mentions(request: Request) -> int:
            texts = [request.variable, request.cut, request.weight]
            in_file = any(without_credentials(file) in message for file in request.ntuple.files)
            return in_file + sum(isinstance(text, str) and repr(text) in message for text in texts)

        scores = [mentions(request) for request in self._requests]
        return self._places[int(np.argmax(scores))] if max(scores) else ()

    def events(
        self,
        sources: Sequence[Source],
        place: Place,
        blind: tuple[Interval, ...] = (),
        variables: Sequence[str] = (),
    ) -> Events:
        """The selected events that are not ``blind``, in their variable or in some ``variables``.

        Their weights include every scale.
        """
        parts = []
        for index, source in enumerate(sources):
            with self.document.at(*place, index):
                _check(source)
                part = (
                    self._in_all(source, variables) if variables else self.selected(source, blind)
                )
                divisor = self._divisor(source, (*place, index))
                self.fill(None)
                part = replace(part, weights=part.weights * (source.scale / divisor()))
            parts.append(part if source.scale else part.take(part.weights != 0))
        return Events.joined(parts)

    def selected(self, source: Source, blind: tuple[Interval, ...]) -> Events:
        """The events of one ``source`` that are not ``blind``, before any scale."""
        if kind_of(source) != "ntuple":
            binned = source.file or source.counts is not None or hasattr(source.histogram, "axes")
            if binned or isinstance(source.histogram, tuple):
                raise InputError("An unbinned channel needs events. Give an ntuple or a table.")
            values = np.asarray(source.histogram)
            if values.dtype.kind not in "iuf" or values.ndim != 1 or not np.isfinite(values).all():
                raise InputError("The events' values should be a flat list of finite numbers.")
            rows = SourceRows((InputTable("", None, len(values)),), np.arange(len(values)))
            events = Events(values.astype(float), np.ones(len(values)), rows)
            return events.take(~inside(events.values, blind))
        from hepinfer.inputs.columns import read_columns

        variable, cut, weight = expressions(source)
        ntuple = self.ntuple(source, source.tree)
        columns = read_columns(ntuple, [variable], cut, weight, blind)
        for note in columns.notes:
            self.context.note(note)
        if columns.values[variable].dtype.kind not in "biuf":
            raise InputError(f"The variable {variable!r} holds text. Choose a numeric column.")
        return Events.read(columns.values[variable], columns, ntuple.files, source.tree)

    def _contents(
        self,
        source: Source,
        channel: ChannelSection,
        place: Place,
        nominal: Sequence[Source] | None,
        blind: tuple[Interval, ...],
    ) -> Pending:
        if kind_of(source) == "ntuple" and channel.variables:
            return functools.partial(self._in_cells, source, channel)
        if kind_of(source) == "ntuple":
            from hepinfer.inputs.filling import Request

            ntuple = self.ntuple(source, source.tree)
            variable, cut, weight = expressions(source)
            _check_replaced(source, ntuple)
            if not channel.bins:
                raise InputError("The channel needs 'bins' to fill a histogram from events.")
            weights = None if nominal is None else tuple(_weight(each) or "" for each in nominal)
            filled = (expressions(each) for each in nominal or () if kind_of(each) == "ntuple")
            usual = tuple(text for texts in filled for text in texts if text)
            request = Request(
                ntuple, variable, channel.bins.array, cut, weight, weights, usual, blind
            )
            return self._ask(request, place)
        name = "/".join(str(step) for step in place[1:-1] if step not in ("samples", "source"))
        if source.file:
            like = nominal[int(place[-1]) % len(nominal)] if nominal else None
            histogram = self._from_files(source.file, source.histogram, like)
        elif source.counts is None:
            histogram = Histogram.from_object(source.histogram, name)
        else:
            histogram = _inline(source, name)
        return lambda: histogram

    def _in_all(self, source: Source, variables: Sequence[str]) -> Events:
        """The events that a source selects, with a column for each of several variables."""
        from hepinfer.inputs.columns import read_columns

        variables = [source.variable or variables[0], *variables[1:]]
        if kind_of(source) != "ntuple":
            raise InputError("An unbinned channel needs events. Give an ntuple or a table.")
        found = [expressions(source.model_copy(update={"variable": text})) for text in variables]
        texts = [text for text, _, _ in found]
        ntuple = self.ntuple(source, source.tree)
        _check_replaced(source.model_copy(update={"variable": " ".join(variables)}), ntuple)
        columns = read_columns(ntuple, texts, *found[0][1:])
        for note in columns.notes:
            self.context.note(note)
        for text, values in columns.values.items():
            if values.dtype.kind not in "biuf":
                raise InputError(f"The variable {text!r} holds text. Choose a numeric column.")
        values = np.array([columns.values[text] for text in texts], dtype=float).T
        return Events.read(values, columns, ntuple.files, source.tree)

    def _in_cells(self, source: Source, channel: ChannelSection) -> Histogram:
        from hepinfer.inputs.cells import filled_cells

        axes = tuple(each.bins.array for each in channel.variables.values() if each.bins)
        if len(axes) < len(channel.variables):
            raise InputError("Each variable needs 'bins' to fill a histogram from events.")
        texts = [each.variable or name for name, each in channel.variables.items()]
        name = f"{' × '.join(texts)} in {self.ntuple(source, source.tree).name}"
        _check(source)
        events = self._in_all(source.model_copy(update={"variable": None}), texts)
        return filled_cells(list(events.values.T), events.true_weights, axes, name)

    def _from_files(
        self, patterns: list[str], name: str, nominal: Source | None = None
    ) -> Histogram:
        """The sum over files, in each of which a variation has the labels of its nominal."""
        parts = [self.files[path].histogram(name) for path in self.context.files(patterns)]
        if nominal is None:
            if any(part.labels for part in parts):
                self._labelled[name, *patterns] = parts
        elif nominal.file:
            nominals = self._labelled.get((nominal.histogram, *nominal.file), [])
            if len(nominals) == len(parts):
                parts = list(map(labelled_like, parts, nominals))
        return total(parts)

    def ntuple(self, source: Source, tree: str | None) -> Ntuple:
        """The events of a source in one of its trees."""
        from hepinfer.inputs.ntuple import Ntuple

        ntuple = Ntuple.of(self.context.files(source.file) if source.file else source.events, tree)
        # The friends belong to the source's own tree, and not to that of its sum of weights.
        return self.context.befriended(ntuple, source.friends if tree == source.tree else ())

    def _ask(self, request: Request, place: Place) -> Pending:
        index = len(self._requests)
        self._requests.append(request)
        self._places.append(place)
        return lambda: self._filled[index]

    def _divisor(self, source: Source, place: Place) -> Callable[[], float]:
        """The sum of weights that normalises a source."""
        section = source.sum_of_weights
        if section is None or section.value:
            return lambda: (section.value if section else None) or 1.0
        if not source.file and (section.histogram or source.events is None):
            raise InputError(
                "This source has no file to take 'sum_of_weights' from. Give a number."
            )
        if section.branch:
            from hepinfer.inputs.filling import Request

            ntuple = self.ntuple(source, section.tree or source.tree)
            filled = self._ask(Request.total(ntuple, section.branch), place)
            return lambda: _positive(float(filled().values[0]))
        counter = self._from_files(source.file or [], section.histogram or "")
        return lambda: _positive(_counter_bin(counter, section.bin))


def _counter_bin(counter: Histogram, number: int | None) -> float:
    if (number or 1) > len(counter.values) or (not number and len(counter.values) > 1):
        raise InputError(
            f"{counter.name} has {len(counter.values)} bins. Say which holds the sum of weights "
            "with 'bin', counting from 1 as ROOT does."
        )
    return float(counter.values[(number or 1) - 1])


def _positive(weights: float) -> float:
    if not weights > 0:
        raise InputError(f"The sum of weights is {weights:g}. Check 'sum_of_weights'.")
    return weights


def _inline(source: Source, name: str) -> Histogram:
    variances = None
    if source.errors is not None:
        errors = Histogram.from_arrays(source.errors, name=f"the errors of {name}")
        # Keeping the sign has a negative error refused as a negative variance.
        with np.errstate(over="ignore"):
            variances = (errors.values * np.abs(errors.values)).reshape(errors.shape)
    return Histogram.from_arrays(source.counts, variances, name=name)
