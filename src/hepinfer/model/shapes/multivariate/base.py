"""What the binned and unbinned likelihoods of several observables share."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.formula import Formula
from hepinfer.model.linearity import curved_names
from hepinfer.model.shapes.likelihood import ShapeTerm
from hepinfer.model.shapes.multivariate.areas import Columns
from hepinfer.model.shapes.multivariate.components import Expansion
from hepinfer.model.shapes.multivariate.factors import DensityFactor, JointShape, windows_of
from hepinfer.model.shapes.multivariate.panels import (
    condition_rule,
    factor_panels,
    gauss_nodes,
    no_wider,
    on_axes,
)
from hepinfer.model.shapes.spectrum import Spectrum, forms_in
from hepinfer.model.specification import Observable, ShapeChannel
from hepinfer.model.specification.shapes import Probes
from hepinfer.numerics.arrays import Array

# A factor is resolved at these quantiles of a column. The extremes hold too few events to matter.
_TYPICAL = np.linspace(0.02, 0.98, 16)
# More values than the longest series in a column has terms.
_SPANNING = 200


class MultivariateTerm(ShapeTerm):
    """The likelihood of a channel of several observables.

    Parameters
    ----------
    channel, formulas, probes
        The channel, the formulas that it may name, and where its integrals are made accurate.

    Attributes
    ----------
    variables, conditional
        The observables that densities describe, and those that they only use.
    conditions
        The conditional columns of each event and then its weight, which toys are drawn from.
    shapes, factors
        The shape of each component, and their distinct factors.
    """

    def __init__(
        self, channel: ShapeChannel, formulas: Mapping[str, Formula], probes: Probes
    ) -> None:
        self.observables = channel.observables
        self.variables = [each for each in self.observables if not each.conditional]
        self.conditional = [each for each in self.observables if each.conditional]
        components = Expansion(channel, formulas).components()
        first = self.variables[0]
        spectrum = Spectrum(
            name=channel.name,
            label=first.label,
            edges=np.array([first.low, first.high]),
            components=components,
            templates=channel.samples,
            formulas=formulas,
            probes=probes.values,
            moving=probes.moving,
        )
        super().__init__(spectrum, channel.blinded)
        self.has_vetoes = any(each.windows for each in self.variables)
        self.shapes = [cast(JointShape, component.shape) for component in components]
        self.factors = list(dict.fromkeys(f for shape in self.shapes for f in shape.factors))
        self.conditions = conditions_of(channel)
        for factor in self.factors:
            if len(factor.variables) > 1:
                middle = {n: np.median(self.typical[n]).reshape(1, 1) for n in factor.given}
                factor.plan({**self._probed(factor), **middle})
            if factor.given and not channel.blinded:
                given = {name: self._spanning(name) for name in factor.given}
                factor.plan_series(self._probed(factor), given)

    def _spanning(self, name: str) -> Array:
        """Values of a column for (1, N) events, from one end of its range to the other."""
        observable = next(each for each in self.observables if each.name == name)
        if not observable.conditional:
            return np.linspace(observable.low, observable.high, _SPANNING + 2)[None, 1:-1]
        column = self.known_conditions()[:, self.conditional.index(observable)]
        return np.append(column[:_SPANNING], [column.min(), column.max()])[None]

    @functools.cached_property
    def nonlinear(self) -> tuple[str, ...]:
        # A log-linear factor has one best fit, if another factor tells its sample from the rest.
        curved: list[str] = []
        for factor in self.factors:
            is_linear = factor.shape.linear
            curved += curved_names(map(forms_in, factor.arguments)) if is_linear else factor.names
        smooth = [shape for shape in self.shapes if shape.linear]
        curved += [name for shape in smooth for name in shape.names if len(smooth) > 1]
        shaping = {name for shape in self.shapes for name in shape.names}
        for component in self.spectrum.components:
            curved += curved_names([forms_in(component.size)])
        curved += [name for name in super().nonlinear if name not in shaping]
        return tuple(name for name in dict.fromkeys(curved) if name in self.names)

    def values_at(self, x: Array) -> Columns:
        """K points ``x`` as the (K, 1) value of each parameter."""
        return dict(zip(self.names, x.T[:, :, None], strict=True))

    @property
    def probe(self) -> Array:
        """A point near the best fit, shape (1, p)."""
        return np.array([[self.spectrum.probes[name][0] for name in self.names]])

    @functools.cached_property
    def typical(self) -> dict[str, Array]:
        """Values across the range of each variable, and quantiles of each conditional column."""
        found = {
            each.name: windows_of(each).nearest(each.low + (each.high - each.low) * _TYPICAL)
            for each in self.variables
        }
        for each, column in zip(self.conditional, self.known_conditions().T, strict=False):
            found[each.name] = np.quantile(column, _TYPICAL, method="nearest")
        return found

    def known_conditions(self) -> Array:
        """The `conditions`, without which nothing can be predicted."""
        if self.conditional and not len(self.conditions):
            raise InputError(
                f"Channel {self.spectrum.name!r} takes {self.conditional[0].name!r} from its "
                "events, and has none. Describe that column as one of its 'variables' instead."
            )
        return self.conditions

    @functools.cached_property
    def panels(self) -> list[Array]:
        """For each variable, the edges of panels in which a Gauss rule resolves every factor."""
        return [self._panels_along(observable) for observable in self.variables]

    @np.errstate(all="ignore")
    def _panels_along(self, along: Observable) -> Array:
        edges = windows_of(along).split(np.array([along.low, along.high]))
        if self.spectrum.templates:
            edges = np.union1d(edges, cast(Array, along.template_bins))
        width = math.inf
        for factor in self.factors:
            if along.name in (*factor.variables, *factor.given):
                own, needed = factor_panels(factor, self._probed(factor), along, self.typical)
                edges = np.union1d(edges, own)
                can_move = factor.given or len(factor.variables) > 1 or not factor.shape.linear
                width = min(width, needed) if can_move else width
        return no_wider(edges, width)

    def is_searched(self, factor: DensityFactor) -> bool:
        """Whether a ``factor`` moves with a parameter that is searched over."""
        return not set(self.spectrum.moving).isdisjoint(factor.names)

    def _probed(self, factor: DensityFactor) -> Columns:
        rows = slice(None if self.is_searched(factor) else 1)
        return {name: self.spectrum.probes[name][rows, None] for name in factor.names}

    def rule_of_conditions(self, classes: Sequence[float] | Array = ()) -> Array:
        """A `condition_rule` for these ``classes`` whose weights add up to 1."""
        if not self.conditional:
            return np.ones((1, 1))
        rule = condition_rule(self.known_conditions(), classes)
        rule[:, -1] /= rule[:, -1].sum()
        return rule

    def grid(self, places: Sequence[Array], conditions: Array) -> dict[str, Array]:
        """Columns with an axis for each variable's ``places``, and a last for ``conditions``."""
        axes = {each.name: own for each, own in zip(self.variables, places, strict=True)}
        columns = {name: column[..., None] for name, column in on_axes(axes).items()}
        for each, column in zip(self.conditional, conditions.T, strict=False):
            columns[each.name] = column.reshape(1, *[1] * len(axes), -1)
        return columns

    def nodes(self, panels: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """The Gauss nodes and weights in each variable's ``panels``; no weight in a veto."""
        places = []
        weights = []
        for observable, edges in zip(self.variables, panels, strict=True):
            windows = windows_of(observable)
            nodes, own = gauss_nodes(edges[:-1], edges[1:])
            places.append(windows.nearest(nodes))
            weights.append(own * windows.contain(nodes))
        return places, weights


def conditions_of(channel: ShapeChannel) -> Array:
    """The conditional columns of a ``channel``'s events, and then their weights."""
    if channel.conditions is not None:
        return channel.conditions
    chosen = [i for i, each in enumerate(channel.observables) if each.conditional]
    if not (chosen and channel.unbinned):
        return np.zeros((0, len(chosen) + 1))
    weights = channel.multiplicities if channel.weights is None else channel.weights
    weights = np.ones(len(channel.observed)) if weights is None else weights
    return np.column_stack([channel.observed[:, chosen], weights])


def cells_of(columns: Sequence[Array], edges: Sequence[Array]) -> Array:
    """The cell of each entry of some ``columns`` among their ``edges``, the last axis fastest."""
    cells = np.zeros((), dtype=np.intp)
    for column, own in zip(columns, edges, strict=True):
        cells = cells * (len(own) - 1) + np.searchsorted(own[1:-1], column, "right")
    return cells
