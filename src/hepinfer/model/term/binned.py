"""Poisson counts in bins, whatever predicts their rates."""

from __future__ import annotations

import abc
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.edges import Edges, walls
from hepinfer.model.term.base import Term, differentiate
from hepinfer.numerics.arrays import Array, doubles

# Stands in for a rate that is not positive, so that its logarithm is very low but finite.
_LEAST_RATE = 1e-12
# About the cube root of a double's precision, where a central difference is most accurate.
_RELATIVE_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Region:
    """Where one channel lies among a term's bins, and how to draw it.

    Attributes
    ----------
    name
        The channel's name.
    bins
        Its share of the term's bins.
    samples
        The names of the rows of `BinnedTerm.yields`.
    edges, label
        The bin edges and the title of its axis, if its bins lie along one.
    vetoes
        The intervals of that axis in which no events are counted.
    blind
        The intervals of that axis whose counts are hidden, and left out of the likelihood.
    """

    name: str
    bins: slice
    samples: tuple[str, ...] = ("expected",)
    edges: Array | None = None
    label: str = ""
    vetoes: tuple[tuple[float, float], ...] = ()
    blind: tuple[tuple[float, float], ...] = ()


class BinnedTerm(Term):
    """Independent Poisson counts. Only `names`, `observed` and `rates` are required."""

    quick = True

    @abc.abstractmethod
    def rates(self, x: Array) -> Array:
        """Expected counts, shape (K, bins).

        Parameters
        ----------
        x
            K points, shape (K, len(names)).
        """

    @np.errstate(all="ignore")
    def jacobian(self, x: Array) -> tuple[Array, Array]:
        """Expected counts and their derivatives, shapes (K, bins) and (K, bins, p).

        The default is finite differences.

        Parameters
        ----------
        x
            K points, shape (K, len(names)).
        """
        steps = _RELATIVE_STEP * np.maximum(np.abs(x), self.scales)
        return differentiate(self._checked_rates, x, steps)

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        """The channels that the bins form; by default one, which `describe` names."""
        return (Region(self.describe(), slice(0, len(self.observed))),)

    def yields(self, x: Array) -> list[Array]:
        """For each region, every sample's expected counts, shape (K, samples, bins).

        The default serves regions of one sample.

        Parameters
        ----------
        x
            K points, shape (K, len(names)).
        """
        if any(len(region.samples) != 1 for region in self.regions):
            raise InputError(
                f"The term {self.describe()!r} names several samples, but not their counts. "
                "Give it the method `yields(x)`."
            )
        rates = self._checked_rates(x)
        return [rates[:, None, region.bins] for region in self.regions]

    @property
    def poisson_bins(self) -> BinnedTerm:
        return self

    def observations(self, data: Array) -> Array:
        return data[np.broadcast_to(self.predicted_bins(), data.shape)]

    def log_likelihood(self, x: Array, data: Array) -> Array:
        return -_poisson_nll(data, self._checked_rates(x))[0]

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
        return np.maximum(self._checked_rates(x), 0)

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

    def in_other_bins(self, edges: Array) -> BinnedTerm | None:
        """A term that predicts the one region in other bins, if the prediction is a function.

        Parameters
        ----------
        edges
            The new bins, which span the same range.
        """
        return None

    def saturated(self, data: Array) -> Array:
        return -_poisson_nll(data, data)[0]

    def _checked_rates(self, x: Array) -> Array:
        """`rates`, whose shape the compiled sums take on trust."""
        with np.errstate(all="ignore"):
            rates = doubles(self.rates(x))
        wanted = (len(x), len(self.observed))
        if rates.shape != wanted:
            raise InputError(
                f"`rates` of the term {self.describe()!r} returns the shape {rates.shape}. Return "
                f"{wanted}: a row for each point, and a column for each observed count."
            )
        return rates

    def _derivatives(self, x: Array, data: Array) -> tuple[Array, Array, Array, Array]:
        rates, jacobian = self.jacobian(x)
        value, residual, weight = _poisson_nll(data, rates)
        with np.errstate(invalid="ignore", over="ignore"):
            return -value, -(residual[:, None] @ jacobian)[:, 0], jacobian, weight


def distinct_regions(terms: Iterable[Term]) -> list[Region]:
    """The regions of all Poisson bins in order, with a number added to a repeated name.

    Parameters
    ----------
    terms
        A model's terms. Two of one class have the same default region.
    """
    found: dict[str, Region] = {}
    for term in terms:
        bins = term.poisson_bins
        if bins is None:
            continue
        for region in bins.regions:
            name = region.name
            repeat = 1
            while name in found:
                repeat += 1
                name = f"{region.name} {repeat}"
            found[name] = replace(region, name=name)
    return list(found.values())


def _poisson_nll(counts: Array, rates: Array) -> tuple[Array, Array, Array]:
    """−ln L of each row, and its slope and curvature in each rate."""
    # Kernels load late, so that a plugin that defines a term slows no command's start.
    from hepinfer.model.densities import counts_batch

    return counts_batch(doubles(counts), doubles(rates))


def _gram(jacobian: Array, weight: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return (jacobian * weight[:, :, None]).swapaxes(1, 2) @ jacobian
