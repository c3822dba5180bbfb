"""The curvature that gives a best fit on walls or kinks its errors.

Along the edges it is the Hessian of the Lagrangian. Across one, −ln L rises with a slope λ as
well as a curvature κ, and the error is the distance σ at which λσ + ½κσ² = ½, as on a bound.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hepinfer.model.densities import NEGLIGIBLE_COUNT
from hepinfer.model.edges import Edges
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array

# The rest are in units of each parameter's width. A fit this near an edge is on it.
ON_EDGE = 1e-4
# The Hessian is taken this far from the edges, so that its own steps of 1e-4 cross none.
STAND_OFF = 1e-3
# The step over which an edge's slope is differenced, the same as the Hessian's.
SLOPE_STEP = 1e-4
# The slope of −ln L that the edges may leave unexplained.
MAX_UNEXPLAINED = 0.01


class Contact(NamedTuple):
    """The edges that a fit is on, with lengths in units of the ``inside`` parameters' widths.

    Attributes
    ----------
    normals
        Unit vectors towards the side that the fit is on, shape (edges, inside).
    near, far
        The slope of −ln L along each normal, and against it; infinite beyond a wall.
    multipliers
        For every edge of the model, its gap's share of the gradient of −ln L.
    """

    inside: Array
    widths: Array
    normals: Array
    near: Array
    far: Array
    multipliers: Array


def contact(model: Model, x: Array, inside: Array, widths: Array) -> Contact | None:
    """The declared edges that hold a fit at ``x``, or None if they do not explain its slope.

    Parameters
    ----------
    model
        The likelihood.
    x
        The best fit.
    inside
        The positions of the free parameters that are on no bound.
    widths
        Those parameters' rough errors.
    """
    edges = model.linearised_edges(x)
    chosen = _touched(edges, inside, widths, len(x))
    slope = -model.gradient(x)[1][0, inside] * widths
    if not len(chosen) or not np.isfinite(slope).all():
        return None
    rows = edges.rows(0, chosen, len(x))[:, inside] * widths
    lengths = np.linalg.norm(rows, axis=1)
    signed = np.where(edges.gap[0, chosen] < 0, -lengths, lengths)
    normals = rows / signed[:, None]
    jumps = edges.cost[0, chosen] * lengths
    near = _shares(normals, slope, jumps)
    if not np.abs(slope - near @ normals).max() < MAX_UNEXPLAINED:
        return None
    multipliers = np.zeros(edges.gap.shape[1])
    multipliers[chosen] = near / signed
    return Contact(inside, widths, normals, near, jumps - near, multipliers)


def _shares(normals: Array, slope: Array, most: Array) -> Array:
    """The combination of ``normals``, each from 0 to ``most`` times, that is nearest ``slope``."""
    from scipy.optimize import lsq_linear

    return lsq_linear(normals.T, slope, bounds=(0, most), method="bvls").x


def _touched(edges: Edges, inside: Array, widths: Array, size: int) -> Array:
    """The walls and convex kinks that are within `ON_EDGE`."""
    scales = np.zeros(size)
    scales[inside] = widths
    count = edges.gap.shape[1]
    owner = np.repeat(np.arange(count), np.diff(edges.row_start))
    lengths = np.sqrt(np.bincount(owner, (edges.slope[0] * scales[edges.column]) ** 2, count))
    is_near = np.abs(edges.gap[0]) < ON_EDGE * lengths
    is_near &= np.isfinite(lengths)
    return np.flatnonzero(is_near & (edges.cost[0] > 0) & (edges.events[0] < NEGLIGIBLE_COUNT))


def curvature(model: Model, x: Array, on: Contact) -> Array:
    """The inverse of the covariance of the parameters that are ``on.inside``.

    Parameters
    ----------
    model
        The likelihood.
    x
        The best fit.
    on
        The edges that hold it.
    """
    units = np.outer(on.widths, on.widths)
    inverse = np.linalg.pinv(on.normals, rcond=1e-6)
    beside = x.copy()
    beside[on.inside] += STAND_OFF * on.widths * inverse.sum(axis=1)
    hessian = model.hessian(np.clip(beside, model.low, model.high))[0]
    hessian = hessian[np.ix_(on.inside, on.inside)] * units
    along = np.eye(len(on.inside)) - inverse @ on.normals
    hessian -= along @ _bending(model, x, on) @ along
    return _stiffened(hessian, on) / units


def _bending(model: Model, x: Array, on: Contact) -> Array:
    """Σ multiplier × the second derivatives of the gap: what curved edges add along them."""
    chosen = np.flatnonzero(on.multipliers)

    def force(point: Array) -> Array:
        rows = model.linearised_edges(point).rows(0, chosen, len(x))
        return (on.multipliers[chosen] @ rows)[on.inside] * on.widths

    second = np.zeros((len(on.inside), len(on.inside)))
    for i in np.flatnonzero(on.normals.any(axis=0)):
        shift = np.zeros(len(x))
        shift[on.inside[i]] = SLOPE_STEP * on.widths[i]
        second[i] = (force(x + shift) - force(x - shift)) / (2 * SLOPE_STEP)
    return (second + second.T) / 2


def _stiffened(hessian: Array, on: Contact) -> Array:
    """``hessian``, with the curvature across each edge that gives it the right error."""
    if not np.isfinite(hessian).all():
        return hessian
    # The curvature across an edge is read off a matrix that the slopes have made invertible.
    guess = 4 * np.minimum(on.near, on.far) ** 2
    covariance = np.linalg.pinv(hessian + (on.normals.T * guess) @ on.normals, hermitian=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        across = 1 / ((on.normals @ covariance) * on.normals).sum(axis=1) - guess
        bend = np.maximum(across, 0)
        errors = distance_to_half(on.near, bend)
        errors = np.where(np.isinf(on.far), errors, (errors + distance_to_half(on.far, bend)) / 2)
        return hessian + (on.normals.T * (errors**-2 - across)) @ on.normals


def distance_to_half(slope: Array, bend: Array) -> Array:
    """The distance over which a parabola with this ``slope`` and second derivative rises by ½.

    Parameters
    ----------
    slope, bend
        The first and second derivative at the start.
    """
    return 1 / (slope + np.sqrt(slope**2 + bend))
