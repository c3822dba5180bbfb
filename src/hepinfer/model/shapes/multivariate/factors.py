"""A density in some of a channel's variables, normalised at each value of the columns it uses."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from hepinfer.model.shapes.base import Shape, Sloped, Slot
from hepinfer.model.shapes.composed import ratio
from hepinfer.model.shapes.integrals import unplanned_areas
from hepinfer.model.shapes.multivariate.areas import (
    ORDER,
    Columns,
    is_smooth,
    logarithms,
    tabulated,
    tensor_areas,
)
from hepinfer.model.shapes.spectrum import evaluate
from hepinfer.model.shapes.windows import Windowed, Windows
from hepinfer.model.specification import Observable, names_in
from hepinfer.model.specification.shapes import Quantity
from hepinfer.numerics.arrays import Array

# The largest tensor rule by the number of variables. In two, nested adaptive quadrature is cheaper
# beyond it; in three, it takes about a tenth of a second.
MOST_NODES = {2: 2**15, 3: 2**21}
# A fit may take a joint formula to so many times the nodes that it needs near the best fit, which
# is widths of about a third. Scans would spend minutes on sharper ones.
_SHARPENING = 8
# Each row of arguments takes hundreds of nodes, so this many at once bound the memory.
_BATCH_ROWS = 1024


def windows_of(observable: Observable) -> Windows:
    """Where the events of an ``observable`` can be."""
    return Windows(*np.transpose(observable.windows or [(observable.low, observable.high)]))


class DensityFactor:
    """One factor of a joint density.

    Methods take the (K, 1) ``values`` of the parameters. If ``sloped``, they also give the
    derivative by each of `names`.

    Parameters
    ----------
    shape, arguments
        A shape in the first of the variables. Its arguments name any others.
    observables
        The variables that it describes.
    columns
        The names of all the channel's observables.
    broadcasts
        Whether the shape takes arguments that differ from event to event as they are.

    Attributes
    ----------
    variables, given, names
        What it describes, the other columns that it depends on, and its parameters.
    """

    def __init__(
        self,
        shape: Shape,
        arguments: Sequence[Quantity],
        observables: Sequence[Observable],
        columns: Collection[str],
        broadcasts: bool,
    ) -> None:
        self.shape = shape
        self.arguments = tuple(arguments)
        self.observables = tuple(observables)
        self.variables = tuple(observable.name for observable in observables)
        used = dict.fromkeys(name for argument in arguments for name in names_in(argument))
        self.given = tuple(n for n in used if n in columns and n not in self.variables)
        self.names = tuple(name for name in used if name not in columns)
        self.windows = [windows_of(observable) for observable in observables]
        self._varying = [i for i, a in enumerate(arguments) if {*names_in(a)} & {*self.names}]
        self._by_event = len(used) > len(self.names) and not broadcasts
        self._windowed = Windowed(shape, self.windows[0]) if observables[0].windows else shape
        self._ends = np.array([observables[0].low, observables[0].high])
        self._closed_form = shape.analytic and not shape.parts and len(observables) == 1
        self._most_nodes = MOST_NODES.get(len(observables), 0)
        self._nested = len(observables) == 2
        self._smooth = False
        is_whole = not (self.given or observables[0].windows)
        self._is_plain = self._closed_form and is_whole and bool(self.names)

    @np.errstate(all="ignore")
    def plan(self, values: Columns) -> None:
        """Limit the quadrature of a joint formula, given typical ``values`` of all that it uses."""
        if len(self.variables) == 1 or (self._nested and self.shape.broken):
            return
        known = {name: values[name] for name in (*self.names, *self.given)}
        rows = max(map(len, known.values()), default=1)
        known = {name: np.broadcast_to(column, (rows, 1)) for name, column in known.items()}
        nodes = ORDER ** len(self.variables)
        # Nested quadrature at every far point of a scan would be slower than larger rules.
        largest = self._most_nodes if self._nested else self._most_nodes // _SHARPENING
        while nodes <= largest:
            logs, _ = self._by_tensor_rules(known, rows, False, nodes)
            if np.isfinite(logs).all():
                self._most_nodes = nodes * _SHARPENING
                self._nested = False
                return
            nodes *= 2

    def density(self, values: Columns, columns: Columns, count: int, sloped: bool) -> Sloped:
        """The density at ``count`` points, along those axes of the ``columns`` that it uses."""
        if self._is_plain:
            return self._plain_density(values, columns[self.variables[0]], count, sloped)
        logs = self._log_areas(values, columns, count, sloped)
        at, extent = _flattened(columns, (*self.variables, *self.given))
        size = (count, *extent)
        level = logs[0].reshape(count, -1)
        if self.given:
            level = np.broadcast_to(logs[0], size).reshape(count, -1)
        (heights, slopes), scale = self._unnormalised({**values, **at}, count, sloped, level)
        factor = np.exp(scale - level)
        heights = (heights * factor).reshape(size)
        pairs = zip(slopes, logs[1:], strict=True)
        return heights, [(s * factor).reshape(size) - heights * by_area for s, by_area in pairs]

    def unnormalised(self, values: Columns, columns: Columns, count: int) -> Array:
        """`density` up to a positive factor, which may depend on the given columns."""
        at, extent = _flattened(columns, (*self.variables, *self.given))
        (heights, _), scale = self._unnormalised({**values, **at}, count, False)
        heights = heights * np.exp(scale - np.fmax.reduce(scale, axis=1, keepdims=True))
        return np.broadcast_to(heights, (count, math.prod(extent))).reshape(count, *extent)

    def _plain_density(self, values: Columns, x: Array, count: int, sloped: bool) -> Sloped:
        """`density` in few steps, for the usual factor: a closed form that uses no other column."""
        found = [evaluate(argument, values, count) for argument in self.arguments]
        arguments = [argument for argument, _ in found]
        wanted = self._varying if sloped else []
        area = self.shape.integrals(self._ends, arguments, wanted)
        heights, slopes = ratio(self.shape.density(x.reshape(len(x), -1), arguments, wanted), area)
        size = (count, *x.shape[1:])
        return heights.reshape(size), [each.reshape(size) for each in self._chained(slopes, found)]

    def shares(
        self, values: Columns, columns: Columns, count: int, sloped: bool, edges: Array
    ) -> Sloped:
        """Like `density`, but integrated over bins of the first variable, on a new last axis."""
        at, extent = _flattened(columns, (*self.variables[1:], *self.given))
        known, rows = self._rows(values, at, count)
        areas, scale = self.bin_areas(known, rows, sloped, edges)
        if len(self.variables) == 1:
            logs = logarithms(areas.sum(axis=2), scale)
        else:
            logs = self._log_areas(values, columns, count, sloped)
            logs = np.broadcast_to(logs, (len(logs), count, *extent)).reshape(len(logs), -1)
        areas = areas * np.exp(scale - logs[0])[:, None]
        areas[1:] -= areas[0] * logs[1:, :, None]
        areas = areas.reshape(len(areas), count, *extent, -1)
        return areas[0], list(areas[1:])

    def bin_areas(
        self, known: Columns, rows: int, sloped: bool, edges: Array | None = None
    ) -> tuple[Array, Array]:
        """The stack of integrals over the first variable, (outputs, rows, bins), and their scale.

        Parameters
        ----------
        known, rows
            The (rows, 1) value of every name in the arguments.
        sloped, edges
            Whether derivatives are wanted, and the bins; by default the whole range.
        """
        edges = self._ends if edges is None else edges
        parts = self.windows[0].split(edges) if self.observables[0].windows else edges
        wanted = self._varying if sloped else []
        stack = np.empty((1 + sloped * len(self.names), rows, len(parts) - 1))
        scale = np.empty(rows)
        step = rows if self._closed_form else _BATCH_ROWS
        for first in range(0, rows, step):
            batch = slice(first, first + step)
            own = {name: column[batch] for name, column in known.items()}
            found = [evaluate(argument, own, len(scale[batch])) for argument in self.arguments]
            areas, level = unplanned_areas(self._windowed, parts, [a for a, _ in found], wanted)
            scale[batch] = level[:, 0]
            for output, each in zip(
                stack, [areas[0], *self._chained(areas[1], found)], strict=True
            ):
                output[batch] = each
        if len(parts) > len(edges):
            stack = np.add.reduceat(stack, np.searchsorted(parts, edges[:-1]), axis=2)
        return stack, scale

    def _chained(self, slopes: Sequence[Array], found: Sequence[Any]) -> list[Array]:
        """From the derivatives by slots to those by parameters."""
        if not slopes:
            return []
        total: dict[str, Array] = {}
        for slot, slope in zip(self._varying, slopes, strict=True):
            argument = self.arguments[slot]
            for name, inner in zip(names_in(argument), found[slot][1], strict=True):
                if name in self.names:
                    term = slope if isinstance(argument, str) else slope * inner
                    total[name] = total[name] + term if name in total else term
        return [total[name] for name in self.names]

    def _unnormalised(
        self, known: Columns, count: int, sloped: bool, scale: Array | None = None
    ) -> tuple[Sloped, Array]:
        """`Shape.scaled` for (K, 1) parameters and (1 or K, N) columns."""
        x = known[self.variables[0]]
        found = [evaluate(argument, known, count) for argument in self.arguments]
        arguments = [argument for argument, _ in found]
        wanted = self._varying if sloped else []
        if not self._by_event:
            (heights, slopes), scale = self.shape.scaled(x, arguments, wanted, scale)
            return (heights, self._chained(slopes, found)), scale
        size = (count, x.shape[1])

        def as_rows(array: Array) -> Array:
            return np.broadcast_to(array, size).reshape(-1, 1)

        def restored(array: Array) -> Array:
            return array.reshape(size) if array.size > 1 else array

        scale = None if scale is None else as_rows(scale)
        arguments = [as_rows(argument) for argument in arguments]
        (heights, slopes), scale = self.shape.scaled(as_rows(x), arguments, wanted, scale)
        slopes = self._chained([restored(slope) for slope in slopes], found)
        return (restored(heights), slopes), restored(scale)

    def _rows(self, values: Columns, at: Columns, count: int) -> tuple[Columns, int]:
        """One row for each point and each of the N entries of some columns, and their number."""
        known = {**{name: values[name] for name in self.names}, **at}
        if not at:
            return known, count
        size = (count, max(column.shape[1] for column in at.values()))
        rows = {name: np.broadcast_to(each, size).reshape(-1, 1) for name, each in known.items()}
        return rows, size[0] * size[1]

    def _log_areas(self, values: Columns, columns: Columns, count: int, sloped: bool) -> Array:
        """The stack of ln(normalisation) and its derivatives, along the given columns' axes."""

        exact = functools.partial(self._exact_log_areas, values, count, sloped)
        at, extent = _flattened(columns, self.given)
        if not (self.names or at):
            return np.full((1, count, *extent), self._constant_log_area)
        logs = exact(at) if self._closed_form or not at else tabulated(exact, at, self._smooth)
        return logs.reshape(len(logs), count, *extent)

    def _exact_log_areas(self, values: Columns, count: int, sloped: bool, at: Columns) -> Array:
        known, rows = self._rows(values, at, count)
        if len(self.variables) > 1:
            logs = self._joint_log_areas(known, rows, sloped)
        else:
            areas, scale = self.bin_areas(known, rows, sloped)
            logs = logarithms(areas[:, :, 0], scale)
        return logs.reshape(len(logs), count, -1)

    @functools.cached_property
    def _constant_log_area(self) -> float:
        return float(self._exact_log_areas({}, 1, False, {}).item())

    @np.errstate(all="ignore")
    def plan_series(self, values: Columns, given: Columns) -> None:
        """Note whether the area is smooth in the ``given`` columns, at typical ``values``."""
        if given and not self._closed_form:
            count = max(map(len, values.values()), default=1)
            exact = functools.partial(self._exact_log_areas, values, count, False)
            self._smooth = is_smooth(exact, given)

    def _by_tensor_rules(
        self, known: Columns, rows: int, sloped: bool, most_nodes: int
    ) -> tuple[Array, Array]:
        def integrand(chosen: Array, coordinates: Sequence[Array]) -> tuple[Array, Array]:
            own = {name: column[chosen] for name, column in known.items()}
            own.update(zip(self.variables, coordinates, strict=True))
            (heights, slopes), scale = self._unnormalised(own, len(chosen), sloped)
            highest = scale.max(axis=1, keepdims=True)
            size = (len(chosen), coordinates[0].size)
            stack = np.stack([np.broadcast_to(each, size) for each in (heights, *slopes)])
            return stack * np.exp(scale - highest) if scale.shape[1] > 1 else stack, highest

        outputs = 1 + sloped * len(self.names)
        return tensor_areas(integrand, self.windows, np.arange(rows), outputs, most_nodes)

    def _joint_log_areas(self, known: Columns, rows: int, sloped: bool) -> Array:
        # Nodes on one side of a kink cannot tell that it is there.
        most = 0 if self._nested and self.shape.broken else self._most_nodes
        logs, resolved = self._by_tensor_rules(known, rows, sloped, most)
        if self._nested:
            second = self.observables[1]
            edges = self.windows[1].split(np.array([second.low, second.high]))
            marginal = Windowed(_Marginal(self, list(known)), self.windows[1])
            for row in np.flatnonzero(~resolved):
                arguments = [column[row : row + 1] for column in known.values()]
                (area, slopes), scale = unplanned_areas(
                    marginal, edges, arguments, range(len(logs) - 1)
                )
                logs[:, row : row + 1] = logarithms(np.sum([area, *slopes], axis=2), scale[0])
        return logs


class _Marginal(Shape):
    """A factor in two variables, integrated over the first. Its slots begin with the parameters."""

    def __init__(self, factor: DensityFactor, names: Sequence[str]) -> None:
        self.factor = factor
        self.slots = tuple(Slot(name) for name in names)

    def scaled(
        self,
        x: Array,
        arguments: Sequence[Array],
        wanted: Sequence[int],
        scale: Array | None = None,
    ) -> tuple[Sloped, Array]:
        names = [self.factor.variables[1], *(slot.name for slot in self.slots)]
        columns = np.broadcast_arrays(x, *arguments)
        size = columns[0].shape
        known = {name: each.reshape(-1, 1) for name, each in zip(names, columns, strict=True)}
        areas, levels = self.factor.bin_areas(known, columns[0].size, bool(wanted))
        levels = levels.reshape(size)
        scale = levels.max(axis=1, keepdims=True) if scale is None else scale
        stack = areas.reshape(-1, *size) * np.exp(levels - scale)
        return (stack[0], list(stack[1:])), scale


def _flattened(columns: Columns, names: Sequence[str]) -> tuple[Columns, tuple[int, ...]]:
    """Some columns as (1 or K, N) arrays, and the axes that N stands for."""
    if not names:
        return {}, (1,) * (next(iter(columns.values())).ndim - 1)
    chosen = [columns[name] for name in names]
    if any(column.shape != chosen[0].shape for column in chosen):
        chosen = list(np.broadcast_arrays(*chosen))
    flat = {name: each.reshape(len(each), -1) for name, each in zip(names, chosen, strict=True)}
    return flat, chosen[0].shape[1:]


class JointShape(Shape):
    """A product of factors, each of which comes after those that describe its given columns.

    Its slots are its parameters.

    Parameters
    ----------
    factors
        Together they describe each variable once.
    sample
        The name of the sample that it is a part of.
    """

    normalised = True

    def __init__(self, factors: Sequence[DensityFactor], sample: str) -> None:
        self.factors = tuple(factors)
        self.sample = sample
        self.names = tuple(dict.fromkeys(name for factor in factors for name in factor.names))
        self.slots = tuple(Slot(name) for name in self.names)
        self.positive = all(factor.shape.positive for factor in factors)
        self.linear = all(factor.shape.linear and not factor.given for factor in factors)

    def product(self, found: Sequence[Sloped]) -> Sloped:
        """The product of what was ``found`` for each factor, with its slopes by the slots."""
        heights = [values for values, _ in found]
        total: dict[str, Array] = {}
        for i, (factor, (_, slopes)) in enumerate(zip(self.factors, found, strict=True)):
            if not slopes:
                continue
            others = heights[:i] + heights[i + 1 :]
            rest = functools.reduce(np.multiply, others) if others else None
            for name, slope in zip(factor.names, slopes, strict=True):
                term = slope if rest is None else slope * rest
                total[name] = total[name] + term if name in total else term
        return functools.reduce(np.multiply, heights), list(total.values())
