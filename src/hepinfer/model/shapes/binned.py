"""Shapes and templates as a binned likelihood."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from hepinfer.model.shapes.base import Sloped
from hepinfer.model.shapes.integrals import bin_areas
from hepinfer.model.shapes.likelihood import ShapeTerm, pieces, zeros
from hepinfer.model.shapes.mixture import totals
from hepinfer.model.shapes.prediction import PredictedEvents
from hepinfer.model.shapes.spectrum import Spectrum, evaluate
from hepinfer.model.specification import names_in
from hepinfer.model.term import BinnedTerm, Region
from hepinfer.numerics.arrays import Array, doubles

# Of each bin's integral: far below its Poisson error, even at 10¹² events.
_TOLERANCE = 1e-7


class BinnedShapes(ShapeTerm, BinnedTerm):
    """One channel whose shapes are integrated over its bins.

    ``edges`` may differ from those of the spectrum's templates, whose events are then shared out
    in proportion to the overlap. Only the part of a bin that is not vetoed counts.
    """

    def __init__(
        self, spectrum: Spectrum, edges: Array, counts: Array, blinded: bool = False
    ) -> None:
        super().__init__(spectrum, blinded)
        self.edges = doubles(edges)
        self.observed = doubles(counts)
        samples = (*(c.name for c in spectrum.components), *(t.name for t in spectrum.templates))
        bins = slice(0, len(counts))
        region = Region(spectrum.name, bins, samples, self.edges, spectrum.label, spectrum.vetoes)
        self.regions = (region,)
        self._parts = spectrum.split(self.edges)
        self._first_parts = np.searchsorted(self._parts, self.edges[:-1])
        self._widths = spectrum.widths(self.edges)
        self._rules = [spectrum.rule(c, self._parts, _TOLERANCE) for c in spectrum.components]
        self._cells = max([len(counts), *(len(r.nodes) // 2 for r in self._rules if r)])
        self._rebinned = not np.array_equal(edges, spectrum.edges)
        self._is_shaped = [bool(c.shape_names) for c in spectrum.components]
        shaping = {name for component in spectrum.components for name in component.shape_names}
        self._shaping = np.flatnonzero([name in shaping for name in self.names])
        peaks = (c for c in spectrum.components if c.shape.peak)
        widest = self._widths.max()
        self._unresolved = [c for c in peaks if spectrum.probed(c)[1].min() < widest / 4]

    def with_spectrum(self, spectrum: Spectrum) -> Self:
        """A term of this kind with the same bins and data, and another ``spectrum``."""
        return type(self)(spectrum, self.edges, self.observed)

    def predicted_bins(self) -> Array | bool:
        return self._widths > 0 if self.spectrum.windows else True

    def in_other_bins(self, edges: Array) -> BinnedTerm:
        return BinnedShapes(self.spectrum, edges, np.zeros(len(edges) - 1))

    def without_vetoes(self) -> tuple[BinnedTerm, Array | bool]:
        windows = self.spectrum.windows
        if windows is None:
            return self, True
        whole = replace(self.spectrum, windows=None, rough=True)
        term = BinnedShapes(whole, self._parts, np.zeros(len(self._parts) - 1))
        return term, windows.contain_bins(self._parts)

    def _portion(
        self, i: int, arguments: Sequence[Array], wanted: Sequence[int]
    ) -> tuple[Sloped, Sloped]:
        shape = self.spectrum.shape_of(self.spectrum.components[i])
        if not self._is_shaped[i]:  # it is the same at all K points
            arguments = [each[:1] for each in arguments]
        areas = bin_areas(shape, self._rules[i], self._parts, arguments, wanted)
        if len(self._parts) > len(self.edges):
            in_bins = [np.add.reduceat(a, self._first_parts, axis=1) for a in (areas[0], *areas[1])]
            areas = in_bins[0], in_bins[1:]
        return areas, totals(areas)

    def _spread(self, values: Array) -> Array:
        if not self._rebinned:
            return values
        own = self.spectrum.edges
        joint = np.union1d(own, self.edges)
        owner = np.searchsorted(own, joint[:-1], "right") - 1
        widths = self.spectrum.widths(joint)
        shares = np.divide(widths, self.spectrum.widths(own)[owner], out=widths, where=widths > 0)
        parts = values[..., owner] * shares
        return np.add.reduceat(parts, np.searchsorted(joint, self.edges[:-1]), axis=-1)

    def _predict(self, x: Array, sloped: bool = False) -> PredictedEvents:
        return self.mixture.predict(x, self._portion, self._spread, sloped)

    @np.errstate(all="ignore")
    def rates(self, x: Array) -> Array:
        rates = np.empty((len(x), len(self.observed)))
        for rows, _ in pieces(x, rates, self._cells):
            rates[rows] = self._predict(x[rows]).events()
        return rates

    @np.errstate(all="ignore")
    def jacobian(self, x: Array) -> tuple[Array, Array]:
        found = self._predict(x, sloped=True)
        return found.events(), found.slopes().swapaxes(1, 2)

    @np.errstate(all="ignore")
    def derivatives(self, x: Array, data: Array, order: int) -> tuple[Array, Array, Array]:
        value, gradient, matrix = zeros(x, order)
        for rows, counts in pieces(x, doubles(data), self._cells):
            sums = value[rows], gradient[rows], matrix[rows]
            self._predict(x[rows], order > 0).add_count_sums(counts, self._shaping, order, sums)
        if order == 2:
            self._shorten_steps(x, gradient, matrix)
        return value, gradient, matrix

    def _shorten_steps(self, x: Array, gradient: Array, matrix: Array) -> None:
        """Add the curvature with which a peak narrower than its bin moves by a width at most.

        Inside a bin ln L is all but flat, and Newton's step would throw the peak out of it.
        """
        for peak in self._unresolved:
            values = dict(zip(self.names, x.T[:, :, None], strict=True))
            (_, slopes), (width, _) = (evaluate(a, values, len(x)) for a in peak.arguments[:2])
            for name, slope in zip(names_in(peak.arguments[0]), slopes, strict=True):
                i = self.names.index(name)
                matrix[:, i, i] += np.abs(gradient[:, i] * (slope / width)[:, 0])

    @np.errstate(all="ignore")
    def yields(self, x: Array) -> list[Array]:
        found = self._predict(x)
        samples = [(found.sizes[i] * found.shapes[i])[:, None] for i in range(len(self._rules))]
        if self.spectrum.templates:
            samples.append(self._spread(self.mixture.each_histogram(x)))
        return [np.concatenate(samples, axis=1)]
