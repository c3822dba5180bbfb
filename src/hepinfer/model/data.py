"""A batch of data sets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hepinfer.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Data:
    """K data sets: one array for each of a model's terms, and the auxiliary measurements.

    Every array has the K sets on its first axis.
    """

    parts: tuple[Array, ...]
    auxiliary: Array

    def __len__(self) -> int:
        return len(self.auxiliary)

    def take(self, rows: Any) -> Data:
        """The sets picked by ``rows``: indices, a mask or a slice. A lone set stands for all."""
        if len(self) == 1:
            return self
        return Data(tuple(part[rows] for part in self.parts), self.auxiliary[rows])
