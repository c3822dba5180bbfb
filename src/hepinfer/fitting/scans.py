"""Estimates of −ln L along one parameter's grid, with the others at their best, and their dips.

There are three ways to make one. `refitted` is right but slow, and serves single data sets. A
`Screen` takes one Newton step from points that all toys share. `sliced` moves nothing else, for
likelihoods that are dear to differentiate.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.scan_grid import Grid
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array

# Enough to rank the points of a scan. Its dips are then fitted in full.
ROUGH_EVALUATIONS = 14
"""The evaluations of a rough fit, which only ranks points."""
ROUGH_TOLERANCE = 1e-3
"""The tolerance of a rough fit in −ln L, far below the margins by which dips are chosen."""
# A signal is switched on to about the size that a toy's best peak has.
TRIAL_SIGNAL = 2.0  # in σ
# A fit starts this share of the way to the next point, since the slope may vanish at a dip.
NUDGE = 0.1
# A scan is near a parabola if its σ per unit of the parameter vary by less than this, from so many
# σ outwards. For a fourth power they vary by 4 up to 7σ.
MAX_SLOPE_RATIO = 2.5
RESOLVED_SIGMAS = 0.4  # nearer to the minimum, a rough fit's error would distort the slope
MAX_PARABOLIC_TURN = 2.5  # in radians: a peak moves by twice its σ
# Slices are taken to rise at most this much faster than the profile.
SLICE_STEEPNESS = 10.0
MIN_INFORMATION = 1e-200  # a variance past its reciprocal would overflow


class ScanEstimate(NamedTuple):
    """K data sets at G rising values of the parameter in ``column``.

    ``x`` has shape (K, G, P), and ``nll`` (K, G). If ``profiled``, the other parameters were
    allowed to follow, and ``nll`` is near the profile likelihood; otherwise it is only above it.
    """

    column: int
    x: Array
    nll: Array
    profiled: bool


class Dips(NamedTuple):
    """Local minima of a scan, by data set and then by depth.

    Attributes
    ----------
    rows, places
        The data set, and the position in the grid.
    rank
        0 for the deepest of its data set.
    floor
        The least −ln L that a fit from there is expected to reach.
    """

    rows: Array
    places: Array
    rank: Array
    floor: Array

    def take(self, chosen: Array) -> Dips:
        """Some of the dips.

        Parameters
        ----------
        chosen
            Their positions, or a mask.
        """
        return Dips(*(column[chosen] for column in self))


def dips(scan: ScanEstimate, grid: Grid, most: int) -> Dips:
    """The ``most`` deepest local minima of each data set, in a scan over part of ``grid``.

    Parameters
    ----------
    scan, grid
        The scan, and the grid from which its values come.
    most
        How many to keep for each data set.
    """
    nll = np.where(np.isnan(scan.nll), np.inf, scan.nll)
    padded = np.pad(nll, ((0, 0), (1, 1)), constant_values=np.inf)
    lowest = (nll < padded[:, :-2]) & (nll <= padded[:, 2:])
    depth = np.where(lowest, nll, np.inf)
    order = np.argsort(depth, axis=1, kind="stable")[:, :most]
    rows, rank = np.nonzero(np.take_along_axis(lowest, order, axis=1))
    places = order[rows, rank]
    if not scan.profiled:
        return Dips(rows, places, rank, np.full(len(rows), -np.inf))
    values = scan.x[0, :, scan.column]
    steps = np.pad(np.diff(values), 1, "edge") if len(values) > 1 else np.ones(2)
    chords = np.pad(np.diff(np.interp(values, grid.values, grid.travelled)), 1)
    sides = np.array([places, places + 1])
    rises = np.array([padded[rows, places], padded[rows, places + 2]]) - nll[rows, places]
    return Dips(rows, places, rank, nll[rows, places] - _depths(rises, steps[sides], chords[sides]))


@np.errstate(all="ignore")
def _depths(rises: Array, steps: Array, chords: Array) -> Array:
    """How far −ln L may fall beside each dip. Each argument has a row for either neighbour."""
    seen = np.isfinite(rises)
    # A parabola falls by at most a quarter of what the slope on one side promises on the other.
    by_slope = np.where(seen, rises * steps[::-1] / steps, 0.0) / 2
    # Along a chord of the expected data, its curvature is the length². Both have a margin of 2.
    nearest = np.maximum(chords / 2 - np.where(seen, rises, 0.0) / chords, 0.0)
    by_chord = np.nan_to_num(nearest**2)
    return np.where(seen.any(axis=0), np.maximum(by_slope, by_chord).max(axis=0), np.inf)


def least_profile(scan: ScanEstimate) -> Array:
    """How low the profile likelihood may be at each point of a scan of one data set.

    Parameters
    ----------
    scan
        A profile, or a slice.
    """
    if scan.profiled:
        return np.asarray(scan.nll[0])
    lowest = np.fmin.reduce(scan.nll[0])
    with np.errstate(invalid="ignore"):
        return np.asarray(lowest + (scan.nll[0] - lowest) / SLICE_STEEPNESS)


def is_parabolic(
    scan: ScanEstimate, grid: Grid, centre: float, best: float, ceiling: float
) -> bool:
    """Whether a scan of one data set is near a single parabola wherever it is below ``ceiling``.

    Parameters
    ----------
    scan, grid
        The scan, and the grid from which its values come.
    centre, best
        The parameter's value and −ln L at the best fit.
    ceiling
        The −ln L above which the scan does not matter.
    """
    found = dips(scan, grid, 2)
    floors = found.floor if scan.profiled else least_profile(scan)[found.places]
    if np.sum(~(floors > ceiling)) > 1:
        return False
    offsets = scan.x[0, :, scan.column] - centre
    sigmas = np.sqrt(2 * np.maximum(scan.nll[0] - best, 0))
    # A constraint makes a parabola too, on which a signal's peak can still move from dip to dip.
    within = np.interp(scan.x[0, scan.nll[0] <= ceiling, scan.column], grid.values, grid.turned)
    if len(within) and np.ptp(within) > MAX_PARABOLIC_TURN:
        return False
    slopes = []
    for side in (np.flatnonzero(offsets > 0), np.flatnonzero(offsets < 0)[::-1]):
        beyond = np.flatnonzero(scan.nll[0, side] > ceiling)
        if not len(beyond):
            return False
        seen = side[: beyond[0] + 1]
        resolved = seen[sigmas[seen] > RESOLVED_SIGMAS]
        if len(resolved) < 2 or not np.isfinite(sigmas[seen]).all():
            return False
        slopes += (sigmas[resolved] / np.abs(offsets[resolved])).tolist()
        # A flat bottom shows in the last point before the rise.
        flat = np.abs(offsets[seen[sigmas[seen] <= RESOLVED_SIGMAS]]).max(initial=0)
        if flat:
            slopes.append(min(RESOLVED_SIGMAS / flat, slopes[-1]))
    return max(slopes) < MAX_SLOPE_RATIO * min(slopes)


def nudged(scan: ScanEstimate, found: Dips) -> Array:
    """The point of each dip, moved a little towards its lower neighbour.

    Parameters
    ----------
    scan, found
        A scan and its dips.
    """
    last = scan.nll.shape[1] - 1
    below = np.abs(found.places - 1).clip(max=last)
    above = (last - np.abs(last - found.places - 1)).clip(min=0)
    towards = np.where(scan.nll[found.rows, below] < scan.nll[found.rows, above], below, above)
    x = scan.x[found.rows, found.places]
    x[:, scan.column] += NUDGE * (scan.x[found.rows, towards, scan.column] - x[:, scan.column])
    return x


def with_signal(model: Model, x: Array, free: Array) -> Array:
    """K points with each ``free`` yield that is at 0 raised, so that its shape has an effect.

    Parameters
    ----------
    model
        The likelihood.
    x
        The points, which are not changed.
    free
        Which parameters may move.
    """
    absent = (x == 0) & (model.low == 0) & free
    if not absent.any():
        return x
    x = x.copy()
    columns = absent.any(axis=0)
    point = x[absent.sum(axis=1).argmax()].copy()
    for _ in range(3):  # at a few events, the error grows with the yield
        point[columns] = np.minimum(TRIAL_SIGNAL * model.widths(point), model.high / 2)[columns]
    return np.where(absent, point, x)


def _along(x: Array, index: int, values: Array) -> Array:
    points = x[:, None].repeat(len(values), axis=1)
    points[:, :, index] = values
    return points


def refitted(
    model: Model, data: Data, x: Array, free: Array, index: int, values: Array
) -> ScanEstimate:
    """Rough fits of the ``free`` parameters of one data set, from each of the K points ``x``.

    Parameters
    ----------
    model
        The likelihood.
    data
        The data set.
    x
        Where the other parameters start.
    free
        Which parameters may move.
    index
        The position of the scanned parameter.
    values
        Its rising values.
    """
    points = _along(x, index, values)
    starts = points.reshape(-1, x.shape[1])
    held = [index, *np.flatnonzero(model.free & ~free)]
    fits = minimise(
        model,
        data,
        fix={model.names[i]: starts[:, i] for i in held},
        start=starts,
        tolerance=ROUGH_TOLERANCE,
        evaluations=ROUGH_EVALUATIONS,
    )
    return ScanEstimate(
        index, fits.x.reshape(points.shape), fits.nll.reshape(len(x), -1), profiled=True
    )


def sliced(model: Model, data: Data, x: Array, index: int, values: Array) -> ScanEstimate:
    """−ln L of one or K data sets, with the other parameters as in the K points ``x``.

    Parameters
    ----------
    model
        The likelihood.
    data
        The data sets.
    x
        The values of the other parameters.
    index
        The position of the scanned parameter.
    values
        Its rising values.
    """
    points = _along(x, index, values)
    if len(x) == 1:
        return ScanEstimate(
            index, points, -model.log_likelihood(points[0], data)[None], profiled=False
        )
    columns = [model.log_likelihood(points[:, place], data) for place in range(len(values))]
    return ScanEstimate(index, points, -np.column_stack(columns), profiled=False)


class Screen:
    """Expands the likelihood of any data set about the G ``anchors`` of one parameter's scan.

    The other ``free`` parameters then take one Newton step, with the expected information.
    """

    def __init__(self, model: Model, anchors: Array, free: Array, index: int) -> None:
        self.index = index
        self.anchors = anchors
        self.moving = np.flatnonzero(free & (np.arange(len(free)) != index))
        with np.errstate(all="ignore"):
            information = model.fisher(anchors)[:, self.moving[:, None], self.moving]
        self.covariance = _inverses(information)

    @np.errstate(all="ignore")
    def scan(self, model: Model, data: Data, kept: Array) -> ScanEstimate:
        """The estimates for K data sets at the ``kept`` anchors.

        Parameters
        ----------
        model
            The likelihood.
        data
            The data sets.
        kept
            A mask of the anchors.
        """
        anchors = self.anchors[kept]
        covariance = self.covariance[kept]
        value, gradient = _table(model, anchors, data)
        # The table may leave out a constant of each data set.
        typical = np.nan_to_num(value, nan=-np.inf).mean(axis=1).argmax()
        constant = model.log_likelihood(anchors[typical], data) - value[typical]
        gradient = gradient[:, :, self.moving]
        wanted = gradient @ covariance
        gain = (wanted * gradient).sum(axis=2) / 2
        origin = anchors[:, None, self.moving]
        reached = np.clip(origin + wanted, model.low[self.moving], model.high[self.moving])
        # Exact if one bound stops the step, and too small if several do.
        variances = np.diagonal(covariance, axis1=1, axis2=2)[:, None]
        lost = np.nan_to_num((origin + wanted - reached) ** 2 / variances).max(axis=2, initial=0)
        x = anchors[None].repeat(len(data), axis=0)
        x[:, :, self.moving] = np.where(np.isfinite(reached), reached, origin).swapaxes(0, 1)
        nll = -(value + constant + gain - lost / 2).T
        return ScanEstimate(self.index, x, nll, profiled=bool(np.isfinite(constant).all()))


def _table(model: Model, x: Array, data: Data) -> tuple[Array, Array]:
    """`Term.gradient_table` of a whole model."""
    shape = (len(x), len(data))
    value = np.zeros(shape)
    gradient = np.zeros((*shape, x.shape[1]))
    if data.auxiliary.size:
        measured = np.tile(data.auxiliary, (len(x), 1))
        constraints = model.auxiliary.derivatives(x.repeat(len(data), axis=0), measured)
        value += constraints[0].reshape(shape)
        gradient += constraints[1].reshape(gradient.shape)
    for term, columns, part in zip(model.terms, model.columns, data.parts, strict=True):
        own_value, own_gradient = term.gradient_table(x[:, columns], part)
        value += own_value
        gradient[:, :, columns] += own_gradient
    return value, gradient


def _inverses(matrices: Array) -> Array:
    """The inverses of information matrices. Parameters without information stay put."""
    matrices = np.nan_to_num(matrices, posinf=0, neginf=0)
    diagonal = np.diagonal(matrices, axis1=1, axis2=2)
    is_informed = diagonal > MIN_INFORMATION
    scale = np.divide(1, np.sqrt(diagonal.clip(0)), np.zeros(diagonal.shape), where=is_informed)
    units = scale[:, :, None] * scale[:, None]
    return np.linalg.inv(matrices * units + 1e-9 * np.eye(matrices.shape[1])) * units
