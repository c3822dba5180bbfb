"""The uncertainty of expected counts, from that of the parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hepinfer.model.model import Model
from hepinfer.numerics import Array
from hepinfer.results import Counts
from hepinfer_frequentist.fit import error_axes

# Errors are propagated over this share of a σ, short enough for the yields to be linear.
_SMALL_STEP = 1e-3
# Shifted points are evaluated in batches whose tables have about this size, 16 MB.
_DOUBLES_AT_ONCE = 2_000_000

Tabulate = Callable[[Array], list[Array]]
"""From K points to tables of shape (K, rows, columns)."""
Estimate = tuple[Array, Array]
"""A table and its errors."""


class Stage(NamedTuple):
    """A point ``x``, and independent displacements from it, each ``step`` σ long."""

    x: Array
    axes: Array
    step: float = 1.0
    bounds: tuple[Array, Array] | None = None

    @classmethod
    def before_fit(cls, model: Model) -> Stage:
        """The start values of a ``model``, moved by 1σ along each axis of its constraints."""
        return cls(model.start, model.measurements.axes(), bounds=(model.low, model.high))

    @classmethod
    def after_fit(cls, x: Array, covariance: Array) -> Stage:
        """The best fit ``x``, whose ``covariance`` is propagated linearly."""
        return cls(x, _SMALL_STEP * error_axes(covariance), _SMALL_STEP)

    def estimates(self, tabulate: Tabulate) -> list[Estimate]:
        """The tables that ``tabulate`` gives, with the quadrature sums of their changes."""
        centres = [table[0] for table in tabulate(self.x[None])]
        variances = [np.zeros_like(centre) for centre in centres]
        each = max(1, _DOUBLES_AT_ONCE // max(1, sum(centre.size for centre in centres)))
        for first in range(0, len(self.axes), each):
            ends = [self.x + side * self.axes[first : first + each] for side in (1, -1)]
            if self.bounds:
                ends = [np.clip(end, *self.bounds) for end in ends]
            for centre, variance, *moved in zip(
                centres, variances, *map(tabulate, ends), strict=True
            ):
                # The mean size of the two changes, so that a one-sided systematic counts.
                sizes = np.abs(np.array(moved) - centre)
                sizes = np.where(np.isfinite(sizes), sizes, sizes[::-1])
                variance += (sizes.mean(axis=0) ** 2).sum(axis=0)
        pairs = zip(centres, variances, strict=True)
        return [(centre, np.sqrt(variance) / self.step) for centre, variance in pairs]


def with_sums(table: Array, axis: int) -> Array:
    """A ``table`` with its sum along an ``axis`` appended."""
    return np.append(table, table.sum(axis=axis, keepdims=True), axis=axis)


def rows_of(estimate: Estimate) -> list[Counts]:
    """The rows of an ``estimate``, whose last column is the sum of the others."""
    values, errors = estimate
    return [
        Counts(values=tuple(row[:-1]), errors=tuple(spread[:-1]), sum=row[-1], sum_error=spread[-1])
        for row, spread in zip(values.tolist(), errors.tolist(), strict=True)
    ]


def signal_rows(model: Model, tabulate: Tabulate) -> list[Array]:
    """Which rows of ``tabulate`` vanish with the ``model``'s parameter of interest."""
    points = np.array([model.start, model.start])
    if model.spec.pois:
        points[:, model.index(model.poi)] = 0.0, 1.0
    sums = [table[:, :, -1] for table in tabulate(points)]
    return [(off == 0) & (on != 0) for off, on in sums]
