"""The joint contour of two parameters, traced as MINOS's MNCONTOUR does, up to bounds and walls."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.fitting import minimise_globally
from hepinfer.fitting.profile import Profile, find_crossing
from hepinfer.model.model import Model
from hepinfer.numerics import Array
from hepinfer.results import Contour

# Enough for a smooth curve; each point costs several global fits.
POINTS = 40
# Each point is found to this share of its distance from where its search began.
TOLERANCE = 1e-4
# Points nearer than this, as a share of the contour's extent, are one.
SAME_POINT = 1e-6
# An outermost point that is this many σ short of the level is on a bound or a wall.
SHORT_OF_LEVEL = 1e-3
# A band is sought in steps of this share of the extent, and so many times around the lowest step.
BAND_STEP = 0.04
BAND_ZOOMS = 4  # each makes the steps three times as fine


def contour(model: Model, names: tuple[str, str], cl: float) -> tuple[Contour, bool]:
    """The closed curve around the best fit on which the profiled −2 ln λ is χ²₂'s quantile.

    Where a bound or a wall comes first, the curve follows that.

    Parameters
    ----------
    model
        The model, with its observed data.
    names
        The two parameters.
    cl
        The confidence level.

    Returns
    -------
    The contour, and whether the region has other pieces or is hollow in its middle.
    """
    level = -2 * math.log1p(-cl)
    across = Profile(model, name=names[0])
    up = Profile(model, name=names[1])
    turn = [(across, -1), (up, -1), (across, +1), (up, +1)]
    extremes = [p.fit(_extreme(p, level, side)) for p, side in turn]
    columns = np.array([across.index, up.index])
    corners = np.array([fit.x[0, columns] for fit in extremes])
    middle = (corners.min(axis=0) + corners.max(axis=0)) / 2
    extent = np.ptp(corners, axis=0)
    extent = np.where(extent > 0, extent, 1.0)
    plane = _Plane(model, columns, middle, extent, across.best.nll[0], level)
    points = []
    for fit, heading in zip(extremes, ([0, -1], [1, 0], [0, 1], [-1, 0]), strict=True):
        points += plane.flat_side(fit.x[0], np.array(heading, dtype=float))
    points = plane.refined(points)
    first, second = columns
    pairs = tuple((float(x[first]), float(x[second])) for x in (*points, points[0]))
    has_more_pieces = any(len(profile.pieces(level)) > 1 for profile in (across, up))
    is_hollow = plane.fit(np.mean(points, axis=0), np.zeros(2))[1] > 0
    return Contour(parameters=names, cl=cl, points=pairs), has_more_pieces or is_hollow


def _extreme(profile: Profile, level: float, side: int) -> float:
    """The end, below (−1) or above (+1), of the estimate's own piece of the interval."""
    own = profile.own_piece(level)
    end = own[1] if side > 0 else own[0]
    if math.isinf(profile.t(end)):  # just beyond a wall
        end += SAME_POINT * (profile.estimate - end)
    return end


class _Plane(NamedTuple):
    """The profile of two parameters. Points are whole fits, and lengths are in the ``extent``."""

    model: Model
    columns: Array
    middle: Array
    extent: Array
    best_nll: float
    level: float

    def fit(self, x: Array, shift: Array) -> tuple[Array, float]:
        """The fit at ``shift`` from ``x``, and how far its √(−2 ln λ) is above the contour's."""
        values = x[self.columns] + shift * self.extent
        values = np.clip(values, self.model.low[self.columns], self.model.high[self.columns])
        fix = {self.model.names[i]: value for i, value in zip(self.columns, values, strict=True)}
        fit = minimise_globally(self.model, fix=fix, start=x)
        if np.isfinite(fit.nll[0]):
            fit.checked("a fit on the contour")
        rise = max(2 * (fit.nll[0] - self.best_nll), 0.0)
        return fit.x[0], math.sqrt(rise) - math.sqrt(self.level)

    def crossing(self, x: Array, heading: Array, step: float) -> Array:
        """The fit where the line through ``x`` leaves the region along ``heading``."""
        tried = {0.0: self.fit(x, 0 * heading)}
        sign = 1.0 if tried[0.0][1] < 0 else -1.0

        def excess(length: float) -> float:
            if length not in tried:
                tried[length] = self.fit(x, sign * length * heading)
            return sign * tried[length][1]

        name = self.model.names[self.columns[0]]
        found = find_crossing(excess, 0.0, step, self._room(x, sign * heading), name, TOLERANCE)
        excess(found)
        possible = [length for length, (_, above) in tried.items() if above < math.inf]
        return tried[min(possible, key=lambda length: abs(length - found), default=0.0)][0]

    def boundary_near(self, x: Array, outwards: Array, step: float) -> Array | None:
        """A point of the outer boundary on the line through ``x``, if that meets the region.

        In a ring or beside a banana, ``x`` is outside, and the region is a band on one side.
        """
        if self.fit(x, 0 * outwards)[1] < 0:
            return self.crossing(x, outwards, step)
        for heading in (outwards, -outwards):
            inside = self._first_inside(x, heading)
            if inside is not None:
                return self.crossing(inside, outwards, BAND_STEP / 4)
        return None

    def _first_inside(self, x: Array, heading: Array) -> Array | None:
        """The first point of the region along ``heading``, within its bounding box."""
        lengths = np.arange(0, self._room(x, heading), BAND_STEP)
        places = x[self.columns] + np.outer(lengths, heading * self.extent)
        in_box = (np.abs(places - self.middle) <= (0.5 + BAND_STEP) * self.extent).all(axis=1)
        lengths = lengths[in_box]
        if len(lengths) < 2:
            return None
        for _ in range(BAND_ZOOMS):
            heights = []
            for length in lengths.tolist():
                point, above = self.fit(x, length * heading)
                if above < 0:
                    return point
                heights.append(above)
            lowest = int(np.argmin(heights))
            ends = lengths[max(lowest - 1, 0)], lengths[min(lowest + 1, len(lengths) - 1)]
            lengths = np.linspace(*ends, 7)
        return None

    def _room(self, x: Array, heading: Array) -> float:
        """How far ``heading`` leads from ``x`` within the bounds, and at most across the region."""
        bounds = np.where(heading > 0, self.model.high[self.columns], self.model.low[self.columns])
        moving = heading != 0
        lengths = (bounds - x[self.columns])[moving] / (heading * self.extent)[moving]
        return float(np.clip(lengths.min(), 0.0, math.sqrt(2)))

    def flat_side(self, x: Array, heading: Array) -> list[Array]:
        """The outermost point ``x``, or the two corners of the bound or wall that it is on."""
        if self.fit(x, 0 * heading)[1] > -SHORT_OF_LEVEL:
            return [x]
        return [self.crossing(x, side * heading, 0.5) for side in (-1, 1)]

    def refined(self, points: list[Array]) -> list[Array]:
        """Anticlockwise ``points``, with more added in the widest gaps up to `POINTS`."""
        gaps = np.linalg.norm(self._chords(points), axis=1)
        points = [x for x, gap in zip(points, gaps, strict=True) if gap > SAME_POINT] or points[:1]
        is_open = [True] * len(points)  # whether the gap to the next may hold more of the boundary
        while 1 < len(points) < POINTS and any(is_open):
            chords = self._chords(points)
            gaps = np.linalg.norm(chords, axis=1) * is_open
            widest = int(gaps.argmax())
            outwards = np.array([chords[widest, 1], -chords[widest, 0]]) / gaps[widest]
            middle = (points[widest] + points[(widest + 1) % len(points)]) / 2
            found = self.boundary_near(middle, outwards, gaps[widest] ** 2 / 4)
            if found is None:
                is_open[widest] = False
            else:
                points.insert(widest + 1, found)
                is_open.insert(widest + 1, True)
        return points

    def _chords(self, points: list[Array]) -> Array:
        places = np.array(points)[:, self.columns] / self.extent
        return np.roll(places, -1, axis=0) - places
