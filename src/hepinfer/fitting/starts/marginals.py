"""A channel of several observables along one of them, roughly, as a channel of one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hepinfer.model.formula import Formula
from hepinfer.model.shapes.graph import written_out
from hepinfer.model.shapes.multivariate.components import located
from hepinfer.model.shapes.multivariate.unbinned import with_constants
from hepinfer.model.specification import (
    Density,
    Factor,
    Normalisation,
    Observable,
    Sample,
    ShapeChannel,
)
from hepinfer.numerics.arrays import Array


def marginal_channel(
    channel: ShapeChannel, along: Observable, formulas: Mapping[str, Formula]
) -> ShapeChannel:
    """The projected data, and each sample's factor at the medians of the other columns.

    Parameters
    ----------
    channel, along
        The channel, and one of its variables.
    formulas
        Those that its shapes may name.
    """
    axis = channel.observables.index(along)
    medians = {each.name: median_of(channel, each) for each in channel.observables}
    first = next(each.name for each in channel.observables if not each.conditional)

    def marginal(density: Density) -> Density:
        if not density.parts and density.observables[0] != along.name:
            return Density("exp_polynomial", {}, {"degree": 0})
        parts = [part for part in density.parts if along.name in part.observables]
        if density.kind == "product" and len(parts) == 1:
            return marginal(parts[0])
        arguments = {
            key: with_constants(written_out(quantity, formulas), medians)
            for key, quantity in density.arguments.items()
        }
        own = tuple(replace(marginal(part), name=part.name) for part in parts)
        return replace(density, arguments=arguments, parts=own, observables=())

    shapes = (
        replace(each, density=marginal(located(each.density, (first,))), normalisation="range")
        for each in channel.shapes
    )
    samples = (
        Sample(
            each.name,
            _summed(each.nominal, [o.template_bins for o in channel.observables], axis),
            tuple(m for m in each.modifiers if isinstance(m, Factor | Normalisation)),
        )
        for each in channel.samples
    )
    return replace(
        channel,
        observables=(along,),
        observed=_projected(channel, axis),
        shapes=tuple(shapes),
        samples=tuple(samples),
    )


def median_of(channel: ShapeChannel, observable: Observable) -> float:
    """About the median of an ``observable`` in the data of a ``channel``."""
    observed = _projected(channel, channel.observables.index(observable))
    if observable.edges is not None:
        running = np.append(0.0, np.cumsum(observed))
        return float(np.interp(running[-1] / 2, running, observable.edges))
    if not len(observed):
        return (observable.low + observable.high) / 2
    some = observed[:: 1 + len(observed) // 1000]
    return float(np.quantile(some, 0.5, method="nearest"))


def _projected(channel: ShapeChannel, axis: int) -> Array:
    if channel.unbinned:
        return channel.observed[:, axis : axis + 1]
    return _summed(channel.observed, [each.edges for each in channel.observables], axis)


def _summed(cells: Array, edges: list[Array | None], axis: int) -> Array:
    extent = [len(own) - 1 for own in edges if own is not None]
    return np.asarray(np.moveaxis(cells.reshape(extent), axis, 0).reshape(extent[axis], -1).sum(1))
