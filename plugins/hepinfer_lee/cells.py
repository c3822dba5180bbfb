"""The hypothesis of no signal as one vector of Poisson counts."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.model.model import Data, Model
from hepinfer.model.term import BinnedTerm
from hepinfer.numerics import Array

# A Gaussian measurement is drawn as a count of this mean, whose skewness is 1e-5.
_LARGE = 1e10
EMPTY = 1e-30
"""The mean of a cell in which nothing can be counted."""


class Cells:
    """Every bin and every auxiliary measurement of a binned model, at its fit without signal.

    Parameters
    ----------
    model, null
        The binned model, and its fit without signal.

    Attributes
    ----------
    mean
        The expected counts: the ``bins`` first, then the auxiliary measurements.
    directions
        How the logarithm of the mean follows the nuisance parameters, (rank, cells), in
        combinations of unit Fisher information.
    signal_only
        The parameters on which no bin depends without a signal.
    """

    def __init__(self, model: Model, null: Array) -> None:
        self.model = model
        self.null = null
        self.poi = model.index(model.poi)
        self._sizes = [len(term.observed) for term in model.main_terms]
        self.bins = sum(self._sizes)
        (rates,), (jacobian,) = self.jacobian(null[None])
        if not rates.sum() > 1e-6:
            raise NoAnswerError("No background is expected, so no toy has events. Check the data.")
        self.signal_only = ~jacobian.any(axis=0)
        self._measurements = model.measurements
        self._poisson = self._measurements.poisson
        slopes = self._measurements.slopes()
        self._centre = slopes @ null
        self._unit = np.where(self._poisson, 1.0, self._measurements.sigma / np.sqrt(_LARGE))
        self.mean = np.maximum(
            np.append(rates, np.where(self._poisson, self._centre, _LARGE)), EMPTY
        )
        measured = slopes / self._unit[:, None]
        nuisance = model.free & (np.arange(len(null)) != self.poi)
        self.directions = self._whitened(np.vstack([jacobian, measured])[:, nuisance])

    def _whitened(self, jacobian: Array) -> Array:
        root = np.sqrt(self.mean)
        scaled = jacobian * (self.mean > EMPTY)[:, None] / root[:, None]
        lengths = np.linalg.norm(scaled, axis=0)
        axes, sizes, _ = np.linalg.svd(scaled[:, lengths > 0] / lengths[lengths > 0], False)
        return np.ascontiguousarray(axes[:, sizes > 1e-9].T * (self.mean > EMPTY) / root)

    def jacobian(self, x: Array) -> tuple[Array, Array]:
        """The rates of all bins and their derivatives by all parameters.

        Parameters
        ----------
        x
            Points, shape (K, P).
        """
        rates = np.zeros((len(x), self.bins))
        jacobian = np.zeros((len(x), self.bins, x.shape[1]))
        for term, columns, bins in self._terms():
            rates[:, bins], jacobian[:, bins, columns] = term.jacobian(x[:, columns])
        return rates, jacobian

    def _terms(self) -> Iterator[tuple[BinnedTerm, Array, slice]]:
        first = 0
        for term, columns in zip(self.model.main_terms, self.model.main_columns, strict=True):
            assert term.poisson_bins is not None
            yield term.poisson_bins, columns, slice(first, first + len(term.observed))
            first += len(term.observed)

    def expected(self, x: Array) -> Array:
        """What `mean` would be at another point.

        Parameters
        ----------
        x
            Shape (P,).
        """
        centre = self._measurements.slopes() @ x
        measured = np.where(self._poisson, centre, _LARGE + (centre - self._centre) / self._unit)
        return np.maximum(np.append(self.jacobian(x[None])[0], measured), EMPTY)

    def signal(self, points: Array, strength: float = 1.0) -> Array:
        """The events per unit of signal strength, at ``strength``, in each cell at each point.

        Parameters
        ----------
        points
            Shape (K, P).
        strength
            Where the slope is taken, which matters if the yield is not linear in it.
        """
        x = points.copy()
        found = np.zeros((len(points), len(self.mean)))
        x[:, self.poi] = strength
        for term, columns, bins in self._terms():
            step = 1 + 500_000 // (len(term.observed) * max(1, len(columns)))
            for own in np.flatnonzero(columns == self.poi):
                for first in range(0, len(x), step):
                    rows = slice(first, first + step)
                    found[rows, bins] = term.jacobian(x[rows][:, columns])[1][:, :, own]
        if not np.isfinite(found).all():
            bad = x[np.argmin(np.isfinite(found).all(axis=1))]
            where = ", ".join(f"{n} = {bad[self.model.index(n)]:g}" for n in self.model.floating)
            raise InputError(f"The signal is not defined at {where}. Narrow the range (--range).")
        return found

    def unit(self, signal: Array) -> Array:
        """The unit vectors u with Z = u·(n − mean)/√mean in the Gaussian limit.

        Whatever part of a signal the nuisance parameters can imitate is projected out.

        Parameters
        ----------
        signal
            The events in each cell, shape (K, cells).
        """
        root = np.sqrt(self.mean)
        whitened = signal * (self.mean > EMPTY) / root
        left = whitened - (signal @ self.directions.T) @ self.directions * root
        distinct = np.linalg.norm(left, axis=1) > 1e-7 * np.linalg.norm(whitened, axis=1)
        return normalised(left * distinct[:, None])

    def data(self, counts: Array) -> Data:
        """Rows of counts as the model's data sets.

        Parameters
        ----------
        counts
            Shape (toys, cells).
        """
        counted = counts[:, self.bins :]
        measured = np.where(self._poisson, counted, self._centre + (counted - _LARGE) * self._unit)
        return self._measurements.data([counts[:, bins] for _, _, bins in self._terms()], measured)


def normalised(vectors: Array) -> Array:
    """Vectors of unit length along the last axis; zero stays zero.

    Parameters
    ----------
    vectors
        Any array.
    """
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(length > 0, length, 1.0)


def angle(first: Array, second: Array) -> Array:
    """The angle between unit vectors; 0 if either is missing.

    Parameters
    ----------
    first, second
        Unit vectors along the last axis.
    """
    chord = np.linalg.norm(first - second, axis=-1) * first.any(axis=-1) * second.any(axis=-1)
    return 2 * np.arcsin(np.minimum(chord / 2, 1.0))
