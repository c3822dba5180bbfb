"""What the table of systematics does to each column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from hepinfer.formats.datacard.card import Line, RateColumn
from hepinfer.model.specification import Factor, Normalisation

# A log-normal entry is a factor. One that halves a yield at 1σ may be a relative error written in
# its place; a line on which every entry divides the yield by five can hardly be anything else.
_DOUBTFUL_FACTOR = 0.5
_IMPLAUSIBLE_FACTOR = 0.2  # refused, where the one above gives a note


@dataclass(frozen=True)
class Effect:
    """One entry of the table. Its histograms keep the name ``stored_as`` if it is renamed."""

    name: str
    kind: str
    entry: str
    line: Line
    stored_as: str

    @cached_property
    def log_normal(self) -> Normalisation:
        """The modifier of an entry ``κ`` or ``κ_down/κ_up``."""
        kappas = [self.line.number(part) for part in self.entry.split("/", 1)]
        if min(kappas) <= 0:
            raise self.line.error(
                f"{self.name!r} scales a process by {self.entry}. Use positive factors."
            )
        down = kappas[0] if len(kappas) > 1 else 1 / kappas[0]
        return Normalisation(self.name, kappas[-1], down, "exponent")


@dataclass
class Effects:
    """All that acts on one column: its ``rateParam`` factors and its entries in the table."""

    column: RateColumn
    factors: list[Factor] = field(default_factory=list)
    named: dict[str, tuple[Effect, ...]] = field(default_factory=dict)

    def add(self, *effects: Effect) -> None:
        """Enter effects under their names.

        Parameters
        ----------
        *effects
            Entries of the table that act on this column.
        """
        for effect in effects:
            self.named[effect.name] = (*self.named.get(effect.name, ()), effect)

    def entries(self, kind: str = "") -> list[Effect]:
        """The effects whose kind starts so.

        Parameters
        ----------
        kind
            Such as ``ln`` or ``shape``; by default all.
        """
        return [
            item for items in self.named.values() for item in items if item.kind.startswith(kind)
        ]


def effect(name: str, kind: str, entry: str, line: Line) -> Effect | None:
    """The effect of an entry, or ``None`` if it has none.

    Parameters
    ----------
    name, kind
        The systematic, and the type of its line.
    entry
        The word in one column.
    line
        The line, for messages.
    """
    neutral = (0, 1) if kind.startswith("ln") else (0,)
    if not entry.strip("-") or ("/" not in entry and line.number(entry) in neutral):
        return None
    return Effect(name, kind, entry, line, name)


def check_sizes(entries: Sequence[Effect]) -> list[str]:
    """Refuse a line of relative errors where factors belong; give a note if in doubt.

    Parameters
    ----------
    entries
        The effects of one line.
    """
    if not entries or not entries[0].kind.startswith("ln"):
        return []
    line = entries[0].line
    sizes = [max(map(line.number, item.entry.split("/", 1))) for item in entries]
    size = min(sizes)
    if not 0 < size < _DOUBTFUL_FACTOR:
        return []
    smallest = entries[sizes.index(size)]
    meaning = (
        f"{smallest.kind} {smallest.entry} multiplies the yield by {size:g} at 1σ. "
        f"For an uncertainty of {100 * size:g}%, write {1 + size:g}"
    )
    if max(sizes) <= _IMPLAUSIBLE_FACTOR and not any("/" in item.entry for item in entries):
        raise line.error(f"{meaning}; if that factor is meant, write {1 / size:.6g}/{size:g}.")
    return [f"{line.place}: {meaning}."]
