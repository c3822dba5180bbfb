"""The values of selected entries, for unbinned fits and regressions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hepinfer.errors import InputError
from hepinfer.expressions import quoted
from hepinfer.inputs.draw.program import Draw, Program, Selection, chained
from hepinfer.inputs.draw.selecting import Selector, notes
from hepinfer.inputs.ntuple import Ntuple
from hepinfer.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Columns:
    """One row for each entry that ``TTree::Draw`` would fill.

    Attributes
    ----------
    values
        For each expression, finite floats, or strings if it is text.
    weights
        ``(cut)*(weight)`` of each row, or None if all are 1.
    notes
        What was assumed in reading, and how many entries met invalid arithmetic.
    entries, sizes
        The entry of each row, counted through all files, and the number of entries in each file.
        Both are empty if the rows were not read as they are.
    """

    values: dict[str, Array]
    weights: Array | None
    notes: tuple[str, ...]
    entries: Array = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    sizes: tuple[int, ...] = ()


def read_columns(
    ntuple: Ntuple,
    expressions: Sequence[str],
    cut: str | None = None,
    weight: str | None = None,
    blind: tuple[tuple[float, float], ...] = (),
) -> Columns:
    """Evaluate expressions on the selected entries, refusing any value that is missing.

    Parameters
    ----------
    ntuple
        The events.
    expressions
        The columns to compute, in the language of ``TTree::Draw``.
    cut, weight
        Expressions whose product weights each entry. An entry of weight 0 is left out.
    blind
        Intervals of the first expression whose entries are left out, also of notes and errors.
    """
    selection = Selection(tuple(expressions), cut, weight, blind=blind)
    pieces: list[list[Array]] = []
    invalid: Counter[str] = Counter()
    remarks: dict[str, None] = {}
    sizes: list[int] = []
    for part, chain in chained(ntuple, selection.needs_chain):
        sizes.append(0)
        with part.open() as table, np.errstate(all="ignore"):
            program = Program(table, chain)
            draw = program.draw(selection, allow_text=True)
            for read in table.chunks(program.leaves):
                for block in Selector.over(program, read()):
                    pieces.append(_rows(block, draw, invalid, sum(sizes)))
                    sizes[-1] += block.chunk.size
            remarks.update(dict.fromkeys(table.notes))
    pieces = [piece for piece in pieces if len(piece[0])]
    if not pieces:  # no entry passed
        pieces = [[np.zeros(0)] * (len(expressions) + 2)]
    entries, weights, *columns = zip(*pieces, strict=True)
    values = {}
    for text, column in zip(expressions, columns, strict=True):
        if len({piece.dtype.kind for piece in column}) > 1:
            raise InputError(
                f"{ntuple.name}: {quoted(text)} is text in some files and numbers in others. "
                "Store it the same way in all."
            )
        values[text] = np.concatenate(column)
    joined = np.concatenate(weights)
    return Columns(
        values,
        None if np.all(joined == 1) else joined,
        (*remarks, *notes(ntuple.name, invalid)),
        np.concatenate(entries).astype(np.int64, copy=False),
        tuple(sizes),
    )


def _rows(block: Selector, draw: Draw, invalid: Counter[str], first: int) -> list[Array]:
    """The numbers, from ``first``, the weights and then each variable of a block's entries."""
    selected = block.select(draw)
    block.check_weights(draw, selected)
    invalid.update(selected.invalid)
    rows = selected.rows[selected.weights[selected.rows] != 0]
    columns = [values[rows] for values in selected.variables]
    for text, values in zip(draw.selection.variables, columns, strict=True):
        is_text = values.dtype.kind == "U"
        bad = values == "" if is_text else ~np.isfinite(values)
        if bad.any():
            cut = f'{text}!=""' if is_text else f"TMath::Finite({text})"
            raise InputError(
                f"{block.place(selected, rows[bad.argmax()])}: the value of {quoted(text)} is "
                f"missing{'' if is_text else ' or not finite'}. Fill it in, or leave out such "
                f"entries with the cut {quoted(cut)}."
            )
    return [selected.loop.entry[rows].astype(np.int64) + first, selected.weights[rows], *columns]
