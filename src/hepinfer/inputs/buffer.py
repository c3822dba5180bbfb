"""The entries that a TH1 holds back in its buffer, and the range that ROOT gives them.

A buffer has one row for each entry: its weight, and then its value on each axis.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from hepinfer.numerics.arrays import Array

# ROOT's margins around the entries, as shares of their spread.
TRIAL_MARGIN = 0.1  # added before rounding
LEAST_MARGIN = 0.01  # kept after rounding
# ROOT does not round a range that lies more than this many steps from zero.
MAX_STEPS_FROM_ZERO = 1e9


def unfilled_entries(stored: Array, dimensions: int) -> Array:
    """The entries of ``fBuffer``, whose first number counts them, or is negative once filled.

    Parameters
    ----------
    stored
        The histogram's ``fBuffer``.
    dimensions
        Its number of axes.
    """
    count = max(int(stored[0]), 0) if len(stored) else 0
    columns = dimensions + 1
    return np.array(stored[1 : 1 + count * columns], dtype=float).reshape(count, columns)


def filled(buffer: Array, axes: Sequence[Array]) -> tuple[Array, Array]:
    """The sums of weights and of their squares, with flow. NaN overflows.

    Parameters
    ----------
    buffer
        One row for each entry.
    axes
        The bin edges of each axis.
    """
    weights, *values = buffer.T
    cells = tuple(np.searchsorted(e, x, side="right") for e, x in zip(axes, values, strict=True))
    sums = np.zeros([len(edges) + 1 for edges in axes])
    squares = np.zeros_like(sums)
    np.add.at(sums, cells, weights)
    np.add.at(squares, cells, weights**2)
    return sums, squares


def automatic_edges(values: Array, bins: int) -> Array:
    """The equal bins that ROOT 6.38 chooses for an axis that was given no range.

    Parameters
    ----------
    values
        The entries' values on that axis.
    bins
        Its number of bins.
    """
    values = values[np.isfinite(values)]
    low = float(values.min()) if len(values) else 0.0
    high = float(values.max()) if len(values) else 0.0
    if low == high:
        low -= 1
        high += 1
    spread = high - low
    start = low - TRIAL_MARGIN * spread
    end = high + TRIAL_MARGIN * spread
    # The margin does not cross 0 unless the entries do.
    if low >= 0:
        start = max(start, 0.0)
    if high <= 0:
        end = min(end, 0.0)
    start, end = _rounded(start, end, bins)
    margin = LEAST_MARGIN * spread
    return np.linspace(min(start, low - margin), max(end, high + margin), bins + 1)


def extended_edges(values: Array, edges: Array) -> Array:
    """The bins of an axis that can extend: its range doubles until it holds all values.

    Parameters
    ----------
    values
        The entries' values on that axis.
    edges
        Its present, equally spaced edges.
    """
    values = values[np.isfinite(values)]
    low = float(edges[0])
    high = float(edges[-1])
    if np.all((low <= values) & (values < high)):
        return edges
    while values.min() < low:
        low -= high - low
    while values.max() >= high:
        high += high - low
    return np.linspace(low, high, len(edges))


def _rounded(start: float, end: float, bins: int) -> tuple[float, float]:
    """A range drawn in to the multiples of a round step, as by ROOT's THLimitsFinder."""
    for divisions in itertools.count(max(bins, 2)):
        step = _round_step((end - start) / divisions)
        if abs(start / step) > MAX_STEPS_FROM_ZERO:
            return start, end
        first = _whole_below(start / step)
        last = _whole_below(end / step + 1.00001)
        if bins <= 5 or 2 * (last - first) != bins:
            break
    low = first * step
    high = last * step
    if bins == 1 and last - first != 1:
        step *= 2
    inner_low = low + step if start - low >= 1e-4 * step else low
    inner_high = high - step if high - end >= 1e-4 * step else high
    return (inner_low, inner_high) if inner_low < inner_high else (low, high)


def _round_step(width: float) -> float:
    """The next of 1, 2, 5 and 10 times a power of ten."""
    exponent = int(math.log10(width))
    if width <= 1:
        exponent -= 1
    mantissa = width * 10.0**-exponent - 1e-10
    return next((digit for digit in (1, 2, 5) if mantissa <= digit), 10) * 10.0**exponent


def _whole_below(x: float) -> int:
    """The floor, except that ROOT takes a negative whole number one lower still."""
    return int(x) - 1 if x < 0 else int(x)
