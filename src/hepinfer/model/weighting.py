"""Plain descriptions of where events and their weights come from."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from hepinfer.numerics.arrays import Array

SWEIGHT_PREFIX = "sweight_"
"""The column of a sample's sWeights is its name after this."""

Variance = Literal["fit", "flat", "histogram"]
"""The variance functions of orthogonal weight functions. The first gives sPlot's weights."""


class InputTable(NamedTuple):
    """One file of events, with its number of rows. ``location`` is empty for events in memory."""

    location: str
    tree: str | None
    size: int

    def is_like(self, other: InputTable) -> bool:
        """Whether the ``other`` can be the same table. A file's only tree need not be named."""
        same_tree = len({self.tree, other.tree} - {None}) < 2
        return same_tree and (self.location, self.size) == (other.location, other.size)


@dataclass(frozen=True, eq=False)
class SourceRows:
    """The row of each event, counted through all of the ``tables``."""

    tables: tuple[InputTable, ...]
    index: Array

    @property
    def size(self) -> int:
        """The number of rows, selected or not."""
        return sum(table.size for table in self.tables)

    @property
    def are_distinct(self) -> bool:
        """Whether no row gives more than one event."""
        return len(np.unique(self.index)) == len(self.index)

    def _by_table(self) -> list[tuple[InputTable, Array]]:
        """Each table with its rows, counted from its first."""
        found = []
        first = 0
        for table in self.tables:
            own = self.index[(first <= self.index) & (self.index < first + table.size)]
            found.append((table, own - first))
            first += table.size
        return found

    def overlap(self, other: SourceRows, *, in_memory: bool = False) -> bool:
        """Whether these and the ``other`` have a row in common.

        Tables in memory have no name, and count as one only if ``in_memory`` says so.
        """
        return any(
            np.isin(own, others).any()
            for (a, own), (b, others) in itertools.product(self._by_table(), other._by_table())
            if a.is_like(b) and (a.location or in_memory)
        )

    def take(self, events: Array) -> SourceRows:
        """The rows of the ``events`` that a mask picks."""
        return replace(self, index=self.index[events])


@dataclass(frozen=True, eq=False)
class SWeightRequest:
    """Weights that the fit of another analysis will give; see `hepinfer.api.splot`.

    Attributes
    ----------
    analysis
        Its file, or a mapping or model.
    sample, channel, variance
        Whose weights are wanted, and with which variance function.
    """

    analysis: Any
    sample: str
    channel: str | None = None
    variance: Variance = "fit"


@dataclass(frozen=True, eq=False)
class FittedWeights:
    """How N weights depend on q quantities that were estimated from the same events.

    Attributes
    ----------
    slopes
        The derivative of each weight by each quantity, shape (N, q).
    shifts
        How far each event moves the estimates, shape (N, q).
    others
        The same for every other independent fluctuation, one in each row.
    """

    slopes: Array
    shifts: Array
    others: Array


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated events that determine the shape of a sample.

    Attributes
    ----------
    observed, weights
        One row of observables for each event, and its weight; ``None`` if all are 1.
    free_in_data
        The parameters that are fitted to the simulation, but not constrained by it.
    simulated_at
        Parameters with a known value in the simulation, such as a width's scale factor.
    """

    observed: Array
    weights: Array | None = None
    free_in_data: tuple[str, ...] = ()
    simulated_at: Mapping[str, float] = field(default_factory=dict)
