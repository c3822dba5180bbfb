"""From the description of a channel of shapes to its likelihood."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from hepinfer.model.formula import Formula
from hepinfer.model.parameters import Parameter
from hepinfer.model.shapes.binned import BinnedShapes
from hepinfer.model.shapes.graph import arguments_of, shape_of, summands, written_out
from hepinfer.model.shapes.likelihood import ShapeTerm
from hepinfer.model.shapes.sidebands import BinnedSidebands, UnbinnedSidebands
from hepinfer.model.shapes.spectrum import Component, Spectrum
from hepinfer.model.shapes.unbinned import UnbinnedShapes
from hepinfer.model.shapes.windows import Windows
from hepinfer.model.specification import ShapeChannel, ShapeSample, Specification
from hepinfer.model.specification.shapes import Interval, Probes
from hepinfer.model.term import Term

if TYPE_CHECKING:
    from hepinfer.model.shapes.multivariate.base import MultivariateTerm

# The range of a parameter that is searched over is probed at this many values.
PROBES_FOR_EACH_PARAMETER = 9
# A grid over more parameters than this would cost more than the search.
MAX_MOVING = 2


def channel_term(channel: ShapeChannel, spec: Specification) -> ShapeTerm:
    """The likelihood of a ``channel``, with the formulas and parameters of ``spec``."""
    probes = probes_of(channel, spec)
    if len(channel.observables) > 1:
        from hepinfer.model.shapes.multivariate.building import multivariate_term

        return multivariate_term(channel, spec.formulas, probes)
    spectrum = spectrum_of(channel, components_of(channel, spec.formulas), spec.formulas, probes)
    edges = channel.observables[0].edges
    if spectrum.blind and edges is None:
        return UnbinnedSidebands(spectrum, channel.observed[:, 0], channel.multiplicities)
    if spectrum.blind and edges is not None:
        return BinnedSidebands(spectrum, edges, channel.observed)
    if edges is None:
        events = channel.observed[:, 0]
        return UnbinnedShapes(spectrum, events, channel.multiplicities, channel.blinded)
    return BinnedShapes(spectrum, edges, channel.observed, channel.blinded)


def histogrammed(channel: ShapeChannel, term: Term, count: int | None) -> ShapeChannel:
    """An unbinned ``channel`` in ``count`` equal bins, or in those that resolve its ``term``."""
    if len(channel.observables) > 1:
        from hepinfer.model.shapes.multivariate.building import in_cells

        return in_cells(channel, cast("MultivariateTerm", term), count)
    unbinned = cast(UnbinnedShapes, term)
    edges = unbinned.fine_edges if count is None else unbinned.spectrum.even_edges(count)
    counts = np.histogram(channel.observed[:, 0], edges, weights=channel.multiplicities)[0]
    observable = replace(channel.observables[0], edges=edges)
    return replace(
        channel, observables=(observable,), observed=counts.astype(float), multiplicities=None
    )


def projected(channel: ShapeChannel, term: Term, count: int) -> list[ShapeChannel]:
    """A ``channel`` along each variable of its ``term``, in its own bins or in ``count``."""
    from hepinfer.model.shapes.multivariate.building import along_each

    return along_each(channel, cast("MultivariateTerm", term), count)


def probes_of(channel: ShapeChannel, spec: Specification) -> Probes:
    """The probes of a ``channel``, or failing those the starts of ``spec``."""
    return channel.probes or probes_at_starts(spec.parameters, spec.search_over)


def probes_at_starts(parameters: Sequence[Parameter], search_over: Sequence[str]) -> Probes:
    """The ``parameters`` at their starts, and a grid over those in ``search_over``."""
    ranges = {
        parameter.name: (parameter.low, parameter.high)
        for parameter in parameters
        if not parameter.fixed and parameter.constraint is None
    }
    searched = {name: ranges[name] for name in search_over if name in ranges}
    return probes_at({parameter.name: parameter.start for parameter in parameters}, searched)


def probes_at(values: Mapping[str, float], searched: Mapping[str, Interval]) -> Probes:
    """Probes at these ``values``, and on a grid over the ``searched`` ranges that are finite."""
    moving = [name for name, ends in searched.items() if np.isfinite(ends).all()][:MAX_MOVING]
    # Irrational steps keep the probes from all lying alike within their bins.
    last = PROBES_FOR_EACH_PARAMETER - 1
    shares = np.append(np.arange(last) / (last - 1 + math.sqrt(0.5)), 1.0)
    grids = np.meshgrid(*[shares] * len(moving))
    size = 1 + (grids[0].size if moving else 0)
    columns = {name: np.full(size, value) for name, value in values.items()}
    for name, grid in zip(moving, grids, strict=True):
        columns[name][1:] = np.interp(grid.ravel(), [0, 1], searched[name])
    return Probes(columns, tuple(moving))


def spectrum_of(
    channel: ShapeChannel,
    components: tuple[Component, ...],
    formulas: Mapping[str, Formula],
    probes: Probes,
) -> Spectrum:
    """The ``channel``'s range and templates with these ``components``, made for these ``probes``.

    ``formulas`` are those that its factors may name.
    """
    observable = channel.observables[0]
    ends = np.array([observable.low, observable.high])
    return Spectrum(
        name=channel.name,
        label=observable.label,
        edges=ends if observable.template_bins is None else observable.template_bins,
        components=components,
        templates=channel.samples,
        formulas=formulas,
        probes=probes.values,
        moving=probes.moving,
        windows=Windows(*np.transpose(observable.windows)) if observable.windows else None,
        blind=() if channel.blinded else channel.blind_windows,
    )


def components_of(channel: ShapeChannel, formulas: Mapping[str, Formula]) -> tuple[Component, ...]:
    """The shapes of a ``channel``, with any of the ``formulas`` that they name written out."""
    span = (channel.observables[0].low, channel.observables[0].high)
    samples = (summand for sample in channel.shapes for summand in summands(sample))
    return tuple(_component(sample, span, formulas) for sample in samples)


def _component(sample: ShapeSample, span: Interval, formulas: Mapping[str, Formula]) -> Component:
    shape = shape_of(sample.density, span)
    arguments = arguments_of(sample.density, shape)
    if sample.normalisation == "range":
        shape.count_in_range()
    elif sample.normalisation == "own":
        shape.normalised = True
    return Component(
        name=sample.name,
        shape=shape,
        arguments=tuple(written_out(argument, formulas) for argument in arguments),
        size=written_out(sample.size, formulas),
        modifiers=sample.modifiers,
        signal=sample.signal or shape.peak,
    )
