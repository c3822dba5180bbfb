"""Weights that project the samples out of a channel."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from hepinfer.results.base import Result
from hepinfer.results.table import Cell, Table


@dataclass(frozen=True, kw_only=True)
class WeightSums:
    """One sample's Σw, which is its yield in the range, and Σw²."""

    sum: float
    sum_of_squares: float


@dataclass(frozen=True, kw_only=True)
class SWeights(Result):
    """The sWeights of a channel's ``events``, and the files that they were ``written`` to.

    ``weights`` has an array for each sample, with one value for each row of the input, and 0 for
    rows that were not selected. It is not stored in the JSON.
    """

    kind = "sweights"

    channel: str
    variance: str
    events: int
    samples: dict[str, WeightSums]
    written: tuple[str, ...] = ()
    weights: dict[str, Any] = field(
        default_factory=dict, repr=False, compare=False, metadata={"stored": False}
    )

    def summary(self) -> str:
        where = f", written to {', '.join(self.written)}" if self.written else ""
        return f"sWeights of {self.events} events in {self.channel}{where}."

    def tables(self) -> list[Table]:
        rows: list[tuple[Cell, ...]] = [
            (name, sums.sum, sums.sum_of_squares**0.5, sums.sum**2 / sums.sum_of_squares)
            for name, sums in self.samples.items()
        ]
        return [Table("sWeights", ("sample", "Σw", "√Σw²", "effective events"), rows)]
