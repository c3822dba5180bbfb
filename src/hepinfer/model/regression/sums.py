"""A likelihood that is a sum over the rows of a table, taken a block at a time."""

from __future__ import annotations

import abc
import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from hepinfer.model.regression.links import Derivatives
from hepinfer.model.regression.predictors import Predictor
from hepinfer.model.term import Term
from hepinfer.numerics.arrays import Array

# Blocks of this many doubles stay in the cache, and keep memory flat in the number of rows.
_BLOCK_DOUBLES = 2**17
# In smaller blocks Python's overhead would outweigh the arithmetic.
_LEAST_ROWS = 64
# About the number of temporary arrays that a row needs at each point.
_TEMPORARIES = 8
# From this many rows on, a pass over the table costs far more than checking for a repeat.
_LONG_TABLE = 50_000
# A move of η this small changes no row's curvature by more than about the same share.
_NEGLIGIBLE_MOVE = 1e-8


class Expansion(NamedTuple):
    """ln L to second order about one point."""

    origin: Array
    value: Array
    gradient: Array
    matrix: Array

    def at(self, x: Array, order: int) -> list[Array]:
        """ln L and its derivatives up to ``order``, at K points.

        Parameters
        ----------
        x
            K points.
        order
            0, 1 or 2, the highest derivative wanted.
        """
        step = x - self.origin
        slope = self.gradient - step @ self.matrix
        found = [self.value + ((self.gradient + slope) * step).sum(axis=1) / 2]
        if order > 0:
            found.append(slope)
        if order > 1:
            found.append(np.tile(self.matrix, (len(x), 1, 1)))
        return found


@dataclass(eq=False, kw_only=True)
class RowSum(Term):
    """ln L as a sum over rows, each of which depends on the parameters only through its η.

    Attributes
    ----------
    predictor
        η at the rows of the data.
    link
        The name of the function that makes η the mean.
    """

    _data_caches: ClassVar[tuple[str, ...]] = ("_own_constant",)
    """The cached properties that depend on `observed`."""

    predictor: Predictor
    link: str
    observed: Array

    def __post_init__(self) -> None:
        self.names = self.predictor.names
        self._observe(self.observed)

    def _observe(self, data: Array) -> None:
        # Owning its memory, it is the base of the views that `is_own` must recognise.
        self.observed = np.require(data, float, ["OWNDATA"])
        self._last: Expansion | None = None
        for name in self._data_caches:
            vars(self).pop(name, None)

    def observing(self, data: Array) -> Self:
        """The same term with other observed data, and nothing kept of the old.

        Parameters
        ----------
        data
            One data set, without the leading axis.
        """
        term = copy.copy(self)
        term._observe(np.array(data, dtype=float))
        return term

    @property
    def rows(self) -> int:
        """The number of observations."""
        return self.predictor.rows

    @property
    def exact(self) -> bool:
        """Whether `curvature` is the whole second derivative."""
        return self.predictor.linear is not None

    @property
    def nonlinear(self) -> tuple[str, ...]:
        return () if self.exact else self.predictor.names

    @abc.abstractmethod
    def pointwise(self, eta: Array, y: Array, rows: slice) -> Derivatives:
        """ln L of each row without `constant`, its slope in η, and minus its second derivative.

        Parameters
        ----------
        eta
            The predictor of some rows at K points.
        y
            Their responses.
        rows
            Which rows they are.
        """

    @abc.abstractmethod
    def constant(self, data: Array) -> Array:
        """The part of ln L that no parameter changes, for each data set.

        Parameters
        ----------
        data
            K data sets.
        """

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

    def sums(self, x: Array, data: Array, order: int) -> list[Array]:
        """ln L and its derivatives up to ``order``.

        Parameters
        ----------
        x
            K points.
        data
            One or K data sets.
        order
            0, 1 or 2, the highest derivative wanted.
        """
        with np.errstate(all="ignore"):
            totals = self.total(x, data, order)
            totals[0] += self._constant_of(data)
        totals[0] = np.where(np.isfinite(totals[0]), totals[0], -np.inf)
        return totals

    def is_own(self, data: Array) -> bool:
        """Whether ``data`` is the observed data set, about which results may be kept.

        Parameters
        ----------
        data
            Data sets, with their leading axis.
        """
        return data.base is self.observed and data.shape == (1, *self.observed.shape)

    def _constant_of(self, data: Array) -> Array:
        return self._own_constant if self.is_own(data) else self.constant(data)

    @cached_property
    def _own_constant(self) -> Array:
        return self.constant(self.observed[None])

    def total(self, x: Array, data: Array, order: int) -> list[Array]:
        """`over_rows`, spared where the last answer serves.

        A fit asks about its minimum many times over. On a long table each answer would cost a
        pass, so the last expansion is used until some row's η has moved by `_NEGLIGIBLE_MOVE`.

        Parameters
        ----------
        x
            K points.
        data
            One or K data sets.
        order
            0, 1 or 2, the highest derivative wanted.
        """
        line = self.predictor.linear
        smooth = self.exact and self.link != "identity"
        worth_keeping = smooth and self.rows >= _LONG_TABLE and len(x) == 1 and self.is_own(data)
        if line is None or not worth_keeping:
            return self.over_rows(x, data, order)
        last = self._last
        if last is not None:
            moves = np.abs(x - last.origin).reshape(-1, len(line.extent)) @ line.extent
            if moves.max() < _NEGLIGIBLE_MOVE:
                return last.at(x, order)
        totals = self.over_rows(x, data, order)
        if order == 2 and all(np.isfinite(total).all() for total in totals):
            self._last = Expansion(*(array[0].copy() for array in (x, *totals)))
        return totals

    def over_rows(self, x: Array, data: Array, order: int) -> list[Array]:
        """`block` summed over all rows.

        Parameters
        ----------
        x
            K points.
        data
            One or K data sets.
        order
            0, 1 or 2, the highest derivative wanted.
        """
        blocks = self.blocks(x.size if order == 2 or not self.exact else _TEMPORARIES * len(x))
        parts = (self.block(x, data[..., rows], rows, order) for rows in blocks)
        totals = next(parts)
        for part in parts:
            for total, more in zip(totals, part, strict=True):
                total += more
        return totals

    def blocks(self, width: int) -> Iterator[slice]:
        """The rows, in blocks that suit work on ``width`` numbers for each row.

        Parameters
        ----------
        width
            The doubles that the work needs for one row.
        """
        step = max(_LEAST_ROWS, _BLOCK_DOUBLES // max(width, _TEMPORARIES))
        return (slice(start, min(start + step, self.rows)) for start in range(0, self.rows, step))

    def block(self, x: Array, y: Array, rows: slice, order: int) -> list[Array]:
        """ln L of some rows without `constant`, and its derivatives up to ``order``.

        Parameters
        ----------
        x
            K points.
        y
            The responses of the rows.
        rows
            Which rows they are.
        order
            0, 1 or 2, the highest derivative wanted.
        """
        if order == 0:
            return self.summed(self.predictor(x, rows), y, rows, 0)
        eta, jacobian = self.predictor.jacobian(x, rows)
        found = self.summed(eta, y, rows, order)
        found[1] = pull_back(jacobian, found[1])
        if order == 2:
            found[2] = gram(jacobian, found[2])
        return found

    def summed(self, eta: Array, y: Array, rows: slice, order: int) -> list[Array]:
        """`pointwise` up to ``order``, with ln L summed over the rows.

        Parameters
        ----------
        eta
            The predictor of some rows at K points.
        y
            Their responses.
        rows
            Which rows they are.
        order
            0, 1 or 2, the highest derivative wanted.
        """
        value, slope, weight = self.pointwise(eta, y, rows)
        return [value.sum(axis=1), slope, weight][: order + 1]


def pull_back(jacobian: Array, slope: Array) -> Array:
    """The gradient in the parameters, from that in each row's η.

    Parameters
    ----------
    jacobian
        ∂η/∂x, shape (p, n) or (K, p, n).
    slope
        ∂ln L/∂η, shape (K, n).
    """
    return slope @ jacobian.T if jacobian.ndim == 2 else (jacobian @ slope[:, :, None])[:, :, 0]


def gram(jacobian: Array, weight: Array) -> Array:
    """J W Jᵀ for each of K rows of weights, or once if they all share one.

    Parameters
    ----------
    jacobian
        J, shape (p, n) or (K, p, n).
    weight
        The diagonal of W, shape (K, n).
    """
    return (jacobian * weight[..., None, :]) @ jacobian.swapaxes(-1, -2)
