"""Which values of a variable a cut allows, whatever it asks of other columns.

The comparisons that depend on the variable alone switch at a few places, which bisection finds.
Between two such places they are constants, and what is left of the cut is a condition on other
columns. The cut separates if that remainder is the same wherever it is not simply false.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from hepinfer.expressions import FUNCTIONS, Node, node, walk
from hepinfer.inputs.draw.arithmetic import BUILTINS
from hepinfer.inputs.draw.program import ALT, REDUCTIONS
from hepinfer.model.shapes.windows import Interval
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.roots import Bracket, bisect

TRUE = node("number", value=1.0)
FALSE = node("number", value=0.0)
_COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
_SIGNS = {"+": (1, 1), "-": (1, -1), "negative": (-1,)}
_LOGICAL = frozenset({"&&", "||", "!"})
_IS_TRUE = frozenset({("==", TRUE), ("!=", FALSE), (">", FALSE)})
_ROUNDINGS = frozenset({"sign", "floor", "ceil", "round", "builtin int", "builtin TMath::Nint"})
_STEPS = _COMPARISONS | _LOGICAL | _ROUNDINGS | {"isnan", "isinf", "isfinite"}
# The roots of every subexpression join this grid, so a window may be far narrower than its step.
_GRID_POINTS = 4097
# Where a column may lie, if the variable is a function of it.
_ANY_VALUE = np.unique(np.outer([-1, 0, 1], np.geomspace(1e-30, 1e30, 2000)))
# A cut that switches more often than this describes no windows.
_MOST_SWITCHES = 2000
SLIVER = 1e-9
"""An interval narrower than this share of the range is a single value, or rounding."""


class InseparableError(Exception):
    """A cut is no product of a condition on the variable and one on other columns."""


def allowed_values(
    variable: Node, cut: Node, span: Interval, *, lenient: bool = False
) -> list[Interval]:
    """The intervals of a variable, in order and possibly touching, in which events can pass.

    Parameters
    ----------
    variable, cut
        Expressions without aliases. Events pass where the cut is not 0.
    span
        The range of the variable.
    lenient
        Whether a cut that does not separate allows every value at which it may hold, rather than
        raising `InseparableError`.
    """
    chain = _chain(variable)
    cut = _with_sum(_with_relatives(cut, chain[-1]), chain[-1])
    if not lenient and _is_disguised(cut, chain[-1]):
        raise InseparableError
    if chain[-1] not in walk(cut):
        return [span]
    # The outermost part of the variable through which alone the cut depends on it.
    base = next(b for b in chain if b is chain[-1] or chain[-1] not in _outside(b, cut))
    try:
        with np.errstate(all="ignore"):
            pieces = _Separation(variable, base, cut, lenient).pieces(span)
    except InseparableError:
        if lenient:
            return [span]
        raise
    edges = np.unique([span, *(ends for ends, _ in pieces)])
    allowed = []
    kinds = []
    for low, high in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        kind = Counter(rest for (first, last), rest in pieces if first <= low and high <= last)
        if kind and high - low > SLIVER * (span[1] - span[0]):
            allowed.append((low, high))
            kinds.append(kind)
    if not lenient and any(kind != kinds[0] for kind in kinds):
        raise InseparableError
    return allowed


def substituted(tree: Node, replacements: Mapping[Node, Node]) -> Node:
    """An expression with some of its parts replaced."""
    made = dict(replacements)
    for item in walk(tree, enter=lambda each: each not in replacements):
        if item not in made:
            arguments = (made[argument] for argument in item.arguments)
            made[item] = node(item.operation, *arguments, value=item.value)
    return made[tree]


def _is_arithmetic(item: Node) -> bool:
    return item.operation in FUNCTIONS or item.operation in BUILTINS


def _inputs(tree: Node, stop: Node | None = None) -> set[Node]:
    """The columns, elements and reductions that an expression is computed from, but for those
    that it reaches only through ``stop``."""
    items = walk(tree, enter=lambda item: item is not stop and _is_arithmetic(item))
    return {i for i in items if i is not stop and not _is_arithmetic(i) and i.operation != "number"}


def _outside(part: Node, tree: Node) -> list[Node]:
    """The nodes of an expression that it reaches other than through ``part``."""
    return list(walk(tree, enter=lambda item: item is not part))


def _chain(variable: Node) -> list[Node]:
    """The parts that alone determine the variable, from itself inwards: m/1000, and then m."""
    parts = reversed(list(walk(variable, enter=_is_arithmetic)))
    return [part for part in parts if part is variable or not _inputs(variable, stop=part)]


def _branch(item: Node) -> Node | None:
    """The name of a column or of the array that an element belongs to."""
    if item.operation == "index":
        return item.arguments[0]
    return item if item.operation == "name" else None


def _fixed_indices(item: Node) -> tuple[Node, ...] | None:
    indices = item.arguments[1:]
    return indices if indices and all(i.operation == "number" for i in indices) else None


def _with_relatives(cut: Node, column: Node) -> Node:
    """The cut with every other way to reach the ``column`` tied to it: pt holds pt[0] among others.

    Outside a reduction such as Sum$, these become a function of the column that is not known.
    """
    if _branch(column) is None:
        return cut
    unknown = node("relative", column)
    made: dict[Node, Node] = {}
    for item in walk(cut, enter=lambda each: _branch(each) is None):
        if item is column:
            made[item] = item
        elif _branch(item) is not None:
            distinct = _fixed_indices(item) and _fixed_indices(column)
            made[item] = unknown if _branch(item) is _branch(column) and not distinct else item
        elif item.operation in ("size", "builtin Length$"):
            made[item] = node("count", value=item)
        elif item.operation == ALT and item.arguments[0] is column:
            made[item] = column
        else:
            made[item] = node(item.operation, *(made[a] for a in item.arguments), value=item.value)
            if item.operation in REDUCTIONS:
                made[item] = substituted(made[item], {unknown: column})
    return made[cut]


def _terms(tree: Node, whole: Node | None = None) -> dict[Node, float]:
    """The coefficient of each term of a sum, and of `TRUE` for its constant; ``whole`` is one."""
    found: dict[Node, float] = {}
    stack = [(tree, 1.0)]
    while stack:
        item, factor = stack.pop()
        if item is not whole and item.operation in _SIGNS:
            pairs = zip(item.arguments, _SIGNS[item.operation], strict=True)
            stack += [(argument, sign * factor) for argument, sign in pairs]
        elif item.operation == "number":
            found[TRUE] = found.get(TRUE, 0.0) + factor * item.value
        else:
            found[item] = found.get(item, 0.0) + factor
    return found


def _with_sum(cut: Node, core: Node) -> Node:
    """The cut with a variable such as a - b made explicit: in b - a + 1, and in a > b + 1."""
    wanted = _terms(core)
    named = [term for term, factor in wanted.items() if factor and term is not TRUE]
    if len(named) < 2:
        return cut
    replacements = {}
    for item in _outside(core, cut):
        compares = item.operation in _COMPARISONS
        if item is core or not (compares or item.operation in _SIGNS):
            continue
        terms = _terms(node("-", *item.arguments) if compares else item, core)
        ratio = terms.get(named[0], 0.0) / wanted[named[0]]
        if not ratio or any(terms.get(term) != ratio * wanted[term] for term in named):
            continue
        total = node("*", node("number", value=ratio), core)
        for term in dict.fromkeys([*terms, TRUE]):
            if factor := terms.get(term, 0.0) - ratio * wanted.get(term, 0.0):
                total = node("+", total, node("*", node("number", value=factor), term))
        replacements[item] = node(item.operation, total, FALSE) if compares else total
    return substituted(cut, replacements)


def _is_disguised(cut: Node, core: Node) -> bool:
    """Whether a comparison uses all the columns of a variable such as a / b, as a > 2 * b does."""
    columns = _inputs(core)
    comparisons = (item for item in _outside(core, cut) if item.operation in _COMPARISONS)
    return len(columns) > 1 and any(columns <= _inputs(item, stop=core) for item in comparisons)


class _Separation:
    """A cut and a variable that both depend on some columns only through ``base``.

    Attributes
    ----------
    dependent
        The parts of either that depend on the base.
    pure
        The parts that depend on nothing else, and so can be evaluated; constants are among them.
    """

    def __init__(self, variable: Node, base: Node, cut: Node, lenient: bool) -> None:
        self.variable = variable
        self.base = base
        self.cut = cut
        self.lenient = lenient
        self.dependent = {base}
        self.pure = {base}
        for item in self._parts(variable, cut):
            if self.dependent.intersection(item.arguments):
                self.dependent.add(item)
            computable = _is_arithmetic(item) or item.operation == "number"
            if computable and self.pure.issuperset(item.arguments):
                self.pure.add(item)

    def _parts(self, *trees: Node) -> list[Node]:
        return list(walk(*trees, enter=lambda item: item is not self.base))

    def _values(self, trees: Sequence[Node], at: Array) -> dict[Node, Array]:
        """Every pure part of some expressions, at values of the base."""
        values = {self.base: at}
        for item in self._parts(*trees):
            if item is self.base or item not in self.pure:
                continue
            arguments = [values[argument] for argument in item.arguments]
            if item.operation in BUILTINS:
                found = BUILTINS[item.operation](*arguments).array
            elif arguments:
                found = FUNCTIONS[item.operation].value(*arguments)
            else:
                found = np.full(at.shape, item.value)
            values[item] = np.asarray(found, dtype=float)
        return values

    def _variable(self, at: Array) -> Array:
        """The variable, or NaN where ROOT makes a number of invalid arithmetic, as of sqrt(-1)."""
        values = self._values([self.variable], at)
        invalid = np.zeros(at.shape, bool)
        for item in self._parts(self.variable):
            if item.operation in BUILTINS and item is not self.base:
                flags = BUILTINS[item.operation](*(values[a] for a in item.arguments)).flags
                invalid = functools.reduce(np.logical_or, flags.values(), invalid)
        return np.where(invalid, np.nan, values[self.variable])

    def _state(self, item: Node, at: Array) -> Array:
        """What changes where a part switches: the sign of its value, or of what it compares."""
        values = self._values([item], at)
        if item.operation in _COMPARISONS:
            left, right = item.arguments
            return np.nan_to_num(np.sign(values[left] - values[right]), nan=2)
        return np.nan_to_num(values[item] if item.operation in _STEPS else np.sign(values[item]))

    def _switches(self, trees: Sequence[Node], grid: Array) -> tuple[Array, Array]:
        """Where any pure part of some expressions switches, and the grid with both sides of it."""
        switches = np.zeros(0)
        for item in self._parts(*trees):
            if item not in self.pure or item not in self.dependent:
                continue
            state = self._state(item, grid)
            changed = np.flatnonzero(state[1:] != state[:-1])
            if len(changed) > _MOST_SWITCHES:
                raise InseparableError
            low, high = self._narrowed(item, state[changed], grid[changed], grid[changed + 1])
            switches = np.union1d(switches, high)
            grid = np.union1d(grid, [low, high])
        return switches, grid

    def _narrowed(self, item: Node, before: Array, low: Array, high: Array) -> Bracket:
        """The neighbouring doubles between which a part leaves the states ``before``."""
        return bisect(lambda middle: self._state(item, middle) == before, low, high)

    def _domains(self, span: Interval) -> list[Interval]:
        """The intervals of the base in which the variable lies in its range."""
        if self.base is self.variable:
            return [span]
        ends = [node("<", self.variable, node("number", value=end)) for end in span]
        crossing = _Separation(self.variable, self.base, node("&&", *ends), self.lenient)
        edges = np.union1d(crossing._switches(ends, _ANY_VALUE)[0], _ANY_VALUE[[0, -1]])
        values = self._variable((edges[1:] + edges[:-1]) / 2)
        inside = np.flatnonzero((span[0] < values) & (values < span[1]))
        return [(edges[i], edges[i + 1]) for i in inside]

    def pieces(self, span: Interval) -> list[tuple[Interval, Node]]:
        """Intervals of the variable in which the cut may hold, each with what is left of it."""
        found = []
        for domain in self._domains(span):
            grid = np.linspace(*domain, _GRID_POINTS)
            slopes = np.diff(self._variable(grid[1:-1]))
            grid = np.union1d(grid, np.clip(_ANY_VALUE, *domain))
            if (slopes > 0).any() and (slopes < 0).any():
                raise InseparableError
            edges = np.union1d(self._switches([self.cut], grid)[0], domain)
            values = self._values([self.cut], (edges[1:] + edges[:-1]) / 2)
            images = np.clip(self._values([self.variable], edges)[self.variable], *span).tolist()
            for i in np.flatnonzero(np.abs(np.diff(images)) > SLIVER * (span[1] - span[0])):
                rest = self._remainder({item: value[i] for item, value in values.items()})
                if rest is not FALSE:
                    found.append(((min(images[i : i + 2]), max(images[i : i + 2])), rest))
        return found

    def _remainder(self, values: Mapping[Node, float]) -> Node:
        """The condition that is left of the cut, given the values of its pure parts."""
        left: dict[Node, Node | None] = {}
        for item in self._parts(self.cut):
            if item in self.pure:
                left[item] = TRUE if values[item] != 0 else FALSE
            elif item not in self.dependent:
                left[item] = item
            else:
                left[item] = self._simplified(item, [left[a] for a in item.arguments], values)
        rest = left[self.cut]
        if rest is None and not self.lenient:
            raise InseparableError
        return rest or TRUE

    def _simplified(
        self, item: Node, operands: list[Node | None], values: Mapping[Node, float]
    ) -> Node | None:
        """A condition for a part not to be 0; ``None`` if it still depends on the base."""
        operation = item.operation
        if operation in ("&", "|") and all(
            a.operation in _STEPS | {"&", "|"} for a in item.arguments
        ):
            operation *= 2
        if operation in ("&&", "*", "builtin /"):
            return _joined("&&", operands, decisive=FALSE, neutral=TRUE)
        if operation in ("||", "+"):
            return _joined("||", operands, decisive=TRUE, neutral=FALSE)
        if (operation, item.arguments[-1]) in _IS_TRUE and item.arguments[0].operation in _LOGICAL:
            return operands[0]
        if operation == "!" and operands[0] is not None:
            return {TRUE: FALSE, FALSE: TRUE}.get(operands[0], node("!", operands[0]))
        if operation == "?" and None not in operands:
            condition, if_true, if_false = operands
            if condition is TRUE or if_true is if_false:
                return if_true
            if condition is FALSE:
                return if_false
            return node("?", *filter(None, operands))
        parts = self._parts(item)
        steps = {p: values[p] for p in parts if p in self.pure and p.operation in _STEPS}
        numbers = {part: node("number", value=float(value)) for part, value in steps.items()}
        rest = substituted(item, numbers)
        tied = [p for p in walk(rest) if p.operation in _STEPS and self.base in walk(p)]
        return None if tied else rest


def _joined(
    operation: str, operands: list[Node | None], decisive: Node, neutral: Node
) -> Node | None:
    """``&&`` or ``||`` of two conditions, without those that are constant."""
    if decisive in operands:
        return decisive
    if None in operands:
        return None
    # In one fixed order, so that equal conditions are the same node however they were written.
    parts = walk(*filter(None, operands), enter=lambda item: item.operation == operation)
    kept = sorted((p for p in parts if p.operation != operation and p is not neutral), key=id)
    return functools.reduce(functools.partial(node, operation), kept) if kept else neutral
