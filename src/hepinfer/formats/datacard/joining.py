"""Reads the lines of several cards as those of the one card that ``combineCards.py`` writes."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterator, Sequence

from hepinfer.formats.datacard.card import Line
from hepinfer.formats.datacard.edits import apply_edit, is_freeze, is_global_rename
from hepinfer.formats.datacard.nuisances import Nuisances
from hepinfer.model.specification import Factor

_Step = tuple[Nuisances, Line]


def read_lines(cards: Sequence[Nuisances]) -> None:
    """Read every line after the rates: one card's in their order, several cards' as combined."""
    steps = [(card, line) for card in cards for line in card.lines]
    every = [effects for card in cards for effects in card.effects]
    for card, line in steps if len(cards) == 1 else _in_combined_order(steps):
        if line.words[1] == "edit":
            apply_edit(line, card.definitions, card.effects, every)
        else:
            card.read(line)


def _in_combined_order(steps: list[_Step]) -> Iterator[_Step]:
    """The tables, the ``param`` lines, then the edits. Each step is to be taken before the next."""
    yield from (step for step in steps if step[1].words[1] not in ("param", "edit"))
    yield from (step for step in steps if step[1].words[1] == "param")
    edits = [step for step in steps if step[1].words[1] == "edit"]
    edits.sort(key=lambda step: _sorting_key(step[1]), reverse=True)
    while edits:
        ready = next((i for i, step in enumerate(edits) if not _must_wait(step, edits)), 0)
        yield edits.pop(ready)


def _sorting_key(line: Line) -> tuple[int, tuple[str, ...]]:
    """``combineCards.py`` sorts edits by length and text, having added ifexists to any with *."""
    words = line.words[2:]
    if len(words) > 3 and "*" in words[1:3] and "ifexists" not in words:
        words = (*words, "ifexists")
    return len(words), words


def _must_wait(step: _Step, pending: list[_Step]) -> bool:
    """Whether an edit concerns a name that does not exist until a later one has made it."""
    card, line = step
    subject, _ = _used_and_made(line)
    if subject is None or subject in card.definitions.declarations:
        return False
    return any(_used_and_made(other)[1] == subject for _, other in pending)


def _used_and_made(line: Line) -> tuple[str | None, str | None]:
    """The systematic that an edit takes, and the one that it gives."""
    names = line.words[3:] if is_global_rename(line) else line.words[5:]
    first, second, *_ = (*names, None, None)
    if line.words[2:3] == ("add",):
        return None, first
    return first, second if line.words[2:3] == ("rename",) else None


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
