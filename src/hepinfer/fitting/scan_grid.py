"""The values at which a global fit scans one parameter.

As a parameter changes, the expected data trace a curve. Along a straight stretch the likelihood
has one maximum, and each further one needs the curve to turn. So the grid is spaced by the angle
through which the curve turns: half a width for a peak's position, and a few points around the
vertex for a quadratic coefficient.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.model.term import Term
from hepinfer.numerics.arrays import Array

# A constraint of 8σ costs more than moving a peak can gain beside a nearer solution.
CONSTRAINT_RANGE = 8.0  # in σ
# Without a range, the scan reaches this many times the parameter's size or error.
UNBOUNDED_RANGE = 1000.0
# A ladder of values leads away from the fit in steps that grow by this factor. The first grid may
# be coarse, since it is halved wherever the curve turns.
LADDER_RATIO = 3.0
MAX_LADDER_SPAN = 13.0  # in e-foldings; a longer ladder takes larger steps
EVEN_POINTS = 9  # across a finite range, whose far parts the ladder passes over
# A straight curve is never halved, so its ladder is finer from the start.
FINE_RATIO = 1.5
EVEN_POINTS_STRAIGHT = 25  # and so are its equal steps
# Where the curve cannot be seen, as for a user's likelihood, equal steps have to do.
EVEN_POINTS_UNSEEN = 65
EVEN_POINTS_SEARCHED = 401  # more for the position of a signal, which may be narrow
POINTS_PER_RIPPLE = 10  # random values have one ripple in three
NEARBY_RANGE = 4.0  # without a range, they cover this many times the size or error
# In radians: the least turn between two points, below which more points would only cost time.
MIN_TURN = 0.2
# The largest. It is 0.57σ for a Gaussian peak, which then loses at most 2% of its Z.
MAX_TURN = 0.7
# Between those two, the whole turn is shared among so many points.
POINTS_BY_TURN = 40
# With `MAX_POINTS`, this resolves a peak of 1/2000 of its range.
MAX_HALVINGS = 10
MAX_POINTS = 6000  # bounds the time of a scan, which may fit at each point
# Longer expected data are summed in this many groups.
MAX_COORDINATES = 2000
# Expected data of this length take too long to look at, so the likelihood guides the grid.
MAX_DATA_SIZE = 250_000
# The far part of a side begins at this share of its length, beyond any peak's own turns.
FAR_SHARE = 0.03
FAR_APART = 1e6  # in σ; stands for a chord of which an end is undefined
# The numbers of expected data that are made at once (16 MB).
_BATCH_DOUBLES = 2_000_000


class Grid(NamedTuple):
    """Rising ``values``, and how far the curve has come at each.

    ``turned`` is the angle in radians, and ``travelled`` the length in σ.
    """

    values: Array
    turned: Array
    travelled: Array

    @property
    def turn(self) -> float:
        """The whole angle."""
        return float(self.turned[-1])

    def keeps_turning(self, centre: float, direction: int) -> bool:
        """Whether the curve makes a whole turn in the far part of one side, as for a phase.

        Parameters
        ----------
        centre
            The value from which distances are measured.
        direction
            +1 for the side above it, −1 for that below.
        """
        distances = direction * (self.values - centre)
        is_far = distances > distances.max() * FAR_SHARE
        return bool(is_far.any() and np.ptp(self.turned[is_far]) > 2 * math.pi)


def scan_grid(model: Model, data: Data, index: int, x: Array, width: float) -> Grid:
    """The grid of one parameter.

    Parameters
    ----------
    model
        The likelihood.
    data
        The one data set. It guides the grid only if the model defines no expected data.
    index
        The parameter's position.
    x
        A point at which any signal is present. The other parameters keep these values.
    width
        Roughly the parameter's error there.
    """
    curve = _Curve(model, index, x)
    if not curve.terms:
        return _by_likelihood(model, data, index, x, width)
    first = _first_values(model, index, x[index], width, EVEN_POINTS, LADDER_RATIO)
    values, rows = _refined(curve, first)
    if len(values) == len(first) and model.names[index] not in model.spec.constrained:
        # The curve is straight, and bends only as the other parameters follow.
        first = _first_values(model, index, x[index], width, EVEN_POINTS_STRAIGHT, FINE_RATIO)
        values, rows = _refined(curve, first)
    turns = _turns(rows)
    running = np.cumsum(turns)
    step = np.clip(running[-1] / POINTS_BY_TURN, MIN_TURN, MAX_TURN)
    passed = np.diff(np.floor(running / step), prepend=0) > 0
    kept = passed | np.isin(values, first)
    return Grid(values[kept], running[kept], np.cumsum(_chord_lengths(rows))[kept])


def along_fits(model: Model, index: int, grid: Grid, fits: Array) -> Grid:
    """``grid`` with its lengths measured through the ``fits`` at its values.

    Parameters
    ----------
    model
        The likelihood.
    index
        The position of the scanned parameter.
    grid
        Its grid.
    fits
        One point for each value of the grid.
    """
    curve = _Curve(model, index, fits[0])
    if not curve.terms:
        return grid
    lengths = np.minimum(_chord_lengths(curve.through(fits)), np.diff(grid.travelled, prepend=0))
    return grid._replace(travelled=np.cumsum(lengths))


def _by_likelihood(model: Model, data: Data, index: int, x: Array, width: float) -> Grid:
    """Equal steps, halved for as long as they are too coarse for the likelihood's ripples."""
    low, high = _scanned_range(model, index, x[index])
    if math.isinf(high - low):
        extent = NEARBY_RANGE * max(abs(x[index]), abs(model.start[index]), width)
        low = max(low, x[index] - extent)
        high = min(high, x[index] + extent)
    count = EVEN_POINTS_SEARCHED if model.names[index] in model.floating else EVEN_POINTS_UNSEEN
    while True:
        points = np.tile(x, (count, 1))
        points[:, index] = np.linspace(low, high, count)
        heights = model.log_likelihood(points, data)
        ripples = np.sum((heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:]))
        if count >= POINTS_PER_RIPPLE * ripples or 2 * count > MAX_POINTS:
            break
        count = 2 * count - 1
    ladder = _first_values(model, index, x[index], width, 2, LADDER_RATIO)
    values = _thinned(np.union1d(points[:, index], ladder), min(width, (high - low) / count))
    shares = np.clip((values - low) / (high - low), 0, 1)
    return Grid(values, shares * count * MAX_TURN, (values - values[0]) / width)


def _first_values(
    model: Model, index: int, value: float, width: float, even: int, ratio: float
) -> Array:
    """Equal steps across a finite range, and growing ones away from ``value``; and its mirror."""
    low, high = _scanned_range(model, index, value)
    size = max(abs(value), abs(model.start[index]), width)
    extent = high - low if math.isfinite(high - low) else UNBOUNDED_RANGE * size
    nearest = min(width, extent / even)
    steps = math.ceil(min(math.log(extent / nearest), MAX_LADDER_SPAN) / math.log(ratio))
    ladder = np.geomspace(nearest, extent, 1 + steps)
    values = [np.array([low, high, value, -value, 0.0]), value - ladder, value + ladder]
    if math.isfinite(high - low):
        values.append(np.linspace(low, high, even))
    found = np.unique(np.concatenate(values))
    return _thinned(found[np.isfinite(found) & (low <= found) & (found <= high)], nearest)


def _thinned(values: Array, step: float) -> Array:
    """Two values that differ by rounding would look like a minimum and its neighbour."""
    return values[np.diff(values, prepend=-np.inf) > 1e-6 * step]


def _scanned_range(model: Model, index: int, value: float) -> tuple[float, float]:
    low = float(model.low[index])
    high = float(model.high[index])
    arrays = model.auxiliary.arrays
    for c in np.flatnonzero((arrays.parameter == index) & ~model.auxiliary.poisson):
        measured = model.observed.auxiliary[0, c]
        low = max(low, min(value, measured - CONSTRAINT_RANGE * arrays.sigma[c]))
        high = min(high, max(value, measured + CONSTRAINT_RANGE * arrays.sigma_above[c]))
    if any(model.names[index] in joint.names for joint in model.spec.constraints):
        measurements = model.measurements
        reach = CONSTRAINT_RANGE * measurements.widths[index]
        low = max(low, min(value, measurements.centres[index] - reach))
        high = min(high, max(value, measurements.centres[index] + reach))
    return low, high


class _Curve:
    """The expected data of the terms that define them, as one parameter changes."""

    def __init__(self, model: Model, index: int, x: Array) -> None:
        self.index = index
        self.x = x
        self.terms: list[tuple[Term, Array]] = []
        self.size = 0
        for term, columns in zip(model.main_terms, model.main_columns, strict=True):
            if index not in columns:
                continue
            try:
                size = term.expected(x[None, columns]).size
            except InputError:
                size = MAX_DATA_SIZE
            if size >= MAX_DATA_SIZE:
                self.terms = []
                return
            self.terms.append((term, columns))
            self.size += size
        ends = np.linspace(0, self.size, min(self.size, MAX_COORDINATES), endpoint=False)
        self._groups = ends.astype(int)

    def at(self, values: Array) -> Array:
        """One row for each value."""
        points = np.tile(self.x, (len(values), 1))
        points[:, self.index] = values
        return self.through(points)

    def through(self, points: Array) -> Array:
        """One row for each point."""
        batches = min(len(points), 1 + len(points) * self.size // _BATCH_DOUBLES)
        return np.concatenate([self._rows(part) for part in np.array_split(points, batches)])

    @np.errstate(all="ignore")
    def _rows(self, points: Array) -> Array:
        parts = [term.expected(points[:, columns]) for term, columns in self.terms]
        rows = np.hstack([part.reshape(len(points), -1) for part in parts])
        if rows.shape[1] < self.size:  # unbinned data lose the nodes at a kink that has left
            rows = np.pad(rows, ((0, 0), (0, self.size - rows.shape[1])))
        return np.add.reduceat(rows, self._groups, axis=1)


def _refined(curve: _Curve, values: Array) -> tuple[Array, Array]:
    """``values``, halved wherever the curve turns sharply, and the curve at each."""
    rows = curve.at(values)
    turns = _turns(rows)
    for _ in range(MAX_HALVINGS):
        # Many turns need only the coarser spacing.
        sharp = turns > np.clip(turns.sum() / POINTS_BY_TURN, MIN_TURN, MAX_TURN) / 2
        split = np.flatnonzero(sharp[1:] | sharp[:-1])
        if not len(split) or len(values) + len(split) > MAX_POINTS:
            break
        middles = (values[split] + values[split + 1]) / 2
        values = np.insert(values, split + 1, middles)
        rows = np.insert(rows, split + 1, curve.at(middles), axis=0)
        turns = _turns(rows)
    return values, rows


@np.errstate(all="ignore")
def _chord_lengths(rows: Array) -> Array:
    """The distance in σ of each row from the one before; √n has the error ½."""
    lengths = np.linalg.norm(np.diff(2 * np.sqrt(np.abs(rows)), axis=0), axis=1)
    return np.append(0.0, np.fmin(lengths, FAR_APART))


@np.errstate(all="ignore")
def _turns(rows: Array) -> Array:
    """The angle between the chords that meet at each row, with counts in units of their errors."""
    sizes = np.abs(rows[1:-1])
    # The constant keeps an empty bin from deciding every angle.
    weights = 1 / (sizes + 1e-3 * sizes.mean(axis=1, keepdims=True))
    chords = np.diff(rows, axis=0)
    before = chords[:-1]
    after = chords[1:]
    squares = [np.einsum("ij,ij,ij->i", chord, chord, weights) for chord in (before, after)]
    cosines = np.einsum("ij,ij,ij->i", before, after, weights) / np.sqrt(squares[0] * squares[1])
    above_rounding = np.minimum(*squares) > 1e-20 * sizes.sum(axis=1)
    angles = np.where(above_rounding & np.isfinite(cosines), np.arccos(cosines.clip(-1, 1)), 0.0)
    return np.pad(angles, 1)
