"""Fits in the square roots of parameters, for likelihoods with an infinite slope at 0.

An interference term goes as √μ. Near 0 no parabola in μ follows that, while one in √μ does.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hepinfer.fitting import newton
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array, doubles

# Stands for 0, where the slope is infinite. Formulas cap their slopes at half its reciprocal.
LEAST_ROOT = 5e-9
EVALUATIONS = 40
SHORT_STEPS = 6


def rooted(model: Model, free: Array) -> Array:
    """Which of the ``free`` parameters are non-linear, unconstrained and bounded at 0."""
    found = np.isin(model.names, model.nonlinear) & free & (model.low == 0)
    found[model.auxiliary.arrays.parameter] = False
    return found


def descend(
    model: Model,
    objective: Callable[[Array, Data], tuple[Array, Array, Array]],
    x: Array,
    data: Data,
    free: Array,
    tolerance: float,
) -> tuple[Array, Array]:
    """Newton's method from K points, in the roots of the `rooted` parameters.

    Returns the points reached, and whether each converged.
    """
    columns = rooted(model, free)

    def roots(values: Array, least: float) -> Array:
        return np.where(columns, np.fmax(np.sqrt(np.abs(values)), least), values)

    bounds = (roots(model.low, LEAST_ROOT), roots(model.high, LEAST_ROOT), free)
    search = newton.begin(roots(x, LEAST_ROOT), *bounds, tolerance, SHORT_STEPS, slots=len(x))
    constraints = (model.auxiliary.arrays, doubles(data.auxiliary))
    rows = np.arange(len(x))
    for _ in range(EVALUATIONS):
        trial = search.trial[rows]
        value, gradient, matrix = objective(np.where(columns, trial**2, trial), data.take(rows))
        slopes = np.where(columns, 2 * trial, 1.0)
        with np.errstate(invalid="ignore"):
            gradient = doubles(-gradient * slopes)
            matrix = doubles(matrix * slopes[:, :, None] * slopes[:, None])
        newton.advance_dense(search, rows, -value, gradient, matrix, *constraints)
        rows = rows[search.status[rows] == newton.RUNNING]
        if not len(rows):
            break
    squares = np.where(search.x <= LEAST_ROOT, 0.0, np.minimum(search.x**2, model.high))
    return np.where(columns, squares, search.x), search.status == newton.CONVERGED
