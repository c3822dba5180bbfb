"""Applying cuts and weights to blocks of entries, as ``TTree::Draw`` does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from hepinfer.errors import InputError
from hepinfer.expressions import Node, quoted
from hepinfer.inputs.draw.arithmetic import ABSENT, MISSING, Flags, Value, merged
from hepinfer.inputs.draw.block import EntryBlock, Loop
from hepinfer.inputs.draw.program import Draw, LengthCheck, Program
from hepinfer.inputs.tables.base import Chunk
from hepinfer.model.blind_windows import inside
from hepinfer.numerics.arrays import Array

# Numbers in one array of a block, to stay in the processor's cache.
BLOCK_NUMBERS = 2**17
TOTAL_NUMBERS = 2**23  # in all arrays of a block: 64 MiB for each thread
LEAST_NUMBERS = 2**12  # in a shorter array, the call to NumPy costs more than its arithmetic


class Selected(NamedTuple):
    """``rows`` are the instances that pass; the other arrays cover every instance of ``loop``.

    A row of weight 0 is no entry. ``invalid`` counts the entries that each flag touched.
    """

    loop: Loop
    rows: Array
    variables: list[Array]
    weights: Array
    invalid: Counter[str]
    blind: bool = False


class Selector(EntryBlock):
    """A block that shares cuts and weights between selections."""

    @classmethod
    def over(cls, program: Program, chunk: Chunk) -> Iterator[Selector]:
        """The blocks of a chunk.

        Parameters
        ----------
        program
            The bound expressions, whose number limits the size of a block.
        chunk
            The entries to divide.
        """
        numbers = max(LEAST_NUMBERS, min(BLOCK_NUMBERS, TOTAL_NUMBERS // max(program.size, 1)))
        longest = max([1, chunk.size, *(len(column.values) for column in chunk.columns.values())])
        return (cls(program, part) for part in chunk.split(max(1, numbers * chunk.size // longest)))

    def __init__(self, program: Program, chunk: Chunk) -> None:
        super().__init__(program, chunk)
        self._formulas: dict[tuple[Node, Loop, bool], Value] = {}
        self._rows: dict[tuple[Node | None, Loop, bool], Array] = {}
        self._ones: dict[Loop, Array] = {}

    def select(self, draw: Draw) -> Selected:
        """The instances that pass the cut, with their variables and weights.

        Parameters
        ----------
        draw
            A selection bound by the block's program.
        """
        for check in draw.checks:
            self._check_lengths(check)
        factors = [formula for formula in (draw.cut, draw.weight) if formula]
        loop = self.loop([*factors, *draw.variables])
        multiple = any(self.program.looping(formula).multiple for formula in factors)
        rows, cut_flags = self._passing(draw.cut, loop, multiple)
        weights, flags = self._weights(draw.weight, loop, multiple)
        variables = []
        for formula in draw.variables:
            array, more = self._formula(formula, loop, self.program.looping(formula).multiple)
            variables.append(array)
            flags = merged(flags, more)
        if draw.selection.blind and variables[0].dtype.kind == "f":
            hidden = inside(variables[0], draw.selection.blind)
            rows = rows[~hidden[rows]]
            flags = merged(flags, {ABSENT: hidden})
        if ABSENT in flags:
            weights = np.where(flags[ABSENT], 0.0, weights)
        invalid = _touched(loop, rows, cut_flags, flags)
        return Selected(loop, rows, variables, weights, invalid, bool(draw.selection.blind))

    def place(self, selected: Selected, row: int) -> str:
        """The file and entry of an instance.

        Parameters
        ----------
        selected
            What `select` gave.
        row
            The instance.
        """
        if selected.blind:  # in a sorted file, the entry's number would count the hidden events
            return f"{self.program.table.name}, an entry at {selected.variables[0][row]}"
        return f"{self.program.table.name}, {self.chunk.place(int(selected.loop.entry[row]))}"

    def check_weights(self, draw: Draw, selected: Selected) -> None:
        """Refuse a selected entry whose weight, or its square, is not finite.

        Parameters
        ----------
        draw
            A selection bound by the block's program.
        selected
            What `select` gave.
        """
        bad = ~np.isfinite(np.square(selected.weights[selected.rows]))
        if bad.any():
            row = selected.rows[bad.argmax()]
            value = selected.weights[row]
            text = draw.selection.weight or draw.selection.cut or ""
            raise InputError(
                f"{self.place(selected, row)}: the weight {quoted(text)} is "
                f"{'NaN' if np.isnan(value) else f'{value:g}'}. Correct it, or remove such "
                "entries with a cut, as TMath::Finite(...) does."
            )

    def _check_lengths(self, check: LengthCheck) -> None:
        for column in check.arrays:
            if not any(self.steps_with(column, other) for other in check.allowed):
                name = column.value.name
                raise InputError(
                    f"{self.program.table.name}: {check.expression} "
                    f"has several values for each entry, those of {name}, which would be added "
                    f"up. Choose one, as in {name}[0], and make each a systematic of its own."
                )

    def _raw(self, formula: Node, loop: Loop, multiple: bool) -> Value:
        if multiple or formula not in self.program.varying:
            return self.value(formula, loop)
        return self.spread(self.value(formula, self.entries), loop)

    def _formula(self, formula: Node, loop: Loop, multiple: bool) -> Value:
        key = formula, loop, multiple
        if key not in self._formulas:
            array, flags = self._raw(*key)
            text = array.dtype.kind == "U"
            if MISSING in flags:
                array = np.where(flags[MISSING], "" if text else np.nan, array)
            array = loop.full(array)
            self._formulas[key] = Value(array if text else array.astype(float, copy=False), flags)
        return self._formulas[key]

    def _weights(self, weight: Node | None, loop: Loop, multiple: bool) -> Value:
        if weight:
            return self._formula(weight, loop, multiple)
        if loop not in self._ones:
            self._ones[loop] = np.ones(loop.size)
        return Value(self._ones[loop], {})

    def _passing(self, cut: Node | None, loop: Loop, multiple: bool) -> Value:
        array, flags = self._raw(cut, loop, multiple) if cut else (np.True_, {})
        if (cut, loop, multiple) not in self._rows:
            for reason in (ABSENT, MISSING):
                if reason in flags:
                    array = (array != 0) & ~flags[reason]
            self._rows[cut, loop, multiple] = np.flatnonzero(loop.full(array))
        return Value(self._rows[cut, loop, multiple], flags)


def _touched(loop: Loop, rows: Array, cut_flags: Flags, flags: Flags) -> Counter[str]:
    """Count flags of the cut everywhere, and the others only where the cut passed."""
    if not (cut_flags.keys() | flags.keys()) - {ABSENT}:
        return Counter()
    passed = np.zeros(loop.size, bool)
    passed[rows] = True
    present = ~loop.full(cut_flags.get(ABSENT, np.False_) | flags.get(ABSENT, np.False_))
    masks = merged(cut_flags, {phrase: mask & passed for phrase, mask in flags.items()})
    counts = {phrase: int(np.count_nonzero(mask & present)) for phrase, mask in masks.items()}
    return Counter({phrase: count for phrase, count in counts.items() if count})


def notes(name: str, invalid: Mapping[str, int]) -> tuple[str, ...]:
    """Sentences that say how many entries met invalid arithmetic.

    Parameters
    ----------
    name
        What was filled or read, as messages call it.
    invalid
        The number of entries for each phrase.
    """
    return tuple(
        f"{name}: {count} {'entry' if count == 1 else 'entries'} met {phrase}."
        for phrase, count in invalid.items()
    )
