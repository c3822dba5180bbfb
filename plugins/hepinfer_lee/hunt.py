"""The fits of a search: without signal, at each fixed mass, and with the mass floating."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from hepinfer.errors import InputError
from hepinfer.fitting.minimise import Minima, minimise
from hepinfer.fitting.profile import local_minima
from hepinfer.model.model import Data, Model
from hepinfer.model.shapes import Windows
from hepinfer.normal import log_tail, z_of_log_tail
from hepinfer.numerics import Array
from hepinfer.results import Tail
from hepinfer_lee.cells import Cells
from hepinfer_lee.grid import FreeFits, adapted_grid, even_grid

# The position is freed at this many of the highest maxima on the grid: more than are ever listed.
MAX_FREED_PEAKS = 12
# Fits whose ln L differs by less than this found the same peak.
SAME_PEAK = 1e-5
# A q below this is rounding.
MIN_Q = 1e-7


def is_spectrum(model: Model) -> bool:
    """Whether all data are counts or events, with constraints that `Cells` can draw.

    Parameters
    ----------
    model
        The model that is searched.
    """
    arrays = model.auxiliary.arrays
    counted = all(term.poisson_bins or term.single_events for term in model.main_terms)
    return counted and np.array_equal(arrays.sigma, arrays.sigma_above)


def fit_null(model: Model, data: Data | None, start: Array, tolerance: float) -> Minima:
    """The fits without signal.

    Parameters
    ----------
    model, data
        The model, and toys or ``None`` for its observed data.
    start
        Where the fits start. The floating parameters stay there.
    tolerance
        The accuracy in ln L.
    """
    held = {name: start[model.index(name)] for name in model.floating} | {model.poi: 0.0}
    return minimise(model, data, fix=held, start=start, tolerance=tolerance)


def _observed_null(model: Model) -> Minima:
    """The global fit without signal."""
    held = {name: model.start[model.index(name)] for name in model.floating} | {model.poi: 0.0}
    without = model.with_parameters(fix=held)
    return fit_null(model, None, local_minima(without).x[0], 1e-10)


def fit_fixed(model: Model, data: Data | None, points: Array, tolerance: float = 1e-7) -> Minima:
    """The fits with the floating parameters held where each of ``points`` has them.

    Parameters
    ----------
    model, data
        The model, and toys or ``None`` for its observed data.
    points
        Where the fits start, shape (K, P).
    tolerance
        The accuracy in ln L.
    """
    held = {name: points[:, model.index(name)] for name in model.floating}
    return minimise(model, data, fix=held, start=points, tolerance=tolerance)


class Hunt:
    """One search of the observed data.

    Parameters
    ----------
    model
        The model, with the observed data.
    two_sided
        Whether deficits count too.

    Attributes
    ----------
    model
        The model, with a signal strength bounded as the number of ``sides`` asks.
    cells
        The hypothesis of no signal, if the model is a spectrum.
    grid
        The positions at which the signal is tried.
    """

    def __init__(self, model: Model, two_sided: bool) -> None:
        self.sides = 2 if two_sided else 1
        bounds = (-math.inf if two_sided else 0.0, math.inf)
        model = model.with_parameters(range={model.poi: bounds})
        self.model = model
        self.null = _observed_null(model).checked("the fit without signal")
        self.cells = Cells(model.in_bins(), self.null.x[0]) if is_spectrum(model) else None
        if self.cells:
            _refuse_hidden_freedom(self.cells)
        self.grid = adapted_grid(self.cells) if self.cells else even_grid(model, self.null.x[0])

    @cached_property
    def scan(self) -> Minima:
        """The fit at each row of the grid."""
        starts = self.grid.rows.copy()
        poi = self.model.index(self.model.poi)
        if self.cells is None or self.cells.signal_only[poi]:
            # A yield such as μ² has no slope at 0, where a fit would stay. One that starts
            # with a faint signal has already done better than 0 if there is an excess.
            starts[:, poi] = 1e-2 * (self.model.start[poi] or 1.0)
        return fit_fixed(self.model, None, starts)

    @cached_property
    def peaks(self) -> Minima:
        """The distinct fits with everything free, best first."""
        q = self.q(self.scan)
        tops = np.flatnonzero(self.grid.maxima(q) | (np.arange(len(q)) == q.argmax()))
        starts = self.scan.x[tops[np.argsort(-q[tops], kind="stable")[:MAX_FREED_PEAKS]]]
        fits = FreeFits(self.model, self.grid)(None, starts, 1e-10)
        order = np.argsort(fits.merit, kind="stable")
        fits.take(order[:1]).checked("the fit with signal")
        return fits.take(order[np.append(True, np.diff(fits.nll[order]) > SAME_PEAK)])

    def q(self, fits: Minima) -> Array:
        """Twice the gain in ln L over the fit without signal; rounding gives no excess.

        Parameters
        ----------
        fits
            Fits of the observed data.
        """
        q = 2 * (self.null.nll[0] - fits.nll)
        return np.where(q > MIN_Q, q, 0.0)

    @property
    def z(self) -> float:
        """√q₀ of the best peak."""
        return math.sqrt(self.q(self.peaks)[0])

    @property
    def gaps(self) -> tuple[tuple[float, float], ...]:
        """The parts of the mass's range that are not searched, since vetoes hide the signal."""
        if not self.grid.ranges:
            return ()
        mass = self.model.index(self.model.floating[0])
        span = (float(self.model.low[mass]), float(self.model.high[mass]))
        return tuple(Windows(*np.transpose(self.grid.ranges)).vetoes(span))

    def local(self, z: float) -> Tail:
        """The asymptotic p-value at a fixed mass.

        Parameters
        ----------
        z
            The local significance.
        """
        return self.tail(math.log(self.sides) + log_tail(z))

    def tail(self, log_p: float, relative_error: float = 0.0, bound: bool = False) -> Tail:
        """A p-value with its significance in this search's convention, which is never negative.

        Parameters
        ----------
        log_p, relative_error
            ln p, and the error of p over p.
        bound
            Whether p is only an upper bound.
        """
        log_p = min(log_p, 0.0)
        z = max(0.0, z_of_log_tail(log_p - math.log(self.sides)))
        p = math.exp(log_p)
        return Tail(z=z, p=p, log_p=log_p, error=relative_error * p, bound=bound)

    def position(self, x: Array) -> dict[str, float]:
        """The values of the parameters searched over, those that float first.

        Parameters
        ----------
        x
            A full parameter point.
        """
        names = dict.fromkeys([*self.model.floating, *self.model.spec.search_over])
        return {name: float(x[self.model.index(name)]) for name in names}


def _refuse_hidden_freedom(cells: Cells) -> None:
    """A free parameter of the signal alone would be searched over without being counted."""
    model = cells.model
    x = cells.null[None].copy()
    x[:, cells.poi] = 1.0
    acting = cells.jacobian(x)[1][0].any(axis=0)
    allowed = {model.poi, *model.floating, *model.spec.constrained}
    for i in np.flatnonzero(cells.signal_only & acting & model.free):
        name = model.names[i]
        if name not in allowed:
            raise InputError(
                f"{name!r} is free, but means nothing without a signal, so it adds to the "
                f"look-elsewhere effect. Add it to 'search_over' with a range, constrain it, or "
                f"hold it (--fix {name}=VALUE)."
            )
