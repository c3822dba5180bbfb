"""The quadratic programme of one Newton step among walls, kinks and bounds.

The step minimises g·d + ½ dᵀHd with slack + a·d ≥ 0 for each wall and bound, and a cost for each
kink that it passes. That is d = H⁻¹(Σ λa − g), where each multiplier λ lies in a range of its
own, and strictly inside it only if the step ends on that edge. The multipliers are found one at a
time by the dual active-set method of Goldfarb and Idnani, Math. Program. 27 (1983) 1, which
needs one solve with H for each edge that matters, and copes with edges that coincide.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.fitting.linear import dot, subtract
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import allocating, copy, inner, span

# A step ends on at most this many edges; the memory is this many points.
_MOST_ACTIVE = 512
# An edge that the active ones leave less than this share of its variance depends on them.
_DEPENDENT = 1e-13

Rows = tuple[Array, Array, Array]
"""The E edges' derivatives, sparse by rows: ``row_start``, ``column`` and the entries."""


class Programme(NamedTuple):
    """The constraints of a step: E edges, then each parameter's lower and its upper bound.

    A constraint whose ``least`` and ``most`` multiplier are equal is ignored.
    """

    slack: Array
    tolerance: Array  # the violation that rounding excuses
    scale: Array  # roughly the error of each slack, by which violations are ranked
    least: Array
    most: Array
    multiplier: Array
    is_active: Array
    # By active constraint, and in the next row for the one that is being added:
    active: Array
    responses: Array  # H⁻¹a
    root: Array  # the Cholesky factor of A H⁻¹ Aᵀ
    sizes: Array  # how many are active, and how many rows of ``root`` are up to date


@allocating
def new_programme(edges: int, size: int) -> Programme:
    """Room for so many ``edges`` and ``size`` parameters.

    Parameters
    ----------
    edges, size
        The numbers of edges and of parameters.
    """
    count = edges + 2 * size
    room = min(size, _MOST_ACTIVE) + 1
    return Programme(
        np.zeros(count),
        np.zeros(count),
        np.zeros(count),
        np.zeros(count),
        np.zeros(count),
        np.zeros(count),
        np.zeros(count, np.int64),
        np.zeros(room, np.int64),
        np.empty((room, size)),
        np.empty((room, room)),
        np.zeros(2, np.int64),
    )


@inner
def along(rows: Rows, i: int, vector: Array) -> float:
    """a·vector for constraint ``i``.

    Parameters
    ----------
    rows
        The derivatives of the edges.
    i
        An edge, or past those a bound, as in `Programme`.
    vector
        One entry for each parameter.
    """
    row_start, column, entries = rows
    bound = i - (len(row_start) - 1)
    if bound >= 0:
        return -vector[bound >> 1] if bound & 1 else vector[bound >> 1]
    total = 0.0
    for e in span(row_start, i):
        total += entries[e] * vector[column[e]]
    return total


@inner
def add_row(rows: Rows, i: int, times: float, vector: Array) -> None:
    """Add ``times`` a of constraint ``i`` to ``vector``.

    Parameters
    ----------
    rows
        The derivatives of the edges.
    i
        An edge, or past those a bound, as in `Programme`.
    times
        The factor.
    vector
        One entry for each parameter; it is changed.
    """
    row_start, column, entries = rows
    bound = i - (len(row_start) - 1)
    if bound >= 0:
        vector[bound >> 1] += -times if bound & 1 else times
    else:
        for e in span(row_start, i):
            vector[column[e]] += times * entries[e]


@inner
def most_violated(programme: Programme, rows: Rows, step: Array) -> int:
    """The constraint whose multiplier is most in need of a change, or −1 if ``step`` is optimal.

    Parameters
    ----------
    programme
        The constraints of the step.
    rows
        The derivatives of the edges.
    step
        The step so far.
    """
    worst = 0.0
    found = -1
    for i in range(len(programme.slack)):
        if programme.least[i] == programme.most[i] or programme.is_active[i]:
            continue
        left = programme.slack[i] + along(rows, i, step)
        limit = programme.most[i] if left < 0.0 else programme.least[i]
        violated = programme.multiplier[i] != limit and abs(left) > programme.tolerance[i]
        if violated and abs(left) > worst * programme.scale[i]:
            worst = abs(left) / programme.scale[i]
            found = i
    return found


@allocating
def satisfy(programme: Programme, rows: Rows, new: int, response: Array, step: Array) -> None:
    """Change the multiplier of constraint ``new``, whose H⁻¹a is ``response``, until it is met.

    The active constraints stay met, unless their own multipliers reach the ends of their ranges.
    A constraint that cannot be met is ignored from then on.

    Parameters
    ----------
    programme
        The constraints of the step.
    rows
        The derivatives of the edges.
    new, response
        The constraint, and its H⁻¹a.
    step
        The step so far, which is changed.
    """
    multiplier = programme.multiplier
    active = programme.active
    responses = programme.responses
    sign = 1.0 if programme.slack[new] + along(rows, new, step) < 0.0 else -1.0
    end = programme.most[new] if sign > 0.0 else programme.least[new]
    shares = np.zeros(len(active))
    while True:
        count = programme.sizes[0]
        active[count] = new
        copy(response, responses[count])
        variance = _extend_root(programme, rows)
        copy(programme.root[count], shares[:count])
        _back_substitute(programme.root, shares[:count])
        to_meet = math.inf
        if variance > _DEPENDENT * along(rows, new, response) > 0.0 and count + 1 < len(active):
            to_meet = abs(programme.slack[new] + along(rows, new, step)) / variance
        change = min(to_meet, abs(end - multiplier[new]))
        leaving = -1
        leaves_at = 0.0
        for row in range(count):
            i = active[row]
            rate = -sign * shares[row]
            limit = programme.most[i] if rate > 0.0 else programme.least[i]
            if rate != 0.0 and (limit - multiplier[i]) / rate < change:
                change = max((limit - multiplier[i]) / rate, 0.0)
                leaving = row
                leaves_at = limit
        if not change < math.inf:
            programme.least[new] = multiplier[new]
            programme.most[new] = multiplier[new]
            return
        shares[count] = -1.0
        for row in range(count + 1):
            multiplier[active[row]] -= sign * change * shares[row]
            subtract(sign * change * shares[row], responses[row], step)
        if leaving < 0:
            if change == to_meet:
                programme.is_active[new] = True
                programme.sizes[0] = count + 1
                programme.sizes[1] = count + 1
            else:
                multiplier[new] = end
            return
        multiplier[active[leaving]] = leaves_at
        programme.is_active[active[leaving]] = False
        active[leaving] = active[count - 1]
        copy(responses[count - 1], responses[leaving])
        programme.sizes[0] = count - 1
        programme.sizes[1] = leaving


@inner
def _extend_root(programme: Programme, rows: Rows) -> float:
    """Update the factor up to the constraint being added; return that one's squared pivot."""
    root = programme.root
    pivot = 0.0
    for i in range(programme.sizes[1], programme.sizes[0] + 1):
        for j in range(i + 1):
            pivot = along(rows, programme.active[j], programme.responses[i])
            pivot -= dot(root[i, :j], root[j])
            root[i, j] = pivot / root[j, j] if j < i else math.sqrt(abs(pivot))
    programme.sizes[1] = programme.sizes[0]
    return pivot


@inner
def _back_substitute(root: Array, right: Array) -> None:
    for i in range(len(right) - 1, -1, -1):
        right[i] /= root[i, i]
        subtract(right[i], root[i, :i], right)


@allocating
def refine(programme: Programme, rows: Rows, step: Array) -> None:
    """Put the step back on the active constraints, which a nearly singular H lets it miss.

    Parameters
    ----------
    programme
        The constraints of the step.
    rows
        The derivatives of the edges.
    step
        The step so far, which is changed.
    """
    count = programme.sizes[1]
    root = programme.root
    missed = np.zeros(count)
    for row in range(count):
        i = programme.active[row]
        left = programme.slack[i] + along(rows, i, step)
        missed[row] = (left - dot(root[row, :row], missed)) / root[row, row]
    _back_substitute(root, missed)
    for row in range(count):
        programme.multiplier[programme.active[row]] -= missed[row]
        subtract(missed[row], programme.responses[row], step)
