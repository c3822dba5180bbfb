"""The linear algebra of one Newton step."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.arrays import Array
from hepinfer.compiled import inner, kernel

# Unconstrained parameters get this share of their own curvature, so that D can be inverted.
_RIDGE = 1e-10
_BLOCK = 64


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


@kernel
def data_diagonal(h: Curvature) -> tuple[Array, Array]:
    """The diagonal of JᵀWJ + ``dense``, and the number of rows in which each parameter acts."""
    total, rows = np.zeros(len(h.diagonal)), np.zeros(len(h.diagonal))
    for b in range(len(h.weight)):
        for e in range(np.uint64(h.row_start[b]), np.uint64(h.row_start[b + 1])):
            total[h.column[e]] += h.weight[b] * h.jacobian[e] ** 2
            rows[h.column[e]] += 1.0
    for p in range(len(h.dense)):
        total[p] += h.dense[p, p]
    return total, rows


@kernel
def solve(h: Curvature, gradient: Array, free: Array) -> Array:
    """−H⁻¹ gradient in the space of the ``free`` parameters.

    Parameters that act in one bin are eliminated first, which only softens that bin's weight.
    The rest are solved for in the space of bins or of parameters, whichever is smaller.
    """
    size, bins = len(gradient), len(h.weight)
    column, jacobian = h.column, h.jacobian
    total, rows = data_diagonal(h)
    inverse, place = np.zeros(size), np.zeros(size, np.int64)
    for p in range(size):
        place[p] = -1
        if free[p]:
            d = max(h.diagonal[p] + h.bend[p], 0.2 * h.diagonal[p], _RIDGE * abs(total[p]))
            inverse[p] = 1.0 / d if d > 0.0 else 1.0
    # With the parameters that act everywhere last, the Cholesky factor keeps the others' zeros.
    shared = 0
    for widespread in (False, True):
        for p in range(size):
            if free[p] and (rows[p] > 1.0 or len(h.dense)) and (rows[p] > bins / 8) == widespread:
                place[p] = shared
                shared += 1
    weight, offset, reduced = np.zeros(bins), np.zeros(bins), np.zeros(shared)
    for p in range(size):
        if place[p] >= 0:
            reduced[place[p]] = -gradient[p]
    for b in range(bins):
        entries = range(np.uint64(h.row_start[b]), np.uint64(h.row_start[b + 1]))
        spread = 0.0
        for e in entries:
            if place[column[e]] < 0:
                spread += jacobian[e] ** 2 * inverse[column[e]]
                offset[b] += jacobian[e] * gradient[column[e]] * inverse[column[e]]
        weight[b] = h.weight[b] / (1.0 + h.weight[b] * spread)
        for e in entries:
            if place[column[e]] >= 0:
                reduced[place[column[e]]] += jacobian[e] * weight[b] * offset[b]
    if bins < shared and not len(h.dense):
        _solve_by_bins(h, weight, inverse, place, reduced)
    else:
        _solve_by_parameters(h, weight, inverse, place, reduced)
    step = np.zeros(size)
    for p in range(size):
        step[p] = reduced[place[p]] if place[p] >= 0 else -gradient[p] * inverse[p]
    for b in range(bins):
        entries = range(np.uint64(h.row_start[b]), np.uint64(h.row_start[b + 1]))
        change = -offset[b]
        for e in entries:
            if place[column[e]] >= 0:
                change += jacobian[e] * step[column[e]]
        for e in entries:
            if place[column[e]] < 0:
                step[column[e]] -= jacobian[e] * weight[b] * change * inverse[column[e]]
    return step


@kernel
def _solve_by_bins(h: Curvature, weight: Array, inverse: Array, place: Array, right: Array) -> None:
    """The Woodbury identity: (1 + AᵀA)⁻¹ = 1 − Aᵀ(1 + AAᵀ)⁻¹A, with A = √W J / √D."""
    bins, shared = len(weight), len(right)
    scale, a = np.zeros(shared), np.zeros((bins, shared))
    for p in range(len(place)):
        if place[p] >= 0:
            scale[place[p]] = math.sqrt(inverse[p])
            right[place[p]] *= scale[place[p]]
    matrix, by_bin = np.zeros((bins, bins)), np.zeros(bins)
    for b in range(bins):
        root = math.sqrt(weight[b])
        for e in range(np.uint64(h.row_start[b]), np.uint64(h.row_start[b + 1])):
            i = place[h.column[e]]
            if i >= 0:
                a[b, i] = root * h.jacobian[e] * scale[i]
        for other in range(b + 1):
            matrix[b, other] = dot(a[b], a[other])
        matrix[b, b] += 1.0
        by_bin[b] = dot(a[b], right)
    _solve_positive(matrix, by_bin)
    for b in range(bins):
        for i in range(shared):
            right[i] -= a[b, i] * by_bin[b]
    for i in range(shared):
        right[i] *= scale[i]


@kernel
def _solve_by_parameters(
    h: Curvature, weight: Array, inverse: Array, place: Array, right: Array
) -> None:
    """Form H, a block of bins at a time so that the sums vectorise and skip absent parameters."""
    shared = len(right)
    matrix = np.zeros((shared, shared))
    for p in range(len(place)):
        if place[p] >= 0:
            matrix[place[p], place[p]] = 1.0 / inverse[p]
            for q in range(min(p + 1, len(h.dense))):
                if place[q] >= 0:
                    matrix[place[p], place[q]] += h.dense[p, q]
    block = np.zeros((shared if len(weight) else 0, _BLOCK))
    present, seen = np.zeros(shared, np.int64), np.zeros(shared)
    for first in range(0, len(weight), _BLOCK):
        length = min(_BLOCK, len(weight) - first)
        for b in range(first, first + length):
            root = math.sqrt(weight[b])
            for e in range(np.uint64(h.row_start[b]), np.uint64(h.row_start[b + 1])):
                i = place[h.column[e]]
                if i >= 0:
                    block[i, b - first], seen[i] = root * h.jacobian[e], 1.0
        count = 0
        for i in range(shared):
            if seen[i]:
                present[count], seen[i] = i, 0.0
                count += 1
                for j in present[:count]:
                    matrix[i, j] += dot(block[i, :length], block[j])
        for i in present[:count]:
            block[i].fill(0.0)
    _solve_positive(matrix, right)


@inner
def dot(first: Array, second: Array) -> float:
    """The scalar product over the length of ``first``."""
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total


@kernel
def _solve_positive(matrix: Array, right: Array) -> None:
    """Solve in place by Cholesky's method, damping a lower triangle until it is positive."""
    size = len(right)
    root, first, damping = np.zeros((size, size)), np.zeros(size, np.int64), 0.0
    while not _cholesky(matrix, damping, root, first) and damping < 1e12:
        damping = max(10.0 * damping, 1e-6)
    for i in range(size):
        right[i] = (right[i] - dot(root[i, :i], right)) / root[i, i]
    for i in range(size - 1, -1, -1):
        right[i] /= root[i, i]
        for j in range(i):
            right[j] -= root[i, j] * right[i]


@inner
def _cholesky(matrix: Array, damping: float, root: Array, first: Array) -> bool:
    """Factorise, skipping the zeros before the ``first`` entry of each row."""
    for i in range(len(matrix)):
        first[i] = 0
        while first[i] < i and matrix[i, first[i]] == 0.0:
            first[i] += 1
        for j in range(first[i], i):
            k = max(first[i], first[j])
            root[i, j] = (matrix[i, j] - dot(root[i, k:j], root[j, k:])) / root[j, j]
        row = root[i, first[i] : i]
        pivot = matrix[i, i] + damping * abs(matrix[i, i]) - dot(row, row)
        if not pivot > 0.0:
            return False
        root[i, i] = math.sqrt(pivot)
    return True
