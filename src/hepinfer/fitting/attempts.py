"""The order in which a local fit tries its means: Newton's method, and then the rescues.

The functions here share their arguments: the `Descent` of a model, K points ``x`` to start from,
which may be overwritten, and one or K data sets.
"""

from __future__ import annotations

import numpy as np

from hepinfer.fitting import square_roots
from hepinfer.fitting.descent import Descent, Effort, Fits
from hepinfer.fitting.driver import NOTHING_KNOWN, Known
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array

# Plain steps give up once they keep running into walls or kinks.
_QUICK = Effort(evaluations=100, walls=6)
_PATIENT = Effort(evaluations=300, walls=200)
_AMONG_EDGES = Effort(evaluations=400, walls=0, heeds_edges=True)
# In events. Each barrier leaves the fit within a few steps of the next one's minimum.
_BARRIERS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
# Weaker barriers only refine a fit: they can gain no more than about this in −ln L.
_WEAK_BARRIER = 1e-3
# An impossible start is scattered by these shares of each parameter's size, the smallest first.
_SCATTER_WIDTHS = (1e-3, 0.03, 0.3, 1.0, 3.0, 30.0)
# Points at each width. They cost one value each, and the best that is possible starts the fit.
_SCATTERED_POINTS = 12
# Curved walls can mislead a projection, so it is tried from so many points too.
_PROJECTED_POINTS = 12
# A fit that is stuck among kinks is moved aside by these shares of each parameter's size.
_SIDESTEPS = (0.2, 0.03, 1e-3)
# In −ln L: two attempts this close have reached one minimum.
_SAME_NLL = 1e-6


def inside_bounds(model: Model, x: Array) -> Array:
    """Points clipped to the bounds, with the fixed parameters at their values.

    Parameters
    ----------
    model
        The likelihood.
    x
        One or K points.
    """
    return np.where(model.free, np.minimum(np.maximum(x, model.low), model.high), model.start)


def by_newton(descent: Descent, x: Array, data: Data) -> Fits:
    """Plain steps, and constrained ones for the fits that those leave unfinished.

    Parameters
    ----------
    descent, x, data
        The fit, K points to start from, and one or K data sets.
    """
    fits = descent.run(x, data, _QUICK)
    if fits.converged.all():
        return fits
    _finish_in_square_roots(descent, fits, data)
    if not fits.converged.all() and descent.has_edges(x, data):
        _finish(descent, fits, data, _AMONG_EDGES)
    return fits


def by_trial(descent: Descent, x: Array, data: Data, evaluations: int, known: Known) -> Fits:
    """A few plain steps, and as many constrained ones where a kink may have stopped those.

    Parameters
    ----------
    descent, x, data
        The fit, K points to start from, and one or K data sets.
    evaluations
        The most steps of either kind.
    known
        The minima on which trials may end early.
    """
    has_kinks = _has_kinks(descent.model)
    if has_kinks:  # a kink can part two minima however close
        known = NOTHING_KNOWN
    fits = descent.run(x, data, _QUICK._replace(evaluations=evaluations), known)
    _finish_in_square_roots(descent, fits, data)
    if has_kinks and not fits.converged.all():
        _finish(descent, fits, data, _AMONG_EDGES._replace(evaluations=evaluations))
    return fits


def rescue(descent: Descent, fits: Fits, data: Data) -> None:
    """Try ever slower means on the fits that have not converged.

    Parameters
    ----------
    descent
        The fit.
    fits, data
        K fits, which are improved in place, and their one or K data sets.
    """
    # Each remedy is either for fits that stopped at a possible point, or for those that found none.
    remedies = (
        (_from_scattered, False),
        (_from_projected, False),
        (_from_beside, True),
        (_along_barrier, True),
        (_by_migrad, True),
    )
    for remedy, from_possible in remedies:
        rows = np.flatnonzero(~fits.converged & (np.isfinite(fits.nll) == from_possible))
        if len(rows):
            found = remedy(descent, fits.x[rows], data.take(rows))
            better = found.nll <= fits.nll[rows] + _SAME_NLL
            fits.update(rows[better], found.take(better))


def _has_kinks(model: Model) -> bool:
    return any(term.has_kinks for term in model.terms)


def _finish(descent: Descent, fits: Fits, data: Data, effort: Effort) -> None:
    """Carry on with the fits that have not converged."""
    rows = np.flatnonzero(~fits.converged)
    fits.update(rows, descent.run(fits.x[rows], data.take(rows), effort))


def _finish_in_square_roots(descent: Descent, fits: Fits, data: Data) -> None:
    """Carry on with the fits that an infinite slope at 0 may have stopped."""
    rows = np.flatnonzero(~fits.converged & np.isfinite(fits.nll))
    if len(rows) and square_roots.rooted(descent.model, descent.free).any():
        fits.update(rows, square_roots.descend(descent, fits.x[rows], data.take(rows)))


def _unconverged(x: Array, nll: Array) -> Fits:
    return Fits(x, nll, np.zeros(len(x), dtype=bool))


def _random_shift(model: Model, width: float, rng: np.random.Generator) -> Array:
    sizes = np.minimum(1.0 + np.abs(model.start), model.high - model.low)
    return width * sizes * rng.standard_normal(len(sizes))


def _scattered(descent: Descent, x: Array, width: float, rng: np.random.Generator) -> Array:
    """``x`` with the free parameters at one random point around the model's start."""
    model = descent.model
    point = inside_bounds(model, model.start + _random_shift(model, width, rng))
    return np.where(descent.free, point, x)


def _from_scattered(descent: Descent, x: Array, data: Data) -> Fits:
    """Fit again from the model's own start, or else from a possible point around it."""
    rng = np.random.default_rng(0)
    x = np.where(descent.free, descent.model.start, x)
    nll = descent.nll(x, data)
    for width in _SCATTER_WIDTHS:
        rows = np.flatnonzero(~np.isfinite(nll))
        if not len(rows) or not descent.free.any():
            break
        for _ in range(_SCATTERED_POINTS):
            moved = _scattered(descent, x[rows], width, rng)
            value = descent.nll(moved, data.take(rows))
            better = value < nll[rows]
            x[rows[better]] = moved[better]
            nll[rows[better]] = value[better]
    fits = _unconverged(x, nll)
    rows = np.flatnonzero(np.isfinite(nll))
    if len(rows):
        fits.update(rows, by_newton(descent, x[rows], data.take(rows)))
    return fits


def _from_projected(descent: Descent, x: Array, data: Data) -> Fits:
    """Fit from impossible points around the model's start, until one is brought inside."""
    fits = _unconverged(x, np.full(len(x), np.inf))
    if not descent.free.any() or not descent.has_edges(x, data):
        return fits
    rng = np.random.default_rng(0)
    for _ in range(_PROJECTED_POINTS):
        rows = np.flatnonzero(np.isinf(fits.nll))
        if not len(rows):
            break
        starts = _scattered(descent, fits.x[rows], 1.0, rng)
        fits.update(rows, descent.run(starts, data.take(rows), _AMONG_EDGES))
    return fits


def _from_beside(descent: Descent, x: Array, data: Data) -> Fits:
    """Fit again from opposite points nearby, which lie on both sides of any kink at ``x``.

    At a kink the edges are linearised for one side, and may hide the way down on the other.
    """
    model = descent.model
    fits = _unconverged(x, descent.nll(x, data))
    if not _has_kinks(model):
        return fits
    rng = np.random.default_rng(0)
    for width in _SIDESTEPS:
        shift = _random_shift(model, width, rng)
        for moved in (fits.x + shift, fits.x - shift):
            starts = np.where(descent.free, inside_bounds(model, moved), fits.x)
            found = descent.run(starts, data, _AMONG_EDGES)
            better = found.nll - _SAME_NLL * found.converged < fits.nll - _SAME_NLL * fits.converged
            fits.update(better, found.take(better))
    return fits


def _along_barrier(descent: Descent, x: Array, data: Data) -> Fits:
    """Fit behind ever weaker barriers, which keep off the edges that no term declares."""
    pairs = list(zip(descent.model.terms, data.parts, strict=True))
    converged = np.zeros(len(x), dtype=bool)
    for strength in _BARRIERS:
        parts = tuple(term.with_barrier(part, strength) for term, part in pairs)
        if all(map(np.array_equal, parts, data.parts)):
            return descent.run(x, data, _PATIENT)
        effort = _PATIENT._replace(tolerance=0.01 * strength)
        fits = descent.run(x, Data(parts, data.auxiliary), effort)
        x = fits.x
        if strength <= _WEAK_BARRIER:
            converged |= fits.converged
    return Fits(x, descent.nll(x, data), converged)


def _by_migrad(descent: Descent, x: Array, data: Data) -> Fits:
    from hepinfer.fitting import migrad  # most runs never need iminuit

    fits = _unconverged(x, np.empty(len(x)))
    for k in range(len(x)):
        one = data.take(slice(k, k + 1))
        point, nll, converged = migrad.rescue(
            descent.model, one, x[k], descent.free, descent.objective
        )
        fits.x[k] = point
        fits.nll[k] = nll
        fits.converged[k] = converged
    return fits
