"""Joint densities and templates as a likelihood of counts in cells."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.formula import Formula
from hepinfer.model.shapes.base import Sloped
from hepinfer.model.shapes.likelihood import pieces
from hepinfer.model.shapes.mixture import totals
from hepinfer.model.shapes.multivariate.areas import Columns
from hepinfer.model.shapes.multivariate.base import MultivariateTerm
from hepinfer.model.shapes.multivariate.factors import DensityFactor, JointShape, windows_of
from hepinfer.model.shapes.multivariate.panels import ORDER, split
from hepinfer.model.shapes.prediction import PredictedEvents
from hepinfer.model.specification import Observable, ShapeChannel
from hepinfer.model.specification.shapes import Probes
from hepinfer.model.term import BinnedTerm, Region
from hepinfer.numerics.arrays import Array, doubles

# Panels are halved while the cells of a shape miss its unit area by more than this.
_WANTED_ERROR = 1e-6
# A shape that has become too sharp for its rule by this much has no likelihood.
_LARGEST_ERROR = 1e-3
# One evaluation at this many nodes takes about a tenth of a second.
_MOST_NODES = 2**21


class _Rule(NamedTuple):
    """The nodes of all axes, their weights on those axes, and the first node of each bin."""

    columns: Columns
    weights: list[Array]
    firsts: list[Array]


class BinnedMultivariate(MultivariateTerm, BinnedTerm):
    """Counts in the cells of several observables, unrolled with the last running fastest.

    A factor is integrated over the bins of its variable as in one dimension. Variables that others
    depend on, and those of joint formulas, take Gauss nodes. Conditional columns are summed over
    their distribution in the data, within any bins of the first.
    """

    def __init__(
        self, channel: ShapeChannel, formulas: Mapping[str, Formula], probes: Probes
    ) -> None:
        super().__init__(channel, formulas, probes)
        self.observed = doubles(channel.observed)
        self.edges = [cast(Array, each.edges) for each in self.variables]
        self._classes = cast(Array, self.conditional[0].edges)[1:-1] if self.conditional else ()
        self._axes = {each.name: axis for axis, each in enumerate(self.variables)}
        self._conditions = self.rule_of_conditions(self._classes)
        self._exact = [_integrated_exactly(shape) for shape in self.shapes]
        # The cells of the grid have the conditional column last; the channel's may not.
        order = [*self.variables, *self.conditional[:1]]
        self._order = np.argsort([self.observables.index(each) for each in order]).tolist()
        self._order += [] if self.conditional else [len(order)]
        self.regions = (self._region(),)
        self._plan()

    def _region(self) -> Region:
        spectrum = self.spectrum
        samples = (*(c.name for c in spectrum.components), *(t.name for t in spectrum.templates))
        bins = slice(0, len(self.observed))
        divided = [each for each in self.variables if len(cast(Array, each.edges)) > 2]
        if len(divided) != 1 or len(self._classes):
            label = " × ".join(each.label or each.name for each in divided)
            return Region(spectrum.name, bins, samples, None, label)
        (shown,) = divided
        vetoes = tuple(windows_of(shown).vetoes((shown.low, shown.high)))
        return Region(spectrum.name, bins, samples, shown.edges, shown.label or shown.name, vetoes)

    @np.errstate(all="ignore")
    def _plan(self) -> None:
        """Choose the nodes, and check them on the area of each shape."""
        by_nodes = [any(name not in exact for exact in self._exact) for name in self._axes]
        panels = [
            np.union1d(edges, self.panels[axis]) if by_nodes[axis] else edges
            for axis, edges in enumerate(self.edges)
        ]
        values = self.values_at(self.probe)
        while True:
            self._rule = self._rule_in(panels)
            lengths = [(len(own) - 1) * ORDER**n for own, n in zip(panels, by_nodes, strict=True)]
            self._size = math.prod(lengths) * len(self._conditions)
            areas = [self._cells(i, values, 1, False)[0].sum() for i in range(len(self.shapes))]
            error = np.nanmax(np.abs(np.append(areas, 1.0) - 1))
            if error < _WANTED_ERROR or self._size * 2 ** sum(by_nodes) > _MOST_NODES:
                break
            panels = [split(own, 1 + n) for own, n in zip(panels, by_nodes, strict=True)]
            if not any(by_nodes):
                break
        if error > _LARGEST_ERROR / 10:
            raise InputError(
                f"The shapes of channel {self.spectrum.name!r} are too sharp to be integrated over "
                f"cells: {error:.1g} of one is missed. Narrow the ranges, or smooth their edges."
            )

    def _rule_in(self, panels: Sequence[Array]) -> _Rule:
        places, weights = self.nodes(panels)
        pairs = zip(panels, self.edges, strict=True)
        firsts = [ORDER * np.searchsorted(own, edges[:-1]) for own, edges in pairs]
        firsts.append(np.append(0, np.searchsorted(self._conditions[:, 0], self._classes)))
        on_axes = np.meshgrid(*weights, self._conditions[:, -1], indexing="ij", sparse=True)
        return _Rule(self.grid(places, self._conditions), list(on_axes), firsts)

    def _factor_on_grid(
        self, factor: DensityFactor, exact: set[str], values: Columns, count: int, sloped: bool
    ) -> Sloped:
        if factor.variables[0] not in exact:
            return factor.density(values, self._rule.columns, count, sloped)
        axis = self._axes[factor.variables[0]]
        found, slopes = factor.shares(values, self._rule.columns, count, sloped, self.edges[axis])
        found, *slopes = (each.swapaxes(axis + 1, -1)[..., 0] for each in (found, *slopes))
        return found, slopes

    def _cells(self, i: int, values: Columns, count: int, sloped: bool) -> Sloped:
        """The share of a component in each cell."""
        shape = self.shapes[i]
        exact = self._exact[i]
        found = [self._factor_on_grid(f, exact, values, count, sloped) for f in shape.factors]
        heights, slopes = shape.product(found)
        summed = [axis for name, axis in self._axes.items() if name not in exact]
        summed += [len(self._axes)] if self.conditional else []

        def in_cells(array: Array) -> Array:
            for axis in summed:
                weighted = array * self._rule.weights[axis]
                array = np.add.reduceat(weighted, self._rule.firsts[axis], axis=axis + 1)
            return self._unrolled(array)

        return in_cells(heights), [in_cells(slope) for slope in slopes]

    def _unrolled(self, array: Array) -> Array:
        return array.transpose(0, *(axis + 1 for axis in self._order)).reshape(len(array), -1)

    @functools.cached_property
    def _overlaps(self) -> list[Array | None]:
        """For each variable, the share of each template bin in each bin, unless they are equal."""
        return [_overlap(each) for each in self.variables]

    def _spread(self, values: Array) -> Array:
        lengths = [len(cast(Array, each.template_bins)) - 1 for each in self.variables]
        array = values.reshape(-1, *lengths)
        for axis, overlap in enumerate(self._overlaps, 1):
            if overlap is not None:
                array = np.moveaxis(np.moveaxis(array, axis, -1) @ overlap, -1, axis)
        classes = np.add.reduceat(self._conditions[:, -1], self._rule.firsts[-1])
        return self._unrolled(array[..., None] * classes).reshape(*values.shape[:2], -1)

    def _predict(self, x: Array, sloped: bool = False) -> PredictedEvents:
        values = self.values_at(x)

        def portion(i: int, _: Sequence[Array], wanted: Sequence[int]) -> tuple[Sloped, Sloped]:
            cells, slopes = self._cells(i, values, len(x), bool(wanted))
            missed = np.abs(cells.sum(axis=1, keepdims=True) - 1) > _LARGEST_ERROR
            found = (np.where(missed, np.nan, cells), slopes)
            return found, totals(found)

        return self.mixture.predict(x, portion, self._spread, sloped)

    @np.errstate(all="ignore")
    def rates(self, x: Array) -> Array:
        batches = pieces(x, x, self._size)
        return np.concatenate([self._predict(x[rows]).events() for rows, _ in batches])

    @np.errstate(all="ignore")
    def jacobian(self, x: Array) -> tuple[Array, Array]:
        found = [self._predict(x[rows], sloped=True) for rows, _ in pieces(x, x, self._size)]
        slopes = np.concatenate([each.slopes() for each in found])
        return np.concatenate([each.events() for each in found]), slopes.swapaxes(1, 2)

    @np.errstate(all="ignore")
    def derivatives(self, x: Array, data: Array, order: int) -> tuple[Array, Array, Array]:
        found = []
        for rows, counts in pieces(x, data, self._size):
            if order:
                found.append(BinnedTerm.curvature(self, x[rows], counts))
            else:
                value = BinnedTerm.log_likelihood(self, x[rows], counts)
                found.append((value, np.zeros(0), np.zeros(0)))
        value, gradient, matrix = map(np.concatenate, zip(*found, strict=True))
        return value, gradient, matrix

    @np.errstate(all="ignore")
    def yields(self, x: Array) -> list[Array]:
        batches = []
        for rows, _ in pieces(x, x, self._size):
            found = self._predict(x[rows])
            samples = [(found.sizes[i] * found.shapes[i])[:, None] for i in range(len(self.shapes))]
            if self.spectrum.templates:
                samples.append(self._spread(self.mixture.each_histogram(x[rows])))
            batches.append(np.concatenate(samples, axis=1))
        return [np.concatenate(batches)]

    def predicted_bins(self) -> Array | bool:
        if not self.has_vetoes:
            return True
        pairs = zip(self.variables, self.edges, strict=True)
        widths = [windows_of(each).widths(edges) for each, edges in pairs]
        volumes = functools.reduce(np.multiply.outer, [*widths, np.ones(len(self._classes) + 1)])
        return np.asarray(self._unrolled(volumes[None])[0] > 0)


def _integrated_exactly(shape: JointShape) -> set[str]:
    """The variables over whose bins a factor is integrated by itself."""
    given = {name for factor in shape.factors for name in factor.given}
    alone = (f for f in shape.factors if len(f.variables) == 1 or f.shape.broken)
    return {factor.variables[0] for factor in alone} - given


def _overlap(observable: Observable) -> Array | None:
    own = cast(Array, observable.template_bins)
    edges = cast(Array, observable.edges)
    if np.array_equal(own, edges):
        return None
    windows = windows_of(observable)
    joint = np.union1d(own, edges)
    rows, columns = (np.searchsorted(each, joint[:-1], "right") - 1 for each in (own, edges))
    widths = windows.widths(joint)
    overlap = np.zeros((len(own) - 1, len(edges) - 1))
    overlap[rows, columns] = np.divide(widths, windows.widths(own)[rows], widths, where=widths > 0)
    return overlap
