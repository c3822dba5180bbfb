"""Evaluating expressions on a block of entries, each subexpression once.

Within an entry ``TTree::Draw`` loops over the open indices of all arrays together: their first
open indices step as one, then their second, and so on. One pass of that loop is an *instance*.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepinfer.expressions import FUNCTIONS, Node, walk
from hepinfer.inputs.draw.arithmetic import (
    ABSENT,
    BUILTINS,
    MISSING,
    Flags,
    Value,
    flag,
    merged,
    where_evaluated,
)
from hepinfer.inputs.draw.program import ALT, EACH, REDUCTIONS, Program, is_chained
from hepinfer.inputs.tables.base import Chunk, Leaf
from hepinfer.numerics.arrays import Array

_LOGICAL = frozenset({"&&", "||", "!", "*"})
_CHAINED = "a chain such as a<x<b, in which ROOT compares with 0 or 1; a range is a<x && x<b"
_ALT_AFTER_FIRST = (
    "an Alt$ of a single value beside an array, where ROOT takes the alternative for every "
    "element after the first"
)


@dataclass(eq=False)
class Loop:
    """Instances: the entries themselves, or ``lengths`` within each instance of ``outer``."""

    size: int
    outer: Loop | None = None
    lengths: Any = None

    @functools.cached_property
    def parent(self) -> Array:
        """The instance of ``outer`` that each instance lies in."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @functools.cached_property
    def entry(self) -> Array:
        """The entry of each instance."""
        if self.outer is None:
            return np.arange(self.size)
        return self.parent if self.outer.outer is None else self.outer.entry[self.parent]

    @functools.cached_property
    def indices(self) -> list[Array]:
        """The value of each open index, outermost first, at each instance."""
        if self.outer is None:
            return []
        own = np.arange(self.size) - (np.cumsum(self.lengths) - self.lengths)[self.parent]
        return [*(index[self.parent] for index in self.outer.indices), own]

    @functools.cached_property
    def counts(self) -> Array:
        """The number of instances in each entry."""
        if self.outer is None:
            return np.ones(self.size, int)
        if self.outer.outer is None:
            return self.lengths
        return np.bincount(self.entry, minlength=len(self.outer.counts))

    @functools.cached_property
    def starts(self) -> Array:
        """The first instance of each entry."""
        return np.cumsum(self.counts) - self.counts

    @functools.cached_property
    def iteration(self) -> Array:
        """The number of each instance within its entry."""
        return np.arange(self.size) - self.starts[self.entry]

    def full(self, values: Any) -> Array:
        """One item for each instance, even of a constant.

        Parameters
        ----------
        values
            A single value, or already an array over the instances.
        """
        return values if np.ndim(values) else np.full(self.size, values)


class EntryBlock:
    """Evaluates a program's trees on one chunk. Call it under ``np.errstate(all="ignore")``."""

    def __init__(self, program: Program, chunk: Chunk) -> None:
        self.program = program
        self.chunk = chunk
        self.entries = Loop(chunk.size)
        self._values: dict[tuple[Node, Loop], Value] = {}
        self._loops: dict[tuple[Any, ...], Loop] = {}
        self._lengths: dict[Leaf, Array] = {}

    def loop(self, formulas: Iterable[Node]) -> Loop:
        """The loop that these formulas run together.

        Parameters
        ----------
        formulas
            Trees bound by the block's program.
        """
        drivers = [item for formula in formulas for item in self.program.looping(formula).drivers]
        loop = self.entries
        for level in range(max((item.arguments.count(EACH) for item in drivers), default=0)):
            deep = [item for item in drivers if item.arguments.count(EACH) > level]
            deep.sort(key=lambda item: item.value.sizes[_open_dimension(item, level)] is None)
            key = (loop, *deep)
            if key not in self._loops:
                lengths = [self._open_lengths(item, level, loop) for item in deep]
                self._loops[key] = self._inner(loop, functools.reduce(_shorter, lengths))
            loop = self._loops[key]
        return loop

    def steps_with(self, column: Node, other: Node) -> bool:
        """Whether an array has as many elements as another in every entry, and no more indices.

        Parameters
        ----------
        column, other
            Columns with at least one open index.
        """
        if column.arguments.count(EACH) > other.arguments.count(EACH):
            return False
        lengths = self._open_lengths(column, 0, self.entries)
        return np.array_equal(lengths, self._open_lengths(other, 0, self.entries))

    def value(self, formula: Node, loop: Loop) -> Value:
        """A subexpression at each instance of a loop.

        Parameters
        ----------
        formula
            A tree bound by the block's program.
        loop
            The instances, as `loop` gives them.
        """
        if (formula, loop) in self._values:
            return self._values[formula, loop]
        if loop is not self.entries and formula not in self.program.varying:
            self._values[formula, loop] = self.spread(self.value(formula, self.entries), loop)
            return self._values[formula, loop]

        def needed(item: Node) -> bool:
            here = loop is self.entries or item in self.program.varying
            return here and (item, loop) not in self._values

        def plain(item: Node) -> bool:
            return needed(item) and item.operation not in REDUCTIONS and item.operation != ALT

        for item in filter(needed, walk(formula, enter=plain)):
            if item is not EACH:
                self._values[item, loop] = self._evaluate(item, loop)
        return self._values[formula, loop]

    def spread(self, value: Value, loop: Loop) -> Value:
        """A value for each entry, repeated for its instances.

        Parameters
        ----------
        value
            One item for each entry.
        loop
            The instances.
        """
        return value if loop is self.entries else _taken(value, loop.entry)

    def _inner(self, outer: Loop, lengths: Array) -> Loop:
        key = (outer, id(lengths))
        if key not in self._loops:
            self._loops[key] = Loop(int(lengths.sum()), outer, lengths)
        return self._loops[key]

    def _first_lengths(self, leaf: Leaf) -> Array:
        """The branches of a collection get the same array, and so share their loop."""
        if leaf not in self._lengths:
            lengths = np.diff(self.chunk.columns[leaf].offsets[0])
            known = {id(other): other for other in self._lengths.values()}.values()
            same = (other for other in known if np.array_equal(other, lengths))
            self._lengths[leaf] = next(same, lengths)
        return self._lengths[leaf]

    def _open_lengths(self, column: Node, level: int, loop: Loop) -> Array:
        dimension = _open_dimension(column, level)
        if dimension == 0:
            return self._first_lengths(column.value)
        positions, _ = self._positions(column, dimension, loop)
        return np.append(np.diff(self.chunk.columns[column.value].offsets[dimension]), 0)[positions]

    def _positions(self, column: Node, dimensions: int, loop: Loop) -> Value:
        """Where the first indices of a column lead: -1 for an element that does not exist."""
        positions = loop.entry
        level = 0
        flags: Flags = {}
        all_offsets = self.chunk.columns[column.value].offsets
        for offsets, argument in zip(all_offsets[:dimensions], column.arguments, strict=False):
            if argument is EACH:
                # The alternative of an Alt$ can be evaluated outside its formula's loop.
                index = loop.indices[level] if level < len(loop.indices) else 0
                level += 1
            else:
                number, inner = self.value(argument, loop)
                index = np.where(np.isnan(number), -1, np.clip(number, -1, 2**31)).astype(int)
                flags = merged(flags, inner)
            first = offsets[positions]
            outside = (index < 0) | (first + index >= offsets[positions + 1]) | (positions < 0)
            reason = ABSENT if argument.operation == "number" else MISSING
            flags = merged(flags, flag(reason, outside & (positions >= 0)))
            positions = np.where(outside, -1, first + index)
        return Value(positions, flags)

    def _column(self, column: Node, loop: Loop) -> Value:
        leaf = column.value
        flags: Flags = {}
        values = self.chunk.columns[leaf].values
        own_loop = column.arguments == (EACH,) and loop.lengths is self._first_lengths(leaf)
        if column.arguments and not own_loop:
            positions, flags = self._positions(column, len(leaf.sizes), loop)
            values = np.append(values, np.zeros(1, values.dtype))[positions]
        if values.dtype.kind == "f":
            flags = merged(flags, flag(f"a missing or NaN value of {leaf.name}", np.isnan(values)))
        return Value(values if values.dtype.kind in "bU" else values.astype(float), flags)

    def _evaluate(self, item: Node, loop: Loop) -> Value:
        operation = item.operation
        if operation in FUNCTIONS or operation in BUILTINS:
            array, flags = _apply(operation, [self.value(part, loop) for part in item.arguments])
            return Value(array, flags | {_CHAINED: np.True_} if is_chained(item) else flags)
        if operation == "column":
            return self._column(item, loop)
        if operation in REDUCTIONS:
            return self._reduction(operation, *item.arguments)
        if operation == ALT:
            return self._alternative(loop, *item.arguments)
        if operation == "size":
            return Value(self._first_lengths(item.value).astype(float), {})
        if operation == "Iteration$":
            return Value(loop.iteration.astype(float), {})
        if operation == "Length$":
            return Value(loop.counts[loop.entry].astype(float), {})
        if operation == "LocalEntry$":
            return Value(loop.entry + float(self.chunk.start), {})
        return Value(np.asarray(item.value)[()], {})

    def _own_loop(self, formula: Node, *beside: Node) -> tuple[Loop, Value, Any]:
        """A formula in a loop of its own, and which instances ROOT counts, or None for all."""
        loop = self.loop([formula, *beside])
        array, flags = _poisoned(self.value(formula, loop))
        present = ~loop.full(flags[ABSENT]) if ABSENT in flags else None
        flags = {phrase: loop.full(mask) for phrase, mask in flags.items() if phrase != ABSENT}
        return loop, Value(loop.full(array), flags), present

    def _reduction(self, operation: str, formula: Node, *conditions: Node) -> Value:
        loop, (array, flags), kept = self._own_loop(formula, *conditions)
        for condition in conditions:
            passed, reasons = _poisoned(self.value(condition, loop))
            passed = loop.full((passed != 0) & ~reasons.get(ABSENT, np.False_))
            reasons = {phrase: mask for phrase, mask in reasons.items() if phrase != ABSENT}
            flags = merged(where_evaluated(flags, passed), reasons)
            kept = passed if kept is None else kept & passed
        entry = loop.entry if kept is None else loop.entry[kept]
        size = self.entries.size
        if operation == "builtin Length$":
            return Value(np.bincount(entry, minlength=size).astype(float), {})
        array = np.asarray(array if kept is None else array[kept], dtype=float)
        touched = {
            # The NaN of a missing element is now a value like any other.
            phrase.replace(MISSING, "an array element that does not exist, which counts as NaN"): (
                np.bincount(loop.entry[loop.full(mask)], minlength=size) > 0
            )
            for phrase, mask in flags.items()
        }
        if operation == "builtin Sum$":
            return Value(np.bincount(entry, array, size).astype(float, copy=False), touched)
        return Value(
            _extreme(np.fmax if "Max" in operation else np.fmin, array, entry, size), touched
        )

    def _alternative(self, loop: Loop, primary: Node, alternative: Node) -> Value:
        """``Alt$``: instance i of the primary, in a loop of its own, wherever it has that many."""
        own, value, present = self._own_loop(primary)
        instances = np.arange(own.size) if present is None else np.flatnonzero(present)
        counts = np.bincount(own.entry[instances], minlength=self.entries.size)
        exists = loop.iteration < counts[loop.entry]
        other = self.value(alternative, loop)
        if not exists.any():
            return other
        position = (np.cumsum(counts) - counts)[loop.entry] + loop.iteration
        first = _taken(value, instances[np.where(exists, position, 0)])
        flags = merged(
            *(flag(phrase, mask & exists) for phrase, mask in first.flags.items()),
            *(flag(phrase, mask & ~exists) for phrase, mask in other.flags.items()),
        )
        if own is self.entries:
            flags |= flag(_ALT_AFTER_FIRST, ~exists & (counts[loop.entry] > 0))
        return Value(np.where(exists, first.array, other.array), flags)


def _open_dimension(column: Node, level: int) -> int:
    return [place for place, index in enumerate(column.arguments) if index is EACH][level]


def _shorter(so_far: Array, lengths: Array) -> Array:
    # ROOT starts from 1 and takes 1 to mean "not yet set", so a longer array overrides it.
    if so_far is lengths:
        return so_far
    return np.where(so_far == 1, lengths, np.minimum(so_far, lengths))


def _taken(value: Value, positions: Array) -> Value:
    def take(array: Any) -> Any:
        return array[positions] if np.ndim(array) else array

    return Value(take(value.array), {phrase: take(mask) for phrase, mask in value.flags.items()})


def _poisoned(value: Value) -> Value:
    if MISSING not in value.flags or value.array.dtype.kind == "U":
        return value
    return Value(np.where(value.flags[MISSING], np.nan, value.array), value.flags)


def _extreme(choose: np.ufunc, array: Array, entry: Array, size: int) -> Array:
    """As in ROOT: 0 for an entry with no element, and NaN only if the first one is."""
    first = np.flatnonzero(np.diff(entry, prepend=-1))
    result = np.zeros(size)
    result[entry[first]] = array[first]
    starts_with_nan = np.isnan(result)
    choose.at(result, entry, array)
    result[starts_with_nan] = np.nan
    return result


def _apply(operation: str, operands: list[Value]) -> Value:
    arrays = [operand.array for operand in operands]
    inherited: list[Flags] = [operand.flags for operand in operands]
    if operation in ("&&", "||", "?") and any(inherited[1:]):
        true = arrays[0] != 0
        evaluated = {"&&": [true], "||": [~true], "?": [true, ~true]}[operation]
        inherited[1:] = map(where_evaluated, inherited[1:], evaluated)
    if operation not in _LOGICAL:
        arrays = [array.astype(float) if array.dtype == bool else array for array in arrays]
    if operation in FUNCTIONS:
        return Value(np.asarray(FUNCTIONS[operation].value(*arrays))[()], merged(*inherited))
    array, flags = BUILTINS[operation](*arrays)
    # A missing element stands in as 0, which is no invalid arithmetic of the user's.
    before = merged(*inherited)
    if flags and MISSING in before:
        flags = where_evaluated(flags, ~before[MISSING])
    return Value(np.asarray(array)[()], merged(before, flags))
