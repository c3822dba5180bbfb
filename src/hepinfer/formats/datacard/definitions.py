"""The parameters and formulas of a set of cards, some of which several lines define."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from hepinfer.errors import nearest
from hepinfer.formats.datacard.card import Line
from hepinfer.formats.root_formula import renamed
from hepinfer.model.formula import Formula
from hepinfer.model.parameters import GaussianConstraint, Parameter

STRENGTH = Parameter("r", 1.0, 0.0, 20.0, high_is_hint=True)
FREE_KINDS = ("rateParam", "extArg")
# The types of line with one entry for each column, and the bound that each gives its parameter.
BOUNDS = {"lnN": 7.0, "lnU": 1.0, "shape": 4.0, "shapeU": 1.0}
BOUNDS |= dict.fromkeys(("shapeN", "shape2", "shapeN2"), 7.0)
BOUNDS |= dict.fromkeys(("shape?", "shapeN?", "shape2?", "shapeN2?"), 7.0)

Turn = tuple[int, str]


@dataclass(frozen=True)
class Declaration:
    """A parameter as one line of this ``kind`` describes it.

    Of several ``rateParam`` lines, Combine comes first to the one with the lowest ``turn``.
    """

    parameter: Parameter
    kind: str
    line: Line
    turn: Turn = (0, "")


def systematic(name: str, kind: str, line: Line) -> Declaration:
    """The declaration of a log-normal or shape systematic.

    Parameters
    ----------
    name
        The parameter's name.
    kind
        The line's type, one of `BOUNDS`.
    line
        The line that declares it.
    """
    constraint = None if kind.endswith("U") else GaussianConstraint()
    parameter = Parameter(name, 0.0, -BOUNDS[kind], BOUNDS[kind], constraint=constraint)
    return Declaration(parameter, kind, line)


class Definitions:
    """Collects what the lines of all the cards define; `parameters` then gives the outcome.

    Combine keeps lines of one name apart, and some edits reach only one of them. ``repeated`` are
    the systematics with several lines of a type, and ``added`` those whose line is an edit's.
    """

    def __init__(self, mass: float | None) -> None:
        self.mass = mass
        self.declarations: dict[str, list[Declaration]] = {}
        self.formulas: dict[str, Formula] = {}
        self.flat: dict[str, Line] = {}
        self.groups: list[Line] = []
        self.frozen: set[str] = set()
        self.repeated: set[str] = set()
        self.added: set[str] = set()
        self.new_names: dict[str, str] = {}
        self.notes: list[str] = []

    def declare(self, declaration: Declaration) -> None:
        """Enter one line's account of a parameter.

        Parameters
        ----------
        declaration
            The parameter and its line.
        """
        name = declaration.parameter.name
        if name == STRENGTH.name and declaration.kind in FREE_KINDS:
            return  # the line only uses the signal strength
        if name == STRENGTH.name or name in self.formulas:
            raise declaration.line.error(f"the name {name!r} is taken. Choose another.")
        self.declarations.setdefault(name, []).append(declaration)

    def define(self, line: Line, formula: Formula) -> None:
        """Enter the formula of a ``rateParam`` line.

        Parameters
        ----------
        line
            The line, whose first word names the formula.
        formula
            Its expression.
        """
        name = line.words[0]
        taken = name == STRENGTH.name or name in self.declarations
        if self.formulas.setdefault(name, formula) != formula or taken:
            raise line.error(f"{name!r} is already defined otherwise. Rename one.")

    def free_names(self) -> set[str]:
        """The names of the ``rateParam``, ``extArg`` and ``flatParam`` lines so far."""
        declared = (name for name in self.declarations if self.of_kinds(name, FREE_KINDS))
        return {*declared, *self.formulas, *self.flat}

    def systematics(self, name: str) -> list[Declaration]:
        """The lines so far that give a name to a systematic: in the table, or as ``param``.

        Parameters
        ----------
        name
            The parameter's name.
        """
        return [item for item in self.declarations.get(name, ()) if item.kind not in FREE_KINDS]

    def systematic_names(self) -> list[str]:
        """The names of the systematics so far."""
        return [name for name in self.declarations if self.systematics(name)]

    def of_kinds(self, name: str, kinds: tuple[str, ...]) -> list[Declaration]:
        """The lines of these kinds that declare a name.

        Parameters
        ----------
        name
            The parameter's name.
        kinds
            Types of line, such as ``lnN``.
        """
        return [item for item in self.declarations.get(name, ()) if item.kind in kinds]

    def measured_in(self, path: Path) -> dict[str, Line]:
        """The ``param`` lines of one card, by their parameters.

        Parameters
        ----------
        path
            The card's file.
        """
        return {
            name: item.line
            for name in self.declarations
            for item in self.of_kinds(name, ("param",))
            if item.line.path == path
        }

    def copy(self, declarations: list[Declaration], new: str) -> None:
        """Declare ``new`` as these lines declare another parameter.

        Parameters
        ----------
        declarations
            The lines of the other parameter.
        new
            The name of the copy.
        """
        for item in declarations:
            self.declare(replace(item, parameter=replace(item.parameter, name=new)))

    def rename(self, old: str, new: str) -> None:
        """Give a parameter another name, in the formulas too.

        Parameters
        ----------
        old, new
            The present name and the new one.
        """
        tabled = tuple(item.kind for item in self.declarations[old] if item.kind in BOUNDS)
        if old in self.repeated or self.of_kinds(new, tabled):
            self.repeated.add(new)
        self.repeated.discard(old)
        self.copy(self.declarations.pop(old), new)
        self.formulas = {name: renamed(item, old, new) for name, item in self.formulas.items()}
        self.new_names[old] = new
        if old in self.frozen:
            self.frozen.remove(old)
            self.frozen.add(new)

    def parameters(self) -> dict[str, Parameter]:
        """Every parameter, once all lines are read: free ones, the table's, then ``param``."""
        parameters = {STRENGTH.name: STRENGTH}
        for name in sorted(self.declarations, key=self._rank):
            parameters[name] = self._constrained(name) or self._free(name)
        if self.mass is not None and "MH" not in self.formulas and not self.systematics("MH"):
            parameters["MH"] = Parameter("MH", self.mass, fixed=True)
        for name in self.frozen & parameters.keys():
            parameters[name] = replace(parameters[name], fixed=True)
        for line in self.groups:
            self._group(line, parameters)
        self.notes += [
            f"{line.place}: {name!r} is no parameter of the model, so the line has no effect."
            for name, line in self.flat.items()
            if name not in parameters and name not in self.formulas
        ]
        return parameters

    def _rank(self, name: str) -> tuple[bool, bool]:
        systematics = self.systematics(name)
        return bool(systematics), all(item.kind == "param" for item in systematics)

    def _free(self, name: str) -> Parameter:
        """Combine takes the last ``extArg`` line, or else the first ``rateParam`` it comes to."""
        external = self.of_kinds(name, ("extArg",))
        first = min(self.declarations[name], key=lambda item: item.turn)
        deciding = external[-1] if external else first
        for other in self.declarations[name]:
            if _extent(other.parameter) != _extent(deciding.parameter):
                self._overruled(other, deciding, "range or value")
                break
        return deciding.parameter

    def _constrained(self, name: str) -> Parameter | None:
        """A systematic has the constraint of its first line, and the range of its ``param``."""
        systematics = self.systematics(name)
        if not systematics:
            return None
        measured = self.of_kinds(name, ("param",))
        tabled = [item for item in systematics if item.kind != "param"]
        # Lines of the table must agree; so must `param` lines, and they constrain a free factor.
        _require_one_constraint(measured)
        if not measured:
            _require_one_constraint(self.declarations[name])
            return max((item.parameter for item in tabled), key=lambda item: item.high)
        _require_one_constraint(tabled)
        if tabled and tabled[0].parameter.constraint != GaussianConstraint():
            _require_one_constraint(systematics)
        first = systematics[0]
        for other in systematics:
            if other.parameter.constraint != first.parameter.constraint:
                self._overruled(other, first, "constraint")
                break
        # Of several cards, combineCards.py keeps the first one's line.
        ranged = [item for item in measured if item.line.path == measured[0].line.path][-1]
        return replace(ranged.parameter, constraint=first.parameter.constraint)

    def _overruled(self, loser: Declaration, winner: Declaration, what: str) -> None:
        self.notes.append(
            f"{loser.line.place}: the {what} of {loser.parameter.name!r} is not used. As in "
            f"Combine, the {winner.kind} line holds ({winner.line.place})."
        )

    def _group(self, line: Line, parameters: dict[str, Parameter]) -> None:
        for written in line.words[3:]:
            name = written if written in parameters else self.new_names.get(written, written)
            if name not in parameters and name not in self.formulas and name not in self.flat:
                raise line.error(
                    f"the card defines no parameter {name!r}, and those of a RooWorkspace are not "
                    f"read. {nearest(name, parameters)}"
                )
            if name in parameters and parameters[name].group is None:
                parameters[name] = replace(parameters[name], group=line.words[0])


def _extent(parameter: Parameter) -> tuple[float, float, float | None]:
    """All of a free parameter that changes the likelihood."""
    return parameter.low, parameter.high, parameter.start if parameter.fixed else None


def _require_one_constraint(declarations: list[Declaration]) -> None:
    for item in declarations[1:]:
        if item.parameter.constraint != declarations[0].parameter.constraint:
            raise item.line.error(
                f"{item.parameter.name!r} already has another type or constraint "
                f"({declarations[0].line.place}). Rename one."
            )
