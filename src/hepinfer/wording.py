"""Words each message for its reader: flags for the command, keywords for Python.

Messages, notes and reasons are written once, with the command's flags, in the core and in
plugins alike. Errors and results pass them through `for_reader`, which in Python gives:

=================================  ======================================
Written                            Read in Python
=================================  ======================================
``--background-error``             ``background_error=``
``--method toys or asymptotic``    ``method="toys" or "asymptotic"``
``--range mu=0:5``                 ``range={"mu": (0, 5)}``
``--contour A --contour B``        ``contour=[A, B]``
``--no-expected``                  ``expected=False``
=================================  ======================================

A verb's command line in backticks becomes a call. Only declared options are translated, and
never in quotes, in a file's name or in another program's command line.
"""

from __future__ import annotations

import contextlib
import contextvars
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args, get_origin

import hepinfer

_flags_wanted = contextvars.ContextVar("flags_wanted", default=False)
_option_models: list[Any] = []


class _Takes(NamedTuple):
    """What may follow an option's flag, apart from a number or a placeholder.

    Attributes
    ----------
    nothing
        The option is on or off.
    choices
        The words that it accepts, if they are few.
    text
        It accepts any word.
    name
        That word is the name of a method or prior, and may stand in the middle of a sentence.
    """

    nothing: bool = False
    choices: frozenset[str] = frozenset()
    text: bool = False
    name: bool = False


# These are in no model of options, or are named in messages that can come before theirs is loaded.
_ALWAYS_KNOWN = {
    "method": _Takes(text=True, name=True),
    "prior": _Takes(text=True, name=True),
    "force": _Takes(nothing=True),
    "asimov": _Takes(choices=frozenset({"prefit", "postfit"})),
    "poi": _Takes(text=True),
    "output": _Takes(text=True),
    **dict.fromkeys(("priors", "fix", "range", "mass"), _Takes()),
}

# After a flag, these words go on with the sentence and are no value.
_PROSE = re.compile(
    r"a|again|also|an|and|applies|are|as|at|but|by|can|cannot|chooses|does|each|first|for|from|"
    r"gives|has|here|if|in|instead|is|it|may|must|needs|now|of|on|once|only|option|or|out|sets|"
    r"should|so|takes|than|that|the|then|to|too|try|twice|unless|use|was|when|which|will|with|"
    r"without|would"
)

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"[A-Z][A-Z_]*")
_INFINITY = re.compile(r"[-+]?inf")
_VALUE = r"(?!--)(?:[\w.:=|*/+-]|\[\w+\]|,(?=\w))*[\w*]"
_NEXT_WORD = re.compile(rf" ({_VALUE})")
_ALTERNATIVES = re.compile(rf"(?:, {_VALUE})*(?: or {_VALUE})+")
_CLAUSE_END = re.compile(r"[.,;:?)\]`]|$| (or|and|instead)\b")

# The parts of a message that matter. The first two kinds are found only to be passed over.
_PARTS = re.compile(
    r"""
      ^(?: \S+ | (?:(?!\.\ )[^:\n])*\.[A-Za-z]\w* ) (?=:[ \d]|,\ line\ )  # the file at fault
    | (?<!\w) (?: '[^'\n]*' | "[^"\n]*" ) (?!\w)                         # a quoted name
    | `(?!--) (?P<command>[^`\n]*) `
    | (?<![^\s(\[`]) --(?P<flag>[a-z][a-z\d]*(?:-[a-z\d]+)*) (?![\w/=-]|\.\w)
    """,
    re.VERBOSE,
)


def declare(options: Any) -> None:
    """Make the fields of a model known as options.

    Parameters
    ----------
    options
        A pydantic model. Those of backends and formats are declared when they are defined.
    """
    _option_models.append(options)


def flags_wanted() -> bool:
    """Whether the reader is using the command."""
    return _flags_wanted.get()


@contextlib.contextmanager
def with_flags(wanted: bool = True) -> Iterator[None]:
    """Leave messages as they are written, for the command.

    Parameters
    ----------
    wanted
        False asks for keywords again. It hands `flags_wanted` on to another thread or process.
    """
    token = _flags_wanted.set(wanted)
    try:
        yield
    finally:
        _flags_wanted.reset(token)


def spelt(option: str) -> str:
    """An option as the present reader gives it: ``--max-draws`` or ``max_draws=``.

    Parameters
    ----------
    option
        The name of its field.
    """
    return "--" + option.replace("_", "-") if flags_wanted() else f"{option}="


def for_reader(message: str) -> str:
    """The message as the present reader should see it. Applying this twice changes nothing.

    Parameters
    ----------
    message
        Text that names options by their flags.
    """
    if flags_wanted() or ("--" not in message and "`hepinfer " not in message):
        return message
    pieces = []
    position = 0
    while part := _PARTS.search(message, position):
        pieces.append(message[position : part.start()])
        position = part.end()
        if part["flag"]:
            keyword, position = _keyword(part["flag"], message, position)
            pieces.append(keyword or part[0])
        elif part["command"]:
            pieces.append(f"`{_call(part['command'])}`")
        else:
            pieces.append(part[0])
    return "".join(pieces) + message[position:]


def _call(command: str) -> str:
    """The Python call for ``[hepinfer] VERB [flags]``. Any other text stays as it is."""
    prefix = "hepinfer." if command.startswith("hepinfer ") else ""
    verb, *options = command.removeprefix("hepinfer ").split(" --")
    # A bare `combine` is CMS's program, and not the function of that name.
    if verb not in dir(hepinfer) or command.startswith("combine"):
        return command
    if not options:
        return prefix + verb
    arguments = ["model"]
    for option in options:
        flag = option.partition(" ")[0]
        keyword, end = _keyword(flag, option, len(flag))
        if keyword is None or end < len(option):
            return command
        arguments.append(keyword)
    return f"{prefix}{verb}({', '.join(arguments)})"


def _keyword(flag: str, message: str, start: int) -> tuple[str | None, int]:
    """The keyword for a flag that ends at ``start``, with its value, and where that ends.

    The keyword is ``None`` if no such option is declared.
    """
    name = flag.replace("-", "_")
    takes = _takes(name)
    if takes is None:
        switch = name.removeprefix("no_")
        takes = _takes(switch)
        return (f"{switch}=False" if takes and takes.nothing else None), start
    if takes.nothing:
        return f"{name}=True", start
    word = _NEXT_WORD.match(message, start)
    if not word or not _is_value(word[1], takes, message, word.end()):
        return f"{name}=", start
    values = [word[1]]
    end = word.end()
    repeated = re.compile(rf" --{flag} ({_VALUE})")
    while again := repeated.match(message, end):
        values.append(again[1])
        end = again.end()
    alternatives, end = _alternatives(takes, message, end)
    return f"{name}={_argument(values)}{alternatives}", end


def _is_value(word: str, takes: _Takes, message: str, end: int) -> bool:
    """Whether the word after a flag, which ends at ``end``, is its value and not prose."""
    if _is_bare(word) or "=" in word or ":" in word or takes.choices >= set(word.split("|")):
        return True
    if not takes.text or _PROSE.fullmatch(word):
        return False
    return takes.name or bool(_CLAUSE_END.match(message, end))


def _alternatives(takes: _Takes, message: str, start: int) -> tuple[str, int]:
    """Further values as in ``, b or c``, in Python's form, and where they end."""
    listed = _ALTERNATIVES.match(message, start)
    if not listed or not _CLAUSE_END.match(message, listed.end()):
        return "", start
    further = re.findall(r"(, | or )(\S+?)(?=, | or |$)", listed[0])
    if not all(_is_value(word, takes, message, listed.end()) for _, word in further):
        return "", start
    return "".join(joint + _literal(word) for joint, word in further), listed.end()


def _argument(values: list[str]) -> str:
    """The Python value for the words of one flag, or of a repeated one."""
    if all("=" in value for value in values):
        entries = []
        for value in values:
            key, item = value.rsplit("=", 1)
            entries.append(f'"{key}": {_literal(item)}')
        return "{" + ", ".join(entries) + "}"
    if len(values) > 1:
        return "[" + ", ".join(map(_literal, values)) + "]"
    return " or ".join(map(_literal, values[0].split("|")))


def _literal(word: str) -> str:
    """One word as a Python number, pair or string. A placeholder such as LOW stays bare."""
    if _INFINITY.fullmatch(word):
        return f'float("{word}")'
    if _is_bare(word):
        return word
    ends = word.split(":")
    if len(ends) == 2 and all(map(_is_bare, ends)):
        return f"({_literal(ends[0])}, {_literal(ends[1])})"
    return f'"{word}"'


def _is_bare(word: str) -> bool:
    return any(pattern.fullmatch(word) for pattern in (_NUMBER, _INFINITY, _PLACEHOLDER))


def _takes(name: str) -> _Takes | None:
    """What the option of that name takes in any of its declarations, if there is one."""
    if name in _ALWAYS_KNOWN:
        return _ALWAYS_KNOWN[name]
    annotations = [
        options.model_fields[name].annotation
        for options in _option_models
        if name in options.model_fields
    ]
    if not annotations:
        return None
    leaves = [leaf for annotation in annotations for leaf in _leaves(annotation)]
    return _Takes(
        nothing=all(annotation in (bool, bool | None) for annotation in annotations),
        choices=frozenset(leaf for leaf in leaves if isinstance(leaf, str)),
        text=str in leaves or Any in leaves,
    )


def _leaves(annotation: Any) -> list[Any]:
    """The plain types and the literal values within a type."""
    parts = get_args(annotation)
    if get_origin(annotation) is Literal:
        return list(parts)
    if not parts:
        return [annotation]
    return [leaf for part in parts for leaf in _leaves(part)]
