"""Laplace's approximation along floating masses, where every bump in the data is a mode.

The masses are held at the centre of each cell of a grid, and the other parameters are integrated
by Laplace's method. Each cell then gives one Gaussian, about as wide in the masses as the cell.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.posterior.laplace import BATCH_DOUBLES, Gaussians, log_volume, root_of_inverse

if TYPE_CHECKING:
    from hepinfer.posterior.space import Space

# Each cell costs a fit. The first scan resolves a signal that is 1/400 of the range wide.
_FIRST_CELLS = 400
# The most for a second scan, since each cell also slows every later use of the mixture.
_MOST_CELLS = 5000
# The fewest along the first mass, however large the model.
_FEWEST_CELLS = 20
# Further floating parameters, such as a width, change the density slowly.
_CELLS_OF_OTHERS = 4
# The second scan's cells are this much narrower than the signal, whose width is only estimated.
_OVERSAMPLING = 1.2
# In cells: Gaussians of this width overlap so far that their sum has no ripple to speak of.
_GAUSSIAN_WIDTH = 0.6
# In ln mass: all cells this far below the heaviest hold under 1e-8 together.
_NEGLIGIBLE = 28.0
# In ln density. The masses of the cells only steer, so rough fits do.
_TOLERANCE = 1e-2


def scan_floating(space: Space) -> Gaussians:
    """One Gaussian in each cell of a grid that is fine enough for no peak to hide in it.

    Parameters
    ----------
    space
        A density with floating parameters. The grid is finest along the first.
    """
    affordable = max(_FEWEST_CELLS, BATCH_DOUBLES // len(space.names) ** 2)
    cells, coarseness = _scan(space, min(_FIRST_CELLS, affordable))
    if not coarseness > 1 or affordable <= _FIRST_CELLS:
        return cells
    needed = math.ceil(_OVERSAMPLING * coarseness * _FIRST_CELLS)
    cells, _ = _scan(space, min(needed, _MOST_CELLS, affordable))
    return cells.select(cells.log_masses > cells.log_masses.max() - _NEGLIGIBLE)


def _scan(space: Space, total: int) -> tuple[Gaussians, float]:
    """The Gaussians of about ``total`` cells, and the width of a cell over that of the signal."""
    floating = space.floating
    names = [space.names[i] for i in floating]
    starts, cell_sizes = _grid(space, total)
    held = dict(zip(names, starts[:, floating].T, strict=True))
    u, heights, precision = space.modes(held, starts, _TOLERANCE)
    spacing = cell_sizes / space.warp(u).slope[:, floating]

    moving = space.moving(names)
    conditional = root_of_inverse(precision[:, moving[:, None], moving])
    roots = np.zeros_like(precision)
    roots[:, moving[:, None], moving] = conditional
    roots[:, floating, floating] = _GAUSSIAN_WIDTH * spacing
    log_masses = heights + log_volume(conditional) + np.log(spacing).sum(axis=1)
    possible = np.isfinite(log_masses)

    # A peak of significance Z places its mass to 1/Z of its width; Z² is twice its rise.
    best = np.argmax(heights)
    z_squared = max(2 * (heights[best] - np.median(heights[possible])), 1)
    mass_precision = abs(precision[best, floating[0], floating[0]])
    coarseness = spacing[best, 0] * math.sqrt(mass_precision / z_squared)
    return Gaussians(u, roots, log_masses).select(possible), coarseness


def _grid(space: Space, total: int) -> tuple[Array, Array]:
    """The known mode moved to the centre of each cell, in ``u``; and the cells' size in ``x``."""
    floating = space.floating
    others = len(floating) - 1
    counts = np.full(len(floating), _CELLS_OF_OTHERS)
    counts[0] = max(total // 2**others, _FEWEST_CELLS)
    axes = np.meshgrid(*[(np.arange(count) + 0.5) / count for count in counts], indexing="ij")
    shares = np.column_stack([axis.ravel() for axis in axes])
    span = (space.high - space.low)[floating]
    x = np.tile(space.to_model(space.centre), (len(shares), 1))
    x[:, space.free[floating]] = space.low[floating] + span * shares
    return space.from_model(x), span / counts
