"""The density of a channel of several observables at any places, and where it is lowest."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from hepinfer.model.edges import Edges, walls
from hepinfer.model.shapes.base import Sloped
from hepinfer.model.shapes.likelihood import PIECE, pieces
from hepinfer.model.shapes.multivariate.areas import Columns
from hepinfer.model.shapes.multivariate.base import MultivariateTerm, cells_of
from hepinfer.model.shapes.multivariate.factors import DensityFactor, windows_of
from hepinfer.model.shapes.multivariate.panels import split
from hepinfer.model.shapes.prediction import PredictedEvents
from hepinfer.numerics.arrays import Array, doubles

# The grid is cut into so many stretches, and the lowest density in each is a wall.
_STRETCHES = 16
# Each step halves the distance to a minimum, so a dip's depth is found to 10⁻⁴ of the grid's error.
_DESCENT_STEPS = 7
# A density that only touches 0 may round to this many events below it, over the whole range.
_ROUNDING = 1e-12
# The density is checked at the events with these quantiles of each conditional column.
_CHECKED_QUANTILES = np.array([0.0, 0.1, 0.5, 0.9, 1.0])

Heights = Callable[[Array, Columns], Array]
"""For K points and some places: the (K, N) values of a function."""

Sums = tuple[Array, Array, Array]
"""ln L, its gradient and its curvature at K points."""


class Block(NamedTuple):
    """Some rows of 1 or K data sets, with the density of each factor that has no parameters."""

    columns: Columns
    weights: Array
    constants: Mapping[DensityFactor, Sloped]
    is_signed: bool

    def add_sums(self, predicted: PredictedEvents, order: int, sums: Sums) -> None:
        """Add Σ w ln f, as ``predicted``, and its derivatives up to an ``order`` to ``sums``."""
        if self.is_signed:
            self.add_signed_sums(predicted, order, sums)
        else:
            predicted.add_event_sums(self.weights, order, sums)

    def add_signed_sums(self, predicted: PredictedEvents, order: int, sums: Sums) -> Array:
        """`add_sums` for weights of either sign. It returns ln f at each row."""
        value, gradient, matrix = sums
        weights = self.weights
        heights = predicted.events()
        np.copyto(heights, 1.0, where=weights == 0)
        logs = np.log(heights)
        value += (logs[:, None] @ weights[:, :, None])[:, 0, 0]
        if order:
            ratios = weights / heights
            gradient += predicted.weighted_slopes(ratios)[:, :, 0]
        if order == 2:
            scores = predicted.slopes()
            scores /= heights[:, None]
            matrix += (scores * weights[:, None]) @ scores.swapaxes(1, 2)
        return logs


class EventDensity(MultivariateTerm):
    """The part of an unbinned likelihood that needs no data."""

    def columns_of(self, rows: Array) -> Columns:
        """The columns of (1 or K, N, observables + 1) ``rows``."""
        pairs = enumerate(self.observables)
        return {each.name: np.ascontiguousarray(rows[:, :, i]) for i, each in pairs}

    def rows_of(self, columns: Columns, weights: Array) -> Array:
        """The (K, N, observables + 1) data sets of some ``columns`` and their ``weights``."""
        arrays = np.broadcast_arrays(*(columns[each.name] for each in self.observables), weights)
        return np.stack(arrays, axis=-1).reshape(len(arrays[0]), -1, len(arrays))

    def blocks_of(self, rows: Array) -> Iterator[Block]:
        """(1 or K, N, observables + 1) ``rows`` in equal blocks that stay in the cache."""
        for part in np.array_split(rows, max(1, round(rows.shape[1] / PIECE)), axis=1):
            columns = self.columns_of(part)
            weights = doubles(part[:, :, -1])
            fixed = (factor for factor in self.factors if not factor.names)
            constants = {factor: factor.density({}, columns, len(rows), False) for factor in fixed}
            yield Block(columns, weights, constants, bool(weights.min() < 0))

    def predict(
        self,
        x: Array,
        columns: Columns,
        sloped: bool = False,
        known: Mapping[DensityFactor, Sloped] | None = None,
    ) -> PredictedEvents:
        """Events per unit of the variables.

        Parameters
        ----------
        x, columns
            K points, and the places. A grid of places is unrolled.
        sloped
            Whether derivatives are wanted.
        known
            The factors that were already evaluated at these places.
        """
        values = self.values_at(x)
        count = len(x)
        size = (count, *np.broadcast_shapes(*(each.shape[1:] for each in columns.values())))
        found = dict(known or {})
        for factor in self.factors:
            if factor not in found:
                found[factor] = factor.density(values, columns, count, sloped)
        one = np.ones((count, 1))
        zero = np.zeros((count, 1))

        def unrolled(array: Array) -> Array:
            whole = array if array.shape == size else np.broadcast_to(array, size)
            return whole.reshape(count, -1)

        def portion(i: int, _: Sequence[Array], wanted: Sequence[int]) -> tuple[Sloped, Sloped]:
            heights, slopes = self.shapes[i].product([found[f] for f in self.shapes[i].factors])
            return (unrolled(heights), list(map(unrolled, slopes))), (one, [zero] * len(wanted))

        def spread(rates: Array) -> Array:
            cells = cells_of([columns[each.name] for each in self.variables], self.template_edges)
            owners = unrolled(cells)[:, None]
            return np.take_along_axis(rates, owners, axis=2) / self._template_volumes[owners]

        return self.mixture.predict(x, portion, spread, sloped)

    @property
    def template_edges(self) -> list[Array]:
        """The bins of the templates along each variable."""
        return [cast(Array, each.template_bins) for each in self.variables]

    @functools.cached_property
    def _template_volumes(self) -> Array:
        return functools.reduce(np.multiply.outer, map(np.diff, self.template_edges)).ravel()

    @functools.cached_property
    def checked_grid(self) -> Columns:
        """Where to look for the density's minima: the edges and middles of the panels."""
        pairs = zip(self.variables, self.panels, strict=True)
        places = [np.unique(windows_of(each).nearest(split(edges, 2))) for each, edges in pairs]
        conditions = self.known_conditions()[:, :-1]
        ranks = np.round(_CHECKED_QUANTILES * (len(conditions) - 1)).astype(int)
        chosen = np.argsort(conditions, axis=0)[ranks].ravel() if self.conditional else []
        return self.grid(places, conditions[np.unique(chosen).astype(int)])

    @property
    def _volume(self) -> float:
        return math.prod(windows_of(each).length for each in self.variables)

    def is_negative(self, x: Array, sizes: Array) -> Array:
        """At which of K points ``x`` the density is negative anywhere in the range.

        ``sizes`` are those of the samples there, (samples, K, 1).
        """
        doubtful = (sizes.min(axis=0)[:, 0] < 0) | bool(self.spectrum.templates)
        # Positive factors make a positive sum, and looking at them needs no integrals.
        for factor in self.factors:
            if not (factor.shape.positive or doubtful.all()):
                lowest = self._lowest(x, functools.partial(self._signed_heights, factor))[1]
                doubtful |= (lowest < 0).any(axis=1)
        if doubtful.any():
            lowest = self._lowest(x[doubtful], self._density)[1]
            doubtful[doubtful] = np.fmin.reduce(lowest, axis=1) * self._volume < -_ROUNDING
        return np.asarray(doubtful)

    def _density(self, x: Array, columns: Columns) -> Array:
        return self.predict(x, columns).events()

    def _signed_heights(self, factor: DensityFactor, x: Array, columns: Columns) -> Array:
        extent = np.broadcast_shapes(*(each.shape[1:] for each in columns.values()))
        heights = factor.unnormalised(self.values_at(x), columns, len(x))
        return np.broadcast_to(heights, (len(x), *extent)).reshape(len(x), -1)

    def _lowest(self, x: Array, function: Heights) -> tuple[Columns, Array]:
        """The places at which a function is lowest in each stretch, and its values there."""
        grid = self.checked_grid
        heights = _in_pieces(function, x, grid)
        stretches = np.array_split(np.arange(heights.shape[1]), _STRETCHES)
        lowest = np.column_stack([part[heights[:, part].argmin(axis=1)] for part in stretches])
        spread = np.broadcast_arrays(*grid.values())
        places = {name: each.flat[lowest] for name, each in zip(grid, spread, strict=True)}
        moves = np.array(list(itertools.product((0, -1, 1), repeat=len(self.variables)))).T
        steps = []
        for each, edges in zip(self.variables, self.panels, strict=True):
            steps.append(np.diff(edges)[cells_of([places[each.name]], [edges])] / 2)
        for turn in range(1, _DESCENT_STEPS + 1):
            tried = {name: column[:, :, None] for name, column in places.items()}
            for each, step, move in zip(self.variables, steps, moves, strict=True):
                moved = tried[each.name] + step[:, :, None] * move / 2**turn
                tried[each.name] = windows_of(each).nearest(moved)
            heights = _in_pieces(function, x, tried).reshape(*lowest.shape, -1)
            best = heights.argmin(axis=2)[:, :, None]
            for each in self.variables:
                places[each.name] = np.take_along_axis(tried[each.name], best, 2)[:, :, 0]
        return places, heights.min(axis=2)

    @np.errstate(all="ignore")
    def linearised_edges(self, x: Array, data: Array) -> Edges:
        # A minimum moves with the parameters, but that changes its height only at second order.
        found = self.predict(x, self._lowest(x, self._density)[0], sloped=True)
        gap = self._volume * found.events()
        gap[(gap < 0) & (gap >= -_ROUNDING)] = 0.0
        return walls(gap, self._volume * found.slopes().swapaxes(1, 2))

    def with_barrier(self, data: Array, strength: float) -> Array:
        extra = self.rows_of(self.checked_grid, np.array(strength))[0]
        return np.concatenate([data, np.broadcast_to(extra, (len(data), *extra.shape))], axis=1)


def _in_pieces(function: Heights, x: Array, columns: Columns) -> Array:
    """The values of a function, and infinity where it has none."""
    size = math.prod(np.broadcast_shapes(*(each.shape[1:] for each in columns.values())))
    found = []
    for rows, _ in pieces(x, x, size):
        own = {name: each[rows] if len(each) > 1 else each for name, each in columns.items()}
        found.append(function(x[rows], own))
    return np.nan_to_num(np.concatenate(found), nan=np.inf)
