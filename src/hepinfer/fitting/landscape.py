"""The global search of one data set, and what it teaches the fits of similar ones."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting import envelope, scans
from hepinfer.fitting.descent import templates_position
from hepinfer.fitting.minimise import Minima, minimise
from hepinfer.fitting.rivals import Refitter, nearer_zero
from hepinfer.fitting.scan_grid import Grid, along_fits, scan_grid
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array
from hepinfer.runtime import rough_sums

# In −ln L. Test statistics are differences of fits, and √q of this is still only 10⁻⁵.
TOLERANCE = 1e-10
"""The tolerance in −ln L of a fit of the observed data."""
# Past this many parameters, starts that scatter all systematics would take minutes.
MAX_FOR_SCATTERED_STARTS = 1000
# They come in opposite pairs, so that every systematic starts on both of its sides.
SCATTERED_STARTS = 8
SCATTER = 0.7  # in σ of the constraint
# The dips of a scan that are fitted. An interval on a weak signal's mass has a piece at each.
DIPS_FITTED = 40
# Fewer are fitted where fits are too slow to have made the scan.
DIPS_FITTED_IF_SLOW = 6
# The minima from which asymmetric systematics are tried on their other side.
LOWEST_MINIMA = 4
# Minima this far above the best, in −ln L, are over 10σ away and matter to no answer.
MAX_RISE = 50.0
# A trial that is slow to converge is carried on only within this of the best, or 3.5σ.
WORTH_FINISHING = 6.0
# Joint starts move all non-linear parameters at once. More of them miss fewer minima, and take
# longer in proportion. There are so many for each parameter.
JOINT_STARTS_EACH = 16
MAX_JOINT_STARTS = 96  # bounds the time of a model with many such parameters
TRIALS_FOR_EACH_START = 8  # random points to choose from, which cost a value and not a fit
JOINT_STARTS_FITTED = 16  # of their rough fits, so many of the lowest are finished
JOINT_STARTS_IF_SLOW = 8  # are fitted directly where rough fits of all would take too long
MAX_JOINT_ROUNDS = 4  # ends the search of a landscape that keeps showing new minima
SAME_CELLS = 2  # starts within so many steps of each other lead to one minimum
# Scans begin again from a new best fit, as they only cross near the point that they go through.
MAX_ROUNDS = 4
# A constrained parameter whose curve turns by less than this, in radians, acts linearly.
STRAIGHT = 0.1
# Minima are distinct if they differ by this much in −ln L, or have a ridge between them.
DISTINCT_NLL = 1e-3
# Minima this close in −ln L are equally deep.
TIE = 1e-7
# In errors of the parameter of interest: where other functions are sought among very many.
OFFSETS = (-6.0, -4.0, -3.0, -2.0, -1.5, -1.0, -0.5, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


@dataclass(frozen=True)
class Landscape:
    """The distinct ``minima`` of one data set, lowest first, and scans through it as ``guides``.

    ``grids`` are those of the scans, by the parameter's position. ``screens`` are those that
    `minimise_globally` has made from the scans so far.
    """

    minima: Minima
    guides: tuple[scans.ScanEstimate, ...]
    grids: dict[int, Grid]
    screens: dict[bytes, scans.Screen] = field(default_factory=dict)
    _profiled: dict[int, tuple[scans.ScanEstimate, Grid]] = field(default_factory=dict)

    def profiled(self, model: Model, guide: scans.ScanEstimate) -> scans.ScanEstimate:
        """One of the observed data's slices, with the other parameters refitted.

        Parameters
        ----------
        model
            The likelihood.
        guide
            One of the `guides`.
        """
        column = guide.column
        if column not in self._profiled:
            grid = self.grids[column]
            scan = scans.refitted(
                model, model.observed, guide.x[:, 0], model.free, column, grid.values
            )
            self._profiled[column] = (scan, along_fits(model, column, grid, scan.x[0]))
        return self._profiled[column][0]

    def grid_of(self, guide: scans.ScanEstimate) -> Grid:
        """The grid whose lengths belong to a guide.

        Parameters
        ----------
        guide
            One of the `guides`, or what `profiled` made of it.
        """
        if guide.profiled and guide.column in self._profiled:
            return self._profiled[guide.column][1]
        return self.grids[guide.column]


_observed: weakref.WeakKeyDictionary[Model, Landscape] = weakref.WeakKeyDictionary()


def observed_landscape(model: Model) -> Landscape:
    """The landscape of the observed data, which is kept to guide the fits of toys.

    Parameters
    ----------
    model
        The likelihood.
    """
    return _observed.get(model) or survey(model)


def survey(model: Model, data: Data | None = None, hints: Sequence[Array] = ()) -> Landscape:
    """Search one data set for its minima.

    Parameters
    ----------
    model
        The likelihood.
    data
        The data set; by default the observed one.
    hints
        More points to start from.
    """
    for name in model.floating:
        if np.isinf(model.high[model.index(name)] - model.low[model.index(name)]):
            raise InputError(f"Searching over {name!r} needs a finite range. Give one.")
    if model.discrete:
        return _survey_functions(model, data, hints)
    with rough_sums.allowed() as sums:
        landscape = _explored(model, data, hints)
    if sums.used:
        exact = -model.log_likelihood(landscape.minima.x, data)
        if not np.allclose(exact, landscape.minima.nll, rtol=0, atol=DISTINCT_NLL):
            landscape = _explored(model, data, hints)
    if data is None and not hints:
        _observed[model] = landscape
    return landscape


def _explored(model: Model, data: Data | None, hints: Sequence[Array]) -> Landscape:
    refitter = Refitter(model, model.observed if data is None else data, model.free, TOLERANCE)
    fits = minimise(model, data, start=_first_starts(model, data, hints), tolerance=TOLERANCE)
    spikes = model.is_spurious(fits.x)
    if spikes.all():  # the search goes on from the start values
        fits = Minima(model.start[None], np.array([np.inf]), *np.zeros((2, 1), dtype=bool))
    else:
        fits = fits.take(~spikes)
    found: list[scans.ScanEstimate] = []
    grids: dict[int, Grid] = {}
    rounds = MAX_ROUNDS if model.nonlinear else 0
    for turn in range(rounds):
        best = fits.lowest()
        reference = scans.with_signal(model, best.x, model.free)
        grids = _grids(refitter, best.x[0], reference[0])
        found = [_scan(refitter, reference, index, grid) for index, grid in grids.items()]
        for scan in found:
            if scan.profiled:
                grids[scan.column] = along_fits(model, scan.column, grids[scan.column], scan.x[0])
        starts = [_dip_starts(scan, grids[scan.column], best.nll[0]) for scan in found]
        if found:
            fits = fits.joined(refitter.tried(np.vstack(starts), best.nll[0] + WORTH_FINISHING))
        if turn == 0 and len(grids) > 1:
            fits = _with_joint_starts(refitter, fits, reference[0], grids)
        if not fits.nll.min() < best.nll[0] - DISTINCT_NLL:
            break
    if spikes.all() and not fits.converged.any():
        raise NoAnswerError(
            "Every fit narrows a peak to a spike on a few events, where the likelihood has no "
            "maximum. Fix its width, or give it a range (--fix, --range)."
        )
    lowest_minima = _distinct(model, data, fits)
    lowest_minima = lowest_minima.take(np.arange(min(len(lowest_minima.nll), LOWEST_MINIMA)))
    fits = fits.joined(refitter.across_systematics(lowest_minima))
    return Landscape(_distinct(model, data, fits), tuple(found), grids)


def _survey_functions(model: Model, data: Data | None, hints: Sequence[Array]) -> Landscape:
    """The minima with every choice of functions that can matter, and the scans of the best."""
    if envelope.combination_count(model) <= envelope.MAX_ENUMERATED:
        branches = [envelope.branch(model, x) for x in envelope.variants(model, model.start)]
        surveys = [survey(branch, data, hints) for branch in branches]
        found = [each.minima for each in surveys]
        found = [replace(each, nll=each.nll + model.penalty(each.x)) for each in found]
        best = surveys[int(np.argmin([each.merit[0] for each in found]))]
    else:
        starts = np.array([model.start, *hints])
        x = minimise(model, data, start=starts, tolerance=TOLERANCE).lowest().x[0]
        best = survey(envelope.branch(model, x), data, [x, *hints])
        own = replace(best.minima, nll=best.minima.nll + model.penalty(best.minima.x))
        found = [own, _other_functions(model, data, own.x[0])]
    minima = functools.reduce(Minima.joined, found)
    order = np.argsort(minima.merit, kind="stable")
    matters = minima.converged[order] & (minima.nll[order] < minima.nll.min() + MAX_RISE)
    matters[0] = True
    landscape = Landscape(minima.take(order[matters]), best.guides, best.grids)
    if data is None and not hints:
        _observed[model] = landscape
    return landscape


def _other_functions(model: Model, data: Data | None, x: Array) -> Minima:
    """Free fits with each combination that is the best somewhere along the profile near ``x``."""
    points = minimise(model, data, start=x, tolerance=TOLERANCE).x
    if model.spec.pois and model.free[poi := model.index(model.poi)]:
        free = envelope.branch(model, x).free
        curvature = np.nan_to_num(model.curvature(x, data)[2][0][np.ix_(free, free)])
        units = np.where(np.diag(curvature) > 0, np.diag(curvature), 1.0) ** -0.5
        variances = np.diag(np.linalg.pinv(curvature * units * units[:, None])) * units**2
        error = np.sqrt(abs(variances[free[:poi].sum()]))
        values = np.clip(x[poi] + error * np.array(OFFSETS), model.low[poi], model.high[poi])
        points = np.vstack([points, minimise(model, data, fix={model.poi: values}, start=x).x])
    columns = envelope.index_columns(model)
    points = points[np.unique(points[:, columns], axis=0, return_index=True)[1]]
    fix = {name: points[:, model.index(name)] for name in model.discrete}
    return minimise(model, data, fix=fix, start=points, tolerance=TOLERANCE)


def _first_starts(model: Model, data: Data | None, hints: Sequence[Array]) -> Array:
    """The start values, the hints, and points at which all systematics are off their centres."""
    starts = [model.start, *hints]
    gaussian = ~model.auxiliary.poisson
    members = [model.index(name) for joint in model.spec.constraints for name in joint.names]
    columns = np.array([*model.auxiliary.arrays.parameter[gaussian], *members], dtype=int)
    small = len(model.names) <= MAX_FOR_SCATTERED_STARTS
    has_templates = templates_position(model) is not None
    if model.free[columns].any() and has_templates and small:
        shifts = np.random.default_rng(0).standard_normal((SCATTERED_STARTS // 2, len(columns)))
        scattered = np.tile(model.start, (SCATTERED_STARTS, 1))
        widths = np.append(
            model.auxiliary.arrays.sigma[gaussian], model.measurements.widths[members]
        )
        scattered[:, columns] += SCATTER * widths * np.vstack([shifts, -shifts])
        scattered = np.where(model.free, np.clip(scattered, model.low, model.high), model.start)
        # A start among negative yields tells nothing new.
        starts += list(scattered[np.isfinite(model.log_likelihood(scattered, data))])
    return np.array(starts)


def _grids(refitter: Refitter, best: Array, reference: Array) -> dict[int, Grid]:
    """The grid of each non-linear parameter that needs a scan, by its position."""
    model = refitter.model
    widths = model.widths(reference, refitter.data)
    grids = {}
    for index in map(model.index, model.nonlinear):
        point = reference.copy()
        point[index] = best[index]
        grid = scan_grid(model, refitter.data, index, point, widths[index])
        if grid.turn > STRAIGHT or model.names[index] not in model.spec.constrained:
            grids[index] = grid
    return grids


def _scan(refitter: Refitter, x: Array, index: int, grid: Grid) -> scans.ScanEstimate:
    model = refitter.model
    if refitter.refits_are_cheap or model.names[index] in (*model.floating, *model.spec.pois):
        return scans.refitted(model, refitter.data, x, model.free, index, grid.values)
    return scans.sliced(model, refitter.data, x, index, grid.values)


def _dip_starts(scan: scans.ScanEstimate, grid: Grid, best: float) -> Array:
    found = scans.dips(scan, grid, DIPS_FITTED if scan.profiled else DIPS_FITTED_IF_SLOW)
    found = found.take(~(found.floor > best + MAX_RISE))
    at_end = found.take(np.isin(found.places, [0, scan.nll.shape[1] - 1]))
    return np.vstack([scans.nudged(scan, found), scan.x[0, at_end.places]])


def _with_joint_starts(
    refitter: Refitter, fits: Minima, x: Array, grids: dict[int, Grid]
) -> Minima:
    """``fits``, and those from rounds of joint starts, until a round finds no new low minimum."""
    model = refitter.model
    rng = np.random.default_rng(0)

    def low_minima() -> int:
        nll = _distinct(model, refitter.data, fits).nll
        return int(np.sum(nll < nll[0] + WORTH_FINISHING))

    for turn in range(MAX_JOINT_ROUNDS):
        known = low_minima()
        lowest = fits.nll.min()
        starts = _joint_starts(refitter, x, grids, rng)
        fits = fits.joined(refitter.tried(starts, lowest + WORTH_FINISHING))
        is_settled = low_minima() <= known and fits.nll.min() > lowest - DISTINCT_NLL
        if is_settled and (known <= 1 or turn > 0):
            break
    return fits


def _joint_starts(
    refitter: Refitter, x: Array, grids: dict[int, Grid], rng: np.random.Generator
) -> Array:
    """The most promising of many points at which all scanned parameters have moved."""
    model = refitter.model
    count = min(JOINT_STARTS_EACH * len(grids), MAX_JOINT_STARTS)
    trials = np.tile(x, (TRIALS_FOR_EACH_START * count, 1))
    for index, grid in grids.items():
        places = rng.uniform(0, len(grid.values) - 1, len(trials))
        trials[:, index] = np.interp(places, np.arange(len(grid.values)), grid.values)
    nll = -model.log_likelihood(trials, refitter.data)
    order = np.argsort(nll, kind="stable")[: np.isfinite(nll).sum()]
    if not refitter.refits_are_cheap or not len(order):
        return _spread_out(trials[order], grids, JOINT_STARTS_IF_SLOW)
    # The best trials may share a valley, so half of the starts are taken as they come.
    chosen = np.union1d(order[: count // 2], np.sort(order)[: count // 2])
    rough = minimise(
        model,
        refitter.data,
        start=trials[chosen],
        tolerance=scans.ROUGH_TOLERANCE,
        evaluations=scans.ROUGH_EVALUATIONS,
    )
    rough = rough.take(np.isfinite(rough.nll) & ~model.is_spurious(rough.x))
    order = np.argsort(rough.nll, kind="stable")
    order = order[rough.nll[order] < rough.nll.min(initial=np.inf) + MAX_RISE]
    return _spread_out(rough.x[order], grids, JOINT_STARTS_FITTED)


def _spread_out(points: Array, grids: dict[int, Grid], most: int) -> Array:
    """The first ``most`` points that do not lie beside an earlier one in every grid."""
    places = np.column_stack(
        [np.searchsorted(grid.values, points[:, index]) for index, grid in grids.items()]
    )
    kept: list[int] = []
    for row, place in enumerate(places):
        if len(kept) < most and np.all(np.abs(places[kept] - place).max(axis=1) > SAME_CELLS):
            kept.append(row)
    return points[kept]


def _distinct(model: Model, data: Data | None, fits: Minima) -> Minima:
    """One fit for each minimum, lowest first. If none converged, the lowest attempt."""
    converged = np.flatnonzero(fits.converged)
    if not len(converged):
        return fits.lowest()
    lowest = fits.nll[converged].min()
    # Of equal minima the first is kept, which is the one from the start values if that is among
    # them. Flat directions then stay put, and a sign that the data cannot tell is the user's.
    levels = np.where(fits.nll[converged] < lowest + TIE, lowest, fits.nll[converged])
    order = converged[np.argsort(levels, kind="stable")]
    kept = [order[0]]
    near = order[1:][fits.nll[order[1:]] < lowest + MAX_RISE]
    # Most fits repeat the first, and one batch weeds those out.
    repeats = np.abs(fits.nll[near] - fits.nll[order[0]]) < DISTINCT_NLL
    repeats[repeats] = ~_ridges_between(model, data, fits, near[repeats], order[:1])
    for k in near[~repeats]:
        twins = [other for other in kept[1:] if abs(fits.nll[k] - fits.nll[other]) < DISTINCT_NLL]
        if _ridges_between(model, data, fits, np.array([k]), np.array(twins, dtype=int)).all():
            kept.append(k)
    for place, k in enumerate(kept):
        if fits.nll[k] < lowest + TIE and nearer_zero(model, fits.x[[k]], fits.x[kept[:1]])[0]:
            kept[place] = kept[0]
            kept[0] = k
    return fits.take(kept)


def _ridges_between(
    model: Model, data: Data | None, fits: Minima, first: Array, second: Array
) -> Array:
    """Whether −ln L rises between pairs of equally deep fits, as between mirror images."""
    if not (len(first) and len(second)):
        return np.zeros(0, dtype=bool)
    shares = np.array([0.25, 0.5, 0.75])[:, None, None]
    lines = fits.x[first] + shares * (fits.x[second] - fits.x[first])
    nll = -model.log_likelihood(np.concatenate(lines), data).reshape(len(shares), -1)
    return np.asarray(nll.max(axis=0) > fits.nll[first] + 10 * DISTINCT_NLL)
