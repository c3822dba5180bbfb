"""Reads the lines of several cards as those of the one card that ``combineCards.py`` writes."""

from __future__ import annotations

import enum
import fnmatch
from collections.abc import Iterator, Sequence

from hepinfer.formats.datacard.card import Line
from hepinfer.formats.datacard.edits import apply_edit, is_freeze, is_global_rename
from hepinfer.formats.datacard.nuisances import Nuisances
from hepinfer.model.specification import Factor


class _Turn(enum.IntEnum):
    """Where a line stands in a combined card."""

    TABLE = enum.auto()
    PARAM = enum.auto()
    COLUMN_EDIT = enum.auto()
    RENAME = enum.auto()
    FREEZE = enum.auto()


def read_lines(cards: Sequence[Nuisances]) -> None:
    """Read every line after the rates: one card's in their order, several cards' by turns."""
    steps = [(turn, card, line) for card in cards for turn, line in _turns(card.lines)]
    if len(cards) > 1:
        steps.sort(key=lambda step: step[0])
    every = [effects for card in cards for effects in card.effects]
    for _, card, line in steps:
        if line.words[1] == "edit":
            apply_edit(line, card.definitions, card.effects, every)
        else:
            card.read(line)


def _turns(lines: Sequence[Line]) -> Iterator[tuple[_Turn, Line]]:
    new_names: set[str] = set()
    for line in lines:
        if line.words[1] != "edit":
            turn = _Turn.PARAM if line.words[1] == "param" else _Turn.TABLE
        elif is_freeze(line):
            turn = _Turn.FREEZE
        elif is_global_rename(line):
            turn = _Turn.RENAME
            new_names.add(line.words[4])
        else:  # an edit of a new name has to wait for it
            turn = _Turn.RENAME if new_names.intersection(line.words[5:6]) else _Turn.COLUMN_EDIT
        yield turn, line


def wildcard_notes(cards: Sequence[Nuisances]) -> list[str]:
    """A note for each line whose ``*`` would match more if the cards were written as one."""
    notes = []
    for card in cards:
        others = [other for other in cards if other is not card]
        for line in filter(_has_wildcard, card.lines):
            missed = [str(other.card.path) for other in others if _misses(line, other)]
            if missed:
                notes.append(
                    f"{line.place}: as with combineCards.py, the * of this {line.words[1]} line "
                    f"reaches only this card's channels. Repeat the line in {', '.join(missed)} "
                    "if it is meant to act there."
                )
    return notes


def reach_notes(card: Nuisances) -> list[str]:
    """What to say if the model of a card that was read alone is multiplied by another."""
    return [
        f"{line.place}: this line does not act on the other models of the combination. "
        "Datacards that are loaded together, as in load([first, second]), share their "
        "`freeze` and `rename` lines."
        for line in card.lines
        if is_freeze(line) or is_global_rename(line) or _has_wildcard(line)
    ][:1]


def _has_wildcard(line: Line) -> bool:
    """Whether a line selects its channels by a pattern."""
    if line.words[1] == "rateParam":
        return "*" in line.words[2]
    return line.words[1] == "autoMCStats" and "*" in line.words[0]


def _misses(line: Line, other: Nuisances) -> bool:
    """Whether a line's patterns match something in another card that lacks its effect."""
    if line.words[1] == "autoMCStats":
        channels = fnmatch.filter(other.by_channel, line.words[0])
        return bool(other.card.shapes) and any(name not in other.statistics for name in channels)
    name = other.definitions.new_names.get(line.words[0], line.words[0])
    columns = other.columns_matching(line.words[2], line.words[3])
    return any(Factor(name) not in effects.factors for effects in columns)
