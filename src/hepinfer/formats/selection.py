"""Masking and blinding channels, in a model of any format."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hepinfer.errors import InputError, nearest
from hepinfer.model.blind_windows import blinded_in
from hepinfer.model.specification import Specification
from hepinfer.model.specification.shapes import Interval
from hepinfer.model.transforms import blinded, masked

_WINDOW = re.compile(r".+(:[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?){2}")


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


class BlindWindows:
    """Windows written as CHANNEL:LOW:HIGH. Call it on every channel, and then `check`."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._windows = [_window(text) for text in texts]

    def __call__(self, name: str) -> list[Interval]:
        """The windows of a channel."""
        return [interval for channels, interval in self._windows if channels(name)]

    def check(self) -> None:
        """Refuse a window whose channel does not exist."""
        for channels, _ in self._windows:
            channels.check()


def _window(text: str) -> tuple[Patterns, Interval]:
    channel, *ends = text.rsplit(":", 2)
    low, high = map(float, ends)
    if not low < high:
        raise InputError(f"The blind window {text!r} is empty. Give it as CHANNEL:LOW:HIGH.")
    return Patterns([channel]), (low, high)


@dataclass(frozen=True)
class ChannelChoice:
    """The channels to leave out, and those whose data is not to be read."""

    masked: Patterns = field(default_factory=Patterns)
    blind: Patterns = field(default_factory=Patterns)
    windows: BlindWindows = field(default_factory=BlindWindows)

    @classmethod
    def of(cls, mask: Iterable[str], blind: Sequence[str]) -> ChannelChoice:
        """The choice that the options ``mask`` and ``blind`` describe."""
        windows = [text for text in blind if _WINDOW.fullmatch(text)]
        whole = [text for text in blind if text not in windows]
        return cls(Patterns(mask), Patterns(whole), BlindWindows(windows))

    def hides(self, name: str) -> bool:
        """Whether a channel's data is not wanted, for either reason."""
        return self.blind(name) | self.masked(name)

    def apply(self, spec: Specification) -> Specification:
        """``spec`` without the masked channels, and without the data of the blinded ones."""
        return masked(blinded_in(blinded(spec, self.blind), self.windows), self.masked)
