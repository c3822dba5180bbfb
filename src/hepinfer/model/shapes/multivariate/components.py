"""From nested sums and products of densities to a sum of products of factors."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hepinfer.errors import InputError, nearest
from hepinfer.model.formula import Formula
from hepinfer.model.shapes.graph import arguments_of, shape_of, summands, written_out
from hepinfer.model.shapes.multivariate.factors import MOST_NODES, DensityFactor, JointShape
from hepinfer.model.shapes.spectrum import Component
from hepinfer.model.specification import Density, ShapeChannel, ShapeSample, names_in
from hepinfer.model.specification.shapes import Quantity
from hepinfer.model.specification.whole import names_below

# Sums in each of several factors multiply out. Real models have under twenty products.
MAX_PRODUCTS = 256


class _Product(NamedTuple):
    name: str
    size: Quantity
    factors: tuple[Density, ...]


def located(density: Density, default: tuple[str, ...]) -> Density:
    """A ``density`` in which every part names its variables, which by ``default`` are these."""
    own = density.observables or default
    parts = tuple(located(part, own) for part in density.parts)
    if parts:
        own = tuple(dict.fromkeys(name for part in parts for name in part.observables))
    return replace(density, parts=parts, observables=own)


class Expansion:
    """Multiplies out the samples of a channel, and refuses any that is no joint density.

    Parameters
    ----------
    channel, formulas
        The channel, and the formulas that its shapes may name.
    """

    def __init__(self, channel: ShapeChannel, formulas: Mapping[str, Formula]) -> None:
        self.channel = channel
        self.formulas = formulas
        self.observables = {observable.name: observable for observable in channel.observables}
        self.variables = [each.name for each in channel.observables if not each.conditional]
        self.factors: dict[Density, DensityFactor] = {}

    def components(self) -> tuple[Component, ...]:
        """One component for each product, whose shape is a `JointShape`."""
        found = []
        for sample in self.channel.shapes:
            try:
                found += self._of_sample(sample)
            except InputError as error:
                raise InputError(f"Sample {sample.name!r}: {error}") from None
        return tuple(found)

    def _of_sample(self, sample: ShapeSample) -> list[Component]:
        found = []
        density = located(sample.density, (self.variables[0],))
        for name, size, densities in self._products(sample.name, sample.size, density):
            shape = JointShape(self._in_order(densities), sample.name)
            size = written_out(size, self.formulas)
            found.append(Component(name, shape, shape.names, size, sample.modifiers, sample.signal))
            if len(found) > MAX_PRODUCTS:
                raise InputError(f"its sums multiply out to over {MAX_PRODUCTS} terms. Use fewer.")
        return found

    def _column_in(self, quantity: Quantity) -> str | None:
        names = names_below(names_in(quantity), self.formulas)
        return next((name for name in names if name in self.observables), None)

    def _products(self, name: str, size: Quantity, density: Density) -> Iterator[_Product]:
        is_joint = len(density.observables) > 1
        if density.kind == "sum" and len(density.parts) > 1:
            terms = list(summands(ShapeSample(name, density, size)))
            column = next(filter(None, (self._column_in(term.size) for term in terms)), None)
            if column and is_joint:
                raise InputError(
                    f"a fraction uses the column {column!r}, which only that of a sum in one "
                    "variable may. Move the sum into one factor of a product."
                )
            if not column:
                for term in terms:
                    yield from self._products(term.name, term.size, term.density)
                return
        if not (is_joint and density.parts):
            yield _Product(name, size, (density,))
        elif density.kind == "product":
            yield from self._multiplied(_Product(name, size, ()), _by_variable(density.parts))
        else:
            raise InputError(
                f"the parts of a {density.kind!r} must share one variable. Use a 'product' or a "
                "'sum' to join several."
            )

    def _multiplied(self, start: _Product, parts: Sequence[Density]) -> Iterator[_Product]:
        if not parts:
            yield start
            return
        for name, size, factors in self._products(start.name, start.size, parts[0]):
            yield from self._multiplied(_Product(name, size, start.factors + factors), parts[1:])

    def _in_order(self, densities: Sequence[Density]) -> list[DensityFactor]:
        counts = Counter(name for density in densities for name in density.observables)
        if unknown := counts.keys() - {*self.variables}:
            name = min(unknown)
            raise InputError(
                f"{name!r} is none of the channel's 'variables'. {nearest(name, self.variables)}"
            )
        for name in self.variables:
            if counts[name] == 0:
                raise InputError(
                    f"it does not describe {name!r}. Make it, or each term of its sum, a 'product' "
                    f"with a part that has 'variable: {name}'; 'shape: uniform' is flat."
                )
            if counts[name] > 1:
                raise InputError(
                    f"several of its factors describe {name!r}. Let one describe it, and the "
                    "others only use it in their arguments."
                )
        owners = {name: self._factor(each) for each in densities for name in each.observables}
        needs = {f: [owners[name] for name in f.given if name in owners] for f in owners.values()}
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            first, second = (factor.variables[0] for factor in error.args[1][:2])
            raise InputError(
                f"the densities of {first!r} and {second!r} depend on each other, so their product "
                "is not normalised. Write them as one formula with 'variables'."
            ) from None

    def _factor(self, density: Density) -> DensityFactor:
        if density in self.factors:
            return self.factors[density]
        own = [self.observables[name] for name in density.observables]
        shape = shape_of(density, (own[0].low, own[0].high))
        shape.count_in_range()
        arguments = [written_out(each, self.formulas) for each in arguments_of(density, shape)]
        if len(own) > max(MOST_NODES) or (len(own) > 1 and not shape.written):
            raise InputError(
                f"only a formula or function describes several variables, and at most "
                f"{max(MOST_NODES)}. Write the {density.kind!r} as a 'product'."
            )
        if any(own[0].name in names_in(argument) for argument in arguments):
            raise InputError(
                f"an argument of its {density.kind!r} uses {own[0].name!r}, the variable that it "
                "describes. If a parameter is meant, give that another name."
            )
        factor = DensityFactor(shape, arguments, own, self.observables, density.kind == "formula")
        self.factors[density] = factor
        return factor


def _by_variable(parts: Sequence[Density]) -> list[Density]:
    """The factors of a product. Parts in the same single variable are normalised together."""
    groups: dict[object, list[Density]] = {}
    for part in parts:
        groups.setdefault(part.observables if len(part.observables) == 1 else part, []).append(part)
    return [
        Density("product", parts=tuple(group), observables=group[0].observables)
        if len(group) > 1
        else group[0]
        for group in groups.values()
    ]
