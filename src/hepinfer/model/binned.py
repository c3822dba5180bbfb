"""Poisson counts in bins, whatever predicts their rates."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.arrays import Array, doubles
from hepinfer.model.densities import counts_batch
from hepinfer.model.term import Term

if TYPE_CHECKING:
    from hepinfer.model.formula import Formula


@dataclass(frozen=True, eq=False)
class Region:
    """Where one channel lies among a term's bins, and how to draw it."""

    name: str
    bins: slice
    samples: tuple[str, ...]
    edges: Array | None = None
    label: str = ""


class BinnedTerm(Term):
    """Independent Poisson counts. Subclasses give the rates and their first derivatives."""

    regions: tuple[Region, ...]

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

    def rounded(self, strength: float) -> BinnedTerm:
        return self

    def predicted_bins(self) -> Array | bool:
        """Which bins can have a positive rate."""
        return True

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


class WithFormulas(BinnedTerm):
    """A binned term in which some parameters are formulas of others."""

    def __init__(self, inner: BinnedTerm, formulas: Mapping[str, Formula]) -> None:
        self.inner = inner
        self.formulas = {name: formulas[name] for name in inner.names if name in formulas}
        self.plain = [i for i, name in enumerate(inner.names) if name not in formulas]
        arguments = [name for formula in self.formulas.values() for name in formula.names]
        self.names = tuple(dict.fromkeys([inner.names[i] for i in self.plain] + arguments))
        self.observed, self.regions, self.blinded = inner.observed, inner.regions, inner.blinded

    def rates(self, x: Array) -> Array:
        return self.inner.rates(self._extend(x))

    def yields(self, x: Array) -> list[Array]:
        return self.inner.yields(self._extend(x))

    def rounded(self, strength: float) -> BinnedTerm:
        inner = self.inner.rounded(strength)
        return self if inner is self.inner else WithFormulas(inner, self.formulas)

    def predicted_bins(self) -> Array | bool:
        return self.inner.predicted_bins()

    def jacobian(self, x: Array) -> tuple[Array, Array]:
        rates, by_inner = self.inner.jacobian(self._extend(x))
        jacobian = np.zeros((*rates.shape, len(self.names)))
        jacobian[:, :, : len(self.plain)] = by_inner[:, :, self.plain]
        values = dict(zip(self.names, x.T, strict=True))
        for name, formula in self.formulas.items():
            outer = by_inner[:, :, self.inner.names.index(name)]
            _, slopes = formula.gradient(values, formula.names)
            for argument, slope in zip(formula.names, slopes, strict=True):
                # √μ has an infinite slope at 0; a huge one points the same way and stays usable.
                finite = np.clip(np.broadcast_to(slope, len(x)), -1e8, 1e8)
                jacobian[:, :, self.names.index(argument)] += outer * finite[:, None]
        return rates, jacobian

    def _extend(self, x: Array) -> Array:
        values = dict(zip(self.names, x.T, strict=True))
        extended = np.empty((len(x), len(self.inner.names)))
        extended[:, self.plain] = x[:, : len(self.plain)]
        for name, formula in self.formulas.items():
            extended[:, self.inner.names.index(name)] = formula(values)
        return extended
