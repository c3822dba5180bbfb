"""Shapes and templates as an extended unbinned likelihood."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence

import numpy as np

from hepinfer.model.data import counts_in_bins
from hepinfer.model.edges import Edges, walls
from hepinfer.model.shapes.base import Sloped
from hepinfer.model.shapes.binned import BinnedShapes
from hepinfer.model.shapes.cells import (
    ASIMOV_GRADING,
    TOY_GRADING,
    cell_edges,
    cell_rule,
    has_corners,
)
from hepinfer.model.shapes.dips import check_points, descend, dips
from hepinfer.model.shapes.existence import spikes
from hepinfer.model.shapes.gauss_rules import condense
from hepinfer.model.shapes.integrals import UNBINNED_TOLERANCE, integrate, outgrows
from hepinfer.model.shapes.likelihood import PIECE, ShapeTerm, pieces, zeros
from hepinfer.model.shapes.mixture import totals
from hepinfer.model.shapes.prediction import PredictedEvents
from hepinfer.model.shapes.resolution import resolving_edges
from hepinfer.model.shapes.spectrum import Spectrum
from hepinfer.model.specification import names_in
from hepinfer.model.term import SingleEvents
from hepinfer.numerics.arrays import Array, doubles

# A density this many times higher at an event than at any node has a spike between them.
_MISSED = 2.0
# Large samples are stored in at least so many panels, since fits may narrow a peak.
_FEWEST_PANELS = 4096
# In ln L: what storing a sample as nodes may change, well below the tolerance of toy fits.
_STORED_ERROR = 1e-5
# Nodes in each panel of the summary, which then follows a peak across 2σ.
_SUMMARY_ORDER = 8
# In ln L, and in σ for its slopes: what the summary may change.
_SUMMARY_ERROR = 1e-6
# The summary serves down to this share of the widths at which it was checked.
_NARROWER = 0.75
# The range is cut into so many stretches, and the lowest density in each is a wall.
_STRETCHES = 32
# A density that only touches 0 may round to this many events below it, over the whole range.
_ROUNDING = 1e-12
# A peak that gets this many events too many from the nodes of Asimov data gains no more in ln L.
_SPIKE_EVENTS = 0.01


class UnbinnedShapes(ShapeTerm):
    """One channel of single events: ln L = Σ wᵢ ln f(xᵢ) − ∫f, with f in events per unit of x.

    A data set is an (N, 2) array of values and weights. Weight 0 pads, and Asimov data is a
    quadrature rule. A large sample is stored as the few thousand weighted nodes that give the
    same sum; see `condense`. A few hundred stand in for the observed data wherever no peak is
    much narrower than at the probes; see `_summary`.

    Attributes
    ----------
    events, multiplicities
        The observed values, and how many events each stands for; ``None`` if one.
    fine_edges
        Bins too narrow to hide any feature of the shapes.
    """

    def __init__(
        self,
        spectrum: Spectrum,
        events: Array,
        multiplicities: Array | None = None,
        blinded: bool = False,
    ) -> None:
        super().__init__(spectrum, blinded)
        self.events = doubles(events)
        self.multiplicities = multiplicities
        self._coarse = spectrum.split(np.linspace(*spectrum.span, 9))
        self._whole = spectrum.split(np.array(spectrum.span))
        self._shapes = [spectrum.shape_of(c) for c in spectrum.components]
        self._is_constant = [not c.shape_names for c in spectrum.components]
        self._last_portions: list[tuple[Array, tuple[Sloped, Sloped]] | None]
        self._last_portions = [None] * len(spectrum.components)
        self._rules = [
            spectrum.rule(c, self._coarse, UNBINNED_TOLERANCE, unbinned=True)
            for c in spectrum.components
        ]
        self.fine_edges = resolving_edges(spectrum)
        widths = spectrum.widths(self.fine_edges)
        self._centres = ((self.fine_edges[1:] + self.fine_edges[:-1]) / 2)[widths > 0]
        self._checked = self._check_points()
        self._resolved = round(np.ptp(spectrum.span) / widths[widths > 0].min())
        self._template_widths = spectrum.widths(spectrum.edges)
        shapes = [component.shape for component in spectrum.components]
        self._positive = not spectrum.templates and all(shape.positive for shape in shapes)
        columns = [spectrum.probes[name] for name in self.names]
        self._probes = np.column_stack(columns) if columns else np.zeros((1, 0))
        self._panels = self._panels_needed()
        self.observed = self._stored(self.events, multiplicities)

    @property
    def count(self) -> float:
        """The number of observed events."""
        weights = self.multiplicities
        return float(len(self.events) if weights is None else weights.sum())

    @property
    def single_events(self) -> SingleEvents:
        return SingleEvents(self.events[:, None], self.multiplicities)

    def _check_points(self) -> Array:
        """Where to look for the density's minima, in each window."""
        spectrum = self.spectrum
        edges = self.fine_edges
        jumps = spectrum.edges if spectrum.templates else np.zeros(0)
        intervals = spectrum.windows.intervals if spectrum.windows else [spectrum.span]
        inside = (edges[(low <= edges) & (edges <= high)] for low, high in intervals)
        return np.concatenate([check_points(own, jumps) for own in inside])

    def observing(self, data: Array) -> UnbinnedShapes:
        term = copy.copy(self)
        term.observed = doubles(data)
        term.events, term.multiplicities = term.observed.T
        term.blinded = ()
        vars(term).pop("_summary", None)
        return term

    def _predict(
        self, x: Array, at: Array, sloped: bool = False, *, at_events: bool = True
    ) -> PredictedEvents:
        """Events per unit of the variable ``at`` (1 or K, N) values."""
        if not at_events:  # the zeros of a veto are no minima of the density
            at = self.spectrum.allowed_near(at)
        portion = functools.partial(self._portion, at, at_events)
        return self.mixture.predict(x, portion, functools.partial(self._spread, at), sloped)

    def _portion(
        self, at: Array, at_events: bool, i: int, arguments: Sequence[Array], wanted: Sequence[int]
    ) -> tuple[Sloped, Sloped]:
        if not (self._is_constant[i] and at_events and len(at) == 1):
            return self._new_portion(at, at_events, i, arguments, wanted)
        # A shape without parameters is the same at every step of a fit, and at all K points.
        last = self._last_portions[i]
        if last is None or not np.array_equal(last[0], at):
            last = at.copy(), self._new_portion(at, True, i, [each[:1] for each in arguments], ())
            self._last_portions[i] = last
        return last[1]

    def _new_portion(
        self, at: Array, at_events: bool, i: int, arguments: Sequence[Array], wanted: Sequence[int]
    ) -> tuple[Sloped, Sloped]:
        shape = self._shapes[i]
        rule = self._rules[i]
        if rule is None:
            density = shape.density(at, arguments, wanted)
            return density, totals(shape.integrals(self._whole, arguments, wanted))
        integrals = integrate(shape, rule, arguments, wanted)
        density = shape.scaled(at, arguments, wanted, integrals.scale)[0]
        area, slopes = totals(integrals.areas)
        if not at_events:
            return density, (area, slopes)
        # A spike on an event but between the nodes would count in Σ ln f and not in ∫f, and so
        # trap a fit. Such a point has no likelihood.
        missed = density[0].max(axis=1, initial=0.0) > _MISSED * integrals.heights.max(axis=1)
        return density, (np.where(missed[:, None], np.nan, area), slopes)

    def _spread(self, at: Array, values: Array) -> Array:
        spectrum = self.spectrum
        owner = np.searchsorted(spectrum.edges[1:-1], spectrum.allowed_near(at), "right")[:, None]
        heights = np.take_along_axis(values, owner, axis=2) / self._template_widths[owner]
        return heights * spectrum.windows.contain(at)[:, None] if spectrum.windows else heights

    def derivatives(self, x: Array, data: Array, order: int) -> tuple[Array, Array, Array]:
        size = len(self.observed)
        if self._is_asimov(data):
            return self._without_spikes(x, self._sums(x, data, order))
        if len(data) > 1 or data.shape[1] < size:
            return self._sums(x, data, order)
        if not (data[0, :size] == self.observed).all() or self._summary is None:
            return self._sums(x, data, order)
        short = self._summary
        if data.shape[1] > size:  # what follows the observed events is the barrier of a fit
            short = np.concatenate([short, data[:, size:]], axis=1)
        narrow = self._too_narrow(x)
        if not narrow.any():
            return self._sums(x, short, order)
        found = zeros(x, order)
        for rows, own in ((~narrow, short), (narrow, data)):
            for whole, part in zip(found, self._sums(x[rows], own, order), strict=True):
                whole[rows] = part
        return found

    def _is_asimov(self, data: Array) -> bool:
        """Whether the data lie on the nodes that `expected` gives them."""
        return bool((data[0, :, 0, None] == self._telltale_nodes).any())

    @functools.cached_property
    def _telltale_nodes(self) -> Array:
        # A few, since the cells beside a kink have other nodes.
        nodes = cell_rule(self.fine_edges[None])[0][0, : len(self.fine_edges) - 1]
        return nodes[:: len(nodes) // 4]

    @np.errstate(all="ignore")
    def _without_spikes(
        self, x: Array, found: tuple[Array, Array, Array]
    ) -> tuple[Array, Array, Array]:
        """Rule out the points at which a peak has shrunk onto a node of Asimov data.

        Such data stand for a smooth density, from which a spike would gain nothing.
        """
        rows = np.flatnonzero(self._too_narrow(x))
        if len(rows):
            at_nodes = self._in_cells(x[rows], self.fine_edges, ASIMOV_GRADING)[2].sum(axis=1)
            total = self._predict(x[rows], self._centres[None, :1]).total[:, 0]
            found[0][rows[at_nodes > total * (1 + _STORED_ERROR) + _SPIKE_EVENTS]] = -np.inf
        return found

    @np.errstate(all="ignore")
    def _sums(self, x: Array, data: Array, order: int) -> tuple[Array, Array, Array]:
        value, gradient, matrix = zeros(x, order)
        for rows, own in pieces(x, data, data.shape[1]):
            points = x[rows]
            sums = value[rows], gradient[rows], matrix[rows]
            for first in range(0, max(1, data.shape[1]), PIECE):
                columns = doubles(own[:, first : first + PIECE].transpose(2, 0, 1))
                found = self._predict(points, columns[0], order > 0)
                found.add_event_sums(columns[1], order, sums)
            if found.subtract_total(order, sums) or not self._positive:
                doubtful = np.flatnonzero(self._doubtful(points, found))
                if len(doubtful):
                    value[rows.start + doubtful[self._negative(points[doubtful])]] = -np.inf
        return value, gradient, matrix

    def _doubtful(self, x: Array, found: PredictedEvents) -> Array:
        """At which points a sample may be negative somewhere."""
        if self.spectrum.templates:
            return np.ones(len(x), dtype=bool)
        doubtful = found.sizes.min(axis=0)[:, 0] < 0
        pairs = zip(self.spectrum.components, self.mixture.arguments(x), strict=True)
        for component, arguments in pairs:
            if not component.shape.positive:
                doubtful |= np.logical_not(component.shape.surely_positive(list(arguments)))
        return np.asarray(doubtful)

    @np.errstate(all="ignore")
    def scores(self, x: Array, data: Array) -> Array:
        scores = np.empty((len(data), len(x)))
        for first in range(0, len(data), PIECE):
            rows = slice(first, first + PIECE)
            found = self._predict(x[None], doubles(data[None, rows, 0]), True)
            scores[rows] = (found.slopes()[0] / found.events()).T
        return scores

    def gradient_table(self, x: Array, data: Array) -> tuple[Array, Array]:
        # In bins, all data sets share one evaluation of the shapes.
        return self._in_fine_bins.gradient_table(x, counts_in_bins(data, self.fine_edges))

    @functools.cached_property
    def _in_fine_bins(self) -> BinnedShapes:
        return BinnedShapes(self.spectrum, self.fine_edges, np.zeros(len(self.fine_edges) - 1))

    def _negative(self, x: Array) -> Array:
        """Whether the density is negative anywhere in the range."""
        heights = self._lowest(x)[1]
        return np.fmin.reduce(heights, axis=1) * np.ptp(self.spectrum.span) < -_ROUNDING

    def _lowest(self, x: Array) -> tuple[Array, Array]:
        """Places that include the density's minima near or below 0, and the density there."""

        def density(rows: Array, at: Array) -> Array:
            batches = pieces(x[rows], at, at.shape[1])
            found = [self._predict(x[rows[part]], own, at_events=False) for part, own in batches]
            return np.concatenate([each.events() for each in found])

        heights = density(np.arange(len(x)), self._checked[None])
        places, heights = descend(density, self._checked, heights, dips(self._checked, heights))
        # A peak of negative yield can be narrower than the steps between the places checked.
        pairs = zip(self.spectrum.components, self.mixture.arguments(x), strict=True)
        centres = [arguments[0] for component, arguments in pairs if component.shape.peak]
        if not centres:
            return places, heights
        at = np.clip(np.hstack(centres), *self.spectrum.span)
        return np.hstack([places, at]), np.hstack([heights, density(np.arange(len(x)), at)])

    @np.errstate(all="ignore")
    def linearised_edges(self, x: Array, data: Array) -> Edges:
        places, heights = self._lowest(x)
        heights = np.nan_to_num(heights, nan=np.inf)
        stretches = np.array_split(np.arange(places.shape[1]), _STRETCHES)
        lowest = np.column_stack([part[heights[:, part].argmin(axis=1)] for part in stretches])
        # A minimum moves with the parameters, but that changes its height only at second order.
        found = self._predict(x, np.take_along_axis(places, lowest, 1), True, at_events=False)
        length = np.ptp(self.spectrum.span)
        gap = length * found.events()
        gap[(gap < 0) & (gap >= -_ROUNDING)] = 0.0
        return walls(gap, length * found.slopes().swapaxes(1, 2))

    @np.errstate(all="ignore")
    def expected(self, x: Array) -> Array:
        _, nodes, events = self._in_cells(x, self.fine_edges, ASIMOV_GRADING)
        return np.stack(np.broadcast_arrays(nodes, events), axis=2)

    @np.errstate(all="ignore")
    def _in_cells(self, x: Array, edges: Array, grading: float) -> tuple[Array, Array, Array]:
        """Cells that follow the shapes' kinks and jumps, their Gauss nodes, and their events."""
        values = dict(zip(self.names, x.T[:, :, None], strict=True))
        edges = cell_edges(self.spectrum, edges, values, grading)
        nodes, weights = cell_rule(edges)
        heights = np.maximum(self._predict(x, nodes).events(), 0)
        return edges, nodes, np.where(weights > 0, heights * weights, 0.0)

    def with_barrier(self, data: Array, strength: float) -> Array:
        extra = np.column_stack([self._centres, np.full(len(self._centres), strength)])
        return np.concatenate([data, np.broadcast_to(extra, (len(data), *extra.shape))], axis=1)

    @functools.cached_property
    def _sampler(self) -> BinnedShapes:
        # Events are uniform inside cells of at most 1/32 of a peak's sigma.
        places = np.arange(8 * len(self.fine_edges) - 7) / 8
        edges = np.interp(places, np.arange(len(self.fine_edges)), self.fine_edges)
        return BinnedShapes(self.spectrum, edges, np.zeros(len(edges) - 1))

    def _cumulative(self, x: Array) -> tuple[Array, Array]:
        """The edges of cells at one point, and the events that are expected up to each."""
        edges = self._sampler.edges
        if not has_corners(self.spectrum):
            return edges, np.append(0.0, np.cumsum(self._sampler.expected(x)))
        (edges,), _, events = self._in_cells(x, edges, TOY_GRADING)
        return edges, np.append(0.0, np.cumsum(events.reshape(-1, len(edges) - 1).sum(axis=0)))

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        toys = []
        for k in range(len(x)):
            if k == 0 or (x[k] != x[k - 1]).any():
                edges, running = self._cumulative(x[k : k + 1])
            places = running[-1] * rng.random(rng.poisson(running[-1]))
            events = np.interp(np.sort(places), running, edges)
            toys.append(self._stored(self.spectrum.allowed_near(events)))
        padded = np.zeros((len(x), max(map(len, toys)), 2))
        padded[:, :, 0] = self._coarse[4]
        for row, toy in zip(padded, toys, strict=True):
            row[: len(toy)] = toy
        return padded

    def _panels_needed(self) -> int | None:
        """The fewest panels for `condense` at which four times as many leave ln L unchanged."""
        panels = max(_FEWEST_PANELS, 2 * self._resolved)
        last = None
        while 2 * panels < len(self.events):
            nodes = self._condensed(self.events, self.multiplicities, panels, 2)
            value = self._sums(self._probes, nodes[None], 0)[0]
            if not np.isfinite(value).all():
                break
            if last is not None and np.abs(value - last).max() < _STORED_ERROR:
                return panels // 4
            last = value
            panels = 4 * panels
        return None

    def _condensed(self, values: Array, weights: Array | None, panels: int, order: int) -> Array:
        """`condense` in each window apart, since a panel across a veto could have nodes in it."""
        windows = self.spectrum.windows
        if windows is None:
            return condense(values, weights, self.spectrum.span, panels, order)
        found = []
        for (low, high), share in zip(windows.intervals, windows.shares(panels), strict=True):
            inside = (low <= values) & (values <= high)
            if inside.any():
                own = None if weights is None else weights[inside]
                found.append(condense(values[inside], own, (low, high), share, order))
        nodes = np.concatenate(found)
        nodes[:, 0] = windows.nearest(nodes[:, 0])
        return nodes

    def _stored(self, events: Array, weights: Array | None = None) -> Array:
        if self._panels and len(events) > 2 * self._panels:
            return self._condensed(events, weights, self._panels, 2)
        return np.column_stack([events, np.ones(len(events)) if weights is None else weights])

    @functools.cached_property
    def _summary(self) -> Array | None:
        """The observed data in as few nodes as resolve the shapes and keep ln L at the probes.

        The slopes are compared too, since a signal that is absent there still has one.
        """
        resolved = max([self._resolved, *(len(r.nodes) for r in self._rules if r)])
        panels = math.ceil(resolved / _SUMMARY_ORDER)
        if self.spectrum.templates or 1.5 * resolved > len(self.observed):
            return None
        if self.spectrum.has_roaming_features:
            return None
        value, gradient, matrix = self._sums(self._probes, self.observed[None], 2)
        values, weights = self.observed.T
        allowed = _SUMMARY_ERROR * np.sqrt(matrix.diagonal(0, 1, 2))
        while 1.5 * _SUMMARY_ORDER * panels < len(self.observed) and np.isfinite(value).all():
            nodes = self._condensed(values, weights, panels, _SUMMARY_ORDER)[None]
            found, slopes, _ = self._sums(self._probes, nodes, 1)
            close = np.abs(slopes - gradient) <= allowed
            if close.all() and np.abs(found - value).max() < _SUMMARY_ERROR:
                return nodes
            panels = math.ceil(1.5 * panels)
        return None

    @functools.cached_property
    def _least_widths(self) -> list[tuple[int, int, float]]:
        """The component and slot of each width that varies, and the least the summary resolves."""
        components = self.spectrum.components
        samples = [component.name.partition(".")[0] for component in components]
        probed = {
            (i, width): self.spectrum.probed(component)[width].min()
            for i, component in enumerate(components)
            for _, width in component.shape.peak_slots
            if names_in(component.arguments[width])
        }
        # The parts of one sample can trade places, which must leave ln L as it is.
        least: dict[str, float] = {}
        for (i, _), width in probed.items():
            least[samples[i]] = min(width, least.get(samples[i], math.inf))
        return [(i, slot, _NARROWER * least[samples[i]]) for i, slot in probed]

    def collapsed(self, x: Array, start: Array, low: Array) -> Array:
        return spikes(self, self.count, x, start, low)

    def _too_narrow(self, x: Array) -> Array:
        arguments = self.mixture.arguments(x)
        narrow = np.zeros(len(x), dtype=bool)
        for i, width, least in self._least_widths:
            narrow |= arguments[i][width, :, 0] < least
        for shape, rule, own in zip(self._shapes, self._rules, arguments, strict=True):
            if rule is not None and rule.tolerance is not None:
                narrow |= outgrows(shape, rule, list(own))
        return narrow
