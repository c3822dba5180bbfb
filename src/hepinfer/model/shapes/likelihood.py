"""What the binned and unbinned likelihoods of shapes share."""

from __future__ import annotations

import abc
import functools
from collections.abc import Iterator

import numpy as np

from hepinfer.model.linearity import curved_in_factors, curved_names, one_sided_names
from hepinfer.model.shapes.existence import check_maximum
from hepinfer.model.shapes.mixture import Mixture
from hepinfer.model.shapes.spectrum import Spectrum, forms_in
from hepinfer.model.specification import Channel, Sample, names_in
from hepinfer.model.term import Term
from hepinfer.numerics.arrays import Array

PIECE = 32_000
"""Batches are cut into pieces of about this many cells, whose temporaries stay in the cache."""


class ShapeTerm(Term):
    """The likelihood of a spectrum, binned or not."""

    quick = True

    def __init__(self, spectrum: Spectrum, blinded: bool) -> None:
        self.spectrum = spectrum
        self.mixture = Mixture(spectrum)
        self.names = self.mixture.names
        self.costly = any(c.shape.costly and c.shape_names for c in spectrum.components)
        self.has_vetoes = spectrum.windows is not None
        self.blinded = (spectrum.name,) if blinded else ()

    @functools.cached_property
    def nonlinear(self) -> tuple[str, ...]:
        spectrum = self.spectrum
        # Two smooth shapes can trade places.
        rivals = sum(c.shape.linear and bool(c.shape_names) for c in spectrum.components) > 1
        found = curved_names(forms_in(component.size) for component in spectrum.components)
        for component in spectrum.components:
            if rivals or not component.shape.linear:
                found += component.shape_names
            else:
                found += curved_names(map(forms_in, component.arguments))
        samples = [Sample(c.name, np.ones(1), c.modifiers) for c in spectrum.components]
        samples += spectrum.templates
        channel = Channel(spectrum.name, np.zeros(1), tuple(samples))
        found += curved_in_factors([channel], spectrum.formulas)
        for sample in samples:
            found += one_sided_names(sample)
        return tuple(dict.fromkeys(found))

    def check_maximum(self, x: Array, data: Array, low: Array, high: Array) -> None:
        check_maximum(self, x, data, low < high)

    def without_errors(self, x: Array, errors: Array) -> dict[str, str]:
        values = dict(zip(self.names, x[:, None, None], strict=True))
        error_of = dict(zip(self.names, errors, strict=True))
        events = self.observed[:, 0] if self.observed.ndim > 1 else np.zeros(0)
        found: dict[str, str] = {}
        for component in self.spectrum.components:
            names = [[n for n in names_in(a) if error_of[n]] for a in component.arguments]
            own = np.array([max((error_of[n] for n in each), default=0.0) for each in names])
            fitted = np.ravel(component.arguments_at(values, 1))
            slots, reason = component.shape.without_errors(fitted, own, self.spectrum.span, events)
            found |= {name: reason for slot in slots for name in names[slot]}
        return found

    @abc.abstractmethod
    def derivatives(self, x: Array, data: Array, order: int) -> tuple[Array, Array, Array]:
        """What `curvature` returns; the derivatives past ``order`` are not worked out."""

    def log_likelihood(self, x: Array, data: Array) -> Array:
        return self.derivatives(x, data, 0)[0]

    def gradient(self, x: Array, data: Array) -> tuple[Array, Array]:
        return self.derivatives(x, data, 1)[:2]

    def curvature(self, x: Array, data: Array) -> tuple[Array, Array, Array]:
        return self.derivatives(x, data, 2)


def zeros(x: Array, order: int) -> tuple[Array, Array, Array]:
    """Room for the results of `ShapeTerm.derivatives`."""
    count, size = x.shape
    return np.zeros(count), np.zeros(x.shape), np.zeros((count, size * (order == 2), size))


def pieces(x: Array, data: Array, cells: int) -> Iterator[tuple[slice, Array]]:
    """The rows of a batch in pieces, each with its own data, if a row has so many ``cells``."""
    step = 1 + PIECE // max(1, cells)
    for first in range(0, len(x), step):
        rows = slice(first, first + step)
        yield rows, data if len(data) == 1 else data[rows]
