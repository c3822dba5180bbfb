"""One grammar for model formulas and for ROOT's ``TTree::Draw`` language.

The grammar reads operators as a flat chain. A dialect then says how the chain groups, because
``TTree::Draw`` does not group as C++ does.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from hepinfer.errors import InputError, nearest
from hepinfer.expressions.functions import CONSTANTS, FUNCTIONS, SYNONYMS
from hepinfer.expressions.tree import Node, node
from hepinfer.runtime.validation import plain_signs

MAX_LENGTH = 100_000  # characters; bounds the time and memory that one expression can take
MAX_NESTING = 64  # brackets or indices; keeps code that recurses over them within the stack

_GRAMMAR = r"""
?start: chain | chain "?" start ":" start -> choice
chain: _operand ((BINARY | SIGN) _operand)*
_operand: (SIGN | NOT)* primary
?primary: NUMBER -> number
    | TEXT -> text
    | NAME -> name
    | QUOTED_NAME -> quoted_name
    | NAME "(" (start ("," start)*)? ")" -> call
    | primary "[" start? "]" -> index
    | primary FIXED_INDEX -> index
    | primary MEMBER -> member
    | "(" start ")"
BINARY: /&&|\|\||<<|>>|[<>=!]=|=[<>]|\*\*|[<>&|*\/%^]/
SIGN: /[-+]/
NOT: "!"
FIXED_INDEX.2: /\[\s*[0-9]+\s*\]/
NUMBER: /0[xX][0-9a-fA-F]+|([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
NAME: /@[0-9]+|@?[^\W\d]\w*((::|@?\.|->)\w+)*\$?/
MEMBER: /(\.[^\W\d]\w*)+/
QUOTED_NAME: /`[^`]+`/
TEXT: /"[^"]*"/
%ignore /\s+/
"""
_SPELLINGS = {"**": "^", "=<": "<=", "=>": ">="}
_PREFIXES = {"-": "negative", "!": "!"}


@dataclass(frozen=True, eq=False)
class Dialect:
    """How a language groups operators and which functions are its own.

    Attributes
    ----------
    levels
        Operators from the loosest to the tightest; those in one string share a level.
    rightward
        Operators that group from the right.
    exceptions
        For a pair of successive operators, whether the first applies first, whatever the levels.
    builtins
        The number of arguments of each name that the evaluator, not `FUNCTIONS`, defines. Its
        operation is the name after ``builtin``.
    """

    levels: tuple[str, ...]
    rightward: str
    exceptions: Mapping[tuple[str, str], bool] = field(default_factory=dict)
    builtins: Mapping[str, int] = field(default_factory=dict)

    @functools.cached_property
    def rank(self) -> dict[str, int]:
        """The level of each operator. A higher one binds tighter."""
        return {name: rank for rank, level in enumerate(self.levels) for name in level.split()}

    def applies_first(self, waiting: str, rank: int, following: str) -> bool:
        """Whether an operator applies before the one that follows it.

        Parameters
        ----------
        waiting, rank
            The earlier operator, and the level at which it waits.
        following
            The next operator.
        """
        if (waiting, following) in self.exceptions:
            return self.exceptions[waiting, following]
        if rank == self.rank[following]:
            return following not in self.rightward.split()
        return rank > self.rank[following]


ORDINARY = Dialect(
    levels=(
        *("||", "&&", "|", "&", "== !=", "< <= > >=", "<< >>"),
        *("+ -", "* / %", "negative", "^", "!"),
    ),
    rightward="^",
)

# TTreeFormula cuts the text at the first operator of this list that it holds, and so on down.
DRAW = Dialect(
    levels=(
        *("||", "&&", "|", "&", "<", ">", "<=", ">=", "==", "!="),
        *("+", "- negative", "%", ">>", "<<", "*", "/", "^", "!"),
    ),
    rightward="< > <= >= == != % >> << *",
    exceptions={("<", "<="): True, (">", ">="): True, (">>", ">"): False, ("<<", "<"): False},
    builtins={
        **dict.fromkeys(("sqrt", "log", "log10", "exp", "asin", "acos", "acosh", "atanh"), 1),
        **dict.fromkeys(("TMath::ErfInverse", "TMath::NormQuantile"), 1),
        **dict.fromkeys(("int", "TMath::Nint", "TMath::FloorNint", "TMath::CeilNint"), 1),
        **dict.fromkeys(("TMath::Min", "TMath::Max", "TMath::ATan2", "atan2"), 2),
        **dict.fromkeys(("Sum$", "Min$", "Max$", "Length$"), 1),
        **dict.fromkeys(("/", "%", "min", "max", "strstr", "Alt$", "MinIf$", "MaxIf$"), 2),
    },
)


@v_args(inline=True)
class _TreeBuilder(Transformer[Token, Node]):
    """Makes nodes as the parser recognises each rule."""

    def __init__(self, dialect: Dialect) -> None:
        super().__init__()
        self.dialect = dialect

    def number(self, token: Token) -> Node:
        hexadecimal = token[:2].lower() == "0x"
        if hexadecimal and len(token) > 18:
            raise InputError("a hexadecimal number has at most 16 digits.")
        return node("number", value=float(int(token, 16) if hexadecimal else token))

    def text(self, token: Token) -> Node:
        return node("text", value=token[1:-1])

    def name(self, token: Token) -> Node:
        return node("name", value=token.replace("->", "."))

    def quoted_name(self, token: Token) -> Node:
        return node("name", value=token[1:-1])

    def index(self, base: Node, position: Node | Token | None = None) -> Node:
        """``a[i][]`` is one node: the name, then each index, with ``each`` for an empty one."""
        earlier = base.arguments if base.operation == "index" else (base,)
        if len(earlier) > MAX_NESTING:
            raise InputError(f"a branch takes at most {MAX_NESTING} indices.")
        if isinstance(position, Token):
            position = node("number", value=float(position[1:-1]))
        elif position and position.operation == "number":
            # Only bare digits are a fixed index to ROOT: a[1.0] and a[(1)] are computed.
            position = node("+", position, node("number", value=0.0))
        return node("index", *earlier, position or node("each"))

    def member(self, base: Node, member: Token) -> Node:
        if base.operation != "index" or base.arguments[0].operation != "name":
            raise InputError(f"{str(member)!r} follows something that has no members.")
        name, *positions = base.arguments
        return node("index", node("name", value=name.value + member), *positions)

    def choice(self, condition: Node, if_true: Node, if_false: Node) -> Node:
        return node("?", condition, if_true, if_false)

    def call(self, token: str, *arguments: Node) -> Node:
        name = str(token)
        if name in self.dialect.builtins:
            _check_count(name, len(arguments), self.dialect.builtins[name])
            return node(f"builtin {name}", *arguments)
        if name in CONSTANTS:
            _check_count(name, len(arguments), 0)
            return node("number", value=CONSTANTS[name])
        branch, _, method = name.replace("->", ".").rpartition(".")
        if method == "size" and "Length$" in self.dialect.builtins:
            _check_count(name, len(arguments), 0)
            return node("size", node("name", value=branch.strip("@")))
        if branch:
            raise InputError(
                f"the C++ method {method}() cannot be called without ROOT. "
                "Write it out in terms of the branches."
            )
        plain = name.removeprefix("std::")
        operation = SYNONYMS.get(plain, plain)
        if operation not in FUNCTIONS:
            known = [*FUNCTIONS, *SYNONYMS, *CONSTANTS, *self.dialect.builtins]
            raise InputError(f"there is no function {name!r}. {nearest(name, known)}")
        function = FUNCTIONS[operation]
        _check_count(name, len(arguments), len(function.partials), len(function.defaults))
        required = len(function.partials) - len(function.defaults)
        omitted = function.defaults[len(arguments) - required :]
        return node(operation, *arguments, *(node("number", value=value) for value in omitted))

    def chain(self, *items: Node | Token) -> Node:
        """Group operands and operators by the shunting-yard algorithm."""
        operands: list[Node] = []
        waiting: list[tuple[str, int]] = []

        def apply() -> None:
            operator, _ = waiting.pop()
            count = 1 if operator in _PREFIXES.values() else 2
            operands[-count:] = [self._operation(operator, *operands[-count:])]

        after_operand = False
        for item in items:
            if isinstance(item, Node):
                operands.append(item)
            elif after_operand:
                operator = _SPELLINGS.get(item, str(item))
                while waiting and self.dialect.applies_first(*waiting[-1], operator):
                    apply()
                waiting.append((operator, self.dialect.rank[operator]))
            elif item != "+":
                # In a/-b*c the sign reaches no further than the operator before it.
                operator = _PREFIXES[item]
                before = waiting[-1][1] if waiting else 0
                waiting.append((operator, max(self.dialect.rank[operator], before)))
            after_operand = isinstance(item, Node)
        while waiting:
            apply()
        return operands[0]

    def _operation(self, operator: str, *operands: Node) -> Node:
        if operator == "^" and operands[1] is node("number", value=2.0):
            return node("sq", operands[0])
        return self.call(operator, *operands)


def _check_count(name: str, given: int, most: int, optional: int = 0) -> None:
    if not most - optional <= given <= most:
        wanted = f"{most - optional} to {most}" if optional else most
        noun = "argument" if most == 1 else "arguments"
        raise InputError(f"{name} takes {wanted} {noun}, not {given}.")


def _check_size(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise InputError(f"it is longer than {MAX_LENGTH:,} characters. Shorten it.")
    depth = 0
    for bracket in re.findall(r'"[^"]*"|`[^`]*`|([][()])', text):
        if bracket in ("(", "["):
            depth += 1
        elif bracket in (")", "]"):
            depth -= 1
        if depth > MAX_NESTING:
            raise InputError(f"brackets nest more than {MAX_NESTING} deep. Simplify it.")
    if depth:
        raise InputError(f"it lacks {'a closing' if depth > 0 else 'an opening'} bracket. Add it.")


def _with_plain_signs(text: str) -> str:
    """Typeset minus signs as operators, except in quoted texts and names."""
    parts = re.split(r'("[^"]*"|`[^`]*`)', text)
    parts[::2] = map(plain_signs, parts[::2])
    return "".join(parts)


def _syntax_problem(text: str, error: Any) -> str:
    token = getattr(error, "token", None)
    if token is not None and token.type == "$END":
        return "it ends too early. Complete it." if text.strip() else "it is empty. Fill it in."
    found = str(token or error.char)
    remedy = {
        "=": "Write == to compare.",
        "and": "Write && for 'and'.",
        "or": "Write || for 'or'.",
        "~": "Write ! for 'not'.",
        "'": "Put text in double quotes.",
        ":": "Give one variable at a time.",
        ",": "Write decimals with a point, and one expression at a time.",
    }.get(found.lower(), "Check the operators and brackets there.")
    return f"{quoted(found)} is unexpected at character {error.pos_in_stream + 1}. {remedy}"


@functools.cache
def _parser(dialect: Dialect) -> Any:
    return Lark(_GRAMMAR, parser="lalr", transformer=_TreeBuilder(dialect))


def quoted(text: str) -> str:
    """An expression as messages show it: in quotes, and cut short if long.

    Parameters
    ----------
    text
        The expression as it was typed.
    """
    return repr(text if len(text) <= 120 else text[:117] + "...")


@functools.lru_cache(maxsize=1024)
def parse(text: str, dialect: Dialect) -> Node:
    """The tree of an expression, or an `InputError` that says where it is wrong.

    Parameters
    ----------
    text
        The expression as it was typed.
    dialect
        `ORDINARY` for formulas, or `DRAW` for ``TTree::Draw``.
    """
    try:
        _check_size(text)
        return _parser(dialect).parse(_with_plain_signs(text))
    except UnexpectedInput as error:
        problem = _syntax_problem(text, error)
    except InputError as error:
        problem = str(error)
    raise InputError(f"Cannot read the expression {quoted(text)}: {problem}")
