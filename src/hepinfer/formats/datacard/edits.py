"""The ``nuisance edit`` lines."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from hepinfer.errors import nearest
from hepinfer.formats.datacard.card import Line
from hepinfer.formats.datacard.definitions import Definitions, systematic
from hepinfer.formats.datacard.effects import Effects, check_sizes, effect
from hepinfer.model.specification import Factor

_MOST_OPERATORS = 5  # a pattern with more could backtrack for hours
_AMBIGUOUS_SET = re.compile(r"\[\[|\[[^]]*(--|&&|~~|\|\|)")


def is_freeze(line: Line) -> bool:
    """Whether a line is ``nuisance edit freeze``.

    Parameters
    ----------
    line
        A line after the rates.
    """
    return line.words[1:3] == ("edit", "freeze")


def is_global_rename(line: Line) -> bool:
    """Whether a line is ``nuisance edit rename OLD NEW``.

    Parameters
    ----------
    line
        A line after the rates.
    """
    return line.words[1:3] == ("edit", "rename") and len(line.words) == 5


def apply_edit(
    line: Line, definitions: Definitions, own: Sequence[Effects], every: Sequence[Effects]
) -> None:
    """Carry out one edit.

    Parameters
    ----------
    line
        The edit.
    definitions
        The parameters of the lines that were read so far.
    own, every
        The columns of the line's card, and those of all cards.
    """
    line.need(4, "nuisance edit ACTION ARGUMENTS...")
    action = line.words[2]
    if action == "freeze":
        _freeze(line, definitions)
    elif is_global_rename(line):
        _rename_everywhere(line, definitions, every)
    elif action == "rename":
        _rename(line, definitions, own)
    elif action == "drop":
        _drop(line, definitions, own)
    elif action == "add":
        _add(line, definitions, own, every)
    else:
        raise line.error(
            f"`nuisance edit {action[:40]}` is not supported. Make the change in the card's table."
        )


def _freeze(line: Line, definitions: Definitions) -> None:
    """Fix the free parameters that match, or the systematics if none of those does."""
    pattern = line.words[3]
    systematics = definitions.systematic_names()
    free = _matching(line, pattern, definitions.free_names())
    constrained = _matching(line, pattern, systematics)
    if free and free <= definitions.formulas.keys():
        raise line.error(f"{min(free)!r} is a formula. Freeze its parameters instead.")
    if not free and not constrained and line.words[4:] != ("ifexists",):
        raise line.error(
            f"nothing to freeze in the lines above. {nearest(pattern, definitions.declarations)}"
        )
    definitions.frozen |= free or constrained
    if free and (spared := constrained - free):
        definitions.notes.append(
            f"{line.place}: {pattern!r} matches free parameters such as {min(free)!r}, so as in "
            f"Combine it leaves systematics such as {min(spared)!r} floating."
        )


def _rename_everywhere(line: Line, definitions: Definitions, columns: Sequence[Effects]) -> None:
    old, new = line.words[3:]
    _require_two_names(line, old, new)
    if old not in definitions.declarations and definitions.new_names.get(old) == new:
        return  # several cards have this line
    _require_systematic(line, definitions, old)
    if old in definitions.added:
        _require_one_line(line, definitions, old)
    definitions.rename(old, new)
    for effects in columns:
        _move(effects, old, new)
        effects.factors = [Factor(new) if f.parameter == old else f for f in effects.factors]


def _rename(line: Line, definitions: Definitions, columns: Sequence[Effects]) -> None:
    line.need(7, "nuisance edit rename [PROCESS CHANNEL] OLD NEW")
    old, new = line.words[5:7]
    _require_two_names(line, old, new)
    if old not in definitions.declarations and "ifexists" in line.words[7:]:
        return
    _require_systematic(line, definitions, old)
    tabled = {item.kind: item for item in definitions.systematics(old) if item.kind != "param"}
    if not tabled:
        raise line.error(f"{old!r} has no entries in the table. Leave out PROCESS and CHANNEL.")
    _require_one_line(line, definitions, old)
    if new in definitions.added:
        definitions.repeated.add(new)
    definitions.copy(list(tabled.values()), new)
    overwritten = []
    for effects in chosen(line, columns):
        present = effects.named.pop(new, ())
        effects.add(*(item for item in present if item.kind not in tabled))
        overwritten += [effects.column for item in present if item.kind in tabled]
        _move(effects, old, new)
    if overwritten:
        _require_one_line(line, definitions, new)
        definitions.notes.append(
            f"{line.place}: as in Combine, the entries of {old!r}, even empty ones, replace those "
            f"that {new!r} had, such as for {overwritten[0]}."
        )


def _move(effects: Effects, old: str, new: str) -> None:
    effects.add(*(replace(item, name=new) for item in effects.named.pop(old, ())))


def _require_systematic(line: Line, definitions: Definitions, name: str) -> None:
    if definitions.systematics(name):
        return
    if name in definitions.free_names():
        raise line.error(f"{name!r} is no systematic. Rename it in its own lines.")
    known = definitions.systematic_names()
    raise line.error(f"no systematic {name!r} in the lines above. {nearest(name, known)}")


def _require_two_names(line: Line, old: str, new: str) -> None:
    if old == new:
        raise line.error(
            f"it renames {old!r} to itself, after which Combine may lose entries. Remove the line."
        )


def _require_one_line(line: Line, definitions: Definitions, name: str) -> None:
    """Refuse an edit of which Combine would apply only part."""
    if name in definitions.repeated:
        raise line.error(
            f"{name!r} has several lines in the table or from other edits, of which Combine would "
            "heed only one here. Merge them into one line of the table."
        )


def _drop(line: Line, definitions: Definitions, columns: Sequence[Effects]) -> None:
    line.need(6, "nuisance edit drop PROCESS CHANNEL NAME [ifexists]")
    known = definitions.declarations
    names = _matching(line, line.words[5], known)
    if not names and "ifexists" not in line.words[6:]:
        message = f"no systematic to drop. {nearest(line.words[5], known)}"
        if "*" not in line.words[3:5]:
            raise line.error(message)
        definitions.notes.append(f"{line.place}: {message}")  # Combine goes on too
    for effects in chosen(line, columns):
        for name in names:
            effects.named.pop(name, None)


def _add(
    line: Line, definitions: Definitions, columns: Sequence[Effects], every: Sequence[Effects]
) -> None:
    line.need(8, "nuisance edit add PROCESS CHANNEL NAME TYPE VALUE [overwrite]")
    name, kind, entry, *options = line.words[5:]
    if kind not in ("lnN", "lnU"):
        raise line.error("only lnN and lnU can be added. Write a line of the table.")
    if not any(name in effects.named for effects in every):
        definitions.added.add(name)
    definitions.declare(systematic(name, kind, line))
    if (added := effect(name, kind, entry, line)) is None:
        return
    definitions.notes += check_sizes([added])
    for effects in chosen(line, columns):
        if name in effects.named:
            _require_one_line(line, definitions, name)
        if name in effects.named and ("overwrite" not in options or "addq" in options):
            raise line.error(
                f"{name!r} already acts on {effects.column}. Give the total, with overwrite."
            )
        effects.named[name] = (added,)


def chosen(line: Line, columns: Sequence[Effects]) -> list[Effects]:
    """The columns of ``nuisance edit ACTION PROCESS CHANNEL ...``.

    Parameters
    ----------
    line
        The edit.
    columns
        Those of its card.
    """
    processes = _matching(line, line.words[3], {item.column.process for item in columns})
    pattern = line.words[4].replace("+", r"\+")  # as in Combine, for channels such as mu+jets
    channels = _matching(line, pattern, {item.column.channel for item in columns})
    found = [c for c in columns if c.column.process in processes and c.column.channel in channels]
    if not found and "ifexists" not in line.words[5:]:
        raise line.error(
            f"no process matches {line.words[3]!r} in {line.words[4]!r}. "
            "Check both names, or add ifexists."
        )
    return found


def _matching(line: Line, pattern: str, names: Collection[str]) -> set[str]:
    """The names that are ``pattern``, a regular expression; a bare ``*`` is every name."""
    if pattern == "*":
        return set(names)
    if pattern.isidentifier():
        return {pattern} if pattern in names else set()
    if len(re.findall(r"[*+?{(]", pattern)) > _MOST_OPERATORS or re.search(r"\)[*+{]", pattern):
        raise line.error(f"the pattern {pattern[:40]!r} is too intricate. Use several lines.")
    try:
        if _AMBIGUOUS_SET.search(pattern):
            raise re.error("a set whose meaning Python has reserved")
        expression = re.compile(pattern)
    except (re.error, OverflowError):
        raise line.error(f"{pattern[:40]!r} is no regular expression. Write .* for any.") from None
    found = {name for name in names if name == pattern or expression.fullmatch(name)}
    anchored = f"{pattern}$" if is_freeze(line) else pattern
    if missed := [name for name in found if not combine_matches(anchored, name)]:
        raise line.error(
            f"in Combine, the pattern {pattern[:40]!r} misses {min(missed)!r}. Put longer names "
            "first, as in ttH|tt, and a backslash before a sign such as + in a name."
        )
    return found


def combine_matches(pattern: str, name: str) -> bool:
    """Whether the first match of a pattern is the whole name, which is all that Combine tries.

    Parameters
    ----------
    pattern
        A regular expression. An invalid one matches nothing.
    name
        A process, channel or systematic.
    """
    try:
        match = re.match(pattern, name)
    except re.error:
        return False
    return match is not None and match.end() == len(name)
