"""What all regressions share: a sum over rows, taken a block at a time."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from hepinfer.model.regression.links import LINKS, Derivatives
from hepinfer.model.regression.predictors import Linear, Predictor
from hepinfer.model.term import Term
from hepinfer.numerics.arrays import Array

# Blocks of this many doubles stay in the cache, and keep memory flat in the number of rows.
_BLOCK_DOUBLES = 2**17
_LEAST_ROWS = 64
_LONG_TABLE = 50_000
# No row's curvature changes by more than about this share over such a move.
_STILL = 1e-8


class Expansion(NamedTuple):
    """ln L to second order about one point."""

    origin: Array
    value: Array
    gradient: Array
    matrix: Array

    def at(self, x: Array, order: int) -> list[Array]:
        """ln L and its derivatives up to ``order``, at K points."""
        step = x - self.origin
        slope = self.gradient - step @ self.matrix
        found = [self.value + ((self.gradient + slope) * step).sum(axis=1) / 2, slope]
        return [*found, np.tile(self.matrix, (len(x), 1, 1))] if order == 2 else found[: order + 1]


@dataclass(eq=False, kw_only=True)
class Regression(Term):
    """Responses whose mean is ``link(predictor)``.

    Attributes
    ----------
    label
        The name of the response.
    sizes
        Each row's number of trials, exposure or error; ``None`` if all are 1.
    """

    size_name: ClassVar[str]
    """What ``sizes`` holds."""
    limits: ClassVar[tuple[float, float]]
    """The range of the mean."""

    label: str
    predictor: Predictor
    link: str
    observed: Array
    sizes: Array | None = None

    def __post_init__(self) -> None:
        self.names = self.predictor.names
        # Owning its memory, it is the base of the views that `is_own` must recognise.
        self.observed = np.array(self.observed, dtype=float)
        self._last: Expansion | None = None

    @property
    def rows(self) -> int:
        """The number of observations."""
        return self.predictor.rows

    @property
    def outputs(self) -> tuple[str, ...]:
        """The quantities that `means` predicts."""
        return (self.label,)

    @property
    def exact(self) -> bool:
        """Whether `curvature` is the whole second derivative."""
        return isinstance(self.predictor, Linear)

    @property
    def nonlinear(self) -> tuple[str, ...]:
        return () if self.exact else self.predictor.names

    @abc.abstractmethod
    def pointwise(self, eta: Array, y: Array, rows: slice) -> Derivatives:
        """ln L of each row without `constant`, its slope in η, and minus its second derivative."""

    @abc.abstractmethod
    def constant(self, data: Array) -> Array:
        """The part of ln L that no parameter changes, for each data set."""

    @abc.abstractmethod
    def saturated(self, data: Array) -> Array | None:
        """ln L if every row had a free mean; ``None`` where that makes no test of fit."""

    def outcomes(self, data: Array) -> Array | None:
        """Which outcomes each row shows, shape (outcomes, n), for the test of separation.

        Outcome 0 has the score 0 and the others η. A row's likelihood never falls along a
        direction in which the outcomes that it shows gain the most score.
        """
        return None

    def means(self, x: Array, predictor: Predictor) -> Array:
        """The mean for one trial or unit exposure, shape (K, outputs, n)."""
        with np.errstate(all="ignore"):
            return LINKS[self.link].mean(predictor(x[:, : len(predictor.names)]))[:, None]

    def linked(self, x: Array, predictor: Predictor) -> tuple[Array, Array]:
        """η of each output at the one point ``x``, and its derivatives, shape (outputs, p, n)."""
        count = len(predictor.names)
        eta, jacobian = predictor.jacobian(x[None, :count])
        slopes = np.zeros((1, len(x), predictor.rows))
        slopes[:, :count] = jacobian
        return eta, slopes

    def log_likelihood(self, x: Array, data: Array) -> Array:
        return self.sums(x, data, 0)[0]

    def gradient(self, x: Array, data: Array) -> tuple[Array, Array]:
        value, gradient = self.sums(x, data, 1)
        return value, gradient

    def curvature(self, x: Array, data: Array) -> tuple[Array, Array, Array]:
        value, gradient, matrix = self.sums(x, data, 2)
        return value, gradient, matrix

    def hessian(self, x: Array, data: Array, steps: Array) -> Array:
        if not self.exact:
            return super().hessian(x, data, steps)
        return self.curvature(x[None], data)[2][0] * np.outer(steps != 0, steps != 0)

    def check_maximum(self, x: Array, data: Array, low: Array, high: Array) -> None:
        from hepinfer.model.regression.existence import check_maximum

        check_maximum(self, x, data, low, high)

    def sums(self, x: Array, data: Array, order: int) -> list[Array]:
        """ln L and its derivatives up to ``order``."""
        with np.errstate(all="ignore"):
            totals = self.total(x, data, order)
            totals[0] += self._own_constant if self.is_own(data) else self.constant(data)
        totals[0] = np.where(np.isfinite(totals[0]), totals[0], -np.inf)
        return totals

    def is_own(self, data: Array) -> bool:
        """Whether ``data`` is the observed data set, about which results may be kept."""
        return data.base is self.observed and data.shape == (1, *self.observed.shape)

    @cached_property
    def _own_constant(self) -> Array:
        return self.constant(self.observed[None])

    def total(self, x: Array, data: Array, order: int) -> list[Array]:
        """`over_rows`, spared where the last answer serves.

        A fit asks about its minimum many times over. On a long table each answer would cost a
        pass, so the last expansion is used until some row's η has moved by `_STILL`.
        """
        smooth = self.exact and self.link != "identity"
        if not (smooth and self.rows >= _LONG_TABLE and len(x) == 1 and self.is_own(data)):
            return self.over_rows(x, data, order)
        assert isinstance(self.predictor, Linear)
        last = self._last
        extent = self.predictor.extent
        if last and (np.abs(x - last.origin).reshape(-1, len(extent)) @ extent).max() < _STILL:
            return last.at(x, order)
        totals = self.over_rows(x, data, order)
        if order == 2 and all(np.isfinite(total).all() for total in totals):
            self._last = Expansion(*(array[0].copy() for array in (x, *totals)))
        return totals

    def over_rows(self, x: Array, data: Array, order: int) -> list[Array]:
        """`block` summed over all rows."""
        blocks = self.blocks(x.size if order == 2 or not self.exact else 8 * len(x))
        parts = (self.block(x, data[..., rows], rows, order) for rows in blocks)
        totals = next(parts)
        for part in parts:
            for total, more in zip(totals, part, strict=True):
                total += more
        return totals

    def blocks(self, width: int) -> Iterator[slice]:
        """The rows, in blocks that suit work on ``width`` numbers for each row."""
        step = max(_LEAST_ROWS, _BLOCK_DOUBLES // max(width, 8))
        return (slice(start, min(start + step, self.rows)) for start in range(0, self.rows, step))

    def block(self, x: Array, y: Array, rows: slice, order: int) -> list[Array]:
        """ln L of some rows without `constant`, and its derivatives up to ``order``."""
        if order == 0:
            return self.summed(self.predictor(x, rows), y, rows, 0)
        eta, jacobian = self.predictor.jacobian(x, rows)
        found = self.summed(eta, y, rows, order)
        found[1] = pull_back(jacobian, found[1])
        if order == 2:
            found[2] = gram(jacobian, found[2])
        return found

    def summed(self, eta: Array, y: Array, rows: slice, order: int) -> list[Array]:
        """`pointwise` up to ``order``, with ln L summed over the rows."""
        value, slope, weight = self.pointwise(eta, y, rows)
        return [value.sum(axis=1), slope, weight][: order + 1]


def pull_back(jacobian: Array, slope: Array) -> Array:
    """The gradient in the parameters, from that in each row's η."""
    return slope @ jacobian.T if jacobian.ndim == 2 else (jacobian @ slope[:, :, None])[:, :, 0]


def gram(jacobian: Array, weight: Array) -> Array:
    """J W Jᵀ for each of K rows of weights, or once if they all share one."""
    return (jacobian * weight[..., None, :]) @ jacobian.swapaxes(-1, -2)
