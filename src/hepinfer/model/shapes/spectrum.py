"""The shapes and templates of one variable, ready to be evaluated."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepinfer.model.blind_windows import edges_around
from hepinfer.model.formula import Formula
from hepinfer.model.linearity import Form, Forms
from hepinfer.model.shapes.base import Shape
from hepinfer.model.shapes.gauss_rules import Quadrature
from hepinfer.model.shapes.integrals import planned_quadrature, rough_quadrature
from hepinfer.model.shapes.windows import Windowed, Windows
from hepinfer.model.specification import Sample, names_in
from hepinfer.model.specification.shapes import Quantity
from hepinfer.model.specification.templates import Modifier
from hepinfer.numerics.arrays import Array


def forms_in(quantity: Quantity) -> Forms:
    """How a ``quantity`` depends on each of its names."""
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
    blind
        The intervals whose events count in the yields, but are not in the data.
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
    blind: tuple[tuple[float, float], ...] = ()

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
        if self.blind:
            allowed = self.windows.intervals if self.windows else [self.span]
            return np.union1d(self.span, edges_around(self.blind, allowed, count))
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

    @property
    def has_roaming_features(self) -> bool:
        """Whether a written shape has a kink, or is a signal, that fits can take anywhere."""
        return any(
            c.shape.broken or (c.shape.written and c.signal and {*c.shape_names} - {*self.moving})
            for c in self.components
        )
