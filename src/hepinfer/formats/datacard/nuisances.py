"""The lines after the rates: systematics, free parameters, groups and MC statistics."""

from __future__ import annotations

import fnmatch
import math
import re
from dataclasses import dataclass, field, replace

from hepinfer.errors import InputError, nearest
from hepinfer.formats.datacard.card import Card, Line
from hepinfer.model.formula import Formula
from hepinfer.model.parameters import GaussianConstraint, Parameter, PoissonConstraint
from hepinfer.model.specification import Factor, Normalisation, formula_order

_BOUNDS = {"lnN": 7.0, "lnU": 1.0, "shape": 4.0, "shapeN": 7.0, "shapeU": 1.0}
_BOUNDS |= {"shape?": 7.0, "shapeN?": 7.0}


@dataclass(frozen=True)
class ShapeEffect:
    """A column's entry on a shape line, which needs histograms to be understood."""

    name: str
    kind: str
    entry: str
    line: Line


@dataclass
class Effects:
    """All that acts on one column. ``sideband`` is a gmN line, with its count and weight."""

    factors: list[Factor | Normalisation] = field(default_factory=list)
    shapes: list[ShapeEffect] = field(default_factory=list)
    sideband: tuple[Line, float, float] | None = None


@dataclass(frozen=True)
class AutoStatistics:
    """The arguments of ``autoMCStats``."""

    threshold: float
    include_signal: bool = False
    histogram_mode: float = 1


def log_normal(name: str, entry: str, line: Line) -> Normalisation:
    """The modifier of an entry ``κ`` or ``κ_down/κ_up``."""
    kappas = [line.number(part) for part in entry.split("/", 1)]
    if min(kappas) <= 0:
        raise line.error(f"{name!r} scales a process by {entry}. Use positive factors.")
    return Normalisation(name, kappas[-1], kappas[0] if "/" in entry else 1 / kappas[0], "exponent")


class Nuisances:
    """Reads a card's lines into parameters, formulas and each column's `Effects`."""

    def __init__(self, card: Card, mass: float | None) -> None:
        self.card = card
        self.parameters: dict[str, Parameter] = {}
        self.formulas: dict[str, Formula] = {}
        self.effects = [Effects() for _ in card.columns]
        self.statistics: dict[str, AutoStatistics] = {}
        # In this order, each kind of line finds the parameters that it refers to.
        readers = {
            "rateParam": self._rate_parameter,
            "extArg": self._external,
            **dict.fromkeys(_BOUNDS, self._systematic),
            "gmN": self._sideband,
            "param": self._gaussian,
            "flatParam": lambda line: self._known(line, line.words[0]),
            "autoMCStats": self._auto_statistics,
            "group": self._group,
            "edit": self._edit,
        }
        spelling = {kind.lower(): kind for kind in readers}
        by_kind: dict[str, list[Line]] = {kind: [] for kind in readers}
        for line in card.lines:
            line.need(2, "NAME TYPE VALUES...")
            if (kind := spelling.get(line.words[1].lower())) is None:
                raise line.error(
                    f"{line.words[1][:40]!r} lines are not supported. "
                    + nearest(line.words[1], readers)
                )
            by_kind[kind].append(replace(line, words=(line.words[0], kind, *line.words[2:])))
        for kind, lines in by_kind.items():
            for line in lines:
                readers[kind](line)
        if not by_kind["edit"]:
            counted = sum(len(by_kind[kind]) for kind in (*_BOUNDS, "gmN", "param"))
            card.check_count("kmax", counted, "systematics")
        try:
            formula_order(self.formulas)
        except InputError as error:
            raise InputError(f"{card.path}: {error}") from None
        if mass is not None and any("MH" in formula.names for formula in self.formulas.values()):
            self.parameters.setdefault("MH", Parameter("MH", mass, fixed=True))

    def _entries(self, line: Line, first: int) -> list[tuple[Effects, str]]:
        """The columns that a line affects. Words after the last column are a comment."""
        entries = line.words[first : first + len(self.effects)]
        if len(entries) < len(self.effects):
            raise line.error(
                f"it has {len(entries)} entries for {len(self.effects)} columns. "
                "Write - where it has no effect."
            )
        return [
            (effects, entry)
            for effects, entry in zip(self.effects, entries, strict=True)
            if entry.strip("-") and ("/" in entry or line.number(entry) != 0)
        ]

    def _declare(self, line: Line, parameter: Parameter) -> str:
        name = parameter.name.removesuffix("[nofloat]")
        parameter = replace(parameter, name=name, fixed=parameter.fixed or name != parameter.name)
        if name == "r" or name in self.formulas:
            raise line.error(f"the name {name!r} is taken. Choose another.")
        if self.parameters.setdefault(name, parameter).constraint != parameter.constraint:
            raise line.error(f"{name!r} is already a parameter of another type. Rename one.")
        return name

    def _known(self, line: Line, name: str) -> None:
        if name not in self.parameters and name not in self.formulas:
            raise line.error(
                f"the card defines no parameter {name!r}, and those of a RooWorkspace are not "
                f"read. {nearest(name, self.parameters)}"
            )

    def _systematic(self, line: Line) -> None:
        kind, bound = line.words[1], _BOUNDS[line.words[1]]
        constraint = None if kind.endswith("U") else GaussianConstraint()
        name = self._declare(line, Parameter(line.words[0], 0.0, -bound, bound, False, constraint))
        for effects, entry in self._entries(line, 2):
            if kind.startswith("shape"):
                effects.shapes.append(ShapeEffect(name, kind, entry, line))
            elif (modifier := log_normal(name, entry, line)).up != 1 or modifier.down != 1:
                effects.factors.append(modifier)

    def _sideband(self, line: Line) -> None:
        line.need(4, "NAME gmN COUNT WEIGHTS...")
        if (count := line.number(line.words[2])) < 0:
            raise line.error("the gmN count is negative. Give the events in the sideband.")
        parameter = Parameter(line.words[0], count + 1, 0.0, constraint=PoissonConstraint(count))
        name = self._declare(line, parameter)
        for effects, entry in self._entries(line, 3):
            if effects.sideband is not None or line.number(entry) < 0:
                raise line.error("a process takes one gmN line, with a positive weight. Keep one.")
            effects.sideband = (line, count, line.number(entry))
            effects.factors.append(Factor(name))

    def _variable(self, line: Line, words: tuple[str, ...], *, fixed: bool) -> Parameter:
        """A parameter from ``VALUE``, ``VALUE [LOW,HIGH]`` or ``VALUE[LOW,HIGH]``."""
        text = " ".join(words)
        if ":" in text:
            raise line.error(
                f"{line.words[0]!r} comes from a RooWorkspace, which is not read. "
                "Give its value or its formula in the card."
            )
        value, bracket, bounds = text.partition("[")
        low, high = _range(line, bracket + bounds) if bracket else (-math.inf, math.inf)
        start = min(max(line.number(value), low), high)
        return Parameter(line.words[0], start, low, high, fixed and not bracket)

    def _external(self, line: Line) -> None:
        line.need(3, "NAME extArg VALUE [LOW,HIGH]")
        self._declare(line, self._variable(line, line.words[2:], fixed=True))

    def _rate_parameter(self, line: Line) -> None:
        line.need(5, "NAME rateParam CHANNEL PROCESS VALUE [LOW,HIGH]")
        name, _, channel, process, *rest = line.words
        if len(rest) == 2 and "[" not in rest[1]:
            try:
                self.formulas.setdefault(name, Formula(rest[0], rest[1].split(",")))
            except InputError as error:
                raise line.error(str(error)) from None
        elif name not in self.formulas:
            name = self._declare(line, self._variable(line, tuple(rest), fixed=False))
        matched = [
            effects
            for effects, column in zip(self.effects, self.card.columns, strict=True)
            if fnmatch.fnmatchcase(column.channel, channel)
            and fnmatch.fnmatchcase(column.process, process)
        ]
        # Like Combine, accept a real channel and a real process that never meet.
        channels = fnmatch.filter(self.card.observed, channel)
        if not matched and not (
            channels and fnmatch.filter([c.process for c in self.card.columns], process)
        ):
            raise line.error(f"no process matches {process!r} in {channel!r}. Check both names.")
        for effects in matched:
            effects.factors.append(Factor(name))

    def _gaussian(self, line: Line) -> None:
        line.need(4, "NAME param MEAN SIGMA [LOW,HIGH]")
        name, mean = line.words[0], line.number(line.words[2])
        widths = [abs(line.number(part)) for part in line.words[3].split("/", 1)]
        if min(widths) == 0:
            raise line.error(f"{name!r} has no width. Give one, or make it an extArg.")
        low, high = mean - 4 * widths[0], mean + 4 * widths[-1]
        if len(line.words) > 4:
            low, high = _range(line, "".join(line.words[4:]))
        constraint = GaussianConstraint(mean, widths[0], widths[1] if len(widths) > 1 else None)
        if name in self.parameters and self.parameters[name].constraint is None:
            del self.parameters[name]  # a rateParam, which this line constrains
        self._declare(
            line, Parameter(name, min(max(mean, low), high), low, high, False, constraint)
        )

    def _auto_statistics(self, line: Line) -> None:
        line.need(3, "CHANNEL autoMCStats THRESHOLD [INCLUDE_SIGNAL] [HISTOGRAM_MODE]")
        threshold, signal, mode = [
            *map(line.number, line.words[2:]),
            *(0, 1)[len(line.words) - 3 :],
        ][:3]
        channels = fnmatch.filter(self.card.observed, line.words[0])
        if not channels:
            raise line.error(f"no such channel. {nearest(line.words[0], self.card.observed)}")
        if mode not in (1, 2):
            raise line.error(f"histogram mode {mode:g} is not supported. Use 1 or 2.")
        self.statistics |= dict.fromkeys(channels, AutoStatistics(threshold, bool(signal), mode))

    def _group(self, line: Line) -> None:
        if line.words[2:3] not in (("=",), ("+=",)):
            raise line.error("a group needs = or +=. Write it as: NAME group = PARAMETERS...")
        for name in line.words[3:]:
            self._known(line, name)
            if name in self.parameters and self.parameters[name].group is None:
                self.parameters[name] = replace(self.parameters[name], group=line.words[0])

    def _edit(self, line: Line) -> None:
        line.need(4, "nuisance edit freeze NAME [ifexists]")
        if line.words[2] != "freeze":
            raise line.error(
                f"`nuisance edit {line.words[2]}` is not supported. "
                "Make the change in the card's table, as combineCards.py does."
            )
        # Regular expressions in cards are all but always names with `.*`, which cannot run away.
        pattern = re.sub(r"\.\*", "*", line.words[3].strip("^$"))
        names = fnmatch.filter(self.parameters, pattern)
        if not names and (line.words[4:] != ("ifexists",) or re.search(r"[|(+\\]", pattern)):
            raise line.error(f"no parameter to freeze. {nearest(pattern, self.parameters)}")
        self.parameters |= {name: replace(self.parameters[name], fixed=True) for name in names}


def _range(line: Line, text: str) -> tuple[float, float]:
    ends = [line.number(part) for part in text.strip("[] ").split(",")]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise line.error(f"{text!r} is not a range. Write it as [LOW,HIGH].")
    return ends[0], ends[1]
