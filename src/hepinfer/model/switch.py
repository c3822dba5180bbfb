"""The likelihood of a channel with a choice of functions, in which each point names its own."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from hepinfer.model.term import BinnedTerm, SingleEvents, Term
from hepinfer.numerics.arrays import Array


class Switch(Term):
    """One of several terms of the same data, as the indices of each point say.

    It gives the plain likelihood, toys and Asimov data. The penalty belongs to fits, which are
    made one function at a time; see `hepinfer.fitting.envelope`.

    Parameters
    ----------
    sizes
        The number of values of each index.
    options
        The term of each combination of those; the last index changes fastest.
    """

    def __init__(self, sizes: Mapping[str, int], options: Sequence[Term]) -> None:
        self.sizes = dict(sizes)
        self.options = tuple(options)
        self.names = tuple(dict.fromkeys([*sizes, *(n for term in options for n in term.names)]))
        self._columns = [np.array([self.names.index(n) for n in t.names], int) for t in options]
        self.observed = options[0].observed
        self.blinded = options[0].blinded
        self.has_vetoes = options[0].has_vetoes
        self.quick = all(term.quick for term in options)
        self.costly = any(term.costly for term in options)

    @property
    def nonlinear(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for term in self.options for name in term.nonlinear))

    @property
    def single_events(self) -> SingleEvents | None:
        return self.options[0].single_events

    def describe(self) -> str:
        return "choice of shapes"

    def _groups(self, x: Array) -> Iterator[tuple[Term, Array, Array]]:
        """Each term that some points choose, with the rows of those and its own columns."""
        values = np.rint(x[:, : len(self.sizes)]).astype(int)
        picked = np.ravel_multi_index(tuple(values.T), tuple(self.sizes.values()), mode="clip")
        for k in np.unique(picked):
            yield self.options[k], np.flatnonzero(picked == k), self._columns[k]

    def log_likelihood(self, x: Array, data: Array) -> Array:
        value = np.empty(len(x))
        for term, rows, own in self._groups(x):
            value[rows] = term.log_likelihood(x[np.ix_(rows, own)], _of_rows(data, rows))
        return value

    def gradient(self, x: Array, data: Array) -> tuple[Array, Array]:
        return self.curvature(x, data)[:2]

    def curvature(self, x: Array, data: Array) -> tuple[Array, Array, Array]:
        value = np.empty(len(x))
        gradient = np.zeros(x.shape)
        matrix = np.zeros((*x.shape, x.shape[1]))
        for term, rows, own in self._groups(x):
            found = term.curvature(x[np.ix_(rows, own)], _of_rows(data, rows))
            value[rows], gradient[np.ix_(rows, own)], matrix[np.ix_(rows, own, own)] = found
        return value, gradient, matrix

    def expected(self, x: Array) -> Array:
        groups = self._groups(x)
        return _merged([(rows, term.expected(x[np.ix_(rows, own)])) for term, rows, own in groups])

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        groups = self._groups(x)
        return _merged([(rows, t.simulate(x[np.ix_(rows, own)], rng)) for t, rows, own in groups])

    def check_maximum(self, x: Array, data: Array, low: Array, high: Array) -> None:
        for term, _, own in self._groups(x[None]):
            term.check_maximum(x[own], data, low[own], high[own])

    def collapsed(self, x: Array, start: Array, low: Array) -> Array:
        found = np.zeros(len(x), dtype=bool)
        for term, rows, own in self._groups(x):
            found[rows] = term.collapsed(x[np.ix_(rows, own)], start[own], low[own])
        return found

    def observing(self, data: Array) -> Term:
        term = copy.copy(self)
        term.options = tuple(option.observing(data) for option in self.options)
        term.observed = term.options[0].observed
        term.blinded = ()
        return term


class BinnedSwitch(Switch, BinnedTerm):
    """A `Switch` among terms of Poisson counts."""

    def __init__(self, sizes: Mapping[str, int], options: Sequence[Term]) -> None:
        super().__init__(sizes, options)
        self._first = cast(BinnedTerm, options[0])
        # The functions need not have the same parts, so only their sum has a name.
        self.regions = tuple(replace(r, samples=("expected",)) for r in self._first.regions)

    def rates(self, x: Array) -> Array:
        rates = np.empty((len(x), len(self.observed)))
        for term, rows, own in self._groups(x):
            rates[rows] = cast(BinnedTerm, term).rates(x[np.ix_(rows, own)])
        return rates

    def jacobian(self, x: Array) -> tuple[Array, Array]:
        bins = np.arange(len(self.observed))
        rates = np.empty((len(x), len(bins)))
        slopes = np.zeros((*rates.shape, x.shape[1]))
        for term, rows, own in self._groups(x):
            found = cast(BinnedTerm, term).jacobian(x[np.ix_(rows, own)])
            rates[rows], slopes[np.ix_(rows, bins, own)] = found
        return rates, slopes

    def predicted_bins(self) -> Array | bool:
        return self._first.predicted_bins()

    def in_other_bins(self, edges: Array) -> BinnedTerm | None:
        found = [cast(BinnedTerm, term).in_other_bins(edges) for term in self.options]
        options = [term for term in found if term is not None]
        return BinnedSwitch(self.sizes, options) if len(options) == len(found) else None

    def without_vetoes(self) -> tuple[BinnedTerm, Array | bool]:
        pairs = [cast(BinnedTerm, term).without_vetoes() for term in self.options]
        return BinnedSwitch(self.sizes, [term for term, _ in pairs]), pairs[0][1]


def switch(sizes: Mapping[str, int], options: Sequence[Term]) -> Switch:
    """The kind of `Switch` that suits the ``options``, for indices of these ``sizes``."""
    return BinnedSwitch(sizes, options) if options[0].poisson_bins else Switch(sizes, options)


def _of_rows(data: Array, rows: Array) -> Array:
    return data if len(data) == 1 else data[rows]


def _merged(groups: Sequence[tuple[Array, Array]]) -> Array:
    """The data sets of several groups of rows. Short lists of events are padded with weight 0."""
    longest = max((data for _, data in groups), key=lambda data: data.shape[1])
    merged = np.empty((sum(len(rows) for rows, _ in groups), *longest.shape[1:]))
    for rows, data in groups:
        merged[rows, : data.shape[1]] = data
        if data.shape[1] < longest.shape[1]:
            merged[rows, data.shape[1] :] = np.append(longest[0, 0, :-1], 0.0)
    return merged
