"""The samples of one channel: shapes with their yields, and templates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepinfer.arrays import Array
from hepinfer.model.binned import BinnedTerm
from hepinfer.model.formula import Formula
from hepinfer.model.shapes.base import Shape, Sloped
from hepinfer.model.shapes.quadrature import Rule, adapted_rule
from hepinfer.model.specification import Channel, Modifier, Sample
from hepinfer.model.templates import template_term

Quantity = float | str | Formula
"""A number, a parameter's name, or a formula of parameters."""


def names_in(quantity: Quantity) -> tuple[str, ...]:
    """The parameters that a quantity depends on."""
    if isinstance(quantity, Formula):
        return quantity.names
    return (quantity,) if isinstance(quantity, str) else ()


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
    """A sample that expects ``size`` × ``modifiers`` events, distributed as its shape."""

    name: str
    shape: Shape
    arguments: tuple[Quantity, ...]
    size: Quantity
    modifiers: tuple[Modifier, ...] = ()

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
    """

    name: str
    label: str
    edges: Array
    components: tuple[Component, ...]
    templates: tuple[Sample, ...]
    formulas: Mapping[str, Formula]
    probes: Mapping[str, Array]
    moving: tuple[str, ...] = ()

    @property
    def span(self) -> tuple[float, float]:
        """The range of the variable."""
        return float(self.edges[0]), float(self.edges[-1])

    def probed(self, component: Component) -> list[Array]:
        """A component's arguments at the probes."""
        values = {name: column[:, None] for name, column in self.probes.items()}
        return component.arguments_at(values, max(map(len, values.values()), default=1))

    def covering(self, ranges: Mapping[str, tuple[float, float]]) -> Spectrum:
        """The spectrum with its probes moved to new ranges, or itself if they reach that far."""
        moved = {}
        for name in ranges.keys() & {n for c in self.components for n in c.shape_names}:
            column, (low, high) = self.probes[name], ranges[name]
            ends = column.min(), column.max()
            if name in self.moving and np.isfinite(high - low):
                if low < ends[0] or high > ends[1]:
                    moved[name] = np.interp(column, ends, (low, high))
            elif low > ends[1] or high < ends[0]:
                moved[name] = np.clip(column, low, high)
        return replace(self, probes={**self.probes, **moved}) if moved else self

    def rule(self, component: Component, edges: Array, tolerance: float) -> Rule | None:
        """The quadrature that a component needs over these bins, if any."""
        if component.shape.analytic:
            return None
        moves = not set(self.moving).isdisjoint(component.shape_names)
        with np.errstate(all="ignore"):
            arguments = [each if moves else each[:1] for each in self.probed(component)]
            return adapted_rule(
                lambda x: component.shape.values(x[None], arguments), edges, tolerance, moves
            )


Portion = Callable[[int, Sequence[Array], Sequence[int]], Sloped]
"""What share of component i lies in each cell, given its arguments and the slopes wanted."""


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
        self.column = {name: i for i, name in enumerate(self.names)}
        self._columns = {term: [self.column[name] for name in term.names] for term in terms}
        self._varying = [[i for i, a in enumerate(c.arguments) if names_in(a)] for c in components]

    def shapes(self, x: Array, portion: Portion, slopes: Array | None = None) -> list[Array]:
        """Each shape's events by cell. Their derivatives are added to ``slopes``, (K, p, cells)."""
        values, count = dict(zip(self.names, x.T[:, :, None], strict=True)), len(x)
        factors, by_factor = self._factors(x, slopes is not None)
        found = []
        for i, component in enumerate(self.components):
            size, by_size = evaluate(component.size, values, count)
            arguments = [evaluate(each, values, count) for each in component.arguments]
            wanted = self._varying[i] if slopes is not None else []
            share, by_argument = portion(i, [value for value, _ in arguments], wanted)
            factor = factors[:, i, None]
            total = size * factor
            found.append(total * share)
            if slopes is None:
                continue
            for name, slope in zip(names_in(component.size), by_size, strict=True):
                slopes[:, self.column[name]] += slope * factor * share
            for slot, outer in zip(wanted, by_argument, strict=True):
                inner = zip(names_in(component.arguments[slot]), arguments[slot][1], strict=True)
                for name, slope in inner:
                    slopes[:, self.column[name]] += slope * total * outer
            if self.factors and component.modifiers:
                change = (size * by_factor[:, i])[:, :, None] * share[:, None]
                slopes[:, self._columns[self.factors]] += change
        return found

    def _factors(self, x: Array, sloped: bool) -> tuple[Array, Any]:
        if not self.factors:
            return np.ones((1, len(self.components))), None
        own = x[:, self._columns[self.factors]]
        return self.factors.jacobian(own) if sloped else (self.factors.rates(own), None)

    def histograms(
        self, x: Array, spread: Callable[[Array], Array], slopes: Array | None = None
    ) -> Array | float:
        """The sum of the templates, which ``spread`` takes from (K, any, bins) to cells."""
        if not self.templates:
            return 0.0
        columns = self._columns[self.templates]
        if slopes is None:
            rates = self.templates.rates(x[:, columns])
        else:
            rates, jacobian = self.templates.jacobian(x[:, columns])
            slopes[:, columns] += spread(jacobian.swapaxes(1, 2))
        return spread(rates[:, None])[:, 0]

    def each_histogram(self, x: Array) -> Array:
        """The templates one by one, (K, samples, bins)."""
        assert self.templates is not None
        return self.templates.yields(x[:, self._columns[self.templates]])[0]


def _term(spectrum: Spectrum, groups: Sequence[tuple[Sample, ...]]) -> BinnedTerm | None:
    channels = [Channel(spectrum.name, 0 * group[0].nominal, group) for group in groups]
    return template_term(channels, spectrum.formulas) if channels else None


def bin_areas(
    shape: Shape, rule: Rule | None, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]
) -> Sloped:
    """The integrals of a shape over bins, before any scaling to unit area."""
    if rule is None:
        return shape.integrals(edges, arguments, wanted)
    value, slopes = shape.density(rule.nodes[None], arguments, wanted)
    return rule.integrate(value), [rule.integrate(slope) for slope in slopes]


def per_unit_area(part: Sloped, areas: Sloped) -> Sloped:
    """``part`` divided by the sum of ``areas``."""
    total = areas[0].sum(axis=1, keepdims=True)
    inverse = np.where(total > 0, 1 / total, np.nan)
    share = part[0] * inverse
    pairs = zip(part[1], areas[1], strict=True)
    return share, [(own - share * all_.sum(axis=1, keepdims=True)) * inverse for own, all_ in pairs]
