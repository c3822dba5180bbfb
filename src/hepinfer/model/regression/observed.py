"""The data of a regression on one input, as points to draw beside its curve."""

from __future__ import annotations

import numpy as np
from scipy import special

from hepinfer.model.regression.base import Regression
from hepinfer.model.regression.counts import Poisson
from hepinfer.model.regression.gaussian import Correlated, Gaussian
from hepinfer.numerics.arrays import Array
from hepinfer.results.prediction import Points

_MOST_POINTS = 200
_BINS = 40
_TAIL = float(special.ndtr(-1))


def observed_points(term: Regression, scale: float, span: Array) -> list[Points]:
    """For each output, the response per trial or exposure, times ``scale``, with 68% errors.

    Single labels and long tables are pooled in equal bins over ``span``. Counts get the exact
    central intervals of Clopper and Pearson, or of Garwood.
    """
    (x,) = term.predictor.inputs.values()
    labels = term.size_name == "trials" and term.sizes is None
    if isinstance(term, Correlated) or (term.rows <= _MOST_POINTS and not labels):
        rows = group = np.arange(term.rows)
    else:
        rows = np.flatnonzero((x >= span.min()) & (x <= span.max()))
        x = x[rows]
        bins = min(_BINS, max(4, round(len(rows) ** 0.5)))
        group = np.searchsorted(np.histogram_bin_edges(x, bins)[1:-1], x)
        group = np.unique(group, return_inverse=True)[1]
    sizes = np.ones(len(rows)) if term.sizes is None else term.sizes[rows]
    weights = sizes**-2.0 if isinstance(term, Gaussian) else sizes
    total = np.bincount(group, weights)
    centres = tuple((np.bincount(group, weights * x) / total).tolist())
    found = []
    for y in np.atleast_2d(term.observed)[:, rows]:
        if isinstance(term, Gaussian):
            mean = np.bincount(group, weights * y) / total
            error = 0.0 if term.sizes is None else total**-0.5
            ends = mean, mean - error, mean + error
        else:
            ends = _fraction(np.bincount(group, y), total, isinstance(term, Poisson))
        middle, low, high = (tuple((scale * values).tolist()) for values in ends)
        found.append(Points(x=centres, y=middle, low=low, high=high))
    return found


def _fraction(count: Array, total: Array, poisson: bool) -> tuple[Array, Array, Array]:
    some = np.maximum(count, 1)
    rest = total - count
    if poisson:
        low = special.gammaincinv(some, _TAIL) / total
        high = special.gammaincinv(count + 1, 1 - _TAIL) / total
    else:
        low = special.betaincinv(some, rest + 1, _TAIL)
        high = np.where(rest > 0, special.betaincinv(count + 1, np.maximum(rest, 1), 1 - _TAIL), 1)
    return count / total, np.where(count > 0, low, 0.0), high
