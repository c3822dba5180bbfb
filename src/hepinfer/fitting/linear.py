"""The linear algebra of one Newton step.

Parameters that act in one bin are eliminated first, which only softens that bin's weight. The
others are shared. With A = √W J / √D they need the inverse of 1 + AᵀA, which comes from its
Cholesky factor or, where bins are fewer, from that of 1 + AAᵀ by the Woodbury identity.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import allocating, copy, inner, span

# Unconstrained parameters get this share of their own curvature, so that D can be inverted.
_RIDGE = 1e-10
_BLOCK = 64
# Below this many bins or shared parameters, a fresh factor costs less than a step more.
WORTH_KEEPING = 80


class Curvature(NamedTuple):
    """H = D + JᵀWJ + ``dense``, with J sparse by rows. ``dense`` may have no rows.

    D is ``diagonal``, which is never negative, plus as much of ``bend`` as keeps it positive.
    """

    diagonal: Array
    bend: Array
    dense: Array
    row_start: Array
    column: Array
    jacobian: Array
    weight: Array


class Factor(NamedTuple):
    """The factorised curvature of the shared parameters, kept from step to step."""

    place: Array  # of each parameter among the shared ones, or −1
    stiffness: Array  # the diagonal of H that was factorised, 0 for held parameters
    scale: Array  # 1/√D
    a: Array  # A, or no rows if the factor is in the space of parameters
    root: Array
    first: Array  # the column at which each row of ``root`` begins


@allocating
def prepare(h: Curvature, free: Array) -> Factor:
    """Space for the factors of curvatures with the structure of ``h``."""
    bins = len(h.weight)
    size = len(free)
    rows = np.zeros(size, np.int64)
    place = np.zeros(size, np.int64)
    for p in h.column:
        rows[p] += 1
    shared = 0
    for p in range(size):
        rows[p] = free[p] and (rows[p] > 1 or len(h.dense) > 0)
        place[p] = shared if rows[p] and len(h.dense) else -1
        shared += rows[p]
    # In the order of the last bin in which they act, the factor keeps most of the zeros.
    left = shared
    for p in h.column[::-1]:
        if rows[p] and place[p] < 0:
            left -= 1
            place[p] = left
    by_bins = bins < shared and not len(h.dense)
    first = np.zeros(bins if by_bins else shared, np.int64)
    if not by_bins and bins:
        first.fill(shared)
        for b in range(bins):
            lowest = shared
            for e in span(h.row_start, b):
                if place[h.column[e]] >= 0:
                    lowest = min(lowest, place[h.column[e]])
            for e in span(h.row_start, b):
                if place[h.column[e]] >= 0:
                    first[place[h.column[e]]] = min(first[place[h.column[e]]], lowest)
    a = np.zeros((bins * by_bins, shared))
    root = np.empty((len(first), len(first)))
    return Factor(place, np.zeros(size), np.zeros(shared), a, root, first)


@allocating
def data_diagonal(h: Curvature) -> Array:
    """The diagonal of JᵀWJ + ``dense``."""
    total = np.zeros(len(h.diagonal))
    for b in range(len(h.weight)):
        for e in span(h.row_start, b):
            total[h.column[e]] += h.weight[b] * h.jacobian[e] ** 2
    for p in range(len(h.dense)):
        total[p] += h.dense[p, p]
    return total


@allocating
def solve(h: Curvature, factor: Factor, gradient: Array, free: Array, renew: bool) -> Array:
    """−H⁻¹ gradient in the space of the ``free`` parameters.

    Unless told to ``renew`` it, the factor is kept while the diagonal of H changes little.
    """
    size = len(gradient)
    bins = len(h.weight)
    place = factor.place
    column = h.column
    jacobian = h.jacobian
    stiffness = data_diagonal(h)
    inverse = np.zeros(size)
    step = np.zeros(size)
    reduced = np.zeros(len(factor.scale))
    for p in range(size):
        d = max(h.diagonal[p] + h.bend[p], 0.2 * h.diagonal[p], _RIDGE * abs(stiffness[p]))
        d = d if d > 0.0 else 1.0
        inverse[p], stiffness[p] = (1.0 / d, stiffness[p] + d) if free[p] else (0.0, 0.0)
        if place[p] >= 0:
            reduced[place[p]] = -gradient[p] if free[p] else 0.0
            renew |= not 0.5 * stiffness[p] <= factor.stiffness[p] <= 2.0 * stiffness[p]
    weight = np.zeros(bins)
    offset = np.zeros(bins)
    for b in range(bins):
        spread = 0.0
        for e in span(h.row_start, b):
            if place[column[e]] < 0 and free[column[e]]:
                spread += jacobian[e] ** 2 * inverse[column[e]]
                offset[b] += jacobian[e] * gradient[column[e]] * inverse[column[e]]
        weight[b] = h.weight[b] / (1.0 + h.weight[b] * spread)
        if spread > 0.0:
            for e in span(h.row_start, b):
                if place[column[e]] >= 0:
                    reduced[place[column[e]]] += jacobian[e] * weight[b] * offset[b]
    if renew:
        copy(stiffness, factor.stiffness)
        _factorise(h, factor, weight, inverse)
    _apply_inverse(factor, reduced)
    for p in range(size):
        if free[p]:
            step[p] = reduced[place[p]] if place[p] >= 0 else -gradient[p] * inverse[p]
    for b in range(bins):
        if weight[b] < h.weight[b]:
            change = 0.0
            for e in span(h.row_start, b):
                change += jacobian[e] * step[column[e]]
            for e in span(h.row_start, b):
                if place[column[e]] < 0:
                    step[column[e]] -= jacobian[e] * weight[b] * change * inverse[column[e]]
    return step


@allocating
def _factorise(h: Curvature, factor: Factor, weight: Array, inverse: Array) -> None:
    """Fill ``factor``, damping the matrix until it is positive."""
    place, _, scale, a, root, first = factor
    for p in range(len(place)):
        if place[p] >= 0:
            scale[place[p]] = math.sqrt(inverse[p])
    damping = 0.0
    while True:
        for i in range(len(root)):
            root[i, first[i] : i].fill(0.0)
            root[i, i] = 1.0
        for p in range(len(h.dense)):
            for q in range(p + 1):
                if inverse[p] > 0.0 and inverse[q] > 0.0:
                    root[place[p], place[q]] += h.dense[p, q] * scale[place[p]] * scale[place[q]]
        if len(a):
            _add_by_bins(h, factor, weight)
        else:
            _add_by_parameters(h, factor, weight)
        if _cholesky(root, first, damping) or damping >= 1e12:
            break
        damping = max(10.0 * damping, 1e-6)


@inner
def _write_row(h: Curvature, factor: Factor, b: int, weight: float, row: Array) -> None:
    """Write the entries of one bin's row of A."""
    root = math.sqrt(weight)
    for e in span(h.row_start, b):
        i = factor.place[h.column[e]]
        if i >= 0:
            row[i] = root * h.jacobian[e] * factor.scale[i] if factor.scale[i] > 0.0 else 0.0


@inner
def _add_by_bins(h: Curvature, factor: Factor, weight: Array) -> None:
    """Add AAᵀ to ``factor.root``."""
    for b in range(len(weight)):
        _write_row(h, factor, b, weight[b], factor.a[b])
        for other in range(b + 1):
            factor.root[b, other] += dot(factor.a[b], factor.a[other])


@allocating
def _add_by_parameters(h: Curvature, factor: Factor, weight: Array) -> None:
    """Add AᵀA, a block of bins at a time so that the sums vectorise and skip absent parameters."""
    shared = len(factor.scale) if len(weight) else 0
    block = np.zeros((shared, _BLOCK))
    present = np.zeros(shared, np.int64)
    for begin in range(0, len(weight), _BLOCK):
        length = min(_BLOCK, len(weight) - begin)
        count = 0
        for b in range(length):
            _write_row(h, factor, begin + b, weight[begin + b], block[:, b])
        for i in range(shared):
            if dot(block[i], block[i]) != 0.0:
                present[count] = i
                count += 1
                for j in present[:count]:
                    if j >= factor.first[i]:
                        factor.root[i, j] += dot(block[i, :length], block[j])
        for i in present[:count]:
            block[i].fill(0.0)


@inner
def dot(first: Array, second: Array) -> float:
    """The scalar product over the length of ``first``."""
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total


@inner
def _cholesky(root: Array, first: Array, damping: float) -> bool:
    """Factorise a lower triangle in place. False if it is not positive."""
    for i in range(len(root)):
        for j in range(first[i], i):
            k = max(first[i], first[j])
            root[i, j] = (root[i, j] - dot(root[i, k:j], root[j, k:])) / root[j, j]
        row = root[i, first[i] : i]
        pivot = root[i, i] + damping * abs(root[i, i]) - dot(row, row)
        if not pivot > 0.0:
            root[i, i] = math.nan
            return False
        root[i, i] = math.sqrt(pivot)
    return True


@allocating
def _apply_inverse(factor: Factor, right: Array) -> None:
    """Multiply by the shared parameters' H⁻¹ in place: (1 + AᵀA)⁻¹ = 1 − Aᵀ(1 + AAᵀ)⁻¹A."""
    _, _, scale, a, root, first = factor
    for i in range(len(right)):
        right[i] = right[i] * scale[i] if scale[i] > 0.0 else 0.0
    y = np.zeros(len(a)) if len(a) else right
    for b in range(len(a)):
        y[b] = dot(a[b], right)
    for i in range(len(y)):
        y[i] = (y[i] - dot(root[i, first[i] : i], y[first[i] :])) / root[i, i]
    for i in range(len(y) - 1, -1, -1):
        y[i] /= root[i, i]
        subtract(y[i], root[i, first[i] : i], y[first[i] :])
    for b in range(len(a)):
        subtract(y[b], a[b], right)
    for i in range(len(right)):
        right[i] *= scale[i]


@inner
def subtract(times: float, row: Array, total: Array) -> None:
    """Take ``times`` the ``row`` from the beginning of ``total``."""
    for k in range(len(row)):
        total[k] -= times * row[k]
