"""The search for all modes of a posterior: choose starts, climb, and keep what is distinct."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.posterior.laplace import (
    Gaussians,
    LaplaceMixture,
    log_volume,
    narrowed,
    root_of_inverse,
)
from hepinfer.posterior.mass_scan import scan_floating

if TYPE_CHECKING:
    from hepinfer.posterior.space import Space

# In ln mass: a mode this far below the highest holds under a millionth as much.
_NEGLIGIBLE = 14.0
# The scan along a floating mass already covers every bump, so only its best cells are climbed.
_STARTS_FROM_SCAN = 3
# Each start costs a fit. So many lie in the priors, or on either side of the known mode.
_STARTS_EACH_SIDE = 6
# The quantiles of a prior between which starts lie. Fits from further out are slow.
_PRIOR_QUANTILES = (0.02, 0.98)
# In widths of the known mode: from just outside it to far away, for want of a proper prior.
_START_DISTANCES = (3, 100)
# In widths: starts keep off a bound, where the coordinates are stretched without end.
_START_MARGIN = 0.25
# In widths of the main mode. One on a bound, as √μ makes at 0, can be far narrower.
_OFF_BOUND = (0.1, 1e-4)
# A large model cannot spare more fits than these.
_STARTS_IF_LARGE = 6
# Shares of the probed distance along an axis, and the neighbour of each towards the mode.
_AXIS_PROBES = np.array([-1, -0.5, -0.25, 0, 0.25, 0.5, 1])
_INNER_NEIGHBOUR = [1, 2, 3, 3, 3, 4, 5]
# In widths: a mode further than this from 0 is not taken for one of a pair at ±θ.
_MIRROR_WITHIN = 100
# In ln density: what a Gaussian falls in 1σ. A shallower valley does not hold chains back.
_VALLEY_DEPTH = 0.5
# In a large model, chains cross a deeper valley more easily than they jump.
_VALLEY_DEPTH_IF_LARGE = 3.0
# Points on the line between two maxima. A valley that matters is wider than their spacing.
_VALLEY_POINTS = 9
# Newton's decrement, the squared distance to the maximum: this is 0.1σ.
_STATIONARY = 0.01


def approximate(space: Space, hints: Array | None = None) -> LaplaceMixture:
    """Laplace's approximation at every mode that can be found, and along any floating mass.

    Parameters
    ----------
    space
        The density.
    hints
        Further points to climb from, shape (K, d).
    """
    size = len(space.names)
    scan = Gaussians.none(size)
    if len(space.floating):
        scan = scan_floating(space)
        guesses = scan.centres[np.argsort(-scan.log_masses)[:_STARTS_FROM_SCAN]]
    elif space.is_small:
        guesses = scattered_starts(space)
    else:
        guesses = _starts_past_valleys(space)
    guesses = np.vstack([space.centre, guesses])
    starts = [guesses, _starts_at_global_fits(space)]
    if hints is not None:
        starts.append(hints)

    u, heights, precision = space.modes(start=np.vstack(starts))
    roots = root_of_inverse(precision)
    if space.curved and space.is_small:
        roots = narrowed(space, u, np.arange(size), roots)
    maxima = Gaussians(u, roots, heights + log_volume(roots))
    return LaplaceMixture(_distinct(space, maxima, heights, guessed=len(guesses)), scan)


def _distinct(space: Space, maxima: Gaussians, heights: Array, guessed: int) -> Gaussians:
    """The maxima that are separate modes and matter, heaviest first.

    The first ``guessed`` must be stationary too. A fit or a draw vouches for each of the others,
    which may lie on a kink.
    """
    u = maxima.centres
    log_masses = maxima.log_masses
    highest, *others = np.argsort(-heights, kind="stable")
    kept = [highest]
    for k in others:
        matters = heights[k] > -np.inf and log_masses[k] > log_masses[highest] - _NEGLIGIBLE
        if not matters or not all(valley_between(space, u[k], u[other]) for other in kept):
            continue
        if k >= guessed or _is_stationary(space, u[k]):
            kept.append(k)
    kept.sort(key=lambda k: -log_masses[k])
    return maxima.select(kept)


def valley_between(space: Space, lower: Array, higher: Array) -> bool:
    """Whether the density dips on the straight line between two maxima.

    Parameters
    ----------
    space
        The density.
    lower, higher
        The two points. The dip is measured from the first.
    """
    line = lower + np.linspace(0, 1, _VALLEY_POINTS)[:, None] * (higher - lower)
    heights = space.log_density(line)
    depth = _VALLEY_DEPTH if space.is_small else _VALLEY_DEPTH_IF_LARGE
    return bool(heights.min() <= heights[0] - depth)


def _is_stationary(space: Space, u: Array) -> bool:
    """False where a climb stalled on a curved ridge, which has a valley beside it too."""
    _, gradient, precision = space.curvature(u[None])
    decrement = np.sum((gradient @ root_of_inverse(precision)[0]) ** 2)
    return bool(decrement < _STATIONARY)


def scattered_starts(space: Space) -> Array:
    """Starts that are spread over the priors, and mirror images of the known mode.

    Parameters
    ----------
    space
        The density.
    """
    rng = np.random.default_rng(0)
    posterior = space.posterior
    size = len(space.names)
    centre = space.to_model(space.centre)
    x = posterior.prior.from_unit(rng.uniform(*_PRIOR_QUANTILES, (2 * _STARTS_EACH_SIDE, size)))

    # Parameters whose prior cannot be drawn from are spread around the known mode.
    undrawn = np.array([prior is None for prior in posterior.marginal_priors.values()])
    distances = np.geomspace(*_START_DISTANCES, _STARTS_EACH_SIDE)[:, None]
    offsets = space.widths * distances * rng.standard_normal((_STARTS_EACH_SIDE, size))
    around = centre[:, space.free] + np.vstack([offsets, -offsets])
    x[:, space.free[undrawn]] = around[:, undrawn]

    # A parameter that enters squared has a mirror image of each mode.
    one_sign_flipped = 1 - 2 * np.eye(centre.size)[space.free[undrawn]]
    x = np.vstack([x, -centre, centre * one_sign_flipped])
    return space.from_model(_off_bounds(space, x, _START_MARGIN))


def _starts_at_global_fits(space: Space) -> Array:
    """The global fit's maxima. A bound is infinitely far away, so those on one move off it."""
    x = space.minima
    room = np.minimum(x[:, space.free] - space.low, space.high - x[:, space.free])
    on_bound = (room < min(_OFF_BOUND) * space.widths).any(axis=1)
    moved = [_off_bounds(space, x[on_bound], margin) for margin in _OFF_BOUND]
    return space.from_model(np.vstack([x[~on_bound], *moved]))


def _off_bounds(space: Space, x: Array, widths: float) -> Array:
    """Full points, moved to at least so many ``widths`` inside the bounds."""
    margin = widths * space.widths
    moved = x.copy()
    moved[:, space.free] = np.clip(x[:, space.free], space.low + margin, space.high - margin)
    return moved


def _starts_past_valleys(space: Space) -> Array:
    """The few best points at which the density rises again along one parameter's axis.

    This finds the second mode of a one-sided systematic, or of a parameter that enters squared.
    """
    rises = []
    for i, (centre, width) in enumerate(zip(space.centre, space.widths, strict=True)):
        if abs(centre) < _MIRROR_WITHIN * width:
            distance = max(3 * width, 2 * abs(centre))  # out of the mode, and to its mirror image
        else:
            distance = 8 * width
        u = np.tile(space.centre, (len(_AXIS_PROBES), 1))
        u[:, i] += distance * _AXIS_PROBES
        heights = space.log_density(u)
        for k in np.flatnonzero(heights > heights[_INNER_NEIGHBOUR] + _VALLEY_DEPTH):
            rises.append((heights[k], u[k]))
    rises.sort(key=lambda rise: -rise[0])
    return np.array([u for _, u in rises[:_STARTS_IF_LARGE]]).reshape(-1, len(space.names))
