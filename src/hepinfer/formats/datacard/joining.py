"""Reads the lines of several cards as those of the one card that ``combineCards.py`` writes."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterator, Sequence

from hepinfer.formats.datacard.card import Line
from hepinfer.formats.datacard.definitions import BOUNDS
from hepinfer.formats.datacard.edits import (
    apply_edit,
    chosen,
    combine_matches,
    is_freeze,
    is_global_rename,
)
from hepinfer.formats.datacard.nuisances import Nuisances
from hepinfer.model.specification import Factor

_Step = tuple[Nuisances, Line]


def read_lines(cards: Sequence[Nuisances]) -> None:
    """Read every line after the rates: one card's in their order, several cards' as combined.

    Parameters
    ----------
    cards
        The cards that are loaded together.
    """
    steps = [(card, line) for card in cards for line in card.lines]
    every = [effects for card in cards for effects in card.effects]
    ordered = steps if len(cards) == 1 else _in_combined_order(cards, steps)
    for card, line in ordered:
        if line.words[1] == "edit":
            apply_edit(line, card.definitions, card.effects, every)
        else:
            card.read(line)


def _in_combined_order(cards: Sequence[Nuisances], steps: list[_Step]) -> Iterator[_Step]:
    """The tables, the ``param`` lines, then the edits. Each step is to be taken before the next."""
    _combine_kinds(steps)
    yield from (step for step in steps if step[1].words[1] not in ("param", "edit"))
    yield from (step for step in steps if step[1].words[1] == "param")
    labels = {card: f"ch{number}" for number, card in enumerate(cards, 1)}
    # combineCards.py writes each edit once, and sorts them by length and text.
    rewritten = {
        _rewritten(card, line, labels[card]): (card, line)
        for card, line in reversed(steps)
        if line.words[1] == "edit"
    }
    texts = {step: words for words, step in rewritten.items()}
    edits = sorted(texts, key=lambda step: (len(texts[step]), texts[step]), reverse=True)
    while edits:
        ready = next((i for i, step in enumerate(edits) if not _must_wait(step, edits)), 0)
        for waiting in edits[:ready]:
            if texts[waiting][0] == "drop" and "ifexists" in texts[waiting]:
                raise waiting[1].error(
                    "combineCards.py would put this line before the edit that gives the "
                    "systematic its name, and drop nothing. Drop it under its earlier name."
                )
        card, line = edits.pop(ready)
        yield card, line
        _note_missed_columns(card, line, labels[card])


def _combine_kinds(steps: list[_Step]) -> None:
    """A systematic that is ``shape`` on one line and ``lnN`` on another is ``shape?`` on both."""
    namesakes: dict[str, list[_Step]] = {}
    for card, line in steps:
        if line.words[1] in BOUNDS:
            namesakes.setdefault(line.words[0], []).append((card, line))
    for group in namesakes.values():
        if len({line.words[1] for _, line in group}) == 1:
            continue
        acting = [(card, line) for card, line in group if card.acts(line)]
        kinds = {line.words[1] for _, line in acting}
        optional = {kind.removesuffix("?") + "?" for kind in kinds - {"lnN"}}
        if len(kinds) > 1 and len(optional) == 1 and optional <= BOUNDS.keys():
            for card, line in acting:
                card.combined_kinds[line] = min(optional)


def _selects_columns(line: Line) -> bool:
    return len(line.words) > 5 and not is_freeze(line)


def _labelled(card: Nuisances, label: str, channel: str) -> str:
    return f"{label}_{channel}" if len(card.by_channel) > 1 else label


def _rewritten(card: Nuisances, line: Line, label: str) -> tuple[str, ...]:
    """The action and the arguments of an edit, as ``combineCards.py`` writes them."""
    if not _selects_columns(line):
        return line.words[2:]
    action, process, channel, *rest = line.words[2:]
    if "*" in (process, channel) and "ifexists" not in rest:
        rest.append("ifexists")
    if process == "*":
        process = f"({'|'.join(card.processes)})"
    if channel == "*":
        channel = _labelled(card, label, f"({'|'.join(card.by_channel)})")
    else:
        channel = _labelled(card, label, "") + channel
    return action, process, channel, *rest


def _note_missed_columns(card: Nuisances, line: Line, label: str) -> None:
    """Say so if an edit acts on a column that its rewritten patterns no longer match."""
    if not _selects_columns(line):
        return
    _, process, channel, *_ = _rewritten(card, line, label)
    for effects in chosen(line, card.effects):
        column = effects.column
        name = _labelled(card, label, column.channel)
        reached = combine_matches(channel.replace("+", r"\+"), name)
        if not (reached and combine_matches(process, column.process)):
            card.definitions.notes.append(
                f"{line.place}: this edit acts on {column}, as in the card alone. "
                f"combineCards.py rewrites its patterns as {process} {channel}, which miss it."
            )
            return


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
    first = names[0] if names else None
    second = names[1] if len(names) > 1 else None
    if line.words[2:3] == ("add",):
        return None, first
    return first, second if line.words[2:3] == ("rename",) else None


def wildcard_notes(cards: Sequence[Nuisances]) -> list[str]:
    """A note for each line whose ``*`` would match more if the cards were written as one.

    Parameters
    ----------
    cards
        The cards that are loaded together.
    """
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


def combination_notes(card: Nuisances) -> list[str]:
    """What to say if the model of a card that was read alone is multiplied by another.

    Parameters
    ----------
    card
        The card, after its lines were read.
    """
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
