"""The data of a regression on one input, as points to draw beside its curve."""

from __future__ import annotations

import numpy as np

from hepinfer.model.regression.base import Regression
from hepinfer.numerics.arrays import Array
from hepinfer.results.prediction import Points

# More points than this overlap in a plot, and are pooled in √n bins.
_MOST_POINTS = 200
_FEWEST_BINS = 4  # fewer show no trend
_MOST_BINS = 40  # more hide it in their scatter


def observed_points(term: Regression, scale: float, span: Array) -> list[Points]:
    """For each output, the response per trial or exposure, times ``scale``, with 68% errors.

    Single labels and long tables are pooled in equal bins over ``span``. Counts get the exact
    central intervals of Clopper and Pearson, or of Garwood.

    Parameters
    ----------
    term
        A regression on one input.
    scale
        The trials or exposure that the curve is drawn for.
    span
        The values of the input along the curve.
    """
    (x,) = term.predictor.inputs.values()
    few = term.rows <= _MOST_POINTS and not term.are_labels
    if few or not term.independent_rows:
        rows = np.arange(term.rows)
        group = rows
    else:
        rows = np.flatnonzero((x >= span.min()) & (x <= span.max()))
        x = x[rows]
        bins = min(_MOST_BINS, max(_FEWEST_BINS, round(len(rows) ** 0.5)))
        group = np.searchsorted(np.histogram_bin_edges(x, bins)[1:-1], x)
        group = np.unique(group, return_inverse=True)[1]
    sizes = np.ones(len(rows)) if term.sizes is None else term.sizes[rows]
    weights = term.weights(sizes)
    total = np.bincount(group, weights)
    centres = tuple((np.bincount(group, weights * x) / total).tolist())
    found = []
    for y in np.atleast_2d(term.observed)[:, rows]:
        ends = term.pooled(y, sizes, group)
        middle, low, high = (tuple((scale * values).tolist()) for values in ends)
        found.append(Points(x=centres, y=middle, low=low, high=high))
    return found
