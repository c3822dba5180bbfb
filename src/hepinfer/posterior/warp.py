"""The map from the whole real line onto a parameter's range.

x = u + s·softplus((low − u)/s) − s·softplus((u − high)/s) is the identity further than a few s
from the bounds, so linear correlations stay linear, and nears a bound exponentially.
"""

from __future__ import annotations

import math

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import kernel


@kernel
def _side(depth: float) -> tuple[float, float, float]:
    """For a point ``depth`` scales inside a bound: ln(1 + e^−|depth|), σ(depth), σ(−depth)."""
    if depth > 37.0:
        return 0.0, 1.0, 0.0
    small = math.exp(-abs(depth))
    rest = math.log1p(small) if small > 1e-5 else small * (1.0 - small * (0.5 - small / 3.0))
    large = 1.0 / (1.0 + small)
    return (rest, large, small * large) if depth > 0.0 else (rest, small * large, large)


@kernel
def warp(
    u: Array, start: Array, free: Array, low: Array, high: Array, scale: Array
) -> tuple[Array, Array, Array, Array]:
    """Full points x, dx/du, the summed ln dx/du, and its gradient.

    Parameters
    ----------
    u
        Shape (K, d).
    start, free
        A full point with the fixed values, and the positions of the free parameters in it.
    low, high, scale
        The bounds and s of each free parameter.
    """
    x = np.empty((len(u), len(start)))
    slope = np.empty_like(u)
    jacobian_gradient = np.empty_like(u)
    log_jacobian = np.zeros(len(u))
    for k in range(len(u)):
        for p in range(len(start)):
            x[k, p] = start[p]
    for i in range(len(free)):
        s = scale[i]
        narrow = -math.expm1((low[i] - high[i]) / s)
        log_narrow = math.log(narrow)
        for k in range(len(u)):
            above = (u[k, i] - low[i]) / s
            below = (high[i] - u[k, i]) / s
            lift, inside_low, past_low = _side(above)
            drop, inside_high, past_high = _side(below)
            value = min(max(u[k, i], low[i]), high[i]) + s * (lift - drop)
            x[k, free[i]] = min(max(value, low[i]), high[i])
            slope[k, i] = narrow * inside_low * inside_high
            jacobian_gradient[k, i] = (past_low - past_high) / s
            log_jacobian[k] += log_narrow + min(above, 0.0) + min(below, 0.0) - lift - drop
    return x, slope, log_jacobian, jacobian_gradient


def unwarp(x: Array, low: Array, high: Array, scale: Array) -> Array:
    """The inverse, for the free parameters alone. A point on a bound maps to just inside it.

    Parameters
    ----------
    x
        Shape (K, d).
    low, high, scale
        As for `warp`.
    """
    above, below = (np.maximum(room / scale, 1e-300) for room in (x - low, high - x))
    return x + scale * (np.log(-np.expm1(-above)) - np.log(-np.expm1(-below)))


def bend(u: Array, low: Array, high: Array, scale: Array) -> Array:
    """Minus the second derivative of ln dx/du.

    Parameters
    ----------
    u, low, high, scale
        As for `warp`.
    """
    sides = np.exp(-np.abs([u - low, high - u]) / scale)
    return (sides / (1 + sides) ** 2).sum(axis=0) / scale**2
