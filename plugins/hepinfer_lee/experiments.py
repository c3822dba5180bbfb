"""Toy experiments, and the floating-mass statistic of each."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hepinfer.fitting.minimise import Minima, minimise
from hepinfer.model.model import Data, Model
from hepinfer.numerics import Array
from hepinfer_lee.cells import Cells
from hepinfer_lee.envelope import EnvelopeScreen
from hepinfer_lee.grid import FreeFits, SignalGrid
from hepinfer_lee.hunt import Hunt, fit_fixed, fit_null
from hepinfer_lee.screen import ToyScreen, screen_of

# In ln L: well within what counts as a tie with the data.
_TOLERANCE = 1e-5


@dataclass
class Statistics:
    """√q₀ of some toys, and whether each was fitted, needed a second attempt, or still failed."""

    z: Array
    fitted: Array
    retried: Array
    failed: Array

    @classmethod
    def of(cls, count: int) -> Statistics:
        """Toys that have not been fitted yet.

        Parameters
        ----------
        count
            Their number.
        """
        return cls(np.zeros(count), *np.zeros((3, count), bool))

    def record(self, toys: Array, null: Minima, fits: Minima) -> None:
        """Take in fits with a signal, of which one toy may have several.

        Parameters
        ----------
        toys
            The toy of each fit.
        null, fits
            The fits without and with a signal.
        """
        with np.errstate(invalid="ignore"):
            np.fmax.at(self.z, toys, np.sqrt(2 * (null.nll - fits.nll)))
        self.fitted[toys] = True
        self.retried[toys[null.retried | fits.retried]] = True
        self.failed[toys[~(null.converged & fits.converged)]] = True


def brute_force(model: Model, grid: SignalGrid, data: Data) -> Statistics:
    """Fit every toy at every point of the grid, and free the position at each local maximum.

    Parameters
    ----------
    model, grid
        The model, and the positions of its signal.
    data
        The toys.
    """
    found = Statistics.of(len(data))
    size = len(grid.rows)
    null = fit_null(model, data, grid.inside[0, 0], _TOLERANCE)
    toys = np.repeat(np.arange(len(data)), size)
    scan = fit_fixed(model, data.take(toys), np.tile(grid.rows, (len(data), 1)), _TOLERANCE)
    tops = np.flatnonzero(grid.maxima(null.nll[toys] - scan.nll))
    if len(tops):
        toys = toys[tops]
        fits = minimise(model, data.take(toys), start=scan.x[tops], tolerance=_TOLERANCE)
        found.record(toys, null.take(toys), fits)
    return found


class Experiments:
    """Toys of a spectrum. A deficit is an excess of the negative signal, on rows of its own.

    Parameters
    ----------
    cells, grid
        The background, and the positions of the signal.
    sides
        2 if deficits count too; else 1.
    """

    def __init__(self, cells: Cells, grid: SignalGrid, sides: int) -> None:
        self.cells = cells
        self.grid = grid
        self.free_fits = FreeFits(cells.model, grid)
        signal = cells.signal(grid.rows)
        self.signals = np.vstack([signal, -signal]) if sides == 2 else signal
        self.screen: EnvelopeScreen | ToyScreen
        self.other_directions: list[Array] = []
        if cells.model.discrete:
            self.screen = EnvelopeScreen(cells, self.signals)
            self.other_directions = self.screen.other_directions
        else:
            self.screen = screen_of(cells, self.signals)
        # The screen is linear in the signal, whose yield may go as a power of the strength.
        largest = int(np.abs(signal).sum(axis=1).argmax())
        doubled = cells.signal(grid.rows[[largest]], 2.0)
        self.power = max(0.2, 1 + math.log2(np.abs(doubled).sum() / np.abs(signal[largest]).sum()))

    @classmethod
    def of(cls, hunt: Hunt) -> Experiments:
        """The toys of a search.

        Parameters
        ----------
        hunt
            The search of the data.
        """
        assert hunt.cells is not None
        return cls(hunt.cells, hunt.grid, hunt.sides)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Counts without signal.

        Parameters
        ----------
        rng, count
            The source of random numbers, and the number of toys.
        """
        return rng.poisson(self.cells.mean, (count, len(self.cells.mean))).astype(float)

    def statistics(
        self, counts: Array, least: float, margin: float, spared: Array | bool = False
    ) -> tuple[Statistics, Array]:
        """Fit all toys that may reach Z = ``least`` if the screen errs by up to ``margin``.

        A toy's fits end once it is beyond a positive ``least``.

        Parameters
        ----------
        counts
            The toys, shape (toys, cells).
        least, margin
            In σ.
        spared
            The toys that get no fit if the screen has them beyond ``least``.

        Returns
        -------
        The statistics, with the screen's value for toys that were not fitted; and the screen's
        values.
        """
        z, strength = self.screen.z(counts, least - margin)
        screened = z.max(axis=1).astype(float)
        found = Statistics.of(len(counts))
        may_reach = screened > max(least - margin, 0.0)
        toys = np.flatnonzero(may_reach & ~(spared & (screened > least)))
        if len(toys):
            z = z[toys]
            strength = strength[toys]
            data = self.cells.data(counts[toys])
            null = fit_null(self.cells.model, data, self.cells.null, _TOLERANCE)

            # First each toy's highest peak on the screen.
            each = np.arange(len(toys))
            highest = z.argmax(axis=1)
            found.record(toys, null, self._fit(data, null, highest, strength[each, highest]))

            # Then its other peaks, if they could still beat that one and decide the toy.
            rivals = self.grid.maxima(z) & (z + margin > np.maximum(found.z[toys], least)[:, None])
            rivals[each, highest] = False
            if least:
                rivals[found.z[toys] > least] = False
            owners, rows = np.nonzero(rivals)
            if len(owners):
                fits = self._fit(data.take(owners), null.take(owners), rows, strength[owners, rows])
                found.record(toys[owners], null.take(owners), fits)
        found.z = np.where(found.fitted, found.z, screened)
        return found, screened

    def _fit(self, data: Data, null: Minima, rows: Array, strength: Array) -> Minima:
        deficit, rows = np.divmod(rows, len(self.grid.rows))
        start = np.where(self.cells.signal_only, self.grid.rows[rows], null.x)
        strength = (self.power * strength) ** (1 / self.power)
        # Half a deficit is safely short of the wall of negative yields.
        start[:, self.cells.poi] = np.where(deficit, -0.5, 1.0) * strength
        return self.free_fits(data, start, _TOLERANCE)
