"""Densities and efficiencies that are taken from histograms or from a sample of events."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.special import expit

from hepinfer.errors import InputError
from hepinfer.model.shapes.base import Shape, Sloped, Slot, row_count
from hepinfer.model.shapes.compiled import Span
from hepinfer.numerics.arrays import Array, doubles
from hepinfer.numerics.compiled import kernel
from hepinfer.numerics.special import ROOT_TWO_PI

Mirror = Literal["none", "low", "high", "both"]
_MIRRORS: dict[tuple[bool, bool], Mirror] = {
    (False, False): "none",
    (True, False): "low",
    (False, True): "high",
    (True, True): "both",
}

# A kernel estimate is tabulated at RooKeysPdf's number of points, or more if kernels are narrow.
_FEWEST_POINTS = 1000
_MOST_POINTS = 8000  # bounds the time that it takes to fill the table
# Events are shared between the nodes of a grid, with so many in the width of the narrowest
# kernel. That widens it by 0.03%.
_NODES_PER_WIDTH = 16
_MOST_NODES = 2**16  # likewise, if outliers stretch the grid
# A kernel is below 10⁻¹⁴ of its height this many widths out.
_KERNEL_RANGE = 8.0
# The kernels of so many nodes are added at a time, which bounds the memory.
_CHUNK = 256


@kernel
def _areas(edges: Array, knots: Array, starts: Array, slopes: Array) -> Array:
    """The areas of bins under straight pieces. Each is a sum of its own, so tails keep digits."""
    found = np.zeros((1, len(edges) - 1))
    piece = 0
    for b in range(len(edges) - 1):
        while piece < len(starts):
            left = max(edges[b], knots[piece])
            right = min(edges[b + 1], knots[piece + 1])
            if right > left:
                middle = 0.5 * (left + right) - knots[piece]
                found[0, b] += (right - left) * (starts[piece] + slopes[piece] * middle)
            if knots[piece + 1] > edges[b + 1]:
                break
            piece += 1
    return found


class PiecewiseLinear(Shape):
    """Straight pieces between knots, and 0 outside them.

    The table that a RooKeysPdf stores is such a density.

    Parameters
    ----------
    knots
        N + 1 rising places.
    starts, ends
        The height at the start and at the end of each of the N pieces.
    """

    slots = ()
    analytic = positive = linear = True

    def __init__(self, knots: Array, starts: Array, ends: Array) -> None:
        self.knots = doubles(knots)
        widths = np.diff(self.knots)
        if not (len(starts) == len(ends) == len(widths) > 0 and (widths > 0).all()):
            raise InputError("A tabulated density needs rising edges, one more than it has bins.")
        heights = np.concatenate([starts, ends])
        if not (np.isfinite(heights).all() and heights.min() >= 0 and heights.max() > 0):
            raise InputError(
                "A tabulated density must be finite, nowhere negative and not empty. "
                "Merge bins, or use a sample with more events."
            )
        self._starts = doubles(starts)
        self._slopes = (doubles(ends) - self._starts) / widths

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        piece = self.knots[1:-1].searchsorted(x, "right")
        heights = self._starts[piece] + self._slopes[piece] * (x - self.knots[piece])
        inside = (self.knots[0] <= x) & (x <= self.knots[-1])
        return np.maximum(heights, 0.0) * inside, []

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        return _areas(doubles(edges), self.knots, self._starts, self._slopes)

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        return self.areas(edges, arguments), []


class HistogramDensity(PiecewiseLinear):
    """A histogram as a density (RooHistPdf).

    Parameters
    ----------
    edges, contents
        The bins, which may differ in width, and the events in each.
    interpolated
        Whether straight lines join the centres of the bins. The outer half bins stay flat.
    """

    def __init__(self, edges: Array, contents: Array, interpolated: bool = False) -> None:
        edges = doubles(edges)
        if len(edges) != len(contents) + 1 or not (np.diff(edges) > 0).all():
            raise InputError("A histogram needs rising edges, one more than it has bins.")
        heights = doubles(contents) / np.diff(edges)
        knots, first, last = _pieces(edges, interpolated)
        super().__init__(knots, heights[first], heights[last])


def _pieces(edges: Array, interpolated: bool) -> tuple[Array, Array, Array]:
    """The knots of a histogram, and the bins whose heights each piece starts and ends with."""
    bins = np.arange(len(edges) - 1)
    if not interpolated:
        return edges, bins, bins
    knots = np.concatenate([edges[:1], (edges[1:] + edges[:-1]) / 2, edges[-1:]])
    return knots, np.append(0, bins), np.append(bins, bins[-1])


class UncertainHistogram(Shape):
    """A histogram whose ``uncertain`` bins, given by number, each have a factor as a slot.

    The other parameters are those of `HistogramDensity`.
    """

    analytic = positive = linear = True

    def __init__(
        self, edges: Array, contents: Array, interpolated: bool, uncertain: Sequence[int]
    ) -> None:
        HistogramDensity(edges, contents, interpolated)  # it refuses what is no density
        self.nominal = doubles(contents) / np.diff(edges)
        self.knots, self._first, self._last = _pieces(doubles(edges), interpolated)
        self.uncertain = np.array(uncertain, dtype=int)
        self.slots = tuple(Slot(f"stat[{i}]", 1.0, 0.0) for i in uncertain)

    def varied(self, table: Array) -> tuple[Array, Array]:
        """The heights of the uncertain bins at a (K, slots) ``table``, and their derivatives."""
        nominal = self.nominal[self.uncertain]
        return table * nominal, np.broadcast_to(nominal, table.shape)

    def _heights(self, arguments: Sequence[Array]) -> tuple[Array, Array]:
        heights = np.tile(self.nominal, (row_count(arguments), 1))
        heights[:, self.uncertain], slopes = self.varied(np.hstack([heights[:, :0], *arguments]))
        return heights, slopes

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        heights, slopes = self._heights(arguments)
        piece = self.knots[1:-1].searchsorted(x, "right")
        inside = (self.knots[0] <= x) & (x <= self.knots[-1])
        of_last = inside * (x - self.knots[piece]) / np.diff(self.knots)[piece]
        of_first = inside - of_last
        first = self._first[piece]
        last = self._last[piece]
        rows = np.arange(len(heights))[:, None]
        values = of_first * heights[rows, first] + of_last * heights[rows, last]
        bins = self.uncertain[list(wanted), None, None]
        shares = of_first * (first == bins) + of_last * (last == bins)
        return values, list(slopes.T[list(wanted), :, None] * shares)

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        return self.integrals(edges, arguments, ())[0]

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        heights, slopes = self._heights(arguments)
        cuts = np.union1d(
            np.clip(edges, *self.knots[[0, -1]]), np.clip(self.knots, *edges[[0, -1]])
        )
        middles = (cuts[1:] + cuts[:-1]) / 2
        inside = (max(edges[0], self.knots[0]) < middles) & (
            middles < min(edges[-1], self.knots[-1])
        )
        widths = inside * np.diff(cuts)
        piece = self.knots[1:-1].searchsorted(middles)
        owner = edges[1:-1].searchsorted(middles)
        of_last = widths * (middles - self.knots[piece]) / np.diff(self.knots)[piece]
        shares = np.zeros((len(self.nominal), len(edges) - 1))
        np.add.at(shares, (self._first[piece], owner), widths - of_last)
        np.add.at(shares, (self._last[piece], owner), of_last)
        return heights @ shares, [slopes[:, [i]] * shares[self.uncertain[i]] for i in wanted]


class Efficiency(UncertainHistogram):
    """An efficiency in bins. Each slot moves the log-odds of one bin by so many of its errors.

    Parameters
    ----------
    edges, efficiencies
        The bins, and the efficiency in each.
    interpolated
        Whether straight lines join the centres of the bins.
    errors
        The error of ln(ε/(1 − ε)) in each bin. A bin with none has no slot.
    """

    def __init__(
        self,
        edges: Array,
        efficiencies: Array,
        interpolated: bool = False,
        errors: Array | None = None,
    ) -> None:
        errors = np.zeros(len(efficiencies)) if errors is None else doubles(errors)
        uncertain = np.flatnonzero(errors)
        super().__init__(edges, efficiencies * np.diff(edges), interpolated, uncertain.tolist())
        self.slots = tuple(Slot(slot.name) for slot in self.slots)
        self._errors = errors[uncertain]
        self._log_odds = np.log(self.nominal[uncertain] / (1 - self.nominal[uncertain]))

    def varied(self, table: Array) -> tuple[Array, Array]:
        heights = expit(self._log_odds + self._errors * table)
        return heights, self._errors * heights * (1 - heights)


def histogram(
    edges: Array, contents: Array, interpolated: bool = False, uncertain: Sequence[int] = ()
) -> Shape:
    """A histogram as a density.

    Parameters
    ----------
    edges, contents, interpolated, uncertain
        See `HistogramDensity` and `UncertainHistogram`.
    """
    if len(uncertain):
        return UncertainHistogram(edges, contents, interpolated, uncertain)
    return HistogramDensity(edges, contents, interpolated)


def kernel_estimate(knots: Array, starts: Array, ends: Array) -> Shape:
    """A kernel estimate from its table, which is slow to fill.

    Parameters
    ----------
    knots, starts, ends
        What `kernel_table` gives.
    """
    return PiecewiseLinear(knots, starts, ends)


def kernel_table(
    windows: Sequence[Span], events: Array, weights: Array | None, mirror: Mirror, smoothing: float
) -> tuple[Array, Array, Array]:
    """The knots and heights of a `KernelEstimate` of events that a cut confines to some windows.

    Parameters
    ----------
    windows
        The intervals, in order. The sample is reflected at the inner ends, or it would sag there.
    events, weights, mirror, smoothing
        See `KernelEstimate`.
    """
    weights = np.ones(len(events)) if weights is None else weights
    knots = []
    heights = []
    for i, (low, high) in enumerate(windows):
        at_low = i > 0 or mirror in ("low", "both")
        at_high = i < len(windows) - 1 or mirror in ("high", "both")
        estimate = KernelEstimate(
            (low, high), events, weights, _MIRRORS[at_low, at_high], smoothing
        )
        total = weights[(low <= events) & (events <= high)].sum()
        knots.append(estimate.knots)
        heights.append(total * estimate.values(estimate.knots[None], ())[0])
    # The piece between two windows is empty.
    starts = itertools.chain(*([*each[:-1], 0.0] for each in heights))
    ends = itertools.chain(*([*each[1:], 0.0] for each in heights))
    return np.concatenate(knots), np.array([*starts][:-1]), np.array([*ends][:-1])


class KernelEstimate(PiecewiseLinear):
    """An adaptive estimate with Gaussian kernels (K. Cranmer, hep-ex/0011057), as a table.

    The kernels have the widths that RooKeysPdf gives them for unweighted events. Weights enter the
    first estimate that sets those widths, and the effective number of events replaces their count,
    so a common factor in the weights changes nothing. Where negative weights outweigh the others,
    the density is 0.

    Parameters
    ----------
    span
        The range. Events outside it are left out.
    events, weights
        The sample, and optionally a weight for each event.
    mirror
        The ends of the range in which the sample is reflected, so that it does not sag there.
    smoothing
        A factor on the widths (RooKeysPdf's rho).
    """

    def __init__(
        self,
        span: Span,
        events: Array,
        weights: Array | None = None,
        mirror: Mirror = "none",
        smoothing: float = 1.0,
    ) -> None:
        ends = {"none": (), "low": span[:1], "high": span[1:], "both": span}.get(mirror)
        if ends is None:
            raise InputError(f"'mirror' is {mirror!r}. Make it none, low, high or both.")
        if not 0 < smoothing < math.inf:
            raise InputError(f"'smoothing' is {smoothing:g}. Make it positive.")
        events, weights = _in_range(span, events, weights)
        variance = weights @ (events - weights @ events) ** 2
        if not (variance > 0 and np.ptp(events) > 0):
            raise InputError("A kernel estimate needs events at different places in the range.")
        sigma = math.sqrt(variance)
        copies = 1 + len(ends)
        events = np.concatenate([events, *(2 * end - events for end in ends)])
        weights = np.tile(weights, copies) / copies
        # The width that is best for a normal sample, by Silverman's rule.
        width = smoothing * sigma * (4 / 3 * (weights @ weights)) ** 0.2
        least = width * math.sqrt(2) / 10
        nodes, shares, pilot = _first_estimate(events, weights, width, least / _NODES_PER_WIDTH)
        widths = np.maximum(width / np.sqrt(12 * sigma * pilot), least)
        count = np.clip(2 * (span[1] - span[0]) / widths.min(), _FEWEST_POINTS, _MOST_POINTS)
        knots = np.linspace(*span, int(count))
        heights = np.zeros(len(knots))
        for first in range(0, len(nodes), _CHUNK):
            part = slice(first, first + _CHUNK)
            pulls = (knots[:, None] - nodes[part]) / widths[part]
            heights += np.exp(-0.5 * pulls**2) @ (shares[part] / widths[part])
        heights = np.maximum(heights, 0.0) * copies / ROOT_TWO_PI
        super().__init__(knots, heights[:-1], heights[1:])


def _in_range(span: Span, events: Array, weights: Array | None) -> tuple[Array, Array]:
    """The events that count, and their weights scaled to a sum of 1."""
    events = doubles(events)
    weights = np.ones(len(events)) if weights is None else doubles(weights)
    if weights.shape != events.shape or not np.isfinite(events + weights).all():
        raise InputError("A kernel estimate needs finite events, each with one finite weight.")
    kept = (span[0] <= events) & (events <= span[1]) & (weights != 0)
    total = weights[kept].sum()
    if not total > 0:
        raise InputError("A kernel estimate needs a positive sum of weights in the range.")
    return events[kept], weights[kept] / total


def _first_estimate(
    events: Array, weights: Array, width: float, step: float
) -> tuple[Array, Array, Array]:
    """Nodes about a ``step`` apart that stand in for the events, their weights, and the estimate
    with kernels of one ``width`` at each."""
    count = min(math.ceil(np.ptp(events) / step), _MOST_NODES)
    step = np.ptp(events) / count
    places = (events - events.min()) / step
    below = np.minimum(places.astype(int), count - 1)
    upper = weights * (places - below)
    shares = np.bincount(below, weights - upper, count + 1)
    shares += np.bincount(below + 1, upper, count + 1)
    margin = min(math.ceil(_KERNEL_RANGE * width / step), count)
    bell = np.exp(-0.5 * (np.arange(-margin, margin + 1) * step / width) ** 2)
    pilot = np.convolve(shares, bell)[margin : margin + count + 1]
    # Negative weights must not bring it below what a node gives to itself.
    pilot = np.maximum(pilot, np.abs(shares)) / (ROOT_TWO_PI * width)
    filled = np.flatnonzero(shares)
    return events.min() + step * filled, shares[filled], pilot[filled]
