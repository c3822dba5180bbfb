"""YAML 1.2 text as plain data that remembers the line of every key.

libyaml does the parsing. Its events are assembled here, which gives the 1.2 core schema (``on``
and ``no`` are text, ``1e3`` is a number), keys that stay text, and limits that act while reading.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from hepinfer.errors import InputError
from hepinfer.files import read_text
from hepinfer.runtime.validation import plain_signs

# Real files have a few thousand lines; these limits stop a hostile one within seconds.
MAX_BYTES = 16 * 2**20
# Composed shapes nest about 15 deep.
MAX_DEPTH = 32
# Counted with every alias written out, which is how a small file can explode.
MAX_VALUES = 2_000_000

Place = tuple[str | int, ...]

_WORDS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_REAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_SPECIAL = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_REMEDIES = {
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "Replace the non-breaking spaces with plain ones.",
    "```": "Remove the lines of backticks.",
}


class PlacedError(InputError):
    """An error that already says where it is."""


@dataclass(frozen=True)
class Document:
    """An analysis as data. ``lines`` is empty if it came from Python."""

    data: Any
    name: str = "The analysis"
    lines: Mapping[Place, int] = field(default_factory=dict)

    def where(self, place: Sequence[str | int]) -> str:
        """File, line and keys of the deepest part of ``place`` that the document has."""
        found: Place = ()
        value = self.data
        for step in place:
            # Short forms have fewer levels than the schema, so some steps are not in the data.
            listed = isinstance(value, list) and isinstance(step, int) and step < len(value)
            if (isinstance(value, Mapping) and step in value) or (listed and not _numbers(value)):
                found = (*found, step)
                value = value[step]
        lines = [self.lines[found[:n]] for n in range(len(found) + 1) if found[:n] in self.lines]
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in found)
        parts = [self.name, f"line {lines[-1]}" if lines else "", path.removeprefix(".")]
        return ", ".join(filter(None, parts))

    def error(self, place: Sequence[str | int], message: str) -> PlacedError:
        """An error at a place."""
        return PlacedError(f"{self.where(place)}: {message}")

    @contextlib.contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        """Give this place to any input error of the block that has none."""
        try:
            yield
        except PlacedError:
            raise
        except InputError as error:
            raise self.error(place, str(error)) from None


def read_document(path: Path) -> Document:
    """Parse a YAML file."""
    text = read_text(path, MAX_BYTES)
    events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    assembler = _Assembler(str(path), events)
    try:
        return Document(assembler.document(), str(path), assembler.lines)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise InputError(f"{path}, line {line}: holds a control character. Remove it.") from None


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> InputError:
    line = error.problem_mark.line if error.problem_mark else 0
    context = (
        f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    )
    remedy = "Check the indentation, and quote any text that holds one of : , [ ] { } * ! & % #"
    nearby = "\n".join(text.split("\n")[max(line - 1, 0) : line + 1])
    remedy = next((advice for mark, advice in _REMEDIES.items() if mark in nearby), remedy)
    return InputError(
        f"{path}, line {line + 1}: not valid YAML ({error.problem}{context}). {remedy}"
    )


def _scalar(event: yaml.ScalarEvent) -> Any:
    if event.style:
        return event.value
    text = plain_signs(event.value)
    if _INTEGER.fullmatch(text):
        return int(text)
    if _REAL.fullmatch(text):
        return float(text)
    if _SPECIAL.fullmatch(text):
        return float(text.replace(".", ""))
    return _WORDS.get(text, event.value)


class _Assembler:
    def __init__(self, name: str, events: Iterator[Any]) -> None:
        self.name = name
        self.events = events
        self.lines: dict[Place, int] = {}
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.size = self.deepest = 0

    def document(self) -> Any:
        data = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                value = self.value(event, ())
                if data is not None and value is not None:
                    raise self.error(event, "a second document starts here. Remove the '---'.")
                data = value if data is None else data
        return data

    def error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self.name}, line {event.start_mark.line + 1}: {message}")

    def count(self, event: Any, size: int, depth: int) -> None:
        self.size += size
        self.deepest = max(self.deepest, depth)
        if self.size > MAX_VALUES or depth > MAX_DEPTH:
            raise self.error(
                event,
                f"the file passes the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels, "
                "counting what aliases repeat. Keep bulk numbers in ROOT files.",
            )

    def value(self, event: Any, place: Place) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                problem = f"no anchor &{event.anchor} ends before here"
                raise self.error(event, f"{problem}. Quote text that starts with '*'.")
            value, size, height = self.anchors[event.anchor]
            self.count(event, size, len(place) + height)
            return value
        # An unquoted cut such as `!veto` or `! veto` would otherwise lose its negation.
        if event.tag:
            raise self.error(event, "YAML reads a leading '!' as a tag. Put the text in quotes.")
        size = self.size
        deepest = self.deepest
        self.deepest = 0
        self.count(event, 1, len(place))
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self.sequence(place)
        else:
            value = self.mapping(place)
        if event.anchor:
            self.anchors[event.anchor] = (value, self.size - size, self.deepest - len(place))
        self.deepest = max(deepest, self.deepest)
        return value

    def sequence(self, place: Place) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            inner = (*place, len(items))
            items.append(self.value(event, inner))
            if not isinstance(items[-1], int | float):
                self.lines[inner] = event.start_mark.line + 1
        return items

    def mapping(self, place: Place) -> dict[str, Any]:
        items: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(event, "a key must be a name. Quote text that holds { } or [ ].")
            inner = (*place, event.value)
            if event.value in items:
                first = f"is already given on line {self.lines[inner]}"
                raise self.error(event, f"the key {event.value!r} {first}. Keep one of them.")
            self.lines[inner] = event.start_mark.line + 1
            items[event.value] = value = self.value(next(self.events), inner)
            if event.value == "<<" and not all(isinstance(v, dict) for v in _listed(value)):
                raise self.error(event, "'<<' merges blocks of keys. Give it an alias of one.")
        for defaults in _listed(items.pop("<<", [])):
            items = defaults | items
        return items


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _numbers(items: list[Any]) -> bool:
    return all(isinstance(item, int | float) for item in items)
