"""Shapes that are made of other shapes of the same variable: sums and products."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.shapes.base import Breaks, Shape, Sloped, Slot, Unit
from hepinfer.model.shapes.integrals import unplanned_areas
from hepinfer.model.specification.shapes import Interval
from hepinfer.numerics.arrays import Array


class Share(NamedTuple):
    """One part of a composite with its own arguments.

    ``wanted`` are the part's slots whose derivatives were asked for, and ``outputs`` their places
    among those of the composite.
    """

    shape: Shape
    arguments: Sequence[Array]
    wanted: list[int]
    outputs: list[int]


class Composite(Shape):
    """A shape whose slots are those of its ``parts``, one after the other, and then its own."""

    def __init__(self, parts: Sequence[Shape], own_slots: Sequence[Slot] = ()) -> None:
        self.parts = tuple(parts)
        inherited = [
            slot._replace(name=f"{i}.{slot.name}")
            for i, part in enumerate(parts)
            for slot in part.slots
        ]
        self.slots = (*inherited, *own_slots)
        self._starts = list(itertools.accumulate((len(part.slots) for part in parts), initial=0))
        self.first_own = self._starts[-1]
        self.written = any(part.written for part in parts)
        self.broken = any(part.broken for part in parts)
        self.rugged = any(part.rugged for part in parts)
        self.costly = any(part.costly for part in parts)
        self.knots = np.unique(np.concatenate([part.knots for part in parts]))
        lows, highs = zip(*(part.support for part in parts), strict=True)
        self.support = (max(lows), min(highs))

    def shares(self, arguments: Sequence[Array], wanted: Sequence[int]) -> Iterator[Share]:
        """Each part with its share of the ``arguments`` and of the slots that are ``wanted``."""
        for part, (first, last) in zip(self.parts, itertools.pairwise(self._starts), strict=True):
            outputs = [j for j, slot in enumerate(wanted) if first <= slot < last]
            yield Share(part, arguments[first:last], [wanted[j] - first for j in outputs], outputs)

    def units(self) -> dict[str, Unit]:
        found = {
            f"{i}.{name}": unit
            for i, part in enumerate(self.parts)
            for name, unit in part.units().items()
        }
        for position, width in self.peak_slots:
            found[self.slots[position].name] = Unit(1, position=True)
            found[self.slots[width].name] = Unit(1)
        return found

    def joints(self, arguments: Sequence[Array]) -> list[Array]:
        shares = self.shares(arguments, ())
        return [joint for share in shares for joint in share.shape.joints(share.arguments)]

    def surely_positive(self, arguments: Sequence[Array]) -> Array | bool:
        if self.positive:
            return True
        each = (s.shape.surely_positive(s.arguments) for s in self.shares(arguments, ()))
        return functools.reduce(np.logical_and, each)

    def without_errors(
        self, values: Array, errors: Array, span: Interval, events: Array
    ) -> tuple[tuple[int, ...], str]:
        for part, (first, last) in zip(self.parts, itertools.pairwise(self._starts), strict=True):
            own_events = events if self.broken else events[:0]  # a smeared endpoint is regular
            slots, reason = part.without_errors(
                values[first:last], errors[first:last], span, own_events
            )
            if slots:
                return tuple(first + slot for slot in slots), reason
        return (), ""

    def breaks(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Breaks:
        found = []
        for share in self.shares(arguments, wanted):
            if share.shape.broken:
                own = share.shape.breaks(edges, share.arguments, share.wanted)
                slopes = np.zeros((len(own.rows), len(wanted)))
                slopes[:, share.outputs] = own.slopes
                found.append(own._replace(slopes=slopes))
        rows, places, slopes = (np.concatenate(each) for each in zip(*found, strict=True))
        order = np.lexsort((places, rows))
        return Breaks(rows[order], places[order], slopes[order])


def _require_several(parts: Sequence[Shape], what: str) -> None:
    if len(parts) < 2:
        raise InputError(f"{what} needs at least two 'parts'. Add one, or give the shape itself.")


class Product(Composite):
    """The product of its parts at each x, such as a decay times an efficiency."""

    def __init__(self, parts: Sequence[Shape]) -> None:
        _require_several(parts, "A product")
        super().__init__(parts)
        self.positive = all(part.positive for part in parts)
        self.peak = parts[0].peak
        self.linear = not self.slots

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        return self.scaled(x, arguments, wanted)[0]

    def scaled(
        self,
        x: Array,
        arguments: Sequence[Array],
        wanted: Sequence[int],
        scale: Array | None = None,
    ) -> tuple[Sloped, Array]:
        shares = list(self.shares(arguments, wanted))
        found = [share.shape.scaled(x, share.arguments, share.wanted) for share in shares]
        factors = [values for (values, _), _ in found]
        own_scale = functools.reduce(np.add, [part_scale for _, part_scale in found])
        if scale is not None:
            factors.append(np.exp(own_scale - scale))
        slopes = [np.zeros(0)] * len(wanted)
        for i, share in enumerate(shares):
            if share.outputs:
                others = functools.reduce(np.multiply, factors[:i] + factors[i + 1 :])
                for output, slope in zip(share.outputs, found[i][0][1], strict=True):
                    slopes[output] = slope * others
        values = functools.reduce(np.multiply, factors)
        return (values, slopes), own_scale if scale is None else scale


class _Linear(Composite):
    """Σ wᵢ gᵢ(x). The own slots give the weights of all parts but the last, which has the rest."""

    analytic = True

    def weights(self, own: Sequence[Array]) -> tuple[list[Array], list[list[Array | float]]]:
        """The weight of each part, and its derivative by each of the ``own`` arguments."""
        count = len(own)
        slopes: list[list[Array | float]] = [np.eye(count)[i].tolist() for i in range(count)]
        if count == len(self.parts):
            return list(own), slopes
        return [*own, 1 - functools.reduce(np.add, own)], [*slopes, [-1.0] * count]

    def surely_positive(self, arguments: Sequence[Array]) -> Array | bool:
        least = functools.reduce(np.minimum, self.weights(arguments[self.first_own :])[0])
        return np.asarray((least >= 0).all(axis=1) & super().surely_positive(arguments))

    def added(
        self, terms: Sequence[Sloped], arguments: Sequence[Array], wanted: Sequence[int]
    ) -> Sloped:
        """The weighted sum of one of the ``terms`` for each part, with the slopes ``wanted``."""
        weights, by_own = self.weights(arguments[self.first_own :])
        values = [value for value, _ in terms]
        total = functools.reduce(np.add, map(np.multiply, weights, values))
        slopes = [total] * len(wanted)
        for share, weight, (_, own) in zip(
            self.shares(arguments, wanted), weights, terms, strict=True
        ):
            for output, slope in zip(share.outputs, own, strict=True):
                slopes[output] = np.broadcast_to(weight * slope, total.shape)
        for output, slot in enumerate(wanted):
            if slot >= self.first_own:
                changes = [row[slot - self.first_own] for row in by_own]
                change = functools.reduce(np.add, map(np.multiply, changes, values))
                slopes[output] = np.broadcast_to(change, total.shape)
        return total, slopes

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        return self.integrals(edges, arguments, ())[0]


class Sum(_Linear):
    """Σ fᵢ pᵢ(x), where each part has unit area in the range and the fractions add up to 1.

    With ``recursive`` fractions, each is the share of what the parts before it have left. If the
    ``span`` is ``None``, the parts are taken with the areas that they have of their own.
    """

    weight = "fraction"

    def __init__(
        self, parts: Sequence[Shape], span: Interval | None, recursive: bool = False
    ) -> None:
        _require_several(parts, "A sum")
        count = len(parts)
        starts = [1 / (count - i * recursive) for i in range(count - 1)]
        for part in parts if span else ():
            part.count_in_range()
        super().__init__(parts, [Slot(f"fraction{i}", f, 0.0, 1.0) for i, f in enumerate(starts)])
        self.recursive = recursive
        self.peak = parts[0].peak
        self._ends = np.array(span) if span else None
        self._last_areas: dict[int, tuple[list[bytes], tuple[Sloped, Array]]] = {}

    def _area(
        self, part: int, arguments: Sequence[Array], wanted: list[int]
    ) -> tuple[Sloped, Array]:
        """A part's area in the range, and its scale. Nodes and events ask for the same in turn."""
        assert self._ends is not None
        sizes = [*wanted, *(size for each in arguments for size in each.shape)]
        key = [np.array(sizes).tobytes(), *(each.tobytes() for each in arguments)]
        last = self._last_areas.get(part)
        if last is None or last[0] != key:
            last = key, unplanned_areas(self.parts[part], self._ends, arguments, wanted)
            self._last_areas[part] = last
        return last[1]

    def weights(self, own: Sequence[Array]) -> tuple[list[Array], list[list[Array | float]]]:
        if not self.recursive:
            return super().weights(own)

        def weight(part: int, without: int | None = None) -> Array:
            factors = [1 - fraction for fraction in own[:part]] + list(own[part : part + 1])
            kept = (factor for i, factor in enumerate(factors) if i != without)
            return functools.reduce(np.multiply, kept, np.ones((1, 1)))

        parts = range(len(self.parts))
        slopes: list[list[Array | float]] = [
            [0.0 if i > part else (1 if i == part else -1) * weight(part, i) for i in parts[:-1]]
            for part in parts
        ]
        return [weight(part) for part in parts], slopes

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        terms = []
        for i, (shape, own, own_wanted, _) in enumerate(self.shares(arguments, wanted)):
            if self._ends is None:
                terms.append(shape.density(x, own, own_wanted))
                continue
            area, scale = self._area(i, own, own_wanted)
            terms.append(ratio(shape.scaled(x, own, own_wanted, scale)[0], area))
        return self.added(terms, arguments, wanted)

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        terms = []
        for i, (shape, own, own_wanted, _) in enumerate(self.shares(arguments, wanted)):
            if self._ends is None:
                terms.append(unplanned_areas(shape, edges, own, own_wanted)[0])
                continue
            area, scale = self._area(i, own, own_wanted)
            terms.append(ratio(unplanned_areas(shape, edges, own, own_wanted, scale)[0], area))
        return self.added(terms, arguments, wanted)


class Amplitudes(_Linear):
    """Σ cᵢ gᵢ(x) of functions as they are written, which need only add up to a positive density.

    Only the sum is scaled to unit area. Unless ``complete``, the last coefficient is 1 − Σ cᵢ.
    """

    weight = "coefficient"

    def __init__(self, parts: Sequence[Shape], complete: bool = False) -> None:
        _require_several(parts, "A sum of amplitudes")
        count = len(parts) if complete else len(parts) - 1
        super().__init__(parts, [Slot(f"coefficient{i}", 1 / len(parts)) for i in range(count)])

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        terms = [
            share.shape.scaled(x, share.arguments, share.wanted, _UNSCALED)[0]
            for share in self.shares(arguments, wanted)
        ]
        return self.added(terms, arguments, wanted)

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        terms = [
            unplanned_areas(share.shape, edges, share.arguments, share.wanted, _UNSCALED)[0]
            for share in self.shares(arguments, wanted)
        ]
        return self.added(terms, arguments, wanted)


_UNSCALED = np.zeros((1, 1))


def ratio(numerator: Sloped, area: Sloped) -> Sloped:
    """A ``numerator`` over an ``area``, with derivatives; NaN where that is not positive."""
    inverse = np.where(area[0] > 0, 1 / area[0], np.nan)
    values = numerator[0] * inverse
    pairs = zip(numerator[1], area[1], strict=True)
    return values, [(slope - values * by_area) * inverse for slope, by_area in pairs]
