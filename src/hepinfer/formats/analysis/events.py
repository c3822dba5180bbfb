"""Single events with their weights, and with the rows of the input that they came from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.inputs.locations import is_url
from hepinfer.model.weighting import InputTable, SourceRows
from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.inputs.columns import Columns

SWEIGHTS_NEED_EVENTS = (
    "Only the data of an unbinned channel take sWeights from a fit. Write them to a column with "
    "`sweights`, and give that as 'weight' with 'weighted_data: independent'."
)


@dataclass(frozen=True, eq=False)
class Events:
    """The ``values`` of some events, one row for each, with their ``weights`` and ``rows``."""

    values: Array
    weights: Array
    rows: SourceRows

    @classmethod
    def none(cls) -> Events:
        """No events."""
        return cls(np.zeros(0), np.zeros(0), SourceRows((), np.zeros(0, dtype=int)))

    @classmethod
    def read(
        cls, values: Array, columns: Columns, files: Sequence[str], tree: str | None
    ) -> Events:
        """The events with these ``values``, whose ``columns`` are from a ``tree`` of ``files``."""
        locations = [name if is_url(name) else os.path.realpath(name) for name in files]
        pairs = zip(locations or [""], columns.sizes, strict=True)
        tables = tuple(InputTable(location, tree, size) for location, size in pairs)
        weights = np.ones(len(columns.entries)) if columns.weights is None else columns.weights
        return cls(values, weights, SourceRows(tables, columns.entries))

    @classmethod
    def joined(cls, parts: Sequence[Events]) -> Events:
        """The events of several sources. A file that several of them read is counted once."""
        if len(parts) == 1:
            return parts[0]
        tables: list[InputTable] = []
        indices = []
        for part in parts:
            index = part.rows.index.copy()
            first = 0
            for table in part.rows.tables:
                if not table.location or table not in tables:
                    tables.append(table)
                position = tables.index(table) if table.location else len(tables) - 1
                inside = (first <= part.rows.index) & (part.rows.index < first + table.size)
                index[inside] += sum(each.size for each in tables[:position]) - first
                first += table.size
            indices.append(index)
        values = np.concatenate([part.values for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        return cls(values, weights, SourceRows(tuple(tables), np.concatenate(indices)))

    def take(self, chosen: Array) -> Events:
        """The events that the mask ``chosen`` picks."""
        return Events(self.values[chosen], self.weights[chosen], self.rows.take(chosen))

    @property
    def true_weights(self) -> Array | None:
        """The weights, or ``None`` if all are 1."""
        return None if (self.weights == 1).all() else self.weights
