"""Fits from other starts, of which each data set keeps the best."""

from __future__ import annotations

import weakref
from dataclasses import dataclass

import numpy as np

from hepinfer.fitting.descent import templates_position
from hepinfer.fitting.minimise import Minima, minimise
from hepinfer.fitting.one_sided import OneSided
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array

# A rival that has not converged by then is given up, unless it is promising.
TRIAL_EVALUATIONS = 40
# In −ln L: how far above the fit to beat such a rival may be, and still be finished.
PROMISING = 0.5
# Only the lowest so many of one data set are, since each may need the slow rescues.
MAX_FINISHED = 4
# Numbers in a data set. Past this, fits at all points of all scans take over about half a second.
MAX_CHEAP_SIZE = 1200
# Each round can move one systematic to its other side.
MAX_SIDE_CHANGES = 8
# Mirror images, which differ by their tolerance, keep the sign of their start.
CLEARLY_SMALLER = 0.99

_one_sided: weakref.WeakKeyDictionary[Model, OneSided] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Refitter:
    """Fits of the ``free`` parameters to one or K data sets. The others stay as they start."""

    model: Model
    data: Data
    free: Array
    tolerance: float

    @property
    def is_quick(self) -> bool:
        """Whether derivatives at every point of a scan are affordable."""
        return all(term.quick for term in self.model.terms)

    @property
    def refits_are_cheap(self) -> bool:
        """Whether a whole fit at every point is, even for a single answer."""
        if any(term.costly for term in self.model.terms):
            return False
        return self.is_quick and sum(part[0].size for part in self.data.parts) <= MAX_CHEAP_SIZE

    def _fit(
        self,
        starts: Array,
        rows: Array,
        evaluations: int | None = None,
        known: Minima | None = None,
    ) -> Minima:
        held = np.flatnonzero(self.model.free & ~self.free)
        return minimise(
            self.model,
            self.data.take(rows),
            fix={self.model.names[i]: starts[:, i] for i in held},
            start=starts,
            tolerance=self.tolerance,
            evaluations=evaluations,
            known=known,
        )

    def _finished(self, trials: Minima, rows: Array, chosen: Array) -> Minima:
        """``trials``, with the ``chosen`` ones carried on by every means."""
        if not len(chosen):
            return trials
        return _replaced(trials, chosen, self._fit(trials.x[chosen], rows[chosen]))

    def tried(self, starts: Array, ceiling: float) -> Minima:
        """Fits of a single data set. Those that are slow to converge must be below ``ceiling``.

        Parameters
        ----------
        starts
            One point for each fit.
        ceiling
            The −ln L above which an unfinished fit is given up.
        """
        rows = np.zeros(len(starts), dtype=int)
        if not len(starts):
            no_flags = np.zeros(0, dtype=bool)
            return Minima(starts, np.zeros(0), no_flags, no_flags)
        trials = self._fit(starts, rows, TRIAL_EVALUATIONS)
        slow = np.flatnonzero(~trials.converged & (_merit(self.model, trials) < ceiling))
        trials = self._finished(trials, rows, slow[np.argsort(trials.nll[slow])[:MAX_FINISHED]])
        return trials.take(~self.model.is_spurious(trials.x, incumbent=self.model.start))

    def improved(
        self, fits: Minima, starts: Array, rows: Array, known: Minima | None = None
    ) -> Minima:
        """``fits``, replaced where one of ``starts`` leads lower for its data set in ``rows``.

        Each trial may have a ``known`` minimum, as in `minimise`.

        Parameters
        ----------
        fits
            The best fit so far of each data set.
        starts
            One point for each trial.
        rows
            The data set of each trial.
        known
            For each trial, a minimum on which it may end early.
        """
        if not len(rows):
            return fits
        trials = self._fit(starts, rows, TRIAL_EVALUATIONS, known)
        to_beat = _merit(self.model, fits)[rows]
        is_promising = _merit(self.model, trials) < to_beat + PROMISING
        slow = np.flatnonzero(~trials.converged & is_promising)
        trials = self._finished(trials, rows, slow)
        reached = _merit(self.model, trials)
        order = np.lexsort((reached, rows))
        best = order[np.diff(rows[order], prepend=-1) > 0]
        tie = 10 * self.tolerance
        with np.errstate(invalid="ignore"):
            gain = to_beat[best] - reached[best]
        wins_tie = nearer_zero(self.model, trials.x[best], fits.x[rows[best]])
        best = best[gain > np.where(wins_tie, -tie, tie)]
        return _replaced(fits, rows[best], trials.take(best))

    def across_systematics(self, fits: Minima) -> Minima:
        """``fits``, improved wherever an asymmetric template systematic has a better side.

        Parameters
        ----------
        fits
            The best fit so far of each data set.
        """
        position = templates_position(self.model)
        if position is None:
            return fits
        if self.model not in _one_sided:
            _one_sided[self.model] = OneSided(self.model, position)
        one_sided = _one_sided[self.model]
        if not len(one_sided.parameters):
            return fits
        rows = np.flatnonzero(np.isfinite(fits.nll))
        for _ in range(MAX_SIDE_CHANGES):
            if not len(rows):
                break
            starts, own = one_sided.starts(fits.x[rows], self.data.take(rows), self.free)
            before = fits.nll
            known = fits.take(rows[own]) if one_sided.constraints_tell_minima else None
            fits = self.improved(fits, starts, rows[own], known)
            rows = rows[fits.nll[rows] < before[rows]]
        return fits


def nearer_zero(model: Model, first: Array, second: Array) -> Array:
    """Whether the ``first`` points win a tie against the ``second``.

    Of two equally good fits, that with the smaller parameter of interest is the best. One-sided
    test statistics then depend on the data alone, and not on where a fit started.

    Parameters
    ----------
    model
        The likelihood.
    first, second
        K points each, which fit equally well.
    """
    if not model.spec.pois or model.poi not in model.nonlinear:
        return np.zeros(len(first), dtype=bool)
    index = model.index(model.poi)
    return np.abs(first[:, index]) < CLEARLY_SMALLER * np.abs(second[:, index])


def _merit(model: Model, fits: Minima) -> Array:
    """`Minima.merit`, or infinity for a fit that is spurious."""
    return np.where(model.is_spurious(fits.x), np.inf, fits.merit)


def _replaced(fits: Minima, rows: Array, others: Minima) -> Minima:
    order = np.arange(len(fits.nll))
    order[rows] = len(order) + np.arange(len(rows))
    return fits.joined(others).take(order)
