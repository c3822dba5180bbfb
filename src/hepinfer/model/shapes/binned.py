"""Shapes and templates as a binned likelihood."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from hepinfer.arrays import Array, doubles
from hepinfer.model.binned import BinnedTerm, Region
from hepinfer.model.densities import counts_batch
from hepinfer.model.shapes.base import Sloped
from hepinfer.model.shapes.mixture import Mixture, Spectrum, bin_areas, per_unit_area

_TOLERANCE = 1e-7
# Batches are cut into pieces of about this many bins, whose temporaries stay in the cache.
_PIECE = 16_000


class BinnedShapes(BinnedTerm):
    """One channel whose shapes are integrated over its bins.

    ``edges`` may differ from those of the spectrum's templates, whose events are then shared out
    in proportion to the overlap.
    """

    def __init__(
        self, spectrum: Spectrum, edges: Array, counts: Array, blinded: bool = False
    ) -> None:
        self.spectrum, self.edges, self.observed = spectrum, doubles(edges), doubles(counts)
        self.mixture = Mixture(spectrum)
        self.names = self.mixture.names
        self.blinded = (spectrum.name,) if blinded else ()
        samples = (*(c.name for c in spectrum.components), *(t.name for t in spectrum.templates))
        bins = slice(0, len(counts))
        self.regions = (Region(spectrum.name, bins, samples, self.edges, spectrum.label),)
        self._rules = [spectrum.rule(c, self.edges, _TOLERANCE) for c in spectrum.components]
        self._rebinned = not np.array_equal(edges, spectrum.edges)
        shaping = {name for component in spectrum.components for name in component.shape_names}
        self._shaping = np.flatnonzero([name in shaping for name in self.names])

    def covering(self, ranges: Mapping[str, tuple[float, float]]) -> BinnedShapes:
        spectrum = self.spectrum.covering(ranges)
        if spectrum is self.spectrum:
            return self
        return BinnedShapes(spectrum, self.edges, self.observed, bool(self.blinded))

    def _portion(self, i: int, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        shape = self.spectrum.components[i].shape
        areas = bin_areas(shape, self._rules[i], self.edges, arguments, wanted)
        return areas if shape.normalised else per_unit_area(areas, areas)

    def _spread(self, values: Array) -> Array:
        if not self._rebinned:
            return values
        own = self.spectrum.edges
        joint = np.union1d(own, self.edges)
        owner = np.searchsorted(own, joint[:-1], "right") - 1
        pieces = values[..., owner] * (np.diff(joint) / np.diff(own)[owner])
        return np.add.reduceat(pieces, np.searchsorted(joint, self.edges[:-1]), axis=-1)

    def _sum(self, x: Array, slopes: Array | None) -> Array:
        rates = np.empty((len(x), len(self.observed)))
        step = 1 + _PIECE // rates.shape[1]
        with np.errstate(all="ignore"):
            for first in range(0, len(x), step):
                rows = slice(first, first + step)
                own = None if slopes is None else slopes[rows]
                shapes = self.mixture.shapes(x[rows], self._portion, own)
                rates[rows] = sum(shapes, self.mixture.histograms(x[rows], self._spread, own))
        return rates

    def rates(self, x: Array) -> Array:
        return self._sum(x, None)

    def jacobian(self, x: Array) -> tuple[Array, Array]:
        slopes = np.zeros((*x.shape, len(self.observed)))
        return self._sum(x, slopes), slopes.swapaxes(1, 2)

    def curvature(self, x: Array, data: Array) -> tuple[Array, Array, Array]:
        rates, jacobian = self.jacobian(x)
        value, residual, weight = counts_batch(doubles(data), rates)
        slopes, own = jacobian.swapaxes(1, 2), self._shaping
        with np.errstate(all="ignore"):
            matrix = (slopes * weight[:, None]) @ jacobian
            # A shape centred on its few events has no slope in their bins, so they give it no
            # curvature. The information expected of the other bins stands in for that.
            missing = np.where(rates > 1e-200, np.maximum(1 / rates - weight, 0), 0)[:, None]
            shaping = slopes[:, own]
            matrix[:, own[:, None], own] += (shaping * missing) @ shaping.swapaxes(1, 2)
            return -value, -(slopes @ residual[:, :, None])[:, :, 0], matrix

    def yields(self, x: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            samples = [each[:, None] for each in self.mixture.shapes(x, self._portion)]
        if self.spectrum.templates:
            samples.append(self._spread(self.mixture.each_histogram(x)))
        return [np.concatenate(samples, axis=1)]
