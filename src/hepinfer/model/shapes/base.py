"""What a shape is."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hepinfer.numerics.arrays import Array

Sloped = tuple[Array, list[Array]]
"""Values of shape (K, N), and their derivatives by each argument that was asked for."""

# Below this many values, a call to NumPy costs more than the arithmetic in it.
_SMALL_BATCH = 2000


class Slot(NamedTuple):
    """An argument of a shape, with its start value and bounds if it is a free parameter."""

    name: str
    start: float = 0.0
    low: float = -math.inf
    high: float = math.inf


class Unit(NamedTuple):
    """An argument is measured in this ``power`` of x, and may be a ``position`` on its axis."""

    power: int
    position: bool = False


class Breaks(NamedTuple):
    """B kinks and jumps, in order: the row of the arguments that each belongs to, its place, and
    the derivatives of that by the arguments that were asked for, (B, wanted)."""

    rows: Array
    places: Array
    slopes: Array


def row_count(arguments: Sequence[Array]) -> int:
    """K, the number of rows of a shape's ``arguments``; 1 if it has none."""
    return max(map(len, arguments), default=1)


def distinct_rows(arguments: Sequence[Array]) -> tuple[Sequence[Array], Array | slice]:
    """(K, 1) ``arguments`` without rows that repeat the one before, and the index to undo that."""
    if row_count(arguments) == 1 or any(each.shape[1] > 1 for each in arguments):
        return arguments, slice(None)
    table = np.hstack(np.broadcast_arrays(*arguments))
    is_new = np.append(True, (table[1:] != table[:-1]).any(axis=1))
    return list(table[is_new].T[:, :, None]), np.cumsum(is_new) - 1


class Shape:
    """A density in one variable.

    Methods take positions ``x`` of shape (1, N) or (K, N), as ``arguments`` one (K, 1) array for
    each of the ``slots``, and the indices of the slots whose derivatives are ``wanted``. Impossible
    arguments give NaN.

    Attributes
    ----------
    normalised
        Whether the density has a normalisation of its own. If not, it is scaled to unit area in
        the channel's range.
    peak
        Whether the first two slots are the position and the width of a peak.
    analytic
        Whether `integrals` is known, so that no quadrature is needed.
    positive
        Whether no arguments can make the density negative.
    linear
        Whether the density or its logarithm is linear in the arguments, so has one best fit.
    written
        Whether a user wrote it, so that nothing is known of the meaning of its arguments.
    broken
        Whether it has kinks or jumps that move with its arguments; see `breaks`.
    can_overflow
        Whether its values can leave the range of doubles although their ratios do not.
    tail_slots
        The slots that are the indices of power-law tails.
    parts
        The shapes that it is composed of. Their slots come before its `own_slots`.
    weight
        The key under which each of those parts gives one of the own slots, such as a fraction.
    knots
        The places of kinks and jumps that no argument moves.
    support
        The interval in which it can be continued beyond the channel's range.
    rugged
        Whether its likelihood has so many minima that start values need trials.
    costly
        Whether each row of arguments takes about a millisecond, so that batches gain nothing.
    """

    slots: tuple[Slot, ...]
    normalised = False
    peak = False
    analytic = False
    positive = False
    linear = False
    written = False
    broken = False
    can_overflow = False
    tail_slots: tuple[int, ...] = ()
    parts: tuple[Shape, ...] = ()
    weight = ""
    knots: Array = np.zeros(0)
    support = (-math.inf, math.inf)
    rugged = False
    costly = False

    @property
    def defaults(self) -> Mapping[str, float]:
        """The values of those own slots that are constants, and not free, if they are left out."""
        return {}

    @functools.cached_property
    def place_slots(self) -> tuple[int, ...]:
        """The slots whose value may be the place of a spike: any that a user wrote, and means."""
        if not self.parts:
            return tuple(range(len(self.slots))) if self.written else (0,) * self.peak
        found: list[int] = []
        first = 0
        for part in self.parts:
            found += [first + slot for slot in part.place_slots]
            first += len(part.slots)
        return tuple(found)

    @property
    def peak_slots(self) -> tuple[tuple[int, int], ...]:
        """The slots of the position and the width of each peak in it or in its parts."""
        found = [(0, 1)] if self.peak and not self.parts else []
        first = 0
        for part in self.parts:
            found += [(first + position, first + width) for position, width in part.peak_slots]
            first += len(part.slots)
        return tuple(found)

    @property
    def own_slots(self) -> tuple[Slot, ...]:
        """The slots that belong to none of its parts."""
        return self.slots[sum(len(part.slots) for part in self.parts) :]

    def values(self, x: Array, arguments: Sequence[Array]) -> Array:
        """The density. A shape defines either this or `density`."""
        return self.density(x, arguments, ())[0]

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        """The density and its derivatives."""
        return self.differences(lambda at: self.values(x, at), arguments, wanted)

    def scaled(
        self,
        x: Array,
        arguments: Sequence[Array],
        wanted: Sequence[int],
        scale: Array | None = None,
    ) -> tuple[Sloped, Array]:
        """`density` divided by exp(scale), and that (1 or K, 1) scale.

        A shape that could overflow chooses the scale anew at each call, and so does its `density`.
        To compare the values of two calls, give the second the ``scale`` of the first.
        """
        return self.density(x, arguments, wanted), np.zeros((1, 1))

    def breaks(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Breaks:
        """Where a ``broken`` shape has kinks and jumps, as far as the ``edges`` separate them."""
        raise NotImplementedError

    def joints(self, arguments: Sequence[Array]) -> list[Array]:
        """The (K, 1) places where its form changes, although it has neither a kink nor a jump."""
        return []

    def surely_positive(self, arguments: Sequence[Array]) -> Array | bool:
        """At which of K rows of ``arguments`` it is known to be nowhere negative."""
        return self.positive

    def without_errors(
        self, values: Array, errors: Array, span: tuple[float, float], events: Array
    ) -> tuple[tuple[int, ...], str]:
        """The slots whose errors cannot be read from the curvature of ln L, and why.

        Parameters
        ----------
        values, errors
            The fitted value of each slot and that error, which is 0 if it is held.
        span, events
            The channel's range, and its single events; none if it is binned.
        """
        return (), ""

    def continue_to(self, low: float, high: float) -> None:
        """Prepare to be evaluated from ``low`` to ``high``, beyond the channel's range."""
        for part in self.parts:
            part.continue_to(low, high)

    def units(self) -> dict[str, Unit]:
        """The unit of each slot, by name, as far as that is known."""
        return {}

    def count_in_range(self) -> None:
        """Let the yield be the events in the channel's range, also for a peak."""
        self.normalised = False

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        """The integrals between the ``edges`` of an ``analytic`` shape."""
        raise NotImplementedError

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        """`areas` between the ``edges``, and their derivatives."""
        together = bool(wanted) and len(arguments[0]) * len(edges) < _SMALL_BATCH
        return self.differences(lambda at: self.areas(edges, at), arguments, wanted, together)

    def step(self, slot: int, arguments: Sequence[Array]) -> Array:
        """The step of a finite difference in one ``slot``."""
        if self.peak and slot == 0:
            return 2e-5 * arguments[1]
        return 1e-6 * np.maximum(np.abs(arguments[slot]), 1e-3)

    def differences(
        self,
        function: Callable[[Sequence[Array]], Array],
        arguments: Sequence[Array],
        wanted: Sequence[int],
        together: bool = False,
    ) -> Sloped:
        """A ``function`` of the arguments with its central differences, one-sided at a bound.

        If ``together``, the function is called once, with the rows of all steps.
        """
        points = [arguments]
        lengths = []
        for slot in wanted:
            step = self.step(slot, arguments)
            ends = np.maximum(arguments[slot] - step, self.slots[slot].low), arguments[slot] + step
            points += [[*arguments[:slot], end, *arguments[slot + 1 :]] for end in ends]
            lengths.append(ends[1] - ends[0])
        if together:
            stacked = function([np.concatenate(column) for column in zip(*points, strict=True)])
            found = list(stacked.reshape(len(points), len(arguments[0]), -1))
        else:
            found = [function(point) for point in points]
        sides = zip(found[1::2], found[2::2], lengths, strict=True)
        return found[0], [(above - below) / length for below, above, length in sides]
