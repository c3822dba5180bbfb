"""Masking and blinding channels, in a model of any format."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable
from dataclasses import dataclass, field

from hepinfer.errors import InputError, nearest
from hepinfer.model.specification import Specification
from hepinfer.model.transforms import blinded, masked


class Patterns:
    """Channel names with ``*`` and ``?``. Call it on every channel, and then `check`."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self._matched = dict.fromkeys(patterns, False)
        self._seen: dict[str, None] = {}

    def __call__(self, name: str) -> bool:
        """Whether a channel is meant."""
        self._seen[name] = None
        hits = [p for p in self._matched if p == name or fnmatch.fnmatchcase(name, p)]
        self._matched |= dict.fromkeys(hits, True)
        return bool(hits)

    def check(self) -> None:
        """Refuse a pattern that matched nothing, which would leave a channel in or unblinded."""
        for pattern, matched in self._matched.items():
            if not matched:
                raise InputError(f"No channel matches {pattern!r}. {nearest(pattern, self._seen)}")


@dataclass(frozen=True)
class ChannelChoice:
    """The channels to leave out, and those whose data is not to be read."""

    masked: Patterns = field(default_factory=Patterns)
    blind: Patterns = field(default_factory=Patterns)

    def hides(self, name: str) -> bool:
        """Whether a channel's data is not wanted, for either reason."""
        return self.blind(name) | self.masked(name)

    def apply(self, spec: Specification) -> Specification:
        """``spec`` without the masked channels, and without the data of the blinded ones."""
        return masked(blinded(spec, self.blind), self.masked)
