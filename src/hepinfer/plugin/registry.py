"""Finds the installed plugins. A broken one is recorded and harms no other."""

from __future__ import annotations

import functools
import pkgutil
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, NamedTuple

import pluggy

import hepinfer
from hepinfer.plugin.descriptors import (
    API_VERSION,
    Backend,
    Extension,
    Format,
    Hooks,
    Need,
    Question,
)

Key = tuple[str, str]
Descriptor = Backend | Format | Extension

# These readers are part of the core, so they need no line in the package's metadata.
_BUILT_IN_FORMATS = metadata.EntryPoint("formats", "hepinfer.formats.builtin", "hepinfer")
_QUESTION_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
# The one command that has no function, and the first halves of keys that are no questions.
_RESERVED_QUESTIONS = ("init", "question", "format", "prior", "shape")
# What the commands take besides the options of methods.
_RESERVED_OPTIONS = ("format", "help", "json", "method", "models", "output", "save")


class _Plugin(NamedTuple):
    entry: metadata.EntryPoint
    hooks: pluggy.HookRelay


@dataclass
class _Contents:
    found: dict[Key, Descriptor] = field(default_factory=dict)
    providers: dict[Key, metadata.EntryPoint] = field(default_factory=dict)


class Registry:
    """What the plugins provide, and what failed to load.

    The questions are collected at once, and all else on first use. So a method finds its question
    in whatever order the plugins load, and listing the questions is quick.

    Parameters
    ----------
    entry_points
        The plugins. Of two that use one name, the first keeps it.

    Attributes
    ----------
    questions
        The questions by name, in the order of their ranks.
    question_providers
        The plugin of each question.
    """

    def __init__(self, entry_points: Iterable[metadata.EntryPoint]) -> None:
        self.questions: dict[str, Question] = {}
        self.question_providers: dict[str, metadata.EntryPoint] = {}
        self._failures: list[tuple[str, str]] = []
        self._plugins: list[_Plugin] = []
        for entry in entry_points:
            self._import(entry)
        self.questions = dict(sorted(self.questions.items(), key=lambda item: item[1].rank))

    @property
    def found(self) -> dict[Key, Descriptor]:
        """Methods by (question, name); formats, priors and shapes by (kind, name)."""
        return self._contents.found

    @property
    def providers(self) -> dict[Key, metadata.EntryPoint]:
        """The plugin of each entry in `found`."""
        return self._contents.providers

    @property
    def failures(self) -> list[tuple[str, str]]:
        """The name of a plugin and the cause, for each thing that could not be added."""
        without_default = [
            (
                self.question_providers[name].name,
                f"the default method {question.default_method!r} of {name!r} is not installed",
            )
            for name, question in self.questions.items()
            if (name, question.default_method) not in self.found
        ]
        return [*self._failures, *without_default]

    def _import(self, entry: metadata.EntryPoint) -> None:
        """Import a plugin and add its questions. pluggy's own loader stops at a broken plugin."""
        manager = pluggy.PluginManager("hepinfer")
        manager.add_hookspecs(Hooks)
        try:
            manager.register(entry.load())
            offered = [item for items in manager.hook.hepinfer_questions() for item in items]
        except (Exception, SystemExit) as error:
            self._failures.append((entry.name, f"{type(error).__name__}: {error}"))
            return
        self._plugins.append(_Plugin(entry, manager.hook))
        for question in offered:
            if problem := self._problem_with_question(question, entry):
                self._failures.append((entry.name, problem))
            else:
                self.questions[question.name] = question
                self.question_providers[question.name] = entry

    def _problem_with_question(self, item: object, entry: metadata.EntryPoint) -> str | None:
        if not isinstance(item, Question):
            return f"its hepinfer_questions offers a {type(item).__name__}, not a Question"
        if item.api_version != API_VERSION:
            return f"{item.name!r} is for plugin API {item.api_version}, not {API_VERSION}"
        if not (isinstance(item.name, str) and _QUESTION_NAME.fullmatch(item.name)):
            return f"the name of question {item.name!r} is not lower-case words joined by - or _"
        if not isinstance(item.rank, int):
            return f"the rank of question {item.name!r} is no whole number"
        function_name = item.name.replace("-", "_")
        for name, provider in self.question_providers.items():
            if name.replace("-", "_") == function_name:
                return f"question {name!r} is already provided by {provider.name!r}"
        if not _is_built_in(entry) and function_name in _names_in_use():
            return f"the name of question {item.name!r} is in use by hepinfer itself"
        return None

    @functools.cached_property
    def _contents(self) -> _Contents:
        contents = _Contents()
        for entry, hooks in self._plugins:
            try:
                offered = [item for items in hooks.hepinfer_plugin() for item in items]
            except (Exception, SystemExit) as error:
                self._failures.append((entry.name, f"{type(error).__name__}: {error}"))
                continue
            if not offered and not hooks.hepinfer_questions.get_hookimpls():
                cause = "it has no hepinfer_plugin hook, or an empty one"
                self._failures.append((entry.name, cause))
            for item in offered:
                if problem := self._problem_with(item, contents):
                    self._failures.append((entry.name, problem))
                else:
                    contents.found[_key(item)] = item
                    contents.providers[_key(item)] = entry
        return contents

    def _problem_with(self, item: object, contents: _Contents) -> str | None:
        if isinstance(item, Question):
            return f"the question {item.name!r} belongs in the hook hepinfer_questions"
        if not isinstance(item, Descriptor):
            return f"it offers a {type(item).__name__}, not a Backend, Format or Extension"
        if item.api_version != API_VERSION:
            return f"{item.name!r} is for plugin API {item.api_version}, not {API_VERSION}"
        if isinstance(item, Backend) and item.question not in self.questions:
            return f"{item.name!r} answers the unknown question {item.question!r}"
        key = _key(item)
        if key in contents.found:
            return f"{key[0]} {item.name!r} is already provided by {contents.providers[key].name!r}"
        return None if isinstance(item, Extension) else _problem_with_options(item)


def _problem_with_options(item: Backend | Format) -> str | None:
    from hepinfer.plugin.options import FormatOptions, Options

    base = Options if isinstance(item, Backend) else FormatOptions
    declared: Any = item.options
    if not (isinstance(declared, type) and issubclass(declared, base)):
        return f"the options of {item.name!r} are no subclass of hepinfer.plugin.{base.__name__}"
    if isinstance(item, Format):
        for name in item.options.model_fields:
            if name in _RESERVED_OPTIONS or name in Options.model_fields:
                return f"the option {name!r} of format {item.name!r} is in use by hepinfer itself"
    return None


def _key(item: Descriptor) -> Key:
    if isinstance(item, Backend):
        return item.question, item.name
    return ("format" if isinstance(item, Format) else item.kind), item.name


def _is_built_in(entry: metadata.EntryPoint) -> bool:
    return entry.dist is not None and entry.dist.name == "hepinfer"


def _names_in_use() -> set[str]:
    modules = [module.name for module in pkgutil.iter_modules(hepinfer.__path__)]
    return {*dir(hepinfer), *modules, *_RESERVED_QUESTIONS}


@functools.cache
def registry() -> Registry:
    """The installed plugins. The built-in ones load first, so none can be displaced."""
    entries = metadata.entry_points(group="hepinfer")
    ordered = sorted(entries, key=lambda entry: (not _is_built_in(entry), entry.name))
    return Registry([_BUILT_IN_FORMATS, *ordered])


def failed_plugins() -> str:
    """Sentences to append when something is not found, since a failure may be the cause."""
    return "".join(f" Plugin {who!r} failed: {why}." for who, why in registry().failures)


def backends(question: str) -> dict[str, Backend]:
    """The installed methods of a question, by name.

    Parameters
    ----------
    question
        The question's name.
    """
    found = registry().found.values()
    return {b.name: b for b in found if isinstance(b, Backend) and b.question == question}


def recommended(question: str, need: Need) -> str:
    """The name of the method that is recommended for a need, or else of the default one.

    Parameters
    ----------
    question
        The question's name.
    need
        What the method should be good at.
    """
    for backend in backends(question).values():
        if need in backend.recommended_for:
            return backend.name
    return registry().questions[question].default_method


def formats() -> dict[str, Format]:
    """The formats that recognise their files by content, by name."""
    return {item.name: item for item in registry().found.values() if isinstance(item, Format)}


def extensions(kind: str) -> dict[str, Extension]:
    """The extensions that plugins add, by name.

    Parameters
    ----------
    kind
        ``"prior"``, ``"shape"`` or ``"format"``.
    """
    found = registry().found.values()
    return {item.name: item for item in found if isinstance(item, Extension) and item.kind == kind}
