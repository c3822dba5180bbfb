"""Masking and blinding channels, in a model of any format."""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.model.specification import Specification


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
        channels = [
            replace(c, observed=np.zeros_like(c.observed), blinded=True)
            if self.blind(c.name)
            else c
            for c in spec.channels
        ]
        channels = [c for c in channels if not self.masked(c.name)]
        terms = []
        for term in spec.terms:
            name = term.spectrum.name if hasattr(term, "spectrum") else None
            if name and self.blind(name) and not term.blinded:
                raise InputError(
                    f"The shapes of channel {name!r} were already tuned to its data. "
                    "Give `blind` when the analysis is loaded."
                )
            if not (name and self.masked(name)):
                terms.append(term)
        kept = replace(spec, channels=tuple(channels), terms=tuple(terms))
        whole = (len(channels), len(terms)) == (len(spec.channels), len(spec.terms))
        return kept if whole else pruned(kept, spec.pois)


def pruned(spec: Specification, keep: Collection[str] = ()) -> Specification:
    """``spec`` without what no channel uses, which could not be fitted, except for ``keep``."""
    used = spec.used_names() | {*keep}
    priors = tuple(prior for prior in spec.priors if used.intersection(prior.names))
    used.update(name for prior in priors for name in prior.names)
    return replace(
        spec,
        parameters=tuple(parameter for parameter in spec.parameters if parameter.name in used),
        formulas={name: formula for name, formula in spec.formulas.items() if name in used},
        priors=priors,
        pois=tuple(name for name in spec.pois if name in used),
        search_over=tuple(name for name in spec.search_over if name in used),
    )
