"""Poisson counts in bins, whatever predicts their rates."""

from __future__ import annotations

import abc
from dataclasses import dataclass

import numpy as np

from hepinfer.model.densities import counts_batch
from hepinfer.model.edges import Edges, walls
from hepinfer.model.term import Term
from hepinfer.numerics.arrays import Array, doubles

_LEAST_RATE = 1e-12


@dataclass(frozen=True, eq=False)
class Region:
    """Where one channel lies among a term's bins, and how to draw it.

    ``vetoes`` are the intervals of its variable in which no events are counted.
    """

    name: str
    bins: slice
    samples: tuple[str, ...]
    edges: Array | None = None
    label: str = ""
    vetoes: tuple[tuple[float, float], ...] = ()


class BinnedTerm(Term):
    """Independent Poisson counts. Subclasses give the rates and their first derivatives."""

    regions: tuple[Region, ...]
    quick = True

    @abc.abstractmethod
    def rates(self, x: Array) -> Array:
        """Expected counts, shape (K, bins)."""

    @abc.abstractmethod
    def jacobian(self, x: Array) -> tuple[Array, Array]:
        """Expected counts and their derivatives, shapes (K, bins) and (K, bins, p)."""

    @abc.abstractmethod
    def yields(self, x: Array) -> list[Array]:
        """For each region, every sample's expected counts, shape (K, samples, bins)."""

    def log_likelihood(self, x: Array, data: Array) -> Array:
        return -counts_batch(doubles(data), doubles(self.rates(x)))[0]

    def gradient(self, x: Array, data: Array) -> tuple[Array, Array]:
        return self._derivatives(x, data)[:2]

    def curvature(self, x: Array, data: Array) -> tuple[Array, Array, Array]:
        value, gradient, jacobian, weight = self._derivatives(x, data)
        return value, gradient, _gram(jacobian, weight)

    @np.errstate(all="ignore")
    def gradient_table(self, x: Array, data: Array) -> tuple[Array, Array]:
        rates, jacobian = self.jacobian(x)
        # A rate that is not positive is very unlikely here, since a fit may yet make it positive.
        rates = np.where(np.abs(rates) < np.inf, np.maximum(rates, _LEAST_RATE), np.nan)
        value = np.log(rates) @ data.T - rates.sum(axis=1, keepdims=True)
        relative = np.where(rates[:, :, None] > _LEAST_RATE, jacobian / rates[:, :, None], 0.0)
        return value, data @ relative - (relative * rates[:, :, None]).sum(axis=1, keepdims=True)

    def fisher(self, x: Array) -> Array:
        rates, jacobian = self.jacobian(x)
        return _gram(jacobian, np.divide(1, rates, out=np.zeros_like(rates), where=rates > 0))

    def expected(self, x: Array) -> Array:
        return np.maximum(self.rates(x), 0)

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        # Toys are mostly drawn at one point, which then needs only one evaluation.
        rates = self.expected(x[:1] if np.all(x == x[0]) else x)
        return rng.poisson(rates, (len(x), rates.shape[1])).astype(float)

    def with_barrier(self, data: Array, strength: float) -> Array:
        # A small count adds −n ln ν, a logarithmic barrier, to a bin that had none.
        possible = self.predicted_bins()
        return np.where(possible, np.maximum(data, strength), data)

    def linearised_edges(self, x: Array, data: Array) -> Edges:
        return walls(*self.jacobian(x), events=data)

    def predicted_bins(self) -> Array | bool:
        """Which bins can have a positive rate."""
        return True

    def without_vetoes(self) -> tuple[BinnedTerm, Array | bool]:
        """A term that also predicts what the regions' vetoes remove, and which of its bins stay."""
        return self, True

    def saturated(self, data: Array) -> Array:
        """ln L of a model that predicts each data set exactly."""
        return -counts_batch(doubles(data), doubles(data))[0]

    def _derivatives(self, x: Array, data: Array) -> tuple[Array, Array, Array, Array]:
        rates, jacobian = self.jacobian(x)
        value, residual, weight = counts_batch(doubles(data), doubles(rates))
        with np.errstate(invalid="ignore", over="ignore"):
            return -value, -(residual[:, None] @ jacobian)[:, 0], jacobian, weight


def _gram(jacobian: Array, weight: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return (jacobian * weight[:, :, None]).swapaxes(1, 2) @ jacobian
