"""The linear algebra of one Newton step.

Parameters that act in one template bin are eliminated first, which only softens that bin's weight.
The others are shared. In units of 1/√D their curvature is 1 + AᵀA, where A has a row √W J for each
bin, and the rows of a square root of each block. Its inverse comes from its Cholesky factor or,
where A has fewer rows than columns, from that of 1 + AAᵀ by the Woodbury identity.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import allocating, copy, inner, span

# Unconstrained parameters get this share of their own curvature, so that D can be inverted.
_RIDGE = 1e-10
# Bins that are summed together: enough to vectorise, and few enough to stay in the cache.
_BINS_AT_ONCE = 64
# The diagonal of a matrix that is not positive grows by these shares, tenfold from try to try.
_FIRST_DAMPING = 1e-6
_LAST_DAMPING = 1e12  # only a matrix that is not finite gets this far
# The block of a term with fewer bins than parameters is singular. This is just above rounding.
_FIRST_BLOCK_DAMPING = 1e-13
# Second derivatives of the rates leave a parameter at least this share of its constraint.
_LEAST_DIAGONAL = 0.2
# Below this many bins or shared parameters, a fresh factor costs less than a step more.
WORTH_KEEPING = 80


class Squares(NamedTuple):
    """Square blocks of curvature. Block t is over the parameters ``column[start[t]:start[t + 1]]``.

    ``entries`` holds the blocks one after the other, each by rows.
    """

    start: Array
    column: Array
    entries: Array


class Curvature(NamedTuple):
    """H = D + JᵀWJ + the blocks: the constraints, the template bins, and all other terms.

    Attributes
    ----------
    diagonal, bend
        D is ``diagonal``, which is never negative, plus as much of ``bend`` as keeps it positive.
    row_start, column, jacobian, weight
        J, sparse by rows, and the diagonal of W. There is a row for each bin.
    blocks
        Those of the other terms.
    """

    diagonal: Array
    bend: Array
    row_start: Array
    column: Array
    jacobian: Array
    weight: Array
    blocks: Squares


class Factorisation(NamedTuple):
    """The factorised curvature of the shared parameters, kept from step to step."""

    place: Array  # of each parameter among the shared ones, or −1
    stiffness: Array  # the diagonal of H that was factorised, 0 for held parameters
    scale: Array  # 1/√D
    a: Array  # A, or no rows if the factor is in the space of parameters
    root: Array
    first: Array  # the column at which each row of ``root`` begins


@allocating
def prepare(h: Curvature, free: Array) -> Factorisation:
    """Space for the factors of curvatures with the structure of ``h``.

    Parameters
    ----------
    h
        Any such curvature; its values are not read.
    free
        Which parameters will ever move.
    """
    bins = len(h.weight)
    size = len(free)
    appearances = np.zeros(size, np.int64)
    for p in h.column:
        appearances[p] += 1
    for p in h.blocks.column:
        appearances[p] += 2  # the parameters of a block are never eliminated
    place = np.zeros(size, np.int64)
    shared = 0
    for p in range(size):
        place[p] = -1
        appearances[p] *= free[p]
        shared += appearances[p] > 1
    # In the order of the last bin or block in which they act, the factor keeps most of the zeros.
    left = shared
    for columns in (h.blocks.column, h.column):
        for p in columns[::-1]:
            if appearances[p] > 1 and place[p] < 0:
                left -= 1
                place[p] = left
    rows = bins + len(h.blocks.column)
    by_rows = rows < shared
    first = np.zeros(rows if by_rows else shared, np.int64)
    if not by_rows:
        first.fill(shared)
        _widen_envelope(h.row_start, h.column, place, first)
        _widen_envelope(h.blocks.start, h.blocks.column, place, first)
    a = np.zeros((rows if by_rows else 0, shared))
    root = np.empty((len(first), len(first)))
    return Factorisation(place, np.zeros(size), np.zeros(shared), a, root, first)


@inner
def _widen_envelope(start: Array, column: Array, place: Array, first: Array) -> None:
    """Lower ``first`` so that the factor has room for the parameters of each group to meet."""
    for group in range(len(start) - 1):
        lowest = len(first)
        for e in span(start, group):
            if place[column[e]] >= 0:
                lowest = min(lowest, place[column[e]])
        for e in span(start, group):
            if place[column[e]] >= 0:
                first[place[column[e]]] = min(first[place[column[e]]], lowest)


@allocating
def data_diagonal(h: Curvature) -> Array:
    """The diagonal of H − D.

    Parameters
    ----------
    h
        The curvature.
    """
    total = np.zeros(len(h.diagonal))
    for b in range(len(h.weight)):
        for e in span(h.row_start, b):
            total[h.column[e]] += h.weight[b] * h.jacobian[e] ** 2
    _add_block_diagonals(h.blocks, total)
    return total


@inner
def _add_block_diagonals(blocks: Squares, total: Array) -> None:
    entry = 0
    for t in range(len(blocks.start) - 1):
        width = blocks.start[t + 1] - blocks.start[t]
        for i in range(width):
            total[blocks.column[blocks.start[t] + i]] += blocks.entries[entry + i * width + i]
        entry += width * width


@allocating
def solve(h: Curvature, factor: Factorisation, gradient: Array, free: Array, renew: bool) -> Array:
    """−H⁻¹ gradient in the space of the ``free`` parameters.

    Unless told to ``renew`` it, the factor is kept while the diagonal of H changes little.

    Parameters
    ----------
    h
        The curvature.
    factor
        The factor of the curvature, which may be renewed.
    gradient
        The right-hand side.
    free
        Which parameters move in this step.
    renew
        Whether the curvature must be factorised again.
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
        d = max(h.diagonal[p] + h.bend[p], _LEAST_DIAGONAL * h.diagonal[p])
        d = max(d, _RIDGE * abs(stiffness[p]))
        d = d if d > 0.0 else 1.0
        inverse[p] = 1.0 / d if free[p] else 0.0
        stiffness[p] = stiffness[p] + d if free[p] else 0.0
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
def _factorise(h: Curvature, factor: Factorisation, weight: Array, inverse: Array) -> None:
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
        if len(a):
            _add_by_rows(h, factor, weight)
        else:
            _add_bins(h, factor, weight)
            _add_blocks(h.blocks, factor)
        if _cholesky(root, first, damping) or damping >= _LAST_DAMPING:
            break
        damping = max(10.0 * damping, _FIRST_DAMPING)


@inner
def _scale_of(factor: Factorisation, p: int) -> float:
    """1/√D of a shared parameter, or 0 if it is held."""
    return factor.scale[factor.place[p]] if factor.place[p] >= 0 else 0.0


@inner
def _write_row(h: Curvature, factor: Factorisation, b: int, weight: float, row: Array) -> None:
    """Write the entries of one bin's row of A."""
    root = math.sqrt(weight)
    for e in span(h.row_start, b):
        i = factor.place[h.column[e]]
        if i >= 0:
            row[i] = root * h.jacobian[e] * factor.scale[i] if factor.scale[i] > 0.0 else 0.0


@allocating
def _write_block_rows(factor: Factorisation, columns: Array, block: Array, rows: Array) -> None:
    """Write one block's ``rows`` of A: its Cholesky factor, damped if it is not positive."""
    width = len(columns)
    root = np.zeros((width, width))
    first = np.zeros(width, np.int64)
    damping = _FIRST_BLOCK_DAMPING
    while True:
        for i in range(width):
            for j in range(i + 1):
                units = _scale_of(factor, columns[i]) * _scale_of(factor, columns[j])
                root[i, j] = units * block[i * width + j] if units > 0.0 else 0.0
            root[i, i] = abs(root[i, i]) + damping * (1.0 + abs(root[i, i]))
        if _cholesky(root, first, 0.0) or damping >= _LAST_DAMPING:
            break
        damping *= 10.0
    for i in range(width):
        place = factor.place[columns[i]]
        if place >= 0:
            for j in range(i + 1):
                rows[j, place] = root[i, j] if factor.scale[place] > 0.0 else 0.0


@allocating
def _write_all_block_rows(blocks: Squares, factor: Factorisation, first_row: int) -> None:
    entry = 0
    for t in range(len(blocks.start) - 1):
        columns = blocks.column[blocks.start[t] : blocks.start[t + 1]]
        rows = factor.a[first_row + blocks.start[t] :]
        _write_block_rows(factor, columns, blocks.entries[entry:], rows)
        entry += len(columns) ** 2


@allocating
def _add_by_rows(h: Curvature, factor: Factorisation, weight: Array) -> None:
    """Fill A, and add AAᵀ to ``factor.root``."""
    a = factor.a
    bins = len(weight)
    for b in range(bins):
        _write_row(h, factor, b, weight[b], a[b])
    _write_all_block_rows(h.blocks, factor, bins)
    for row in range(len(a)):
        for other in range(row + 1):
            factor.root[row, other] += dot(a[row], a[other])


@allocating
def _add_bins(h: Curvature, factor: Factorisation, weight: Array) -> None:
    """Add the bins' part of AᵀA, several at a time, skipping the parameters that are absent."""
    shared = len(factor.scale) if len(weight) else 0
    chunk = np.zeros((shared, _BINS_AT_ONCE))
    present = np.zeros(shared, np.int64)
    for begin in range(0, len(weight), _BINS_AT_ONCE):
        length = min(_BINS_AT_ONCE, len(weight) - begin)
        count = 0
        for b in range(length):
            _write_row(h, factor, begin + b, weight[begin + b], chunk[:, b])
        for i in range(shared):
            if dot(chunk[i], chunk[i]) != 0.0:
                present[count] = i
                count += 1
                for j in present[:count]:
                    if j >= factor.first[i]:
                        factor.root[i, j] += dot(chunk[i, :length], chunk[j])
        for i in present[:count]:
            chunk[i].fill(0.0)


@inner
def _add_blocks(blocks: Squares, factor: Factorisation) -> None:
    """Add the blocks to the lower triangle of ``factor.root``, whether or not they are positive."""
    entry = 0
    for t in range(len(blocks.start) - 1):
        for e in span(blocks.start, t):
            p = blocks.column[e]
            for other in span(blocks.start, t):
                q = blocks.column[other]
                units = _scale_of(factor, p) * _scale_of(factor, q)
                if units > 0.0 and factor.place[q] <= factor.place[p]:
                    factor.root[factor.place[p], factor.place[q]] += units * blocks.entries[entry]
                entry += 1


@inner
def dot(first: Array, second: Array) -> float:
    """The scalar product over the length of ``first``.

    Parameters
    ----------
    first, second
        Two vectors; the second may be longer.
    """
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
def _apply_inverse(factor: Factorisation, right: Array) -> None:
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
    """Take ``times`` the ``row`` from the beginning of ``total``.

    Parameters
    ----------
    times, row
        A number and a vector.
    total
        The vector that is changed, which may be longer.
    """
    for k in range(len(row)):
        total[k] -= times * row[k]
