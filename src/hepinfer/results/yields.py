"""Expected counts before and after the fit."""

from __future__ import annotations

from dataclasses import dataclass

from hepinfer.results.base import Result
from hepinfer.results.table import Cell, Table, show, with_error


@dataclass(frozen=True, kw_only=True)
class Counts:
    """Expected counts by bin and their ``sum``, with uncertainties from the parameters."""

    values: tuple[float, ...]
    errors: tuple[float, ...]
    sum: float
    sum_error: float


@dataclass(frozen=True, kw_only=True)
class Stack:
    """Every sample of a channel and their ``total``, at one point of the parameters."""

    samples: dict[str, Counts]
    total: Counts


@dataclass(frozen=True, kw_only=True)
class ChannelYields:
    """One channel. ``label`` names its axis, and ``signals`` the samples that the poi scales.

    ``edges`` is ``None`` for unlabelled bins, and ``observed`` for a blinded channel. ``vetoes``
    are the intervals of the variable in which no events are counted.
    """

    prefit: Stack
    postfit: Stack
    observed: tuple[float, ...] | None
    edges: tuple[float, ...] | None = None
    label: str = ""
    signals: tuple[str, ...] = ()
    vetoes: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Yields(Result):
    """The yields of every binned channel."""

    kind = "yields"

    channels: dict[str, ChannelYields]

    def summary(self) -> str:
        fitted = sum(channel.postfit.total.sum for channel in self.channels.values())
        count = len(self.channels)
        noun = "channels" if count > 1 else "channel"
        return f"The fit expects {show(fitted)} events in {count} {noun}."

    def tables(self) -> list[Table]:
        tables = []
        for name, channel in self.channels.items():
            before = channel.prefit
            after = channel.postfit
            pairs = [(s, before.samples[s], after.samples[s]) for s in before.samples]
            rows: list[tuple[Cell, ...]] = [
                (sample, with_error(a.sum, a.sum_error), with_error(b.sum, b.sum_error))
                for sample, a, b in [*pairs, ("total", before.total, after.total)]
            ]
            seen = "blinded" if channel.observed is None else sum(channel.observed)
            columns = ("sample", "pre-fit", "post-fit")
            tables.append(Table(f"Yields in {name}", columns, [*rows, ("data", seen, seen)]))
        return tables
