"""What the builders of channels, shapes and regressions share while one file is read."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from hepinfer.errors import InputError
from hepinfer.formats.analysis.sections import Friend, ParameterSection
from hepinfer.formats.analysis.signs import Role
from hepinfer.inputs.locations import expand
from hepinfer.model.parameters import Parameter

if TYPE_CHECKING:
    from hepinfer.inputs.ntuple import Ntuple
    from hepinfer.model.formula import Formula


@dataclass
class Context:
    """The file's own settings, and the formulas, inputs and notes gathered so far."""

    directory: Path
    pois: tuple[str, ...] = ()
    search_over: tuple[str, ...] = ()
    parameters: Mapping[str, ParameterSection] = field(default_factory=dict)
    roles: Mapping[str, Role] = field(default_factory=dict)
    formulas: dict[str, Formula] = field(default_factory=dict)
    inputs: dict[str, None] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    table_names: dict[bytes, str] = field(default_factory=dict)

    def start(self, name: str, default: float) -> float:
        """Where a parameter starts, given what ``parameters:`` says about it."""
        return self.parameters.get(name, ParameterSection()).start_or(default)

    def role(self, name: str) -> Role | None:
        """What a coefficient or a channel's parameter of interest is; ``None`` for any other."""
        return self.roles.get(name)

    def signed(self, parameter: Parameter) -> Parameter:
        """A parameter with the bound at 0 that its role calls for, or without it."""
        role = self.role(parameter.name)
        if role in (Role.COEFFICIENT, Role.SQUARED) and parameter.low == 0:
            return replace(parameter, low=-math.inf)
        if role in (Role.STRENGTH, Role.MAGNITUDE) and parameter.low < 0 < parameter.high:
            return replace(parameter, low=0.0, start=abs(parameter.start))
        return parameter

    def note(self, text: str) -> None:
        """Tell the reader of every result how the input was understood."""
        self.notes[text] = None

    def files(self, patterns: str | Iterable[str]) -> list[str]:
        """The paths and URLs that names and globs stand for. They are recorded as inputs."""
        found: dict[str, None] = {}
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            for location in expand(pattern, self.directory):
                if location in found:
                    raise InputError(f"{location} is listed twice. Name each file once.")
                found[location] = None
        self.inputs.update(found)
        return list(found)

    def befriended(self, ntuple: Ntuple, friends: Iterable[Friend]) -> Ntuple:
        """An ntuple with the friend trees that its source names."""
        for friend in friends:
            ntuple = ntuple.with_friend(self.files(friend.file or ()), friend.tree)
        return ntuple
