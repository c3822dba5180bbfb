"""Write docs/plugin-api.md from the docstrings of the public modules.

Run ``python tools/write_plugin_api.py`` after changing a public name or its docstring.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hepinfer.files import write_text

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "plugin-api.md"

MODULES = (
    "hepinfer",
    "hepinfer.plugin",
    "hepinfer.plugin.bayesian",
    "hepinfer.plugin.evidence",
    "hepinfer.plugin.prediction",
    "hepinfer.errors",
    "hepinfer.results",
    "hepinfer.model.model",
    "hepinfer.model.parameters",
    "hepinfer.model.priors",
    "hepinfer.model.specification",
    "hepinfer.model.term",
    "hepinfer.model.shapes",
    "hepinfer.model.counting",
    "hepinfer.model.regression",
    "hepinfer.fitting",
    "hepinfer.fitting.minimise",
    "hepinfer.fitting.profile",
    "hepinfer.toys",
    "hepinfer.posterior",
    "hepinfer.parallel",
    "hepinfer.normal",
    "hepinfer.numerics",
    "hepinfer.files",
    "hepinfer.testing",
)
"""All that a plugin may import. The ``__all__`` of each lists its public names."""

INTRODUCTION = """\
# Plugin API

Every name that a plugin may import; [Writing a plugin](plugins.md) shows how they fit together.
`help(NAME)` gives the whole docstring. This page is written by `tools/write_plugin_api.py`.
"""
_SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ENTRY = re.compile(r"^([\w*, ]+?)(?: ?:.*)?\n((?:    .*\n?)+)", re.MULTILINE)


def summary(doc: str) -> str:
    """The first paragraph of a docstring, on one line."""
    return _inline(doc.split("\n\n")[0])


def _inline(text: str) -> str:
    return " ".join(text.replace("``", "`").split())


def entries(doc: str) -> list[tuple[str, str]]:
    """The names and the text of each entry under Parameters or Attributes."""
    _, *parts = _SECTION.split(doc)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    listed = sections.get("Parameters", "") + "\n" + sections.get("Attributes", "")
    return [(names, _inline(text)) for names, text in _ENTRY.findall(listed)]


def prose(doc: str) -> str:
    """A docstring up to its first section."""
    return _SECTION.split(doc)[0]


def is_routine(thing: Any) -> bool:
    """Whether it is a class or a function, and no constant or type alias."""
    return isinstance(thing, type) or inspect.isfunction(inspect.unwrap(thing))


def members(kind: type) -> Iterator[tuple[str, Any]]:
    """The public methods and properties that a class adds to those of its public bases."""
    documented = [base for base in kind.__mro__[1:] if base in _public_classes()]
    for owner in kind.__mro__:
        if not owner.__module__.startswith("hepinfer") or owner in documented:
            continue
        for name, member in vars(owner).items():
            if name.startswith("_") or any(hasattr(base, name) for base in documented):
                continue
            if inspect.getattr_static(kind, name) is not member:
                continue
            if isinstance(member, property | functools.cached_property):
                yield name, member
            elif isinstance(member, classmethod | staticmethod) or inspect.isfunction(member):
                yield name, getattr(kind, name)


@functools.cache
def _public_classes() -> set[type]:
    found = (thing for module in MODULES for _, thing in exports(module))
    return {thing for thing in found if isinstance(thing, type)}


def exports(module: str) -> Iterator[tuple[str, Any]]:
    """The public names of a module and what they stand for, without its submodules."""
    loaded = importlib.import_module(module)
    for name in sorted(loaded.__all__):
        if f"{module}.{name}" not in MODULES:
            yield name, getattr(loaded, name)


def arguments(thing: Any) -> list[inspect.Parameter]:
    """What a function or class is called with. Properties and options have nothing to list."""
    if not callable(thing):
        return []
    if isinstance(thing, type):
        is_plain = thing.__init__ is object.__init__ and not issubclass(thing, tuple)
        is_plain_error = issubclass(thing, Exception) and "__init__" not in vars(thing)
        if is_plain or is_plain_error or issubclass(thing, BaseModel):
            return []
    return [one for one in inspect.signature(thing).parameters.values() if one.name != "self"]


def is_record(thing: Any) -> bool:
    """Whether it is a class whose arguments are just its fields."""
    return isinstance(thing, type) and (dataclasses.is_dataclass(thing) or issubclass(thing, tuple))


def constant_doc(module: str, name: str) -> str:
    """The docstring below a constant or alias, or else the comment beside or above it."""
    path = Path(importlib.import_module(module).__file__)
    stub = path.with_suffix(".pyi")
    source = (stub if stub.exists() else path).read_text(encoding="utf-8")
    lines = source.splitlines()
    body = ast.parse(source).body
    for node, following in zip(body, [*body[1:], None], strict=True):
        match node:
            case ast.ImportFrom() if name in [alias.name for alias in node.names]:
                return constant_doc(f"{module}.{node.module}" if node.level else node.module, name)
            case (
                ast.Assign(targets=[ast.Name(id=found)]) | ast.AnnAssign(target=ast.Name(id=found))
            ):
                if found != name:
                    continue
                if isinstance(following, ast.Expr):
                    return inspect.cleandoc(ast.literal_eval(following.value))
                above = re.search(r"(^#.*\n)*\Z", "\n".join([*lines[: node.lineno - 1], ""]), re.M)
                beside = lines[node.lineno - 1].partition("  # ")[2]
                return beside or above.group().replace("# ", "").strip()
    return ""


def _signature(thing: Any) -> str:
    if not callable(thing) or (isinstance(thing, type) and not arguments(thing)):
        return ""
    words = []
    for one in arguments(thing):
        if one.kind is one.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        is_simple = isinstance(one.default, bool | int | float | str | tuple | None)
        default = f"={one.default!r}" if is_simple else "=..."
        words.append(stars + one.name + ("" if one.default is one.empty else default))
    return f"({', '.join(words)})"


def _item(name: str, thing: Any, indent: str = "") -> Iterator[str]:
    doc = inspect.getdoc(thing) or ""
    # Without a list of arguments, it is the prose that explains them.
    # The prose of a class holds what all its methods share.
    is_brief = not isinstance(thing, type) and (entries(doc) or not arguments(thing))
    text = summary(doc) if is_brief else _inline(prose(doc))
    bases = [base.__name__ for base in getattr(thing, "__bases__", ()) if base in _public_classes()]
    heritage = f" (extends `{'`, `'.join(bases)}`)" if bases else ""
    yield f"{indent}- **`{name}{_signature(thing)}`**{heritage}: {text}"
    for names, meaning in entries(doc):
        yield f"{indent}  - `{names}`: {meaning}"
    if not isinstance(thing, type):
        return
    if issubclass(thing, BaseModel):
        for key, field in thing.model_fields.items():
            if key in inspect.get_annotations(thing):
                yield f"  - `{key}`: {_inline(field.description or '')}"
    for member_name, member in members(thing):
        yield from _item(f".{member_name}", member, "  ")


def page() -> str:
    """The text of the reference."""
    lines = [INTRODUCTION]
    for module in MODULES:
        lines += [f"## {module}", "", summary(importlib.import_module(module).__doc__), ""]
        if module == "hepinfer":
            names = ", ".join(f"`{name}`" for name, _ in exports(module))
            lines += [f"What users call, as in the [reference](commands.md): {names}.", ""]
            continue
        for name, thing in exports(module):
            if is_routine(thing):
                lines += _item(name, thing)
            else:
                value = f" = {thing:g}" if isinstance(thing, int | float) else ""
                lines.append(f"- **`{name}{value}`**: {_inline(constant_doc(module, name))}")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    write_text(PAGE, page())
