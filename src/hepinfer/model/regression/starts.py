"""Where the fit of a linear predictor begins."""

from __future__ import annotations

import numpy as np

from hepinfer.model.regression.base import Regression
from hepinfer.model.regression.categorical import Categorical
from hepinfer.model.regression.counts import Binomial, Counts
from hepinfer.model.regression.gaussian import Gaussian
from hepinfer.model.regression.links import LINKS
from hepinfer.model.regression.predictors import Linear
from hepinfer.numerics.arrays import Array

_SAMPLE_ROWS = 16_000


def start(term: Regression, predictor: Linear) -> Array:
    """Least squares if that is the fit; on a long table the fit of some rows; else flat."""
    if isinstance(term, Gaussian) and term.exact:
        with np.errstate(all="ignore"):
            return term.least_squares.origin
    flat = _flat(term, predictor)
    if term.rows < 10 * _SAMPLE_ROWS or not term.exact or term.link == "identity":
        return flat
    x = flat
    some = slice(None, None, term.rows // _SAMPLE_ROWS)
    for _ in range(10):
        with np.errstate(all="ignore"):
            _, gradient, matrix = term.block(x[None], term.observed[None, ..., some], some, 2)
            try:
                step = np.linalg.solve(matrix[0], gradient[0])
            except np.linalg.LinAlgError:
                break
            x = x + step
            # Steps in η stay long if these rows happen to be separated.
            if (
                np.abs(step.reshape(-1, len(predictor.names)) @ predictor.design[:, some]).max()
                < 0.2
            ):
                return x
    return flat


def _flat(term: Regression, predictor: Linear) -> Array:
    """Coefficients that give every row about the average response."""
    some = slice(None, None, max(1, term.rows // 1000))
    design = predictor.design[:, some]
    y = term.observed[: term.rows]
    if isinstance(term, Categorical):
        return np.zeros(len(term.names))
    if isinstance(term, Counts):
        total = np.broadcast_to(term.size(), term.rows).sum()
        level = (y.sum() + 0.5) / (total + isinstance(term, Binomial))
    else:
        level = np.abs(y).mean() or 1.0
    wanted = LINKS[term.link].inverse(level) - predictor.shift[some]
    if predictor.names[0] == "intercept":
        return np.eye(1, len(design))[0] * wanted.mean()
    return np.linalg.lstsq(design.T, wanted, rcond=1e-6)[0]
