"""The samples of one channel: shapes with their yields, and templates."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hepinfer.model.binned import BinnedTerm
from hepinfer.model.formula import Formula
from hepinfer.model.linearity import Form, Forms, curved_in_factors, curved_names, one_sided_names
from hepinfer.model.shapes.base import Shape, Sloped
from hepinfer.model.shapes.gauss_rules import Quadrature
from hepinfer.model.shapes.integrals import outgrows, planned_quadrature, rough_quadrature
from hepinfer.model.shapes.windows import Windowed, Windows
from hepinfer.model.specification import Channel, Modifier, Sample
from hepinfer.model.templates import Templates
from hepinfer.model.term import Term
from hepinfer.numerics.arrays import Array

Quantity = float | str | Formula
"""A number, a parameter's name, or a formula of parameters."""

PIECE = 32_000
"""Batches are cut into pieces of about this many cells, whose temporaries stay in the cache."""


def names_in(quantity: Quantity) -> tuple[str, ...]:
    """The parameters that a quantity depends on."""
    if isinstance(quantity, Formula):
        return quantity.names
    return (quantity,) if isinstance(quantity, str) else ()


def _forms(quantity: Quantity) -> Forms:
    if isinstance(quantity, Formula):
        return quantity.forms()
    return dict.fromkeys(names_in(quantity), Form.LINEAR)


def evaluate(
    quantity: Quantity, values: Mapping[str, Array], count: int
) -> tuple[Array, Sequence[Any]]:
    """A quantity as a (count, 1) array, and its slope by each of `names_in`."""
    if isinstance(quantity, Formula):
        return quantity.gradient(values, quantity.names)
    if isinstance(quantity, str):
        return values[quantity], (1.0,)
    return np.full((count, 1), quantity), ()


@dataclass(frozen=True, eq=False)
class Component:
    """A sample that expects ``size`` × ``modifiers`` events, distributed as its shape.

    A ``signal`` is a peak or is scaled by a parameter of interest, so the data may not hold it.
    """

    name: str
    shape: Shape
    arguments: tuple[Quantity, ...]
    size: Quantity
    modifiers: tuple[Modifier, ...] = ()
    signal: bool = False

    @property
    def shape_names(self) -> tuple[str, ...]:
        """The parameters that the shape depends on."""
        return tuple(dict.fromkeys(name for each in self.arguments for name in names_in(each)))

    def arguments_at(self, values: Mapping[str, Array], count: int) -> list[Array]:
        """The shape's arguments at ``count`` points."""
        return [evaluate(each, values, count)[0] for each in self.arguments]


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Everything about a channel with shapes but its data.

    Attributes
    ----------
    edges
        The bins of the templates; without any, at least the two ends of the range.
    probes
        Equally long columns of typical parameter values. Integrals are made accurate at these.
    moving
        The parameters that are searched over, and so take any value in their range.
    rough
        Whether integrals are only good enough for finding start values, and cheap.
    windows
        The parts of the range in which events can be, or ``None`` if nothing is vetoed. Templates
        are empty outside them already.
    """

    name: str
    label: str
    edges: Array
    components: tuple[Component, ...]
    templates: tuple[Sample, ...]
    formulas: Mapping[str, Formula]
    probes: Mapping[str, Array]
    moving: tuple[str, ...] = ()
    rough: bool = False
    windows: Windows | None = None

    @property
    def span(self) -> tuple[float, float]:
        """The range of the variable."""
        return float(self.edges[0]), float(self.edges[-1])

    @property
    def vetoes(self) -> tuple[tuple[float, float], ...]:
        """The parts of the range in which there can be no events."""
        return tuple(self.windows.vetoes(self.span)) if self.windows else ()

    def shape_of(self, component: Component) -> Shape:
        """A component's shape, which is 0 where events are vetoed."""
        return Windowed(component.shape, self.windows) if self.windows else component.shape

    def split(self, edges: Array) -> Array:
        """Bins that shapes can be integrated over, since none is vetoed in part."""
        return self.windows.split(edges) if self.windows else edges

    def widths(self, edges: Array) -> Array:
        """The length of each bin that is not vetoed."""
        return self.windows.widths(edges) if self.windows else np.diff(edges)

    def even_edges(self, count: int) -> Array:
        """About so many equal bins where events can be, and one bin for each veto."""
        if self.windows:
            return self.windows.even_edges(count, self.span)
        return np.linspace(*self.span, count + 1)

    def allowed_near(self, x: Array) -> Array:
        """The closest values that are not vetoed."""
        return self.windows.nearest(x) if self.windows else x

    def probed(self, component: Component) -> list[Array]:
        """A component's arguments at the probes."""
        values = {name: column[:, None] for name, column in self.probes.items()}
        return component.arguments_at(values, max(map(len, values.values()), default=1))

    def covering(self, ranges: Mapping[str, tuple[float, float]]) -> Spectrum:
        """The spectrum with its probes moved to new ranges, or itself if they reach that far."""
        moved = {}
        for name in ranges.keys() & {n for c in self.components for n in c.shape_names}:
            column = self.probes[name]
            (low, high) = ranges[name]
            ends = column.min(), column.max()
            if name in self.moving and np.isfinite(high - low):
                if low < ends[0] or high > ends[1]:
                    moved[name] = np.interp(column, ends, (low, high))
            elif low > ends[1] or high < ends[0]:
                moved[name] = np.clip(column, low, high)
        return replace(self, probes={**self.probes, **moved}) if moved else self

    def rule(
        self, component: Component, edges: Array, tolerance: float, unbinned: bool = False
    ) -> Quadrature | None:
        """The quadrature that a component needs over these `split` bins, if any."""
        if component.shape.analytic:
            return None
        if self.rough:
            return rough_quadrature(edges)
        searched = set(self.moving).intersection(component.shape_names)
        with np.errstate(all="ignore"):
            arguments = [each if searched else each[:1] for each in self.probed(component)]
            return planned_quadrature(
                self.shape_of(component),
                arguments,
                edges,
                tolerance,
                searched=bool(searched),
                floats=not searched.issuperset(component.shape_names),
                may_vanish=component.signal,
                unbinned=unbinned,
            )

    @np.errstate(all="ignore")
    def outgrown(self, rules: Sequence[Quadrature | None], values: Mapping[str, Array]) -> Array:
        """At which of the (K, 1) ``values`` a shape has become too sharp for its rule."""
        count = max(map(len, values.values()), default=1)
        found = np.zeros(count, dtype=bool)
        for component, rule in zip(self.components, rules, strict=True):
            if rule is not None and rule.tolerance is not None:
                arguments = component.arguments_at(values, count)
                found |= outgrows(self.shape_of(component), rule, arguments)
        return found

    @property
    def has_roaming_features(self) -> bool:
        """Whether a written shape has a kink, or is a signal, that fits can take anywhere."""
        return any(
            c.shape.broken or (c.shape.written and c.signal and {*c.shape_names} - {*self.moving})
            for c in self.components
        )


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


class ShapeTerm(Term):
    """The likelihood of a spectrum, binned or not."""

    quick = True

    def __init__(self, spectrum: Spectrum, blinded: bool) -> None:
        self.spectrum = spectrum
        self.mixture = Mixture(spectrum)
        self.names = self.mixture.names
        self.has_vetoes = spectrum.windows is not None
        self.blinded = (spectrum.name,) if blinded else ()

    @functools.cached_property
    def nonlinear(self) -> tuple[str, ...]:
        spectrum = self.spectrum
        # Two smooth shapes can trade places.
        rivals = sum(c.shape.linear and bool(c.shape_names) for c in spectrum.components) > 1
        found = curved_names(_forms(component.size) for component in spectrum.components)
        for component in spectrum.components:
            if rivals or not component.shape.linear:
                found += component.shape_names
            else:
                found += curved_names(map(_forms, component.arguments))
        samples = [Sample(c.name, np.ones(1), c.modifiers) for c in spectrum.components]
        samples += spectrum.templates
        channel = Channel(spectrum.name, np.zeros(1), tuple(samples))
        found += curved_in_factors([channel], spectrum.formulas)
        for sample in samples:
            found += one_sided_names(sample)
        return tuple(dict.fromkeys(found))

    def check_maximum(self, x: Array, data: Array, low: Array, high: Array) -> None:
        from hepinfer.model.shapes.existence import check_maximum

        check_maximum(self, x, data, low < high)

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


def _term(spectrum: Spectrum, groups: Sequence[tuple[Sample, ...]]) -> BinnedTerm | None:
    channels = [Channel(spectrum.name, 0 * group[0].nominal, group) for group in groups]
    return Templates(channels, spectrum.formulas) if channels else None


def totals(areas: Sloped) -> Sloped:
    """The sums over bins, as (K, 1) arrays."""
    return areas[0].sum(axis=1, keepdims=True), [s.sum(axis=1, keepdims=True) for s in areas[1]]


def pieces(x: Array, data: Array, cells: int) -> Iterator[tuple[slice, Array]]:
    """The rows of a batch in pieces, each with its own data, if a row has so many ``cells``."""
    step = 1 + PIECE // max(1, cells)
    for first in range(0, len(x), step):
        rows = slice(first, first + step)
        yield rows, data if len(data) == 1 else data[rows]
