"""The text of a datacard: its table of rates, and the lines that follow it."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass, field
from pathlib import Path

from hepinfer.errors import InputError, nearest
from hepinfer.files import read_text
from hepinfer.formats import checks

_HEADER = ("imax", "jmax", "kmax", "shapes", "bin", "observation", "process", "rate")
_RULE = re.compile(r"--+.*|[-=_*]+")
_NUISANCE_TYPE = re.compile(r"ln[NU]|gmN|shape[NU?]*|(rateP|flatP|p)aram|extArg|autoMCStats|edit")
_MAX_CARD_BYTES = 64 * 2**20  # every word becomes an object, which takes many times its length


@dataclass(frozen=True)
class Line:
    """The words of one line, and where it stands."""

    path: Path
    position: int
    words: tuple[str, ...]

    @property
    def place(self) -> str:
        """The file and the line's number."""
        return f"{self.path}, line {self.position}"

    def error(self, message: str) -> InputError:
        """An error about this line.

        Parameters
        ----------
        message
            The cause and the remedy, to follow the line's place.
        """
        return InputError(f"{self.place}: {message}")

    def number(self, text: str) -> float:
        """``text`` as a finite number.

        Parameters
        ----------
        text
            One of the line's words, or part of one.
        """
        return checks.number(text, f"{self.place}:")

    def need(self, count: int, form: str) -> None:
        """Refuse a line of fewer than ``count`` words.

        Parameters
        ----------
        count
            The least number of words.
        form
            How such a line is written, for the message.
        """
        if len(self.words) < count:
            raise self.error(f"the line is too short. Write it as: {form}")


@dataclass(frozen=True)
class RateColumn:
    """One process in one channel. A ``rate`` of −1 stands for its histogram's sum."""

    channel: str
    process: str
    signal: bool
    rate: float

    def __str__(self) -> str:
        return f"process {self.process!r} in bin {self.channel!r}"


@dataclass
class Card:
    """``shapes`` is keyed by channel and process. ``lines`` are those after the rates."""

    path: Path
    observed: dict[str, float] = field(default_factory=dict)
    columns: list[RateColumn] = field(default_factory=list)
    shapes: dict[tuple[str, str], Line] = field(default_factory=dict)
    declared: dict[str, Line] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def skip(self, line: Line, reason: str) -> None:
        """Pass over a line, and say so.

        Parameters
        ----------
        line
            The line.
        reason
            Why, to follow its text in the note.
        """
        text = " ".join(line.words)[:40]
        self.notes.append(f"{line.place}: {text!r} {reason}. As in Combine, it is skipped.")

    def check_count(self, keyword: str, found: int, what: str) -> None:
        """Compare with ``imax``, ``jmax`` or ``kmax``, which guard against lost lines.

        Parameters
        ----------
        keyword
            One of the three.
        found
            The number that the card has.
        what
            What was counted, in the plural.
        """
        line = self.declared.get(keyword)
        if line and line.words[1] != "*" and line.number(line.words[1]) != found:
            raise line.error(
                f"{keyword} is {line.words[1]}, but the card has {found} {what}. "
                "Restore what is missing, or correct the number (* accepts any)."
            )


def parse(path: Path) -> Card:
    """Split a datacard into its parts.

    Parameters
    ----------
    path
        The card's file.
    """
    card = Card(path)
    table: dict[str, list[Line]] = {"bin": [], "observation": [], "process": [], "rate": []}
    lines = _lines(path)
    first_words = {line.words[0] for line in lines}
    for line in lines:
        words = line.words
        keyword = _keyword(words, first_words)
        if table["rate"] and len(words) == 1:
            card.skip(line, "is a single word")
        elif table["rate"]:
            card.lines.append(line)
        elif keyword == "shapes":
            line.need(4, "shapes PROCESS CHANNEL FILE HISTOGRAM [VARIED_HISTOGRAM]")
            if card.shapes.setdefault((words[2], words[1]), line) is not line:
                raise line.error("these shapes were already given. Remove one of the two lines.")
        elif keyword in _HEADER:
            line.need(2, f"{keyword} VALUE...")
            if keyword in table:
                table[keyword].append(line)
            else:
                card.declared[keyword] = line
        elif _is_misspelt(keyword, words):
            raise line.error(f"unknown directive {words[0][:40]!r}. {nearest(keyword, _HEADER)}")
        elif len(words) > 1 and _NUISANCE_TYPE.fullmatch(words[1]):
            card.skip(line, "stands above the `rate` line")
        elif card.declared or card.shapes or any(table.values()):  # so it is no title
            card.skip(line, "is no directive")
    if len(table["process"]) != 2 or not table["rate"] or len(table["bin"]) not in (1, 2):
        raise InputError(
            f"{path}: not a datacard, which needs a `bin` line, two `process` lines and a `rate` "
            "line. Add what is missing, or check the path."
        )
    names, ids = _names_and_numbers(*table["process"])
    _read_columns(card, table["bin"][-1], names, ids, table["rate"][0])
    _read_observations(card, table["bin"], table["observation"])
    return card


def _lines(path: Path) -> list[Line]:
    """The lines that are not empty, a comment or a rule."""
    lines = []
    for position, text in enumerate(read_text(path, _MAX_CARD_BYTES).splitlines(), 1):
        words = tuple(text.partition("#")[0].split())
        if words and not _RULE.fullmatch(" ".join(words)):
            lines.append(Line(path, position, words))
    return lines


def _keyword(words: tuple[str, ...], first_words: set[str]) -> str:
    """A line's first word. A directive may have capitals, unless it reads as free text."""
    lower = words[0].lower()
    if lower == "shapes":
        is_directive = "FAKE" in words or ".root" in " ".join(words)
    else:
        is_directive = lower not in first_words
    return lower if is_directive else words[0]


def _is_misspelt(keyword: str, words: tuple[str, ...]) -> bool:
    """Free text may stand above the rates, but a mistyped directive must not pass for it."""
    like_a_directive = len(words) > 1 and (words[1] == "*" or ".root" in " ".join(words))
    return like_a_directive and bool(difflib.get_close_matches(keyword, _HEADER))


def _names_and_numbers(first: Line, second: Line) -> tuple[Line, Line]:
    """The two ``process`` lines, which may stand in either order, with that of names first."""
    if re.fullmatch(r"-?\d+", first.words[1]) and not re.fullmatch(r"-?\d+", second.words[1]):
        return second, first
    return first, second


def _read_columns(card: Card, bins: Line, names: Line, ids: Line, rates: Line) -> None:
    for line in (names, ids, rates):
        if len(line.words) != len(bins.words):
            raise line.error(
                f"it has {len(line.words) - 1} entries, but the `bin` line above has "
                f"{len(bins.words) - 1}. Give one for each column."
            )
    seen = set()
    signals: dict[str, bool] = {}
    rows = (line.words[1:] for line in (bins, names, ids, rates))
    for channel, process, identifier, rate in zip(*rows, strict=True):
        if (channel, process) in seen:
            raise names.error(f"process {process!r} is twice in bin {channel!r}. Rename one.")
        seen.add((channel, process))
        signal = ids.number(identifier) <= 0
        if signals.setdefault(process, signal) != signal:
            raise ids.error(f"{process!r} is both a signal and a background. Give it one number.")
        card.columns.append(RateColumn(channel, process, signal, rates.number(rate)))
    card.check_count(
        "jmax", len({c.process for c in card.columns}) - 1, "processes after the first"
    )


def _read_observations(card: Card, bins: list[Line], observations: list[Line]) -> None:
    used = list(dict.fromkeys(column.channel for column in card.columns))
    names = list(bins[0].words[1:]) if len(bins) == 2 else used
    if sorted(names) != sorted(used):
        odd = min(set(names) ^ set(used), default=names[0])
        raise bins[0].error(
            f"the two `bin` lines disagree about {odd!r}. List each bin once in both."
        )
    card.check_count("imax", len(names), "bins")
    counts = [line.number(word) for line in observations for word in line.words[1:]]
    if observations and len(counts) != len(names):
        raise observations[-1].error(
            f"{len(counts)} observations for {len(names)} bins. Give one each."
        )
    card.observed = dict(zip(names, counts or [-1.0] * len(names), strict=True))
