"""The objects in a ROOT file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

from hepinfer.results.base import Result
from hepinfer.results.table import Table


@dataclass(frozen=True)
class Entry:
    """One object. ``kind`` is ``histogram``, ``tree``, or ``None`` if it cannot be a source."""

    name: str
    classname: str
    kind: str | None
    summary: str
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Contents(Result):
    """The newest cycle of every object in a file."""

    kind: ClassVar[str] = "contents"

    file: str
    objects: tuple[Entry, ...]

    def summary(self) -> str:
        noun = "object" if len(self.objects) == 1 else "objects"
        return f"{self.file} holds {len(self.objects)} {noun}."

    def tables(self) -> list[Table]:
        objects = [(entry.name, entry.classname, entry.summary) for entry in self.objects]
        trees = [entry for entry in self.objects if entry.kind == "tree"]
        return [
            Table("Objects", ("name", "class", "contents"), objects),
            *(Table(t.name, ("branch", "type"), [*t.details["branches"].items()]) for t in trees),
        ]

    def __str__(self) -> str:
        # Unlike the tables of other results this is never cut, since people search it for a name.
        lines = [self.summary()]
        width = min(40, max((len(entry.name) for entry in self.objects), default=0))
        for entry in self.objects:
            lines.append(f"  {entry.name:{width}}  {entry.classname:8}  {entry.summary}")
            branches = entry.details.get("branches", {})
            lines += [f"      {name}: {kind}" for name, kind in branches.items()]
        return "\n".join(lines)
