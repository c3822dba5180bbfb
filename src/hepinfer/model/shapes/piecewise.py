"""Densities and their derivatives as polynomials in panels, and the convolution of two such."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import allocating, inner, kernel

NODES = 12
"""The nodes of a panel. So many follow a Gaussian across one σ, or a power across an octave."""

# The outer nodes lie this share of a half panel inside it, so on one side of a jump at its edge.
_INSET = 1e-7
PLACES = -(1 - _INSET) * np.cos(np.linspace(0, math.pi, NODES))
"""The nodes of a panel from −1 to 1."""
TO_POWERS = np.linalg.inv(np.vander(PLACES, increasing=True))
"""From the values at the nodes to the coefficients of 1, t, t², ..."""
_LAST_TWO = np.linalg.inv(chebyshev.chebvander(PLACES, NODES - 1))[-2:].copy()

# A panel passes if its last two Chebyshev coefficients are this share of its values. Its error is
# about that of the next one, and several times smaller.
_TOLERANCE = 5e-7
# Near a zero, the error is measured against this share of a panel's highest value.
_LEAST_SHARE = 1e-2
# A convolution keeps its digits down to this share of its height.
_FLOOR = 1e-14
# A panel that cannot add this share to an integral is left out.
_NEGLIGIBLE = 1e-10
# A panel of a convolution is halved so often at most, and it may gain so many panels in all.
_MOST_HALVINGS = 24
_MOST_ADDED = 400  # bounds the time if only rounding errors lie in the range
# So many Gauss nodes integrate the product of two panels that have passed to about 10⁻⁹.
_ORDER = 8
_GAUSS_NODES, _GAUSS_WEIGHTS = legendre.leggauss(_ORDER)


class Piecewise(NamedTuple):
    """K functions with their derivatives. Row k has the panels from ``first[k]`` to the next.

    A row's panels are in order and touch. It is 0 outside them, and NaN if it has none.

    Attributes
    ----------
    powers
        (panels, outputs, `NODES`) coefficients in t, which runs from −1 to 1 across a panel.
    lowest, highest
        The extremes of the function at each panel's nodes.
    """

    first: Array
    left: Array
    right: Array
    powers: Array
    lowest: Array
    highest: Array


@inner
def _polynomial(powers: Array, panel: int, output: int, t: float) -> float:
    p = np.uint64(panel)
    o = np.uint64(output)
    square = t * t
    even = powers[p, o, NODES - 2]
    odd = powers[p, o, NODES - 1]
    for i in range(1, NODES // 2):
        even = even * square + powers[p, o, np.uint64(NODES - 2 - 2 * i)]
        odd = odd * square + powers[p, o, np.uint64(NODES - 1 - 2 * i)]
    return float(even + t * odd)


@inner
def _is_rough(values: Array, floor: float) -> bool:
    """Whether the values at a panel's nodes call for narrower panels."""
    even = 0.0
    odd = 0.0
    lowest = math.inf
    highest = 0.0
    for i in range(NODES):
        even += _LAST_TWO[0, i] * values[i]
        odd += _LAST_TWO[1, i] * values[i]
        lowest = min(lowest, abs(values[i]))
        highest = max(highest, abs(values[i]))
    return abs(even) + abs(odd) > _TOLERANCE * (lowest + _LEAST_SHARE * highest) + floor


@kernel
def rough_panels(values: Array, floors: Array) -> Array:
    """Which panels are too wide for their (panels, nodes) ``values``, if errors up to their
    ``floors`` do no harm."""
    found = np.empty(len(values), dtype=np.bool_)
    for p in range(len(values)):
        found[p] = _is_rough(values[p], floors[p])
    return found


@kernel
def values_at(table: Piecewise, rows: Array, x: Array) -> Array:
    """The (outputs, K, N) values of K ``rows`` of a ``table`` at (1 or K, N) places ``x``."""
    first, left, right, powers, _, _ = table
    found = np.zeros((powers.shape[1], len(rows), x.shape[1]))
    for k in range(len(rows)):
        start = first[rows[k]]
        last = first[rows[k] + 1] - 1
        p = start
        for i in range(x.shape[1]):
            place = x[k if len(x) > 1 else 0, i]
            if last < start:
                found[0, k, i] = math.nan
            elif left[start] <= place <= right[last]:
                if not left[p] <= place < right[p]:
                    p = start
                    count = last - start + 1
                    while count > 1:
                        half = count // 2
                        p += half if left[p + half] <= place else 0
                        count -= half
                t = 2.0 * (place - left[p]) / (right[p] - left[p]) - 1.0
                for o in range(powers.shape[1]):
                    found[o, k, i] = _polynomial(powers, p, o, t)
                found[0, k, i] = max(found[0, k, i], 0.0)
    return found


@kernel
def areas_in(table: Piecewise, rows: Array, edges: Array) -> Array:
    """The (outputs, K, bins) integrals of K ``rows`` of a ``table`` between ``edges``."""
    first, left, right, powers, _, _ = table
    found = np.zeros((powers.shape[1], len(rows), len(edges) - 1))
    for k in range(len(rows)):
        p = first[rows[k]]
        end = first[rows[k] + 1]
        is_impossible = p == end
        for b in range(len(edges) - 1):
            while p < end:
                low = max(edges[b], left[p])
                high = min(edges[b + 1], right[p])
                width = right[p] - left[p]
                centre = ((low - left[p]) + (high - left[p])) / width - 1.0
                for o in range(powers.shape[1] if high > low else 0):
                    total = 0.0
                    for q in range(_ORDER):
                        t = centre + (high - low) / width * _GAUSS_NODES[q]
                        total += _GAUSS_WEIGHTS[q] * _polynomial(powers, p, o, t)
                    found[o, k, b] += 0.5 * (high - low) * total
                if right[p] > edges[b + 1]:
                    break
                p += 1
            found[0, k, b] = math.nan if is_impossible else max(found[0, k, b], 0.0)
    return found


@inner
def _add_overlap(
    f: Piecewise, g: Piecewise, i: int, j: int, x: float, low: float, high: float, found: Array
) -> None:
    """Add ∫ f(y) g(x − y) dy from ``low`` to ``high``, within the panels i of f and j of g."""
    half = 0.5 * (high - low)
    f_scale = 2.0 / (f.right[i] - f.left[i])
    g_scale = 2.0 / (g.right[j] - g.left[j])
    f_centre = (low - f.left[i] + half) * f_scale - 1.0
    g_centre = (x - low - half - g.left[j]) * g_scale - 1.0
    f_outputs = f.powers.shape[1]
    for o in range(f_outputs + g.powers.shape[1] - 1):
        of_f = o if o < f_outputs else 0
        of_g = 0 if o < f_outputs else o - f_outputs + 1
        total = 0.0
        for q in range(_ORDER):
            step = half * _GAUSS_NODES[q]
            own = _polynomial(f.powers, i, of_f, f_centre + step * f_scale)
            other = _polynomial(g.powers, j, of_g, g_centre - step * g_scale)
            total += _GAUSS_WEIGHTS[q] * own * other
        found[o] += half * total


@inner
def _integrate(f: Piecewise, g: Piecewise, kf: int, kg: int, x: float, found: Array) -> None:
    """The convolution of row kf of f with row kg of g at x, then its derivatives by f's and g's.

    A first sweep finds a lower bound, against which the second judges what it can leave out.
    """
    for o in range(len(found)):
        found[o] = 0.0
    least = 0.0
    for sweep in range(2):
        i = f.first[kf]
        j = g.first[kg + 1] - 1
        while i < f.first[kf + 1] and j >= g.first[kg]:
            low = max(f.left[i], x - g.right[j])
            high = min(f.right[i], x - g.left[j])
            if sweep == 0:
                least += max(high - low, 0.0) * f.lowest[i] * g.lowest[j]
            elif (high - low) * f.highest[i] * g.highest[j] > _NEGLIGIBLE * least:
                _add_overlap(f, g, i, j, x, low, high, found)
            ends_first = f.right[i] == high
            i += ends_first
            j -= not ends_first


@allocating
def _first_edges(f: Piecewise, g: Piecewise, kf: int, kg: int, low: float, high: float) -> Array:
    """The edges of f, moved to each maximum of g, as far as they are a width of g apart.

    A convolution has no feature that is finer than those of either part.
    """
    start = g.first[kg]
    end = g.first[kg + 1]
    area = 0.0
    height = 0.0
    centres = np.empty(end - start)
    count = 0
    for j in range(start, end):
        area += 0.5 * (g.lowest[j] + g.highest[j]) * (g.right[j] - g.left[j])
        height = max(height, g.highest[j])
        rises = g.highest[j] > (g.highest[j - 1] if j > start else 0.0)
        if rises and (j + 1 == end or g.highest[j] >= g.highest[j + 1]):
            centres[count] = 0.5 * (g.left[j] + g.right[j])
            count += 1
    spacing = 0.5 * area / height
    following = np.full(count, f.first[kf])
    edges = np.empty(count * (f.first[kf + 1] - f.first[kf]) + 2)
    edges[0] = low
    size = 1
    while True:
        nearest = math.inf
        for c in range(count):
            while following[c] < f.first[kf + 1]:
                place = f.left[following[c]] + centres[c]
                if place > edges[size - 1] + spacing:
                    nearest = min(nearest, place)
                    break
                following[c] += 1
        if not nearest < high - spacing:
            edges[size] = high
            return edges[: size + 1]
        edges[size] = nearest
        size += 1


@kernel
def convolved_row(
    f: Piecewise, g: Piecewise, kf: int, kg: int, low: float, high: float
) -> tuple[Array, Array]:
    """The convolution of two rows, in as many panels as it needs.

    Parameters
    ----------
    f, g, kf, kg
        The two tables, and the row of each. Both rows must have panels.
    low, high
        Where it is wanted.

    Returns
    -------
    The edges of the panels, and the (panels, outputs, nodes) values in them.
    """
    planned = _first_edges(f, g, kf, kg, low, high)
    outputs = f.powers.shape[1] + g.powers.shape[1] - 1
    found = np.empty(outputs)
    floor = 0.0
    for edge in planned:
        _integrate(f, g, kf, kg, edge, found)
        floor = max(floor, _FLOOR * found[0])
    most = 3 * len(planned) + _MOST_ADDED
    edges = np.empty(most + len(planned) + _MOST_HALVINGS + 1)
    values = np.empty((len(edges), outputs, NODES))
    pending = np.empty(_MOST_HALVINGS + 1)  # the right edges of the halves that are still to do
    edges[0] = low
    size = 0
    for edge in planned[1:]:
        pending[0] = edge
        depth = 0
        finest = (edge - edges[size]) * 0.5 ** (_MOST_HALVINGS - 1)
        while depth >= 0:
            half = 0.5 * (pending[depth] - edges[size])
            for i in range(NODES):
                _integrate(f, g, kf, kg, edges[size] + half * (1.0 + PLACES[i]), found)
                for o in range(outputs):
                    values[size, o, i] = found[o]
                floor = max(floor, _FLOOR * found[0])
            if half > finest and size < most and _is_rough(values[size, 0], floor):
                depth += 1
                pending[depth] = edges[size] + half
            else:
                size += 1
                edges[size] = pending[depth]
                depth -= 1
    return edges[: size + 1], values[:size]
