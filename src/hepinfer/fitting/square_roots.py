"""Fits in the square roots of parameters, for likelihoods with an infinite slope at 0.

An interference term goes as √μ. Near 0 no parabola in μ follows that, while one in √μ does.
"""

from __future__ import annotations

import numpy as np

from hepinfer.fitting.descent import Descent, Effort, Fits
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array

# Stands for 0, where the slope is infinite. Formulas cap their slopes at half its reciprocal.
LEAST_ROOT = 5e-9
# A fit that its roots were stopping needs few steps. Any other is left to the constrained ones.
_EFFORT = Effort(evaluations=40, walls=6)


def rooted(model: Model, free: Array) -> Array:
    """Which parameters are free, non-linear, unconstrained and bounded at 0.

    Parameters
    ----------
    model
        The likelihood.
    free
        Which parameters the fit may move.
    """
    names = set(model.nonlinear) - model.spec.constrained if model.nonlinear else set()
    return np.array([name in names for name in model.names], dtype=bool) & free & (model.low == 0)


def descend(plain: Descent, x: Array, data: Data) -> Fits:
    """Newton's method in the roots of the `rooted` parameters.

    Parameters
    ----------
    plain
        The fit in the model's own parameters.
    x, data
        K points to start from, and one or K data sets.
    """
    model = plain.model
    columns = rooted(model, plain.free)
    objective = plain.objective or model.curvature

    def roots(values: Array) -> Array:
        return np.where(columns, np.fmax(np.sqrt(np.abs(values)), LEAST_ROOT), values)

    def in_roots(at: Array, own: Data) -> tuple[Array, Array, Array]:
        value, gradient, matrix = objective(np.where(columns, at**2, at), own)
        slopes = np.where(columns, 2 * at, 1.0)
        with np.errstate(invalid="ignore"):
            return value, gradient * slopes, matrix * slopes[:, :, None] * slopes[:, None]

    bounds = (roots(model.low), roots(model.high))
    descent = Descent(model, plain.free, plain.tolerance, in_roots, bounds)
    fits = descent.run(roots(x), data, _EFFORT)
    squares = np.where(fits.x <= LEAST_ROOT, 0.0, np.minimum(fits.x**2, model.high))
    found = np.where(columns, squares, fits.x)
    return Fits(found, plain.nll(found, data), fits.converged)
