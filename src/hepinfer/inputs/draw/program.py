"""Expressions tied to the columns of one table, and what each of them loops over."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hepinfer.errors import InputError, nearest
from hepinfer.expressions import DRAW, Node, node, parse, quoted, walk
from hepinfer.expressions.parser import MAX_LENGTH
from hepinfer.inputs.ntuple import Ntuple
from hepinfer.inputs.tables.base import EventTable, Leaf

MAX_ALIAS_DEPTH = 16  # aliases are bound by recursion, which must end well within the stack
EACH = node("each")
# These run a loop of their own over their first argument, and give one number for each entry.
REDUCTIONS = frozenset(
    f"builtin {name}$" for name in ("Sum", "Min", "Max", "MinIf", "MaxIf", "Length")
)
ALT = "builtin Alt$"
CONSTANTS = {"pi": math.pi, "true": 1.0, "false": 0.0, "kTRUE": 1.0, "kFALSE": 0.0}
_ORDERINGS = ("<", "<=", ">", ">=")
_COUNTERS = ("Iteration$", "Length$", "LocalEntry$")


class Chain(NamedTuple):
    """Where a file stands among others: the entries before it, and those of all."""

    before: int
    total: int


def chained(ntuple: Ntuple, counted: bool) -> list[tuple[Ntuple, Chain | None]]:
    """Each file of an ntuple and, at the price of opening them all, its place in the chain.

    Parameters
    ----------
    ntuple
        The events.
    counted
        Whether the places are needed. If not, each is ``None`` and no file is opened.
    """
    if not counted:
        return [(part, None) for part in ntuple.parts()]
    counts = []
    for part in ntuple.parts():
        with part.open() as table:
            counts.append(table.entries)
    *before, total = itertools.accumulate(counts, initial=0)
    return [(part, Chain(n, total)) for part, n in zip(ntuple.parts(), before, strict=True)]


class Selection(NamedTuple):
    """The texts of one call of ``TTree::Draw``, which weights by ``(cut)*(weight)``.

    If ``nominal_weights`` is given, the weight may loop only over the arrays that those, the
    variables or the cut loop over. Any other would add up its elements for every entry. Likewise
    the variables and the cut may loop only if one of the ``nominal_expressions``, if given, does,
    and the cut only over the arrays of those or of the variables.

    An instance whose first variable lies in a ``blind`` interval is dropped, and counted nowhere.
    """

    variables: tuple[str, ...]
    cut: str | None = None
    weight: str | None = None
    nominal_weights: tuple[str, ...] | None = None
    nominal_expressions: tuple[str, ...] = ()
    blind: tuple[tuple[float, float], ...] = ()

    @property
    def needs_chain(self) -> bool:
        """Whether an expression counts entries across files."""
        texts = (*self.variables, self.cut or "", self.weight or "")
        return any("Entry$" in text or "Entries$" in text for text in texts)


class Looping(NamedTuple):
    """What sets the loop within an entry for a formula.

    ``drivers`` are the columns with an open index, in the order written. ROOT evaluates a formula
    that is not ``multiple`` once for each entry, even beside one that is.
    """

    drivers: tuple[Node, ...]
    multiple: bool


class LengthCheck(NamedTuple):
    """Each of the ``arrays`` of an expression must have the lengths of one of ``allowed``."""

    expression: str
    arrays: tuple[Node, ...]
    allowed: tuple[Node, ...]


class Draw(NamedTuple):
    """A selection as trees. ``weight`` includes the cut if that can be other than 0 or 1."""

    selection: Selection
    variables: tuple[Node, ...]
    cut: Node | None
    weight: Node | None
    checks: tuple[LengthCheck, ...] = ()


def is_chained(item: Node) -> bool:
    """Whether a node orders a number against the 0 or 1 of another ordering, as -1<x<1 does.

    Parameters
    ----------
    item
        Any node of an expression.
    """
    return (
        item.operation in _ORDERINGS and sum(a.operation in _ORDERINGS for a in item.arguments) == 1
    )


class Program:
    """Binds selections to a table. ``chain`` is None where it has not been counted."""

    def __init__(self, table: EventTable, chain: Chain | None) -> None:
        self.table = table
        self.chain = chain
        self.leaves: dict[Leaf, None] = {}
        self.varying: set[Node] = set()
        self._text: set[Node] = set()
        self._length: dict[Node, int] = {}
        self._bound: dict[str, Node] = {}
        self._looping: dict[Node, Looping] = {}

    @property
    def size(self) -> int:
        """The number of distinct subexpressions."""
        return len(self._length)

    def draw(self, selection: Selection, *, allow_text: bool = False) -> Draw:
        """Bind a selection's texts to the table's columns.

        Parameters
        ----------
        selection
            The variables, cut and weight.
        allow_text
            Whether a variable may be text.
        """
        variables = tuple(self._formula(text, allow_text) for text in selection.variables)
        cut, weight = (
            self._formula(text, False) if text and text.strip() else None
            for text in (selection.cut, selection.weight)
        )
        if selection.nominal_expressions:
            self._check_no_new_loop(filter(None, [*variables, cut]), selection.nominal_expressions)
        checks = []
        if cut and selection.nominal_expressions and self.looping(cut).drivers:
            nominal = list(self._usable(selection.nominal_expressions))
            if len(nominal) == len(selection.nominal_expressions):
                text = f"the varied cut {quoted(selection.cut or '')}"
                checks.append(self._length_check(text, cut, [*variables, *nominal]))
        if weight and selection.nominal_weights is not None and self.looping(weight).drivers:
            usual = filter(None, [*variables, cut, *self._usable(selection.nominal_weights)])
            text = f"the weight {quoted(selection.weight or '')}"
            checks.append(self._length_check(text, weight, usual))
        if cut and cut.operation not in ("&&", "||", "!", "==", "!=", *_ORDERINGS):
            weight = self._made("*", cut, weight) if weight else cut
        if self.table.weight != 1:
            scale = self._made("number", value=self.table.weight)
            weight = self._made("*", scale, weight) if weight else scale
        return Draw(selection, variables, cut, weight, tuple(checks))

    def _length_check(self, text: str, formula: Node, usual: Iterable[Node]) -> LengthCheck:
        allowed = tuple(item for other in usual for item in self.looping(other).drivers)
        return LengthCheck(text, self.looping(formula).drivers, allowed)

    def _check_no_new_loop(self, formulas: Iterable[Node], nominal: Sequence[str]) -> None:
        """Refuse a variation that would fill each element where its nominal fills each event."""
        drivers = [item for formula in formulas for item in self.looping(formula).drivers]
        if not drivers:
            return
        # A program of their own keeps the nominal's branches from being read.
        other = Program(self.table, self.chain)
        usual = list(other._usable(nominal))
        if len(usual) == len(nominal) and not any(other.looping(item).drivers for item in usual):
            name = drivers[0].value.name
            raise InputError(
                f"{self.table.name}: a variation has several values for each entry, those of "
                f"{name}, which would be added up; its nominal has one. Choose one, as in "
                f"{name}[0], and make each a systematic of its own."
            )

    def _usable(self, texts: Iterable[str]) -> Iterator[Node]:
        """The expressions whose branches this table has."""
        for text in filter(None, texts):
            with contextlib.suppress(InputError):
                yield self._formula(text, False)

    def looping(self, formula: Node) -> Looping:
        """What a formula loops over within an entry.

        Parameters
        ----------
        formula
            A tree bound by this program.
        """
        if formula not in self._looping:
            drivers = []
            multiple = False
            stack = [formula]
            while stack:
                current = stack.pop()
                multiple |= current.operation in ("Iteration$", "Length$")
                if current.operation == "column":
                    multiple |= bool(current.arguments)
                    if EACH in current.arguments:
                        drivers.append(current)
                if current.operation == ALT:  # its first argument has a loop of its own
                    stack += reversed(current.arguments[1:])
                elif current.operation not in REDUCTIONS:
                    stack += reversed(current.arguments)
            self._looping[formula] = Looping(tuple(drivers), multiple)
        return self._looping[formula]

    def _formula(self, text: str, allow_text: bool) -> Node:
        if text not in self._bound:
            self._bound[text] = self._bind(text, ())
        if self._bound[text] in self._text and not allow_text:
            raise self._error(text, 'is text, not a number. Compare it, as in name=="abc".')
        return self._bound[text]

    def _error(self, text: str, problem: str) -> InputError:
        return InputError(f"{self.table.name}: {quoted(text)} {problem}")

    def _bind(self, text: str, aliases: tuple[str, ...]) -> Node:
        # A column's name may hold spaces or brackets.
        name = text.strip()
        tree = node("name", value=name) if name in self.table.names() else parse(text, DRAW)
        bound: dict[Node, Node] = {}
        for item in walk(tree):
            arguments = [bound[argument] for argument in item.arguments]
            if item.operation == "name":
                bound[item] = self._name(item.value, text, aliases)
            elif item.operation == "index":
                bound[item] = self._indexed(text, *arguments)
            elif item.operation == "size":
                bound[item] = self._size(text, *arguments)
            else:
                bound[item] = self._made(item.operation, *arguments, value=item.value)
            self._check(bound[item], text)
        return bound[tree]

    def _made(self, operation: str, *arguments: Node, value: object = None) -> Node:
        made = node(operation, *arguments, value=value)
        self._length[made] = 1 + sum(self._length.get(argument, 1) for argument in arguments)
        inherited = operation not in REDUCTIONS and not self.varying.isdisjoint(arguments)
        if inherited or EACH in arguments or operation in ("Iteration$", "Length$", ALT):
            self.varying.add(made)
        return made

    def _name(self, name: str, text: str, aliases: tuple[str, ...]) -> Node:
        if leaf := self.table.find(name):
            return self._column(leaf)
        if name in self.table.aliases:
            if len(aliases) >= MAX_ALIAS_DEPTH or name in aliases:
                raise self._error(name, "is an alias that nests without end. Write it out.")
            if name not in self._bound:
                self._bound[name] = self._bind(self.table.aliases[name], (*aliases, name))
            return self._bound[name]
        if name in _COUNTERS:
            return self._made(name)
        if name in CONSTANTS:
            return self._made("number", value=CONSTANTS[name])
        if name == "LocalEntries$":
            return self._made("number", value=float(self.table.entries))
        if name in ("Entry$", "Entries$"):
            if self.chain is None:
                raise self._error(text, f"hides {name} in an alias. Write it out.")
            if name == "Entries$":
                return self._made("number", value=float(self.chain.total))
            before = self._made("number", value=float(self.chain.before))
            return self._made("+", self._made("LocalEntry$"), before)
        if leaf := self.table.find_in_friends(name):
            return self._column(leaf)
        within = "" if name == text.strip() else f", which {quoted(text)} uses"
        raise InputError(
            f"{self.table.name}: has no {self.table.noun} {quoted(name)}{within}. "
            + nearest(name, self.table.known_names())
        )

    def _column(self, leaf: Leaf) -> Node:
        self.leaves[leaf] = None
        return self._made("column", *[EACH] * len(leaf.sizes), value=leaf)

    def _indexed(self, text: str, base: Node, *indices: Node) -> Node:
        if base.operation != "column":
            return self._each_indexed(text, base, *indices)
        leaf = base.value
        given = iter(indices)
        if len(indices) > base.arguments.count(EACH):
            raise self._error(text, f"has too many indices for {leaf.name}, a {leaf.type_name}.")
        filled = [next(given, EACH) if old is EACH else old for old in base.arguments]
        for index, size in zip(filled, leaf.sizes, strict=True):
            if index.operation == "number" and size is not None and index.value >= size:
                raise self._error(
                    text, f"reaches past the end of {leaf.name}, a {leaf.type_name}. Count from 0."
                )
        return self._made("column", *filled, value=leaf)

    def _each_indexed(self, text: str, base: Node, *indices: Node) -> Node:
        """``(2*pt)[0]`` is ``2*pt[0]``, so that a branch can be replaced by an expression."""
        moved: dict[Node, Node] = {}
        for item in walk(base, enter=lambda n: n in self.varying and EACH not in n.arguments):
            if (item.operation.endswith("$") and item in self.varying) or base not in self.varying:
                raise self._error(text, "indexes something that is no array. Remove the index.")
            if EACH in item.arguments:
                moved[item] = self._indexed(text, item, *indices)
            elif item in self.varying:
                arguments = (moved.get(argument, argument) for argument in item.arguments)
                moved[item] = self._made(item.operation, *arguments, value=item.value)
            self._check(moved.get(item, item), text)
        return moved.get(base, base)

    def _size(self, text: str, base: Node) -> Node:
        if base.operation == "column" and self.table.counts_objects(base.value):
            return base
        if base.operation != "column" or not base.value.sizes:
            raise self._error(text, "asks for the size of something that is not an array.")
        return self._made("size", value=base.value)

    def _check(self, made: Node, text: str) -> None:
        """Text may only be compared with text, searched, counted or passed on."""
        if self._length[made] > MAX_LENGTH:
            raise self._error(text, f"has over {MAX_LENGTH:,} terms with its aliases. Shorten it.")
        operation = made.operation
        kinds = [item in self._text for item in made.arguments]
        if operation in ("==", "!=", ALT):
            valid = kinds[0] == kinds[1]
        elif operation == "?":
            valid = not kinds[0] and kinds[1] == kinds[2]
        elif operation == "builtin strstr":
            valid = all(kinds)
        else:
            valid = not any(kinds) or operation == "builtin Length$"
        if not valid:
            raise self._error(text, 'mixes text and numbers. Compare text as in name=="abc".')
        if (
            operation in ("<=", ">=")
            and is_chained(made)
            and made.arguments[1].operation == operation
        ):
            raise self._error(text, "chains comparisons, which ROOT refuses. Join them with &&.")
        if (
            operation == "text"
            or (operation == "column" and made.value.text)
            or (operation in ("?", ALT) and kinds[1])
        ):
            self._text.add(made)
