"""Newton's method with a backtracking line search, for many maxima of a density in lockstep."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.posterior.laplace import root_of_inverse

# The maxima only centre integrals and chains, so a climb that needs more steps may stop short.
_MAX_STEPS = 150
# Armijo's condition: a step must gain this share of what the slope promises.
_SUFFICIENT_GAIN = 0.1
# A step that succeeds grows by this factor, up to Newton's own length.
_GROWTH = 3
# One that fails shrinks by more, so that failures and successes in turn still shorten it.
_SHRINKAGE = 0.25
# As a share of Newton's step: a shorter one is lost in rounding.
_SHORTEST = 1e-14


@np.errstate(all="ignore")
def climb(
    curvature: Callable[[Array], tuple[Array, Array, Array]],
    u: Array,
    moving: Array,
    tolerance: float,
) -> Array:
    """Move each point to a maximum, in place, and return the precision matrices there.

    Parameters
    ----------
    curvature
        For K points: the log density, its gradient, and minus its second derivatives.
    u
        The starts, shape (K, d). One at which the density is 0 stays.
    moving
        The positions of the coordinates that may change.
    tolerance
        A climb ends when its next step promises less than this, in ln density.
    """
    value, gradient, precision = curvature(u)
    step = np.zeros(u.shape)
    length = np.ones(len(u))
    decrement = np.zeros(len(u))  # gradient · step
    active = np.flatnonzero(np.isfinite(value))
    moved = active
    for _ in range(_MAX_STEPS if len(moving) else 0):
        # A point whose last trial failed keeps its direction, and only shortens the step.
        root = root_of_inverse(precision[np.ix_(moved, moving, moving)])
        pull = gradient[np.ix_(moved, moving)][:, None] @ root
        step[np.ix_(moved, moving)] = (pull @ root.swapaxes(1, 2))[:, 0]
        decrement[moved] = (pull**2).sum(axis=(1, 2))

        promised = decrement[active] * length[active]
        active = active[(promised > tolerance) & (length[active] > _SHORTEST)]
        if not len(active):
            break

        trial = u[active] + length[active, None] * step[active]
        new_value, new_gradient, new_precision = curvature(trial)
        required = value[active] + _SUFFICIENT_GAIN * length[active] * decrement[active]
        accepted = new_value > required
        moved = active[accepted]
        u[moved] = trial[accepted]
        value[moved] = new_value[accepted]
        gradient[moved] = new_gradient[accepted]
        precision[moved] = new_precision[accepted]
        length[active] = np.minimum(1, length[active] * np.where(accepted, _GROWTH, _SHRINKAGE))

    # A gradient g remains where a wall stops the climb. The density then falls exponentially
    # from the wall, with the variance that a precision of g gᵀ gives.
    remaining = np.zeros(u.shape)
    remaining[:, moving] = gradient[:, moving]
    return precision + remaining[:, None] * remaining[:, :, None]
