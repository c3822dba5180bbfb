"""From a channel of several observables to its likelihood, its cells and its projections."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepinfer.model.formula import Formula
from hepinfer.model.shapes.multivariate.base import MultivariateTerm, cells_of, conditions_of
from hepinfer.model.shapes.multivariate.binned import BinnedMultivariate
from hepinfer.model.shapes.multivariate.factors import windows_of
from hepinfer.model.shapes.multivariate.panels import split
from hepinfer.model.shapes.multivariate.unbinned import UnbinnedMultivariate
from hepinfer.model.specification import Observable, ShapeChannel
from hepinfer.model.specification.shapes import Probes
from hepinfer.numerics.arrays import Array

# There are this many cells for each bin of one variable, so that each axis still shows a shape.
CELLS_FOR_EACH_BIN = 4
# A resolving panel is up to 2σ of a peak wide. These many bins lose about 1% of its information.
_BINS_IN_SEARCHED_PANEL = 4
# So many classes of a per-event error keep nearly all that it adds to a fit.
_CLASSES = 4
# A search fits thousands of toys in the cells, so the other variables are merged beyond this.
_MOST_FINE_CELLS = 20_000


def multivariate_term(
    channel: ShapeChannel, formulas: Mapping[str, Formula], probes: Probes
) -> MultivariateTerm:
    """The likelihood of a ``channel``, with these ``formulas``, made for these ``probes``."""
    if channel.unbinned:
        return UnbinnedMultivariate(channel, formulas, probes)
    return BinnedMultivariate(channel, formulas, probes)


def in_cells(channel: ShapeChannel, term: MultivariateTerm, count: int | None) -> ShapeChannel:
    """An unbinned ``channel`` in cells that match ``count`` bins, or that resolve its ``term``."""
    if count is None:
        return with_edges(channel, _fine_edges(term))
    dimensions = len(term.variables)
    cells = count * (CELLS_FOR_EACH_BIN if dimensions > 1 else 1)
    bins = math.ceil(cells ** (1 / dimensions))
    return with_edges(channel, {each.name: _even(each, bins) for each in term.variables})


def along_each(channel: ShapeChannel, term: MultivariateTerm, count: int) -> list[ShapeChannel]:
    """A ``channel`` along each variable of its ``term``, in its own bins or in ``count``."""
    found = []
    for each in term.variables:
        edges = _even(each, count) if each.edges is None else each.edges
        name = f"{channel.name}:{each.name}" if len(term.variables) > 1 else channel.name
        found.append(replace(with_edges(channel, {each.name: edges}), name=name))
    return found


def with_edges(channel: ShapeChannel, edges: Mapping[str, Array]) -> ShapeChannel:
    """A channel with bins in some observables, and summed over the others.

    Parameters
    ----------
    channel
        The channel, with its data.
    edges
        The new bins by the observable's name. They must not split any bin that it has.
    """
    observables = tuple(
        replace(
            each,
            edges=edges.get(each.name, np.array([each.low, each.high])),
            template_edges=each.template_bins,
        )
        for each in channel.observables
    )
    if channel.unbinned:
        columns = list(channel.observed.T)
        weights = channel.multiplicities
    else:
        middles = [(own[1:] + own[:-1]) / 2 for own in _edges_of(channel.observables)]
        columns = [grid.ravel() for grid in np.meshgrid(*middles, indexing="ij")]
        weights = channel.observed
    bins = _edges_of(observables)
    counts = np.bincount(cells_of(columns, bins), weights, math.prod(len(b) - 1 for b in bins))
    return replace(
        channel,
        observables=observables,
        observed=counts.astype(float),
        multiplicities=None,
        conditions=conditions_of(channel),
    )


def _edges_of(observables: Sequence[Observable]) -> list[Array]:
    return [each.edges for each in observables if each.edges is not None]


def _even(observable: Observable, count: int) -> Array:
    return windows_of(observable).even_edges(count, (observable.low, observable.high))


def _fine_edges(term: MultivariateTerm) -> dict[str, Array]:
    searched = {name for f in term.factors if term.is_searched(f) for name in f.variables}
    edges = {
        each.name: split(own, _BINS_IN_SEARCHED_PANEL if each.name in searched else 1)
        for each, own in zip(term.variables, term.panels, strict=True)
    }
    for each in term.conditional[:1]:
        column = term.known_conditions()[:, 0]
        inner = np.quantile(column, np.arange(1, _CLASSES) / _CLASSES, method="nearest")
        inner = np.unique(inner[inner > column.min()])
        edges[each.name] = np.concatenate([[each.low], inner, [each.high]])
    while math.prod(len(own) - 1 for own in edges.values()) > _MOST_FINE_CELLS:
        others = [name for name, own in edges.items() if name not in searched and len(own) > 2]
        name = max(others or edges, key=lambda name: len(edges[name]))
        edges[name] = np.append(edges[name][:-1:2], edges[name][-1])
    return edges
