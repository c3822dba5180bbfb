"""Adds up the samples of a channel, with derivatives by the chain rule."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from hepinfer.model.shapes.base import Sloped
from hepinfer.model.shapes.prediction import PredictedEvents
from hepinfer.model.shapes.spectrum import Spectrum, evaluate
from hepinfer.model.specification import Channel, Sample, names_in
from hepinfer.model.specification.shapes import Quantity
from hepinfer.model.tape import Tape
from hepinfer.model.templates import Templates
from hepinfer.model.term import BinnedTerm
from hepinfer.numerics.arrays import Array, doubles
from hepinfer.numerics.compiled import kernel

__all__ = ["Mixture", "Portion", "PredictedEvents", "totals"]

Portion = Callable[[int, Sequence[Array], Sequence[int]], tuple[Sloped, Sloped]]
"""Component i in each cell and in the whole range, given its arguments and the slopes wanted."""

# A link of the chain rule goes through a sample's size, a modifier of that size, its cells, or
# the area by which they are divided.
_SIZE, _MODIFIER, _CELLS, _AREA = range(4)
_NO_LINKS = np.zeros((0, 5), dtype=np.int64)
_NOTHING_SHARED = np.zeros((1, 0))
_NO_SLOPES = np.zeros((0, 0, 0))


class Mixture:
    """Adds up the samples of a spectrum, with derivatives by the chain rule.

    The links of that rule are listed once. Only their factors change with the parameters.
    """

    def __init__(self, spectrum: Spectrum) -> None:
        self.components = components = spectrum.components
        self.templates = _term(spectrum, [spectrum.templates] if spectrum.templates else [])
        # The modifiers of a shape act on it as they would on a single bin of one event.
        units = [(Sample(c.name, np.ones(1), c.modifiers),) for c in components]
        self.factors = _term(spectrum, units if any(c.modifiers for c in components) else [])
        names = [name for c in components for name in (*names_in(c.size), *c.shape_names)]
        terms = [term for term in (self.factors, self.templates) if term]
        self.names = tuple(dict.fromkeys([*names, *(name for t in terms for name in t.names)]))
        self._place = {name: i for i, name in enumerate(self.names)}
        self._columns = {term: [self._place[name] for name in term.names] for term in terms}
        self._varying = [[i for i, a in enumerate(c.arguments) if names_in(a)] for c in components]
        # The sum of the templates is one more sample, of size 1.
        self._quantities: list[Quantity] = [c.size for c in components]
        self._quantities += [1.0] * bool(self.templates)
        normalised = [c.shape.normalised for c in components] + [True] * bool(self.templates)
        self._normalised = np.array(normalised)
        self._arguments = []
        for component in components:
            first = len(self._quantities)
            self._quantities += component.arguments
            self._arguments.append(slice(first, len(self._quantities)))
        self._tape = Tape(self._quantities, self.names, [names_in(q) for q in self._quantities])
        self._links, self._rows = self._listed_links()

    def _listed_links(self) -> tuple[Array, int]:
        """Each link's parameter, row of cells, kind, sample and inner slope; and the rows of cells.

        An inner slope is a row of `_evaluated`, or the position of a name among the modifiers'.
        """
        inner = []
        position = len(self._quantities)
        for quantity in self._quantities:
            own = names_in(quantity)
            inner.append([(self._place[name], position + i) for i, name in enumerate(own)])
            position += len(own)
        links = []
        row = len(self._normalised)
        for i, component in enumerate(self.components):
            links += [(column, i, _SIZE, i, slope) for column, slope in inner[i]]
            if self.factors and component.modifiers:
                columns = enumerate(self._columns[self.factors])
                links += [(column, i, _MODIFIER, i, slope) for slope, column in columns]
            for slot in self._varying[i]:
                for column, slope in inner[self._arguments[i].start + slot]:
                    links.append((column, row, _CELLS, i, slope))
                    if not component.shape.normalised:
                        links.append((column, i, _AREA, i, row))
                row += 1
        last = len(self.components)
        for column in self._columns[self.templates] if self.templates else ():
            links.append((column, row, _CELLS, last, last))  # its size is the slope 1
            row += 1
        return np.array(links, dtype=np.int64).reshape(-1, 5), row

    def predict(
        self, x: Array, portion: Portion, spread: Callable[[Array], Array], sloped: bool = False
    ) -> PredictedEvents:
        """The shapes and then the sum of the templates.

        ``spread`` takes templates from (K, any, bins) to cells.
        """
        table = self._evaluated(x, sloped)
        parts = [
            portion(i, list(table[rows]), self._varying[i] if sloped else [])
            for i, rows in enumerate(self._arguments)
        ]
        count = len(self._normalised)
        templates = self._templates_in_bins(x, sloped)
        in_cells = [spread(each).swapaxes(0, 1) for each in templates]
        size = in_cells[0].shape[2] if templates else parts[0][0][0].shape[1]
        cells = np.empty((self._rows if sloped else count, len(x), size))
        areas = np.empty((len(cells), len(x), 1))
        row = count
        for i, ((shape, slopes), (area, by_area)) in enumerate(parts):
            cells[i] = shape
            areas[i] = area
            for j, slope in enumerate(slopes):
                cells[row] = slope
                areas[row] = by_area[j]
                row += 1
        for first, bins, own in zip((count - 1, row), templates, in_cells, strict=False):
            cells[first : first + len(own)] = own
            areas[first : first + len(own), :, 0] = bins.sum(axis=2).T
        links = self._links if sloped else _NO_LINKS
        modifiers = self._modifiers(x, sloped)
        sizes, factors, sums = _chain(links, self._normalised, table, areas, *modifiers, x.shape[1])
        return PredictedEvents(sizes, cells, links, factors, sums)

    def arguments(self, x: Array) -> list[Array]:
        """The arguments of each component at K points ``x``, as (slots, K, 1) arrays."""
        table = self._evaluated(x, False)
        return [table[rows] for rows in self._arguments]

    def _evaluated(self, x: Array, sloped: bool) -> Array:
        """The sizes, the arguments, and if ``sloped`` their slopes by their names, (rows, K, 1)."""
        table = self._tape.run(doubles(x)[None], _NOTHING_SHARED, sloped)
        if table is not None:
            return table.reshape(len(table), len(x), 1)
        values = dict(zip(self.names, x.T[:, :, None], strict=True))
        found = [evaluate(quantity, values, len(x)) for quantity in self._quantities]
        rows = [value for value, _ in found]
        rows += [slope for _, slopes in found for slope in slopes] if sloped else []
        table = np.empty((len(rows), len(x), 1))
        for i, row in enumerate(rows):
            table[i] = row
        return table

    def _modifiers(self, x: Array, sloped: bool) -> tuple[Array, Array]:
        """The factor on each component, (K, any), and its slopes, (K, any, names)."""
        if not self.factors:
            return _NOTHING_SHARED, _NO_SLOPES
        own = x[:, self._columns[self.factors]]
        if not sloped:
            return doubles(self.factors.rates(own)), _NO_SLOPES
        factors, slopes = self.factors.jacobian(own)
        return doubles(factors), doubles(slopes)

    def _templates_in_bins(self, x: Array, sloped: bool) -> list[Array]:
        """The sum of any templates, and if ``sloped`` its derivatives; each (K, any, bins)."""
        if not self.templates:
            return []
        own = x[:, self._columns[self.templates]]
        if not sloped:
            return [self.templates.rates(own)[:, None]]
        rates, jacobian = self.templates.jacobian(own)
        return [rates[:, None], jacobian.swapaxes(1, 2)]

    def each_histogram(self, x: Array) -> Array:
        """The templates one by one, (K, samples, bins)."""
        assert self.templates is not None
        return self.templates.yields(x[:, self._columns[self.templates]])[0]


def _term(spectrum: Spectrum, groups: Sequence[tuple[Sample, ...]]) -> BinnedTerm | None:
    channels = [Channel(spectrum.name, 0 * group[0].nominal, group) for group in groups]
    return Templates(channels, spectrum.formulas) if channels else None


@kernel
def _chain(
    links: Array,
    normalised: Array,
    table: Array,
    areas: Array,
    modifiers: Array,
    by_modifier: Array,
    parameters: int,
) -> tuple[Array, Array, Array]:
    """The ``sizes``, ``factors`` and ``totals`` of a `PredictedEvents`."""
    count = table.shape[1]
    sizes = np.empty((len(normalised), count, 1))
    factors = np.empty((count, len(links)))
    sums = np.zeros((count, 1 + parameters))
    scales = np.empty(len(normalised))
    modified = np.ones(len(normalised))
    for k in range(count):
        for i in range(modifiers.shape[1]):
            modified[i] = modifiers[k, i]
        for i in range(len(normalised)):
            area = areas[i, k, 0]
            scales[i] = 1.0 if normalised[i] else 1.0 / area if area > 0.0 else math.nan
            sizes[i, k, 0] = table[i, k, 0] * modified[i] * scales[i]
            sums[k, 0] += sizes[i, k, 0] * area
        factor = 0.0
        for link in range(len(links)):
            kind = links[link, 2]
            i = links[link, 3]
            inner = links[link, 4]
            if kind == _SIZE:
                factor = table[inner, k, 0] * modified[i] * scales[i]
            elif kind == _MODIFIER:
                factor = table[i, k, 0] * by_modifier[k, i, inner] * scales[i]
            elif kind == _CELLS:
                factor = table[inner, k, 0] * sizes[i, k, 0]
            else:  # it follows the link through the cells
                factor = -factor * (areas[inner, k, 0] / areas[i, k, 0])
            factors[k, link] = factor
            if normalised[i] or kind < _CELLS:
                sums[k, 1 + links[link, 0]] += factor * areas[links[link, 1], k, 0]
    return sizes, factors, sums


def totals(areas: Sloped) -> Sloped:
    """The sums over bins, as (K, 1) arrays."""
    values, slopes = areas
    if values.shape[1] == 1:
        return areas
    add = np.add.reduce
    return add(values, 1, keepdims=True), [add(slope, 1, keepdims=True) for slope in slopes]
