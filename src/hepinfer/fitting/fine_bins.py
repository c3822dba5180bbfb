"""Toys of unbinned channels in fine bins, where the search for their lowest minimum is quick."""

from __future__ import annotations

import weakref

import numpy as np

from hepinfer.fitting.landscape import observed_landscape
from hepinfer.fitting.scans import with_signal
from hepinfer.model.data import Data, counts_in_bins
from hepinfer.model.model import Model
from hepinfer.model.specification import ShapeChannel
from hepinfer.numerics.arrays import Array

# With fewer events in a bin, little time is saved, and a peak on a few events can be the best fit.
MIN_EVENTS_PER_BIN = 10
# The numbers of bins that are tried. Fewer than the first would be no quicker.
BIN_COUNTS = (100, 150, 200, 300, 400, 600, 1000)
# Σ(ΔJ)²/ΣJ² of a rate's derivative J over neighbouring bins. That of a Gaussian by its σ has about
# 2.5/σ² with σ in bins, so this asks for a σ of two bins.
MAX_ROUGHNESS = 0.6

_binned: weakref.WeakKeyDictionary[Model, Model | None] = weakref.WeakKeyDictionary()


def binned_twin(model: Model) -> Model | None:
    """The ``model`` in bins, if it needs a search, and few resolve every shape it can take."""
    if not model.spec.shape_channels or model.discrete or not model.nonlinear:
        return None
    if model not in _binned:
        _binned[model] = _resolving(model)
    return _binned[model]


def in_fine_bins(model: Model, data: Data) -> tuple[Model, Data] | None:
    """The `binned_twin` of a model, if it has one, and the data in its bins.

    Parameters
    ----------
    model, data
        The likelihood, and K data sets.
    """
    binned = binned_twin(model)
    if binned is None:
        return None
    parts = list(data.parts)
    for position in _unbinned(model):
        bins = binned.terms[position].poisson_bins
        assert bins is not None and bins.regions[0].edges is not None
        parts[position] = counts_in_bins(parts[position], bins.regions[0].edges)
    return binned, Data(tuple(parts), data.auxiliary)


def _unbinned(model: Model) -> dict[int, ShapeChannel]:
    """The unbinned channels, by the position of their terms, which follow that of all templates."""
    channels = enumerate(model.spec.shape_channels, 1 if model.spec.template_channels else 0)
    return {position: channel for position, channel in channels if channel.unbinned}


def _resolving(model: Model) -> Model | None:
    channels = _unbinned(model)
    if not channels or not all(map(_is_plain, channels.values())):
        return None
    events = min(channel.count for channel in channels.values())
    counts = [count for count in BIN_COUNTS if count * MIN_EVENTS_PER_BIN <= events]
    if not counts:
        return None
    x = _extremes(model)
    for count in counts:
        binned = model.in_bins(count)
        if all(_is_smooth(binned, position, x) for position in channels):
            return binned
    return None


def _extremes(model: Model) -> Array:
    """The best fit, with each non-linear parameter in turn at either end of its reach."""
    landscape = observed_landscape(model)
    best = with_signal(model, landscape.minima.x[:1], model.free)[0]
    points = [best]
    for index, grid in landscape.grids.items():
        scanned = grid.values[[0, -1]]
        bounds = np.array([model.low[index], model.high[index]])
        is_bounded = np.isfinite(bounds) & (model.names[index] not in model.spec.constrained)
        for end in np.where(is_bounded, bounds, scanned):
            point = best.copy()
            point[index] = end
            points.append(point)
    return np.array(points)


@np.errstate(all="ignore")
def _is_smooth(binned: Model, position: int, x: Array) -> bool:
    """Whether the bins of one term resolve its rates at all the points ``x``."""
    bins = binned.terms[position].poisson_bins
    assert bins is not None
    columns = binned.columns[position]
    slopes = bins.jacobian(x[:, columns])[1][:, :, binned.free[columns]]
    changes = (np.diff(slopes, axis=1) ** 2).sum(axis=1)
    return bool((changes <= MAX_ROUGHNESS * (slopes**2).sum(axis=1)).all())


def _is_plain(channel: ShapeChannel) -> bool:
    return len(channel.observables) == 1 and not (channel.weighted or channel.blind_windows)
