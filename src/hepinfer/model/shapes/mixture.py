"""Adds up the samples of a channel, with derivatives by the chain rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hepinfer.model.shapes.base import Sloped
from hepinfer.model.shapes.spectrum import Spectrum, evaluate
from hepinfer.model.specification import Channel, Sample, names_in
from hepinfer.model.templates import Templates
from hepinfer.model.term import BinnedTerm
from hepinfer.numerics.arrays import Array

Portion = Callable[[int, Sequence[Array], Sequence[int]], tuple[Sloped, Sloped]]
"""Component i in each cell and in the whole range, given its arguments and the slopes wanted."""


class _Link(NamedTuple):
    """A term of the chain rule: ``factor`` × ``cells`` adds to the slopes by some parameters."""

    columns: slice | list[int]
    factor: Array | float
    cells: Array
    total: Array | float


class Prediction:
    """The events in N cells at K points, with the chain rule for their derivatives.

    The derivatives are left in factors, since a gradient needs only their sums over cells.

    Attributes
    ----------
    sizes, shapes
        Each sample's events are the product of the two, (K, 1) × (1 or K, N).
    total
        The events in the whole range, (K, 1).
    """

    def __init__(self, count: int, parameters: int) -> None:
        self.sizes: list[Array] = []
        self.shapes: list[Array] = []
        self.links: list[_Link] = []
        self.total = np.zeros((count, 1))
        self._shape = count, parameters

    def add(self, size: Array, shape: Array, area: Array) -> None:
        """Add a sample."""
        self.sizes.append(size)
        self.shapes.append(shape)
        self.total += size * area

    def events(self) -> Array:
        """The sum of the samples, (K, N)."""
        found = self.sizes[0] * self.shapes[0]
        for size, shape in zip(self.sizes[1:], self.shapes[1:], strict=True):
            found += size * shape
        return found

    def slopes(self) -> Array:
        """The derivatives of `events`, (K, p, N)."""
        found = np.zeros((*self._shape, self.shapes[0].shape[1]))
        for columns, factor, cells, _ in self.links:
            found[:, columns] += factor * cells
        return found

    def weighted_slopes(self, weights: Array) -> Array:
        """The sum of `slopes` over cells with (K, N) weights, (K, p, 1)."""
        found = np.zeros((*self._shape, 1))
        for columns, factor, cells, _ in self.links:
            found[:, columns] += factor * (cells @ weights[:, :, None])
        return found

    def total_slopes(self) -> Array:
        """The derivatives of ``total``, (K, p, 1)."""
        found = np.zeros((*self._shape, 1))
        for columns, factor, _, total in self.links:
            found[:, columns] += factor * total
        return found


class Mixture:
    """Adds up the samples of a spectrum, with derivatives by the chain rule."""

    def __init__(self, spectrum: Spectrum) -> None:
        self.components = components = spectrum.components
        self.templates = _term(spectrum, [spectrum.templates] if spectrum.templates else [])
        # The modifiers of a shape act on it as they would on a single bin of one event.
        units = [(Sample(c.name, np.ones(1), c.modifiers),) for c in components]
        self.factors = _term(spectrum, units if any(c.modifiers for c in components) else [])
        names = [name for c in components for name in (*names_in(c.size), *c.shape_names)]
        terms = [term for term in (self.factors, self.templates) if term]
        self.names = tuple(dict.fromkeys([*names, *(name for t in terms for name in t.names)]))
        place = {name: i for i, name in enumerate(self.names)}
        self._column = {name: slice(i, i + 1) for name, i in place.items()}
        self._columns = {term: [place[name] for name in term.names] for term in terms}
        self._varying = [[i for i, a in enumerate(c.arguments) if names_in(a)] for c in components]

    def predict(
        self, x: Array, portion: Portion, spread: Callable[[Array], Array], sloped: bool = False
    ) -> Prediction:
        """The shapes and then the sum of the templates.

        ``spread`` takes templates from (K, any, bins) to cells.
        """
        values = dict(zip(self.names, x.T[:, :, None], strict=True))
        count = len(x)
        factors, by_factor = self._factors(x, sloped)
        found = Prediction(*x.shape)
        for i, component in enumerate(self.components):
            size, by_size = evaluate(component.size, values, count)
            arguments = [evaluate(each, values, count) for each in component.arguments]
            wanted = self._varying[i] if sloped else []
            (shape, slopes), (area, by_area) = portion(i, [a for a, _ in arguments], wanted)
            scale: Any = 1.0
            if not component.shape.normalised:
                scale = np.where(area > 0, 1 / area, np.nan)
                slopes = [s - shape * (a * scale) for s, a in zip(slopes, by_area, strict=True)]
                by_area = [0 * area] * len(wanted)
            factor = factors[:, i, None] * scale
            found.add(size * factor, shape, area)
            if not sloped:
                continue
            whole = shape[:, None], area[:, None]
            for name, slope in zip(names_in(component.size), by_size, strict=True):
                found.links.append(_Link(self._column[name], (slope * factor)[:, None], *whole))
            for slot, cells, total in zip(wanted, slopes, by_area, strict=True):
                inner = zip(names_in(component.arguments[slot]), arguments[slot][1], strict=True)
                for name, slope in inner:
                    outer = (slope * found.sizes[i])[:, None], cells[:, None], total[:, None]
                    found.links.append(_Link(self._column[name], *outer))
            if self.factors and component.modifiers:
                change = (size * scale * by_factor[:, i])[:, :, None]
                found.links.append(_Link(self._columns[self.factors], change, *whole))
        if self.templates:
            self._add_templates(found, x, spread, sloped)
        return found

    def _factors(self, x: Array, sloped: bool) -> tuple[Array, Any]:
        if not self.factors:
            return np.ones((1, len(self.components))), None
        own = x[:, self._columns[self.factors]]
        return self.factors.jacobian(own) if sloped else (self.factors.rates(own), None)

    def _add_templates(
        self, found: Prediction, x: Array, spread: Callable[[Array], Array], sloped: bool
    ) -> None:
        assert self.templates is not None
        columns = self._columns[self.templates]
        if sloped:
            rates, jacobian = self.templates.jacobian(x[:, columns])
            slopes = jacobian.swapaxes(1, 2)
            found.links.append(_Link(columns, 1.0, spread(slopes), slopes.sum(2, keepdims=True)))
        else:
            rates = self.templates.rates(x[:, columns])
        found.add(np.ones((len(x), 1)), spread(rates[:, None])[:, 0], rates.sum(1, keepdims=True))

    def each_histogram(self, x: Array) -> Array:
        """The templates one by one, (K, samples, bins)."""
        assert self.templates is not None
        return self.templates.yields(x[:, self._columns[self.templates]])[0]


def _term(spectrum: Spectrum, groups: Sequence[tuple[Sample, ...]]) -> BinnedTerm | None:
    channels = [Channel(spectrum.name, 0 * group[0].nominal, group) for group in groups]
    return Templates(channels, spectrum.formulas) if channels else None


def totals(areas: Sloped) -> Sloped:
    """The sums over bins, as (K, 1) arrays."""
    return areas[0].sum(axis=1, keepdims=True), [s.sum(axis=1, keepdims=True) for s in areas[1]]
