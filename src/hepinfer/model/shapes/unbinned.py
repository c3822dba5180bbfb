"""Shapes and templates as an extended unbinned likelihood."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepinfer.arrays import Array, doubles
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.model.shapes.base import Sloped
from hepinfer.model.shapes.binned import BinnedShapes
from hepinfer.model.shapes.mixture import Mixture, Spectrum, bin_areas, per_unit_area
from hepinfer.model.shapes.quadrature import gauss_rule
from hepinfer.model.term import Term

# Errors of a normalisation are multiplied by the number of events.
_TOLERANCE = 1e-11
_PIECE = 16_000
# Bins of a quarter of a Gaussian's sigma lose this much by the measure of `_resolving_edges`.
_HIDDEN_DETAIL = 0.004
_MAX_CELLS = 2**15
_FEWEST_PANELS, _SUM_ERROR = 4096, 1e-5


class UnbinnedShapes(Term):
    """One channel of single events: ln L = Σ wᵢ ln f(xᵢ) − ∫f, with f in events per unit of x.

    A data set is an (N, 2) array of values and weights. Weight 0 pads, and Asimov data is a
    quadrature rule. A large sample is stored as the few thousand weighted nodes that give the
    same sum; see `condense`.

    Attributes
    ----------
    events
        The observed values.
    fine_edges
        Bins too narrow to hide any feature of the shapes.
    """

    def __init__(self, spectrum: Spectrum, events: Array, blinded: bool = False) -> None:
        self.spectrum, self.events = spectrum, doubles(events)
        self.mixture = Mixture(spectrum)
        self.names = self.mixture.names
        self.blinded = (spectrum.name,) if blinded else ()
        self._coarse = np.linspace(*spectrum.span, 9)
        self._rules = [spectrum.rule(c, self._coarse, _TOLERANCE) for c in spectrum.components]
        self.fine_edges = self._resolving_edges()
        self._panels = self._panels_needed()
        self.observed = self._stored(self.events)

    def covering(self, ranges: Mapping[str, tuple[float, float]]) -> UnbinnedShapes:
        spectrum = self.spectrum.covering(ranges)
        if spectrum is self.spectrum:
            return self
        return UnbinnedShapes(spectrum, self.events, bool(self.blinded))

    def binned(self, edges: Array | None = None, data: Array | None = None) -> BinnedShapes:
        """The channel in bins, by default `fine_edges`, with the events or one other data set."""
        edges = self.fine_edges if edges is None else edges
        values, weights = (self.events, None) if data is None else data.T
        counts = np.histogram(values, edges, weights=weights)[0]
        return BinnedShapes(self.spectrum, edges, counts, bool(self.blinded))

    def density(self, x: Array, at: Array, slopes: Array | None = None) -> tuple[Array, Array]:
        """Events per unit of the variable ``at`` (1 or K, N) values, and the total in the range.

        The derivatives of both are added to ``slopes``, (K, p, N + 1).
        """
        portion = functools.partial(self._portion, at)
        with np.errstate(all="ignore"):
            templates = self.mixture.histograms(x, functools.partial(self._spread, at), slopes)
            found = np.asarray(sum(self.mixture.shapes(x, portion, slopes), templates))
        return found[:, :-1], found[:, -1]

    def _portion(
        self, at: Array, i: int, arguments: Sequence[Array], wanted: Sequence[int]
    ) -> Sloped:
        shape = self.spectrum.components[i].shape
        areas = bin_areas(shape, self._rules[i], self._coarse, arguments, wanted)
        value, slopes = shape.density(at, arguments, wanted)
        cells = _with_total(value, areas[0]), list(map(_with_total, slopes, areas[1]))
        return cells if shape.normalised else per_unit_area(cells, areas)

    def _spread(self, at: Array, values: Array) -> Array:
        edges = self.spectrum.edges
        owner = np.searchsorted(edges[1:-1], at, "right")[:, None]
        heights = np.take_along_axis(values / np.diff(edges), owner, axis=2)
        return np.concatenate([heights, values.sum(axis=2, keepdims=True)], axis=2)

    def _pieces(self, x: Array, data: Array) -> Iterator[tuple[slice, Array, bool]]:
        """Rows and events that fit in the cache, and whether they are the rows' first events."""
        events = max(1, data.shape[1])
        step = 1 + _PIECE // events
        for row in range(0, len(x), step):
            rows = slice(row, row + step)
            own = data if len(data) == 1 else data[rows]
            for first in range(0, events, _PIECE):
                yield rows, own[:, first : first + _PIECE], first == 0

    def _sums(self, x: Array, data: Array, order: int) -> tuple[Array, Array, Array]:
        count, size = x.shape
        value, gradient = np.zeros(count), np.zeros(x.shape)
        matrix = np.zeros((count, size, size) if order == 2 else 0)
        with np.errstate(all="ignore"):
            for rows, piece, first in self._pieces(x, data):
                at, weights = np.ascontiguousarray(piece.transpose(2, 0, 1))
                slopes = np.zeros((*x[rows].shape, at.shape[1] + 1)) if order else None
                heights, total = self.density(x[rows], at, slopes)
                heights = np.where(weights > 0, heights, 1.0)
                value[rows] += (weights * np.log(heights)).sum(axis=1)
                if first:
                    value[rows] -= np.where(total >= 0, total, np.inf)
                if slopes is None:
                    continue
                scores = slopes[:, :, :-1] / heights[:, None]
                weighted = scores * weights[:, None]
                gradient[rows] += weighted.sum(axis=2) - first * slopes[:, :, -1]
                if order == 2:
                    matrix[rows] += weighted @ scores.swapaxes(1, 2)
                    # A yield that no event informs still needs a step of finite length.
                    spur = first * 1e-3 / (np.abs(total[:, None, None]) + 0.01)
                    matrix[rows] += spur * slopes[:, :, -1:] * slopes[:, None, :, -1]
        return np.where(np.isfinite(value), value, -np.inf), gradient, matrix

    def _possible(self, x: Array, value: Array) -> Array:
        """``value``, or −inf where the density is negative between the events."""
        if self._never_negative(x):
            return value
        step = 1 + _PIECE // len(self.fine_edges)
        centres = (self.fine_edges[None, 1:] + self.fine_edges[None, :-1]) / 2
        for row in range(0, len(x), step):
            negative = (self.density(x[row : row + step], centres)[0] < 0).any(axis=1)
            value[row : row + step][negative] = -np.inf
        return value

    def _never_negative(self, x: Array) -> bool:
        components = self.spectrum.components
        if self.spectrum.templates or not all(c.shape.positive for c in components):
            return False
        sizes = self.mixture.shapes(x, lambda *_: (np.ones((1, 1)), []))
        return all((size >= 0).all() for size in sizes)

    def log_likelihood(self, x: Array, data: Array) -> Array:
        return self._possible(x, self._sums(x, data, 0)[0])

    def gradient(self, x: Array, data: Array) -> tuple[Array, Array]:
        value, gradient, _ = self._sums(x, data, 1)
        return self._possible(x, value), gradient

    def curvature(self, x: Array, data: Array) -> tuple[Array, Array, Array]:
        value, gradient, matrix = self._sums(x, data, 2)
        return self._possible(x, value), gradient, matrix

    def expected(self, x: Array) -> Array:
        nodes, weights, _ = gauss_rule(self.fine_edges, self.fine_edges, 3)
        events = np.maximum(self.density(x, nodes[None])[0], 0) * weights
        return np.stack(np.broadcast_arrays(nodes, events), axis=2)

    def with_barrier(self, data: Array, strength: float) -> Array:
        centres = (self.fine_edges[1:] + self.fine_edges[:-1]) / 2
        extra = np.column_stack([centres, np.full(len(centres), strength)])
        return np.concatenate([data, np.broadcast_to(extra, (len(data), *extra.shape))], axis=1)

    @functools.cached_property
    def _sampler(self) -> BinnedShapes:
        # Events are uniform inside cells of at most 1/32 of a peak's sigma.
        places = np.arange(8 * len(self.fine_edges) - 7) / 8
        edges = np.interp(places, np.arange(len(self.fine_edges)), self.fine_edges)
        return BinnedShapes(self.spectrum, edges, np.zeros(len(edges) - 1))

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        toys = []
        for k in range(len(x)):
            if k == 0 or (x[k] != x[k - 1]).any():
                running = np.append(0.0, np.cumsum(self._sampler.expected(x[k : k + 1])))
            places = running[-1] * rng.random(rng.poisson(running[-1]))
            toys.append(self._stored(np.interp(np.sort(places), running, self._sampler.edges)))
        padded = np.zeros((len(x), max(map(len, toys)), 2))
        padded[:, :, 0] = self._coarse[4]
        for row, toy in zip(padded, toys, strict=True):
            row[: len(toy)] = toy
        return padded

    def _resolving_edges(self) -> Array:
        """Halve the bins until the two halves of a bin hold nearly the same share of any shape."""
        spectrum = self.spectrum
        edges = spectrum.edges if spectrum.templates else np.linspace(*spectrum.span, 33)
        while 2 * len(edges) <= _MAX_CELLS:
            halved = np.union1d(edges, edges[:-1] + np.diff(edges) / 2)
            if all(self._detail(i, halved) <= _HIDDEN_DETAIL for i in range(len(self._rules))):
                break
            edges = halved
        return edges

    def _detail(self, i: int, halved: Array) -> float:
        component = self.spectrum.components[i]
        rule = None if component.shape.analytic else gauss_rule(halved, halved)
        with np.errstate(all="ignore"):
            arguments = self.spectrum.probed(component)
            areas = np.abs(bin_areas(component.shape, rule, halved, arguments, ())[0])
            left, right = areas[:, ::2], areas[:, 1::2]
            detail = np.nansum((left - right) ** 2 / (left + right), axis=1) / areas.sum(axis=1)
        return float(np.fmax.reduce(detail, initial=0.0))

    def _panels_needed(self) -> int | None:
        """The fewest panels for `condense` at which four times as many leave ln L unchanged."""
        panels = max(_FEWEST_PANELS, 2 * (len(self.fine_edges) - 1))
        probes = np.column_stack(
            [self.spectrum.probes[name] for name in self.names] or [np.zeros(1)]
        )
        last = None
        while 2 * panels < len(self.events):
            nodes = condense(self.events, self.spectrum.span, panels)
            value = self._sums(probes[:, : len(self.names)], nodes[None], 0)[0]
            if not np.isfinite(value).all():
                break
            if last is not None and np.abs(value - last).max() < _SUM_ERROR:
                return panels // 4
            last, panels = value, 4 * panels
        return None

    def _stored(self, events: Array) -> Array:
        if self._panels and len(events) > 2 * self._panels:
            return condense(events, self.spectrum.span, self._panels)
        return np.column_stack([events, np.ones(len(events))])


def _with_total(heights: Array, areas: Array) -> Array:
    total = np.broadcast_to(areas.sum(axis=1, keepdims=True), (len(heights), 1))
    return np.concatenate([heights, total], axis=1)


def condense(events: Array, span: tuple[float, float], panels: int) -> Array:
    """Two weighted nodes in each panel, with the count and first three moments of its events.

    This is the Gauss rule of the sample, so the error of a sum over events falls as the fourth
    power of the panel width. One or two events in a panel are kept as they are.
    """
    width = (span[1] - span[0]) / panels
    places = (events - span[0]) / width
    owner = np.minimum(places.astype(np.intp), panels - 1)
    counts = np.bincount(owner, minlength=panels)
    filled = counts > 0
    mean = np.bincount(owner, places, panels) / np.maximum(counts, 1)
    offsets = places - mean[owner]
    squares = offsets * offsets
    second, third = (
        np.bincount(owner, power, panels)[filled] / counts[filled]
        for power in (squares, squares * offsets)
    )
    lean = np.divide(third, 2 * second, out=np.zeros_like(third), where=second > 0)
    reach = np.sqrt(second + lean**2)
    upper = 0.5 - np.divide(lean, 2 * reach, out=np.zeros_like(lean), where=reach > 0)
    nodes = span[0] + width * (mean[filled] + lean + np.array([-reach, reach]))
    weights = counts[filled] * np.array([1 - upper, upper])
    return np.column_stack([np.clip(nodes.T.ravel(), *span), weights.T.ravel()])


def in_bins(model: Model, count: int | None = None) -> Model:
    """The model and its data with every unbinned channel in ``count`` equal bins.

    By default the bins are so fine that they change no test statistic's distribution.
    """
    if not any(isinstance(term, UnbinnedShapes) for term in model.terms):
        return model
    replaced = model.data_label != "observed"
    offset = len(model.terms) - len(model.spec.terms)
    terms, parts = list(model.spec.terms), list(model.observed.parts) if replaced else []
    for i, term in enumerate(terms):
        if isinstance(term, UnbinnedShapes):
            edges = None if count is None else np.linspace(*term.spectrum.span, count + 1)
            terms[i] = term.binned(edges, parts[offset + i][0] if replaced else None)
            if replaced:
                parts[offset + i] = terms[i].observed[None]
    binned = Model(replace(model.spec, terms=tuple(terms)))
    if not replaced:
        return binned
    return binned.with_data(Data(tuple(parts), model.observed.auxiliary), model.data_label)
