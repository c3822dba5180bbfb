"""Finds the installed plugins. A broken one is recorded and harms no other."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import metadata

import pluggy

from hepinfer.plugin.descriptors import API_VERSION, Backend, Extension, Hooks
from hepinfer.plugin.options import Options
from hepinfer.plugin.questions import QUESTIONS

Key = tuple[str, str]


@dataclass
class Registry:
    """Descriptors by (question or kind, name), who provided each, and what failed to load."""

    found: dict[Key, Backend | Extension] = field(default_factory=dict)
    providers: dict[Key, metadata.EntryPoint] = field(default_factory=dict)
    failures: list[tuple[str, str]] = field(default_factory=list)

    def load(self, entry_points: Iterable[metadata.EntryPoint]) -> None:
        """Add each entry point's descriptors. pluggy's own loader would stop at a broken one."""
        for entry in entry_points:
            manager = pluggy.PluginManager("hepinfer")
            manager.add_hookspecs(Hooks)
            try:
                manager.register(entry.load())
                offered = [item for items in manager.hook.hepinfer_plugin() for item in items]
            except (Exception, SystemExit) as error:
                self.failures.append((entry.name, f"{type(error).__name__}: {error}"))
                continue
            if not offered:
                self.failures.append(
                    (entry.name, "it has no hepinfer_plugin hook, or an empty one")
                )
            for item in offered:
                if problem := self._add(item, entry):
                    self.failures.append((entry.name, problem))

    def _add(self, item: object, entry: metadata.EntryPoint) -> str | None:
        if not isinstance(item, Backend | Extension):
            return f"it offers a {type(item).__name__}, not a Backend or Extension"
        if item.api_version != API_VERSION:
            return f"{item.name!r} is for plugin API {item.api_version}, not {API_VERSION}"
        if isinstance(item, Backend):
            if item.question not in QUESTIONS:
                return f"{item.name!r} answers the unknown question {item.question!r}"
            if not (isinstance(item.options, type) and issubclass(item.options, Options)):
                return f"the options of {item.name!r} are no subclass of hepinfer.plugin.Options"
        key = (item.question if isinstance(item, Backend) else item.kind, item.name)
        if key in self.found:
            return f"{key[0]} {item.name!r} is already provided by {self.providers[key].name!r}"
        self.found[key] = item
        self.providers[key] = entry
        return None


@functools.cache
def registry() -> Registry:
    """The installed plugins. The built-in ones load first, so none can be displaced."""
    installed = Registry()
    entries = metadata.entry_points(group="hepinfer")
    installed.load(sorted(entries, key=lambda e: (not e.dist or e.dist.name != "hepinfer", e.name)))
    return installed


def extensions(kind: str) -> dict[str, Extension]:
    """The priors, shapes or formats that plugins add, by name."""
    found = registry().found.values()
    return {item.name: item for item in found if isinstance(item, Extension) and item.kind == kind}
