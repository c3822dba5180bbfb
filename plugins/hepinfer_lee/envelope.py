"""The screen of toys whose fits choose among background functions."""

from __future__ import annotations

import numpy as np

from hepinfer.fitting import branch, variants
from hepinfer.numerics import Array
from hepinfer_lee.cells import Cells
from hepinfer_lee.hunt import fit_null
from hepinfer_lee.screen import fit_backgrounds, screen_of

# In ln L: each function is only linearised about this fit.
_TOLERANCE = 1e-5


class EnvelopeScreen:
    """A screen for each function, about its fit to the background that the toys come from.

    The best function with a signal need not be the best without, so each toy's Z compares the
    highest penalised likelihood of either kind.

    Parameters
    ----------
    cells
        The background, whose model has a choice.
    signals
        The events in each cell per unit of strength, shape (G, cells).

    Attributes
    ----------
    other_directions
        The `Cells.directions` of each function but the one that the toys come from.
    """

    def __init__(self, cells: Cells, signals: Array) -> None:
        model = cells.model
        asimov = model.expected(cells.null)
        self.mean = cells.mean
        self.screens = []
        self.penalties = []
        self.other_directions = []
        for start in variants(model, cells.null):
            own = branch(model, start)
            fit = fit_null(own, asimov, start, _TOLERANCE)
            if np.isfinite(fit.nll[0]):
                screen = screen_of(Cells(own, fit.x[0]), signals)
                self.screens.append(screen._replace(mean=cells.expected(fit.x[0])))
                self.penalties.append(model.penalty(fit.x)[0])
                if (start != cells.null).any():
                    self.other_directions.append(screen.directions)

    def z(self, counts: Array, floor: float) -> tuple[Array, Array]:
        """As `ToyScreen.z`. No function gains less than the envelope does, so all share the floor.

        Parameters
        ----------
        counts
            The K toys.
        floor
            The least Z of interest.
        """
        heights = np.empty((len(self.screens), len(counts)))
        for height, screen, penalty in zip(heights, self.screens, self.penalties, strict=True):
            fitted = fit_backgrounds(counts, screen.mean[None], screen.directions)
            logs = counts * np.log(fitted / self.mean) - (fitted - self.mean)
            height[:] = logs.sum(axis=1) - penalty
        handicaps = 2 * (np.nanmax(heights, axis=0) - heights)
        q, strength = np.zeros((2, len(counts), len(self.screens[0].imitated)), np.float32)
        for handicap, screen in zip(handicaps, self.screens, strict=True):
            own_z, own_strength = screen.z(counts, floor)
            own_q = own_z**2 - handicap[:, None].astype(np.float32)
            strength = np.where(own_q > q, own_strength, strength)
            q = np.fmax(q, own_q)
        return np.sqrt(q), strength
