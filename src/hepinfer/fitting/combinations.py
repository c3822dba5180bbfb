"""The best of very many combinations of functions, without a fit of each.

With the parameters that they share held, the channels are independent. So one fit tries a new
function in every channel at once, and leaves each function's −ln L as a parabola in the shared
parameters. Any combination's minimum then costs one linear solve. A beam search ranks them, the
best get real fits, and this is repeated from any new best fit.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.fitting.envelope import Envelope
    from hepinfer.fitting.minimise import Minima

# The search ends when the neighbours of so many best combinations have all been ranked.
BEAM_WIDTH = 4
# Channels may gain only by changing together. Such a group is found by going these multiples of
# the way that one change moves the shared parameters, and letting every channel choose there.
REACHES = (1.0, 2.0, 4.0, 8.0, -2.0, -4.0)
# In −ln L: the parabolas may be this far off, so combinations this near the best are fitted.
MARGIN = 0.5
# Each round lowers −ln L, and the second seldom does.
MAX_ROUNDS = 6
# Added to the diagonal, as a share of it, so that a flat direction takes no step.
RIDGE = 1e-10
# A parameter on a bound gets this many times its curvature, which holds it there.
PINNED = 1e12


class ChoiceBlock(NamedTuple):
    """Terms that indices tie together: both their positions, and all the indices' ``values``."""

    terms: list[int]
    columns: list[int]
    values: Array
    private: Array


class Parabolas(NamedTuple):
    """−ln L in the shared parameters, by (block, function). The last block is all other terms."""

    value: Array
    slope: Array
    matrix: Array


def best_combinations(envelope: Envelope) -> Minima:
    """For each data set, the best fit with any functions.

    Parameters
    ----------
    envelope
        The fits that are wanted.
    """
    model = envelope.model
    blocks, shared = _blocks(envelope)
    rows = np.arange(len(envelope.starts))
    best = envelope.at(envelope.starts, rows)
    for _ in range(MAX_ROUNDS):
        layers, parabolas = _layers(envelope, blocks, shared, best.x[rows], rows)
        starts = []
        owners = []
        for k, row in enumerate(rows):
            x = best.x[row]
            room = (model.low[shared] - x[shared], model.high[shared] - x[shared])
            own = Parabolas(*(each[k] for each in parabolas))
            for combination in _ranked(own, room):
                point = x.copy()
                for block, j in zip(blocks, combination, strict=False):
                    columns = [*block.columns, *block.private]
                    point[columns] = layers[j, k, columns]
                if (point != x)[envelope.open_columns].any():
                    starts.append(point)
                    owners.append(row)
        if not starts:
            break
        before = best.merit
        tried = best.joined(envelope.at(np.array(starts), np.array(owners)))
        everyone = np.append(np.arange(len(before)), owners)
        order = np.lexsort((tried.merit, everyone))
        best = tried.take(order[np.unique(everyone[order], return_index=True)[1]])
        rows = np.flatnonzero(best.merit < before)
        if not len(rows):
            break
    return best


def _blocks(envelope: Envelope) -> tuple[list[ChoiceBlock], Array]:
    """The independent blocks, and the positions of the free parameters that none owns."""
    model = envelope.model
    groups: list[tuple[list[int], set[int]]] = []
    for position, columns in enumerate(model.columns):
        terms = [position]
        indices = set(envelope.open_columns).intersection(columns.tolist())
        for group in [group for group in groups if group[1] & indices]:
            groups.remove(group)
            terms += group[0]
            indices |= group[1]
        if indices:
            groups.append((terms, indices))
    moving = model.free.copy()
    moving[[model.index(name) for name in (*envelope.held, *model.discrete)]] = False
    shared = moving.copy()
    blocks = []
    for terms, indices in groups:
        private = np.zeros_like(moving)
        private[np.concatenate([model.columns[t] for t in terms])] = True
        for position in set(range(len(model.terms))) - set(terms):
            private[model.columns[position]] = False
        private[model.auxiliary.arrays.parameter] = False
        shared &= ~private
        values = itertools.product(*(range(len(model.parameters[i].choices)) for i in indices))
        blocks.append(
            ChoiceBlock(
                terms, list(indices), np.array(list(values)), np.flatnonzero(private & moving)
            )
        )
    return blocks, np.flatnonzero(shared)


def _layers(
    envelope: Envelope, blocks: list[ChoiceBlock], shared: Array, x: Array, rows: Array
) -> tuple[Array, Parabolas]:
    """The fits with each block's j-th function, (j, K, P), and the parabolas of the K data sets."""
    model = envelope.model
    data = model.observed if envelope.data is None else envelope.data.take(rows)
    depth = max(len(block.values) for block in blocks)
    shape = (len(x), len(blocks) + 1, depth)
    size = len(shared)
    found = Parabolas(
        np.full(shape, np.inf), np.zeros((*shape, size)), np.zeros((*shape, size, size))
    )
    layers = np.tile(x, (depth, 1, 1))
    for j in range(depth):
        for block in blocks:
            layers[j][:, block.columns] = block.values[min(j, len(block.values) - 1)]
        layers[j] = envelope.at(layers[j], rows, tuple(model.names[i] for i in shared)).x
        for b, block in enumerate(blocks):
            if j < len(block.values):
                value, slope, matrix = _profiled(envelope, block, shared, layers[j], rows)
                pairs = zip(block.columns, block.values[j], strict=True)
                value += sum(model.penalties[model.names[i]][k] for i, k in pairs)
                usable = np.isfinite(value + slope.sum(axis=1) + matrix.sum(axis=(1, 2)))
                for whole, part in zip(found, (value, slope, matrix), strict=True):
                    whole[usable, b, j] = part[usable]
    others = set(range(len(model.terms))).difference(*(block.terms for block in blocks))
    rest = ChoiceBlock(sorted(others), [], np.zeros(0), np.zeros(0, dtype=int))
    _, slope, matrix = _profiled(envelope, rest, shared, x, rows)
    _, pull, diagonal = model.auxiliary.derivatives(x, data.auxiliary)
    found.value[:, -1, 0] = 0.0
    found.slope[:, -1, 0] = np.nan_to_num(slope - pull[:, shared])
    found.matrix[:, -1, 0] = np.nan_to_num(matrix + diagonal[:, shared, None] * np.eye(size))
    return layers, found


def _profiled(
    envelope: Envelope, block: ChoiceBlock, shared: Array, x: Array, rows: Array
) -> tuple[Array, Array, Array]:
    """A block's −ln L, and its derivatives by the shared parameters as its own follow them."""
    model = envelope.model
    data = model.observed if envelope.data is None else envelope.data.take(rows)
    kept = np.append(shared, block.private)
    value = np.zeros(len(x))
    slope = np.zeros((len(x), len(kept)))
    matrix = np.zeros((len(x), len(kept), len(kept)))
    for t in block.terms:
        found = model.terms[t].curvature(x[:, model.columns[t]], data.parts[t])
        _, to, own = np.intersect1d(kept, model.columns[t], return_indices=True)
        value -= found[0]
        slope[:, to] -= found[1][:, own]
        matrix[:, to[:, None], to] += found[2][:, own[:, None], own]
    size = len(shared)
    at_bound = ((x <= model.low) | (x >= model.high))[:, block.private]
    matrix = np.nan_to_num(matrix)
    cross = matrix[:, size:, :size]
    following = np.linalg.solve(_stiffened(matrix[:, size:, size:], at_bound), cross)
    return value, slope[:, :size], matrix[:, :size, :size] - cross.swapaxes(1, 2) @ following


def _stiffened(matrix: Array, pinned: Array) -> Array:
    """Curvatures that can be inverted, and in which the ``pinned`` parameters cannot move."""
    diagonal = np.diagonal(matrix, axis1=1, axis2=2)
    extra = np.where(diagonal > 0, diagonal * np.where(pinned, PINNED, RIDGE), 1.0)
    return matrix + extra[:, :, None] * np.eye(matrix.shape[1])


def _summed(table: Array, combinations: Array) -> Array:
    """For each combination, the sum over blocks of its functions' entries in a ``table``."""
    total = table[0, combinations[:, 0]]
    for own, picked in zip(table[1:], combinations.T[1:], strict=True):
        total += own[picked]
    return total


def _minima(
    parabolas: Parabolas, combinations: Array, room: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Each combination's least −ln L within the ``room`` to the bounds, and the step to it."""
    value, slope, matrix = (_summed(each, combinations) for each in parabolas)
    step = np.zeros_like(slope)
    pinned = np.zeros(step.shape, dtype=bool)
    for _ in range(2):  # the second step is along any bound that the first has met
        downhill = -slope[:, :, None] - matrix @ step[:, :, None]
        wanted = step + np.linalg.solve(_stiffened(matrix, pinned), downhill)[:, :, 0]
        step = np.clip(wanted, *room)
        pinned = step != wanted
        if not pinned.any():
            break
    return value + (step * (slope + (matrix @ step[:, :, None])[:, :, 0] / 2)).sum(axis=1), step


def _preferred(parabolas: Parabolas, steps: Array) -> Array:
    """The function that each block prefers after each step."""
    rise = (parabolas.slope[:, :, None] + steps @ parabolas.matrix / 2) * steps
    return (parabolas.value[:, :, None] + rise.sum(axis=3)).argmin(axis=1).T


def _ranked(parabolas: Parabolas, room: tuple[Array, Array]) -> list[tuple[int, ...]]:
    """The combinations that deserve a fit, best first."""
    levels: dict[tuple[int, ...], float] = {}

    def rank(combinations: Array) -> Array:
        distinct = np.unique(combinations, axis=0)
        values, steps = _minima(parabolas, distinct, room)
        levels.update(zip(map(tuple, distinct.tolist()), values.tolist(), strict=True))
        return steps

    changes = np.argwhere(np.isfinite(parabolas.value))
    expanded = set()
    beam = [tuple(parabolas.value.argmin(axis=1).tolist())]
    while waiting := [each for each in beam if each not in expanded]:
        expanded.add(waiting[0])
        centre = rank(np.array(waiting[:1]))
        neighbours = np.tile(waiting[0], (len(changes), 1))
        neighbours[np.arange(len(changes)), changes[:, 0]] = changes[:, 1]
        moves = rank(neighbours) - centre
        steps = np.clip(np.vstack([centre + reach * moves for reach in REACHES]), *room)
        rank(_preferred(parabolas, rank(_preferred(parabolas, steps))))
        beam = sorted(levels, key=levels.__getitem__)[:BEAM_WIDTH]
    return [each for each in beam if levels[each] < levels[beam[0]] + MARGIN]
