"""The signal hypotheses of a search, spaced by how well data can tell them apart."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting.minimise import Minima, minimise
from hepinfer.model.model import Data, Model
from hepinfer.model.shapes import MIN_SEEN_SHARE, visible_ranges
from hepinfer.numerics import Array
from hepinfer_lee.cells import Cells, angle, normalised

# The angle between neighbours, in one and two dimensions: 0.28σ and 0.4σ of a Gaussian peak. A
# peak between two of them loses 0.5% and 2% of its Z until a fit frees its position.
_STEP = {1: 0.2, 2: 0.28}
# A signal that jumps has no smooth angle, so a step is halved only so often.
_MAX_HALVINGS = 16
# All signals are held in memory, as one array of points × bins.
_MAX_POINTS = 50_000
_MAX_ENTRIES = 40_000_000  # 320 MB
# In σ: scale systematics carry the peak this far past the range, which few toys exceed.
_MAX_PULL = 4.0


@dataclass(frozen=True, eq=False)
class SignalGrid:
    """Full parameter points on a rectangle, shape (masses, widths, P).

    Attributes
    ----------
    pulls
        For each mass, how far a scale systematic is pulled to carry the peak beyond the end of
        the range; 0 inside it.
    length, resolutions
        The arc length of the unit signal along the mass, and the range in units of its σ.
    ranges
        The parts of the mass's range that are searched, if vetoes hide the signal in the rest.
    breaks
        The masses, counted among those `inside`, that begin a part other than the first.
    """

    points: Array
    pulls: Array
    length: float = 0.0
    resolutions: float = 0.0
    ranges: tuple[tuple[float, float], ...] = ()
    breaks: tuple[int, ...] = ()

    @property
    def rows(self) -> Array:
        """The points, (G, P)."""
        return self.points.reshape(-1, self.points.shape[2])

    @property
    def inside(self) -> Array:
        """The points within the range, (masses, widths, P)."""
        return self.points[self.pulls == 0]

    @property
    def parts(self) -> list[slice]:
        """The masses of each part that is searched, among those `inside`."""
        return [slice(*ends) for ends in itertools.pairwise([0, *self.breaks, None])]

    def maxima(self, z: Array) -> Array:
        """Which of the values, (..., G), are positive local maxima along both axes.

        Parameters
        ----------
        z
            Values at the `rows`.
        """
        field = z.reshape(-1, *self.points.shape[:2])
        top = field > 0
        apart = np.zeros((len(self.pulls) - 1, 1), bool)
        apart[np.flatnonzero(self.pulls == 0)[list(self.breaks)] - 1] = True
        top[:, 1:] &= apart | (field[:, 1:] > field[:, :-1])
        top[:, :-1] &= apart | (field[:, :-1] >= field[:, 1:])
        top[:, :, 1:] &= field[:, :, 1:] > field[:, :, :-1]
        top[:, :, :-1] &= field[:, :, :-1] >= field[:, :, 1:]
        return top.reshape(z.shape)


class FreeFits:
    """Fits with the position free, each within the part of the grid that it starts in.

    Parameters
    ----------
    model, grid
        The model, and the positions of its signal.
    """

    def __init__(self, model: Model, grid: SignalGrid) -> None:
        self.model = model
        self.ends = [high for _, high in grid.ranges[:-1]]
        self.parts = [model.with_parameters(range={model.floating[0]: r}) for r in grid.ranges]

    def __call__(self, data: Data | None, start: Array, tolerance: float) -> Minima:
        """One fit from each row of ``start``, to the observed data or to as many data sets.

        Parameters
        ----------
        data
            Toys, or ``None`` for the observed data.
        start
            Shape (K, P).
        tolerance
            The accuracy in ln L.
        """
        if not self.parts:
            return minimise(self.model, data, start=start, tolerance=tolerance)
        owners = np.searchsorted(self.ends, start[:, self.model.index(self.model.floating[0])])
        fits = []
        for owner in np.unique(owners):
            rows = np.flatnonzero(owners == owner)
            own = self.model.observed if data is None else data.take(rows)
            fits.append(minimise(self.parts[owner], own, start=start[rows], tolerance=tolerance))
        order = np.argsort(owners, kind="stable")
        return functools.reduce(Minima.joined, fits).take(np.argsort(order))


def even_grid(model: Model, null: Array) -> SignalGrid:
    """Equal steps, for a likelihood whose signal cannot be looked at.

    Parameters
    ----------
    model, null
        The model, and its fit without signal.
    """
    count = 201 if len(model.floating) == 1 else 31
    axes = [np.linspace(*_ends(model, name), count) for name in model.floating]
    points = _rectangle(model, null, axes)
    return SignalGrid(points, np.zeros(len(points)))


def adapted_grid(cells: Cells) -> SignalGrid:
    """Steps of equal angle between neighbouring signals.

    Parameters
    ----------
    cells
        The background, and the model of the signal.
    """
    model = cells.model
    coarse = [np.linspace(*_ends(model, name), 3) for name in model.floating]
    axes = []
    lengths = np.zeros(2)
    ranges: list[tuple[float, float]] = []
    breaks: list[int] = []
    for i, name in enumerate(model.floating):
        # This axis is spaced finely enough for three values of the other.
        other_axes = list(coarse)
        other_axes[i] = coarse[i][:1]
        bases = _rectangle(model, cells.null, other_axes).reshape(-1, len(cells.null))
        searched = visible_ranges(model, bases) if i == 0 else [_ends(model, name)]
        if not searched:
            raise NoAnswerError(
                f"The cuts on the variable remove over {1 - MIN_SEEN_SHARE:.0%} of the signal at "
                f"every {name!r} in its range. Search another range, or remove the veto."
            )
        parts = [_spaced(cells, bases, name, ends) for ends in searched]
        axes.append(np.concatenate([values for values, _ in parts]))
        if i == 0:
            lengths = np.sum([length for _, length in parts], axis=0)
        if searched != [_ends(model, name)]:
            ranges = searched
            breaks = list(itertools.accumulate(len(values) for values, _ in parts[:-1]))
            coarse[0] = axes[0][[0, len(axes[0]) // 2, -1]]
    _limit_size(cells, math.prod(map(len, axes)))
    points = _rectangle(model, cells.null, axes)
    if not cells.unit(cells.signal(points[:: 1 + len(points) // 20, 0])).any():
        raise NoAnswerError(
            f"The data cannot show a signal in this range: {model.poi!r} adds no events, or the "
            "background can imitate it. Check the signal's yield, the range and the free factors."
        )
    before, low = _beyond(cells, points[0], -1)
    after, high = _beyond(cells, points[-1], 1)
    pulls = np.concatenate([low[::-1], np.zeros(len(points)), high])
    points = np.concatenate([before[::-1], points, after])
    return SignalGrid(
        points, pulls, lengths[0], math.sqrt(2) * lengths[1], tuple(ranges), tuple(breaks)
    )


def _spaced(
    cells: Cells, bases: Array, name: str, ends: tuple[float, float]
) -> tuple[Array, Array]:
    """Values of one parameter at equal angles, and the sums of the angles of the two views."""
    step = _STEP[len(cells.model.floating)]
    values, angles = _refined(cells, bases, name, ends, step / 2)
    arc = np.append(0.0, np.cumsum(np.minimum(angles.max(axis=1), step) + 1e-9))
    even = np.linspace(0, arc[-1], max(3, 1 + math.ceil(arc[-1] / step)))
    return np.interp(even, arc, values), angles.sum(axis=0)


def _ends(model: Model, name: str) -> tuple[float, float]:
    return model.low[model.index(name)], model.high[model.index(name)]


def _rectangle(model: Model, null: Array, axes: Sequence[Array]) -> Array:
    shape = [*map(len, axes), 1, 1][:2]
    points = np.tile(null, (*shape, 1))
    for name, values in zip(model.floating, np.meshgrid(*axes, indexing="ij"), strict=True):
        points[:, :, model.index(name)] = values.reshape(shape)
    return points


def _limit_size(cells: Cells, count: int) -> None:
    if count > _MAX_POINTS or count * cells.bins > _MAX_ENTRIES:
        raise InputError(
            f"The search needs over {count:,} signal hypotheses in {cells.bins:,} bins; the limits "
            f"are {_MAX_POINTS:,} and a product of {_MAX_ENTRIES:,}. Narrow the range or rebin."
        )


def _views(cells: Cells, points: Array) -> Array:
    """Two unit vectors for each signal, (K, 2, cells).

    The first is `Cells.unit`. At low counts the signal's far tails can rule it, so the second,
    the square root of the shape, guards the core.
    """
    signal = cells.signal(points)
    root = normalised(np.sign(signal) * np.sqrt(np.abs(signal)))
    return np.stack([cells.unit(signal), root], axis=1)


def _angles(cells: Cells, bases: Array, name: str, values: Array) -> Array:
    """The largest angles of the two views between successive ``values``, at any base point."""
    found = np.zeros((len(values) - 1, 2))
    step = 2 + 200_000 // len(cells.mean)
    for base in bases:
        for first in range(0, len(found), step):
            points = np.tile(base, (len(values[first : first + step + 1]), 1))
            points[:, cells.model.index(name)] = values[first : first + step + 1]
            views = _views(cells, points)
            own = found[first : first + step]
            np.maximum(own, angle(views[1:], views[:-1]), out=own)
    # The root of a Gaussian is √2 times as wide.
    return found * [1.0, math.sqrt(2)]


def _refined(
    cells: Cells, bases: Array, name: str, ends: tuple[float, float], widest: float
) -> tuple[Array, Array]:
    """Values of one parameter, split until no step is wider than ``widest``, and their angles."""
    values = np.linspace(*ends, 17)
    finest = (values[1] - values[0]) * 0.5**_MAX_HALVINGS
    while True:
        angles = _angles(cells, bases, name, values)
        rough = (angles.max(axis=1) > widest) & (np.diff(values) > finest)
        if not rough.any():
            return values, angles
        _limit_size(cells, len(values) // 4)
        parts = np.where(rough, np.ceil(np.minimum(1.3 * angles.max(axis=1) / widest, 8)), 1)
        places = np.append(0, np.cumsum(parts))
        values = np.interp(np.arange(places[-1] + 1), places, values)


def _beyond(cells: Cells, edge: Array, side: int) -> tuple[Array, Array]:
    """Points where scale systematics carry the peak past one ``edge``, and their pulls."""
    model = cells.model
    axes = model.measurements.axes(gaussian_only=True) * cells.signal_only
    axes = axes[axes.any(axis=1)]
    nothing = np.zeros((0, *edge.shape)), np.zeros(0)
    if not len(axes):
        return nothing
    x = edge[:1].copy()
    x[:, cells.poi] = 1.0
    jacobian = cells.jacobian(x)[1][0]
    signal = jacobian[:, cells.poi]
    moved = jacobian[:, model.index(model.spec.search_over[0])]
    basis = np.column_stack([signal, moved])
    shifts = np.linalg.lstsq(basis, jacobian @ axes.T)[0][1]
    mass_error = np.linalg.norm(shifts)
    turn = mass_error * np.linalg.norm(moved) / (np.linalg.norm(signal) + 1e-300)
    count = min(int(_MAX_PULL * turn / _STEP[1]), 200)
    if not count:
        return nothing
    pulls = np.linspace(0, _MAX_PULL, count + 1)[1:]
    points = np.tile(edge, (count, 1, 1))
    points += side * pulls[:, None, None] * (shifts @ axes) / mass_error
    return np.clip(points, model.low, model.high), pulls
