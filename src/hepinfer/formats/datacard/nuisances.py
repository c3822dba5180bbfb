"""The lines after the rates: systematics, free parameters, groups and MC statistics."""

from __future__ import annotations

import fnmatch
import math
import re
from dataclasses import dataclass, replace

from hepinfer.errors import InputError, nearest
from hepinfer.formats.datacard import effects as table
from hepinfer.formats.datacard.card import Card, Line
from hepinfer.formats.datacard.definitions import BOUNDS, Declaration, Definitions, Turn, systematic
from hepinfer.formats.root_formula import root_formula
from hepinfer.model.parameters import GaussianConstraint, Parameter, PoissonConstraint
from hepinfer.model.specification import Factor

_COUNTED_BY_KMAX = (*BOUNDS, "gmN", "param")
_KINDS = (*_COUNTED_BY_KMAX, "rateParam", "extArg", "flatParam", "autoMCStats", "group", "edit")
_SPELLINGS = {kind.lower(): kind for kind in _KINDS}
_ENTRY = re.compile(r"-+|[\d.][-+\d./eE]*")
_HALF_A_RATIO = re.compile(r"/|/[\d.]+|[\d.]+/")
_PARAM_SIGMAS = 4  # Combine's range for a `param` line that gives none


@dataclass(frozen=True)
class AutoStatistics:
    """The arguments of ``autoMCStats``."""

    threshold: float
    include_signal: bool = False
    histogram_mode: float = 1


class Nuisances:
    """Reads one card's lines into each column's `Effects` and the shared ``definitions``.

    ``place`` is the card's number among several, or ``None`` if it is alone.
    ``combined_kinds`` gives the type that a line takes from its namesakes in other cards.
    """

    def __init__(self, card: Card, definitions: Definitions, place: int | None) -> None:
        self.card = card
        self._place = place
        self.processes = list(dict.fromkeys(column.process for column in card.columns))
        self._scaled: dict[str, int] = {}
        self.definitions = definitions
        self.lines = [_standardised(line) for line in card.lines]
        self.effects = [table.Effects(column) for column in card.columns]
        self.combined_kinds: dict[Line, str] = {}
        self.statistics: dict[str, AutoStatistics] = {}
        self.by_channel: dict[str, list[table.Effects]] = {name: [] for name in card.observed}
        for effects in self.effects:
            self.by_channel[effects.column.channel].append(effects)
        self._readers = {
            **dict.fromkeys(BOUNDS, self._systematic),
            "gmN": self._sideband,
            "param": self._gaussian,
            "rateParam": self._rate_parameter,
            "extArg": self._external,
            "flatParam": self._flat,
            "autoMCStats": self._auto_statistics,
            "group": self._group,
        }
        kinds = [line.words[1] for line in self.lines]
        if "edit" not in kinds:
            card.check_count("kmax", sum(kind in _COUNTED_BY_KMAX for kind in kinds), "systematics")

    def read(self, line: Line) -> None:
        """Take in one of the `lines` that is no edit.

        Parameters
        ----------
        line
            The line, whose second word is its type.
        """
        self._readers[line.words[1]](line)

    def columns_matching(self, channel: str, process: str) -> list[table.Effects]:
        """The columns that two patterns with ``*`` and ``?`` select.

        Parameters
        ----------
        channel, process
            The patterns.
        """
        return [
            effects
            for match in fnmatch.filter(self.by_channel, channel)
            for effects in self.by_channel[match]
            if fnmatch.fnmatchcase(effects.column.process, process)
        ]

    def acts(self, line: Line) -> bool:
        """Whether a log-normal or shape line changes a process that has a rate.

        Parameters
        ----------
        line
            A line with one entry for each column.
        """
        name, kind, *entries = line.words
        pairs = zip(self.card.columns, entries, strict=False)
        return any(column.rate and table.effect(name, kind, entry, line) for column, entry in pairs)

    def _enter(self, line: Line, first: int) -> None:
        """Give the columns their entries. Words after the last column are a comment."""
        name, kind = line.words[:2]
        entries = line.words[first : first + len(self.effects)]
        rest = line.words[first + len(self.effects) :]
        if any(map(_HALF_A_RATIO.fullmatch, (*entries, *rest[:1]))):
            raise line.error(
                "spaces around / split an entry in two. Write it without them, as in 0.9/1.15."
            )
        if len(entries) < len(self.effects) or (rest and all(map(_ENTRY.fullmatch, rest))):
            raise line.error(
                f"it has {len(entries) + len(rest)} entries for {len(self.effects)} columns. "
                "Give one for each, with - where it has no effect."
            )
        found = {entry: table.effect(name, kind, entry, line) for entry in dict.fromkeys(entries)}
        self.definitions.notes += table.check_sizes([*filter(None, found.values())])
        if combined := self.combined_kinds.get(line):
            found = {entry: table.effect(name, combined, entry, line) for entry in found}
        pairs = zip(self.effects, entries, strict=True)
        acting = [(effects, effect) for effects, entry in pairs if (effect := found[entry])]
        if self._place is not None and any(effects.column.rate for effects, _ in acting):
            self._supersede(line)
        for effects, effect in acting:
            effects.add(effect)

    def _supersede(self, line: Line) -> None:
        """Of a card's lines for one systematic, ``combineCards.py`` keeps the last."""
        name = line.words[0]
        earlier = [item for effects in self.effects for item in effects.named.pop(name, ())]
        if earlier:
            self.definitions.notes.append(
                f"{line.place}: as with combineCards.py, this line for {name!r} replaces line "
                f"{earlier[0].line.position}. Merge the two if both are meant to act."
            )

    def _declare(self, line: Line, parameter: Parameter) -> None:
        self.definitions.declare(Declaration(parameter, line.words[1], line))

    def _systematic(self, line: Line) -> None:
        name = line.words[0]
        kind = self.combined_kinds.get(line, line.words[1])
        if self._place is None and self.definitions.of_kinds(name, (kind,)):
            self.definitions.repeated.add(name)
        self.definitions.declare(systematic(name, kind, line))
        self._enter(line, 2)

    def _sideband(self, line: Line) -> None:
        line.need(4, "NAME gmN COUNT WEIGHTS...")
        if (count := line.number(line.words[2])) < 0:
            raise line.error("the gmN count is negative. Give the events in the sideband.")
        parameter = Parameter(line.words[0], count + 1, 0.0, constraint=PoissonConstraint(count))
        self._declare(line, parameter)
        self._enter(line, 3)

    def _external(self, line: Line) -> None:
        line.need(3, "NAME extArg VALUE [LOW,HIGH]")
        self._declare(line, _variable(line, " ".join(line.words[2:])))

    def _rate_parameter(self, line: Line) -> None:
        line.need(5, "NAME rateParam CHANNEL PROCESS VALUE [LOW,HIGH]")
        name, _, channel, process, *rest = line.words
        channels = fnmatch.filter(self.by_channel, channel)
        processes = fnmatch.filter(self.processes, process)
        # Like Combine, accept a real channel and a real process that never meet.
        if not channels or not processes:
            raise line.error(f"no process matches {process!r} in {channel!r}. Check both names.")
        turn = self._turn([f"{c}AND{p}" for p in processes for c in channels])
        if len(rest) > 1 and not re.search(r"[\[\]]", rest[-1]):
            self._formula(line, " ".join(rest[:-1]), rest[-1].split(","))
        else:
            parameter = _variable(line, " ".join(rest))
            self.definitions.declare(Declaration(parameter, "rateParam", line, turn))
        for effects in self.columns_matching(channel, process):
            effects.factors.append(Factor(name))

    def _turn(self, columns: list[str]) -> Turn:
        """When Combine comes to a ``rateParam`` line for these columns, spelt as it keys them.

        It goes through the columns in the order in which they got their first such line, and
        ``combineCards.py`` sorts those of each card.
        """
        if self._place is not None:
            return self._place, min(columns)
        return min(self._scaled.setdefault(column, len(self._scaled)) for column in columns), ""

    def _formula(self, line: Line, text: str, arguments: list[str]) -> None:
        try:
            formula, notes = root_formula(text, arguments)
        except InputError as error:
            raise line.error(str(error)) from None
        if not formula.names:
            raise line.error(f"{text!r} is no formula. Write a start and range as: 1 [0,5]")
        self.definitions.define(line, formula)
        self.definitions.notes += [f"{line.place}: {note}" for note in notes]

    def _gaussian(self, line: Line) -> None:
        line.need(4, "NAME param MEAN SIGMA [LOW,HIGH]")
        name = line.words[0]
        mean = line.number(line.words[2])
        widths = [abs(line.number(part)) for part in line.words[3].split("/", 1)]
        if mean + min(widths) == mean:
            raise line.error(f"{name!r} has no width. Give one, or write: extArg {mean:g} [const]")
        low = mean - _PARAM_SIGMAS * widths[0]
        high = mean + _PARAM_SIGMAS * widths[-1]
        if len(line.words) > 4:
            low, high = _range(line, "".join(line.words[4:]))
        constraint = GaussianConstraint(mean, widths[0], widths[1] if len(widths) > 1 else None)
        start = min(max(mean, low), high)
        self._declare(line, Parameter(name, start, low, high, low == high, constraint))

    def _flat(self, line: Line) -> None:
        self.definitions.flat[line.words[0]] = line

    def _auto_statistics(self, line: Line) -> None:
        line.need(3, "CHANNEL autoMCStats THRESHOLD [INCLUDE_SIGNAL] [HISTOGRAM_MODE]")
        given = [line.number(word) for word in line.words[2:]]
        include_signal = len(given) > 1 and given[1] != 0
        mode = given[2] if len(given) > 2 else 1
        channels = fnmatch.filter(self.card.observed, line.words[0])
        if not channels:
            raise line.error(f"no such channel. {nearest(line.words[0], self.card.observed)}")
        if mode not in (1, 2):
            raise line.error(f"histogram mode {mode:g} is not supported. Use 1 or 2.")
        self.statistics |= dict.fromkeys(channels, AutoStatistics(given[0], include_signal, mode))

    def _group(self, line: Line) -> None:
        if line.words[2:3] not in (("=",), ("+=",)):
            raise line.error("a group needs = or +=. Write it as: NAME group = PARAMETERS...")
        members = map(_parameter_name, line.words[3:])
        self.definitions.groups.append(replace(line, words=(*line.words[:3], *members)))


def _standardised(line: Line) -> Line:
    """A line with its type and its parameter's name as Combine spells them."""
    kind = _SPELLINGS.get(line.words[1].lower())
    if kind is None:
        raise line.error(
            f"{line.words[1][:40]!r} lines are not supported. {nearest(line.words[1], _KINDS)}"
        )
    # Combine floats such a parameter in every method but its toys.
    name = line.words[0].removesuffix("[nofloat]")
    if kind not in ("autoMCStats", "group"):
        name = _parameter_name(name)
    return replace(line, words=(name, kind, *line.words[2:]))


def _parameter_name(written: str) -> str:
    return f"theta{written}" if written[:1].isdigit() else written


def _variable(line: Line, text: str) -> Parameter:
    """A parameter from ``VALUE``, ``VALUE [LOW,HIGH]`` or ``VALUE [const]``."""
    name = line.words[0]
    if ":" in text:
        raise line.error(
            f"{name!r} comes from a RooWorkspace, which is not read. "
            "Give its value or its formula in the card."
        )
    written, bracket, bounds = text.partition("[")
    value = line.number(written)
    constant = bounds.strip("] ") == "const"
    if constant or not bracket:
        return Parameter(name, value, fixed=constant)
    low, high = _range(line, bracket + bounds)
    return Parameter(name, min(max(value, low), high), low, high, fixed=low == high)


def _range(line: Line, text: str) -> tuple[float, float]:
    ends = [part.strip() for part in text.strip("[] ").split(",")]
    if len(ends) == 2:
        low = -math.inf if ends[0].lower() == "-inf" else line.number(ends[0])
        high = math.inf if ends[1].lower() in ("inf", "+inf") else line.number(ends[1])
        if low <= high:
            return low, high
    raise line.error(f"{text!r} is not a range. Write it as [LOW,HIGH].")
