"""The sum of a channel's samples, and the compiled loops that take its derivatives."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.model.densities import counts_batch, events_batch
from hepinfer.numerics.arrays import Array, doubles
from hepinfer.numerics.compiled import allocating, inner, kernel

# Products of slopes are summed over so many cells at a time, which stay in the fastest cache.
_BLOCK = 256
# The inverse of a rate below this could overflow in a product.
_LEAST_RATE = 1e-200


class PredictedEvents(NamedTuple):
    """The events in N cells at K points, with the chain rule for their derivatives.

    The derivatives are left in factors, since a gradient needs only their sums over cells.

    Attributes
    ----------
    sizes
        Each sample's events are its size times its row of `shapes`; shape (samples, K, 1).
    cells
        The samples' shapes, and then their derivatives by their arguments; shape (rows, K, N).
    links, factors
        Link l adds ``factors[:, l]`` × ``cells[links[l, 1]]`` to the slopes by parameter
        ``links[l, 0]``.
    totals
        The events in the whole range, and then their derivative by each parameter; (K, 1 + p).
    """

    sizes: Array
    cells: Array
    links: Array
    factors: Array
    totals: Array

    @property
    def shapes(self) -> Array:
        """The shape of each sample, (samples, K, N)."""
        return self.cells[: len(self.sizes)]

    @property
    def total(self) -> Array:
        """The events in the whole range, (K, 1)."""
        return self.totals[:, :1]

    def events(self) -> Array:
        """The sum of the samples, (K, N)."""
        return _events(self.sizes, self.cells)

    def slopes(self) -> Array:
        """The derivatives of `events`, (K, p, N)."""
        return _slopes(*self)

    def weighted_slopes(self, weights: Array) -> Array:
        """The sum of `slopes` over cells with (K, N) ``weights``, (K, p, 1)."""
        return _weighted_slopes(*self, doubles(weights))[:, :, None]

    def total_slopes(self) -> Array:
        """The derivatives of ``total``, (K, p, 1)."""
        return self.totals[:, 1:, None]

    def add_event_sums(self, weights: Array, order: int, sums: tuple[Array, Array, Array]) -> None:
        """Add Σ w ln f over the cells to a value, a gradient and a curvature.

        Parameters
        ----------
        weights
            The events in each cell, (1 or K, N).
        order, sums
            The highest derivative that is wanted, and the three arrays to add to.
        """
        _add_event_sums(*self, weights, order, *sums)

    def subtract_total(self, order: int, sums: tuple[Array, Array, Array]) -> bool:
        """Complete an extended likelihood, and say whether any sample has a negative size.

        Parameters
        ----------
        order, sums
            As for `add_event_sums`.
        """
        return _subtract_total(self.sizes, self.totals, order, *sums)

    def add_count_sums(
        self, counts: Array, shaping: Array, order: int, sums: tuple[Array, Array, Array]
    ) -> None:
        """Add the Poisson likelihood of the cells to a value, a gradient and a curvature.

        Parameters
        ----------
        counts
            The events in each cell, (1 or K, N).
        shaping
            The positions of the parameters on which shapes depend.
        order, sums
            As for `add_event_sums`.
        """
        _add_count_sums(*self, counts, shaping, order, *sums)


@kernel
def _events(sizes: Array, cells: Array) -> Array:
    found = np.empty(cells.shape[1:])
    for k in range(len(found)):
        for i in range(found.shape[1]):
            found[k, i] = sizes[0, k, 0] * cells[0, k, i]
        for sample in range(1, len(sizes)):
            _add_multiple(found[k], sizes[sample, k, 0], cells[sample, k])
    return found


@kernel
def _slopes(sizes: Array, cells: Array, links: Array, factors: Array, totals: Array) -> Array:
    found = np.empty((len(totals), totals.shape[1] - 1, cells.shape[2]))
    for k in range(len(found)):
        _fill_slopes(cells, links, factors[k], k, 0, found[k])
    return found


@kernel
def _weighted_slopes(
    sizes: Array, cells: Array, links: Array, factors: Array, totals: Array, weights: Array
) -> Array:
    found = np.zeros((len(totals), totals.shape[1] - 1))
    for k in range(len(found)):
        _add_gradient(cells, links, factors[k], k, weights[k], 1.0, found[k])
    return found


@kernel
def _add_event_sums(
    sizes: Array,
    cells: Array,
    links: Array,
    factors: Array,
    totals: Array,
    weights: Array,
    order: int,
    value: Array,
    gradient: Array,
    matrix: Array,
) -> None:
    heights = _events(sizes, cells)
    logs, ratios = events_batch(weights, heights)
    size = heights.shape[1]
    slopes = np.empty((matrix.shape[1], _BLOCK))
    room = np.empty((len(slopes), _BLOCK))
    roots = np.empty(_BLOCK)
    every = np.arange(len(slopes))
    for k in range(len(heights)):
        value[k] += logs[k]
        if order:
            _add_gradient(cells, links, factors[k], k, ratios[k], 1.0, gradient[k])
        for first in range(0, size if order == 2 else 0, _BLOCK):
            ratio = ratios[k, first : first + _BLOCK]
            height = heights[k, first : first + _BLOCK]
            weight = weights[k % len(weights), first : first + _BLOCK]
            for i in range(len(ratio)):
                roots[i] = math.sqrt(weight[i]) / height[i] if ratio[i] > 0.0 else 0.0
            _fill_slopes(cells, links, factors[k], k, first, slopes)
            _add_products(slopes, every, roots[: len(ratio)], room, matrix[k])


@kernel
def _subtract_total(
    sizes: Array, totals: Array, order: int, value: Array, gradient: Array, matrix: Array
) -> bool:
    has_negative = False
    for k in range(len(totals)):
        total = totals[k, 0]
        slopes = totals[k, 1:]
        is_possible = total >= 0.0 and abs(value[k]) < math.inf
        value[k] = value[k] - total if is_possible else -math.inf
        if order:
            _add_multiple(gradient[k], -1.0, slopes)
        # A yield that no event informs still needs a step of finite length.
        spur = 1e-3 / (abs(total) + 0.01)
        for p in range(matrix.shape[1]):
            _add_multiple(matrix[k, p], spur * slopes[p], slopes)
        for sample in range(len(sizes)):
            has_negative |= sizes[sample, k, 0] < 0.0
    return has_negative


@kernel
def _add_count_sums(
    sizes: Array,
    cells: Array,
    links: Array,
    factors: Array,
    totals: Array,
    counts: Array,
    shaping: Array,
    order: int,
    value: Array,
    gradient: Array,
    matrix: Array,
) -> None:
    rates = _events(sizes, cells)
    deviances, residuals, weights = counts_batch(counts, rates)
    slopes = np.empty((matrix.shape[1], _BLOCK))
    room = np.empty((len(slopes), _BLOCK))
    roots = np.empty(_BLOCK)
    every = np.arange(len(slopes))
    for k in range(len(rates)):
        value[k] -= deviances[k]
        if order:
            _add_gradient(cells, links, factors[k], k, residuals[k], -1.0, gradient[k])
        for first in range(0, rates.shape[1] if order == 2 else 0, _BLOCK):
            rate = rates[k, first : first + _BLOCK]
            weight = weights[k, first : first + _BLOCK]
            own = roots[: len(rate)]
            for i in range(len(rate)):
                own[i] = math.sqrt(abs(weight[i]))
            _fill_slopes(cells, links, factors[k], k, first, slopes)
            _add_products(slopes, every, own, room, matrix[k])
            # A shape centred on its few events has no slope in their bins, so they give it no
            # curvature. The information expected of the other bins stands in for that.
            for i in range(len(rate)):
                missing = 1.0 / rate[i] - weight[i]
                own[i] = math.sqrt(missing) if (rate[i] > _LEAST_RATE) & (missing > 0.0) else 0.0
            _add_products(slopes, shaping, own, room, matrix[k])


@inner
def _add_multiple(target: Array, factor: float, source: Array) -> None:
    for i in range(len(source)):
        target[i] += factor * source[i]


@allocating
def _add_gradient(
    cells: Array, links: Array, factors: Array, k: int, weights: Array, sign: float, gradient: Array
) -> None:
    sums = np.empty(len(cells))
    for row in range(len(cells)):
        total = 0.0
        for i in range(len(weights)):
            total += cells[row, k, i] * weights[i]
        sums[row] = sign * total
    for link in range(len(links)):
        gradient[links[link, 0]] += factors[link] * sums[links[link, 1]]


@inner
def _fill_slopes(
    cells: Array, links: Array, factors: Array, k: int, first: int, slopes: Array
) -> None:
    """The slopes at point ``k`` in the cells from ``first`` on, as far as they have room."""
    for p in range(len(slopes)):
        for i in range(slopes.shape[1]):
            slopes[p, i] = 0.0
    for link in range(len(links)):
        source = cells[links[link, 1], k, first : first + slopes.shape[1]]
        _add_multiple(slopes[links[link, 0]], factors[link], source)


@inner
def _add_products(slopes: Array, chosen: Array, roots: Array, room: Array, matrix: Array) -> None:
    """Add Σ (root × slope)(root × slope)ᵀ over the cells, for the ``chosen`` parameters."""
    for a in range(len(chosen)):
        p = chosen[a]
        for i in range(len(roots)):
            room[a, i] = roots[i] * slopes[p, i]
        for b in range(a + 1):
            q = chosen[b]
            total = 0.0
            for i in range(len(roots)):
                total += room[a, i] * room[b, i]
            matrix[p, q] += total
            if p != q:
                matrix[q, p] += total
