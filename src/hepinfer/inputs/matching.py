"""Bringing histograms to the same bins, as ``TH1::Add`` and ``hadd`` do.

Labelled bins are matched by label, and a histogram that chose its own range is filled again.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from hepinfer.errors import InputError
from hepinfer.inputs.buffer import automatic_edges
from hepinfer.inputs.histogram import Histogram, Labels
from hepinfer.numerics.arrays import Array

MAX_LABELS_SHOWN = 12  # in a message; more would bury its cause


def total(histograms: Iterable[Histogram]) -> Histogram:
    """The sum of one or more histograms.

    Parameters
    ----------
    histograms
        The parts, whose bins are matched first.
    """
    parts = list(histograms)
    bins = common_bins(parts)
    return reduce(operator.add, (in_bins_of(part, bins) for part in parts))


def common_bins(histograms: Sequence[Histogram]) -> Histogram:
    """A histogram with the bins that serve all of these; its contents mean nothing.

    It has the labels of all, in the order of the first that has any. Where all chose their own
    range, its range holds the entries of all.

    Parameters
    ----------
    histograms
        One or more histograms of the same variable.
    """
    first = max(histograms, key=_precedence)
    if first.buffer is not None:
        buffers = [h.buffer for h in histograms if h.buffer is not None]
        _, *values = np.concatenate([b for b in buffers if b.shape[1] == first.buffer.shape[1]]).T
        return first.refilled(list(map(automatic_edges, values, first.shape)))
    for axis, labels in enumerate(first.labels):
        labelled = [h for h in histograms if len(h.labels) == len(first.labels) and h.labels[axis]]
        if labels and any(h.labels[axis] != labels for h in labelled):
            _check_related(labelled, axis)
            first = _widened(first, axis, _all_labels(labelled, axis))
    return first


def in_bins_of(histogram: Histogram, bins: Histogram) -> Histogram:
    """``histogram`` in the given bins as far as labels or its entries lead there, else as it is.

    Parameters
    ----------
    histogram
        The contents to move.
    bins
        A histogram with the wanted bins, as from `common_bins`.
    """
    if len(histogram.shape) != len(bins.shape):
        return histogram
    if histogram.buffer is not None:
        axes = [edges for edges in bins.axes if edges is not None]
        return histogram.refilled(axes) if len(axes) == len(bins.axes) else histogram
    if bins.labels and histogram.shape != bins.shape and not histogram.sums.any():
        # An axis that grows a bin for each new label has none if nothing was filled.
        return replace(bins.scaled(0.0), name=histogram.name, notes=())
    for axis, (own, wanted) in enumerate(zip(histogram.labels, bins.labels, strict=False)):
        if own and wanted and own != wanted:
            histogram = _sorted_by_label(histogram, axis, bins)
    return histogram


def labelled_like(variation: Histogram, nominal: Histogram) -> Histogram:
    """A variation with no labels of its own has its bins in the order of its nominal.

    Parameters
    ----------
    variation
        The histogram of a systematic shift.
    nominal
        The histogram that it varies.
    """
    if variation.labels or not nominal.labels or variation.shape != nominal.shape:
        return variation
    return replace(variation, labels=nominal.labels)


def label_notes(histograms: Sequence[Histogram], bins: Histogram) -> list[str]:
    """A note on the order of the bins, if any of the histograms had to be sorted into it.

    Parameters
    ----------
    histograms
        The histograms as they were stored.
    bins
        Their `common_bins`.
    """
    differing = [h for h in histograms if h.labels and h.labels != bins.labels]
    if not differing or not bins.labels:
        return []
    order = " × ".join(_listed(labels) for labels in bins.labels if labels)
    note = f"the bins of {differing[0].name} are matched by label, in the order {order}"
    for histogram in differing:
        for own, wanted in zip(histogram.labels, bins.labels, strict=False):
            if own and (absent := [label for label in wanted if label and label not in own]):
                return [f"{note}; {histogram.name} lacks {_listed(absent)}, taken as empty."]
    return [f"{note}."]


def _precedence(histogram: Histogram) -> tuple[bool, bool, bool]:
    has_edges = histogram.axes[0] is not None
    return bool(histogram.labels), has_edges and histogram.buffer is None, has_edges


def _listed(labels: Sequence[str]) -> str:
    more = ", ..." if len(labels) > MAX_LABELS_SHOWN else ""
    return ", ".join(label or "(none)" for label in labels[:MAX_LABELS_SHOWN]) + more


def _occupied(histogram: Histogram, axis: int) -> Array:
    """Whether each cell of an axis, with flow, holds anything."""
    others = tuple(other for other in range(histogram.sums.ndim) if other != axis)
    return np.asarray(((histogram.sums != 0) | (histogram.squares != 0)).any(axis=others))


def _check_related(histograms: Sequence[Histogram], axis: int) -> None:
    """Refuse two sets of labels that look like two spellings of the same bins."""
    sets = {frozenset(filter(None, h.labels[axis])): h for h in histograms}
    for one, histogram in sets.items():
        for other in sets:
            alike = len(one) == len(other) > 1 and one.isdisjoint(other)
            if alike and not any(one | other <= third for third in sets):
                raise InputError(
                    f"{histogram.name} and {sets[other].name} have no bin label in common: "
                    f"{_listed(histogram.labels[axis])} against "
                    f"{_listed(sets[other].labels[axis])}. Label the same bins alike."
                )


def _all_labels(histograms: Sequence[Histogram], axis: int) -> Labels:
    """The first's labels, with each further one in its own place, a spare bin or a new bin."""
    # A bin that is filled but has no label is known only by its place, so it is not spare.
    taken = {
        int(index)
        for h in histograms
        for index in np.flatnonzero(_occupied(h, axis)[1:-1])
        if not h.labels[axis][index]
    }
    labels = list(histograms[0].labels[axis])
    known = {"", *labels}
    for histogram in histograms[1:]:
        for index, label in enumerate(histogram.labels[axis]):
            if label in known:
                continue
            known.add(label)
            spare = [place for place, other in enumerate(labels) if not other]
            if index in spare:
                labels[index] = label
            elif taken:
                raise _unmatched(histogram, histograms[0], axis, "some filled bins have no label")
            elif spare:
                labels[spare[0]] = label
            else:
                labels.append(label)
    return tuple(labels)


def _widened(histogram: Histogram, axis: int, labels: Labels) -> Histogram:
    """An empty histogram with these labels on one axis, which grows to hold them."""
    shape = list(histogram.sums.shape)
    shape[axis] = len(labels) + 2
    edges = histogram.axes[axis]
    if edges is not None:
        steps = np.arange(1, len(labels) - histogram.shape[axis] + 1)
        edges = np.append(edges, edges[-1] + (edges[-1] - edges[-2]) * steps)
    return _with_axis(histogram, axis, edges, labels, np.zeros(shape), np.zeros(shape))


def _sorted_by_label(histogram: Histogram, axis: int, bins: Histogram) -> Histogram:
    places = _places(histogram, axis, bins)
    shape = list(histogram.sums.shape)
    shape[axis] = bins.sums.shape[axis]

    def moved(contents: Array) -> Array:
        result = np.zeros(shape)
        source = np.moveaxis(contents, axis, 0)
        target = np.moveaxis(result, axis, 0)
        target[[0, -1]] = source[[0, -1]]
        target[1:-1][list(places.values())] = source[1:-1][list(places)]
        return result

    edges = bins.axes[axis]
    labels = bins.labels[axis]
    return _with_axis(
        histogram, axis, edges, labels, moved(histogram.sums), moved(histogram.squares)
    )


def _places(histogram: Histogram, axis: int, bins: Histogram) -> dict[int, int]:
    """Where each bin goes. One with no label stays in its place, or is left out if empty."""
    own = histogram.labels[axis]
    wanted = bins.labels[axis]
    occupied = _occupied(histogram, axis)
    if (occupied[0] or occupied[-1]) and not {*wanted} <= {"", *own}:
        raise _unmatched(histogram, bins, axis, "a label that it lacks may be in its overflow")
    position = {label: place for place, label in enumerate(wanted)}
    places = {}
    for index, label in enumerate(own):
        if index < len(wanted) and label == wanted[index] != "":
            places[index] = index
        elif not occupied[index + 1]:
            continue
        elif not label:
            places[index] = index
        elif label not in position:
            raise _unmatched(histogram, bins, axis, f"no sample has a bin {label!r}")
        elif own.count(label) > 1 or wanted.count(label) > 1:
            raise _unmatched(histogram, bins, axis, f"several bins have the label {label!r}")
        else:
            places[index] = position[label]
    unlabelled = [index for index in places if not own[index]]
    for index in unlabelled:
        if len(own) != len(wanted) or (wanted[index] and wanted[index] in own):
            raise _unmatched(histogram, bins, axis, f"bin {index} is filled but has no label")
    if unlabelled:
        # Bins that are known only by their place must also have the same edges.
        bins.check_edges(histogram, axis)
    return places


def _with_axis(
    histogram: Histogram,
    axis: int,
    edges: Array | None,
    labels: Labels,
    sums: Array,
    squares: Array,
) -> Histogram:
    return replace(
        histogram,
        sums=sums,
        squares=squares,
        axes=(*histogram.axes[:axis], edges, *histogram.axes[axis + 1 :]),
        labels=(*histogram.labels[:axis], labels, *histogram.labels[axis + 1 :]),
    )


def _unmatched(histogram: Histogram, bins: Histogram, axis: int, reason: str) -> InputError:
    return InputError(
        f"The bins of {histogram.name} ({_listed(histogram.labels[axis])}) cannot be matched "
        f"with those of {bins.name} ({_listed(bins.labels[axis])}): {reason}. Give all "
        "histograms the same labels, one for each bin."
    )
