"""Histograms in several variables."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hepinfer.errors import InputError
from hepinfer.inputs.histogram import Histogram
from hepinfer.model.specification.whole import MAX_BINS
from hepinfer.numerics.arrays import Array


def filled_cells(
    columns: Sequence[Array], weights: Array | None, axes: tuple[Array, ...], name: str
) -> Histogram:
    """A histogram with flow on every axis. As in ROOT, a bin lacks its upper edge.

    Parameters
    ----------
    columns, weights
        Each variable of the events, and their weights; ``None`` if all are 1.
    axes, name
        The edges of each variable, and what messages call the histogram.
    """
    if math.prod(len(edges) - 1 for edges in axes) > MAX_BINS:
        raise InputError(f"{name}: has more than {MAX_BINS:,} bins. Use fewer.")
    extent = [len(edges) + 1 for edges in axes]
    bins = [np.searchsorted(e, column, "right") for e, column in zip(axes, columns, strict=True)]
    cells = np.ravel_multi_index(bins, extent)
    weights = np.ones(len(cells)) if weights is None else weights
    sums = np.bincount(cells, weights, math.prod(extent)).reshape(extent)
    squares = np.bincount(cells, weights**2, math.prod(extent)).reshape(extent)
    return Histogram(sums.astype(float), squares.astype(float), axes, name)
