"""Fits that look for the lowest of several minima, for many data sets or hypotheses at once."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hepinfer.fitting import scans
from hepinfer.fitting.envelope import Envelope
from hepinfer.fitting.fine_bins import in_fine_bins
from hepinfer.fitting.landscape import DISTINCT_NLL, Landscape, observed_landscape
from hepinfer.fitting.minimise import Minima, minimise
from hepinfer.fitting.rivals import Refitter
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array
from hepinfer.runtime import rough_sums

# The dips of each scan that may be fitted, deepest first.
DIPS_FITTED = 4
# A dip is fitted unless its estimate is this far above the best fit so far, in −ln L.
MARGIN = 1.5
# A toy's best fit lies within this many σ of the point that it was drawn from, or fitted at first.
TOY_DISTANCE = 7.0
# A scan must be near a parabola out to this rise in −ln L, or 4σ, at least, to be left out.
MIN_PARABOLIC_RISE = 8.0
# The other minima of the observed data that are tried as well.
KNOWN_MINIMA = 4
# A screen stores a covariance matrix at each point; past this many numbers, toys use slices.
MAX_SCREEN_SIZE = 10_000_000
# Each value of a held parameter has its own screens. Past this many, all are dropped for memory.
MAX_SCREENS_KEPT = 16
# The numbers in the scans of one batch of data sets (16 MB).
_BATCH_DOUBLES = 2_000_000


def minimise_globally(
    model: Model,
    data: Data | None = None,
    *,
    fix: Mapping[str, float | Array] | None = None,
    start: Array | None = None,
    tolerance: float = 1e-8,
) -> Minima:
    """`minimise`, and then look for a lower minimum wherever the model's structure allows one.

    Each free parameter in `Model.nonlinear` is scanned, and asymmetric systematics are tried on
    their other side. The search is guided by that of the observed data, so it suits toys, Asimov
    data and conditional fits. For the best fit of one data set, `best_fit` is more thorough.
    Toys of many unbinned events are searched in fine bins, and only the last fit takes the events.

    Parameters
    ----------
    model
        The likelihood.
    data
        One or K data sets; by default the observed one.
    fix
        Parameters to hold, each at one value or at K.
    start
        One or K points for the first fit.
    tolerance
        The estimated distance to the minimum in −ln L at which a fit stops.
    """
    if model.discrete:
        return _over_functions(model, data, fix, start, tolerance)
    needs_search = set(model.nonlinear) - set(fix or {})
    if data is not None and len(data) > 1 and needs_search and (twin := in_fine_bins(model, data)):
        rough = minimise_globally(*twin, fix=fix, start=start, tolerance=tolerance)
        fits = minimise(model, data, fix=fix, start=rough.x, tolerance=tolerance)
        if (rough.converged & fits.converged & ~model.is_spurious(fits.x)).all():
            return fits
    fits = minimise(model, data, fix=fix, start=start, tolerance=tolerance)
    starts = np.broadcast_to(model.start if start is None else start, fits.x.shape)
    return searched(model, data, fits, held=list(fix or {}), starts=starts, tolerance=tolerance)


def _over_functions(
    model: Model,
    data: Data | None,
    fix: Mapping[str, float | Array] | None,
    start: Array | None,
    tolerance: float,
) -> Minima:
    """A global fit with each choice of functions or, of too many, with the best by local fits."""
    fit = functools.partial(minimise_globally, tolerance=tolerance)
    envelope = Envelope.of(model, data, fix, start, fit)
    if envelope.is_enumerated:
        return envelope.lowest()
    local = minimise(model, data, fix=fix, start=start, tolerance=tolerance)
    fits = envelope.at(local.x, np.arange(len(local.x)))
    if (fits.nll < local.nll - DISTINCT_NLL).any():  # other functions may suit the new minimum
        fits = fits.or_lower(minimise(model, data, fix=fix, start=fits.x, tolerance=tolerance))
    return fits


def searched(
    model: Model,
    data: Data | None,
    fits: Minima,
    *,
    held: Sequence[str],
    starts: Array,
    tolerance: float,
) -> Minima:
    """The search of `minimise_globally`, for ``fits`` that were made from ``starts``.

    Parameters
    ----------
    model
        The likelihood.
    data
        One or K data sets, or None for the observed one.
    fits
        K local fits.
    held
        The parameters that those held.
    starts
        The K points that they started from.
    tolerance
        The estimated distance to the minimum in −ln L at which a fit stops.
    """
    if model.discrete:
        fix = {name: fits.x[:, model.index(name)] for name in held}
        return fits.or_lower(_over_functions(model, data, fix, fits.x, tolerance))
    free = model.free.copy()
    free[[model.index(name) for name in held]] = False
    refitter = Refitter(model, model.observed if data is None else data, free, tolerance)
    if set(model.nonlinear) - set(held):
        fits = _Search(refitter, observed_landscape(model)).improved(fits, starts)
    return refitter.across_systematics(fits)


class _Search:
    """Scans the non-linear parameters of a batch, where the observed data had them scanned."""

    def __init__(self, refitter: Refitter, landscape: Landscape) -> None:
        self.refitter = refitter
        self.model = refitter.model
        self.free = refitter.free
        self.landscape = landscape
        self.guides = [scan for scan in landscape.guides if self.free[scan.column]]
        self.can_screen = len(refitter.data) > 1 and refitter.is_quick

    def improved(self, fits: Minima, starts: Array) -> Minima:
        """The lowest fits from the dips of all scans."""
        # A fit that has not moved may be on a maximum, where the slope vanishes too.
        moved = fits.converged[:, None] & (fits.x != starts)
        ceiling = self._ceiling(fits)
        candidates = []
        for guide in self.guides:
            doubtful = ~fits.converged | (not self._is_parabolic(guide, ceiling))
            if self.can_screen and doubtful.any() and not guide.profiled:
                guide = self.landscape.profiled(self.model, guide)
                doubtful = ~fits.converged | (not self._is_parabolic(guide, ceiling))
            for rows in self._batches(np.flatnonzero(doubtful), guide):
                with rough_sums.allowed():
                    scan = self._scan(guide, fits.x[rows], self.refitter.data.take(rows), ceiling)
                found = scans.dips(scan, self.landscape.grid_of(guide), DIPS_FITTED)
                found = found.take(~self._already_fitted(scan, found, fits.x[rows], moved[rows]))
                points = self._starts(scan, found, fits.x[rows])
                candidates.append((points, rows[found.rows], found.rank, found.floor))
        if len(self.landscape.guides) > 1:
            fits = self.refitter.improved(fits, *self._known_minima(fits, ceiling))
        if not candidates:
            return fits
        points, rows, rank, floor = map(np.concatenate, zip(*candidates, strict=True))
        # The deepest dips go first, as what they reach rules out most of the others.
        for turn in (rank == 0, rank > 0):
            chosen = turn & (floor < fits.nll[rows] + MARGIN)
            fits = self.refitter.improved(fits, points[chosen], rows[chosen])
        return fits

    def _is_parabolic(self, guide: scans.ScanEstimate, ceiling: float) -> bool:
        """Whether the data determine a parameter so plainly that it needs no further scan."""
        minima = self.landscape.minima
        best = float(minima.nll[0])
        ceiling = max(ceiling, best + MIN_PARABOLIC_RISE)
        grid = self.landscape.grid_of(guide)
        return scans.is_parabolic(guide, grid, minima.x[0, guide.column], best, ceiling)

    def _batches(self, rows: Array, guide: scans.ScanEstimate) -> Iterator[Array]:
        size = max(2, _BATCH_DOUBLES // guide.x.size)
        for first in range(0, len(rows), size):
            yield rows[first : first + size]

    def _ceiling(self, fits: Minima) -> float:
        """The −ln L of the observed data above which no point can beat ``fits``."""
        if self.refitter.data is self.model.observed:  # a scan is below any fit that holds more
            return float(fits.nll.max()) + MARGIN
        best = self.landscape.minima.nll[0]
        sample = fits.x[:: 1 + len(fits.x) // 16]
        rise = max(-self.model.log_likelihood(sample).min() - best, 0.0)
        return best + (np.sqrt(2 * rise) + TOY_DISTANCE) ** 2 / 2

    def _scan(
        self, guide: scans.ScanEstimate, x: Array, data: Data, ceiling: float
    ) -> scans.ScanEstimate:
        model = self.model
        values = guide.x[0, :, guide.column]
        kept = self._within(guide, ceiling)
        screened = guide.x.size * len(model.names) <= MAX_SCREEN_SIZE
        if self.can_screen and screened:
            return self._screen(guide, x).scan(model, data, kept)
        x = scans.with_signal(model, x, self.free)
        if len(self.refitter.data) == 1 and guide.profiled:
            return scans.refitted(model, data, x, self.free, guide.column, values[kept])
        return scans.sliced(model, data, x, guide.column, values[kept])

    def _within(self, guide: scans.ScanEstimate, ceiling: float) -> Array:
        """The points of a scan below the ceiling, beside one that is, or beside a dip."""
        # Where the observed data cannot occur, a toy still may.
        near = ~(scans.least_profile(guide) > ceiling) | np.isinf(guide.nll[0])
        found = scans.dips(guide, self.landscape.grid_of(guide), guide.nll.shape[1])
        near[found.places[(found.floor < ceiling) & guide.profiled]] = True
        near[np.nan_to_num(guide.nll[0], nan=np.inf).argmin()] = True
        return np.convolve(near, np.ones(3), "full")[1:-1] > 0

    def _screen(self, guide: scans.ScanEstimate, x: Array) -> scans.Screen:
        held = np.where(self.free, np.nan, x[0])
        key = np.append(held, guide.column).tobytes()
        screens = self.landscape.screens
        if (screen := screens.get(key)) is None:
            others = self.free & (np.arange(len(held)) != guide.column)
            anchors = scans.with_signal(self.model, np.where(self.free, guide.x[0], held), others)
            if len(screens) >= MAX_SCREENS_KEPT:
                screens.clear()
            screens[key] = screen = scans.Screen(self.model, anchors, self.free, guide.column)
        return screen

    def _already_fitted(
        self, scan: scans.ScanEstimate, found: scans.Dips, x: Array, moved: Array
    ) -> Array:
        """Which dips are those of the fits at ``x``."""
        values = scan.x[0, :, scan.column]
        fitted = x[found.rows]
        below = values[np.maximum(found.places - 1, 0)]
        above = values[np.minimum(found.places + 1, len(values) - 1)]
        same = (below < fitted[:, scan.column]) & (fitted[:, scan.column] < above)
        # A bound can be a minimum of its own.
        same &= (found.places > 0) & (found.places < len(values) - 1)
        same |= fitted[:, scan.column] == values[found.places]
        same &= moved[found.rows, scan.column]
        for guide in self.guides:
            if guide.column != scan.column:
                grid = guide.x[0, :, guide.column]
                cells = np.searchsorted(grid, scan.x[found.rows, found.places, guide.column])
                same &= np.abs(cells - np.searchsorted(grid, fitted[:, guide.column])) <= 1
        return same

    def _starts(self, scan: scans.ScanEstimate, found: scans.Dips, x: Array) -> Array:
        """Where to start for each dip: beside it if a fit has stuck there, and else on it."""
        points = scan.x[found.rows, found.places]
        stuck = points[:, scan.column] == x[found.rows, scan.column]
        inside = (found.places > 0) & (found.places < scan.nll.shape[1] - 1)
        points = np.where((stuck | inside)[:, None], scans.nudged(scan, found), points)
        return np.where(self.free, points, x[found.rows])

    def _known_minima(self, fits: Minima, ceiling: float) -> tuple[Array, Array]:
        """Starts at the observed data's minima, which scans along the axes can pass by."""
        minima = self.landscape.minima
        known = minima.x[minima.nll < ceiling][:KNOWN_MINIMA]
        if len(known) < 2:
            known = known[:0]
        rows = np.arange(len(fits.nll)).repeat(len(known))
        return np.where(self.free, np.tile(known, (len(fits.nll), 1)), fits.x[rows]), rows
