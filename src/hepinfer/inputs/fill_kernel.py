"""The two inner loops of filling a histogram."""

from __future__ import annotations

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import kernel


@kernel
def locate(values: Array, rows: Array, bounds: Array, cells: Array) -> int:
    """Put the bin of each row in ``cells``, and count the NaN, which overflow.

    ``bounds`` are the edges between -inf and inf. ``rows`` and ``cells`` are unsigned, which
    spares the checks for negative indices.

    Parameters
    ----------
    values
        The variable at every instance.
    rows
        The instances that passed the cut.
    bounds
        The bin edges, with an infinite one at each end.
    cells
        The output, as long as ``rows``.
    """
    size = len(bounds) - 1
    low = bounds[1]
    scale = (size - 2) / (bounds[size - 1] - bounds[1])
    last = size - 1.0
    invalid = 0
    for i in range(len(rows)):
        x = values[rows[i]]
        # A guess that is right for equal bins, except by rounding at an edge.
        guess = (x - low) * scale + 1.0
        guess = guess if guess < last else last
        cell = np.uint32(guess if guess > 0.0 else 0.0)
        if not bounds[cell] <= x < bounds[cell + np.uint32(1)]:
            invalid += x != x
            below = 0
            width = size
            while width > 1:
                half = width // 2
                below += 0 if x < bounds[below + half] else half
                width -= half
            cell = np.uint32(below)
        cells[i] = cell
    return invalid


@kernel
def accumulate(cells: Array, rows: Array, weights: Array, sums: Array) -> None:
    """Add each row's weight and its square to the pair of ``sums`` of its cell.

    Parameters
    ----------
    cells
        The bin of each row, from `locate`.
    rows
        The instances that passed the cut.
    weights
        The weight at every instance.
    sums
        The output, of shape (bins + 2, 2).
    """
    for i in range(len(rows)):
        weight = weights[rows[i]]
        sums[cells[i], 0] += weight
        sums[cells[i], 1] += weight * weight
