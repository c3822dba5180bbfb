"""Where a density is lowest, between the points of a grid as well as on them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hepinfer.numerics.arrays import Array

Density = Callable[[Array, Array], Array]
"""The density for some of K parameter points, given their rows and (1 or rows, N) places."""

# Each zoom looks at so many places, and narrows the bracket of a minimum eightfold.
_ZOOM_PLACES = 17
_ZOOMS = 3  # the height is then right to about 10⁻⁵ of its change across a cell
# A place this share of a bin from a jump or an end shows the density's slope or limit there.
_BESIDE = 1e-7


def check_points(edges: Array, jumps: Array) -> Array:
    """Places at which to look for a density's minima.

    Parameters
    ----------
    edges
        Bins that resolve the density, from one end of its range to the other.
    jumps
        Those of the edges at which it may be discontinuous.
    """
    beside = _BESIDE * np.diff(edges).min()
    places = [edges, jumps - beside]
    places.append(np.array([edges[0] + beside, edges[-1] - beside]))
    return np.unique(np.clip(np.concatenate(places), edges[0], edges[-1]))


@np.errstate(all="ignore")
def descend(density: Density, grid: Array, heights: Array, chosen: Array) -> tuple[Array, Array]:
    """Places and heights like those of the grid, with ``chosen`` dips followed to the bottom.

    Parameters
    ----------
    density
        The function whose minima are wanted.
    grid, heights
        The places, shape (N,), and the density at them, shape (K, N).
    chosen
        Which of the `dips` to follow, shape (K, N).
    """
    places = np.tile(grid, (len(heights), 1))
    rows, columns = np.nonzero(chosen)
    if not len(rows):
        return places, heights
    each = np.arange(len(rows))
    low = grid[columns - 1]
    high = grid[columns + 1]
    for _ in range(_ZOOMS):
        at = np.linspace(low, high, _ZOOM_PLACES, axis=1)
        found = np.nan_to_num(density(rows, at), nan=np.inf)
        middle = np.clip(found.argmin(axis=1), 1, _ZOOM_PLACES - 2)
        low = at[each, middle - 1]
        high = at[each, middle + 1]
    left, centre, right = (found[each, middle + side] for side in (-1, 0, 1))
    vertex = np.clip(np.nan_to_num((left - right) / (left + right - 2 * centre)), -2, 2)
    at = np.column_stack([at, at[each, middle] + vertex * (high - low) / 4])
    found = np.column_stack([found, np.nan_to_num(density(rows, at[:, -1:]), nan=np.inf)])
    lowest = found.argmin(axis=1)
    lower = found[each, lowest] < heights[rows, columns]
    heights = heights.copy()
    places[rows[lower], columns[lower]] = at[each, lowest][lower]
    heights[rows[lower], columns[lower]] = found[each, lowest][lower]
    return places, heights


@np.errstate(all="ignore")
def dips(grid: Array, heights: Array) -> Array:
    """Which ``heights``, shape (K, N), are local minima that may hide a zero beside them.

    A convex density stays above the lines through such a point and either neighbour.
    """
    widths = np.diff(grid)
    slopes = np.diff(heights, axis=1) / widths
    falling = -slopes[:, :-1]
    rising = slopes[:, 1:]
    depth = np.maximum(falling * widths[1:], rising * widths[:-1])
    found = np.zeros(heights.shape, dtype=bool)
    middle = heights[:, 1:-1]
    found[:, 1:-1] = (falling > 0) & (rising >= 0) & (middle < 2 * depth) & (heights[:, 2:] != 0)
    return found
