"""A batch of data sets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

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


def counts_in_bins(events: Array, edges: Array) -> Array:
    """The histograms of K unbinned data sets of one variable, shape (K, bins).

    Parameters
    ----------
    events
        Values and weights, shape (K, N, 2).
    edges
        Bins that span all the values.
    """
    bins = len(edges) - 1
    cells = np.searchsorted(edges[1:-1], events[:, :, 0], "right")
    cells += bins * np.arange(len(events))[:, None]
    counts = np.bincount(cells.ravel(), events[:, :, 1].ravel(), bins * len(events))
    return counts.reshape(len(events), bins)
